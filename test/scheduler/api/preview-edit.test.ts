import { beforeEach, describe, expect, test } from "vitest";
import { defineConfig } from "../../../sdk/index.ts";
import { minute, startApi, storedRows, verdict, workspaceId } from "./support/api.ts";

const api = await startApi(defineConfig({ kinds: { report: {} }, calendars: { us: { holidays: [] } } }));
beforeEach(api.reset);

const monthly = (day: number, more = "") => ({
  rrule: `RRULE:FREQ=MONTHLY;BYMONTHDAY=${day}${more}`,
  start: "2030-01-01T09:00:00",
  timeZone: "UTC",
});

async function preview(recurrence: object, scheduleId = "close", client = api.service) {
  const answer = await client.previewSchedule({ workspaceId, scheduleId, recurrence, count: 2 });
  return {
    ...answer,
    times: answer.occurrences.map(({ time }) => minute(time)),
    codes: answer.warnings.map(({ code }) => code).filter((code) => code !== "start_off_pattern"),
  };
}

test("the preview of an edit moves the exclusions as the update does, and writes nothing", async () => {
  const skipped = "\nEXDATE;VALUE=DATE:20300415";
  await api.create("close", { recurrence: monthly(15, skipped) });
  const before = await storedRows(api);
  const { times, recurrence } = await preview(monthly(20, skipped));
  expect(times).toEqual(["2030-03-20T09:00", "2030-05-20T09:00"]);
  expect(await storedRows(api)).toEqual(before);
  expect((await api.update("close", ["recurrence"], { recurrence: monthly(20, skipped) })).recurrence).toEqual(
    recurrence,
  );
});

test("it leaves out a period that has run", async () => {
  await api.create("close", { recurrence: monthly(2) });
  await api.setClock("2030-03-02T10:00:00Z");
  await api.dispatchUntil(async () => (await api.history("close")).length === 1);
  expect(await preview(monthly(20))).toMatchObject({
    times: ["2030-04-20T09:00", "2030-05-20T09:00"],
    codes: ["period_already_run"],
  });
  await api.update("close", ["recurrence"], { recurrence: monthly(20) });
  expect(await preview(monthly(20))).toMatchObject({ times: ["2030-04-20T09:00", "2030-05-20T09:00"], codes: [] });
});

test("without a recurrence, it is of the stored one", async () => {
  const { recurrence } = await api.create("close", { recurrence: { ...monthly(20), calendar: "us", roll: 1 } });
  expect((await api.service.previewSchedule({ workspaceId, scheduleId: "close" })).recurrence).toEqual(recurrence);
});

test("it says what would run at once", async () => {
  await api.create("close", { recurrence: monthly(20) });
  await api.setClock("2030-03-10T12:00:00Z");
  expect((await preview(monthly(5))).warnings[0]).toMatchObject({
    code: "runs_at_once",
    message: "Saving this runs the occurrence of 5 March 2030 at 09:00 at once.",
  });
});

test("a move that would add a period to a COUNT, or drop one, is refused, in the preview as in the update", async () => {
  const counted = (day: number, count = 12) => ({ ...monthly(day, `;COUNT=${count}`), start: "2030-01-10T09:00:00" });
  await api.create("close", { recurrence: counted(15) });
  await api.create("early", { recurrence: counted(5) });
  expect((await preview(counted(20))).codes).toEqual([]);
  // 5 January is before the start, so the count would begin a month later.
  await expect(preview(counted(5))).rejects.toThrow(
    "end on 5 January 2031 at 09:00, and not on 15 December 2030 at 09:00; lower",
  );
  await expect(preview(counted(15), "early")).rejects.toThrow("raise the count");
  expect(await verdict(api.update("close", ["recurrence"], { recurrence: counted(5) }))).toBe(
    "invalid_argument count_end_moves",
  );
  expect(minute((await preview(counted(5, 11))).lastOccurrence?.time)).toBe("2030-12-05T09:00");

  await api.create("later", { recurrence: { ...counted(15), start: "2031-01-10T09:00:00" } });
  expect((await preview({ ...counted(5), start: "2031-01-10T09:00:00" }, "later")).times[0]).toBe("2031-02-05T09:00");
});

