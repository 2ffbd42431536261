import type { Transaction } from "../../../libs/shared/database/database.ts";
import { type Kind, runsPerCall } from "../kinds/kind.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import type { Claimed } from "../runs/claim.ts";
import type { RunStore } from "../runs/store.ts";
import type { Outlet } from "./kind-dispatcher.ts";

/** One for each kind that streams. There is no queue if none does. */
export function streamOutlets(store: RunStore, queue: RunQueue | undefined): Outlet[] {
  const kinds = [...store.kinds.values()].filter(({ delivery }) => delivery === "stream");
  return queue === undefined ? [] : kinds.map((kind) => new StreamOutlet(store, queue, kind));
}

/** Publishes an envelope for each run that is claimed, as fast as the kind's consumers take them. */
class StreamOutlet implements Outlet {
  readonly kind: Kind;
  readonly #store: RunStore;
  readonly #queue: RunQueue;
  readonly #allowance: StreamAllowance;

  constructor(store: RunStore, queue: RunQueue, kind: Kind) {
    this.kind = kind;
    this.#store = store;
    this.#queue = queue;
    this.#allowance = new StreamAllowance(runsPerCall(kind));
  }

  /** It fails while NATS is away, so nothing is claimed then. */
  async room(claiming: number): Promise<{ runs: number; waitMs: number }> {
    const counts = await this.#queue.counts(this.kind.name);
    const { room, waitMs } = this.#allowance.measure(counts, claiming, performance.now());
    return { runs: room, waitMs };
  }

  async deliver(claiming: (tx: Transaction) => Promise<Claimed>): Promise<Claimed> {
    // Commit first: a run that is published must already have its row.
    const claimed = await this.#store.db.transaction(claiming);
    await this.#queue.publish(claimed.offers);
    this.#store.metrics.offers.inc({ kind: this.kind.name, cause: "due" }, claimed.offers.length);
    return claimed;
  }
}

const spanMs = 500;
const largest = 5000;
const largestClaim = 1000;

/** A consumer's counters: messages that wait for it, and all that it was ever given. */
export interface ConsumerCounts {
  pending: number;
  delivered: number;
}

/**
 * How much of one kind may be in the stream: about what its consumers took in the last half second. The stream is
 * first come, first served, so a workspace that comes due waits behind all that is in it.
 */
export class StreamAllowance {
  #samples: { time: number; delivered: number }[] = [];
  #activeAt = -Infinity;
  /** Its size while consumers take little or nothing. */
  readonly #smallest: number;

  /** A consumer that takes runs in batches must find a full one waiting. */
  constructor(runsPerCall = 1) {
    this.#smallest = Math.max(32, 2 * runsPerCall);
  }

  /**
   * `claiming` runs are on their way into the stream. Room for only a few counts as none, to keep batches large. With
   * none, `waitMs` is when to look again: each look is a request to NATS.
   */
  measure({ pending, delivered }: ConsumerCounts, claiming: number, time: number): { room: number; waitMs: number } {
    // A count that went down is that of a consumer that was made again.
    this.#samples = this.#samples.filter((sample) => sample.time >= time - spanMs && sample.delivered <= delivered);
    const [oldest = { time, delivered }] = this.#samples;
    const recent = delivered - oldest.delivered;
    this.#samples.push({ time, delivered });
    const size = Math.min(Math.max(recent, this.#smallest), largest);
    const room = size - pending - claiming;
    const lacking = Math.min(size / 3, largestClaim) - room;
    if (lacking <= 0 || recent > 0) this.#activeAt = time;
    if (lacking <= 0) return { room: Math.min(room, largestClaim), waitMs: 0 };
    const waitMs = recent > 0 ? (lacking * (time - oldest.time)) / recent : (time - this.#activeAt) / 2;
    return { room: 0, waitMs: Math.min(Math.max(waitMs, 5), 200) };
  }
}
