import type { Locator, Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { RunStatus } from "../../sdk/client.ts";
import { type Run, sql } from "../../sdk/index.ts";
import { Broker } from "../../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../../services/scheduler/queue/dead-letters.ts";
import { natsSettings } from "../../services/scheduler/queue/settings.ts";
import { afterFile } from "../support/cleanup.ts";
import { addWorkspace } from "../support/database.ts";
import { until } from "../support/wait.ts";
import { button, card, dialog, reach, scheduleView, see } from "./page.ts";
import { barriersOf, loseNextAnswer, openSite } from "./site.ts";

/** Every call of a handler, as `workspace schedule local-time`. */
const calls: string[] = [];
/** By workspace: the error that its runs end in. */
const errors = new Map<string, string>();
function handler({ workspaceId, scheduleId, localTime, payload }: Run<any>) {
  calls.push(`${workspaceId} ${scheduleId} ${localTime}`);
  if (errors.has(workspaceId)) throw new Error(payload.error ?? errors.get(workspaceId));
}
const callsIn = (workspaceId: string) => calls.filter((call) => call.startsWith(`${workspaceId} `));

const kind = { handler, maxAttempts: 1, breaker: false };
const site = await openSite({
  billing: kind,
  payouts: kind,
  flaky: { ...kind, maxAttempts: 2, backoffSeconds: 0 },
  fragile: { ...kind, pauseAfterFailures: 1 },
  aged: kind,
  unconsumed: {},
});
const { db, library, visit } = site;
await site.setClock("2030-03-14T12:00:00Z");
let scheduler = await site.startScheduler();
await site.startWorker();
const { operator, service } = scheduler;
const broker = new Broker(natsSettings.parse(site.env));
afterFile("clients", () => broker.close());
const addLetter = (cause: string) => new DeadLetters(broker).add("unconsumed", new Uint8Array([255]), cause, cause);

const midnight = { rrule: "FREQ=DAILY", start: "2030-03-01T00:00:00", timeZone: "Asia/Tokyo" };

async function create(workspaceId: string, schedules: Record<string, object>) {
  if (!(await db.pool.exists(sql.unsafe`select from platform.workspaces where id = ${workspaceId}`)))
    await addWorkspace(db, workspaceId);
  const list = Object.entries(schedules).map(([id, fields]) => ({
    id,
    kind: "billing",
    recurrence: midnight,
    ...fields,
  }));
  await db.transaction((tx) => library.batchCreate(tx, { workspaceId, schedules: list }));
}

const runsIn = async (workspaceId: string, ...statuses: RunStatus[]) =>
  (await operator.searchRuns({ filter: { workspaceId, statuses }, pageSize: 200 })).runs;
const settled = (workspaceId: string) =>
  until(
    async () => !(await db.pool.exists(sql.unsafe`select from tenure.open_runs where workspace_id = ${workspaceId}`)),
  );

/** Gives each schedule one failed run. */
async function fail(workspaceId: string, schedules: Record<string, object>, error = "The bank answered 503") {
  errors.set(workspaceId, error);
  await create(workspaceId, schedules);
  for (const scheduleId of Object.keys(schedules)) await service.triggerSchedule({ workspaceId, scheduleId });
  await settled(workspaceId);
}

const many = (count: number, fields: object = {}) =>
  Object.fromEntries(Array.from({ length: count }, (_, n) => [`s${n}`, fields]));
const tick = (within: Locator) => within.locator("label").first().click();

test("the overview says what needs attention first, shows the midnight spike, and holds and releases a kind", async () => {
  await create("spike", many(40, { kind: "payouts" }));
  await fail("spike", { broken: { recurrence: { ...midnight, rrule: "FREQ=YEARLY" } } });
  const page = await visit("");
  await see(card(page, "Needs attention"), "1 run failed in the last 24 hours");
  await see(card(page, "Last 24 hours"), "Failed or refused");
  await see(card(page, "Next 24 hours"), /^Peak, from 11:00 GMT-440$/);

  await button(page, "Hold payouts").click();
  // The second half of a double click, which happens to land on the answer.
  await button(dialog(page), "Hold").hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await page.getByLabel("Why?").fill("wrong prices");
  await button(dialog(page), "Hold").click();
  await see(card(page, "Needs attention"), /payouts has been held by ada since 14 Mar, 08:\d\d GMT-4: wrong prices/);
  expect(await card(page, "Kinds").getByRole("rowheader").first().innerText()).toBe("payouts");
  errors.delete("spike");
  await service.triggerSchedule({ workspaceId: "spike", scheduleId: "s0" });
  await page.getByRole("row", { name: "payouts" }).getByRole("gridcell", { name: "1", exact: true }).waitFor();
  expect(callsIn("spike")).toHaveLength(1);

  await button(page, "Release payouts").click();
  await button(dialog(page), "Release").click();
  await until(() => callsIn("spike").length === 2);
  await page.getByRole("link", { name: "Action log" }).click();
  await see(page, "Released payouts");
});

describe("runs", () => {
  test("a cause leads to its runs, and a retry takes exactly those that were counted, once, though an answer is lost", async () => {
    await fail("bank", { ...many(120), other: { payload: { error: "The card was declined" } } });
    const page = await visit("runs?workspace=bank");
    await card(page, "By cause")
      .getByRole("link", { name: /^120.*answered 503/ })
      .click();
    await page.reload();
    await button(page, "Retry all that match").click();
    await button(page, "Retry 120 runs").waitFor();
    await fail("bank", { late: {} });

    // The retried runs fail again at once, and so match the same search when the call is repeated.
    await loseNextAnswer(page, "RetryRuns");
    await button(page, "Retry 120 runs").dblclick();
    await see(dialog(page), "The scheduler did not answer.");
    await settled("bank");
    await button(page, "Carry on").click();
    await see(dialog(page), "None was done twice.");
    await settled("bank");
    const attempts = Object.groupBy(await runsIn("bank"), ({ attempts }) => attempts);
    expect(attempts[1]?.map(({ scheduleId }) => scheduleId).sort()).toEqual(["late", "other"]);
    expect([attempts[2]?.length, callsIn("bank").length]).toEqual([120, 242]);
  });

  test("a search finds a run, whose page has each attempt's error, all by keyboard", async () => {
    await fail("keys", {
      first: { kind: "flaky" },
      second: { kind: "flaky", payload: { error: "No route to the vault" } },
    });
    errors.delete("keys");
    const page = await visit("runs");
    await page.getByRole("grid").waitFor();
    await page.keyboard.press("/");
    await page.keyboard.type(" VAULT");
    await see(page, /^1 run$/);
    await reach(page.getByRole("grid"));
    await page.keyboard.press("Enter");
    await see(page, "Attempt 2");
    expect(await card(page, "Attempts").getByText("No route to the vault").count()).toBe(2);
    await reach(button(page, "Retry"));
    await page.keyboard.press("Enter");
    await reach(button(page, "Retry 1 run"));
    await page.keyboard.press("Enter");
    await see(dialog(page), "Retried 1 of 1 run.");
    await page.keyboard.press("Enter");
    await dialog(page).waitFor({ state: "detached" });
    await see(card(page, "Attempts"), "Succeeded");
  });

  test("a cancel takes the selection, or what was counted, and nothing that was queued since", async () => {
    await create("queue", many(4, { kind: "unconsumed" }));
    const queue = (scheduleId: string) => service.triggerSchedule({ workspaceId: "queue", scheduleId });
    const cancelled = async () =>
      (await runsIn("queue", RunStatus.CANCELLED)).map(({ scheduleId }) => scheduleId).sort();
    for (const id of ["s0", "s1", "s2"]) await queue(id);
    const page = await visit("runs?status=unfinished&workspace=queue");
    await tick(page.getByRole("row", { name: "s1" }));
    await button(page, "Cancel selected").click();
    await button(page, "Cancel 1 run").click();
    await button(page, "Done").click();
    expect(await cancelled()).toEqual(["s1"]);

    await button(page, "Cancel all that match").click();
    await button(page, "Cancel 2 runs").waitFor();
    await queue("s3");
    await button(page, "Cancel 2 runs").click();
    await see(dialog(page), "Cancelled 2 of 2 runs.");
    expect(await cancelled()).toEqual(["s0", "s1", "s2"]);
  });
});

test("schedules are found across workspaces, resumed with catch-up, and shown on their workspace's page", async () => {
  const overdue = { kind: "fragile", displayName: "Nightly Close", lastRunTime: new Date("2030-03-10T16:00Z") };
  for (const id of ["north", "south"]) {
    errors.set(id, "The bank answered 503");
    await create(id, { close: overdue, other: { displayName: "Nightly Close", paused: true } });
    await until(
      async () => (await service.getSchedule({ workspaceId: id, scheduleId: "close" })).schedule?.pauseReason,
    );
    await settled(id);
    errors.delete(id);
  }
  const page = await visit("schedules?state=paused");
  await page.getByRole("searchbox").fill("nightly close");
  await see(page, /^4 schedules$/);
  await button(page, "Resume all that match").click();
  await dialog(page).getByText("Catch up").click();
  await button(page, "Resume 2 schedules").click();
  await button(page, "Done").click();
  await see(page, /^2 schedules$/);
  await settled("north");
  expect(callsIn("north").map((call) => call.slice(-11, -9))).toEqual(["12", "12", "13", "14"]);

  await page.getByRole("link", { name: "Workspaces" }).click();
  await page.getByRole("searchbox").fill("nor");
  await page.getByRole("link", { name: "north" }).click();
  await see(page, "2 schedules of 2 kinds · 1 paused");
  await see(card(page, "Last 24 hours"), /^Succeeded1$/);
  await see(page, "Every day at 00:00 (Asia/Tokyo)");
});

describe("one schedule", () => {
  test("is paused, resumed, run and backfilled, each once, and its timeline and calendar tell of it", async () => {
    await create("one", { s: {} });
    await db.pool.query(
      sql.unsafe`update tenure.schedules set created_at = '2030-03-11T00:00Z' where workspace_id = 'one'`,
    );
    const page = await visit(scheduleView("one", "s"));
    const timeline = card(page, "Timeline");
    await see(page, "Every day at 00:00 (Asia/Tokyo), from 1 March 2030");
    await see(timeline, "15 Mar, 00:00 GMT+9");
    for (const verb of ["Pause", "Resume"]) {
      await button(page, verb).click();
      await page.getByLabel("Why?").fill(`${verb} for the audit`);
      await button(dialog(page), verb).dblclick();
      await see(timeline, verb === "Pause" ? "Paused and locked by ada" : "Resumed by ada");
      await see(timeline, `${verb} for the audit`);
    }

    await button(page, "Run now").click();
    await loseNextAnswer(page, "TriggerSchedule");
    await button(dialog(page), "Run now").click();
    await see(dialog(page), "It is safe to try again");
    await button(dialog(page), "Run now").dblclick();
    await see(timeline, "run by hand · for operator");
    await settled("one");
    expect(callsIn("one")).toHaveLength(1);

    await button(page, "Backfill").click();
    await see(dialog(page), "12 Mar, 00:00 GMT+9");
    expect(await runsIn("one")).toHaveLength(1);
    await loseNextAnswer(page, "BackfillSchedule");
    await button(page, "Queue 3 runs").click();
    await see(dialog(page), "It is safe to try again");
    await button(page, "Queue 3 runs").click();
    await see(page, "Those runs are already queued.");
    await settled("one");
    expect(callsIn("one").slice(1)).toEqual([12, 13, 14].map((day) => `one s 2030-03-${day}T00:00:00`));

    await page.getByTitle("2 succeeded, paused, created, resumed").waitFor();
    await button(page, /13 March 2030/).click();
    await page.reload();
    await see(timeline, "Succeeded");
    expect(await timeline.getByRole("listitem").allInnerTexts()).toEqual([
      expect.stringContaining("13 Mar, 00:00 GMT+9"),
    ]);
  });

  test("has its times in its own zone, the viewer's or UTC", async () => {
    await create("zones", { s: {} });
    const page = await visit(scheduleView("zones", "s"));
    for (const [choice, time] of [
      ["My zone", "14 Mar, 11:00 GMT-4"],
      ["UTC", "14 Mar, 15:00 UTC"],
      ["Each schedule", "15 Mar, 00:00 GMT+9"],
    ]) {
      await button(page, /^Times are in/).click();
      await page.getByRole("menuitemradio", { name: choice }).click();
      await page.reload();
      await see(card(page, "Timeline"), time);
    }
  });
});

/** Waits until a field's own words are these. */
const says = (field: Locator, words: string | RegExp) => see(field.locator(".."), words);
const scopeOf = async (page: Page) => (await dialog(page).locator("dl").innerText()).replaceAll("\n", " ");

describe("a moment", () => {
  const onceAt = new Date("2031-01-25T17:00:30Z");
  async function editOneOff(workspaceId: string, fields: object = {}) {
    await create(workspaceId, { s: { recurrence: undefined, onceAt, ...fields } });
    const page = await visit(scheduleView(workspaceId, "s"), "tenure.operator", { locale: "en-US" });
    await button(page, /^Times are in/).click();
    await page.getByRole("menuitemradio", { name: "My zone" }).click();
    await button(page, "Edit").click();
    const stored = async () =>
      Number((await service.getSchedule({ workspaceId, scheduleId: "s" })).schedule?.onceAt?.seconds);
    return { page, field: page.getByLabel("Runs once, at"), stored: async () => new Date((await stored()) * 1000) };
  }

  test("of a one-off is typed in the browser's order, said in words, and saved only when it is whole", async () => {
    const { page, field, stored } = await editOneOff("once");
    await says(field, /^Saturday,? 25 January 2031 at 12:00:30 GMT-5 \(America\/New_York\)$/);
    await page.getByLabel("Name", { exact: true }).fill("Renamed");
    for (const key of ["Tab", "ArrowRight", "Backspace", "Backspace", "Enter"]) await page.keyboard.press(key);
    await says(field, "This date is incomplete");
    expect(await button(page, "Save").isDisabled()).toBe(true);
    await page.keyboard.press("ArrowLeft");
    await page.keyboard.type("0231");
    await says(field, "does not exist");
    for (const [text, words] of [
      ["2031-03-09T02:30", "The clocks skip this time in America/New_York."],
      ["1969-01-01T00:00", "Give a year from 1970"],
      ["", "Give a date and a time."],
    ]) {
      await field.fill(text);
      await says(field, words);
      expect(await button(page, "Save").isDisabled()).toBe(true);
    }
    expect(await stored()).toEqual(onceAt);

    await field.fill("2031-01-25T12:00");
    await page.getByLabel("Name", { exact: true }).press("Tab");
    await page.keyboard.type("0203");
    await says(field, "3 February 2031 at 12:00 GMT-5");
    await button(page, "Save").click();
    await see(page, "The schedule is saved.");
    expect(await stored()).toEqual(new Date("2031-02-03T17:00Z"));
  });

  test("that has passed warns that the one-off will run, or wait for the resume", async () => {
    const { page, field } = await editOneOff("past");
    await field.fill("2030-03-13T09:00");
    await see(dialog(page), "saving makes the run due at once");
    expect(callsIn("past")).toEqual([]);
    await button(page, "Save and run now").click();
    await until(() => callsIn("past").length === 1);

    const paused = await editOneOff("past-paused", { paused: true });
    await paused.field.fill("2030-03-13T09:00");
    await see(dialog(paused.page), "the run waits for the resume");
    expect(await button(paused.page, "Save").isEnabled()).toBe(true);
  });

  test("that is half typed is not taken for none by the resume of an import, which owes what follows it", async () => {
    await create("import", { s: { paused: "imported" } });
    const page = await visit(scheduleView("import", "s"));
    await button(page, "Resume").click();
    const [field, resume] = [page.getByLabel("When the old one last ran"), button(dialog(page), "Resume")];
    expect(await resume.isDisabled()).toBe(true);
    await dialog(page).getByText("replaces is off").click();
    await expect.poll(() => resume.isEnabled()).toBe(true);
    await field.press("3");
    await says(field, "This date is incomplete");
    expect(await resume.isDisabled()).toBe(true);

    await field.fill("2030-04-01T00:00");
    await see(dialog(page), /^The old one’s last run is in the future; it is now 14 Mar, 21:\d\d GMT\+9/);
    await field.fill("2030-03-12T00:00");
    await says(field, "12 March 2030 at 00:00 GMT+9 (Asia/Tokyo)");
    await resume.click();
    await until(() => callsIn("import").length === 2);
    expect(callsIn("import")).toEqual([13, 14].map((day) => `import s 2030-03-${day}T00:00:00`));
  });

  test("that is half erased, or a change of timing, takes a backfill's list away", async () => {
    await create("refill", { s: {} });
    const page = await visit(scheduleView("refill", "s"));
    await button(page, "Backfill").click();
    const from = page.getByLabel("From", { exact: true });
    await from.fill("2030-03-12T00:00");
    await button(page, "Queue 3 runs").waitFor();
    await from.press("Backspace");
    await says(from, "This date is incomplete");
    expect(await button(page, "Queue").isDisabled()).toBe(true);
    await from.fill("2030-03-12T00:00");
    await page.getByLabel("Through").fill("2030-03-11T00:00");
    await see(dialog(page), "“Through” is before “From”.");
    await page.getByLabel("Through").fill("2030-03-14T12:00");
    await button(page, "Queue 3 runs").waitFor();

    const retime = (hour: number) => {
      const changes = { recurrence: { rrule: `FREQ=DAILY;BYHOUR=${hour}` } };
      return db.transaction((tx) => library.update(tx, { workspaceId: "refill", scheduleId: "s", changes }));
    };
    await retime(5);
    await see(dialog(page), /^Its timing was changed at 14 Mar, .*. Begin there, or reach back.$/);
    expect(await button(page, "Queue").isDisabled()).toBe(true);
    await dialog(page).getByText("Reach back before").click();
    await see(dialog(page), "12 Mar, 05:00 GMT+9");
    // The timing changes again, and the page does not hear of it before the press.
    const pressed = Promise.withResolvers<void>();
    await page.route("**/DescribeSchedule", (route) => pressed.promise.then(() => route.continue()));
    await retime(6);
    await button(page, "Queue 3 runs").click();
    pressed.resolve();
    await see(dialog(page), "has changed since the count, so nothing was queued");
    await button(page, "Queue").waitFor();
    expect(await runsIn("refill")).toEqual([]);
  });
});

describe("a filter", () => {
  test("that has just been typed is what an action takes, and its dialog names it", async () => {
    await fail("typed", { apple: {}, pear: {}, plum: {} });
    for (const [view, verb, title, scope] of [
      ["runs?", "Retry", "Retry 1 run", "Status Failed"],
      ["schedules?state=enabled&", "Pause", "Pause 1 schedule", "State Enabled"],
    ]) {
      const page = await visit(`${view}workspace=typed`);
      const action = button(page, `${verb} all that match`);
      await action.waitFor();
      // The search's own wait never ends.
      await page.evaluate(`{ const set = setTimeout; window.setTimeout = (f, ms) => (ms === 200 ? 0 : set(f, ms)); }`);
      await page.getByRole("searchbox").fill("pear");
      await action.click();
      await button(page, title).waitFor();
      expect(await scopeOf(page)).toBe(`${scope} Search “pear” Kind Any Workspace typed`);
      expect(new URL(page.url()).searchParams.get("q")).toBe("pear");
    }
  });

  test("of a length of time is applied, and the overview's counts lead to the runs that they counted", async () => {
    await fail("aged", many(3, { kind: "aged" }));
    await db.pool.query(sql.unsafe`
      update tenure.runs set finished_at = finished_at - case schedule_id when 's1' then interval '3h' else interval '25h' end
      where workspace_id = 'aged' and schedule_id <> 's0'`);
    const page = await visit("runs?kind=aged&since=2h");
    await button(page, "Retry all that match").click();
    await button(page, "Retry 1 run").waitFor();
    expect(await scopeOf(page)).toMatch(/Kind aged Workspace Any Since 14 Mar, 06:\d\d GMT-4$/);
    for (const name of ["2", /^2 runs failed in the last 24 hours/]) {
      await page.goto(`${site.origin}/console/?kind=aged`);
      await page.getByRole("link", { name, exact: true }).click();
      await see(page.getByRole("status"), /^2 runs$/);
    }
  });

  test("that is not understood is refused by name, with no list and no action", async () => {
    await fail("bogus", { s: {} });
    const page = await visit("");
    await page.locator("h1").waitFor();
    for (const [view, filter] of [
      ["schedules?state=paused&", "reason=bogus"],
      ["schedules?state=enabled&", "reason=user"],
      ["schedules?", "state=bogus"],
      ...["since=2", "since=2030-02-31T00:00Z", "trigger=bogus", "status=bogus", "kind=", "until=2h"].map((each) => [
        "runs?",
        each,
      ]),
    ]) {
      await page.goto(`${site.origin}/console/${view}workspace=bogus&${filter}`);
      await see(page.getByRole("alert"), `The filter ${filter} is not understood.`);
      expect(await page.locator("main").locator("button, table").count()).toBe(0);
    }
    await page.getByRole("link", { name: "Remove this filter" }).click();
    await see(page, /^1 run$/);
  });
});

test("going back closes a dialog, and stops its job", async () => {
  await fail("back", { first: {}, second: { kind: "payouts" } });
  errors.delete("back");
  const page = await visit("runs?workspace=back&status=refused");
  await page.getByRole("link", { name: "Failed", exact: true }).click();
  await tick(page.getByRole("grid"));
  await button(page, "Retry selected").click();
  expect(await scopeOf(page)).toBe("Among The 2 runs that you selected");
  const [asked, left] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  await button(page, "Retry 2 runs").waitFor();
  await page.route("**/RetryRuns", async (route) => {
    asked.resolve();
    await left.promise;
    await route.continue();
  });
  await button(page, "Retry 2 runs").click();
  await asked.promise;
  await page.goBack();
  await dialog(page).waitFor({ state: "detached" });
  left.resolve();
  await see(page, "Retried 1 of 2 runs. It has stopped, and the rest is untouched.");
  expect(await runsIn("back", RunStatus.FAILED)).toHaveLength(1);
});

test("a release leaves a hold that is newer than the one that it showed", async () => {
  const kind = "aged";
  await operator.holdKind({ kind, note: "first" });
  const page = await visit("");
  await button(page, "Release aged").click();
  await operator.releaseKind({ kind });
  await operator.holdKind({ kind, note: "second" });
  await button(dialog(page), "Release").click();
  await see(dialog(page), "has changed since you opened this, so it was not released");
  const hold = async () => (await operator.listKinds({})).kinds.find((each) => each.kind === kind)?.hold;
  expect((await hold())?.note).toBe("second");
  await button(dialog(page), "Close").click();
  await see(card(page, "Needs attention"), ": second");
  await button(page, "Release aged").click();
  await button(dialog(page), "Release").click();
  await see(page, "aged is released.");
  expect(await hold()).toBeUndefined();
});

describe("after a lost answer", () => {
  test("Run now makes no second run, though its dialog is closed and the page reloaded", async () => {
    await create("again", { s: {} });
    const page = await visit(scheduleView("again", "s"));
    const run = async (said: string) => {
      await button(page, "Run now").click();
      await button(dialog(page), "Run now").click();
      await see(page, said);
    };
    for (const leave of [() => button(dialog(page), "Close").click(), () => page.reload()]) {
      await loseNextAnswer(page, "TriggerSchedule");
      await run("nothing will be done twice");
      await leave();
    }
    await run("That request has one run, for 14 Mar, 21:");
    await settled("again");
    expect(callsIn("again")).toHaveLength(1);
    await run("One run is queued.");
    await until(() => callsIn("again").length === 2);
  });

  test("a second Save says whether the first was stored", async () => {
    await create("resave", { s: {} });
    const scope = { workspaceId: "resave", scheduleId: "s" };
    const page = await visit(scheduleView("resave", "s"));
    const name = page.getByLabel("Name", { exact: true });
    const saveUnanswered = async (text: string) => {
      await name.fill(text);
      await button(page, "Save").click();
      await see(dialog(page), "did not answer");
    };
    await button(page, "Edit").click();
    await loseNextAnswer(page, "UpdateSchedule");
    await saveUnanswered("First");
    await button(page, "Save").click();
    await see(page, "The schedule is saved.");
    await page.locator("h1", { hasText: "First" }).waitFor();

    await button(page, "Edit").click();
    await loseNextAnswer(page, "UpdateSchedule");
    await saveUnanswered("Second");
    await name.fill("Third");
    await button(page, "Save").click();
    await see(dialog(page), /^Edited by adaname First Second$/);
    expect((await service.getSchedule(scope)).schedule).toMatchObject({ displayName: "Second", version: 3 });

    await page.route("**/UpdateSchedule", (route) => route.abort(), { times: 1 });
    await saveUnanswered("Never sent");
    await db.transaction((tx) => library.update(tx, { ...scope, changes: { displayName: "Theirs" } }));
    await button(page, "Save").click();
    await see(dialog(page), "Yours then replaces that name.");
  });
});

test("a run of several attempts is given no duration, which would include the waits", async () => {
  await fail("took", { s: {} });
  errors.delete("took");
  await operator.retryRuns({ filter: { workspaceId: "took" } });
  await service.triggerSchedule({ workspaceId: "took", scheduleId: "s" });
  await until(async () => (await runsIn("took", RunStatus.SUCCEEDED)).length === 2);
  const page = await visit(scheduleView("took", "s"));
  await see(card(page, "Timeline"), /2 attempts$/);
  await see(card(page, "Timeline"), /^run by hand.* · [\d.]+ m?s$/);
});

test("dead letters are redriven and dropped, and one that came after the count stays", async () => {
  const page = await visit("dead-letters");
  await see(page, "No dead letters");
  for (const cause of ["first", "second", "third"]) await addLetter(cause);
  await tick(page.getByRole("row").filter({ hasText: "second" }));
  await button(page, "Redrive selected").click();
  await button(page, "Redrive 1 dead letter").dblclick();
  await see(dialog(page), "Redrove 1 of 1");
  await button(page, "Done").click();
  await button(page, "Drop all").click();
  await button(page, "Drop 2 dead letters").waitFor();
  await addLetter("late");
  await button(page, "Drop 2 dead letters").click();
  await see(dialog(page), "Dropped 2 of 2");
  expect((await operator.listDeadLetters({})).deadLetters.map(({ cause }) => cause)).toEqual(["late"]);
});

describe("signing in", () => {
  async function signInAs(login: string) {
    const page = await visit("schedules?state=ended", null);
    await button(page, "Continue with 127.0.0.1").click();
    await page.locator("[name=login]").fill(login);
    await page.locator("[name=password]").fill("any");
    await button(page, "Sign-in").click();
    await button(page, "Continue").click();
    return page;
  }

  test("somebody whom the config does not map is told so, and so is an answer that nobody asked for", async () => {
    await see(await signInAs("marketing"), "This account is not among the operators of the config.");
    await see(await visit("?code=stolen&state=theirs", null), "That sign-in was not started in this tab.");
  });

  test("a pasted token must be an operator's, and its end leads back to the same view", async () => {
    const page = await visit("dead-letters", null);
    const paste = async (text: string) => {
      await page.getByLabel("Operator token").fill(text);
      await page.keyboard.press("Enter");
    };
    await paste("hunter2");
    await see(page, "That is not a token.");
    await paste(await site.userToken("bob", ["tenure.operator"]));
    await see(page, "needs a machine token with the scope tenure.operator.read or tenure.operator");
    await paste(` "Bearer ${await site.tokenFor("tenure.operator")}" `);
    await page.getByRole("heading", { name: "Dead letters" }).waitFor();
    await page.evaluate(
      (token) => (localStorage["tenure.session"] = JSON.stringify({ token })),
      await site.tokenFor("tenure.operator", -1),
    );
    await page.reload();
    await see(page, "Your session has ended.");
    expect(page.url()).toBe(`${site.origin}/console/dead-letters`);
  });

  test("a viewer is shown no action", async () => {
    await fail("viewer", { s: {} });
    await addLetter("for the viewer");
    const page = await signInAs("support");
    await see(page, "Read-only");
    const [run] = await runsIn("viewer");
    const views = [
      "",
      "runs",
      "schedules?state=enabled&kind=billing",
      scheduleView("viewer", "s"),
      `run?workspace=viewer&id=${run.id}`,
      "dead-letters",
    ];
    const action = /^(Hold|Release|Retry|Cancel|Pause|Resume|Run now|Backfill|Edit|Redrive|Drop)/;
    const acting = await visit("");
    for (const view of views) {
      for (const each of [page, acting]) await each.goto(`${site.origin}/console/${view}`);
      await button(acting, action).first().waitFor();
      await page.locator("tbody tr, .facts").first().waitFor();
      expect([await button(page, action).count(), await page.getByRole("checkbox").count()], view).toEqual([0, 0]);
    }
  });
});

test("when the scheduler goes away the page keeps what it has, says so, and catches up when it is back", async () => {
  await create("away", { before: {} });
  const page = await visit("schedules?workspace=away");
  await see(page, "before");
  await scheduler.stop();
  await see(page.getByRole("alert"), /The scheduler did not answer. This page is as of 14 Mar, 08:\d\d:\d\d GMT-4/);
  await see(page, "before");
  await page.getByRole("link", { name: "Enabled" }).click();
  await see(page, "This could not be loaded");
  await create("away", { meanwhile: {} });
  scheduler = await site.startScheduler();
  await see(page, "meanwhile");
  await page.getByRole("alert").waitFor({ state: "detached" });
});

const markup = `<img src=x onerror=alert(1)>"'&amp;`;

test.each([
  ["..", "../%2e%2e/?a=1&id=2#%25"],
  [markup, `\u202E${"w".repeat(120)}`],
  ["__proto__", "constructor"],
])("the workspace %j and its schedule are shown as text, and every link to them works", async (workspace, id) => {
  await fail(
    workspace,
    { [id]: { displayName: `</title><script>alert(2)</script>`, payload: { [markup]: markup } } },
    markup,
  );
  const page = await visit(`runs?${new URLSearchParams({ workspace })}`, "tenure.operator", {
    viewport: { width: 390, height: 800 },
  });
  const check = async (title: string) => {
    await expect.poll(() => page.locator("h1").textContent()).toBe(title);
    await page.reload();
    await expect.poll(() => page.locator("h1").textContent()).toBe(title);
    await page.locator(".skeleton").first().waitFor({ state: "detached" });
    expect(await page.locator("main img, main script").count()).toBe(0);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);
  };
  await card(page, "By cause").getByRole("link").click();
  await check("Runs");
  await page.getByRole("rowheader").getByRole("link").click();
  await check(id);
  await see(card(page, "Attempts"), markup);
  await page.getByRole("link", { name: "Open the schedule" }).click();
  await check("</title><script>alert(2)</script>");
  await page.locator(".trail a").last().click();
  await check(workspace);
});

