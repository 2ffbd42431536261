import { sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { localTimeOf } from "../recurrence/index.ts";
import { takeFromHistory } from "../runs/by-hand.ts";
import { countOpenRuns, enqueueRuns, maxOpenRuns, type QueuedRun } from "../runs/queueing.ts";
import { shownName } from "../schedules/changes.ts";
import { isKeptRun } from "../schedules/deleted.ts";
import { unreadableTiming } from "../schedules/pauses.ts";
import { type Position, readableOccurrences } from "../schedules/position.ts";
import { savePositions } from "../schedules/rows.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import { neighboursOf } from "../schedules/timing.ts";
import { type LibraryContext, type ScheduleScope, type Scope, workspaceForInsert } from "./context.ts";
import { requireNotWithdrawn } from "./defaults.ts";
import { runIdSchema, selectRuns } from "./history.ts";
import { idSchema } from "./input.ts";
import { lockForRuns } from "./lock.ts";

export interface TriggerRequest extends ScheduleScope {
  /** A repeat with the same one returns the first call's run. */
  requestId?: string;
}

/** Queues one manual run, also while the schedule is paused. Its occurrence is the present moment. */
export async function triggerSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: TriggerRequest,
): Promise<RunRecord> {
  const requestId = parseInput(idSchema.optional(), request.requestId, "requestId") || null;
  const { schedule, now } = await lockForRuns(context, tx, request);
  if (requestId !== null) {
    const same = sql.fragment`
      r.schedule_id = ${schedule.id}::text and r.request_id = ${requestId}::text
      and tenure.is_run_of(r.id, ${schedule.key}::text::bigint)`;
    const [earlier] = await selectRuns(tx, schedule.workspaceId, same, 1, request.caller);
    if (earlier !== undefined) return earlier;
  }
  requireNotWithdrawn(request.caller, schedule);
  const occurrences = readableOccurrences(schedule);
  if (occurrences === undefined) throw unreadableTiming();
  await requireRoomFor(tx, schedule, 1);
  const run = {
    id: await freeManualId(tx, schedule, now),
    time: now,
    localTime: localTimeOf(now, schedule.timeZone),
    ...neighboursOf(schedule, occurrences, now),
    requestId,
    trigger: "manual" as const,
  };
  const [queued] = await queueRequested(tx, schedule, [run], request.caller);
  return queued as RunRecord;
}

/** Serial 0 is the automatic run's, so a manual run never takes an occurrence's place. */
async function freeManualId(tx: Queryable, schedule: Position, time: number): Promise<string | undefined> {
  const [id] = await queryJson<string>(
    tx,
    sql.fragment`
      select to_json(id)::text as json
      from (select tenure.run_id(${schedule.key}::text::bigint, ${time}::text::float8, generate_series(1, 16383)) as id) free
      where (select true from tenure.open_runs r where r.id = free.id) is null
        and (select true from tenure.runs r where r.workspace_id = ${schedule.workspaceId}::text and r.id = free.id) is null
      limit 1`,
  );
  return id;
}

export interface RetryRequest extends Scope {
  runId: string;
  /** If given, the run must be this schedule's. */
  scheduleId?: string;
}

/** Queues a failed, refused or cancelled run again, with the same id and occurrence and a fresh allowance of attempts. */
export async function retryRun(context: LibraryContext, tx: Queryable, request: RetryRequest): Promise<RunRecord> {
  const runId = parseInput(runIdSchema, request.runId, "runId");
  const workspace = await workspaceForInsert(context, tx, request);
  const isIt = sql.fragment`r.id = ${runId}::text::uuid and ${isKeptRun(sql.identifier(["r"]))}`;
  const [run] = await selectRuns(tx, workspace.id, isIt, 1, request.caller);
  if (run === undefined || (request.scheduleId && request.scheduleId !== run.scheduleId)) {
    throw new TenureError("not_found", "run_not_found", `This workspace has no run ${runId}`, { field: "run_id" });
  }
  const { schedule } = await lockForRuns(context, tx, { ...request, scheduleId: run.scheduleId });
  await requireRoomFor(tx, schedule, 1);
  const taken = await takeFromHistory(tx, schedule, sql.fragment`r.id = ${runId}::text::uuid`, 1);
  const reopened = taken.map((each) => ({ ...each, trigger: "retry" as const }));
  const [queued] = await queueRequested(tx, schedule, reopened, request.caller);
  if (queued !== undefined) return queued;
  const state = ["failed", "refused", "cancelled"].includes(run.status) ? "was just retried" : `is ${run.status}`;
  throw new TenureError(
    "failed_precondition",
    "run_not_retryable",
    `Only a failed, refused or cancelled run can be retried; this one ${state}`,
  );
}

/** Queues runs that somebody asked for, on a locked schedule, and returns them oldest first. */
async function queueRequested(
  tx: Queryable,
  schedule: Position,
  runs: readonly QueuedRun[],
  caller: Caller | undefined,
): Promise<RunRecord[]> {
  if (runs.length === 0) return [];
  // With no caller a run keeps who asked for it: an operator's retry must not turn a person's run into the system's.
  const requested = runs.map((run) => ({ ...run, requestedBy: caller ? shownName(caller) : run.requestedBy }));
  const ids = await enqueueRuns(tx, schedule.key, requested);
  await savePositions(tx, [schedule]);
  const queued = sql.fragment`r.id = any (${arrayOf(ids, "uuid")})`;
  return (await selectRuns(tx, schedule.workspaceId, queued, ids.length, caller)).reverse();
}

/** Call it before changing anything, so that a refusal leaves the caller's transaction as it was. */
export async function requireRoomFor(tx: Queryable, schedule: Position, count: number): Promise<void> {
  const open = await countOpenRuns(tx, schedule.key);
  if (open + count <= maxOpenRuns) return;
  const message = `This schedule already has ${open} runs queued, and ${maxOpenRuns} is the limit; wait for some to finish`;
  throw new TenureError("resource_exhausted", "too_many_queued", message);
}
