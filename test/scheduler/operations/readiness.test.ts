import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { afterEach, describe, expect, test } from "vitest";
import { freePort } from "../../../cli/dev/servers/free-port.ts";
import { Health, HealthCheckResponse_ServingStatus as Serving } from "../../../libs/shared/gen/health/v1/health_pb.ts";
import { createSchedulerClient, HealthStatus } from "../../../sdk/client.ts";
import { defineConfig, startLifecycle, startScheduler, startWorker } from "../../../sdk/index.ts";
import { afterFile } from "../../support/cleanup.ts";
import { startProxy } from "../../support/proxy.ts";
import { until } from "../../support/wait.ts";
import { prepareDeployment } from "../support/deployment.ts";
import { never, offerRun, readRun } from "./support/runs.ts";
import { scrape } from "./support/scrape.ts";

const release = Promise.withResolvers<void>();
const config = defineConfig({ kinds: { work: { delivery: "stream", handler: () => release.promise } } });
const deployment = await prepareDeployment(config);
const proxies = { database: await startProxy(deployment.database.url), broker: await startProxy(deployment.nats.url) };
const ports = { scheduler: await freePort(), worker: await freePort(), lifecycle: await freePort() };
const settings = (port: number) => ({
  TENURE_DATABASE_URL: proxies.database.url,
  TENURE_NATS_URL: proxies.broker.url,
  TENURE_METRICS_PORT: String(port),
  TENURE_WORKER_DRAIN_SECONDS: "60",
});
const scheduler = await deployment.startScheduler(settings(ports.scheduler));
const worker = await deployment.startWorker(settings(ports.worker));
const lifecycle = await startLifecycle(config, {
  env: { ...deployment.env, ...settings(ports.lifecycle) },
  log: deployment.log,
});
afterFile("clients", () => lifecycle.stop());
const health = createClient(Health, createGrpcTransport({ baseUrl: scheduler.url }));

async function get(base: number | string, path: string) {
  const response = await fetch((typeof base === "number" ? `http://127.0.0.1:${base}` : base) + path);
  const body = await response.text();
  return { code: response.status, ...(body.startsWith("{") && JSON.parse(body)) };
}

/** Waits until every probe of every process gives this one account. None of them is sent a token. */
async function expectProbes(database: boolean, broker: boolean, status: keyof typeof HealthStatus): Promise<void> {
  const [word, code] = [(up: boolean) => (up ? "up" : "down"), (up: boolean) => (up ? 200 : 503)];
  const serving = (up: boolean) => ({ status: up ? Serving.SERVING : Serving.NOT_SERVING });
  const dependencies = { database: word(database), broker: word(broker) };
  const both = { code: code(database && broker), dependencies };
  const databaseOnly = { code: code(database), dependencies: { database: word(database) } };
  const gauges = {
    'tenure_dependency_up{dependency="database"}': Number(database),
    'tenure_dependency_up{dependency="broker"}': Number(broker),
  };
  const probes: [() => Promise<object>, object][] = [
    [() => get(ports.scheduler, "/readyz"), both],
    [() => get(ports.scheduler, "/readyz/database"), databaseOnly],
    [() => get(ports.worker, "/readyz"), both],
    [() => get(ports.lifecycle, "/readyz"), databaseOnly],
    [() => get(lifecycle.url, "/healthz"), databaseOnly],
    [() => get(scheduler.url, "/healthz"), { ...both, status: `HEALTH_STATUS_${status}` }],
    [() => createSchedulerClient(scheduler).getSchedulingHealth({}), { status: HealthStatus[status], dependencies }],
    [() => health.check({}), serving(database && broker)],
    [() => health.check({ service: "database" }), serving(database)],
    [() => health.check({ service: "broker" }), serving(broker)],
    [() => scrape(ports.scheduler), gauges],
    [() => scrape(ports.worker), gauges],
    ...Object.values(ports).map((port) => [() => get(port, "/livez"), { code: 200 }] as (typeof probes)[number]),
  ];
  await Promise.all(probes.map(([ask, answer]) => expect.poll(ask, { message: String(ask) }).toMatchObject(answer)));
}

