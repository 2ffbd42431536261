import { sql } from "slonik";
import { beforeEach, describe, expect, test } from "vitest";
import { MissedRuns, Overlap, PauseReason, ScheduleState } from "../../../sdk/client.ts";
import { defineConfig } from "../../../sdk/index.ts";
import { addWorkspace } from "../../support/database.ts";
import config from "./fixtures/tenure.config.ts";
import { daily, minute, refusal, stamp, startApi, storedRows, verdict, workspaceId } from "./support/api.ts";

const api = await startApi(
  defineConfig({ kinds: { ...config.kinds, sync: { missedRuns: "latest", overlap: "allow", jitterSeconds: 30 } } }),
);
const { service, create, get, update, history, setClock } = api;
await addWorkspace(api.db, "paris", { timeZone: "Europe/Paris" });
beforeEach(api.reset);

const at = (time: string) => ({ recurrence: { ...daily, start: `2030-01-01T${time}:00` } });

describe("PreviewSchedule", () => {
  const preview = (rrule: string, start: string, rest = {}) =>
    service.previewSchedule({ workspaceId: "paris", recurrence: { rrule, start }, ...rest });

  test("gives five occurrences from now, in the workspace's zone, and saves nothing", async () => {
    const { description, occurrences, recurrence } = await preview("rrule:freq=daily", "2030-01-01 09:00");
    expect(description).toMatch(/day.*09:00/i);
    expect(recurrence).toMatchObject({ rrule: "FREQ=DAILY", start: "2030-01-01T09:00:00", timeZone: "Europe/Paris" });
    expect(occurrences.map(({ time }) => minute(time))).toEqual([2, 3, 4, 5, 6].map((day) => `2030-03-0${day}T08:00`));
    expect(occurrences[0]?.localTime).toBe("2030-03-02T09:00:00");
    expect(await storedRows(api)).toEqual([]);
  });

  test("`after` is exclusive, and `count` goes to 100", async () => {
    const { occurrences } = await preview("FREQ=DAILY", daily.start, { after: stamp("2030-01-05T08:00Z"), count: 100 });
    expect([minute(occurrences[0]?.time), occurrences.length]).toEqual(["2030-01-06T08:00", 100]);
  });

  test.each([
    ["FREQ=MONTHLY;BYMONTHDAY=31", "2030-01-31T09:00", ["short_months_skipped"], 5],
    ["FREQ=DAILY", "2030-01-01T02:30", ["clock_change_gap", "clock_change_repeat"], 5],
    ["FREQ=WEEKLY;BYDAY=FR", "2030-04-01T09:00", ["start_off_pattern"], 5],
    ["FREQ=DAILY;COUNT=3", "2030-01-01T09:00", ["rule_ended"], 0],
    ["FREQ=SECONDLY;COUNT=2", "2030-04-01T09:00", [], 2],
  ])("%s from %s warns of %j", async (rrule, start, codes, count) => {
    const { warnings, occurrences } = await preview(rrule, start);
    expect([warnings.map(({ code }) => code).toSorted(), occurrences.length]).toEqual([codes, count]);
  });

  test("the dispatcher fires what was previewed, across a clock change", async () => {
    const recurrence = { rrule: "FREQ=DAILY;COUNT=3", start: "2030-03-30T02:30:00", timeZone: "Europe/Paris" };
    const { occurrences } = await service.previewSchedule({ workspaceId, recurrence });
    await create("s", { recurrence });
    await setClock("2030-04-05T00:00Z");
    await api.dispatchRows("s", 3);
    const { runs } = await service.listScheduleRuns({ workspaceId, scheduleId: "s" });
    expect(runs.reverse().map((run) => [run.occurrenceTime, run.localTime])).toEqual(
      occurrences.map(({ time, localTime }) => [time, localTime]),
    );
    expect(await get("s")).toMatchObject({ state: ScheduleState.ENDED, version: 1 });
  });
});

