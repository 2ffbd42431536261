// Deleting a schedule. A long history would keep the caller's transaction open for minutes, so what does not fit in one
// batch is left to the scheduler, with an entry in the change log that says so. Rows belong to a schedule by its key,
// which is never given out again, so a new schedule with the same id has nothing to do with them.

import { type FragmentSqlToken, type IdentifierSqlToken, sql } from "slonik";
import type { Database } from "../../../libs/shared/database/database.ts";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import type { Position } from "./position.ts";

const rowsInCall = 1000;
const rowsInSweep = 5000;

type Deleted = Pick<Position, "key" | "workspaceId">;

/**
 * Deletes a locked schedule whose open runs are gone. In a workspace that is being erased the whole history goes at once,
 * because the entry would be a new row behind the erasure.
 */
export async function deleteWithHistory(tx: Queryable, schedule: Position, isErasing: boolean): Promise<void> {
  const { key, workspaceId, id } = schedule;
  await queryJson(tx, sql.fragment`delete from tenure.schedules where key = ${key}::text::bigint`);
  if (await deleteHistory(tx, schedule, isErasing ? Number.MAX_SAFE_INTEGER : rowsInCall)) return;
  await queryJson(
    tx,
    sql.fragment`
      insert into tenure.schedule_changes (workspace_id, schedule_key, version, schedule_id, changed_at, action)
      values (${workspaceId}::text, ${key}::text::bigint, 0, ${id}::text, tenure.now(), 'deleted')`,
  );
}

/** Removes what deleted schedules have left, a batch to a transaction and each schedule in turn. */
export async function sweepDeleted(db: Database, signal: AbortSignal): Promise<void> {
  for (let after = 0, isAnyLeft = false; !signal.aborted; ) {
    const swept = await db.transaction((tx) => sweepNext(tx, after));
    if (swept === undefined && !isAnyLeft) return;
    isAnyLeft = swept !== undefined && (isAnyLeft || !swept.isDone);
    after = swept?.key ?? 0;
  }
}

async function sweepNext(tx: Queryable, afterKey: number): Promise<{ key: number; isDone: boolean } | undefined> {
  // Only an erasure can be holding these rows, and it is deleting them too.
  await queryJson(tx, sql.fragment`set local lock_timeout = '100ms'`);
  // The advisory lock keeps schedulers apart. Locking the row would take the right to update the change log.
  const [next] = await queryJson<Deleted & { isOurs: boolean }>(
    tx,
    sql.fragment`
      select json_build_object('key', schedule_key, 'workspaceId', workspace_id,
                               'isOurs', pg_try_advisory_xact_lock(schedule_key))::text as json
      from (select schedule_key, workspace_id from tenure.schedule_changes
            where action = 'deleted' and schedule_key > ${afterKey}::text::bigint order by schedule_key limit 1) next`,
  );
  if (!next?.isOurs) return next && { key: next.key, isDone: true };
  const isDone = await deleteHistory(tx, next, rowsInSweep);
  if (isDone) await queryJson(tx, sql.fragment`delete from tenure.schedule_changes where ${changesOf(next)}`);
  return { key: next.key, isDone };
}

/** Deletes up to `limit` runs, and as many steps and changes. True if that was all of them. */
async function deleteHistory(tx: Queryable, schedule: Deleted, limit: number): Promise<boolean> {
  const most = sql.fragment`${limit}::text::bigint`;
  const [count = 0] = await queryJson<number>(
    tx,
    sql.fragment`
      with history as (
        delete from tenure.runs where ctid = any (array(
          select ctid from tenure.runs
          where workspace_id = ${schedule.workspaceId}::text and tenure.is_run_of(id, ${schedule.key}::text::bigint)
          order by id limit ${most}))
        returning 1),
      steps as (
        delete from tenure.steps where workspace_id = ${schedule.workspaceId}::text and (run_id, name) in (
          select run_id, name from tenure.steps
          where workspace_id = ${schedule.workspaceId}::text and tenure.is_run_of(run_id, ${schedule.key}::text::bigint)
          order by run_id limit ${most})
          and tenure.is_run_of(run_id, ${schedule.key}::text::bigint)
        returning 1),
      changes as (
        delete from tenure.schedule_changes where ctid = any (array(
          select ctid from tenure.schedule_changes where ${changesOf(schedule)} and version > 0 order by version limit ${most}))
        returning 1)
      select greatest((select count(*) from history), (select count(*) from steps), (select count(*) from changes))::text as json`,
  );
  return count < limit;
}

function changesOf({ workspaceId, key }: Deleted): FragmentSqlToken {
  return sql.fragment`workspace_id = ${workspaceId}::text and schedule_key = ${key}::text::bigint`;
}

/** False for a row of `tenure.runs` that is only waiting to be swept. Any reading that is not by a schedule's key needs it. */
export function isKeptRun(row: IdentifierSqlToken): FragmentSqlToken {
  return isKept(row, sql.fragment`tenure.is_run_of(${row}.id, deleted.schedule_key)`);
}

/** The same for a row of `tenure.schedule_changes`. */
export function isKeptChange(row: IdentifierSqlToken): FragmentSqlToken {
  return isKept(row, sql.fragment`${row}.schedule_key = deleted.schedule_key`);
}

/** The same for a row of `tenure.steps`. */
export function isKeptStep(row: IdentifierSqlToken): FragmentSqlToken {
  return isKept(row, sql.fragment`tenure.is_run_of(${row}.run_id, deleted.schedule_key)`);
}

function isKept(row: IdentifierSqlToken, isItsRow: FragmentSqlToken): FragmentSqlToken {
  return sql.fragment`not exists (
    select from tenure.schedule_changes deleted
    where deleted.action = 'deleted' and deleted.workspace_id = ${row}.workspace_id and ${isItsRow})`;
}
