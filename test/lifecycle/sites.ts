// Deployments that bill once a day, for the tests that restore and move a workspace.

import { defineConfig, type EraseOptions, eraseWorkspace, moveWorkspace, sql } from "../../sdk/index.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { setWorkspace } from "../support/database.ts";
import { queryOnce } from "../support/query-once.ts";
import { until } from "../support/wait.ts";
import { serve } from "./harness.ts";

export const workspaceId = "acme";
export const secret = `ghp_${"a1B2".repeat(9)}`;
export const hooked: unknown[] = [];
const config = defineConfig({
  kinds: {
    bill: {
      // So that a run can be on offer, with its envelope in the stream, when a move begins.
      delivery: "stream",
      handler: (run) =>
        run.commit((tx) =>
          tx.query(
            sql.unsafe`insert into effects (run_id, workspace_id, note) values (${run.id}, ${run.workspaceId}, ${run.localTime.slice(5, 10)})`,
          ),
        ),
    },
  },
  participants: {
    app: {
      tables: {
        "public.effects": { workspace: "workspace_id" },
        "public.keys": {
          workspace: "ws",
          export: false,
          omit: ["token"],
          beforeDelete: (rows) => hooked.push(...rows),
        },
      },
    },
  },
});

/** A deployment with its lifecycle service, on 1 March 2030. No scheduler or worker runs yet. */
export async function site(settings = {}, staging?: string) {
  const deployment = await prepareDeployment(config, settings);
  const { db, database } = deployment;
  const query = (text: string) => queryOnce<any>(database.url, text);
  await query("create table keys (id serial primary key, ws text, token text)");
  await deployment.setClock("2030-03-01T00:00:00Z");
  const service = await serve(database.url, config, { staging });
  const set = (standing: string, status = "enabled") => setWorkspace(db, workspaceId, { standing, status });
  return {
    ...deployment,
    ...service,
    query,
    set,
    change: (name: "create" | "pause" | "resume" | "trigger" | "backfill", request: object = {}) =>
      db.transaction((tx) =>
        (deployment.library[name] as any)(tx, {
          workspaceId,
          ...(name !== "create" && { scheduleId: "daily" }),
          ...request,
        }),
      ),
    kinds: async () =>
      (
        await query(
          "select concat_ws(' ', case wait_reason when 'move' then 'fenced' end, kind) as kind from tenure.schedules order by id",
        )
      ).map(({ kind }) => kind),
    async erase(options: EraseOptions = {}) {
      await set("deleting");
      await eraseWorkspace(service.client, workspaceId, options);
      await set("provisioning");
    },
    /** Runs a scheduler and a worker until the daily schedule has caught up with this day. */
    async workUntil(day: string) {
      await deployment.setClock(`2030-${day}T12:00:00Z`);
      const processes = [await deployment.startScheduler(), await deployment.startWorker()];
      await until(
        async () => (await query(`select from tenure.runs where occurrence_at = '2030-${day}T09:00Z'`)).length,
      );
      for (const each of processes) await each.stop();
    },
  };
}

export const daily = { id: "daily", kind: "bill", recurrence: { rrule: "FREQ=DAILY", start: "2030-03-01T09:00:00" } };

/** The source has a daily schedule and a secret, and is suspended. The two share their streams, too. */
export async function pair() {
  const a = await site();
  const b = await site({ TENURE_NATS_PREFIX: a.nats.prefix }, a.staging);
  await a.change("create", daily);
  await a.query(`insert into keys (ws, token) values ('acme', '${secret}')`);
  await a.set("active", "suspended");
  await b.set("provisioning");
  const move = (options = {}, source = a.client, target = b.client) =>
    moveWorkspace(source, target, workspaceId, { bucket: "exports", ...options });
  return { a, b, move };
}
