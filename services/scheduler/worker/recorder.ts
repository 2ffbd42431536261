import { randomUUID } from "node:crypto";
import { isDatabaseOutage } from "../../../libs/shared/database/outage.ts";
import { sleep } from "../../../libs/shared/waiting.ts";
import type { Kind } from "../kinds/kind.ts";
import { keepLateError } from "../runs/after-commit.ts";
import { type Ending, interruption } from "../runs/ending.ts";
import { type Finish, type FinishResult, finishRuns } from "../runs/finish.ts";
import { type Grant, type StartRequest, type StartResult, startRuns } from "../runs/start.ts";
import type { RunStore } from "../runs/store.ts";
import { FailureLog } from "../failure-log.ts";
import { Batcher } from "./batcher.ts";

/** How often a statement that the database refuses is sent. An outage is waited out, however long. */
const refusedTries = 5;

/** The message by which a run came, if its kind streams. */
export interface Message {
  answer(how: "ack" | "nak"): void;
  /** `origin` tells this dead letter from others. */
  deadLetter(cause: string, origin: string): void;
}

/** A run that is on offer. */
export interface Offered {
  runId: string;
  workspaceId: string;
  message?: Message;
}

export interface Leased {
  grant: Grant;
  message?: Message;
  /** When the lease began at the earliest, by `performance.now()`. */
  askedAt: number;
}

/** Writes one kind's starts and finishes to the database: in batches, and again until it has answered. */
export class Recorder {
  /** How far ahead a start has to be promised, for this worker to be in time for it. */
  leadMs = 0;
  readonly #store: RunStore;
  readonly #starts: Batcher<StartRequest, StartResult>;
  readonly #finishes: Batcher<Finish, FinishResult>;
  readonly #failures: FailureLog;
  #lostContactAt = -Infinity;

  constructor(store: RunStore, kind: Kind) {
    this.#store = store;
    this.#starts = new Batcher(2, (requests) => startRuns(store, [kind], requests, this.leadMs));
    this.#finishes = new Batcher(1, (finishes) => finishRuns(store, finishes));
    this.#failures = new FailureLog(store.log.child({ kind: kind.name }), "recording runs");
  }

  noteFailure(error: unknown): void {
    this.#failures.failed(error);
    if (isDatabaseOutage(error)) this.#lostContactAt = performance.now();
  }

  /** `missedByMs` is 0 for a start that was in time. */
  noteStart(missedByMs: number): void {
    this.leadMs = Math.min(missedByMs > 0 ? this.leadMs + missedByMs / 2 : this.leadMs * 0.9, 1000);
  }

  /** Asks up to `tries` times for a run whose row is locked. Throws if the database keeps refusing. */
  async start(
    { runId, workspaceId, message }: Offered,
    holdSuspect: boolean,
    tries: number,
    signal: AbortSignal,
  ): Promise<Leased | Exclude<StartResult, Grant>> {
    const request = { runId, workspaceId, holdSuspect, lease: randomUUID() };
    let askedAt = 0;
    const send = (): Promise<StartResult> => {
      askedAt = performance.now();
      return this.#starts.add(request);
    };
    const result = await this.#persist(send, tries, signal);
    return typeof result === "string" ? result : { grant: result, message, askedAt };
  }

  /** Throws if the database keeps refusing. */
  finish(
    { grant: { id, lease, watched }, askedAt }: { grant: Pick<Grant, "id" | "lease" | "watched">; askedAt: number },
    ending: Ending,
    signal: AbortSignal,
  ): Promise<FinishResult> {
    const send = (): Promise<FinishResult> => {
      // To a handler an outage may look like any other error, or make it time out, but this worker saw it too.
      const excused = ending.type === "fault" && this.#lostContactAt > askedAt;
      const recorded = excused ? interruption(ending.detail ?? ending.message ?? "") : ending;
      // Nothing waits to hear of a success that is not watched, so those make large batches.
      return this.#finishes.add(
        { id, lease, watched, ending: recorded },
        ending.type === "succeeded" && !watched ? 100 : 0,
      );
    };
    return this.#persist(send, Infinity, signal);
  }

  /** For a run whose ending is on record. Throws if the database keeps refusing. */
  async keepLateError({ grant }: Leased, detail: string, signal: AbortSignal): Promise<void> {
    await this.#persist(() => this.#store.db.transaction((tx) => keepLateError(tx, grant, detail)), Infinity, signal);
  }

  async #persist<Result>(
    send: () => Promise<Result>,
    busyTries: number,
    signal: AbortSignal,
  ): Promise<Result | "busy"> {
    for (let refused = 0, busy = 0; !signal.aborted; ) {
      try {
        const result = await send();
        this.#failures.worked();
        if (result !== "busy" || ++busy >= busyTries) return result;
        await sleep(Math.min(10 * busy ** 2, 1000));
      } catch (error) {
        this.noteFailure(error);
        if (!isDatabaseOutage(error) && ++refused >= refusedTries) throw error;
        await sleep(500);
      }
    }
    return "busy";
  }
}
