// One schedule with much to do, one run after another; and a kind under a rate limit.

import { setTimeout as sleep } from "node:timers/promises";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { dueIn } from "../harness/burst.ts";
import { Rig } from "../harness/servers.ts";
import { median } from "../harness/statistics.ts";
import { createSchedules, type Deployment, deploy, readTimings } from "../tenure/deployment.ts";

const minuteMs = 60_000;
const scope = { workspaceId: "w0", scheduleId: "s" };

/** Saves a schedule for each minute, whose start is this many minutes ago. Returns that time. */
async function everyMinute({ client }: Deployment, minutes: number): Promise<number> {
  const first = (Math.floor(Date.now() / minuteMs) - minutes) * minuteMs;
  const recurrence = { rrule: "FREQ=MINUTELY", start: new Date(first).toISOString().slice(0, 19) };
  await client.createSchedule({ workspaceId: "w0", schedule: { id: "s", kind: "serial", recurrence } });
  return first;
}

async function startsOf(deployment: Deployment): Promise<number[]> {
  await deployment.workers[0].heard("started all");
  return (await readTimings(deployment)).starts;
}

function perSecond(starts: readonly number[]): number {
  return ((starts.length - 1) * 1000) / ((starts.at(-1) ?? 0) - (starts[0] ?? 0));
}

/** Runs a second, for a schedule that is this many minutes behind. */
export async function catchUp(minutes: number): Promise<number> {
  await using rig = new Rig();
  const deployment = await deploy(rig, minutes);
  const first = new Date(await everyMinute(deployment, minutes));
  await deployment.sql.query(
    "update tenure.schedules set next_at = $1, due_at = $1, claim_at = $1, next_local_time = start",
    [first],
  );
  return perSecond(await startsOf(deployment));
}

/** The time for each run of a backfill of 2,000, against that of 50. The small ones come after, in the same warm processes. */
export async function backfillCost(): Promise<number> {
  await using rig = new Rig();
  const sizes = [2000, ...Array<number>(10).fill(50)];
  const deployment = await deploy(rig, 2500);
  let from = await everyMinute(deployment, 2500);
  await deployment.client.pauseSchedule(scope);
  for (const size of sizes) {
    for (let left = size; left > 0; left -= 1000) {
      const [startTime, endTime] = [
        timestampFromMs(from),
        timestampFromMs((from += Math.min(left, 1000) * minuteMs) - 1),
      ];
      await deployment.client.backfillSchedule({ ...scope, startTime, endTime });
    }
    await untilNoneOpen(deployment);
  }
  const starts = await startsOf(deployment);
  const [large = 0, ...small] = sizes.map((size) => 1000 / perSecond(starts.splice(0, size)));
  return large / median(small);
}

async function untilNoneOpen({ sql }: Deployment): Promise<void> {
  while ((await sql.query("select from tenure.open_runs limit 1")).rowCount) await sleep(100);
}

/** 200 runs under a limit of 20 a second: the rate that they got, and the most that started in any second. */
export async function underRateLimit(): Promise<{ perSecond: number; mostInWindow: number }> {
  await using rig = new Rig();
  const deployment = await deploy(rig, 200);
  await createSchedules(deployment, "limited", 200, dueIn(2));
  const starts = await startsOf(deployment);
  const inWindows = starts.map((start) => starts.filter((each) => each >= start && each < start + 1000).length);
  return { perSecond: perSecond(starts), mostInWindow: Math.max(...inWindows) };
}
