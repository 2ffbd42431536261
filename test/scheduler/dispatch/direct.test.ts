// A worker claims its direct kinds from PostgreSQL by itself. No test here starts a scheduler unless it says so.

import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { UserAccess } from "../../../libs/shared/database/database.ts";
import { type Run, sql } from "../../../sdk/index.ts";
import { success } from "../../../services/scheduler/runs/ending.ts";
import { setFence } from "../../../services/scheduler/runs/fence.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { addWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import { at, hourly, setScene, write } from "./support/scene.ts";

test("a schedule that is behind goes through its occurrences in order, once each, with no notification", async () => {
  const started: string[] = [];
  const handler = (run: Run) => (started.push(run.localTime.slice(11, 16)) % 2 ? write(run) : undefined);
  const scene = await setScene({ job: { handler } });
  await scene.create("s", { recurrence: hourly });
  await scene.setClock(at("04:10:00"));
  const listener = new pg.Client(scene.database.adminUrl);
  const heard: string[] = [];
  await listener.on("notification", ({ payload }) => heard.push(payload!)).connect();
  onTestFinished(() => listener.end());
  await listener.query("listen tenure_due");

  await scene.startWorker();
  await scene.idle();

  expect(started).toEqual(["01:00", "02:00", "03:00", "04:00"]);
  expect(await scene.history("s")).toEqual(started.map((time) => `${time} succeeded`));
  expect((await scene.schedule("s")).nextRunTime).toEqual(new Date(at("05:00:00")));
  await listener.query("notify tenure_due, 'last'");
  await until(() => heard.includes("last"));
  expect(heard).toEqual(["last"]);
});

test("a success lets its schedule go on, and ends its streak, but only under its own lease", async () => {
  const scene = await setScene();
  await scene.create("s", { recurrence: hourly });
  await scene.setClock(at("04:10:00"));
  for (const streak of [0, 3]) {
    const grant = await scene.lease((await scene.claim())[0]!);
    await scene.db.pool.query(sql.unsafe`update tenure.schedules set failure_streak = ${streak}`);
    const finish = (lease: string) => finishRuns(scene.store, [{ ...grant, lease, ending: success }]);
    expect([await finish(crypto.randomUUID()), await scene.claim()]).toEqual([["none"], []]);
    expect([await finish(grant.lease), (await scene.schedule("s")).failureStreak]).toEqual([["recorded"], 0]);
  }
  expect(await scene.claim()).toMatchObject([{ occurrenceTime: Date.parse(at("03:00:00")) }]);
});

test("a schedule that catches up does not keep a worker's only slot from another workspace", async () => {
  const started: string[] = [];
  const scene = await setScene({ job: { concurrency: 1, handler: (run) => void started.push(run.scheduleId) } });
  await scene.create("behind", { recurrence: hourly });
  await scene.setClock(at("09:10:00"));
  await scene.create("other", { workspaceId: "globex" });

  await scene.startWorker();
  await until(() => started.length >= 2);

  expect(started.slice(0, 2).sort()).toEqual(["behind", "other"]);
});

test("slow handlers are shared out one to a workspace, and no more is claimed than can start", async () => {
  const release = Promise.withResolvers<void>();
  const started: string[] = [];
  const scene = await setScene({ job: { handler: (run) => (started.push(run.workspaceId), release.promise) } });
  for (let index = 0; index < 20; index++) {
    await addWorkspace(scene.db, `w${index}`);
    await scene.createMany("s", 12, { workspaceId: `w${index}` });
  }
  await scene.startWorker();
  await until(() => started.length >= 16);
  expect([new Set(started).size, (await scene.openRuns()).length]).toEqual([16, 16]);
  release.resolve();
  await scene.idle();
});

test("a worker that is stopping lets its handler finish, and claims no more for the slot that this frees", async () => {
  const [started, release] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const scene = await setScene({ job: { concurrency: 1, handler: () => (started.resolve(), release.promise) } });
  await scene.createMany("s", 2);
  const worker = await scene.startWorker({ TENURE_WORKER_DRAIN_SECONDS: "600" });
  await started.promise;
  const stopped = worker.stop();
  await scene.create("late");
  release.resolve();
  await stopped;
  expect([await scene.rows(sql.unsafe`select status from tenure.runs`), await scene.openRuns()]).toEqual([
    [{ status: "succeeded" }],
    [],
  ]);
});

test("a run that was left on offer when its kind streamed is taken back, and runs", async () => {
  const scene = await setScene({ job: { handler: write, maxAttempts: 1 } });
  await scene.create("s");
  await scene.claim();
  await scene.sweep();
  expect(await scene.openRuns()).toMatchObject([{ phase: "offered" }]);
  await scene.advance(10);
  await scene.sweep();
  await scene.startWorker();
  expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
});

test("a claim whose commit is never answered costs its runs no attempt, and no wait for their leases", async () => {
  const scene = await setScene({ job: { handler: write, leaseSeconds: 3600 } });
  await scene.create("s");
  const transaction = UserAccess.prototype.transaction;
  let lost = 0;
  using _ = vi.spyOn(UserAccess.prototype, "transaction").mockImplementation(async function (this: any, work, signal) {
    const result: any = await transaction.call(this, work, signal);
    if (result?.claimed?.offers.length && lost++ === 0) throw new Error("Connection terminated unexpectedly");
    return result;
  });
  await scene.startWorker();
  expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
  expect([lost, await scene.effects()]).toEqual([2, ["s"]]);
});

test("no statement can make a fenced schedule claimable and leave it fenced", async () => {
  const scene = await setScene();
  await scene.create("s");
  await scene.db.transaction((tx) => setFence(tx, "acme", true));
  await expect(scene.db.pool.query(sql.unsafe`update tenure.schedules set claim_at = tenure.now()`)).rejects.toThrow(
    "schedules_wait_reason",
  );
  await scene.sweep();
  expect(await scene.claim()).toEqual([]);
  await scene.db.transaction((tx) => setFence(tx, "acme", false));
  await scene.sweep();
  expect(await scene.claim()).toHaveLength(1);
});
