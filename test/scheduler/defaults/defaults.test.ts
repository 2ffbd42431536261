import { describe, expect, test } from "vitest";
import { type KindOptions, schedules, sql } from "../../../sdk/index.ts";
import { adoptSchedule } from "../../../services/scheduler/defaults/adopt.ts";
import { defaultsStatus } from "../../../services/scheduler/defaults/status.ts";
import { importBatch } from "../../../services/scheduler/library/import.ts";
import { renameKind } from "../../../services/scheduler/operator/kinds.ts";
import { success } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { addWorkspace, setWorkspace } from "../../support/database.ts";
import { setScene } from "../dispatch/support/scene.ts";
import { operatorOf } from "../operator/support.ts";
import { type Replica, replicaOf } from "./support.ts";

const monthly = (day: number) => ({ cron: `0 9 ${day} * *` });
const every = (day: number, more: object = {}) => ({ everyWorkspace: { recurrence: monthly(day), ...more } });
const isPro = (workspace) => sql.fragment`${workspace}.plan = ${"pro"}`;
const ann = {
  type: "user",
  subject: "ann",
  workspaceId: "acme",
  permissions: ["job.read", "job.create", "job.manage"],
};
const refusal = (reason: string) => ({ reason });

/** The workspaces `acme` and `globex`, on 10 January 2030. Deploys and runs are made by hand. */
async function open() {
  const scene = await setScene({ job: {} });
  const { db, store } = scene;
  await scene.setClock("2030-01-10T00:00:00Z");
  await db.pool.query(sql.unsafe`alter table platform.workspaces add plan text default 'pro'`);
  const ran: Record<string, string[]> = {};
  let live: Replica | undefined;
  let library = scene.library;
  const replica = (job?: KindOptions) => replicaOf(store, { kinds: job ? { job } : {} });
  return {
    ...scene,
    ran,
    replica,
    async deploy(job?: KindOptions) {
      await live?.leave();
      library = schedules({ kinds: { job: job ?? {} } });
      await (live = replica(job)).work();
    },
    reconcile: () => live!.work(),
    context: () => live!.context,
    job: (workspaceId = "acme") => scene.schedule("job", workspaceId),
    names: async () =>
      (await scene.rows(sql.unsafe`select workspace_id || '/' || id as name from tenure.schedules order by 1`)).map(
        ({ name }) => name,
      ),
    call: (name: string, request: object = {}) =>
      db.transaction((tx) =>
        library[name](tx, { workspaceId: "acme", ...(name !== "create" && { scheduleId: "job" }), ...request }),
      ) as Promise<any>,
    adopt: (scheduleId: string, request: object = {}) =>
      db.transaction((tx) => adoptSchedule(live!.context, tx, { workspaceId: "acme", scheduleId, ...request })),
    setPlan: (plan: string) =>
      db.pool.query(sql.unsafe`update platform.workspaces set plan = ${plan} where id = 'acme'`),
    status: () => defaultsStatus(db.pool),
    async runTo(day: string) {
      await scene.setClock(`2030-${day}T12:00:00Z`);
      while (await db.pool.exists(sql.unsafe`select from tenure.schedules where claim_at <= tenure.now()`)) {
        for (const offer of await scene.claim("job", ["acme", "globex", "(global)"])) {
          const grant = await scene.lease(offer);
          (ran[grant.workspaceId] ??= []).push(
            [grant.localTime.slice(5, 10), ...(Object.values(grant.payload) as number[])].join(" "),
          );
          await finishRuns(store, [{ ...grant, ending: success }]);
        }
      }
    },
    skipped: async (workspaceId = "acme") =>
      (await scene.runs("job", workspaceId))
        .filter(({ status }) => status === "skipped")
        .map(
          (run) =>
            `${[run.occurrenceTime, run.skippedThroughTime!].map((time) => time.toISOString().slice(5, 10)).join("..")} ${run.outcomeCode}`,
        ),
  };
}

