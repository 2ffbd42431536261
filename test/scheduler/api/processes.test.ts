import { join } from "node:path";
import { sql } from "slonik";
import { beforeEach, expect, test } from "vitest";
import { PauseReason, RunStatus, RunTrigger, ScheduleState } from "../../../sdk/client.ts";
import { addWorkspace, setWorkspace } from "../../support/database.ts";
import { spawnTenure } from "../../support/process.ts";
import { until } from "../../support/wait.ts";
import { prepareDeployment } from "../support/deployment.ts";
import config from "./fixtures/tenure.config.ts";
import { daily, historyOf, minute, stamp, verdict, workspaceId } from "./support/api.ts";
import { connectPg } from "./support/pg-client.ts";

const deployment = await prepareDeployment(config);
const { db, library, setClock } = deployment;
const env = { ...deployment.env, TENURE_CONFIG: join(import.meta.dirname, "fixtures/tenure.config.ts") };
const scheduler = spawnTenure(["scheduler"], { env });
const worker = spawnTenure(["worker"], { env });
const [, url] = await scheduler.waitFor(/"url":"([^"]+)".*scheduler ready/);
await worker.waitFor("worker ready");
const { service, grpc, user } = deployment.clientsOf(url!);

const history = (id: string, workspace?: string) => historyOf(deployment, id, workspace);
const get = async (scheduleId: string) => (await service.getSchedule({ workspaceId, scheduleId })).schedule!;
const create = (id: string, fields: object = {}) =>
  service.createSchedule({ workspaceId, schedule: { id, kind: "report", recurrence: daily, ...fields } });

/** Runs a schedule that came due later than everything before it. What has not run by then was not going to. */
async function runMarker() {
  const { schedule } = await service.createSchedule({
    workspaceId,
    schedule: { kind: "report", onceAt: stamp("2020-01-01") },
  });
  await until(async () => (await get(schedule!.id)).lastOutcome);
}

/** Each test has a year of its own, because the dispatcher's clock should only go forward. */
let year = 2030;
const goTo = (time: string) => setClock(`${year}-${time}:00Z`);

beforeEach(async () => {
  const { schedules } = await service.listSchedules({ workspaceId });
  for (const { id } of schedules) await service.deleteSchedule({ workspaceId, scheduleId: id });
  year++;
  await goTo("03-01T08:00");
});

test("a schedule created with a Connect client fires, and its history is read over gRPC", async () => {
  const ada = user("ada", ["report.create"]);
  await ada.createSchedule({ schedule: { id: "morning", kind: "report", recurrence: daily } });
  await goTo("03-01T09:00");

  const overGrpc = grpc();
  await expect
    .poll(async () => (await overGrpc.listScheduleRuns({ workspaceId, scheduleId: "morning" })).runs)
    .toMatchObject([
      {
        status: RunStatus.SUCCEEDED,
        trigger: RunTrigger.SCHEDULE,
        attempts: 1,
        occurrenceTime: stamp(`${year}-03-01T09:00Z`),
        localTime: `${year}-03-01T09:00:00`,
      },
    ]);
  expect((await deployment.effects()).filter((note) => note === "morning")).toHaveLength(1);
});

test("a schedule saved in a pg transaction fires if that commits, and never if it rolls back", async () => {
  await using client = await connectPg(deployment.database.url);
  for (const id of ["rollback", "commit"]) {
    await client.query("begin");
    await library.create(client, { workspaceId, id, kind: "report", onceAt: new Date("2020-01-01") });
    await runMarker();
    expect(await deployment.effects()).not.toContain(id);
    await client.query(id);
  }
  await expect.poll(() => deployment.effects()).toContain("commit");
  expect(await deployment.effects()).not.toContain("rollback");
  expect(await verdict(get("rollback"))).toBe("not_found schedule_not_found");
});

