import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { create, toBinary } from "@bufbuild/protobuf";
import { sql } from "slonik";
import { expect, test } from "vitest";
import { RunEnvelopeSchema } from "../../../sdk/client.ts";
import { connectNats } from "../../support/nats.ts";
import { spawnProcess } from "../../support/process.ts";
import { startProxy } from "../../support/proxy.ts";
import { until } from "../../support/wait.ts";
import { prepareDeployment } from "../support/deployment.ts";
import { startNatsWith } from "./support/nats-server.ts";
import { offerRun, type QueuedRun, readRun, runOutLease } from "./support/runs.ts";

const main = fileURLToPath(new URL("../../../examples/consumer/main.ts", import.meta.url));

// The consumer gets exactly the NATS permissions that the page gives.
const page = await readFile(new URL("../../../docs/consumers.md", import.meta.url), "utf8");
const permissions = /```json\n(\{\s+"publish".*?)```/s.exec(page)![1]!;
const users = ["ledger-sync", "hasty"].map((kind) => ({
  user: kind,
  password: "consumer",
  permissions: JSON.parse(permissions.replaceAll("ledger-sync", kind)),
}));
const natsHost = await startNatsWith({ authorization: { users: [{ user: "tenure", password: "all" }, ...users] } });
const natsUrl = `nats://tenure:all@${natsHost}`;

const deployment = await prepareDeployment(
  { kinds: { "ledger-sync": { leaseSeconds: 6 }, hasty: { timeoutSeconds: 0.1, maxAttempts: 2, backoffSeconds: 0 } } },
  { TENURE_NATS_URL: natsUrl, TENURE_NATS_PREFIX: "tenure" },
);
const { db } = deployment;
const scheduler = await deployment.startScheduler();
const proxy = await startProxy(scheduler.url);
const nats = await connectNats(natsUrl);
const { streams } = await nats.jetstreamManager();

async function startConsumer(kind = "ledger-sync") {
  const env = {
    TENURE_NATS_URL: `nats://${kind}:consumer@${natsHost}`,
    TENURE_SCHEDULER_URL: proxy.url,
    TENURE_TOKEN: await deployment.machineToken(["tenure.consumer"], [kind]),
  };
  const started = spawnProcess(process.execPath, ["--conditions=tenure-source", main, kind], { env });
  await started.waitFor(`consuming ${kind}`);
  return started;
}

let consumer = await startConsumer();

const offer = (payload: object, kind = "ledger-sync") => offerRun(deployment, { kind, payload });
const finished = (run: QueuedRun) =>
  until(async () => {
    const stored = await readRun(deployment, run);
    return stored?.finishTime && stored;
  });

test("runs succeed or are refused, and their messages leave the stream", async () => {
  const runs = await Promise.all(Array.from({ length: 20 }, () => offer({ ledger: "main" })));
  const refused = await offer({});

  expect(await Promise.all(runs.map(finished))).toMatchObject(Array(20).fill({ status: "succeeded", attempts: 1 }));
  expect(await finished(refused)).toMatchObject({ status: "refused", outcomeCode: "no_ledger" });
  await until(async () => (await streams.info("TENURE_RUNS")).state.messages === 0);
});

test("what is no envelope goes to dead letters, with the cause", async () => {
  const encode = (fields: object) => toBinary(RunEnvelopeSchema, create(RunEnvelopeSchema, fields));
  const messages = [
    new Uint8Array(2 ** 20).fill(0xff),
    encode({ version: 2 }),
    encode({ version: 1, runId: crypto.randomUUID(), workspaceId: "w".repeat(129) }),
  ];
  for (const data of messages) await nats.jetstream().publish("tenure.runs.ledger-sync", data);

  await until(async () => (await streams.info("TENURE_RUNS")).state.messages === 0);
  const letters = await Promise.all([1, 2, 3].map((seq) => streams.getMessage("TENURE_DEAD", { seq })));
  expect(letters.map(({ header }) => header.get("Tenure-Cause")).sort()).toEqual([
    "malformed envelope: it is not protobuf",
    "malformed envelope: workspace_id is not an id",
    "unknown envelope version 2",
  ]);
});

test("a run waits out an outage of the scheduler's port", async () => {
  proxy.refuse();
  const run = await offer({ ledger: "main" });
  await consumer.waitFor("will try again");
  proxy.restore();

  expect(await finished(run)).toMatchObject({ status: "succeeded", attempts: 1 });
});

test("a handler's lease is renewed, and the handler is stopped when its run is deleted", async () => {
  const run = await offer({ ledger: "main", seconds: 3600 });
  await until(() =>
    db.pool.exists(sql.unsafe`
      select from tenure.open_runs
      where id = ${run.runId} and attempts = 1 and lease_ends_at > started_at + interval '6 seconds'`),
  );

  await scheduler.service.deleteSchedule(run);

  await consumer.waitFor(`run ${run.runId}: this attempt recorded nothing`);
});

test("a handler that takes too long is a fault", async () => {
  await startConsumer("hasty");
  const run = await offer({ ledger: "main", seconds: 3600 }, "hasty");
  expect(await finished(run)).toMatchObject({ status: "failed", attempts: 2, errorDetail: "Took longer than 0.1 s" });
});

test("after a second crash suspects run one at a time, and SIGTERM gives a run back", async () => {
  const runs = [await offer({ ledger: "a", seconds: 3600 }), await offer({ ledger: "b", seconds: 3600 })];
  for (const { runId } of runs) await consumer.waitFor(`run ${runId}, attempt 1`);
  consumer.kill("SIGKILL");
  await consumer.exited;
  consumer = await startConsumer();
  for (const run of runs) await runOutLease(deployment, run, 1).catch(() => {});

  const [, runId] = await consumer.waitFor(/run (\S+), attempt 2/);
  const other = runs.find((run) => run.runId !== runId)!;
  await until(async () => (await readRun(deployment, other))?.status === "queued");
  await finished(await offer({ ledger: "beside them" }));
  expect(await readRun(deployment, other)).toMatchObject({ status: "queued", attempts: 1 });

  expect((await consumer.stop()).code).toBe(0);
  const interrupted = runs.find((run) => run.runId === runId)!;
  expect(await readRun(deployment, interrupted)).toMatchObject({ status: "queued", outcomeCode: "interrupted" });
});
