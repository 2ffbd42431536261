import { randomBytes, randomUUID } from "node:crypto";
import { pathToFileURL } from "node:url";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { Registry } from "prom-client";
import { expect } from "vitest";
import { AttemptOutcome, RunAction } from "../../../../sdk/client.ts";
import {
  createLifecycleClient,
  type Database,
  defineConfig,
  eraseWorkspace,
  exportWorkspace,
  importWorkspace,
  type LifecycleClient,
  migrate,
  type NewSchedule,
  openDatabase,
  provisionWorkspace,
  Refusal,
  schedules,
  sql,
  startLifecycle,
  type StartOptions,
  startScheduler,
  startWorker,
} from "../../../../sdk/index.ts";
import { stageWorkspace } from "../../../../services/lifecycle/platform/export-workspace.ts";
import { CheckedImport } from "../../../../services/lifecycle/platform/import-workspace.ts";
import { temporaryDirectory } from "../../../support/directory.ts";
import type { Deployment } from "../../support/deployment.ts";
import { never } from "./runs.ts";

export const config = defineConfig({
  kinds: {
    inside: {
      maxAttempts: 2,
      backoffSeconds: 0,
      events: "outside",
      workspaceRateLimit: { runs: 100, seconds: 1 },
      async handler({ payload, commit }) {
        if (payload.end === "refuse") throw new Refusal("access_lost", "Sign in again");
        if (payload.end === "throw") throw new Error("broken");
        if (payload.end === "commit") await commit(async () => {}).then(() => Promise.reject(new Error("late")));
      },
    },
    outside: { retentionDays: 30 },
    paced: { workspaceRateLimit: { runs: 100, seconds: 1 } },
    behind: { handler() {}, whileSuspended: "skip" },
    streamed: {
      delivery: "stream",
      backoffSeconds: 0,
      async handler(run) {
        await run.loop<number>("pages", async (_, page = 0) => (page < 2 ? page + 1 : null));
        if (run.attempt === 1) throw new Error("interrupted");
      },
    },
  },
});

const withDefault = defineConfig({
  kinds: { ...config.kinds, digest: { everyWorkspace: { recurrence: { cron: "0 0 29 2 *" } } } },
});

export interface Stage extends Pick<Deployment, "clientsOf" | "machineToken" | "userToken"> {
  /** Starts a process as this role. */
  as: (role: string) => Stage["asRole"];
  /** Starts a process as the role under test. */
  asRole: StartOptions & { env: Record<string, string> };
  asAdmin: StartOptions;
  admin: Database;
  /** Waits until `select from <rows>` finds one. Fails as soon as a process has logged a denial. */
  untilRow: (rows: string) => Promise<unknown>;
}

const library = schedules(config);
const workspaceId = "acme";
const daily = { rrule: "FREQ=DAILY", start: "2020-01-01T00:00:00", timeZone: "UTC" };
const daysAgo = (days: number) => new Date(Date.now() - days * 86_400_000);

const create = ({ admin }: Stage, schedule: NewSchedule) =>
  admin.transaction((tx) => library.create(tx, { workspaceId, ...schedule }));

const makeOverdue = ({ admin }: Stage, id: string) =>
  admin.pool.query(sql.unsafe`
    update tenure.schedules
    set next_at = next_at - interval '72 hours', due_at = due_at - interval '72 hours', claim_at = tenure.now()
    where id = ${id}`);

/** Gives a schedule a failed run in its history, as a worker would have left it `days` ago. */
const addFailedRun = ({ admin }: Stage, id: string, days: number): Promise<string> =>
  admin.pool.oneFirst(sql.unsafe`
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status,
                             attempts, finished_at)
    select workspace_id, tenure.run_id(key, tenure.ms(time), 0), id, kind, time, '', 'UTC', 'schedule', 'failed', 1, time
    from tenure.schedules, tenure.instant(${daysAgo(days).getTime()}) time where id = ${id}
    returning id`);

const addCheckpoints = ({ admin }: Stage, id: string) =>
  admin.pool.query(sql.unsafe`
    insert into tenure.steps (workspace_id, run_id, name, ordinal, type, done, pages)
    select workspace_id, id, 'first', 1, 'step', true, 1 from tenure.runs where schedule_id = ${id}`);

