// Intervals here are hours, and the clock is moved, so what starts is counted and nothing is timed.

import { describe, expect, test } from "vitest";
import { AttemptOutcome, RunAction } from "../../../sdk/client.ts";
import { type KindOptions, RetryLater, type Run, sql } from "../../../sdk/index.ts";
import { claimFromLines, scanLines, tidyLimits } from "../../../services/scheduler/runs/limits/lines.ts";
import type { Offer } from "../../../services/scheduler/queue/envelope.ts";
import { deferral } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { until } from "../../support/wait.ts";
import { hourly, type Scene, setScene, write } from "./support/scene.ts";

const oneAnHour = { runs: 1, seconds: 3600 };

async function recording(options: KindOptions, then: (run: Run) => unknown = () => {}) {
  const started: string[] = [];
  const scene = await setScene({ job: { ...options, handler: (run) => (started.push(run.workspaceId), then(run)) } });
  return { ...scene, started };
}

/** Waits until just this many schedules stand in line, and nothing else is due or on its way. */
function untilInLine({ db }: Scene, count: number) {
  return until(() =>
    db.pool.exists(sql.unsafe`
      select where (select count(*) from tenure.schedules where wait_reason = 'limits') = ${count}
        and not exists (select from tenure.schedules where claim_at <= tenure.now() and wait_reason is null)
        and not exists (select from tenure.open_runs where phase in ('offered', 'ended'))`),
  );
}

/** One pass of a dispatcher, which publishes nothing. */
async function claim({ store }: Scene) {
  const { ids } = await scanLines(store, "job", 0);
  const share = (most: number) => ids.slice(0, most).map((workspaceId) => ({ workspaceId, most: Math.min(most, 100) }));
  return (await store.db.transaction((tx) => claimFromLines(store, tx, store.kinds.get("job")!, share)))
    .offers as Offer[];
}

describe("rateLimit", () => {
  test("lets one run start in each interval, workspace by workspace, and drops none that it makes late", async () => {
    const scene = await recording({ rateLimit: oneAnHour, missedRuns: "skip" });
    await scene.createMany("s", 3);
    await scene.create("s", { workspaceId: "globex" });
    await scene.startPairs();

    for (let count = 1; count <= 4; count++) {
      await until(() => scene.started.length >= count);
      await untilInLine(scene, 4 - count);
      expect(scene.started).toHaveLength(count);
      await scene.advance(3600);
    }
    // Each of the two schedulers keeps turns of its own.
    expect(scene.started.slice(0, 3)).toContain("globex");
  });

  test("counts retries", async () => {
    const scene = await recording({ rateLimit: oneAnHour, backoffSeconds: 0 }, ({ attempt }) => {
      if (attempt === 1) throw new Error("429");
    });
    await scene.create("s");
    await scene.startPairs();
    await until(() => scene.started.length === 1);
    await untilInLine(scene, 1);
    expect(scene.started).toHaveLength(1);

    await scene.advance(3600);
    expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 2 });
  });

  test("holds for runs that were on offer before it, which go back uncharged", async () => {
    const scene = await setScene({ job: { rateLimit: oneAnHour } });
    await scene.createMany("s", 3);
    const starts = [];
    for (const offer of await scene.claim()) starts.push(await scene.lease(offer));
    expect(starts).toMatchObject([{ attempt: 1 }, "none", "none"]);
    const waiting = (await scene.openRuns()).filter(({ phase }) => phase === "waiting");
    expect(waiting).toMatchObject(Array(2).fill({ attempts: 0, faults: 0 }));
  });

  test("promises each start a time of its own, and offers only as many as are near", async () => {
    const scene = await setScene({ job: { rateLimit: { runs: 20, seconds: 1 } } });
    await scene.createMany("s", 10);
    const runs = await claim(scene);
    const grants = await Promise.all(runs.map((offer) => scene.lease(offer)));
    const [{ starts }] = await scene.rows(
      sql.unsafe`select to_json(starts) as starts from tenure.limits where workspace_id = ''`,
    );
    expect(grants.map(({ startTime }) => startTime!.latest - startTime!.earliest)).toEqual(
      Array(3).fill(expect.closeTo(50)),
    );
    expect(
      Math.min(...starts.slice(1).map((time: number, index: number) => time - starts[index])),
    ).toBeGreaterThanOrEqual(50);
  });

  test("a quick one gets through a backlog", async () => {
    const scene = await recording(
      { rateLimit: { runs: 500, seconds: 1 }, workspaceRateLimit: { runs: 200, seconds: 1 } },
      (run) => write(run),
    );
    for (const workspaceId of ["acme", "globex"]) await scene.createMany("s", 60, { workspaceId });
    await scene.startPairs();
    await scene.idle();
    expect(scene.started).toHaveLength(120);
  });
});

