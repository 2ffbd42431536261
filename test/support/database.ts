import { hash, randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import pg from "pg";
import { sql } from "slonik";
import { inject, vi } from "vitest";
import { type Database, openDatabase } from "../../libs/shared/database/database.ts";
import { type MigrationSet, applyMigrations } from "../../libs/shared/database/migrations.ts";
import { afterFile } from "./cleanup.ts";
import { queryOnce } from "./query-once.ts";
import type { PostgresUrls } from "./shared-postgres.ts";

export interface TestDatabase extends AsyncDisposable {
  /** For its owner, an ordinary role; through PgBouncer when TENURE_TEST_PGBOUNCER=1. */
  url: string;
  /** The same database for the superuser, always directly. */
  adminUrl: string;
  db: Database;
  /** Closes `db` and drops the database. Fails if any other connection to it was left open. */
  drop: () => Promise<void>;
}

export interface WorkspaceFields {
  standing?: string;
  status?: string;
  timeZone?: string;
}

/** The run's PostgreSQL. `pool` is the superuser's, and is kept, as connecting costs more than most statements do. */
type Server = PostgresUrls & { pool: pg.Pool };

let shared: Promise<Server> | undefined;

const workspacesTable = `
  create schema platform;
  create table platform.workspaces (
    id text primary key,
    standing text not null default 'active',
    status text not null default 'enabled',
    time_zone text not null default 'UTC'
  )`;

// The migrations begin each database's schedule keys at a random place, so a copy must draw again.
const drawFirstKey = sql.unsafe`
  select setval(to_regclass('tenure.schedules_key_seq'), 1 + floor(random() * 2 ^ 51)::bigint)`;

/** A new database with `platform.workspaces`. It is dropped after the test file, unless `drop` comes sooner. */
export async function createTestDatabase({
  migrations = [],
}: {
  migrations?: readonly MigrationSet[];
} = {}): Promise<TestDatabase> {
  const server = await (shared ??= connectToShared());
  const name = `test_${randomBytes(8).toString("hex")}`;
  const url = await copyDatabase(server, await templateWith(server, migrations), name);
  const db = await openDatabase({ url });
  if (migrations.length > 0) await db.pool.query(drawFirstKey);

  let dropped: Promise<void> | undefined;
  const drop = (): Promise<void> => (dropped ??= db.close().then(() => dropDatabase(server, name)));
  afterFile("databases", async () => dropped === undefined && drop());
  return { url, adminUrl: new URL(name, server.admin).href, db, drop, [Symbol.asyncDispose]: drop };
}

export async function addWorkspace(db: Database, id: string, fields: WorkspaceFields = {}): Promise<void> {
  const { standing = "active", status = "enabled", timeZone = "UTC" } = fields;
  await db.pool.query(sql.unsafe`
    insert into platform.workspaces (id, standing, status, time_zone) values (${id}, ${standing}, ${status}, ${timeZone})`);
}

/** Changes the fields given. Fails if there is no such workspace. */
export async function setWorkspace(db: Database, id: string, fields: WorkspaceFields): Promise<void> {
  await db.pool.one(sql.unsafe`
    update platform.workspaces
    set standing = coalesce(${fields.standing ?? null}, standing), status = coalesce(${fields.status ?? null}, status),
        time_zone = coalesce(${fields.timeZone ?? null}, time_zone)
    where id = ${id}
    returning id`);
}

async function connectToShared(): Promise<Server> {
  const answer = (await json(connect(inject("postgresSocket")))) as PostgresUrls | { error: string };
  if ("error" in answer) throw new Error(answer.error);
  const pool = new pg.Pool({ connectionString: answer.admin, max: 3, idleTimeoutMillis: 0, allowExitOnIdle: true });
  return { ...answer, pool: pool.on("error", () => {}) };
}

/** Returns the copy's URL, for its owner. */
async function copyDatabase({ pool, owner }: Server, template: string, name: string): Promise<string> {
  const url = new URL(name, owner);
  await pool.query(`create database ${name} template ${template} owner ${url.username} strategy file_copy`);
  return url.href;
}

/** The name of a database with these migrations, to copy. The first test that asks makes it, while others wait. */
async function templateWith(server: Server, sets: readonly MigrationSet[]): Promise<string> {
  const contents = sets.map(({ name, directory }) => [
    name,
    readdirSync(directory).map((file) => [file, readFileSync(join(fileURLToPath(directory), file), "utf8")]),
  ]);
  const template = `template_${hash("sha1", JSON.stringify(contents))}`;
  const exists = async () =>
    (await server.pool.query("select from pg_database where datname = $1", [template])).rowCount;
  if (await exists()) return template;
  const admin = new pg.Client(server.admin).on("error", () => {});
  await admin.connect();
  try {
    await admin.query("select pg_advisory_lock(hashtextextended($1, 0))", [template]);
    if (await exists()) return template;
    const draft = `draft_${randomBytes(8).toString("hex")}`;
    const url = await copyDatabase(server, "template0", draft);
    await queryOnce(url, workspacesTable);
    await applyMigrations(url, sets);
    // A database cannot be renamed or copied while anybody is connected to it.
    if (server.pooler !== undefined) await queryOnce(server.pooler, `kill ${draft}`);
    await admin.query(`alter database ${draft} allow_connections false`);
    await admin.query(`alter database ${draft} rename to ${template}`);
    return template;
  } finally {
    await admin.end();
  }
}

async function dropDatabase({ pool, pooler }: Server, name: string): Promise<void> {
  try {
    if (pooler !== undefined) {
      await expectNoConnections(async () => {
        const clients = await queryOnce<{ database: string; application_name: string }>(pooler, "show clients");
        return clients.filter(({ database }) => database === name).map((client) => client.application_name);
      });
      await queryOnce(pooler, `kill ${name}`);
    }
    await expectNoConnections(async () => {
      const { rows: backends } = await pool.query<{ query: string }>(
        "select query from pg_stat_activity where datname = $1 and backend_type = 'client backend'",
        [name],
      );
      return backends.map(({ query }) => query);
    });
  } finally {
    await pool.query(`drop database ${name} with (force)`);
  }
}

// A connection that was closed takes a moment to leave the server's list. The limit is under the pools' idle timeouts.
function expectNoConnections(list: () => Promise<string[]>): Promise<void> {
  return vi.waitFor(
    async () => {
      const open = await list();
      if (open.length > 0) throw new Error(`The test left ${open.length} connection(s) open: ${JSON.stringify(open)}`);
    },
    { timeout: 8000, interval: 100 },
  );
}
