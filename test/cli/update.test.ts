import { expect, test } from "vitest";
import { serveRpcs } from "../scheduler/api/support/api.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { commandRunner } from "./run-command.ts";

const config = { kinds: { billing: {} } };
const deployment = await prepareDeployment(config);
await deployment.setClock("2030-03-14T12:00:00Z");
const { url } = await serveRpcs(deployment, config);
const tenure = commandRunner({
  TENURE_SCHEDULER_URL: url,
  TENURE_TOKEN: await deployment.machineToken(),
  TENURE_WORKSPACE: "acme",
});
const stored = (scheduleId: string) => deployment.library.get(deployment.db.pool, { workspaceId: "acme", scheduleId });

test("an update changes what its options name, and nothing else", async () => {
  await tenure(
    'schedules create a --kind billing --name A --jitter 5m --payload {"plan":"pro"} --time-zone Asia/Tokyo --cron',
    "0 9 * * *",
  );
  const rest = { displayName: "A", jitterSeconds: 300, payload: { plan: "pro" } };
  expect(await tenure("schedules update a --note later --cron", "30 10 * * *")).toContain(
    "Every day at 10:30 (Asia/Tokyo)",
  );
  await tenure("schedules update a --time-zone Europe/Paris");
  expect(await stored("a")).toMatchObject({
    ...rest,
    version: 3,
    recurrence: { cron: "30 10 * * *", timeZone: "Europe/Paris" },
  });

  await tenure(
    "schedules update a --rule FREQ=DAILY;BYHOUR=8;BYMINUTE=0 --jitter 0s --missed-runs skip --owner ada --name",
    "",
  );
  expect(await stored("a")).toMatchObject({
    displayName: "",
    jitterSeconds: 0,
    missedRuns: "skip",
    owner: "ada",
    payload: { plan: "pro" },
    recurrence: { rrule: expect.stringContaining("BYHOUR=8"), timeZone: "Europe/Paris" },
  });
  await tenure("schedules update a --once-at 2031-01-01T00:00Z");
  expect(await stored("a")).toMatchObject({ recurrence: null, onceAt: new Date("2031-01-01T00:00:00Z") });
  await tenure("schedules update a --name Once");
  expect(await stored("a")).toMatchObject({ displayName: "Once", recurrence: null });
  await tenure("schedules update a --cron @daily");
  expect(await stored("a")).toMatchObject({ onceAt: null, recurrence: { cron: "@daily" } });
});

test("an update that would leave the month without a run says which option answers that", async () => {
  await tenure("schedules create b --kind billing --cron", "0 9 20 * *");
  expect(await tenure("schedules update b --cron", "0 9 1 1,4,7,10 *")).toMatch(
    /^tenure: .*--current-period run or skip/,
  );
  expect((await stored("b")).version).toBe(1);
  await tenure("schedules update b --current-period skip --cron", "0 9 1 1,4,7,10 *");
  expect((await stored("b")).version).toBe(2);
});

test("an update of nothing, or of an unknown schedule, says so", async () => {
  expect(await tenure("schedules update b --note why")).toContain("needs something to change");
  expect(await tenure("schedules update nope --name N")).toContain('has no schedule "nope"');
});
