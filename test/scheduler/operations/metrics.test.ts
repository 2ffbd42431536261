import { collectDefaultMetrics, Registry } from "prom-client";
import { sql } from "slonik";
import { describe, expect, test } from "vitest";
import { freePort } from "../../../cli/dev/servers/free-port.ts";
import {
  createLifecycleClient,
  defineConfig,
  Refusal,
  startLifecycle,
  startScheduler,
  startWorker,
} from "../../../sdk/index.ts";
import { afterFile } from "../../support/cleanup.ts";
import { addWorkspace, setWorkspace } from "../../support/database.ts";
import { connectNats } from "../../support/nats.ts";
import { until } from "../../support/wait.ts";
import { prepareDeployment } from "../support/deployment.ts";
import { never, offerRun } from "./support/runs.ts";
import { scrape } from "./support/scrape.ts";

const config = defineConfig({
  kinds: {
    work: {
      delivery: "stream",
      maxAttempts: 2,
      backoffSeconds: 0,
      pauseAfterFailures: 1,
      handler({ payload }) {
        if (payload.end === "refuse") throw new Refusal("no", "No");
        if (payload.end === "throw") throw new Error("broken");
      },
    },
    outside: { leaseSeconds: 86_400 },
  },
});
const deployment = await prepareDeployment(config);
const { db, env, log, library } = deployment;
const ports = { scheduler: await freePort(), worker: await freePort(), lifecycle: await freePort() };
const at = (port: number) => ({ TENURE_METRICS_PORT: String(port) });

await deployment.setClock("2030-01-01T00:00:00Z");
const scheduler = await deployment.startScheduler(at(ports.scheduler));
await deployment.startWorker(at(ports.worker));
const lifecycle = await startLifecycle(config, { env: { ...env, ...at(ports.lifecycle) }, log });
afterFile("clients", () => lifecycle.stop());

test("before anything has happened, the series that alerts read are there at zero", async () => {
  const counters = {
    'tenure_runs_total{kind="work",status="failed"}': 0,
    'tenure_run_retries_total{kind="work",cause="lease_lost"}': 0,
    'tenure_schedule_pauses_total{kind="work",reason="failures"}': 0,
  };
  expect(await scrape(ports.worker)).toMatchObject(counters);
  expect(await scrape(ports.scheduler)).toMatchObject({
    ...counters,
    'tenure_run_offers_total{kind="work",cause="stranded"}': 0,
    'tenure_backlog_runs{kind="work"}': 0,
    'tenure_oldest_queued_run_seconds{kind="work"}': 0,
    'tenure_running_runs{kind="work"}': 0,
    tenure_dead_letters: 0,
    tenure_seconds_since_dispatch: expect.any(Number),
  });
});

test("outcomes, retries, pauses, offers and lateness are each counted once", async () => {
  for (const end of ["succeed", "succeed", "succeed", "refuse"])
    await offerRun(deployment, { kind: "work", payload: { end } });
  const recurrence = { rrule: "FREQ=YEARLY", start: "2030-01-02T00:00:00", timeZone: "UTC" };
  await db.transaction((tx) =>
    library.create(tx, { workspaceId: "acme", kind: "work", recurrence, payload: { end: "throw" } }),
  );
  await until(async () => (await scrape(ports.worker))['tenure_run_lateness_seconds_count{kind="work"}'] === 4);
  await deployment.setClock("2030-01-04T00:00:00Z");

  // Whichever process settles a run counts it.
  const total = async (): Promise<Record<string, number>> => {
    const [one, other] = [await scrape(ports.scheduler), await scrape(ports.worker)];
    return Object.fromEntries(
      Object.keys({ ...one, ...other }).map((key) => [key, (one[key] ?? 0) + (other[key] ?? 0)]),
    );
  };
  await expect.poll(total).toMatchObject({
    'tenure_runs_total{kind="work",status="succeeded"}': 3,
    'tenure_runs_total{kind="work",status="refused"}': 1,
    'tenure_runs_total{kind="work",status="failed"}': 1,
    'tenure_run_retries_total{kind="work",cause="fault"}': 1,
    'tenure_schedule_pauses_total{kind="work",reason="failures"}': 1,
    'tenure_run_offers_total{kind="work",cause="due"}': 6,
    'tenure_run_lateness_seconds_count{kind="work"}': 5,
    'tenure_run_lateness_seconds_bucket{le="3600",kind="work"}': 4,
  });
  expect((await total())['tenure_run_lateness_seconds_sum{kind="work"}']! / 86_400).toBeCloseTo(2, 1);
});