describe("everyWorkspace", () => {
  test("covers the active workspaces, suspended or not, each in its zone, also when that changes", async () => {
    const { db, deploy, reconcile, names, job, runTo, ran } = await open();
    await setWorkspace(db, "acme", { timeZone: "Asia/Tokyo" });
    await setWorkspace(db, "globex", { status: "suspended" });
    for (const standing of ["provisioning", "deleting", "deleted"]) await addWorkspace(db, standing, { standing });
    await deploy(every(15));
    expect(await names()).toEqual(["acme/job", "globex/job"]);
    expect(await job()).toMatchObject({
      nextRunTime: new Date("2030-01-15T00:00Z"),
      declared: { overridden: [], editable: true, withdrawn: false },
    });

    await runTo("01-15");
    await setWorkspace(db, "acme", { timeZone: "Pacific/Honolulu" });
    await addWorkspace(db, "nowhere", { timeZone: "Mars/Olympus", status: "suspended" });
    await reconcile();
    // It is not yet nine there, and January has had its run.
    expect((await job()).nextRunTime).toEqual(new Date("2030-02-15T19:00Z"));
    expect((await job("nowhere")).recurrence?.timeZone).toBe("UTC");
    await setWorkspace(db, "acme", { timeZone: "" });
    await reconcile();
    expect(await job()).toMatchObject({ version: 2, recurrence: { timeZone: "Pacific/Honolulu" } });
    expect(ran).toEqual({ acme: ["01-15"] });
  });

  test("a change and its rollback bill each month once, at the price of its time", async () => {
    const { deploy, runTo, ran, setClock, call } = await open();
    await deploy(every(15, { payload: { price: 1 } }));
    await runTo("01-16");
    await deploy(every(20, { payload: { price: 1 } }));
    await runTo("02-17");
    await deploy(every(15, { payload: { price: 1 } }));
    await setClock("2030-03-16T00:00:00Z");
    await deploy(every(15, { payload: { price: 2 } }));
    await runTo("04-16");
    expect(ran.acme).toEqual(["01-15 1", "02-15 1", "03-15 1", "04-15 2"]);
    expect((await call("listChanges")).changes.map(({ actor }) => actor)).toEqual(Array(4).fill("config"));
  });

  test("a change of cadence neither doubles nor empties the current period", async () => {
    const { deploy, runTo, ran } = await open();
    await deploy({ everyWorkspace: { recurrence: { cron: "0 9 15 1,4,7,10 *" } } });
    await runTo("01-16");
    await deploy(every(20));
    await runTo("02-10");
    await deploy({ everyWorkspace: { recurrence: { cron: "0 9 * * 1" } } });
    await runTo("02-26");
    // It is Tuesday. This week has had its run, and February three.
    await deploy({ everyWorkspace: { recurrence: { cron: "0 9 28 * *" } } });
    await runTo("04-10");
    await deploy({ everyWorkspace: { recurrence: { cron: "0 9 15 6,12 *" } } });
    await runTo("06-16");
    expect(ran.acme).toEqual(["01-15", "02-11", "02-18", "02-25", "03-28", "04-28", "06-15"]);
  });

  test("what a tenant changed, and its pause, survive; the rest follows; and a reset goes back", async () => {
    const { db, deploy, reconcile, call, job } = await open();
    await deploy(every(15, { payload: { price: 1 } }));
    // A form sends back what it did not change.
    const { recurrence, payload } = await job();
    await call("update", { changes: { recurrence: { ...recurrence, ...monthly(25) }, payload }, caller: ann });
    await call("pause", { caller: ann });
    await setWorkspace(db, "acme", { timeZone: "Europe/Paris" });
    await deploy({ ...every(20, { payload: { price: 2 } }), overlap: "allow" });
    expect(await job()).toMatchObject({
      recurrence: { ...monthly(25), timeZone: "Europe/Paris" },
      payload: { price: 2 },
      overlap: "allow",
      pauseReason: "user",
      declared: { overridden: ["recurrence"] },
    });

    await call("update", { changes: { recurrence: { timeZone: "UTC" }, payload: { price: 0 } } });
    await reconcile();
    expect((await job()).declared?.overridden).toEqual(["recurrence", "recurrence.time_zone", "payload"]);
    const byDefault = { ...monthly(20), timeZone: "Europe/Paris" };
    expect((await call("preview", { recurrence: {} })).defaultRecurrence).toMatchObject(byDefault);
    const reset = { recurrence: byDefault, payload: { price: 2 }, pauseReason: "user", declared: { overridden: [] } };
    expect(await call("reset", { caller: ann })).toMatchObject(reset);
    await deploy(every(21));
    expect((await job()).recurrence).toMatchObject(monthly(21));
  });

  test("time outside `where`, or while the default is removed, is skipped; what was due before still runs", async () => {
    const { deploy, reconcile, setPlan, setClock, runTo, ran, skipped, job, call } = await open();
    await deploy(every(15, { where: isPro }));
    await setClock("2030-01-16T00:00:00Z");
    await setPlan("free");
    await reconcile();
    expect(await job()).toMatchObject({ state: "ended", nextRunTime: null, declared: { withdrawn: true } });
    await runTo("03-10");
    // Neither an edit nor a resume starts it.
    await call("update", { changes: { recurrence: monthly(5) } });
    await call("pause");
    expect((await call("resume", { catchUp: true })).state).toBe("ended");
    await runTo("04-01");
    await setPlan("pro");
    await reconcile();
    await runTo("04-20");
    await deploy();
    await runTo("06-01");
    await deploy(every(15));
    await runTo("06-20");
    expect(ran).toEqual({ acme: ["01-15", "04-05", "06-05"], globex: ["01-15", "02-15", "03-15", "04-15", "06-15"] });
    expect(await skipped()).toEqual(["02-15..02-15 withdrawn", "03-05..03-05 withdrawn", "05-05..05-05 withdrawn"]);
  });

  test("a backlog too long to queue keeps its rule until it has run, but is stopped all the same", async () => {
    const { deploy, setClock, job, skipped, logs } = await open();
    await deploy({ everyWorkspace: { recurrence: { cron: "* * * * *" } } });
    await setClock("2030-01-12T00:00:30Z");
    await deploy(every(15));
    expect((await job()).recurrence?.cron).toBe("* * * * *");
    expect(logs.find(({ level }) => level === 40)).toMatchObject({ kind: "job", schedules: 2 });
    await deploy({});
    expect([(await job()).state, await skipped()]).toEqual(["ended", ["01-10..01-12 retimed"]]);
  });

  test("it cannot be deleted, copied or given a second rule, by any way in", async () => {
    const { db, deploy, call, context, names } = await open();
    await deploy(every(15));
    const second = { kind: "job", id: "again", recurrence: monthly(1) };
    for (const name of ["delete", "duplicate"])
      await expect(call(name)).rejects.toMatchObject(refusal("default_schedule"));
    await expect(call("create", second)).rejects.toMatchObject(refusal("default_schedule"));
    const library = { ...context(), scheduleQuota: 1, changesManaged: true };
    const line = { ...second, workspaceId: "acme" };
    expect(await importBatch(library, db.pool, [line], { enable: false, save: false })).toMatchObject([
      refusal("default_schedule"),
    ]);
    await call("create", { kind: "job", id: "once", onceAt: new Date("2031-01-01") });
    await expect(call("update", { scheduleId: "once", changes: { recurrence: monthly(1) } })).rejects.toMatchObject(
      refusal("default_schedule"),
    );
    await expect(call("update", { changes: { onceAt: new Date() } })).rejects.toMatchObject({ field: "once_at" });
    await expect(call("reset", { scheduleId: "once" })).rejects.toMatchObject(refusal("no_default"));
    expect(await names()).toEqual(["acme/job", "acme/once", "globex/job"]);
  });

  test("with editable: false its people cannot change it, though a service can", async () => {
    const { deploy, call } = await open();
    await deploy(every(15, { editable: false }));
    const requests = {
      update: { changes: { recurrence: monthly(1) } },
      reset: {},
      pause: {},
      backfill: { startTime: new Date("2029-01-01"), acrossTimingChange: true },
      create: { kind: "job", onceAt: new Date() },
    };
    for (const [name, request] of Object.entries(requests)) {
      await expect(call(name, { ...request, caller: ann }), name).rejects.toMatchObject(refusal("not_editable"));
      await call(name, request);
    }
  });

  test("its people cannot keep it away with a one-off, or by taking its id", async () => {
    const { db, deploy, reconcile, setPlan, call, runTo, ran } = await open();
    await setPlan("free");
    await deploy(every(15, { where: isPro }));
    const onceAt = new Date("2099-01-01");
    await call("create", { kind: "job", onceAt, caller: ann });
    const library = schedules({ kinds: { job: every(15), other: {} } });
    const caller = { ...ann, permissions: ["job.create", "other.create"] };
    for (const taking of [
      { kind: "job", onceAt },
      { kind: "other", recurrence: monthly(1) },
    ]) {
      const request = { workspaceId: "acme", id: "job", caller, ...taking };
      await expect(db.transaction((tx) => library.create(tx, request))).rejects.toMatchObject(
        refusal("default_schedule"),
      );
    }
    await setPlan("pro");
    await reconcile();
    await runTo("02-20");
    expect(ran.acme).toEqual(["01-15", "02-15"]);
  });

  test("once it is withdrawn, its people cannot run it, get round its lock, or delete what they may not edit", async () => {
    const { deploy, reconcile, setPlan, setClock, call, runTo, ran } = await open();
    await deploy(every(15, { where: isPro, editable: false }));
    await setClock("2030-01-16T00:00:00Z");
    await setPlan("free");
    await reconcile();
    await expect(call("delete", { caller: ann })).rejects.toMatchObject(refusal("not_editable"));

    await setPlan("pro");
    await deploy(every(15, { where: isPro }));
    await setPlan("free");
    await reconcile();
    await runTo("03-20");
    const requests = { trigger: {}, backfill: { startTime: new Date("2030-02-01") } };
    for (const [name, request] of Object.entries(requests))
      await expect(call(name, { ...request, caller: ann }), name).rejects.toMatchObject(refusal("no_default"));
    expect(ran.acme).toEqual(["01-15"]);

    await setPlan("pro");
    await reconcile();
    await call("pause", { locked: true });
    await setPlan("free");
    await reconcile();
    await expect(call("create", { kind: "job", recurrence: monthly(1), caller: ann })).rejects.toMatchObject(
      refusal("pause_locked"),
    );
  });

  test.for(["pro", "free"])(
    "a rename of its kind drops no period, and keeps a %s workspace's default",
    async (plan) => {
      const scene = await open();
      const { store, deploy, reconcile, setPlan, setClock, adopt, runTo, ran, skipped } = scene;
      const before = replicaOf(store, { kinds: { old: every(15, { where: isPro }) } });
      await before.work();
      await setPlan(plan);
      await before.work();
      await before.leave();
      await deploy({});
      await setClock("2030-02-16T00:00:00Z");
      const request = { actor: "ada", kind: "old", newKind: "job", pageToken: "" };
      do request.pageToken = (await renameKind(operatorOf(scene), request)).nextPageToken;
      while (request.pageToken);
      await deploy(every(15, { where: isPro }));
      await adopt("old");
      await runTo("03-20");
      await setPlan("pro");
      await reconcile();
      await runTo("04-20");
      expect([ran.acme, await skipped()]).toEqual(
        plan === "pro" ? [["01-15", "02-15", "03-15", "04-15"], []] : [["04-15"], ["01-15..03-15 withdrawn"]],
      );
    },
  );

  test("a record that is locked costs only itself", async () => {
    const { deploy, reconcile, begin, names } = await open();
    const other = await begin();
    await other.query("update platform.workspaces set plan = 'free' where id = 'acme'");
    await deploy(every(15));
    expect(await names()).toEqual(["globex/job"]);
    await other.query("commit");
    await reconcile();
    expect(await names()).toEqual(["acme/job", "globex/job"]);
  });
});

