import { beforeEach, describe, expect, test } from "vitest";
import { ChangeAction, createSchedulerClient, RunStatus } from "../../sdk/client.ts";
import { defineConfig, sql } from "../../sdk/index.ts";
import { resolveConfig } from "../../sdk/resolve-config.ts";
import { readForecast, readOutcomes } from "../../services/scheduler/operator/activity.ts";
import { Broker } from "../../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../../services/scheduler/queue/dead-letters.ts";
import { RunQueue } from "../../services/scheduler/queue/run-queue.ts";
import { natsSettings } from "../../services/scheduler/queue/settings.ts";
import { operatorService } from "../../services/scheduler/rpc/operator-service.ts";
import { schedulerService } from "../../services/scheduler/rpc/scheduler-service.ts";
import { daily, minute, serveRpcs, stamp, storedRows, verdict, workspaceId } from "../scheduler/api/support/api.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { afterFile } from "../support/cleanup.ts";
import { addWorkspace, setWorkspace } from "../support/database.ts";

const config = defineConfig({ kinds: { report: { minIntervalSeconds: 1 }, billing: {} } });
const resolved = resolveConfig(config);
const deployment = await prepareDeployment(config);
const { db, library } = deployment;
const broker = new Broker(natsSettings.parse(deployment.env));
afterFile("clients", () => broker.close());
const streams = { queue: new RunQueue(broker), deadLetters: new DeadLetters(broker) };
const { url, operator } = await serveRpcs(deployment, config, {
  services: [operatorService(resolved, streams), schedulerService(resolved, () => Promise.reject(new Error("unused")))],
});
const asOperator = createSchedulerClient({ url, token: () => deployment.machineToken(["tenure.operator"]) });
const context = { ...resolved, changesManaged: true, db };
const budget = { pages: 2000, schedules: 3000, runs: 90_000, failures: 20_000, occurrences: 20_000 };

beforeEach(async () => {
  await db.pool.query(sql.unsafe`truncate tenure.open_runs, tenure.runs, tenure.schedules, tenure.schedule_changes`);
  await setWorkspace(db, workspaceId, { status: "enabled" });
  await deployment.setClock("2030-03-01T12:10:00Z");
});

const create = (id: string, fields: object = {}) =>
  db.transaction((tx) => library.create(tx, { workspaceId, id, kind: "report", recurrence: daily, ...fields }));

const createMany = (prefix: string, count: number, fields: object = {}) =>
  db.transaction((tx) =>
    library.batchCreate(tx, {
      workspaceId,
      schedules: Array.from({ length: count }, (_, n) => ({
        id: prefix + n,
        kind: "report",
        recurrence: daily,
        ...fields,
      })),
    }),
  );

/** Gives each schedule whose id is like `ids` a finished run at each time. */
async function addRuns(
  ids: string,
  times: string[],
  { status = "succeeded", late = 1, detail = null as string | null, through = null as string | null } = {},
) {
  await db.pool.query(sql.unsafe`update tenure.schedules set created_at = '2030-01-01Z'`);
  await db.pool.query(sql.unsafe`
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status, attempts,
                             started_at, finished_at, error_detail, skipped_through)
    select workspace_id, tenure.run_id(key, tenure.ms(at), 0), id, kind, at, to_char(at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS'),
           time_zone, 'schedule', ${status}, 1, began, began, ${detail}, ${through}::timestamptz
    from tenure.schedules, unnest(${sql.array(times, "timestamptz")}) at, lateral (select at + ${late}::float8 * interval '1 s' as began) b
    where id like ${ids}`);
}

const hours = (count: number) => Array.from({ length: count }, (_, hour) => `2030-03-01T0${hour}:00Z`);
const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);

