import pg from "pg";
import { beforeEach, expect, test } from "vitest";
import { addWorkspace, createTestDatabase, setWorkspace } from "../test/support/database.ts";
import { until } from "../test/support/wait.ts";
import {
  type Config,
  defineConfig,
  RetryLater,
  type Run,
  type RunRecord,
  schedules,
  sql,
  startWorker,
} from "./index.ts";
import { runOccurrence, startSimulation } from "./testing.ts";
import { createLogger } from "../libs/shared/log.ts";

const { db, url: databaseUrl } = await createTestDatabase();
await addWorkspace(db, "acme", { timeZone: "Europe/Paris" });
await addWorkspace(db, "zeta");
await db.pool.query(sql.unsafe`create table entries (n serial, note text, at timestamptz)`);
beforeEach(() => db.pool.query(sql.unsafe`delete from entries`));

const start = new Date("2031-01-01T00:00Z");
const day = (date: string) => new Date(`2031-${date}T00:00Z`);
const write = (note: string) => sql.unsafe`insert into entries (note, at) values (${note}, tenure.now())`;
const notes = () => db.pool.anyFirst(sql.unsafe`select note from entries order by n`);
const times = async () => (await db.pool.anyFirst(sql.unsafe`select at from entries order by n`)) as Date[];
const rows = (runs: RunRecord[]) => runs.map((run) => `${run.scheduleId} ${run.localTime.slice(5, 10)} ${run.status}`);
const bill = (run: Run) => run.commit((tx) => tx.query(write(`${run.workspaceId} ${run.localTime.slice(0, 10)}`)));
const save = (config: Config, id: string, rrule: string, more = {}) =>
  db.transaction((tx) =>
    schedules(config).create(tx, { workspaceId: "acme", id, kind: "billing", recurrence: { rrule }, ...more }),
  );

test("each occurrence runs at its own time, in order across kinds and workspaces, and an edit between stretches counts", async () => {
  const limited = { handler: bill, delivery: "stream", rateLimit: { runs: 1, seconds: 3600 } } as const;
  const config = defineConfig({ kinds: { billing: { handler: bill }, report: limited, elsewhere: {} } });
  await using simulation = await startSimulation(config, { databaseUrl, start });
  await save(config, "month", "FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=17;BYMINUTE=0");
  await save(config, "mid", "FREQ=MONTHLY;BYMONTHDAY=15;BYHOUR=0;BYMINUTE=0;COUNT=2", {
    workspaceId: "zeta",
    kind: "report",
  });
  await save(config, "other", "FREQ=DAILY", { kind: "elsewhere" });

  expect(await simulation.runUntil(new Date("2031-01-14T23:59:59.999Z"))).toEqual([]);
  expect(rows(await simulation.runUntil(day("01-15")))).toEqual(["mid 01-15 succeeded"]);
  await simulation.runUntil(day("03-01"));
  const changes = { recurrence: { rrule: "FREQ=MONTHLY;BYMONTHDAY=30;BYHOUR=17;BYMINUTE=0" } };
  await db.transaction((tx) => schedules(config).update(tx, { workspaceId: "acme", scheduleId: "month", changes }));
  expect(await simulation.runUntil(day("04-01"))).toHaveLength(5);
  expect(await notes()).toEqual([
    "zeta 2031-01-15",
    "acme 2031-01-31",
    "zeta 2031-02-15",
    "acme 2031-02-28",
    "acme 2031-03-30",
  ]);
  // Summer time begins on the last of these days.
  expect(await times()).toEqual(
    ["01-15T00", "01-31T16", "02-15T00", "02-28T16", "03-30T15"].map((time) => new Date(`2031-${time}:00Z`)),
  );
});

