import { sql } from "slonik";
import { z } from "zod";
import { isOperator } from "../../../libs/shared/auth/caller.ts";
import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { activeTimeOf } from "../schedules/account.ts";
import { secondPause } from "../schedules/changes.ts";
import { canPause } from "../schedules/pauses.ts";
import { paused } from "../schedules/position.ts";
import { saveEdits, savePositions } from "../schedules/rows.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { openAccount, saveAccount } from "./account.ts";
import {
  declaredKind,
  heldWorkspace,
  isErasing,
  type LibraryContext,
  type ScheduleScope,
  type Scope,
  workspaceForChange,
} from "./context.ts";
import { requireEditable } from "./defaults.ts";
import { authorOf, idSchema, type Noted } from "./input.ts";
import { lockForChange, lockWhere } from "./lock.ts";
import { denied, requireUnlocked } from "./permissions.ts";
import { readSchedule } from "./read.ts";

interface PauseRequest extends ScheduleScope, Noted {
  /**
   * Locks the pause against the workspace's people, or unlocks it, also if the schedule is paused already. A person can do
   * neither. By default an operator's pause is locked, and anybody else's leaves the lock as it is.
   */
  locked?: boolean;
}

/** Clears the next occurrence. A run that is already queued may still execute, and what is overdue waits for the resume. */
export async function pauseSchedule(context: LibraryContext, tx: Queryable, request: PauseRequest): Promise<Schedule> {
  const { caller } = request;
  const author = authorOf(request);
  const asked = parseInput(z.boolean().optional(), request.locked, "locked");
  if (asked && caller?.type === "user") throw denied("Only a service or an operator can lock a pause");
  const workspace = await workspaceForChange(context, tx, request);
  const { schedule, now } = await lockForChange(context, tx, workspace, request);
  requireEditable(caller, schedule);
  if (asked === false) requireUnlocked(caller, schedule);
  const wasLocked = schedule.pauseLocked === true;
  // One whose source is gone can never run, and its people must still be able to delete it.
  const pauseLocked = schedule.pauseReason !== "source_deleted" && (asked ?? (isOperator(caller) || wasLocked));
  const changesLock = pauseLocked !== wasLocked;
  const fields = changesLock
    ? [{ name: "pause_locked", before: String(!pauseLocked), after: String(pauseLocked) }]
    : undefined;
  if (canPause(schedule, "user")) {
    await savePositions(tx, [{ ...paused(schedule, "user", now, { ...author, fields }), pauseLocked }]);
  } else if (schedule.state === "paused") {
    // To lift a lock is not to ask for the pause.
    if (pauseLocked || !changesLock) await secondPause(tx, schedule, caller?.subject ?? "");
    if (changesLock) {
      const edited = { ...schedule, pauseLocked, activeTime: activeTimeOf(schedule), version: schedule.version + 1 };
      await saveEdits(tx, [edited]);
      await savePositions(tx, [{ ...edited, change: { action: "edited", ...author, fields } }]);
    }
  }
  return readSchedule(context, tx, { ...request, workspaceId: workspace.id });
}

/** The caller is for the change log. No permission is checked: the owner of the record has decided. */
export interface SourceRequest extends Scope, Noted {
  kind: string;
  recordId: string;
}

/**
 * For the owner of a kind, when the record that schedules are for is deleted. They are paused for good, whatever their
 * state, and their reference to it is cleared. Returns their ids.
 */
export async function markSourceDeleted(
  context: LibraryContext,
  tx: Queryable,
  request: SourceRequest,
): Promise<string[]> {
  const author = authorOf(request);
  const kind = declaredKind(context, request.kind);
  const recordId = parseInput(idSchema.min(1, "is required"), request.recordId, "recordId");
  const workspace = await heldWorkspace(context, tx, request);
  const ofRecord = sql.fragment`s.kind = ${kind.name}::text and s.record_id = ${recordId}::text`;
  const { schedules, now } = await lockWhere(tx, workspace, ofRecord);
  const cleared = schedules.map((each) => ({ ...each, recordId: "" }));
  await saveEdits(tx, cleared);
  for (const schedule of cleared.filter((each) => canPause(each, "source_deleted"))) {
    const ended = { ...schedule, ...paused(schedule, "source_deleted", now, author) };
    // A skipped range or an entry of the change log would be a new row behind the erasure.
    if (isErasing(workspace)) {
      await savePositions(tx, [{ ...ended, change: undefined }]);
      continue;
    }
    // It is never resumed, so what it owes is skipped now.
    const account = await openAccount(tx, schedule, now);
    account.bringUpToDate();
    account.change(["owed", "awaiting_resume"], "paused");
    await saveAccount(tx, ended, account.close(0));
  }
  return schedules.map(({ id }) => id);
}
