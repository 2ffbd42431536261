// What becomes of the due schedules of a workspace that is unavailable: they wait for it, out of every claim's way.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { isAvailable, isSuspended, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import type { Waiting } from "../schedules/rows.ts";
import { notifyDue, type RunStore } from "./store.ts";

const batch = 1000;
type Reason = NonNullable<Waiting["waitReason"]>;

/** Of these locked schedules, makes those of unavailable workspaces wait, and returns the others. They keep their next occurrence. */
export async function setAsideUnavailable<Locked extends { ctid: string; workspaceId: string }>(
  store: RunStore,
  tx: Transaction,
  schedules: readonly Locked[],
): Promise<readonly Locked[]> {
  if (schedules.length === 0) return [];
  // The record itself, never a cache: a stale answer would put rows back behind an erasure.
  const workspaces = await store.workspaces.findMany(tx, [...new Set(schedules.map(({ workspaceId }) => workspaceId))]);
  const available = new Set(workspaces.filter(isAvailable).map(({ id }) => id));
  const waiting = schedules.filter(({ workspaceId }) => !available.has(workspaceId)).map(({ ctid }) => ctid);
  if (waiting.length === 0) return schedules;
  const suspended = workspaces.filter(isSuspended).map(({ id }) => id);
  await tx.query(sql.unsafe`
    update tenure.schedules
    set wait_reason = case when workspace_id = any (${sql.array(suspended, "text")}) then 'suspension' else 'workspace' end,
        claim_at = null
    where ctid = any (${sql.array(waiting, "tid")})`);
  return schedules.filter(({ workspaceId }) => available.has(workspaceId));
}

/** Lets go the schedules of workspaces that are available again, and of those that now wait for the other reason. */
export async function releaseAvailable(store: RunStore, signal: AbortSignal): Promise<void> {
  for (const reason of ["suspension", "workspace"] as const) {
    for await (const workspaces of eachWaiting(store, reason, signal)) {
      const ids = workspaces
        .filter((workspace) => isAvailable(workspace) || isSuspended(workspace) !== (reason === "suspension"))
        .map(({ id }) => id);
      for (let released = batch; ids.length > 0 && released === batch && !signal.aborted; )
        released = await store.db.transaction((tx) => release(tx, reason, ids));
    }
  }
}

/** The workspaces that are in use here by their records, and whose schedules a move has fenced all the same. */
export async function fencedInUse(store: Pick<RunStore, "db" | "workspaces">): Promise<string[]> {
  const pages = await Array.fromAsync(eachWaiting(store, "move"));
  return pages.flatMap((workspaces) => workspaces.filter(isAvailable).map(({ id }) => id));
}

/** In pages, the records of the workspaces that have a schedule which waits for this reason. */
async function* eachWaiting(
  store: Pick<RunStore, "db" | "workspaces">,
  reason: Reason,
  signal?: AbortSignal,
): AsyncGenerator<readonly Workspace[]> {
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

async function release(tx: Transaction, reason: Reason, workspaceIds: readonly string[]): Promise<number> {
  const { rowCount } = await tx.query(sql.unsafe`
    update tenure.schedules set wait_reason = null, claim_at = tenure.now()
    where ctid = any (array(
      select ctid from tenure.schedules
      where wait_reason = ${reason} and workspace_id = any (${sql.array(workspaceIds, "text")})
      limit ${batch} for no key update skip locked))`);
  await notifyDue(tx);
  return rowCount;
}
