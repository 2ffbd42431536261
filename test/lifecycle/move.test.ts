import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { LifecycleService } from "../../libs/shared/gen/tenure/lifecycle/v1/lifecycle_pb.ts";
import {
  cancelMove,
  createLifecycleClient,
  defineConfig,
  eraseWorkspace,
  type LifecycleClient,
  moveWorkspace,
  sql,
} from "../../sdk/index.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { setWorkspace } from "../support/database.ts";
import { queryOnce } from "../support/query-once.ts";
import { until } from "../support/wait.ts";
import { refusal, serve, tokenWith } from "./harness.ts";

const workspaceId = "acme";
const secret = `ghp_${"a1B2".repeat(9)}`;
const hooked: unknown[] = [];
const config = defineConfig({
  kinds: {
    bill: {
      handler: (run) =>
        run.commit((tx) =>
          tx.query(
            sql.unsafe`insert into effects (run_id, workspace_id, note) values (${run.id}, ${run.workspaceId}, ${run.localTime.slice(5, 10)})`,
          ),
        ),
    },
  },
  participants: {
    app: {
      tables: {
        "public.effects": { workspace: "workspace_id" },
        "public.keys": {
          workspace: "ws",
          export: false,
          omit: ["token"],
          beforeDelete: (rows) => hooked.push(...rows),
        },
      },
    },
  },
});

/** A deployment with its lifecycle service, on 1 March 2030. No scheduler or worker runs yet. */
async function site(settings = {}, staging?: string) {
  const deployment = await prepareDeployment(config, settings);
  const { db, database } = deployment;
  const query = (text: string) => queryOnce<any>(database.url, text);
  await query("create table keys (id serial primary key, ws text, token text)");
  await deployment.setClock("2030-03-01T00:00:00Z");
  const service = await serve(database.url, config, { staging });
  const set = (standing: string, status = "enabled") => setWorkspace(db, workspaceId, { standing, status });
  return {
    ...deployment,
    ...service,
    query,
    set,
    change: (name: "create" | "pause" | "resume" | "trigger" | "backfill", request: object = {}) =>
      db.transaction((tx) =>
        (deployment.library[name] as any)(tx, {
          workspaceId,
          ...(name !== "create" && { scheduleId: "daily" }),
          ...request,
        }),
      ),
    kinds: async () => (await query("select kind from tenure.schedules order by id")).map(({ kind }) => kind),
    async erase() {
      await set("deleting");
      await eraseWorkspace(service.client, workspaceId);
      await set("provisioning");
    },
    /** Runs a scheduler and a worker until the daily schedule has caught up with this day. */
    async workUntil(day: string) {
      await deployment.setClock(`2030-${day}T12:00:00Z`);
      const processes = [await deployment.startScheduler(), await deployment.startWorker()];
      await until(
        async () => (await query(`select from tenure.runs where occurrence_at = '2030-${day}T09:00Z'`)).length,
      );
      for (const each of processes) await each.stop();
    },
  };
}

const daily = { id: "daily", kind: "bill", recurrence: { rrule: "FREQ=DAILY", start: "2030-03-01T09:00:00" } };

/** The source has a daily schedule and a secret, and is suspended. The two share their streams, too. */
async function pair() {
  const a = await site();
  const b = await site({ TENURE_NATS_PREFIX: a.nats.prefix }, a.staging);
  await a.change("create", daily);
  await a.query(`insert into keys (ws, token) values ('acme', '${secret}')`);
  await a.set("active", "suspended");
  await b.set("provisioning");
  const move = (options = {}, source = a.client, target = b.client) =>
    moveWorkspace(source, target, workspaceId, { bucket: "exports", ...options });
  return { a, b, move };
}

/** The client, but the answer to the change to this state is lost. */
function dyingAt(client: LifecycleClient, state: string): LifecycleClient {
  return {
    ...client,
    async advanceMove(request) {
      const move = await client.advanceMove(request);
      if (request.state === state) throw new Error("killed");
      return move;
    },
  };
}

