import { create, toBinary } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { RunEnvelopeSchema } from "../../../libs/shared/gen/tenure/scheduler/v1/envelope_pb.ts";
import { Refusal, type Run, sql } from "../../../sdk/index.ts";
import { encodeEnvelope } from "../../../services/scheduler/queue/envelope.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { fault, success } from "../../../services/scheduler/runs/ending.ts";
import { startRuns } from "../../../services/scheduler/runs/start.ts";
import { queryOnce } from "../../support/query-once.ts";
import { until } from "../../support/wait.ts";
import { aborted, at, hourly, setScene, setStreamScene, write } from "./support/scene.ts";

describe("a handler that", () => {
  test("returns: the run succeeds, and its message is acknowledged", async () => {
    const seen: Run[] = [];
    const scene = await setStreamScene({ job: { handler: (run) => void seen.push(run) } });
    const recurrence = { ...hourly, timeZone: "Asia/Tokyo" };
    await scene.create("s", { recurrence, payload: { plan: "gold" }, recordId: "r1" });
    await scene.setClock(at("01:00:00"));
    await scene.start();

    const { id, attempts } = await scene.reaches("s", "succeeded");
    expect(attempts).toBe(1);
    expect(seen).toHaveLength(1);
    expect(seen[0]).toMatchObject({
      id,
      workspaceId: "acme",
      scheduleId: "s",
      recordId: "r1",
      occurrenceTime: new Date(at("01:00:00")),
      localTime: "2100-01-01T10:00:00",
      timeZone: "Asia/Tokyo",
      trigger: "schedule",
      attempt: 1,
      payload: { plan: "gold" },
    });
    await scene.streamDrained();
  });

  test("throws a Refusal: the run is refused at once", async () => {
    const scene = await setScene({ job: { handler: () => Promise.reject(new Refusal("no_plan", "Choose a plan")) } });
    await scene.create("s");
    await scene.start();
    const run = await scene.reaches("s", "refused");
    expect(run).toMatchObject({ attempts: 1, outcomeCode: "no_plan", outcomeMessage: "Choose a plan" });
  });

  test("throws: it is tried after a backoff that doubles, and at last fails with no dead letter", async () => {
    const scene = await setStreamScene({
      job: { maxAttempts: 3, backoffSeconds: 1000, handler: () => Promise.reject(new Error("a\0secret")) },
    });
    await scene.create("s");
    await scene.start();

    for (const attempt of [1, 2]) {
      const [{ seconds }] = await until(async () => {
        const waiting = await scene.rows(sql.unsafe`
          select date_part('epoch', due_at - tenure.now()) as seconds from tenure.open_runs
          where phase = 'waiting' and attempts = ${attempt}`);
        return waiting.length > 0 && waiting;
      });
      expect(seconds).toBeGreaterThan(attempt * 1000 - 120);
      expect(seconds).toBeLessThanOrEqual(attempt * 1200);
      // The retry lives in its row.
      await scene.streamDrained();
      await scene.advance(seconds);
    }
    const run = await scene.reaches("s", "failed");
    expect(run).toMatchObject({ attempts: 3, outcomeCode: "error", errorDetail: "a\uFFFDsecret" });
    expect(run.outcomeMessage).not.toContain("secret");
    await scene.streamDrained();
    expect(await scene.deadLetters.count()).toBe(0);
    await scene.advance(86_400);
    expect(await scene.claim()).toEqual([]);
  });

  test("times out: its signal aborts, it can no longer commit, and the attempt is a fault", async () => {
    const late = Promise.withResolvers<unknown>();
    const handler = (run: Run) => aborted(run).then(() => write(run).then(late.resolve, late.resolve));
    const scene = await setScene({ job: { maxAttempts: 1, timeoutSeconds: 0.05, handler } });
    await scene.create("s");
    await scene.start();
    expect(await scene.reaches("s", "failed")).toMatchObject({ outcomeCode: "timeout" });
    expect(await late.promise).toBeInstanceOf(Error);
    expect(await scene.effects()).toEqual([]);
  });

  test("never returns: its slot is freed a lease after the timeout", async () => {
    const handler = (run: Run) => (run.attempt === 1 ? new Promise(() => {}) : undefined);
    const scene = await setScene({
      job: { concurrency: 1, timeoutSeconds: 0.05, leaseSeconds: 1, backoffSeconds: 0, handler },
    });
    await scene.create("s");
    await scene.start();
    expect((await scene.reaches("s", "succeeded")).attempts).toBeGreaterThan(1);
  });

  test("ends, but whose outcome the database refuses: a dead letter, and recovery when the lease ends", async () => {
    const scene = await setStreamScene({ job: { handler: () => {} } });
    const admin = (text: string) => queryOnce(scene.database.adminUrl, text);
    await admin("alter table tenure.runs add constraint broken check (schedule_id <> 'bad')");
    await scene.create("bad");
    await scene.create("good");
    await scene.start();

    await scene.reaches("good", "succeeded");
    await until(() => scene.deadLetters.count().catch(() => 0));
    const letters = await Array.fromAsync(scene.deadLetters.list());
    expect(letters).toMatchObject([{ cause: expect.stringContaining("the outcome could not be recorded") }]);
    await admin("alter table tenure.runs drop constraint broken");
    await scene.advance(31);
    expect(await scene.reaches("bad", "succeeded")).toMatchObject({ id: letters[0]?.runId, attempts: 2 });
  });
});