/** For each role, every sort of thing that its process does. */
export const exercises: Record<string, (stage: Stage) => Promise<void>> = {
  async tenure_migrator({ asRole }) {
    await migrate(config, asRole);
  },

  async tenure_scheduler(stage) {
    const { admin, untilRow } = stage;
    await create(stage, { id: "old", kind: "outside", recurrence: never });
    await addFailedRun(stage, "old", 31);
    await create(stage, { id: "stale", kind: "outside", recurrence: never });
    await admin.pool.query(sql.unsafe`update tenure.schedules set zone_data = '2000a' where id = 'stale'`);
    const registry = new Registry();
    await using scheduler = await startScheduler(withDefault, { ...stage.asRole, registry });
    await untilRow("tenure.schedules where id = 'digest'");
    await untilRow("tenure.schedules where pruned_through is not null");
    await untilRow("tenure.schedules where id = 'stale' and zone_data <> '2000a'");

    const { service, consumer } = stage.clientsOf(scheduler.url);
    const scope = { workspaceId, scheduleId: "daily" };
    await service.previewSchedule({ workspaceId, recurrence: daily });
    await service.createSchedule({ workspaceId, schedule: { id: "daily", kind: "outside", recurrence: daily } });
    await service.batchCreateSchedules({ workspaceId, schedules: [{ kind: "outside", recurrence: never }] });
    await service.listSchedules({ workspaceId });
    const { schedule } = await service.getSchedule(scope);
    await service.updateSchedule({ workspaceId, schedule, updateMask: { paths: ["display_name"] } });
    await service.pauseSchedule(scope);
    await service.resumeSchedule(scope);
    await service.duplicateSchedule({ ...scope, newScheduleId: "copy" });
    await addFailedRun(stage, "copy", 1);
    await service.deleteSchedule({ workspaceId, scheduleId: "copy" });

    const runId = (await service.triggerSchedule(scope)).run!.id;
    const item = { workspaceId, runId, leaseToken: randomUUID(), outcome: AttemptOutcome.REFUSED, code: "no" };
    await untilRow("tenure.open_runs where phase = 'offered'");
    expect((await consumer().startRuns({ runs: [item] })).results).toMatchObject([{ action: RunAction.RUN }]);
    await consumer().extendRuns({ runs: [item] });
    await consumer().finishRuns({ runs: [item] });
    await untilRow("tenure.runs where status = 'refused'");
    await service.retryRun({ workspaceId, runId });
    await untilRow("tenure.open_runs where phase = 'offered'");
    await consumer().startRuns({ runs: [{ workspaceId, runId }] });
    await service.backfillSchedule({
      ...scope,
      startTime: timestampFromDate(daysAgo(3)),
      endTime: timestampFromDate(daysAgo(1)),
    });
    await service.listScheduleRuns(scope);
    await service.listScheduleChanges(scope);
    expect(await registry.metrics()).toContain('tenure_running_runs{kind="outside"} 1');

    await admin.pool.query(sql.unsafe`update tenure.open_runs set lease_seconds = 0, lease_ends_at = '2000-01-01'`);
    await untilRow("tenure.open_runs where lost_leases = 1");
    await create(stage, { id: "late", kind: "outside", recurrence: daily, missedRuns: "latest" });
    await makeOverdue(stage, "late");
    await untilRow("tenure.runs where status = 'skipped'");
    await admin.transaction(async (tx) => {
      await library.create(tx, { workspaceId, kind: "outside", onceAt: new Date(0) });
      await tx.query(sql.unsafe`update platform.workspaces set status = 'suspended'`);
    });
    await untilRow("tenure.schedules where wait_reason = 'suspension'");
    await admin.pool.query(sql.unsafe`update platform.workspaces set status = 'enabled'`);
    await create(stage, { id: "limited", kind: "paced", onceAt: new Date(0) });
    await untilRow("tenure.open_runs where schedule_id = 'limited'");

    const { operator } = stage.clientsOf(scheduler.url);
    await operator.holdKind({ kind: "outside" });
    await operator.cancelRuns({ filter: { kind: "outside" } });
    await operator.releaseKind({ kind: "outside" });
    await create(stage, { id: "stepped", kind: "outside", recurrence: never });
    await addFailedRun(stage, "stepped", 1);
    await addCheckpoints(stage, "stepped");
    const filter = { workspaceId, scheduleId: "stepped" };
    await operator.retryRuns({ filter, renamedSteps: { first: "second" }, acceptedSteps: ["third"] });
    await operator.listOperatorActions({});
    const late = { workspaceId, scheduleId: "late" };
    await Promise.all([
      operator.getOutcomes({}),
      operator.getForecast({}),
      operator.listWorkspaces({}),
      operator.getWorkspace({ workspaceId }),
      operator.describeSchedule(late),
      operator.getTimeline(late),
      operator.countDays({ ...late, midnights: [{ seconds: 0n }, { seconds: 86_400n }] }),
    ]);
    const edits = [
      ["payload", { version: 1, payload: { page: 2 } }],
      ["once_at", { version: 2, onceAt: timestampFromDate(daysAgo(1)) }],
    ] as const;
    await create(stage, { id: "edited", kind: "outside", onceAt: daysAgo(-1) });
    for (const [path, fields] of edits) {
      await service.updateSchedule({
        workspaceId,
        schedule: { id: "edited", ...fields },
        updateMask: { paths: [path] },
      });
    }
  },

  async tenure_worker(stage) {
    await using _worker = await startWorker(config, stage.asRole);
    for (const end of ["return", "commit", "throw"]) {
      await create(stage, { id: end, kind: "inside", onceAt: new Date(0), payload: { end } });
    }
    await create(stage, { id: "refuse", kind: "inside", recurrence: daily, payload: { end: "refuse" } });
    await makeOverdue(stage, "refuse");
    await create(stage, { id: "behind", kind: "behind", recurrence: daily });
    await makeOverdue(stage, "behind");
    await create(stage, { id: "streamed", kind: "streamed", onceAt: new Date(0) });
    await using _scheduler = await startScheduler(config, stage.asAdmin);

    await stage.untilRow("tenure.runs having count(*) filter (where status = 'succeeded') = 6");
    await stage.untilRow("tenure.runs where status = 'failed' and attempts = 2");
    await stage.untilRow("tenure.runs where outcome_code = 'threw_after_commit'");
    await stage.untilRow("tenure.schedules where pause_reason = 'access_lost'");
    await stage.untilRow("tenure.schedules where kind = 'outside'");

    await create(stage, { id: "skipping", kind: "behind", recurrence: daily });
    await stage.admin.pool.query(sql.unsafe`update platform.workspaces set status = 'suspended'`);
    await makeOverdue(stage, "skipping");
    await stage.untilRow("tenure.runs where outcome_code = 'suspended'");
  },

  async tenure_lifecycle(stage) {
    const { admin, asRole } = stage;
    await create(stage, { id: "daily", kind: "outside", recurrence: daily });
    await addFailedRun(stage, "daily", 1);
    await admin.pool.query(
      sql.unsafe`insert into tenure.limits (workspace_id, kind) values (${workspaceId}, 'inside')`,
    );
    await admin.transaction((tx) => library.trigger(tx, { workspaceId, scheduleId: "daily" }));
    const staging = { TENURE_STAGING_URL: pathToFileURL(temporaryDirectory()).href, TENURE_STAGING_BUCKET: "exports" };
    const others = await admin.pool.anyFirst(sql.unsafe`
      select schemaname || '.' || tablename from pg_tables where schemaname in ('public', 'accounting', 'queries', 'shop')`);
    const shared = { ...withDefault, sharedTables: others };
    await using lifecycle = await startLifecycle(shared, { ...asRole, env: { ...asRole.env, ...staging } });
    using client = createLifecycleClient({ url: lifecycle.url, token: () => stage.machineToken(), retries: 0 });

    expect((await provisionWorkspace(client, workspaceId)).provisioned).toBe(true);
    await admin.pool.one(sql.unsafe`
      with changes as (delete from tenure.schedule_changes where schedule_id = 'digest')
      delete from tenure.schedules where id = 'digest' returning id`);
    expect((await exportWorkspace(client, workspaceId, { bucket: "exports" })).manifest.records).toBe(5);
    await admin.pool.query(sql.unsafe`
      insert into tenure.operator_actions (workspace_id, actor, action, subject, matched, note)
      values (${workspaceId}, 'ada', 'retry', '', 0, '')`);
    await admin.pool.query(sql.unsafe`
      insert into tenure.earlier_payloads select workspace_id, key, 0, now(), '{}' from tenure.schedules;
      insert into tenure.deleted_schedules values ('acme', 'gone', 'outside', now(), null, '{}', now(), 'ada')`);
    await addCheckpoints(stage, "daily");
    expect(await moveAwayAndBack(stage, client)).toEqual({ deletedRows: 9, records: 8 });
  },

  async tenure_library(stage) {
    const db = await openDatabase({ url: stage.asRole.env.TENURE_DATABASE_URL! });
    await using _closing = { [Symbol.asyncDispose]: () => db.close() };
    const scope = { workspaceId, scheduleId: "daily" };
    await db.transaction(async (tx) => {
      await library.preview(tx, { workspaceId, recurrence: daily });
      await library.create(tx, { workspaceId, id: "daily", kind: "outside", recurrence: daily, recordId: "r" });
      await library.batchCreate(tx, { workspaceId, schedules: [{ kind: "outside", recurrence: never }] });
    });
    const runId = await addFailedRun(stage, "daily", 10);
    await makeOverdue(stage, "daily");
    await db.transaction(async (tx) => {
      await library.list(tx, { workspaceId });
      await library.get(tx, scope);
      await library.update(tx, { ...scope, changes: { displayName: "Daily", payload: { page: 2 } } });
      await library.create(tx, { workspaceId, id: "once", kind: "outside", onceAt: daysAgo(-1) });
      // The second edit leaves a skipped row for the time of the first.
      for (const days of [1, -2])
        await library.update(tx, { workspaceId, scheduleId: "once", changes: { onceAt: daysAgo(days) } });
      await library.pause(tx, scope);
      await library.resume(tx, scope);
      await library.duplicate(tx, scope);
      await library.trigger(tx, { ...scope, requestId: "once" });
      await library.retryRun(tx, { workspaceId, runId });
      await library.backfill(tx, { ...scope, startTime: daysAgo(2), endTime: daysAgo(1) });
      await library.listRuns(tx, scope);
      await library.listChanges(tx, scope);
      await library.markSourceDeleted(tx, { workspaceId, kind: "outside", recordId: "r" });
      await library.delete(tx, scope);
    });
    await using _scheduler = await startScheduler(withDefault, stage.asAdmin);
    await stage.untilRow("tenure.schedules where workspace_id = 'acme' and id = 'digest'");
    await db.transaction((tx) => schedules(withDefault).reset(tx, { workspaceId, scheduleId: "digest" }));
  },
};

