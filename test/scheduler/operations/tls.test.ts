import { chown, copyFile, readFile } from "node:fs/promises";
import { join } from "node:path";
import { timestampNow } from "@bufbuild/protobuf/wkt";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport } from "@connectrpc/connect-node";
import { describe, expect, test } from "vitest";
import { unprivilegedDirectory } from "../../../cli/dev/servers/account.ts";
import { startPostgres } from "../../../cli/dev/servers/postgres.ts";
import { authSettings } from "../../../libs/shared/auth/settings.ts";
import { signToken } from "../../../libs/shared/auth/sign.ts";
import { createLogger } from "../../../libs/shared/log.ts";
import { bearer, RunStatus, SchedulerService } from "../../../sdk/client.ts";
import {
  createLifecycleClient,
  defineConfig,
  dispatchOnce,
  migrate,
  sql,
  startLifecycle,
  startScheduler,
  startWorker,
} from "../../../sdk/index.ts";
import { afterFile } from "../../support/cleanup.ts";
import { temporaryDirectory } from "../../support/directory.ts";
import { queryOnce } from "../../support/query-once.ts";
import { createAuthority, type KeyPair } from "./support/certificates.ts";
import { startNatsWith } from "./support/nats-server.ts";

const [trusted, stranger] = [createAuthority(), createAuthority()];
const [server, client] = [trusted.issue("DNS:localhost,IP:127.0.0.1"), trusted.issue("DNS:worker")];
// The servers are named by their address, and clients tend to check such a server against `localhost`.
const misnamed = trusted.issue("DNS:localhost");

async function startSecurePostgres(pair: KeyPair): Promise<string> {
  const directory = temporaryDirectory();
  const { uid = -1, gid = -1 } = await unprivilegedDirectory(join(directory, "cluster"));
  for (const name of ["cert", "key"] as const) {
    await copyFile(pair[name], join(directory, "cluster", name));
    await chown(join(directory, "cluster", name), uid, gid);
  }
  const settings = { fsync: "off", ssl: "on", ssl_cert_file: "../cert", ssl_key_file: "../key" };
  const postgres = await startPostgres({ directory, settings });
  afterFile("databases", () => postgres.stop("immediate"));
  return postgres.url;
}

const startSecureNats = ({ cert, key }: KeyPair) =>
  startNatsWith({ tls: { cert_file: cert, key_file: key, ca_file: trusted.cert, verify: true, timeout: 30 } });
const verified = (url: string, authority = trusted) => `${url}?sslmode=verify-full&sslrootcert=${authority.cert}`;

const postgresUrl = await startSecurePostgres(server);
const env = {
  TENURE_DATABASE_URL: verified(postgresUrl),
  TENURE_NATS_URL: `tls://${await startSecureNats(server)}`,
  TENURE_NATS_CA_FILE: trusted.cert,
  TENURE_NATS_CERT_FILE: client.cert,
  TENURE_NATS_KEY_FILE: client.key,
  TENURE_TLS_CERT_FILE: server.cert,
  TENURE_TLS_KEY_FILE: server.key,
  TENURE_JWT_SECRET: crypto.randomUUID(),
  TENURE_PORT: "0",
};
const log = createLogger("silent");
const config = defineConfig({
  kinds: { work: { delivery: "stream", handler: (run) => run.commit((tx) => tx.query(sql.unsafe`select`)) } },
});
await queryOnce(
  postgresUrl,
  `create schema platform;
   create table platform.workspaces as select 'acme' id, 'active' standing, 'enabled' status, 'UTC' time_zone`,
);
await migrate(config, { env });
const options = { env, log };
const [scheduler, lifecycle] = [await startScheduler(config, options), await startLifecycle(config, options)];
for (const running of [scheduler, lifecycle, await startWorker(config, options)]) afterFile("clients", running.stop);
const scopes = ["tenure.service", "tenure.platform"];
const token = await signToken(authSettings.parse(env), { type: "machine", subject: "test", scopes }, 3600);

async function clientsTrusting(authority: { cert: string }) {
  const ca = await readFile(authority.cert);
  const transport = { baseUrl: scheduler.url, nodeOptions: { ca }, interceptors: [bearer(token)] };
  const platform = createLifecycleClient({ url: lifecycle.url, token, ca, retries: 0 });
  afterFile("clients", async () => platform.close());
  return {
    http1: createClient(SchedulerService, createConnectTransport({ ...transport, httpVersion: "1.1" })),
    grpc: createClient(SchedulerService, createGrpcTransport(transport)),
    platform,
  };
}

test("a run goes from the call to its commit with TLS on every connection", async () => {
  const { http1, grpc, platform } = await clientsTrusting(trusted);
  const workspaceId = "acme";

  await http1.createSchedule({ workspaceId, schedule: { id: "once", kind: "work", onceAt: timestampNow() } });

  const runs = async () => (await grpc.listScheduleRuns({ workspaceId, scheduleId: "once" })).runs;
  await expect.poll(runs).toMatchObject([{ status: RunStatus.SUCCEEDED }]);
  expect((await platform.inventory({ workspaceId, participant: "scheduler" })).totalRows).toBe(3);
  const connections = await queryOnce(
    postgresUrl,
    "select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name like 'tenure%'",
  );
  expect(connections).toEqual([{ ssl: true }]);
});

describe("what cannot be verified is refused", () => {
  const untrusted = /unable to verify|self-signed|certificate signature failure/;
  const dispatchWith = (changes: Record<string, string>) => dispatchOnce(config, { env: { ...env, ...changes }, log });

  test("by the RPC port's clients, and plain HTTP gets no answer", async () => {
    const { http1, grpc, platform } = await clientsTrusting(stranger);
    await expect(http1.getSchedulingHealth({})).rejects.toThrow(untrusted);
    await expect(grpc.getSchedulingHealth({})).rejects.toThrow(untrusted);
    await expect(platform.describe()).rejects.toMatchObject({ code: "unavailable" });
    await expect(fetch(`${scheduler.url.replace("https", "http")}/healthz`)).rejects.toThrow("fetch failed");
  });

  test("of PostgreSQL, by migrations and by pools", async () => {
    const changes = { TENURE_DATABASE_URL: verified(postgresUrl, stranger) };
    await expect(migrate(config, { env: changes })).rejects.toThrow(untrusted);
    await expect(dispatchWith(changes)).rejects.toThrow(untrusted);
  });

  test("of NATS, with another authority or only the system's", async () => {
    await expect(dispatchWith({ TENURE_NATS_CA_FILE: stranger.cert })).rejects.toThrow(untrusted);
    await expect(dispatchWith({ TENURE_NATS_CA_FILE: "" })).rejects.toThrow(untrusted);
  });

  test("of a server that has a trusted certificate for another name", async () => {
    const [postgres, nats] = await Promise.all([startSecurePostgres(misnamed), startSecureNats(misnamed)]);
    await expect(dispatchWith({ TENURE_DATABASE_URL: verified(postgres) })).rejects.toThrow("altnames");
    await expect(dispatchWith({ TENURE_NATS_URL: `tls://${nats}` })).rejects.toThrow("altnames");
  });

  test.each([
    ["offers no TLS", async () => ({ TENURE_NATS_URL: `tls://${await startNatsWith({})}` })],
    ["wants a client certificate", async () => ({ TENURE_NATS_CERT_FILE: "", TENURE_NATS_KEY_FILE: "" })],
  ])("when NATS %s", async (_, changes) => {
    await expect(dispatchWith(await changes())).rejects.toMatchObject({ reason: "broker_unavailable" });
  });
});
