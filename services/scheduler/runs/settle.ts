import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import { type Kind, kindOrDefault } from "../kinds/kind.ts";
import { afterOutcome, canPause } from "../schedules/pauses.ts";
import { type NewPosition, paused, type Position } from "../schedules/position.ts";
import { savePositions, selectPosition } from "../schedules/rows.ts";
import type { Trigger } from "../schedules/run-record.ts";
import { type ArchivedRun, archiveRuns, reportArchived } from "./archive.ts";
import { type EndingType, judge, type Tally, type Verdict } from "./ending.ts";
import { type Happening, pausesIn, raiseEvents } from "./events.ts";
import { countFaults } from "./breaker.ts";
import { wakeLines } from "./limits/starts.ts";
import { reportPositions, type RunStore } from "./store.ts";
import { deleteRuns, updateRuns } from "./transitions.ts";

interface EndedRun extends Tally {
  id: string;
  scheduleKey: number;
  workspaceId: string;
  scheduleId: string;
  kind: string;
  trigger: Trigger;
  ending: EndingType;
  code: string | null;
  message: string | null;
  finishTime: number;
}

type JudgedRun = EndedRun & { verdict: Verdict };

/**
 * Tells schedules how their runs' attempts ended, exactly once: a run moves to the history or back to waiting, the
 * streak moves, and the schedule is released. A schedule that is locked is left for `settleLeftovers`. Returns the function
 * that logs and counts it all, to be called after the commit. `successes` are those that the transaction has archived already.
 */
export async function settle(
  store: RunStore,
  tx: Transaction,
  scheduleKeys: readonly number[],
  successes: readonly { kind: string }[] = [],
): Promise<() => void> {
  if (scheduleKeys.length === 0) return () => {};
  const schedules = await lockSchedules(tx, scheduleKeys);
  const ended = await lockEndedRuns(tx, schedules);
  // Faults that are recorded together with a success are not known to have come in a row.
  const working = new Set(
    [...successes, ...ended.filter(({ ending }) => ending === "succeeded")].map(({ kind }) => kind),
  );
  const faults = ended.filter((run) => run.ending === "fault" && !needsOperator(run) && !working.has(run.kind));
  const breakers = await countFaults(tx, store.kinds, faults);
  const runs = ended
    .toSorted((one, other) => one.finishTime - other.finishTime)
    .map((run) => ({ ...run, verdict: verdictOn(run, kindOrDefault(store.kinds, run.kind), breakers.open) }));
  const bySchedule = Map.groupBy(runs, ({ scheduleKey }) => scheduleKey);
  const changes = schedules.flatMap((schedule) => {
    const own = bySchedule.get(schedule.key);
    const kind = kindOrDefault(store.kinds, schedule.kind);
    return own ? [own.reduce((change, run) => hear(change, run, kind, schedule.now), schedule as NewPosition)] : [];
  });
  const archived = await archiveFinal(tx, runs);
  await requeue(tx, runs);
  await savePositions(tx, changes);
  await wakeLines(tx, store.kinds, changes);
  await raiseEvents(tx, store.kinds, [...runs.flatMap(badEndOf), ...pausesIn(changes)]);

  return () => {
    for (const kind of breakers.opened) store.log.error({ kind }, "breaker opened");
    reportArchived(store, archived);
    reportPositions(store, changes);
    for (const { verdict, kind, ending } of runs) {
      if (!verdict.final && ending !== "returned" && ending !== "unstarted")
        store.metrics.retries.inc({ kind, cause: ending });
    }
  };
}

/** Settles the runs whose attempt has ended, and that whoever ended it did not settle. */
export async function settleLeftovers(store: RunStore): Promise<void> {
  const report = await store.db.transaction(async (tx) => {
    // Locking here passes over the schedules that callers hold, which would otherwise fill every batch.
    const keys = await tx.anyFirst(typed<{ key: number }>`
      select s.key::float8 from tenure.open_runs r,
      lateral (select key from tenure.schedules where key = r.schedule_key for no key update skip locked) s
      where r.offered_at is not null and r.phase = 'ended' and r.finished_at < tenure.now() - interval '500 ms'
      limit 5000`);
    // A claim that was in flight when an erasure began can leave a run whose schedule is gone.
    const where = sql.fragment`
      r.offered_at is not null and r.phase = 'ended'
      and (select true from tenure.schedules s where s.key = r.schedule_key) is null`;
    await tx.query(sql.unsafe`${deleteRuns("discard", { where, limit: sql.fragment`limit 5000` })}`);
    return settle(store, tx, keys);
  });
  report();
}

/** It is no sign of an outage, and waiting does not cure it. */
function needsOperator({ ending, code }: EndedRun): boolean {
  return ending === "fault" && (code === "steps_changed" || code === "transaction_ended");
}

