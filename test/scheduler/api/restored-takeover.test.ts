import { beforeEach, expect, test } from "vitest";
import { defineConfig, sql } from "../../../sdk/index.ts";
import { minute, stamp, startApi, workspaceId } from "./support/api.ts";

const api = await startApi(defineConfig({ kinds: { report: { missedRuns: "all" } } }));
// The clock shows 1 March 2030, 12:00 UTC.
beforeEach(api.reset);

const monthly = (day: number) => ({ recurrence: { cron: `0 2 ${day} * *`, timeZone: "UTC" } });

/** Leaves the schedule as a restore does with a backup that was taken after April's run. */
async function restoreAt(time: string) {
  await api.setClock(time);
  await api.db.pool.query(sql.unsafe`
    update tenure.schedules
    set state = 'paused', pause_reason = 'imported', last_pause_reason = 'imported', last_paused_at = tenure.now(),
        pruned_through = least('2030-05-15T01:59:59.999Z', tenure.now()),
        next_at = null, next_local_time = null, due_at = null, claim_at = null`);
}

async function nextRunAfter(lastRun: string) {
  const request = { workspaceId, scheduleId: "s", legacyScheduleDisabled: true, lastRunTime: stamp(lastRun) };
  await api.service.resumeSchedule(request);
  return minute((await api.get("s")).nextRunTime);
}

test.each([
  ["2030-05-10T00:00Z", "2030-04-15T02:00Z", "2030-05-15T02:00"],
  ["2030-05-17T00:00Z", "2030-04-15T02:00Z", "2030-05-15T02:00"],
  ["2030-05-17T00:00Z", "2030-05-15T02:00Z", "2030-06-15T02:00"],
])("a rule replaced before the backup drops no period: restored %s, last run %s", async (restored, lastRun, next) => {
  await api.create("s", monthly(5));
  await api.update("s", ["recurrence"], monthly(15));
  await restoreAt(restored);
  expect(await nextRunAfter(lastRun)).toBe(next);
});

test("a restored schedule that was edited while it waited owes the period that the original missed", async () => {
  await api.create("s", monthly(15));
  await restoreAt("2030-05-17T00:00Z");
  await api.update("s", ["recurrence"], monthly(20));
  expect(await nextRunAfter("2030-04-15T02:00Z")).toBe("2030-05-20T02:00");
});
