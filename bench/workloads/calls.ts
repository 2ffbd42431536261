// How long one workspace waits while another makes calls that are costly, huge or stuck. Each returns milliseconds.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { until } from "../harness/burst.ts";
import { Rig } from "../harness/servers.ts";
import { machineToken } from "../harness/tenure.ts";
import { type Deployment, deploy, readTimings } from "../tenure/deployment.ts";

const idle = { kind: "serial", recurrence: { rrule: "FREQ=YEARLY", start: "2100-01-01" } };

/** How late a run starts that falls due during ten batches of 1,000 yearly BYSETPOS rules with COUNT=10000. */
export async function besideCostlyRules(): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig);
  const { client } = deployment;
  const schedule = { id: "probe", kind: "probe", onceAt: timestampFromMs(Date.now() + 1500) };
  await client.createSchedule({ workspaceId: "w1", schedule });
  const recurrence = { rrule: "FREQ=YEARLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;COUNT=10000" };
  const schedules = Array.from({ length: 1000 }, () => ({ ...idle, recurrence }));
  await Promise.allSettled(
    Array.from({ length: 10 }, () => client.batchCreateSchedules({ workspaceId: "w0", schedules })),
  );
  await until(async () => {
    const { schedule: probe } = await client.getSchedule({ workspaceId: "w1", scheduleId: "probe" });
    return probe?.lastOutcome !== undefined;
  });
  return (await readTimings(deployment)).lateness[0] ?? Number.NaN;
}

/** The slowest GetSchedule during eight calls at once, each a few kilobytes of gzip with 1.3 million empty schedules. */
export async function besideHugeRequests(): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig);
  const body = gzipSync(`{"workspaceId":"w0","schedules":[${"{},".repeat(1_300_000)}{}]}`);
  const authorization = `Bearer ${await machineToken()}`;
  const headers = { authorization, "content-type": "application/json", "content-encoding": "gzip" };
  const url = `${deployment.url}/tenure.scheduler.v1.SchedulerService/BatchCreateSchedules`;
  const send = async (): Promise<void> =>
    assert.equal((await fetch(url, { method: "POST", headers, body })).status, 400);
  return await slowestRead(deployment, () => Promise.all(Array.from({ length: 8 }, send)));
}

/** The slowest GetSchedule while twelve calls wait for a schedule that the app holds in a transaction for five seconds. */
export async function besideBlockedCalls(): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig);
  const { client, sql } = deployment;
  await client.createSchedule({ workspaceId: "w0", schedule: { ...idle, id: "held" } });
  await sql.query("begin; select from tenure.schedules where id = 'held' for update");
  return await slowestRead(deployment, () =>
    Promise.all([
      ...Array.from({ length: 12 }, () => client.pauseSchedule({ workspaceId: "w0", scheduleId: "held" })),
      sleep(5000).then(() => sql.query("commit")),
    ]),
  );
}

async function slowestRead({ client }: Deployment, disturb: () => Promise<unknown>): Promise<number> {
  await client.createSchedule({ workspaceId: "w1", schedule: { ...idle, id: "read" } });
  const disturbance = disturb().then(() => true);
  let slowest = 0;
  do {
    const began = performance.now();
    await client.getSchedule({ workspaceId: "w1", scheduleId: "read" });
    slowest = Math.max(slowest, performance.now() - began);
  } while (!(await Promise.race([disturbance, sleep(10, false)])));
  return slowest;
}
