// An id outlives its schedule. It remembers how far that had run, so that a schedule which is created under it again runs none
// of those periods a second time, by itself, by a backfill or by an import.

import { type FragmentSqlToken, sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { localTimeInWords, localTimeOf, startRole, type Warning } from "../recurrence/index.ts";
import { selectEarlierRules, shownName } from "../schedules/changes.ts";
import { continuingAt, readableOccurrences } from "../schedules/position.ts";
import type { SkippedRange } from "../schedules/range.ts";
import type { Draft, StoredSchedule } from "../schedules/rows.ts";
import type { Identity } from "../schedules/schedule.ts";
import { firstOccurrence, occurrencesOf, type Timing, timingIn } from "../schedules/timing.ts";
import type { NewSchedule } from "./input.ts";
import { goingOnFrom, type LastRun, lastRunAmong } from "./takeover.ts";

export interface DeletedId extends Identity {
  /** The last occurrence that had started, and its nominal time if that is known. */
  ranThroughTime: number;
  localTime: string | null;
  /** The timing that gave it. */
  timing: Timing;
  deleteTime: number;
  deletedBy: string;
}

/** The last occurrence that a schedule has started. `keepsQueued` also counts those that are queued, and will start. */
async function lastRunOf(tx: Queryable, schedule: StoredSchedule, keepsQueued: boolean): Promise<LastRun | undefined> {
  const { workspaceId, pauseReason, prunedThroughTime } = schedule;
  const key = sql.fragment`${schedule.key}::text::bigint`;
  // A run that failed may have had an effect outside, under a run id that will not come again. One that was refused at once has not,
  // unless it had saved a step.
  const mayHaveWritten = sql.fragment`(r.attempts > (r.status = 'refused')::int
    or exists (select from tenure.steps s where s.workspace_id = r.workspace_id and s.run_id = r.id))`;
  const lastStarted = (hasStarted: FragmentSqlToken): FragmentSqlToken => sql.fragment`
    tenure.is_run_of(r.id, ${key}) and r.id = tenure.run_id(${key}, tenure.ms(r.occurrence_at), 0) and ${hasStarted}
    order by r.id desc limit 1`;
  // The last run of an import that still waits is only the file's word, which the next file may correct.
  const prunedTime = pauseReason === "imported" ? null : prunedThroughTime;
  const [last] = await queryJson<{ time: number; localTime: string | null }>(
    tx,
    sql.fragment`
      select json_build_object('time', tenure.ms(occurrence_at), 'localTime', local_time)::text as json
      from ((select occurrence_at, local_time from tenure.open_runs r where ${lastStarted(sql.fragment`(r.attempts > 0 or ${keepsQueued}::text::bool)`)})
            union all (select occurrence_at, local_time from tenure.runs r
                       where r.workspace_id = ${workspaceId}::text and ${lastStarted(mayHaveWritten)})
            union all select tenure.instant(${prunedTime}::text::float8), null) ran
      where occurrence_at is not null order by occurrence_at desc, local_time limit 1`,
  );
  if (last === undefined) return undefined;
  const replaced = await selectEarlierRules(tx, schedule, last.time, [schedule.calendarDays]);
  const hasIt = (each: Timing): boolean => Boolean(last.localTime && readableOccurrences(each)?.at(last.localTime));
  const { localTime, timing } = (last.localTime === null && lastRunAmong([schedule, ...replaced], last.time)) || {
    localTime: last.localTime,
    timing: timingIn([schedule, ...replaced].findLast(hasIt) ?? schedule),
  };
  return { time: last.time, localTime, timing };
}

/** What a withdrawn default leaves for a schedule that takes its place. */
export async function asIfDeleted(tx: Queryable, schedule: StoredSchedule): Promise<DeletedId | undefined> {
  const { workspaceId, id, kind, withdrawnTime } = schedule;
  const last = withdrawnTime && (await lastRunOf(tx, schedule, true));
  if (!last) return undefined;
  const { time: ranThroughTime, localTime, timing } = last;
  return { workspaceId, id, kind, ranThroughTime, localTime, timing, deleteTime: withdrawnTime, deletedBy: "" };
}

/** Call it before the runs of the locked schedule go. One that never ran leaves nothing to remember. */
export async function rememberId(tx: Queryable, schedule: StoredSchedule, caller: Caller | undefined): Promise<void> {
  const { workspaceId, id, kind } = schedule;
  const last = await lastRunOf(tx, schedule, false);
  if (last === undefined) return;
  const { localTime, timing } = last;
  await queryJson(
    tx,
    sql.fragment`
      insert into tenure.deleted_schedules as d (workspace_id, id, kind, ran_through, local_time, timing, deleted_by)
      values (${workspaceId}::text, ${id}::text, ${kind}::text, tenure.instant(${last.time}::text::float8), ${localTime}::text,
              ${JSON.stringify(timing)}::text::jsonb, ${caller ? shownName(caller) : ""}::text)
      ${keepingTheLaterRun}`,
  );
}

const keepingTheLaterRun = sql.fragment`
  on conflict (workspace_id, id, kind) do update
  set ran_through = greatest(d.ran_through, excluded.ran_through), deleted_at = excluded.deleted_at, deleted_by = excluded.deleted_by,
      local_time = case when excluded.ran_through > d.ran_through then excluded.local_time else d.local_time end,
      timing = case when excluded.ran_through > d.ran_through then excluded.timing else d.timing end`;

/** A kind's new name remembers what the old one does. A workspace that is away is renamed where it lives. */
export async function renameDeletedIds(tx: Queryable, kind: string, newKind: string): Promise<void> {
  await queryJson(
    tx,
    sql.fragment`
      insert into tenure.deleted_schedules as d (workspace_id, id, kind, ran_through, local_time, timing, deleted_at, deleted_by)
      select workspace_id, id, ${newKind}::text, ran_through, local_time, timing, deleted_at, deleted_by
      from tenure.deleted_schedules
      where kind = ${kind}::text and workspace_id not in (select workspace_id from tenure.moves where state <> 'arrived')
      ${keepingTheLaterRun} where excluded.deleted_at > d.deleted_at or excluded.ran_through > d.ran_through`,
  );
}

const deletedIdJson = sql.fragment`json_build_object(
  'workspaceId', d.workspace_id, 'id', d.id, 'kind', d.kind, 'ranThroughTime', tenure.ms(d.ran_through), 'localTime', d.local_time,
  'timing', d.timing, 'deleteTime', tenure.ms(d.deleted_at), 'deletedBy', d.deleted_by)::text as json`;

/** A kind's deleted rules under any id, in these workspaces or in all. The one that ran furthest comes last. */
export async function selectDeletedRules(
  db: Queryable,
  kind: string,
  workspaceIds: readonly string[] | undefined,
): Promise<DeletedId[]> {
  const isOurs = workspaceIds
    ? sql.fragment`d.workspace_id = any (${arrayOf(workspaceIds, "text")})`
    : sql.fragment`true`;
  const found = await queryJson<DeletedId>(
    db,
    sql.fragment`
      select ${deletedIdJson} from tenure.deleted_schedules d
      where ${isOurs} and d.kind = ${kind}::text and d.timing ->> 'onceTime' is null`,
  );
  return found.sort((one, other) => one.ranThroughTime - other.ranThroughTime);
}

/** Returns what each of these schedules' ids remembers. */
export async function selectDeletedIds(
  db: Queryable,
  schedules: readonly Identity[],
): Promise<(schedule: Identity) => DeletedId | undefined> {
  const nameOf = ({ workspaceId, id, kind }: Identity): string => JSON.stringify([workspaceId, id, kind]);
  const found = await queryJson<DeletedId>(
    db,
    sql.fragment`
      select ${deletedIdJson}
      from json_array_elements(${`[${schedules.map(nameOf).join()}]`}::text::json) name,
      lateral (select * from tenure.deleted_schedules
               where workspace_id = name ->> 0 and id = name ->> 1 and kind = name ->> 2 limit 1) d`,
  );
  const byName = new Map(found.map((each) => [nameOf(each), each]));
  return (schedule) => (byName.size === 0 ? undefined : byName.get(nameOf(schedule)));
}

/** A new schedule as it goes on from the deleted one. */
export function afterDeleted<New extends Draft & { warnings: Warning[] }>(
  draft: New,
  deleted: DeletedId | undefined,
  { recurrence }: Pick<NewSchedule, "recurrence">,
): New {
  if (deleted === undefined) return draft;
  const { ranThroughTime: time, localTime, timing, deleteTime, deletedBy } = deleted;
  const isOpen = recurrence !== undefined && startRole(recurrence) === "free" && draft.prunedThroughTime === null;
  const last = localTimeInWords(localTime ?? localTimeOf(time, timing.timeZone));
  const when = `${new Date(deleteTime).toISOString()}${deletedBy && ` by ${deletedBy}`}`;
  const fate = deleted.id === draft.id ? "A schedule with this id was deleted" : "The default schedule was withdrawn";
  const message = `${fate} at ${when}. It had started its runs through ${last}, and those periods do not run again.`;
  const warnings = [{ code: "id_was_deleted", message }, ...draft.warnings];
  return { ...goingOnFrom(isOpen ? startingBy(draft, time) : draft, { time, localTime, timing }), warnings };
}

/** A start that was left open would be the save, and hide the periods since the last run. */
function startingBy<New extends Draft>(draft: New, time: number): New {
  const start = `${localTimeOf(time, draft.timeZone).slice(0, 16)}:00`;
  if (start >= (draft.start ?? "")) return draft;
  const earlier = { ...draft, start, key: 0 };
  const first = firstOccurrence(earlier, draft.createTime);
  const activeTime = Math.min(draft.createTime, (first?.time ?? Infinity) - 1);
  return { ...draft, start, activeTime, ...(draft.state === "enabled" && continuingAt(earlier, first)) };
}

/** What a schedule that goes on from a deleted one would have run between that one's last run and its own save. */
export function whileDeleted(schedule: Draft): SkippedRange | undefined {
  const { carryover, activeTime, timeZone } = schedule;
  // After a last run that it was given, it owes all of that. The time of an import is the old scheduler's.
  if (carryover === null || schedule.onceTime !== null || schedule.pauseReason === "imported") return undefined;
  if (schedule.prunedThroughTime !== carryover.previousTime) return undefined;
  const occurrences = occurrencesOf(schedule);
  const [first, last] = [occurrences.next(carryover.previousTime), occurrences.previous((activeTime ?? 0) + 1)];
  if (first === undefined || last === undefined || last.time < first.time) return undefined;
  const { previousTime } = carryover;
  return { first, throughTime: last.time, previousTime, timeZone, timing: schedule, cause: "deleted" };
}