test("the backlog has what is due and unstarted, in the stream or not, but not what waits for its workspace or not yet due", async () => {
  await addWorkspace(db, "suspended");
  const onceAt = new Date("2030-02-01T00:00:00Z");
  await db.transaction(async (tx) => {
    const schedules = Array.from({ length: 100 }, (_, index) => ({ id: `s${index}`, kind: "outside", onceAt }));
    await library.batchCreate(tx, { workspaceId: "acme", schedules });
    await library.create(tx, { workspaceId: "acme", kind: "outside", recurrence: never });
    await library.create(tx, { workspaceId: "suspended", kind: "outside", onceAt: new Date("2030-01-05T00:00:00Z") });
  });
  await setWorkspace(db, "suspended", { status: "suspended" });
  await deployment.setClock("2030-01-06T00:00:00Z");
  const gauges = async () => {
    const samples = await scrape(ports.scheduler);
    const days = Math.round(samples['tenure_oldest_queued_run_seconds{kind="outside"}']! / 86_400);
    return [samples['tenure_backlog_runs{kind="outside"}'], samples['tenure_running_runs{kind="outside"}'], days];
  };
  await expect.poll(gauges).toEqual([0, 0, 0]);

  await deployment.setClock("2030-02-04T00:00:00Z");
  await expect.poll(gauges).toEqual([100, 0, 3]);

  const runId = await until(() => db.pool.maybeOneFirst(sql.unsafe`select id from tenure.open_runs limit 1`));
  await scheduler.consumer().startRuns({ runs: [{ runId, workspaceId: "acme" }] });
  expect(await gauges()).toEqual([99, 1, 3]);
});

test("dead letters are counted", async () => {
  const nats = await connectNats(deployment.nats.url);
  for (const junk of ["one", "two"]) await nats.jetstream().publish(`${deployment.nats.prefix}.runs.work`, junk);
  await expect.poll(() => scrape(ports.scheduler)).toMatchObject({ tenure_dead_letters: 2 });
});

test("lifecycle steps are counted", async () => {
  using client = createLifecycleClient({ url: lifecycle.url, token: () => deployment.machineToken() });
  await client.inventory({ workspaceId: "acme", participant: "scheduler" });
  expect(await scrape(ports.lifecycle)).toMatchObject({
    'tenure_lifecycle_steps_total{operation="inventory",participant="scheduler",result="ok"}': 1,
  });
});

test.each(Object.entries(ports))("the %s has Node's metrics, and names no workspace or schedule", async (_, port) => {
  const series = Object.keys(await scrape(port));
  const labels = series.filter((name) => name.startsWith("tenure_")).flatMap((name) => name.match(/\w+(?==")/g) ?? []);

  expect(series).toEqual(
    expect.arrayContaining(["process_cpu_seconds_total", 'tenure_dependency_up{dependency="database"}']),
  );
  expect(["kind", "status", "cause", "reason", "le", "dependency", "operation", "participant", "result"]).toEqual(
    expect.arrayContaining(labels),
  );
  expect(series.filter((name) => name.includes("acme"))).toEqual([]);
});

describe("the port", () => {
  const listening = () => process.getActiveResourcesInfo().filter((type) => type === "TCPServerWrap").length;

  test("is off unless it is set, and the RPC port has no metrics", async () => {
    const before = listening();
    await using _quiet = await deployment.startWorker();
    expect(listening()).toBe(before);
    await using _open = await deployment.startWorker(at(await freePort()));
    expect(listening()).toBe(before + 1);
    expect((await fetch(`${scheduler.url}/metrics`)).status).toBe(404);
  });

  test("names its setting when it is taken", async () => {
    await expect(deployment.startWorker(at(ports.worker))).rejects.toThrow("check TENURE_METRICS_PORT");
  });
});

test("services can share, and start again on, a registry that has the user's own metrics", async () => {
  const registry = new Registry();
  collectDefaultMetrics({ register: registry });
  const port = await freePort();
  await using _worker = await startWorker(config, { env, log, registry });
  await (await startScheduler(config, { env: { ...env, ...at(port) }, log, registry })).stop();
  await using _scheduler = await startScheduler(config, { env: { ...env, ...at(port) }, log, registry });

  expect(await scrape(port)).toMatchObject({ tenure_dead_letters: 2, 'tenure_dependency_up{dependency="broker"}': 1 });
});
