import { expect, test } from "vitest";
import { Refusal, type Run, startWorker } from "../../../sdk/index.ts";
import { daily, secret, site, workspaceId } from "../../lifecycle/sites.ts";
import { until } from "../../support/wait.ts";
import { noting } from "./support.ts";

async function handler(run: Run<unknown>) {
  await run.step("sign in", (tx) => noting(run, "once")(tx).then(() => secret));
  throw new Refusal("later", "Not yet");
}

test("an export has no step's result, and a run that is restored from one does not repeat its steps", async () => {
  const source = await site();
  const target = await site({}, source.staging);
  const work = async (at: typeof source, outcome: string) => {
    await using _worker = await startWorker({ kinds: { bill: { handler } } }, { env: at.env, log: at.log });
    await until(
      async () => (await at.query(`select from tenure.runs where outcome_code = '${outcome}'`)).length,
      outcome,
    );
  };
  await source.change("create", daily);
  const { id: runId } = (await source.change("trigger")) as { id: string };
  await work(source, "later");

  const { manifest, records } = await source.exportWhole({ prefix: "copy" }, workspaceId);
  expect(records["tenure.steps"]).toMatchObject([{ name: "sign in", done: true }]);
  expect(JSON.stringify([manifest, records])).not.toContain(secret);

  await target.set("provisioning");
  await target.importFrom("copy", { acceptLosses: ["public.keys"] }, workspaceId);
  await target.set("active");
  await target.db.transaction((tx) => target.library.retryRun(tx, { workspaceId, runId }));
  await work(target, "steps_changed");
  expect(await target.effects()).toEqual(["once"]);
});
