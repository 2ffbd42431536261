import assert from "node:assert/strict";
import { type Burst, checkEffects, dueIn, sleepUntil } from "../harness/burst.ts";
import { Rig } from "../harness/servers.ts";
import { createSchedules, deploy, type Layout, runBurst } from "../tenure/deployment.ts";

/** The first burst that a database has seen, with no statistics on its schedules when it begins. */
export async function firstBurst(
  count: number,
  kind: "no-op" | "no-op-tuned" | "commit" | "step" | "batch",
  layout?: Layout,
): Promise<Burst> {
  await using rig = new Rig();
  const deployment = await deploy(rig, count, layout);
  const { sql } = deployment;
  await sql.query("alter table tenure.schedules set (autovacuum_enabled = off)");
  const dueAt = dueIn(4 + count / 7000);
  await createSchedules(deployment, kind, count, dueAt);
  await sleepUntil(dueAt - 300);
  assert.equal(
    (await sql.query("select from pg_stats where schemaname = 'tenure' and tablename = 'schedules'")).rowCount,
    0,
  );
  await sql.query("alter table tenure.schedules reset (autovacuum_enabled)");
  const burst = await runBurst(deployment, count, dueAt);
  await checkEffects(sql, kind.startsWith("no-op") ? 0 : count);
  return burst;
}
