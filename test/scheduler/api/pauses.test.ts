import { sql } from "slonik";
import { beforeEach, describe, expect, test } from "vitest";
import { PauseReason, ScheduleState } from "../../../sdk/client.ts";
import { defineConfig } from "../../../sdk/index.ts";
import config from "./fixtures/tenure.config.ts";
import { daily, minute, refusal, stamp, startApi, verdict, workspaceId } from "./support/api.ts";

const report = config.kinds!.report!;
const api = await startApi(
  defineConfig({
    kinds: {
      report,
      touchy: { ...report, pauseAfterFailures: 2, maxAttempts: 3, backoffSeconds: 0 },
      stubborn: { ...report, pauseAfterFailures: false },
      guarded: { canResume: ({ payload }) => payload.verdict as boolean | string },
    },
  }),
);
const { service, create, get, update, history, setClock } = api;
beforeEach(api.reset);

const s = { workspaceId, scheduleId: "s" };
const pause = async () => (await service.pauseSchedule(s)).schedule!;
const resume = async (request = {}) => (await service.resumeSchedule({ ...s, ...request })).schedule!;
const enabled = { state: ScheduleState.ENABLED, pauseReason: PauseReason.UNSPECIFIED, failureStreak: 0 };
const everyDay = Array.from({ length: 31 }, (_, index) => index + 1);

describe("by a person", () => {
  test("a pause clears the next occurrence, a resume counts from now, and repeating either changes nothing", async () => {
    await create("s");
    const paused = await pause();
    expect(paused).toMatchObject({ state: ScheduleState.PAUSED, pauseReason: PauseReason.USER, version: 2 });
    expect([paused.nextRunTime, minute(paused.lastPause?.time)]).toEqual([undefined, "2030-03-01T12:00"]);
    expect(await pause()).toEqual(paused);

    await setClock("2030-03-10T12:00Z");
    const resumed = await resume();
    expect(resumed).toMatchObject({
      ...enabled,
      version: 3,
      nextRunTime: stamp("2030-03-11T09:00Z"),
      lastPause: paused.lastPause,
    });
    await setClock("2030-03-12T12:00Z");
    expect(await resume()).toEqual(resumed);
    expect(await history("s")).toEqual(["03-02T09:00..03-10T09:00 skipped paused"]);
  });

  test("what was overdue waits for the resume, and a queued run still executes", async () => {
    await create("s");
    await setClock("2030-03-04T12:00Z");
    await service.triggerSchedule(s);
    await pause();
    await api.dispatchRows("s", 1);
    expect(await history("s")).toEqual(["03-04T12:00 succeeded (manual)"]);
    expect((await get("s")).state).toBe(ScheduleState.PAUSED);
    await setClock("2030-03-06T12:00Z");
    expect(await service.resumeSchedule(s)).toMatchObject({ owedCount: 3, skippedCount: 2 });
    await api.dispatchRows("s", 5);
    expect(await history("s")).toEqual([
      ...["02", "03", "04"].map((day) => `03-${day}T09:00 succeeded`),
      "03-04T12:00 succeeded (manual)",
      "03-05T09:00..03-06T09:00 skipped paused",
    ]);
  });

  test("a single time that passed during the pause runs at the resume", async () => {
    await create("s", { onceAt: stamp("2030-03-02"), state: ScheduleState.PAUSED });
    await setClock("2030-03-03T00:00Z");
    await resume();
    await api.dispatchRows("s", 1);
    expect([await history("s"), (await get("s")).state]).toEqual([["03-02T00:00 succeeded"], ScheduleState.ENDED]);
  });
});

describe("by failures", () => {
  test("retries of one run count once, and a resume clears the streak", async () => {
    await create("s", { kind: "touchy", payload: { failOn: everyDay } });
    await setClock("2030-03-05T12:00Z");
    await api.dispatchRows("s", 2);
    expect(await history("s")).toEqual(["03-02T09:00 failed error", "03-03T09:00 failed error"]);
    const paused = await get("s");
    expect(paused).toMatchObject({
      pauseReason: PauseReason.FAILURES,
      failureStreak: 2,
      version: 2,
      lastOutcome: { attempts: 3 },
    });
    expect(await pause()).toEqual(paused);
    expect(await resume()).toMatchObject({ ...enabled, lastPause: { runId: paused.lastOutcome?.id } });
  });

  test("`pauseAfterFailures: false` counts, and never pauses", async () => {
    await create("s", { kind: "stubborn", payload: { refuseOn: everyDay } });
    await setClock("2030-03-07T12:00Z");
    await api.dispatchRows("s", 6);
    expect(await get("s")).toMatchObject({ state: ScheduleState.ENABLED, failureStreak: 6, version: 1 });
  });

  test("manual, backfilled and hand-retried runs neither raise nor reset the streak", async () => {
    await create("s", { payload: { refuseOn: everyDay } });
    await setClock("2030-03-02T12:00Z");
    await api.dispatchRows("s", 1);
    const runId = (await get("s")).lastOutcome!.id;
    for (const [payload, day, rows] of [
      [{ refuseOn: everyDay, code: "access_lost" }, "02-01", 3],
      [{}, "02-02", 5],
    ] as const) {
      const schedule = { id: "s", version: (await get("s")).version, payload };
      await service.updateSchedule({ workspaceId, schedule, updateMask: { paths: ["payload"] }, repairPayload: true });
      await service.triggerSchedule(s);
      await service.retryRun({ workspaceId, runId });
      await service.backfillSchedule({
        ...s,
        startTime: stamp(`2030-${day}T09:00Z`),
        endTime: stamp(`2030-${day}T09:00Z`),
      });
      await api.dispatchRows("s", rows);
      expect(await get("s")).toMatchObject({ state: ScheduleState.ENABLED, failureStreak: 1 });
    }
    expect(await api.effects()).toHaveLength(3);
  });

  test("an automatic run refused with access_lost pauses at once, unless the schedule has ended", async () => {
    const payload = { refuseOn: everyDay, code: "access_lost" };
    await create("s", { payload });
    await create("once", { payload, onceAt: stamp("2030-03-02") });
    await setClock("2030-03-02T12:00Z");
    await api.dispatchUntil(async () => (await get("s")).lastOutcome && (await get("once")).lastOutcome);
    expect(await get("s")).toMatchObject({
      pauseReason: PauseReason.ACCESS_LOST,
      lastOutcome: { outcomeCode: "access_lost", outcomeMessage: "Choose a plan first" },
    });
    expect(await get("once")).toMatchObject({ state: ScheduleState.ENDED, version: 1 });
    expect(await resume()).toMatchObject(enabled);
  });
});

