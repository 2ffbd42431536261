import { expect, test } from "vitest";
import { setWorkspace } from "../support/database.ts";
import { until } from "../support/wait.ts";
import { button, card, choose, dialog, reach, scheduleView, see, typeIn } from "./page.ts";
import { barriersOf, loseNextAnswer, openSite } from "./site.ts";

const recurrence = { cron: "0 7 * * *" };
const rates: string[] = [];
const site = await openSite({
  digest: { handler() {}, everyWorkspace: { recurrence } },
  audit: { handler() {}, everyWorkspace: { recurrence, editable: false }, whileSuspended: "run" },
  rates: { handler: ({ trigger }) => void rates.push(trigger), global: { recurrence } },
});
const { db, library, visit } = site;
await site.setClock("2030-03-14T12:00:00Z");
await site.startScheduler();
await site.startWorker();
const stored = (scheduleId: string, workspaceId = "acme") => library.get(db.pool, { workspaceId, scheduleId });
await until(() =>
  Promise.all([stored("digest"), stored("audit", "globex"), stored("rates", "(global)")]).catch(() => false),
);

test("a changed default says what it has of its own, and is reset, also through a lost answer", async () => {
  const changes = { recurrence: { cron: "0 9 * * *" }, payload: { a: 1 } };
  await db.transaction((tx) => library.update(tx, { workspaceId: "acme", scheduleId: "digest", changes }));
  const page = await visit(scheduleView("acme", "digest"));
  await see(card(page, "Details"), "Has its own rule and payload.");
  await choose(button(page, "Reset"));
  await see(dialog(page), "Every day at 07:00");
  expect(await barriersOf(page)).toEqual([]);
  await loseNextAnswer(page, "ResetSchedule");
  await choose(button(dialog(page), "Reset"));
  await see(dialog(page), "did not answer");
  await choose(button(dialog(page), "Reset"));
  await see(card(page, "Details"), "Follows the config.");
  expect(await stored("digest")).toMatchObject({ recurrence, payload: {}, declared: { overridden: [] } });
  await dialog(page).waitFor({ state: "detached" });
  expect(await button(page, "Reset").count()).toBe(0);
});

test("a pause is locked unless that is unticked, and can be unlocked and locked", async () => {
  const page = await visit(scheduleView("acme", "digest"));
  async function act(verb: string, shown: string) {
    await choose(button(page.getByRole("main"), verb));
    await choose(button(dialog(page), verb));
    await see(page, shown);
    return (await stored("digest")).pauseLocked;
  }
  expect(await act("Pause", "Paused by hand, locked")).toBe(true);
  expect(await act("Unlock", "Pause unlocked")).toBe(false);
  expect(await act("Lock", "Pause locked")).toBe(true);
  expect(await act("Resume", "The schedule is resumed.")).toBe(false);

  await choose(button(page, "Pause"));
  await choose(dialog(page).getByRole("checkbox"), "Space");
  await choose(button(dialog(page), "Pause"));
  await button(page, "Lock").waitFor();
  expect(await stored("digest")).toMatchObject({ state: "paused", pauseLocked: false });
});

test("an operator edits what a workspace's people cannot", async () => {
  const page = await visit(scheduleView("acme", "audit"));
  await see(card(page, "Details"), "The workspace’s people cannot change it.");
  await choose(button(page, "Edit"));
  await typeIn(dialog(page).locator("tenure-schedule-editor textarea"), "0 8 * * *");
  await see(dialog(page), "Every day at 08:00");
  await choose(button(dialog(page), "Save"));
  await see(card(page, "Details"), "Has its own rule.");
});

test("a global schedule is listed, and can be run", async () => {
  const page = await visit("schedules?kind=rates");
  await see(page, "rates, as declared");
  await reach(page.getByRole("row").filter({ hasText: "(global)" }));
  await page.keyboard.press("Enter");
  await see(card(page, "Details"), "It is global");
  await choose(button(page, "Run now"));
  await choose(button(dialog(page), "Run now"));
  await until(() => rates.includes("manual"));
});

test("the overview leads to what waits on a suspension, and a kind that runs in one is not said to wait", async () => {
  await setWorkspace(db, "globex", { status: "suspended" });
  await site.setClock("2030-03-15T10:00:00Z");
  const page = await visit("");
  await see(card(page, "Kinds"), "Waits on suspensions");
  await choose(page.getByRole("link", { name: /1 schedule of digest overdue in 1 suspended workspace, by up to 3 h/ }));
  await see(page, "Its workspace is suspended");
  expect(await page.getByRole("row").filter({ hasText: "digest" }).count()).toBe(1);
  await reach(page.getByRole("row").filter({ hasText: "globex" }));
  await page.keyboard.press("Enter");
  await see(page, "What comes due meanwhile waits.");
  expect([await button(page, "Edit").count(), await button(page, "Run now").count()]).toEqual([1, 0]);

  const running = await visit(scheduleView("globex", "audit"));
  await button(running, "Run now").waitFor();
  expect(await running.getByText("suspended").count()).toBe(0);
});
