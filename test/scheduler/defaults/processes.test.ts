import { describe, expect, test } from "vitest";
import { z } from "zod";
import { type Config, eraseWorkspace, moveWorkspace, provisionWorkspace, sql } from "../../../sdk/index.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { serve } from "../../lifecycle/harness.ts";
import { addWorkspace, setWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import { setScene, write } from "../dispatch/support/scene.ts";
import { replicaOf } from "./support.ts";

const recurrence = { cron: "0 * * * *" };

test("a scheduler gives the defaults, their runs take either delivery, and the RPCs reach them", async () => {
  const scene = await setScene({
    digest: { everyWorkspace: { recurrence }, handler: (run) => write(run, `digest ${run.workspaceId}`) },
    direct: { global: { recurrence }, workspaceConcurrency: 1, handler: write },
    streamed: { global: { recurrence }, delivery: "stream", handler: write },
  });
  const [scheduler] = await scene.start();
  await until(async () => (await scene.rows(sql.unsafe`select from tenure.schedules`)).length === 4);
  await scene.advance(3600);
  await until(async () => (await scene.effects()).length === 4);
  expect((await scene.effects()).sort()).toEqual(["digest acme", "digest globex", "direct", "streamed"]);

  const ann = scheduler.user("ann", ["digest.read", "digest.manage", "direct.read", "direct.manage"]);
  const [{ id, version }, ...others] = (await ann.listSchedules({})).schedules;
  expect([id, others]).toEqual(["digest", []]);
  const edit = { schedule: { id, version, recurrence: { cron: "30 * * * *" } }, updateMask: { paths: ["recurrence"] } };
  await ann.updateSchedule(edit);
  expect(await ann.previewSchedule({ scheduleId: id })).toMatchObject({
    schedule: { declared: { overridden: ["recurrence"], editable: true } },
    defaultRecurrence: recurrence,
  });
  expect((await ann.resetSchedule({ scheduleId: id })).schedule).toMatchObject({
    recurrence,
    declared: { overridden: [] },
  });

  const global = { workspaceId: "(global)", scheduleId: "direct" };
  expect((await scheduler.service.pauseSchedule(global)).schedule?.version).toBe(2);
  await expect(ann.getSchedule(global)).rejects.toThrow("another workspace");
  await expect(scheduler.user("eve", ["direct.read"], "(global)").getSchedule(global)).rejects.toThrow("no workspace");
  await scheduler.stop();
  expect(await scene.rows(sql.unsafe`select from tenure.replicas`)).toEqual([]);
});

describe("a bad declaration is a fault of the config, with its path", () => {
  const every = (fields: object) => ({ everyWorkspace: { recurrence, ...fields } });

  test.each([
    [every({ recurrence: { cron: "0 25 * * *" } }), "everyWorkspace.recurrence.cron: "],
    [every({ recurrence: { rrule: "FREQ=SECONDLY" } }), "everyWorkspace.recurrence.rrule: fires 1 s apart"],
    [every({ recurrence: { rrule: "FREQ=DAILY;COUNT=3" } }), "everyWorkspace.recurrence.start: is required"],
    [every({ recurrence: { ...recurrence, calendar: "us", roll: "skip" } }), "everyWorkspace.recurrence.calendar: "],
    [every({ recurrence: {} }), "everyWorkspace.recurrence.rrule: "],
    [every({ recurrence: "0 7 * * *" }), "everyWorkspace.recurrence: "],
    [every({ where: () => true }), "everyWorkspace.where: must return SQL"],
    [every({ where: "plan = 'pro'" }), "everyWorkspace.where: must be a function"],
    [{ global: { recurrence: { ...recurrence, timeZone: "Mars/Olympus" } } }, "global.recurrence.timeZone: "],
    [{ global: { recurrence, editable: false } }, "global: "],
    [{ ...every({}), global: { recurrence } }, "global: cannot be set beside everyWorkspace"],
    [{ global: { recurrence }, whileSuspended: "skip" }, "whileSuspended: "],
    [{ global: { recurrence }, events: "job" }, 'events: "job" is global'],
  ])("%j", (job, fault) => {
    expect(() => resolveConfig({ kinds: { job } } as Config)).toThrow(`\n  kinds.job.${fault}`);
  });

  test("also one that only the payload's schema or the database shows", async () => {
    const scene = await setScene({
      job: { payload: z.object({ cents: z.int() }), ...every({ where: (w) => sql.fragment`${w}.plna = 'pro'` }) },
    });
    await expect(scene.startScheduler()).rejects.toThrow(
      /kinds.job.everyWorkspace.payload.cents: .*\n {2}kinds.job.everyWorkspace.where: column w.plna does not exist/,
    );
  });
});

describe("through a workspace's life", () => {
  const kinds = { job: { everyWorkspace: { recurrence } }, rates: { global: { recurrence } } };
  const config = { kinds, participants: { app: { tables: { "public.effects": { workspace: "workspace_id" } } } } };

  async function site(staging?: string) {
    const scene = await setScene(kinds);
    const lifecycle = await serve(scene.database.url, config, { staging });
    let replica = replicaOf(scene.store, config);
    return {
      ...scene,
      ...lifecycle,
      reconcile: () => replica.work(),
      async deploy(next: Config) {
        await replica.leave();
        await (replica = replicaOf(scene.store, next)).work();
      },
      set: (standing: string, status = "enabled") => setWorkspace(scene.db, "acme", { standing, status }),
      of: (workspaceId = "acme") =>
        scene.db.pool.anyFirst(sql.unsafe`
          select concat_ws(' ', id, rrule, state, pause_reason) from tenure.schedules where workspace_id = ${workspaceId}`),
    };
  }
  const [running, waiting] = ["job CRON:0 * * * * enabled", "job CRON:0 * * * * paused imported"];
  const later = { kinds: { ...kinds, job: { everyWorkspace: { recurrence: { cron: "5 * * * *" } } } } };

  test("provisioning gives the default in force at once, and an erasure leaves none behind", async () => {
    const a = await site();
    await a.set("provisioning");
    for (const _ of [1, 2]) await provisionWorkspace(a.client, "acme");
    expect(await a.of()).toEqual([running]);
    await a.deploy(later);
    await addWorkspace(a.db, "initech", { standing: "provisioning" });
    await provisionWorkspace(a.client, "initech");
    expect(await a.of("initech")).toEqual(["job CRON:5 * * * * enabled"]);

    await a.set("deleting");
    await eraseWorkspace(a.client, "acme");
    await a.reconcile();
    expect([await a.of(), await a.of("(global)")]).toEqual([[], ["rates CRON:0 * * * * enabled"]]);
    await expect(a.exportWhole({}, "(global)")).rejects.toThrow("There is no workspace");
    await a.set("active");
    await a.reconcile();
    expect(await a.of()).toEqual(["job CRON:5 * * * * enabled"]);
  });

  test("a move takes the one default along, and the source no longer touches it", async () => {
    const a = await site();
    const b = await site(a.staging);
    await a.set("active", "suspended");
    await b.set("provisioning");
    for (const each of [a, b]) await each.reconcile();
    const key = sql.unsafe`select key::text from tenure.schedules where workspace_id = 'acme'`;
    await moveWorkspace(a.client, b.client, "acme", { bucket: "exports" });
    await b.set("active");
    for (const each of [a, b]) await each.deploy(later);
    expect([await a.of(), await b.of()]).toEqual([[running], ["job CRON:5 * * * * enabled"]]);
    expect(await b.rows(key)).toEqual(await a.rows(key));
    await a.deploy({});
    expect(await a.of()).toEqual([running]);
  });

  test.each(["running", "withdrawn", "not yet declared"])(
    "an imported copy does not run beside its original, if the default was %s at the export",
    async (was) => {
      const a = await site();
      const b = await site(a.staging);
      if (was !== "not yet declared") await a.reconcile();
      if (was === "withdrawn") await a.deploy({});
      await a.rows(sql.unsafe`insert into effects (workspace_id) values ('acme')`);
      await a.exportWhole({ prefix: "copy" }, "acme");
      await b.set("provisioning");
      await b.reconcile();
      await b.importFrom("copy", {}, "acme");
      await b.set("active");
      await b.reconcile();
      expect(await b.of()).toEqual([waiting]);
      await b.db.transaction((tx) => b.library.resume(tx, { ...b.scope("job"), legacyScheduleDisabled: true }));
      await b.deploy(later);
      expect(await b.of()).toEqual(["job CRON:5 * * * * enabled"]);
    },
  );
});
