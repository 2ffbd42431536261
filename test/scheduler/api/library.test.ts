import { sql } from "slonik";
import { beforeEach, describe, expect, test } from "vitest";
import { defineConfig, preview, type Queryable, schedules } from "../../../sdk/index.ts";
import { addWorkspace, setWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import {
  daily,
  lockWaiters,
  minute,
  refusal,
  serveRpcs,
  startApi,
  storedRows,
  verdict,
  workspaceId,
} from "./support/api.ts";
import { connectPg } from "./support/pg-client.ts";

const kinds = { report: {}, posting: { managed: true } };
const api = await startApi(defineConfig({ kinds }));
const { db, library, setClock } = api;
beforeEach(api.reset);

const fresh = { workspaceId, id: "s", kind: "report", recurrence: daily };
const s = { workspaceId, scheduleId: "s" };

type Work = (tx: Queryable) => Promise<unknown>;

async function onPg(work: Work, adapt: (client: Awaited<ReturnType<typeof connectPg>>) => Queryable) {
  await using client = await connectPg(api.database.url);
  await client.query("begin; set local timezone = 'Asia/Kathmandu'; set local datestyle = 'SQL, DMY'");
  await work(adapt(client));
  await client.query("commit");
}

const clients: Record<string, (work: Work) => Promise<unknown>> = {
  slonik: (work) => db.transaction(work),
  pg: (work) => onPg(work, (client) => client),
  "a bare query(text, params)": (work) =>
    onPg(work, (client) => ({
      async query(text: string, params: (string | null)[]) {
        expect(params.filter((param) => param !== null && typeof param !== "string")).toEqual([]);
        // With parsers of its own, which must not matter.
        const types = { getTypeParser: (oid: number) => (value: string) => (oid === 25 ? value : "mangled") };
        return (await client.query({ text, values: params, types: types as any })).rows;
      },
    })),
};

describe.each(Object.entries(clients))("on %s", (_, transaction) => {
  test("every operation works, on a managed kind too", async () => {
    const payload = { note: "it's $1, or $slonik_1", amount: 0.1 };
    await transaction(async (tx) => {
      const created = await library.create(tx, {
        ...fresh,
        kind: "posting",
        recordId: "r1",
        payload: { ...payload, unset: undefined },
      });
      expect(await library.get(tx, s)).toStrictEqual(created);
      expect([created.payload, minute(created.nextRunTime)]).toEqual([payload, "2030-03-02T09:00"]);
      expect((await library.preview(tx, { workspaceId, recurrence: daily })).occurrences[0]?.time).toEqual(
        created.nextRunTime,
      );
      await library.batchCreate(tx, { workspaceId, schedules: [{ id: "t", kind: "report", onceAt: new Date(1234) }] });
      expect(await library.update(tx, { ...s, version: 1, changes: { displayName: "Rent" } })).toMatchObject({
        displayName: "Rent",
        version: 2,
      });
      expect((await library.pause(tx, s)).state).toBe("paused");
      expect((await library.resume(tx, s)).state).toBe("enabled");
      await library.duplicate(tx, { ...s, newScheduleId: "u" });
      expect((await library.trigger(tx, { ...s, requestId: "once" })).status).toBe("queued");
      const [run] = await library.backfill(tx, {
        ...s,
        startTime: new Date("2030-02-01"),
        endTime: new Date("2030-02-02"),
      });
      expect(await verdict(library.retryRun(tx, { workspaceId, runId: run!.id }))).toBe(
        "failed_precondition run_not_retryable",
      );
      expect((await library.listRuns(tx, s)).runs.map(({ trigger }) => trigger)).toEqual(["manual", "backfill"]);
      expect(await library.markSourceDeleted(tx, { workspaceId, kind: "posting", recordId: "r1" })).toEqual(["s", "u"]);
      await library.delete(tx, s);
    });
    expect((await library.list(db.pool, { workspaceId })).schedules).toMatchObject([
      { id: "t", onceAt: new Date(1234) },
      { id: "u" },
    ]);
  });

  test("a rollback takes the schedule with it", async () => {
    const failing = transaction(async (tx) => {
      await library.create(tx, fresh);
      throw new Error("the caller's own write failed");
    });
    await expect(failing).rejects.toThrow("own write");
    expect(await storedRows(api)).toEqual([]);
  });

  test("a refusal changes nothing, and the transaction can still commit", async () => {
    await transaction(async (tx) => {
      await library.create(tx, fresh);
      const batch = ["a", "s"].map((id) => ({ id, kind: "report", recurrence: daily }));
      expect(await verdict(library.batchCreate(tx, { workspaceId, schedules: batch }))).toBe(
        "already_exists schedule_exists",
      );
      expect(await verdict(library.get(tx, { ...s, workspaceId: "nobody" }))).toBe("not_found workspace_not_found");
      expect(await verdict(library.update(tx, { ...s, version: 7, changes: {} }))).toBe("aborted stale_version");
      expect((await refusal(library.create(tx, { ...fresh, id: "b", displayName: "\0" }))).field).toBe("display_name");
    });
    expect((await library.list(db.pool, { workspaceId })).schedules).toMatchObject([{ id: "s", version: 1 }]);
  });
});

test.each([
  [{ cron: "* * * * *" }, "cron", "is not a known field"],
  [{ missedRuns: "some" }, "missed_runs", "latest"],
  [{ recurrence: undefined, onceAt: new Date("soon") }, "once_at", "must be a valid time"],
  [{ payload: [] }, "payload", "must be a JSON object"],
  [{ payload: { at: new Date() } }, "payload.at", "is not JSON"],
  [{ payload: { n: 1n } }, "payload.n", "is not JSON"],
  [{ payload: { list: [undefined] } }, "payload.list.0", "is not JSON"],
  [{ displayName: "\ud800" }, "display_name", "surrogate"],
])("what only code can send is refused too: case %#", async (fields: any, field, cause) => {
  expect(await refusal(db.transaction((tx) => library.create(tx, { ...fresh, ...fields })))).toMatchObject({
    code: "invalid_argument",
    field,
    message: expect.stringContaining(cause),
  });
});

test("writing outside a transaction is refused", async () => {
  await api.create("s");
  const before = await storedRows(api);
  await using client = await connectPg(api.database.url);
  for (const outside of [db.pool, client]) {
    expect(await verdict(library.create(outside, { ...fresh, id: "t" }))).toBe("failed_precondition no_transaction");
    expect(await verdict(library.pause(outside, s))).toBe("failed_precondition no_transaction");
  }
  expect(await storedRows(api)).toEqual(before);
});

test("a caller that is passed in is held to their workspace and permissions", async () => {
  await api.create("s");
  const caller = { type: "user", subject: "bob", workspaceId: "globex", permissions: ["report.read"] } as const;
  expect(await verdict(library.get(db.pool, { ...s, caller }))).toBe("permission_denied wrong_workspace");
  const local = { ...s, caller: { ...caller, workspaceId } };
  expect((await library.get(db.pool, local)).id).toBe("s");
  expect(await verdict(db.transaction((tx) => library.delete(tx, local)))).toBe("permission_denied missing_permission");
});

test("two batches with the same ids in opposite orders do not deadlock", async () => {
  const batch = (tx: Queryable, ids: string[]) =>
    library.batchCreate(tx, { workspaceId, schedules: ids.map((id) => ({ id, kind: "report", recurrence: daily })) });
  await using holder = await connectPg(api.database.url);
  await holder.query("begin");
  await batch(holder, ["m"]);
  const racing = ["amz", "zma"].map((ids) =>
    clients.pg!((tx) => batch(tx, ids.split(""))).then(
      () => "saved",
      (error) => String(error.code),
    ),
  );
  await until(async () => (await lockWaiters(api)) === 2);
  await holder.query("rollback");
  expect((await Promise.all(racing)).toSorted()).toEqual(["already_exists", "saved"]);
});

test("preview needs no database", () => {
  const { occurrences } = preview(
    { recurrence: { ...daily, timeZone: "" }, after: new Date("2030-06-01"), count: 1 },
    "Europe/Paris",
  );
  expect(occurrences).toEqual([{ time: new Date("2030-06-01T07:00Z"), localTime: "2030-06-01T09:00:00" }]);
});

describe("against a change of standing", () => {
  /** A workspace with an overdue schedule, which the gate has just cached as available. */
  async function cachedWorkspace(id: string) {
    await addWorkspace(db, id);
    await api.service.createSchedule({
      workspaceId: id,
      schedule: { id: "s", kind: "report", recordId: "r1", recurrence: daily },
    });
    await setClock("2030-03-03T12:00Z");
    return { workspaceId: id, scheduleId: "s" };
  }

  test("an erasure waits for a transaction that is inserting", async () => {
    await addWorkspace(db, "slow");
    await using client = await connectPg(api.database.url);
    await client.query("begin");
    await library.create(client, { ...fresh, workspaceId: "slow" });
    const erasing = setWorkspace(db, "slow", { standing: "deleting" });
    await until(async () => (await lockWaiters(api)) === 1);
    await client.query("commit");
    await erasing;
    // The schedule, and its entry in the change log.
    expect(await storedRows(api)).toHaveLength(2);
  });

  test("no call adds a row behind an erasure, whatever the gate remembers", async () => {
    const scope = await cachedWorkspace("leaving");
    const { service } = api;
    const before = await storedRows(api);
    await using platform = await connectPg(api.database.url);
    await platform.query("begin; update platform.workspaces set standing = 'deleting' where id = 'leaving'");
    const schedule = { kind: "report", recurrence: daily };
    const retimed = { id: "s", version: 1, recurrence: { rrule: "FREQ=WEEKLY" } };
    const verdicts = [
      service.createSchedule({ workspaceId: "leaving", schedule }),
      service.batchCreateSchedules({ workspaceId: "leaving", schedules: [schedule] }),
      service.duplicateSchedule(scope),
      service.triggerSchedule(scope),
      service.retryRun({ ...scope, runId: crypto.randomUUID() }),
      service.backfillSchedule({
        ...scope,
        startTime: { seconds: 1_894_000_000n },
        endTime: { seconds: 1_895_000_000n },
      }),
      service.pauseSchedule(scope),
      service.updateSchedule({ ...scope, schedule: retimed, updateMask: { paths: ["recurrence"] } }),
    ].map(verdict);
    await until(async () => (await lockWaiters(api)) === verdicts.length);
    await platform.query("commit");
    expect(new Set(await Promise.all(verdicts))).toEqual(new Set(["failed_precondition workspace_unavailable"]));
    expect(await storedRows(api)).toEqual(before);

    await db.transaction((tx) =>
      library.markSourceDeleted(tx, { workspaceId: "leaving", kind: "report", recordId: "r1" }),
    );
    expect((await library.listRuns(db.pool, scope)).runs).toEqual([]);
    await db.transaction((tx) => library.delete(tx, scope));
  });

  test("code may give a provisioning workspace its first schedules, and create and pause a suspended one's", async () => {
    await addWorkspace(db, "new", { standing: "provisioning" });
    const create = (id: string) => db.transaction((tx) => library.create(tx, { ...fresh, workspaceId: "new", id }));
    await create("s");
    await setWorkspace(db, "new", { standing: "active", status: "suspended" });
    expect((await create("t")).state).toBe("enabled");
    expect((await db.transaction((tx) => library.pause(tx, { ...s, workspaceId: "new" }))).state).toBe("paused");
  });
});

test.each([
  [
    "uuid",
    "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "A0EEBC999C0B4EF8BB6D6BB9BD380A11",
    "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
  ],
  ["int", "42", "042", "43"],
])("two spellings of one %s id are one workspace", async (type, id, respelled, other) => {
  const view = sql.identifier([`${type}_tenants`]);
  await db.pool.query(sql.unsafe`
    create table ${view} as
    select id::${sql.identifier([type === "int" ? "int4" : type])}, 'active' as standing, 'enabled' as status, 'UTC' as time_zone
    from (values (${sql.literalValue(id)}), (${sql.literalValue(other)})) ids (id)`);
  const config = defineConfig({ workspaces: `${type}_tenants`, kinds });
  const { service, user } = await serveRpcs(api, config);
  const ada = user("ada", ["report.read", "report.create"], respelled);

  const { schedule } = await ada.createSchedule({
    workspaceId: id,
    schedule: { id: "s", kind: "report", recurrence: daily },
  });
  expect(schedule?.workspaceId).toBe(id);
  expect((await service.getSchedule({ ...s, workspaceId: respelled })).schedule).toEqual(schedule);
  expect((await schedules(config).get(db.pool, { ...s, workspaceId: respelled })).workspaceId).toBe(id);
  expect(await verdict(ada.getSchedule({ ...s, workspaceId: other }))).toBe("permission_denied wrong_workspace");
  expect(await verdict(ada.getSchedule({ ...s, workspaceId: "junk" }))).toBe("permission_denied wrong_workspace");
  expect(await verdict(service.getSchedule({ ...s, workspaceId: "junk" }))).toBe("not_found workspace_not_found");
});
