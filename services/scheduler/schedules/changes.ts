// The change log: one row of `tenure.schedule_changes` for each version of a schedule.

import { type FragmentSqlToken, sql } from "slonik";
import { type Caller, isOperator } from "../../../libs/shared/auth/caller.ts";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import type { CronDialect, Roll } from "../recurrence/index.ts";
import type { Row } from "./run-record.ts";
import type { PauseReason, Settings } from "./schedule.ts";
import { recurrenceOf, type Timing, timingOf } from "./timing.ts";

/** Who did something to a schedule, when and why. */
export interface ScheduleChange {
  /** The version that it gave the schedule. */
  version: number;
  time: Date;
  action: "created" | "edited" | "paused" | "resumed";
  /** The caller's subject. Empty for an automatic pause, and for code that named no caller. See `shownName`. */
  actor: string;
  /** What the caller gave as the reason. An operator's is shown only to operators. */
  note: string;
  /** Set by a pause, and by the creation of a schedule that is paused. */
  pauseReason: PauseReason | null;
  /** The run that caused an automatic pause, or empty. */
  runId: string;
  /** What an edit changed, or the timing that a schedule was created with. A payload's values are not kept. */
  fields: ChangedField[];
}

export interface ChangedField {
  name: string;
  before: string;
  after: string;
}

/** Who makes a change, and why. A workspace may see `actor` and `note`, so an operator's own are kept apart. */
export interface Author extends Pick<ScheduleChange, "actor" | "note"> {
  operator?: { name: string; note: string };
}

/** What a workspace's rows call a caller. Every operator is just `operator` there. */
export function shownName(caller: Caller): string {
  return isOperator(caller) ? "operator" : caller.subject;
}

export function authorBy(caller: Caller | undefined, note = ""): Author {
  const actor = caller ? shownName(caller) : "";
  return isOperator(caller) ? { actor, note: "", operator: { name: caller.subject, note } } : { actor, note };
}

/** Of a row `c` of `tenure.schedule_changes`: who really made it. */
export const trueActor = sql.fragment`coalesce(c.operator ->> 'name', c.actor, '')`;

/** What is noted beside a schedule's new version. */
export interface ChangeEntry extends Partial<Author & Pick<ScheduleChange, "runId" | "fields">> {
  action: ScheduleChange["action"];
  /** When it took effect, if that has to be exact. Default: when it is saved. */
  time?: number;
}

interface Versioned {
  key: number;
  workspaceId: string;
  id: string;
  version: number;
  pauseReason: PauseReason | null;
  change?: ChangeEntry;
}

export async function insertChanges(tx: Queryable, schedules: readonly Versioned[]): Promise<void> {
  const rows = schedules.flatMap(({ key, workspaceId, id, version, pauseReason, change }) => {
    if (change === undefined) return [];
    const { action, time, actor, note, operator, runId, fields } = change;
    const reason = action === "edited" ? null : pauseReason;
    return [{ key, workspaceId, id, version, reason, action, time, actor, note, operator, runId, fields }];
  });
  if (rows.length === 0) return;
  await queryJson(
    tx,
    sql.fragment`
      insert into tenure.schedule_changes (workspace_id, schedule_key, schedule_id, version, changed_at, action, actor, note,
                                           operator, pause_reason, run_id, fields)
      select "workspaceId", key, id, version, coalesce(tenure.instant(time), (select tenure.now())), action,
             nullif(actor, ''), nullif(note, ''), operator, reason, "runId", fields
      from json_to_recordset(${JSON.stringify(rows)}::text::json) c (
        "workspaceId" text, key bigint, id text, version int, time float8, action text, actor text, note text, reason text,
        operator jsonb, "runId" uuid, fields jsonb)`,
  );
}

/**
 * Notes that `actor` wants a paused schedule to stay so, unless the pause is their own. It keeps its reason and version, and
 * the time at which it was first seconded.
 */
export async function secondPause(tx: Queryable, { key }: Pick<Versioned, "key">, actor: string): Promise<void> {
  await queryJson(
    tx,
    sql.fragment`
      update tenure.schedules s set pause_seconded_at = tenure.now()
      where s.key = ${key}::text::bigint and (s.pause_seconded_at >= coalesce(s.last_paused_at, s.created_at)) is not true
        and (s.pause_reason <> 'user' or ${actor}::text is distinct from (
        select ${trueActor} from tenure.schedule_changes c
        where c.workspace_id = s.workspace_id and c.schedule_key = s.key and c.action = 'paused'
        order by c.version desc limit 1))`,
  );
}

