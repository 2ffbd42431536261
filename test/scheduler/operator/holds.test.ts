import { describe, expect, test } from "vitest";
import { Refusal, sql } from "../../../sdk/index.ts";
import { groupFailures, holdKind, readHealth, releaseKind } from "../../../sdk/operator.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { countDue, nextDue } from "../../../services/scheduler/dispatch/due.ts";
import { chooseProbe, claimProbe } from "../../../services/scheduler/runs/breaker.ts";
import { fault, success } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { claimFromLines, scanLines } from "../../../services/scheduler/runs/limits/lines.ts";
import { until } from "../../support/wait.ts";
import { at, hourly, type Scene, setScene, write } from "../dispatch/support/scene.ts";
import { addWorkspaces, countOf, isOpen, operatorOf } from "./support.ts";

const job = { kind: "job", actor: "ada" };

describe("a hold", () => {
  test("starts nothing, even what is on offer; on release each schedule's missed_runs applies", async () => {
    const scene = await setScene({ job: { handler: (run) => write(run) } });
    await scene.create("offered");
    await scene.create("all", { recurrence: hourly });
    await scene.create("latest", { recurrence: hourly, missedRuns: "latest" });
    const [offer] = await scene.claim();
    expect([await holdKind(operatorOf(scene), job), await holdKind(operatorOf(scene), job)]).toEqual([true, false]);
    await scene.setClock(at("03:10:00"));

    expect(await scene.lease(offer!)).toBe("none");
    expect(await scene.openRuns()).toMatchObject([{ phase: "waiting", attempts: 0, faults: 0 }]);
    expect(await scene.claim()).toEqual([]);
    expect(await nextDue(scene.store.db, [{ name: "job", since: 0 }])).toMatchObject([{ claimTime: null }]);
    expect(await countDue(scene.store.db, ["job"])).toBe(0);
    expect(await readHealth(scene.db, ["job"])).toMatchObject([{ waiting: 3, hold: { actor: "ada" } }]);

    await scene.start();
    await releaseKind(operatorOf(scene), job);
    await scene.idle();
    expect(await scene.history("offered")).toEqual(["00:30 succeeded"]);
    expect(await scene.history("all")).toEqual(["01:00 succeeded", "02:00 succeeded", "03:00 succeeded"]);
    expect(await scene.history("latest")).toEqual(["01:00-02:00 skipped", "03:00 succeeded"]);
  });

  test("is not lifted by a release that saw another hold, or none, or no outage", async () => {
    const scene = await setScene({ job: {} });
    const operator = operatorOf(scene);
    const health = async () => (await readHealth(scene.db, ["job"]))[0]!;
    await holdKind(operator, job);
    const first = { holdTime: (await health()).hold!.time };
    await releaseKind(operator, job);
    expect(await releaseKind(operator, { ...job, seen: first })).toBe(false);
    await scene.advance(60);
    await holdKind(operator, { ...job, actor: "bob" });
    const second = { holdTime: (await health()).hold!.time };
    const refusal = { reason: "kind_changed" };
    for (const seen of [first, {}])
      await expect(releaseKind(operator, { ...job, seen })).rejects.toMatchObject(refusal);
    await scene.db.pool.query(sql.unsafe`update tenure.kinds set opened_at = tenure.now()`);
    await expect(releaseKind(operator, { ...job, seen: second })).rejects.toMatchObject(refusal);
    const { hold, breakerOpenTime } = await health();
    expect(hold?.actor).toBe("bob");
    expect(await releaseKind(operator, { ...job, seen: { ...second, breakerOpenTime: breakerOpenTime! } })).toBe(true);
    expect([(await health()).hold ?? null, await isOpen(scene)]).toEqual([null, 0]);
  });

  test("stops the lines of a kind with limits, and is refused for a name that is mistyped", async () => {
    const scene = await setScene({ job: { workspaceConcurrency: 1 } });
    const claim = () =>
      scene.store.db.transaction((tx) =>
        claimFromLines(scene.store, tx, scene.store.kinds.get("job")!, () => [{ workspaceId: "acme", most: 5 }]),
      );
    await scene.create("s");
    await scanLines(scene.store, "job", 0);
    await holdKind(operatorOf(scene), job);
    expect([(await scanLines(scene.store, "job", 0)).ids, (await claim()).offers]).toEqual([[], []]);
    await releaseKind(operatorOf(scene), job);
    expect((await claim()).offers).toHaveLength(1);
    await expect(holdKind(operatorOf(scene), { ...job, kind: "jbo" })).rejects.toMatchObject({
      reason: "unknown_kind",
    });
  });
});

/** Takes the next run of a workspace through one attempt. */
async function attempt(scene: Scene, workspaceId: string, ending = fault("down")) {
  const offers = await scene.claim("job", [workspaceId], 1);
  await finishRuns(scene.store, [{ ...(await scene.lease(offers[0]!)), ending }]);
}

async function pass(scene: Scene) {
  const probe = await chooseProbe(scene.store, "job");
  if (probe) await scene.store.db.transaction((tx) => claimProbe(scene.store, tx, probe));
  await scene.sweep();
}

