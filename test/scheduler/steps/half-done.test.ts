import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { httpHandler, Refusal, type Run, sql } from "../../../sdk/index.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { Attempt } from "../../../services/scheduler/worker/attempt.ts";
import { type Scene, setScene } from "../dispatch/support/scene.ts";
import { noting } from "./support.ts";

const job = { backoffSeconds: 0.01, breaker: false, handler() {} };

/** Gives the run that is due one attempt with this handler. */
async function attempt(scene: Scene, handler: (run: Run<unknown>) => unknown) {
  const { store, db, library } = scene;
  await scene.advance(60);
  const grant = await scene.lease((await scene.claim())[0]!);
  const tools = { db, schedules: library, workspaces: store.workspaces };
  const ending = await new Attempt([grant], { ...store.kinds.get("job")!, handler }, tools, store.log).ending;
  await finishRuns(store, [{ ...grant, ending }]);
}

const openingThen = (error: Error) => async (run: Run<unknown>) => {
  await run.step("open", noting(run, "open"));
  throw error;
};

test("a handler that returns before it has come to a saved step has not succeeded", async () => {
  const scene = await setScene({ job });
  await scene.create("s");
  async function handler(run: Run<unknown>) {
    if ((await scene.effects()).includes("open")) return;
    await openingThen(new Error("down"))(run);
    await run.step("post", noting(run, "post"));
  }
  await attempt(scene, handler);
  await attempt(scene, handler);
  expect(await scene.runs("s")).toMatchObject([
    { status: "failed", outcomeCode: "steps_changed", errorDetail: expect.stringContaining('the saved "open"') },
  ]);
});

test("a run that was begun in steps is not posted to a service, which would do all of it again", async () => {
  let posts = 0;
  const server = createServer((_, response) => (posts++, response.end())).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  const scene = await setScene({ job });
  await scene.create("s");
  await attempt(scene, openingThen(new Error("down")));
  await attempt(scene, httpHandler({ url, secret: "a".repeat(32) }));
  expect(posts).toBe(0);
  expect(await scene.runs("s")).toMatchObject([{ status: "failed", outcomeCode: "steps_changed" }]);
});

test("the id of a deleted schedule remembers a run that was refused after a step", async () => {
  const scene = await setScene({ job });
  await scene.create("s");
  await attempt(scene, openingThen(new Refusal("unbalanced", "The books do not balance")));
  expect(await scene.runs("s")).toMatchObject([{ status: "refused", attempts: 1 }]);
  await scene.db.transaction((tx) => scene.library.delete(tx, scene.scope("s")));
  expect(await scene.create("s")).toMatchObject({ state: "ended", warnings: [{ code: "id_was_deleted" }] });
  expect(await scene.claim()).toEqual([]);
});

test("a step goes on after a statement that fails in a savepoint", async () => {
  const scene = await setScene({ job });
  await scene.create("s");
  await attempt(scene, (run) =>
    run.step("post", async (tx) => {
      await tx.transaction((inner) => inner.query(sql.unsafe`select 1 / 0`)).catch(() => noting(run, "caught")(tx));
    }),
  );
  expect(await scene.runs("s")).toMatchObject([{ status: "succeeded" }]);
  expect(await scene.effects()).toEqual(["caught"]);
});
