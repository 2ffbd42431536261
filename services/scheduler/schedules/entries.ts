// The rows of the history, read as the entries of a schedule's account; and the writing of its skipped rows.

import { type FragmentSqlToken, sql } from "slonik";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { instantsShowing, type LocalSpan, MAX_CLOSED_DAYS } from "../recurrence/index.ts";
import { type Position, readableOccurrences } from "./position.ts";
import { assumedTiming, type Range, type SkipCause, type SkippedRange, skipMessages } from "./range.ts";
import { type Timing, timingIn } from "./timing.ts";

/** `run`: it has a run, queued or finished. `owed`: it is given one when the account is closed. */
export type Fate = "run" | "owed" | SkipCause;

/** One run, or a range of occurrences that share a fate. Manual runs have no entry. */
export interface Entry extends Range {
  fate: Fate;
  /** Set while it is as it is stored. */
  id?: string;
  /** A run that had no occurrence before it, so that its span reaches all the way back. */
  isFirst?: boolean;
  /** It had come due before this operation, and keeps its own due time. */
  isOverdue?: boolean;
}

/** Records each range as one row of its schedule's history. */
export async function insertSkipped(
  tx: Queryable,
  schedules: readonly { key: number; skipped?: SkippedRange }[],
): Promise<void> {
  const rows = schedules.flatMap(({ key, skipped }) => {
    if (skipped === undefined) return [];
    const { first, throughTime, previousTime, cause, timeZone } = skipped;
    const timing = first.time < throughTime ? timingIn(skipped.timing) : undefined;
    return [{ key, ...first, throughTime, previousTime, timeZone, timing, cause, message: skipMessages[cause] }];
  });
  if (rows.length === 0) return;
  await queryJson(
    tx,
    sql.fragment`
      insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, skipped_through, previous_at,
                               time_zone, timing, trigger, status, attempts, finished_at, outcome_code, outcome_message)
      select s.workspace_id, i.id, s.id, s.kind, tenure.instant(r.time), r."localTime", tenure.instant(r."throughTime"),
             tenure.instant(r."previousTime"), r."timeZone", r.timing, 'schedule', 'skipped', 0, tenure.now(), r.cause, r.message
      from json_to_recordset(${JSON.stringify(rows)}::text::json) r (
        key bigint, time float8, "localTime" text, "throughTime" float8, "previousTime" float8, "timeZone" text, timing jsonb,
        cause text, message text)
      join tenure.schedules s on s.key = r.key
      cross join tenure.run_id(s.key, r.time, 0) i (id)
      where not exists (select from tenure.open_runs o where o.id = i.id)
      on conflict do nothing`,
  );
}

export async function deleteSkipped(
  tx: Queryable,
  rows: readonly { workspaceId: string; id: string }[],
): Promise<void> {
  if (rows.length === 0) return;
  await queryJson(
    tx,
    sql.fragment`
      delete from tenure.runs r using json_to_recordset(${JSON.stringify(rows)}::text::json) asked ("workspaceId" text, id uuid)
      where r.workspace_id = asked."workspaceId" and r.id = asked.id`,
  );
}

/** Which of a schedule's entries an operation needs. It always gets the last, the last run, and those of the present pause. */
export interface Wanted {
  /** Those of these local times. */
  local?: LocalSpan;
  /** Those that reach into these instants. */
  times?: readonly (readonly [from: number, through: number])[];
  limit?: number;
}

type Asked = Wanted & { schedule: Position };
type EntryRow = Omit<Entry, "timing"> & { timing: Timing | null };

const usualLimit = 10_000;

/** The entries of each of these schedules. One snapshot has open and finished runs. */
export async function selectEntries(tx: Queryable, asked: readonly Asked[]): Promise<Entry[][]> {
  if (asked.length === 0) return [];
  const rows = asked.map(({ schedule, local, times, limit = usualLimit }, place) => {
    const { workspaceId, id, kind, key, state, onceTime } = schedule;
    const facts = { paused: state === "paused", recurs: onceTime === null };
    return {
      place,
      workspaceId,
      id,
      kind,
      key,
      ...facts,
      most: limit + 1,
      times,
      ...(local && boundsOf(schedule, local)),
    };
  });
  // A row that has neither neighbour is from before they were kept. The planner takes any JSON for a hundred rows, and
  // would spend seconds on compiling the statement, so limits tell it how many there are.
  const found = await queryJson<[place: number, EntryRow]>(
    tx,
    sql.fragment`
      select json_build_array(a.place, json_build_object(
        'id', e.id, 'first', json_build_object('time', tenure.ms(occurrence_at), 'localTime', local_time),
        'throughTime', tenure.ms(coalesce(through, occurrence_at)), 'previousTime', tenure.ms(previous_at),
        'isFirst', previous_at is null and next_at is not null, 'timeZone', time_zone, 'timing', timing,
        'fate', coalesce(cause, 'run')))::text as json
      from (
        select *, tenure.run_id(key, 0, 0) as low, tenure.run_id(key + 1, 0, 0) as high,
               (select true from tenure.open_runs r where tenure.is_run_of(r.id, a.key) limit 1) as has_open
        from json_to_recordset(${JSON.stringify(rows)}::text::json) a (
        place int, "workspaceId" text, id text, kind text, key bigint, paused bool, recurs bool, most int, times json,
        first text, last text, "firstFrom" float8, "firstBy" float8, "lastFrom" float8, "lastBy" float8)
        limit ${rows.length}::text::int) a,
      lateral (select distinct on (id) * from (${sql.join(choicesFor(asked), sql.fragment` union all `)}) chosen) e`,
  );
  const rowsOf = Map.groupBy(found, ([place]) => place);
  return asked.map(({ schedule, limit = usualLimit }, place) => {
    const own = rowsOf.get(place) ?? [];
    if (own.length <= limit) return own.map(([, row]) => withTiming(row, schedule));
    const message = `The periods concerned have more than ${limit.toLocaleString("en-US")} runs, from a timing that fired more often; leave those periods out, or make a new schedule`;
    throw new TenureError("invalid_argument", "request_too_costly", message);
  });
}

