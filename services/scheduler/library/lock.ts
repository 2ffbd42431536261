import { type FragmentSqlToken, sql } from "slonik";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { isSuspended, requireAvailable, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { type Kind, kindOrDefault } from "../kinds/kind.ts";
import { requireUnfenced } from "../runs/fence.ts";
import { requireSource } from "../schedules/pauses.ts";
import { selectStored, type StoredSchedule } from "../schedules/rows.ts";
import {
  isErasing,
  type LibraryContext,
  readClock,
  requireChangeable,
  requireOneTransaction,
  requireOpenTo,
  type ScheduleScope,
  workspaceForInsert,
} from "./context.ts";
import { requireOperator, requireUnlocked } from "./permissions.ts";
import { parseScheduleId, scheduleNotFound } from "./read.ts";

export interface Locked {
  schedule: StoredSchedule;
  kind: Kind;
  /** The database's time, read after the lock was granted. */
  now: number;
}

/** Locks the schedule that a call is about, if the caller may change or run it. */
export async function lockForChange(
  context: LibraryContext,
  tx: Queryable,
  workspace: Workspace,
  { scheduleId, caller }: ScheduleScope,
): Promise<Locked> {
  requireOpenTo(caller, workspace);
  const { schedules, now } = await lockWhere(tx, workspace, sql.fragment`s.id = ${parseScheduleId(scheduleId)}::text`);
  const [schedule] = schedules;
  if (schedule === undefined) throw scheduleNotFound(scheduleId);
  const kind = kindOrDefault(context.kinds, schedule.kind);
  requireOperator(caller, kind, schedule);
  requireChangeable(context, kind);
  // The kind may be a module's that this process has not loaded, and then nothing here knows its rules.
  if (caller?.type === "user" && !context.kinds.has(kind.name)) {
    throw new TenureError("failed_precondition", "unknown_kind", `The config does not declare the kind ${kind.name}`);
  }
  return { schedule, kind, now };
}

/** Locks a schedule that is to be given runs by hand. In a suspended workspace, those must be able to start. */
export async function lockForRuns(context: LibraryContext, tx: Queryable, scope: ScheduleScope): Promise<Locked> {
  const workspace = await workspaceForInsert(context, tx, scope);
  const locked = await lockForChange(context, tx, workspace, scope);
  if (isSuspended(workspace) && locked.kind.whileSuspended !== "run") requireAvailable(workspace, workspace.id);
  requireUnlocked(scope.caller, locked.schedule);
  requireSource(locked.schedule);
  return locked;
}

/** Locks in order of id, so that two calls cannot deadlock. */
export async function lockWhere(
  tx: Queryable,
  workspace: Workspace,
  condition: FragmentSqlToken,
): Promise<{ schedules: StoredSchedule[]; now: number }> {
  const schedules = await queryJson<StoredSchedule & { began: string }>(
    tx,
    sql.fragment`
      select to_json(locked)::text as json from (
        select ${selectStored}, now() as began
        from tenure.schedules s
        where s.workspace_id = ${workspace.id}::text and ${condition}
        order by s.id
        for no key update) locked`,
  );
  const { now, began } = await readClock(tx);
  for (const schedule of schedules) requireOneTransaction(began, schedule.began);
  if (!isErasing(workspace)) requireUnfenced(schedules);
  return { schedules, now };
}
