import { Registry } from "prom-client";
import { isServerAway } from "../libs/shared/database/outage.ts";
import { createLogger, type Logger, type LogLevel, logSettings } from "../libs/shared/log.ts";
import type { Environment } from "../libs/shared/settings.ts";
import { metricsSettings, serveMetrics } from "../libs/shared/telemetry/metrics-server.ts";
import { type Checks, type Readiness, readinessOf, reportDependencies } from "../libs/shared/telemetry/readiness.ts";
import { sleep } from "../libs/shared/waiting.ts";

export interface StartOptions {
  /** The settings. Default `process.env`. */
  env?: Environment;
  /** Default: JSON lines on standard output. */
  log?: Logger;
  /** Your own prom-client registry, to serve Tenure's metrics with yours. */
  registry?: Registry;
  /** Ends the wait for a database that is down. The start then fails with the signal's reason. */
  signal?: AbortSignal;
}

export interface Running extends AsyncDisposable {
  /** Drains, then releases everything. */
  stop(): Promise<void>;
}

/** The groups of settings that every long-running process reads. */
export const processSettings = { logLevel: logSettings, metrics: metricsSettings };

export interface ServiceProcess {
  log: Logger;
  registry: Registry;
  /** Registers a clean-up. They run last to first: on stop, or when the start fails half way. */
  onStop: (cleanUp: () => Promise<void>) => void;
  /** Registers the end of some work in flight. These run side by side, so that their waits overlap, before any clean-up. */
  onDrain: (drain: () => Promise<unknown>) => void;
  /**
   * Names the dependencies, opens the metrics port if one is set, and waits for as long as the database is down. Call it
   * before the first statement.
   */
  watch(checks: Checks & { database: () => Promise<unknown> }): Promise<() => Promise<Readiness>>;
}

/** Gives `start` what every process has, and turns what it registered into one `stop`. */
export async function startProcess<Result>(
  name: string,
  settings: { logLevel: LogLevel; metrics: { host: string; port: number | undefined } },
  options: StartOptions,
  start: (process: ServiceProcess) => Promise<Result>,
): Promise<Result & Running> {
  await using starting = new AsyncDisposableStack();
  const registry = options.registry ?? new Registry();
  let serving = false;
  const log = (options.log ?? createLogger(settings.logLevel)).child({ process: name });
  const drains: (() => Promise<unknown>)[] = [];
  async function drainAll(): Promise<void> {
    await Promise.all(drains.map((drain) => drain()));
  }
  const result = await start({
    log,
    registry,
    onStop: (cleanUp) => starting.defer(cleanUp),
    onDrain: (drain) => void drains.push(drain),
    async watch(checks) {
      const readiness = readinessOf(checks);
      const { host, port } = settings.metrics;
      starting.defer(reportDependencies(registry, readiness));
      if (port !== undefined) starting.defer(await serveMetrics({ host, port }, registry, readiness, () => serving));
      await waitForDatabase(checks.database, log, options.signal);
      return readiness;
    },
  }).finally(() => starting.defer(drainAll));
  const running = starting.move();
  serving = true;
  // Registered last, so a process stops being ready before it begins to drain.
  running.defer(() => void (serving = false));
  let stopped: Promise<void> | undefined;
  const stop = (): Promise<void> => (stopped ??= running.disposeAsync());
  return { ...result, stop, [Symbol.asyncDispose]: stop };
}

/** A database that is there and refuses the login ends the wait, since only another setting would cure that. */
async function waitForDatabase(check: () => Promise<unknown>, log: Logger, signal?: AbortSignal): Promise<void> {
  for (let tries = 0; ; tries++) {
    try {
      await check();
      return;
    } catch (err) {
      if (!isServerAway(err)) throw err;
      if (tries % 30 === 0) log.warn({ err }, "waiting for the database; if it is up, check TENURE_DATABASE_URL");
    }
    await sleep(1000, signal);
    signal?.throwIfAborted();
  }
}
