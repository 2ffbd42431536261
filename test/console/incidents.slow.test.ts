import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { RunStatus } from "../../sdk/client.ts";
import { Refusal, type Run, sql } from "../../sdk/index.ts";
import { Broker } from "../../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../../services/scheduler/queue/dead-letters.ts";
import { natsSettings } from "../../services/scheduler/queue/settings.ts";
import { afterFile } from "../support/cleanup.ts";
import { addWorkspace } from "../support/database.ts";
import { startProxy } from "../support/proxy.ts";
import { until } from "../support/wait.ts";
import { button, card, choose, dialog, see, typeIn } from "./page.ts";
import { barriersOf, loseNextAnswer, openSite } from "./site.ts";

class BankError extends Error {}
let isBankDown = true;
let requests = 0;
function pay({ workspaceId, payload }: Run<any>) {
  if (!isBankDown) return;
  const message = `Request ${7 ** ++requests} for ${workspaceId} ended after ${410 + requests} ms`;
  throw Object.assign(new BankError(message), { status: payload.status });
}

const once = { maxAttempts: 1, breaker: false };
const site = await openSite({
  billing: { ...once, delivery: "stream", handler: pay },
  payouts: { ...once, handler: pay },
  broken: { backoffSeconds: 3000, handler: () => Promise.reject(new TypeError("x is not a function")) },
  digest: { handler: () => Promise.reject(new Refusal("no_recipients", "Nobody is subscribed")) },
  looping: {
    async handler(run) {
      for (const _ of [1, 2]) await run.commit(async () => {});
    },
  },
});
const { db, library, visit } = site;
const database = await startProxy(site.env.TENURE_DATABASE_URL);
const { operator } = await site.startScheduler({ TENURE_DATABASE_URL: database.url });
await site.startWorker();
const broker = new Broker(natsSettings.parse(site.env));
afterFile("clients", () => broker.close());
const letters = new DeadLetters(broker);
for (const name of ["alder", "birch", "cedar"]) await addWorkspace(db, name);

/** Saves schedules that are due now, and waits for their first attempts to end. */
async function runNow(kind: string, workspaceIds: string[], id: string, payload = {}) {
  for (const workspaceId of workspaceIds)
    await db.transaction((tx) => library.create(tx, { workspaceId, id, kind, payload, onceAt: new Date() }));
  const busy = sql.unsafe`
    select from tenure.schedules where due_at is not null
    union all select from tenure.open_runs where phase <> 'waiting' or attempts = 0`;
  await until(async () => !(await db.pool.exists(busy)));
}

const link = (within: Page | ReturnType<typeof card>, name: string | RegExp) => within.getByRole("link", { name });
const entries = (page: Page) => page.getByRole("grid", { name: "Actions" }).getByRole("rowheader");

test("the overview calls nothing healthy that is refused, keeps throwing, or throws after its commit", async () => {
  const page = await visit("");
  await see(page, "Nothing needs attention.");
  await runNow("digest", ["alder", "birch"], "digest");
  await see(card(page, "Needs attention"), "2 runs refused in the last 24 hours");
  await runNow("broken", ["alder"], "first");
  await see(card(page, "Needs attention"), "1 run threw or timed out, and will be tried again");
  await see(page.getByRole("row", { name: "broken" }), "Some failures");

  await runNow("broken", ["birch"], "second");
  await runNow("broken", ["cedar"], "third");
  await runNow("looping", ["cedar"], "loop");
  await see(card(page, "Needs attention"), "broken is failing");
  await see(page.getByRole("row", { name: "looping" }), "Needs attention");
  await choose(link(card(page, "Needs attention"), "looping threw after its commit"));
  await see(page.getByRole("row", { name: "loop" }), "A run can be committed only once");
});