describe("the last day's outcomes", () => {
  test("are counted by the half hour of the occurrence, with lateness beyond the jitter", async () => {
    await Promise.all([createMany("a", 18), create("slow"), create("spread", { jitterSeconds: 600, kind: "billing" })]);
    await addRuns("a%", ["2030-03-01T09:29:59Z", "2030-02-28T12:29:59Z"], { late: 2 });
    await addRuns("slow", ["2030-03-01T09:00Z"], { status: "failed", late: 300 });
    await addRuns("spread", ["2030-03-01T09:00Z"], { status: "refused", late: 640 });
    await addRuns("slow", ["2030-02-28T12:30Z"], { status: "cancelled" });
    await addRuns("slow", ["2030-03-01T03:00Z"], { status: "skipped" });
    await asOperator.triggerSchedule({ workspaceId, scheduleId: "slow" });

    const { halfHours, estimated } = await operator.getOutcomes({});
    expect([estimated, halfHours.length]).toEqual([false, 48]);
    const busy = halfHours.filter((each) => each.succeeded + each.failed + each.cancelled + each.unfinished > 0);
    expect(busy.map((each) => minute(each.startTime))).toEqual([
      "2030-02-28T12:30",
      "2030-03-01T09:00",
      "2030-03-01T12:00",
    ]);
    expect(busy).toMatchObject([
      { cancelled: 1, succeeded: 0 },
      { succeeded: 18, failed: 1, refused: 1, lateness: { medianSeconds: 2, p95Seconds: 40 } },
      { unfinished: 1 },
    ]);
    expect(busy[2].lateness).toBeUndefined();
    const total = async (request: object) =>
      sum((await operator.getOutcomes(request)).halfHours.map((each) => each.succeeded + each.failed + each.refused));
    expect([
      await total({ kind: "billing" }),
      await total({ workspaceId }),
      await total({ workspaceId: "globex" }),
    ]).toEqual([1, 20, 0]);
  });

  test("past its budget it scales a sample up, and still finds the one failure", async () => {
    await Promise.all([createMany("a", 400), createMany("f", 20)]);
    await addRuns("a%", ["2030-03-01T11:00Z"]);
    await addRuns("f%", hours(10));
    await addRuns("a7", ["2030-03-01T10:00Z"], { status: "failed" });
    const totals = async (limits: object) => {
      const { halfHours, ...marks } = await readOutcomes(context, {}, { ...budget, ...limits });
      const [succeeded, failed] = [
        sum(halfHours.map((each) => each.succeeded)),
        sum(halfHours.map((each) => each.failed)),
      ];
      return { ...marks, succeeded, failed, atEleven: halfHours.at(-3)!.succeeded };
    };
    expect(await totals({})).toMatchObject({ estimated: false, succeeded: 600, failed: 1 });
    expect(await totals({ runs: 45 })).toMatchObject({
      estimated: true,
      failuresExact: true,
      succeeded: 600,
      failed: 1,
    });
    const sampled = await totals({ schedules: 105 });
    expect(sampled).toMatchObject({ estimated: true, failuresExact: true, failed: 1 });
    // At most 20 of the 105 are frequent, and each stands for four.
    expect(sampled.atEleven).toBeGreaterThanOrEqual(340);
    expect(sampled.atEleven).toBeLessThanOrEqual(420);
    expect(await totals({ runs: 45, failures: 0 })).toMatchObject({ estimated: true, failuresExact: false });
    expect((await totals({ pages: 10 })).estimated).toBe(true);
  });
});

describe("the forecast", () => {
  const at = (rrule: string, timeZone = "UTC") => ({ recurrence: { rrule, start: "2030-01-01T00:00:00", timeZone } });

  test("shows each zone's midnight, spread by jitter, and nothing that is paused", async () => {
    await Promise.all([
      createMany("utc", 30, at("FREQ=DAILY")),
      createMany("tokyo", 5, { ...at("FREQ=DAILY", "Asia/Tokyo"), kind: "billing" }),
      create("paused", { ...at("FREQ=DAILY"), paused: true }),
      create("later", at("FREQ=YEARLY")),
    ]);
    const busy = async () =>
      (await operator.getForecast({})).halfHours
        .filter(({ runs }) => Object.keys(runs).length > 0)
        .map(({ startTime, runs }) => [minute(startTime), runs] as const);
    expect(await busy()).toEqual([
      ["2030-03-01T15:00", { billing: 5 }],
      ["2030-03-02T00:00", { report: 30 }],
    ]);
    await db.pool.query(sql.unsafe`update tenure.schedules set jitter_seconds = 3600 where kind = 'report'`);
    const [, ...spread] = await busy();
    expect(spread.map(([time]) => time)).toEqual(["2030-03-02T00:00", "2030-03-02T00:30"]);
    expect(sum(spread.map(([, runs]) => runs.report))).toBe(30);
  });

  test.each([
    ["FREQ=MINUTELY", 1, {}, false, 30],
    ["FREQ=SECONDLY", 1, {}, true, 1800],
    ["FREQ=MINUTELY;INTERVAL=30", 40, { occurrences: 100 }, true, 40],
    ["FREQ=MINUTELY;INTERVAL=30", 40, { schedules: 10 }, true, 40],
  ])("counts %s for %i schedules within %j", async (rrule, count, limits, estimated, each) => {
    await createMany("s", count, at(rrule));
    const forecast = await readForecast(context, {}, { ...budget, ...limits });
    expect(forecast.estimated).toBe(estimated);
    expect(forecast.halfHours.slice(1, -1).map(({ runs }) => runs.report)).toEqual(Array(47).fill(each));
  });
});

