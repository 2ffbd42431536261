import { describe, expect, test } from "vitest";
import { type Run, sql } from "../../../sdk/index.ts";
import { Upkeep } from "../../../services/scheduler/dispatch/upkeep.ts";
import { encodeEnvelope } from "../../../services/scheduler/queue/envelope.ts";
import { completeRun, extendRuns } from "../../../services/scheduler/runs/leases.ts";
import { startProxy } from "../../support/proxy.ts";
import { until } from "../../support/wait.ts";
import { aborted, at, deliveries, hourly, type Scene, setScene, setStreamScene, write } from "./support/scene.ts";

const published = async (scene: Scene) => (await scene.streamState()).last_seq;

describe("a lease", () => {
  test("holds past its end until the sweeper takes it", async () => {
    const scene = await setScene();
    await scene.createMany("s", 3);
    const [committed, renewed, idle] = await Promise.all((await scene.claim()).map(scene.lease));
    await scene.advance(3600);
    await scene.db.transaction((tx) => completeRun(tx, committed!));
    await extendRuns(scene.store, [renewed!]);
    await scene.sweep();
    expect(await extendRuns(scene.store, [renewed!, idle!])).toEqual([expect.any(Number), "lost"]);
    expect(await scene.runs(committed!.scheduleId)).toMatchObject([{ status: "succeeded" }]);
  });

  test("is not taken just after the dispatcher lost contact with the database", async () => {
    const scene = await setScene({ job: { leaseSeconds: 1000 }, brief: { leaseSeconds: 1 } });
    await scene.create("long");
    await scene.create("brief", { kind: "brief" });
    await scene.lease((await scene.claim())[0]!);
    await scene.lease((await scene.claim("brief"))[0]!);
    const upkeep = new Upkeep(scene.store, scene.queue);
    const sweep = () => upkeep.recover(new AbortController().signal);
    await scene.db.pool.query(sql.unsafe`alter table tenure.open_runs rename to away`);
    await expect(sweep()).rejects.toThrow("does not exist");
    await scene.db.pool.query(sql.unsafe`alter table tenure.away rename to open_runs`);
    await scene.advance(2000);

    await until(async () => (await sweep(), (await scene.runs("brief"))[0]?.status === "queued"));
    expect(await scene.runs("long")).toMatchObject([{ status: "running" }]);
  });

  test("that is renewed keeps a long handler from being started again", async () => {
    const done = Promise.withResolvers<void>();
    const signals: AbortSignal[] = [];
    const handler = (run: Run) => (signals.push(run.signal), done.promise);
    const scene = await setScene({ job: { leaseSeconds: 4, handler } });
    await scene.create("s");
    await Promise.all([scene.start(), scene.startWorker()]);
    await until(() =>
      scene.db.pool.exists(sql.unsafe`select from tenure.open_runs where tenure.now() > started_at + interval '6 s'`),
    );
    done.resolve();
    expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
    expect(signals.map((signal) => signal.aborted)).toEqual([false]);
  });

  test("is lost twice for free, and then counts as a fault", async () => {
    const scene = await setScene({ job: { maxAttempts: 1 } });
    await scene.create("s");
    for (const suspect of [false, false, true]) {
      expect(await scene.lease((await scene.claim())[0]!)).toMatchObject({ suspect });
      await scene.advance(31);
      await scene.sweep();
    }
    expect(await scene.runs("s")).toMatchObject([{ status: "failed", attempts: 3, outcomeCode: "lease_lost" }]);
  });

  test.for(deliveries)(
    "that was lost twice makes its run a suspect, and a worker runs one of those at a time (%s)",
    async (delivery) => {
      const release = Promise.withResolvers<void>();
      const started: string[] = [];
      const handler = (run: Run) => (started.push(run.scheduleId), run.attempt > 1 ? release.promise : undefined);
      const scene = await setScene({ job: { handler, delivery } });
      await scene.createMany("suspect", 3);
      for (const _ of [1, 2]) {
        await Promise.all((await scene.claim()).map(scene.lease));
        await scene.advance(31);
        await scene.sweep();
      }
      await scene.start();
      await until(() => started.length > 0);
      await scene.create("fresh");
      await scene.reaches("fresh", "succeeded");
      expect(started).toEqual([expect.stringMatching(/^suspect/), "fresh"]);
      release.resolve();
      await scene.idle();
      expect(started).toHaveLength(4);
    },
  );
});

