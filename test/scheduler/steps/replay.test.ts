import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../../libs/shared/database/pool.ts";
import { fromPg } from "../../../sdk/adapters.ts";
import { Refusal, type Run, sql } from "../../../sdk/index.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { Attempt } from "../../../services/scheduler/worker/attempt.ts";
import { until } from "../../support/wait.ts";
import { insertEffect, type Scene, setScene, write } from "../dispatch/support/scene.ts";
import { noting, pagesTo, paging, storedSteps } from "./support.ts";

const quick = { backoffSeconds: 0.01, breaker: false };
const failOnce = (run: Run<unknown>, attempt: number) => {
  if (run.attempt === attempt) throw new Error("down");
};
const retry = (scene: Scene, runId: string) =>
  scene.db.transaction((tx) => scene.library.retryRun(tx, { workspaceId: "acme", runId }));

test("later attempts and a retry by hand get the stored results, and repeat nothing but an effect that did not return", async () => {
  const [totals, keys] = [[] as unknown[], [] as string[]];
  const scene = await setScene({
    job: {
      ...quick,
      async handler(run) {
        const frozen = await run.step("freeze", async (tx) => {
          await noting(run, "freeze")(tx);
          return { z: new Date(0), a: ["\0\ud800", undefined, -0], gone: undefined };
        });
        totals.push(
          JSON.stringify(frozen),
          typeof frozen.z,
          await run.step("void", () => {}),
          await run.step("null", () => null),
        );
        failOnce(run, 1);
        await run.loop(
          "post",
          paging(run, 4, (page) => page === 2 && failOnce(run, 2)),
        );
        await run.effect("mail", (key) => (keys.push(key), failOnce(run, 3)));
        await run.effect("fax", (key) => keys.push(key));
        if (run.trigger !== "retry") throw new Refusal("no", "Not yet");
        await write(run, "commit");
      },
    },
  });
  await scene.create("s");
  const [scheduler] = await scene.start();
  await retry(scene, (await scene.reaches("s", "refused")).id);
  const run = await scene.reaches("s", "succeeded");

  expect(await scene.effects()).toEqual(["freeze", ...pagesTo(4), "commit"]);
  const once = [String.raw`{"z":"1970-01-01T00:00:00.000Z","a":["\u0000\ud800",null,0]}`, "string", undefined, null];
  expect(totals).toEqual(Array(5).fill(once).flat());
  expect(keys).toEqual([keys[0], keys[0], expect.stringMatching(/^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/)]);
  expect(keys[2]).not.toBe(keys[0]);
  const shown = ["step freeze 1", "step void 1", "step null 1", "loop post 4", "effect mail 1", "effect fax 1"];
  expect(run.steps.map(({ type, name, pages }) => `${type} ${name} ${pages}`)).toEqual(shown);
  const { runs } = await scheduler.user("ann", ["job.read"]).listScheduleRuns(scene.scope("s"));
  expect(runs[0]!.steps.map(({ type, name, pages }) => `${type} ${name} ${pages}`)).toEqual(shown);

  await scene.db.transaction((tx) => scene.library.delete(tx, scene.scope("s")));
  expect(await storedSteps(scene)).toEqual([]);
});

const one = (run: Run<unknown>, name = "a") => run.step(name, noting(run, name));
const returning = (value: unknown) => (run: Run<unknown>) =>
  run.step("a", (tx) => noting(run, "a")(tx).then(() => value));
const ignore = () => {};
const misuses: Record<string, [handler: (run: Run<unknown>) => Promise<unknown>, error: string, written: string[]]> = {
  twice: [(run) => one(run).then(() => run.effect("a", ignore)), "used twice", ["a"]],
  "twice, caught": [(run) => one(run).then(() => one(run).catch(ignore)), "used twice", ["a"]],
  "a cursor that stays": [(run) => run.loop("l", noting(run, "x")), "the cursor that it was given", ["x"]],
  "a cursor that is NaN": [(run) => run.loop("l", (tx) => noting(run, "x")(tx).then(() => NaN)), "has NaN", []],
  "an invalid Date": [(run) => run.loop("l", () => new Date("no")), "an invalid Date", []],
  bigint: [returning({ total: 1n }), 'has a bigint at "total"', []],
  map: [returning([new Map()]), "has a Map", []],
  "a failed answer": [(run) => run.effect("e", () => new Response("", { status: 500 })), "has a Response", []],
  "a query that was never sent": [returning(new (class InsertQueryBuilder {})()), "has a InsertQueryBuilder", []],
  large: [returning("é".repeat(32_768)), "larger than 64 KiB", []],
  "no name": [(run) => one(run, ""), "name must be text", []],
  together: [(run) => Promise.all([one(run), one(run, "b")]), "await each step", ["a"]],
  nested: [(run) => run.effect("e", () => one(run)), "put none inside another", []],
  "a failure that is caught": [
    async (run) => {
      await run.step("a", () => Promise.reject(new Error("broken"))).catch(ignore);
      await one(run, "b").catch(ignore);
      await write(run, "c").catch(ignore);
    },
    "broken",
    [],
  ],
  "a failure that is not awaited": [
    async (run) => void run.step("a", (tx) => tx.query(sql.unsafe`select 1 / 0`)),
    "division by zero",
    [],
  ],
  "a step after the commit": [(run) => write(run, "c").then(() => one(run)), "put every step before it", ["c"]],
};