/** True if somebody has seconded the present pause, so that the end of its first cause is no reason to resume. */
export async function isPauseSeconded(tx: Queryable, { key }: Pick<Versioned, "key">): Promise<boolean> {
  const found = await queryJson(
    tx,
    sql.fragment`
      select 'true' as json from tenure.schedules
      where key = ${key}::text::bigint and pause_seconded_at >= coalesce(last_paused_at, created_at)`,
  );
  return found.length > 0;
}

/**
 * Of a row `s` of `tenure.schedules`: a row for each pause that it has been resumed from. A pause that is older than the log
 * is known only while it is the schedule's last.
 */
export const endedPauses = sql.fragment`(
  select resume.version, resume.changed_at as resumed_at, pause.actor,
         coalesce(pause.changed_at, least(s.last_paused_at, resume.changed_at)) as paused_at,
         coalesce(pause.pause_reason, case when s.last_paused_at <= resume.changed_at then s.last_pause_reason end) as reason,
         lag(resume.changed_at) over in_order as enabled_at, lag(pause.pause_reason) over in_order as earlier_reason
  from tenure.schedule_changes resume left join lateral (
    select c.changed_at, ${trueActor} as actor, c.pause_reason from tenure.schedule_changes c
    where c.workspace_id = s.workspace_id and c.schedule_key = s.key and c.version < resume.version and c.pause_reason is not null
    order by c.version desc limit 1) pause on true
  where resume.workspace_id = s.workspace_id and resume.schedule_key = s.key and resume.action = 'resumed'
  window in_order as (order by resume.version))`;

/** Newest first. `condition` is of `c`. Operators' names and notes are given only `forOperators`. */
export async function selectChanges(
  db: Queryable,
  { workspaceId, key }: Pick<Versioned, "workspaceId" | "key">,
  condition: FragmentSqlToken,
  limit: number,
  forOperators = false,
): Promise<ScheduleChange[]> {
  const operator = forOperators ? sql.fragment`c.operator` : sql.fragment`null::jsonb`;
  const rows = await queryJson<Row<ScheduleChange>>(
    db,
    sql.fragment`
      select json_build_object(
        'version', c.version, 'time', tenure.ms(c.changed_at), 'action', c.action, 'actor', coalesce(${operator} ->> 'name', c.actor, ''),
        'note', coalesce(${operator} ->> 'note', c.note, ''), 'pauseReason', c.pause_reason, 'runId', coalesce(c.run_id::text, ''),
        'fields', coalesce(c.fields, '[]'))::text as json
      from tenure.schedule_changes c
      where c.workspace_id = ${workspaceId}::text and c.schedule_key = ${key}::text::bigint and ${condition}
      order by c.version desc limit ${limit}::text::int`,
  );
  return rows.map((row) => ({ ...row, time: new Date(row.time) }));
}

/** A rule that a schedule had until an edit replaced it. */
export interface EarlierRule extends Timing {
  replacedTime: number;
}

const maxChangesRead = 200;

type Ruled = Pick<Versioned, "workspaceId" | "key"> & Timing;
type Calendars = readonly (string | null)[];
type LoggedEdit = { time: number; fields: ChangedField[] };

/** The rules that edits have replaced since a time, newest first. */
export async function selectEarlierRules(
  tx: Queryable,
  schedule: Ruled,
  since: number,
  calendars: Calendars,
): Promise<EarlierRule[]> {
  return (await selectEarlierRulesOfEach(tx, [{ schedule, since, calendars }]))[0] ?? [];
}

