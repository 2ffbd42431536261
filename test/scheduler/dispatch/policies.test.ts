import { describe, expect, test } from "vitest";
import { type Run, sql } from "../../../sdk/index.ts";
import { setWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import { at, hourly, type Scene, setScene, write } from "./support/scene.ts";

const policies = ["all", "latest", "skip"] as const;

async function oneOfEachPolicy(delivery?: "stream") {
  const scene = await setScene({ job: { handler: write, delivery } });
  for (const missedRuns of policies) await scene.create(missedRuns, { recurrence: hourly, missedRuns });
  return scene;
}

async function histories(scene: Scene) {
  await scene.idle();
  return Object.fromEntries(await Promise.all(policies.map(async (id) => [id, await scene.history(id)])));
}

const waiting = (scene: Scene, count: number) =>
  until(
    async () =>
      (await scene.rows(sql.unsafe`select from tenure.schedules where wait_reason is not null`)).length === count,
  );

const all = ["01:00 succeeded", "02:00 succeeded", "03:00 succeeded"];
const afterGap = { all, latest: ["01:00-02:00 skipped", "03:00 succeeded"], skip: ["01:00-03:00 skipped"] };
const afterQueueing = {
  all,
  latest: ["01:00 skipped", "02:00 skipped", "03:00 succeeded"],
  skip: ["01:00 skipped", "02:00-03:00 skipped"],
};

describe("missed runs", () => {
  test("after the dispatcher was down", async () => {
    const scene = await oneOfEachPolicy();
    await scene.setClock(at("03:30:00"));
    await scene.start();
    expect(await histories(scene)).toEqual(afterGap);
  });

  test("after the consumer was down", async () => {
    const scene = await oneOfEachPolicy("stream");
    await scene.setClock(at("01:00:00"));
    await scene.startScheduler();
    await until(async () => (await scene.streamState()).messages === 3);
    await scene.setClock(at("03:30:00"));
    await scene.startWorker();
    expect(await histories(scene)).toEqual(afterQueueing);
  });

  test("after a suspension, which keeps each next occurrence and is no failure", async () => {
    const scene = await oneOfEachPolicy();
    await setWorkspace(scene.db, "acme", { status: "suspended" });
    await scene.setClock(at("03:30:00"));
    await scene.create("beside", { workspaceId: "globex" });
    const [scheduler] = await scene.start();
    await scene.reaches("beside", "succeeded", "globex");
    await waiting(scene, 3);
    expect(
      await scene.rows(sql.unsafe`select distinct next_at from tenure.schedules where wait_reason is not null`),
    ).toEqual([{ next_at: new Date(at("01:00:00")) }]);
    expect(await scene.effects()).toEqual(["beside"]);

    await scheduler.stop();
    await setWorkspace(scene.db, "acme", { status: "enabled" });
    await scene.startScheduler();
    expect(await histories(scene)).toEqual(afterGap);
  });

  test("after a suspension that began when runs were already queued", async () => {
    const scene = await oneOfEachPolicy("stream");
    await scene.setClock(at("01:00:00"));
    await scene.startScheduler();
    await until(async () => (await scene.streamState()).messages === 3);
    await setWorkspace(scene.db, "acme", { status: "suspended" });
    await scene.startWorker();
    await waiting(scene, 3);
    expect(await scene.openRuns()).toMatchObject(Array(3).fill({ phase: "waiting", attempts: 0, faults: 0 }));

    await scene.setClock(at("03:30:00"));
    await setWorkspace(scene.db, "acme", { status: "enabled" });
    expect(await histories(scene)).toEqual(afterQueueing);
  });

  test("are recorded as skipped by a resume or an edit that says so", async () => {
    const scene = await setScene();
    await scene.create("paused", { recurrence: hourly });
    await scene.create("retimed", { recurrence: hourly });
    await scene.setClock(at("03:30:00"));
    await scene.claim();
    await scene.db.transaction(async (tx) => {
      await scene.library.pause(tx, scene.scope("paused"));
      await scene.library.resume(tx, { ...scene.scope("paused"), skipOverdue: true });
      const changes = { recurrence: { ...hourly, rrule: "FREQ=DAILY" } };
      await scene.library.update(tx, { ...scene.scope("retimed"), changes, skipOverdue: true });
    });
    for (const id of ["paused", "retimed"]) {
      expect(await scene.history(id)).toEqual(["01:00 queued", "02:00-03:00 skipped"]);
      expect((await scene.runs(id))[1]?.outcomeCode).toBe(id);
    }
  });
});

test("a claim puts no rows into a workspace that is being erased", async () => {
  const scene = await setScene();
  await scene.create("s");
  await setWorkspace(scene.db, "acme", { standing: "deleting" });
  expect(await scene.claim()).toEqual([]);
  await scene.sweep();
  expect(await scene.claim()).toEqual([]);
  expect(await scene.openRuns()).toEqual([]);
});

describe("overlap", () => {
  async function behindALongRun(overlap: "wait" | "allow") {
    const release = Promise.withResolvers<void>();
    const started: string[] = [];
    const handler = (run: Run) => {
      if (run.scheduleId !== "s") return undefined;
      started.push(run.trigger === "manual" ? "manual" : run.localTime.slice(11, 16));
      return release.promise;
    };
    const scene = await setScene({ job: { handler } });
    await scene.create("s", { recurrence: hourly, overlap });
    await scene.setClock(at("02:30:00"));
    await scene.db.transaction((tx) => scene.library.trigger(tx, scene.scope("s")));
    await scene.setClock(at("03:30:00"));
    await scene.start();
    return { scene, started, release: release.resolve };
  }

  test("wait: runs go one at a time, oldest first, manual ones too", async () => {
    const { scene, started, release } = await behindALongRun("wait");
    await until(() => started.length > 0);
    await scene.create("later");
    await scene.reaches("later", "succeeded");
    expect(started).toEqual(["01:00"]);
    release();
    await scene.idle();
    expect(started).toEqual(["01:00", "02:00", "manual", "03:00"]);
  });

  test("allow: none waits for another", async () => {
    const { started, release } = await behindALongRun("allow");
    await expect.poll(() => started.toSorted()).toEqual(["01:00", "02:00", "03:00", "manual"]);
    release();
  });

  test("a waiting retry holds up its own schedule only under wait, and takes no slot", async () => {
    const handler = (run: Run) => (run.localTime.includes("T01") ? Promise.reject(new Error("no")) : undefined);
    const scene = await setScene({ job: { concurrency: 1, backoffSeconds: 3000, handler } });
    await scene.create("wait", { recurrence: hourly });
    await scene.create("allow", { recurrence: hourly, overlap: "allow" });
    await scene.setClock(at("01:59:00"));
    await scene.start();
    await until(async () => (await scene.openRuns()).filter(({ faults }) => faults === 1).length === 2);
    await scene.setClock(at("02:00:00"));
    await scene.reaches("allow", "succeeded");
    expect(await scene.history("allow")).toEqual(["01:00 queued", "02:00 succeeded"]);
    expect(await scene.history("wait")).toEqual(["01:00 queued"]);
  });
});

test("a stored rule or zone that cannot be read pauses its schedule, and the others go on", async () => {
  const scene = await setScene({ job: { handler: write } });
  for (const id of ["rule", "zone", "start", "sound"]) await scene.create(id, { recurrence: hourly });
  await scene.db.pool.query(sql.unsafe`
    update tenure.schedules
    set rrule = case id when 'rule' then 'FREQ=NEVER' else rrule end,
        time_zone = case id when 'zone' then 'Mars/Olympus' else time_zone end,
        start = case id when 'start' then 'soon' else start end`);
  await scene.setClock(at("01:00:00"));
  await scene.start();
  await scene.idle();

  expect(await scene.effects()).toEqual(["sound"]);
  for (const id of ["rule", "zone", "start"]) {
    expect(await scene.schedule(id)).toMatchObject({ state: "paused", pauseReason: "invalid" });
    expect(await scene.history(id)).toEqual(["01:00 skipped"]);
  }
  expect(scene.logs.filter(({ msg }) => msg === "schedule paused")).toHaveLength(3);
});
