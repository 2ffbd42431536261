import { randomBytes } from "node:crypto";
import { type Client, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { Registry } from "prom-client";
import { sql } from "slonik";
import { type Caller, machineScopes } from "../../../libs/shared/auth/caller.ts";
import { authSettings } from "../../../libs/shared/auth/settings.ts";
import { signToken } from "../../../libs/shared/auth/sign.ts";
import { createLogger } from "../../../libs/shared/log.ts";
import {
  bearer,
  createOperatorClient,
  createRunClient,
  createSchedulerClient,
  SchedulerService,
} from "../../../sdk/client.ts";
import { type Config, schedules, startScheduler, startWorker } from "../../../sdk/index.ts";
import { migrationsOf } from "../../../sdk/migrate.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { setSchedulerClock } from "../../../services/scheduler/testing/clock.ts";
import { afterFile } from "../../support/cleanup.ts";
import { addWorkspace, createTestDatabase } from "../../support/database.ts";
import { testNats } from "../../support/nats.ts";

/** All but an operator's, whose changes are logged and whose name is hidden. */
const serviceScopes = Object.values(machineScopes).filter((scope) => scope !== machineScopes.operator);

export type Deployment = Awaited<ReturnType<typeof prepareDeployment>>;

/** A migrated database with the workspaces `acme` and `globex`, and the settings to run Tenure on it. Nothing runs yet. */
export async function prepareDeployment(config: Config, settings: Record<string, string> = {}) {
  const database = await createTestDatabase({ migrations: migrationsOf(resolveConfig(config)) });
  const { db } = database;
  const nats = testNats();
  const env = {
    TENURE_DATABASE_URL: database.url,
    TENURE_NATS_URL: nats.url,
    TENURE_NATS_PREFIX: nats.prefix,
    TENURE_JWT_SECRET: randomBytes(32).toString("hex"),
    TENURE_PORT: "0",
    ...settings,
  };
  await addWorkspace(db, "acme");
  await addWorkspace(db, "globex");
  await db.pool.query(
    sql.unsafe`create table effects (run_id uuid, workspace_id text, note text, at timestamptz default clock_timestamp())`,
  );

  const logs: Record<string, any>[] = [];
  const log = createLogger("debug", { write: (line) => void logs.push(JSON.parse(line)) });
  const sign = (caller: Caller, seconds = 3600) => signToken(authSettings.parse(env), caller, seconds);
  const machineToken = (scopes: string[] = serviceScopes, kinds?: string[]) =>
    sign({ type: "machine", subject: "platform", scopes, kinds });
  const userToken = (subject: string, permissions: string[], workspaceId = "acme", seconds?: number) =>
    sign(
      {
        type: "user",
        subject,
        workspaceId,
        permissions: [config.auth?.accessScope ?? "application.access", ...permissions],
      },
      seconds,
    );

  /** Clients for a scheduler at `url`, wherever it runs. */
  const clientsOf = (url: string) => ({
    url,
    service: createSchedulerClient({ url, token: () => machineToken() }),
    operator: createOperatorClient({ url, token: () => machineToken([machineScopes.operator]) }),
    consumer: (kinds?: string[]) =>
      createRunClient({ url, token: () => machineToken([machineScopes.consumer], kinds) }),
    user: (subject: string, permissions: string[], workspaceId?: string) =>
      createSchedulerClient({ url, token: () => userToken(subject, permissions, workspaceId) }),
    grpc: (): Client<typeof SchedulerService> =>
      createClient(
        SchedulerService,
        createGrpcTransport({ baseUrl: url, interceptors: [bearer(() => machineToken())] }),
      ),
  });

  return {
    database,
    db,
    env,
    nats,
    log,
    logs,
    library: schedules(config),
    machineToken,
    userToken,
    clientsOf,
    async startScheduler(overrides: Record<string, string> = {}) {
      const registry = new Registry();
      const scheduler = await startScheduler(config, { env: { ...env, ...overrides }, log, registry });
      afterFile("clients", () => scheduler.stop());
      return { ...scheduler, ...clientsOf(scheduler.url), registry };
    },
    async startWorker(overrides: Record<string, string> = {}) {
      const registry = new Registry();
      const worker = await startWorker(config, {
        env: { TENURE_WORKER_DRAIN_SECONDS: "0", ...env, ...overrides },
        log,
        registry,
      });
      afterFile("clients", () => worker.stop());
      return { ...worker, registry };
    },
    /** Moves the database's clock, which is the only one that Tenure reads. It runs on from there. */
    setClock: (time: string) => setSchedulerClock(db.pool, new Date(time)),
    /** The notes that handlers inserted into `effects`, in order. */
    async effects(): Promise<string[]> {
      return (await db.pool.anyFirst(sql.unsafe`select note from effects order by at`)) as string[];
    },
  };
}
