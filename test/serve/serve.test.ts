import { randomBytes } from "node:crypto";
import { createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { listen } from "../../libs/shared/rpc/listen.ts";
import { createOperatorClient, createSchedulerClient, HealthStatus } from "../../sdk/client.ts";
import {
  type Config,
  createLifecycleClient,
  defineConfig,
  dispatchOnce,
  eraseWorkspace,
  type Run,
  serve,
  sql,
  startWorker,
} from "../../sdk/index.ts";
import { serviceEnv, tokenWith } from "../lifecycle/harness.ts";
import { afterFile } from "../support/cleanup.ts";
import { createTestDatabase } from "../support/database.ts";
import { testNats } from "../support/nats.ts";
import { queryOnce } from "../support/query-once.ts";
import { until } from "../support/wait.ts";
import { createLogger } from "../../libs/shared/log.ts";
import { machineScopes } from "../../libs/shared/auth/caller.ts";

const bill = (run: Run) =>
  run.commit((tx) => tx.query(sql.unsafe`insert into invoices values (${run.id}, ${run.workspaceId})`));
const billing = defineConfig({
  kinds: { invoicing: { handler: bill } },
  participants: { billing: { tables: { "public.invoices": { workspace: "workspace_id" } } } },
});

/** A database that has the app's tables and none of Tenure's, with one role that owns them. */
async function site() {
  const database = await createTestDatabase();
  const query = (text: string) => queryOnce<any>(database.adminUrl, text);
  await queryOnce(
    database.url,
    `insert into platform.workspaces (id) values ('acme'), ('globex');
     create table invoices (id text primary key, workspace_id text not null)`,
  );
  const token = await tokenWith(machineScopes.platform, machineScopes.service);
  const env = serviceEnv(database.url);
  return {
    database,
    env,
    query,
    async start(settings: Record<string, string> = {}, config: Config = billing, migrate = true) {
      const running = await serve(config, { env: { ...env, ...settings }, migrate, log: createLogger("silent") });
      const lifecycle = createLifecycleClient({ url: running.url, token });
      afterFile("clients", async () => {
        lifecycle[Symbol.dispose]();
        await running.stop();
      });
      const scheduler = createSchedulerClient({ url: running.url, token });
      const runNow = async (workspaceId: string, id: string) => {
        const recurrence = { rrule: "FREQ=YEARLY", start: "2100-01-01" };
        await scheduler.createSchedule({ workspaceId, schedule: { id, kind: "invoicing", recurrence } });
        await scheduler.triggerSchedule({ workspaceId, scheduleId: id });
      };
      return { ...running, lifecycle, scheduler, runNow };
    },
    untilSucceeded: (count: number) =>
      until(
        async () => (await query("select from tenure.runs where status = 'succeeded'")).length >= count,
        "the runs",
      ),
    /** A login that has all the rights of the first. */
    async secondRole(powers: string) {
      const url = new URL(database.adminUrl);
      url.username = `role_${randomBytes(6).toString("hex")}`;
      const first = new URL(database.url).username;
      await query(`create role ${url.username} login ${powers} password '${url.password}' in role ${first}`);
      return url.href;
    },
  };
}

test("one process migrates, runs a handler and erases a workspace, on one port with one role", async () => {
  const { start, query, untilSucceeded } = await site();
  await expect(start({}, billing, false)).rejects.toMatchObject({ reason: "schema_too_old" });
  const server = await start();
  for (const workspace of ["acme", "globex"]) await server.runNow(workspace, "monthly");
  await untilSucceeded(2);

  await query("update platform.workspaces set standing = 'deleting' where id = 'acme'");
  await eraseWorkspace(server.lifecycle, "acme");
  for (const table of ["invoices", "tenure.schedules", "tenure.runs"])
    expect(await query(`select workspace_id from ${table}`)).toEqual([{ workspace_id: "globex" }]);
});

test("several start and migrate side by side, and each run is done once", async () => {
  const { start, query, untilSucceeded } = await site();
  const servers = await Promise.all([start(), start(), start()]);
  for (let index = 0; index < 12; index++) await servers[index % 3].runNow("acme", `s${index}`);
  await untilSucceeded(12);
  expect(
    await query("select count(*)::int, max(attempts) from tenure.runs join invoices i on i.id = runs.id::text"),
  ).toEqual([{ count: 12, max: 1 }]);
});

test("a stop closes the port and lets a running handler commit", async () => {
  const { start, query } = await site();
  const [began, mayEnd] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const handler = (run: Run) => (began.resolve(), mayEnd.promise.then(() => bill(run)));
  const server = await start({}, { ...billing, kinds: { invoicing: { handler } } });
  await server.runNow("acme", "monthly");
  await began.promise;
  const stopped = server.stop();
  await until(
    () =>
      fetch(`${server.url}/healthz`).then(
        () => false,
        () => true,
      ),
    "the port to close",
  );
  mayEnd.resolve();
  await stopped;
  expect(await query("select status, attempts from tenure.runs")).toEqual([{ status: "succeeded", attempts: 1 }]);
});

test("a port that is taken is named, and nothing is left open", async () => {
  const { start, database } = await site();
  const squatter = createServer();
  onTestFinished(() => void squatter.close());
  const port = await listen(squatter, { host: "127.0.0.1", port: 0 }, "");
  await expect(start({ TENURE_PORT: String(port) })).rejects.toThrow("TENURE_PORT");
  await database.drop();
});

test("a second URL must be a URL, and lead to the same database", async () => {
  const { start } = await site();
  const other = await createTestDatabase();
  await expect(start({ TENURE_LIFECYCLE_DATABASE_URL: "db:5432" })).rejects.toThrow(
    /^ {2}TENURE_LIFECYCLE_DATABASE_URL: /m,
  );
  await expect(start({ TENURE_LIFECYCLE_DATABASE_URL: other.url })).rejects.toMatchObject({
    reason: "different_databases",
  });
  await expect(start({ TENURE_DATABASE_URL: "" })).rejects.toThrow(
    /^Fix these settings:\n {2}TENURE_DATABASE_URL: is not set$/,
  );
});

describe("NATS", () => {
  const log = createLogger("silent");

  test("is not asked for by health, the console or a dispatch if no kind streams, even where its URL is left set", async () => {
    const { start, env } = await site();
    let connections = 0;
    const listener = createServer((socket) => (connections++, socket.destroy()));
    onTestFinished(() => void listener.close());
    const TENURE_NATS_URL = `nats://127.0.0.1:${await listen(listener, { host: "127.0.0.1", port: 0 }, "")}`;
    const { url, scheduler } = await start({ TENURE_NATS_URL });

    const { status, dependencies } = await scheduler.getSchedulingHealth({});
    expect([status, dependencies]).toEqual([HealthStatus.SERVING, { database: "up" }]);
    const operator = createOperatorClient({ url, token: await tokenWith(machineScopes.operator) });
    expect(await operator.listDeadLetters({})).toMatchObject({ total: 0, deadLetters: [] });
    expect(await operator.dropDeadLetters({ choice: { sequences: [1n] } })).toMatchObject({ changed: 0 });
    expect(await dispatchOnce(billing, { env: { ...env, TENURE_NATS_URL }, log })).toEqual({
      offered: 0,
      remaining: 0,
    });
    expect(connections).toBe(0);
  });

  test("is required for a kind that streams, which is named, but not by a worker that has no handler for it", async () => {
    const { start, env } = await site();
    await (await start()).stop();
    const config = { kinds: { invoicing: { handler: bill }, "ledger-sync": {} } };
    await expect(start({}, config)).rejects.toThrow("TENURE_NATS_URL: is not set, and the kind ledger-sync needs it");
    await (await startWorker(config, { env, log })).stop();
    await expect(
      startWorker({ kinds: { invoicing: { handler: bill, delivery: "stream" } } }, { env, log }),
    ).rejects.toThrow("the kind invoicing needs it");
  });

  test("carries the runs of a kind that streams to the same process's handler", async () => {
    const { start, query, untilSucceeded } = await site();
    const nats = testNats();
    const server = await start(
      { TENURE_NATS_URL: nats.url, TENURE_NATS_PREFIX: nats.prefix },
      { ...billing, kinds: { invoicing: { handler: bill, delivery: "stream" } } },
    );
    await server.runNow("acme", "monthly");
    await untilSucceeded(1);
    expect(await query("select workspace_id from invoices")).toEqual([{ workspace_id: "acme" }]);
    expect((await server.scheduler.getSchedulingHealth({})).dependencies).toEqual({ database: "up", broker: "up" });
  });
});

describe("where a table has row security", () => {
  const policy = `
    insert into invoices values ('a', 'acme'), ('g', 'globex');
    alter table invoices enable row level security;
    create policy own on invoices using (workspace_id = current_setting('app.workspace', true))`;
  const forced = `${policy}; alter table invoices force row level security`;

  test("the second URL is required, and then the lifecycle sees every row while handlers do not", async () => {
    const { start, query, secondRole } = await site();
    await query(forced);
    await expect(start()).rejects.toMatchObject({ reason: "lifecycle_role_required" });

    const seen = Promise.withResolvers<unknown>();
    const handler = (run: Run) =>
      run.commit(async (tx) => {
        await tx.query(sql.unsafe`select set_config('app.workspace', ${run.workspaceId}, true)`);
        seen.resolve(await tx.anyFirst(sql.unsafe`select id from invoices`));
      });
    const server = await start(
      { TENURE_LIFECYCLE_DATABASE_URL: await secondRole("bypassrls") },
      { ...billing, kinds: { invoicing: { handler } } },
    );
    await server.runNow("globex", "monthly");
    expect(await seen.promise).toEqual(["g"]);
    await query("update platform.workspaces set standing = 'deleting' where id = 'acme'");
    await eraseWorkspace(server.lifecycle, "acme");
    expect(await query("select id from invoices")).toEqual([{ id: "g" }]);
  });

  test.each([
    ["is a superuser", forced, "superuser"],
    ["has BYPASSRLS", forced, "bypassrls"],
    ["owns the table", policy, ""],
  ])("a handlers' role that %s is refused, with or without a second URL", async (why, schema, powers) => {
    const { start, query, secondRole } = await site();
    await query(schema);
    const TENURE_DATABASE_URL = await secondRole(powers);
    expect(await queryOnce(TENURE_DATABASE_URL, "select from invoices")).toHaveLength(2);
    for (const TENURE_LIFECYCLE_DATABASE_URL of ["", await secondRole("bypassrls")]) {
      await expect(start({ TENURE_DATABASE_URL, TENURE_LIFECYCLE_DATABASE_URL })).rejects.toMatchObject({
        reason: "handlers_bypass_row_security",
        message: expect.stringMatching(`public.invoices, because role_\\w+ ${why};`),
      });
    }
  });

  test("an extension's own table does not count", async () => {
    const { start, query } = await site();
    await query(
      `create table job (); alter table job enable row level security; alter extension plpgsql add table job`,
    );
    expect((await fetch(`${(await start()).url}/healthz`)).status).toBe(200);
  });
});
