// How long a run waits, in milliseconds, beside each sort of bad neighbour.

import assert from "node:assert/strict";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { dueIn, sleepUntil, until } from "../harness/burst.ts";
import { Rig } from "../harness/servers.ts";
import {
  createSchedules,
  type Deployment,
  deploy,
  type Layout,
  readTimings,
  throughStream,
  untilSucceeded,
} from "../tenure/deployment.ts";

export async function besideStalledKind(count: number, runs: number): Promise<number[]> {
  await using rig = new Rig();
  const deployment = await deploy(rig, 0, throughStream);
  const dueAt = dueIn(5 + count / 9000);
  await createSchedules(deployment, "unconsumed", count, dueAt);
  return await probe(deployment, dueAt, runs);
}

export async function behindBusyWorkspace(
  count: number,
  layout?: Layout,
): Promise<{ waitMs: number; busyShare: number }> {
  await using rig = new Rig();
  const deployment = await deploy(rig, 0, layout);
  const dueAt = dueIn(3 + count / 8000);
  await createSchedules(deployment, "slow", count, dueAt, 1);
  const schedule = { id: "quiet", kind: "slow", onceAt: timestampFromMs(dueAt + 1000) };
  await deployment.client.createSchedule({ workspaceId: "w1", schedule });
  await sleepUntil(dueAt + Math.max(count / 10, 1000));
  await untilFinished(deployment, "quiet", 1);
  const { lateness, busyShare } = await readTimings(deployment);
  return { waitMs: lateness[0] ?? Number.NaN, busyShare };
}

/** Behind another workspace's backlog of handlers that take ten seconds. */
export async function behindSlowHandlers(layout?: Layout): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig, 0, layout);
  await createDueNow(deployment, "slow", Math.min(200 * deployment.workers.length, 1000), { ms: 10_000 });
  return await latenessOfOne(deployment, "slow");
}

/** Until it has committed, beside another kind's runs that wait for a locked table inside `run.commit`. */
export async function besideLockedTable(): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig);
  await deployment.sql.query("create table locked (id uuid); commit; begin; lock table locked");
  await createDueNow(deployment, "locked", 50);
  return await latenessOfOne(deployment, "probe-commit");
}

/** From when a killed worker's leases ran out until a quick run has run again, beside another kind's long one. */
export async function afterKilledWorker(): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig);
  const { sql } = deployment;
  await createDueNow(deployment, "slow", 1, { ms: 600_000 });
  await createDueNow(deployment, "interrupted", 1);
  const leases = "select max(lease_ends_at) as ends from tenure.open_runs having count(lease) = 2";
  await until(async () => (await sql.query(leases)).rowCount === 1);
  await deployment.workers[0].stop("SIGKILL");
  const [{ ends }] = (await sql.query(leases)).rows as [{ ends: Date }];
  deployment.startWorker();
  await untilSucceeded(deployment, "interrupted", 1);
  return Date.now() - ends.getTime();
}

/** The worst lateness of 200 schedules that fire each second, while another session holds a snapshot open. */
export async function besideOpenSnapshot(seconds: number): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig);
  await deployment.sql.query("begin isolation level repeatable read; select from tenure.schedules");
  const from = dueIn(3);
  const recurrence = { rrule: `FREQ=SECONDLY;COUNT=${seconds}`, start: new Date(from).toISOString().slice(0, 19) };
  for (let workspace = 0; workspace < 20; workspace++) {
    const schedules = Array.from({ length: 10 }, (_, index) => ({ id: `s${index}`, kind: "probe", recurrence }));
    await deployment.client.batchCreateSchedules({ workspaceId: `w${workspace}`, schedules });
  }
  await sleepUntil(from + seconds * 1000);
  await deployment.sql.query("commit");
  await untilSucceeded(deployment, "probe", 200 * seconds);
  return (await readTimings(deployment)).lateness.reduce((worst, each) => Math.max(worst, each));
}

async function createDueNow({ client }: Deployment, kind: string, count: number, payload = {}): Promise<void> {
  const schedule = { kind, onceAt: timestampFromMs(Date.now()), payload };
  await client.batchCreateSchedules({ workspaceId: "w0", schedules: Array.from({ length: count }, () => schedule) });
}

async function latenessOfOne(deployment: Deployment, kind: string): Promise<number> {
  const schedule = { id: "quiet", kind, onceAt: timestampFromMs(Date.now() + 2000) };
  await deployment.client.createSchedule({ workspaceId: "w1", schedule });
  await untilFinished(deployment, "quiet", 1);
  return (await readTimings(deployment)).lateness[0] ?? Number.NaN;
}

/** The lateness of `runs` runs of one schedule that fires each second. */
export async function probe(deployment: Deployment, from: number, runs: number): Promise<number[]> {
  const recurrence = { rrule: `FREQ=SECONDLY;COUNT=${runs}`, start: new Date(from).toISOString().slice(0, 19) };
  await deployment.client.createSchedule({ workspaceId: "w1", schedule: { id: "probe", kind: "probe", recurrence } });
  await sleepUntil(from + runs * 1000);
  await untilFinished(deployment, "probe", runs);
  const { lateness } = await readTimings(deployment);
  assert.equal(lateness.length, runs);
  return lateness;
}

function untilFinished({ client }: Deployment, scheduleId: string, count: number): Promise<void> {
  return until(async () => {
    const { runs } = await client.listScheduleRuns({ workspaceId: "w1", scheduleId, pageSize: 200 });
    return runs.filter(({ finishTime }) => finishTime).length === count;
  });
}
