import { type FragmentSqlToken, sql } from "slonik";
import { z } from "zod";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { kindOrDefault } from "../kinds/kind.ts";
import { fieldsOf } from "../recurrence/index.ts";
import { type Draft, selectStored, settingsOf, type StoredSchedule } from "../schedules/rows.ts";
import { finishedRunColumns, type Row, type RunRecord, toDate, toRunRecord } from "../schedules/run-record.ts";
import { overriddenIn, type Schedule, type ScheduleState, scheduleStates } from "../schedules/schedule.ts";
import { recurrenceOf } from "../schedules/timing.ts";
import { declaredKind, type LibraryContext, type ScheduleScope, type Scope, workspaceOf } from "./context.ts";
import { idSchema } from "./input.ts";
import { openPage, type PageRequest } from "./page.ts";
import { denied, may, requireKindPermission } from "./permissions.ts";

type ScheduleRow = StoredSchedule & { lastOutcome: Row<RunRecord> | null };

export interface ListRequest extends Scope, PageRequest {
  kind?: string;
  state?: ScheduleState;
  recordId?: string;
}

export async function getSchedule(context: LibraryContext, db: Queryable, request: ScheduleScope): Promise<Schedule> {
  const workspace = await workspaceOf(context, db, request);
  const schedule = await readSchedule(context, db, { ...request, workspaceId: workspace.id });
  requireKindPermission(request.caller, kindOrDefault(context.kinds, schedule.kind), "read");
  return schedule;
}

/** In order of id. A person sees the kinds that they may read. */
export async function listSchedules(
  context: LibraryContext,
  db: Queryable,
  request: ListRequest,
): Promise<{ schedules: Schedule[]; nextPageToken: string }> {
  const workspace = await workspaceOf(context, db, request);
  const kinds = kindsToList(context, request);
  const state = parseInput(z.enum(scheduleStates).optional(), request.state, "state");
  const recordId = parseInput(idSchema.optional(), request.recordId, "recordId");
  const page = openPage(request, JSON.stringify([workspace.id, request.kind, state, recordId]), idSchema);
  const condition = sql.fragment`${sql.and([
    sql.fragment`s.workspace_id = ${workspace.id}::text`,
    kinds && sql.fragment`s.kind = any (${arrayOf(kinds, "text")})`,
    state && sql.fragment`s.state = ${state}::text`,
    recordId !== undefined && sql.fragment`s.record_id = ${recordId}::text`,
    page.after !== null && sql.fragment`s.id > ${page.after}::text`,
  ])}`;
  const { rows, nextPageToken } = page.cut(await selectSchedules(db, condition, page.size + 1));
  return { schedules: rows.map((row) => shownTo(request.caller, context, row)), nextPageToken };
}

function kindsToList(context: LibraryContext, { kind, caller }: ListRequest): string[] | undefined {
  if (kind) {
    requireKindPermission(caller, declaredKind(context, kind), "read");
    return [kind];
  }
  if (caller?.type !== "user") return undefined;
  const readable = [...context.kinds.values()].filter((each) => may(caller, each, "read"));
  if (readable.length === 0) throw denied("This needs the read permission of at least one kind");
  return readable.map(({ name }) => name);
}

/** Checks no permission, and takes the workspace's id as its record spells it. */
export async function readSchedule(context: LibraryContext, db: Queryable, scope: ScheduleScope): Promise<Schedule> {
  const id = parseScheduleId(scope.scheduleId);
  const [row] = await selectSchedules(
    db,
    sql.fragment`s.workspace_id = ${scope.workspaceId}::text and s.id = ${id}::text`,
    1,
  );
  if (row === undefined) throw scheduleNotFound(id);
  return shownTo(scope.caller, context, row);
}

const scheduleIdSchema = idSchema.min(1, "is required");

export function parseScheduleId(id: string): string {
  return parseInput(scheduleIdSchema, id, "scheduleId");
}

export function scheduleNotFound(id: string): TenureError {
  const message = `This workspace has no schedule ${JSON.stringify(id)}`;
  return new TenureError("not_found", "schedule_not_found", message, { field: "schedule_id" });
}

function selectSchedules(db: Queryable, condition: FragmentSqlToken, limit: number): Promise<ScheduleRow[]> {
  return queryJson(
    db,
    sql.fragment`
      select to_json(schedule)::text as json from (
        select ${selectStored}, (
          select to_json(run) from (
            select ${finishedRunColumns} from tenure.runs r
            where r.workspace_id = s.workspace_id and tenure.is_run_of(r.id, s.key) and r.status <> 'skipped'
            order by r.id desc limit 1) run) as "lastOutcome"
        from tenure.schedules s
        where ${condition}
        order by s.id
        limit ${limit}::text::int) schedule`,
  );
}

function shownTo(caller: Caller | undefined, { kinds }: LibraryContext, row: ScheduleRow): Schedule {
  const showsHistory = may(caller, kindOrDefault(kinds, row.kind), "read");
  return toSchedule(row, showsHistory && row.lastOutcome ? toRunRecord(row.lastOutcome, caller) : null);
}

export function toSchedule(row: Draft, lastOutcome: RunRecord | null): Schedule {
  const { workspaceId, id, kind, state, pauseReason, failureStreak, version } = row;
  const { lastPauseReason: reason, lastPauseRunId: runId, lastPauseTime: time } = row;
  const recurrence = recurrenceOf(row);
  return {
    workspaceId,
    id,
    kind,
    ...settingsOf(row),
    recurrence: recurrence ? fieldsOf(recurrence) : null,
    onceAt: toDate(row.onceTime),
    state,
    pauseReason,
    pauseLocked: row.pauseLocked === true && state === "paused",
    ...(row.declared &&
      id === kind && {
        declared: {
          overridden: overriddenIn(row),
          editable: row.declared.editable,
          withdrawn: Boolean(row.withdrawnTime),
        },
      }),
    nextRunTime: toDate(row.nextTime),
    failureStreak,
    version,
    lastOutcome,
    lastPause: reason === null || time === null ? null : { reason, runId: runId ?? "", time: new Date(time) },
    createTime: new Date(row.createTime),
    updateTime: new Date(row.updateTime),
    warnings: [],
  };
}
