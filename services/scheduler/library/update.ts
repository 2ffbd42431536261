import { z } from "zod";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Kind } from "../kinds/kind.ts";
import {
  compareRecurrences,
  cutOffByStart,
  cutOffByUntil,
  dialectOf,
  Effort,
  isWithin,
  keepingFirstPeriod,
  localTimeInWords,
  periodsAround,
  type RecurrenceInput,
  startRole,
  timetableOf,
  type Warning,
} from "../recurrence/index.ts";
import { countOpenRuns } from "../runs/queueing.ts";
import { activeTimeOf } from "../schedules/account.ts";
import { changedFields } from "../schedules/changes.ts";
import { requireSource } from "../schedules/pauses.ts";
import { forgetPayloads, keepPayloads } from "../schedules/payloads.ts";
import { readableOccurrences } from "../schedules/position.ts";
import { type Edit, type PeriodChoice, periodChoices, requireChoice } from "../schedules/retiming.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import { type Followable, followedAs, type Policies, policyNames, type Schedule } from "../schedules/schedule.ts";
import { isSameTiming, recurrenceOf, type Timing, timingOf } from "../schedules/timing.ts";
import { openAccount } from "./account.ts";
import { type LibraryContext, type ScheduleScope, workspaceForChange } from "./context.ts";
import { isDefault, requireEditable, requireNoDefault, selectDefaults } from "./defaults.ts";
import { type Edited, planEdits, type Retiming, saveEdited } from "./edit.ts";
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
  /** For a change of cadence that would double or empty the current period. Under `missedRuns: "all"` that needs an answer. */
  currentPeriod?: PeriodChoice;
  /** The payload also applies to occurrences that came due before this edit. Otherwise each keeps the payload of its time. */
  repairPayload?: boolean;
}

export const optionsSchema = z.object({
  skipOverdue: z.boolean().default(false),
  currentPeriod: z.enum(periodChoices).optional(),
  repairPayload: z.boolean().default(false),
});

/** No edit runs a period twice or drops one, and none pauses or resumes. */
export async function updateSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: UpdateRequest,
): Promise<Schedule> {
  const changes = parseInput(fieldsSchema, request.changes ?? {});
  const { repairPayload, ...options } = parseInput(optionsSchema, request);
  const author = authorOf(request);
  const workspace = await workspaceForChange(context, tx, request);
  const { schedule, kind, now } = await lockForChange(context, tx, workspace, request);
  const owner = ownerAfter(schedule, changes, request.caller, kind);
  requireEditable(request.caller, schedule);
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
  if (timing) await requireOneRule(tx, schedule, timing, request.caller);

  const old = { ...schedule, ...settings, jitterSeconds: schedule.jitterSeconds };
  const retiming = timing && (await planEdit(tx, old, { timing, ...options }, now));
  requireChoice(retiming?.warnings ?? []);
  const edited: StoredSchedule = {
    ...schedule,
    ...settings,
    ...(retiming && { ...timing, timingChangeTime: now }),
    activeTime: activeTimeOf(schedule),
    version: schedule.version + 1,
  };
  const fields = changedFields(schedule, edited);
  const keepsPayload = !repairPayload && fields.some(({ name }) => name === "payload");
  if (repairPayload) await forgetPayloads(tx, schedule);
  if (keepsPayload) await keepPayloads(tx, [await openAccount(tx, schedule, now)]);
  const hadRuns =
    keepsPayload && ((schedule.nextTime ?? Infinity) <= now || (await countOpenRuns(tx, schedule.key)) > 0);
  const follows = stillFollowed(schedule, edited, changes);
  await saveEdit(tx, { ...edited, follows, change: { action: "edited", ...author, fields } }, retiming);
  const saved = await readSchedule(context, tx, { ...request, workspaceId: workspace.id });
  const warnings = await compute(workspace.id, () => timingWarnings(edited, now, changes.recurrence, schedule));
  const mayRunAgain = saved.failureStreak > 0 || ["failed", "refused"].includes(saved.lastOutcome?.status ?? "");
  const ofPayload = hadRuns || (keepsPayload && mayRunAgain) ? [earlierPayloadKept] : [];
  return {
    ...saved,
    warnings: [...(retiming?.warnings ?? []), ...ofPayload, ...warnings, ...lostCalendar(context, edited)],
  };
}

const earlierPayloadKept: Warning = {
  code: "earlier_payload_kept",
  message:
    "Occurrences that are owed or have failed keep the payload that they came due with. If that was wrong, save this one as a repair.",
};

