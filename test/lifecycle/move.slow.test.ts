// Two deployments, on two PostgreSQL servers and one NATS. Each workspace bills every second and has a writer, and each
// one's move is killed at another step.

import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../cli/dev/servers/postgres.ts";
import { createLogger } from "../../libs/shared/log.ts";
import {
  cancelMove,
  createLifecycleClient,
  defineConfig,
  eraseWorkspace,
  type LifecycleClient,
  migrate,
  moveWorkspace,
  openDatabase,
  schedules,
  sql,
  startLifecycle,
  startScheduler,
  startWorker,
} from "../../sdk/index.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { testNats } from "../support/nats.ts";
import { spawnTenure } from "../support/process.ts";
import { until } from "../support/wait.ts";
import { serviceEnv, tokenWith } from "./harness.ts";

const config = defineConfig({
  kinds: {
    bill: {
      minIntervalSeconds: 1,
      handler: (run) =>
        run.commit((tx) =>
          tx.query(
            sql.unsafe`insert into bills (ws, second) values (${run.workspaceId}, ${run.occurrenceTime.getTime() / 1000})`,
          ),
        ),
    },
  },
  participants: { app: { tables: { "public.bills": { workspace: "ws" }, "public.notes": { workspace: "ws" } } } },
});
const library = schedules(config);
const staging = temporaryDirectory();
const token = await tokenWith("tenure.platform", "tenure.move");
const errors: string[] = [];
const log = createLogger("error", { write: (line) => void errors.push(line) });

/** A bill that is copied keeps its id, and one that is made twice has two. */
async function startSite(firstNote: number) {
  const stack = new AsyncDisposableStack();
  onTestFinished(() => stack.disposeAsync());
  const postgres = await startPostgres({
    directory: join(temporaryDirectory(), "postgres"),
    settings: { fsync: "off" },
  });
  stack.defer(() => postgres.stop("immediate"));
  const pool = stack.adopt(new pg.Pool({ connectionString: postgres.url }), (each) => each.end());
  const query = async (text: string, values?: unknown[]) => (await pool.query(text, values)).rows;
  await query(`
    create schema platform;
    create table platform.workspaces (id text primary key, standing text, status text default 'enabled', time_zone text default 'UTC');
    create table bills (id uuid primary key default gen_random_uuid(), ws text, second int8);
    create table notes (id int generated always as identity (minvalue ${firstNote} maxvalue ${firstNote + 999_999}) primary key, ws text, body text)`);
  const nats = testNats();
  const env = { ...serviceEnv(postgres.url, staging), TENURE_NATS_URL: nats.url, TENURE_NATS_PREFIX: nats.prefix };
  await migrate(config, { env });
  const db = stack.adopt(await openDatabase({ url: postgres.url }), (each) => each.close());
  stack.use(await startScheduler(config, { env, log }));
  stack.use(await startWorker(config, { env, log }));
  const { url } = stack.use(await startLifecycle(config, { env, log }));
  const client = stack.use(createLifecycleClient({ url, token }));
  const set = (id: string, standing: string, status = "enabled") =>
    query(
      "insert into platform.workspaces values ($1, $2, $3) on conflict (id) do update set standing = $2, status = $3",
      [id, standing, status],
    );
  return { url, db, pool, query, client, set };
}

/** The first such call has its effect, and then the command is gone. */
const steps = [
  ...["leaving", "planExport", "export", "stageManifest", "checkImport", "arriving"],
  ...["public.bills", "public.notes", "tenure.runs", "tenure.schedules", "handed_over", "arrived", "left"],
];

function killedAt(step: string, clients: LifecycleClient[]) {
  let isDead = false;
  return clients.map(
    (client) =>
      new Proxy(client, {
        get: (_, name: string) => async (request: any) => {
          if (isDead) throw new Error("killed");
          const answer = await (client as any)[name](request);
          if (![name, request?.state, name === "import" && request.table].includes(step)) return answer;
          isDead = true;
          throw new Error("killed");
        },
      }),
  ) as [LifecycleClient, LifecycleClient];
}

