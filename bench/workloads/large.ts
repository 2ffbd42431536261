import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { type Burst, dueIn } from "../harness/burst.ts";
import { Rig } from "../harness/servers.ts";
import { median, sum } from "../harness/statistics.ts";
import { cpuSeconds, cpuSince } from "../harness/usage.ts";
import { createSchedules, type Deployment, deploy, type Layout, runBurst } from "../tenure/deployment.ts";
import { probe } from "./waiting.ts";

type LargeBurst = Burst & { peakMegabytes: number };

const pageSize = 200;

/** Saves `count` schedules, and lets them all come due. */
export async function manySchedules(count: number): Promise<LargeBurst & { savedPerSecond: number }> {
  await using rig = new Rig();
  const deployment = await deploy(rig, count);
  const dueAt = dueIn(10 + count / 12_000);
  const savedPerSecond = await createSchedules(deployment, "no-op", count, dueAt);
  await settle(deployment);
  return { ...(await runBurst(deployment, count, dueAt)), savedPerSecond };
}

/**
 * With `count` schedules and none due: the share of a core that all processes use, how long one more takes from its launch
 * to be ready, and how late one more schedule's runs are.
 */
export async function idle(
  count: number,
  layout?: Layout,
): Promise<{ cpuShare: number; readyMs: number; lateness: number[] }> {
  await using rig = new Rig();
  const deployment = await deploy(rig, 0, layout);
  const seconds = Math.min(60, Math.ceil(count / 10_000));
  await createSchedules(deployment, "no-op", count, dueIn(3600));
  await settle(deployment);
  // V8 spends the first half minute of quiet on giving memory back.
  await sleep(seconds * 750);
  const before = cpuSeconds(deployment.processes);
  await sleep(seconds * 1000);
  const cpuShare = sum(Object.values(cpuSince(before, deployment.processes))) / seconds;
  const lateness = await probe(deployment, dueIn(2), Math.ceil((seconds * 5) / 3));
  const launchedAt = Date.now();
  await deployment.startWorker().heard(layout?.workers ? "worker ready" : "serve ready");
  return { cpuShare, readyMs: Date.now() - launchedAt, lateness };
}

/** A burst on top of 50 past runs for each schedule. One schedule has as many as there are schedules, to be paged. */
export async function longHistory(count: number): Promise<LargeBurst & { firstPageMs: number; lastPageMs: number }> {
  await using rig = new Rig();
  const deployment = await deploy(rig, count);
  const dueAt = dueIn(8 + count / 1800);
  await createSchedules(deployment, "no-op", count, dueAt);
  await deployment.sql.query(
    `insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status, attempts,
                              started_at, finished_at)
     select s.workspace_id, tenure.run_id(s.key, ms, 0), s.id, s.kind, at, '2026-01-01T00:00:00', s.time_zone, 'schedule',
            'succeeded', 1, at, at
     from (select * from tenure.schedules order by workspace_id, key) s,
          generate_series(case when s.id = '0' then $2::int + 49 else 49 end, 1, -1) ago,
          lateral (select $1::float8 - ago * 3600000::float8 as ms) m, tenure.instant(ms) at`,
    [dueAt, count],
  );
  await settle(deployment);
  const pages = await timePages(deployment, Math.floor(count / pageSize));
  return { ...(await runBurst(deployment, count, dueAt)), ...pages };
}

/** As autovacuum and the checkpointer would leave it after a quiet hour. */
async function settle({ sql }: Deployment): Promise<void> {
  await sql.query("vacuum analyze");
  await sql.query("checkpoint");
}

/** Through gRPC, as the client sees it. Pages of the default size are timed, at the start and after `depth` large ones. */
async function timePages({ client }: Deployment, depth: number): Promise<{ firstPageMs: number; lastPageMs: number }> {
  const request = { workspaceId: "w0", scheduleId: "0" };
  let pageToken = "";
  for (let page = 1; page < depth; page++)
    pageToken = (await client.listScheduleRuns({ ...request, pageSize, pageToken })).nextPageToken;
  const timePage = async (token: string): Promise<number> => {
    const times: number[] = [];
    while (times.length < 51) {
      const began = performance.now();
      assert.equal((await client.listScheduleRuns({ ...request, pageToken: token })).runs.length, 50);
      times.push(performance.now() - began);
    }
    return median(times);
  };
  return { firstPageMs: await timePage(""), lastPageMs: await timePage(pageToken) };
}