/** The same for many. One without a time has none. */
export async function selectEarlierRulesOfEach(
  tx: Queryable,
  asked: readonly { schedule: Ruled; since: number | undefined; calendars: Calendars }[],
): Promise<EarlierRule[][]> {
  const rows = asked.flatMap(({ schedule: { workspaceId, key }, since }, place) =>
    since === undefined ? [] : [{ place, workspaceId, key, since }],
  );
  if (rows.length === 0) return asked.map(() => []);
  const edits = await queryJson<LoggedEdit & { place: number; version: number }>(
    tx,
    sql.fragment`
      select json_build_object('place', place, 'version', version, 'time', tenure.ms(changed_at), 'fields', coalesce(fields, '[]'))::text as json
      from json_to_recordset(${JSON.stringify(rows)}::text::json) asked (place int, "workspaceId" text, key bigint, since float8),
      lateral (
        select c.version, c.changed_at, c.fields from tenure.schedule_changes c
        where c.workspace_id = asked."workspaceId" and c.schedule_key = asked.key and c.action = 'edited'
          and c.changed_at >= tenure.instant(asked.since)
        order by c.version desc limit ${maxChangesRead}::text::int) edit`,
  );
  const editsOf = Map.groupBy(
    edits.sort((one, other) => other.version - one.version),
    ({ place }) => place,
  );
  return asked.map(({ schedule, calendars }, place) => replacedRules(schedule, editsOf.get(place) ?? [], calendars));
}

/** Undoes a schedule's edits, which are newest first. */
function replacedRules(schedule: Timing, edits: readonly LoggedEdit[], calendars: Calendars): EarlierRule[] {
  const texts = timingTexts(schedule);
  return edits.flatMap(({ time, fields }) => {
    const changed = fields.filter(({ name }) => name.startsWith("recurrence."));
    for (const { name, before } of changed) texts[name] = before;
    const part = (name: string): string | undefined => texts[`recurrence.${name}`] || undefined;
    if (changed.length === 0 || !(part("rrule") ?? part("cron"))) return [];
    const calendarDays = calendars.find((days) => days?.startsWith(`${part("calendar")} `)) ?? undefined;
    const timing = timingOf({
      rrule: part("rrule") ?? "",
      cron: part("cron"),
      cronDialect: part("cron_dialect") as CronDialect | undefined,
      start: part("start") ?? "",
      timeZone: part("time_zone") ?? "",
      // The log does not keep a calendar's days. Without them the rule still says which periods it had runs in.
      ...(calendarDays && { calendar: part("calendar"), roll: part("roll") as Roll, calendarDays }),
      lastTime: null,
    });
    return [{ ...timing, replacedTime: time }];
  });
}

/** The fields that differ, named as in an update's mask. */
export function changedFields(before: Settings & Timing, after: Settings & Timing): ChangedField[] {
  const [old, edited] = [textsOf(before), textsOf(after)];
  return Object.entries(edited).flatMap(([name, text]) => {
    if (text === old[name]) return [];
    return [name === "payload" ? { name, before: "", after: "" } : { name, before: old[name] ?? "", after: text }];
  });
}

/** What the log says of a schedule that has just been created. */
export function firstTiming(timing: Timing): ChangedField[] {
  const texts = Object.entries(timingTexts(timing)).filter(([, text]) => text !== "");
  return texts.map(([name, after]) => ({ name, before: "", after }));
}

function timingTexts(timing: Timing): Record<string, string> {
  const recurrence = recurrenceOf(timing);
  return {
    "recurrence.rrule": recurrence?.rrule ?? "",
    "recurrence.cron": recurrence?.cron ?? "",
    "recurrence.cron_dialect": recurrence?.cronDialect ?? "",
    "recurrence.start": recurrence?.start ?? "",
    "recurrence.time_zone": recurrence?.timeZone ?? "",
    "recurrence.calendar": recurrence?.calendar ?? "",
    "recurrence.roll": recurrence?.roll ?? "",
    once_at: timing.onceTime === null ? "" : new Date(timing.onceTime).toISOString(),
  };
}

function textsOf(schedule: Settings & Timing): Record<string, string> {
  const settings: Record<keyof Settings, [name: string, value: string]> = {
    displayName: ["display_name", schedule.displayName],
    recordId: ["record_id", schedule.recordId],
    owner: ["owner", schedule.owner],
    ownerType: ["owner_type", schedule.ownerType],
    missedRuns: ["missed_runs", schedule.missedRuns],
    overlap: ["overlap", schedule.overlap],
    jitterSeconds: ["jitter", String(schedule.jitterSeconds)],
    payload: ["payload", JSON.stringify(schedule.payload, inKeyOrder)],
  };
  return { ...timingTexts(schedule), ...Object.fromEntries(Object.values(settings)) };
}

/** jsonb does not keep the order of keys. */
function inKeyOrder(_: string, value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1)));
}
