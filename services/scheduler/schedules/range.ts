// Occurrences that follow one another, as a skipped row holds them. A range keeps the timing that gave them, so it can be
// split or run after any edit.

import { type LocalSpan, localTimeOf, type Occurrence, periodsAround } from "../recurrence/index.ts";
import { type Occurrences, occurrencesOf, recurrenceOf, type Timing } from "./timing.ts";

/** Both ends are included. */
export interface Range {
  first: Occurrence;
  throughTime: number;
  /** Where its span begins. Null if it had no occurrence before it. */
  previousTime: number | null;
  timeZone: string;
  /** It gives the occurrences between the ends. */
  timing: Timing;
}

export const skipMessages = {
  missed: "Passed over by the schedule's policy for missed runs",
  paused: "Passed over because the schedule was paused",
  awaiting_resume: "It was due before the pause, and runs when the schedule is resumed",
  retimed: "Passed over when the schedule's timing was changed",
  suspended: "Passed over because the workspace was suspended",
  withdrawn: "Passed over because the kind's default schedule did not apply",
  deleted: "Passed over between the deletion of this schedule and its being saved again",
};

export type SkipCause = keyof typeof skipMessages;
export const skipCauses = Object.keys(skipMessages) as SkipCause[];

export interface SkippedRange extends Range {
  cause: SkipCause;
}

/** The first `limit` occurrences of a range, or of those that it has in a stretch of local time. */
export function occurrencesIn(range: Range, span: LocalSpan | undefined, limit: number): Occurrence[] {
  if (range.first.time === range.throughTime) return [range.first];
  const occurrences = occurrencesOf(range.timing);
  const isLater = span !== undefined && span.first > range.first.localTime;
  const list: Occurrence[] = [];
  let each = isLater ? nextIn(range, occurrences, occurrences.instantOf(span.first) - 1) : range.first;
  for (; each !== undefined && list.length < limit; each = nextIn(range, occurrences, each.time)) {
    if (span !== undefined && each.localTime > span.last) break;
    if (span === undefined || each.localTime >= span.first) list.push(each);
  }
  return list;
}

/** True if one of its occurrences is at this very time. */
export function hasInstant(range: Range, time: number): boolean {
  if (time < range.first.time || time > range.throughTime) return false;
  return time === range.first.time || nextIn(range, occurrencesOf(range.timing), time - 1)?.time === time;
}

/** The ends are the row's own, whatever the timing says of them. */
function nextIn(
  { first, throughTime, timeZone }: Range,
  occurrences: Occurrences,
  time: number,
): Occurrence | undefined {
  if (time < first.time) return first;
  if (time >= throughTime) return undefined;
  const next = occurrences.next(time);
  return next && next.time <= throughTime ? next : { time: throughTime, localTime: localTimeOf(throughTime, timeZone) };
}

/** The occurrences through a time, and those after it. The range must have both. */
export function splitRange(range: Range, time: number): [Range, Range] {
  const occurrences = occurrencesOf(range.timing);
  const throughTime = Math.max(occurrences.previous(time + 1)?.time ?? 0, range.first.time);
  const first = nextIn(range, occurrences, time) as Occurrence;
  return [
    { ...range, throughTime },
    { ...range, first, previousTime: throughTime },
  ];
}

/**
 * For a row that was stored without its timing: the present one. If that has changed since, the periods of the row's ends are
 * left out of it, since the ends stand for those.
 */
export function assumedTiming({ first, throughTime, timeZone }: Omit<Range, "timing">, present: Timing): Timing {
  const [recurrence, occurrences] = [recurrenceOf(present), occurrencesOf(present)];
  if (recurrence === undefined) return present;
  const covered = [first, { time: throughTime, localTime: localTimeOf(throughTime, timeZone) }]
    .filter(({ time }) => occurrences.next(time - 1)?.time !== time)
    .map(({ localTime }): [string, string] => {
      const [period, day] = periodsAround(recurrence)(localTime);
      const { first, last } = period.beats.length === 1 ? period : day;
      return [first, last];
    });
  return { ...present, carryover: { previousTime: 0, untilTime: 0, covered } };
}