/** A fault during an outage costs the run nothing. The breaker keeps it from starting again at once. */
function verdictOn(run: EndedRun, kind: Kind, outages: ReadonlySet<string>): Verdict {
  if (needsOperator(run)) return { final: true, status: "failed" };
  if (run.ending !== "fault" || !outages.has(run.kind)) return judge(run.ending, run, kind, Math.random());
  return {
    final: false,
    delaySeconds: 0,
    faults: run.faults,
    lostLeases: run.lostLeases,
    interruptions: run.interruptions,
  };
}

function badEndOf({ id, workspaceId, scheduleId, kind, code, message, verdict }: JudgedRun): Happening[] {
  if (!verdict.final || (verdict.status !== "failed" && verdict.status !== "refused")) return [];
  const schedule = { workspaceId, id: scheduleId, kind };
  return [{ schedule, type: `run_${verdict.status}`, runId: id, code: code ?? "", message: message ?? "" }];
}

function hear(schedule: NewPosition, { id, trigger, code, verdict }: JudgedRun, kind: Kind, now: number): NewPosition {
  if (!verdict.final || trigger !== "schedule") return schedule;
  if (verdict.status === "skipped") return { ...schedule, superseded: true };
  const { streak, pause } = afterOutcome(
    schedule.failureStreak,
    { status: verdict.status, code },
    kind.pauseAfterFailures,
  );
  const counted = { ...schedule, failureStreak: streak };
  return pause !== undefined && canPause(schedule, pause) ? paused(counted, pause, now, { runId: id }) : counted;
}

function lockSchedules(tx: Transaction, keys: readonly number[]): Promise<readonly (Position & { now: number })[]> {
  return tx.any(typed<Position & { now: number }>`
    select ${selectPosition}, (select tenure.ms(tenure.now())) as now
    from tenure.schedules s
    where s.key = any (${sql.array(keys, "int8")})
    for no key update skip locked`);
}

function lockEndedRuns(tx: Transaction, schedules: readonly Position[]): Promise<readonly EndedRun[]> {
  return tx.any(typed<EndedRun>`
    select run.*
    from unnest(${sql.array(
      schedules.map(({ key }) => key),
      "int8",
    )}) key,
    lateral (
      select r.id, r.schedule_key::float8 as "scheduleKey", r.kind, r.trigger, r.ending, r.outcome_code as code,
             r.workspace_id as "workspaceId", r.schedule_id as "scheduleId", r.outcome_message as message,
             r.faults, r.lost_leases as "lostLeases", r.interruptions, r.deferred_seconds as "deferredSeconds",
             tenure.ms(r.finished_at) as "finishTime"
      from tenure.open_runs r
      where tenure.is_run_of(r.id, key) and r.phase = 'ended'
      for update skip locked) run`);
}

async function archiveFinal(tx: Transaction, runs: readonly JudgedRun[]): Promise<readonly ArchivedRun[]> {
  const finals = runs.flatMap(({ id, verdict }) => (verdict.final ? [{ id, ...verdict }] : []));
  if (finals.length === 0) return [];
  const asked = unnest("asked", finals, { id: ["uuid", (run) => run.id], status: ["text", (run) => run.status] });
  return archiveRuns(tx, deleteRuns("archive", { asked }), sql.fragment`asked.status`, true);
}

async function requeue(tx: Transaction, runs: readonly JudgedRun[]): Promise<void> {
  const retries = runs.flatMap(({ id, verdict }) => (verdict.final ? [] : [{ id, ...verdict }]));
  if (retries.length === 0) return;
  const asked = unnest("asked", retries, {
    id: ["uuid", (run) => run.id],
    delay: ["float8", (run) => run.delaySeconds],
    faults: ["int4", (run) => run.faults],
    lost_leases: ["int4", (run) => run.lostLeases],
    interruptions: ["int4", (run) => run.interruptions],
  });
  const set = sql.fragment`
    watched = true, attempts = r.attempts - (r.ending = 'unstarted')::int,
    started_at = case when r.ending <> 'unstarted' or r.attempts > 1 then r.started_at end,
    stale_at = case when r.ending <> 'unstarted' then r.stale_at end,
    due_at = case
      when r.ending in ('returned', 'unstarted') then r.due_at
      when r.ending = 'deferred' then greatest(r.due_at, tenure.now() + asked.delay * interval '1 second')
      else tenure.now() + asked.delay * interval '1 second' end,
    attempt_errors = case when r.ending in ('fault', 'interrupted', 'lease_lost')
      then tenure.with_error(r.attempt_errors, r.attempts, r.finished_at, r.outcome_code, r.outcome_message, r.error_detail)
      else r.attempt_errors end,
    faults = asked.faults, lost_leases = asked.lost_leases, interruptions = asked.interruptions`;
  await tx.query(sql.unsafe`${updateRuns("requeue", { asked }, set)}`);
}