describe("a worker that loses the database", () => {
  test.for<[string, object, (run: Run) => Promise<unknown>]>([
    ["whose commit fails", {}, write],
    ["that swallows the failure of its commit", {}, (run) => write(run).catch(() => {})],
    ["whose own client fails", {}, () => Promise.reject(new Error("ECONNRESET"))],
    ["that times out", { timeoutSeconds: 2 }, aborted],
    ["that is aborted because its lease cannot be renewed", { leaseSeconds: 1 }, aborted],
  ])("does not charge a handler %s", async ([, options, inOutage]) => {
    const over = Promise.withResolvers<void>();
    const handler = async (run: Run) => {
      if (run.attempt > 1) return write(run);
      proxy.refuse();
      return inOutage(run).finally(over.resolve);
    };
    const scene = await setScene({ job: { maxAttempts: 1, ...options, handler } });
    const proxy = await startProxy(scene.env.TENURE_DATABASE_URL);
    await scene.create("s");
    await Promise.all([scene.startScheduler(), scene.startWorker({ TENURE_DATABASE_URL: proxy.url })]);
    await over.promise;
    await until(() => scene.logs.some(({ msg }) => msg.startsWith("recording runs is failing")));
    proxy.restore();

    await scene.idle();
    expect(await scene.runs("s")).toMatchObject([{ status: "succeeded" }]);
    expect(await scene.effects()).toEqual(["s"]);
  });
});

describe("a queued run", () => {
  test("that was never published is offered again once it is ten seconds old", async () => {
    const scene = await setStreamScene({ job: { handler: write } });
    await scene.queue.prepare(["job"]);
    await scene.create("s");
    await scene.claim();
    await scene.sweep();
    expect(await published(scene)).toBe(0);
    await scene.advance(10);
    await scene.sweep();
    await scene.startWorker();
    expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
  });

  test("is offered again when later ones have overtaken it, and those in the backlog are not", async () => {
    const scene = await setScene();
    await scene.queue.prepare(["job"]);
    await scene.create("lost");
    await scene.claim();
    await scene.advance(11);
    await scene.createMany("backlog", 3);
    await scene.queue.publish(await scene.claim());
    for (let pass = 0; pass < 3; pass++) {
      await scene.advance(60);
      await scene.sweep();
    }
    expect(await published(scene)).toBe(4);
  });

  test("is not repeated behind a message that claims to be from the future", async () => {
    const scene = await setScene();
    await scene.create("s");
    const [offer] = await scene.claim();
    await scene.publish(encodeEnvelope({ ...offer!, offerTime: Date.parse("2200-01-01") }));
    await scene.advance(60);
    await scene.sweep();
    expect(await published(scene)).toBe(1);
  });

  test.for(["stream", "consumer"])("runs although its %s was deleted", async (what) => {
    const scene = await setStreamScene({ job: { handler: write } });
    await scene.createMany("s", 5);
    await scene.startScheduler();
    await until(async () => (await published(scene)) === 5);
    await scene.broker.use(({ manager }) =>
      what === "stream" ? manager.streams.delete(scene.stream) : manager.consumers.delete(scene.stream, "job"),
    );
    await scene.advance(10);
    await scene.startWorker();
    await scene.idle();
    expect(await scene.effects()).toHaveLength(5);
  });

  test("runs although its publish was refused", async () => {
    const scene = await setStreamScene({ job: { handler: write } });
    const limitSize = (max_msg_size: number) =>
      scene.broker.use(({ manager }) => manager.streams.update(scene.stream, { max_msg_size }));
    await scene.start();
    await limitSize(1);
    await scene.create("s");
    await until(() => scene.logs.some(({ msg }) => msg.startsWith("dispatching is failing")));
    await limitSize(-1);
    await scene.advance(10);
    expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
  });
});

test("with all workers down for ten minutes the stream does not grow, and then everything runs", async () => {
  const scene = await setStreamScene({ job: { handler: write } });
  await scene.createMany("s", 10, { recurrence: { ...hourly, rrule: "FREQ=MINUTELY" } });
  await scene.setClock(at("00:31:00"));
  await scene.startScheduler();
  await until(async () => (await published(scene)) === 10);
  for (let step = 1; step <= 40; step++) {
    await scene.setClock(new Date(Date.parse(at("00:31:00")) + step * 15_000).toISOString());
    await scene.queue.publish(await scene.claim());
    await scene.sweep();
  }
  expect(await published(scene)).toBe(10);

  await scene.startWorker();
  await scene.idle();
  const minutes = Array.from({ length: 11 }, (_, index) => `00:${31 + index} succeeded`);
  expect((await scene.history("s0")).slice(0, 11)).toEqual(minutes);
});

test("an occurrence that comes round again, as after the clock was set back, does not run twice", async () => {
  const scene = await setScene({ job: { handler: write } });
  await scene.create("s", { recurrence: hourly });
  await scene.setClock(at("01:00:00"));
  await scene.start();
  await scene.idle();
  await scene.setClock(at("00:45:00"));
  await scene.db.transaction(async (tx) => {
    await scene.library.pause(tx, scene.scope("s"));
    await scene.library.resume(tx, scene.scope("s"));
  });
  await scene.setClock(at("01:30:00"));
  await scene.idle();
  expect(await scene.effects()).toEqual(["s"]);
});