/** Writes an edited schedule, and what its new timing, if it has one, makes owed or skipped. */
export function saveEdit(tx: Queryable, schedule: Edited["schedule"], retiming: Retiming | undefined): Promise<void> {
  return saveEdited(tx, [{ schedule, retiming }]);
}

/** It writes nothing, so a preview takes the same steps. */
export async function planEdit(
  tx: Queryable,
  old: StoredSchedule,
  asked: Omit<Edit, "earlier">,
  now: number,
): Promise<Retiming> {
  const edit = { ...asked, currentPeriod: asked.currentPeriod ?? (old.missedRuns === "all" ? "ask" : undefined) };
  const [plan] = (await planEdits(tx, [{ old, edit }], now)) as [Retiming | TenureError];
  if (plan instanceof TenureError) throw plan;
  if (plan.warnings.some(({ code }) => code === "period_not_run")) return plan;
  const cutOff = await compute(old.workspaceId, () => warnOfCutOff(old, edit.timing, now));
  return { ...plan, warnings: [...plan.warnings, ...cutOff] };
}

/** What a schedule still follows after an edit. A policy is set by being named, but a form sends the rest back unchanged. */
function stillFollowed(old: StoredSchedule, edited: StoredSchedule, changes: Partial<Policies>): Followable[] {
  const set = new Set<string>(policyNames.filter(([field]) => changes[field] !== undefined).map(([, name]) => name));
  for (const { name } of changedFields(old, edited)) set.add(followedAs(name));
  return old.follows?.filter((field) => !set.has(field)) ?? [];
}

/** A default stays a rule, and no single time becomes a second rule beside one. */
async function requireOneRule(
  tx: Queryable,
  old: StoredSchedule,
  { onceTime }: Timing,
  caller: Caller | undefined,
): Promise<void> {
  if (onceTime !== null && isDefault(old)) {
    throw invalidArgument("once_at", "cannot replace the rule of a default schedule; pause it, and create a one-off");
  }
  if (onceTime === null && old.onceTime !== null) requireNoDefault((await selectDefaults(tx, [old]))(old), caller);
}

/** The plan looks only at the current period, and a schedule's first or last may be far ahead. */
function warnOfCutOff(old: Timing, edited: Timing, now: number): Warning[] {
  const [before, after, occurrences] = [recurrenceOf(old), recurrenceOf(edited), readableOccurrences(old)];
  if (!before || !after || !occurrences) return [];
  const lost = cutOffByStart(before, after, now).find(({ from }) => occurrences.at(from) !== undefined);
  const late = cutOffByUntil(before, after, now);
  const [localTime, cause] = lost ? [lost.to, "before the start"] : [late, "after the end"];
  if (localTime === undefined) return [];
  const message = `The occurrence of ${localTimeInWords(localTime)} is ${cause}, so it does not run. To keep it, move the ${lost ? "start" : "end"}.`;
  return [{ code: "period_not_run", message }];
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
  if (!was || !is || !hasBegun || compareRecurrences(before, after, now).moved.length === 0) return;
  const [period] = periodsAround(after)(is);
  if (isWithin(period, was)) return;
  const ends = `would end on ${localTimeInWords(is)}, and not on ${localTimeInWords(was)}`;
  const cure = `${is > was ? "lower" : "raise"} the count, or give an end date`;
  const cause = `runs are counted from the start, so with the same count this ${ends}; ${cure}`;
  throw invalidArgument("recurrence.rrule", cause, "count_end_moves");
}

function withKept(given: RecurrenceInput, kept: RecurrenceInput = {}): RecurrenceInput {
  const { rrule, cron } = given.rrule === undefined && given.cron === undefined ? kept : given;
  const cronDialect = given.cronDialect ?? (cron ? dialectOf(cron, kept.cronDialect) : undefined);
  const calendar = given.calendar ?? kept.calendar;
  return { ...given, rrule, cron, cronDialect, calendar, roll: given.roll ?? (calendar ? kept.roll : undefined) };
}

export function lostCalendar({ calendars }: LibraryContext, timing: Timing): Warning[] {
  const name = recurrenceOf(timing)?.calendar;
  const message = `The calendar ${name} is no longer in the config, so the schedule keeps the holidays that it last had.`;
  return name === undefined || calendars.has(name) ? [] : [{ code: "calendar_not_in_config", message }];
}
