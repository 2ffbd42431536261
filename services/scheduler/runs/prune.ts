import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { Position } from "../schedules/position.ts";
import { selectPosition } from "../schedules/rows.ts";
import { timingIn } from "../schedules/timing.ts";
import { isUnfenced } from "./fence.ts";
import type { RunStore } from "./store.ts";

const schedulesPerBatch = 500;
const runsPerBatch = 5000;

/** Deletes, in batches, the runs that finished longer ago than their kind's `retentionDays`, and the one-offs that this empties. */
export async function pruneHistory(store: RunStore, signal: AbortSignal): Promise<void> {
  for (const { name, retentionDays } of store.kinds.values()) {
    if (retentionDays === undefined) continue;
    let total = 0;
    for (let after: number | null = 0; after !== null && !signal.aborted; ) {
      const from: number = after;
      const { pruned, lastKey } = await store.db.transaction((tx) => pruneBatch(tx, name, retentionDays, from));
      total += pruned;
      if (pruned < runsPerBatch) after = lastKey;
    }
    let schedules = 0;
    for (let after: number | undefined = 0; after !== undefined && !signal.aborted; ) {
      const from: number = after;
      const { removed, lastKey } = await store.db.transaction((tx) =>
        removeOneOffs(store, tx, name, retentionDays, from),
      );
      schedules += removed;
      after = lastKey;
    }
    if (total + schedules > 0) store.log.info({ kind: name, runs: total, schedules }, "pruned history");
  }
}

/** Each schedule remembers how far it was pruned, so that a backfill cannot take a pruned run for one that never was. */
function pruneBatch(
  tx: Transaction,
  kind: string,
  days: number,
  afterKey: number,
): Promise<{ pruned: number; lastKey: number | null }> {
  return tx.one(typed<{ pruned: number; lastKey: number | null }>`
    with cutoff as materialized (select tenure.now() - ${days}::float8 * interval '24 hours' as time),
    batch as materialized (
      select key, workspace_id from tenure.schedules where key > ${afterKey} and kind = ${kind} and ${isUnfenced}
      order by key limit ${schedulesPerBatch}),
    old as materialized (
      select run.ctid, locked.key from cutoff, batch s,
      lateral (
        select r.ctid from tenure.runs r
        where r.workspace_id = s.workspace_id and r.finished_at < cutoff.time and r.outcome_code is distinct from 'awaiting_resume'
          and r.id >= tenure.run_id(s.key, 0, 0) and r.id < tenure.run_id(s.key, greatest(tenure.ms(cutoff.time), 0), 0)
        order by r.id for update skip locked) run,
      lateral (select key from tenure.schedules where key = s.key and run.ctid is not null for no key update skip locked) locked
      limit ${runsPerBatch}),
    deleted as (
      delete from tenure.runs r using old where r.ctid = old.ctid returning old.key, r.workspace_id, r.id,
        case when r.id = tenure.run_id(old.key, tenure.ms(r.occurrence_at), 0) then coalesce(r.skipped_through, r.occurrence_at) end as through),
    steps as (delete from tenure.steps t using deleted d where t.workspace_id = d.workspace_id and t.run_id = d.id),
    reached as (select key, workspace_id, max(through) as through from deleted group by key, workspace_id),
    payloads as (
      delete from tenure.earlier_payloads p using reached d, cutoff
      where p.workspace_id = d.workspace_id and p.schedule_key = d.key and p.through < d.through
        and not exists (select from tenure.open_runs o where tenure.is_run_of(o.id, d.key) and o.occurrence_at <= p.through)
        and not exists (select from tenure.runs r where r.workspace_id = d.workspace_id and r.finished_at >= cutoff.time
                        and r.id between tenure.run_id(d.key, 0, 0) and tenure.run_id(d.key, tenure.ms(p.through), 0))),
    marked as (
      update tenure.schedules s set pruned_through = greatest(s.pruned_through, d.through)
      from reached d where s.key = d.key)
    select (select count(*)::int from deleted) as pruned, (select max(key)::float8 from batch) as "lastKey"`);
}

/**
 * Deletes a batch of the one-offs that have ended, have no run left and have not been changed for as long as runs are kept. Each
 * id remembers its time, as after any delete, so that a create which is repeated does not run it again. An event's id never comes again.
 */
async function removeOneOffs(
  store: RunStore,
  tx: Transaction,
  kind: string,
  days: number,
  afterKey: number,
): Promise<{ removed: number; lastKey: number | undefined }> {
  const isDone = sql.fragment`
    s.kind = ${kind} and s.state = 'ended' and s.once_at is not null and ${isUnfenced}
    and s.updated_at < (select tenure.now()) - ${days}::float8 * interval '24 hours'
    and (select true from tenure.open_runs r where tenure.is_run_of(r.id, s.key) limit 1) is null
    and (select true from tenure.runs r where r.workspace_id = s.workspace_id and tenure.is_run_of(r.id, s.key) limit 1) is null`;
  const found = await tx.any(typed<{ key: number; workspaceId: string }>`
    select key::float8, workspace_id as "workspaceId" from tenure.schedules s
    where s.key > ${afterKey} and ${isDone} order by s.key limit ${schedulesPerBatch}`);
  if (found.length === 0) return { removed: 0, lastKey: undefined };

  // What an id remembers is a new row, which must not arrive behind an erasure.
  const workspaces = await store.workspaces.findMany(tx, [...new Set(found.map(({ workspaceId }) => workspaceId))], {
    lock: true,
  });
  const active = new Set(workspaces.filter(({ standing }) => standing === "active").map(({ id }) => id));
  const keys = found.filter(({ workspaceId }) => active.has(workspaceId)).map(({ key }) => key);
  const locked = await tx.any(typed<Position>`
    select ${selectPosition} from tenure.schedules s where s.key = any (${sql.array(keys, "int8")}) for update skip locked`);
  const timings = unnest("l", locked, {
    key: ["int8", ({ key }) => key],
    timing: ["text", (schedule) => JSON.stringify(timingIn(schedule))],
  });
  // A statement of its own asks again, so that it sees a run that was queued before the lock was granted.
  const removed = await tx.oneFirst(typed<{ count: number }>`
    with gone as (
      delete from tenure.schedules s
      using ${timings}
      where s.key = l.key and ${isDone} returning s.key, s.workspace_id, s.id, s.kind, s.once_at, l.timing),
    changes as (
      delete from tenure.schedule_changes c using gone where c.workspace_id = gone.workspace_id and c.schedule_key = gone.key),
    payloads as (
      delete from tenure.earlier_payloads p using gone where p.workspace_id = gone.workspace_id and p.schedule_key = gone.key),
    remembered as (
      insert into tenure.deleted_schedules as d (workspace_id, id, kind, ran_through, timing, deleted_by)
      select workspace_id, id, kind, once_at, timing::jsonb, '' from gone where not starts_with(id, 'tenure-event-')
      on conflict (workspace_id, id, kind) do update
      set ran_through = excluded.ran_through, local_time = null, timing = excluded.timing, deleted_at = excluded.deleted_at, deleted_by = ''
      where excluded.ran_through > d.ran_through)
    select count(*)::int from gone`);
  return { removed, lastKey: found.at(-1)?.key };
}
