import { fileURLToPath } from "node:url";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { BatchStatus } from "../../modules/accounting/client.ts";
import { RunStatus } from "../../sdk/client.ts";
import { sql } from "../../sdk/index.ts";
import { spawnTenure } from "../support/process.ts";
import { until } from "../support/wait.ts";
import { hostConfig } from "./support/host.ts";
import { outcomeOf, type Product, startProduct, type Tenant } from "./support/product.ts";
import { newStream, postedBatch, readBatch, readStream, record, replaceStream } from "./support/records.ts";

const config = hostConfig();
let product: Product;
beforeAll(async () => {
  product = await startProduct(config, { worker: false });
});

async function startWorker() {
  onTestFinished((await product.startWorker()).stop);
}

/** Calls the roll's handler with no lease in its way, as two workers would if leases failed. */
function rollUnleased(tenant: Tenant, scheduleId: string, localTime: string) {
  return config.modules![0]!.kinds!["recurring-batches"]!.handler!({
    workspaceId: tenant.id,
    scheduleId,
    localTime,
    occurrenceTime: new Date(`${localTime}Z`),
    schedules: product.library,
    commit: (work: any) => product.db.transaction(work),
  } as any);
}

const holdStream = (id: string) => product.hold(sql.unsafe`select from accounting.streams where id = ${id} for update`);

test("a roll that two workers race for opens one batch", async () => {
  const tenant = await product.tenant();
  const { id } = await newStream(tenant);
  await product.passDays();
  await Promise.all([startWorker(), startWorker()]);
  expect(await tenant.finishedRun(id, 1)).toMatchObject({ status: RunStatus.SUCCEEDED, attempts: 1 });
  expect(await tenant.count("accounting.batches")).toBe(2);
});

test("the same roll executed twice at once, even without its lease, opens one batch", async () => {
  const tenant = await product.tenant();
  const { id } = await newStream(tenant);
  const release = await holdStream(id);
  const rolls = [1, 2].map(() => rollUnleased(tenant, id, `${product.today(1)}T09:00:00`));
  await product.waiters(2);
  await Promise.all([release(), ...rolls]);
  const { batches } = await tenant.batches.listBatches({ streamId: id });
  expect(batches.map(({ status }) => status)).toEqual([BatchStatus.OPEN, BatchStatus.CLOSED]);
  expect((await tenant.scheduler.listSchedules({ kind: "batches" })).schedules).toHaveLength(1);
});

test("a roll that was due before the stream was last activated changes nothing", async () => {
  const tenant = await product.tenant();
  const { id, currentBatchId } = await newStream(tenant);
  await rollUnleased(tenant, id, `${product.today()}T09:00:00`);
  expect((await readBatch(tenant, currentBatchId)).status).toBe(BatchStatus.OPEN);
  expect(await tenant.count("accounting.batches")).toBe(1);
});

test("a transaction that waits behind a roll lands in the new batch", async () => {
  await startWorker();
  const tenant = await product.tenant();
  const { id, currentBatchId } = await newStream(tenant);
  const release = await holdStream(id);
  await product.passDays();
  await product.waiters(1);
  const recording = record(tenant, "streamId", id);
  await product.waiters(2);
  await release();
  expect((await recording).batchId).not.toBe(currentBatchId);
  expect((await postedBatch(tenant, currentBatchId)).transactionCount).toBe(0);
});

test("transactions recorded during rolls each land in exactly one batch, and none in a closed one", async () => {
  await startWorker();
  const tenant = await product.tenant();
  const { id } = await newStream(tenant);
  await tenant.streams.addIntakeRoute({ streamId: id, source: "web" });
  await product.rows(sql.unsafe`
    create table shop.late (id text);
    create function shop.note_late() returns trigger language plpgsql as $$ begin
      insert into shop.late select new.id from accounting.batches where id = new.batch_id and status <> 'open';
      return null;
    end $$;
    create constraint trigger at_commit after insert on accounting.transactions initially deferred
      for each row execute function shop.note_late()`);

  const landed = new Map<string, string>();
  let rolling = true;
  async function keepRecording(send: () => ReturnType<typeof record>) {
    while (rolling) await send().then(({ id, batchId }) => landed.set(id, batchId));
  }
  async function keepRecordingByBatch() {
    while (rolling) {
      const sending = record(tenant, "batchId", (await readStream(tenant, id)).currentBatchId, "0.01");
      const outcome = await outcomeOf(sending.then(({ id, batchId }) => landed.set(id, batchId)));
      expect(["ok", "FailedPrecondition no_open_batch"]).toContain(outcome);
    }
  }
  async function roll() {
    for (let rolls = 1; rolls <= 4; rolls++) {
      await until(() => new Set(landed.values()).size === rolls);
      if (rolls < 4) await tenant.nextRun(id);
    }
  }
  await Promise.all([
    roll().finally(() => (rolling = false)),
    keepRecording(() => record(tenant, "streamId", id, "0.01")),
    keepRecording(() => record(tenant, "source", "web", "0.01")),
    keepRecordingByBatch(),
  ]);

  const stored = await product.rows(
    sql.unsafe`select id, batch_id from accounting.transactions where workspace_id = ${tenant.id}`,
  );
  expect(new Map(stored.map((row) => [row.id, row.batch_id]))).toEqual(landed);
  expect(await product.rows(sql.unsafe`select * from shop.late`)).toEqual([]);
  for (const batch of (await tenant.batches.listBatches({ streamId: id })).batches) {
    const count = stored.filter((row) => row.batch_id === batch.id).length;
    expect(batch).toMatchObject({ transactionCount: count, total: (count / 100).toFixed(2) });
  }
});

test.for([
  ["deactivation", (tenant: Tenant, streamId: string) => replaceStream(tenant, streamId, { active: false }), 1],
  ["deletion", (tenant: Tenant, streamId: string) => tenant.streams.deleteStream({ streamId }), 0],
] as const)("a %s that a running roll waits behind goes through, and no batch opens", async ([, call, batches]) => {
  await startWorker();
  const tenant = await product.tenant();
  const { id } = await newStream(tenant);
  const release = await holdStream(id);
  const calling = call(tenant, id);
  await product.waiters(1);
  await product.passDays();
  await product.waiters(2);
  await Promise.all([release(), calling]);
  await until(async () => (await tenant.count("tenure.open_runs")) === 0);
  expect(await tenant.count("accounting.batches")).toBe(batches);
});

test("a worker killed just after the roll's commit still gets its batch posted, once", async () => {
  const tenant = await product.tenant();
  const { id, currentBatchId } = await newStream(tenant);
  await record(tenant, "streamId", id, "12.34");
  const TENURE_CONFIG = fileURLToPath(new URL("fixtures/dies-after-roll.config.ts", import.meta.url));
  const doomed = spawnTenure(["worker"], { env: { ...product.env, TENURE_CONFIG } });
  await doomed.waitFor("worker ready");
  await product.passDays();
  expect((await doomed.exited).signal).toBe("SIGKILL");
  expect((await readBatch(tenant, currentBatchId)).status).toBe(BatchStatus.CLOSED);

  await startWorker();
  const { postingScheduleId } = await postedBatch(tenant, currentBatchId);
  expect(await tenant.finishedRun(id, 1)).toMatchObject({ status: RunStatus.SUCCEEDED, attempts: 1 });
  await tenant.finishedRun(postingScheduleId, 1);
  expect(await tenant.count("accounting.batches")).toBe(2);
  expect(await product.rows(sql.unsafe`select batch_id, total from shop.ledger where org = ${tenant.id}`)).toEqual([
    { batch_id: currentBatchId, total: "12.34" },
  ]);
});
