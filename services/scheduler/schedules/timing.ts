import { hash } from "node:crypto";
import {
  localTimeOf,
  type Occurrence,
  type CronDialect,
  type Recurrence,
  type Roll,
  type Timetable,
  timetableOf,
} from "../recurrence/index.ts";

/** When a schedule fires, as it is stored. Instants are epoch milliseconds. */
export interface Timing {
  /** The rule, its cron or its calendar, as `timingOf` writes them. */
  rrule: string | null;
  start: string | null;
  timeZone: string;
  countEndTime: number | null;
  onceTime: number | null;
  carryover: Carryover | null;
  /** The closed days of its calendar, as they were when its occurrences were last worked out. */
  calendarDays: string | null;
}

/** Where a schedule's account ended when it was last opened, for its timing to go on from. */
export interface Carryover {
  /** The end of its last entry. */
  previousTime: number;
  /** That stands for the timing's occurrences up to here. */
  untilTime: number;
  /** Ranges of local times, both ends included, that are not occurrences, because what they stand for has an entry. */
  covered: [from: string, through: string][];
}

/** The occurrences on either side of a run's own. Null at the ends. */
export interface Neighbours {
  previousTime: number | null;
  nextTime: number | null;
}

export type Occurrences = Pick<Timetable, "next" | "previous" | "at" | "instantOf">;

/**
 * Cron and the calendar are lines of the stored text, and not columns beside it. So a process that knows neither finds a
 * rule that it cannot read, and pauses the schedule, where otherwise it would run it on the wrong days.
 */
export function timingOf(recurrence: Recurrence): Timing {
  const { rrule, cron, cronDialect, calendar, roll, start, timeZone, lastTime, calendarDays = null } = recurrence;
  const calendarLine = calendar === undefined ? "" : `CALENDAR;ROLL=${roll}:${calendar}\n`;
  // A process that knows only these two dialects would read any other DIALECT as Unix cron.
  const label = cronDialect === "seconds" || cronDialect === "quartz" ? "DIALECT" : "SYSTEM";
  const rule = cron === undefined ? rrule : `CRON${cronDialect ? `;${label}=${cronDialect}` : ""}:${cron}`;
  return {
    rrule: calendarLine + rule,
    start,
    timeZone,
    countEndTime: lastTime,
    onceTime: null,
    carryover: null,
    calendarDays,
  };
}

const storedLines = /^(?:CALENDAR;ROLL=(\w+):(.*)\n)?(CRON(?:;(?:DIALECT|SYSTEM)=(\w+))?:)?/;

export function recurrenceOf(timing: Timing): Recurrence | undefined {
  if (timing.onceTime !== null) return undefined;
  const { start, timeZone, countEndTime: lastTime, calendarDays } = timing;
  const text = timing.rrule ?? "";
  const [head = "", roll, calendar, isCron, dialect] = storedLines.exec(text) ?? [];
  const recurrence: Recurrence = {
    rrule: isCron ? "" : text.slice(head.length),
    start: start ?? "",
    timeZone,
    lastTime,
  };
  if (isCron) recurrence.cron = text.slice(head.length);
  if (dialect) recurrence.cronDialect = dialect as CronDialect;
  return roll ? { ...recurrence, calendar, roll: roll as Roll, calendarDays: calendarDays ?? undefined } : recurrence;
}

/**
 * Remembers what a function gave for the last few rules, whatever their carryover. An edit asks about the same two again and
 * again, and so do all the edits of a changed default.
 */
export function forRecentRules<T>(work: (timing: Timing, time: number) => T): (timing: Timing, time?: number) => T {
  const recent: { timing: Timing; time: number; value: T }[] = [];
  return (timing, time = 0) => {
    const isSame = ({ timing: other, time: then }: (typeof recent)[number]): boolean =>
      then === time &&
      isSameTiming(timing, other) &&
      timing.timeZone === other.timeZone &&
      timing.countEndTime === other.countEndTime &&
      timing.calendarDays === other.calendarDays;
    const known = recent.find(isSame);
    if (known) return known.value;
    const copy = timingIn(timing);
    const value = work(copy, time);
    if (recent.unshift({ timing: copy, time, value }) > 6) recent.pop();
    return value;
  };
}

const recentTimetable = forRecentRules((timing) => timetableOf(recurrenceOf(timing) as Recurrence));

/** Throws for a stored rule or zone that cannot be read. */
export function occurrencesOf(timing: Timing): Occurrences {
  const { onceTime, timeZone, carryover } = timing;
  if (onceTime !== null) return justOnce({ time: onceTime, localTime: localTimeOf(onceTime, timeZone) });
  const timetable = recentTimetable(timing);
  return carryover?.covered.length ? withoutCovered(timetable, carryover) : timetable;
}

