import { sql } from "slonik";
import { z } from "zod";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import { hasBeatBeforeStart, localTimeInWords, type Occurrence, type Warning } from "../recurrence/index.ts";
import { selectEarlierRules } from "../schedules/changes.ts";
import { fillGaps, spanOfGaps } from "../schedules/gaps.ts";
import { unreadableTiming } from "../schedules/pauses.ts";
import { readableOccurrences } from "../schedules/position.ts";
import { occurrencesIn, skipCauses } from "../schedules/range.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import { type Occurrences, recurrenceOf } from "../schedules/timing.ts";
import { openAccount, saveAccount } from "./account.ts";
import type { LibraryContext, ScheduleScope } from "./context.ts";
import { selectRuns } from "./history.ts";
import { requireEditable, requireNotWithdrawn } from "./defaults.ts";
import { timeSchema } from "./input.ts";
import { type Locked, lockForRuns } from "./lock.ts";
import { requireRoomFor } from "./manual-runs.ts";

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
  const locked = await lockForRuns(context, tx, request);
  const { schedule, now } = locked;
  requireEditable(request.caller, schedule);
  requireNotWithdrawn(request.caller, schedule);
  const [start, end] = [startTime.getTime(), endTime?.getTime() ?? now];
  requireKnownPast(locked, start, end);
  requireOwnPast(schedule, acrossTimingChange ? Infinity : start);
  const occurrences = readableOccurrences(schedule);
  if (occurrences === undefined) throw unreadableTiming();

  // From the next occurrence on, overdue or not, they are the dispatcher's.
  const last = Math.min(end, (schedule.nextTime ?? Infinity) - 1);
  const inRange = await compute(schedule.workspaceId, () => listBetween(occurrences, start, last));
  const earlier = acrossTimingChange ? await selectEarlierRules(tx, schedule, start, [schedule.calendarDays]) : [];
  const local = await compute(schedule.workspaceId, () => spanOfGaps(schedule, earlier, inRange));
  const account = await openAccount(tx, schedule, now, { times: [[start, end]], local });
  const { closing, ranOtherwise } = await compute(schedule.workspaceId, () => {
    if (schedule.state === "paused" || schedule.withdrawnTime) account.bringUpToDate();
    const reopened = account.change(skipCauses, "owed", start, end);
    requireFew(reopened.flatMap((entry) => occurrencesIn(entry, undefined, maxOccurrences + 1)));
    return { ranOtherwise: fillGaps(account, earlier, inRange), closing: account.close(Infinity) };
  });
  await requireRoomFor(tx, schedule, closing.owed.length);
  const ids = await saveAccount(tx, schedule, closing, { trigger: "backfill", caller: request.caller });

  const unsuccessful = await countUnsuccessful(tx, schedule, start, last);
  const warnings = [...cutShort(schedule, start), ...alreadyRun(ranOtherwise), ...endedBadly(unsuccessful)];
  const isQueued = sql.fragment`r.id = any (${arrayOf(ids, "uuid")})`;
  const queued = (await selectRuns(tx, schedule.workspaceId, isQueued, ids.length, request.caller)).reverse();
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
  const message = `start_time: history is kept from ${new Date(kept).toISOString()}; what came before that may have run, here or under a schedule that this one replaces`;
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
  for (let each = occurrences.next(first - 1); each && each.time <= last; each = occurrences.next(each.time)) {
    if (list.push(each) > maxOccurrences) break;
  }
  requireFew(list);
  return list;
}

function requireFew(list: readonly Occurrence[]): void {
  const excess = list[maxOccurrences];
  if (excess === undefined) return;
  const fits = new Date(excess.time - 1000).toISOString();
  throw invalidArgument(
    "end_time",
    `the range has more than ${maxOccurrences} occurrences; end it at ${fits} or before`,
  );
}

function cutShort(schedule: StoredSchedule, startTime: number): Warning[] {
  const recurrence = recurrenceOf(schedule);
  if (recurrence === undefined || !hasBeatBeforeStart(recurrence, startTime)) return [];
  const message = `Nothing before the schedule's start, ${localTimeInWords(recurrence.start)}, is queued. To run earlier periods, move the start back first.`;
  return [{ code: "cut_short_by_start", message }];
}

function alreadyRun(count: number): Warning[] {
  const subject = count === 1 ? "One occurrence of today's rule is" : `${count} occurrences of today's rule are`;
  const message = `${subject} left out, because an earlier timing accounts for ${count === 1 ? "its period" : "their periods"}.`;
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
