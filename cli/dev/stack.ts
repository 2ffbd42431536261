import { existsSync } from "node:fs";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { machineScopes } from "../../libs/shared/auth/caller.ts";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import { signToken } from "../../libs/shared/auth/sign.ts";
import { type Database, openDatabase } from "../../libs/shared/database/database.ts";
import { messageOf } from "../../libs/shared/errors.ts";
import { allPermissions, needsNats } from "../../sdk/for-cli.ts";
import { type Config, migrate, type Running, startScheduler, startWorker } from "../../sdk/index.ts";
import { createLifecycleClient, provisionWorkspace, startLifecycle } from "../../sdk/lifecycle/index.ts";
import { configPath, loadConfig } from "../../sdk/load-config.ts";
import { resolveConfig } from "../../sdk/resolve-config.ts";
import { appVariables, runAppMigrations } from "./app-migrations.ts";
import { startCompanion } from "./companion.ts";
import { createConsoleLogger } from "./console-log.ts";
import { demoWorkspace, ensureWorkspaceRecord, loadSqlOnce, runSeed, standInConfig } from "./database.ts";
import { envFileIn, type Variables, writeEnvFile } from "./env-file.ts";
import { choosePorts, rememberPorts } from "./ports.ts";
import { keptPassword } from "./servers/data-directory.ts";
import { startNats } from "./servers/nats.ts";
import { startPostgres } from "./servers/postgres.ts";

const tokenSeconds = 30 * 86_400;
/** Tuning that is safe to take from the shell. Addresses and keys are not: they may be a real deployment's. */
const inherited = ["TENURE_ALLOWED_ORIGINS", "TENURE_WORKER_CONCURRENCY", "TENURE_LIFECYCLE_CONCURRENCY"];

export interface DevStack extends Running {
  variables: Variables;
  /** True if the `--sql` files were run. */
  loadedSql: boolean;
  /** Resolves if PostgreSQL or NATS ends. */
  serverEnded: Promise<string>;
}

export interface DevData {
  /** The app's own migration command, which a shell runs at every start, before anything else. */
  migrate?: string;
  /** Files for psql, which are run when the database is new. */
  sql: readonly string[];
  /** A module whose default export is called with a transaction, at every start. */
  seed?: string;
  /** A shell command that runs beside it, such as a consumer of a kind that streams. */
  with?: string;
}