test("four failures, a success and four more stay enabled, and a fifth in a row pauses", async () => {
  await create("flaky", { payload: { failOn: [1, 2, 3, 4, 6, 8, 10], refuseOn: [7, 9] } });
  await goTo("03-09T10:00");
  await expect.poll(async () => minute((await get("flaky")).lastOutcome?.occurrenceTime)).toBe(`${year}-03-09T09:00`);
  expect(await get("flaky")).toMatchObject({ state: ScheduleState.ENABLED, failureStreak: 4, version: 1 });
  expect((await history("flaky")).map((line) => line.split(" ")[1]).join(" ")).toBe(
    "failed failed failed failed succeeded failed refused failed refused",
  );

  await goTo("03-10T10:00");
  await expect.poll(async () => (await get("flaky")).state).toBe(ScheduleState.PAUSED);
  const paused = await get("flaky");
  expect(paused).toMatchObject({ pauseReason: PauseReason.FAILURES, failureStreak: 5, version: 2 });
  expect(paused.nextRunTime).toBeUndefined();
  expect(paused.lastPause).toMatchObject({ reason: PauseReason.FAILURES, runId: paused.lastOutcome!.id });
  await until(() =>
    /"schedule":"flaky".*"reason":"failures".*schedule paused/.test(worker.output() + scheduler.output()),
  );
});

test("of twenty edits on one version one wins, and the schedule keeps firing", async () => {
  await create("contested");
  const edits = Array.from({ length: 20 }, (_, index) =>
    service.updateSchedule({
      workspaceId,
      schedule: { id: "contested", version: 1, recurrence: { ...daily, start: `2030-01-01T10:${10 + index}:00` } },
      updateMask: { paths: ["recurrence"] },
    }),
  );
  const verdicts = await Promise.all(edits.map((edit) => verdict(edit).catch(() => "won")));
  expect(verdicts.toSorted()).toEqual([...Array(19).fill("aborted stale_version"), "won"]);
  expect((await get("contested")).version).toBe(2);

  await goTo("03-02T12:00");
  const time = `10:${10 + verdicts.indexOf("won")}`;
  await expect.poll(() => history("contested")).toEqual([`03-01T${time} succeeded`, `03-02T${time} succeeded`]);
});

test("changing 09:00 to 14:00 at 15:00 fires nothing today", async () => {
  await create("moved");
  await goTo("03-01T15:00");
  await expect.poll(() => history("moved")).toEqual(["03-01T09:00 succeeded"]);
  await service.updateSchedule({
    workspaceId,
    schedule: { id: "moved", version: 1, recurrence: { start: "2030-01-01T14:00:00" } },
    updateMask: { paths: ["recurrence.start"] },
  });
  await runMarker();
  expect(minute((await get("moved")).nextRunTime)).toBe(`${year}-03-02T14:00`);

  await goTo("03-02T14:00");
  await expect.poll(() => history("moved")).toEqual(["03-01T09:00 succeeded", "03-02T14:00 succeeded"]);
});

test("resuming replays nothing", async () => {
  await create("rested");
  await service.pauseSchedule({ workspaceId, scheduleId: "rested" });
  await goTo("03-05T12:00");
  await service.resumeSchedule({ workspaceId, scheduleId: "rested" });
  await runMarker();
  expect(await history("rested")).toEqual(["03-01T09:00..03-05T09:00 skipped paused"]);

  await goTo("03-06T09:00");
  await expect
    .poll(() => history("rested"))
    .toEqual(["03-01T09:00..03-05T09:00 skipped paused", "03-06T09:00 succeeded"]);
});

test("a suspended workspace refuses its people and runs nothing, and catches up when it is back", async () => {
  await addWorkspace(db, "initech");
  const scope = { workspaceId: "initech", scheduleId: "owed" };
  await db.transaction(async (tx) => {
    await library.create(tx, { workspaceId: "initech", id: "owed", kind: "report", recurrence: daily });
  });
  await setWorkspace(db, "initech", { status: "suspended" });
  await goTo("03-02T12:00");

  expect(await service.getSchedule(scope)).toMatchObject({ schedule: { id: "owed" } });
  expect(await verdict(user("bob", ["report.manage"], "initech").triggerSchedule(scope))).toBe(
    "failed_precondition workspace_unavailable",
  );
  await until(() =>
    db.pool.oneFirst(sql.unsafe`select wait_reason is not null from tenure.schedules where id = 'owed'`),
  );
  await runMarker();
  expect(await history("owed", "initech")).toEqual([]);
  expect(await library.get(db.pool, scope)).toMatchObject({ state: "enabled", failureStreak: 0 });

  await setWorkspace(db, "initech", { status: "enabled" });
  await expect.poll(() => history("owed", "initech")).toEqual(["03-01T09:00 succeeded", "03-02T09:00 succeeded"]);
});