test("a workspace at its rate limit holds up no other, and is not looked at until it may go on", async () => {
  const scene = await recording({ workspaceRateLimit: oneAnHour, concurrency: 1 });
  await scene.createMany("s", 200);
  // A second worker might still have its one look to take.
  await scene.start();
  await until(() => scene.started.length === 1);
  await untilInLine(scene, 199);
  const asleep = sql.unsafe`select xmin::text from tenure.limits where workspace_id = 'acme' and wake_at > tenure.now() + interval '59 min'`;
  const version = await until(() => scene.db.pool.maybeOneFirst(asleep));

  await scene.create("s", { workspaceId: "globex" });
  await scene.reaches("s", "succeeded", "globex");

  expect([scene.started, await scene.db.pool.oneFirst(asleep)]).toEqual([["acme", "globex"], version]);
  await scene.advance(3600);
  await untilInLine(scene, 198);
  await until(() => scene.started.length === 3);
});

describe("workspaceConcurrency", () => {
  test("caps one workspace across workers, and no other", async () => {
    const running: (() => void)[] = [];
    let most = 0;
    const scene = await recording({ workspaceConcurrency: 3 }, ({ workspaceId }) =>
      workspaceId === "acme" ? new Promise<void>((end) => (most = Math.max(most, running.push(end)))) : undefined,
    );
    await scene.createMany("s", 12);
    await scene.startPairs();
    await until(() => running.length === 3);
    await untilInLine(scene, 9);

    await scene.create("s", { workspaceId: "globex" });
    await scene.reaches("s", "succeeded", "globex");
    for (let ended = 0; ended < 12; ended++) (await until(() => running.shift()))();
    await scene.idle();
    expect(most).toBe(3);
  });

  test.for(["its worker dies", "its schedule is deleted"])("a run gives up its place when %s", async (how) => {
    const scene = await setScene({ job: { workspaceConcurrency: 1 } });
    await scene.createMany("s", 2);
    const [first] = await claim(scene);
    await scene.lease(first);
    expect(await claim(scene)).toEqual([]);

    if (how !== "its worker dies")
      await scene.db.transaction((tx) => scene.library.delete(tx, scene.scope(first.scheduleId)));
    await scene.advance(31);
    await scene.sweep();

    expect(await claim(scene)).toHaveLength(1);
  });
});

