// Holds the limited kinds to their limits. It goes by when handlers were called, not by what Tenure counted.
import { readFile } from "node:fs/promises";
import type pg from "pg";
import { type KindName, kinds, listSchedules, putOffSeconds, type Start } from "./fixtures/workload.ts";

/** A start has a slot until its lease ends, by its commit or in any other way. Infinity if it never did. */
type Starts = (Start & { leaseEndTime: number })[];

/** Times are epoch milliseconds. */
export interface LimitEvidence {
  starts: Starts;
  /** The schedules that stand in a line. */
  inLine: string[];
  /** How far ahead the last start is that a rate limit has set aside. */
  promisedAheadMs: number;
}

export interface LimitFindings {
  /** The most that was seen under each limit, which shows whether the round pressed on it. */
  peaks: { running: number; starts: number; workspaceStarts: number };
  putOffRuns: number;
  violations: string[];
}

const { workspaceConcurrency } = kinds.capped;
const { rateLimit, workspaceRateLimit } = kinds.paced;

export function checkLimits({ starts }: LimitEvidence): LimitFindings {
  const violations: string[] = [];
  const inOrder = starts.toSorted((one, other) => one.time - other.time);

  function holdTo(most: number, what: string, counts: ReturnType<typeof countOverlaps>): number {
    for (const { time, count } of counts.filter((each) => each.count > most))
      violations.push(`Start at ${new Date(time).toISOString()}: ${count} ${what}`);
    return peakOf(counts);
  }
  function holdToRate(own: Starts, { runs, seconds }: typeof rateLimit): number {
    const counts = countOverlaps(own, ({ time }) => time + seconds * 1000);
    return holdTo(runs + 1, `starts within ${seconds} s, where the limit is ${runs}`, counts);
  }
  const holdToCap = (own: Starts) => holdTo(workspaceConcurrency, "runs of one workspace at once", countRunning(own));

  const peaks = {
    running: Math.max(...byWorkspace(inOrder, "capped").values().map(holdToCap)),
    starts: holdToRate(
      inOrder.filter(({ kind }) => kind === "paced"),
      rateLimit,
    ),
    workspaceStarts: Math.max(
      ...byWorkspace(inOrder, "paced")
        .values()
        .map((own) => holdToRate(own, workspaceRateLimit)),
    ),
  };
  for (const [runId, attempts] of Map.groupBy(inOrder, (start) => start.runId)) {
    for (const { putOff, time, attempt, leaseEndTime } of attempts) {
      const next = attempts.find((other) => other.attempt > attempt);
      if (putOff && time < leaseEndTime && next && next.time < time + putOffSeconds * 1000)
        violations.push(`Run ${runId} was put off, and started again too soon`);
    }
  }
  return { peaks, putOffRuns: starts.filter(({ putOff }) => putOff).length, violations };
}

/** Whatever says that a slot or a start has not come back since `endTime`, when the last fault was over. */
export function findLeaks({ starts, inLine, promisedAheadMs }: LimitEvidence, endTime: number): string[] {
  const leaks = inLine.map((id) => `${id} is still in line`);
  if (promisedAheadMs > 1000) leaks.push(`A start is still set aside, ${promisedAheadMs} ms ahead`);
  const since = starts.filter(({ time }) => time > endTime).sort((one, other) => one.time - other.time);
  for (const [workspace, own] of byWorkspace(since, "paced"))
    if (own.length === 0) leaks.push(`Workspace ${workspace} has had no start under the rate limits`);
  // More of a workspace's schedules come due together than it has slots, so it fills all that it still has.
  for (const [workspace, own] of byWorkspace(since, "capped"))
    if (peakOf(countRunning(own)) < workspaceConcurrency)
      leaks.push(`Workspace ${workspace} has not used all its slots`);
  return leaks;
}

/** Every workspace that has schedules of the kind, even if it has no start. */
function byWorkspace(starts: Starts, kind: KindName): Map<string, Starts> {
  const schedules = listSchedules(0).filter((schedule) => schedule.kind === kind);
  const ids = new Set(schedules.map(({ workspaceId }) => workspaceId));
  return new Map(
    ids.values().map((id) => [id, starts.filter((start) => start.kind === kind && start.workspaceId === id)]),
  );
}

const countRunning = (starts: Starts) => countOverlaps(starts, ({ leaseEndTime }) => leaseEndTime);

/** For each start, in order: how many have begun and not yet reached their end. */
function countOverlaps(starts: Starts, endOf: (start: Starts[number]) => number): { time: number; count: number }[] {
  let ends: number[] = [];
  return starts.map((start) => {
    ends = [...ends, endOf(start)].filter((end) => end > start.time);
    return { time: start.time, count: ends.length };
  });
}

function peakOf(counts: readonly { count: number }[]): number {
  return counts.reduce((most, { count }) => Math.max(most, count), 0);
}

export async function gatherLimitEvidence(pool: pg.Pool, startsFile: string): Promise<LimitEvidence> {
  // Before the ends, which could otherwise lack that of a run whose slot one of these starts has taken.
  const lines = (await readFile(startsFile, "utf8")).split("\n").slice(0, -1);
  const ends = await pool.query(`
    select run_id || '/' || attempt as key, floor(extract(epoch from max(at)) * 1000)::float8 as time
    from lease_ends group by run_id, attempt`);
  const endTimes = new Map<string, number>(ends.rows.map(({ key, time }) => [key, time]));
  const starts = lines
    .map((line): Start => JSON.parse(line))
    .map((start) => ({ ...start, leaseEndTime: endTimes.get(`${start.runId}/${start.attempt}`) ?? Infinity }));
  const promised = await pool.query(`
    select coalesce(max(start) - extract(epoch from now()) * 1000, 0)::float8 as ms from tenure.limits, unnest(starts) start`);
  const inLine = await pool.query("select id from tenure.schedules where wait_reason = 'limits'");
  return { starts, inLine: inLine.rows.map(({ id }) => id), promisedAheadMs: Math.round(promised.rows[0].ms) };
}
