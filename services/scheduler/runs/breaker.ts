// A kind's breaker. Faults in a row across workspaces open it, and nothing of the kind starts then but one probe at a time.
// Any success closes it. `operator/recovery.ts` gives back what the faults before it opened had cost.

import { crc32 } from "node:zlib";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { type Kinds, kindOrDefault } from "../kinds/kind.ts";
import type { NewPosition } from "../schedules/position.ts";
import { type Claimed, claim, nothingClaimed } from "./claim.ts";
import type { RunStore } from "./store.ts";

/** So many faults in a row, across so many workspaces, open a kind's breaker. */
const outage = { faults: 20, workspaces: 5 };

/** The longest time between two probes, and so the longest that one which hangs keeps the next waiting. */
const longestGapMs = 25_000;

/** Of a row `r` of `tenure.open_runs`: when its last attempt went wrong, in epoch milliseconds. */
export const lastErrorTime = sql.fragment`(r.attempt_errors -> -1 ->> 'time')::float8`;

/** The assignments that close a breaker, and start its count again. */
export const closedBreaker = sql.fragment`
  faults = 0, faults_since = null, faulted_workspaces = '{}', opened_at = null, probe_id = null, probed_at = null`;

export interface Fault {
  kind: string;
  workspaceId: string;
  finishTime: number;
}

interface Count {
  faults: number;
  workspaces: number[];
  isOpen: boolean;
}

/**
 * Counts faults that had no success beside them, also for the health of a kind that has no breaker. Returns the kinds whose
 * breaker is open, so that these faults cost nothing, and those of them that it has just opened.
 */
export async function countFaults(
  tx: Transaction,
  kinds: Kinds,
  faults: readonly Fault[],
): Promise<{ open: Set<string>; opened: string[] }> {
  const [open, opened] = [new Set<string>(), [] as string[]];
  const byKind = Map.groupBy(faults, ({ kind }) => kind);
  for (const kind of [...byKind.keys()].sort()) {
    const { breaker } = kindOrDefault(kinds, kind);
    const count = await tx.one(typed<Count>`
      insert into tenure.kinds as k (kind) values (${kind}) on conflict (kind) do update set faults = k.faults
      returning faults, to_json(faulted_workspaces) as workspaces, opened_at is not null as "isOpen"`);
    const opens = !count.isOpen && (await addFaults(tx, kind, count, byKind.get(kind) ?? [], breaker));
    if (opens) opened.push(kind);
    if (opens || (breaker && count.isOpen)) open.add(kind);
  }
  return { open, opened };
}

/** Returns true if they opened the breaker. The row keeps no workspace's id, so an erasure has nothing to find in it. */
async function addFaults(
  tx: Transaction,
  kind: string,
  count: Count,
  faults: readonly Fault[],
  mayOpen: boolean,
): Promise<boolean> {
  const total = Math.min(count.faults + faults.length, outage.faults);
  const seen = new Set([...count.workspaces, ...faults.map(({ workspaceId }) => crc32(workspaceId))]);
  const opens = mayOpen && total >= outage.faults && seen.size >= outage.workspaces;
  const first = faults.reduce((time, { finishTime }) => Math.min(time, finishTime), Infinity);
  const since = sql.fragment`least(faults_since, tenure.instant(${first}))`;
  // A run that failed longer ago than a day may have been put right by hand.
  const opening = sql.fragment`,
    opened_at = tenure.now(), forgive_through = tenure.now(),
    forgive_from = least(forgive_from, greatest(${since}, tenure.now() - interval '24 hours'))`;
  await tx.query(sql.unsafe`
    update tenure.kinds
    set faults = ${total}, faults_since = ${since},
        faulted_workspaces = ${sql.array([...seen].slice(0, outage.workspaces), "int8")} ${opens ? opening : sql.fragment``}
    where kind = ${kind}`);
  return opens;
}

/** The faults of a kind between two times, which opened its breaker. */
export interface Outage {
  kind: string;
  from: number;
  through: number;
}

