// Opening and saving the accounts of locked schedules. Every operation that changes what a schedule owes comes through here.

import { sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { enqueueRunsOfEach, maxOpenRuns } from "../runs/queueing.ts";
import { Account, type Closing } from "../schedules/account.ts";
import { shownName } from "../schedules/changes.ts";
import { deleteSkipped, insertSkipped, selectEntries, type Wanted } from "../schedules/entries.ts";
import type { NewPosition } from "../schedules/position.ts";
import { saveSchedules, type StoredSchedule } from "../schedules/rows.ts";
import type { Trigger } from "../schedules/run-record.ts";

export async function openAccount(
  tx: Queryable,
  schedule: StoredSchedule,
  now: number,
  wanted: Wanted = {},
): Promise<Account> {
  return (await openAccounts(tx, [{ schedule, ...wanted }], now))[0] as Account;
}

export async function openAccounts(
  tx: Queryable,
  asked: readonly (Wanted & { schedule: StoredSchedule })[],
  now: number,
): Promise<Account[]> {
  const entries = await selectEntries(
    tx,
    asked.map(({ times = [], ...wanted }) => {
      const { onceTime } = wanted.schedule;
      return { ...wanted, times: onceTime === null ? times : [...times, [onceTime, onceTime] as const] };
    }),
  );
  return asked.map(({ schedule }, index) => new Account(schedule, entries[index] ?? [], now));
}

/** How many more runs a schedule may have queued. */
export async function roomOf(tx: Queryable, schedule: StoredSchedule): Promise<number> {
  return (await roomsOf(tx, [schedule]))[0] ?? 0;
}

export async function roomsOf(tx: Queryable, schedules: readonly StoredSchedule[]): Promise<number[]> {
  if (schedules.length === 0) return [];
  const keys = schedules.map(({ key }) => key);
  const [counts = []] = await queryJson<number[]>(
    tx,
    sql.fragment`
      select json_agg((select count(*) from tenure.open_runs r where tenure.is_run_of(r.id, asked.key)) order by place)::text as json
      from unnest(${arrayOf(keys, "int8")}) with ordinality asked (key, place)`,
  );
  return counts.map((count) => Math.max(maxOpenRuns - count, 0));
}

interface Queueing {
  trigger: Trigger;
  caller?: Caller;
}

/** Writes a closed account, and the schedule as the operation leaves it. Returns the ids of the runs that it queued. */
export function saveAccount(
  tx: Queryable,
  schedule: StoredSchedule & NewPosition,
  closing: Closing,
  queueing?: Queueing,
): Promise<string[]> {
  return saveAccounts(tx, [{ schedule, closing }], queueing);
}

/** The same for many. One that has no `closing` keeps its account as it is. */
export async function saveAccounts(
  tx: Queryable,
  accounts: readonly { schedule: StoredSchedule & NewPosition; closing: Closing | undefined }[],
  { trigger, caller }: Queueing = { trigger: "schedule" },
): Promise<string[]> {
  const closed = accounts.flatMap(({ schedule: { key, workspaceId }, closing }) =>
    closing ? [{ key, workspaceId, ...closing }] : [],
  );
  await deleteSkipped(
    tx,
    closed.flatMap(({ workspaceId, deletedIds }) => deletedIds.map((id) => ({ workspaceId, id }))),
  );
  await insertSkipped(
    tx,
    closed.flatMap(({ key, skipped }) => skipped.map((range) => ({ key, skipped: range }))),
  );
  const requestedBy = caller && shownName(caller);
  const ids = await enqueueRunsOfEach(
    tx,
    closed.flatMap(({ key, owed }) => owed.map((run) => ({ ...run, key, trigger, requestedBy }))),
  );
  await saveSchedules(
    tx,
    accounts.map(({ schedule, closing }) => (closing ? { ...schedule, carryover: closing.carryover } : schedule)),
  );
  return ids;
}
