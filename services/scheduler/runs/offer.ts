// A claim's reads and writes of runs. The row of a run on offer is committed before anybody hears of it.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { Offer } from "../queue/envelope.ts";
import type { Position } from "../schedules/position.ts";
import { computedWith } from "../schedules/rows.ts";
import { lockedMs, type OpenRun, type Plan } from "./plan.ts";
import { type Choice, insertRuns, updateRuns } from "./transitions.ts";

export interface Planned {
  schedule: Position & { ctid: string };
  plan: Plan;
}

/** The columns of `tenure.open_runs r` that make an `Offer`. */
const selectOffer = sql.fragment`
  r.id as "runId", r.workspace_id as "workspaceId", r.schedule_id as "scheduleId", r.kind, r.correlation,
  tenure.ms(r.occurrence_at) as "occurrenceTime", tenure.ms(r.offered_at) as "offerTime"`;
const returningOffers = sql.fragment`returning ${selectOffer}`;

/** Of a schedule with more open runs than this, a claim reads only those that can decide its plan. */
const fewRuns = 16;

/**
 * The open runs of locked schedules that bear on their plans, oldest first. It is a statement of its own so that it sees every run committed
 * before the locks were granted. A run whose schedule has come due again must report its end, so each is marked.
 */
export async function watchOpenRuns(tx: Transaction, schedules: readonly Position[]): Promise<Map<number, OpenRun[]>> {
  if (schedules.length === 0) return new Map();
  const keys = schedules.map(({ key }) => key);
  const first = await selectOpenRuns(tx, keys, [sql.fragment`order by r.id limit ${fewRuns + 1}`]);
  const crowded = new Set(first.filter(({ key }, index) => first[index + fewRuns]?.key === key).map(({ key }) => key));
  const deciding = await selectOpenRuns(tx, [...crowded], decidingRuns);
  const runs = [
    ...first.filter(({ key }) => !crowded.has(key)),
    ...deciding.toSorted((one, other) => (one.id < other.id ? -1 : 1)),
  ];
  const unwatched = runs.filter(({ watched }) => !watched).map(({ id }) => id);
  const marked = new Set(await markWatched(tx, unwatched));
  return Map.groupBy(
    runs.map((run) => ({ ...run, watched: run.watched || marked.has(run.id) })),
    ({ key }) => key,
  );
}

/** Those in flight, the oldest that waits, and enough of the others to tell when the next is due. */
const decidingRuns = [
  sql.fragment`and r.phase <> 'waiting'`,
  sql.fragment`and r.phase = 'waiting' order by r.id limit 1`,
  sql.fragment`and r.phase = 'waiting' and r.due_at <= (select tenure.now()) order by r.id limit 2`,
  sql.fragment`and r.phase = 'waiting' and r.due_at > (select tenure.now()) order by r.due_at limit 1`,
];

async function selectOpenRuns(
  tx: Transaction,
  keys: readonly number[],
  choices: readonly FragmentSqlToken[],
): Promise<readonly (OpenRun & { key: number })[]> {
  if (keys.length === 0) return [];
  const selects = choices.map(
    (choice) => sql.fragment`(
      select r.id, r.phase = 'waiting' as waiting, r.watched, tenure.ms(r.occurrence_at) as "occurrenceTime",
             tenure.ms(r.due_at) as "dueTime"
      from tenure.open_runs r where tenure.is_run_of(r.id, s.key) ${choice})`,
  );
  return tx.any(typed<OpenRun & { key: number }>`
    select s.key::float8, run.*
    from ${unnest("s", keys, { key: ["int8", (key) => key] })}, lateral (${sql.join(selects, sql.fragment` union `)}) run`);
}

async function markWatched(tx: Transaction, ids: readonly string[]): Promise<readonly string[]> {
  if (ids.length === 0) return [];
  const marking = updateRuns("watch", { asked: askedIds(ids) }, sql.fragment`watched = true`);
  return tx.anyFirst(typed<{ id: string }>`${marking} returning r.id`);
}

/** Advances locked schedules, and puts their runs on offer. */
export async function savePlans(tx: Transaction, plans: readonly Planned[]): Promise<readonly Offer[]> {
  if (plans.length === 0) return [];
  const created = await advance(tx, plans);
  const waiting = plans.flatMap(({ plan }) => plan.offer ?? []);
  const offers = [...created, ...(await offerRuns(tx, waiting))];
  const awaiting = plans.filter(({ plan }) => plan.offer !== undefined || plan.run?.watched);
  if (awaiting.length === 0) return offers;
  const nameOf = (workspaceId: string, id: string): string => JSON.stringify([workspaceId, id]);
  const served = new Set(offers.map(({ workspaceId, scheduleId }) => nameOf(workspaceId, scheduleId)));
  await claimAgainSoon(
    tx,
    awaiting.filter(({ schedule }) => !served.has(nameOf(schedule.workspaceId, schedule.id))),
  );
  return offers;
}