describe("replicas", () => {
  test("a declaration applies once all that live agree, and meanwhile new workspaces get the one in force", async () => {
    const { db, replica, job, status, advance } = await open();
    const [old, next] = [replica(every(15)), replica(every(20))];
    await old.work();
    await addWorkspace(db, "initech");
    for (const each of [next, old, next]) await each.work();
    expect([await job(), await job("initech")]).toMatchObject(Array(2).fill({ version: 1, recurrence: monthly(15) }));
    expect(await status()).toEqual([{ kind: "job", isAgreed: false, awaitingAdoption: 0 }]);

    // The old one is killed, and says no more.
    for (const seconds of [16, 16]) await advance(seconds).then(() => next.work());
    expect([await job(), await status()]).toMatchObject([{ version: 2, recurrence: monthly(20) }, []]);
    const back = replica(every(15));
    await back.work();
    expect((await job()).version).toBe(2);
    await next.leave();
    await back.work();
    expect(await job()).toMatchObject({ version: 3, recurrence: monthly(15) });
  });

  test("after an outage of the database, the first to be back does not take the others for dead", async () => {
    const { replica, job, advance } = await open();
    const [old, next] = [replica(every(15)), replica()];
    for (const each of [old, next]) await each.work();
    await advance(600);
    for (const each of [next, next, old, next, next]) await each.work();
    expect(await job()).toMatchObject({ version: 1, state: "enabled" });
  });
});