afterEach(async () => {
  for (const proxy of Object.values(proxies)) proxy.restore();
});

test("a broker outage degrades: calls work, and a scrape lacks only dead letters", async () => {
  await expectProbes(true, true, "SERVING");
  proxies.broker.refuse();

  const schedule = { kind: "work", recurrence: never };
  const [, samples] = await Promise.all([
    expectProbes(true, false, "DEGRADED"),
    scrape(ports.scheduler),
    scheduler.service.createSchedule({ workspaceId: "acme", schedule }),
  ]);

  expect(samples['tenure_backlog_runs{kind="work"}']).toBe(0);
  expect(samples).not.toHaveProperty("tenure_dead_letters");
});

test("in a database outage the backlog is absent, not zero, and the silence grows", async () => {
  await expectProbes(true, true, "SERVING");
  proxies.database.refuse();

  await expectProbes(false, true, "NOT_SERVING");

  const samples = await scrape(ports.scheduler);
  expect(samples.tenure_dead_letters).toBe(0);
  expect(Object.keys(samples).filter((name) => /^tenure_(backlog|oldest|running)/.test(name))).toEqual([]);
  const silence = async () => (await scrape(ports.scheduler)).tenure_seconds_since_dispatch;
  await expect.poll(silence).toBeGreaterThan(2);
  proxies.database.restore();
  await expect.poll(silence).toBeLessThan(2);
});

test("probes and scrapes are answered while both servers are silent", async () => {
  for (const proxy of Object.values(proxies)) proxy.silence({ newConnections: true });

  await expectProbes(false, false, "NOT_SERVING");

  for (const proxy of Object.values(proxies)) {
    proxy.restore();
    proxy.cut();
  }
  await expectProbes(true, true, "SERVING");
});

test("a dependency that the process does not have is not found", async () => {
  for (const path of ["/readyz/broker", "/readyz/constructor", "/"]) {
    expect(await get(ports.lifecycle, path)).toEqual({ code: 404 });
  }
});

test("a process that is draining is alive and not ready", async () => {
  const run = await offerRun(deployment, { kind: "work" });
  await until(async () => (await readRun(deployment, run))?.status === "running");

  const stopped = worker.stop();
  const answers = [await get(ports.worker, "/readyz"), await get(ports.worker, "/livez")];
  release.resolve();
  await stopped;

  expect(answers).toMatchObject([{ code: 503, ready: false }, { code: 200 }]);
});

describe.each(Object.entries({ startScheduler, startWorker, startLifecycle }))(
  "%s while the database is down",
  (_, start) => {
    async function startBehind(TENURE_DATABASE_URL: string, signal?: AbortSignal) {
      const port = await freePort();
      const env = { ...deployment.env, TENURE_DATABASE_URL, TENURE_METRICS_PORT: String(port) };
      return { port, starting: start(config, { env, log: deployment.log, signal }) };
    }

    test("waits, alive and not ready, and then starts", async () => {
      const proxy = await startProxy(deployment.database.url);
      proxy.refuse();
      const { port, starting } = await startBehind(proxy.url);
      await expect.poll(() => get(port, "/readyz")).toMatchObject({ code: 503, dependencies: { database: "down" } });
      expect(await get(port, "/livez")).toEqual({ code: 200 });

      proxy.restore();

      await using _running = await starting;
      expect(await get(port, "/readyz")).toMatchObject({ code: 200 });
    });

    test("stops waiting when told to", async () => {
      const { starting } = await startBehind(
        `postgres://app@127.0.0.1:${await freePort()}/app`,
        AbortSignal.abort("stop"),
      );
      await expect(starting).rejects.toBe("stop");
    });

    test("does not wait for a wrong password or a missing database", async () => {
      const changed = (changes: object) => Object.assign(new URL(deployment.database.url), changes).href;
      await expect((await startBehind(changed({ password: "wrong" }))).starting).rejects.toThrow(
        "authentication failed",
      );
      await expect((await startBehind(changed({ pathname: `/${crypto.randomUUID()}` }))).starting).rejects.toThrow(
        "does not exist",
      );
    });
  },
);
