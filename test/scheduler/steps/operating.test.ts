import { expect, test } from "vitest";
import { outcomeOf } from "../../../cli/schedules/print.ts";
import { RunStatus } from "../../../sdk/client.ts";
import { type Run, sql } from "../../../sdk/index.ts";
import { cancelRuns, holdKind, readHealth, releaseKind, retryRuns } from "../../../sdk/operator.ts";
import { pruneHistory } from "../../../services/scheduler/runs/prune.ts";
import { setWorkspace } from "../../support/database.ts";
import { until } from "../../support/wait.ts";
import { type Scene, setScene, write } from "../dispatch/support/scene.ts";
import { operatorOf } from "../operator/support.ts";
import { noting, pagesTo, storedSteps } from "./support.ts";

const actor = "ada";

/** A run of `job` writes pages until `finish` is called. */
async function endlessLoop(options = {}) {
  let isEndless = true;
  const handler = (run: Run<unknown>) =>
    run.scheduleId !== "s"
      ? write(run)
      : run.loop<number>("post", async (tx, page = 0) => {
          await noting(run, `p${page}`)(tx);
          await tx.query(sql.unsafe`select pg_sleep(0.005)`);
          return isEndless ? page + 1 : null;
        });
  const scene = await setScene({ job: { handler, maxAttempts: 1, ...options } });
  await scene.create("s");
  const pages = async () => (await scene.runs("s"))[0]?.steps[0]?.pages ?? 0;
  return {
    scene,
    pages,
    async goesOn() {
      const before = await pages();
      await until(async () => (await pages()) > before + 2);
    },
    async finish() {
      isEndless = false;
      const run = await scene.reaches("s", "succeeded");
      expect((await scene.effects()).filter((note) => note.startsWith("p"))).toEqual(pagesTo(await pages()));
      return run;
    },
  };
}

test("a stopping worker hands a loop over between pages, at no cost", async () => {
  const { scene, goesOn, finish } = await endlessLoop();
  await scene.startScheduler();
  const worker = await scene.startWorker({ TENURE_WORKER_DRAIN_SECONDS: "40" });
  await goesOn();
  await worker.stop();
  const uncharged = { outcome_code: "handed_over", faults: 0, interruptions: 0, attempt_errors: null };
  expect(await scene.openRuns()).toMatchObject([uncharged]);
  expect((await readHealth(scene.db, ["job"])).at(-1)).toMatchObject({ retrying: 0 });
  await scene.startWorker();
  expect(await finish()).toMatchObject({ attempts: 2, outcomeCode: "" });
});

test.for(["direct", "stream"])(
  "a %s loop gives way to another workspace, a hold and a suspension",
  async (delivery) => {
    const { scene, goesOn, finish } = await endlessLoop({ concurrency: 1, delivery });
    await scene.start();
    await goesOn();
    await scene.create("other", { workspaceId: "globex" });
    await scene.reaches("other", "succeeded", "globex");
    await goesOn();

    await holdKind(operatorOf(scene), { kind: "job", actor });
    await scene.reaches("s", "queued");
    await releaseKind(operatorOf(scene), { kind: "job", actor });
    await goesOn();

    await setWorkspace(scene.db, "acme", { standing: "active", status: "suspended" });
    await scene.reaches("s", "queued");
    await setWorkspace(scene.db, "acme", { standing: "active", status: "enabled" });
    await scene.advance(60);
    await goesOn();
    await finish();
  },
);

test("a loop of a kind that runs in a suspension goes on through one, but not through an erasure", async () => {
  const { scene, pages } = await endlessLoop({ whileSuspended: "run" });
  await setWorkspace(scene.db, "acme", { standing: "active", status: "suspended" });
  await scene.start();
  await until(async () => (await pages()) > 30);
  await setWorkspace(scene.db, "acme", { standing: "deleting", status: "suspended" });
  await until(async () => (await scene.openRuns())[0].phase === "waiting");
  expect(await scene.openRuns()).toMatchObject([{ attempts: 1, outcome_code: "handed_over" }]);
});

