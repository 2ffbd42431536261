// A workspace that already has a schedule of a kind gets no default beside it, which would bill it twice. Adoption makes that
// schedule the default. It keeps its key, and so its account and its runs' ids; only its name changes.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { queryJson } from "../../../libs/shared/database/queryable.ts";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import { globalWorkspaceId, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { type Default, hasDefault } from "../kinds/declaration.ts";
import { openAccount, roomOf } from "../library/account.ts";
import { type ScheduleScope, workspaceForChange } from "../library/context.ts";
import { isDefault, isDefaultRow, noDefault, selectDeclarations } from "../library/defaults.ts";
import { rememberId, selectDeletedRules } from "../library/deleted-ids.ts";
import { saveEdited } from "../library/edit.ts";
import { DeclaredTimings, follow } from "../library/follow.ts";
import { authorOf, type Noted } from "../library/input.ts";
import { lockWhere } from "../library/lock.ts";
import { parseScheduleId, readSchedule, scheduleNotFound } from "../library/read.ts";
import { localTimeOf, startRole } from "../recurrence/index.ts";
import { updateRuns } from "../runs/transitions.ts";
import { changedFields } from "../schedules/changes.ts";
import { requireSource } from "../schedules/pauses.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import { type Followable, followable, followedAs, type Identity, type Schedule } from "../schedules/schedule.ts";
import { coverageOf, type DefaultsContext } from "./cover.ts";
import { concerns, isInTheWay, isInTransit } from "./survey.ts";

/** The kinds that have a default in force, and those of them whose default takes its id in every workspace. */
const [declaredKinds, takenIds] = [sql.fragment`is not null`, sql.fragment`= 'false'`].map(
  (test) =>
    sql.fragment`array(select k.kind from tenure.declarations k where k.declaration #>> '{schedule,isGlobal}' ${test})`,
) as [FragmentSqlToken, FragmentSqlToken];

/** Of a row `s` of `tenure.schedules`: it keeps a workspace from a default. It may only have taken that one's id. */
export const awaitsAdoption = sql.fragment`(
  cardinality(${declaredKinds}) > 0
  and (s.kind = any (${declaredKinds}) and ${isInTheWay} or s.id = any (${takenIds}) and not ${isDefaultRow})
  and not ${isInTransit(sql.fragment`s.workspace_id`)})`;

/** Of such a row: the kind of that default. */
export const awaitedKind = sql.fragment`case when s.id = any (${takenIds}) then s.id else s.kind end`;

export interface AdoptRequest extends ScheduleScope, Noted {
  /** Also gives it the default where it differs. Otherwise that stays, as the workspace's own. */
  reset?: boolean;
}

/** A refusal may come after a write, so roll back then. Adopting a default changes nothing. */
export async function adoptSchedule(
  config: DefaultsContext,
  tx: Transaction,
  request: AdoptRequest,
): Promise<Schedule> {
  const context = { ...config, scheduleQuota: 0, changesManaged: true };
  const author = authorOf(request);
  const from = await workspaceForChange(context, tx, request);
  const { schedules, now } = await lockWhere(
    tx,
    from,
    sql.fragment`s.id = ${parseScheduleId(request.scheduleId)}::text`,
  );
  const [old] = schedules;
  if (old === undefined) throw scheduleNotFound(request.scheduleId);
  if (isDefault(old)) return readSchedule(context, tx, { workspaceId: from.id, scheduleId: old.id });
  const declarations = await selectDeclarations(tx);
  const declaration = declarations.get(old.kind);
  if (old.id !== old.kind && hasDefault(declarations.get(old.id)) && !hasDefault(declaration)) throw idTaken(old.id);
  if (!hasDefault(declaration)) throw noDefault(old);
  const workspace = declaration.schedule.isGlobal
    ? await workspaceForChange(context, tx, { workspaceId: globalWorkspaceId })
    : from;
  const isCovered = await requireAdoptable(context, tx, old, workspace, declaration);
  const current = isCovered ? await afterRename(tx, old, from, now) : old;

  const name = { workspaceId: workspace.id, id: old.kind };
  if (old.id !== name.id || old.workspaceId !== name.workspaceId) {
    // A program that saves it again under its old id, as after a rollback, goes on from its last run.
    await rememberId(tx, old, request.caller);
    await rename(tx, old, name);
  }
  const follows = request.reset ? followable : followedBy(context, old, workspace, declaration, now);
  const declared = { digest: "", zone: "", editable: declaration.schedule.editable };
  const following = {
    schedule: { ...current, ...name, follows, declared },
    workspace,
    declaration,
    isCovered,
    noted: [{ name: "declared", before: old.id, after: name.id }],
  };
  const [warnings = []] = await follow(tx, [following], { calendars: context.calendars, now, author });
  if (warnings instanceof TenureError) throw warnings;
  return { ...(await readSchedule(context, tx, { workspaceId: name.workspaceId, scheduleId: name.id })), warnings };
}

/**
 * A default that stopped only because its kind was renamed goes on from where it stopped, under its policy for missed runs,
 * unless another rule has run in its place. Any other schedule is returned as it is.
 */