test("workspaces are listed by prefix, a page at a time, and counted", async () => {
  await addWorkspace(db, "ac%", { status: "suspended" });
  await Promise.all([
    create("a"),
    create("b", { paused: true, kind: "billing" }),
    create("c", { workspaceId: "globex" }),
    create("d"),
  ]);
  await db.pool.query(sql.unsafe`update tenure.schedules set workspace_id = 'ac%' where id = 'd'`);
  const first = await operator.listWorkspaces({ pageSize: 2 });
  expect(first.entries).toMatchObject([
    { workspace: { id: "ac%", status: "suspended" }, schedules: 1, paused: 0 },
    { workspace: { id: "acme", standing: "active" }, schedules: 2, paused: 1 },
  ]);
  expect(await operator.listWorkspaces({ pageSize: 2, pageToken: first.nextPageToken })).toMatchObject({
    entries: [{ workspace: { id: "globex" } }],
    nextPageToken: "",
  });
  expect((await operator.listWorkspaces({ prefix: "ac%" })).entries).toHaveLength(1);
  expect((await operator.getWorkspace({ workspaceId })).kinds).toMatchObject([
    { kind: "billing", enabled: 0, paused: 1 },
    { kind: "report", enabled: 1, paused: 0 },
  ]);
});

test("a search by text takes it literally, and a cause leads to exactly its runs", async () => {
  await Promise.all([create("a", { displayName: "100% Close" }), create("b"), create("c")]);
  const named = async (text: string) =>
    (await operator.searchSchedules({ filter: { text } })).schedules.map(({ id }) => id);
  expect([await named("0% cLOSE"), await named("%"), await named("ACM")]).toEqual([["a"], ["a"], ["a", "b", "c"]]);
  await addRuns("a", hours(2), { status: "failed", detail: "Got 503 for req-17" });
  await addRuns("b", hours(1), { status: "failed", detail: "Got 503 for req-18" });
  await addRuns("c", hours(1), { status: "failed", detail: "Got 429 for req-19" });
  const { causes } = await operator.groupFailures({});
  for (const { text: cause, runs } of causes)
    expect((await operator.searchRuns({ filter: { cause } })).runs).toHaveLength(runs);
  expect(causes.map(({ runs }) => runs)).toEqual([3, 1]);
  expect((await operator.searchRuns({ filter: { text: "REQ-18" } })).runs).toMatchObject([
    { scheduleId: "b", timeZone: "UTC" },
  ]);
  const { batch } = await operator.retryRuns({ filter: { kind: "report", cause: causes[1].text } });
  expect(batch?.changed).toBe(1);
  expect((await operator.searchRuns({ filter: { statuses: [RunStatus.QUEUED] } })).runs).toMatchObject([
    { scheduleId: "c" },
  ]);
});

