// Finding what is out of line with the declarations in force. Tenure never writes the workspace record and hears of no change
// to it, so it has to look. These statements lock nothing: whatever they find is read again before it is changed.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { globalWorkspaceId, type WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { Default } from "../kinds/declaration.ts";
import type { DefaultSchedule } from "../kinds/default-schedule.ts";
import { isDefaultRow } from "../library/defaults.ts";
import { isUnfenced } from "../runs/fence.ts";

/** What is left over is found by the next survey. */
export const mostFound = 200_000;

/** A default that is in force, with its condition from this process's config. */
export interface Coverage {
  declaration: Default;
  where: DefaultSchedule["where"];
}

/**
 * Of a row `s` of `tenure.schedules` that has a kind, or its name for an id: while it is there, its workspace is given no
 * default of that kind. A program may chain one-offs in place of a rule, but a person's one-off stands for no more than itself.
 */
export const isInTheWay = sql.fragment`(not ${isDefaultRow} and (s.once_at is null or s.state <> 'ended' and not s.saved_by_person or s.id = s.kind))`;

/** Of such a row: it is another rule of the kind, beside which the default does not run. */
export const isRival = sql.fragment`(not ${isDefaultRow} and s.once_at is null and s.withdrawn_at is null)`;

/** Of a row `s`: it matters to a kind's default. A global one takes over from its kind's schedules in any workspace. */
export function concerns({ kind, schedule }: Default): FragmentSqlToken {
  const isElsewhere = sql.fragment`${isDefaultRow} and (s.workspace_id = ${globalWorkspaceId}) <> ${schedule.isGlobal}`;
  const takesId = schedule.isGlobal ? sql.fragment`false` : sql.fragment`s.id = ${kind}`;
  return sql.fragment`((s.kind = ${kind} or ${takesId}) and not (${isElsewhere}))`;
}

/** The workspaces whose default is missing, out of date, or running when it should not. Those of one zone come together. */
export async function findWorkspaces(
  tx: Transaction,
  workspaces: WorkspaceRecords,
  { declaration, where }: Coverage,
): Promise<readonly string[]> {
  const { kind, digest, schedule } = declaration;
  if (schedule.isGlobal) return [globalWorkspaceId];
  const record = await workspaces.table(tx);
  await planForScans(tx);
  return tx.anyFirst(typed<{ id: string }>`
    with record as materialized (
      select w.id::text collate "C" as id, coalesce(w.time_zone::text, '') collate "C" as zone,
             (${where?.(sql.identifier(["w"])) ?? sql.fragment`true`}) is true as is_covered
      from ${record} w where w.standing::text = 'active'),
    found as materialized (
      select s.workspace_id, s.id = ${kind} as has_id, s.kind = ${kind} and ${isDefaultRow} as is_default,
             s.kind = ${kind} and ${isRival} as is_rival, ${isInTheWay} as is_in_the_way, s.withdrawn_at is not null as is_withdrawn,
             s.pause_reason is distinct from 'imported' as may_edit, s.declared ->> 'digest' = ${digest} as is_current,
             s.declared ->> 'zone' as zone
      from tenure.schedules s where ${concerns(declaration)}),
    others as (select workspace_id, bool_or(is_rival) as has_rival from found where is_in_the_way group by 1)
    select w.id from record w
    left join found own on own.workspace_id = w.id and own.has_id
    left join others on others.workspace_id = w.id
    where case when own.is_default
            then (w.is_covered and others.has_rival is not true) = own.is_withdrawn
                 or not own.is_withdrawn and own.may_edit and not (own.is_current and own.zone = w.zone)
            else w.is_covered and own.workspace_id is null and others.workspace_id is null end
      and w.id <> ${globalWorkspaceId} and not ${isInTransit(sql.fragment`w.id`)}
    order by w.zone, w.id limit ${mostFound}`);
}

/** The workspaces that are being moved or imported, or have moved away. */
export const inTransit = sql.fragment`(
  select workspace_id from tenure.moves where state <> 'arrived'
  union all select workspace_id from tenure.imports where not is_whole) away`;

export function isInTransit(id: FragmentSqlToken): FragmentSqlToken {
  return sql.fragment`exists (select from ${inTransit} where away.workspace_id = ${id})`;
}

/** The schedules that follow a policy which their kind no longer has, and the defaults whose declaration has been removed. */
export async function findSchedules(tx: Transaction): Promise<readonly number[]> {
  await planForScans(tx);
  return tx.anyFirst(typed<{ key: number }>`
    with declared (name, is_global, missed_runs, overlap, jitter_seconds) as materialized (
      select kind, (declaration #>> '{schedule,isGlobal}')::bool, declaration #>> '{policies,missedRuns}',
             declaration #>> '{policies,overlap}', (declaration #>> '{policies,jitterSeconds}')::int
      from tenure.declarations)
    select s.key::float8 from tenure.schedules s left join declared d on d.name = s.kind
    where case when ${isDefaultRow}
            then s.withdrawn_at is null and d.is_global is distinct from (s.workspace_id = ${globalWorkspaceId})
            else s.state <> 'ended' and (s.missed_runs <> d.missed_runs and 'missed_runs' = any (s.follows)
                                         or s.overlap <> d.overlap and 'overlap' = any (s.follows)
                                         or s.jitter_seconds <> d.jitter_seconds and 'jitter' = any (s.follows)) end
      and ${isUnfenced}
    limit ${mostFound}`);
}

/** Unlike the scheduler's other statements, these read whole tables. They take one core, and no index. */
async function planForScans(tx: Transaction): Promise<void> {
  await tx.query(sql.unsafe`
    set local enable_seqscan = on; set local enable_hashjoin = on; set local enable_mergejoin = on; set local enable_sort = on;
    set local enable_nestloop = off; set local max_parallel_workers_per_gather = 0; set local work_mem = '32MB'; set local jit = off`);
}
