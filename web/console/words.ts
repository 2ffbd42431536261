// What the console calls things.

import { Code, ConnectError } from "@connectrpc/connect";
import { errorDetail, MissedRuns, Overlap, PauseReason, type Run, RunStatus, RunTrigger } from "tenure/client";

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

export function threwAfterCommit({ outcomeCode }: Pick<Run, "outcomeCode">): boolean {
  return outcomeCode === "threw_after_commit";
}

/** Its status, unless that alone would mislead. */
export function runInWords(run: Pick<Run, "status" | "outcomeCode">): [word: string, tone: Tone] {
  if (run.outcomeCode === "awaiting_resume") return ["Waits for the resume", "busy"];
  return threwAfterCommit(run) ? ["Threw after commit", "warning"] : statusInWords(run.status);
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

/** What stands for a workspace's id in a schedule that belongs to none, and in its runs. */
export function isGlobal(workspaceId: string): boolean {
  return workspaceId === "(global)";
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

/**
 * By reason: what was refused, and the way on. The scheduler's own messages tell a program what to send. `{said}` is that
 * message, where people can read it, and `{0}` is the first time in it.
 */
const refusalWords = new Map(
  Object.entries({
    backlog_unconfirmed:
      "That leaves a long backlog, from {0} on. Check the time. If it is right, choose to run everything, or nothing.",
    broker_refused: "{said} Have the limits and permissions of NATS checked, and try again.",
    conflict: "Something else is changing this right now, so nothing was done. Try again.",
    count_changed: "More is missing than was counted, so nothing was queued. Count again.",
    count_end_moves: "This change would alter which run is the last. Change the number of runs too, or end on a date.",
    database_unavailable: "The scheduler cannot reach its database. Try again when that is back.",
    history_pruned: "Its history is kept only from {0}, and what came before may have run. Begin there or later.",
    invalid_payload: "{said} Correct it under Edit, in “Policies and payload”.",
    kind_changed: "This kind has changed since you opened this, so it was not released. Close this to see how.",
    last_run_time_needed:
      "Occurrences have come since {0}, and the old schedule may have run them. Say when it last ran.",
    last_run_unclear: "That may or may not have been the run of {1}. If that has run, give {2}. If not, give {3}.",
    legacy_schedule_enabled:
      "It is still paused as imported. Turn the old schedule off, and resume this one from its own page.",
    managed_kind: "This schedule belongs to a module, and only that module can do this.",
    missing_permission: "{said} Sign in as an operator who may do this.",
    no_default: "The config no longer declares this schedule, so there is no default to go back to.",
    pause_seconded:
      "Somebody else has asked for this pause too. Ask them, and then resume it from its own page or its module.",
    request_too_costly:
      "That is too much to work out at once. Choose a shorter range, a narrower filter or a simpler rule.",
    request_too_large: "That is too large to send. Shorten the payload.",
    resume_refused: "Its kind does not allow it to be resumed now: {said} Put that right, and try again.",
    schedule_not_found: "{said} It may have been deleted.",
    source_deleted: "The record that this schedule was for has been deleted, so it cannot run again.",
    stale_version: "The schedule has just changed again, so nothing was saved. Try again.",
    timing_changed: "Its timing was changed at {0}, so earlier runs were at other times. Begin there, or reach back.",
    too_many_overdue:
      "Too many occurrences are overdue to queue them all. Skip them, or let its queued runs finish first.",
    too_many_queued: "This schedule has as many runs queued as it may. Wait for some to finish, or cancel some.",
    unknown_kind: "The scheduler’s config has no such kind. Deploy one that has it, or rename the kind.",
    workspace_moved: "The workspace has been moved to another database, or is being. Use that database’s console.",
    workspace_unavailable: "{said} Try again when it is active and enabled.",
    workspace_unreadable: "The scheduler could not read the workspace’s record. Try again; its log has the cause.",
  }),
);

/** The message with its field's name, and those of others, as a dialog has them. */
function withFieldWords(message: string, field: string): string {
  if (!field || !message.startsWith(`${field}: `)) return message;
  const cause = message.slice(field.length + 2).replace(/\b[a-z]+_[a-z_]+\b/g, (name) => fieldWords.get(name) ?? name);
  return `${fieldInWords(field)}${/^(is|has|must|cannot) /.test(cause) ? "" : ":"} ${cause}`;
}

/** A refusal in sentences. An action on many things gives one for each thing that it left. */
export function explainLeft({
  reason = "",
  cause,
  field = "",
}: {
  reason?: string;
  cause: string;
  field?: string;
}): string {
  if (reason === "invalid_rule" && !field) return "Its stored rule cannot be read. Repair it with Edit first.";
  const said = withFieldWords(
    cause.replace(/[.?!]?$/, (stop) => stop || "."),
    field,
  );
  const times = cause.split(isoTime).filter((_, index) => index % 2 === 1);
  const words = refusalWords.get(reason) ?? "{said}";
  return words.replace(/\{(said|\d)\}/g, (_, name: string) => (name === "said" ? said : (times[Number(name)] ?? "")));
}

/** As the scheduler writes one in a message. */
export const isoTime = /(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z)/;

/** An error in sentences. */
export function explain(error: unknown): string {
  const { code, rawMessage } = ConnectError.from(error);
  if (isUnanswered(error)) return "The scheduler did not answer.";
  if (code === Code.Internal) return "Something went wrong in the scheduler. Try again; its log has the cause.";
  return explainLeft({ ...errorDetail(error), cause: rawMessage });
}
