import type { Logger } from "../../../libs/shared/log.ts";
import { sleep } from "../../../libs/shared/waiting.ts";
import type { DeadLetters } from "../queue/dead-letters.ts";
import { decodeEnvelope, type Envelope, encodeEnvelope, type Offer } from "../queue/envelope.ts";
import type { Delivery, RunQueue } from "../queue/run-queue.ts";
import { findNewcomers } from "../runs/in-flight.ts";
import type { RunStore } from "../runs/store.ts";
import { Trouble } from "../trouble.ts";

export interface IntakeContext {
  store: RunStore;
  queue: RunQueue;
  deadLetters: DeadLetters;
  /** Aborts when no more runs are to start. */
  stopping: AbortSignal;
}

export interface Arrival {
  delivery: Delivery;
  envelope: Envelope;
}

/** Whoever the envelopes are for. */
export interface Taker {
  /** How many envelopes it has a use for, beside those that have been asked for. */
  roomBeyond(asked: number): number;
  /** How many runs it would take ahead of the stream; 0 while the stream moves. */
  roomForNewcomers(): number;
  /** The workspaces that are no newcomers to it, whatever the rows say. */
  readonly busyWorkspaces: readonly string[];
  take(arrival: Arrival): void;
  /** Takes the run only if it gets a slot within `patienceMs`. */
  takeNewcomer(arrival: Arrival, patienceMs: number): Promise<void>;
}

/** A pull stays open only while the stream is empty, and then more of them would bring nothing. */
const pullsAtOnce = 4;
const newcomersEveryMs = 250;

/** Brings one kind's envelopes to a worker, and keeps track of the work that they lead to. */
export class Intake {
  readonly #context: IntakeContext;
  readonly #kind: string;
  readonly #log: Logger;
  readonly #taker: Taker;
  readonly #pulling: Trouble;
  readonly #looking: Trouble;
  /** Each open pull, with the number of envelopes that it has yet to bring. */
  readonly #pulls = new Set<{ left: number }>();
  #tasks = 0;
  #drained: PromiseWithResolvers<void> | undefined;
  #refilling = false;
  #isLooking = false;

  constructor(context: IntakeContext, kind: string, log: Logger, taker: Taker) {
    this.#context = context;
    this.#kind = kind;
    this.#log = log;
    this.#taker = taker;
    this.#pulling = new Trouble(log, "pulling envelopes");
    this.#looking = new Trouble(log, "looking for workspaces that wait");
  }

  /** Once `stopping` has aborted: resolves when all work that was tracked has ended. */
  async drain(): Promise<void> {
    if (this.#tasks > 0) await (this.#drained ??= Promise.withResolvers()).promise;
  }

  /**
   * Asks for as many envelopes as there is room for, and no more: one that waits here is out of other workers' reach.
   * Calls in one turn of the event loop make one pull.
   */
  refill(): void {
    if (this.#refilling) return;
    this.#refilling = true;
    setImmediate(() => {
      this.#refilling = false;
      if (this.#context.stopping.aborted) return;
      const count = this.#taker.roomBeyond(this.#pulls.values().reduce((sum, { left }) => sum + left, 0));
      if (count > 0 && this.#pulls.size < pullsAtOnce) this.track(this.#pull(count));
      if (!this.#isLooking && this.#taker.roomForNewcomers() > 0) this.track(this.#lookForNewcomers());
    });
  }

  /** Keeps work for `drain` to wait for. Its end may have made room. */
  track(work: Promise<void>): void {
    this.#tasks++;
    work.then(this.#untrack, this.#untrack);
  }

  readonly #untrack = (error?: unknown): void => {
    if (error !== undefined)
      this.#log.warn({ err: error }, "a message could not be handled, and is left to be delivered again");
    if (--this.#tasks === 0) this.#drained?.resolve();
    this.refill();
  };

  async deadLetter(delivery: Delivery, cause: string, origin: string): Promise<void> {
    await this.#context.deadLetters.add(this.#kind, delivery.data, cause, `${this.#kind} ${origin}`);
    this.#log.error({ cause }, "sent a message to dead letters");
    answer(delivery, "ack");
  }

  async #pull(count: number): Promise<void> {
    const { queue, stopping } = this.#context;
    const pull = { left: count };
    const receive = (delivery: Delivery): void => {
      pull.left--;
      const envelope = decodeEnvelope(delivery.data);
      if ("fault" in envelope)
        this.track(this.deadLetter(delivery, envelope.fault, `${delivery.seq} ${envelope.fault}`));
      else this.#taker.take({ delivery, envelope });
    };
    this.#pulls.add(pull);
    try {
      await queue.pull(this.#kind, count, receive, stopping);
      this.#pulling.worked();
    } catch (error) {
      this.#pulling.failed(error);
      await sleep(1000, stopping);
    }
    this.#pulls.delete(pull);
  }

  /**
   * The stream is first come, first served. While slow handlers keep it from moving, the runs of workspaces that have
   * none running are found by their rows instead. Their envelopes come later, and find nothing left to start.
   */
  async #lookForNewcomers(): Promise<void> {
    const { store, stopping } = this.#context;
    this.#isLooking = true;
    const pause = sleep(newcomersEveryMs, stopping);
    const room = this.#taker.roomForNewcomers();
    try {
      const offers = await store.db.transaction((tx) =>
        findNewcomers(tx, this.#kind, this.#taker.busyWorkspaces, room),
      );
      this.#looking.worked();
      const arrivals = offers.map((offer) => ({ envelope: offer, delivery: deliveryOf(offer) }));
      await Promise.all(arrivals.map((arrival) => this.#taker.takeNewcomer(arrival, newcomersEveryMs)));
    } catch (error) {
      this.#looking.failed(error);
    }
    await pause;
    this.#isLooking = false;
  }
}

/** For a run that was found by its row, and not in the stream. It has no message to answer. */
export function deliveryOf(offer: Offer): Delivery {
  return { data: encodeEnvelope(offer), seq: 0, ack() {}, nak() {} };
}

/** A message that cannot be answered simply comes again; that must not cost its run a lease. */
export function answer(delivery: Delivery, how: "ack" | "nak"): void {
  try {
    delivery[how]();
  } catch {
    // The connection to NATS has been closed.
  }
}
