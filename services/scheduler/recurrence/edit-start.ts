// What a move does to the first occurrences of a recurrence, when it takes them to before the start.

import { dayOfWall, formatWall } from "./calendar.ts";
import { haveSamePeriods, pairBeats, Periods } from "./periods.ts";
import { readRecurrence, type Recurrence } from "./recurrence.ts";
import { recounted } from "./resolve.ts";
import { timetableOf } from "./timetable.ts";

/**
 * The beats of the old recurrence's first period that are still to come at `now`, and whose counterparts are before the
 * edited one's start. None if the start has left that period, which is then left out on purpose.
 */
export function cutOffByStart(old: Recurrence, edited: Recurrence, now: number): { from: string; to: string }[] {
  const [before, after] = [new Periods(readRecurrence(old)), new Periods(readRecurrence(edited))];
  if (!haveSamePeriods(before, after)) return [];
  const span = after.spanOf(before.plan.start);
  if (after.plan.start > span[1]) return [];
  const timetable = timetableOf(old);
  return (pairBeats(before, after, span) ?? [])
    .filter(([from, to]) => from >= before.plan.start && to < after.plan.start)
    .map(([from, to]) => ({ from: formatWall(from), to: formatWall(to) }))
    .filter(({ from }) => timetable.instantOf(from) > now);
}

/** The edited recurrence, with its start brought forward to keep those that can still run. A start that the edit changes stays. */
export function keepingFirstPeriod(old: Recurrence, edited: Recurrence, now: number): Recurrence {
  const [before, after] = [readRecurrence(old), readRecurrence(edited)];
  if (dayOfWall(before.start) !== dayOfWall(after.start)) return edited;
  const timetable = timetableOf(edited);
  const first = cutOffByStart(old, edited, now).find(({ to }) => timetable.instantOf(to) > now);
  if (first === undefined) return edited;
  const kept = { ...edited, start: first.to };
  const plan = readRecurrence(kept);
  // The start's time of day is often the rule's, so a new one is a bound only within its own day.
  if (before.start !== after.start && dayOfWall(plan.start) === dayOfWall(after.start)) return edited;
  // A rule that takes the 31st from its start would take the 28th from a start in February.
  if (plan.rule.monthDays.join() !== after.rule.monthDays.join()) return edited;
  return { ...kept, lastTime: recounted(kept) };
}
