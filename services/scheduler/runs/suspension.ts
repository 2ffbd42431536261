// `whileSuspended: "skip"`: what comes due in a suspended workspace goes into the schedule's account as skipped, when it comes
// due. Nothing is decided afterwards, so an occurrence that follows the suspension's end, however closely, runs.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import { eventLoopSharer } from "../../../libs/shared/waiting.ts";
import type { Occurrence } from "../recurrence/index.ts";
import { insertSkipped } from "../schedules/entries.ts";
import { nextOccurrence, type Position, readableOccurrences, upcoming } from "../schedules/position.ts";
import type { SkippedRange } from "../schedules/range.ts";
import { lastDueBy, previousTimeOf, timingIn } from "../schedules/timing.ts";
import { type Planned, savePlans } from "./offer.ts";
import { deleteRuns } from "./transitions.ts";

export type SuspendedSchedule = Position & { ctid: string; now: number };

interface Skipping {
  key: number;
  workspaceId: string;
  skipped: SkippedRange;
  /** The occurrence before the range, by the present timing. */
  before: Occurrence | undefined;
}

/**
 * Skips all that these locked schedules have due, and moves each on to its next occurrence. One that still has a run, which
 * has begun or was asked for by hand, then waits for the suspension's end. Their rules must be readable.
 */
export async function skipSuspended(tx: Transaction, schedules: readonly SuspendedSchedule[]): Promise<void> {
  if (schedules.length === 0) return;
  const plans: Planned[] = [];
  const ranges: Skipping[] = [];
  const giveWay = eventLoopSharer();
  for (const schedule of schedules) {
    const { key, workspaceId, timeZone, now } = schedule;
    const [first, occurrences] = [nextOccurrence(schedule), readableOccurrences(schedule)];
    let { nextTime, nextLocalTime, dueTime } = schedule;
    if (first && occurrences && dueTime !== null && dueTime <= now) {
      const throughTime = Math.max(first.time, lastDueBy(schedule, occurrences, now)?.time ?? 0);
      const previousTime = previousTimeOf(schedule, occurrences, first.time);
      const skipped = { first, throughTime, previousTime, timeZone, timing: schedule, cause: "suspended" } as const;
      ranges.push({ key, workspaceId, skipped, before: occurrences.previous(first.time) });
      ({ nextTime, nextLocalTime, dueTime } = upcoming(schedule, occurrences, occurrences.next(throughTime)));
    }
    plans.push({ schedule, plan: { nextTime, nextLocalTime, dueTime, claimTime: dueTime } });
    await giveWay();
  }
  const keys = schedules.map(({ key }) => key);
  await skipQueued(tx, schedules);
  const extended = new Set(await extendRows(tx, ranges));
  await insertSkipped(
    tx,
    ranges.filter(({ key }) => !extended.has(key)),
  );
  await savePlans(tx, plans);
  await tx.query(sql.unsafe`
    update tenure.schedules s set wait_reason = 'suspension', claim_at = null
    where s.key = any (${sql.array(keys, "int8")})
      and (select true from tenure.open_runs r where tenure.is_run_of(r.id, s.key) limit 1)`);
}

/** An automatic run that is due, and has never begun, is as stale as the occurrences behind it. */
async function skipQueued(tx: Transaction, schedules: readonly Position[]): Promise<void> {
  const byKey = new Map(schedules.map((schedule) => [schedule.key, schedule]));
  const asked = sql.fragment`(
    select run.id from unnest(${sql.array([...byKey.keys()], "int8")}) key,
    lateral (select id from tenure.open_runs o where tenure.is_run_of(o.id, key) offset 0) run) asked`;
  const where = sql.fragment`
    r.phase = 'waiting' and r.trigger = 'schedule' and r.attempts = 0 and r.due_at <= (select tenure.now())`;
  const runs = await tx.any(typed<Occurrence & { key: number; previousTime: number | null; timeZone: string }>`
    ${deleteRuns("discard", { asked, where })}
    returning r.schedule_key::float8 as key, tenure.ms(r.occurrence_at) as time, r.local_time as "localTime",
              tenure.ms(r.previous_at) as "previousTime", r.time_zone as "timeZone"`);
  await insertSkipped(
    tx,
    runs.map(({ key, time, localTime, ...span }) => ({
      key,
      skipped: {
        ...span,
        first: { time, localTime },
        throughTime: time,
        timing: byKey.get(key) as Position,
        cause: "suspended",
      },
    })),
  );
}

/**
 * Adds each range to the row that ends where it begins, if a suspension skipped that under the same timing, so that a long
 * suspension leaves one row. Returns the keys of those schedules. A row of one occurrence is stored without its timing.
 */
async function extendRows(tx: Transaction, ranges: readonly Skipping[]): Promise<readonly number[]> {
  if (ranges.length === 0) return [];
  const table = unnest("t", ranges, {
    key: ["int8", ({ key }) => key],
    workspace_id: ["text", ({ workspaceId }) => workspaceId],
    previous: ["int8", ({ skipped }) => skipped.previousTime],
    through: ["int8", ({ skipped }) => skipped.throughTime],
    timing: ["text", ({ skipped }) => JSON.stringify(timingIn(skipped.timing))],
    before: ["int8", ({ before }) => before?.time],
    before_local: ["text", ({ before }) => before?.localTime],
  });
  return tx.anyFirst(typed<{ key: number }>`
    with found as materialized (
      select t.*, last.id from ${table}, lateral (
        select r.id from tenure.runs r
        where r.workspace_id = t.workspace_id and tenure.is_run_of(r.id, t.key)
          and r.id = tenure.run_id(t.key, tenure.ms(r.occurrence_at), 0)
        order by r.id desc limit 1) last)
    update tenure.runs r set skipped_through = tenure.instant(f.through), timing = f.timing::jsonb, finished_at = tenure.now()
    from found f
    where r.workspace_id = f.workspace_id and r.id = f.id and r.status = 'skipped' and r.outcome_code = 'suspended'
      and tenure.ms(r.skipped_through) = f.previous
      and coalesce(r.timing = f.timing::jsonb, tenure.ms(r.occurrence_at) = f.before and r.local_time = f.before_local)
    returning f.key::float8`);
}