test("a cancel stops a loop at once, a retry goes on from there, and pruning takes the checkpoints", async () => {
  const { scene, pages, goesOn, finish } = await endlessLoop({ retentionDays: 1 });
  const [{ operator, service }] = await scene.start();
  await goesOn();
  const filter = { workspaceId: "acme" };
  expect(await cancelRuns(operatorOf(scene), { actor, filter })).toMatchObject({ changed: 0 });
  const { batch } = await operator.cancelRuns({ filter: { ...filter, statuses: [RunStatus.RUNNING] } });
  const saved = await pages();
  expect([batch!.changed, await scene.history("s")]).toEqual([1, ["00:30 cancelled"]]);
  await until(() => scene.logs.some(({ err }) => err?.message?.includes("was cancelled")));
  expect(await scene.effects()).toEqual(pagesTo(saved));
  const { runs } = await service.listScheduleRuns(scene.scope("s"));
  expect(outcomeOf(runs[0]!)).toContain(`steps post (${saved} pages so far)`);

  await retryRuns(operatorOf(scene), { actor, filter: { ...filter, statuses: ["cancelled"] } });
  await goesOn();
  await finish();
  await scene.idle();
  await scene.advance(2 * 86_400);
  await pruneHistory(scene.store, new AbortController().signal);
  expect(await storedSteps(scene)).toEqual([]);
});

/** Saves the steps `a` and `b` and one page of the loop `l`, fails, and is then given another handler. */
const deploys: Record<string, [steps: string, error: string, changes: object, written: string]> = {
  renamed: ["a b2 l", 'new step "b2" before it has come to the saved "b", "l"', { renamedSteps: { b: "b2" } }, ""],
  inserted: ["a n b l", 'new step "n"', { acceptedSteps: ["n"] }, "n"],
  removed: ["a l z", 'new step "z" before it has come to the saved "b"', { acceptedSteps: ["b"] }, "z"],
  "folded into the commit": [
    "a l commit",
    'commits before it has come to the saved "b"',
    { acceptedSteps: ["b"] },
    "commit",
  ],
  "loop left": ["a b", 'without finishing the loop "l"', { acceptedSteps: ["l"] }, ""],
  retyped: ["a b l-as-step", "saved by run.loop, and is now called by run.step", { acceptedSteps: ["l"] }, "l"],
};

test("a deploy that changes the steps stops a run before the call, until an operator says what changed", async () => {
  const scene: Scene = await setScene({
    job: {
      async handler(run) {
        const isOld = run.attempt === 1;
        for (const name of (isOld ? "a b l" : deploys[run.scheduleId]![0]).split(" ")) {
          if (name === "commit") await write(run, name);
          else if (name === "l")
            await run.loop(name, (_, cursor) => (cursor ? (isOld ? Promise.reject(new Error()) : null) : "next"));
          else await run.step(name.replace("-as-step", ""), noting(run, name.replace("-as-step", "")));
        }
      },
      backoffSeconds: 0.01,
    },
  });
  for (const id of Object.keys(deploys)) await scene.create(id);
  const [{ operator }] = await scene.start();
  for (const [id, [, error, changes, written]] of Object.entries(deploys)) {
    const run = await scene.reaches(id, "failed");
    const notes = async () =>
      (await scene.rows(sql.unsafe`select note from effects where run_id = ${run.id} order by at`))
        .map(({ note }) => note)
        .join(" ");
    expect(run).toMatchObject({
      attempts: 2,
      outcomeCode: "steps_changed",
      errorDetail: expect.stringContaining(error),
    });
    expect(await notes()).toBe("a b");
    const filter = { runIds: [run.id] };
    const merged = await operator.retryRuns({ filter, renamedSteps: { a: "b" } });
    expect(merged.batch).toMatchObject({ changed: 0, left: [{ reason: "step_exists" }] });
    await operator.retryRuns({ filter, ...changes });
    await scene.reaches(id, "succeeded");
    expect(await notes()).toBe(`a b ${written}`.trim());
  }
  await expect(operator.retryRuns({ filter: { kind: "job" }, renamedSteps: { a: "b", b: "c" } })).rejects.toThrow(
    "a name twice",
  );
});
