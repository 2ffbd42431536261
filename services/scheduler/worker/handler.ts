import { DateTime } from "luxon";
import type { Queries, Transaction } from "../../../libs/shared/database/database.ts";
import type { Adapter, Queryable } from "../../../libs/shared/database/queryable.ts";
import type { Logger } from "../../../libs/shared/log.ts";
import type { WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { KindSettings } from "../kinds/kind.ts";
import type { Schedules } from "../library/library.ts";
import type { Trigger } from "../schedules/run-record.ts";
import type { Payload } from "../schedules/schedule.ts";
import type { Stored } from "./handler-results.ts";

/** A type of work, as the config declares it. */
export interface KindOptions<Parsed = unknown, Global = unknown> extends KindSettings<Parsed> {
  /** Run by `tenure worker`. Without one, some other JetStream consumer runs the kind. */
  handler?(run: Scoped<Run<unknown extends Parsed ? Payload : Parsed>, Global>): unknown;
  /**
   * In place of `handler`: one call for many runs, of any workspaces. What it writes through `tx` commits together with the
   * success of them all. If it throws, it is called again with each half, until the run at fault stands alone.
   */
  batchHandler?(runs: Scoped<BatchRun<unknown extends Parsed ? Payload : Parsed>, Global>[], tx: Transaction): unknown;
}

/** The run of a kind that has `global` belongs to no workspace. */
type Scoped<Facts, Global> = [Global] extends [never]
  ? Facts
  : [Global] extends [object]
    ? Omit<Facts, "workspaceId">
    : Facts;

/** One attempt at one occurrence. */
export interface RunFacts<Parsed = Payload> {
  /** A UUID that is the same in every attempt. Use it as the idempotency key for effects outside the database. */
  readonly id: string;
  readonly workspaceId: string;
  readonly scheduleId: string;
  readonly kind: string;
  /** Empty when the schedule has none. */
  readonly recordId: string;
  readonly occurrenceTime: Date;
  /** The nominal wall time, `2027-01-31T17:00:00`. Take accounting periods from it. */
  readonly localTime: string;
  readonly timeZone: string;
  /**
   * The occurrence before this one; undefined for the first. It holds across edits, so the spans from it to
   * `occurrenceTime` cover time with no gap and no overlap.
   */
  readonly previousTime: Date | undefined;
  /** The occurrence after this one, as the timing was when this run was queued; undefined for the last. */
  readonly nextTime: Date | undefined;
  /** True if it came due while its workspace was suspended, and has waited for that to end. */
  readonly dueInSuspension: boolean;
  readonly trigger: Trigger;
  /** False for a manual run, and for a retry of one. Its span is also part of the next occurrence's. */
  readonly isOccurrence: boolean;
  /** Who asked for a manual, backfilled or hand-retried run. Empty for an automatic one. */
  readonly requestedBy: string;
  /** From 1. */
  readonly attempt: number;
  readonly payload: Parsed;
  /** Aborts on a timeout, when the lease is lost or cannot be renewed, and when a stopping worker gives up waiting. */
  readonly signal: AbortSignal;
  readonly log: Logger;
  /** The library, for saving follow-up work in the commit. */
  readonly schedules: Schedules;
  /** The workspace record that the config names. */
  readonly workspaces: WorkspaceRecords;
}

/** What a `batchHandler` is given for each run. */
export interface BatchRun<Parsed = Payload> extends RunFacts<Parsed> {
  /** Like throwing a `Refusal`, for this run alone. It is recorded when the batch commits, so write nothing for the run. */
  readonly refuse: (code: string, message: string) => void;
}

/** The ways to write exactly once, in transactions of the type `Tx`. */
export interface Writes<Tx> {
  /**
   * Runs `work` in one transaction with the run's success, so that what it writes happens exactly once. If the lease
   * was lost or the run deleted, it rolls back and throws. `work` may be called again after a conflict. A commit that
   * fails decides the attempt even if its error is caught, unless a later one succeeds.
   */
  readonly commit: <T>(work: (tx: Tx) => T) => Promise<Awaited<T>>;
  /**
   * Runs `work` in one transaction with a checkpoint. A later attempt gets the stored result, which is JSON of up to
   * 64 KiB, and does not call `work` again. Steps run one at a time, and each has a name of its own. One that fails decides
   * the attempt even if its error is caught, unless it is called again and succeeds.
   */
  readonly step: <T>(name: string, work: (tx: Tx) => T) => Promise<Stored<Awaited<T>>>;
  /**
   * A step in pages, each with its own transaction. `work` gets undefined at first, and then the cursor that it last
   * returned. Undefined or null ends the loop.
   */
  readonly loop: <Cursor = string>(
    name: string,
    work: (tx: Tx, cursor: Stored<Cursor> | undefined) => Next<Cursor> | PromiseLike<Next<Cursor>>,
  ) => Promise<void>;
}

type Next<Cursor> = Cursor | null | undefined | void;

/** What a handler is given. */
export interface Run<Parsed = Payload> extends RunFacts<Parsed>, Writes<Transaction> {
  /** For reading outside a commit or a step. Not usable inside one, and what is written here is not exactly-once. */
  readonly db: Queries;
  /**
   * A step for a call outside the database. It is made at least once, and is remembered when it returns. `key` is a UUID
   * that is the same in every attempt: send it as the idempotency key.
   */
  readonly effect: <T>(name: string, work: (key: string) => T) => Promise<Stored<Awaited<T>>>;
  /** `commit`, `step` and `loop`, in transactions of your own client. */
  readonly using: <Tx>(adapter: Adapter<Tx>) => Writes<Tx>;
  /** Like `commit`, as the last statement of a transaction that the handler opened with its own client, and then commits. */
  readonly completeIn: (tx: Queryable) => Promise<void>;
}

// A config may import a different copy of the package than the process that loads it, so a class is no proof.
const brand = Symbol.for("tenure.Refusal");
const laterBrand = Symbol.for("tenure.RetryLater");

/** Marks a handler that does a run's work in one piece, and so would repeat what the run's steps have done. */
export const inOnePiece = Symbol.for("tenure.inOnePiece");

/** Thrown by a handler that will not do this run. It is not tried again, and the workspace's users see the message. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  /** A stable name for the cause. `access_lost` also pauses the schedule. */
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
    Object.defineProperty(this, brand, { value: true });
  }
}

export function isRefusal(thrown: unknown): thrown is Refusal {
  return thrown instanceof Error && brand in thrown;
}

/** Thrown by a handler that is to be called again later, as after a vendor's "429". It is no fault, and costs no attempt. */
export class RetryLater extends Error {
  override readonly name = "RetryLater";
  readonly seconds: number;

  /**
   * Takes seconds, a time, or a `Retry-After` header as it came. The delay is from a second to a day, and a minute for a
   * header that is missing or can't be read. A run can be put off for seven days in all; after that, this counts as a fault.
   */
  constructor(when: number | Date | string | null | undefined) {
    const seconds = secondsUntil(when);
    super(`Try again in ${seconds} s`);
    this.seconds = seconds;
    Object.defineProperty(this, laterBrand, { value: true });
  }
}

function secondsUntil(when: number | Date | string | null | undefined): number {
  const text = String(when).trim();
  if (text !== "" && !Number.isNaN(Number(text))) return Number(text);
  const time = when instanceof Date ? when.getTime() : DateTime.fromHTTP(text).toMillis();
  return Number.isNaN(time) ? 60 : Math.max(Math.ceil((time - Date.now()) / 1000), 0);
}

export function isRetryLater(thrown: unknown): thrown is RetryLater {
  return thrown instanceof Error && laterBrand in thrown;
}
