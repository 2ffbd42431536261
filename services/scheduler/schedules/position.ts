import type { Occurrence } from "../recurrence/index.ts";
import type { ChangeEntry } from "./changes.ts";
import type { SkipCause, SkippedRange } from "./range.ts";
import type { Identity, PauseReason, Policies, ScheduleState } from "./schedule.ts";
import {
  dueTimeOf,
  type Jittered,
  lastDueBy,
  type Occurrences,
  occurrencesOf,
  previousTimeOf,
  type Timing,
} from "./timing.ts";

/** The next occurrence of a schedule. All null when it has none. */
export interface Upcoming {
  nextTime: number | null;
  nextLocalTime: string | null;
  dueTime: number | null;
}

/** What changes as a schedule runs, pauses and resumes. */
export interface Condition extends Upcoming {
  state: ScheduleState;
  pauseReason: PauseReason | null;
  /** Its workspace's people cannot undo the pause. */
  pauseLocked?: boolean;
  failureStreak: number;
  version: number;
  /** Its last run was passed over for a newer occurrence, so the next must not be. */
  superseded: boolean;
}

/** Where a schedule is in its timing: the part of its row that decides what runs when. */
export interface Position extends Identity, Timing, Policies, Condition {
  key: number;
}

/** A position that is not saved yet, with what must be recorded beside it. */
export interface NewPosition extends Position {
  skipped?: SkippedRange;
  /** Set when its version has just gone up. */
  change?: ChangeEntry;
}

/** How late an occurrence may be before it counts as missed. */
export const graceMs = 60_000;

export const nothingUpcoming: Upcoming = { nextTime: null, nextLocalTime: null, dueTime: null };

export function upcoming(schedule: Jittered, occurrences: Occurrences, next: Occurrence | undefined): Upcoming {
  if (next === undefined) return nothingUpcoming;
  return { nextTime: next.time, nextLocalTime: next.localTime, dueTime: dueTimeOf(schedule, occurrences, next.time) };
}

export function nextOccurrence({ nextTime, nextLocalTime }: Upcoming): Occurrence | undefined {
  return nextTime === null || nextLocalTime === null ? undefined : { time: nextTime, localTime: nextLocalTime };
}

/** The schedule enabled with `next` to come, or ended if there is none. A default that is withdrawn has none. */
export function continuingAt(
  schedule: NewPosition & { withdrawnTime?: number | null },
  occurrence: Occurrence | undefined,
): NewPosition {
  const next = schedule.withdrawnTime ? undefined : occurrence;
  const state = next === undefined ? "ended" : "enabled";
  return {
    ...schedule,
    ...upcoming(schedule, occurrencesOf(schedule), next),
    state,
    pauseReason: null,
    pauseLocked: false,
  };
}

/** What is overdue stays without a row, until the schedule's account is next brought up to date. */
export function paused(
  schedule: NewPosition,
  reason: PauseReason,
  now: number,
  cause: Omit<ChangeEntry, "action"> = {},
): NewPosition {
  return {
    ...schedule,
    ...nothingUpcoming,
    state: "paused",
    pauseReason: reason,
    pauseLocked: false,
    version: schedule.version + 1,
    // Nothing else would remember the occurrence that was due, once a rule that cannot be read has been replaced.
    skipped: reason === "invalid" ? dueRange(schedule, now) : undefined,
    // A catch-up goes on from this time, so no occurrence may lie between it and what is overdue.
    change: { ...cause, action: "paused", time: now },
  };
}

function dueRange(schedule: Position, now: number): SkippedRange | undefined {
  const first = nextOccurrence(schedule);
  if (first === undefined || first.time > now) return undefined;
  const cause: SkipCause = schedule.missedRuns === "all" ? "awaiting_resume" : "paused";
  return { first, throughTime: first.time, previousTime: null, cause, timeZone: schedule.timeZone, timing: schedule };
}

/** The overdue occurrences that the schedule's policy for missed runs passes over. */
export function missedRange(schedule: Position, occurrences: Occurrences, now: number): SkippedRange | undefined {
  const first = nextOccurrence(schedule);
  if (first === undefined || schedule.missedRuns === "all") return undefined;
  const through =
    schedule.missedRuns === "skip"
      ? lastDueBy(schedule, occurrences, now - graceMs - 1)
      : occurrences.previous(lastDueBy(schedule, occurrences, now)?.time ?? first.time);
  if (through === undefined || through.time < first.time) return undefined;
  const [previousTime, { timeZone }] = [previousTimeOf(schedule, occurrences, first.time), schedule];
  return { first, throughTime: through.time, previousTime, cause: "missed", timeZone, timing: schedule };
}

export function readableOccurrences(timing: Timing): Occurrences | undefined {
  try {
    return occurrencesOf(timing);
  } catch {
    return undefined;
  }
}
