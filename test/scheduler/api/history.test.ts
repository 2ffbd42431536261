import { sql } from "slonik";
import { beforeEach, describe, expect, test } from "vitest";
import { MissedRuns, RunStatus, RunTrigger, ScheduleState } from "../../../sdk/client.ts";
import { defineConfig } from "../../../sdk/index.ts";
import config from "./fixtures/tenure.config.ts";
import { daily, minute, refusal, stamp, startApi, verdict, workspaceId } from "./support/api.ts";

const report = config.kinds!.report!;
const api = await startApi(defineConfig({ kinds: { report, brief: { ...report, retentionDays: 7 } } }));
const { db, service, create, get, history, setClock } = api;
beforeEach(api.reset);

const s = { workspaceId, scheduleId: "s" };
const backfill = async (start: string, end: string) => {
  const { runs } = await service.backfillSchedule({
    ...s,
    startTime: stamp(`2030-${start}Z`),
    endTime: stamp(`2030-${end}Z`),
  });
  return runs.map(({ occurrenceTime }) => minute(occurrenceTime)?.slice(5));
};

describe("TriggerSchedule", () => {
  test("runs once per request_id, also while paused, and leaves the schedule as it was", async () => {
    const before = await create("s", { state: ScheduleState.PAUSED });
    const trigger = () => api.user("ada", ["report.manage"]).triggerSchedule({ ...s, requestId: "click" });
    const answers = await Promise.all(Array.from({ length: 5 }, trigger));
    expect(new Set(answers.map(({ run }) => run?.id)).size).toBe(1);
    expect(answers[0]?.run).toMatchObject({ status: RunStatus.QUEUED, trigger: RunTrigger.MANUAL, requestedBy: "ada" });
    expect(answers[0]?.schedule).toEqual(before);

    await api.dispatchRows("s", 1);
    expect((await trigger()).run).toMatchObject({ id: answers[0]?.run?.id, status: RunStatus.SUCCEEDED });
    expect(await api.effects()).toEqual(["s"]);
  });

  test("a request_id is its schedule's own, and without one every call makes a run", async () => {
    await Promise.all([create("s"), create("t")]);
    const requests = [s, s, { ...s, requestId: "click" }, { ...s, scheduleId: "t", requestId: "click" }];
    const answers = await Promise.all(requests.map((request) => service.triggerSchedule(request)));
    expect(new Set(answers.map(({ run }) => run?.id)).size).toBe(4);
  });
});

describe("RetryRun", () => {
  test("queues a failed or refused run again, with its id and occurrence, and no other run", async () => {
    await create("s", { payload: { failOn: [2], refuseOn: [3] } });
    await create("t");
    await setClock("2030-03-04T12:00Z");
    await api.dispatchRows("s", 3);
    const [succeeded, refused, failed] = (await service.listScheduleRuns(s)).runs;
    expect(failed).toMatchObject({ outcomeCode: "error", outcomeMessage: "The run failed unexpectedly", attempts: 1 });
    expect([failed?.errorDetail, minute(failed?.startTime), minute(failed?.finishTime)]).toEqual([
      expect.stringContaining("on fire"),
      "2030-03-04T12:00",
      "2030-03-04T12:00",
    ]);
    const retry = (run: typeof failed, request = {}) => service.retryRun({ workspaceId, runId: run!.id, ...request });

    expect(await verdict(retry(succeeded))).toBe("failed_precondition run_not_retryable");
    expect(await verdict(retry(failed, { scheduleId: "t" }))).toBe("not_found run_not_found");
    const repair = { schedule: { id: "s", version: 1 }, updateMask: { paths: ["payload"] }, repairPayload: true };
    await service.updateSchedule({ workspaceId, ...repair });
    const race = await Promise.all([1, 2, 3].map(() => verdict(retry(failed)).catch(() => "queued")));
    expect(race.toSorted()).toEqual([...Array(2).fill("failed_precondition run_not_retryable"), "queued"]);
    expect(await retry(refused, { runId: refused!.id.toUpperCase() })).toMatchObject({
      schedule: { id: "s" },
      run: { id: refused?.id, occurrenceTime: refused?.occurrenceTime, status: RunStatus.QUEUED, outcomeCode: "" },
    });

    await api.dispatchRows("s", 3);
    const again = { status: RunStatus.SUCCEEDED, trigger: RunTrigger.RETRY, attempts: 2, errorDetail: "" };
    expect((await service.listScheduleRuns(s)).runs).toMatchObject([
      succeeded!,
      { ...again, id: refused?.id },
      { ...again, id: failed?.id },
    ]);
  });
});

