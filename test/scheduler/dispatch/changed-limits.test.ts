// While a limit is being deployed, processes with the old config and with the new one work on the same kind.

import { expect, test } from "vitest";
import type { KindOptions } from "../../../sdk/index.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { claimFromLines, scanLines, tidyLimits } from "../../../services/scheduler/runs/limits/lines.ts";
import type { RunStore } from "../../../services/scheduler/runs/store.ts";
import { setScene } from "./support/scene.ts";

async function claim(store: RunStore) {
  const { ids } = await scanLines(store, "job", 0);
  const shares = ids.map((workspaceId) => ({ workspaceId, most: 100 }));
  return (await store.db.transaction((tx) => claimFromLines(store, tx, store.kinds.get("job")!, () => shares))).offers;
}

function withLimits(store: RunStore, limits: KindOptions): RunStore {
  return { ...store, kinds: new Map([["job", Object.assign({}, store.kinds.get("job"), limits)]]) };
}

test("a line moves on after a run of a process that lacks its limit", async () => {
  const scene = await setScene({ job: {} });
  const limited = withLimits(scene.store, { workspaceConcurrency: 1 });
  await scene.createMany("s", 2);
  const [first] = await scene.claim("job", ["acme"], 1);
  const grant = await scene.lease(first);
  expect(await claim(limited)).toEqual([]);

  await finishRuns(scene.store, [{ ...grant, ending: { type: "succeeded" } }]);
  await scene.advance(4);

  expect(await claim(limited)).toHaveLength(1);
});

test("a line is woken when a rate limit of under half a minute is loosened", async () => {
  const scene = await setScene({ job: { workspaceRateLimit: { runs: 1, seconds: 28 } } });
  const loosened = withLimits(scene.store, { workspaceRateLimit: { runs: 1, seconds: 1 } });
  await scene.createMany("s", 2);
  await scene.lease((await claim(scene.store))[0]);
  await scene.advance(2);

  await tidyLimits(loosened);

  expect(await claim(loosened)).toHaveLength(1);
});