test("an import resumes only with legacy_schedule_disabled, even after a pause", async () => {
  await create("s", { pauseReason: PauseReason.IMPORTED });
  expect((await pause()).pauseReason).toBe(PauseReason.IMPORTED);
  expect(await refusal(resume())).toMatchObject({
    code: "failed_precondition",
    reason: "legacy_schedule_enabled",
    field: "legacy_schedule_disabled",
  });
  expect(await resume({ legacyScheduleDisabled: true })).toMatchObject(enabled);
});

describe("a deleted source", () => {
  const mark = () =>
    api.db.transaction((tx) => api.library.markSourceDeleted(tx, { workspaceId, kind: "report", recordId: "r1" }));

  test("pauses that record's schedules from any state, replacing any reason, and no others", async () => {
    await create("enabled", { recordId: "r1" });
    await create("ended", { recordId: "r1", recurrence: { ...daily, rrule: "FREQ=DAILY;COUNT=1" } });
    await create("import", { recordId: "r1", pauseReason: PauseReason.IMPORTED });
    await create("other-record", { recordId: "r2" });
    await create("other-kind", { recordId: "r1", kind: "touchy" });
    const foreign = { id: "s", kind: "report", recordId: "r1", recurrence: daily };
    await service.createSchedule({ workspaceId: "globex", schedule: foreign });

    expect(await mark()).toEqual(["enabled", "ended", "import"]);
    const { schedules } = await service.listSchedules({ workspaceId });
    const gone = [PauseReason.SOURCE_DELETED, ""];
    expect(schedules.map((each) => [each.pauseReason, each.recordId])).toEqual([
      gone,
      gone,
      gone,
      [0, "r1"],
      [0, "r2"],
    ]);
    expect((await service.getSchedule({ ...s, workspaceId: "globex" })).schedule).toMatchObject(enabled);
    expect(await mark()).toEqual([]);
  });

  test("leaves nothing to do but read and delete", async () => {
    await create("s", { recordId: "r1", payload: { failOn: [2] } });
    await setClock("2030-03-02T12:00Z");
    await api.dispatchRows("s", 1);
    await mark();
    const calls = [
      () => resume({ legacyScheduleDisabled: true }),
      () => update("s", ["display_name"]),
      () => service.triggerSchedule(s),
      () => service.duplicateSchedule(s),
      () => service.backfillSchedule({ ...s, startTime: stamp("2030-02-01"), endTime: stamp("2030-02-03") }),
      async () => service.retryRun({ workspaceId, runId: (await get("s")).lastOutcome!.id }),
    ];
    for (const call of calls) expect(await verdict(call()), String(call)).toBe("failed_precondition source_deleted");
    expect((await pause()).pauseReason).toBe(PauseReason.SOURCE_DELETED);
    expect((await service.deleteSchedule(s)).schedule?.id).toBe("s");
  });
});

describe("a stored rule that cannot be read", () => {
  test("pauses that schedule alone, which resumes after a repairing edit", async () => {
    await create("s");
    await create("sound");
    await api.db.pool.query(sql.unsafe`update tenure.schedules set rrule = 'FREQ=FORTNIGHTLY' where id = 's'`);
    await setClock("2030-03-02T12:00Z");
    await api.dispatchRows("sound", 1);
    expect((await get("s")).pauseReason).toBe(PauseReason.INVALID);

    await update("s", ["display_name"]);
    for (const call of [resume, () => service.triggerSchedule(s), () => service.duplicateSchedule(s)]) {
      expect(await verdict(call())).toBe("failed_precondition invalid_rule");
    }
    expect((await update("s", ["recurrence"], { recurrence: daily })).pauseReason).toBe(PauseReason.INVALID);
    expect(await resume()).toMatchObject({ ...enabled, nextRunTime: stamp("2030-03-03T09:00Z") });
  });

  test("a single time in an unknown zone is repaired by saving it again", async () => {
    const onceAt = stamp("2030-04-01");
    await create("s", { onceAt, state: ScheduleState.PAUSED });
    await api.db.pool.query(sql.unsafe`update tenure.schedules set time_zone = 'Mars/Olympus'`);
    await update("s", ["once_at"], { onceAt });
    expect(await resume()).toMatchObject({ ...enabled, nextRunTime: onceAt });
  });
});

test.each([
  [false, "This schedule cannot be resumed now"],
  ["Reconnect the bank first", "Reconnect the bank first"],
])("canResume refuses with %j", async (answer, message) => {
  await create("s", { kind: "guarded", state: ScheduleState.PAUSED, payload: { verdict: answer } });
  expect(await refusal(resume())).toMatchObject({ code: "failed_precondition", reason: "resume_refused", message });
  await update("s", ["payload"], { payload: { verdict: true } });
  expect(await resume()).toMatchObject(enabled);
});
