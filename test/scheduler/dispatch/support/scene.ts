import { randomUUID } from "node:crypto";
import pg from "pg";
import { Registry } from "prom-client";
import { onTestFinished } from "vitest";
import { type KindOptions, type NewSchedule, type Run, type RunStatus, sql } from "../../../../sdk/index.ts";
import { resolveConfig } from "../../../../sdk/resolve-config.ts";
import { Upkeep } from "../../../../services/scheduler/dispatch/upkeep.ts";
import { runMetrics } from "../../../../services/scheduler/metrics.ts";
import { Broker } from "../../../../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../../../../services/scheduler/queue/dead-letters.ts";
import type { Offer } from "../../../../services/scheduler/queue/envelope.ts";
import { RunQueue } from "../../../../services/scheduler/queue/run-queue.ts";
import { natsSettings } from "../../../../services/scheduler/queue/settings.ts";
import { claim } from "../../../../services/scheduler/runs/claim.ts";
import { type Grant, startRuns } from "../../../../services/scheduler/runs/start.ts";
import { openRunDatabase, reportPositions } from "../../../../services/scheduler/runs/store.ts";
import { until } from "../../../support/wait.ts";
import { prepareDeployment } from "../../support/deployment.ts";

export type Scene = Awaited<ReturnType<typeof setScene>>;
type Fields = Partial<NewSchedule> & { workspaceId?: string };

/** Where every scene's clock starts. It is later than the server's start, which lease expiry compares it with. */
const day = "2100-01-01";
export const at = (time: string) => `${day}T${time}Z`;
export const hourly = { rrule: "FREQ=HOURLY", start: `${day}T00:00:00` };

/** Commits one row of `effects`. */
export function write(run: Run<unknown>, note = run.scheduleId) {
  return run.commit((tx) => tx.query(insertEffect(run, note)));
}

export function insertEffect(run: Run<unknown>, note = run.scheduleId) {
  return sql.unsafe`insert into effects (run_id, workspace_id, note) values (${run.id}, ${run.workspaceId}, ${note})`;
}

export function aborted({ signal }: Run<unknown>): Promise<Error> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve(signal.reason);
    signal.addEventListener("abort", () => resolve(signal.reason));
  });
}

export const deliveries = ["direct", "stream"] as const;

/** The same as `setScene`, with every kind on the stream. */
export function setStreamScene(kinds: Record<string, KindOptions> = { job: {} }) {
  const streaming = Object.entries(kinds).map(([name, kind]) => [name, { ...kind, delivery: "stream" }]);
  return setScene(Object.fromEntries(streaming));
}

/**
 * A deployment that ends with the test, at half past midnight. Its dispatcher and worker can be started, or their steps
 * taken one at a time. Unless told otherwise, a schedule is of the kind `job`, in the workspace `acme`, and due now.
 */
