import { decodeCalendar } from "./business-days.ts";
import { DAY, dayOfWall, END_OF_TIME } from "./calendar.ts";
import { beatsNamedBy } from "./edit-exclusions.ts";
import { dateInWords, listOf, momentInWords, timeInWords } from "./english.ts";
import type { ZonedStamp } from "./parse-text.ts";
import { daySpanOf, Periods } from "./periods.ts";
import { parseStart, type Plan, readRecurrence, type Recurrence, textOf } from "./recurrence.ts";
import { rolledOnto } from "./rolled-exclusions.ts";
import { type Stamp, unitOf } from "./rule.ts";
import { explainShortMonths } from "./short-months.ts";
import { hasOccurrenceIn, type Occurrence, Timetable, timetableOf } from "./timetable.ts";
import { type ClockChange, NEAR, type Zone } from "./zone.ts";

/** Something that may surprise the author of a valid request. */
export interface Warning {
  /** Stable and snake_case. */
  code: string;
  message: string;
}

const COMING_YEAR = 366 * DAY;

/** What may surprise the author of a valid recurrence, at most one for each code. Times are epoch milliseconds, and `through` is the last that is being shown. */
export function warningsFor(recurrence: Recurrence, now: number, through = now): Warning[] {
  const plan = readRecurrence(recurrence);
  const timetable = timetableOf(recurrence, plan);
  const next = timetable.next(now);
  if (next === undefined) return [ended(timetable.previous(now + 1))];

  const warnings: Warning[] = [];
  if (recurrence.calendarDays !== undefined) {
    // A COUNT of business days depends on every holiday since the start.
    const first = plan.rule.openIn && plan.rule.count ? plan.start : now / 1000;
    const calendar = decodeCalendar(recurrence.calendarDays);
    const last = dayOfWall(Math.max(next.time, through) / 1000);
    const message = calendar.shortfall(dayOfWall(now / 1000), last) ?? calendar.shortfall(dayOfWall(first));
    if (message !== undefined) warnings.push({ code: "calendar_runs_out", message });
  }
  if (plan.rule.eitherDay) {
    const message =
      "The expression names both days of the month and weekdays, so it runs on a day that matches either, and not only on one that matches both.";
    warnings.push({ code: "day_or_weekday", message });
  }
  const shortMonths = explainShortMonths(plan);
  if (shortMonths !== undefined) warnings.push({ code: "short_months_skipped", message: shortMonths });
  for (const change of changesInYearFrom(plan.zone, Math.floor(now / 1000))) {
    const warn = change.after > change.before ? warnOfGap : warnOfRepeat;
    const warning = warn(plan, timetable, change, now);
    if (warning !== undefined && warnings.every(({ code }) => code !== warning.code)) warnings.push(warning);
  }
  // The start of a cron schedule only says from when on it runs.
  const isOffPattern = !plan.rule.isCron && plan.seek(plan.start, plan.start, 1) === undefined;
  const first = isOffPattern ? timetable.next(-END_OF_TIME * 1000) : undefined;
  if (first !== undefined) {
    const message = `The start, ${momentInWords(plan.start)}, does not match the rule, so nothing runs then. The first occurrence is on ${inWords(first)}.`;
    warnings.push({ code: "start_off_pattern", message });
  }
  return [...warnings, ...warnOfExclusions(recurrence, plan, now)];
}

/** Of the exclusions that are still to come. */
function warnOfExclusions(recurrence: Recurrence, plan: Plan, now: number): Warning[] {
  const { excluded } = textOf(recurrence);
  if (excluded.length === 0) return [];
  const periods = new Periods(plan);
  const timetable = new Timetable(plan, recurrence.lastTime);
  const unexcluded = new Timetable({ ...plan, exclusions: undefined }, recurrence.lastTime);
  const clock = plan.zone.wallOf(Math.floor(now / 1000));
  const coming = excluded.filter(({ form, wall }) => wall + (form === "date" ? DAY : 0) > clock);
  const stillRunning = (stamp: Stamp): Stamp[] => rolledOnto(stamp, plan, timetable);
  const { misses = [], others = [] } = Object.groupBy(coming, (stamp) =>
    stillRunning(stamp).length > 0 ? "misses" : "others",
  );
  const matches = (stamp: ZonedStamp): boolean =>
    stamp.form === "date"
      ? hasOccurrenceIn(unexcluded, daySpanOf(stamp.wall))
      : beatsNamedBy(stamp, periods).some((wall) => hasOccurrenceIn(unexcluded, [wall, wall]));
  const { matching = [], idle = [] } = Object.groupBy(others, (stamp) => (matches(stamp) ? "matching" : "idle"));
  // Whoever skips a day of a rule that runs all day knows that the day has no run.
  const hasPeriods = periods.name !== undefined && unitOf(plan.rule) === DAY;
  const emptying = matching.filter(({ wall }) => hasPeriods && !hasOccurrenceIn(timetable, periods.spanOf(wall)));

  const warnings: Warning[] = [];
  if (misses.length > 0) {
    const nominal = someOf(misses.flatMap(stillRunning));
    const message = `A run still falls on ${someOf(misses)}, because it is moved there from a closed day. To skip it, exclude ${nominal}.`;
    warnings.push({ code: "exclusion_misses_rolled_run", message });
  }
  if (idle.length > 0) {
    const message = `The exclusion of ${someOf(idle)} matches no occurrence, so it excludes nothing. Check its day and time.`;
    warnings.push({ code: "exclusion_matches_nothing", message });
  }
  if (emptying.length > 0) {
    const message = `The exclusion of ${someOf(emptying)} leaves a whole ${periods.name} without a run. It is not made up later.`;
    warnings.push({ code: "period_without_run", message });
  }
  return warnings;
}

