// Changes that are made to a schedule's runs from outside their own course. The schedule must be locked, and its position
// saved afterwards.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { Position } from "../schedules/position.ts";
import { archiveRuns } from "./archive.ts";
import { lastErrorTime } from "./breaker.ts";
import { hasCheckpoint } from "./checkpoints.ts";
import { handOver } from "./ending.ts";
import type { QueuedRun } from "./queueing.ts";
import { deleteRuns, updateRuns } from "./transitions.ts";

/** The errors of a row `r` of `tenure.runs`, with that of its last attempt. */
export const finishedErrors = sql.fragment`
  case when r.status in ('failed', 'refused')
    then tenure.with_error(r.attempt_errors, r.attempts, r.finished_at, r.outcome_code, r.outcome_message, r.error_detail)
    else r.attempt_errors end`;

/** Takes the oldest failed, refused or cancelled runs that meet a condition on `r` out of the history, to be queued again. */
export function takeFromHistory(
  tx: Queryable,
  { workspaceId, key }: Position,
  condition: FragmentSqlToken,
  limit: number,
): Promise<(QueuedRun & { id: string })[]> {
  // The status is tested as an expression, which keeps the planner off the index of all failed runs.
  return queryJson(
    tx,
    sql.fragment`
      delete from tenure.runs r where r.ctid = any (array(
        select r.ctid from tenure.runs r
        where r.workspace_id = ${workspaceId}::text and tenure.is_run_of(r.id, ${key}::text::bigint)
          and r.status || '' in ('failed', 'refused', 'cancelled') and ${condition}
        order by r.id limit ${limit}::text::int))
      returning json_build_object(
        'id', id, 'time', tenure.ms(occurrence_at), 'localTime', local_time, 'timeZone', time_zone, 'trigger', trigger,
        'requestId', request_id, 'requestedBy', requested_by, 'attempts', attempts, 'startTime', tenure.ms(started_at),
        'previousTime', tenure.ms(previous_at), 'nextTime', tenure.ms(next_at), 'errors', ${finishedErrors})::text as json`,
  );
}

/**
 * Moves the runs that meet a condition on `r` to the history, and returns their ids. `detail` is for operators. One that is
 * running is taken only if it has a checkpoint. It loses its lease, so the step or page that is under way is rolled back.
 */
export async function cancelQueued(
  tx: Transaction,
  { key }: Position,
  condition: FragmentSqlToken,
  detail: string,
): Promise<readonly string[]> {
  const where = sql.fragment`tenure.is_run_of(r.id, ${key}) and ${condition} and (r.phase <> 'leased' or ${hasCheckpoint})`;
  // A quick loop has its row locked much of the time, and would be passed over.
  await tx.query(sql.unsafe`select from tenure.open_runs r where ${where} and r.phase = 'leased' for no key update`);
  const ending = updateRuns(
    "cancel",
    { where },
    sql.fragment`
      ending = 'skipped', outcome_code = 'cancelled', outcome_message = 'Cancelled by an operator', error_detail = ${detail}`,
  );
  const ids = await tx.anyFirst(typed<{ id: string }>`${ending} returning r.id`);
  const asked = unnest("asked", ids, { id: ["uuid", (id) => id] });
  await archiveRuns(tx, deleteRuns("archive", { asked }), sql.fragment`'cancelled'`, false);
  return ids;
}

/** Of a row `r` of `tenure.open_runs`: it waits for another attempt, or is in one. To go on after a hand-over is no retry. */
export const isRetrying = sql.fragment`
  (r.attempts > (r.phase in ('leased', 'ended'))::int and r.ending is distinct from 'succeeded'
   and r.outcome_code is distinct from ${sql.literalValue(handOver.code as string)})`;

/** Of such a row: how its last attempt ended. A run that has come back from the history has that only among its errors. */
export const lastOutcome = {
  code: sql.fragment`coalesce(r.outcome_code, r.attempt_errors -> -1 ->> 'code')`,
  text: sql.fragment`coalesce(
    r.error_detail, r.outcome_message, nullif(r.attempt_errors -> -1 ->> 'detail', ''), r.attempt_errors -> -1 ->> 'message')`,
};

/** Of such a row: it has been charged for a fault, and its last is no older than `since`. */
export function isChargedSince(since: number): FragmentSqlToken {
  return sql.fragment`r.faults > 0 and ${lastErrorTime} >= ${since}`;
}

/** Gives those runs all their attempts back, and ends their wait for a retry. */
export async function forgiveFaults(tx: Transaction, { key }: Position, since: number): Promise<void> {
  const forgiving = updateRuns(
    "forgive",
    { where: sql.fragment`tenure.is_run_of(r.id, ${key}) and ${isChargedSince(since)}` },
    sql.fragment`
      faults = 0, due_at = case when r.outcome_code = 'retry_later' then r.due_at else least(r.due_at, tenure.now()) end`,
  );
  await tx.query(sql.unsafe`${forgiving}`);
}

/** Gives the queued runs of these schedules another kind. An envelope of the old kind then starts nothing. */
export async function renameQueued(tx: Transaction, keys: readonly number[], kind: string): Promise<void> {
  const asked = sql.fragment`(
    select o.id from unnest(${sql.array(keys, "int8")}) key, tenure.open_runs o where tenure.is_run_of(o.id, key)) asked`;
  await tx.query(sql.unsafe`${updateRuns("rename", { asked }, sql.fragment`kind = ${kind}`)}`);
}