test("a move keeps secrets, history and queued runs, and each day is billed once, there and back again", async () => {
  const { a, b, move } = await pair();
  await a.set("active");
  await a.workUntil("03-02");
  // The run of the 3rd is offered, and its envelope stays in the stream.
  await a.setClock("2030-03-03T12:00:00Z");
  const scheduler = await a.startScheduler();
  await until(async () => (await a.query("select from tenure.open_runs where phase = 'offered'")).length);
  await scheduler.stop();
  await a.query(
    `insert into tenure.operator_actions (workspace_id, actor, action, subject, matched, note) values ('acme', 'ann', '', '', 0, '')`,
  );
  await b.query(
    `insert into tenure.operator_actions (workspace_id, actor, action, subject, matched, note) values ('', 'bob', '', '', 0, '')`,
  );
  const sequence = () => b.query("select last_value from tenure.schedules_key_seq");
  const ownRange = await sequence();

  expect((await move({ dryRun: true })).copied?.records).toBe(9);
  await expect(move()).rejects.toMatchObject(refusal("wrong_standing", "suspended"));
  expect([await a.kinds(), await b.kinds()]).toEqual([["bill"], []]);
  await a.set("active", "suspended");
  await move();
  expect(await move()).toEqual({ workspaceId, copied: null });
  expect(await b.query("select id, token from keys")).toEqual([{ id: 1, token: secret }]);
  expect([await b.query("select actor from tenure.operator_actions order by id"), await sequence()]).toEqual([
    [{ actor: "bob" }, { actor: "ann" }],
    ownRange,
  ]);
  const staged = readdirSync(a.bucket, { recursive: true, encoding: "utf8" }).filter((name) =>
    /\.(gz|json)$/.test(name),
  );
  expect(staged).not.toEqual([]);
  for (const body of staged.map((name) => readFileSync(join(a.bucket, name)))) {
    expect(() => gunzipSync(body)).toThrow();
    expect(body.includes("tenure.schedules")).toBe(false);
  }

  // Somebody enables the source. Its worker gets the envelope, and its scheduler raises the alarm.
  await a.set("active");
  await a.setClock("2030-03-05T12:00:00Z");
  const [woken, worker] = [await a.startScheduler(), await a.startWorker()];
  await a.change("create", { id: "later", kind: "bill", onceAt: new Date("2030-03-05T00:00:00Z") });
  await until(async () => (await a.effects()).includes("03-05"));
  await until(async () => (await woken.registry.metrics()).includes('tenure_kind_undeclared{kind="moved:bill"} 1'));
  for (const name of ["pause", "trigger"] as const)
    await expect(a.change(name)).rejects.toMatchObject(refusal("workspace_moved"));
  await Promise.all([woken.stop(), worker.stop()]);
  expect(await a.effects()).toEqual(["03-01", "03-02", "03-05"]);

  await b.set("active");
  await expect(cancelMove(a.client, b.client, workspaceId)).rejects.toMatchObject(
    refusal("move_conflict", "is active"),
  );
  await b.workUntil("03-05");
  await b.set("provisioning");
  await expect(cancelMove(a.client, b.client, workspaceId)).rejects.toMatchObject(
    refusal("move_conflict", "move it back"),
  );
  await b.set("active", "suspended");
  await expect(move({}, b.client, a.client)).rejects.toMatchObject(refusal("move_conflict", "erase it there first"));
  await a.erase();
  await move({}, b.client, a.client);
  await b.erase();
  await a.set("active");
  await a.workUntil("03-06");
  expect(await a.effects()).toEqual(["03-01", "03-02", "03-03", "03-04", "03-05", "03-06"]);

  // Only the erasure of the living workspace reaches outside the database.
  expect(hooked).toEqual([]);
  await a.erase();
  expect(hooked.splice(0)).toHaveLength(1);
  expect(await a.query("select from tenure.moves")).toEqual([]);
});

test("a move that is cut off in any state can be cancelled, and never leaves both sides able to run", async () => {
  const { a, b, move } = await pair();
  for (const state of ["leaving", "arriving", "handed_over", "arrived", "left"]) {
    await expect(move({}, dyingAt(a.client, state), dyingAt(b.client, state))).rejects.toThrow("killed");
    expect([await a.kinds(), (await b.kinds()).includes("bill")], state).toEqual([
      ["moved:bill"],
      /arrived|left/.test(state),
    ]);
    if (state !== "left") {
      await expect(a.erase(), state).rejects.toMatchObject(refusal("move_unfinished", "cannot be erased"));
      const batch = { workspaceId, participant: "app" };
      await expect(a.client.purge(batch), state).rejects.toMatchObject(refusal("move_unfinished"));
      await a.set("active", "suspended");
    }
    if (state === "leaving") {
      await a.set("active");
      await expect(move()).rejects.toMatchObject(refusal("wrong_standing", "schedules stay stopped"));
      await a.set("active", "suspended");
    }
    if (!state.endsWith("ing"))
      await expect(cancelMove(a.client, undefined, workspaceId)).rejects.toMatchObject(
        refusal("move_conflict", "--to"),
      );
    const { move: copy } = await b.client.getMove({ workspaceId });

    expect(await cancelMove(a.client, b.client, workspaceId)).toEqual({ cancelled: true });
    expect([await a.kinds(), (await b.kinds()).includes("bill")], state).toEqual([["bill"], false]);
    if (copy === undefined) continue;
    await expect(move(), state).rejects.toMatchObject(refusal("move_conflict", "erase it there first"));
    // A command that had only been slow goes on with its next step.
    const late =
      state === "arriving"
        ? a.client.advanceMove({ workspaceId, state: "handed_over", id: copy.otherId, otherId: copy.id })
        : b.client.advanceMove({ workspaceId, ...copy, state: "arrived" });
    await expect(late, state).rejects.toMatchObject(refusal("move_conflict"));
    await b.erase();
  }
  expect([await cancelMove(a.client, b.client, workspaceId), hooked]).toEqual([{ cancelled: false }, []]);
});