describe("CreateSchedule", () => {
  test("fills in the defaults, stores them resolved, and answers with what GetSchedule then gives", async () => {
    const ada = api.user("ada", ["report.create", "report.read"], "paris");
    const { schedule } = await ada.createSchedule({
      schedule: { kind: "report", recurrence: { rrule: "FREQ=DAILY" } },
    });
    expect(schedule).toMatchObject({
      id: expect.stringMatching(/^[\da-f-]{36}$/),
      workspaceId: "paris",
      recurrence: { start: "2030-03-01T13:00:00", timeZone: "Europe/Paris" },
      nextRunTime: stamp("2030-03-02T12:00Z"),
      state: ScheduleState.ENABLED,
      pauseReason: PauseReason.UNSPECIFIED,
      missedRuns: MissedRuns.ALL,
      overlap: Overlap.WAIT,
      owner: "ada",
      version: 1,
      failureStreak: 0,
    });
    expect((await ada.getSchedule({ scheduleId: schedule!.id })).schedule).toEqual(schedule);
  });

  test("keeps every field given, and ignores those that are output only", async () => {
    const fields = { displayName: "Sales", recordId: "r1", payload: { to: ["a"] }, missedRuns: MissedRuns.SKIP };
    await create("s", {
      ...fields,
      version: 9,
      failureStreak: 4,
      workspaceId: "globex",
      nextRunTime: stamp("2020-01-01"),
    });
    expect(await get("s")).toMatchObject({ ...fields, version: 1, failureStreak: 0, workspaceId });
    expect(minute((await get("s")).nextRunTime)).toBe("2030-03-02T09:00");
  });

  test("takes policies from the kind, unless the schedule has its own", async () => {
    expect(await create("a", { kind: "sync" })).toMatchObject({
      missedRuns: MissedRuns.LATEST,
      overlap: Overlap.ALLOW,
      jitter: { seconds: 30n },
    });
    const own = { missedRuns: MissedRuns.ALL, overlap: Overlap.WAIT };
    const schedule = await create("b", { kind: "sync", ...own, jitter: {} });
    expect([schedule, schedule.jitter]).toMatchObject([own, undefined]);
  });

  test("an id is unique in its workspace only", async () => {
    await create("s");
    expect(await refusal(create("s"))).toMatchObject({ code: "already_exists", field: "schedule.id" });
    await service.createSchedule({ workspaceId: "globex", schedule: { id: "s", kind: "report", recurrence: daily } });
    await service.deleteSchedule({ workspaceId: "globex", scheduleId: "s" });
    expect((await get("s")).workspaceId).toBe(workspaceId);
  });

  test("a rule's past never runs, and a past once_at runs now", async () => {
    expect((await create("over", { recurrence: { ...daily, rrule: "FREQ=DAILY;COUNT=3" } })).state).toBe(
      ScheduleState.ENDED,
    );
    await create("rule");
    await create("once", { onceAt: stamp("2030-02-01T10:00Z") });
    await api.dispatchRows("once", 1);
    expect(await api.effects()).toEqual(["once"]);
    expect(await get("once")).toMatchObject({
      state: ScheduleState.ENDED,
      lastOutcome: { localTime: "2030-02-01T10:00:00" },
    });
  });
});

describe("BatchCreateSchedules", () => {
  const save = (ids: string[]) =>
    service.batchCreateSchedules({
      workspaceId,
      schedules: ids.map((id) => ({ id, kind: "report", recurrence: daily })),
    });

  test("saves 1,000 and answers in the request's order; a page has 50, or at most 200", async () => {
    const ids = Array.from({ length: 1000 }, (_, index) => `s${1000 - index}`);
    expect((await save(ids)).schedules.map(({ id }) => id)).toEqual(ids);
    expect((await service.listSchedules({ workspaceId })).schedules).toHaveLength(50);
    const pages: string[][] = [];
    for (let pageToken = ""; pageToken || pages.length === 0; ) {
      const page = await service.listSchedules({ workspaceId, pageSize: 999, pageToken });
      pages.push(page.schedules.map(({ id }) => id));
      pageToken = page.nextPageToken;
    }
    expect([pages.length, pages.flat()]).toEqual([5, ids.toSorted()]);
  });

  test.each([
    [["a", "taken", "b"], "schedules[1].id"],
    [["b", "a", "b"], "schedules[2].id"],
  ])("saves none of %j", async (ids, field) => {
    await create("taken");
    expect(await refusal(save(ids))).toMatchObject({ code: "already_exists", reason: "schedule_exists", field });
    // The one that was there, and its entry in the change log.
    expect(await storedRows(api)).toHaveLength(2);
  });
});