describe("an envelope", () => {
  test("that is junk, or of an unknown version, goes to dead letters while other runs go on", async () => {
    const scene = await setStreamScene({ job: { handler: write } });
    await scene.create("unread");
    const [offer] = await scene.claim();
    const { runId, workspaceId } = offer!;
    await scene.publish(Uint8Array.of(255, 255, 255));
    await scene.publish(new Uint8Array(1_000_000).fill(7));
    await scene.publish(toBinary(RunEnvelopeSchema, create(RunEnvelopeSchema, { version: 2, runId, workspaceId })));
    await scene.create("other");
    await scene.queue.publish(await scene.claim());
    await scene.startWorker();

    await scene.reaches("other", "succeeded");
    await scene.streamDrained();
    expect((await Array.fromAsync(scene.deadLetters.list())).map(({ cause }) => cause).sort()).toEqual([
      "malformed envelope: it is not protobuf",
      "malformed envelope: it is not protobuf",
      "unknown envelope version 2",
    ]);
    expect(await scene.runs("unread")).toMatchObject([{ status: "queued", attempts: 0 }]);
  });

  test("starts nothing that is not on offer, however it is forged", async () => {
    const scene = await setStreamScene({ job: { handler: write }, other: { handler: write } });
    const offerOf = async (id: string) => (await scene.create(id), (await scene.claim())[0]!);
    const [finished, deleted, leased, retrying, offered] = [
      await offerOf("finished"),
      await offerOf("deleted"),
      await offerOf("leased"),
      await offerOf("retrying"),
      await offerOf("offered"),
    ];
    await scene.db.transaction((tx) => scene.library.delete(tx, scene.scope("deleted")));
    await scene.lease(leased);
    await finishRuns(scene.store, [{ ...(await scene.lease(retrying)), ending: fault("no") }]);
    await scene.create("future", { recurrence: hourly });
    const [{ id: futureId }] = await scene.rows(sql.unsafe`
      select tenure.run_id(key, tenure.ms(next_at), 0) as id from tenure.schedules where id = 'future'`);
    await scene.queue.prepare(["job"]);
    await scene.queue.publish([finished]);
    await scene.startWorker();
    await until(async () => (await scene.openRuns()).length === 3);
    const before = await scene.openRuns();

    const forged = [
      finished,
      deleted,
      leased,
      retrying,
      { ...offered, runId: futureId, scheduleId: "future" },
      { ...offered, runId: crypto.randomUUID() },
      { ...offered, workspaceId: "globex" },
      { ...offered, workspaceId: "nobody" },
    ];
    for (const offer of forged) await scene.publish(encodeEnvelope(offer));
    await scene.publish(encodeEnvelope({ ...offered, kind: "other" }), "other");
    await scene.streamDrained();

    expect(await scene.openRuns()).toEqual(before);
    expect(await scene.effects()).toEqual(["finished"]);
    expect(await scene.deadLetters.count()).toBe(0);
  });

  test("that comes many times, to two workers, starts its run once", async () => {
    const started: string[] = [];
    const scene = await setStreamScene({ job: { handler: (run) => void started.push(run.id) } });
    await scene.createMany("s", 20);
    const offers = await scene.claim();
    await Promise.all([scene.startWorker(), scene.startWorker(), scene.queue.prepare(["job"])]);
    await scene.queue.publish(offers.flatMap((offer) => [offer, offer, offer]));
    await scene.idle();
    await scene.streamDrained();
    expect(started.sort()).toEqual(offers.map(({ runId }) => runId).sort());
  });

  test("that repeats does not keep a start whose answer was lost from its lease", async () => {
    const scene = await setScene();
    await scene.create("s");
    const [offer] = await scene.claim();
    const { lease } = await scene.lease(offer!);
    const again = { ...offer!, lease, holdSuspect: true };
    const copy = { ...again, lease: crypto.randomUUID() };
    const results = await startRuns(scene.store, [...scene.store.kinds.values()], [copy, again, { ...again }]);
    expect(results).toMatchObject(["none", { lease, attempt: 1 }, "none"]);
  });
});

