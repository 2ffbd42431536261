import { expect, test } from "vitest";
import { z } from "zod";
import { type BatchRun, type KindOptions, Refusal, RetryLater, sql, type Transaction } from "../../../sdk/index.ts";
import { until } from "../../support/wait.ts";
import { setScene } from "./support/scene.ts";

function insertEffects(runs: BatchRun<unknown>[], tx: Transaction) {
  const rows = runs.map(({ id, workspaceId, scheduleId }) => [id, workspaceId, scheduleId]);
  return tx.query(sql.unsafe`
    insert into effects (run_id, workspace_id, note) select * from ${sql.unnest(rows, ["uuid", "text", "text"])}`);
}

/** Every run is due, or in the stream, before the worker starts. */
async function batchOf(
  count: number,
  options: KindOptions,
  prepare?: (scene: Awaited<ReturnType<typeof setScene>>) => unknown,
) {
  const scene = await setScene({ job: { maxAttempts: 1, ...options } });
  await scene.createMany("s", count);
  await prepare?.(scene);
  await scene.startScheduler();
  if (options.delivery === "stream") await until(async () => (await scene.streamState()).messages === count);
  await scene.startWorker();
  const outcomes = async () => {
    await scene.idle();
    const rows = await scene.rows(sql.unsafe`select schedule_id, status, attempts, outcome_code from tenure.runs`);
    const others = rows.filter((row) => row.status !== "succeeded" || row.attempts !== 1);
    return {
      effects: (await scene.effects()).length,
      others: others.map((row) => Object.values(row).join(" ").trim()).sort(),
    };
  };
  return { ...scene, outcomes };
}

test("many runs share a call, up to batchSize, and each has one effect", async () => {
  const sizes: number[] = [];
  const scene = await batchOf(100, {
    batchSize: 50,
    batchHandler: (runs, tx) => (sizes.push(runs.length), insertEffects(runs, tx)),
  });
  expect(await scene.outcomes()).toEqual({ effects: 100, others: [] });
  expect(Math.max(...sizes)).toBeLessThanOrEqual(50);
  expect(sizes.length).toBeLessThan(50);
});

test("a run that is alone does not wait for others", async () => {
  expect(await (await batchOf(1, { batchHandler: insertEffects })).outcomes()).toEqual({ effects: 1, others: [] });
});

test("a batch that fails is split, and only the runs at fault are charged", async () => {
  const scene = await batchOf(40, {
    timeoutSeconds: 1,
    async batchHandler(runs, tx) {
      await insertEffects(runs, tx);
      const has = (id: string) => runs.some(({ scheduleId }) => scheduleId === id);
      if (has("s7")) await tx.query(sql.unsafe`select 1 / 0`);
      if (has("s30")) throw new Refusal("no_plan", "Choose a plan");
    },
  });
  expect(await scene.outcomes()).toEqual({ effects: 38, others: ["s30 refused 1 no_plan", "s7 failed 1 error"] });
});

test("a run that hangs a batch is the only one to time out", async () => {
  const scene = await batchOf(2, {
    timeoutSeconds: 1,
    batchHandler: (runs, tx) =>
      runs.some(({ scheduleId }) => scheduleId === "s0")
        ? tx.query(sql.unsafe`select pg_sleep(600)`)
        : insertEffects(runs, tx),
  });
  expect(await scene.outcomes()).toEqual({ effects: 1, others: ["s0 failed 1 timeout"] });
});

test("a run can be refused by itself, as is one whose payload no longer fits, and the others are called once", async () => {
  const called: string[] = [];
  const scene = await batchOf(
    10,
    {
      payload: z.strictObject({}),
      batchHandler(runs, tx) {
        called.push(...runs.map(({ scheduleId }) => scheduleId));
        const { true: bad = [], false: good = [] } = Object.groupBy(runs, (run) => String(run.scheduleId === "s3"));
        for (const run of bad) run.refuse("no_plan", 'A "quoted", {odd} message');
        return insertEffects(good, tx);
      },
    },
    ({ db }) => db.pool.query(sql.unsafe`update tenure.schedules set payload = '{"old": 1}' where id = 's5'`),
  );
  expect(await scene.outcomes()).toEqual({
    effects: 8,
    others: ["s3 refused 1 no_plan", "s5 refused 1 invalid_payload"],
  });
  expect([called.length, (await scene.runs("s3"))[0].outcomeMessage]).toEqual([9, 'A "quoted", {odd} message']);
});

test("nothing is written for a run that is deleted during its batch, and the others commit once", async () => {
  const [entered, deleted] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const scene = await batchOf(8, {
    async batchHandler(runs, tx) {
      await insertEffects(runs, tx);
      if (runs.some(({ scheduleId }) => scheduleId === "s2")) entered.resolve();
      await deleted.promise;
    },
  });
  await entered.promise;
  await scene.db.transaction((tx) => scene.library.delete(tx, scene.scope("s2")));
  deleted.resolve();
  await scene.idle();
  expect((await scene.effects()).sort()).toEqual(["s0", "s1", "s3", "s4", "s5", "s6", "s7"]);
});

test.for(["hangs", "says RetryLater"])(
  "a workspace whose run %s does not keep the others of its batch",
  async (how) => {
    const scene = await setScene({
      job: {
        batchHandler(runs, tx) {
          if (runs.every(({ workspaceId }) => workspaceId !== "acme")) return insertEffects(runs, tx);
          if (how === "hangs") return tx.query(sql.unsafe`select pg_sleep(600)`);
          throw new RetryLater(3600);
        },
      },
    });
    await scene.createMany("bad", 2);
    await scene.createMany("good", 8, { workspaceId: "globex" });
    await scene.startWorker();
    await until(async () => (await scene.effects()).length === 8);
    expect(await scene.runs("good0", "globex")).toMatchObject([{ status: "succeeded", attempts: 1 }]);
  },
);

test("RetryLater puts off all of one workspace's batch, with no split", async () => {
  let called = 0;
  const scene = await batchOf(8, {
    batchHandler(runs) {
      called += runs.length;
      throw new RetryLater(3600);
    },
  });
  await until(async () => (await scene.openRuns()).filter(({ phase }) => phase === "waiting").length === 8);
  expect(called).toBe(8);
});

test.for<[string, KindOptions, number]>([
  ["a rate limit", { rateLimit: { runs: 200, seconds: 1 } }, 1],
  ["workspaceConcurrency", { workspaceConcurrency: 3 }, 3],
])("a batch keeps to %s", async ([, limit, most]) => {
  const sizes: number[] = [];
  const scene = await setScene({
    job: { ...limit, batchHandler: (runs, tx) => (sizes.push(runs.length), insertEffects(runs, tx)) },
  });
  await scene.createMany("s", 12);
  await scene.start();
  await scene.idle();
  expect(await scene.effects()).toHaveLength(12);
  expect(Math.max(...sizes)).toBeLessThanOrEqual(most);
});
