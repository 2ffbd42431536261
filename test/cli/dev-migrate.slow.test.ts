import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { readEnvFile } from "../../cli/dev/env-file.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure, spawnTenure } from "../support/process.ts";
import { queryOnce } from "../support/query-once.ts";

// One app, and so one PostgreSQL cluster, goes through all of the tests in turn.
const cwd = temporaryDirectory();
symlinkSync(fileURLToPath(new URL("../../node_modules", import.meta.url)), join(cwd, "node_modules"));
mkdirSync(join(cwd, "migrations"));
const write = (file: string, text: string) => writeFileSync(join(cwd, file), text);
const addMigration = (name: string, sql: string) =>
  write(`migrations/${name}.cjs`, `exports.up = (knex) => knex.raw(${JSON.stringify(sql)}); exports.down = () => {};`);
write("knexfile.js", 'module.exports = { client: "pg", connection: process.env.DATABASE_URL };');
addMigration(
  "1",
  "create table orgs (id text primary key); create table notes (id serial primary key, org_id text references orgs)",
);
write("rows.sql", "insert into orgs values ('acme'); insert into notes (org_id) values ('acme')");
write("bad.sql", "insert into nowhere values (1)");

const env = { DATABASE_URL: "postgres://shell@127.0.0.1:1/app", PGPORT: "1", PGSERVICE: "production" };
const migrate = ["dev", "--migrate", "knex migrate:latest"];

test("a command that fails stops the start, after its own output", async () => {
  const { code, stdout, stderr } = await runTenure(["dev", "--migrate", "env; exit 3"], { cwd, env });
  expect([code, stderr]).toEqual([1, 'tenure: --migrate: "env; exit 3" exited with 3\n']);
  const seen = Object.fromEntries(stdout.split("\n").map((line) => line.split("=")));
  expect(seen.DATABASE_URL).toBe(`postgres://postgres:${seen.PGPASSWORD}@${seen.PGHOST}:${seen.PGPORT}/postgres`);
  expect([seen.DIRECT_URL, seen.TENURE_DATABASE_URL]).toEqual([seen.DATABASE_URL, seen.DATABASE_URL]);
  expect(seen.PGSERVICE).toBeUndefined();
});

test("a stop does not wait for the command", async () => {
  const dev = spawnTenure(["dev", "--migrate", "echo begun; exec sleep 600"], { cwd, env });
  await dev.waitFor("begun");
  expect(await dev.stop()).toMatchObject({ code: 0, stderr: "" });
});

test("with no config it starts on the app's migrations, and tenure init drafts one from them", async () => {
  // The migrations have made tables by now, and yet the files have not run.
  expect((await runTenure([...migrate, "--sql", "bad.sql"], { cwd, env })).stderr).toContain(
    '"nowhere" does not exist',
  );
  const dev = spawnTenure([...migrate, "--sql", "rows.sql"], { cwd, env });
  await dev.waitFor(/There is no .*tenure.config.ts yet[^]*Tenure is ready/);
  const variables = (await readEnvFile(join(cwd, ".tenure")))!;
  expect(await queryOnce(variables.DATABASE_URL, "select org_id from notes")).toEqual([{ org_id: "acme" }]);
  expect((await runTenure(["dev", "workspace", "other"], { cwd })).stdout).toMatch(/other +active +enabled/);

  const init = await runTenure(["init", "--workspace-column", "org_id", "--json"], { cwd, env: variables });
  expect(init).toMatchObject({ code: 0, stdout: expect.not.stringContaining("dev_workspaces") });
  expect(readFileSync(join(cwd, "tenure.config.ts"), "utf8")).toContain('"public.notes"');
  expect(readFileSync(join(cwd, "tenure-workspaces.sql"), "utf8")).toContain("orgs");
  expect((await dev.stop()).code).toBe(0);
});

test("the next start runs new migrations and not the files, and the config finds the same database", async () => {
  addMigration("2", "alter table notes add text text default 'new'");
  write("tenure.config.ts", "console.log(`config sees ${process.env.DATABASE_URL}`); export default {};");
  const dev = spawnTenure([...migrate, "--sql", "rows.sql"], { cwd, env });
  await dev.waitFor("Tenure is ready");
  const { TENURE_DATABASE_URL: url } = (await readEnvFile(join(cwd, ".tenure")))!;
  expect(await queryOnce(url, "select text from notes")).toEqual([{ text: "new" }]);
  expect(dev.output()).toContain(`config sees ${url}\n`);
  expect((await dev.stop()).code).toBe(0);
});

test("a config that is named must exist", async () => {
  const { stderr } = await runTenure(["dev"], { cwd, env: { TENURE_CONFIG: "tenure.confg.ts" } });
  expect(stderr).toContain("There is no config at");
  expect(existsSync(join(cwd, ".tenure", "env"))).toBe(false);
});
