import { toJson } from "@bufbuild/protobuf";
import { createAuthenticator } from "../libs/shared/auth/authenticate.ts";
import { OperatorProvider } from "../libs/shared/auth/operators.ts";
import { authSettings } from "../libs/shared/auth/settings.ts";
import { openDatabase } from "../libs/shared/database/database.ts";
import { GetSchedulingHealthResponseSchema } from "../libs/shared/gen/tenure/scheduler/v1/scheduler_service_pb.ts";
import { type Api, type RpcServerOptions, startRpcServer } from "../libs/shared/rpc/server.ts";
import { serverSettings } from "../libs/shared/rpc/settings.ts";
import { readSettings, type Settings } from "../libs/shared/settings.ts";
import { AvailabilityGate } from "../libs/shared/workspaces/gate.ts";
import { Dispatcher } from "../services/scheduler/dispatch/dispatcher.ts";
import { registerGauges } from "../services/scheduler/dispatch/gauges.ts";
import { streamOutlets } from "../services/scheduler/dispatch/stream-outlet.ts";
import { Upkeep } from "../services/scheduler/dispatch/upkeep.ts";
import { streamKinds } from "../services/scheduler/kinds/kind.ts";
import { consolePages, signInService } from "../services/scheduler/rpc/console.ts";
import { operatorService } from "../services/scheduler/rpc/operator-service.ts";
import { toHealthMessage } from "../services/scheduler/rpc/responses.ts";
import { runService } from "../services/scheduler/rpc/run-service.ts";
import { schedulerService } from "../services/scheduler/rpc/scheduler-service.ts";
import { twoPhaseIfWritten } from "../services/scheduler/runs/two-phase.ts";
import type { Config } from "./config.ts";
import { resolveConfig } from "./resolve-config.ts";
import { checkDatabase, openRunRuntime, type RunGroups, type RunRuntime, runSettings } from "./run-runtime.ts";
import { schedules } from "./schedules.ts";
import { type Running, type ServiceProcess, type StartOptions, startProcess } from "./service-process.ts";

/** What it reads beside `runSettings`. */
export const schedulerSettings = { server: serverSettings(7420), auth: authSettings };

/** Starts the scheduler's RPCs, the modules' RPCs, the console and the dispatcher in this process. */
export async function startScheduler(config: Config, options: StartOptions = {}): Promise<Running & { url: string }> {
  const resolved = resolveConfig(config);
  const settings = readSettings({ ...runSettings(resolved.kinds), ...schedulerSettings }, options.env ?? process.env);

  return startProcess("scheduler", settings, options, async (host) => {
    const runtime = await openRunRuntime(host, resolved, settings);
    const readiness = await host.watch(runtime.checks);
    await checkDatabase(runtime.store, resolved);
    const url = await runScheduler(host, config, settings, { ...runtime, readiness });
    host.log.info({ url, kinds: [...resolved.kinds.keys()] }, "scheduler ready");
    return { url };
  });
}

/** Opens the port, on which `others` are served too, and starts the dispatcher. Returns the port's URL. */
export async function runScheduler(
  host: ServiceProcess,
  config: Config,
  settings: Settings<RunGroups & typeof schedulerSettings>,
  { store, streams, readiness }: RunRuntime & Pick<RpcServerOptions, "readiness">,
  ...others: Api[]
): Promise<string> {
  const { log } = host;
  const resolved = resolveConfig(config);
  const { workspaces, modules } = resolved;
  const operators = resolved.auth.operators && new OperatorProvider(resolved.auth.operators, settings.auth, log);
  // Calls have a pool of their own, so that those which wait for a lock cannot stop the dispatcher.
  const db = await openDatabase({
    url: settings.database.url,
    password: resolved.databasePassword,
    mustWrite: true,
    // A module's call may write your tables beside its own, as `onPost` does.
    closingOnCitus: twoPhaseIfWritten,
    size: settings.poolSize,
    // One workspace's calls cannot take them all, however long they wait.
    reserve: { groups: Math.floor(settings.poolSize / 5), members: 0 },
    // Without the limit, a few calls that wait for one locked schedule would take the whole pool.
    transactionSettings: { jit: "off", lock_timeout: "10s", statement_timeout: "30s" },
  });
  host.onStop(() => db.close());
  const { queue, deadLetters } = streams ?? {};
  await Promise.all([queue?.prepare(streamKinds(resolved.kinds)), deadLetters?.prepare()]).catch((err: unknown) => {
    log.warn({ err }, "NATS is unavailable; calls will be served, and runs will wait for it");
  });

  const dispatcher = new Dispatcher(store, streamOutlets(store, queue));
  const upkeep = new Upkeep(store, queue);
  const secondsSincePass = (): number => Math.max(dispatcher.secondsSinceDispatch, upkeep.secondsSinceSweep);
  registerGauges(host.registry, store, secondsSincePass, deadLetters);
  const server = await startRpcServer(
    {
      settings: settings.server,
      services: [
        schedulerService(resolved, readiness),
        runService(store),
        operatorService(resolved, streams),
        signInService(operators),
        ...modules.flatMap((module) => module.services?.({ db, workspaces, schedules: schedules(config) }) ?? []),
      ],
      authenticate: createAuthenticator(settings.auth, resolved.auth, log, operators),
      pages: consolePages(),
      gate: new AvailabilityGate(workspaces, db.pool),
      db,
      log,
      readiness,
      healthBody: (state) =>
        toJson(GetSchedulingHealthResponseSchema, toHealthMessage(state), { alwaysEmitImplicit: true }),
    },
    ...others,
  );

  const stopping = new AbortController();
  const dispatching = Promise.all([dispatcher.run(stopping.signal), upkeep.run(stopping.signal)]);
  host.onDrain(() => {
    stopping.abort();
    return Promise.all([dispatching, server.close()]);
  });
  return server.url;
}
