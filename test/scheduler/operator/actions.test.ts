import { expect, test } from "vitest";
import { PauseReason, RunStatus, RunTrigger } from "../../../sdk/client.ts";
import { schedules, sql } from "../../../sdk/index.ts";
import {
  cancelRuns,
  catchUpSchedules,
  getRun,
  readHealth,
  renameKind,
  resumeSchedules,
  retryRuns,
  searchRuns,
} from "../../../sdk/operator.ts";
import { lockForRuns } from "../../../services/scheduler/library/lock.ts";
import { fault, refusal, success } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { paused } from "../../../services/scheduler/schedules/position.ts";
import { savePositions } from "../../../services/scheduler/schedules/rows.ts";
import { setWorkspace } from "../../support/database.ts";
import { at, hourly, type Scene, setScene, write } from "../dispatch/support/scene.ts";
import { countOf, operatorOf } from "./support.ts";

const actor = "ada";

async function finish<Batch extends { changed: number; left: any[]; nextPageToken: string }>(
  call: (pageToken: string) => Promise<Batch | undefined>,
) {
  const batches = [(await call(""))!];
  while (batches.at(-1)!.nextPageToken) batches.push((await call(batches.at(-1)!.nextPageToken))!);
  return {
    calls: batches.length,
    changed: batches.reduce((sum, { changed }) => sum + changed, 0),
    left: batches.flatMap(({ left }) => left),
  };
}

/** Gives every schedule so many hourly runs in its history. */
const addHistory = ({ db }: Scene, count: number, status: string) =>
  db.pool.query(sql.unsafe`
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status, attempts, finished_at)
    select workspace_id, tenure.run_id(key, tenure.ms(time), 0), id, kind, time, '', 'UTC', 'schedule', ${status}, 1, time
    from tenure.schedules, generate_series(1, ${count}::int) ago, lateral (select timestamptz '2100-01-01Z' - ago * interval '1 hour' as time) t`);

test("a backfill is cancelled, stays in the history, and can be retried", async () => {
  const scene = await setScene({ job: { handler: (run) => write(run) } });
  await scene.setClock(at("03:10:00"));
  await scene.create("s", { recurrence: hourly });
  await scene.db.transaction((tx) =>
    scene.library.backfill(tx, { ...scene.scope("s"), startTime: new Date(at("01:00:00")) }),
  );
  const [offer] = await scene.claim();
  const request = { actor, note: "too far", filter: { workspaceId: "acme", trigger: "backfill" as const } };
  expect(await cancelRuns(operatorOf(scene), { ...request, countOnly: true })).toMatchObject({
    matched: 3,
    changed: 0,
  });
  expect(await cancelRuns(operatorOf(scene), request)).toMatchObject({ matched: 3, changed: 3, left: [] });
  expect(await scene.lease(offer!)).toBe("none");
  expect(await scene.runs("s")).toMatchObject(
    Array(3).fill({ status: "cancelled", errorDetail: "Cancelled by ada: too far" }),
  );

  const again = await scene.db.transaction((tx) =>
    scene.library.backfill(tx, { ...scene.scope("s"), startTime: new Date(at("02:00:00")) }),
  );
  expect([again.length, again.warnings]).toEqual([
    0,
    [{ code: "retry_needed", message: expect.stringContaining("has 2;") }],
  ]);

  const [{ operator }] = await scene.start();
  expect((await operator.retryRuns({ filter: { kind: "job" } })).batch).toMatchObject({ matched: 0 });
  await scene.db.transaction((tx) => scene.library.retryRun(tx, { workspaceId: "acme", runId: offer!.runId }));
  await operator.retryRuns({ filter: { kind: "job", statuses: [RunStatus.CANCELLED], trigger: RunTrigger.BACKFILL } });
  await scene.idle();
  expect(await scene.history("s")).toEqual(["01:00 succeeded", "02:00 succeeded", "03:00 succeeded"]);
  expect((await operator.listOperatorActions({})).actions).toMatchObject([
    { actor: "platform", action: "retry", matched: 2 },
    { actor, action: "cancel", matched: 3, note: "too far" },
  ]);
});