/** Those whose cost has yet to be given back. */
export function unforgivenOutages({ db, kinds }: RunStore): Promise<readonly Outage[]> {
  return db.transaction((tx) =>
    tx.any(typed<Outage>`
      select kind, tenure.ms(forgive_from) as from, tenure.ms(forgive_through) as through from tenure.kinds
      where kind = any (${sql.array([...kinds.keys()], "text")}) and forgive_from is not null`),
  );
}

export interface Probe {
  kind: string;
  /** The run that was the probe before. */
  previousId: string | null;
  /** Where to look for a run, best first. */
  workspaceIds: readonly string[];
}

/** Undefined unless the kind's breaker is open, and it is time for a probe. One that no consumer takes stops the next for good. */
export function chooseProbe({ db }: RunStore, kind: string): Promise<Probe | undefined> {
  return db.transaction(async (tx) => {
    // The longer the outage, the less often a workspace that has already failed is tried again.
    const [breaker] = await tx.any(typed<{ previousId: string | null; mayRepeat: boolean }>`
      select probe_id as "previousId",
             gap >= least((tenure.ms(tenure.now()) - tenure.ms(opened_at)) / 4, ${longestGapMs}) as "mayRepeat"
      from tenure.kinds k, lateral (select tenure.ms(tenure.now()) - coalesce(tenure.ms(probed_at), 0) as gap) since
      where kind = ${kind} and opened_at is not null and held_at is null and not exists (
        select from tenure.open_runs r
        where r.id = k.probe_id and (r.phase = 'offered' or r.phase <> 'waiting' and gap < ${longestGapMs}))`);
    const workspaceIds = breaker ? await chooseWorkspaces(tx, kind, breaker.mayRepeat) : [];
    return breaker && workspaceIds.length > 0 ? { kind, previousId: breaker.previousId, workspaceIds } : undefined;
  });
}

/** Those with something due and nothing in flight: first the ones that have no failing run, then the longest untried. */
function chooseWorkspaces(tx: Transaction, kind: string, mayRepeat: boolean): Promise<readonly string[]> {
  return tx.anyFirst(typed<{ id: string }>`
    select workspace_id as id from (
      select workspace_id, true as is_due, false as is_busy, null::float8 as tried from tenure.schedules
      where kind = ${kind} and wait_reason is null and claim_at <= tenure.now()
      union all
      select workspace_id, true, false, null from tenure.schedules where kind = ${kind} and wait_reason = 'limits'
      union all
      select workspace_id, false, r.offered_at is not null, ${lastErrorTime} from tenure.open_runs r where kind = ${kind}) work
    group by workspace_id
    having bool_or(is_due) and not bool_or(is_busy) and (${mayRepeat} or max(tried) is null)
    order by max(tried) nulls first, random() limit 50`);
}

/** Claims one schedule of each workspace, until that offers a run. */
export async function claimProbe(store: RunStore, tx: Transaction, probe: Probe): Promise<Claimed> {
  const { kind, previousId, workspaceIds } = probe;
  const changes: NewPosition[] = [];
  // Another process may have sent a probe since this one was chosen.
  const ours = await tx.any(sql.unsafe`
    select kind from tenure.kinds
    where kind = ${kind} and opened_at is not null and held_at is null and probe_id is not distinct from ${previousId}::uuid
      and (select true from tenure.open_runs where id = probe_id and phase = 'offered') is null
    for no key update skip locked`);
  for (const workspaceId of ours.length === 0 ? [] : workspaceIds) {
    const claimed = await claim(store, tx, kind, [{ workspaceId, most: 1 }], { watchAll: true, isProbe: true });
    changes.push(...claimed.changes);
    const [offer] = claimed.offers;
    if (offer === undefined) continue;
    await tx.query(
      sql.unsafe`update tenure.kinds set probe_id = ${offer.runId}, probed_at = tenure.now() where kind = ${kind}`,
    );
    return { ...claimed, changes };
  }
  return { ...nothingClaimed, changes };
}
