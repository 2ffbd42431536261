import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { nanos } from "nats";
import { describe, expect, test } from "vitest";
import { machineScopes } from "../../../libs/shared/auth/caller.ts";
import { authSettings } from "../../../libs/shared/auth/settings.ts";
import { signToken } from "../../../libs/shared/auth/sign.ts";
import { createSchedulerClient } from "../../../sdk/client.ts";
import { createLifecycleClient, eraseWorkspace, exportWorkspace, sql, startLifecycle } from "../../../sdk/index.ts";
import {
  cancelRuns,
  listActions,
  openOperator,
  pauseSchedules,
  renameKind,
  resumeSchedules,
  retryRuns,
} from "../../../sdk/operator.ts";
import { actOnDeadLetters } from "../../../services/scheduler/operator/dead-letters.ts";
import { readTimeline } from "../../../services/scheduler/operator/timeline.ts";
import { fault } from "../../../services/scheduler/runs/ending.ts";
import { setFence } from "../../../services/scheduler/runs/fence.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { schedulerMigrations } from "../../../services/scheduler/tables.ts";
import { pair } from "../../lifecycle/sites.ts";
import { setWorkspace } from "../../support/database.ts";
import { temporaryDirectory } from "../../support/directory.ts";
import { startProxy } from "../../support/proxy.ts";
import { at, hourly, type Scene, setScene } from "../dispatch/support/scene.ts";
import { operatorOf } from "./support.ts";

const actor = "ada";
const logOf = async (scene: Scene) => (await listActions(operatorOf(scene), {})).actions;
const storedLog = async (scene: Scene) =>
  JSON.stringify(await scene.rows(sql.unsafe`select * from tenure.operator_actions`));

async function lifecycleOf(scene: Scene) {
  const folder = temporaryDirectory();
  const env = { ...scene.env, TENURE_STAGING_URL: pathToFileURL(folder).href, TENURE_STAGING_BUCKET: "exports" };
  const service = await startLifecycle({ ...scene.config, sharedTables: ["public.effects"] }, { env, log: scene.log });
  const platform = createLifecycleClient({ url: service.url, token: () => scene.machineToken() });
  return {
    async exported() {
      const { manifest } = await exportWorkspace(platform, "acme", { bucket: "exports" });
      const keys = manifest.datasets.flatMap(({ parts }) => parts.map(({ key }) => key));
      return keys.map((key) => gunzipSync(readFileSync(join(folder, "exports", key)))).join("");
    },
    async erase(workspaceId: string) {
      await setWorkspace(scene.db, workspaceId, { standing: "deleting" });
      await eraseWorkspace(platform, workspaceId);
    },
    async [Symbol.asyncDispose]() {
      platform[Symbol.dispose]();
      await service.stop();
    },
  };
}

async function operatorClient(scene: Scene, url: string) {
  const caller = { type: "machine", subject: "olga@ops", scopes: [machineScopes.operator] } as const;
  return createSchedulerClient({ url, token: await signToken(authSettings.parse(scene.env), caller, 3600) });
}

test("an action in several parts, one of them asked for twice, is one entry that says what came of it", async () => {
  const scene = await setScene({ job: {}, other: {} });
  await scene.createMany("s", 101, { recurrence: hourly });
  await scene.create("o", { kind: "other", workspaceId: "globex", recurrence: hourly });
  await scene.create("locked", { kind: "other", recurrence: hourly });
  const holder = await scene.begin();
  await holder.query("select from tenure.schedules where id = 'locked' for update");
  for (const kind of ["job", "job", "other"])
    await pauseSchedules(operatorOf(scene), { actor, note: "prices", actionId: "one", filter: { kind } });
  await resumeSchedules(operatorOf(scene), {
    actor: "bo",
    actionId: "one",
    filter: { kind: "other", pausedBy: actor },
  });

  expect(await logOf(scene)).toMatchObject([
    {
      actor: "bo",
      summary: "Resumed 1 schedule",
      scope: "other · paused by ada",
      targets: [{ workspaceId: "globex", scheduleId: "o" }],
    },
    { actor, note: "prices", summary: "Paused 102 of 103 schedules", scope: "job, other", schedules: 102 },
  ]);
  const first = await listActions(operatorOf(scene), { pageSize: 1 });
  const second = await listActions(operatorOf(scene), { pageSize: 1, pageToken: first.nextPageToken });
  expect([second.actions.map((each) => each.actor), second.nextPageToken]).toEqual([[actor], ""]);
});

