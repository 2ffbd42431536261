import { checkWritable, databaseSettings } from "../libs/shared/database/database.ts";
import { checkSchema } from "../libs/shared/database/migrations.ts";
import { integerSetting, type Settings } from "../libs/shared/settings.ts";
import type { Checks } from "../libs/shared/telemetry/readiness.ts";
import { type Kinds, streamKinds } from "../services/scheduler/kinds/kind.ts";
import { runMetrics } from "../services/scheduler/metrics.ts";
import { Broker } from "../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../services/scheduler/queue/dead-letters.ts";
import { RunQueue } from "../services/scheduler/queue/run-queue.ts";
import { type NatsSettings, natsSettings } from "../services/scheduler/queue/settings.ts";
import { openRunDatabase, type RunStore } from "../services/scheduler/runs/store.ts";
import { checkTwoPhase } from "../services/scheduler/runs/two-phase.ts";
import { z } from "zod";
import { migrationsOf } from "./migrate.ts";
import { checkDefaults, type ResolvedConfig } from "./resolve-config.ts";
import { processSettings, type ServiceProcess } from "./service-process.ts";

const poolSize = z
  .object({ TENURE_DATABASE_POOL_SIZE: integerSetting(1, 1000).default(10) })
  .transform((env) => env.TENURE_DATABASE_POOL_SIZE);

export type RunGroups = typeof processSettings & {
  database: typeof databaseSettings;
  poolSize: typeof poolSize;
  nats: z.ZodType<NatsSettings | undefined>;
};

/**
 * The groups of settings that the scheduler, the worker and a one-off dispatch all read. Those of NATS are read only if
 * one of the process's `kinds` streams.
 */
export function runSettings(kinds: Kinds): RunGroups {
  const [streaming] = streamKinds(kinds);
  const error = `is not set, and the kind ${streaming} needs it: it has no handler, or delivery: "stream"`;
  const nats =
    streaming === undefined
      ? z.transform(() => undefined)
      : z.looseObject({ TENURE_NATS_URL: z.string({ error }) }).pipe(natsSettings);
  return { ...processSettings, database: databaseSettings, poolSize, nats };
}

export interface RunRuntime {
  store: RunStore;
  /** Absent if no kind streams. */
  streams?: { queue: RunQueue; deadLetters: DeadLetters };
  checks: Checks & { database: () => Promise<unknown> };
}

/** Opens what moves runs along. It connects to nothing yet; call `checkDatabase` before any work. */
export async function openRunRuntime(
  { log, registry, onStop }: ServiceProcess,
  config: ResolvedConfig,
  settings: Settings<RunGroups>,
): Promise<RunRuntime> {
  const db = await openRunDatabase(settings.database.url, Math.min(settings.poolSize, 5), config.databasePassword);
  onStop(() => db.close());
  const { kinds, calendars, workspaces } = config;
  const store = { db, kinds, calendars, workspaces, log, metrics: runMetrics(registry, kinds.keys()) };
  const database = (): Promise<void> => checkWritable(db);
  if (settings.nats === undefined) return { store, checks: { database } };

  const broker = new Broker(settings.nats);
  onStop(() => broker.close());
  const streams = { queue: new RunQueue(broker), deadLetters: new DeadLetters(broker) };
  return { store, streams, checks: { database, broker: () => broker.check() } };
}

/** Refuses a schema or a workspace record that this code cannot work with. */
export async function checkDatabase({ db }: RunStore, config: ResolvedConfig): Promise<void> {
  await checkSchema(db.pool, migrationsOf(config));
  await checkTwoPhase(db.pool);
  await config.workspaces.check(db.pool);
  await checkDefaults(config, db.pool);
}
