// For your own tests. The helpers work on a real PostgreSQL database of yours, and need neither NATS nor a service.

import { Registry } from "prom-client";
import { openDatabase } from "../libs/shared/database/database.ts";
import { createLogger, type Logger } from "../libs/shared/log.ts";
import { runMetrics } from "../services/scheduler/metrics.ts";
import type { RunStore } from "../services/scheduler/runs/store.ts";
import type { RunRecord } from "../services/scheduler/schedules/run-record.ts";
import { type OneOccurrence, runOnce } from "../services/scheduler/testing/run-once.ts";
import { type Simulation, Simulator } from "../services/scheduler/testing/simulation.ts";
import type { Interrupt } from "../services/scheduler/testing/test-worker.ts";
import type { HandlerTools } from "../services/scheduler/worker/handler-run.ts";
import type { Config } from "./config.ts";
import { migrate } from "./migrate.ts";
import { resolveConfig } from "./resolve-config.ts";
import { schedules } from "./schedules.ts";

export { type CheckParticipantOptions, checkConfig, checkParticipant } from "./lifecycle/checks.ts";

export type { Simulation };

interface TestOptions {
  /** A test database that has your tables and the workspaces' records. Tenure's migrations are applied to it. */
  databaseUrl: string;
  /** Default: silent. */
  log?: Logger;
}

export interface OccurrenceOptions extends OneOccurrence, TestOptions {}

export interface SimulationOptions extends TestOptions {
  /** What the clock shows at first. */
  start: Date;
  /** Ends an attempt after each step, page and effect, as a deploy could, and starts the handler again. Default: never. */
  interrupt?: Interrupt;
}

/**
 * Runs one occurrence of a kind's handler as the worker would, with no retry, and returns its row of history. A
 * handler that throws gives the status `failed`, with the error's text in `errorDetail`. It rejects if the handler throws
 * after its commit.
 */
export async function runOccurrence(config: Config, options: OccurrenceOptions): Promise<RunRecord> {
  const { store, tools } = await open(config, options);
  try {
    return await runOnce(store, tools, options);
  } finally {
    await store.db.close();
  }
}

/** Stops the clock of a database that has no schedules yet. Save some, and take them through time with `runUntil`. */
export async function startSimulation(config: Config, options: SimulationOptions): Promise<Simulation> {
  await using stack = new AsyncDisposableStack();
  const { store, tools } = await open(config, options);
  stack.defer(() => store.db.close());
  const simulator = new Simulator(store, tools, options.interrupt);
  await simulator.start(options.start);
  stack.defer(() => simulator.stop());
  const running = stack.move();
  const stop = (): Promise<void> => running.disposeAsync();
  return {
    runUntil: (time) => simulator.runUntil(time),
    skipTo: (time) => simulator.skipTo(time),
    stop,
    [Symbol.asyncDispose]: stop,
  };
}

async function open(config: Config, options: TestOptions): Promise<{ store: RunStore; tools: HandlerTools }> {
  const { databaseUrl: url, log = createLogger("silent") } = options;
  const { kinds, calendars, workspaces, databasePassword: password } = resolveConfig(config);
  await migrate(config, { env: { TENURE_DATABASE_URL: url } });
  const db = await openDatabase({ url, password });
  return {
    store: { db, kinds, calendars, workspaces, log, metrics: runMetrics(new Registry()) },
    tools: { db, schedules: schedules(config), workspaces },
  };
}
