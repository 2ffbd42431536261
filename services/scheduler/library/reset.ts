import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { requireSource } from "../schedules/pauses.ts";
import { followable, overriddenIn, type Schedule } from "../schedules/schedule.ts";
import { type LibraryContext, type ScheduleScope, workspaceForChange } from "./context.ts";
import { defaultFor, isDefault, noDefault, requireEditable, selectDeclarations } from "./defaults.ts";
import { follow } from "./follow.ts";
import { authorOf, type Noted } from "./input.ts";
import { lockForChange } from "./lock.ts";
import { readSchedule } from "./read.ts";

/** Takes a default schedule back to what the config declares, as an edit, and lets it follow that again. A pause stays. */
export async function resetSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: ScheduleScope & Noted,
): Promise<Schedule> {
  const author = authorOf(request);
  const workspace = await workspaceForChange(context, tx, request);
  const { schedule, now } = await lockForChange(context, tx, workspace, request);
  requireEditable(request.caller, schedule);
  requireSource(schedule);
  const declaration = defaultFor(schedule, (await selectDeclarations(tx, schedule.kind)).get(schedule.kind));
  if (!schedule.declared || !isDefault(schedule) || declaration === undefined) throw noDefault(schedule);
  const before = overriddenIn(schedule).join(", ");
  const following = {
    // One that is withdrawn, or waits as an import, takes the default when it runs again.
    schedule: { ...schedule, follows: followable, declared: { ...schedule.declared, digest: "" } },
    workspace,
    declaration,
    isCovered: !schedule.withdrawnTime,
    noted: before === "" ? [] : [{ name: "declared.overridden", before, after: "" }],
  };
  const [warnings = []] = await follow(tx, [following], { calendars: context.calendars, now, author });
  if (warnings instanceof TenureError) throw warnings;
  return { ...(await readSchedule(context, tx, { ...request, workspaceId: workspace.id })), warnings };
}
