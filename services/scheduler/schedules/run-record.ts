export const runStatuses = ["queued", "running", "succeeded", "refused", "failed", "skipped", "cancelled"] as const;
export type RunStatus = (typeof runStatuses)[number];

/** Only `schedule` is automatic, and only automatic runs touch the failure streak. */
export type Trigger = "schedule" | "manual" | "backfill" | "retry";

export type StepType = "step" | "loop" | "effect";

/** How far one step of a run has come. Its result is not shown to anybody. */
export interface RunStep {
  name: string;
  type: StepType;
  /** False for a loop that has pages left. */
  done: boolean;
  /** The pages that a loop has committed; 1 for any other step. */
  pages: number;
  saveTime: Date;
}

/** One row of a schedule's history. */
export interface RunRecord {
  id: string;
  workspaceId: string;
  scheduleId: string;
  kind: string;
  occurrenceTime: Date;
  localTime: string;
  /** The zone of `localTime`. */
  timeZone: string;
  /** The occurrences on either side, as its handler was given them. Null at the ends, and for a skipped range. */
  previousTime: Date | null;
  nextTime: Date | null;
  /** For a skipped row, the last occurrence of its range. */
  skippedThroughTime: Date | null;
  status: RunStatus;
  trigger: Trigger;
  /** False for a manual run, and for a retry of one. */
  isOccurrence: boolean;
  requestedBy: string;
  attempts: number;
  /** Of the first attempt. */
  startTime: Date | null;
  finishTime: Date | null;
  /** When a run that waits for a retry is due. */
  retryTime: Date | null;
  outcomeCode: string;
  outcomeMessage: string;
  /** The text of an unexpected error. Empty for a workspace's users. */
  errorDetail: string;
  /** The last 100 steps that it has saved, oldest first. */
  steps: RunStep[];
}

import { sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";

/** A record as JSON carries it: times are epoch milliseconds. */
export type Row<Record> = {
  [Field in keyof Record]: Record[Field] extends Date
    ? number
    : Date extends Record[Field]
      ? number | null
      : Record[Field] extends RunStep[]
        ? Row<RunStep>[]
        : Record[Field];
};

const steps = sql.fragment`(
  select coalesce(json_agg(json_build_object(
    'name', name, 'type', type, 'done', done, 'pages', pages, 'saveTime', tenure.ms(saved_at)) order by ordinal), '[]')
  from (select name, type, done, pages, saved_at, ordinal from tenure.steps
        where workspace_id = r.workspace_id and run_id = r.id and pages > 0 order by ordinal desc limit 100) step)`;

const commonColumns = sql.fragment`
  r.id, r.workspace_id as "workspaceId", r.schedule_id as "scheduleId", r.kind,
  tenure.ms(r.occurrence_at) as "occurrenceTime", r.local_time as "localTime", r.time_zone as "timeZone", r.trigger,
  coalesce(r.requested_by, '') as "requestedBy", r.attempts, tenure.ms(r.started_at) as "startTime",
  coalesce(r.outcome_code, '') as "outcomeCode", coalesce(r.outcome_message, '') as "outcomeMessage",
  coalesce(r.error_detail, '') as "errorDetail", tenure.ms(r.previous_at) as "previousTime",
  tenure.ms(r.next_at) as "nextTime", ${steps} as steps`;

/** The columns of `tenure.runs r` that make a `RunRecord`. */
export const finishedRunColumns = sql.fragment`
  ${commonColumns}, r.status, tenure.ms(r.finished_at) as "finishTime",
  tenure.ms(r.skipped_through) as "skippedThroughTime", null::float8 as "retryTime"`;

/** The same of `tenure.open_runs r`. A success shows at once, as its effects do; any other ending once it is judged. */
export const openRunColumns = sql.fragment`
  ${commonColumns},
  case when r.ending = 'succeeded' then 'succeeded'
       when r.phase in ('waiting', 'offered') or r.ending in ('unstarted', 'returned', 'skipped') then 'queued'
       else 'running' end as status,
  case when r.ending = 'succeeded' then tenure.ms(r.finished_at) end as "finishTime",
  null::float8 as "skippedThroughTime",
  case when r.phase = 'waiting' and r.attempts > 0 then tenure.ms(r.due_at) end as "retryTime"`;

export function toRunRecord(row: Row<RunRecord>, caller: Caller | undefined): RunRecord {
  return {
    ...row,
    isOccurrence: isOccurrence(row.id),
    occurrenceTime: new Date(row.occurrenceTime),
    previousTime: toDate(row.previousTime),
    nextTime: toDate(row.nextTime),
    skippedThroughTime: toDate(row.skippedThroughTime),
    startTime: toDate(row.startTime),
    finishTime: toDate(row.finishTime),
    retryTime: toDate(row.retryTime),
    steps: row.steps.map((step) => ({ ...step, saveTime: new Date(step.saveTime) })),
    errorDetail: caller?.type === "user" ? "" : row.errorDetail,
  };
}

export function toDate(time: number | null): Date | null {
  return time === null ? null : new Date(time);
}

/** The last 14 bits of a run's id are a serial, which is 0 except for manual runs. */
export function isOccurrence(runId: string): boolean {
  return Number.parseInt(runId.slice(-4), 16) % 16_384 === 0;
}