describe("a schedule that has not begun, moved from the 15th to the 1st", () => {
  const fifteenth = { ...monthly(15, ";COUNT=3"), start: "2030-05-15T09:00:00" };
  const first = { ...fifteenth, rrule: monthly(1, ";COUNT=3").rrule };
  beforeEach(() => api.create("close", { recurrence: fifteenth }));

  test("keeps its first month and its last if the edit gives no start", async () => {
    const { times, codes, lastOccurrence } = await preview({ rrule: first.rrule });
    expect([times[0], minute(lastOccurrence?.time), codes]).toEqual(["2030-05-01T09:00", "2030-07-01T09:00", []]);
    const saved = await api.update("close", ["recurrence.rrule"], { recurrence: first });
    expect([saved.recurrence?.start, minute(saved.nextRunTime)]).toEqual(["2030-05-01T09:00:00", "2030-05-01T09:00"]);
  });

  test.each([
    ["2030-05-15T09:00:00", ["period_not_run"]],
    ["2030-05-20T09:00:00", ["period_not_run"]],
    ["2030-06-01T09:00:00", []],
  ])("takes the start %s as written, and warns %j", async (start, codes) => {
    const recurrence = { ...first, start };
    expect(await preview(recurrence)).toMatchObject({ times: ["2030-06-01T09:00", "2030-07-01T09:00"], codes });
    const { schedule, warnings } = await api.service.updateSchedule({
      workspaceId,
      schedule: { id: "close", version: 1, recurrence },
      updateMask: { paths: ["recurrence"] },
    });
    expect(schedule?.recurrence?.start).toBe(start);
    expect(warnings.map(({ code }) => code).filter((code) => code !== "start_off_pattern")).toEqual(codes);
  });
});

test.each(["close", ""])("an earlier draft's exclusions and start move, for the schedule %j", async (scheduleId) => {
  const draft = (day: number) => ({ ...monthly(day, "\nEXDATE;VALUE=DATE:20300615"), start: "2030-05-15T09:00:00" });
  await api.create("close", { recurrence: monthly(15) });
  const from = async (movedFrom: object) =>
    (await api.service.previewSchedule({ workspaceId, scheduleId, recurrence: draft(1), movedFrom })).recurrence;
  expect(await from(draft(15))).toMatchObject({
    ...monthly(1, "\nEXDATE;VALUE=DATE:20300601"),
    start: "2030-05-01T09:00:00",
  });
  expect(await from(draft(32))).toMatchObject(draft(1));
});

test("a preview names all the nominal times of a run that several are rolled onto", async () => {
  const { occurrences } = await preview({ ...monthly(1), rrule: "FREQ=DAILY", calendar: "us", roll: 1 }, "");
  expect(occurrences.slice(-2).map(({ localTime, mergedLocalTimes }) => [localTime, mergedLocalTimes])).toEqual([
    ["2030-03-04T09:00:00", ["2030-03-02T09:00:00", "2030-03-03T09:00:00"]],
    ["2030-03-05T09:00:00", []],
  ]);
});

test("it is for those who may read or change the schedule", async () => {
  await api.create("close", { recurrence: monthly(20), owner: "ada" });
  for (const client of [api.user("bob", ["report.read"]), api.user("ada", ["report.create"])]) {
    expect((await preview(monthly(20), "close", client)).times[0]).toBe("2030-03-20T09:00");
  }
  expect(await verdict(preview(monthly(20), "close", api.user("bob", ["report.create"])))).toBe(
    "permission_denied missing_permission",
  );
  const stranger = api.user("ada", ["report.read"], "globex");
  expect(await verdict(stranger.previewSchedule({ scheduleId: "close", recurrence: monthly(20) }))).toBe(
    "not_found schedule_not_found",
  );
});

test.each([
  [";COUNT=12", {}, "2030-12-15T09:00"],
  [";UNTIL=20300620", {}, "2030-06-15T09:00"],
  [";UNTIL=20300620", { calendar: "us", roll: 1 }, "2030-06-17T09:00"],
  ["", {}, undefined],
])("a preview gives the calendars, and the last occurrence: %s %j", async (end, closing, last) => {
  const { lastOccurrence, calendars } = await preview({ ...monthly(15, end), ...closing }, "");
  expect([minute(lastOccurrence?.time), calendars]).toEqual([last, ["us"]]);
});
