import { expect, test } from "vitest";
import { stateOf } from "../../../cli/operator/kinds.ts";
import { type Run, RetryLater, sql } from "../../../sdk/index.ts";
import { holdKind, readHealth, releaseKind, searchSchedules } from "../../../sdk/operator.ts";
import { setFence } from "../../../services/scheduler/runs/fence.ts";
import { releaseAvailable } from "../../../services/scheduler/runs/unavailable.ts";
import { setWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import { at, hourly, setScene, write } from "../dispatch/support/scene.ts";
import { operatorOf } from "../operator/support.ts";
import { serveRpcs, verdict } from "./support/api.ts";

const unavailable = "failed_precondition workspace_unavailable";
const note = (run: Run) => write(run, `${run.localTime.slice(11, 16)}${run.dueInSuspension ? " in suspension" : ""}`);

async function open(kind: object) {
  const scene = await setScene({ job: { handler: note, ...kind } });
  // What a scheduler does every five seconds.
  const release = () => releaseAvailable(scene.store, new AbortController().signal);
  const health = async () => (await readHealth(scene.db, ["job"]))[0];
  return {
    ...scene,
    health,
    suspend: () => setWorkspace(scene.db, "acme", { status: "suspended" }),
    release,
    enable: () => setWorkspace(scene.db, "acme", { standing: "active", status: "enabled" }).then(release),
    call: (name: string, request = {}) =>
      scene.db.transaction((tx) => scene.library[name](tx, { ...scene.scope("s"), ...request })),
    waiting: (count = 1) => until(async () => (await health()).suspended === count),
    /** Moves the clock, and waits until all that is then due has run or been skipped. */
    async passTo(time: string) {
      await scene.setClock(at(time));
      await scene.idle();
    },
  };
}

const deliveries = [{ delivery: "direct" }, { delivery: "stream" }, { delivery: "direct", workspaceConcurrency: 1 }];

test.each(deliveries)("by default work waits, shows in the kind's health, and is told afterwards: %o", async (kind) => {
  const scene = await open(kind);
  await scene.create("s", { recurrence: hourly });
  await scene.start();
  await scene.passTo("01:10:00");
  await scene.suspend();
  await scene.setClock(at("03:10:00"));
  await scene.waiting();
  const health = await scene.health();
  expect(health).toMatchObject({ waiting: 0, behindSeconds: 0, suspendedWorkspaces: 1, problems: [] });
  expect([Math.floor(health.suspendedSeconds / 600), stateOf(health)]).toEqual([7, "waits on suspensions"]);
  const { schedules } = await searchSchedules(operatorOf(scene), { filter: { suspended: true } });
  expect(schedules.map(({ id }) => id)).toEqual(["s"]);

  await scene.enable();
  await scene.idle();
  await scene.passTo("04:10:00");
  expect(await scene.effects()).toEqual(["01:00", "02:00 in suspension", "03:00 in suspension", "04:00"]);
  expect(stateOf(await scene.health())).toBe("ok");
});

test("a run is still told after an edit and a pause in the suspension", async () => {
  const scene = await open({});
  await scene.create("s", { recurrence: hourly });
  await scene.suspend();
  await scene.setClock(at("01:10:00"));
  await scene.start();
  await scene.waiting();
  await scene.call("update", { changes: { recurrence: { ...hourly, start: "2100-01-01T00:05:00" } } });
  await scene.waiting();
  await scene.setClock(at("02:10:00"));
  await scene.call("pause");
  await scene.enable();
  await scene.call("resume");
  await scene.passTo("03:10:00");
  expect(await scene.effects()).toEqual(["01:00 in suspension", "02:05 in suspension", "03:05"]);
});

test("work that waited for a workspace to be set up was in no suspension", async () => {
  const scene = await open({ whileSuspended: "skip" });
  await setWorkspace(scene.db, "acme", { standing: "provisioning", status: "suspended" });
  await scene.create("s");
  await scene.start();
  await until(() => scene.db.pool.exists(sql.unsafe`select from tenure.schedules where claim_at is null`));
  expect((await scene.health()).suspended).toBe(0);
  await scene.enable();
  await scene.idle();
  expect(await scene.effects()).toEqual(["00:30"]);
});

test.each(deliveries)('"skip" leaves one skipped row, which a backfill can still run: %o', async (kind) => {
  const scene = await open({ ...kind, whileSuspended: "skip" });
  await scene.create("s", { recurrence: hourly });
  await scene.create("once", { onceAt: new Date(at("02:30:00")) });
  await scene.start();
  await scene.passTo("01:10:00");
  await scene.suspend();
  for (const time of ["02:10:00", "03:10:00", "06:10:00"]) await scene.passTo(time);
  await scene.enable();
  await scene.passTo("07:10:00");
  expect(await scene.history("s")).toEqual(["01:00 succeeded", "02:00-06:00 skipped", "07:00 succeeded"]);
  const [, skipped, next] = await scene.runs("s");
  expect([skipped.outcomeCode, skipped.previousTime, next.previousTime]).toEqual([
    "suspended",
    new Date(at("01:00:00")),
    new Date(at("06:00:00")),
  ]);
  expect([await scene.history("once"), (await scene.schedule("once")).state]).toEqual([["02:30 skipped"], "ended"]);

  await scene.call("backfill", { startTime: new Date(at("03:00:00")), endTime: new Date(at("04:00:00")) });
  await scene.idle();
  expect(await scene.effects()).toEqual(["01:00", "07:00", "03:00", "04:00"]);
});

test('under "skip" an edit begins a new row, so that each has the times of its own rule', async () => {
  const scene = await open({ whileSuspended: "skip" });
  await scene.create("s", { recurrence: hourly });
  await scene.suspend();
  await scene.start();
  await scene.passTo("02:40:00");
  await scene.call("update", { changes: { recurrence: { ...hourly, start: "2100-01-01T00:15:00" } } });
  await scene.passTo("04:40:00");
  await scene.enable();
  expect(await scene.history("s")).toEqual(["01:00-02:00 skipped", "03:15-04:15 skipped"]);
});

test('under "skip" a run that has begun waits to be finished, while later occurrences are skipped', async () => {
  const scene = await open({
    whileSuspended: "skip",
    handler: (run: Run) =>
      run.attempt === 1 && run.localTime.includes("T01") ? Promise.reject(new RetryLater(600)) : note(run),
  });
  await scene.create("s", { recurrence: hourly });
  await scene.start();
  await scene.setClock(at("01:01:00"));
  await until(async () => (await scene.runs("s"))[0]?.retryTime);
  await scene.suspend();
  for (const [time, row] of [
    ["02:10:00", "02:00 skipped"],
    ["03:10:00", "02:00-03:00 skipped"],
  ]) {
    await scene.setClock(at(time));
    await scene.release();
    await until(async () => (await scene.history("s")).includes(row));
  }
  expect(await scene.health()).toMatchObject({ suspended: 1, problems: [] });
  await scene.enable();
  await scene.idle();
  expect(await scene.history("s")).toEqual(["01:00 succeeded", "02:00-03:00 skipped"]);
});

test('under "skip" an automatic run that was queued and never began is skipped too, and a manual one waits', async () => {
  const scene = await open({ whileSuspended: "skip" });
  await scene.create("s", { recurrence: hourly });
  await scene.setClock(at("01:10:00"));
  await scene.call("update", { changes: { recurrence: { ...hourly, start: "2100-01-01T00:05:00" } } });
  await scene.call("trigger");
  await scene.suspend();
  await scene.start();
  await scene.waiting();
  expect(await scene.history("s")).toEqual(["01:00 skipped", "01:10 queued"]);
  await scene.enable();
  await scene.idle();
  expect(await scene.history("s")).toEqual(["01:00 skipped", "01:10 succeeded"]);
});

test.each(deliveries)('"run" goes on, also by hand, until a move or an erasure: %o', async (kind) => {
  const scene = await open({ ...kind, whileSuspended: "run" });
  await scene.suspend();
  await scene.create("s", { recurrence: hourly });
  await scene.start();
  await scene.passTo("01:10:00");
  await scene.call("trigger");
  await scene.idle();
  expect(await scene.effects()).toEqual(["01:00", "01:10"]);
  expect((await searchSchedules(operatorOf(scene), { filter: {} })).obstacles).toEqual([]);

  await setWorkspace(scene.db, "globex", { status: "suspended" });
  await scene.create("s", { workspaceId: "globex", recurrence: hourly });
  expect(await scene.db.transaction((tx) => setFence(tx, "globex", true))).toBe(true);
  await setWorkspace(scene.db, "acme", { standing: "deleting" });
  await scene.setClock(at("02:10:00"));
  await until(
    async () => !(await scene.db.pool.exists(sql.unsafe`select from tenure.schedules where claim_at is not null`)),
  );
  expect([await scene.effects(), await scene.openRuns()]).toEqual([["01:00", "01:10"], []]);
});

test.each([
  ["run", "01:00 queued"],
  ["skip", "01:00 skipped"],
])("a deploy that changes the option to %s reaches what was already waiting", async (whileSuspended, row) => {
  const scene = await open({});
  await scene.create("s", { recurrence: hourly });
  await scene.suspend();
  await scene.setClock(at("01:10:00"));
  await scene.claim();
  await scene.waiting();
  Object.assign(scene.store.kinds.get("job")!, { whileSuspended });
  await scene.release();
  await scene.claim();
  expect(await scene.history("s")).toEqual([row]);
});

test("services and code read, create and pause a suspended workspace's schedules, and its people do not", async () => {
  const scene = await open({});
  const { service, user } = await serveRpcs(scene, scene.config);
  const permissions = ["job.read", "job.create", "job.manage"];
  const [scope, schedule] = [scene.scope("s"), { id: "s", kind: "job", recurrence: hourly }];
  await scene.suspend();
  await service.createSchedule({ workspaceId: "acme", schedule });
  await service.pauseSchedule({ ...scope, locked: true });
  expect((await service.listSchedules({ workspaceId: "acme" })).schedules).toMatchObject([{ pauseLocked: true }]);
  await service.resumeSchedule(scope);
  expect(await verdict(service.triggerSchedule(scope))).toBe(unavailable);
  expect(await verdict(scene.call("backfill", { startTime: new Date(at("00:00:00")) }))).toBe(unavailable);

  expect(await verdict(user("ada", permissions).getSchedule(scope))).toBe(unavailable);
  const caller = { type: "user", subject: "ada", workspaceId: "acme", permissions };
  for (const name of ["get", "list", "listRuns", "pause", "resume", "delete", "duplicate", "trigger"])
    expect(await verdict(scene.call(name, { caller })), name).toBe(unavailable);
  const created = scene.db.transaction((tx) =>
    scene.library.create(tx, { ...schedule, id: "t", workspaceId: "acme", caller }),
  );
  expect(await verdict(created)).toBe(unavailable);
});

test("what comes due in a suspension is skipped also while its kind is held", async () => {
  const scene = await open({ whileSuspended: "skip" });
  const hold = { kind: "job", actor: "ada" };
  await scene.create("s", { recurrence: hourly });
  await scene.create("s", { recurrence: hourly, workspaceId: "globex" });
  await scene.start();
  await scene.passTo("01:10:00");
  await holdKind(operatorOf(scene), hold);
  await scene.suspend();
  await scene.setClock(at("03:10:00"));
  await scene.release();
  await scene.enable();
  await releaseKind(operatorOf(scene), hold);
  await scene.passTo("04:10:00");
  const outcomes = async (workspaceId: string) =>
    (await scene.runs("s", workspaceId)).map(({ status, outcomeCode }) => outcomeCode || status);
  expect(await outcomes("acme")).toEqual(["succeeded", "suspended", "succeeded"]);
  expect(await outcomes("globex")).toEqual(Array(4).fill("succeeded"));
});