function someOf(stamps: readonly Stamp[]): string {
  const named = stamps.slice(0, 3).map(({ form, wall }) => (form === "date" ? dateInWords(wall) : momentInWords(wall)));
  return listOf(stamps.length > 3 ? [...named, `${stamps.length - 3} more`] : named);
}

/** "29 January 2027 at 17:00" */
export function localTimeInWords(localTime: string): string {
  return momentInWords(parseStart(localTime));
}

function ended(last: Occurrence | undefined): Warning {
  const message =
    last === undefined
      ? "The rule has no occurrences: EXDATE removes them all."
      : `The rule has ended: its last occurrence was on ${inWords(last)}.`;
  return { code: "rule_ended", message };
}

function inWords({ localTime }: Occurrence): string {
  return localTimeInWords(localTime);
}

/** A batch asks the same of a few zones a thousand times. */
const lastChanges = new WeakMap<Zone, { from: number; changes: ClockChange[] }>();

function changesInYearFrom(zone: Zone, from: number): ClockChange[] {
  const known = lastChanges.get(zone);
  if (known?.from === from) return known.changes;
  const changes: ClockChange[] = [];
  for (let time = from; time - NEAR < from + COMING_YEAR; time += 2 * NEAR) {
    const change = zone.changeNear(time);
    if (change !== undefined && change.at <= from + COMING_YEAR) changes.push(change);
  }
  lastChanges.set(zone, { from, changes });
  return changes;
}

function warnOfGap(plan: Plan, timetable: Timetable, change: ClockChange, now: number): Warning | undefined {
  const { at, before, after } = change;
  const wall = plan.seek(Math.max(at + before, plan.start), at + after - 1, 1);
  if (wall === undefined || (wall - before) * 1000 <= now) return undefined;
  // A time that was moved is still an occurrence. One that was skipped matters if the rule goes on after it.
  const time = (wall - before) * 1000;
  const next = timetable.next(plan.isCadence ? at * 1000 - 1 : time - 1);
  if (next === undefined || (!plan.isCadence && next.time !== time)) return undefined;
  const effect = plan.isCadence
    ? "Occurrences between those times are skipped."
    : `The ${timeInWords(wall)} occurrence runs at ${timeInWords(wall + after - before)}.`;
  return { code: "clock_change_gap", message: `${describeChange(plan, change, "forward")} ${effect}` };
}

function warnOfRepeat(plan: Plan, timetable: Timetable, change: ClockChange, now: number): Warning | undefined {
  const { at, before, after } = change;
  const length = before - after;
  // A cadence is affected when it fires in the second pass, and any other rule when it fires in the first.
  const from = plan.isCadence ? at : at - length;
  const next = timetable.next(Math.max(from * 1000 - 1, now));
  if (next === undefined || next.time >= (from + length) * 1000) return undefined;
  const effect = plan.isCadence
    ? "Occurrences between those times run twice, once in each pass."
    : `The ${timeInWords(parseStart(next.localTime))} occurrence runs once, the first time the clock shows it.`;
  return { code: "clock_change_repeat", message: `${describeChange(plan, change, "back")} ${effect}` };
}

function describeChange({ zone }: Plan, { at, before, after }: ClockChange, way: string): string {
  const date = dateInWords(at + Math.min(before, after));
  return `On ${date} clocks in ${zone.name} go ${way} from ${timeInWords(at + before)} to ${timeInWords(at + after)}.`;
}