describe("a schedule from before the default", () => {
  const legacy = { kind: "job", id: "old", recurrence: monthly(15) };

  test("keeps the default away until it is adopted, with its history and what it has in common", async () => {
    const { deploy, reconcile, call, adopt, runTo, ran, names, status, runs, job } = await open();
    await call("create", { ...legacy, payload: { price: 7 } });
    await runTo("01-16");
    const [first] = await runs("old");
    await deploy(every(15, { payload: { price: 1 } }));
    expect([await names(), await status()]).toEqual([
      ["acme/old", "globex/job"],
      [{ kind: "job", isAgreed: true, awaitingAdoption: 1 }],
    ]);
    expect((await adopt("old")).declared?.overridden).toEqual(["payload"]);
    await reconcile();
    expect([await names(), await status()]).toEqual([["acme/job", "globex/job"], []]);
    expect(await runs("job")).toEqual([{ ...first, scheduleId: "job" }]);
    expect((await call("listChanges")).changes.map(({ action }) => action)).toEqual(["edited", "created"]);
    await deploy(every(20, { payload: { price: 1 } }));
    await runTo("02-21");
    expect([ran.acme, (await job()).recurrence?.cron]).toEqual([["01-15 7", "02-20 7"], "0 9 20 * *"]);
  });

  test("if it is deleted, the default does not run its last period again", async () => {
    const { deploy, reconcile, call, runTo, ran } = await open();
    await call("create", legacy);
    await runTo("01-16");
    await deploy(every(20));
    await call("delete", { scheduleId: "old" });
    await reconcile();
    await runTo("02-21");
    expect(ran).toEqual({ acme: ["01-15", "02-20"], globex: ["01-20", "02-20"] });
  });

  test("after a rollback, a program that saves it again under its old id goes on from there", async () => {
    const { deploy, call, adopt, runTo, ran } = await open();
    await call("create", legacy);
    await deploy(every(15));
    await adopt("old");
    await runTo("01-16");
    await deploy({});
    await call("create", { ...legacy, recurrence: monthly(20) });
    await runTo("02-21");
    await deploy(every(25));
    await runTo("03-21");
    // The default comes back once that one is gone, and leaves out the month that it has run.
    await call("delete", { scheduleId: "old" });
    await deploy(every(25));
    await runTo("04-26");
    expect(ran.acme).toEqual(["01-15", "02-20", "03-20", "04-25"]);
  });

  test("is not adopted beside another, outside `where`, or while it runs", async () => {
    const { deploy, call, adopt, setPlan, setClock, claim, names } = await open();
    for (const id of ["old", "older"]) await call("create", { ...legacy, id });
    await deploy(every(15, { where: isPro }));
    await expect(adopt("old")).rejects.toMatchObject(refusal("several_schedules"));
    await call("delete", { scheduleId: "older" });
    await setPlan("free");
    await expect(adopt("old")).rejects.toMatchObject(refusal("not_covered"));
    await setPlan("pro");
    await setClock("2030-01-16T00:00:00Z");
    await claim("job", ["acme"]);
    await expect(adopt("old")).rejects.toMatchObject(refusal("run_in_progress"));
    expect(await names()).toEqual(["acme/old", "globex/job"]);
  });
});