describe("a line", () => {
  async function withLine() {
    const scene = await setScene({ job: { workspaceConcurrency: 1, missedRuns: "skip" } });
    await scene.createMany("s", 3);
    await scanLines(scene.store, "job", 0);
    return scene;
  }
  const limits = sql.unsafe`select from tenure.limits`;

  test("is emptied when the kind's limits are taken away, with nothing missed, and leaves no row", async () => {
    const scene = await setScene({ job: { missedRuns: "skip", handler: write } });
    await scene.createMany("s", 3);
    await scanLines(scene.store, "job", 0);
    await scene.db.pool.query(sql.unsafe`update tenure.limits set wake_at = tenure.now() + interval '1 day'`);
    await scene.advance(600);
    await scene.start();
    await scene.idle();
    expect(await scene.effects()).toHaveLength(3);
    await tidyLimits(scene.store);
    expect(await scene.rows(limits)).toEqual([]);
  });

  test("is woken when its rate limit is loosened", async () => {
    const scene = await setScene({ job: { workspaceRateLimit: oneAnHour } });
    await scene.createMany("s", 2);
    await scene.lease((await claim(scene))[0]);
    await scene.advance(2);
    const kinds = new Map([["job", { ...scene.store.kinds.get("job")!, workspaceRateLimit: { runs: 1, seconds: 1 } }]]);
    const store = { ...scene.store, kinds };
    await tidyLimits(scene.store);
    expect(await claim({ ...scene, store })).toEqual([]);
    await tidyLimits(store);
    expect(await claim({ ...scene, store })).toHaveLength(1);
  });

  test("keeps its occurrence from being missed through an edit", async () => {
    const scene = await setScene({ job: { workspaceConcurrency: 1, missedRuns: "skip" } });
    await scene.create("s", { recurrence: hourly });
    await scene.advance(1800);
    await scanLines(scene.store, "job", 0);
    await scene.advance(600);
    const changes = { recurrence: { rrule: "FREQ=WEEKLY" } };
    await scene.db.transaction((tx) => scene.library.update(tx, { ...scene.scope("s"), changes }));
    expect(await scene.lease((await claim(scene))[0])).toMatchObject({ localTime: "2100-01-01T01:00:00" });
  });

  test("starts nothing of a schedule that was paused meanwhile", async () => {
    const scene = await withLine();
    for (const id of ["s0", "s1"]) await scene.db.transaction((tx) => scene.library.pause(tx, scene.scope(id)));
    const offers = [await claim(scene), await claim(scene), await claim(scene)].flat();
    expect(offers).toMatchObject([{ scheduleId: "s2" }]);
  });

  test("of a workspace that is suspended waits, and runs when it is back", async () => {
    const scene = await withLine();
    const setStatus = (status: string) =>
      scene.db.pool.query(sql.unsafe`update platform.workspaces set status = ${status}`);
    await setStatus("suspended");
    expect([await claim(scene), await claim(scene), await claim(scene)].flat()).toEqual([]);
    await scene.sweep();
    expect(await scene.rows(limits)).toEqual([]);
    await setStatus("enabled");
    await scene.sweep();
    expect(await claim(scene)).toHaveLength(1);
  });
});

describe("RetryLater", () => {
  test("puts the run off until then, at no cost in attempts", async () => {
    const scene = await recording({ maxAttempts: 1 }, (run) => {
      if (run.attempt < 3) throw new RetryLater(3600);
    });
    await scene.create("s");
    await scene.startPairs();
    const putOff = sql.unsafe`
      select attempts from tenure.open_runs where phase = 'waiting' and faults = 0 and due_at > tenure.now() + interval '59 min'`;
    for (const attempts of [1, 2]) {
      expect(await until(() => scene.db.pool.maybeOneFirst(putOff))).toBe(attempts);
      await scene.advance(3600);
    }
    expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 3, outcomeCode: "" });
  });

  test("is a day at most, and a fault after a week of them", async () => {
    const scene = await setScene({ job: { maxAttempts: 1 } });
    await scene.create("s");
    for (let days = 0; days < 8; days++) {
      const [offer] = await scene.claim();
      await finishRuns(scene.store, [{ ...(await scene.lease(offer)), ending: deferral(Infinity) }]);
      await scene.advance(86_400);
    }
    expect(await scene.runs("s")).toMatchObject([{ status: "failed", attempts: 8, outcomeCode: "retry_later" }]);
  });

  test("can be said by a consumer", async () => {
    const scene = await setScene();
    await scene.create("s");
    const [offer] = await scene.claim();
    const { lease: leaseToken } = await scene.lease(offer);
    const runs = (await scene.startScheduler()).consumer();
    const item = { runId: offer.runId, leaseToken, outcome: AttemptOutcome.RETRY_LATER, retryAfterSeconds: 7200 };

    expect((await runs.finishRuns({ runs: [item] })).results).toMatchObject([
      { action: RunAction.ACKNOWLEDGE, recorded: true },
    ]);
    const [run] = await scene.rows(
      sql.unsafe`select *, due_at > tenure.now() + interval '119 min' as later from tenure.open_runs`,
    );
    expect(run).toMatchObject({ phase: "waiting", faults: 0, later: true });
  });
});