/** The ends of a stretch of local time, each with the instants between which a run of that time can lie. */
function boundsOf(schedule: Position, { first, last }: LocalSpan): Record<string, string | number> {
  // A calendar, also one of an earlier timing, rolls runs away from their local times. A rule that runs all day is spared
  // the wider search, which would read months of its runs.
  const slack = schedule.calendarDays !== null || !runsAllDay(schedule) ? (MAX_CLOSED_DAYS + 1) * 86_400_000 : 0;
  const [earliest, latest] = [instantsShowing(first), instantsShowing(last)];
  const [firstFrom, firstBy] = [earliest[0] - slack, earliest[1] + slack];
  return { first, last, firstFrom, firstBy, lastFrom: latest[0] - slack, lastBy: latest[1] + slack };
}

/** Subqueries about the schedule `a`. Each range also gets the nearest entry on either side. */
function choicesFor(asked: readonly Asked[]): FragmentSqlToken[] {
  const idAt = (time: FragmentSqlToken): FragmentSqlToken =>
    sql.fragment`tenure.run_id(a.key, greatest(${time}, 0), 0)`;
  const isOccurrence = sql.fragment`r.id >= a.low and r.id < a.high and r.id = tenure.run_id(a.key, tenure.ms(r.occurrence_at), 0)`;
  const columns = sql.fragment`r.id, r.occurrence_at, r.local_time, r.time_zone, r.previous_at, r.next_at`;
  const finished = (choice: FragmentSqlToken): FragmentSqlToken => sql.fragment`(
    select ${columns}, r.skipped_through as through, case when r.status = 'skipped' then r.outcome_code end as cause, r.timing
    from tenure.runs r where r.workspace_id = a."workspaceId" and ${isOccurrence} and ${choice})`;
  const either = (choice: FragmentSqlToken): FragmentSqlToken => sql.fragment`
    ${finished(choice)} union all (select ${columns}, null, null, null from tenure.open_runs r where a.has_open and ${isOccurrence} and ${choice})`;
  const [all, last, first] = [
    sql.fragment`limit a.most`,
    sql.fragment`order by r.id desc limit 1`,
    sql.fragment`order by r.id limit 1`,
  ];

  const choices = [either(sql.fragment`true ${last}`), finished(sql.fragment`r.status || '' <> 'skipped' ${last}`)];
  // The last run of a schedule that had this id before.
  choices.push(sql.fragment`(
    select null, ran_through, local_time, timing ->> 'timeZone', null, null, null, null, null from tenure.deleted_schedules d
    where d.workspace_id = a."workspaceId" and d.id = a.id and d.kind = a.kind and local_time is not null and a.recurs limit 1)`);
  if (asked.some(({ schedule }) => schedule.state === "paused")) {
    const lastAutomatic = finished(sql.fragment`r.status || '' <> 'skipped' and r.trigger = 'schedule' ${last}`);
    choices.push(
      finished(sql.fragment`
        a.paused and r.id >= coalesce((select id from ${lastAutomatic} run), a.low)
        and r.status || '' = 'skipped' and r.outcome_code in ('paused', 'awaiting_resume') ${all}`),
    );
  }
  const spans = Math.max(...asked.map(({ times = [] }) => times.length));
  if (spans > 0) {
    const [from, through] = [idAt(sql.fragment`(span ->> 0)::float8`), idAt(sql.fragment`(span ->> 1)::float8`)];
    choices.push(sql.fragment`(
      select near.* from (select json_array_elements(a.times) as span limit ${spans}::text::int) spans, lateral (
        ${either(sql.fragment`r.id between ${from} and ${through} ${all}`)}
        union all ${either(sql.fragment`r.id < ${from} ${last}`)}
        union all ${either(sql.fragment`r.id > ${through} ${first}`)}) near)`);
  }
  if (asked.some(({ local }) => local)) {
    const [from, through] = [sql.fragment`(a.first collate "C")`, sql.fragment`(a.last collate "C")`];
    const isAsked = sql.fragment`a.first is not null`;
    choices.push(
      either(sql.fragment`
        ${isAsked} and r.id between ${idAt(sql.fragment`a."firstFrom"`)} and ${idAt(sql.fragment`a."lastBy"`)}
        and r.local_time between ${from} and ${through} ${all}`),
      either(
        sql.fragment`${isAsked} and r.id <= ${idAt(sql.fragment`a."firstBy"`)} and r.local_time < ${from} ${last}`,
      ),
      either(
        sql.fragment`${isAsked} and r.id >= ${idAt(sql.fragment`a."lastFrom"`)} and r.local_time > ${through} ${first}`,
      ),
    );
  }
  return choices;
}

function runsAllDay(timing: Timing): boolean {
  const occurrences = readableOccurrences(timing);
  const first = occurrences?.next(-Infinity);
  return first !== undefined && (occurrences?.next(first.time)?.time ?? Infinity) - first.time < 3_600_000;
}

/** Only a range of several occurrences is stored with its timing. One from before that was kept has no `previousTime` either. */
function withTiming(row: EntryRow, schedule: Position): Entry {
  if (row.timing !== null) return { ...row, timing: row.timing };
  const occurrences = row.fate === "run" ? undefined : readableOccurrences(schedule);
  if (occurrences === undefined) return { ...row, timing: schedule };
  const timing = row.first.time < row.throughTime ? assumedTiming(row, schedule) : { ...schedule };
  return { ...row, timing };
}
