// What becomes of the due schedules of a workspace that is unavailable: they wait for it, out of every claim's way.
// In a suspension their kind may say otherwise.

import { type FragmentSqlToken, sql } from "slonik";
import type { Access, Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { isAvailable, isSuspended, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import type { Kind } from "../kinds/kind.ts";
import { readableOccurrences } from "../schedules/position.ts";
import { notingSuspension, selectPosition, type Waiting } from "../schedules/rows.ts";
import { isFlowing } from "./holds.ts";
import { notifyDue, type RunStore } from "./store.ts";
import { skipSuspended, type SuspendedSchedule } from "./suspension.ts";

const batch = 1000;
type Reader = Pick<RunStore, "workspaces"> & { db: Pick<Access, "transaction"> };
type Reason = NonNullable<Waiting["waitReason"]>;

/** The names of those that do this while a workspace is suspended. */
export function kindsThat(kinds: Iterable<Kind>, policy: Kind["whileSuspended"]): string[] {
  return [...kinds].filter(({ whileSuspended }) => whileSuspended === policy).map(({ name }) => name);
}

/**
 * Of these locked schedules, returns those whose runs may start. The others wait, and keep their next occurrence, unless their
 * kind skips it.
 */
export async function setAsideUnavailable<Locked extends { ctid: string; workspaceId: string }>(
  store: RunStore,
  tx: Transaction,
  schedules: readonly Locked[],
): Promise<readonly Locked[]> {
  if (schedules.length === 0) return [];
  // The record itself, never a cache: a stale answer would put rows back behind an erasure.
  const workspaces = await store.workspaces.findMany(tx, [...new Set(schedules.map(({ workspaceId }) => workspaceId))]);
  const available = new Set(workspaces.filter(isAvailable).map(({ id }) => id));
  const others = schedules.filter(({ workspaceId }) => !available.has(workspaceId)).map(({ ctid }) => ctid);
  if (others.length === 0) return schedules;
  const isOther = sql.fragment`s.ctid = any (${sql.array(others, "tid")})`;
  const suspended = workspaces.filter(isSuspended).map(({ id }) => id);
  const inSuspension = sql.fragment`s.workspace_id = any (${sql.array(suspended, "text")})`;
  const unwaiting = [...kindsThat(store.kinds.values(), "run"), ...kindsThat(store.kinds.values(), "skip")];
  const goesOn = sql.fragment`(${inSuspension} and s.kind = any (${sql.array(unwaiting, "text")}))`;
  const going =
    unwaiting.length === 0
      ? []
      : await tx.any(typed<SuspendedSchedule>`
          select s.ctid, ${selectPosition}, (select tenure.ms(tenure.now())) as now from tenure.schedules s
          where ${isOther} and ${goesOn}`);
  await tx.query(sql.unsafe`
    update tenure.schedules s set wait_reason = case when ${inSuspension} then 'suspension' else 'workspace' end, claim_at = null
    where ${isOther} and not ${goesOn}`);
  // The claim pauses one whose rule cannot be read, and starts nothing of it.
  const skips = (schedule: SuspendedSchedule): boolean =>
    store.kinds.get(schedule.kind)?.whileSuspended === "skip" &&
    (schedule.nextTime === null || readableOccurrences(schedule) !== undefined);
  await skipSuspended(tx, going.filter(skips));
  const starting = new Set(going.filter((schedule) => !skips(schedule)).map(({ ctid }) => ctid));
  return schedules.filter(({ workspaceId, ctid }) => available.has(workspaceId) || starting.has(ctid));
}

/** Lets go the schedules that no longer have their reason to wait. The next claim of each decides afresh. */
export async function releaseAvailable(store: RunStore, signal: AbortSignal): Promise<void> {
  const releaseAll = async (condition: FragmentSqlToken): Promise<void> => {
    for (let released = batch; released === batch && !signal.aborted; )
      released = await store.db.transaction((tx) => release(tx, condition));
  };
  for (const reason of ["suspension", "workspace"] as const) {
    for await (const workspaces of eachWaiting(store, reason, signal)) {
      const ids = workspaces
        .filter((workspace) => isAvailable(workspace) || isSuspended(workspace) !== (reason === "suspension"))
        .map(({ id }) => id);
      if (ids.length > 0)
        await releaseAll(sql.fragment`wait_reason = ${reason} and workspace_id = any (${sql.array(ids, "text")})`);
    }
  }
  // These began to wait under an earlier config, or for a run that has begun, and now have more to skip.
  const [running, skipping] = [kindsThat(store.kinds.values(), "run"), kindsThat(store.kinds.values(), "skip")];
  if (running.length + skipping.length === 0) return;
  await releaseAll(sql.fragment`
    wait_reason = 'suspension'
    and (kind = any (${sql.array(running, "text")}) or kind = any (${sql.array(skipping, "text")}) and due_at <= (select tenure.now()))`);
  if (skipping.length > 0) await skipWhileStopped(store, skipping, signal);
}

/** No claim looks at a kind that is held, or whose breaker is open. This skips for it what comes due in a suspension. */
async function skipWhileStopped(store: RunStore, kinds: readonly string[], signal: AbortSignal): Promise<void> {
  const isDue = sql.fragment`
    kind = any (array(select name from unnest(${sql.array(kinds, "text")}) name where not ${isFlowing(sql.fragment`name`)}))
    and wait_reason is null and claim_at <= (select tenure.now())`;
  const ids = await store.db.transaction((tx) =>
    tx.anyFirst(typed<{ id: string }>`select distinct workspace_id as id from tenure.schedules where ${isDue}`),
  );
  for (let from = 0; from < ids.length && !signal.aborted; from += batch) {
    await store.db.transaction(async (tx) => {
      const workspaces = await store.workspaces.findMany(tx, ids.slice(from, from + batch));
      const suspended = workspaces.filter(isSuspended).map(({ id }) => id);
      if (suspended.length === 0) return;
      const schedules = await tx.any(typed<{ ctid: string; workspaceId: string }>`
        select ctid, workspace_id as "workspaceId" from tenure.schedules
        where workspace_id = any (${sql.array(suspended, "text")}) and ${isDue} limit ${batch} for no key update skip locked`);
      await setAsideUnavailable(store, tx, schedules);
    });
  }
}

/** The workspaces that are in use here by their records, and whose schedules a move has fenced all the same. */
export async function fencedInUse(store: Reader): Promise<string[]> {
  const pages = await Array.fromAsync(eachWaiting(store, "move"));
  return pages.flatMap((workspaces) => workspaces.filter(isAvailable).map(({ id }) => id));
}

/** In pages, the records of the workspaces that have a schedule which waits for this reason. */
async function* eachWaiting(store: Reader, reason: Reason, signal?: AbortSignal): AsyncGenerator<readonly Workspace[]> {
  for (let after: string | undefined = ""; after !== undefined && !signal?.aborted; ) {
    const from: string = after;
    const { ids, workspaces } = await store.db.transaction(async (tx) => {
      const ids = await waitingWorkspaces(tx, reason, from);
      return { ids, workspaces: ids.length === 0 ? [] : await store.workspaces.findMany(tx, ids) };
    });
    yield workspaces;
    after = ids.length === batch ? ids.at(-1) : undefined;
  }
}

/** One index probe per workspace, however many schedules each has waiting. */
function waitingWorkspaces(tx: Transaction, reason: Reason, after: string): Promise<readonly string[]> {
  return tx.anyFirst(typed<{ id: string }>`
    with recursive found (id) as (
      select min(workspace_id) from tenure.schedules where wait_reason = ${reason} and workspace_id > ${after}
      union all
      select (select min(workspace_id) from tenure.schedules where wait_reason = ${reason} and workspace_id > found.id)
      from found where id is not null)
    select id from found where id is not null limit ${batch}`);
}

async function release(tx: Transaction, condition: FragmentSqlToken): Promise<number> {
  const { rowCount } = await tx.query(sql.unsafe`
    update tenure.schedules s set wait_reason = null, claim_at = tenure.now(), ${notingSuspension}
    where ctid = any (array(select ctid from tenure.schedules where ${condition} limit ${batch} for no key update skip locked))`);
  if (rowCount > 0) await notifyDue(tx);
  return rowCount;
}
