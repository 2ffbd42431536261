import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { LifecycleService } from "../../libs/shared/gen/tenure/lifecycle/v1/lifecycle_pb.ts";
import { cancelMove, createLifecycleClient } from "../../sdk/index.ts";
import { until } from "../support/wait.ts";
import { refusal, tokenWith } from "./harness.ts";
import { daily, hooked, pair, secret, site, workspaceId } from "./sites.ts";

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
  await until(async () => (await woken.registry.metrics()).includes("tenure_fenced_workspaces 1"));
  for (const name of ["pause", "trigger"] as const)
    await expect(a.change(name)).rejects.toMatchObject(refusal("workspace_moved"));
  await expect(a.change("create", { ...daily, id: "later" })).rejects.toMatchObject(refusal("workspace_moved"));
  await Promise.all([woken.stop(), worker.stop()]);
  expect(await a.effects()).toEqual(["03-01", "03-02"]);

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
  await a.erase({ livesAt: b.client });
  await move({}, b.client, a.client);
  await b.erase({ livesAt: a.client });
  await a.set("active");
  await a.workUntil("03-06");
  expect(await a.effects()).toEqual(["03-01", "03-02", "03-03", "03-04", "03-05", "03-06"]);

  // Only the erasure of the living workspace reaches outside the database.
  expect(hooked).toEqual([]);
  await a.erase();
  expect(hooked.splice(0)).toHaveLength(1);
  expect(await a.query("select from tenure.moves")).toEqual([]);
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
  await a.importFrom("p", { acceptLosses: ["public.keys"] }, workspaceId);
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

test("every RPC needs the platform's scope, and whatever sees a backup's or a move's secrets needs the move's too", async () => {
  const { serviceUrl: url } = await site();
  const destination = { workspaceId, bucket: "exports", prefix: "p", manifest: "{}" };
  const key = Buffer.alloc(32);
  const sealed = [{ moveKey: key }, { purpose: "move", key }, { purpose: "backup", key }].map((each) => ({
    ...destination,
    ...each,
  }));
  const ofImport = sealed.map((source) => ({ workspaceId, source }));
  const ofMove: Record<string, object[]> = {
    ...{ planExport: sealed, export: sealed, stageManifest: sealed, digestTable: sealed },
    ...{ planImport: ofImport, checkImport: ofImport, import: ofImport },
    ...{ getMove: [destination], checkMove: [destination], advanceMove: [destination] },
  };
  const takingKey = LifecycleService.methods.filter(({ input }) => input.field.purpose ?? input.field.source);
  expect(Object.keys(ofMove)).toEqual(expect.arrayContaining(takingKey.map(({ localName }) => localName)));

  using platform: any = createLifecycleClient({ url, token: await tokenWith("tenure.platform") });
  using mover: any = createLifecycleClient({ url, token: await tokenWith("tenure.move", "tenure.operator") });
  const denied = (scope: string) => refusal("missing_permission", scope, "permission_denied");
  for (const { localName, input } of LifecycleService.methods) {
    const request = input.fields.length > 0 ? destination : undefined;
    await expect(mover[localName](request), localName).rejects.toMatchObject(denied("tenure.platform"));
    for (const each of ofMove[localName] ?? [])
      await expect(platform[localName](each), localName).rejects.toMatchObject(denied("tenure.move"));
  }
});
