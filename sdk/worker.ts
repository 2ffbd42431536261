import { openDatabase } from "../libs/shared/database/database.ts";
import { readSettings, type Settings } from "../libs/shared/settings.ts";
import { hasHandler } from "../services/scheduler/kinds/kind.ts";
import { connectionReserve, consumeKinds, workerSettings } from "../services/scheduler/worker/worker.ts";
import type { Config } from "./config.ts";
import { resolveConfig } from "./resolve-config.ts";
import { checkDatabase, openRunRuntime, type RunGroups, type RunRuntime, runSettings } from "./run-runtime.ts";
import { schedules } from "./schedules.ts";
import { type Running, type ServiceProcess, type StartOptions, startProcess } from "./service-process.ts";

/** Starts running, in this process, every kind that has a handler. */
export async function startWorker(config: Config, options: StartOptions = {}): Promise<Running> {
  const resolved = resolveConfig(config);
  const handled = new Map([...resolved.kinds].filter(([, kind]) => hasHandler(kind)));
  const kinds = [...handled.keys()];
  const settings = readSettings({ ...runSettings(handled), worker: workerSettings }, options.env ?? process.env);

  return startProcess("worker", settings, options, async (host) => {
    const runtime = await openRunRuntime(host, resolved, settings);
    await host.watch(runtime.checks);
    await checkDatabase(runtime.store, resolved);
    await runHandlers(host, config, settings, runtime);
    host.log.info({ kinds }, "worker ready");
    if (kinds.length === 0) host.log.warn("no kind in the config has a handler, so this worker has nothing to do");
    return {};
  });
}

/** Opens the handlers' pool, and starts taking their runs. */
export async function runHandlers(
  host: ServiceProcess,
  config: Config,
  settings: Settings<RunGroups & { worker: typeof workerSettings }>,
  { store, streams }: RunRuntime,
): Promise<void> {
  const { kinds, workspaces, databasePassword } = resolveConfig(config);
  const db = await openDatabase({
    url: settings.database.url,
    password: databasePassword,
    mustWrite: true,
    size: settings.poolSize,
    reserve: connectionReserve(settings.poolSize, kinds),
  });
  host.onStop(() => db.close());
  const tools = { db, schedules: schedules(config), workspaces };
  host.onDrain(consumeKinds({ store, tools, ...streams }, settings.worker));
}
