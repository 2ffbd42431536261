import type { Occurrence } from "../recurrence/index.ts";
import { graceMs, missedRange, nextOccurrence, type Position, type Upcoming, upcoming } from "../schedules/position.ts";
import type { SkippedRange } from "../schedules/range.ts";
import { type Occurrences, previousTimeOf } from "../schedules/timing.ts";

/** What waits for a run is released when the run is settled. This is for a run that was deleted instead. */
const lookAgainMs = 30_000;
/** For what waits for a row that somebody else has locked. */
export const lockedMs = 250;

export interface OpenRun {
  id: string;
  /** False once it has been offered. */
  waiting: boolean;
  watched: boolean;
  occurrenceTime: number;
  dueTime: number;
}

export interface NewRun extends Occurrence {
  previousTime: number | null;
  dueTime: number;
  /** If it has not started by then, it is skipped. */
  staleTime: number | null;
  /** Its schedule must hear of its success. */
  watched: boolean;
}

/** What a claim does for one schedule: at most one run is offered, be it new or one that was waiting. */
export interface Plan extends Upcoming {
  run?: NewRun;
  offer?: string;
  skipped?: SkippedRange;
  claimTime: number | null;
}

/**
 * `occurrences` is needed only if the schedule has a next occurrence. `open` is oldest first. The time that it has spent
 * in line, `waitedMs`, makes no occurrence a missed one.
 */
export function planClaim(
  schedule: Position,
  occurrences: Occurrences | undefined,
  open: readonly OpenRun[],
  now: number,
  waitedMs = 0,
): Plan {
  const { nextTime, nextLocalTime, dueTime } = schedule;
  const unchanged = { nextTime, nextLocalTime, dueTime };
  const waits = schedule.overlap === "wait";
  const live = open.filter((run) => !run.waiting);
  if (waits && live.length > 0) {
    // A run that could not be marked as watched will not release the schedule.
    return { ...unchanged, claimTime: now + (live.every((run) => run.watched) ? lookAgainMs : lockedMs) };
  }

  const waiting = open.filter((run) => run.waiting);
  const queued = waits ? waiting[0] : waiting.find((run) => run.dueTime <= now);
  const isDue = dueTime !== null && dueTime <= now;
  const queuedGoesFirst = queued !== undefined && (!isDue || queued.occurrenceTime <= (nextTime ?? Infinity));
  if (queuedGoesFirst && queued.dueTime > now) return { ...unchanged, claimTime: queued.dueTime };

  const plan: Omit<Plan, "claimTime"> = queuedGoesFirst
    ? { ...unchanged, offer: queued.id }
    : isDue && occurrences !== undefined
      ? takeOccurrence(schedule, occurrences, open.length > 0, now, waitedMs)
      : unchanged;
  if (waits && (plan.offer !== undefined || plan.run?.watched)) return { ...plan, claimTime: now + lookAgainMs };
  const others = waiting.filter(({ id }) => id !== plan.offer).map((run) => run.dueTime);
  const earliest = Math.min(plan.dueTime ?? Infinity, ...others);
  return { ...plan, claimTime: earliest === Infinity ? null : Math.max(earliest, now) };
}

function takeOccurrence(
  schedule: Position,
  occurrences: Occurrences,
  hasOpenRuns: boolean,
  now: number,
  waitedMs: number,
): Omit<Plan, "claimTime"> {
  const skipped = missedRange(schedule, occurrences, now - waitedMs);
  const current = skipped ? upcoming(schedule, occurrences, occurrences.next(skipped.throughTime)) : schedule;
  const occurrence = nextOccurrence(current);
  const { nextTime, nextLocalTime, dueTime } = current;
  if (occurrence === undefined || dueTime === null || dueTime > now)
    return { nextTime, nextLocalTime, dueTime, skipped };

  const after = upcoming(schedule, occurrences, occurrences.next(occurrence.time));
  const watched = schedule.failureStreak > 0 || hasOpenRuns || (after.dueTime !== null && after.dueTime <= now);
  const previousTime = previousTimeOf(schedule, occurrences, occurrence.time);
  const staleTime = staleTimeOf(schedule, dueTime + waitedMs, after.dueTime, now);
  return {
    ...after,
    skipped,
    run: { time: occurrence.time, localTime: occurrence.localTime, previousTime, dueTime, staleTime, watched },
  };
}

function staleTimeOf(schedule: Position, dueTime: number, nextDueTime: number | null, now: number): number | null {
  if (schedule.missedRuns === "skip") return dueTime + graceMs;
  // Never two in a row, or a queue that is slower than the rule would run nothing at all.
  if (schedule.missedRuns === "latest" && nextDueTime !== null && !schedule.superseded)
    return Math.max(nextDueTime, now + graceMs);
  return null;
}
