import type { RecurrenceFields, Warning } from "../recurrence/index.ts";
import type { RunRecord } from "./run-record.ts";

export const missedRunsPolicies = ["all", "latest", "skip"] as const;
export type MissedRuns = (typeof missedRunsPolicies)[number];

export const overlapPolicies = ["wait", "allow"] as const;
export type Overlap = (typeof overlapPolicies)[number];

export const scheduleStates = ["enabled", "paused", "ended"] as const;
export type ScheduleState = (typeof scheduleStates)[number];

export type PauseReason = "user" | "failures" | "access_lost" | "imported" | "source_deleted" | "invalid";

export const maxJitterSeconds = 86_400;

export type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
export type Payload = { [key: string]: Json };

export interface Identity {
  workspaceId: string;
  id: string;
  kind: string;
}

/** What decides, beside its timing, when a schedule's runs start. */
export interface Policies {
  missedRuns: MissedRuns;
  overlap: Overlap;
  jitterSeconds: number;
}

/** What a caller sets beside the timing. A field that is added here is stored, read, updated and duplicated. */
export interface Settings extends Policies {
  displayName: string;
  /** A JSON object of at most 64 KiB. */
  payload: Payload;
  /** The record of yours that the schedule is for. Empty for none. */
  recordId: string;
  /** Default: the caller. Naming anyone else takes the kind's manage permission. */
  owner: string;
  /** A person and a machine can have the same subject. Default: the caller's if the caller is the owner, or else `user`. */
  ownerType: "user" | "machine";
}

/** What the config can decide for a schedule, each as an update's mask names it. `recurrence` is the rule without its zone. */
export const followable = [
  "recurrence",
  "recurrence.time_zone",
  "payload",
  "missed_runs",
  "overlap",
  "jitter",
] as const;
export type Followable = (typeof followable)[number];

export const policyNames = [
  ["missedRuns", "missed_runs"],
  ["overlap", "overlap"],
  ["jitterSeconds", "jitter"],
] as const satisfies [keyof Policies, Followable][];

/** Which of those a field of the change log is part of. */
export function followedAs(name: string): string {
  return name !== "recurrence.time_zone" && name.startsWith("recurrence.") ? "recurrence" : name;
}

export function overriddenIn({ follows }: { follows?: readonly Followable[] | null }): Followable[] {
  return followable.filter((field) => !follows?.includes(field));
}

/** How the schedule that a kind's `everyWorkspace` or `global` gives stands to that declaration. */
export interface Declared {
  /** What somebody has set, and a deploy leaves alone. A reset empties it. */
  overridden: Followable[];
  /** False: the workspace's people cannot edit, reset, pause or backfill it. */
  editable: boolean;
  /** The workspace is outside `where`, or the declaration has been removed. It is then ended or paused, and its time is skipped. */
  withdrawn: boolean;
}

export interface Schedule extends Identity, Settings {
  /** Exactly one of `recurrence` and `onceAt` is set. */
  recurrence: RecurrenceFields | null;
  onceAt: Date | null;
  state: ScheduleState;
  pauseReason: PauseReason | null;
  /** Its workspace's people cannot resume, run, copy or delete it. */
  pauseLocked: boolean;
  /** Undefined unless the config declares this schedule. */
  declared?: Declared;
  /** The next occurrence, before jitter. Null unless enabled. */
  nextRunTime: Date | null;
  failureStreak: number;
  /** Changed by edits, pauses and resumes; not by runs. */
  version: number;
  /** The finished run with the latest occurrence. */
  lastOutcome: RunRecord | null;
  /** Kept after a resume. `runId` is the run that caused it, or empty. */
  lastPause: { reason: PauseReason; runId: string; time: Date } | null;
  createTime: Date;
  updateTime: Date;
  /** From a create or an update: the preview's, and the edit's own. Empty from any other function. */
  warnings: Warning[];
}
