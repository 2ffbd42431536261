import { sql } from "slonik";
import { z } from "zod";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import {
  hasBeatBeforeStart,
  type LocalPeriod,
  localTimeInWords,
  type Occurrence,
  periodsAround,
  type Warning,
} from "../recurrence/index.ts";
import type { QueuedRun } from "../runs/queueing.ts";
import { type Mark, Marks } from "../schedules/marks.ts";
import { requireSource, unreadableTiming } from "../schedules/pauses.ts";
import { nextOccurrence, readableOccurrences } from "../schedules/position.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import { saveSkipped, selectMarks } from "../schedules/skipped.ts";
import { type Occurrences, occurrencesOf, previousTimeOf, recurrenceOf } from "../schedules/timing.ts";
import { type LibraryContext, type ScheduleScope, workspaceForInsert } from "./context.ts";
import { timeSchema } from "./input.ts";
import { type Locked, lockForChange } from "./lock.ts";
import { queueRequested, requireRoomFor } from "./manual-runs.ts";

const maxOccurrences = 1000;
const requestSchema = z.object({
  startTime: timeSchema,
  endTime: timeSchema.optional(),
  acrossTimingChange: z.boolean().optional(),
});

export interface BackfillRequest extends ScheduleScope {
  /** Inclusive. */
  startTime: Date;
  /** Inclusive, and not in the future. Default: now. */
  endTime?: Date;
  /** Lets the range reach back before the last change of timing, when the schedule had other occurrences. */
  acrossTimingChange?: boolean;
}

/** The runs that were queued, oldest first. */
export type Backfilled = RunRecord[] & { readonly warnings: Warning[] };

/** Queues, oldest first, those occurrences of a past range that were skipped or have no row. Repeating it adds none. */
export async function backfillSchedule(
  context: LibraryContext,
  tx: Queryable,
  request: BackfillRequest,
): Promise<Backfilled> {
  const { startTime, endTime, acrossTimingChange } = parseInput(requestSchema, request);
  const workspace = await workspaceForInsert(context, tx, request);
  const locked = await lockForChange(context, tx, workspace, request);
  const { schedule } = locked;
  requireSource(schedule);
  const [start, end] = [startTime.getTime(), endTime?.getTime() ?? locked.now];
  requireKnownPast(locked, start, end);
  requireOwnPast(schedule, acrossTimingChange ? Infinity : start);
  const occurrences = readableOccurrences(schedule);
  if (occurrences === undefined) throw unreadableTiming();

  // From the next occurrence on, overdue or not, they are the dispatcher's.
  const last = Math.min(end, (schedule.nextTime ?? Infinity) - 1);
  const inRange = await compute(workspace.id, () => listBetween(occurrences, start, last));
  const marks = new Marks(schedule, await marksAround(tx, schedule, occurrences, inRange));
  const times = new Set(marks.runs.map(({ time }) => time));
  const missing = await compute(workspace.id, () =>
    inRange.filter((each) => !times.has(each.time) && !marks.hasRun(each)),
  );
  await requireRoomFor(tx, schedule, missing.length);
  const runs = await compute(workspace.id, () => fitBetweenRuns(schedule, occurrences, marks, missing));
  for (const each of missing) await compute(workspace.id, () => marks.unskip(each));
  for (const { time } of runs) marks.freeId(time);
  await saveSkipped(tx, schedule, marks.skippedChanges);

  const ranOtherwise = inRange.filter((each) => !times.has(each.time)).length - missing.length;
  const unsuccessful = await countUnsuccessful(tx, schedule, start, last);
  const warnings = [...cutShort(schedule, start), ...alreadyRun(ranOtherwise), ...endedBadly(unsuccessful)];
  const queued = await queueRequested(tx, schedule, runs, request.caller);
  return Object.defineProperty(queued, "warnings", { value: warnings }) as Backfilled;
}

function requireKnownPast({ schedule, kind, now }: Locked, start: number, end: number): void {
  const future = `is in the future; it is now ${new Date(now).toISOString()}`;
  if (start > now) throw invalidArgument("start_time", future);
  if (end > now) throw invalidArgument("end_time", future);
  if (end < start) throw invalidArgument("end_time", "is before start_time");
  const retained = kind.retentionDays === undefined ? 0 : now - kind.retentionDays * 86_400_000;
  const kept = Math.max(retained, (schedule.prunedThroughTime ?? -1) + 1);
  if (start >= kept) return;
  const message = `start_time: history is kept from ${new Date(kept).toISOString()}; nothing says what ran before that`;
  throw new TenureError("failed_precondition", "history_pruned", message, { field: "start_time" });
}

/** Refuses a past whose occurrences were another system's, or another timing's. */
function requireOwnPast({ pauseReason, timingChangeTime }: StoredSchedule, start: number): void {
  if (pauseReason === "imported") {
    const message = "This schedule is still paused as imported, so the old one may have run these; resume it first";
    throw new TenureError("failed_precondition", "legacy_schedule_enabled", message);
  }
  if (timingChangeTime === null || start >= timingChangeTime) return;
  const changed = new Date(timingChangeTime).toISOString();
  const message = `start_time: the timing was changed at ${changed}, so earlier runs were at other times; start there, or send across_timing_change: true`;
  throw new TenureError("failed_precondition", "timing_changed", message, { field: "start_time" });
}