describe("BackfillSchedule", () => {
  test("runs what has no row, oldest first; not what ran or failed; and nothing on a repeat", async () => {
    await create("s", { payload: { failOn: [3] } });
    await setClock("2030-03-03T12:00Z");
    await api.dispatchRows("s", 2);
    expect(await backfill("02-27T09:00", "03-03T09:00")).toEqual(["02-27T09:00", "02-28T09:00", "03-01T09:00"]);
    expect(await backfill("02-27T09:00", "03-03T09:00")).toEqual([]);
    await api.dispatchRows("s", 5);
    expect(await backfill("02-27T09:00", "03-03T09:00")).toEqual([]);
    const order = await db.pool.anyFirst(sql.unsafe`
      select local_time from effects join tenure.runs on id = run_id where trigger = 'backfill' order by at`);
    expect(order).toEqual(["2030-02-27T09:00:00", "2030-02-28T09:00:00", "2030-03-01T09:00:00"]);
  });

  test("leaves overdue occurrences to the dispatcher", async () => {
    await create("s");
    await setClock("2030-03-03T12:00Z");
    expect(await backfill("03-01T00:00", "03-03T11:00")).toEqual(["03-01T09:00"]);
    await api.dispatchRows("s", 3);
    expect(await history("s")).toEqual([
      "03-01T09:00 succeeded (backfill)",
      "03-02T09:00 succeeded",
      "03-03T09:00 succeeded",
    ]);
  });

  test("carves a skipped range at its middle, its ends and whole", async () => {
    await create("s");
    await setClock("2030-03-08T12:00Z");
    await service.pauseSchedule(s);
    const skipped = async () =>
      (await history("s")).filter((line) => line.includes("skipped")).map((line) => line.split(" ")[0]);
    await backfill("03-04T00:00", "03-05T23:00");
    expect(await skipped()).toEqual(["03-02T09:00..03-03T09:00", "03-06T09:00..03-08T09:00"]);
    expect(await backfill("03-03T00:00", "03-06T23:00")).toEqual(["03-03T09:00", "03-06T09:00"]);
    expect(await skipped()).toEqual(["03-02T09:00..03-02T09:00", "03-07T09:00..03-08T09:00"]);
    await backfill("03-02T00:00", "03-08T11:00");
    await api.dispatchRows("s", 7);
    expect(await history("s")).toEqual([2, 3, 4, 5, 6, 7, 8].map((day) => `03-0${day}T09:00 succeeded (backfill)`));
  });

  test("runs what an earlier timing skipped, and takes it out of that range", async () => {
    await create("s");
    await setClock("2030-03-04T12:00Z");
    const schedule = { id: "s", version: 1, recurrence: { start: "2030-01-01T08:00:00" } };
    await api.service.updateSchedule({
      workspaceId,
      schedule,
      updateMask: { paths: ["recurrence.start"] },
      skipOverdue: true,
    });
    const range = { startTime: stamp("2030-03-02T00:00Z"), endTime: stamp("2030-03-03T11:00Z") };
    await api.service.backfillSchedule({ workspaceId, scheduleId: "s", ...range, acrossTimingChange: true });
    expect(await history("s")).toEqual([
      "03-02T09:00 queued (backfill)",
      "03-03T09:00 queued (backfill)",
      "03-04T09:00..03-04T09:00 skipped retimed",
    ]);
  });

  test("takes 1,000 occurrences a call, and 2,000 queued runs a schedule", async () => {
    await create("s", { recurrence: { ...daily, rrule: "FREQ=MINUTELY" } });
    expect(await refusal(backfill("02-01T00:00", "02-01T16:40"))).toMatchObject({
      code: "invalid_argument",
      message: expect.stringContaining("end it at 2030-02-01T16:39:59"),
    });
    expect(await backfill("02-01T00:00", "02-01T16:39")).toHaveLength(1000);
    await backfill("02-02T00:00", "02-02T16:39");
    expect(await verdict(backfill("02-03T00:00", "02-03T00:00"))).toBe("resource_exhausted too_many_queued");
    expect(await verdict(service.triggerSchedule(s))).toBe("resource_exhausted too_many_queued");
    expect((await service.listScheduleRuns({ ...s, pageSize: 201 })).runs).toHaveLength(200);
  });
});