async function afterRename(
  tx: Transaction,
  old: StoredSchedule,
  workspace: Workspace,
  now: number,
): Promise<StoredSchedule> {
  const { withdrawnTime, declared, state } = old;
  if (!withdrawnTime || !declared?.lostKind) return old;
  const deleted = await selectDeletedRules(tx, old.kind, [workspace.id]);
  if (deleted.some(({ ranThroughTime }) => ranThroughTime >= withdrawnTime)) return old;
  if (state === "paused") return { ...old, withdrawnTime: null };
  const schedule = { ...old, withdrawnTime: null, state: "enabled" as const };
  const account = await openAccount(tx, schedule, now);
  account.bringUpToDate();
  account.leaveToDispatcher();
  const retiming = { ...account.close(await roomOf(tx, old)), warnings: [], newlyDueTime: undefined };
  await saveEdited(tx, [{ schedule, retiming }]);
  const { schedules } = await lockWhere(tx, workspace, sql.fragment`s.id = ${old.id}::text`);
  return schedules[0] as StoredSchedule;
}

/** Returns whether the default covers the workspace. If not, only a schedule that is withdrawn already can be adopted. */
async function requireAdoptable(
  context: DefaultsContext,
  tx: Transaction,
  old: StoredSchedule,
  workspace: Workspace,
  declaration: Default,
): Promise<boolean> {
  requireSource(old);
  if (old.onceTime !== null) {
    throw failedPrecondition(
      "one_off",
      "A single time cannot become the default, which is given once that has run or is deleted",
    );
  }
  const coverage = coverageOf(context, declaration);
  if (coverage === undefined) throw noDefault(old);
  const { where } = coverage;
  const isCovered = !where || (await context.workspaces.findMany(tx, [workspace.id], { where })).length > 0;
  if (!isCovered && !old.withdrawnTime) {
    throw failedPrecondition(
      "not_covered",
      "The workspace is outside the default's `where`, so adoption would stop this schedule",
    );
  }
  const others = await queryJson<Identity>(
    tx,
    sql.fragment`
      select json_build_object('workspaceId', s.workspace_id, 'id', s.id, 'kind', s.kind)::text as json from tenure.schedules s
      where ${declaration.schedule.isGlobal ? sql.fragment`true` : sql.fragment`s.workspace_id = ${workspace.id}`}
        and ${concerns(declaration)} and s.key <> ${old.key}
        and (s.once_at is null or s.workspace_id = ${workspace.id} and s.id = ${old.kind})
      limit 5`,
  );
  if (others.some(({ kind }) => kind !== old.kind)) throw idTaken(old.kind);
  if (others.length === 0) return isCovered;
  const names = others.map(({ workspaceId, id }) => `${workspaceId}/${id}`).join(", ");
  throw failedPrecondition("several_schedules", `Only one schedule can be the default; delete this one, or ${names}`);
}

function idTaken(id: string): TenureError {
  const message = `A schedule of another kind has the id ${id}, which the default needs; save that under another id, and delete it`;
  return failedPrecondition("id_taken", message);
}

/** What a schedule has in common with the default. */
function followedBy(
  { calendars }: DefaultsContext,
  old: StoredSchedule,
  workspace: Workspace,
  declaration: Default,
  now: number,
): Followable[] {
  const timing = new DeclaredTimings(calendars).in(workspace, declaration);
  // A start that has passed makes no difference to a rule that takes nothing from it.
  const hasBegun = (old.start ?? "") <= localTimeOf(now, old.timeZone);
  const start = hasBegun && startRole(declaration.schedule.recurrence) === "free" ? old.start : timing.start;
  const byDefault = { ...old, ...declaration.policies, ...timing, start, payload: declaration.schedule.payload };
  const differing = new Set(changedFields(old, byDefault).map(({ name }) => followedAs(name)));
  return followable.filter((field) => !differing.has(field));
}

/** Gives a locked schedule, its runs and its change log another name. */
async function rename(
  tx: Transaction,
  old: StoredSchedule,
  { workspaceId, id }: Omit<Identity, "kind">,
): Promise<void> {
  const [key, ours] = [sql.fragment`${old.key}::bigint`, sql.fragment`workspace_id = ${old.workspaceId}`];
  const name = sql.fragment`workspace_id = ${workspaceId}, schedule_id = ${id}`;
  const isQueued = sql.fragment`tenure.is_run_of(r.id, ${key}) and r.phase = 'waiting' and r.attempts = 0`;
  await tx.query(sql.unsafe`${updateRuns("rename", { where: isQueued }, name)}`);
  const isBusy = await tx.exists(sql.unsafe`
    select from tenure.open_runs where tenure.is_run_of(id, ${key}) and (workspace_id, schedule_id) <> (${workspaceId}, ${id})`);
  if (isBusy)
    throw failedPrecondition("run_in_progress", "A run of it has started and not finished; adopt it after that");
  // No role may update the change log, so its rows are written again.
  await tx.query(sql.unsafe`
    with history as (update tenure.runs set ${name} where ${ours} and tenure.is_run_of(id, ${key})),
    payloads as (update tenure.earlier_payloads set workspace_id = ${workspaceId} where ${ours} and schedule_key = ${key}),
    log as (delete from tenure.schedule_changes c where ${ours} and schedule_key = ${key} returning c),
    rewritten as (
      insert into tenure.schedule_changes
      select (jsonb_populate_record(log.c, ${sql.jsonb({ workspace_id: workspaceId, schedule_id: id })})).* from log)
    update tenure.schedules set workspace_id = ${workspaceId}, id = ${id}, saved_by_person = false where key = ${key}`);
}
