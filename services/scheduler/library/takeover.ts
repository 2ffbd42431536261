// A schedule that takes over from another owes what came after that one's last run. A wrong last run bills a period twice
// or starts thousands of runs, so one that is open to doubt is refused until the caller says what is meant.

import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { localTimeOf, type Occurrence, type Warning } from "../recurrence/index.ts";
import { Account } from "../schedules/account.ts";
import { continuingAt, nextOccurrence, readableOccurrences } from "../schedules/position.ts";
import { retime } from "../schedules/retiming.ts";
import type { Draft, StoredSchedule } from "../schedules/rows.ts";
import { type Occurrences, occurrencesOf, type Timing, timingIn } from "../schedules/timing.ts";

const day = 86_400_000;
/** How long before its time a timer may fire, or a clock that is behind may stamp the run. */
const maxEarly = 5000;
const maxBacklogAge = 7 * day;
const maxBacklogRuns = 1000;

type TakingOver = Timing & Pick<StoredSchedule, "missedRuns" | "prunedThroughTime">;

/** `catchUp` is the caller's word that a long backlog is meant. */
export function requireTakeover(
  schedule: TakingOver,
  lastRunTime: number,
  { now, catchUp }: { now: number; catchUp?: boolean },
): void {
  const unclear = unclearRun(schedule, lastRunTime, now);
  if (unclear !== undefined) throw lastRunUnclear(lastRunTime, unclear);
  if (catchUp || schedule.missedRuns !== "all") return;
  requireShortBacklog(schedule, Math.max(lastRunTime, schedule.prunedThroughTime ?? 0), now);
}

/** An occurrence that a last run may or may not have been, and a last run that says each beyond doubt. */
interface UnclearRun {
  time: number;
  ran: number;
  owed: number;
}

export function unclearRun(timing: Timing, lastRunTime: number, now: number): UnclearRun | undefined {
  const occurrences = occurrencesOf(timing);
  const first = occurrences.next(lastRunTime);
  if (first === undefined) return undefined;
  const previous = occurrences.previous(first.time)?.time;
  const owed = previous ?? Math.max(first.time - day, 0);
  const isEarly = first.time <= now && first.time - lastRunTime <= Math.min(maxEarly, (first.time - owed) / 20);
  let ran = isEarly ? first.time : undefined;
  // Linux cron runs all that a clock change passes over at the moment of the change. Here they run up to an hour later.
  for (let each: Occurrence | undefined = first; each && wasMoved(each, timing, lastRunTime + maxEarly); ) {
    ran = each.time;
    each = occurrences.next(ran);
  }
  return ran === undefined ? undefined : { time: first.time, ran, owed };
}

/** True if clocks had gone forward over an occurrence's own time by `by`, and so moved it to a later one. */
function wasMoved({ time, localTime }: Occurrence, { timeZone }: Timing, by: number): boolean {
  if (time - by > day) return false;
  const shown = localTimeOf(time, timeZone);
  // A roll changes the date, so only the time of day tells.
  return !shown.endsWith(localTime.slice(10)) && localTimeOf(by, timeZone) > shown.slice(0, 10) + localTime.slice(10);
}

/** The last run of a schedule that came before. Its local time is null if it had no row. */
export interface LastRun {
  time: number;
  localTime: string | null;
  timing: Timing;
}

type Warned<Row> = Row & { warnings: Warning[] };

/** A schedule as it goes on from another: as if that had been edited to its timing just after its last run. */
export function goingOnFrom<Row extends Draft>(
  schedule: Warned<Row>,
  { time, localTime, timing }: LastRun,
): Warned<Row> {
  // Its last run may have been made before its own time, so it is read as a rule that has been replaced.
  const ended = { key: 0, state: "ended", pauseReason: null, prunedThroughTime: time, replacedTime: time } as const;
  const old = { ...schedule, ...timing, ...ended };
  const ran = { throughTime: time, previousTime: null, timeZone: timing.timeZone, timing, fate: "run" as const };
  const account = new Account(old, localTime === null ? [] : [{ ...ran, first: { time, localTime } }], time);
  const edit = { timing: { ...timingIn(schedule), carryover: null }, earlier: [], skipOverdue: true };
  const { warnings } = retime(account, { ...edit, currentPeriod: "skip" });
  const covered = [...(schedule.carryover?.covered ?? []), ...(account.close(Infinity).carryover?.covered ?? [])];

  const prunedThroughTime = Math.max(time, schedule.prunedThroughTime ?? 0);
  // It may go on from two: a deleted schedule, and the old scheduler of its import.
  const previousTime = Math.max(time, schedule.carryover?.previousTime ?? 0);
  const goingOn = { ...schedule, prunedThroughTime, carryover: { previousTime, untilTime: previousTime, covered } };
  const first = nextOccurrence(schedule);
  // A single time runs again, as it does when it is moved, unless it is the very one that ran.
  const once = schedule.onceTime === time ? undefined : first;
  const next = schedule.onceTime === null ? first && occurrencesOf(goingOn).next(Math.max(first.time - 1, time)) : once;
  return {
    ...goingOn,
    ...(schedule.state === "enabled" && continuingAt({ ...goingOn, key: 0 }, next)),
    warnings: [...warnings.filter(({ code }) => code === "period_already_run"), ...schedule.warnings],
  };
}

/** A rule that can have made no run after `untilTime`, if it has one. */
type PastRule = Timing & { untilTime?: number };

