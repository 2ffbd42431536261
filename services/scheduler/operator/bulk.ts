// Actions on everything that matches a filter. One call does one batch, and each schedule has its own transaction, so an
// action can be stopped at any point and asked for again.

import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { adoptSchedule } from "../defaults/adopt.ts";
import { type ScheduleScope, workspaceForChange } from "../library/context.ts";
import { lockForChange, lockForRuns } from "../library/lock.ts";
import { pauseSchedule } from "../library/pause.ts";
import { resumeSchedule } from "../library/resume.ts";
import { cancelQueued } from "../runs/by-hand.ts";
import { changeSteps, checkStepChanges, type StepChanges } from "../runs/checkpoints.ts";
import { fencedWorkspaces, workspaceMoved } from "../runs/fence.ts";
import { wakeLines } from "../runs/limits/starts.ts";
import { readClock } from "../runs/store.ts";
import { isPauseSeconded } from "../schedules/changes.ts";
import { savePositions, type StoredSchedule } from "../schedules/rows.ts";
import type { RunStatus } from "../schedules/run-record.ts";
import { type Entry, entryOf, logAsked, logChanged } from "./action-log.ts";
import { type ActionName, optionsOf, type Subject } from "./action-words.ts";
import { callerOf, knownKind, type OperatorContext, type Signed, signatureOf } from "./context.ts";
import {
  type CheckedRunFilter,
  checkRunFilter,
  checkScheduleFilter,
  matchesEndedPause,
  matchesFinishedRun,
  matchesOpenRun,
  resumedSource,
  type RunFilter,
  runSources,
  type ScheduleFilter,
  scheduleSource,
} from "./filters.ts";
import { catchUp, retryWhere } from "./recovery.ts";
import { countAll, markerOf, scan, type Source } from "./scan.ts";

const batchSize = 100;
const schedulesAtOnce = 3;

export interface BatchRequest extends Signed {
  /** Counts what matches, and changes nothing. */
  countOnly?: boolean;
  pageToken?: string;
}

/** How many past occurrences a resume lets run, failed ones included, and how many it records as skipped. */
interface Past {
  owedCount: number;
  skippedCount: number;
}

/** What one call of an action did. */
export interface Batch extends Partial<Past> {
  /** How many match in all. Only the first call counts. */
  matched: number;
  changed: number;
  left: Left[];
  /** Empty when the action is done. */
  nextPageToken: string;
}

/** What matched, and could not be changed. */
export interface Left {
  workspaceId: string;
  scheduleId: string;
  /** Empty if the action is about schedules. */
  runId: string;
  cause: string;
  /** The reason of the error, if one left it. */
  reason: string;
}

interface Applied extends Partial<Past> {
  /** Of what was changed. */
  ids: readonly string[];
  /** Where the schedule is now to be found, if that has changed. */
  renamedTo?: ScheduleScope;
}

interface Plan {
  action: ActionName;
  filter: RunFilter & ScheduleFilter;
  options?: readonly string[];
  /** `began` is the time of the action's first call. */
  sources(began: number): Source[];
  /** Changes one schedule, or all its runs that match. */
  apply(tx: Transaction, scope: ScheduleScope, began: number): Promise<Applied>;
  /** Why something that `apply` passed over was left. Empty if that means that it needed nothing. */
  otherwise: string;
}

/** Queues failed runs again, or the refused or cancelled ones if the filter names those statuses. */
export async function retryRuns(
  context: OperatorContext,
  request: BatchRequest & StepChanges & { filter: RunFilter },
): Promise<Batch> {
  const changes = checkStepChanges(request);
  const filter = await runsFor(context, request.filter, ["failed", "refused", "cancelled"]);
  // A run that is retried, and has failed again by a later batch, must not be retried twice.
  const asOf = (began: number): CheckedRunFilter => ({
    ...filter,
    until: new Date(Math.min(+(filter.until ?? began), began)),
  });
  return act(context, request, {
    action: "retry",
    filter,
    options:
      changes && optionsOf({ mapStep: changes.renamedSteps.length > 0, acceptStep: changes.acceptedSteps.length > 0 }),
    sources: (began) => runSources(asOf(began)),
    async apply(tx, scope, began) {
      const { schedule } = await lockForRuns(context, tx, scope);
      const ids = await retryWhere(tx, schedule, matchesFinishedRun(asOf(began)));
      if (changes) await changeSteps(tx, schedule.workspaceId, ids, changes);
      return { ids };
    },
    otherwise: "It was just retried, or its schedule has as many runs queued as it may",
  });
}