test("a misuse of steps is an error that the handler cannot hide", async () => {
  const handler = (run: Run<unknown>) => misuses[run.scheduleId]![0](run);
  const scene = await setScene({
    job: { handler, maxAttempts: 1, breaker: false },
    fits: { handler: returning("x".repeat(65_534)) },
  });
  for (const id of Object.keys(misuses)) await scene.create(id);
  await scene.create("fits", { kind: "fits" });
  await scene.start();
  await scene.reaches("fits", "succeeded");
  for (const [id, [, error, written]] of Object.entries(misuses)) {
    const run = await until(async () => (await scene.runs(id)).find((run) => run.errorDetail && run.finishTime), id);
    const notes = await scene.rows(sql.unsafe`select note from effects where run_id = ${run.id}`);
    expect([id, run.status, run.errorDetail, notes.map(({ note }) => note)]).toEqual([
      id,
      written.includes("c") ? "succeeded" : "failed",
      expect.stringContaining(error),
      written,
    ]);
  }
});

test("steps work in the handler's own transactions, and one whose commit was not heard of is not written twice", async () => {
  const scene: Scene = await setScene({
    job: {
      ...quick,
      async handler(run) {
        const note = (tx: any, text: string) =>
          tx.query("insert into effects (note) values ($1)", [text]).then(() => text);
        const deaf = {
          ...client,
          transaction: (work: any) => client.transaction(work).then(() => Promise.reject(new Error("no answer"))),
        };
        const { step, loop, commit } = run.using(client);
        const first = await run
          .using(deaf)
          .step("a", (tx) => note(tx, "a"))
          .catch(() => step("a", (tx) => note(tx, "a")));
        await loop<number>("l", async (tx, page = 0) => {
          await note(tx, `p${page}`);
          if (page === 1) failOnce(run, 2);
          return page < 2 ? page + 1 : undefined;
        });
        await commit((tx) => note(tx, `commit ${first}`));
      },
    },
  });
  const pool = new pg.Pool({ connectionString: scene.env.TENURE_DATABASE_URL }).on("error", () => {});
  onTestFinished(() => pool.end());
  const client = fromPg(pool);
  await scene.create("s");
  await scene.start();
  expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 3 });
  expect(await scene.effects()).toEqual(["a", ...pagesTo(3), "commit a"]);
});

test("a handler that catches completeIn's refusal cannot commit its transaction", async () => {
  const scene: Scene = await setScene({
    job: {
      maxAttempts: 1,
      async handler(run) {
        await run.step("a", () => Promise.reject(new Error("broken"))).catch(ignore);
        await scene.db.transaction(async (tx) => {
          await tx.query(insertEffect(run));
          await run.completeIn(tx).catch(ignore);
        });
      },
    },
  });
  await scene.create("s");
  await scene.start();
  await scene.reaches("s", "failed");
  expect(await scene.effects()).toEqual([]);
});

test("attempts count from the last progress, and a run keeps its payload through an edit", async () => {
  const seen = new Set<string>();
  const scene: Scene = await setScene({
    job: {
      ...quick,
      maxAttempts: 2,
      async handler(run) {
        seen.add(`${Number(run.payload.price)} ${run.recordId}`);
        let pages = 0;
        await run.loop(
          "l",
          paging(run, 9, (page) => (pages++ > 0 || page === 5) && failOnce(run, run.attempt)),
        );
      },
    },
  });
  await scene.create("s", { payload: { price: 1 }, recordId: "r", paused: true });
  await scene.db.transaction((tx) => scene.library.trigger(tx, scene.scope("s")));
  await scene.start();
  const { id, attempts } = await scene.reaches("s", "failed");
  expect([attempts, await scene.effects()]).toEqual([6, pagesTo(5)]);

  await scene.db.pool.query(sql.unsafe`update tenure.schedules set payload = '{"price": 2}', record_id = 'other'`);
  await retry(scene, id);
  expect(await scene.reaches("s", "failed")).toMatchObject({ attempts: 8 });
  expect([...seen]).toEqual(["1 r"]);
});

test("the timeout counts from the last progress", async () => {
  const scene = await setScene({
    job: {
      timeoutSeconds: 3,
      maxAttempts: 1,
      async handler(run) {
        const end = performance.now() + 4000;
        await run.loop<number>("l", async (tx, page = 0) => {
          await tx.query(sql.unsafe`select pg_sleep(0.1)`);
          return performance.now() < end ? page + 1 : null;
        });
        await run.step("stuck", (tx) => tx.query(sql.unsafe`select pg_sleep(60)`));
      },
    },
  });
  await scene.create("s");
  await scene.start();
  expect(await scene.reaches("s", "failed")).toMatchObject({
    outcomeCode: "timeout",
    steps: [{ name: "l", done: true }],
  });
});

test("a retried run with no checkpoint costs no statement, and one that has some is never given to a batch", async () => {
  const scene = await setScene({ job: { ...quick, handler() {} } });
  const { store, db, library } = scene;
  const tools = { db, schedules: library, workspaces: store.workspaces };
  async function attempt(handlers: object) {
    await scene.advance(60);
    const grant = await scene.lease((await scene.claim())[0]!);
    const ending = await new Attempt([grant], { ...store.kinds.get("job")!, ...handlers }, tools, store.log).ending;
    await finishRuns(store, [{ ...grant, ending }]);
    return ending;
  }
  const fail = () => Promise.reject(new Error("down"));
  await scene.create("s");
  await attempt({ handler: fail });

  const lend = vi.spyOn(Pool.prototype, "lend");
  let loans = -1;
  await attempt({
    handler: (run: Run<unknown>) => (
      (loans = lend.mock.calls.filter(([user]) => user.group === "job").length), one(run).then(fail)
    ),
  });
  expect(loans).toBe(0);
  expect(lend.mock.calls.filter(([user]) => user.group === "job")).toHaveLength(1);

  const batchHandler = vi.fn();
  await attempt({ batchHandler });
  expect(await scene.runs("s")).toMatchObject([{ status: "refused", outcomeCode: "steps_changed" }]);
  expect(batchHandler).not.toHaveBeenCalled();
});
