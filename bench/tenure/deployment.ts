import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { type Client, createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import type pg from "pg";
import { machineScopes } from "../../libs/shared/auth/caller.ts";
import { bearer, SchedulerService } from "../../sdk/client.ts";
import { migrate } from "../../sdk/index.ts";
import { type Burst, stopAndCheckTally, timeBurst, until } from "../harness/burst.ts";
import { type Child, startChild } from "../harness/child.ts";
import type { Rig } from "../harness/servers.ts";
import { sum } from "../harness/statistics.ts";
import { machineToken, serviceEnv, tenureCommand } from "../harness/tenure.ts";
import { Timetables } from "../harness/timetables.ts";
import { type Processes, peakMegabytes } from "../harness/usage.ts";

const batch = 1000;

/** Without any of these, it is one `tenure serve` beside PostgreSQL. */
export interface Layout {
  /** That many `tenure worker` processes and a `tenure scheduler`, in place of `tenure serve`. */
  workers?: number;
  /** Every kind goes through NATS. */
  streams?: boolean;
  /** PostgreSQL is a millisecond away. */
  isDistant?: boolean;
}

export const throughStream: Layout = { workers: 1, streams: true };
export const twentyWorkers: Layout = { workers: 20 };

export interface Deployment {
  url: string;
  sql: pg.Client;
  client: Client<typeof SchedulerService>;
  /** The processes that run handlers. */
  workers: [Child, ...Child[]];
  startWorker(): Child;
  /** Every process of Tenure's own. */
  children: Child[];
  processes: Processes;
}

/** The real `tenure` command, with workspaces `w0` to `w999`. `count` runs are tallied. */
export async function deploy(rig: Rig, count = 0, layout: Layout = {}): Promise<Deployment> {
  const { workers: split = 0, streams, isDistant } = layout;
  const postgres = await rig.database(isDistant, split > 4 ? { max_connections: String(20 * split) } : undefined);
  const nats = streams ? await rig.nats() : undefined;
  const env = {
    TENURE_CONFIG: fileURLToPath(new URL("tenure.config.ts", import.meta.url)),
    TENURE_DATABASE_URL: postgres.url,
    ...(nats && { TENURE_NATS_URL: nats.url }),
    ...serviceEnv,
    TENURE_WORKER_DRAIN_SECONDS: "1",
    BENCH_COUNT: String(count),
  };
  await migrate({}, { env });
  await postgres.client.query(`
    create schema platform;
    create table platform.workspaces (id text primary key, standing text, status text, time_zone text);
    insert into platform.workspaces select 'w' || n, 'active', 'enabled', 'UTC' from generate_series(0, 999) n`);
  const [front, back] = split > 0 ? (["scheduler", "worker"] as const) : (["serve", "serve"] as const);
  const server = rig.use(startChild(tenureCommand, [front], env));
  const startWorker = (): Child => rig.use(startChild(tenureCommand, [back], env));
  const workers = (split > 0 ? Array.from({ length: split }, startWorker) : [server]) as Deployment["workers"];
  const [{ url }] = await Promise.all([
    server.heard<{ url: string }>(`${front} ready`),
    ...workers.map((worker) => worker.heard(`${back} ready`)),
  ]);
  const token = await machineToken([machineScopes.service]);
  const sessionManager = rig.adopt(new Http2SessionManager(url), (session) => session.abort());
  return {
    url,
    sql: postgres.client,
    client: createClient(
      SchedulerService,
      createGrpcTransport({ baseUrl: url, sessionManager, interceptors: [bearer(token)] }),
    ),
    workers,
    startWorker,
    children: [...new Set([server, ...workers])],
    processes: {
      postgres: postgres.pid,
      ...(nats && { nats: nats.pid }),
      [front]: server.pid,
      [back]: workers.map(({ pid }) => pid),
    },
  };
}

/** Through BatchCreateSchedules, four calls at a time. Their ids are their numbers. Returns how many it saved a second. */
export async function createSchedules(
  { client }: Deployment,
  kind: string,
  count: number,
  dueAt: number,
  workspaces = 1000,
): Promise<number> {
  const timetables = new Timetables(dueAt);
  const size = Math.min(batch, Math.max(Math.ceil(count / workspaces), 100));
  const began = performance.now();
  let next = 0;
  const sendAll = async (): Promise<void> => {
    while (next < count) {
      const first = (next += size) - size;
      const schedules = Array.from({ length: Math.min(size, count - first) }, (_, offset) => ({
        id: String(first + offset),
        kind,
        recurrence: timetables.recurrence(first + offset),
      }));
      await client.batchCreateSchedules({ workspaceId: `w${(first / size) % workspaces}`, schedules });
    }
  };
  await Promise.all(Array.from({ length: 4 }, sendAll));
  return count / ((performance.now() - began) / 1000);
}

/** Times the burst, and then checks the history against it. */
export async function runBurst(
  deployment: Deployment,
  count: number,
  dueAt: number,
): Promise<Burst & { peakMegabytes: number }> {
  const { sql, workers, children, processes } = deployment;
  const burst = await timeBurst(count, dueAt, processes, async () => {
    await until(() => sum(workers.map((worker) => worker.runs())) >= count, 20);
    await until(
      async () =>
        (await sql.query("select from tenure.open_runs where offered_at is not null order by offered_at limit 1"))
          .rowCount === 0,
    );
  });
  const peak = Math.max(...children.map(({ pid }) => peakMegabytes(pid)));
  await stopAndCheckTally(workers, count);
  const { rows } = await sql.query(
    `select (select count(*)::int from tenure.runs where occurrence_at = $1 and status = 'succeeded' and attempts = 1) as succeeded,
            (select count(*)::int from tenure.schedules where next_at > $1) as advanced`,
    [new Date(dueAt)],
  );
  assert.deepEqual(rows, [{ succeeded: count, advanced: count }]);
  return { ...burst, peakMegabytes: peak };
}

interface Timings {
  lateness: number[];
  starts: number[];
  busyShare: number;
}

/** The timings that the handlers kept: the lateness in all workers, and the rest of the first. This stops them. */
export async function readTimings({ workers }: Deployment): Promise<Timings> {
  const all = await Promise.all(workers.map((worker) => worker.stop().then(() => worker.heard<Timings>("timings"))));
  return { ...(all[0] as Timings), lateness: all.flatMap(({ lateness }) => lateness) };
}

/** Waits until the history has this many successes of one kind. */
export function untilSucceeded({ sql }: Deployment, kind: string, count: number): Promise<void> {
  const text = "select from tenure.runs where kind = $1 and status = 'succeeded' having count(*) >= $2";
  return until(async () => (await sql.query(text, [kind, count])).rowCount === 1);
}