test("faults are tried again after their backoff, and RetryLater after its delay", async () => {
  async function handler(run: Run) {
    await run.db.query(write("attempt"));
    if (run.attempt <= 2) throw new Error("boom");
    if (run.attempt === 3) throw new RetryLater(7200);
  }
  const config = defineConfig({ kinds: { billing: { handler, backoffSeconds: 100 } } });
  await using simulation = await startSimulation(config, { databaseUrl, start });
  await save(config, "once", "", { recurrence: undefined, onceAt: day("01-02") });
  expect(await simulation.runUntil(day("01-02"))).toMatchObject([{ attempts: 1, errorDetail: "boom" }]);
  expect(await simulation.runUntil(day("01-03"))).toMatchObject([{ status: "succeeded", attempts: 4 }]);
  const [first, second, third] = (await times()).map((time, index, all) => (+all[index + 1] - +time) / 1000);
  // Jitter adds up to a fifth.
  expect([first >= 100 && first <= 120, second >= 200 && second <= 240, third]).toEqual([true, true, 7200]);
});

test("runs that keep failing pause their schedule, and its events kind hears of it", async () => {
  const config = defineConfig({
    kinds: {
      billing: {
        handler: () => Promise.reject(new Error("boom")),
        maxAttempts: 3,
        pauseAfterFailures: 2,
        events: "tell",
      },
      tell: { handler: (run) => run.commit((tx) => tx.query(write(run.payload.type as string))) },
    },
  });
  await using simulation = await startSimulation(config, { databaseUrl, start });
  await save(config, "daily", "FREQ=DAILY;BYHOUR=9");
  const runs = (await simulation.runUntil(day("02-01"))).filter(({ scheduleId }) => scheduleId === "daily");
  expect(runs).toMatchObject(Array(2).fill({ status: "failed", attempts: 3 }));
  expect(await schedules(config).get(db.pool, { workspaceId: "acme", scheduleId: "daily" })).toMatchObject({
    pauseReason: "failures",
  });
  expect((await notes()).map(String).toSorted()).toEqual(["run_failed", "run_failed", "schedule_paused"]);
});

test("after skipTo a schedule's missedRuns decides, and a workspace that comes back is served again", async () => {
  const config = defineConfig({ kinds: { billing: { handler: bill } } });
  await using simulation = await startSimulation(config, { databaseUrl, start });
  await save(config, "all", "FREQ=DAILY;BYHOUR=9", { missedRuns: "all" });
  await save(config, "latest", "FREQ=DAILY;BYHOUR=9", { missedRuns: "latest", workspaceId: "zeta" });
  await simulation.skipTo(day("01-04"));
  expect(rows(await simulation.runUntil(day("01-04"))).toSorted()).toEqual([
    ...["all 01-01 succeeded", "all 01-02 succeeded", "all 01-03 succeeded"],
    ...["latest 01-01 skipped", "latest 01-03 succeeded"],
  ]);
  await setWorkspace(db, "acme", { standing: "provisioning" });
  await simulation.runUntil(day("01-05"));
  expect(await notes()).not.toContain("acme 2031-01-04");
  await setWorkspace(db, "acme", { standing: "active" });
  await simulation.runUntil(day("01-05"));
  expect(await notes()).toContain("acme 2031-01-04");
});

test("default and global schedules run, and a workspace that is added between stretches gets its own", async () => {
  await using own = await createTestDatabase();
  await addWorkspace(own.db, "first");
  const recurrence = { cron: "0 9 * * *" };
  const config = defineConfig({
    kinds: { each: { handler() {}, everyWorkspace: { recurrence } }, all: { handler() {}, global: { recurrence } } },
  });
  await using simulation = await startSimulation(config, { databaseUrl: own.url, start });
  await simulation.runUntil(day("01-02"));
  await addWorkspace(own.db, "second");
  expect(rows(await simulation.runUntil(day("01-03")))).toEqual([
    ...["all 01-01 succeeded", "each 01-01 succeeded"],
    ...["all 01-02 succeeded", "each 01-02 succeeded", "each 01-02 succeeded"],
  ]);
});

