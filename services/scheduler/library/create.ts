import { randomUUIDv7 } from "node:crypto";
import { sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { arrayOf, type Queryable } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput, withinField } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Workspace } from "../../../libs/shared/workspaces/records.ts";
import type { Kind } from "../kinds/kind.ts";
import { Effort, type Warning } from "../recurrence/index.ts";
import { awayFromHome, workspaceMoved } from "../runs/fence.ts";
import { insertSkipped } from "../schedules/entries.ts";
import { nothingUpcoming, type Upcoming, upcoming } from "../schedules/position.ts";
import { type Draft, insertSchedules, saveEdits, savePositions, type StoredSchedule } from "../schedules/rows.ts";
import { type Identity, type PauseReason, policyNames, type Schedule, type Settings } from "../schedules/schedule.ts";
import { firstOccurrence, occurrencesOf, type Timing } from "../schedules/timing.ts";
import {
  declaredKind,
  type LibraryContext,
  readClock,
  requireChangeable,
  requireOneTransaction,
  type Scope,
  workspaceForInsert,
} from "./context.ts";
import { requireEditable, requireFreeId, requireNoDefault, selectDefaults, requireWorkspaceKind } from "./defaults.ts";
import { afterDeleted, asIfDeleted, type DeletedId, selectDeletedIds, whileDeleted } from "./deleted-ids.ts";
import { type NewSchedule, newScheduleSchema, requirePastRun, withFields } from "./input.ts";
import { lockWhere } from "./lock.ts";
import { ownerAfter, requireKindPermission } from "./permissions.ts";
import { requireQuota } from "./quota.ts";
import { toSchedule } from "./read.ts";
import { requireInterval, resolveTakeover, resolveTiming, timingWarnings } from "./resolve-timing.ts";
import { requireTakeover } from "./takeover.ts";

const maxBatch = 1000;

export async function createSchedule(
  context: LibraryContext,
  tx: Queryable,
  { workspaceId, caller, ...input }: Scope & NewSchedule,
): Promise<Schedule> {
  const [schedule] = await create(context, tx, { workspaceId, caller }, [input], (error) => error);
  return schedule as Schedule;
}

export interface BatchRequest extends Scope {
  schedules: readonly NewSchedule[];
  /** Stops the checking of a long batch. Nothing has been saved by then. */
  signal?: AbortSignal;
}

/** All or none. An error names the item. */
export async function createSchedules(
  context: LibraryContext,
  tx: Queryable,
  { schedules, ...scope }: BatchRequest,
): Promise<Schedule[]> {
  requireBatchSize(schedules);
  return create(context, tx, scope, schedules, (error, index) => withinField(`schedules[${index}]`, error));
}

export function requireBatchSize({ length }: readonly unknown[]): void {
  if (length > maxBatch)
    throw invalidArgument("schedules", `has ${length} items; send at most ${maxBatch} in one call`);
}

async function create(
  context: LibraryContext,
  tx: Queryable,
  scope: Omit<BatchRequest, "schedules">,
  inputs: readonly NewSchedule[],
  blame: (error: unknown, index: number) => unknown,
): Promise<Schedule[]> {
  const before = await readClock(tx);
  const workspace = await workspaceForInsert(context, tx, scope);
  const { now, began } = await readClock(tx);
  requireOneTransaction(began, before.began);
  if ((await awayFromHome(tx, [workspace.id])).length > 0) throw workspaceMoved();
  const drafts: (Draft & { warnings: Warning[] })[] = [];
  const effort = new Effort();
  const kinds = [...new Set(inputs.map((input) => input?.kind))].filter((kind) => context.kinds.has(kind));
  const defaultOf = await selectDefaults(
    tx,
    kinds.map((kind) => ({ workspaceId: workspace.id, kind })),
  );
  for (const input of inputs) {
    try {
      const checked = await draft(context, { workspace, caller: scope.caller, now, effort }, input);
      const { lastRunTime, paused, catchUp } = input;
      if (lastRunTime && !paused) requireTakeover(checked, lastRunTime.getTime(), { now, catchUp });
      if (checked.onceTime === null) requireNoDefault(defaultOf(checked), scope.caller);
      requireFreeId(scope.caller, context.kinds, checked);
      drafts.push(checked);
    } catch (error) {
      throw blame(error, drafts.length);
    }
    scope.signal?.throwIfAborted();
  }
  if (scope.caller?.type === "user") await requireQuota(tx, workspace.id, drafts.length, context.scheduleQuota);
  const taken = await insertSchedules(tx, drafts, scope.caller);
  if (taken === undefined) {
    const withdrawn = kinds.flatMap((kind) => defaultOf({ workspaceId: workspace.id, kind }) ?? []);
    const mayGoOn = withdrawn.length > 0 || inputs.some(({ id }) => id);
    const saved = mayGoOn ? await followDeleted(tx, workspace, drafts, inputs, withdrawn) : drafts;
    return saved.map((each) => Object.assign(toSchedule(each, null), { warnings: each.warnings }));
  }
  const message = `id: this workspace already has a schedule ${JSON.stringify(drafts[taken]?.id)}`;
  throw blame(new TenureError("already_exists", "schedule_exists", message, { field: "id" }), taken);
}

/**
 * A schedule goes on from a deleted one of its id, and a rule also from its kind's withdrawn default, as when a rollback
 * brings back the program that the default replaced. This comes after the insert, which waits for a delete that is under way.
 */