test("a retry works in batches, leaves a suspended workspace's runs, and can be repeated", async () => {
  const scene = await setScene();
  await scene.createMany("s", 110, { recurrence: hourly });
  await scene.create("s", { workspaceId: "globex", recurrence: hourly });
  await addHistory(scene, 2, "failed");
  await setWorkspace(scene.db, "globex", { status: "suspended" });
  const retry = () =>
    finish((pageToken) => retryRuns(operatorOf(scene), { actor, filter: { kind: "job" }, pageToken }));
  const left = Array(2).fill({ workspaceId: "globex", cause: expect.stringContaining("suspended") });
  expect(await retry()).toMatchObject({ calls: 2, changed: 220, left });
  expect(await retry()).toMatchObject({ changed: 0, left });
  expect((await searchRuns(operatorOf(scene), { filter: { workspaceId: "globex" } })).runs).toHaveLength(2);
  await expect(retryRuns(operatorOf(scene), { actor, filter: {} })).rejects.toThrow("must name a kind or a workspace");
  await expect(retryRuns(operatorOf(scene), { actor, filter: { kind: "job", workspaceId: "" } })).rejects.toThrow(
    "is empty",
  );
});

test("a resume leaves a tenant's own pauses alone, and can undo an operator's", async () => {
  const scene = await setScene();
  await scene.createMany("s", 2, { recurrence: hourly });
  await scene.db.transaction((tx) => scene.library.pause(tx, scene.scope("s0")));
  const { operator } = await scene.startScheduler();
  expect((await operator.pauseSchedules({ filter: { kind: "job" } })).batch).toMatchObject({ changed: 1 });
  expect((await operator.resumeSchedules({ filter: { kind: "job" } })).batch).toMatchObject({ matched: 0 });
  await operator.resumeSchedules({ filter: { kind: "job", pausedBy: "platform" } });
  const { schedules } = await operator.searchSchedules({ filter: { pauseReason: PauseReason.USER } });
  expect(schedules.map(({ id }) => id)).toEqual(["s0"]);
});

test("a schedule that cannot catch up stays paused, with its runs as they were", async () => {
  const scene = await setScene({ job: { pauseAfterFailures: 1 } });
  await scene.create("s", { recurrence: { ...hourly, rrule: "FREQ=MINUTELY" }, missedRuns: "latest" });
  await scene.advance(60);
  await finishRuns(scene.store, [{ ...(await scene.lease((await scene.claim())[0]!)), ending: refusal("no", "No") }]);
  await scene.advance(2 * 86_400);
  const { left } = await resumeSchedules(operatorOf(scene), { actor, filter: { kind: "job" }, catchUp: true });
  expect(left).toMatchObject([{ scheduleId: "s", cause: expect.stringContaining("More occurrences are overdue") }]);
  expect([(await scene.schedule("s")).state, await scene.openRuns()]).toEqual(["paused", []]);
  expect((await readHealth(scene.db, ["job"]))[0]!.problems).toEqual([expect.stringContaining("paused for failures")]);
});

test("a catch-up after a plain resume runs that pause's failures and occurrences once, and nothing from before or after", async () => {
  const scene = await setScene({ job: { pauseAfterFailures: 1 } });
  const operator = operatorOf(scene);
  await scene.create("s", { recurrence: hourly });
  const runAt = async (time: string, ending = refusal("no", "No")) => {
    await scene.setClock(at(time));
    await finishRuns(scene.store, [{ ...(await scene.lease((await scene.claim())[0]!)), ending }]);
  };
  const resumeAt = async (time: string) => {
    await scene.setClock(at(time));
    await resumeSchedules(operator, { actor, filter: { kind: "job" } });
  };
  await runAt("01:00:00");
  await resumeAt("02:30:00");
  await runAt("03:10:00");
  await resumeAt("05:30:00");
  await runAt("06:00:00", success);
  const catchUp = (since?: string) =>
    catchUpSchedules(operator, { actor, filter: { kind: "job", since: since ? new Date(at(since)) : undefined } });

  await expect(catchUp()).rejects.toThrow("filter.since");
  expect(await catchUp("05:40:00")).toMatchObject({ matched: 0 });
  expect(await catchUp("05:00:00")).toMatchObject({ changed: 1, left: [] });
  await runAt("06:01:00");
  expect(await catchUp("05:00:00")).toMatchObject({ matched: 1, changed: 0, left: [] });

  expect(await scene.history("s")).toEqual([
    "01:00 refused",
    "02:00 skipped",
    "03:00 refused",
    "04:00 queued",
    "05:00 queued",
    "06:00 succeeded",
  ]);
  expect((await scene.runs("s")).map(({ attempts }) => attempts)).toEqual([1, 0, 2, 0, 0, 1]);
});