test("failures in a row pause a schedule, and a success between them resets the count", async () => {
  const handler = (run: Run) => (run.localTime.includes("T02") ? undefined : Promise.reject(new Error("no")));
  const scene = await setScene({ job: { maxAttempts: 1, pauseAfterFailures: 2, handler } });
  await scene.create("s", { recurrence: hourly });
  await scene.setClock(at("06:30:00"));
  await scene.start();
  await scene.idle();
  expect(await scene.history("s")).toEqual(["01:00 failed", "02:00 succeeded", "03:00 failed", "04:00 failed"]);
  expect(await scene.schedule("s")).toMatchObject({ state: "paused", pauseReason: "failures", failureStreak: 2 });
});

test("a stale token is not recorded along with the valid one in its batch", async () => {
  const scene = await setScene();
  await scene.create("s");
  const grant = await scene.lease((await scene.claim())[0]!);
  const finishes = [crypto.randomUUID(), grant!.lease].map((lease) => ({ id: grant!.id, lease, ending: success }));
  expect(await finishRuns(scene.store, finishes)).toEqual(["none", "recorded"]);
});

test("a payload check that throws is the attempt's fault, and not the end of the worker", async () => {
  let saved = false;
  const payload = z.object({}).refine(async () => !saved || Promise.reject(new Error("the lookup failed")));
  const scene = await setScene({ job: { payload, maxAttempts: 1, handler: () => {} } });
  await scene.create("s");
  saved = true;
  await scene.start();
  expect(await scene.reaches("s", "failed")).toMatchObject({ errorDetail: "the lookup failed" });
});

test("an operator's retry keeps the person who asked for the run", async () => {
  const scene = await setScene({ job: { handler: () => Promise.reject(new Refusal("access_denied", "No")) } });
  const caller = { type: "user", subject: "user-1", workspaceId: "acme", permissions: ["job.manage"] } as const;
  await scene.create("s", { paused: true });
  await scene.db.transaction((tx) => scene.library.trigger(tx, { ...scene.scope("s"), caller }));
  await scene.start();
  const { id: runId } = await scene.reaches("s", "refused");
  const retried = await scene.db.transaction((tx) => scene.library.retryRun(tx, { workspaceId: "acme", runId }));
  expect(retried).toMatchObject({ trigger: "retry", requestedBy: "user-1" });
});