/** Private servers under `directory`, with both services and a worker on them in this process. NATS runs only if a kind streams. */
export async function startDevStack(directory: string, data: DevData, signal?: AbortSignal): Promise<DevStack> {
  await using stack = new AsyncDisposableStack();
  if ((await mkdir(directory, { recursive: true, mode: 0o700 })) !== undefined)
    await writeFile(join(directory, ".gitignore"), "*\n");
  const ports = await choosePorts(directory);
  const postgres = stack.adopt(
    await startPostgres({ directory: join(directory, "postgres"), port: ports.postgres }),
    (server) => server.stop(),
  );
  // The directory is this process's from here on, and the file's presence means "ready".
  await rm(envFileIn(directory), { force: true });
  stack.defer(() => rm(envFileIn(directory), { force: true }));
  await rememberPorts(directory, ports);
  await mkdir(join(directory, "staging", "exports"), { recursive: true, mode: 0o700 });

  const settings: Record<string, string> = {
    TENURE_DATABASE_URL: postgres.url,
    TENURE_JWT_SECRET: await keptPassword(directory),
    TENURE_STAGING_URL: pathToFileURL(join(directory, "staging")).href,
    TENURE_STAGING_BUCKET: "exports",
    ...(data.migrate !== undefined && appVariables(postgres.url)),
  };
  // Before the config loads, so that a pool of its own finds this database and not one that the shell names.
  Object.assign(process.env, settings);
  delete process.env.TENURE_NATS_URL;
  // The command may also generate a client that the config imports.
  if (data.migrate !== undefined) await runAppMigrations(data.migrate, postgres.url, signal);
  const hasConfig = Boolean(process.env.TENURE_CONFIG?.trim()) || existsSync(configPath());
  if (!hasConfig) console.log(`There is no ${configPath()} yet, so there are no kinds. Write it, and start again.`);
  const config = hasConfig ? await loadConfig() : standInConfig;
  const endings = [postgres.exited.then(() => "postgres")];
  if (needsNats(config)) {
    const nats = await startNats({ directory: join(directory, "nats"), port: ports.nats });
    stack.defer(() => nats.stop());
    endings.push(nats.exited.then(() => "nats"));
    process.env.TENURE_NATS_URL = settings.TENURE_NATS_URL = nats.url;
  }
  const env = {
    ...Object.fromEntries(inherited.map((name) => [name, process.env[name]])),
    ...settings,
    TENURE_WORKER_DRAIN_SECONDS: "3",
  };
  const db = stack.adopt(await openDatabase({ url: postgres.url, size: 1 }), (opened) => opened.close());
  const loadedSql = await loadSqlOnce(db, data.sql);
  await ensureWorkspaceRecord(db, resolveConfig(config).workspaces.name);
  await migrate(config, { env });

  const log = createConsoleLogger();
  const lifecycle = stack.use(
    await startLifecycle(config, { log, env: { ...env, TENURE_PORT: String(ports.lifecycle) } }),
  );
  const scheduler = stack.use(
    await startScheduler(config, { log, env: { ...env, TENURE_PORT: String(ports.scheduler) } }),
  );
  const hasDemo = await provisionDemo(config, db, lifecycle.url, await machineToken(settings, "tenure-dev-setup"));
  if (data.seed !== undefined) await runSeed(db, data.seed);
  stack.use(await startWorker(config, { log, env }));

  const user = {
    type: "user",
    subject: "demo-user",
    workspaceId: demoWorkspace,
    permissions: allPermissions(config),
  } as const;
  const variables = {
    TENURE_DEV_DIR: directory,
    TENURE_CONFIG: configPath(),
    ...settings,
    TENURE_SCHEDULER_URL: scheduler.url,
    TENURE_LIFECYCLE_URL: lifecycle.url,
    TENURE_TOKEN: await machineToken(settings, "tenure-dev"),
    ...(hasDemo && {
      TENURE_WORKSPACE: demoWorkspace,
      TENURE_USER_TOKEN: await signToken(authSettings.parse(settings), user, tokenSeconds),
    }),
  };
  await writeEnvFile(directory, variables);
  if (data.with !== undefined) stack.use(startCompanion(data.with, variables));
  const running = stack.move();
  const stop = (): Promise<void> => running.disposeAsync();
  return { variables, loadedSql, serverEnded: Promise.race(endings), stop, [Symbol.asyncDispose]: stop };
}

/** The token is in the fragment, which a browser sends to no server. */
export function consoleLink({ TENURE_SCHEDULER_URL: url, TENURE_TOKEN: token }: Variables): string {
  return `${url}/console/#token=${token}`;
}

function machineToken(settings: Variables, subject: string): Promise<string> {
  return signToken(
    authSettings.parse(settings),
    { type: "machine", subject, scopes: Object.values(machineScopes) },
    tokenSeconds,
  );
}

/** Returns whether there is such a workspace. One that is being erased is left alone. */
async function provisionDemo(config: Config, db: Database, url: string, token: string): Promise<boolean> {
  const demo = await resolveConfig(config).workspaces.find(db.pool, demoWorkspace);
  if (demo?.standing === "active" && demo.status === "enabled") {
    using client = createLifecycleClient({ url, token });
    // The user may be about to create the tables that a participant names, and needs this database for that.
    await provisionWorkspace(client, demoWorkspace).catch((error: unknown) => {
      console.error(`The workspace ${demoWorkspace} is not provisioned: ${messageOf(error)}`);
    });
  }
  return demo !== undefined;
}