test("a catch-up makes up for every pause since its time, but not for a tenant's, nor while that lasts", async () => {
  const scene = await setScene({ job: { pauseAfterFailures: 1 } });
  const operator = operatorOf(scene);
  await scene.create("s", { recurrence: hourly });
  for (const [failure, resume] of [
    ["01:00:00", "02:30:00"],
    ["03:00:00", "05:30:00"],
  ] as const) {
    await scene.setClock(at(failure));
    await finishRuns(scene.store, [{ ...(await scene.lease((await scene.claim())[0]!)), ending: refusal("no", "No") }]);
    await scene.setClock(at(resume));
    await resumeSchedules(operator, { actor, filter: { kind: "job" } });
  }
  await scene.db.transaction((tx) => scene.library.pause(tx, scene.scope("s")));
  await scene.setClock(at("07:30:00"));
  const filter = { kind: "job", since: new Date(at("00:00:00")) };

  expect(await catchUpSchedules(operator, { actor, filter })).toMatchObject({
    changed: 0,
    left: [{ scheduleId: "s", cause: expect.stringContaining("paused again") }],
  });
  expect(await scene.openRuns()).toEqual([]);
  await scene.db.transaction((tx) => scene.library.resume(tx, scene.scope("s")));
  expect(await catchUpSchedules(operator, { actor, filter })).toMatchObject({ changed: 1, left: [] });
  expect(await scene.history("s")).toEqual([
    ...["01", "02", "03", "04", "05"].map((hour) => `${hour}:00 queued`),
    "06:00-07:00 skipped",
  ]);

  const reversed = { ...filter, until: new Date(+filter.since - 1) };
  await expect(catchUpSchedules(operator, { actor, filter: reversed })).rejects.toThrow("filter.until: is before");
});

test("a catch-up runs an occurrence that came while the pause was being saved", async () => {
  const scene = await setScene();
  await scene.create("s", { recurrence: hourly });
  await scene.setClock(at("01:00:01"));
  await scene.db.transaction(async (tx) => {
    const { schedule } = await lockForRuns(operatorOf(scene), tx, scene.scope("s"));
    await savePositions(tx, [paused(schedule, "failures", Date.parse(at("00:59:59")))]);
  });
  await scene.setClock(at("02:30:00"));
  await resumeSchedules(operatorOf(scene), { actor, filter: { kind: "job" }, catchUp: true });
  expect((await scene.schedule("s")).nextRunTime).toEqual(new Date(at("01:00:00")));
});

test("a run keeps its attempts' errors through a retry, and a kind whose run is retrying is behind", async () => {
  const scene = await setScene({ job: { maxAttempts: 2, backoffSeconds: 3000 } });
  await scene.create("s");
  const fail = async (text: string) => {
    const grant = await scene.lease((await scene.claim())[0]!);
    await finishRuns(scene.store, [{ ...grant, ending: fault(text) }]);
    return grant.id;
  };
  const runId = await fail("first");
  await scene.advance(1200);
  expect(await readHealth(scene.db, ["job"])).toMatchObject([{ retrying: 1, problems: ["job is 20 minutes behind"] }]);
  await scene.advance(3600);
  await fail("second");
  expect(await readHealth(scene.db, ["job"])).toMatchObject([{ failed: 1, retrying: 0, problems: [] }]);
  await retryRuns(operatorOf(scene), { actor, filter: { runIds: [runId] } });
  await fail("third");
  const { errors } = await getRun(operatorOf(scene), { workspaceId: "acme", runId });
  expect(errors.map(({ attempt, detail }) => `${attempt} ${detail}`)).toEqual(["1 first", "2 second", "3 third"]);
  await expect(getRun(operatorOf(scene), { workspaceId: "globex", runId })).rejects.toMatchObject({
    reason: "run_not_found",
  });
});

test("a search goes on past the rows that one page examines, and a rename past those that one call changes", async () => {
  const scene = await setScene({ old: {}, job: {} });
  await scene.create("s", { kind: "old", recurrence: hourly });
  await addHistory(scene, 20_003, "succeeded");
  const filter = { statuses: ["succeeded" as const], until: new Date(Date.parse(at("00:00:00")) - 20_000 * 3_600_000) };
  const first = await searchRuns(operatorOf(scene), { filter });
  const second = await searchRuns(operatorOf(scene), { filter, pageToken: first.nextPageToken });
  expect([first.runs.length, second.runs.length, second.nextPageToken]).toEqual([1, 3, ""]);
  await expect(searchRuns(operatorOf(scene), { filter: {}, pageToken: first.nextPageToken })).rejects.toThrow(
    "page_token",
  );

  await scene.create("running", { kind: "old" });
  await scene.create("offered", { kind: "old" });
  const offers = await scene.claim("old");
  await scene.lease(offers.find(({ scheduleId }) => scheduleId === "running")!);
  const request = { actor, kind: "old", newKind: "job" };
  await expect(renameKind(operatorOf(scene), request)).rejects.toMatchObject({ reason: "kind_declared" });
  const deployed = { ...operatorOf(scene), kinds: new Map([["job", scene.store.kinds.get("job")!]]) };
  expect(await finish((pageToken) => renameKind(deployed, { ...request, pageToken }))).toMatchObject({
    changed: 2,
    left: [{ scheduleId: "running" }],
  });
  expect(await countOf(scene, sql.fragment`tenure.runs where kind = 'job'`)).toBe(20_003);
  expect(await scene.openRuns()).toMatchObject([
    { schedule_id: "offered", kind: "job" },
    { schedule_id: "running", kind: "old" },
  ]);
});