test("ListScheduleRuns is newest first, and its pages are stable while runs arrive and finish", async () => {
  await create("s", { state: ScheduleState.PAUSED });
  const queued = await backfill("02-01T00:00", "02-06T23:00");
  const seen = [];
  let pageToken = "";
  for (let arrived = 1; arrived <= 3; arrived++) {
    const page = await service.listScheduleRuns({ ...s, pageSize: 2, pageToken });
    seen.push(...page.runs.map((run) => minute(run.occurrenceTime)?.slice(5)));
    pageToken = page.nextPageToken;
    await service.triggerSchedule(s);
    if (arrived === 1) await api.dispatchRows("s", 7);
  }
  expect([seen, pageToken]).toEqual([queued.reverse(), ""]);
});

describe("retention", () => {
  const count = (id: string) =>
    db.pool.oneFirst(sql.unsafe`select count(*)::int from tenure.runs where schedule_id = ${id}`);

  test("prunes what finished longer ago than the kind keeps, and a backfill cannot reach it", async () => {
    await create("s", { kind: "brief", recurrence: { ...daily, rrule: "FREQ=DAILY;UNTIL=20300303" } });
    await create("kept", { onceAt: stamp("2030-01-01") });
    await setClock("2030-03-02T12:00Z");
    await api.dispatchUntil(async () => (await count("s")) === 1 && (await count("kept")) === 1);
    await setClock("2030-03-08T12:00Z");
    await api.dispatchRows("s", 2);
    await setClock("2030-03-12T12:00Z");
    await api.dispatchUntil(async () => (await count("s")) === 1);
    expect([await history("s"), await count("kept")]).toEqual([["03-03T09:00 succeeded"], 1]);
    expect(await refusal(backfill("03-04T00:00", "03-10T00:00"))).toMatchObject({
      code: "failed_precondition",
      reason: "history_pruned",
      field: "start_time",
    });

    // As if retentionDays were then taken out of the config.
    await db.pool.query(sql.unsafe`update tenure.schedules set kind = 'report'`);
    expect(await verdict(backfill("03-02T09:00", "03-10T00:00"))).toBe("failed_precondition history_pruned");
    expect(await backfill("03-02T09:01", "03-10T00:00")).toEqual([]);
  });

  test("goes on past a batch of schedules and a batch of runs", async () => {
    const schedules = Array.from({ length: 501 }, () => ({ kind: "brief", recurrence: daily }));
    await service.batchCreateSchedules({ workspaceId, schedules });
    await db.pool.query(sql.unsafe`
      insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status,
                               attempts, finished_at)
      select workspace_id, tenure.run_id(key, tenure.ms(time), 0), id, kind, time, '', 'UTC', 'schedule', 'succeeded', 1, time
      from tenure.schedules, generate_series(timestamptz '2030-01-01Z', '2030-01-11Z', '1 day') time`);
    await api.dispatchUntil(async () => !(await db.pool.exists(sql.unsafe`select from tenure.runs`)));
    await expect.poll(() => api.logs.findLast(({ msg }) => msg === "pruned history")?.runs).toBe(5511);
  });
});

