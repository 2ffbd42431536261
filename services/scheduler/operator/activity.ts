// The last day's runs and the next day's, by the half hour. The history has no index by time, since every run would have to
// write it. So these figures are read schedule by schedule, and where that is too many, from a sample that is scaled up.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { compute } from "../../../libs/shared/processor.ts";
import { readClock } from "../runs/store.ts";
import { isKeptRun } from "../schedules/deleted.ts";
import { type Position, readableOccurrences } from "../schedules/position.ts";
import { selectPosition } from "../schedules/rows.ts";
import { dueTimeOf } from "../schedules/timing.ts";
import type { OperatorContext } from "./context.ts";
import { checkScheduleFilter, type ScheduleFilter } from "./filters.ts";
import { type Obstacle, obstacleTo, readObstacles } from "./obstacles.ts";

const halfHourMs = 1_800_000;
const dayMs = 86_400_000;

/** How much one call reads. */
export interface Budget {
  /** Of the table of schedules. */
  pages: number;
  schedules: number;
  /** Of the *frequent* schedules, which have more than `fewRuns` in the day. It must hold one that runs every second. */
  runs: number;
  failures: number;
  /** The occurrences of frequent schedules that are worked out. */
  occurrences: number;
}

const defaultBudget: Budget = { pages: 2000, schedules: 3000, runs: 90_000, failures: 20_000, occurrences: 20_000 };

/** A few frequent schedules can have most of the runs, so they are sampled apart from the others. */
const fewRuns = 6;
const largeWorkspace = 50_000;

type Subject = Pick<ScheduleFilter, "kind" | "workspaceId">;

function isOf(alias: string, { kind, workspaceId }: Subject): FragmentSqlToken {
  return sql.fragment`${sql.and([
    sql.fragment`true`,
    kind !== undefined && sql.fragment`${sql.identifier([alias, "kind"])} = ${kind}`,
    workspaceId !== undefined && sql.fragment`${sql.identifier([alias, "workspace_id"])} = ${workspaceId}`,
  ])}`;
}

/** Keys of schedules that meet a condition on `s`, shuffled the same way each time. Each stands for `weight` schedules. */
async function sampleSchedules(
  tx: Transaction,
  subject: Subject,
  condition: FragmentSqlToken,
  budget: Budget,
): Promise<{ keys: number[]; weight: number }> {
  const isSmallWorkspace =
    subject.workspaceId !== undefined &&
    !(await tx.exists(
      sql.unsafe`select from tenure.schedules where workspace_id = ${subject.workspaceId} offset ${largeWorkspace}`,
    ));
  const pages = await tx.oneFirst(typed<{ pages: number }>`
    select pg_relation_size('tenure.schedules') / current_setting('block_size')::float8 as pages`);
  const share = isSmallWorkspace ? 1 : Math.min(budget.pages / pages, 1);
  const sampling =
    share < 1 ? sql.fragment`tablesample system (${share * 100}::float4) repeatable (0)` : sql.fragment``;
  const rows = await tx.any(typed<{ key: number; found: number }>`
    select s.key::float8, (count(*) over ())::int as found from tenure.schedules s ${sampling}
    where ${isOf("s", subject)} and ${condition} order by hashint8(s.key) limit ${budget.schedules}`);
  return { keys: rows.map(({ key }) => key), weight: (rows[0] ? rows[0].found / rows.length : 1) / share };
}

/** Those schedules, as `s`, each with its `ordinal` among the keys. */
function schedulesAt(keys: readonly number[]): FragmentSqlToken {
  return sql.fragment`
    unnest(${sql.array(keys, "int8")}) with ordinality sampled (key, ordinal),
    lateral (select * from tenure.schedules where key = sampled.key offset 0) s`;
}

const outcomes = ["succeeded", "failed", "refused", "cancelled", "unfinished"] as const;
type Outcome = (typeof outcomes)[number];

export interface Lateness {
  medianSeconds: number;
  p95Seconds: number;
}

export interface Outcomes {
  halfHours: (Record<Outcome, number> & { startTime: Date; lateness: Lateness | undefined })[];
  lateness: Lateness | undefined;
  estimated: boolean;
  failuresExact: boolean;
}

/** Runs of one half hour that ended alike, and started about as late. */
interface Tally {
  slot: number;
  outcome: Outcome;
  lateSeconds: number | null;
  runs: number;
}