test("a pause that somebody else has seconded outlasts a bulk resume", async () => {
  const scene = await setScene();
  const pause = (id: string, subject: string) =>
    scene.db.transaction((tx) =>
      scene.library.pause(tx, { ...scene.scope(id), caller: { type: "machine", subject, scopes: [] } }),
    );
  for (const [id, again] of [
    ["seconded", "ada"],
    ["repeated", "ops"],
  ]) {
    await scene.create(id, { recurrence: hourly });
    await pause(id, "ops");
    expect(await pause(id, again)).toMatchObject({ version: 2 });
  }

  const batch = await resumeSchedules(operatorOf(scene), { filter: { kind: "job", pausedBy: "ops" }, actor: "ops" });

  expect(batch).toMatchObject({
    changed: 1,
    left: [{ scheduleId: "seconded", cause: expect.stringContaining("pause it too") }],
  });
  expect(await scene.schedule("seconded")).toMatchObject({ state: "paused" });
});

test("a renamed kind remembers how far its deleted schedules had run", async () => {
  const scene = await setScene({ job: {}, renamed: {} });
  const library = schedules(scene.config);
  const create = (id: string, kind: string) =>
    scene.db.transaction((tx) =>
      library.create(tx, {
        workspaceId: "acme",
        id,
        kind,
        recurrence: { cron: "0 9 * * *" },
        lastRunTime: new Date(),
        catchUp: true,
      }),
    );
  await Promise.all([create("gone", "job"), create("kept", "job")]);
  await scene.db.transaction((tx) => library.delete(tx, { workspaceId: "acme", scheduleId: "gone" }));
  const operator = operatorOf(scene);
  const deployed = { ...operator, kinds: new Map([["renamed", operator.kinds.get("renamed")!]]) };
  await finish((pageToken) => renameKind(deployed, { actor, kind: "job", newKind: "renamed", pageToken }));
  expect((await create("gone", "renamed")).warnings).toMatchObject([{ code: "id_was_deleted" }]);
});

test("an action on a mistyped kind is refused, and a rename keeps the breaker open", async () => {
  const scene = await setScene({ job: {}, renamed: {} });
  const operator = operatorOf(scene);
  await expect(retryRuns(operator, { actor, filter: { kind: "jbo" } })).rejects.toThrow("not a declared kind");

  await scene.create("s");
  await scene.db.pool.query(
    sql.unsafe`insert into tenure.kinds (kind, faults, opened_at) values ('job', 20, tenure.now())`,
  );
  const kinds = new Map([["renamed", operator.kinds.get("renamed")!]]);
  await renameKind({ ...operator, kinds }, { actor, kind: "job", newKind: "renamed" });
  expect(
    await scene.rows(sql.unsafe`select from tenure.kinds where kind = 'renamed' and opened_at is not null`),
  ).toHaveLength(1);
});

test.each([
  [{}, { owedCount: 6 }],
  [{ skipOverdue: true }, { skippedCount: 4 }],
])("a bulk resume after failures with %j counts the past that it runs or passes over", async (terms, counts) => {
  const scene = await setScene({ job: { pauseAfterFailures: 1, maxAttempts: 1 } });
  await scene.createMany("s", 2, { recurrence: hourly });
  await scene.setClock(at("01:00:00"));
  for (const offer of await scene.claim())
    await finishRuns(scene.store, [{ ...(await scene.lease(offer)), ending: fault("no") }]);
  await scene.setClock(at("03:30:00"));
  const batch = await resumeSchedules(operatorOf(scene), { actor, filter: { kind: "job" }, ...terms });
  expect(batch).toEqual({ matched: 2, changed: 2, left: [], nextPageToken: "", ...counts });
});
