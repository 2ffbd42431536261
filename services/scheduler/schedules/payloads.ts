// The payloads that a schedule had before its present one. An occurrence gets the one that was in force when it came due, so
// a period that is caught up, retried or backfilled is billed at the price of its time.

import { type FragmentSqlToken, sql } from "slonik";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import type { Account } from "./account.ts";
import type { StoredSchedule } from "./rows.ts";

type Owner = Pick<StoredSchedule, "workspaceId" | "key">;

function payloadsOf({ workspaceId, key }: Owner): FragmentSqlToken {
  return sql.fragment`workspace_id = ${workspaceId}::text and schedule_key = ${key}::text::bigint`;
}

/** Keeps the payloads of locked schedules, as they were before an edit, for their occurrences through their accounts' `now`. */
export async function keepPayloads(tx: Queryable, accounts: readonly Account[]): Promise<void> {
  if (accounts.length === 0) return;
  const rows = accounts.map(({ schedule: { key }, now }) => ({ key, now }));
  await queryJson(
    tx,
    sql.fragment`
      with marked as (
        update tenure.schedules s set payload_changed_at = greatest(payload_changed_at, tenure.instant(asked.now))
        from json_to_recordset(${JSON.stringify(rows)}::text::json) asked (key bigint, now float8) where s.key = asked.key
        returning s.workspace_id, s.key, s.version, tenure.instant(asked.now), s.payload)
      insert into tenure.earlier_payloads (workspace_id, schedule_key, version, through, payload) select * from marked`,
  );
}

/** For an occurrence that an edit makes due at a time that has passed: it has come due only now, and gets the present payload. */
export async function endPayloadsBefore(
  tx: Queryable,
  due: readonly { schedule: Owner; time: number }[],
): Promise<void> {
  if (due.length === 0) return;
  const rows = due.map(({ schedule: { workspaceId, key }, time }) => ({ workspaceId, key, last: time - 1 }));
  await queryJson(
    tx,
    sql.fragment`
      update tenure.earlier_payloads p set through = tenure.instant(asked.last)
      from json_to_recordset(${JSON.stringify(rows)}::text::json) asked ("workspaceId" text, key bigint, last float8)
      where p.workspace_id = asked."workspaceId" and p.schedule_key = asked.key and p.through > tenure.instant(asked.last)`,
  );
}

export async function forgetPayloads(tx: Queryable, schedule: Owner): Promise<void> {
  await queryJson(tx, sql.fragment`delete from tenure.earlier_payloads where ${payloadsOf(schedule)}`);
}

/**
 * Of a row `r` of `tenure.open_runs`: the payload of its time, or null if that is the present one. A manual run has no time of
 * its own. `changedAt` is the schedule's `payload_changed_at`, which spares nearly every run the search.
 */
export function earlierPayload(changedAt: FragmentSqlToken): FragmentSqlToken {
  return sql.fragment`
    case when r.occurrence_at <= ${changedAt} and r.id = tenure.run_id(r.schedule_key, tenure.ms(r.occurrence_at), 0) then (
      select p.payload from tenure.earlier_payloads p
      where p.workspace_id = r.workspace_id and p.schedule_key = r.schedule_key and p.through >= r.occurrence_at
      order by p.version limit 1) end`;
}