/** By the time of each run's occurrence. */
export function readOutcomes(context: OperatorContext, given: Subject, budget = defaultBudget): Promise<Outcomes> {
  return context.db.transaction(async (tx) => {
    const subject = await checkScheduleFilter(context, tx, given);
    const from = (Math.floor((await readClock(tx)) / halfHourMs) + 1) * halfHourMs - dayMs;
    const { keys, weight } = await sampleSchedules(tx, subject, sql.fragment`true`, budget);
    const counts = await tx.any(typed<{ key: number; runs: number }>`
      select s.key::float8, (select count(*)::int from (${runsOfDay(from)} limit ${fewRuns + 1}) r) as runs
      from ${schedulesAt(keys)} order by ordinal`);
    const rare = counts.filter(({ runs }) => runs > 0 && runs <= fewRuns).map(({ key }) => key);
    const frequent = counts.filter(({ runs }) => runs > fewRuns).map(({ key }) => key);
    const parts = [
      await tallyRuns(tx, rare, from, Number.MAX_SAFE_INTEGER),
      await tallyRuns(tx, frequent, from, budget.runs),
    ];
    const tallies = parts.flatMap((part) =>
      part.tallies.map((tally) => ({ ...tally, runs: tally.runs * part.weight * weight })),
    );

    const estimated = weight > 1 || parts.some((part) => part.weight > 1);
    // A sample would miss the few failures that an operator most wants to see, and they have an index of their own.
    const failures = estimated ? await tallyFailures(tx, subject, from, budget.failures) : undefined;
    const counted = failures
      ? [...tallies.filter(({ outcome }) => outcome !== "failed" && outcome !== "refused"), ...failures]
      : tallies;
    const halfHours = Array.from({ length: dayMs / halfHourMs }, (_, slot) => {
      const ofSlot = counted.filter((tally) => tally.slot === slot);
      const totals = outcomes.map((name) => [
        name,
        Math.round(sumOf(ofSlot.filter(({ outcome }) => outcome === name))),
      ]);
      return {
        ...(Object.fromEntries(totals) as Record<Outcome, number>),
        startTime: new Date(from + slot * halfHourMs),
        lateness: latenessOf(tallies.filter((tally) => tally.slot === slot)),
      };
    });
    return { halfHours, lateness: latenessOf(tallies), estimated, failuresExact: !estimated || failures !== undefined };
  });
}

/** The runs of a schedule `s` whose occurrences lie in the day that begins at `from`. */
function runsOfDay(from: number): FragmentSqlToken {
  const isInDay = sql.fragment`r.id >= tenure.run_id(s.key, ${from}, 0) and r.id < tenure.run_id(s.key, ${from + dayMs}, 0)`;
  return sql.fragment`
    select r.occurrence_at, r.started_at, r.trigger, r.status from tenure.runs r
    where r.workspace_id = s.workspace_id and ${isInDay} and r.status <> 'skipped'
    union all
    select r.occurrence_at, r.started_at, r.trigger, case when r.ending = 'succeeded' then 'succeeded' else 'unfinished' end
    from tenure.open_runs r where ${isInDay}`;
}

function slotOf(from: number): FragmentSqlToken {
  return sql.fragment`floor((tenure.ms(r.occurrence_at) - ${from}) / ${halfHourMs})::int`;
}

/** Reads one schedule after another until it has `limit` runs. Each that was read in full stands for `weight` of them. */
async function tallyRuns(
  tx: Transaction,
  keys: readonly number[],
  from: number,
  limit: number,
): Promise<{ tallies: readonly Tally[]; weight: number }> {
  // A schedule that was saved with a time in the past has been owed only since it was saved.
  const late = sql.fragment`
    date_part('epoch', r.started_at - greatest(r.occurrence_at, s.created_at)) - s.jitter_seconds`;
  const tallies = await tx.any(typed<Tally & { whole: number }>`
    with read as materialized (
      select ordinal, ${slotOf(from)} as slot, r.status as outcome,
             case when r.trigger = 'schedule' and r.started_at is not null then greatest(${late}, 0) end as late
      from ${schedulesAt(keys)}, lateral (${runsOfDay(from)}) r limit ${limit}),
    extent as (
      select case when count(*) < ${limit} then ${keys.length} else greatest(max(ordinal) - 1, 1) end::int as whole from read)
    select slot, outcome, avg(late) as "lateSeconds", count(*)::int as runs, whole from read, extent
    where ordinal <= whole group by slot, outcome, floor(ln(late + 0.001) * 11), whole`);
  return { tallies, weight: tallies[0] ? keys.length / tallies[0].whole : 1 };
}

/** Undefined if the day has too many failures, of all kinds, to count. */
async function tallyFailures(
  tx: Transaction,
  subject: Subject,
  from: number,
  limit: number,
): Promise<readonly Tally[] | undefined> {
  const failures = sql.fragment`
    tenure.runs r where r.status in ('failed', 'refused') and r.finished_at >= tenure.instant(${from})`;
  if (await tx.exists(sql.unsafe`select from ${failures} offset ${limit}`)) return undefined;
  return tx.any(typed<Tally>`
    select ${slotOf(from)} as slot, r.status as outcome, null as "lateSeconds", count(*)::int as runs
    from ${failures} and ${isOf("r", subject)} and ${isKeptRun(sql.identifier(["r"]))} group by 1, 2`);
}

