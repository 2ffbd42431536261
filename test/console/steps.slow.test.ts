import { expect, test } from "vitest";
import { aborted } from "../scheduler/dispatch/support/scene.ts";
import { until } from "../support/wait.ts";
import { button, card, choose, dialog, see } from "./page.ts";
import { barriersOf, openSite } from "./site.ts";

const site = await openSite({
  close: {
    async handler(run) {
      await run.step("freeze", () => "a secret total");
      await run.loop<number>("post", async (_, page = 0) => (page < 3 ? page + 1 : aborted(run).then(() => null)));
    },
  },
});

test("a run's page shows its steps and how far a loop has come, and cancels it between pages", async () => {
  const scope = { workspaceId: "acme", scheduleId: "close" };
  const runs = async () => (await site.library.listRuns(site.db.pool, scope)).runs;
  await site.db.transaction((tx) =>
    site.library.create(tx, { workspaceId: "acme", id: "close", kind: "close", onceAt: new Date() }),
  );
  await Promise.all([site.startScheduler(), site.startWorker()]);
  const { id } = await until(async () => (await runs()).find(({ steps }) => steps[1]?.pages === 3));

  const page = await site.visit(`run?workspace=acme&id=${id}`);
  await see(card(page, "Steps"), "freeze");
  await see(card(page, "Steps"), "3 pages so far");
  expect(await page.content()).not.toContain("a secret total");
  expect(await barriersOf(page)).toEqual([]);

  await choose(button(page, "Cancel"));
  await choose(button(dialog(page), "Cancel 1 run"));
  await until(async () => (await runs())[0]?.status === "cancelled");
});
