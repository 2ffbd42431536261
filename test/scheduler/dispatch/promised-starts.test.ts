import { expect, test } from "vitest";
import { sql } from "../../../sdk/index.ts";
import { allWorkspaces, lockLimits, promiseStarts } from "../../../services/scheduler/runs/limits/starts.ts";
import { readClock } from "../../../services/scheduler/runs/store.ts";
import { setScene } from "./support/scene.ts";

test("a worker that stalls as it reads the clock records its start for when it can really be", async () => {
  const { store } = await setScene({ job: { rateLimit: { runs: 100, seconds: 1 } } });
  await store.db.transaction(async (tx) => {
    let resumeTime: number | undefined;
    const stalling = {
      any: tx.any.bind(tx),
      query: tx.query.bind(tx),
      async oneFirst(query: Parameters<typeof tx.oneFirst>[0]) {
        const answer = await tx.oneFirst(query);
        resumeTime ??= await tx.query(sql.unsafe`select pg_sleep(0.1)`).then(() => readClock(tx));
        return answer;
      },
    } as typeof tx;
    await promiseStarts(stalling, store.kinds.get("job")!, [{ workspaceId: "acme" }], 0);
    const [row] = await lockLimits(tx, "job", [allWorkspaces]);
    expect(row!.starts[0]).toBeGreaterThanOrEqual(resumeTime!);
  });
});
