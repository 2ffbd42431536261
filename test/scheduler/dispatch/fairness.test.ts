import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import type { Run } from "../../../sdk/index.ts";
import { addWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import { at, deliveries, hourly, setScene } from "./support/scene.ts";

test.for(deliveries)("a quiet workspace's run does not wait for a busy workspace's backlog (%s)", async (delivery) => {
  const started: string[] = [];
  const go = Promise.withResolvers<void>();
  // Handlers that took no time could clear the backlog between two searches for due work.
  const handler = (run: Run) => (started.push(run.workspaceId), go.promise.then(() => setTimeout(20)));
  const scene = await setScene({ job: { concurrency: 4, handler, delivery } });
  await scene.createMany("busy", 1000);
  await scene.start();
  // Alone, the busy workspace has every handler.
  await until(() => started.length === 4);
  await scene.create("quiet", { workspaceId: "globex" });
  go.resolve();

  await until(() => started.includes("globex"));
  expect(started.indexOf("globex")).toBeLessThan(500);
});

test.for(deliveries)("workspaces that are due together get equal shares (%s)", async (delivery) => {
  const started: string[] = [];
  const scene = await setScene({ job: { delivery, handler: (run) => void started.push(run.workspaceId) } });
  await scene.createMany("s", 300);
  await scene.createMany("s", 300, { workspaceId: "globex" });
  await scene.start();
  await until(() => started.length >= 300);
  const share = started.slice(0, 300).filter((id) => id === "acme").length;
  expect(share).toBeGreaterThan(90);
  expect(share).toBeLessThan(210);
});

test("small workspaces that keep coming due do not starve one with a backlog", async () => {
  const started: string[] = [];
  const scene = await setScene({ job: { concurrency: 1, handler: (run) => void started.push(run.workspaceId) } });
  for (let index = 0; index < 60; index++) {
    await addWorkspace(scene.db, `small${index}`);
    await scene.create("s", { workspaceId: `small${index}`, recurrence: { ...hourly, rrule: "FREQ=MINUTELY" } });
  }
  await scene.createMany("s", 100);
  await scene.setClock(at("23:00:00"));
  await scene.start();
  // While handlers are slow, each workspace gets one run a round, and an equal share of 1,200 is 19.
  const backlogStarts = () => started.filter((id) => id === "acme").length;
  await until(() => backlogStarts() >= 14 || started.length >= 1200);
  expect(backlogStarts()).toBeGreaterThanOrEqual(14);
});

test("a kind with no consumer, or with stuck handlers, holds up no other and does not flood the stream", async () => {
  const release = Promise.withResolvers<void>();
  let stuck = 0;
  const scene = await setScene({
    unconsumed: {},
    stuck: { concurrency: 2, handler: () => (stuck++, release.promise) },
    job: { handler: () => {} },
  });
  await scene.createMany("u", 500, { kind: "unconsumed" });
  await scene.createMany("k", 500, { kind: "stuck" });
  await scene.start();
  await until(async () => stuck === 2 && (await scene.queue.counts("unconsumed")).pending > 0);
  await scene.create("s");

  await scene.reaches("s", "succeeded");
  expect(stuck).toBe(2);
  expect((await scene.queue.counts("unconsumed")).pending).toBeLessThanOrEqual(32);
  release.resolve();
});

test.for<[string, Record<string, string>, number]>([
  ["each kind's concurrency", {}, 6],
  ["TENURE_WORKER_CONCURRENCY across kinds", { TENURE_WORKER_CONCURRENCY: "2" }, 2],
])("handlers are limited by %s", async ([, settings, limit]) => {
  const running: (() => void)[] = [];
  let most = 0;
  const handler = () => new Promise<void>((resolve) => (most = Math.max(most, running.push(resolve))));
  const scene = await setScene({ job: { concurrency: 3, handler }, other: { concurrency: 3, handler } });
  await scene.createMany("j", 8);
  await scene.createMany("o", 8, { kind: "other" });
  await scene.startWorker(settings);

  await until(() => running.length >= limit);
  for (let finished = 0; finished < 16; finished++) (await until(() => running.shift()))();
  await scene.idle();
  expect(most).toBe(limit);
});