export async function setScene(kinds: Record<string, KindOptions> = { job: {} }) {
  const config = { kinds };
  const deployment = await prepareDeployment(config);
  const { db, library, log, env } = deployment;
  const resolved = resolveConfig(config);
  const store = {
    db: await openRunDatabase(env.TENURE_DATABASE_URL, 2),
    kinds: resolved.kinds,
    calendars: resolved.calendars,
    workspaces: resolved.workspaces,
    log,
    metrics: runMetrics(new Registry()),
  };
  const broker = new Broker(natsSettings.parse(env));
  const queue = new RunQueue(broker);
  const stream = `${env.TENURE_NATS_PREFIX.toUpperCase()}_RUNS`;
  onTestFinished(async () => {
    await Promise.all([store.db.close(), broker.close(), db.close()]);
  });
  await deployment.setClock(at("00:30:00"));

  const rows = async (query: ReturnType<typeof sql.unsafe>): Promise<any[]> => [...(await db.pool.any(query))];
  const scope = (scheduleId: string, workspaceId = "acme") => ({ workspaceId, scheduleId });
  const runs = async (id: string, workspaceId?: string) =>
    (await library.listRuns(db.pool, { ...scope(id, workspaceId), pageSize: 200 })).runs.reverse();
  const withDefaults = (id: string, fields: Omit<Fields, "workspaceId">) => ({
    id,
    kind: "job",
    ...(fields.recurrence ? {} : { onceAt: new Date(at("00:30:00")) }),
    ...fields,
  });
  const stopping = <Started extends { stop(): Promise<void> }>(started: Started) => {
    onTestFinished(() => started.stop());
    return started;
  };
  const startScheduler = async (settings?: Record<string, string>) =>
    stopping(await deployment.startScheduler(settings));
  const startWorker = async (settings?: Record<string, string>) => stopping(await deployment.startWorker(settings));

  return {
    ...deployment,
    config,
    store,
    broker,
    queue,
    stream,
    deadLetters: new DeadLetters(broker),
    rows,
    scope,
    startScheduler,
    startWorker,
    start: () => Promise.all([startScheduler(), startWorker()]),
    /** Two schedulers and two workers. */
    startPairs: (settings?: Record<string, string>) =>
      Promise.all([startScheduler(), startScheduler(), startWorker(settings), startWorker(settings)]),

    create: (id: string, { workspaceId = "acme", ...fields }: Fields = {}) =>
      db.transaction((tx) => library.create(tx, { workspaceId, ...withDefaults(id, fields) })),
    createMany: (prefix: string, count: number, { workspaceId = "acme", ...fields }: Fields = {}) => {
      const schedules = Array.from({ length: count }, (_, index) => withDefaults(`${prefix}${index}`, fields));
      return db.transaction((tx) => library.batchCreate(tx, { workspaceId, schedules }));
    },
    schedule: (id: string, workspaceId?: string) => library.get(db.pool, scope(id, workspaceId)),
    /** Oldest first. */
    runs,
    /** One line for each run, such as `01:00 succeeded` or `02:00-04:00 skipped`. */
    async history(id: string) {
      const clock = (time: Date) => time.toISOString().slice(11, 16);
      return (await runs(id)).map(({ occurrenceTime, skippedThroughTime: through, status }) => {
        const range = through && through > occurrenceTime ? `-${clock(through)}` : "";
        return `${clock(occurrenceTime)}${range} ${status}`;
      });
    },
    /** Waits for the schedule's newest run to have this status. */
    reaches: (id: string, status: RunStatus, workspaceId?: string) =>
      until(async () => {
        const run = (await runs(id, workspaceId)).at(-1);
        return run?.status === status && run;
      }, `${id} to be ${status}`),
    openRuns: () => rows(sql.unsafe`select * from tenure.open_runs order by schedule_id, id`),
    /** Waits until nothing is in flight, and no schedule has anything due. */
    idle: () =>
      until(
        async () =>
          !(await db.pool.exists(sql.unsafe`
            select from tenure.open_runs union all select from tenure.schedules where due_at <= tenure.now()`)),
        "all due work to be done",
      ),
    async advance(seconds: number) {
      const now = (await db.pool.oneFirst(sql.unsafe`select tenure.ms(tenure.now())`)) as number;
      await deployment.setClock(new Date(now + seconds * 1000).toISOString());
    },
    /** A transaction of somebody else's, which stays open until it is ended. */
    async begin(isolation = "read committed") {
      const client = new pg.Client(env.TENURE_DATABASE_URL).on("error", () => {});
      await client.connect();
      onTestFinished(() => client.end());
      await client.query(`begin isolation level ${isolation}`);
      return client;
    },
    streamState: () => broker.use(async ({ manager }) => (await manager.streams.info(stream)).state),
    publish: (data: Uint8Array, kind = "job") =>
      queue.prepare([kind]).then(() => broker.use(({ client }) => client.publish(queue.subjectOf(kind), data))),
    /** Waits until every message has been acknowledged. */
    streamDrained: () =>
      until(() => broker.use(async ({ manager }) => (await manager.streams.info(stream)).state.messages === 0)),

    /** Commits a claim, and publishes nothing. */
    async claim(kind = "job", workspaceIds = ["acme", "globex"], most = 100) {
      const shares = workspaceIds.map((workspaceId) => ({ workspaceId, most }));
      const { offers, changes } = await store.db.transaction((tx) => claim(store, tx, kind, shares));
      reportPositions(store, changes);
      return offers as Offer[];
    },
    /** Takes a lease, as a worker would that is then never heard of again. */
    async lease({ runId, workspaceId }: Offer) {
      const request = { runId, workspaceId, lease: randomUUID(), holdSuspect: false };
      return (await startRuns(store, [...store.kinds.values()], [request]))[0] as Grant;
    },
    /** One pass of the dispatcher's recovery. */
    sweep: () => new Upkeep(store, queue).recover(new AbortController().signal),
  };
}
