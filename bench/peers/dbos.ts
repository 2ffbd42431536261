// A delayed workflow for each schedule, on one queue. That is its best case: its own schedules take more time to find each next
// occurrence than to do the work. A row is written by a transaction of a data source, which DBOS runs exactly once.

import { createRequire } from "node:module";
import { DBOS } from "@dbos-inc/dbos-sdk";
import { DrizzleDataSource } from "@dbos-inc/drizzle-datasource";
import pg from "pg";
import { until } from "../harness/burst.ts";
import { tell } from "../harness/tally.ts";
import { forEachIndex, readBrief } from "./peer.ts";

// The data source is CommonJS, and Drizzle's two builds do not share their classes.
const { sql } = createRequire(import.meta.url)("drizzle-orm") as typeof import("drizzle-orm", { with: {
  "resolution-mode": "require",
}});

const { count, dueAt, urls, tally, effectsUrl } = readBrief();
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
const work = DBOS.registerWorkflow(
  async (index: number): Promise<void> => {
    await writeRow?.(DBOS.workflowID ?? "", `w${index % 1000}`);
    tally.record(index);
  },
  { name: "work" },
);

await DBOS.launch();
// By default it looks once a second, and takes all that is due. It is as fast with 100 at once as with 1,000.
await DBOS.registerQueue("work", { workerConcurrency: 300, minPollingIntervalMs: 50 });
await forEachIndex(count, 10, (index) => {
  const enqueueOptions = { delaySeconds: (dueAt - Date.now()) / 1000 };
  return DBOS.startWorkflow(work, { queueName: "work", enqueueOptions })(index);
});
tell("ready");

await tally.all;
await until(async () => {
  const done = "select from dbos.workflow_status where status = 'SUCCESS' having count(*) = $1";
  return (await pool.query(done, [count])).rowCount === 1;
});
tell("stored");