function sumOf(tallies: readonly Tally[]): number {
  return tallies.reduce((sum, { runs }) => sum + runs, 0);
}

function latenessOf(tallies: readonly Tally[]): Lateness | undefined {
  const started = tallies
    .flatMap(({ lateSeconds, ...tally }) => (lateSeconds === null ? [] : { ...tally, lateSeconds }))
    .sort((one, other) => one.lateSeconds - other.lateSeconds);
  const quantile = (share: number): number => {
    let left = sumOf(started) * share;
    return started.find(({ runs }) => (left -= runs) <= 0)?.lateSeconds ?? 0;
  };
  return started.length === 0 ? undefined : { medianSeconds: quantile(0.5), p95Seconds: quantile(0.95) };
}

export interface Forecast {
  halfHours: { startTime: Date; runs: Record<string, number> }[];
  estimated: boolean;
  /** The runs that are left out of the half hours, because of the obstacles. */
  stoppedRuns: number;
  obstacles: Obstacle[];
}

/** Works out the occurrences with the dispatcher's own code. */
export async function readForecast(
  context: OperatorContext,
  given: Subject,
  budget = defaultBudget,
): Promise<Forecast> {
  const { now, schedules, weight, obstacles } = await context.db.transaction(async (tx) => {
    const [subject, now] = [await checkScheduleFilter(context, tx, given), await readClock(tx)];
    const isComing = sql.fragment`s.next_at < tenure.instant(${now + dayMs})`;
    const { keys, weight } = await sampleSchedules(tx, subject, isComing, budget);
    const schedules = await tx.any(
      typed<Position>`select ${selectPosition} from ${schedulesAt(keys)} order by ordinal`,
    );
    return { now, schedules, weight, obstacles: await readObstacles(context, tx, schedules) };
  });

  const from = Math.floor(now / halfHourMs) * halfHourMs;
  const slots = Array.from({ length: dayMs / halfHourMs + 1 }, () => new Map<string, number>());
  let stoppedRuns = 0;
  const add = (schedule: Position, dues: readonly Due[], scale: number): void => {
    const isStopped = obstacleTo(schedule, obstacles) !== undefined;
    for (const { time, runs } of dues) {
      const slot = slots[Math.floor((time - from) / halfHourMs)];
      if (isStopped) stoppedRuns += runs * scale;
      else slot?.set(schedule.kind, (slot.get(schedule.kind) ?? 0) + runs * scale);
    }
  };
  const frequent: Position[] = [];
  for (const schedule of schedules) {
    const dues = await compute("", () =>
      duesOf(schedule, now)
        .take(fewRuns + 1)
        .toArray(),
    );
    if (dues.length > fewRuns) frequent.push(schedule);
    else add(schedule, dues, weight);
  }
  const expanded: { schedule: Position; dues: Due[] }[] = [];
  let left = budget.occurrences;
  for (const schedule of frequent) {
    if (left <= 0) break;
    const dues = await compute("", () => duesOf(schedule, now).toArray());
    expanded.push({ schedule, dues });
    left -= dues.length;
  }
  for (const { schedule, dues } of expanded) add(schedule, dues, (weight * frequent.length) / expanded.length);

  return {
    halfHours: slots.map((runs, slot) => ({
      startTime: new Date(from + slot * halfHourMs),
      runs: Object.fromEntries(runs.entries().map(([kind, count]) => [kind, Math.round(count)])),
    })),
    estimated:
      weight > 1 ||
      expanded.length < frequent.length ||
      expanded.some(({ dues }) => dues.some(({ runs }) => runs !== 1)),
    stoppedRuns: Math.round(stoppedRuns),
    obstacles,
  };
}

interface Due {
  time: number;
  runs: number;
}

const mostInHalfHour = 60;

/** When a schedule comes due in the next day. If that is more than twice a minute, the rest of a half hour goes by its pace. */
function* duesOf(schedule: Position, now: number): Generator<Due> {
  const occurrences = readableOccurrences(schedule);
  if (occurrences === undefined || schedule.nextTime === null) return;
  const end = now + dayMs;
  let inSlot: number[] = [];
  let time = occurrences.next(Math.max(schedule.nextTime, now - schedule.jitterSeconds * 1000) - 1)?.time;
  while (time !== undefined && time < end) {
    const slotEnd = (Math.floor(time / halfHourMs) + 1) * halfHourMs;
    if ((inSlot[0] ?? 0) < slotEnd - halfHourMs) inSlot = [];
    const isDense = inSlot.push(time) > mostInHalfHour;
    const last = isDense ? (occurrences.previous(Math.min(slotEnd, end))?.time ?? time) : time;
    const runs = isDense ? 1 + ((last - time) * mostInHalfHour) / (time - (inSlot[0] ?? 0)) : 1;
    const due = dueTimeOf(schedule, occurrences, time);
    if (due >= now && due < end) yield { time: due, runs };
    time = occurrences.next(last)?.time;
  }
}