function listBetween(occurrences: Occurrences, first: number, last: number): Occurrence[] {
  const list: Occurrence[] = [];
  for (
    let each = occurrences.next(first - 1);
    each !== undefined && each.time <= last;
    each = occurrences.next(each.time)
  ) {
    if (list.length === maxOccurrences) {
      const fits = new Date(each.time - 1000).toISOString();
      throw invalidArgument(
        "end_time",
        `the range has more than ${maxOccurrences} occurrences; end it at ${fits} or before`,
      );
    }
    list.push(each);
  }
  return list;
}

/** The marks of the periods of these occurrences, and of the occurrence on either side. */
async function marksAround(
  tx: Queryable,
  schedule: StoredSchedule,
  occurrences: Occurrences,
  inRange: readonly Occurrence[],
): Promise<Mark[]> {
  const [first, last] = [inRange[0], inRange.at(-1)];
  if (first === undefined || last === undefined) return [];
  const recurrence = recurrenceOf(schedule);
  const ends = [occurrences.previous(first.time) ?? [], ...inRange, occurrences.next(last.time) ?? []].flat();
  const times = ends.map(({ localTime }) => localTime).sort();
  const [from = "", through = ""] = [times[0], times.at(-1)];
  const periodOf = (localTime: string): LocalPeriod | undefined =>
    recurrence && periodsAround(recurrence)(localTime)[0];
  return selectMarks(tx, schedule, periodOf(from)?.first ?? from, periodOf(through)?.last ?? through);
}

/**
 * Gives each run its neighbours. Next to a run of an earlier timing it takes up exactly the span that the other left,
 * so that the spans still tile.
 */
function fitBetweenRuns(
  schedule: StoredSchedule,
  occurrences: Occurrences,
  marks: Marks,
  missing: readonly Occurrence[],
): QueuedRun[] {
  const plain = occurrencesOf({ ...schedule, carryover: null });
  const upcoming = nextOccurrence(schedule);
  const later = [
    ...marks.runs,
    ...(upcoming ? [{ ...upcoming, previousTime: previousTimeOf(schedule, occurrences, upcoming.time) }] : []),
  ];
  return missing.map((each) => {
    const [previous, next] = [plain.previous(each.time), plain.next(each.time)];
    const runBefore = marks.runs.findLast(
      ({ localTime }) => localTime < each.localTime || localTime === previous?.localTime,
    );
    const follows = runBefore && (!previous || marks.hasRun(previous) || runBefore.time > previous.time);
    const previousTime = (follows && runBefore.time < each.time ? runBefore : previous)?.time ?? null;

    const runAfter = later.find(({ time, localTime }) => localTime > each.localTime && time > (previousTime ?? -1));
    const precedes = runAfter && (!next || marks.hasRun(next) || runAfter.localTime <= next.localTime);
    const time = (precedes ? runAfter.previousTime : null) ?? each.time;
    const fits = time > (previousTime ?? -1) && time < (runAfter?.time ?? Infinity) && time > (runBefore?.time ?? -1);
    const nextTime = (precedes ? runAfter : next)?.time ?? null;
    const run = { ...each, time: fits ? time : each.time, previousTime, nextTime, trigger: "backfill" as const };
    // It was no occurrence when a later run was queued, as under an exclusion, so that run's span has its time.
    const isWithinSpan = later.some((other) => (other.previousTime ?? Infinity) < run.time && run.time < other.time);
    return isWithinSpan ? { ...run, previousTime: run.time } : run;
  });
}

function cutShort(schedule: StoredSchedule, startTime: number): Warning[] {
  const recurrence = recurrenceOf(schedule);
  if (recurrence === undefined || !hasBeatBeforeStart(recurrence, startTime)) return [];
  const message = `Nothing before the schedule's start, ${localTimeInWords(recurrence.start)}, was queued. To run earlier periods, move the start back first.`;
  return [{ code: "cut_short_by_start", message }];
}

function alreadyRun(count: number): Warning[] {
  const subject = count === 1 ? "One occurrence has" : `${count} occurrences have`;
  const message = `${subject} already run at the time of an earlier timing, and ${count === 1 ? "was" : "were"} not queued again.`;
  return count === 0 ? [] : [{ code: "period_already_run", message }];
}

async function countUnsuccessful(
  tx: Queryable,
  schedule: StoredSchedule,
  first: number,
  last: number,
): Promise<number> {
  const key = sql.fragment`${schedule.key}::text::bigint`;
  const [count = 0] = await queryJson<number>(
    tx,
    sql.fragment`
      select count(*)::text as json from tenure.runs
      where workspace_id = ${schedule.workspaceId}::text and id = tenure.run_id(${key}, tenure.ms(occurrence_at), 0)
        and id between tenure.run_id(${key}, ${Math.max(first, 0)}::text::float8, 0) and tenure.run_id(${key}, ${Math.max(last, 0)}::text::float8, 0)
        and status || '' in ('failed', 'refused', 'cancelled')`,
  );
  return count;
}

function endedBadly(count: number): Warning[] {
  const message = `A backfill does not queue a run that failed, was refused or was cancelled. This range has ${count}; retry ${count === 1 ? "it" : "them"}.`;
  return count === 0 ? [] : [{ code: "retry_needed", message }];
}
