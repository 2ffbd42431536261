import { z } from "zod";
import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Kind } from "../kinds/kind.ts";
import {
  cutOffByStart,
  Effort,
  keepingFirstPeriod,
  localTimeInWords,
  movesOf,
  needsDialect,
  periodsAround,
  type RecurrenceInput,
  startRole,
  timetableOf,
  type Warning,
} from "../recurrence/index.ts";
import { countOpenRuns, enqueueRuns, maxOpenRuns } from "../runs/queueing.ts";
import { changedFields, type ChangeEntry, selectEarlierRules } from "../schedules/changes.ts";
import { requireSource } from "../schedules/pauses.ts";
import { continuingAt, type NewPosition, nextOccurrence, readableOccurrences } from "../schedules/position.ts";
import { type Edit, marksNeededFrom, periodBegan, planRetiming, type Retiming } from "../schedules/retiming.ts";
import { saveEdits, savePositions, type StoredSchedule } from "../schedules/rows.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { saveSkipped, selectMarks } from "../schedules/skipped.ts";
import { firstOccurrence, isSameTiming, recurrenceOf, type Timing, timingOf } from "../schedules/timing.ts";
import { type LibraryContext, type ScheduleScope, workspaceForChange } from "./context.ts";
import { authorOf, fieldsSchema, type Noted, type ScheduleFields, withFields } from "./input.ts";
import { lockForChange } from "./lock.ts";
import { ownerAfter } from "./permissions.ts";
import { readSchedule } from "./read.ts";
import { requireInterval, resolveTiming, type TimingDefaults, timingWarnings } from "./resolve-timing.ts";

export interface UpdateRequest extends ScheduleScope, Noted {
  /** The version that was read. Leave it out only where a version of your own record guards the edit. */
  version?: number;
  /**
   * What is left out stays as it is, also within a recurrence, where `rrule` and `cron` replace each other. An empty
   * `start` or `timeZone` stays too, and an empty `calendar` removes it.
   */
  changes: ScheduleFields;
  /** With new timing, records the occurrences that are overdue as skipped. Otherwise they still run. */
  skipOverdue?: boolean;
}

/** No edit runs a period twice or drops one, and none pauses or resumes. */
export async function updateSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: UpdateRequest,
): Promise<Schedule> {
  const changes = parseInput(fieldsSchema, request.changes ?? {});
  const skipOverdue = parseInput(z.boolean().default(false), request.skipOverdue, "skipOverdue");
  const author = authorOf(request);
  const workspace = await workspaceForChange(context, tx, request);
  const { schedule, kind, now } = await lockForChange(context, tx, workspace, request);
  const owner = ownerAfter(schedule, changes, request.caller, kind);
  requireSource(schedule);
  if (request.version !== undefined && request.version !== schedule.version) {
    const message = `The schedule is at version ${schedule.version}, not ${request.version}; read it again`;
    throw new TenureError("aborted", "stale_version", message);
  }
  const settings = await withFields(schedule, { ...changes, ...owner }, kind);
  const defaults = { timeZone: workspace.timeZone, now, calendars: context.calendars };
  const timing = await compute(workspace.id, () =>
    new Effort().on(() => changedTiming(schedule, changes, kind, defaults)),
  );

  const activeTime = activeTimeOf(schedule);
  const old = { ...schedule, ...settings, jitterSeconds: schedule.jitterSeconds };
  const retiming = timing && (await planEdit(tx, { old, timing, now, activeTime, skipOverdue }));
  const edited: StoredSchedule = {
    ...schedule,
    ...settings,
    ...(retiming && { ...timing, carryover: retiming.carryover, timingChangeTime: now }),
    activeTime,
    version: schedule.version + 1,
  };
  const change: ChangeEntry = { action: "edited", ...author, fields: changedFields(schedule, edited) };
  await saveRetimed(tx, { ...edited, change }, retiming, now);
  const saved = await readSchedule(context, tx, { ...request, workspaceId: workspace.id });
  const warnings = await compute(workspace.id, () => timingWarnings(edited, now));
  return { ...saved, warnings: [...(retiming?.warnings ?? []), ...warnings, ...lostCalendar(context, edited)] };
}

/** Writes an edited schedule, and what its new timing, if it has one, makes owed or skipped. */
export async function saveRetimed(
  tx: Queryable,
  edited: StoredSchedule & NewPosition,
  retiming: Retiming | undefined,
  now: number,
): Promise<void> {
  await saveEdits(tx, [edited]);
  if (retiming !== undefined) {
    await saveSkipped(tx, edited, retiming);
    const owed = retiming.owed.map((run) => ({ ...run, trigger: "schedule" as const }));
    await enqueueRuns(tx, edited.key, owed);
  }
  await savePositions(tx, [positionAfter(edited, retiming !== undefined, now)]);
}

export async function planEdit(tx: Queryable, asked: Omit<Edit, "earlier" | "marks" | "room">): Promise<Retiming> {
  const since = periodBegan(asked.timing, asked.now);
  const calendars = [asked.old.calendarDays, asked.timing.calendarDays];
  const edit = {
    ...asked,
    earlier: since === undefined ? [] : await selectEarlierRules(tx, asked.old, since, calendars),
  };
  const marks = await selectMarks(tx, edit.old, marksNeededFrom(edit));
  const room = maxOpenRuns - (await countOpenRuns(tx, edit.old.key));
  return compute(edit.old.workspaceId, () => {
    const retiming = planRetiming({ ...edit, marks, room });
    if (retiming.warnings.some(({ code }) => code === "period_not_run")) return retiming;
    return { ...retiming, warnings: [...retiming.warnings, ...warnOfCutOff(edit.old, edit.timing, edit.now)] };
  });
}

