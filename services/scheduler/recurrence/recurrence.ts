import { decodeCalendar, type Roll } from "./business-days.ts";
import { DAY, dayOfDate, END_OF_TIME, FIRST_YEAR, LAST_YEAR, wallOfMatch } from "./calendar.ts";
import type { CronDialect } from "./cron-dialects.ts";
import type { Exclusions } from "./exclusions.ts";
import type { Clockwork } from "./firings.ts";
import { parseCron } from "./parse-cron.ts";
import { parseText, type RuleText } from "./parse-text.ts";
import { patternOf } from "./pattern.ts";
import { badRule, badStart, excerpt } from "./refusals.ts";
import type { Rolling } from "./rolling.ts";
import { completeRule, isCadence, type Rule } from "./rule.ts";
import type { Zone } from "./zone.ts";
import { zoneNamed } from "./zone-names.ts";

/** A recurrence as it is read back. Two spellings of one RRULE are equal field by field. */
export interface RecurrenceFields {
  /** Canonical text, with any EXDATE lines and without DTSTART. Empty if `cron` is set. */
  rrule: string;
  /** The expression, with any EXDATE lines. */
  cron?: string;
  /** Read back for bare fields, unless they are five that are read as Unix cron. */
  cronDialect?: CronDialect;
  /** Both or neither are set. */
  calendar?: string;
  roll?: Roll;
  /** YYYY-MM-DDTHH:mm:ss */
  start: string;
  timeZone: string;
}

/** The stored form: those fields, and what has been worked out from them. */
export interface Recurrence extends RecurrenceFields {
  /** The calendar's closed days, from `encodeCalendar`. With them in hand, every process finds the same occurrences. */
  calendarDays?: string;
  /** Epoch milliseconds of a COUNT rule's final occurrence, before EXDATE, so that nothing counts from the start. */
  lastTime: number | null;
}

/** A recurrence, read and ready to search. Its `seek` knows the start and UNTIL, but not COUNT or EXDATE. */
export interface Plan extends Clockwork {
  /** Complete: nothing is left to the start but the phase of INTERVAL. */
  readonly rule: Rule;
  /** The last instant that UNTIL allows. */
  readonly until: number;
  readonly exclusions: Exclusions | undefined;
  /** Applied last, to the occurrences that all the rest gives. */
  readonly rolling: Rolling | undefined;
}

const START = /^(\d{4})-(\d\d)-(\d\d)(?:[Tt ](\d\d):(\d\d)(?::(\d\d)(?:\.0{1,9})?)?)?$/;

/** Saving or claiming a schedule reads its start several times in a row. */
let lastStart = { text: "1970-01-01", wall: 0 };

export function parseStart(text: string): number {
  if (text === lastStart.text) return lastStart.wall;
  const match = START.exec(text);
  if (match === null) {
    const advice = /:\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d\d)$/i.test(text.slice(0, 64))
      ? "remove the Z or offset, and give the zone as time_zone"
      : "write it as 2027-01-29T17:00:00";
    throw badStart(`"${excerpt(text)}" is not a local date and time; ${advice}`);
  }
  const wall = wallOfMatch(match);
  if (wall === undefined) throw badStart(`"${text}" is not on the calendar; check the month, the day and the time`);
  if (wall < 0) throw badStart(`"${text}" is too early; use a year from ${FIRST_YEAR} to ${LAST_YEAR}`);
  lastStart = { text, wall };
  return wall;
}

export function fieldsOf({ calendarDays: _, lastTime: __, ...fields }: Recurrence): RecurrenceFields {
  return fields;
}

export function textOf({ rrule = "", cron, cronDialect }: Partial<RecurrenceFields>): RuleText {
  return cron ? parseCron(cron, cronDialect) : parseText(rrule);
}

export function readRecurrence(recurrence: Recurrence): Plan {
  return planOf(textOf(recurrence), parseStart(recurrence.start), zoneNamed(recurrence.timeZone), recurrence);
}

/** What a recurrence does about closed days. */
export type Closing = Pick<Recurrence, "calendarDays" | "roll">;

export function planOf({ rule: given, exclusions }: RuleText, start: number, zone: Zone, closing: Closing): Plan {
  const { calendarDays, roll } = closing;
  if (roll !== undefined && calendarDays === undefined) throw badRule("the days of its calendar are missing");
  const calendar = calendarDays === undefined ? undefined : decodeCalendar(calendarDays);
  const rule = completeRule(roll === "skip" ? { ...given, openIn: calendar } : given, start);
  const rolling = calendar && roll && roll !== "skip" ? { calendar, roll } : undefined;
  const { form, wall: end } = rule.until ?? { form: "local", wall: END_OF_TIME };
  // For a date this is its last second; for an instant, later than any clock shows at it.
  const lastYear = rule.years?.at(-1) ?? LAST_YEAR;
  const lastWall = Math.min(form === "local" ? end : end + DAY - 1, dayOfDate(lastYear + 1, 1, 1) * DAY - 1);
  let until = form === "utc" ? end : END_OF_TIME;
  // A local UNTIL in a repeated hour means its first pass, and only a cadence fires in the second.
  if (rule.until?.form === "local" && isCadence(rule)) until = Math.min(zone.instantOf(end), until);
  return {
    rule,
    start,
    until,
    exclusions,
    rolling,
    zone,
    isCadence: isCadence(rule),
    seek: patternOf(rule, start, lastWall),
  };
}