/** Takes one database through both sides of a move, with an erasure and an import that is given up between them. */
export async function moveAwayAndBack({ admin }: Stage, client: LifecycleClient) {
  const set = (standing: string) =>
    admin.pool.query(sql.unsafe`update platform.workspaces set standing = ${standing}, status = 'suspended'`);
  const place = { bucket: "exports", prefix: "move" };
  const sealing = { purpose: "move", key: randomBytes(32) } as const;
  await set("active");
  const { id } = await client.advanceMove({ workspaceId, state: "leaving" });
  await stageWorkspace(client, workspaceId, { ...place, ...sealing });
  await client.advanceMove({ workspaceId, state: "staying", id });
  const plain = { bucket: "exports", prefix: "plain" };
  await exportWorkspace(client, workspaceId, plain);
  await set("deleting");
  const { deletedRows } = await eraseWorkspace(client, workspaceId);
  await set("provisioning");
  await importWorkspace(client, workspaceId, plain);
  await set("deleting");
  await eraseWorkspace(client, workspaceId, { copy: "spare" });

  await set("provisioning");
  const sharedRows = randomBytes(8);
  const arriving = await client.advanceMove({ workspaceId, state: "arriving", otherId: id, sharedRows });
  const checked = await CheckedImport.of(client, workspaceId, place, sealing);
  await checked.load();
  await client.advanceMove({ workspaceId, ...arriving, state: "arrived" });
  return { deletedRows, records: checked.report.records };
}