test("ListSchedules filters by kind, state and record, and a token is good only for its own list", async () => {
  await create("a", { recordId: "r1" });
  await create("b", { recordId: "r1", state: ScheduleState.PAUSED });
  await create("c", { kind: "sync" });
  const ids = async (filter: object) =>
    (await service.listSchedules({ workspaceId, ...filter })).schedules.map(({ id }) => id).join("");
  expect(await ids({})).toBe("abc");
  expect(await ids({ kind: "sync" })).toBe("c");
  expect(await ids({ state: ScheduleState.ENABLED })).toBe("ac");
  expect(await ids({ recordId: "r1" })).toBe("ab");
  expect(await ids({ recordId: "r1", state: ScheduleState.PAUSED, kind: "report" })).toBe("b");
  const { nextPageToken: pageToken } = await service.listSchedules({ workspaceId, pageSize: 1 });
  expect(await ids({ pageToken })).toBe("bc");
  expect((await refusal(ids({ pageToken, kind: "sync" }))).field).toBe("page_token");
  expect((await refusal(ids({ pageToken, workspaceId: "globex" }))).field).toBe("page_token");
});

describe("UpdateSchedule", () => {
  test("changes what the mask names, and clears what is named and unset", async () => {
    await create("s", { displayName: "Old", recordId: "r1", payload: { a: 1 }, jitter: { seconds: 5n } });
    const changes = { displayName: "New", overlap: Overlap.ALLOW, missedRuns: MissedRuns.SKIP };
    const paths = ["display_name", "overlap", "missed_runs", "payload", "jitter", "once_at"];
    const updated = await update("s", paths, { ...changes, recordId: "ignored" });
    expect(updated).toMatchObject({ ...changes, recordId: "r1", recurrence: daily, version: 2 });
    expect([updated.payload, updated.jitter]).toEqual([{}, undefined]);
  });

  test.each([
    ["recurrence.rrule", { rrule: "FREQ=MONTHLY" }, "2030-04-01T09:00"],
    ["recurrence.start", { start: "2030-01-01T18:00:00" }, "2030-03-01T18:00"],
    ["recurrence.time_zone", { timeZone: "America/New_York" }, "2030-03-01T14:00"],
  ])("%s changes that part alone", async (path, part, next) => {
    await create("s");
    const updated = await update("s", [path], { recurrence: part });
    expect([updated.recurrence, minute(updated.nextRunTime)]).toMatchObject([{ ...daily, ...part }, next]);
  });

  test.each([
    ["another field", ["display_name"], { displayName: "New" }],
    ["the same rule", ["recurrence"], { recurrence: daily }],
    ["the same rule respelled, with no start", ["recurrence"], { recurrence: { rrule: "rrule:freq=daily;" } }],
    ["jitter", ["jitter"], { jitter: { seconds: 60n } }],
  ])("saving %s keeps an overdue occurrence", async (_, paths, fields) => {
    await create("s");
    await setClock("2030-03-03T12:00Z");
    expect(minute((await update("s", paths, fields)).nextRunTime)).toBe("2030-03-02T09:00");
    expect(await history("s")).toEqual([]);
  });

  test("changed timing queues what was overdue", async () => {
    await create("s");
    await setClock("2030-03-04T15:00Z");
    expect(minute((await update("s", ["recurrence"], at("14:00"))).nextRunTime)).toBe("2030-03-05T14:00");
    expect(await history("s")).toEqual(["03-02T09:00 queued", "03-03T09:00 queued", "03-04T09:00 queued"]);
  });

  test("no edit resumes a schedule", async () => {
    await create("s", { pauseReason: PauseReason.IMPORTED });
    const updated = await update("s", ["recurrence"], { ...at("14:00"), state: ScheduleState.ENABLED });
    expect(updated).toMatchObject({ ...at("14:00"), state: ScheduleState.PAUSED, pauseReason: PauseReason.IMPORTED });
    expect(updated.nextRunTime).toBeUndefined();
  });

  test("timing with no future ends a schedule, and new timing enables it again", async () => {
    await create("s");
    const ended = await update("s", ["recurrence.rrule"], { recurrence: { rrule: "FREQ=DAILY;COUNT=2" } });
    expect([ended.state, ended.nextRunTime]).toEqual([ScheduleState.ENDED, undefined]);
    expect((await update("s", ["display_name"])).state).toBe(ScheduleState.ENDED);
    const once = await update("s", ["once_at"], { onceAt: stamp("2030-06-01T00:00Z") });
    expect([once.state, once.recurrence, minute(once.nextRunTime)]).toEqual([
      ScheduleState.ENABLED,
      undefined,
      "2030-06-01T00:00",
    ]);
    expect((await refusal(update("s", ["once_at"]))).field).toBe("schedule.once_at");
    expect((await update("s", ["recurrence", "once_at"], { recurrence: daily })).onceAt).toBeUndefined();
  });

  test("a past once_at that is also an overdue occurrence runs once", async () => {
    await create("s");
    await setClock("2030-03-04T12:00Z");
    await update("s", ["once_at"], { onceAt: stamp("2030-03-02T09:00Z") });
    // The turn that finds its occurrence already run must not leave the others waiting for that run to end.
    const nothingMoves = sql.unsafe`
      select from tenure.schedules where (claim_at is null or claim_at > tenure.now() + interval '10 s')
        and not exists (select from tenure.open_runs where phase <> 'waiting')`;
    await api.dispatchUntil(() => api.db.pool.exists(nothingMoves));
    expect(await history("s")).toEqual([2, 3, 4].map((day) => `03-0${day}T09:00 succeeded`));
  });

  test("a time that has run does not run again when an edit returns to it", async () => {
    const onceAt = stamp("2030-02-01T00:00Z");
    await create("s", { onceAt });
    await api.dispatchRows("s", 1);
    await update("s", ["once_at"], { onceAt: stamp("2031-01-01") });
    await update("s", ["once_at"], { onceAt });
    await api.dispatchUntil(async () => (await get("s")).state === ScheduleState.ENDED);
    expect(await history("s")).toEqual(["02-01T00:00 succeeded"]);
  });

  test("a pause makes an earlier read stale", async () => {
    const schedule = await create("s");
    await service.pauseSchedule({ workspaceId, scheduleId: "s" });
    const edit = service.updateSchedule({ workspaceId, schedule, updateMask: { paths: ["display_name"] } });
    expect(await verdict(edit)).toBe("aborted stale_version");
  });
});