async function followDeleted<New extends Draft & { warnings: Warning[] }>(
  tx: Queryable,
  workspace: Workspace,
  drafts: readonly New[],
  inputs: readonly NewSchedule[],
  defaults: readonly StoredSchedule[],
): Promise<New[]> {
  const byId = await selectDeletedIds(tx, drafts);
  const byKind = new Map<string, DeletedId | undefined>();
  for (const each of defaults) byKind.set(each.kind, await asIfDeleted(tx, each));
  const deletedOf = (each: Draft): DeletedId | undefined => {
    const [own, ofKind] = [byId(each), each.onceTime === null ? byKind.get(each.kind) : undefined];
    return (ofKind?.ranThroughTime ?? -1) > (own?.ranThroughTime ?? -1) ? ofKind : own;
  };
  const saved: New[] = [];
  for (const [index, each] of drafts.entries()) {
    const [deleted, input = {}] = [deletedOf(each), inputs[index]];
    saved.push(deleted ? await compute(workspace.id, () => afterDeleted(each, deleted, input)) : each);
  }
  const changed = new Map(saved.filter(deletedOf).map((each) => [each.id, each]));
  if (changed.size === 0) return saved;
  const { schedules } = await lockWhere(
    tx,
    workspace,
    sql.fragment`s.id = any (${arrayOf([...changed.keys()], "text")})`,
  );
  const rows = schedules.map((stored) => ({ ...stored, ...changed.get(stored.id), key: stored.key }));
  await saveEdits(tx, rows);
  await savePositions(tx, rows);
  await insertSkipped(
    tx,
    rows.map((row) => ({ key: row.key, skipped: whileDeleted(row) })),
  );
  return saved;
}

interface Drafting {
  workspace: Workspace;
  caller: Caller | undefined;
  now: number;
  effort: Effort;
}

/** Checks a new schedule, and gives its row. */
export async function draft(
  context: LibraryContext,
  { workspace, caller, now, effort }: Drafting,
  given: NewSchedule,
): Promise<Draft & { warnings: Warning[] }> {
  const input = parseInput(newScheduleSchema, given);
  const kind = declaredKind(context, input.kind);
  requireKindPermission(caller, kind, "create");
  requireChangeable(context, kind);
  requireWorkspaceKind(kind, workspace);
  requireEditable(caller, { declared: kind.everyWorkspace });
  const defaults = defaultSettings(kind, caller);
  const owner = ownerAfter(defaults, { owner: input.owner || undefined, ownerType: input.ownerType }, caller, kind);
  const settings = await withFields(defaults, { ...input, ...owner, payload: input.payload ?? {} }, kind);

  const schedule = { workspaceId: workspace.id, id: input.id || randomUUIDv7(), kind: kind.name, ...settings };
  const pauseReason = input.paused === "imported" ? "imported" : input.paused ? "user" : null;
  const lastRunTime = input.lastRunTime?.getTime();
  if (lastRunTime !== undefined) requirePastRun(lastRunTime, now);
  if (lastRunTime !== undefined && pauseReason === "user") {
    throw invalidArgument(
      "last_run_time",
      "is for a schedule that is enabled or imported; a paused one resumes from then",
    );
  }
  const from = { timeZone: workspace.timeZone, now, calendars: context.calendars };
  const timed = await compute(workspace.id, () =>
    effort.on(() => {
      const timing = lastRunTime === undefined ? resolveTiming(input, from) : resolveTakeover(input, from, lastRunTime);
      requireInterval(timing, kind);
      const first = pauseReason
        ? undefined
        : lastRunTime === undefined
          ? firstOccurrence(timing, now)
          : occurrencesOf(timing).next(lastRunTime);
      const next = first ? upcoming(schedule, occurrencesOf(timing), first) : nothingUpcoming;
      return { ...timing, ...next, warnings: timingWarnings(timing, now, input.recurrence) };
    }),
  );
  const follows = policyNames.filter(([field]) => input[field] === undefined).map(([, name]) => name);
  return { ...schedule, ...timed, follows, ...atFirst(timed, { now, pauseReason, lastRunTime }) };
}

/** The state of a schedule that has just been saved. */
export function atFirst(
  timed: Timing & Upcoming,
  { now, pauseReason, lastRunTime }: { now: number; pauseReason: PauseReason | null; lastRunTime?: number },
): Omit<Draft, keyof (Identity & Settings & Timing & Upcoming)> {
  return {
    state: pauseReason ? "paused" : timed.nextTime === null ? "ended" : "enabled",
    pauseReason,
    failureStreak: 0,
    version: 1,
    superseded: false,
    activeTime: lastRunTime ?? (timed.onceTime === null ? Math.min(now, (timed.nextTime ?? Infinity) - 1) : now),
    timingChangeTime: null,
    createTime: now,
    updateTime: now,
    lastPauseReason: pauseReason,
    lastPauseRunId: null,
    lastPauseTime: pauseReason && now,
    prunedThroughTime: lastRunTime ?? null,
  };
}

function defaultSettings({ missedRuns, overlap, jitterSeconds }: Kind, caller: Caller | undefined): Settings {
  return {
    missedRuns,
    overlap,
    jitterSeconds,
    displayName: "",
    payload: {},
    recordId: "",
    owner: caller?.subject ?? "",
    ownerType: caller?.type ?? "user",
  };
}