test("whichever step a move is killed at, every second is billed once, and no other workspace notices", async () => {
  const [a, b] = [await startSite(1), await startSite(1_000_001)];
  type Site = typeof a;
  const plans = steps.flatMap((step) => ["again", "cancel"].map((next) => ({ id: `${step}-${next}`, step, next })));
  /** The control plane. A workspace that is not in it gets no calls. */
  const homes = new Map<string, Site>([
    ...plans.map(({ id }) => [id, a] as const),
    ["command", a],
    ["on-a", a],
    ["on-b", b],
  ]);
  const written = new Map([...homes.keys()].map((id) => [id, [] as string[]]));
  const start = Math.floor(Date.now() / 1000);
  for (const [workspaceId, site] of homes) {
    await site.set(workspaceId, "active");
    const recurrence = { rrule: "FREQ=SECONDLY", start: "2020-01-01T00:00:00" };
    await site.db.transaction((tx) =>
      library.create(tx, { workspaceId, kind: "bill", recurrence, lastRunTime: new Date(start * 1000) }),
    );
  }

  let round = Promise.resolve();
  let isWriting = true;
  const writer = (async () => {
    for (; isWriting; await sleep(200)) {
      const writes = [...homes].map(async ([id, site]) => {
        const body = randomUUID();
        await site.query("insert into notes (ws, body) values ($1, $2)", [id, body]);
        written.get(id)!.push(body);
      });
      await (round = Promise.all(writes).then(() => {}));
    }
  })();
  onTestFinished(() => ((isWriting = false), writer));

  const bills = (site: Site, id: string) =>
    site.query("select id, second::int from bills where ws = $1 order by 2", [id]);
  const caughtUp = async (site: Site, id: string) => {
    const now = Date.now() / 1000;
    await expect
      .poll(async () => (await bills(site, id)).at(-1)?.second ?? 0, { interval: 500, timeout: 120_000 })
      .toBeGreaterThan(now);
  };
  async function suspend(id: string) {
    await caughtUp(a, id);
    homes.delete(id);
    await round;
    await a.set(id, "active", "suspended");
    await b.set(id, "provisioning");
  }
  async function settle(id: string, home: Site) {
    // The side that it has left is enabled too, by mistake, and stays so.
    for (const site of [a, b]) await site.set(id, "active");
    homes.set(id, home);
    await caughtUp(home, id);
  }

  async function moveInProcess({ id, step, next }: (typeof plans)[number]) {
    await suspend(id);
    await expect(moveWorkspace(...killedAt(step, [a.client, b.client]), id, { bucket: "exports" }), id).rejects.toThrow(
      "killed",
    );
    if (next === "cancel") {
      await cancelMove(a.client, b.client, id);
      return settle(id, a);
    }
    // Before anybody runs it again, both sides are enabled for long enough that their schedulers take up what waited for that.
    for (const site of [a, b]) await site.set(id, "active");
    const waiting = (site: Site) =>
      site.query(
        "select from tenure.schedules where workspace_id = $1 and wait_reason in ('suspension', 'workspace')",
        [id],
      );
    await expect
      .poll(async () => [...(await waiting(a)), ...(await waiting(b))], { interval: 500, timeout: 120_000 })
      .toEqual([]);
    await a.set(id, "active", "suspended");
    if (step !== "arrived" && step !== "left") await b.set(id, "provisioning");
    await moveWorkspace(a.client, b.client, id, { bucket: "exports" });
    await settle(id, b);
  }

  /** The command itself gets SIGKILL, while a part is being loaded. */
  async function moveByCommand(id: string) {
    const cwd = temporaryDirectory();
    writeFileSync(join(cwd, "package.json"), "{}");
    const env = { TENURE_LIFECYCLE_URL: a.url, TENURE_TOKEN: token, TENURE_STAGING_BUCKET: "exports" };
    const run = () => spawnTenure(["workspace", "move", id, "--to", b.url], { env, cwd });
    await suspend(id);
    const blocker = await b.pool.connect();
    await blocker.query("begin");
    await blocker.query("insert into bills (id) values ($1)", [(await bills(a, id))[0].id]);
    const killed = run();
    await until(
      async () =>
        (
          await b.query(
            "select from pg_stat_activity where wait_event = 'transactionid' and query ~ 'into .public...bills'",
          )
        ).length,
    );
    killed.kill("SIGKILL");
    await blocker.query("rollback").finally(() => blocker.release());
    expect(await run().exited).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("set its standing to active"),
    });
    await settle(id, b);
  }

  await moveByCommand("command");
  await Promise.all(plans.map(moveInProcess));
  isWriting = false;
  await writer;

  for (const [id, home] of homes) {
    await caughtUp(home, id);
    const other = home === a ? b : a;
    const [left, kept] = [await bills(other, id), await bills(home, id)];
    expect(
      kept.map(({ second }) => second),
      id,
    ).toEqual(kept.map((_, index) => start + 1 + index));
    expect(left, id).toEqual(kept.slice(0, left.length));
    const notes = await home.query("select body from notes where ws = $1", [id]);
    expect(new Set(notes.map(({ body }) => body)), id).toEqual(new Set(written.get(id)));
    if (id.startsWith("on-")) continue;
    await other.set(id, "deleting");
    await eraseWorkspace(other.client, id, { livesAt: home.client });
  }
  const untroubled = `
    select workspace_id, max(attempts) as attempts, bool_and(status = 'succeeded') as succeeded from tenure.runs
    where workspace_id like 'on-%' group by 1`;
  expect([...(await a.query(untroubled)), ...(await b.query(untroubled))]).toEqual([
    { workspace_id: "on-a", attempts: 1, succeeded: true },
    { workspace_id: "on-b", attempts: 1, succeeded: true },
  ]);
  expect(errors).toEqual([]);
}, 600_000);