test("missed_runs runs each, the newest, or none that is late", async () => {
  await create("all");
  await create("latest", { missedRuns: MissedRuns.LATEST });
  await create("skip", { missedRuns: MissedRuns.SKIP });
  await setClock("2030-03-04T09:02Z");
  await api.dispatchUntil(async () => (await api.effects()).length === 4 && (await history("skip")).length === 1);
  expect(await history("all")).toEqual(["03-02T09:00 succeeded", "03-03T09:00 succeeded", "03-04T09:00 succeeded"]);
  expect(await history("latest")).toEqual(["03-02T09:00..03-03T09:00 skipped missed", "03-04T09:00 succeeded"]);
  expect(await history("skip")).toEqual(["03-02T09:00..03-04T09:00 skipped missed"]);
  expect(await get("skip")).toMatchObject({ failureStreak: 0, nextRunTime: stamp("2030-03-05T09:00Z") });
  expect((await get("skip")).lastOutcome).toBeUndefined();
});

test("jitter delays the run but not its occurrence, and is not lateness", async () => {
  await create("s", { jitter: { seconds: 36_000n }, missedRuns: MissedRuns.SKIP });
  const due = (await db.pool.oneFirst(sql.unsafe`select tenure.ms(due_at) from tenure.schedules`)) as number;
  expect(due - Date.parse("2030-03-02T09:00Z")).toBeGreaterThan(600_000);
  await create("punctual");
  await setClock(new Date(due - 300_000).toISOString());
  await api.dispatchRows("punctual", 1);
  expect([await history("s"), minute((await get("s")).nextRunTime)]).toEqual([[], "2030-03-02T09:00"]);

  await setClock(new Date(due).toISOString());
  await api.dispatchRows("s", 1);
  expect(await history("s")).toEqual(["03-02T09:00 succeeded"]);
});

test("newer zone data moves stored next occurrences, and older data moves none", async () => {
  const paris = { ...daily, timeZone: "Europe/Paris" };
  const rows: [id: string, start: string, hoursOff: number, zoneData: string, expected: string][] = [
    ["early", "2030-03-05T09:00:00", -1, "2020a", "2030-03-05T08:00"],
    ["late", "2030-03-05T09:00:00", 1, "2020a", "2030-03-05T08:00"],
    ["right", "2030-03-05T09:00:00", 0, "2020a", "2030-03-05T08:00"],
    ["in-gap", "2030-03-31T02:30:00", 0, "2020a", "2030-03-31T01:30"],
    ["newer", "2030-03-05T09:00:00", 1, "2999a", "2030-03-05T09:00"],
    ["unreadable", "2030-03-05T09:00:00", 1, "2020a", "2030-03-05T09:00"],
  ];
  for (const [id, start, hoursOff, zoneData] of rows) {
    await create(id, { recurrence: { ...paris, start } });
    const off = sql.fragment`${hoursOff}::int * interval '1 hour'`;
    await db.pool.query(sql.unsafe`
      update tenure.schedules
      set next_at = next_at + ${off}, due_at = due_at + ${off}, claim_at = claim_at + ${off}, zone_data = ${zoneData},
          rrule = case when id = 'unreadable' then 'junk' else rrule end
      where id = ${id}`);
  }
  await api.dispatchUntil(
    async () => !(await db.pool.exists(sql.unsafe`select from tenure.schedules where zone_data = '2020a'`)),
  );
  for (const [id, , , , expected] of rows) {
    const { nextRunTime, version } = await get(id);
    expect([minute(nextRunTime), version], id).toEqual([expected, 1]);
  }

  await setClock("2030-03-05T08:00Z");
  await api.dispatchUntil(async () => (await api.effects()).length >= 3);
  expect((await api.effects()).toSorted()).toEqual(["early", "late", "right"]);
  expect(await history("early")).toEqual(["03-05T08:00 succeeded"]);
});