describe("DuplicateSchedule", () => {
  const duplicate = (request = {}) => service.duplicateSchedule({ workspaceId, scheduleId: "s", ...request });

  test("the copy is the caller's and paused, with the original's fields", async () => {
    const fields = {
      displayName: "Sales",
      payload: { a: 1 },
      recordId: "r1",
      overlap: Overlap.ALLOW,
      jitter: { seconds: 9n },
    };
    const original = await create("s", fields);
    const { schedule } = await api.user("bob", ["report.read", "report.create"]).duplicateSchedule({ scheduleId: "s" });
    expect(schedule).toMatchObject({
      ...fields,
      recurrence: daily,
      owner: "bob",
      pauseReason: PauseReason.USER,
      version: 1,
    });
    expect(schedule?.id).not.toBe("s");
    expect(await get("s")).toEqual(original);
  });

  test("the copy of an import is an import, under the id and name given", async () => {
    await create("s", { pauseReason: PauseReason.IMPORTED });
    expect((await duplicate({ newScheduleId: "t", displayName: "Copy" })).schedule).toMatchObject({
      id: "t",
      displayName: "Copy",
      pauseReason: PauseReason.IMPORTED,
    });
    expect(await refusal(duplicate({ newScheduleId: "t" }))).toMatchObject({
      code: "already_exists",
      field: "new_schedule_id",
    });
  });

  test("a fault in the original is not blamed on the request", async () => {
    await create("s", { kind: "sync" });
    await api.db.pool.query(sql.unsafe`update tenure.schedules set rrule = 'FREQ=SECONDLY'`);
    expect(await refusal(duplicate())).toMatchObject({
      code: "failed_precondition",
      reason: "too_frequent",
      field: "",
    });
  });
});

test("DeleteSchedule takes finished and queued runs with it, and nobody else's", async () => {
  await create("other", { onceAt: stamp("2030-01-01") });
  await api.dispatchRows("other", 1);
  const before = await storedRows(api);
  await create("s");
  await setClock("2030-03-03T12:00Z");
  await service.pauseSchedule({ workspaceId, scheduleId: "s" });
  await service.resumeSchedule({ workspaceId, scheduleId: "s", skipOverdue: true });
  await service.triggerSchedule({ workspaceId, scheduleId: "s" });
  expect(await history("s")).toHaveLength(2);

  expect((await service.deleteSchedule({ workspaceId, scheduleId: "s" })).schedule?.state).toBe(ScheduleState.ENABLED);
  expect(await storedRows(api)).toEqual(before);
  expect(await verdict(service.deleteSchedule({ workspaceId, scheduleId: "s" }))).toBe("not_found schedule_not_found");
});
