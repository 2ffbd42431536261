import { setImmediate } from "node:timers/promises";
import { sleep } from "../../../libs/shared/waiting.ts";
import { FailureLog } from "../failure-log.ts";
import { runsPerCall } from "../kinds/kind.ts";
import type { DeadLetters } from "../queue/dead-letters.ts";
import { decodeEnvelope } from "../queue/envelope.ts";
import type { Delivery, RunQueue } from "../queue/run-queue.ts";
import type { KindRunner } from "./kind-runner.ts";
import type { Message, Offered } from "./recorder.ts";

/** A pull stays open only while the stream is empty, and then more of them would bring nothing. */
const pullsAtOnce = 4;

/** Pulls one kind's envelopes from the stream, as any consumer would, and has their runs started. */
export class StreamConsumer {
  readonly #runner: KindRunner;
  readonly #queue: RunQueue;
  readonly #deadLetters: DeadLetters;
  readonly #stopping: AbortSignal;
  readonly #runsPerCall: number;
  readonly #failures: FailureLog;
  /** Each open pull, with the number of envelopes that it has yet to bring. */
  readonly #pulls = new Set<{ left: number }>();
  /** Envelopes for the next batch. */
  readonly #gathered: Offered[] = [];
  #isGathering = false;

  constructor(runner: KindRunner, queue: RunQueue, deadLetters: DeadLetters, stopping: AbortSignal) {
    this.#runner = runner;
    this.#queue = queue;
    this.#deadLetters = deadLetters;
    this.#stopping = stopping;
    this.#runsPerCall = runsPerCall(runner.kind);
    this.#failures = new FailureLog(runner.log, "pulling envelopes");
  }

  /** Asks for as many envelopes as there is room for, and no more: one that waits here is out of other workers' reach. */
  refill(): void {
    if (this.#stopping.aborted || this.#pulls.size >= pullsAtOnce) return;
    const count = this.#roomBeyond(this.#pulls.values().reduce((sum, { left }) => sum + left, 0));
    if (count > 0) this.#runner.track(this.#pull(count));
  }

  #roomBeyond(asked: number): number {
    const { capacity, isBehindOnRecords } = this.#runner;
    if (isBehindOnRecords) return 0;
    if (this.#runsPerCall === 1) return capacity.roomBeyond(asked);
    const room = Math.min(capacity.roomBeyond(0), 2) * this.#runsPerCall - this.#gathered.length - asked;
    return room >= this.#runsPerCall / 2 ? room : 0;
  }

  async #pull(count: number): Promise<void> {
    const pull = { left: count };
    const receive = (delivery: Delivery): void => {
      pull.left--;
      this.#receive(delivery);
    };
    this.#pulls.add(pull);
    try {
      await this.#queue.pull(this.#runner.kind.name, count, receive, this.#stopping);
      this.#failures.worked();
    } catch (error) {
      this.#failures.failed(error);
      await sleep(1000, this.#stopping);
    }
    this.#pulls.delete(pull);
  }

  #receive(delivery: Delivery): void {
    const message: Message = {
      answer: (how) => answer(delivery, how),
      deadLetter: (cause, origin) => this.#runner.track(this.#deadLetter(delivery, cause, origin)),
    };
    const envelope = decodeEnvelope(delivery.data);
    if ("fault" in envelope) return message.deadLetter(envelope.fault, `${delivery.seq} ${envelope.fault}`);
    const offered = { runId: envelope.runId, workspaceId: envelope.workspaceId, message };
    if (this.#runsPerCall === 1) this.#runner.startAlone(offered);
    else if (this.#gathered.push(offered) === 1 && !this.#isGathering) this.#runner.track(this.#startBatch());
  }

  /** A batch is whatever has come by the time that it has a slot. */
  async #startBatch(): Promise<void> {
    this.#isGathering = true;
    await setImmediate();
    const call = this.#runner.capacity.join(this.#gathered[0]?.workspaceId ?? "");
    await call.slot;
    const batch = this.#gathered.splice(0, this.#runsPerCall);
    this.refill();
    await this.#runner.startTogether(batch, call);
    this.#isGathering = false;
    if (this.#gathered.length > 0) this.#runner.track(this.#startBatch());
  }

  async #deadLetter(delivery: Delivery, cause: string, origin: string): Promise<void> {
    const { kind, log } = this.#runner;
    await this.#deadLetters.add(kind.name, delivery.data, cause, `${kind.name} ${origin}`);
    log.error({ cause }, "sent a message to dead letters");
    answer(delivery, "ack");
  }
}

/** A message that cannot be answered simply comes again; that must not cost its run a lease. */
function answer(delivery: Delivery, how: "ack" | "nak"): void {
  try {
    delivery[how]();
  } catch {
    // The connection to NATS has been closed.
  }
}
