import { sql } from "slonik";
import { z } from "zod";
import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { aboutField, parseInput } from "../../../libs/shared/parse-input.ts";
import { requireSource } from "../schedules/pauses.ts";
import { settingsOf } from "../schedules/rows.ts";
import { policyNames, type Schedule } from "../schedules/schedule.ts";
import { type LibraryContext, type ScheduleScope, workspaceForInsert } from "./context.ts";
import { createSchedule } from "./create.ts";
import { fieldsSchema, newIdSchema } from "./input.ts";
import { lockWhere } from "./lock.ts";
import { requireUnlocked } from "./permissions.ts";
import { getSchedule, parseScheduleId } from "./read.ts";

export interface DuplicateRequest extends ScheduleScope {
  /** Default: a new UUID. */
  newScheduleId?: string;
  /** Default: the original's. */
  displayName?: string;
}

const copySchema = z.object({ newScheduleId: newIdSchema.optional(), displayName: fieldsSchema.shape.displayName });

/** The copy is the caller's, and paused. It takes the kind's read and create permissions. */
export async function duplicateSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: DuplicateRequest,
): Promise<Schedule> {
  const { newScheduleId, displayName } = parseInput(copySchema, request);
  // The lock keeps the source from being deleted between this read and the copy's insert.
  const workspace = await workspaceForInsert(context, tx, request);
  const { schedules } = await lockWhere(
    tx,
    workspace,
    sql.fragment`s.id = ${parseScheduleId(request.scheduleId)}::text`,
  );
  const original = await getSchedule(context, tx, request);
  requireUnlocked(request.caller, original);
  requireSource(original);
  const followed = policyNames.filter(([, name]) => schedules[0]?.follows?.includes(name));
  return createSchedule(context, tx, {
    workspaceId: original.workspaceId,
    caller: request.caller,
    id: newScheduleId,
    kind: original.kind,
    ...settingsOf(original),
    ...Object.fromEntries(followed.map(([field]) => [field, undefined])),
    displayName: displayName ?? original.displayName,
    owner: undefined,
    ownerType: undefined,
    recurrence: original.recurrence ?? undefined,
    onceAt: original.onceAt ?? undefined,
    paused: original.pauseReason === "imported" ? "imported" : true,
  }).catch((error: unknown) => {
    throw error instanceof TenureError ? aboutCopy(error) : error;
  });
}

/** The request's own fields have been checked, so any other fault is in the original, which the caller did not send. */
function aboutCopy(error: TenureError): TenureError {
  if (error.reason === "schedule_exists") return aboutField("new_schedule_id", error);
  if (error.code !== "invalid_argument") return error;
  return new TenureError("failed_precondition", error.reason, `Update the original first; ${error.message}`);
}
