import { fileURLToPath } from "node:url";
import { describe, expect, onTestFinished, test } from "vitest";
import { dispatchOnce, sql } from "../../../sdk/index.ts";
import { runTenure, spawnTenure } from "../../support/process.ts";
import { startProxy } from "../../support/proxy.ts";
import { until } from "../../support/wait.ts";
import { at, hourly, type Scene, setScene, setStreamScene, write } from "./support/scene.ts";

const TENURE_CONFIG = fileURLToPath(new URL("fixtures/tenure.config.ts", import.meta.url));
const kinds = { job: { maxAttempts: 1, handler: write } };

function spawnWorker(scene: Scene, settings: Record<string, string> = {}) {
  const worker = spawnTenure(["worker"], { env: { ...scene.env, TENURE_CONFIG, ...settings } });
  onTestFinished(async () => {
    worker.kill("SIGKILL");
    await worker.exited;
  });
  return worker;
}

test("a handler that kills its process ends as failed, and the runs beside it succeed", async () => {
  const scene = await setScene(kinds);
  await scene.createMany("held", 3);
  await scene.startScheduler();
  const first = spawnWorker(scene);
  await first.waitFor("3 so far");
  await scene.create("poison");
  expect(await first.exited).toMatchObject({ signal: "SIGKILL" });

  for (const _ of ["with the others", "as a suspect"]) {
    await scene.advance(31);
    expect(await spawnWorker(scene).exited).toMatchObject({ signal: "SIGKILL" });
  }
  await scene.advance(31);
  spawnWorker(scene);
  await scene.idle();
  expect(await scene.runs("poison")).toMatchObject([{ status: "failed", outcomeCode: "lease_lost", attempts: 3 }]);
  expect((await scene.effects()).sort()).toEqual(["held0", "held1", "held2"]);
});

describe("on SIGTERM a worker", () => {
  test("lets its handlers finish, and starts no more", async () => {
    const scene = await setStreamScene(kinds);
    await scene.create("held");
    await scene.startScheduler();
    const worker = spawnWorker(scene, { DELIVERY: "stream", TENURE_WORKER_DRAIN_SECONDS: "600" });
    await worker.waitFor("started held");
    const pulls = () =>
      scene.broker.use(async ({ manager }) => (await manager.consumers.info(scene.stream, "job")).num_waiting);
    await until(pulls);
    worker.kill("SIGTERM");
    await until(async () => (await pulls()) === 0);
    await scene.create("late");
    await scene.reaches("late", "queued");
    worker.kill("SIGUSR2");

    expect(await worker.exited).toMatchObject({ code: 0 });
    expect(await scene.effects()).toEqual(["held"]);
    expect(await scene.openRuns()).toMatchObject([{ schedule_id: "late", attempts: 0 }]);
  });

  test("gives back the runs that outlast the drain, at no cost in attempts", async () => {
    const scene = await setScene(kinds);
    await scene.create("held");
    await scene.create("stuck");
    await scene.startScheduler();
    const worker = spawnWorker(scene, { TENURE_WORKER_DRAIN_SECONDS: "0" });
    await worker.waitFor("2 so far");
    expect(await worker.stop()).toMatchObject({ code: 0 });

    expect(await scene.openRuns()).toMatchObject(Array(2).fill({ faults: 0, lost_leases: 0, interruptions: 1 }));
    await scene.startWorker();
    await scene.idle();
    expect((await scene.effects()).sort()).toEqual(["held", "stuck"]);
  });

  test("gives back a run whose lease it was still asking for", async () => {
    const scene = await setStreamScene({ job: { handler: () => new Promise(() => {}) } });
    await scene.create("s");
    const offers = await scene.claim();
    const [worker] = await Promise.all([scene.startWorker(), scene.queue.prepare(["job"])]);
    const other = await scene.begin();
    await other.query("lock table platform.workspaces");
    await scene.queue.publish(offers);
    await until(() =>
      scene.db.pool.exists(sql.unsafe`
      select from pg_locks l join pg_database d on d.oid = l.database where not granted and datname = current_database()`),
    );
    const stopped = worker.stop();
    await until(() => scene.logs.some(({ msg }) => msg.includes("stopped waiting")));
    await other.query("rollback");
    await stopped;
    expect(await scene.openRuns()).toMatchObject([{ phase: "waiting", faults: 0 }]);
  });
});

describe("tenure dispatch", () => {
  const dispatch = (scene: Scene, settings = {}) =>
    runTenure(["dispatch"], { env: { ...scene.env, TENURE_CONFIG, DELIVERY: "stream", ...settings } });

  test("offers what is due, recovers what was lost, and exits", async () => {
    const scene = await setStreamScene(kinds);
    await scene.create("abandoned");
    await scene.lease((await scene.claim())[0]!);
    await scene.create("unpublished");
    await scene.claim();
    await scene.create("overdue", { recurrence: hourly });
    await scene.setClock(at("03:30:00"));
    await scene.startWorker();

    const { code, stdout } = await dispatch(scene);
    expect(code).toBe(0);
    expect(stdout).toMatch(/Runs offered: 5\. Schedules still due: 0\./);
    await scene.idle();
    expect((await scene.effects()).sort()).toEqual(["abandoned", "overdue", "overdue", "overdue", "unpublished"]);
  });

  test("reports what remains when it has to stop", async () => {
    const scene = await setStreamScene(kinds);
    await scene.createMany("s", 50);
    await scene.queue.prepare(["job"]);
    const stop = new AbortController();
    const dispatching = dispatchOnce(scene.config, { env: scene.env, log: scene.log, signal: stop.signal });
    await until(async () => (await scene.streamState()).messages === 32);
    stop.abort();
    expect(await dispatching).toEqual({ offered: 32, remaining: 18 });
    expect(await dispatchOnce(scene.config, { env: scene.env, log: scene.log, seconds: 1 })).toEqual({
      offered: 0,
      remaining: 18,
    });
  });

  test("fails, and claims nothing, while NATS is down", async () => {
    const scene = await setStreamScene(kinds);
    await scene.create("s");
    const proxy = await startProxy(scene.env.TENURE_NATS_URL);
    proxy.refuse();
    const { code, stderr } = await dispatch(scene, { TENURE_NATS_URL: proxy.url });
    expect(code).not.toBe(0);
    expect(stderr).toContain("TENURE_NATS_URL");
    expect(await scene.openRuns()).toEqual([]);
  });
});