test("every change that an operator makes to one schedule is logged, and the workspace learns neither who nor why", async () => {
  const scene = await setScene();
  await scene.setClock(at("03:10:00"));
  await scene.create("s", { recurrence: hourly });
  const { url, operator, service, user } = await scene.startScheduler();
  const olga = await operatorClient(scene, url);
  const [s, note] = [scene.scope("s"), "suspected fraud"];
  const edit = { id: "s", version: 1, payload: { amount: 900 }, owner: "eve" };
  await olga.updateSchedule({ ...s, note, schedule: edit, updateMask: { paths: ["payload", "owner"] } });
  for (const _ of [1, 2]) await olga.triggerSchedule({ ...s, requestId: "once" });
  for (const countOnly of [true, false])
    await olga.backfillSchedule({ ...s, countOnly, startTime: timestampFromDate(new Date(at("02:00:00"))) });
  await cancelRuns(operatorOf(scene), { actor: "olga@ops", note, filter: { kind: "job" } });
  await pauseSchedules(operatorOf(scene), { actor: "olga@ops", note, filter: { kind: "job" } });
  for (const _ of [1, 2]) await olga.resumeSchedule({ ...s, note });
  await service.pauseSchedule({ ...s, note: "closed for the week" });

  expect((await logOf(scene)).map(({ actor, summary }) => `${actor}: ${summary}`)).toEqual(
    [
      "Resumed 1 schedule",
      "Paused 1 schedule",
      "Cancelled 3 runs",
      "Backfilled 2 runs",
      "Queued 1 manual run",
      "Edited 1 schedule",
    ].map((summary) => `olga@ops: ${summary}`),
  );
  expect((await logOf(scene)).at(-1)).toMatchObject({
    note,
    scope: expect.stringMatching(/schedule s · changed owner, .*payload/),
  });
  const { changes } = await operator.getTimeline(s);
  expect(changes.slice(1, 4)).toMatchObject(Array(3).fill({ actor: "olga@ops", note }));

  const eve = user("eve", ["job.read"]);
  await using lifecycle = await lifecycleOf(scene);
  const text = (value: unknown) => JSON.stringify(value, (_, each) => (typeof each === "bigint" ? 0 : each));
  const seen = [
    text([await eve.listScheduleChanges(s), await eve.listScheduleRuns(s), await eve.getSchedule(s)]),
    text(await service.listScheduleChanges(s)),
    text(await scene.library.listChanges(scene.db.pool, s)),
    await lifecycle.exported(),
  ];
  for (const each of seen) {
    expect(each).not.toMatch(/olga|fraud/);
    expect(each).toMatch(/closed for the week/);
    expect(each).toMatch(/"operator"/);
  }
});

test("a move carries operators' names and notes", async () => {
  const { a, b, move } = await pair();
  await a.set("active", "suspended");
  await using source = await openOperator({}, a.env);
  await pauseSchedules(source, { actor: "olga@ops", note: "suspected fraud", filter: { workspaceId: "acme" } });
  await move();

  await using target = await openOperator({}, b.env);
  const signed = { actor: "olga@ops", note: "suspected fraud" };
  const { actions } = await listActions(target, {});
  expect(actions).toMatchObject([{ ...signed, summary: "Paused 1 schedule" }]);
  expect((await readTimeline(target, actions[0].targets[0])).changes[0]).toMatchObject(signed);
});