/** The original of a restored schedule had left a rule that was replaced before the wait began. It knows of no later edit. */
export function rulesOfOriginal(
  { lastPauseTime }: Pick<StoredSchedule, "lastPauseTime">,
  earlier: readonly (Timing & { replacedTime: number })[],
): PastRule[] {
  return earlier.map((rule) =>
    rule.replacedTime < (lastPauseTime ?? 0) ? { ...rule, untilTime: rule.replacedTime } : rule,
  );
}

/**
 * The rule of an import may have been changed while it waited, to correct it or because the customer wants another day. The
 * old scheduler's last run was by whichever of its rules has the latest occurrence by then. Only the time that was `given` is open
 * to doubt, and not a later one that the schedule has accounted for.
 */
export function afterRuleChanges<Row extends Draft>(
  schedule: Warned<Row>,
  earlier: readonly PastRule[],
  now: number,
  given?: number,
): Warned<Row> {
  const lastRunTime = schedule.prunedThroughTime;
  if (lastRunTime === null || schedule.onceTime !== null || earlier.length === 0) return schedule;
  const claimed = given ?? lastRunTime;
  for (const rule of isOnOccurrence(schedule, claimed) ? [] : earlier) {
    if (claimed >= (rule.untilTime ?? Infinity)) continue;
    const unclear = readableOccurrences(rule) && unclearRun({ ...rule, carryover: null }, claimed, now);
    if (unclear) throw lastRunUnclear(claimed, unclear);
  }
  const last = lastRunAmong([schedule, ...earlier], lastRunTime);
  return last ? goingOnFrom(schedule, last) : schedule;
}

/** The latest occurrence by a time of any of these rules, which are newest first. If several have it, it is the oldest's. */
export function lastRunAmong(rules: readonly PastRule[], time: number): LastRun | undefined {
  const runs = rules.toReversed().flatMap((rule) => {
    const timing = { ...timingIn(rule), carryover: null };
    const through = Math.min(time, rule.untilTime ?? Infinity);
    const last = timing.onceTime === null ? readableOccurrences(timing)?.previous(through + 1) : undefined;
    return last ? [{ ...last, timing }] : [];
  });
  return runs.sort((one, other) => other.time - one.time)[0];
}

/** Refuses, as an edit would, a new rule for a waiting import that doubles or empties the current period. */
export function requireNoChoice(waiting: StoredSchedule, timing: Timing, now: number): void {
  retime(new Account(waiting, [], now), {
    timing: { ...timingIn(timing), carryover: null },
    earlier: [],
    skipOverdue: false,
  });
}

function isOnOccurrence(timing: Timing, time: number): boolean {
  return occurrencesOf(timing).previous(time + 1)?.time === time;
}

export function lastRunUnclear(lastRunTime: number, { time, ran, owed }: UnclearRun): TenureError {
  const message = `last_run_time: ${iso(lastRunTime)} is just before the occurrence of ${iso(time)}, and may be its run. If that has run, give ${iso(ran)}; if not, give ${iso(owed)}`;
  return new TenureError("failed_precondition", "last_run_unclear", message, { field: "last_run_time" });
}

/**
 * The occurrence before the one that the old scheduler would run next, if there is one. A next run that is no occurrence
 * shows that the rule is read differently here.
 */
export function runBefore(timing: Timing, nextRunTime: number, now: number): number | undefined {
  const occurrences = occurrencesOf(timing);
  const [before, found] = [occurrences.previous(nextRunTime)?.time, occurrences.next(nextRunTime - 1)?.time];
  if (found !== nextRunTime) {
    const near = [before, found].flatMap((time) => (time === undefined ? [] : [iso(time)])).join(" and ") || "none";
    const cause = `${iso(nextRunTime)} is not an occurrence (nearest: ${near}); check the zone and the dialect`;
    throw invalidArgument("next_run_at", cause);
  }
  if (before === undefined || before <= now + maxEarly) return before;
  const cause = `passes over ${iso(before)}, which is still to come; check its offset, or give a start`;
  throw invalidArgument("next_run_at", cause);
}

/** A working scheduler leaves little owed. More than that is a null that was saved as 1970, or a schedule that was off. */
export function requireShortBacklog(timing: Timing, lastRunTime: number, now: number): void {
  const occurrences = occurrencesOf(timing);
  const oldest = occurrences.next(lastRunTime)?.time ?? now;
  const count = countOwed(occurrences, lastRunTime, now, maxBacklogRuns + 1);
  if (now - oldest <= maxBacklogAge && count <= maxBacklogRuns) return;
  const runs = count > maxBacklogRuns ? "over 1,000 runs" : count === 1 ? "1 run" : `${count} runs`;
  const message = `last_run_time: leaves ${runs} owed, from ${iso(oldest)} on. Check it, and then confirm with catch_up, or set missed_runs to latest or skip`;
  throw new TenureError("failed_precondition", "backlog_unconfirmed", message, { field: "last_run_time" });
}

/** How many occurrences lie after the last run and by now, up to `limit`. */
export function countOwed(occurrences: Occurrences, lastRunTime: number, now: number, limit: number): number {
  let count = 0;
  for (let each = occurrences.next(lastRunTime); each && each.time <= now && count < limit; count++) {
    each = occurrences.next(each.time);
  }
  return count;
}

function iso(time: number): string {
  return new Date(time).toISOString().replace(".000Z", "Z");
}
