// How runs come to wait, and how they go with their schedule. These work in a caller's transaction, on any client.

import { sql } from "slonik";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { currentCorrelation } from "../../../libs/shared/telemetry/tracing.ts";
import type { Occurrence } from "../recurrence/index.ts";
import type { Trigger } from "../schedules/run-record.ts";
import type { Neighbours } from "../schedules/timing.ts";
import { deleteRuns, insertRuns } from "./transitions.ts";

/** Each claim of a schedule reads its open runs. */
export const maxOpenRuns = 2000;

export interface QueuedRun extends Occurrence, Neighbours {
  trigger: Trigger;
  /** Default: the id of the occurrence itself. */
  id?: string;
  requestId?: string | null;
  requestedBy?: string | null;
  /** Default: the schedule's. */
  timeZone?: string;
  /** Default: now. */
  dueTime?: number;
  /** If it has not started by then, it is skipped. */
  staleTime?: number | null;
  /** Carried over by a hand retry. */
  attempts?: number;
  startTime?: number | null;
  errors?: unknown;
}

const queuedColumns = [
  ...[
    "id",
    "schedule_key",
    "workspace_id",
    "schedule_id",
    "kind",
    "occurrence_at",
    "local_time",
    "time_zone",
    "trigger",
  ],
  ...["requested_by", "request_id", "correlation", "due_at", "watched", "attempts", "started_at"],
  ...["stale_at", "previous_at", "next_at", "attempt_errors"],
];

/** Queues runs of a locked schedule, and returns their ids. Save its position afterwards, or no dispatcher will look. */
export function enqueueRuns(tx: Queryable, key: number, runs: readonly QueuedRun[]): Promise<string[]> {
  return enqueueRunsOfEach(
    tx,
    runs.map((run) => ({ ...run, key })),
  );
}

/** The same for many schedules. Each run has its schedule's key. */
export async function enqueueRunsOfEach(
  tx: Queryable,
  runs: readonly (QueuedRun & { key: number })[],
): Promise<string[]> {
  if (runs.length === 0) return [];
  const correlation = currentCorrelation();
  const rows = sql.fragment`
    select coalesce(q.id, tenure.run_id(s.key, q.time, 0)) as id, s.key as schedule_key, s.workspace_id,
           s.id as schedule_id, s.kind, tenure.instant(q.time) as occurrence_at, q."localTime" as local_time,
           coalesce(q."timeZone", s.time_zone) as time_zone, q.trigger, q."requestedBy" as requested_by,
           q."requestId" as request_id, ${correlation && JSON.stringify(correlation)}::text::jsonb as correlation,
           coalesce(tenure.instant(q."dueTime"), tenure.now()) as due_at, true as watched,
           coalesce(q.attempts, 0) as attempts, tenure.instant(q."startTime") as started_at,
           tenure.instant(q."staleTime") as stale_at, tenure.instant(q."previousTime") as previous_at,
           tenure.instant(q."nextTime") as next_at, q.errors as attempt_errors
    from tenure.schedules s,
         json_to_recordset(${JSON.stringify(runs)}::text::json) q (
           id uuid, time float8, "localTime" text, "timeZone" text, trigger text, "requestId" text, "requestedBy" text,
           attempts int, "startTime" float8, "dueTime" float8, "staleTime" float8, "previousTime" float8, "nextTime" float8,
           errors jsonb, key bigint)
    where s.key = q.key`;
  return queryJson(
    tx,
    sql.fragment`${insertRuns("enqueue", queuedColumns, rows)} returning to_json(r.id)::text as json`,
  );
}

export async function countOpenRuns(tx: Queryable, key: number): Promise<number> {
  const [count = 0] = await queryJson<number>(
    tx,
    sql.fragment`select count(*)::text as json from tenure.open_runs where tenure.is_run_of(id, ${key}::text::bigint)`,
  );
  return count;
}

/** Deletes the open runs of a locked schedule. A handler that is still running can then no longer commit. */
export async function discardRuns(tx: Queryable, key: number): Promise<void> {
  const where = sql.fragment`tenure.is_run_of(r.id, ${key}::text::bigint)`;
  await queryJson(tx, deleteRuns("discard", { where, waits: true }));
}