/** Moves queued runs to the history; and if the filter names that status, running ones that have saved a step. */
export async function cancelRuns(
  context: OperatorContext,
  request: BatchRequest & { filter: RunFilter },
): Promise<Batch> {
  const filter = await runsFor(context, request.filter, ["queued", "running"]);
  const { name, note } = signatureOf(request);
  return act(context, request, {
    action: "cancel",
    filter,
    sources: () => runSources(filter),
    async apply(tx, scope) {
      const { schedule } = await lockForChange(context, tx, await workspaceForChange(context, tx, scope), scope);
      const ids = await cancelQueued(
        tx,
        schedule,
        matchesOpenRun(filter),
        `Cancelled by ${name}${note && `: ${note}`}`,
      );
      await savePositions(tx, [schedule]);
      await wakeLines(tx, context.kinds, [schedule]);
      return { ids };
    },
    otherwise: "It has started",
  });
}

/** Pauses enabled schedules, and locks those pauses unless `locked` is false. With the state `paused`, it only locks or unlocks. */
export async function pauseSchedules(
  context: OperatorContext,
  request: BatchRequest & { filter: ScheduleFilter; locked?: boolean },
): Promise<Batch> {
  const { locked = true, note } = request;
  const plan: Pick<Plan, "action" | "filter" | "options"> =
    request.filter.state === "paused"
      ? {
          action: locked ? "lock" : "unlock",
          filter: { ...(await schedulesFor(context, request.filter, "paused")), pauseLocked: !locked },
        }
      : {
          action: "pause",
          filter: await schedulesFor(context, request.filter, "enabled"),
          options: optionsOf({ noLock: !locked }),
        };
  const caller = callerOf(request);
  return actOnSchedules(context, request, plan, async (tx, { workspaceId, id }) => {
    await pauseSchedule(context, tx, { workspaceId, scheduleId: id, caller, note, locked });
    return {};
  });
}

/**
 * Resumes the schedules that failures paused, unless the filter names another reason or who paused them. Each does about
 * its past what a resume of it alone would. A schedule for which that is refused stays paused.
 */
export async function resumeSchedules(
  context: OperatorContext,
  request: BatchRequest & { filter: ScheduleFilter; catchUp?: boolean; skipOverdue?: boolean },
): Promise<Batch> {
  const { catchUp, skipOverdue, note } = request;
  if (catchUp && skipOverdue) throw invalidArgument("catch_up", "cannot be given together with skip_overdue");
  const filter = withDefaultReason(await schedulesFor(context, request.filter, "paused"));
  const terms = { caller: callerOf(request), note, catchUp, skipOverdue };
  const plan = { action: "resume", filter, options: optionsOf({ catchUp, skipOverdue }) } as const;
  return actOnSchedules(context, request, plan, async (tx, schedule) => {
    const scope = { workspaceId: schedule.workspaceId, scheduleId: schedule.id };
    if (await isPauseSeconded(tx, schedule)) {
      const message = "Somebody else has since asked to pause it too; ask them, and resume it by itself";
      throw new TenureError("failed_precondition", "pause_seconded", message);
    }
    const within = catchUp || skipOverdue ? unmanaged(context) : context;
    const { owedCount, skippedCount } = await resumeSchedule(within, tx, { ...scope, ...terms });
    return { owedCount, skippedCount };
  });
}

