// What the console calls things.

import { Code, ConnectError } from "@connectrpc/connect";
import { errorDetail, MissedRuns, Overlap, PauseReason, RunStatus, RunTrigger } from "tenure/client";

export type Tone = "good" | "bad" | "warning" | "busy" | "quiet";

const statusWords: Partial<Record<RunStatus, [word: string, tone: Tone]>> = {
  [RunStatus.QUEUED]: ["Queued", "busy"],
  [RunStatus.RUNNING]: ["Running", "busy"],
  [RunStatus.SUCCEEDED]: ["Succeeded", "good"],
  [RunStatus.REFUSED]: ["Refused", "warning"],
  [RunStatus.FAILED]: ["Failed", "bad"],
  [RunStatus.SKIPPED]: ["Skipped", "quiet"],
  [RunStatus.CANCELLED]: ["Cancelled", "quiet"],
};

export function statusInWords(status: RunStatus): [word: string, tone: Tone] {
  return statusWords[status] ?? ["Unknown", "quiet"];
}

const triggerWords: Partial<Record<RunTrigger, string>> = {
  [RunTrigger.SCHEDULE]: "Automatic",
  [RunTrigger.MANUAL]: "Run by hand",
  [RunTrigger.BACKFILL]: "Backfill",
  [RunTrigger.RETRY]: "Retried by hand",
};

export function triggerInWords(trigger: RunTrigger): string {
  return triggerWords[trigger] ?? "";
}

const pauseWords: Partial<Record<PauseReason, string>> = {
  [PauseReason.USER]: "Paused by hand",
  [PauseReason.FAILURES]: "Paused by failures",
  [PauseReason.ACCESS_LOST]: "Access lost",
  [PauseReason.IMPORTED]: "Paused as imported",
  [PauseReason.SOURCE_DELETED]: "Source deleted",
  [PauseReason.INVALID]: "Rule unreadable",
};

export function pauseInWords(reason: PauseReason): string {
  return pauseWords[reason] ?? "Paused";
}

export const missedRunsWords: Partial<Record<MissedRuns, string>> = {
  [MissedRuns.ALL]: "Run each, in order",
  [MissedRuns.LATEST]: "Run only the latest",
  [MissedRuns.SKIP]: "Skip them",
};

export const overlapWords: Partial<Record<Overlap, string>> = {
  [Overlap.WAIT]: "One run at a time",
  [Overlap.ALLOW]: "Runs may overlap",
};

/** A schedule has such a kind in the database that its workspace has left, where nothing can be done to it. */
export function isMoved(kind: string | undefined): boolean {
  return kind?.startsWith("moved:") ?? false;
}

const numbers = new Intl.NumberFormat("en-GB");

export function number(value: number): string {
  return numbers.format(value);
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** In its one largest unit, as "340 ms" or "2.5 h". */
export function duration(seconds: number): string {
  if (seconds < 0.9995) return seconds === 0 ? "0 s" : `${Math.round(seconds * 1000)} ms`;
  const [size, unit] =
    seconds < 60 ? [1, "s"] : seconds < 3600 ? [60, "min"] : seconds < 172_800 ? [3600, "h"] : [86_400, "d"];
  const amount = seconds / size;
  return `${number(Number(amount.toFixed(amount < 10 ? 1 : 0)))} ${unit}`;
}

/** True if no answer came from the scheduler, so that what was asked may or may not have been done. */
export function isUnanswered(error: unknown): boolean {
  const { code } = ConnectError.from(error);
  return errorDetail(error) === undefined && [Code.Unknown, Code.Unavailable, Code.DeadlineExceeded].includes(code);
}

/** The fields of requests, as the dialogs name them. */
const fieldWords = new Map([
  ["start_time", "“From”"],
  ["end_time", "“Through”"],
  ["last_run_time", "The old one’s last run"],
  ["once_at", "The time"],
  ["display_name", "The name"],
  ["recurrence", "The rule"],
  ["recurrence.rrule", "The rule"],
  ["recurrence.cron", "The rule"],
]);

function fieldInWords(path: string): string {
  const name = path.replace(/^(schedule|filter)\./, "");
  return fieldWords.get(name) ?? `The ${name.replace(/^recurrence\./, "").replace(/[._]/g, " ")}`;
}

/** For the reasons whose message tells a program what to send. */
const reasonWords = new Map([
  ["timing_changed", "Its timing was changed within this range, so earlier runs were at other times."],
  ["kind_changed", "This kind has changed since you opened this, so it was not released. Close this to see how."],
]);

/** An error as a sentence. */
export function explain(error: unknown): string {
  if (isUnanswered(error)) return "The scheduler did not answer.";
  const { reason = "", field } = errorDetail(error) ?? {};
  const message = reasonWords.get(reason) ?? ConnectError.from(error).rawMessage.replace(/\.?$/, ".");
  if (!field || !message.startsWith(`${field}: `)) return message;
  const cause = message.slice(field.length + 2).replace(/\b[a-z]+_[a-z_]+\b/g, (name) => fieldWords.get(name) ?? name);
  return `${fieldInWords(field)}${/^(is|has|must|cannot) /.test(cause) ? "" : ":"} ${cause}`;
}
