// While a workspace is in two databases, the fence keeps its schedules from running in one or both, whatever its record
// says. A fenced schedule waits with the reason `move`, and keeps its next occurrence.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition } from "../../../libs/shared/errors.ts";
import { notingSuspension, type Waiting } from "../schedules/rows.ts";
import { updateRuns } from "./transitions.ts";

/** Of the only `tenure.schedules` in the statement. */
export const isUnfenced = sql.fragment`wait_reason is distinct from 'move'`;

/** A change to a fenced schedule would never reach the copy that runs. */
export function requireUnfenced(schedules: readonly Waiting[]): void {
  if (schedules.some(({ waitReason }) => waitReason === "move")) throw workspaceMoved();
}

/** Of these workspaces, those that have fenced schedules. */
export function fencedWorkspaces(tx: Transaction, workspaceIds: readonly string[]): Promise<readonly string[]> {
  return tx.anyFirst(typed<{ id: string }>`
    select w.id from unnest(${sql.array(workspaceIds, "text")}) w (id),
    lateral (select from tenure.schedules where wait_reason = 'move' and workspace_id = w.id limit 1) fenced`);
}

/** Of these workspaces, those that must get no new schedule, because it would run here beside the copy. */
export function awayFromHome(db: Queryable, workspaceIds: readonly string[]): Promise<string[]> {
  return queryJson(
    db,
    sql.fragment`
      select to_json(workspace_id)::text as json from tenure.moves
      where workspace_id = any (${arrayOf(workspaceIds, "text")}) and state <> 'arrived'`,
  );
}

export function workspaceMoved(): Error {
  const message = "The workspace is being moved to another database, or has been; change its schedules where it lives";
  return failedPrecondition("workspace_moved", message);
}

/**
 * Puts the fence up, or takes it down, after which the schedules wait for their workspace to be available. False if a run
 * has started and is not yet settled, or is locked. The transaction must then be rolled back.
 */
export async function setFence(tx: Transaction, workspaceId: string, isFenced: boolean): Promise<boolean> {
  const ours = sql.fragment`workspace_id = ${workspaceId}`;
  if (!isFenced) {
    await tx.query(sql.unsafe`
      update tenure.schedules s
      set wait_reason = case
        when due_at is not null or exists (select from tenure.open_runs r where tenure.is_run_of(r.id, s.key)) then 'workspace' end
      where ${ours} and wait_reason = 'move'`);
    return true;
  }
  if (await tx.exists(sql.unsafe`select from tenure.open_runs where ${ours} and phase in ('leased', 'ended')`))
    return false;
  // This waits for a claim that is under way, whose run the next statement then sees.
  await tx.query(
    sql.unsafe`update tenure.schedules s set wait_reason = 'move', claim_at = null, ${notingSuspension} where ${ours} and ${isUnfenced}`,
  );
  await tx.query(sql.unsafe`${updateRuns("fence", { where: ours }, sql.fragment`watched = true`)}`);
  return !(await tx.exists(sql.unsafe`
    select from tenure.open_runs where ${ours} and phase <> 'waiting'
    union all select from tenure.schedules where ${ours} and ${isUnfenced}`));
}

export function hasRunSince(tx: Transaction, workspaceId: string, time: Date): Promise<boolean> {
  const since = sql.fragment`workspace_id = ${workspaceId} and greatest(started_at, finished_at) >= ${time.toISOString()}`;
  return tx.exists(
    sql.unsafe`select from tenure.open_runs where ${since} union all select from tenure.runs where ${since}`,
  );
}
