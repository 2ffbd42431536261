import type { RateLimit } from "../../kinds/kind.ts";

/** How far ahead starts are promised. A worker waits that long with a slot in hand, so it is short. */
export const horizonMs = 100;
/** How late a busy process may be for a start, at the least. */
const slackMs = 50;

/** The starts under one rate limit, no two of them closer than its interval. Times are in milliseconds. */
export class Spacing {
  /** In order. Some may be still to come, and there may be room between those. */
  readonly starts: number[];
  /** A start that is later than this must be given up, or some window would hold two too many. */
  readonly toleranceMs: number;
  readonly #intervalMs: number;

  constructor({ runs, seconds }: RateLimit, starts: readonly number[], now: number) {
    this.toleranceMs = Math.max((seconds * 1000) / runs, slackMs);
    this.#intervalMs = (seconds * 1000 + this.toleranceMs) / (runs + 1);
    // One that is far ahead was promised before the clock was set back.
    this.starts = starts
      .filter((start) => start > now - this.#intervalMs)
      .map((start) => (start > now + 60_000 ? now : start))
      .sort((one, other) => one - other);
  }

  /** The first time, from `time` on, that keeps its distance from every start. */
  firstFree(time: number): number {
    let free = time;
    for (const start of this.starts) {
      if (start - this.#intervalMs >= free) break;
      free = Math.max(free, start + this.#intervalMs);
    }
    return free;
  }

  /** How many more starts fit within the horizon. */
  room(now: number): number {
    let count = 0;
    for (let free = this.firstFree(now); free <= now + horizonMs; free = this.firstFree(free + this.#intervalMs))
      count++;
    return count;
  }

  add(time: number): void {
    this.starts.splice(this.starts.findLastIndex((start) => start < time) + 1, 0, time);
  }
}

/** The first time, from `time` on, that is free under all of the limits. */
export function firstFreeInAll(spacings: readonly Spacing[], time: number): number {
  for (let free = time; ; ) {
    const later = Math.max(free, ...spacings.map((spacing) => spacing.firstFree(free)));
    if (later === free) return free;
    free = later;
  }
}
