import { SpanKind } from "@opentelemetry/api";
import type { UserAccess } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage } from "../../../libs/shared/database/outage.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import type { Logger } from "../../../libs/shared/log.ts";
import { pathOf, validate } from "../../../libs/shared/parse-input.ts";
import { contextOf, inSpan } from "../../../libs/shared/telemetry/tracing.ts";
import type { Kind } from "../kinds/kind.ts";
import { readCheckpoints, type StoredCheckpoint } from "../runs/checkpoints.ts";
import { deferral, type Ending, fault, interruption, refusal, storable, success, timeout } from "../runs/ending.ts";
import type { Grant } from "../runs/start.ts";
import { Completion, RunBusy } from "./completion.ts";
import { describeError } from "./describe-error.ts";
import { inOnePiece, isRefusal, isRetryLater, Refusal } from "./handler.ts";
import { HandlerRun, type HandlerTools, RunOfBatch } from "./handler-run.ts";
import { inputOf, type StepHost, Steps, Stop } from "./handler-steps.ts";
import { GiveWay, type WorkerState } from "./handler-give-way.ts";

/** A run of a batch can be refused while the others succeed. */
export type AttemptedRun = Grant & { refusal?: Ending };

/** One call of a handler, for one run or a batch of them, from their leases to how it ended. */
export class Attempt {
  /** Known when the handler returns, or when the worker gives up on it. */
  readonly ending: Promise<Ending>;
  /** Resolves when the handler returns, which may be long after its ending, or never. */
  readonly returned: Promise<void>;
  hasReturned = false;
  /** When its last checkpoint was saved, which renewed the lease. By `performance.now()`. */
  progressedAt = -Infinity;
  /** What went wrong once the run was committed, or may have been. Known with the ending. */
  lateError: string | undefined;
  readonly completion: Completion;
  readonly db: UserAccess;
  readonly #runs: readonly AttemptedRun[];
  /** Once the run has a checkpoint, it has the payload that it began with. */
  #first: Grant;
  #stored: readonly StoredCheckpoint[] = [];
  #steps: Steps | undefined;
  readonly #worker: WorkerState | undefined;
  readonly #kind: Kind;
  readonly #tools: HandlerTools;
  readonly #workerLog: Logger;
  readonly #end: (ending: Ending) => void;
  readonly #limitMs: number;
  #timer: NodeJS.Timeout;
  /** By `performance.now()`. It moves on with each checkpoint, and while the handler waits for one of the worker's connections. */
  #deadline: number;
  #waitingSince: number | undefined;
  #controller: AbortController | undefined;
  #abortedBy: Ending | undefined;