describe("global", () => {
  const global = (day: number) => ({ global: { recurrence: monthly(day) } });

  test("is one schedule that follows the config, and that no person reaches", async () => {
    const { deploy, call, runTo, ran, names } = await open();
    await deploy(global(15));
    await runTo("01-16");
    await deploy(global(20));
    await runTo("02-21");
    expect([await names(), ran]).toEqual([["(global)/job"], { "(global)": ["01-15", "02-20"] }]);
    expect((await call("list", { caller: ann })).schedules).toEqual([]);
    for (const caller of [ann, { ...ann, workspaceId: "(global)" }]) {
      await expect(call("get", { workspaceId: "(global)", caller })).rejects.toMatchObject(
        refusal("workspace_not_found"),
      );
    }
    await expect(call("create", { kind: "job", onceAt: new Date() })).rejects.toMatchObject(refusal("global_kind"));
  });

  test("takes over from a made-up customer's schedule by adoption, and never runs beside it", async () => {
    const { deploy, call, adopt, runTo, ran, names, runs } = await open();
    await call("create", { kind: "job", id: "old", recurrence: monthly(15) });
    await deploy(global(20));
    await runTo("01-17");
    expect(await names()).toEqual(["acme/old"]);
    await adopt("old", { reset: true });
    await runTo("02-21");
    expect([await names(), ran]).toEqual([["(global)/job"], { acme: ["01-15"], "(global)": ["02-20"] }]);
    expect(await runs("job", "(global)")).toHaveLength(2);
  });

  test("a kind that turns global stops in the workspaces", async () => {
    const { deploy, runTo, ran } = await open();
    await deploy(every(15));
    await deploy(global(15));
    await runTo("01-16");
    expect(ran).toEqual({ "(global)": ["01-15"] });
  });
});