test("what a filter quoted goes with the last workspace that it matched", async () => {
  const scene = await setScene({ job: { maxAttempts: 1 } });
  await scene.create("rent-of-ann");
  const [offer] = await scene.claim();
  await finishRuns(scene.store, [{ ...(await scene.lease(offer)), ending: fault("Ann Birch has no card") }]);
  const filter = {
    kind: "job",
    scheduleId: "rent-of-ann",
    text: "acme",
    cause: "Ann Birch has no card",
    runIds: [offer.runId],
  };
  await retryRuns(operatorOf(scene), { actor, filter });
  expect((await logOf(scene))[0].scope).toContain("cause “Ann Birch has no card”");

  await using lifecycle = await lifecycleOf(scene);
  await lifecycle.erase("acme");
  expect(await storedLog(scene)).not.toMatch(new RegExp(`ann|acme|${offer.runId}`, "i"));
  expect(await logOf(scene)).toMatchObject([
    { actor, action: "retry", matched: 1, scope: expect.stringContaining("not kept") },
  ]);
});

test("rows that the last release stored lose their operators' names and notes, and the log what it quoted", async () => {
  const scene = await setScene();
  const client = await scene.begin();
  const { directory } = schedulerMigrations;
  const files = readdirSync(directory).sort();
  const apply = async (names: string[]) => {
    for (const name of names) await client.query(readFileSync(new URL(name, directory), "utf8"));
  };
  await client.query("drop schema tenure cascade");
  await apply(files.slice(0, 13));
  await client.query(`
    insert into tenure.schedules (key, workspace_id, id, kind, display_name, record_id, owner, payload, once_at, time_zone,
                                  missed_runs, overlap, jitter_seconds, state, zone_data)
    values (1, 'acme', 's', 'job', '', '', 'sam', '{}', now(), 'UTC', 'all', 'wait', 0, 'ended', '');
    insert into tenure.operator_actions (workspace_id, actor, action, subject, matched, note) values
      ('', 'olga', 'retry', '{"kind":"job","text":"birch"}', 1, ''), ('', 'sam', 'hold', 'job', 0, 'chargeback');
    insert into tenure.schedule_changes (workspace_id, schedule_key, schedule_id, changed_at, version, action, actor, note)
    select 'acme', 1, 's', now(), * from (values
      (2, 'edited', 'olga', 'suspected fraud'), (3, 'paused', 'sam', 'chargeback'), (4, 'resumed', 'sam', 'my own')) changes;
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, requested_by, status,
                             attempts, finished_at, error_detail)
    values ('acme', tenure.run_id(1, 0, 1), 's', 'job', now(), '', 'UTC', 'manual', 'olga', 'failed', 1, now(), 'No card 7')`);
  await apply(files.slice(13));
  await client.query("commit");

  const said = async (caller?: any) =>
    (await scene.library.listChanges(scene.db.pool, { ...scene.scope("s"), caller })).changes.map(
      ({ actor, note }) => `${actor}: ${note}`,
    );
  expect(await said()).toEqual(["sam: my own", "operator: ", "operator: "]);
  expect(await said({ type: "machine", subject: actor, scopes: [machineScopes.operator] })).toEqual([
    "sam: my own",
    "sam: chargeback",
    "olga: suspected fraud",
  ]);
  expect(await scene.rows(sql.unsafe`select requested_by, cause from tenure.runs`)).toEqual([
    { requested_by: "operator", cause: "No card #" },
  ]);
  expect(await logOf(scene)).toContainEqual(
    expect.objectContaining({ actor: "olga", summary: "Asked to queue 1 manual run" }),
  );
  expect(await storedLog(scene)).not.toContain("birch");
});

