import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { discardRuns } from "../runs/queueing.ts";
import { deleteWithHistory } from "../schedules/deleted.ts";
import { forgetPayloads } from "../schedules/payloads.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { heldWorkspace, isErasing, type LibraryContext, type ScheduleScope } from "./context.ts";
import { requireDeletable, requireEditable } from "./defaults.ts";
import { rememberId } from "./deleted-ids.ts";
import { lockForChange } from "./lock.ts";
import { requireUnlocked } from "./permissions.ts";
import { readSchedule } from "./read.ts";

/** Deletes a schedule in any state, with its runs, and returns it as it was. A running handler can no longer commit. */
export async function deleteSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: ScheduleScope,
): Promise<Schedule> {
  const workspace = await heldWorkspace(context, tx, request);
  const { schedule } = await lockForChange(context, tx, workspace, request);
  requireUnlocked(request.caller, schedule);
  if (!isErasing(workspace)) requireDeletable(schedule);
  requireEditable(request.caller, schedule);
  const deleted = await readSchedule(context, tx, { ...request, workspaceId: workspace.id });
  // In a workspace that is being erased, that would be a new row behind the erasure.
  if (!isErasing(workspace)) await rememberId(tx, schedule, request.caller);
  await forgetPayloads(tx, schedule);
  await discardRuns(tx, schedule.key);
  await deleteWithHistory(tx, schedule, isErasing(workspace));
  return deleted;
}
