// Holding, releasing and renaming a kind.

import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { kindNameSchema } from "../kinds/kind.ts";
import { requireChangeable } from "../library/context.ts";
import { renameDeletedIds } from "../library/deleted-ids.ts";
import { renameQueued } from "../runs/by-hand.ts";
import { fencedWorkspaces, isUnfenced } from "../runs/fence.ts";
import { closedBreaker } from "../runs/breaker.ts";
import { dueChannel } from "../schedules/rows.ts";
import { entryOf, logAsked, logChanged } from "./action-log.ts";
import type { Batch, BatchRequest } from "./bulk.ts";
import { knownKind, type OperatorContext, type Signed } from "./context.ts";
import { scheduleSource } from "./filters.ts";
import { countAll, markerOf, scan, tokenOf } from "./scan.ts";

/** Stops every start of a kind. Returns false if it was already held. */
export function holdKind(context: OperatorContext, request: Signed & { kind: string }): Promise<boolean> {
  return context.db.transaction(async (tx) => {
    const kind = await knownKind(context, tx, request.kind);
    const entry = entryOf(request, "hold", kind);
    const { rowCount } = await tx.query(sql.unsafe`
      insert into tenure.kinds as k (kind, held_at, held_by, hold_note)
      values (${kind}, tenure.now(), ${entry.actor}, ${entry.note})
      on conflict (kind) do update set held_at = excluded.held_at, held_by = excluded.held_by, hold_note = excluded.hold_note
      where k.held_at is null`);
    if (rowCount > 0) await logAsked(tx, entry, 0);
    return rowCount > 0;
  });
}

interface ReleaseRequest extends Signed {
  kind: string;
  /** What was stopping the kind when the caller looked. If anything else is now, the release is refused. */
  seen?: { holdTime?: Date; breakerOpenTime?: Date };
}

/** Ends a hold, and closes the kind's breaker. Returns false if neither was stopping it. */
export function releaseKind(context: OperatorContext, request: ReleaseRequest): Promise<boolean> {
  return context.db.transaction(async (tx) => {
    const kind = await knownKind(context, tx, request.kind);
    if (request.seen && !(await lockAsSeen(tx, kind, request.seen))) return false;
    const released = await release(tx, kind);
    if (released) await logAsked(tx, entryOf(request, "release", kind), 0);
    return released;
  });
}

/** False if nothing stops the kind. Throws if something does that was not seen. */
async function lockAsSeen(tx: Transaction, kind: string, seen: NonNullable<ReleaseRequest["seen"]>): Promise<boolean> {
  const stop = await tx.maybeOne(typed<{ holdTime: number | null; openTime: number | null }>`
    select tenure.ms(held_at) as "holdTime", tenure.ms(opened_at) as "openTime" from tenure.kinds
    where kind = ${kind} and (held_at is not null or opened_at is not null) for no key update`);
  if (stop === null) return false;
  const isSeen = (time: number | null, given: Date | undefined): boolean => time === null || time === given?.getTime();
  if (isSeen(stop.holdTime, seen.holdTime) && isSeen(stop.openTime, seen.breakerOpenTime)) return true;
  throw new TenureError("aborted", "kind_changed", `Another hold or outage stops ${kind} now; read it again`);
}

async function release(tx: Transaction, kind: string): Promise<boolean> {
  const { rowCount } = await tx.query(sql.unsafe`
    update tenure.kinds set held_at = null, held_by = null, hold_note = null, ${closedBreaker}
    where kind = ${kind} and (held_at is not null or opened_at is not null)
    returning pg_notify(${dueChannel}, '')::text`);
  return rowCount > 0;
}

const schedulesPerBatch = 500;
const runsPerBatch = 10_000;

interface Renamed {
  key: number;
  workspaceId: string;
  id: string;
}

