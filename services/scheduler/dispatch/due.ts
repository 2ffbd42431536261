import { sql } from "slonik";
import type { Database } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { Scan } from "../runs/claim.ts";
import { isFlowing } from "../runs/holds.ts";

export interface NextDue {
  /** When a schedule is first to be claimed, and when a line is first to be looked at. */
  claimTime: number | null;
  wakeTime: number | null;
  isBreakerOpen: boolean;
  now: number;
}

/** For each of these kinds, in order. Nothing is due before its `since`, or while a hold or its breaker stops the kind. */
export async function nextDue(
  db: Database,
  kinds: readonly { name: string; since: number }[],
): Promise<readonly NextDue[]> {
  const table = unnest("k", kinds, { kind: ["text", ({ name }) => name], since: ["float8", ({ since }) => since] });
  const isFree = isFlowing(sql.fragment`k.kind`);
  const { rows } = await db.transaction((tx) =>
    tx.query(typed<NextDue>`
      select tenure.ms((
               select min(claim_at) from tenure.schedules
               where kind = k.kind and claim_at >= tenure.instant(k.since) and wait_reason is null and ${isFree})) as "claimTime",
             tenure.ms((select min(wake_at) from tenure.limits where kind = k.kind and ${isFree})) as "wakeTime",
             k.kind = any (array(select kind from tenure.kinds where opened_at is not null)) as "isBreakerOpen",
             tenure.ms(tenure.now()) as now
      from ${table}`),
  );
  return rows;
}

/** The workspaces with work of a kind that came due since a time. */
export async function dueWorkspaces(db: Database, kind: string, since: number): Promise<Scan> {
  const { rows } = await db.transaction((tx) =>
    tx.query(typed<Scan>`
      select coalesce(json_agg(workspace_id), '[]') as ids, tenure.ms(least(min(first), tenure.now())) as "firstTime",
             tenure.ms(tenure.now()) as now
      from (
        select workspace_id, min(claim_at) as first from (
          select workspace_id, claim_at from tenure.schedules
          where kind = ${kind} and wait_reason is null and claim_at between tenure.instant(${since}) and tenure.now()
            and ${isFlowing(kind)}
          order by claim_at offset 0) due
        group by workspace_id) found`),
  );
  return rows[0] as Scan;
}

/** Schedules with something due, including those that wait for a run of theirs to end, and the lines of limited kinds. A held kind has none. */
export function countDue(db: Database, kinds: readonly string[]): Promise<number> {
  const ofKinds = sql.fragment`kind = any (array(select kind from unnest(${sql.array(kinds, "text")}) kind where ${isFlowing(sql.fragment`kind`)}))`;
  return db.transaction((tx) =>
    tx.oneFirst(typed<{ count: number }>`
      select count(*)::int + (select count(*)::int from tenure.limits where ${ofKinds} and wake_at is not null) as count
      from tenure.schedules
      where ${ofKinds} and wait_reason is null and claim_at <= tenure.now() + interval '30 seconds'
        and least(claim_at, due_at) <= tenure.now()`),
  );
}