function justOnce(once: Occurrence): Occurrences {
  return {
    next: (after) => (after < once.time ? once : undefined),
    previous: (before) => (once.time < before ? once : undefined),
    at: (localTime) => (localTime === once.localTime ? once : undefined),
    instantOf: (localTime) => (localTime === once.localTime ? once.time : Number.NaN),
  };
}

function withoutCovered(timetable: Timetable, carryover: Carryover): Occurrences {
  const seek = (time: number, step: "next" | "previous"): Occurrence | undefined => {
    let found = timetable[step](time);
    // In an hour that the clock repeats, only the first pass is covered.
    const isLeftOut = ({ time, localTime }: Occurrence): boolean =>
      isCovered(carryover, localTime) && time <= timetable.instantOf(localTime);
    while (found !== undefined && isLeftOut(found)) found = timetable[step](found.time);
    return found;
  };
  return {
    next: (after) => seek(after, "next"),
    previous: (before) => seek(before, "previous"),
    at: (localTime) => (isCovered(carryover, localTime) ? undefined : timetable.at(localTime)),
    instantOf: (localTime) => timetable.instantOf(localTime),
  };
}

export function isCovered(carryover: Carryover | null, localTime: string): boolean {
  return carryover?.covered.some(([from, through]) => from <= localTime && localTime <= through) ?? false;
}

/** The occurrence before `time`. Just after an edit it is one of the earlier timing, so that spans have no gap. */
export function previousTimeOf({ carryover, onceTime }: Timing, occurrences: Occurrences, time: number): number | null {
  // A single time may lie within a span that has been run, and then its own is empty.
  if (onceTime !== null && carryover !== null) return Math.min(carryover.previousTime, time);
  const own = occurrences.previous(time)?.time ?? null;
  const isFirst = carryover !== null && carryover.previousTime < time && (own ?? 0) <= carryover.untilTime;
  return isFirst ? carryover.previousTime : own;
}

export function neighboursOf(timing: Timing, occurrences: Occurrences, time: number): Neighbours {
  return { previousTime: previousTimeOf(timing, occurrences, time), nextTime: occurrences.next(time)?.time ?? null };
}

/** The occurrences whose nominal time is still to come, and that a calendar has rolled to a time that has passed. */
export function rolledAhead(timing: Timing, now: number): Occurrence[] {
  if (timing.calendarDays === null) return [];
  const [occurrences, clock] = [occurrencesOf(timing), localTimeOf(now, timing.timeZone)];
  const found: Occurrence[] = [];
  for (
    let each = occurrences.previous(now + 1);
    each && each.localTime > clock;
    each = occurrences.previous(each.time)
  ) {
    found.push(each);
  }
  return found.reverse();
}

/** Where a new schedule begins. A rule's past never runs, unless its nominal time is to come. A single time in the past runs now. */
export function firstOccurrence(timing: Timing, now: number): Occurrence | undefined {
  return rolledAhead(timing, now)[0] ?? occurrencesOf(timing).next(timing.onceTime === null ? now : -Infinity);
}

/** Of anything that has a timing, just that. */
export function timingIn({ rrule, start, timeZone, countEndTime, onceTime, carryover, calendarDays }: Timing): Timing {
  return { rrule, start, timeZone, countEndTime, onceTime, carryover, calendarDays };
}

export function isSameTiming(one: Timing, other: Timing): boolean {
  if (one.onceTime !== null || other.onceTime !== null) return one.onceTime === other.onceTime;
  return one.rrule === other.rrule && one.start === other.start && one.timeZone === other.timeZone;
}

export interface Jittered {
  workspaceId: string;
  id: string;
  jitterSeconds: number;
}

/** An occurrence's time plus its jitter: the same on every replica, and always before the next occurrence. */
export function dueTimeOf(schedule: Jittered, occurrences: Occurrences, time: number): number {
  if (schedule.jitterSeconds === 0) return time;
  const span = Math.min(schedule.jitterSeconds * 1000, (occurrences.next(time)?.time ?? Infinity) - time);
  const digest = hash("sha256", JSON.stringify([schedule.workspaceId, schedule.id, time]), "buffer");
  return time + (digest.readUIntBE(0, 6) % span);
}

/** The latest occurrence that is due by `time`. */
export function lastDueBy(schedule: Jittered, occurrences: Occurrences, time: number): Occurrence | undefined {
  const last = occurrences.previous(time + 1);
  return last && dueTimeOf(schedule, occurrences, last.time) > time ? occurrences.previous(last.time) : last;
}