/** Gives one batch of a kind's schedules, with their history and queued runs, to another kind. A hold or an open breaker goes too. */
export function renameKind(
  context: OperatorContext,
  request: BatchRequest & { kind: string; newKind: string },
): Promise<Batch> {
  return context.db.transaction(async (tx) => {
    const [kind, newKind] = [parseInput(kindNameSchema, request.kind, "kind"), request.newKind];
    requireRenamable(context, kind, newKind);
    const sources = [scheduleSource({ kind })];
    const marker = markerOf(request.pageToken, ["rename", kind, newKind], 0, randomUUID());
    const matched = request.pageToken ? 0 : await countAll(tx, sources);
    const nothing = { matched, changed: 0, left: [], nextPageToken: "" };
    const subject = `${kind} to ${newKind}`;
    const entry = entryOf({ ...request, actionId: marker.actionId }, "rename", subject);
    if (!request.pageToken && matched === 0) {
      // A rename can be repeated, although its kind is then no longer known.
      const done = sql.unsafe`select from tenure.operator_actions where action = 'rename' and subject = ${subject}`;
      if (!(await tx.exists(done))) await knownKind(context, tx, kind);
      if (!request.countOnly) await renameDeletedIds(tx, kind, newKind);
      return nothing;
    }
    if (request.countOnly) return nothing;
    if (!request.pageToken) {
      await logAsked(tx, entry, matched);
      await tx.query(sql.unsafe`
        insert into tenure.kinds as k (kind, held_at, held_by, hold_note, opened_at, faults)
        select ${newKind}, held_at, held_by, hold_note, opened_at, faults from tenure.kinds
        where kind = ${kind} and (held_at is not null or opened_at is not null)
        on conflict (kind) do update
        set held_at = coalesce(excluded.held_at, k.held_at), held_by = coalesce(excluded.held_by, k.held_by),
            hold_note = coalesce(excluded.hold_note, k.hold_note), opened_at = least(excluded.opened_at, k.opened_at),
            faults = greatest(excluded.faults, k.faults)`);
      return { ...nothing, nextPageToken: tokenOf(marker) };
    }

    const { rows, nextPageToken } = await scan<Renamed>(tx, sources, marker, schedulesPerBatch);
    const idle = await lockIdle(tx, rows);
    // A long history takes several calls, and its schedule goes with the last of it.
    if (!(await renameHistory(tx, idle, newKind))) return { ...nothing, nextPageToken: request.pageToken };
    await renameQueued(tx, idle, newKind);
    await tx.query(sql.unsafe`
      update tenure.schedules
      set kind = ${newKind}, wait_reason = nullif(wait_reason, 'limits')
      where key = any (${sql.array(idle, "int8")})`);
    if (nextPageToken === "") await forget(tx, kind, newKind);
    if (idle.length > 0) await logChanged(tx, entry, idle.length);
    const busy = { cause: "It is locked, or a run of it is running; rename again when that has ended", reason: "" };
    const moved = {
      cause: "Its workspace is being moved, or has been; rename where it lives",
      reason: "workspace_moved",
    };
    const fenced = await fencedWorkspaces(tx, [...new Set(rows.map(({ workspaceId }) => workspaceId))]);
    const left = rows
      .filter(({ key }) => !idle.includes(key))
      .map((row) => ({
        workspaceId: row.workspaceId,
        scheduleId: row.id,
        runId: "",
        ...(fenced.includes(row.workspaceId) ? moved : busy),
      }));
    return { matched, changed: idle.length, left, nextPageToken };
  });
}

function requireRenamable(context: OperatorContext, kind: string, newKind: string): void {
  const target = context.kinds.get(newKind);
  if (target === undefined) throw invalidArgument("new_kind", "is not in the config; deploy it first", "unknown_kind");
  requireChangeable({ ...context, changesManaged: false }, target);
  if (target.everyWorkspace || target.global) {
    const message = `${newKind} has a default schedule, which may have run periods that those of ${kind} still owe; rename under a config without that default, then add it and adopt`;
    throw new TenureError("failed_precondition", "default_schedule", message, { field: "new_kind" });
  }
  if (!context.kinds.has(kind)) return;
  const message = `The config still declares ${kind}; deploy one that has only ${newKind}, and then rename`;
  throw new TenureError("failed_precondition", "kind_declared", message, { field: "kind" });
}

/** Locks those of the schedules that nobody holds, that are not fenced and that have no run running, with their runs. Returns their keys. */
async function lockIdle(tx: Transaction, schedules: readonly Renamed[]): Promise<number[]> {
  const keys = await tx.anyFirst(typed<{ key: number }>`
    select key::float8 from tenure.schedules
    where key = any (${sql.array(
      schedules.map(({ key }) => key),
      "int8",
    )}) and ${isUnfenced} for no key update skip locked`);
  const runs = await tx.any(typed<{ key: number; isQueued: boolean }>`
    select key::float8, run.phase in ('waiting', 'offered') as "isQueued"
    from unnest(${sql.array(keys, "int8")}) key,
         lateral (select phase from tenure.open_runs r where tenure.is_run_of(r.id, key) for no key update) run`);
  const busy = new Set(runs.filter(({ isQueued }) => !isQueued).map(({ key }) => key));
  return keys.filter((key) => !busy.has(key));
}

/** True if that was all of it. */
async function renameHistory(tx: Transaction, keys: readonly number[], kind: string): Promise<boolean> {
  const { rowCount } = await tx.query(sql.unsafe`
    update tenure.runs set kind = ${kind} where ctid = any (array(
      select run.ctid from tenure.schedules s, lateral (
        select r.ctid from tenure.runs r
        where r.workspace_id = s.workspace_id and tenure.is_run_of(r.id, s.key) and r.kind <> ${kind} offset 0) run
      where s.key = any (${sql.array(keys, "int8")}) limit ${runsPerBatch}))`);
  return rowCount < runsPerBatch;
}

/** Hands over what deleted schedules remember, and drops the hold and the limits of a kind that has no schedule left. */
async function forget(tx: Transaction, kind: string, newKind: string): Promise<void> {
  await renameDeletedIds(tx, kind, newKind);
  if (await tx.exists(sql.unsafe`select from tenure.schedules where kind = ${kind}`)) return;
  await release(tx, kind);
  await tx.query(sql.unsafe`delete from tenure.limits where kind = ${kind}`);
}