  /** It times out after `patienceMs`, if that is sooner than the kind says. */
  constructor(
    runs: readonly AttemptedRun[],
    kind: Kind,
    tools: HandlerTools,
    log: Logger,
    patienceMs = Infinity,
    worker?: WorkerState,
  ) {
    this.#worker = worker;
    this.#runs = runs;
    this.#first = runs[0] as Grant;
    this.#kind = kind;
    this.#tools = tools;
    this.#workerLog = log;
    const onWait = (isWaiting: boolean): void => this.#noteWaiting(isWaiting);
    this.db = tools.db.accessFor({ group: kind.name, member: this.#first.workspaceId, onWait });
    this.completion = new Completion(this.db, runs, () => this.#steps?.requireFinished());
    const { promise, resolve } = Promise.withResolvers<Ending>();
    this.ending = promise;
    this.#end = resolve;
    this.#limitMs = Math.min(kind.timeoutSeconds * 1000, Math.ceil(patienceMs));
    this.#deadline = performance.now() + this.#limitMs;
    this.#timer = setTimeout(() => this.#checkDeadline(), this.#limitMs);
    this.returned = this.#call().then((ending) => {
      clearTimeout(this.#timer);
      this.hasReturned = true;
      resolve(ending);
    });
  }

  /** Made on use, like the signal: most handlers use neither, and a burst has 100,000 of them. */
  logOf({ id, workspaceId, scheduleId, attempt }: Grant): Logger {
    return this.#workerLog.child({ workspace: workspaceId, schedule: scheduleId, run: id, attempt });
  }

  get #log(): Logger {
    return this.#runs.length === 1 ? this.logOf(this.#first) : this.#workerLog.child({ runs: this.#runs.length });
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  /** Made on use, or if an earlier attempt has left a checkpoint. */
  get steps(): Steps {
    if (this.#steps) return this.#steps;
    const giveWay = new GiveWay(this.#first, this.#kind, this.db.pool, this.#tools.workspaces, this.#worker);
    const host: StepHost = {
      requireLive: () => {
        if (this.completion.state !== "none") throw new Error("A run's commit is its end; put every step before it");
        if (this.hasReturned) throw new Error("The handler has returned; await every step");
        this.#controller?.signal.throwIfAborted();
      },
      shouldGiveWay: (isInLoop) => giveWay.isDue(isInLoop),
      noteProgress: (name, state) => {
        if (state === "saved") this.#deadline = (this.progressedAt = performance.now()) + this.#limitMs;
        this.#tools.afterProgress?.(name, state);
      },
    };
    return (this.#steps = new Steps(host, this.#first, this.#stored));
  }

  /** Asks the handler to stop. It may still commit, for as long as the lease is in fact this attempt's. */
  abort(cause: Ending): void {
    if (this.#abortedBy !== undefined || this.hasReturned) return;
    this.#abortedBy = cause;
    const reason = cause.detail ?? cause.message ?? "";
    this.#log.warn({ reason }, "aborting a handler");
    this.#controller ??= new AbortController();
    this.#controller.abort(new Error(reason));
  }

  /** Ends the attempt without waiting for the handler, whose statements are cancelled, and which can no longer commit. */
  giveUp(cause: Ending): void {
    clearTimeout(this.#timer);
    this.completion.forbid();
    this.#noteLate(cause.detail ?? cause.message ?? "");
    this.abort(cause);
    this.db.revoke(new Error(`This attempt has been given up: ${cause.detail ?? cause.message}`));
    this.#end(cause);
  }

  #noteWaiting(isWaiting: boolean): void {
    const now = performance.now();
    this.#deadline += now - (this.#waitingSince ?? now);
    this.#waitingSince = isWaiting ? now : undefined;
  }

  #checkDeadline(): void {
    const leftMs = this.#deadline - (this.#waitingSince ?? performance.now());
    if (leftMs < 1) this.giveUp(timeout(this.#limitMs / 1000));
    else this.#timer = setTimeout(() => this.#checkDeadline(), leftMs);
  }

  async #call(): Promise<Ending> {
    const kind = this.#kind;
    const trace = contextOf(this.#runs.length === 1 ? this.#first.correlation : null);
    try {
      await inSpan(`run ${kind.name}`, SpanKind.CONSUMER, trace, async () => {
        if (kind.batchHandler) return this.#callForBatch(kind.batchHandler);
        if (this.#first.checkpointed) await this.#loadCheckpoints();
        const payload = kind.payload ? await parsePayload(kind.payload, this.#first) : this.#first.payload;
        await kind.handler?.(new HandlerRun(this, this.#first, payload, this.#tools));
        // A step or a commit decides the outcome, even if the handler did not await it, or caught its error.
        if (this.#steps) await this.#steps.settled();
        await this.completion.pending;
        this.#steps?.requireSuccess();
        if (this.completion.failure) throw this.completion.failure.error;
      });
    } catch (error) {
      await this.#steps?.settled();
      await this.completion.pending;
      // A handler that is stopped may wrap that error in its own.
      const stop = this.#steps?.failure?.error;
      return this.#endingAfter(stop instanceof Stop ? stop : error);
    }
    if (this.completion.repeat && this.completion.state === "committed")
      return this.#endingAfter(this.completion.repeat);
    if (this.completion.repeat) this.#noteLate(this.completion.repeat.message);
    if (this.completion.state === "committed") return success;
    // If the handler's own transaction did commit, the run has succeeded and this is ignored.
    if (this.completion.state === "delegated") return fault("The transaction given to completeIn was not committed");
    // A handler that returns after an abort may have stopped half way.
    return this.#abortedBy ?? success;
  }

  async #loadCheckpoints(): Promise<void> {
    this.#stored = await readCheckpoints(this.db.pool, this.#first.workspaceId, this.#first.id);
    this.#first = { ...this.#first, ...inputOf(this.#stored) };
    this.#steps = this.steps;
    const { handler } = this.#kind;
    if (handler && inOnePiece in handler) this.#steps.requireReplayed("would do the whole run");
  }

  async #callForBatch(handler: NonNullable<Kind["batchHandler"]>): Promise<void> {
    const schema = this.#kind.payload;
    const payloads = new Map<Grant, unknown>();
    for (const run of this.#runs) {
      try {
        if (run.checkpointed)
          throw new Refusal("steps_changed", "The run was begun in steps, which a batch cannot finish");
        payloads.set(run, schema ? await parsePayload(schema, run) : run.payload);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        run.refusal = refusal(error.code, error.message);
      }
    }
    await this.completion.commit((tx) => {
      // What an earlier call refused was rolled back with it.
      for (const run of payloads.keys()) (run as AttemptedRun).refusal = undefined;
      const runs = Array.from(payloads, ([run, payload]) => new RunOfBatch(this, run, payload, this.#tools));
      return Promise.resolve(runs.length === 0 ? undefined : handler(runs, tx));
    });
  }

  #noteLate(detail: string): void {
    const { state } = this.completion;
    if (state === "committed" || state === "delegated") this.lateError ??= storable(detail);
  }

  #endingAfter(error: unknown): Ending {
    const detail = describeError(error);
    this.#noteLate(detail);
    if (this.completion.state === "committed") {
      this.#log.error({ err: error }, "the handler threw after its commit; the run stays succeeded");
      return success;
    }
    if (error instanceof Stop) return error.ending;
    if (isRefusal(error)) return refusal(error.code, error.message);
    if (isRetryLater(error)) return deferral(error.seconds);
    const ending = this.#abortedBy ?? (isBlameless(error) ? interruption(detail) : fault(detail));
    this.#log.warn({ err: error }, ending.type === "fault" ? "the handler threw" : "the handler was interrupted");
    return ending;
  }
}

async function parsePayload(schema: NonNullable<Kind["payload"]>, grant: Grant): Promise<unknown> {
  const result = await validate(schema, grant.payload);
  if (result.issues === undefined) return result.value;
  const faults = result.issues.map((issue) => `${pathOf("payload", issue)}: ${issue.message}`);
  throw new Refusal("invalid_payload", `The saved payload no longer fits its kind (${faults.join("; ")})`);
}

function isBlameless(error: unknown): boolean {
  const workspaceLeft = error instanceof TenureError && error.reason === "workspace_unavailable";
  return workspaceLeft || error instanceof RunBusy || isDatabaseOutage(error);
}