test("the files have a strict policy, and nothing else is served", async () => {
  const get = (path: string) => fetch(site.origin + path, { redirect: "manual" });
  const page = await get("/console/schedule?id=a.b");
  expect(page.headers.get("content-security-policy")).toMatch(
    /^default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';.* frame-ancestors 'none'/,
  );
  expect(page.headers.get("cache-control")).toBe("no-cache");
  const script = await get(/src="([^"]+)"/.exec(await page.text())![1]);
  expect([script.headers.get("content-encoding"), script.headers.get("cache-control")]).toEqual([
    "gzip",
    expect.stringContaining("immutable"),
  ]);
  const browser = await visit("", null);
  const unwatched = await browser.context().newPage();
  await unwatched.goto(browser.url());
  await expect(unwatched.evaluate(() => (document.body.innerHTML = "<b>"))).rejects.toThrow("TrustedHTML");
  expect((await get("/console")).headers.get("location")).toBe("/console/");
  for (const path of ["/console/assets/old.js", "/console/..%2F..%2F..%2Fpackage.json"])
    expect((await get(path)).status).toBe(404);
});

test.each([
  ["light", 1280],
  ["dark", 390],
] as const)("axe finds nothing serious on any screen, in the %s theme at %i pixels", async (colorScheme, width) => {
  const workspace = `axe-${colorScheme}`;
  await fail(workspace, { s: { kind: "flaky" }, paused: { paused: true } });
  await addLetter(workspace);
  await operator.holdKind({ kind: "unconsumed" });
  const [run] = await runsIn(workspace);
  const page = await visit("", "tenure.operator", { colorScheme, viewport: { width, height: 900 } });
  const screens: [view: string, ...buttons: string[]][] = [
    [""],
    [`runs?workspace=${workspace}`, "Retry all that match"],
    [`run?workspace=${workspace}&id=${run.id}`],
    [`schedules?q=${workspace}`],
    [scheduleView(workspace, "paused"), "Resume", "Backfill", "Edit"],
    ["workspaces"],
    [`workspace?id=${workspace}`],
    ["workspace?id=none"],
    ["dead-letters"],
    ["actions"],
  ];
  const check = async (name: string) => {
    await page.locator("h1").waitFor();
    await page.locator(".skeleton").first().waitFor({ state: "detached" });
    expect.soft(await barriersOf(page), name).toEqual([]);
  };
  await page.locator("h1").waitFor();
  for (const [view, ...buttons] of screens) {
    await page.goto(`${site.origin}/console/${view}`);
    await check(view);
    for (const name of buttons) {
      await button(page, name).click();
      if (name === "Edit") await see(dialog(page), "Every day at 00:00");
      await check(name);
      await page.keyboard.press("Escape");
    }
  }
  await page.evaluate(() => localStorage.clear());
  await page.reload();
  await check("sign-in");
  await page.getByText("Operator token").evaluate((label) => (label.style.color = "light-dark(#eee, #222)"));
  expect(await barriersOf(page)).toEqual([expect.stringMatching(/^color-contrast/)]);
});
