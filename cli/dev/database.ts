import { execFile } from "node:child_process";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { sql } from "slonik";
import type { Database, Queries, Transaction } from "../../libs/shared/database/database.ts";
import { migrationsSchema } from "../../libs/shared/database/migrations.ts";
import { typed } from "../../libs/shared/database/statements.ts";
import { messageOf, TenureError } from "../../libs/shared/errors.ts";
import { recordColumns, type Workspace } from "../../libs/shared/workspaces/records.ts";
import type { Config } from "../../sdk/index.ts";
import { findPostgres, serverEnvironment } from "./servers/programs.ts";

export const demoWorkspace = "demo";

/**
 * What stands in for a config that is not written yet. Its workspace record lies among Tenure's own bookkeeping, where
 * neither the app's migrations nor `tenure init` will meet it.
 */
export const standInConfig: Config = { workspaces: `${migrationsSchema}.dev_workspaces` };

/** Runs the files in one transaction, unless an earlier start came as far as this, which the schema `tenure` shows. */
export async function loadSqlOnce(db: Database, files: readonly string[]): Promise<boolean> {
  const used = await db.pool.exists(sql.unsafe`select from pg_namespace where nspname = 'tenure'`);
  if (used || files.length === 0) return false;
  // psql, because a dump has commands and COPY data that only it can read.
  const psql = join(await findPostgres(), "psql");
  const url = new URL(db.url);
  const env = { ...serverEnvironment(psql), PGPASSWORD: url.password };
  url.password = "";
  const args = ["--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1", url.href];
  const markUsed = "--command=create schema if not exists tenure";
  await promisify(execFile)(psql, [...args, ...files.map((file) => `--file=${file}`), markUsed], {
    env,
    maxBuffer: Infinity,
  }).catch((cause: Error & { stderr?: string }) => {
    const fault = cause.stderr?.split("\n").find((line) => /error:/i.test(line)) ?? cause.message;
    throw new TenureError("invalid_argument", "invalid_sql", fault.replace(/^psql: ?/, ""), { cause });
  });
  return true;
}

/** Calls a module's default export in one transaction. */
export async function runSeed(db: Database, file: string): Promise<void> {
  try {
    const { default: seed } = (await import(pathToFileURL(file).href)) as { default?: (tx: Transaction) => unknown };
    if (typeof seed !== "function") throw new Error("its default export must be a function, which takes a transaction");
    await db.transaction(async (tx) => seed(tx));
  } catch (cause) {
    throw new TenureError("invalid_argument", "invalid_seed", `--seed ${file}: ${messageOf(cause)}`, { cause });
  }
}

/** Creates the workspace record, with `demo` in it, unless the user's own SQL has made one. */
export async function ensureWorkspaceRecord(db: Database, name: string): Promise<void> {
  await db.transaction(async (tx) => {
    if (await tx.exists(sql.unsafe`select where to_regclass(${name}) is not null`)) return;
    const parts = await partsOf(tx, name);
    if (parts.length > 1) await tx.query(sql.unsafe`create schema if not exists ${sql.identifier(parts.slice(0, 1))}`);
    await tx.query(sql.unsafe`create table ${sql.identifier(parts)} (id text primary key, ${recordColumns})`);
    await tx.query(sql.unsafe`insert into ${sql.identifier(parts)} (id) values (${demoWorkspace})`);
  });
}

/** Does what Platform would: writes the fields given, in a new record if there is none. */
export async function saveWorkspace(
  db: Database,
  name: string,
  id: string,
  fields: Partial<Omit<Workspace, "id">>,
): Promise<void> {
  const given = Object.entries({ standing: fields.standing, status: fields.status, time_zone: fields.timeZone }).filter(
    (entry): entry is [string, string] => entry[1] !== undefined,
  );
  await db.transaction(async (tx) => {
    const table = sql.identifier(await partsOf(tx, name));
    if (!(await tx.exists(sql.unsafe`select from ${table} where id = ${id}`))) {
      await tx.query(sql.unsafe`insert into ${table} (id) values (${id})`);
    }
    if (given.length === 0) return;
    const assignments = given.map(([column, value]) => sql.fragment`${sql.identifier([column])} = ${value}`);
    await tx.query(sql.unsafe`update ${table} set ${sql.list(assignments)} where id = ${id}`);
  });
}

function partsOf(db: Queries, name: string): Promise<string[]> {
  return db.oneFirst(typed<{ parts: string[] }>`select parse_ident(${name}) as parts`);
}
