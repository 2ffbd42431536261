// At its full size: CLOSE_KILLS=100 npm run test:slow -- test/scheduler/steps/close

import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { sql } from "../../../sdk/index.ts";
import { expireLeases } from "../../../services/scheduler/runs/leases.ts";
import { spawnTenure } from "../../support/process.ts";
import { until } from "../../support/wait.ts";
import { setScene } from "../dispatch/support/scene.ts";

const TENURE_CONFIG = fileURLToPath(new URL("fixtures/tenure.config.ts", import.meta.url));
const kills = Number(process.env.CLOSE_KILLS ?? 5);
const rows = Math.max(kills, 10) * 10_000;

test(`a close over ${rows} rows survives ${kills} kills and a deploy, and writes each row once`, {
  timeout: 120_000 + kills * 15_000,
}, async () => {
  const scene = await setScene({ job: { handler() {} } });
  await scene.db.pool.query(sql.unsafe`
    create table usage (id int primary key, cents int);
    -- No unique key: a second write must get in, to be seen.
    create table ledger (id int, cents int, version text)`);
  await scene.db.pool.query(sql.unsafe`insert into usage select n, n % 100 from generate_series(1, ${rows}::int) n`);
  await scene.create("close");
  const pages = async () => (await scene.runs("close"))[0]?.steps[1]?.pages ?? 0;
  const start = (CLOSE_VERSION: string, CLOSE_PAUSE: string) =>
    spawnTenure(["worker"], {
      env: { ...scene.env, TENURE_CONFIG, CLOSE_VERSION, CLOSE_PAUSE, TENURE_WORKER_DRAIN_SECONDS: "600" },
    });

  const deployAt = kills >> 1;
  for (let round = 0; round <= kills; round++) {
    const before = await pages();
    const worker = start(round <= deployAt ? "old" : "new", "1");
    await worker.waitFor(`in the page after ${(before + 1 + (round % 3)) * 1000}\n`);
    if (round === deployAt) {
      expect(await worker.stop()).toMatchObject({ code: 0 });
      expect(await scene.runs("close")).toMatchObject([{ status: "queued", outcomeCode: "handed_over" }]);
      continue;
    }
    worker.kill("SIGKILL");
    await worker.exited;
    await until(async () => {
      await scene.advance(31);
      await expireLeases(scene.store, Infinity);
      return (await scene.runs("close"))[0]?.status === "queued";
    });
  }
  const last = start("new", "");
  const run = await until(
    async () => (await scene.runs("close")).find(({ finishTime }) => finishTime),
    "the close",
    600_000,
  );
  await last.stop();

  expect(run).toMatchObject({
    status: "succeeded",
    attempts: kills + 2,
    steps: [{ name: "freeze" }, { pages: rows / 1000 + 1 }],
  });
  expect(await scene.effects()).toEqual(["frozen", `closed ${rows * 49.5}`]);
  const written = sql.unsafe`
    select count(*)::int as rows, count(distinct id)::int as ids, count(distinct version)::int as versions from ledger`;
  expect(await scene.rows(written)).toEqual([{ rows, ids: rows, versions: 2 }]);
});
