const quickMs = 5;
const longestMs = 3000;
/** For a transaction that made something due, and took a while to commit. */
const marginMs = 2000;

/**
 * The time from which a search for one kind's due schedules begins. Beside an open snapshot, PostgreSQL keeps the index entry of every past
 * claim, and a search from the very start reads them all. So once that is slow, it is done only a twentieth of the time.
 */
export class SearchStart {
  #time = 0;
  #holdsUntil = -Infinity;

  /** In epoch milliseconds; 0 for the very start. */
  at(clock: number): number {
    return clock < this.#holdsUntil ? this.#time : 0;
  }

  /** A search that began at `began` and ended at `ended`, by `performance.now()`, found nothing due before `first`. */
  note(first: number, began: number, ended: number): void {
    if (this.at(began) !== 0 || ended - began < quickMs) return;
    this.#time = first - marginMs;
    this.#holdsUntil = ended + Math.min(20 * (ended - began), longestMs);
  }
}