describe("the breaker", () => {
  test("opens at twenty faults in a row across five workspaces, and a success starts the count again", async () => {
    const scene = await setScene({ job: { maxAttempts: 100, backoffSeconds: 0 } });
    const workspaces = await addWorkspaces(scene, 5);
    for (const workspaceId of [...workspaces, "acme"]) await scene.create("s", { workspaceId });
    for (let index = 0; index < 19; index++) await attempt(scene, workspaces[index % 5]!);
    await attempt(scene, "acme", success);
    for (let index = 0; index < 21; index++) await attempt(scene, workspaces[index % 4]!);
    expect(await isOpen(scene)).toBe(0);
    await attempt(scene, "w4");
    expect(await isOpen(scene)).toBe(1);
  });

  test("gives back the attempts, runs, streaks and pauses that its first faults cost, and probes one run at a time", async () => {
    const scene = await setScene({
      job: { maxAttempts: 2, backoffSeconds: 0, pauseAfterFailures: 1, events: "tell" },
      tell: {},
    });
    const workspaces = await addWorkspaces(scene, 12);
    for (const workspaceId of workspaces) await scene.create("s", { workspaceId, recurrence: hourly });
    await scene.setClock(at("02:10:00"));
    for (const id of [...workspaces.slice(0, 9), ...workspaces.slice(0, 11)]) await attempt(scene, id);
    expect(await countOf(scene, sql.fragment`tenure.schedules where state = 'paused'`)).toBe(9);

    await pass(scene);
    await pass(scene);
    expect(await countOf(scene, sql.fragment`tenure.schedules where state = 'paused' or failure_streak > 0`)).toBe(0);
    expect(await countOf(scene, sql.fragment`tenure.runs`)).toBe(0);
    expect(
      await scene.rows(
        sql.unsafe`select payload ->> 'type' as type, count(*)::int from tenure.schedules where kind = 'tell' group by 1 order by 1`,
      ),
    ).toEqual(
      ["run_failed", "run_restored", "schedule_paused", "schedule_resumed"].map((type) => ({ type, count: 9 })),
    );
    expect((await readHealth(scene.db, ["job", "tell"]))[0]).toMatchObject({
      retrying: 11,
      waiting: 12,
      behindSeconds: expect.closeTo(4200, -2),
    });
    expect((await groupFailures(operatorOf(scene), { filter: { outcomeCode: "error" } })).causes).toMatchObject([
      { status: "queued", text: "down", runs: 11 },
    ]);
    const open = await scene.openRuns();
    expect(open.filter(({ faults }) => faults > 0)).toEqual([]);
    const [probe, ...others] = open.filter(({ phase }) => phase === "offered");
    expect([probe.workspace_id, others]).toEqual(["w11", []]);

    const grant = await scene.lease({ runId: probe.id, workspaceId: "w11" } as never);
    await finishRuns(scene.store, [{ ...grant, ending: fault("down") }]);
    expect((await scene.openRuns()).find(({ id }) => id === probe.id)).toMatchObject({ phase: "waiting", faults: 0 });
    expect((await scene.runs("s", "w0")).map(({ status }) => status)).toEqual(["queued"]);
    expect((await scene.schedule("s", "w0")).nextRunTime).toEqual(new Date(at("02:00:00")));
  });

  test("lets a healthy workspace through while broken ones keep it open, whatever the kind's limits", async () => {
    const scene = await setScene({
      job: {
        backoffSeconds: 0,
        workspaceConcurrency: 1,
        handler: (run) => (run.workspaceId === "acme" ? write(run) : Promise.reject(new Error("bad key"))),
      },
    });
    for (const workspaceId of await addWorkspaces(scene, 6)) await scene.create("s", { workspaceId });
    await scene.start();
    await until(() => isOpen(scene));
    await scene.create("healthy");
    await scene.reaches("healthy", "succeeded");
  });

  test("is left closed by one workspace's failures, which pause its schedule, and by a kind that turns it off", async () => {
    const handler = () => Promise.reject(new Error("down"));
    const scene = await setScene({
      job: { backoffSeconds: 0, maxAttempts: 5, handler },
      off: { breaker: false, backoffSeconds: 0, maxAttempts: 5, handler },
    });
    await scene.create("s", { recurrence: hourly });
    for (const workspaceId of await addWorkspaces(scene, 5)) await scene.create("s", { workspaceId, kind: "off" });
    await scene.setClock(at("05:10:00"));
    await scene.start();
    await until(async () => (await countOf(scene, sql.fragment`tenure.runs where status = 'failed'`)) === 10);
    expect([await isOpen(scene), (await scene.schedule("s")).pauseReason]).toEqual([0, "failures"]);
  });
});

describe("events", () => {
  test("tell of each failure, refusal and automatic pause once, in its workspace, and cause no events", async () => {
    const told: any[] = [];
    const scene = await setScene({
      job: {
        events: "tell",
        maxAttempts: 2,
        backoffSeconds: 0,
        pauseAfterFailures: 1,
        handler: ({ scheduleId }) =>
          Promise.reject(scheduleId === "fails" ? new Error("secret") : new Refusal("no_plan", "No plan")),
      },
      tell: {
        events: "tell",
        handler({ workspaceId, payload }) {
          told.push({ workspaceId, ...(payload as object) });
          throw new Refusal("no_address", "No address");
        },
      },
    });
    await scene.create("fails", { recurrence: hourly });
    await scene.create("refuses", { workspaceId: "globex" });
    await scene.setClock(at("01:10:00"));
    await scene.start();
    await scene.idle();
    const failed = { workspaceId: "acme", kind: "job", scheduleId: "fails", runId: (await scene.runs("fails"))[0]!.id };
    expect(told.toSorted((one, other) => one.type.localeCompare(other.type))).toEqual([
      { ...failed, type: "run_failed", code: "error", message: "The run failed unexpectedly" },
      expect.objectContaining({ workspaceId: "globex", type: "run_refused", code: "no_plan", message: "No plan" }),
      { ...failed, type: "schedule_paused", code: "failures", message: "" },
    ]);
  });

  test("must go to a declared kind", () => {
    expect(() => resolveConfig({ kinds: { job: { events: "tel" } } })).toThrow(
      'kinds.job.events: "tel" is not a declared kind',
    );
  });
});
