import { afterEach, expect, test } from "vitest";
import { choose, see, typeIn } from "../console/page.ts";
import { barriersOf } from "../console/site.ts";
import { until } from "../support/wait.ts";
import { type Editor, startSite } from "./site.ts";

const everyWorkspace = { recurrence: { rrule: "FREQ=DAILY;BYHOUR=7;BYMINUTE=0" } };
const site = await startSite(
  {},
  { digest: { everyWorkspace }, audit: { everyWorkspace: { ...everyWorkspace, editable: false } } },
);
const { service } = site.scheduler;
afterEach(() => expect(site.complaints.splice(0)).toEqual([]));
await until(async () => (await service.listSchedules({ workspaceId: "acme" })).schedules.length === 2);

const token = await site.userToken("ada", ["digest.read", "digest.manage", "audit.read", "audit.manage"]);
const scope = { workspaceId: "acme", scheduleId: "digest" };
const open = (id: string) => site.open({ attributes: { token, kind: undefined, "schedule-id": id } });
const resetButton = ({ element }: Editor) => element.getByRole("button", { name: "Reset to the default" });
const resets = ({ page, element }: Editor) =>
  Promise.all([
    element.evaluate((editor: any) => editor.resets),
    page.evaluate(() => new FormData(document.forms[0]).get("recurrence.resets")),
  ]);

async function repeatEvery(editor: Editor, days: string) {
  await typeIn(editor.element.locator("input[type=number]").first(), days);
  return editor.value();
}

test("it tells a default from a changed one, and offers the way back", async () => {
  let editor = await open("digest");
  await see(editor.element, "This is the default schedule.");
  const byDefault = await editor.value();
  const recurrence = await repeatEvery(editor, "2");
  await see(editor.element, "it no longer changes with the default");
  expect(await resetButton(editor).count()).toBe(0);
  const { version } = (await service.getSchedule(scope)).schedule!;
  await service.updateSchedule({
    ...scope,
    schedule: { version, recurrence },
    updateMask: { paths: ["recurrence"] },
    currentPeriod: 2,
  });

  editor = await open("digest");
  await see(editor.element, "has been changed from the default");
  expect([await resets(editor), await barriersOf(editor.page)]).toEqual([[false, null], []]);
  await choose(resetButton(editor));
  await see(editor.element, "Saving goes back to the default");
  expect([await editor.value(), await resets(editor)]).toEqual([byDefault, [true, "true"]]);
  expect(await editor.element.evaluate((element) => element.matches(":focus-within"))).toBe(true);

  await repeatEvery(editor, "1");
  await editor.element.locator("input[type=time]").first().press("ArrowUp");
  await editor.reaches("valid");
  expect(await resets(editor)).toEqual([false, null]);
  await choose(resetButton(editor));
  await editor.reaches("valid");
  await service.resetSchedule(scope);
  await editor.element.evaluate((element: any) => element.refresh());
  await see(editor.element, "This is the default schedule.");
  expect(await resets(editor)).toEqual([false, null]);
});

test("a default that is not editable is shown, with no control that works", async () => {
  const editor = await open("audit");
  await see(editor.element, "is set for you, and can’t be changed");
  expect((await editor.runs())[0]).toBe("2030-03-02T07:00");
  expect(await editor.element.locator(":is(input, select, textarea, button):enabled").count()).toBe(0);
});

test("it says that a pause is locked", async () => {
  await service.pauseSchedule({ ...scope, locked: true });
  await see((await open("digest")).element, "you can’t resume it");
});
