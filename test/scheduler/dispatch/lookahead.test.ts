import { expect, test, vi } from "vitest";
import { sql } from "../../../sdk/index.ts";
import { Capacity } from "../../../services/scheduler/worker/capacity.ts";
import { until } from "../../support/wait.ts";
import { setScene, write } from "./support/scene.ts";

test("runs that were leased ahead go back uncharged when handlers turn slow, and never exceed the concurrency", async () => {
  // Whether a worker looks ahead depends on the machine's speed, so here it is made to.
  using lookahead = vi.spyOn(Capacity.prototype, "lookaheadAt").mockReturnValue(2);
  const gate = Promise.withResolvers<void>();
  const called: string[] = [];
  const scene = await setScene({
    job: {
      concurrency: 2,
      maxAttempts: 1,
      async handler(run) {
        called.push(run.scheduleId);
        await gate.promise;
        await write(run);
      },
    },
  });
  await scene.createMany("s", 4);
  await scene.start();

  await until(async () => (await scene.openRuns()).filter(({ phase }) => phase === "leased").length === 4);
  lookahead.mockReturnValue(0);

  await until(async () => (await scene.openRuns()).filter(({ phase }) => phase === "waiting").length === 2);
  expect(called).toHaveLength(2);
  expect(
    await scene.rows(
      sql.unsafe`select attempts, started_at, faults, interruptions from tenure.open_runs where phase = 'waiting'`,
    ),
  ).toEqual(Array(2).fill({ attempts: 0, started_at: null, faults: 0, interruptions: 0 }));

  gate.resolve();
  await scene.idle();
  expect((await scene.effects()).sort()).toEqual(["s0", "s1", "s2", "s3"]);
  expect(await scene.rows(sql.unsafe`select distinct status, attempts from tenure.runs`)).toEqual([
    { status: "succeeded", attempts: 1 },
  ]);
});