/** Does what `catchUp` would have done, for each resume since `filter.since`. Only a schedule that gets runs counts as changed. */
export async function catchUpSchedules(
  context: OperatorContext,
  request: BatchRequest & { filter: ScheduleFilter },
): Promise<Batch> {
  const { state: _, ...filter } = withDefaultReason(await schedulesFor(context, request.filter, "enabled"));
  if (filter.since === undefined)
    throw invalidArgument("filter.since", "is required, so that no pause of long ago is made up for");
  return act(context, request, {
    action: "catch_up",
    filter,
    sources: () => [resumedSource(filter)],
    async apply(tx, scope) {
      const { state } = (await lockForRuns(context, tx, scope)).schedule;
      if ((await catchUp(unmanaged(context), tx, scope, matchesEndedPause(filter))) === 0) return { ids: [] };
      // Whoever has paused it since does not expect runs to start. The throw takes back those that were queued.
      if (state === "paused")
        throw new TenureError("failed_precondition", "paused_again", "It has been paused again; resume it first");
      return { ids: [scope.scheduleId] };
    },
    otherwise: "",
  });
}

/** Makes each schedule that stands in the place of its kind's default that default. With `reset`, it keeps nothing of its own. */
export async function adoptSchedules(
  context: OperatorContext,
  request: BatchRequest & { filter: ScheduleFilter; reset?: boolean },
): Promise<Batch> {
  const { reset, note } = request;
  const filter = await context.db.transaction(async (tx) => {
    const checked = await checkScheduleFilter(context, tx, request.filter);
    if (checked.kind !== undefined) await knownKind(context, tx, checked.kind);
    return { ...checked, awaitingAdoption: true };
  });
  return act(context, request, {
    action: "adopt",
    filter,
    options: optionsOf({ reset }),
    sources: () => [scheduleSource(filter)],
    async apply(tx, scope) {
      const { workspaceId, id } = await adoptSchedule(context, tx, {
        ...scope,
        reset,
        note,
        caller: callerOf(request),
      });
      return { ids: [scope.scheduleId], renamedTo: { workspaceId, scheduleId: id } };
    },
    otherwise: "",
  });
}

function withDefaultReason(filter: ScheduleFilter): ScheduleFilter {
  return { ...filter, pauseReason: filter.pauseReason ?? (filter.pausedBy ? undefined : "failures") };
}

/** Only its module knows whether a managed schedule's past may be run, or skipped. */
function unmanaged(context: OperatorContext): OperatorContext {
  return { ...context, changesManaged: false };
}

/** The filter of an action on runs that have one of these statuses. The first is the default. */
async function runsFor(
  context: OperatorContext,
  given: RunFilter,
  allowed: readonly RunStatus[],
): Promise<CheckedRunFilter> {
  const filter = await context.db.transaction((tx) => checkRunFilter(context, tx, given));
  if (filter.statuses.some((status) => !allowed.includes(status)))
    throw invalidArgument("filter.statuses", `can only have ${allowed.join(", ")} for this action`);
  if (filter.runIds.length === 0) await requireNarrow(context, filter);
  return filter.statuses.length > 0 ? filter : { ...filter, statuses: allowed.slice(0, 1) };
}

async function schedulesFor(
  context: OperatorContext,
  given: ScheduleFilter,
  state: "enabled" | "paused",
): Promise<ScheduleFilter> {
  const filter = await context.db.transaction((tx) => checkScheduleFilter(context, tx, given));
  if ((filter.state ?? state) !== state) throw invalidArgument("filter.state", `can only be ${state} for this action`);
  await requireNarrow(context, filter);
  return { ...filter, state };
}

async function requireNarrow(context: OperatorContext, { kind, workspaceId }: ScheduleFilter): Promise<void> {
  if (kind === undefined && workspaceId === undefined)
    throw invalidArgument("filter", "must name a kind or a workspace");
  if (kind !== undefined) await context.db.transaction((tx) => knownKind(context, tx, kind));
}

function actOnSchedules(
  context: OperatorContext,
  request: BatchRequest,
  plan: Pick<Plan, "action" | "filter" | "options">,
  change: (tx: Transaction, schedule: StoredSchedule) => Promise<Partial<Past>>,
): Promise<Batch> {
  const source = scheduleSource(plan.filter);
  return act(context, request, {
    ...plan,
    sources: () => [source],
    async apply(tx, scope) {
      const { schedule } = await lockForChange(context, tx, await workspaceForChange(context, tx, scope), scope);
      const same = sql.unsafe`select from tenure.schedules s where s.key = ${schedule.key} and ${source.matches}`;
      if (!(await tx.exists(same))) return { ids: [] };
      return { ...(await change(tx, schedule)), ids: [schedule.id] };
    },
    otherwise: "Somebody has just changed it",
  });
}

