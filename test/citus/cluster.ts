import { randomBytes } from "node:crypto";
import { queryOnce } from "../support/query-once.ts";

/** A superuser's URL for the coordinator of a cluster with two workers or more. Without it, the Citus suite is skipped. */
export const citusUrl = process.env.TENURE_TEST_CITUS_URL || undefined;

export interface CitusDatabase {
  /** For its owner, an ordinary role. */
  url: string;
  adminUrl: string;
  /** The superuser's URL for each worker. */
  workerUrls: string[];
  drop(): Promise<void>;
}

/** A new database and role on every node of the cluster that `url` belongs to. Nothing else there is touched. */
export async function createCitusDatabase(url: string): Promise<CitusDatabase> {
  const name = `tenure_test_${randomBytes(6).toString("hex")}`;
  const nodes = await queryOnce<{ host: string; port: number; isWorker: boolean }>(
    url,
    `select nodename as host, nodeport as port, groupid <> 0 as "isWorker" from pg_dist_node where noderole = 'primary'`,
  );
  const workers = nodes.filter(({ isWorker }) => isWorker);
  if (workers.length < 2) throw new Error("TENURE_TEST_CITUS_URL must be a coordinator that has two workers or more");
  const servers = [url, ...workers.map(({ host, port }) => Object.assign(new URL(url), { hostname: host, port }).href)];
  const [adminUrl, ...workerUrls] = servers.map((server) => new URL(name, server).href) as [string, ...string[]];

  async function drop(): Promise<void> {
    for (const server of servers) await queryOnce(server, `drop database if exists ${name} with (force)`);
    for (const server of servers)
      await queryOnce(server, `set citus.enable_ddl_propagation = off; drop role if exists ${name}`);
  }

  try {
    for (const server of servers) {
      await queryOnce(server, `create database ${name}`);
      await queryOnce(new URL(name, server).href, "create extension citus");
    }
    for (const { host, port, isWorker } of nodes.toSorted((a, b) => Number(a.isWorker) - Number(b.isWorker))) {
      await queryOnce(adminUrl, `select ${isWorker ? "citus_add_node" : "citus_set_coordinator_host"}($1, $2)`, [
        host,
        port,
      ]);
    }
    // Citus passes on what a role creates only in the database in which the role was made.
    await queryOnce(adminUrl, `create role ${name} login password '${name}'`);
    await queryOnce(adminUrl, `alter database ${name} owner to ${name}`);
    // With few shards, workspaces share some and not others. A test of settings needs them to differ from Tenure's.
    const settings = ["citus.shard_count = 4", "timezone = 'Asia/Tokyo'", "intervalstyle = 'postgres_verbose'"];
    for (const setting of [...settings, "citus.enable_unsafe_triggers = on"])
      await queryOnce(url, `alter role ${name} set ${setting}`);
  } catch (error) {
    await drop();
    throw error;
  }
  return { url: Object.assign(new URL(adminUrl), { username: name, password: name }).href, adminUrl, workerUrls, drop };
}