/** The plan looks only at the current period, and a schedule's first may be far ahead. */
function warnOfCutOff(old: Timing, edited: Timing, now: number): Warning[] {
  const [before, after, occurrences] = [recurrenceOf(old), recurrenceOf(edited), readableOccurrences(old)];
  if (!before || !after || !occurrences) return [];
  const lost = cutOffByStart(before, after, now).find(({ from }) => occurrences.at(from) !== undefined);
  if (lost === undefined) return [];
  const message = `The occurrence of ${localTimeInWords(lost.to)} is before the start, so it does not run. To keep it, move the start.`;
  return [{ code: "period_not_run", message }];
}

/** Unchanged timing keeps its next occurrence, even an overdue one. Its jitter may have changed. */
function positionAfter(edited: NewPosition, isRetimed: boolean, now: number): NewPosition {
  if (edited.state === "paused") return edited;
  if (isRetimed) return continuingAt(edited, firstOccurrence(edited, now));
  return edited.state === "enabled" && readableOccurrences(edited)
    ? continuingAt(edited, nextOccurrence(edited))
    : edited;
}

/** A row from before that time was kept has been resumed, if at all, no later than its last change. */
export function activeTimeOf({ activeTime, lastPauseTime, createTime, updateTime }: StoredSchedule): number {
  return activeTime ?? (lastPauseTime === null ? createTime : updateTime);
}

/** Undefined if the timing stays as it is. */
export function changedTiming(
  stored: Timing,
  { recurrence, onceAt }: z.output<typeof fieldsSchema>,
  kind: Kind,
  defaults: TimingDefaults,
): Timing | undefined {
  if (recurrence === undefined && onceAt === undefined) return undefined;
  const kept = recurrenceOf(stored);
  const isReadable = readableOccurrences(stored) !== undefined;
  const fields = { onceAt, recurrence: recurrence && withKept(recurrence, kept) };
  const asked = resolveTiming(fields, { ...defaults, stored: kept });
  const edited = recurrenceOf(asked);
  // A start that is given is taken as written, so that sending the same edit twice stores the same.
  const mayMoveStart = isReadable && kept && edited && startRole(fields.recurrence ?? {}) !== "given";
  const timing = mayMoveStart ? timingOf(keepingFirstPeriod(kept, edited, defaults.now)) : asked;
  // A rule that is only restated is not held to a limit that the kind has been given since.
  if (isReadable && isSameTiming(stored, timing)) return undefined;
  requireInterval(timing, kind);
  if (isReadable) requireSameTotal(stored, timing, defaults.now);
  return timing;
}

/**
 * COUNT counts from the start. A move that takes a past occurrence across the start would so add a period at the end, or drop
 * one, although the caller has not asked for another number of runs.
 */
function requireSameTotal(old: Timing, edited: Timing, now: number): void {
  const [before, after] = [recurrenceOf(old), recurrenceOf(edited)];
  const countOf = ({ rrule }: Timing): string | undefined => /COUNT=\d+/.exec(rrule ?? "")?.[0];
  if (!before || !after || !countOf(old) || countOf(old) !== countOf(edited)) return;
  // The start's time of day is often the rule's, and moves with it.
  if (before.start.slice(0, 10) !== after.start.slice(0, 10)) return;
  const timetables = [timetableOf(before), timetableOf(after)];
  const [was, is] = timetables.map((each) => each.previous(Infinity)?.localTime);
  const hasBegun = timetables.some((each) => each.previous(now + 1) !== undefined);
  if (!was || !is || !hasBegun || movesOf(before, after, now).length === 0) return;
  const [period] = periodsAround(after)(is);
  if (period === undefined || (period.first <= was && was <= period.last)) return;
  const ends = `would end on ${localTimeInWords(is)}, and not on ${localTimeInWords(was)}`;
  const cure = `${is > was ? "lower" : "raise"} the count, or give an end date`;
  const cause = `runs are counted from the start, so with the same count this ${ends}; ${cure}`;
  throw invalidArgument("recurrence.rrule", cause, "count_end_moves");
}

function withKept(given: RecurrenceInput, kept: RecurrenceInput = {}): RecurrenceInput {
  const { rrule, cron } = given.rrule === undefined && given.cron === undefined ? kept : given;
  const cronDialect = given.cronDialect ?? (cron && needsDialect(cron) ? kept.cronDialect : undefined);
  const calendar = given.calendar ?? kept.calendar;
  return { ...given, rrule, cron, cronDialect, calendar, roll: given.roll ?? (calendar ? kept.roll : undefined) };
}

export function lostCalendar({ calendars }: LibraryContext, timing: Timing): Warning[] {
  const name = recurrenceOf(timing)?.calendar;
  const message = `The calendar ${name} is no longer in the config, so the schedule keeps the holidays that it last had.`;
  return name === undefined || calendars.has(name) ? [] : [{ code: "calendar_not_in_config", message }];
}