test("a retry shows samples of its causes, takes one cause alone, and is one entry of the log", async () => {
  await runNow("billing", ["alder", "birch", "cedar"], "rent", { status: 502 });
  await runNow("billing", ["alder"], "fees", { status: 401 });
  await runNow("payouts", ["birch"], "payout", { status: 403 });
  const page = await visit("runs");
  await see(card(page, "By cause"), "BankError (status=502): Request # for # ended after # ms");
  expect(await card(page, "By cause").getByRole("link").count()).toBe(3);

  await choose(link(card(page, "By cause"), "status=502"));
  await card(page, "By cause").waitFor({ state: "detached" });
  await choose(button(page, "Retry all that match"));
  for (const name of ["alder", "birch", "cedar"])
    await see(dialog(page), new RegExp(`502.*for ${name} ended after 41\\d ms`));
  expect(await barriersOf(page)).toEqual([]);
  isBankDown = false;
  await choose(button(dialog(page), "Retry 3 runs"));
  await see(dialog(page), "Retried 3 of 3 runs.");
  await choose(button(dialog(page), "Done"));
  const { runs } = await operator.searchRuns({ filter: { statuses: [RunStatus.FAILED] } });
  expect(runs.map(({ scheduleId }) => scheduleId).sort()).toEqual(["fees", "payout"]);

  // The rest are of two kinds, and so take two calls, of which the first is made twice.
  await choose(link(page.getByRole("navigation").first(), "Runs"));
  await card(page, "By cause").waitFor();
  await choose(button(page, "Retry all that match"));
  await see(dialog(page), "These runs did not all fail for the same cause.");
  await typeIn(page.getByLabel("Why?"), "new key");
  await loseNextAnswer(page, "RetryRuns");
  await page.keyboard.press("Enter");
  await see(dialog(page), "It is not known how many of the 2 runs were done.");
  expect(await dialog(page).innerText()).not.toContain("untouched");
  await choose(button(dialog(page), "Carry on"));
  await see(dialog(page), "Retried at least 1 of 2 runs.");
  await choose(button(dialog(page), "Done"));

  await choose(link(page, "Action log"));
  await see(page, "new key");
  expect(await entries(page).allInnerTexts()).toEqual([
    expect.stringMatching(/^Retried 2 runs\nbilling, payouts · failed\nalder \/ fees, birch \/ payout$/),
    expect.stringMatching(/^Retried 3 runs\n.*status=502.*\nalder \/ rent, birch \/ rent, cedar \/ rent$/),
  ]);
});

test("while the database is away no dead letter is dropped, and no screen claims to know what it does not", async () => {
  for (const cause of ["a", "b", "c", "d"]) await letters.add("billing", new Uint8Array([255]), cause, cause);
  const page = await visit("dead-letters");
  await choose(button(page, "Drop all"));
  await button(dialog(page), "Drop 4 dead letters").waitFor();
  database.refuse();
  await choose(button(dialog(page), "Drop 4 dead letters"));
  await see(dialog(page), "The scheduler cannot reach its database.");
  expect(await dialog(page).innerText()).not.toMatch(/untouched|Dropped 0/);
  expect(await letters.count()).toBe(4);

  database.restore();
  await choose(button(dialog(page), "Carry on"));
  await see(dialog(page), "Dropped 4 of 4 dead letters.");
  await choose(button(dialog(page), "Done"));
  await choose(link(page, "Action log"));
  await see(page, "Dropped 4 dead letters");
  expect(await letters.count()).toBe(0);
});

test("an edit of one schedule is in the action log, with what it changed", async () => {
  const recurrence = { rrule: "FREQ=YEARLY", start: "2100-01-01T00:00:00" };
  await db.transaction((tx) => library.create(tx, { workspaceId: "birch", id: "lease", kind: "billing", recurrence }));
  const page = await visit("schedule?workspace=birch&id=lease");
  await choose(button(page, "Edit"));
  await typeIn(dialog(page).getByLabel("Name", { exact: true }), "Lease");
  await page.keyboard.press("Enter");
  await dialog(page).waitFor({ state: "detached" });
  await choose(link(page, "Action log"));
  await see(entries(page).first(), "changed display name");
  expect(await barriersOf(page)).toEqual([]);
});