test("runOccurrence runs a kind beside its default schedule, and a global one, with their declared payloads", async () => {
  const seen: unknown[] = [];
  const handler = ({ payload, timeZone }: Run) => void seen.push([payload.from, timeZone]);
  const recurrence = { cron: "0 9 * * *" };
  const config = defineConfig({
    kinds: {
      each: { handler, everyWorkspace: { recurrence, payload: { from: "each" } } },
      all: { handler, global: { recurrence, payload: { from: "all" } } },
    },
  });
  await using _ = await startSimulation(config, { databaseUrl, start });
  await runOccurrence(config, { databaseUrl, kind: "each", workspaceId: "acme", timeZone: "Asia/Tokyo" });
  await runOccurrence(config, { databaseUrl, kind: "all" });
  expect(seen).toEqual([
    ["each", "Asia/Tokyo"],
    ["all", "UTC"],
  ]);
  await expect(runOccurrence(config, { databaseUrl, kind: "each" })).rejects.toThrow("workspace_id: is required");
});

test("interruptions mix with retries, and each page is written once", async () => {
  let failures = 2;
  const handler = (run: Run) =>
    run.loop<number>("post", async (tx, page = 1) => {
      await tx.query(write(`page ${page}`));
      if (page === 2 && failures-- > 0) throw new Error("boom");
      return page < 3 ? page + 1 : null;
    });
  const config = defineConfig({ kinds: { billing: { handler } } });
  await using simulation = await startSimulation(config, { databaseUrl, start, interrupt: true });
  await save(config, "s", "FREQ=DAILY;BYHOUR=9");
  expect(await simulation.runUntil(day("01-02"))).toMatchObject([{ status: "succeeded", attempts: 6 }]);
  expect(await notes()).toEqual(["page 1", "page 2", "page 3"]);
});

const plain = defineConfig({ kinds: { billing: { handler: bill } } });
const isClockReal = () =>
  db.pool.oneFirst(sql.unsafe`select tenure.now() = date_trunc('milliseconds', statement_timestamp())`);

test("it leaves the database ready for the same test again", async () => {
  for (const _ of [1, 2]) {
    await using simulation = await startSimulation(plain, { databaseUrl, start });
    await save(plain, "s", "FREQ=DAILY;BYHOUR=9");
    expect(rows(await simulation.runUntil(day("01-02")))).toEqual(["s 01-01 succeeded"]);
  }
  expect(await isClockReal()).toBe(true);
});

test("a database that has schedules, or a worker, is refused and left as it is", async () => {
  const scope = { workspaceId: "acme", scheduleId: "real" };
  await save(plain, "real", "FREQ=DAILY");
  await expect(startSimulation(plain, { databaseUrl, start })).rejects.toMatchObject({ reason: "database_in_use" });
  await db.transaction((tx) => schedules(plain).delete(tx, scope));

  await using other = await createTestDatabase();
  await (await startSimulation(plain, { databaseUrl: other.url, start })).stop();
  await using _ = await startWorker(plain, {
    env: { TENURE_DATABASE_URL: other.adminUrl },
    log: createLogger("silent"),
  });
  await until(() =>
    other.db.pool.exists(
      sql.unsafe`select from pg_stat_activity where datname = current_database() and application_name = 'tenure-listener'`,
    ),
  );
  await expect(startSimulation(plain, { databaseUrl: other.url, start })).rejects.toMatchObject({
    reason: "database_in_use",
  });
  expect(await isClockReal()).toBe(true);
});

test("a mistake in the test is thrown, and does not hang", async () => {
  const late = defineConfig({ kinds: { billing: { handler: (run) => bill(run).then(() => JSON.parse("{")) } } });
  await using simulation = await startSimulation(late, { databaseUrl, start });
  await expect(simulation.runUntil(new Date("2030-01-01"))).rejects.toThrow("the clock only goes forward");
  await expect(simulation.runUntil(new Date("soon"))).rejects.toThrow("must be a valid Date");
  await save(late, "s", "FREQ=DAILY;BYHOUR=9");

  const client = new pg.Client(databaseUrl);
  await client.connect();
  await client.query("begin; select from tenure.schedules for update");
  await expect(simulation.runUntil(day("01-02")).finally(() => client.end())).rejects.toThrow("end your transaction");
  await db.pool.query(sql.unsafe`select from tenure.schedules for update`);
  await expect(simulation.runUntil(day("01-02"))).rejects.toThrow("threw after its commit");
});
