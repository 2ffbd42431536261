import { sleep } from "../../../libs/shared/waiting.ts";
import { hasLimits, type Kind, runsPerCall } from "../kinds/kind.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import { countInFlight } from "../runs/in-flight.ts";
import type { RunStore } from "../runs/store.ts";
import { type Claimed, claimDue } from "./claim-due.ts";
import { dueWorkspaces, type NextDue } from "./due.ts";
import { Floor } from "./floor.ts";
import { claimFromLines, scanLines } from "./lines.ts";
import { Ring, type Share } from "./ring.ts";
import { Window } from "./window.ts";

/** Beyond a full window: how many workspaces with nothing running may have a run on offer, and how often to look. */
const newcomers = { most: 64, everyMs: 200 };

/** Dispatches one kind. Each has its own turns and window, so a stalled kind holds up no other. */
export class Lane {
  readonly kind: Kind;
  readonly floor = new Floor();
  /** When it last made sure that nothing it could dispatch was waiting, by `performance.now()`. */
  lastPass = performance.now();
  readonly #store: RunStore;
  readonly #queue: RunQueue;
  readonly #window: Window;
  readonly #isLimited: boolean;
  #ring = new Ring();
  /** Nothing that the ring stands for came due before this. */
  #firstDueTime = 0;
  #scannedTo = 0;
  #nextScan = 0;
  #nextFullScan = 0;
  #nextNewcomers = 0;
  #lastOffer = 0;

  constructor(kind: Kind, store: RunStore, queue: RunQueue) {
    this.kind = kind;
    this.#store = store;
    this.#queue = queue;
    this.#window = new Window(runsPerCall(kind));
    this.#isLimited = hasLimits(kind);
  }

  /** In how many milliseconds there is something to drain. */
  dueIn({ claimTime, wakeTime, now }: NextDue): number {
    return Math.min(claimTime ?? Infinity, (this.#isLimited ? wakeTime : null) ?? Infinity) - now;
  }

  /** Claims and publishes until no workspace in the ring has more. Returns false if it found only what is locked. */
  async drain(signal: AbortSignal): Promise<boolean> {
    // Claims from lines would only wait for each other.
    const claimsAtOnce = this.#isLimited ? 1 : 2;
    const claims = new Map<Promise<void>, number>();
    const failures: unknown[] = [];
    let claimed = 0;
    this.#ring = new Ring();
    this.#nextScan = this.#nextFullScan = 0;
    await this.#scan();
    try {
      while (!signal.aborted && failures.length === 0 && this.#ring.size + claims.size > 0) {
        if (claims.size >= claimsAtOnce || this.#ring.size === 0) {
          await Promise.race(claims.keys());
          continue;
        }
        const claiming = claims.values().reduce((sum, room) => sum + room, 0);
        const { room, waitMs } = this.#window.measure(
          await this.#queue.counts(this.kind.name),
          claiming,
          performance.now(),
        );
        if (room === 0) {
          if (claims.size === 0) claimed += await this.#admitNewcomers();
          this.lastPass = performance.now();
          await Promise.race([sleep(waitMs, signal), ...claims.keys()]);
          continue;
        }
        await this.#scan();
        if (this.#ring.size === 0) continue;
        const claim: Promise<void> = this.#claim((most) => this.#ring.take(Math.min(room, most)))
          .then(({ count, heldForMs }) => {
            claimed += count;
            return heldForMs === undefined ? undefined : sleep(this.#pauseFor(heldForMs), signal);
          })
          .catch((error: unknown) => void failures.push(error))
          .finally(() => claims.delete(claim));
        claims.set(claim, room);
      }
    } finally {
      await Promise.all(claims.keys());
    }
    if (failures.length > 0) throw failures[0];
    return claimed > 0;
  }

  /** Often for what newly came due; each second, in at most 5% of the time, for what that missed. */
  async #scan(): Promise<void> {
    const began = performance.now();
    if (began < this.#nextScan) return;
    const full = began >= this.#nextFullScan;
    const { ids, firstTime, now } = this.#isLimited
      ? await scanLines(this.#store, this.kind.name, full ? 0 : this.#scannedTo, this.floor.at(began))
      : await dueWorkspaces(this.#store.db, this.kind.name, full ? this.floor.at(began) : this.#scannedTo);
    const ended = performance.now();
    this.#ring.add(ids);
    this.#scannedTo = now;
    this.#nextScan = ended + (this.#isLimited ? 20 : 100);
    if (!full) return;
    this.#firstDueTime = firstTime;
    this.#nextFullScan = ended + Math.max(1000, 20 * (ended - began));
    if (!this.#isLimited) this.floor.note(firstTime, began, ended);
  }

  /**
   * Slow handlers keep the window full for a long time. A workspace that has nothing in flight gets one run on offer all
   * the same, which a worker can take ahead of the stream.
   */
  async #admitNewcomers(): Promise<number> {
    if (!this.#window.isSlow || performance.now() < this.#nextNewcomers) return 0;
    this.#nextNewcomers = performance.now() + newcomers.everyMs;
    await this.#scan();
    const inFlight = await this.#store.db.transaction((tx) => countInFlight(tx, this.kind.name));
    const room = newcomers.most - [...inFlight.values()].filter(({ all, offered }) => all === offered).length;
    const share = this.#ring.takeOneEach(Math.max(room, 0), inFlight);
    if (share.workspaceIds.length === 0) return 0;
    return (await this.#claim((most) => ({ ...share, workspaceIds: share.workspaceIds.slice(0, most) }))).count;
  }

  async #claim(share: (most: number) => Share): Promise<Claimed> {
    const claimed = this.#isLimited
      ? await claimFromLines(this.#store, this.kind, share)
      : await claimDue(this.#store, this.kind.name, share(Infinity), this.#firstDueTime);
    for (const id of claimed.spent) this.#ring.remove(id);
    // Commit first: a run that is published must already have its row.
    await this.#queue.publish(claimed.offers);
    this.#store.metrics.offers.inc({ kind: this.kind.name, cause: "due" }, claimed.offers.length);
    this.lastPass = performance.now();
    if (claimed.offers.length > 0) this.#lastOffer = this.lastPass;
    return claimed;
  }

  /** Under a rate limit. It still looks up each second, to put what has come due in line. */
  #pauseFor(heldForMs: number): number {
    const forConsumerMs = Math.min(Math.max((performance.now() - this.#lastOffer) / 2, 10), 200);
    return Math.min(heldForMs || forConsumerMs, 1000);
  }
}