/**
 * For plans that wait for a run that was never offered, because its row was locked or its occurrence had a run already.
 * Nothing else would bring them round again.
 */
async function claimAgainSoon(tx: Transaction, plans: readonly Planned[]): Promise<void> {
  if (plans.length === 0) return;
  const keys = plans.map(({ schedule }) => schedule.key);
  await tx.query(sql.unsafe`
    update tenure.schedules set claim_at = least(claim_at, tenure.now() + ${lockedMs}::float8 * interval '1 ms')
    where key = any (${sql.array(keys, "int8")})`);
}

const dispatchedColumns = [
  ...["id", "schedule_key", "workspace_id", "schedule_id", "kind", "time_zone", "correlation", "trigger"],
  ...["occurrence_at", "local_time", "due_at", "stale_at", "watched", "previous_at", "next_at"],
];

/** One statement moves each schedule to its next occurrence, and inserts the run of the one that was due. */
function advance(tx: Transaction, plans: readonly Planned[]): Promise<readonly Offer[]> {
  const table = unnest("t", plans, {
    ctid: ["tid", ({ schedule }) => schedule.ctid],
    next: ["int8", ({ plan }) => plan.nextTime],
    next_local: ["text", ({ plan }) => plan.nextLocalTime],
    due: ["int8", ({ plan }) => plan.dueTime],
    claim: ["int8", ({ plan }) => plan.claimTime],
    run: ["int8", ({ plan }) => plan.run?.time],
    run_local: ["text", ({ plan }) => plan.run?.localTime],
    previous: ["int8", ({ plan }) => plan.run?.previousTime],
    run_due: ["int8", ({ plan }) => plan.run?.dueTime],
    stale: ["int8", ({ plan }) => plan.run?.staleTime],
    watched: ["bool", ({ plan }) => plan.run?.watched],
  });
  return tx.any(typed<Offer>`
    with advanced as (
      update tenure.schedules s
      set next_at = tenure.instant(t.next), next_local_time = t.next_local, due_at = tenure.instant(t.due),
          claim_at = tenure.instant(t.claim), wait_reason = null, superseded = s.superseded and t.run is null,
          state = case when s.state = 'enabled' and t.next is null then 'ended' else s.state end,
          zone_data = case when t.run is null then s.zone_data else ${computedWith} end
      from ${table}
      where s.ctid = t.ctid
      returning tenure.run_id(s.key, t.run, 0) as id, s.key as schedule_key, s.workspace_id, s.id as schedule_id, s.kind,
                s.time_zone, case when s.once_at is not null then s.correlation end as correlation, 'schedule' as trigger,
                tenure.instant(t.run) as occurrence_at, t.run_local as local_time, tenure.instant(t.run_due) as due_at,
                tenure.instant(t.stale) as stale_at, t.watched, tenure.instant(t.previous) as previous_at, s.next_at)
    ${insertRuns("dispatch", dispatchedColumns, sql.fragment`select * from advanced where id is not null`)}
    ${returningOffers}`);
}

/** Renews the offer of up to `limit` runs of a kind that have been on offer since `before`, oldest first. */
export function reofferRuns(tx: Transaction, kind: string, before: number, limit: number): Promise<readonly Offer[]> {
  return tx.any(typed<Offer>`${updateRuns("reoffer", offeredBy(kind, before, limit))} ${returningOffers}`);
}

/** Takes such runs off offer instead, at no cost to them. Returns the keys of their schedules, which are to be settled. */
export function withdrawOffers(
  tx: Transaction,
  kind: string,
  before: number,
  limit: number,
): Promise<readonly number[]> {
  const ending = updateRuns("withdraw", offeredBy(kind, before, limit), sql.fragment`ending = 'returned'`);
  return tx.anyFirst(typed<{ key: number }>`${ending} returning r.schedule_key::float8 as key`);
}

function offeredBy(kind: string, before: number, limit: number): Choice {
  return {
    where: sql.fragment`r.offered_at <= tenure.instant(${before}) and r.kind = ${kind}`,
    limit: sql.fragment`order by r.offered_at limit ${limit}`,
  };
}

/** Puts runs that are waiting on offer. */
export async function offerRuns(tx: Transaction, ids: readonly string[]): Promise<readonly Offer[]> {
  if (ids.length === 0) return [];
  return tx.any(typed<Offer>`${updateRuns("offer", { asked: askedIds(ids) })} ${returningOffers}`);
}

function askedIds(ids: readonly string[]): FragmentSqlToken {
  return unnest("asked", ids, { id: ["uuid", (id) => id] });
}