test("every bulk action names what it left in a workspace that is being moved, and adds no row to that workspace", async () => {
  const scene = await setScene({ job: {}, next: {} });
  const operator = operatorOf(scene);
  for (const workspaceId of ["acme", "globex"]) {
    await scene.create("on", { workspaceId, recurrence: hourly });
    await scene.create("off", { workspaceId, recurrence: hourly, paused: true });
    await scene.db.transaction((tx) => scene.library.trigger(tx, scene.scope("on", workspaceId)));
  }
  await scene.db.transaction((tx) => setFence(tx, "globex", true));
  const filter = { kind: "job" };
  const left = (...ids: string[]) =>
    ids.map((scheduleId) => ({ workspaceId: "globex", scheduleId, reason: "workspace_moved" }));

  expect(await cancelRuns(operator, { actor, filter })).toMatchObject({ matched: 2, changed: 1, left: left("on") });
  expect(await resumeSchedules(operator, { actor, filter: { ...filter, pauseReason: "user" } })).toMatchObject({
    changed: 1,
    left: left("off"),
  });
  expect(await pauseSchedules(operator, { actor, filter })).toMatchObject({ changed: 2, left: left("on") });
  await expect(pauseSchedules(operator, { actor, filter: { workspaceId: "globex" } })).rejects.toMatchObject({
    reason: "workspace_moved",
  });

  const deployed = { ...operator, kinds: new Map([["next", operator.kinds.get("next")!]]) };
  const rename = { actor, kind: "job", newKind: "next" };
  const { nextPageToken: pageToken } = await renameKind(deployed, rename);
  expect(await renameKind(deployed, { ...rename, pageToken })).toMatchObject({ changed: 2, left: left("off", "on") });
  expect(
    await scene.rows(sql.unsafe`select distinct kind from tenure.schedules where workspace_id = 'globex'`),
  ).toEqual([{ kind: "job" }]);
  expect(await storedLog(scene)).not.toContain("globex");
});

describe("dead letters", () => {
  async function withLetters(count: number) {
    const scene = await setScene();
    for (let n = 0; n < count; n++) await scene.deadLetters.add("job", new Uint8Array([255]), "junk", String(n));
    return scene;
  }

  test("are left alone while the action cannot be logged, and are then one entry however many calls it takes", async () => {
    const scene = await withLetters(203);
    const proxy = await startProxy(scene.env.TENURE_DATABASE_URL);
    const { operator } = await scene.startScheduler({ TENURE_DATABASE_URL: proxy.url });
    const request = { choice: { throughSequence: 202n }, actionId: "one" };
    proxy.refuse();
    await expect(operator.dropDeadLetters(request)).rejects.toThrow("unavailable");
    expect(await scene.deadLetters.count()).toBe(203);

    proxy.restore();
    expect(await operator.dropDeadLetters(request)).toMatchObject({ changed: 200, more: true });
    expect(await operator.dropDeadLetters(request)).toMatchObject({ changed: 2, more: false });
    expect(await logOf(scene)).toMatchObject([{ summary: "Dropped 202 dead letters", scope: "all up to number 202" }]);
  });

  test("that are dropped as the database goes are reported to the caller, and their entry claims no count", async () => {
    const scene = await withLetters(4);
    const proxy = await startProxy(scene.env.TENURE_DATABASE_URL);
    await using operator = await openOperator({}, { TENURE_DATABASE_URL: proxy.url });
    const request = { actor, action: "drop", sequences: [], throughSequence: 4 } as const;
    const drop = (sequence: number) => scene.deadLetters.drop(sequence).then(proxy.refuse);
    expect(await actOnDeadLetters(operator, scene.deadLetters, request, drop)).toEqual({ changed: 4, more: false });
    expect(await logOf(scene)).toMatchObject([{ summary: "Asked to drop 4 dead letters; 0 known to be done" }]);
  });

  test("go after 14 days, also from a stream that had no limit, unless it has been given another", async () => {
    const scene = await withLetters(1);
    const name = scene.stream.replace(/RUNS$/, "DEAD");
    const limitAfter = async (max_age?: number) => {
      if (max_age !== undefined) await scene.broker.use(({ manager }) => manager.streams.update(name, { max_age }));
      await scene.deadLetters.prepare();
      return (await scene.broker.use(({ manager }) => manager.streams.info(name))).config.max_age;
    };
    const days = (count: number) => nanos(count * 86_400_000);
    expect([await limitAfter(), await limitAfter(0), await limitAfter(days(2))]).toEqual([days(14), days(14), days(2)]);

    await scene.broker.use(({ manager }) =>
      manager.streams.update(name, { max_age: nanos(200), duplicate_window: nanos(200) }),
    );
    await expect.poll(() => scene.deadLetters.count(), { timeout: 20_000 }).toBe(0);
  });
});
