import { checkWritable } from "../libs/shared/database/database.ts";
import { readSettings } from "../libs/shared/settings.ts";
import { workerSettings } from "../services/scheduler/worker/worker.ts";
import type { Config } from "./config.ts";
import { lifecycleApi, type LifecycleOptions, lifecycleSettings, openLifecycleDatabase } from "./lifecycle/start.ts";
import { migrate } from "./migrate.ts";
import { resolveConfig } from "./resolve-config.ts";
import { checkDatabase, openRunRuntime, runSettings } from "./run-runtime.ts";
import { runScheduler, schedulerSettings } from "./scheduler.ts";
import { checkRoles } from "./serve-roles.ts";
import { type Running, startProcess } from "./service-process.ts";
import { runHandlers } from "./worker.ts";

export interface ServeOptions extends LifecycleOptions {
  /** Applies the migrations first. The database role must own Tenure's tables, or be able to create them. */
  migrate?: boolean;
}

/** Starts the scheduler, the worker and the lifecycle service in this process, on one port. */
export async function serve(config: Config, options: ServeOptions = {}): Promise<Running & { url: string }> {
  const { env = process.env } = options;
  const resolved = resolveConfig(config);
  const groups = { ...runSettings(resolved.kinds), ...schedulerSettings, worker: workerSettings, ...lifecycleSettings };
  const settings = readSettings(groups, env);

  return startProcess("serve", settings, options, async (host) => {
    const runtime = await openRunRuntime(host, resolved, settings);
    const lifecycleDb = await openLifecycleDatabase(host, resolved, settings);
    const readiness = await host.watch({
      ...runtime.checks,
      database: () => Promise.all([runtime.checks.database(), checkWritable(lifecycleDb)]),
    });
    const applied = options.migrate ? await migrate(config, { env }) : [];
    if (applied.length > 0) host.log.info({ applied }, "migrated");
    await checkDatabase(runtime.store, resolved);
    await checkRoles(runtime.store.db, lifecycleDb);

    const lifecycle = await lifecycleApi(host, resolved, settings, lifecycleDb, options);
    const url = await runScheduler(host, config, settings, { ...runtime, readiness }, lifecycle);
    // Last, so that a process which fails to start has begun no run.
    await runHandlers(host, config, settings, runtime);
    host.log.info({ url, kinds: [...resolved.kinds.keys()] }, "serve ready");
    return { url };
  });
}
