import { beforeEach, expect, test } from "vitest";
import { createSchedulerClient, PauseReason, ScheduleState } from "../../../sdk/client.ts";
import { Refusal, sql } from "../../../sdk/index.ts";
import { listActions, pauseSchedules } from "../../../sdk/operator.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { importRunner } from "../../cli/run-import.ts";
import { daily, stamp, startApi, storedRows, verdict, workspaceId } from "./support/api.ts";

function handler({ payload }) {
  if (payload.refuse) throw new Refusal("no", "No");
}
const config = { kinds: { report: { handler, pauseAfterFailures: 1 } } };
const api = await startApi(config);
await api.startWorker();
const { service, db, library } = api;
const ada = api.user("ada", ["report.read", "report.create", "report.manage"]);
const operator = createSchedulerClient({ url: api.url, token: () => api.machineToken(["tenure.operator"]) });
const context = { ...resolveConfig(config), changesManaged: true, forOperators: true, db };
const scope = { workspaceId, scheduleId: "s" };
const locked = "permission_denied pause_locked";
beforeEach(() => api.reset());

test("no call of the workspace's people gets round a locked pause, and a service can do them all", async () => {
  await api.create("s", { owner: "ada", payload: { refuse: true } });
  await api.setClock("2030-03-02T10:00:00Z");
  await api.dispatchRows("s", 1);
  const { lastOutcome } = await api.get("s");
  const { schedule } = await service.pauseSchedule({ ...scope, locked: true });
  expect(schedule).toMatchObject({ pauseReason: PauseReason.FAILURES, pauseLocked: true });
  await api.setClock("2030-03-05T10:00:00Z");

  const calls = (client: typeof ada) => ({
    trigger: () => client.triggerSchedule(scope),
    retry: () => client.retryRun({ workspaceId, runId: lastOutcome!.id }),
    backfill: () => client.backfillSchedule({ ...scope, startTime: stamp("2030-03-03T00:00:00Z") }),
    duplicate: () => client.duplicateSchedule(scope),
    unlock: () => client.pauseSchedule({ ...scope, locked: false }),
    resume: () => client.resumeSchedule({ ...scope, catchUp: true }),
    delete: () => client.deleteSchedule(scope),
  });
  const before = await storedRows(api);
  for (const [name, call] of Object.entries(calls(ada))) expect(await verdict(call()), name).toBe(locked);
  expect(await storedRows(api)).toEqual(before);
  for (const call of Object.values(calls(service))) await call();
});

test("their second pause and their edits keep the lock, and queue nothing", async () => {
  await api.create("s");
  await operator.pauseSchedule(scope);
  await api.setClock("2030-03-05T10:00:00Z");
  expect((await ada.pauseSchedule(scope)).schedule!.pauseLocked).toBe(true);
  const edits = [
    ["recurrence", { recurrence: { ...daily, start: "2030-01-01T08:00:00" } }],
    ["recurrence", { recurrence: { ...daily, rrule: "FREQ=MONTHLY;BYMONTHDAY=2" } }],
    ["once_at", { onceAt: stamp("2030-03-04T00:00:00Z") }],
    ["owner", { owner: "ada" }],
  ] as const;
  for (const [path, fields] of edits) {
    const schedule = { id: "s", version: (await api.get("s")).version, ...fields };
    const saved = await ada.updateSchedule({ schedule, updateMask: { paths: [path] }, currentPeriod: 1 });
    expect(saved.schedule).toMatchObject({ state: ScheduleState.PAUSED, pauseLocked: true });
  }
  expect(await db.pool.exists(sql.unsafe`select from tenure.open_runs`)).toBe(false);
  expect(await verdict(ada.resumeSchedule(scope))).toBe(locked);
});

test("only an operator's pause is locked by default, and a lock ends with its pause", async () => {
  await api.create("s");
  const lockAfter = async (client: typeof ada, locked?: boolean) =>
    (await client.pauseSchedule({ ...scope, locked })).schedule!.pauseLocked;
  expect(await verdict(lockAfter(ada, true))).toBe("permission_denied missing_permission");
  expect([await lockAfter(ada), await lockAfter(service)]).toEqual([false, false]);
  expect([await lockAfter(operator), await lockAfter(service), await lockAfter(operator, false)]).toEqual([
    true,
    true,
    false,
  ]);
  await ada.resumeSchedule(scope);
  expect(await lockAfter(service, true)).toBe(true);
  expect((await operator.resumeSchedule(scope)).schedule!.pauseLocked).toBe(false);
  expect(await lockAfter(ada)).toBe(false);

  const { changes } = await library.listChanges(db.pool, scope);
  const locks = changes.flatMap(({ action, actor, fields }) =>
    fields.filter(({ name }) => name === "pause_locked").map(({ after }) => `${action} ${actor} ${after}`),
  );
  expect(locks.reverse()).toEqual(["edited operator true", "edited operator false", "paused platform true"]);
});

test("a schedule whose record is gone loses its lock, and can be deleted", async () => {
  await api.create("s", { recordId: "r" });
  await operator.pauseSchedule(scope);
  await db.transaction((tx) => library.markSourceDeleted(tx, { workspaceId, kind: "report", recordId: "r" }));
  expect((await operator.pauseSchedule(scope)).schedule!.pauseLocked).toBe(false);
  await ada.deleteSchedule(scope);
});

test("a bulk pause locks unless told not to, and what is paused already is locked and unlocked in bulk", async () => {
  for (const id of ["a", "b", "c"]) await api.create(id);
  await ada.pauseSchedule({ scheduleId: "c" });
  const act = async (filter: object, locked?: boolean) => {
    const { matched, changed } = await pauseSchedules(context, {
      actor: "op",
      filter: { workspaceId, ...filter },
      locked,
    });
    const { schedules } = await library.list(db.pool, { workspaceId });
    return [matched, changed, schedules.flatMap(({ id, pauseLocked }) => (pauseLocked ? id : [])).join("")];
  };
  expect(await act({ scheduleId: "b" }, false)).toEqual([1, 1, ""]);
  expect(await act({})).toEqual([1, 1, "a"]);
  expect(await act({ state: "paused" })).toEqual([2, 2, "abc"]);
  expect(await act({ state: "paused", pausedBy: "op" }, false)).toEqual([2, 2, "c"]);
  const { actions } = await listActions(context, { pageSize: 2 });
  expect(actions.map(({ summary }) => summary)).toEqual([
    "Unlocked the pause of 2 schedules",
    "Locked the pause of 2 schedules",
  ]);
});

test("an import that enables its schedules leaves one whose pause is locked", async () => {
  const run = importRunner(config, api.env);
  const line = {
    workspace: workspaceId,
    kind: "report",
    cron: "45 8 * * *",
    time_zone: "UTC",
    last_run_at: "2030-03-01T08:45:02Z",
  };
  const file = ["s", "t"].map((id) => JSON.stringify({ ...line, id })).join("\n");
  await run(file);
  await service.pauseSchedule({ ...scope, locked: true });
  expect(await run(file, { enable: true })).toContain("1 enabled");
  expect(await api.get("s")).toMatchObject({ pauseReason: PauseReason.IMPORTED, pauseLocked: true });
});
