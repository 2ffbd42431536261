// Putting one schedule back on its feet, for an operator or after an outage.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { backfillSchedule } from "../library/backfill.ts";
import { type LibraryContext, type ScheduleScope, workspaceForChange } from "../library/context.ts";
import { lockForChange, lockForRuns } from "../library/lock.ts";
import { requireRoomFor } from "../library/manual-runs.ts";
import { toSchedule } from "../library/read.ts";
import { requireKindConsent, resumeAfterOutage } from "../library/resume.ts";
import type { Outage } from "../runs/breaker.ts";
import { forgiveFaults, isChargedSince, takeFromHistory } from "../runs/by-hand.ts";
import { type Happening, raiseEvents } from "../runs/events.ts";
import { countOpenRuns, enqueueRuns, maxOpenRuns } from "../runs/queueing.ts";
import type { RunStore } from "../runs/store.ts";
import { endedPauses, isPauseSeconded } from "../schedules/changes.ts";
import { requireSource } from "../schedules/pauses.ts";
import { savePositions, type StoredSchedule } from "../schedules/rows.ts";

/** Queues again as many of a locked schedule's runs as it has room for, oldest first. Each keeps who first asked for it. */
export async function retryWhere(
  tx: Transaction,
  schedule: StoredSchedule,
  condition: FragmentSqlToken,
): Promise<string[]> {
  await requireRoomFor(tx, schedule, 1);
  const runs = await takeFromHistory(tx, schedule, condition, maxOpenRuns - (await countOpenRuns(tx, schedule.key)));
  const ids = await enqueueRuns(
    tx,
    schedule.key,
    runs.map((run) => ({ ...run, trigger: "retry" })),
  );
  await savePositions(tx, [schedule]);
  return ids;
}

/**
 * For each pause of a schedule that meets a condition on `p`: queues again what failed or was
 * refused in the streak before it, and then the occurrences that were overdue at it or came during it. Repeating it adds
 * nothing. Returns how many runs it queued.
 */
export async function catchUp(
  context: LibraryContext,
  tx: Transaction,
  scope: ScheduleScope,
  condition: FragmentSqlToken,
): Promise<number> {
  let queued = 0;
  for (const pause of await pausesOf(tx, (await lockForRuns(context, tx, scope)).schedule, condition)) {
    // Read again, as the pause before has moved its position.
    const { schedule } = await lockForRuns(context, tx, scope);
    queued += await retryStreak(tx, schedule, pause);
    queued += await queueSkipped(context, tx, schedule, pause);
  }
  return queued;
}

async function retryStreak(tx: Transaction, schedule: StoredSchedule, pause: Pause): Promise<number> {
  const { workspaceId, key } = schedule;
  const ofStreak = sql.fragment`
    r.status <> 'cancelled' and r.trigger in ('schedule', 'retry')
    and r.id = tenure.run_id(${key}, tenure.ms(r.occurrence_at), 0)
    and r.finished_at between tenure.instant(${pause.enabledTime}) and tenure.instant(${pause.resumeTime})
    and r.id < tenure.run_id(${key}, ${pause.resumeTime + 1}, 0)
    and r.id >= coalesce((
      select id from tenure.runs
      where workspace_id = ${workspaceId} and tenure.is_run_of(id, ${key}) and status = 'succeeded' and trigger = 'schedule'
        and id < tenure.run_id(${key}, ${pause.resumeTime + 1}, 0)
      order by id desc limit 1), tenure.run_id(${key}, 0, 0))`;
  return (await retryWhere(tx, schedule, ofStreak)).length;
}

interface Pause {
  /** When the schedule was resumed from the pause before, or 0. */
  enabledTime: number;
  pauseTime: number;
  resumeTime: number;
}

/** Oldest first. An import takes over from its last run, which is earlier than its resume. */
function pausesOf(tx: Transaction, { key }: StoredSchedule, condition: FragmentSqlToken): Promise<readonly Pause[]> {
  return tx.any(typed<Pause>`
    select coalesce(tenure.ms(case p.earlier_reason when 'imported' then s.pruned_through end), tenure.ms(p.enabled_at), 0) as "enabledTime",
           tenure.ms(p.paused_at) as "pauseTime", tenure.ms(p.resumed_at) as "resumeTime"
    from tenure.schedules s, lateral ${endedPauses} p where s.key = ${key} and ${condition} order by p.version`);
}

