import { z } from "zod";
import { createAuthenticator } from "../../libs/shared/auth/authenticate.ts";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import {
  checkWritable,
  type Database,
  databaseSettings,
  databaseUrlSetting,
  openDatabase,
} from "../../libs/shared/database/database.ts";
import { type Api, startRpcServer } from "../../libs/shared/rpc/server.ts";
import { serverSettings } from "../../libs/shared/rpc/settings.ts";
import { readSettings, type Settings } from "../../libs/shared/settings.ts";
import { AvailabilityGate } from "../../libs/shared/workspaces/gate.ts";
import { movedDeclarations } from "../../services/lifecycle/move/move.ts";
import { ModelCache } from "../../services/lifecycle/participants/model-cache.ts";
import { receiptSettings } from "../../services/lifecycle/receipt/receipt.ts";
import { lifecycleService } from "../../services/lifecycle/rpc/lifecycle-service.ts";
import { stepSettings } from "../../services/lifecycle/settings.ts";
import { stagingSettings } from "../../services/lifecycle/staging/settings.ts";
import { createStaging } from "../../services/lifecycle/staging/staging.ts";
import { createStepMetrics } from "../../services/lifecycle/steps/metrics.ts";
import { StepLimit } from "../../services/lifecycle/steps/step-limit.ts";
import { schedulerTransfer } from "../../services/scheduler/tables.ts";
import type { Config } from "../config.ts";
import { resolveConfig, type ResolvedConfig } from "../resolve-config.ts";
import {
  processSettings,
  type Running,
  type ServiceProcess,
  type StartOptions,
  startProcess,
} from "../service-process.ts";
import { builtIn, declarationsOf } from "./declarations.ts";

export interface LifecycleOptions extends StartOptions {
  /** Lets a request name any bucket, not only TENURE_STAGING_BUCKET. If that is set but empty, export stays off. */
  allowAnyBucket?: boolean;
}

/** The lifecycle service's own login if it has one, and otherwise everybody's. */
export const lifecycleDatabaseSettings = z
  .object({
    TENURE_DATABASE_URL: z.string().optional(),
    TENURE_LIFECYCLE_DATABASE_URL: databaseUrlSetting.optional(),
  })
  .transform(
    (env) =>
      ({ TENURE_DATABASE_URL: env.TENURE_LIFECYCLE_DATABASE_URL ?? env.TENURE_DATABASE_URL }) as {
        TENURE_DATABASE_URL: string;
      },
  )
  .pipe(databaseSettings);

export const lifecycleSettings = {
  lifecycleDatabase: lifecycleDatabaseSettings,
  auth: authSettings,
  steps: stepSettings,
  staging: stagingSettings,
  receipts: receiptSettings,
};

/** Serves `LifecycleService`. It needs neither NATS nor Tenure's own tables. */
export async function startLifecycle(
  config: Config,
  options: LifecycleOptions = {},
): Promise<Running & { url: string }> {
  const resolved = resolveConfig(config);
  const groups = { ...processSettings, server: serverSettings(7421), ...lifecycleSettings };
  const settings = readSettings(groups, options.env ?? process.env);

  return startProcess("lifecycle", settings, options, async (host) => {
    const db = await openLifecycleDatabase(host, resolved, settings);
    const readiness = await host.watch({ database: () => checkWritable(db) });
    const api = await lifecycleApi(host, resolved, settings, db, options);
    const server = await startRpcServer({ ...api, settings: settings.server, readiness });
    host.onDrain(() => server.close());
    host.log.info({ url: server.url }, "listening");
    return { url: server.url };
  });
}

/** The steps' pool. It connects to nothing yet. */
export async function openLifecycleDatabase(
  { onStop }: ServiceProcess,
  { databasePassword }: ResolvedConfig,
  { lifecycleDatabase, steps }: Settings<typeof lifecycleSettings>,
): Promise<Database> {
  const db = await openDatabase({
    url: lifecycleDatabase.url,
    password: databasePassword,
    mustWrite: true,
    // One connection beyond the steps' and the snapshots', so that a busy service still passes its readiness check.
    size: steps.concurrency + steps.snapshots + 1,
    transactionSettings: { lock_timeout: String(steps.lockTimeoutMs) },
  });
  onStop(() => db.close());
  return db;
}

/** Binds the declarations to the database, and gives the service for a port to serve. */
export async function lifecycleApi(
  { log, registry, onStop, onDrain }: ServiceProcess,
  resolved: ResolvedConfig,
  settings: Settings<typeof lifecycleSettings>,
  db: Database,
  { allowAnyBucket, env = process.env }: LifecycleOptions,
): Promise<Api> {
  const { workspaces } = resolved;
  const { concurrency, snapshots, snapshotSeconds, maxRowBytes } = settings.steps;
  const { store, bucket } = settings.staging;
  onStop(async () => store?.close());
  // A bucket that is set but empty is most likely a template that was not filled in, and must not open every bucket.
  const anyBucket = allowAnyBucket && env.TENURE_STAGING_BUCKET?.trim() !== "";
  await workspaces.check(db.pool);
  const models = new ModelCache(declarationsOf(resolved));
  const { faults, unclaimed } = await db.transaction((tx) => models.current(tx));
  if (faults.length + unclaimed.length > 0) {
    log.warn({ faults, unclaimed: unclaimed.map(({ name }) => name) }, "erase will be refused; run `tenure check`");
  }

  const closing = new AbortController();
  onDrain(async () => closing.abort());
  const service = lifecycleService({
    workspaces,
    models,
    moveModels: new ModelCache(movedDeclarations(models.declarations, schedulerTransfer)),
    scheduler: schedulerTransfer,
    staging: createStaging(store, { bucket, anyBucket }),
    limit: new StepLimit(concurrency),
    hold: { seconds: snapshotSeconds, limit: new StepLimit(snapshots), closing: closing.signal },
    maxRowBytes,
    receiptKey: settings.receipts.key,
    metrics: createStepMetrics(registry),
    participantNames: [builtIn.name, ...Object.keys(resolved.participants)],
  });
  return {
    services: [service],
    authenticate: createAuthenticator(settings.auth, resolved.auth, log),
    gate: new AvailabilityGate(workspaces, db.pool),
    db,
    log,
  };
}
