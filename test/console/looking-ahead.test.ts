import { expect, test } from "vitest";
import { defineConfig, sql } from "../../sdk/index.ts";
import { resolveConfig } from "../../sdk/resolve-config.ts";
import { readAgenda } from "../../services/scheduler/operator/agenda.ts";
import { holdKind } from "../../services/scheduler/operator/kinds.ts";
import { describeSchedule } from "../../services/scheduler/operator/one-schedule.ts";
import { searchSchedules } from "../../services/scheduler/operator/search.ts";
import { readTimeline } from "../../services/scheduler/operator/timeline.ts";
import { listWorkspaces } from "../../services/scheduler/operator/workspaces.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { setFence } from "../../services/scheduler/runs/fence.ts";
import { addWorkspace, setWorkspace } from "../support/database.ts";

const config = defineConfig({
  kinds: { report: { minIntervalSeconds: 1 }, held: {}, down: {} },
  calendars: { bank: { holidays: [] } },
});
const deployment = await prepareDeployment(config);
const { db, library } = deployment;
const context = { ...resolveConfig(config), changesManaged: true, db };
await deployment.setClock("2030-03-01T12:10:00Z");

const rule = (rrule: string) => ({ recurrence: { rrule, start: "2030-01-01T09:00:00", timeZone: "UTC" } });
const tomorrow = { startTime: new Date("2030-03-02T00:00Z"), endTime: new Date("2030-03-02T23:59:59.999Z") };

async function create(workspaceId: string, schedules: Record<string, object>) {
  await addWorkspace(db, workspaceId);
  const list = Object.entries(schedules).map(([id, fields]) => ({
    id,
    kind: "report",
    ...rule("FREQ=DAILY"),
    ...fields,
  }));
  await db.transaction((tx) => library.batchCreate(tx, { workspaceId, schedules: list }));
}

test("an agenda has each schedule once, by its first time, over pages, and says where it was cut", async () => {
  await create("day", {
    b: {},
    a: {},
    dense: rule("FREQ=MINUTELY"),
    late: rule("FREQ=DAILY;BYHOUR=22,23"),
    friday: rule("FREQ=WEEKLY;BYDAY=FR;BYHOUR=20"),
    off: { paused: true },
  });
  const request = { workspaceId: "day", ...tomorrow, pageSize: 2 };
  const first = await readAgenda(context, request);
  const second = await readAgenda(context, { ...request, pageToken: first.nextPageToken });
  expect(
    [...first.entries, ...second.entries].map(({ scheduleId, runs, partial }) => [scheduleId, runs, partial]),
  ).toEqual([
    ["dense", 300, true],
    ["a", 1, false],
    ["b", 1, false],
    ["late", 2, false],
  ]);
  expect([first.total, first.partial, second.nextPageToken]).toEqual([4, false, ""]);
  expect((await readAgenda(context, request, 2)).partial).toBe(true);
  await expect(readAgenda(context, { workspaceId: "day" })).rejects.toThrow("start_time");

  const timeline = await readTimeline(context, { workspaceId: "day", scheduleId: "dense", ...tomorrow });
  expect([timeline.comingTimes.length, timeline.moreComing]).toEqual([300, true]);
});

test("every sort of obstacle is named, and only for the work that it stops", async () => {
  await create("stopped", { free: {}, held: { kind: "held" }, down: { kind: "down" }, old: {} });
  await create("leaving", { moved: {} });
  await holdKind(context, { kind: "held", actor: "ada", note: "prices" });
  await db.pool.query(sql.unsafe`insert into tenure.kinds (kind, opened_at) values ('down', tenure.now())`);
  await db.pool.query(sql.unsafe`update tenure.schedules set kind = 'retired' where id = 'old'`);
  await db.transaction((tx) => setFence(tx, "leaving", true));
  const causesOf = async (scheduleId: string) =>
    (
      await describeSchedule(context, { workspaceId: scheduleId === "moved" ? "leaving" : "stopped", scheduleId })
    ).obstacles.map(({ cause }) => cause);
  const causes = await Promise.all(["free", "held", "down", "old", "moved"].map(causesOf));
  expect(causes).toEqual([[], ["held"], ["outage"], ["undeclared"], ["moved"]]);
  await setWorkspace(db, "stopped", { status: "suspended" });
  expect(await causesOf("held")).toEqual(["suspended", "held"]);
  await setWorkspace(db, "stopped", { standing: "deleting" });
  expect(await causesOf("free")).toEqual(["deleting"]);
});

test("each edit of a rule is in English, as the whole rule was then, whichever part it changed", async () => {
  await create("edits", { s: {} });
  const scope = { workspaceId: "edits", scheduleId: "s" };
  for (const changes of [
    { recurrence: { rrule: "FREQ=DAILY", timeZone: "Europe/Paris" } },
    { displayName: "Renamed" },
    { recurrence: { cron: "30 8 * * *", calendar: "bank", roll: "skip" } },
    { onceAt: new Date("2031-01-01Z") },
  ])
    await db.transaction((tx) => library.update(tx, { ...scope, changes }));
  const paris = "Every day at 09:00 (Europe/Paris), from 1 January 2030";
  const cron = expect.stringMatching(/^Every day at 08:30 \(Europe\/Paris\), on business days only \(calendar bank\)/);
  expect((await readTimeline(context, scope)).ruleChanges).toEqual({
    2: { before: "Every day at 09:00 (UTC), from 1 January 2030", after: paris },
    4: { before: paris, after: cron },
    5: { before: cron, after: "" },
  });
});

test.each([
  ["RENT birch", ["a", "b"]],
  ['birch "office rent"', ["a"]],
  ["“rent office”", ["b"]],
  ["birch payroll", []],
  [" ", ["a", "b"]],
])("the search %j finds %j", async (text, ids) => {
  const workspaceId = `birch-${text.length}-${ids.length}`;
  await create(workspaceId, { a: { displayName: "Office rent" }, b: { displayName: "Rent office" }, c: {} });
  const { schedules } = await searchSchedules(context, { filter: { workspaceId, text } });
  expect(schedules.map(({ id }) => id)).toEqual(ids);
});

test("a search of workspaces goes on past the 2,000 that a page examines", async () => {
  await create("many", { s0: {} });
  await db.pool.query(sql.unsafe`
    insert into tenure.schedules overriding system value
    select (jsonb_populate_record(s, jsonb_build_object('key', 1000000 + n, 'workspace_id', 'w' || lpad(n::text, 4, '0') ||
                                                        case when n in (1, 2000, 2001, 4100) then '-Oak' else '' end))).*
    from tenure.schedules s, generate_series(1, 4100) n where s.workspace_id = 'many' and s.id = 's0'`);
  const pages = [];
  let pageToken = "";
  do {
    const page = await listWorkspaces(context, { prefix: "w", text: "oak", pageToken });
    pages.push(page.entries.map(({ workspace }) => workspace.id));
    pageToken = page.nextPageToken;
  } while (pageToken !== "");
  expect(pages).toEqual([["w0001-Oak", "w2000-Oak"], ["w2001-Oak"], ["w4100-Oak"]]);
});