describe("one schedule", () => {
  const scope = { workspaceId, scheduleId: "s" };

  test("has its timeline and its days, also in a suspended workspace, and names the operator who edited it", async () => {
    await create("s", { recurrence: { ...daily, rrule: "FREQ=WEEKLY;BYDAY=MO,WE,SA" } });
    await addRuns("s", ["2030-02-23T09:00Z"], { status: "skipped", through: "2030-02-27T09:00Z" });
    await addRuns("s", ["2030-02-28T09:00Z"], { status: "failed" });
    await asOperator.updateSchedule({
      workspaceId,
      schedule: { id: "s", version: 1, displayName: "New" },
      updateMask: { paths: ["display_name"] },
    });
    await setWorkspace(db, workspaceId, { status: "suspended" });

    expect(await operator.describeSchedule(scope)).toMatchObject({
      description: expect.stringMatching(/^Every week on Monday, Wednesday and Saturday at 09:00/),
      workspace: { status: "suspended" },
      managed: false,
    });
    const timeline = await operator.getTimeline({ ...scope, pageSize: 1 });
    expect(timeline.comingTimes.slice(0, 2).map(minute)).toEqual(["2030-03-02T09:00", "2030-03-04T09:00"]);
    expect(timeline.changes[0]).toMatchObject({ action: ChangeAction.EDITED, actor: "platform" });
    expect(await operator.getTimeline({ ...scope, pageToken: timeline.nextPageToken })).toMatchObject({
      runs: [{ status: RunStatus.SKIPPED }],
      changes: [],
    });

    const midnights = ["02-25", "02-26", "02-27", "02-28", "03-01", "03-02", "03-03"].map((day) =>
      stamp(`2030-${day}`),
    );
    expect((await operator.countDays({ ...scope, midnights })).days).toMatchObject([
      { skipped: true },
      { skipped: false },
      { skipped: true },
      { skipped: false, failed: 1 },
      { coming: 0, changes: [ChangeAction.CREATED, ChangeAction.EDITED] },
      { coming: 1, changes: [] },
    ]);
    expect(await verdict(operator.countDays({ ...scope, midnights: midnights.toReversed() }))).toMatch(
      /^invalid_argument/,
    );
  });

  test("a backfill can be counted first, and then queues no more than that", async () => {
    await create("s");
    const range = { ...scope, startTime: stamp("2030-02-27") };
    const before = await storedRows(deployment);
    expect((await asOperator.backfillSchedule({ ...range, countOnly: true })).runs).toHaveLength(3);
    expect(await verdict(asOperator.backfillSchedule({ ...range, maxRuns: 2 }))).toBe("aborted count_changed");
    expect(await storedRows(deployment)).toEqual(before);
    expect((await asOperator.backfillSchedule({ ...range, maxRuns: 3 })).runs).toHaveLength(3);
    expect((await asOperator.backfillSchedule({ ...range, maxRuns: 3 })).runs).toHaveLength(0);
  });
});

test("dead letters are listed, redriven and dropped, each once, and none that came after the count", async () => {
  const add = (name: string) => streams.deadLetters.add("report", new TextEncoder().encode(name), name, name);
  for (const name of ["a", "b", "c"]) await add(name);
  const first = await operator.listDeadLetters({ pageSize: 2 });
  expect(first).toMatchObject({ total: 3, deadLetters: [{ cause: "a", bytes: 1 }, { cause: "b" }] });
  expect((await operator.listDeadLetters({ pageToken: first.nextPageToken })).deadLetters).toMatchObject([
    { cause: "c" },
  ]);
  await add("late");

  const one = { choice: { sequences: [first.deadLetters[1].sequence] } };
  expect(await verdict(operator.dropDeadLetters({ ...one, note: "x".repeat(1001) }))).toMatch(/^invalid_argument/);
  expect(await verdict(operator.dropDeadLetters({}))).toMatch(/^invalid_argument/);
  expect([(await operator.redriveDeadLetters(one)).changed, (await operator.redriveDeadLetters(one)).changed]).toEqual([
    1, 0,
  ]);
  const all = { choice: { throughSequence: first.lastSequence } };
  expect([(await operator.dropDeadLetters(all)).changed, (await operator.dropDeadLetters(all)).changed]).toEqual([
    2, 0,
  ]);
  expect((await operator.listDeadLetters({})).deadLetters).toMatchObject([{ cause: "late" }]);
  expect((await operator.listOperatorActions({ pageSize: 2 })).actions).toMatchObject([
    { action: "drop", matched: 2, actor: "platform" },
    { action: "redrive", matched: 1 },
  ]);
});