/** A run, or a schedule. */
interface Target {
  id: string;
  workspaceId: string;
  scheduleId?: string;
}

async function act(context: OperatorContext, request: BatchRequest, plan: Plan): Promise<Batch> {
  const { action, filter, options } = plan;
  const asked = [action, filter, options];
  const { entry, began, matched, rows, nextPageToken } = await context.db.transaction(async (tx) => {
    const marker = markerOf(request.pageToken, asked, await readClock(tx), request.actionId || randomUUID());
    const entry = entryOf({ ...request, actionId: marker.actionId }, action, subjectOf(plan), asked);
    const sources = plan.sources(marker.began);
    const counted = { entry, began: marker.began, matched: request.pageToken ? 0 : await countAll(tx, sources) };
    if (request.countOnly || (!request.pageToken && counted.matched === 0))
      return { ...counted, rows: [], nextPageToken: "" };
    if (!request.pageToken) {
      if (filter.workspaceId) await holdForLog(context, tx, filter.workspaceId);
      await logAsked(tx, entry, counted.matched);
    }
    return { ...counted, ...(await scan<Target>(tx, sources, marker, batchSize)) };
  });

  const batch: Batch = { matched, changed: 0, left: [], nextPageToken };
  const groups = Map.groupBy(rows, ({ workspaceId, scheduleId, id }) => `${workspaceId}\0${scheduleId ?? id}`).values();
  const work = async (): Promise<void> => {
    for (const targets of groups) {
      const { workspaceId, id, scheduleId = id } = targets[0] as Target;
      const { ids, owedCount, skippedCount, cause, reason } = await applyTo(
        context,
        plan,
        entry,
        { workspaceId, scheduleId },
        began,
      );
      batch.changed += ids.length;
      if (owedCount) batch.owedCount = (batch.owedCount ?? 0) + owedCount;
      if (skippedCount) batch.skippedCount = (batch.skippedCount ?? 0) + skippedCount;
      if (cause === "") continue;
      for (const each of targets.filter((target) => !ids.includes(target.id)))
        batch.left.push({
          workspaceId,
          scheduleId,
          runId: each.scheduleId === undefined ? "" : each.id,
          cause,
          reason,
        });
    }
  };
  await Promise.all(Array.from({ length: schedulesAtOnce }, work));
  return batch;
}

function subjectOf({ filter: { runIds = [], since, until, ...filter }, options }: Plan): Subject {
  const chosen = { runIds: runIds.length || undefined, runId: runIds.length === 1 ? runIds[0] : undefined };
  return { ...filter, ...chosen, since: since?.toISOString(), until: until?.toISOString(), options };
}

/** The entry will be one of the workspace's rows, so it must arrive neither behind an erasure nor behind a move's copy. */
async function holdForLog(context: OperatorContext, tx: Transaction, workspaceId: string): Promise<void> {
  await workspaceForChange(context, tx, { workspaceId });
  if ((await fencedWorkspaces(tx, [workspaceId])).length > 0) throw workspaceMoved();
}

async function applyTo(
  { db }: OperatorContext,
  plan: Plan,
  entry: Entry,
  scope: ScheduleScope,
  began: number,
): Promise<Applied & Pick<Left, "cause" | "reason">> {
  try {
    const applied = await db.transaction(async (tx) => {
      await tx.query(sql.unsafe`set local lock_timeout = '1s'`);
      const applied = await plan.apply(tx, scope, began);
      if (applied.ids.length > 0) await logChanged(tx, entry, applied.ids.length, applied.renamedTo ?? scope);
      return applied;
    });
    return { ...applied, cause: plan.otherwise, reason: "" };
  } catch (error) {
    if (error instanceof TenureError) return { ids: [], cause: error.message, reason: error.reason };
    if (sqlStateOf(error) !== "55P03") throw error;
    return { ids: [], cause: "Another transaction has locked it; try again", reason: "" };
  }
}
