// How each kind is doing, across workspaces. `tenure status`, the gauges and OperatorService all read it from here.

import { type FragmentSqlToken, sql } from "slonik";
import type { Access, Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { defaultsStatus } from "../defaults/status.ts";
import { hasThrownAfterCommit } from "../runs/after-commit.ts";
import { isRetrying } from "../runs/by-hand.ts";
import { isKeptRun } from "../schedules/deleted.ts";
import { toDate } from "../schedules/run-record.ts";
import type { PauseReason } from "../schedules/schedule.ts";

export interface KindHealth extends Figures {
  kind: string;
  /** False if it has work, and is not in the config. */
  declared: boolean;
  paused: Partial<Record<PauseReason, number>>;
  hold: { time: Date; actor: string; note: string } | null;
  breakerOpenTime: Date | null;
  /** What needs an operator's attention, a sentence each. */
  problems: string[];
}

interface Figures {
  /** Schedules that the dispatcher has yet to claim, and runs that no consumer has yet started. */
  waiting: number;
  /** How long the oldest of those has been due. One that waits for a limit does not count here. */
  oldestSeconds: number;
  /** How long the oldest work that is still owed has been so, whatever keeps it. */
  behindSeconds: number;
  running: number;
  /** Runs that wait for another attempt, or are in one. */
  retrying: number;
  /** Those whose last attempt threw or timed out. */
  retryingAfterFault: number;
  /** Runs that ended so in the last 24 hours, and have not been retried. */
  failed: number;
  refused: number;
  /** Those of the refused whose payload no longer fits the kind. */
  invalidPayloads: number;
  /** Runs that succeeded in the last 24 hours, and whose handlers then threw. */
  threwAfterCommit: number;
  /** Schedules whose due work waits for a suspension to end, the workspaces that they are in, and the age of the oldest. */
  suspended: number;
  suspendedWorkspaces: number;
  suspendedSeconds: number;
}

const noFigures: Figures = {
  waiting: 0,
  oldestSeconds: 0,
  behindSeconds: 0,
  running: 0,
  retrying: 0,
  retryingAfterFault: 0,
  failed: 0,
  refused: 0,
  invalidPayloads: 0,
  threwAfterCommit: 0,
  suspended: 0,
  suspendedWorkspaces: 0,
  suspendedSeconds: 0,
};

/** deploy/alerts.yaml has the same figure. */
const behindLimitSeconds = 600;
/** So many faults with no success between them are no longer bad luck. */
const failingAfterFaults = 3;
/** Beyond these many rows, reading more would change no verdict. */
const dueRead = 5000;
const failuresRead = 20_000;

interface Stop {
  kind: string;
  holdTime: number | null;
  actor: string;
  note: string;
  openTime: number | null;
}

/**
 * For each declared kind, and any other that has work or is held. Work that waits for its workspace is not late. With no
 * `declared`, every kind is taken for declared.
 */
export function readHealth(db: Pick<Access, "transaction">, declared?: readonly string[]): Promise<KindHealth[]> {
  return db.transaction(async (tx) => {
    const work = [...(await readDue(tx)), ...(await readLines(tx)), ...(await readOpenRuns(tx))];
    const ended = [...(await readFailures(tx)), ...(await readLateErrors(tx))];
    const figures = Map.groupBy([...work, ...ended, ...(await readSuspended(tx))], ({ kind }) => kind);
    const pauses = await tx.any(typed<{ kind: string; reason: PauseReason; count: number }>`
      select kind, pause_reason as reason, count(*)::int from tenure.schedules where state = 'paused' group by 1, 2`);
    const stops = await tx.any(typed<Stop>`
      select kind, tenure.ms(held_at) as "holdTime", held_by as actor, hold_note as note, tenure.ms(opened_at) as "openTime"
      from tenure.kinds where held_at is not null or opened_at is not null`);
    const failing = await tx.anyFirst(typed<{ kind: string }>`
      select kind from tenure.kinds where faults >= ${failingAfterFaults}`);
    const working = new Set(work.map(({ kind }) => kind));
    const others = declared ? [] : [...figures.keys(), ...pauses.map(({ kind }) => kind)];
    const names = new Set([...(declared ?? []), ...working, ...stops.map(({ kind }) => kind), ...others]);

    const kinds: KindHealth[] = [];
    for (const kind of [...names].sort()) {
      const stop = stops.find((each) => each.kind === kind);
      const health = {
        kind,
        declared: !working.has(kind) || (declared?.includes(kind) ?? true),
        ...(figures.get(kind) ?? []).reduce(combine, noFigures),
        paused: Object.fromEntries(
          pauses.filter((each) => each.kind === kind).map(({ reason, count }) => [reason, count]),
        ),
        hold: stop?.holdTime ? { time: new Date(stop.holdTime), actor: stop.actor, note: stop.note } : null,
        breakerOpenTime: toDate(stop?.openTime ?? null),
      };
      const pausedOf = await totalIfMostlyPaused(tx, kind, health.paused.failures ?? 0);
      kinds.push({ ...health, problems: problemsOf(health, failing.includes(kind), pausedOf) });
    }
    return kinds;
  });
}

export interface KindStatus extends KindHealth {
  /** Schedules that keep their workspaces from getting the kind's default. */
  awaitingAdoption: number;
  /** The running schedulers declare it differently. That is no problem, since every rolling deploy passes through it. */
  disputed: boolean;
}

/** Each kind's health, and how its default stands. That reads every schedule, which the gauges are spared. */
export async function readKinds(db: Pick<Access, "transaction">, declared?: readonly string[]): Promise<KindStatus[]> {
  const defaults = await db.transaction(defaultsStatus);
  return (await readHealth(db, declared)).map((health) => {
    const { kind, problems } = health;
    const { awaitingAdoption = 0, isAgreed = true } = defaults.find((each) => each.kind === kind) ?? {};
    const schedules = awaitingAdoption === 1 ? "1 schedule" : `${awaitingAdoption} schedules`;
    const ofAdoption =
      awaitingAdoption > 0 ? [`${kind} has ${schedules} in the place of its default, awaiting adoption`] : [];
    return { ...health, awaitingAdoption, disputed: !isAgreed, problems: [...problems, ...ofAdoption] };
  });
}

type Part = Partial<Figures> & { kind: string };

function combine(total: Figures, part: Part): Figures {
  const entries = (Object.keys(total) as (keyof Figures)[]).map((name) => {
    const value = part[name] ?? 0;
    return [name, name.endsWith("Seconds") ? Math.max(total[name], value) : total[name] + value];
  });
  return Object.fromEntries(entries) as Figures;
}

function secondsSince(time: FragmentSqlToken): FragmentSqlToken {
  return sql.fragment`greatest(date_part('epoch', tenure.now() - ${time}), 0)`;
}

/** A schedule that was saved with a time in the past has been owed only since it was saved. */
const savedTime = sql.fragment`case when s.once_at is not null then s.updated_at else s.created_at end`;
const owedSince = sql.fragment`case when s.due_at is not null then greatest(s.due_at, ${savedTime}) end`;

/** Has a row for every kind that has a schedule with anything to come. */
function readDue(tx: Transaction): Promise<readonly Part[]> {
  const due = sql.fragment`tenure.schedules s where s.kind = kinds.kind and s.claim_at <= (select tenure.now()) and s.wait_reason is null`;
  return tx.any(typed<Part>`
    with recursive kinds (kind) as (
      select min(kind) from tenure.schedules where claim_at is not null and wait_reason is null
      union all
      select (select min(kind) from tenure.schedules where claim_at is not null and wait_reason is null and kind > kinds.kind)
      from kinds where kind is not null)
    select kind, (select count(*)::int from ${due}) as waiting, ${secondsSince(sql.fragment`claim`)} as "oldestSeconds",
           ${secondsSince(sql.fragment`least(claim, owed)`)} as "behindSeconds"
    from kinds, lateral (
      select min(claim_at) as claim, min(owed) as owed
      from (select s.claim_at, ${owedSince} as owed from ${due} order by s.claim_at limit ${dueRead}) first) oldest
    where kind is not null`);
}

function readLines(tx: Transaction): Promise<readonly Part[]> {
  return tx.any(typed<Part>`
    select kind, count(*)::int as waiting, ${secondsSince(sql.fragment`min(least(claim_at, ${owedSince}))`)} as "behindSeconds"
    from tenure.schedules s where wait_reason = 'limits' group by kind`);
}

/**
 * A run that is being tried again has been owed since its occurrence, or its first attempt if somebody asked for it, and may
 * keep its schedule's next one waiting. A run on offer is not counted as waiting if its schedule already is.
 */
function readOpenRuns(tx: Transaction): Promise<readonly Part[]> {
  const occurred = sql.fragment`greatest(r.occurrence_at + s.jitter_seconds * interval '1 second', s.saved_at)`;
  const since = sql.fragment`least(s.owed, case
    when ${isRetrying} and r.trigger = 'schedule' then least(r.started_at, ${occurred})
    when ${isRetrying} and r.trigger <> 'retry' then r.started_at
    when r.phase in ('waiting', 'offered') then greatest(r.due_at, s.created_at) end)`;
  return tx.any(typed<Part>`
    select r.kind, count(*) filter (where r.phase = 'offered' and s.is_waiting is not true)::int as waiting,
           count(*) filter (where r.phase = 'leased')::int as running,
           count(*) filter (where ${isRetrying})::int as retrying,
           count(*) filter (where ${isRetrying} and r.outcome_code in ('error', 'timeout'))::int as "retryingAfterFault",
           ${secondsSince(sql.fragment`min(r.due_at) filter (where r.phase = 'offered')`)} as "oldestSeconds",
           ${secondsSince(sql.fragment`min(${since})`)} as "behindSeconds"
    from tenure.open_runs r, lateral (
      select s.created_at, s.wait_reason, s.jitter_seconds, ${savedTime} as saved_at, ${owedSince} as owed,
             s.claim_at <= (select tenure.now()) as is_waiting
      from tenure.schedules s where s.key = r.schedule_key limit 1) s
    where coalesce(s.wait_reason, 'limits') = 'limits' or r.phase <> 'waiting' group by r.kind`);
}

function readSuspended(tx: Transaction): Promise<readonly Part[]> {
  const queuedSince = sql.fragment`(
    select min(greatest(r.occurrence_at, s.created_at)) from tenure.open_runs r where tenure.is_run_of(r.id, s.key))`;
  return tx.any(typed<Part>`
    select kind, count(*)::int as suspended, count(distinct workspace_id)::int as "suspendedWorkspaces",
           ${secondsSince(sql.fragment`min(least(${owedSince}, ${queuedSince}))`)} as "suspendedSeconds"
    from tenure.schedules s where wait_reason = 'suspension' group by kind`);
}

function readFailures(tx: Transaction): Promise<readonly Part[]> {
  return tx.any(typed<Part>`
    select kind, count(*) filter (where status = 'failed')::int as failed, count(*) filter (where status = 'refused')::int as refused,
           count(*) filter (where outcome_code = 'invalid_payload')::int as "invalidPayloads"
    from (
      select r.kind, r.status, r.outcome_code from tenure.runs r
      where r.status in ('failed', 'refused') and r.finished_at > tenure.now() - interval '24 hours'
        and ${isKeptRun(sql.identifier(["r"]))}
      order by r.finished_at desc limit ${failuresRead}) latest
    group by kind`);
}

function readLateErrors(tx: Transaction): Promise<readonly Part[]> {
  return tx.any(typed<Part>`
    select kind, count(*)::int as "threwAfterCommit" from (
      select r.kind from tenure.runs r
      where ${hasThrownAfterCommit} and r.status = 'succeeded' and r.finished_at > tenure.now() - interval '24 hours'
        and ${isKeptRun(sql.identifier(["r"]))}
      order by r.finished_at desc limit ${failuresRead}) latest
    group by kind`);
}

/** How many schedules the kind has, if failures have paused half or more. A few workspaces' own failures are no incident. */
async function totalIfMostlyPaused(tx: Transaction, kind: string, paused: number): Promise<number | undefined> {
  if (paused === 0) return undefined;
  // No index has all of a kind's schedules, and this one usually shows that enough of them are well.
  const waiting = sql.unsafe`
    select from tenure.schedules where kind = ${kind} and claim_at is not null and wait_reason is null and state = 'enabled' offset ${paused}`;
  if (await tx.exists(waiting)) return undefined;
  const total = await tx.oneFirst(typed<{ count: number }>`
    select count(*)::int from (select from tenure.schedules where kind = ${kind} limit ${2 * paused + 1}) s`);
  return total <= 2 * paused ? total : undefined;
}

function problemsOf(health: Omit<KindHealth, "problems">, hasFaults: boolean, pausedOf: number | undefined): string[] {
  const { kind, declared, hold, breakerOpenTime, behindSeconds, invalidPayloads, threwAfterCommit, paused } = health;
  const at = (time: Date): string => time.toISOString().replace(/\.\d+Z$/, "Z");
  const isFailing = hasFaults && !breakerOpenTime && health.retryingAfterFault + health.failed > 0;
  return [
    !declared && `${kind} has work, but is not in the config`,
    hold && `${kind} has been held by ${hold.actor} since ${at(hold.time)}${hold.note && `: ${hold.note}`}`,
    breakerOpenTime && `${kind} has an outage: its breaker has been open since ${at(breakerOpenTime)}`,
    isFailing &&
      `${kind} is failing: ${failingAfterFaults} or more attempts have thrown or timed out since its last success`,
    behindSeconds > behindLimitSeconds && `${kind} is ${Math.round(behindSeconds / 60)} minutes behind`,
    invalidPayloads > 0 && `${kind} no longer takes its saved payloads, and has refused ${invalidPayloads} of its runs`,
    threwAfterCommit > 0 &&
      `${kind} threw after its commit in ${threwAfterCommit} of its runs, so some work may be undone`,
    pausedOf !== undefined && `${kind} has had ${paused.failures} of its ${pausedOf} schedules paused for failures`,
  ].filter((problem) => typeof problem === "string");
}
