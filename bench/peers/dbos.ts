// A schedule for each, whose workflows go to one queue. A row is written by a transaction of a data source, which is how
// DBOS does something exactly once.

import { createRequire } from "node:module";
import { DBOS } from "@dbos-inc/dbos-sdk";
import { DrizzleDataSource } from "@dbos-inc/drizzle-datasource";
import pg from "pg";
import { until } from "../harness/burst.ts";
import { tell } from "../harness/tally.ts";
import { readBrief } from "./peer.ts";

// The data source is CommonJS, and Drizzle's two builds do not share their classes.
const { sql } = createRequire(import.meta.url)("drizzle-orm") as typeof import("drizzle-orm", { with: {
  "resolution-mode": "require",
}});

const { count, dueAt, urls, cron, tally, effectsUrl } = readBrief();
// Its own pool has this size too, but gives up on a caller who has waited ten seconds, as most do in a burst.
const pool = new pg.Pool({ connectionString: urls[0], max: 10 });
DBOS.setConfig({ name: "bench", systemDatabaseUrl: urls[0], systemDatabasePool: pool, logLevel: "warn" });

const app = effectsUrl === undefined ? undefined : new DrizzleDataSource("app", { connectionString: effectsUrl });
const writeRow = app?.registerTransaction(
  async (id: string, workspace: string): Promise<void> => {
    await app.client.execute(sql`insert into effects values (${id}, ${workspace})`);
  },
  { name: "writeRow" },
);
const workflowFn = DBOS.registerWorkflow(
  async (_: Date, index: unknown): Promise<void> => {
    await writeRow?.(DBOS.workflowID ?? "", `w${Number(index) % 1000}`);
    tally.record(Number(index));
  },
  { name: "work" },
);

await DBOS.launch();
await DBOS.registerQueue("work", { workerConcurrency: Number(process.env.C ?? 1000), minPollingIntervalMs: 50 });
const schedule = `${new Date(dueAt).getUTCSeconds()} ${cron}`;
await DBOS.applySchedules(
  Array.from({ length: count }, (_, index) => ({
    scheduleName: `s${index}`,
    workflowFn,
    schedule,
    context: index,
    queueName: "work",
  })),
);
tell("ready");

await tally.all;
await until(async () => {
  const done = "select from dbos.workflow_status where status = 'SUCCESS' having count(*) = $1";
  return (await pool.query(done, [count])).rowCount === 1;
});
tell("stored");
