import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type pg from "pg";
import type { Child } from "./child.ts";
import { sum } from "./statistics.ts";
import { cpuSeconds, cpuSince, type Processes } from "./usage.ts";

export interface Burst {
  runsPerSecond: number;
  /** Of every process, servers included. */
  cpuSeconds: number;
  cpuByProcess: Record<string, number>;
}

class LateSetUp extends Error {}

let allowance = 1;

/** The due instant is fixed before the set-up that must precede it. On a slow machine, that takes another try. */
export async function withTimeToSetUp<Result>(measure: () => Promise<Result>): Promise<Result> {
  for (allowance = 1; ; allowance *= 2) {
    try {
      return await measure();
    } catch (error) {
      if (!(error instanceof LateSetUp) || allowance >= 16) throw error;
      console.error(`${error.message}; trying again with twice the time`);
    }
  }
}

/** An instant that leaves `seconds` for the set-up. Cron can name only a whole minute. */
export function dueIn(seconds: number, unit: "second" | "minute" = "second"): number {
  const step = unit === "minute" ? 60_000 : 1000;
  return Math.ceil((Date.now() + allowance * seconds * 1000) / step) * step;
}

export async function sleepUntil(time: number): Promise<void> {
  if (Date.now() > time) throw new LateSetUp("The set-up ran past the due instant");
  await sleep(time - Date.now());
}

/** Polls until `condition` holds, for a minute at most unless it is given longer. */
export async function until(condition: () => Promise<boolean> | boolean, minutes = 1): Promise<void> {
  for (const limit = Date.now() + minutes * 60_000; !(await condition()); await sleep(10))
    assert(Date.now() < limit, "Gave up waiting");
}

/** From the due instant until `stored` resolves: every handler has run, and every outcome is in the system's store. */
export async function timeBurst(
  count: number,
  dueAt: number,
  processes: Processes,
  stored: () => Promise<unknown>,
): Promise<Burst> {
  await sleepUntil(dueAt - 50);
  const before = cpuSeconds(processes);
  await stored();
  const seconds = (Date.now() - dueAt) / 1000;
  const cpuByProcess = cpuSince(before, processes);
  return { runsPerSecond: count / seconds, cpuSeconds: sum(Object.values(cpuByProcess)), cpuByProcess };
}

export async function stopAndCheckTally(workers: readonly Child[], count: number): Promise<void> {
  await Promise.all(workers.map((worker) => worker.stop()));
  const tallies = await Promise.all(workers.map((worker) => worker.heard<{ once: number }>("tally")));
  assert.equal(sum(tallies.map(({ once }) => once)), count, "Every occurrence must run exactly once");
}

export async function checkEffects(sql: pg.Client, count: number): Promise<void> {
  assert.deepEqual((await sql.query("select count(*)::int from effects")).rows, [{ count }]);
}