test("a move waits for running runs, undoes itself when refused, sees a late write, and hands over to one copy only", async () => {
  const { a, b, move } = await pair();
  await a.set("active");
  await a.change("trigger");
  await a.set("active", "suspended");
  await a.query("update tenure.open_runs set phase = 'leased'");
  await expect(move({ waitSeconds: 0 })).rejects.toMatchObject(refusal("runs_running"));
  await b.query("insert into keys (ws) values ('globex')");
  const ending = () => void a.query("update tenure.open_runs set phase = 'waiting' where phase = 'leased'");
  await expect(move({ onProgress: ({ name }: any) => name.startsWith("waiting") && ending() })).rejects.toMatchObject(
    refusal("key_taken", "keys_pkey"),
  );
  expect([await a.kinds(), await a.query("select kind from tenure.open_runs")]).toEqual([["bill"], [{ kind: "bill" }]]);
  await b.query("delete from keys");

  const writing = {
    ...b.client,
    import: (request: any) =>
      a.query("insert into keys values (2, 'acme') on conflict do nothing").then(() => b.client.import(request)),
  };
  await expect(move({}, a.client, writing)).rejects.toMatchObject(
    refusal("source_changed", /public\.keys[^]*stay stopped/),
  );
  const c = await site({}, a.staging);
  await c.set("provisioning");
  await move({}, a.client, c.client);
  await expect(move()).rejects.toMatchObject(refusal("move_conflict", "this target does not have"));
  await expect(cancelMove(a.client, b.client, workspaceId)).rejects.toMatchObject(refusal("move_conflict"));
  expect([await a.kinds(), await b.kinds(), await c.kinds(), await c.query("select id from keys order by 1")]).toEqual([
    ["moved:bill"],
    ["moved:bill"],
    ["bill"],
    [{ id: 1 }, { id: 2 }],
  ]);
});

test("a restored schedule bills no day again, and leaves none out", async () => {
  const a = await site();
  await a.change("create", daily);
  await a.change("create", { ...daily, id: "held", paused: true });
  await a.workUntil("03-02");
  await a.change("trigger");
  await a.exportWhole({ prefix: "p" }, workspaceId);
  await a.workUntil("03-04");
  await a.erase();
  await a.importFrom("p", {}, workspaceId);
  await a.set("active");
  expect(await a.query("select id, pause_reason from tenure.schedules where state = 'paused' order by 1")).toEqual([
    { id: "daily", pause_reason: "imported" },
    { id: "held", pause_reason: "user" },
  ]);
  expect(await a.query("select status, outcome_code from tenure.runs where trigger = 'manual'")).toEqual([
    { status: "cancelled", outcome_code: "restored" },
  ]);

  const since = { startTime: new Date("2030-03-03T00:00:00Z") };
  await expect(a.change("resume", { legacyScheduleDisabled: true })).rejects.toMatchObject({
    reason: "last_run_time_needed",
  });
  await a.change("resume", { legacyScheduleDisabled: true, lastRunTime: new Date("2030-03-04T09:00:00Z") });
  for (const scheduleId of ["daily", "held"])
    await expect(a.change("backfill", { ...since, scheduleId })).rejects.toMatchObject({ reason: "history_pruned" });
  await a.workUntil("03-06");
  expect(await a.effects()).toEqual(["03-01", "03-02", "03-05", "03-06"]);
});

test("every RPC needs the platform's scope, and whatever sees a move's secrets needs the move's too", async () => {
  const { serviceUrl: url } = await site();
  const moveKey = Buffer.alloc(32);
  const destination = { workspaceId, bucket: "exports", prefix: "p", moveKey, manifest: "{}" };
  const ofImport = { workspaceId, source: destination };
  const ofMove: Record<string, object> = {
    ...{ planExport: destination, export: destination, stageManifest: destination, digestTable: destination },
    ...{
      planImport: ofImport,
      checkImport: ofImport,
      import: ofImport,
      getMove: destination,
      advanceMove: destination,
    },
  };
  const takingKey = LifecycleService.methods.filter(({ input }) => input.field.moveKey ?? input.field.source);
  expect(Object.keys(ofMove)).toEqual(expect.arrayContaining(takingKey.map(({ localName }) => localName)));

  using platform: any = createLifecycleClient({ url, token: await tokenWith("tenure.platform") });
  using mover: any = createLifecycleClient({ url, token: await tokenWith("tenure.move", "tenure.operator") });
  const denied = (scope: string) => refusal("missing_permission", scope, "permission_denied");
  for (const { localName, input } of LifecycleService.methods) {
    const request = input.fields.length > 0 ? destination : undefined;
    await expect(mover[localName](request), localName).rejects.toMatchObject(denied("tenure.platform"));
    if (ofMove[localName])
      await expect(platform[localName](ofMove[localName]), localName).rejects.toMatchObject(denied("tenure.move"));
  }
});