async function queueSkipped(
  context: LibraryContext,
  tx: Transaction,
  { workspaceId, key, id: scheduleId, onceTime }: StoredSchedule,
  { enabledTime, pauseTime, resumeTime }: Pause,
): Promise<number> {
  // A backfill may have split the range of an earlier pause since, so a row's own age does not tell whose it is.
  const overdueTime = await tx.oneFirst(typed<{ time: number | null }>`
    select tenure.ms(min(occurrence_at)) as time from tenure.runs
    where workspace_id = ${workspaceId} and id >= tenure.run_id(${key}, ${onceTime ?? enabledTime}, 0) and tenure.is_run_of(id, ${key})
      and occurrence_at <= tenure.instant(${resumeTime}) and status = 'skipped' and outcome_code = 'paused' and finished_at >= tenure.instant(${pauseTime - 60_000})`);
  const [startTime, endTime] = [new Date(Math.min(overdueTime ?? pauseTime, pauseTime)), new Date(resumeTime)];
  return (
    await backfillSchedule(context, tx, { workspaceId, scheduleId, startTime, endTime, acrossTimingChange: true })
  ).length;
}

/**
 * Gives back what an outage's first faults cost, before they were known for one: attempts, runs that failed, streaks and
 * pauses. It can be stopped and begun again, and several schedulers may be at it together.
 */
export async function forgiveOutage(store: RunStore, outage: Outage, signal: AbortSignal): Promise<void> {
  const { kind, from, through } = outage;
  const context = { ...store, scheduleQuota: 0, changesManaged: true };
  const scopes = await store.db.transaction((tx) =>
    tx.any(typed<ScheduleScope>`
      select workspace_id as "workspaceId", schedule_id as "scheduleId" from tenure.open_runs r
      where r.kind = ${kind} and ${isChargedSince(from)}
      union
      select workspace_id, schedule_id from tenure.runs r where r.status = 'failed' and ${failedIn(outage)}`),
  );
  for (const scope of scopes) {
    if (signal.aborted) return;
    await store.db
      .transaction((tx) => forgiveSchedule(context, tx, scope, outage))
      .catch((error: unknown) => {
        if (!(error instanceof TenureError)) throw error;
        const names = { workspace: scope.workspaceId, schedule: scope.scheduleId, kind, reason: error.reason };
        store.log.warn(names, "a schedule keeps the faults of an outage");
      });
  }
  await store.db.transaction((tx) =>
    tx.query(sql.unsafe`
      update tenure.kinds set forgive_from = null, forgive_through = null
      where kind = ${kind} and tenure.ms(forgive_through) = ${through}`),
  );
}

function failedIn({ kind, from, through }: Outage): FragmentSqlToken {
  return sql.fragment`
    r.kind = ${kind} and r.status || '' = 'failed' and r.outcome_code in ('error', 'timeout')
    and r.finished_at between tenure.instant(${from}) and tenure.instant(${through})`;
}

async function forgiveSchedule(
  context: LibraryContext,
  tx: Transaction,
  scope: ScheduleScope,
  outage: Outage,
): Promise<void> {
  await tx.query(sql.unsafe`set local lock_timeout = '1s'`);
  // In a suspended workspace the runs wait, as any others do.
  const locked = await lockForChange(context, tx, await workspaceForChange(context, tx, scope), scope);
  const { schedule, kind } = locked;
  requireSource(schedule);
  await forgiveFaults(tx, schedule, outage.from);
  // Whoever paused it for another reason does not expect its failed runs to start again.
  const isWanted =
    schedule.state !== "paused" || (schedule.pauseReason === "failures" && !(await isPauseSeconded(tx, schedule)));
  const room = isWanted ? Math.max(maxOpenRuns - (await countOpenRuns(tx, schedule.key)), 0) : 0;
  const runs = await takeFromHistory(tx, schedule, failedIn(outage), room);
  await enqueueRuns(tx, schedule.key, runs);
  const counted = runs.filter(({ trigger }) => trigger === "schedule").length;
  await savePositions(tx, [{ ...schedule, failureStreak: Math.max(schedule.failureStreak - counted, 0) }]);
  const restored = runs.map(
    ({ id }): Happening => ({ schedule, type: "run_restored", runId: id, code: "", message: "" }),
  );
  await raiseEvents(tx, context.kinds, restored);
  if (schedule.state !== "paused" || !runs.some(({ id }) => id === schedule.lastPauseRunId)) return;
  await requireKindConsent(kind, () => toSchedule(schedule, null), tx);
  await resumeAfterOutage(tx, locked, "Its failures were part of an outage of its kind");
  await raiseEvents(tx, context.kinds, [{ schedule, type: "schedule_resumed", runId: "", code: "", message: "" }]);
}