test("a kind's policies reach the schedules that named none, and copies of them, but none saved by a release", async () => {
  const { db, deploy, call, schedule } = await open();
  const create = (id: string, fields: object = {}) =>
    call("create", { kind: "job", id, recurrence: monthly(15), ...fields });
  for (const id of ["plain", "edited", "released"]) await create(id);
  await create("named", { missedRuns: "all" });
  await call("update", { scheduleId: "edited", changes: { overlap: "wait" } });
  await call("duplicate", { scheduleId: "named", newScheduleId: "copy" });
  await db.pool.query(sql.unsafe`update tenure.schedules set follows = null where id = 'released'`);
  await deploy({ missedRuns: "latest", overlap: "allow", jitterSeconds: 600 });
  const found = await Promise.all(["plain", "edited", "named", "copy", "released"].map((id) => schedule(id)));
  expect(found.map((each) => `${each.missedRuns} ${each.overlap} ${each.jitterSeconds}`)).toEqual([
    "latest allow 600",
    "latest wait 600",
    "all allow 600",
    "all allow 600",
    "all wait 0",
  ]);
  const delayed = sql.unsafe`select id from tenure.schedules where due_at > next_at and claim_at = due_at order by id`;
  expect(await db.pool.anyFirst(delayed)).toEqual(["edited", "named", "plain"]);
});
