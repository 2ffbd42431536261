import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { compute } from "../../../libs/shared/processor.ts";
import { Effort } from "../recurrence/index.ts";
import type { ScheduleChange } from "../schedules/changes.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { type Backfilled, type BackfillRequest, backfillSchedule } from "./backfill.ts";
import {
  declaredKind,
  type LibraryContext,
  readClock,
  type ScheduleScope,
  type Scope,
  workspaceOf,
} from "./context.ts";
import { type BatchRequest, createSchedule, createSchedules } from "./create.ts";
import { deleteSchedule } from "./delete.ts";
import { type DuplicateRequest, duplicateSchedule } from "./duplicate.ts";
import { listChanges, type ListChangesRequest, listRuns, type ListRunsRequest } from "./history.ts";
import type { NewSchedule, Noted } from "./input.ts";
import { type RetryRequest, retryRun, type TriggerRequest, triggerSchedule } from "./manual-runs.ts";
import { markSourceDeleted, pauseSchedule, type SourceRequest } from "./pause.ts";
import { type EditPreview, previewEdit, type PreviewRequest, previewRule } from "./preview.ts";
import { getSchedule, type ListRequest, listSchedules } from "./read.ts";
import { resetSchedule } from "./reset.ts";
import { type Resumed, type ResumeRequest, resumeSchedule } from "./resume.ts";
import { type UpdateRequest, updateSchedule } from "./update.ts";

/**
 * Every operation on schedules, each in the caller's own transaction: slonik, pg, or any object with
 * `query(text, params)`. A refusal is a `TenureError`; it has changed nothing, and leaves the transaction usable.
 */
export interface Schedules {
  preview(
    db: Queryable,
    request: Scope & PreviewRequest & { kind?: string; scheduleId?: string },
  ): Promise<EditPreview>;
  create(tx: Queryable, request: Scope & NewSchedule): Promise<Schedule>;
  /** At most 1,000; all or none. */
  batchCreate(tx: Queryable, request: BatchRequest): Promise<Schedule[]>;
  get(db: Queryable, request: ScheduleScope): Promise<Schedule>;
  list(db: Queryable, request: ListRequest): Promise<{ schedules: Schedule[]; nextPageToken: string }>;
  update(tx: Queryable, request: UpdateRequest): Promise<Schedule>;
  /** Takes a kind's default schedule back to what the config declares. */
  reset(tx: Queryable, request: ScheduleScope & Noted): Promise<Schedule>;
  pause(tx: Queryable, request: ScheduleScope & Noted & { locked?: boolean }): Promise<Schedule>;
  resume(tx: Queryable, request: ResumeRequest): Promise<Resumed>;
  duplicate(tx: Queryable, request: DuplicateRequest): Promise<Schedule>;
  delete(tx: Queryable, request: ScheduleScope): Promise<Schedule>;
  /** Pauses for good every schedule of a kind that is for this record, and returns their ids. */
  markSourceDeleted(tx: Queryable, request: SourceRequest): Promise<string[]>;
  trigger(tx: Queryable, request: TriggerRequest): Promise<RunRecord>;
  retryRun(tx: Queryable, request: RetryRequest): Promise<RunRecord>;
  backfill(tx: Queryable, request: BackfillRequest): Promise<Backfilled>;
  listRuns(db: Queryable, request: ListRunsRequest): Promise<{ runs: RunRecord[]; nextPageToken: string }>;
  listChanges(
    db: Queryable,
    request: ListChangesRequest,
  ): Promise<{ changes: ScheduleChange[]; nextPageToken: string }>;
}

export function createLibrary(context: LibraryContext): Schedules {
  return {
    async preview(db, request) {
      const workspace = await workspaceOf(context, db, request);
      const { id, timeZone } = workspace;
      const { now } = await readClock(db);
      const defaults = { timeZone, now, calendars: context.calendars };
      const { scheduleId } = request;
      if (scheduleId) return previewEdit(context, db, workspace, { ...request, scheduleId }, defaults);
      const kind = request.kind ? declaredKind(context, request.kind) : undefined;
      return compute(id, () => new Effort().on(() => previewRule(request, defaults, kind)));
    },
    create: (tx, request) => createSchedule(context, tx, request),
    batchCreate: (tx, request) => createSchedules(context, tx, request),
    get: (db, request) => getSchedule(context, db, request),
    list: (db, request) => listSchedules(context, db, request),
    update: (tx, request) => updateSchedule(context, tx, request),
    reset: (tx, request) => resetSchedule(context, tx, request),
    pause: (tx, request) => pauseSchedule(context, tx, request),
    resume: (tx, request) => resumeSchedule(context, tx, request),
    duplicate: (tx, request) => duplicateSchedule(context, tx, request),
    delete: (tx, request) => deleteSchedule(context, tx, request),
    markSourceDeleted: (tx, request) => markSourceDeleted(context, tx, request),
    trigger: (tx, request) => triggerSchedule(context, tx, request),
    retryRun: (tx, request) => retryRun(context, tx, request),
    backfill: (tx, request) => backfillSchedule(context, tx, request),
    listRuns: (db, request) => listRuns(context, db, request),
    listChanges: (db, request) => listChanges(context, db, request),
  };
}
