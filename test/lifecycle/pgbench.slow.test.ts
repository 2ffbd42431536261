import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { freePort } from "../../cli/dev/servers/free-port.ts";
import { findPostgres } from "../../cli/dev/servers/programs.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { spawnProcess } from "../support/process.ts";
import { databaseWith, fromDocs } from "./harness.ts";

const checkout = fileURLToPath(new URL("../..", import.meta.url));
const names = ["accounts", "branches", "history", "tellers"].map((name) => `pgbench_${name}`);

test("pgbench's schema is declared, exported and erased by the commands in the docs, and then imported elsewhere", async () => {
  const [source, target] = [await databaseWith("drop schema platform cascade"), await databaseWith("")];
  const cwd = temporaryDirectory();
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(checkout, join(cwd, "node_modules/tenure"));
  writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
  writeFileSync(join(cwd, "tenure"), `#!/bin/sh\nexec "${process.execPath}" "${checkout}cli/main.ts" "$@"`, {
    mode: 0o755,
  });
  const port = await freePort();
  const env = {
    PATH: `${cwd}:${await findPostgres()}:${process.env.PATH}`,
    NODE_OPTIONS: "--conditions=tenure-source",
    TENURE_DATABASE_URL: source.url,
    TARGET_DATABASE_URL: target.url,
    TENURE_PORT: String(port),
    TENURE_LIFECYCLE_URL: `http://127.0.0.1:${port}`,
  };
  const shell = (script: string) => spawnProcess("bash", ["-ec", script], { cwd, env });
  const run = async (script: string) => expect(await shell(script).exited).toMatchObject({ code: 0 });
  const checksums = (database: typeof source, rows: string) =>
    Promise.all(
      names.map((name) =>
        database.query(`select count(*), md5(string_agg(r::text, '' order by r::text)) from ${name} r where ${rows}`),
      ),
    );

  await run(fromDocs("erase.md", "sh", "pgbench -i"));
  await source.query(`
    insert into pgbench_history select (n % 10) * 10 + 1, n % 10 + 1, (n % 10) * 100000 + n, n, now() from generate_series(1, 200) n`);
  const [ours, others] = [await checksums(source, "bid = 3"), await checksums(source, "bid <> 3")];
  expect(ours.map(([{ count }]) => count)).toEqual(["100000", "1", "20", "10"]);

  await run(fromDocs("erase.md", "sh", "tenure init"));
  await run(`trap 'kill $!; wait' EXIT\n${fromDocs("erase.md", "sh", "tenure lifecycle >")}`);
  expect((await checksums(source, "bid = 3")).map(([{ count }]) => count)).toEqual(["0", "0", "0", "0"]);
  expect(await checksums(source, "bid <> 3")).toEqual(others);

  const [stamp] = readdirSync(join(cwd, "staging/exports/3"));
  await run(`pgbench -i -I dtpf --partitions=4 -s 10 "$TARGET_DATABASE_URL"`);
  const tables = Object.fromEntries(names.map((name) => [`public.${name}`, { workspace: "bid" }]));
  writeFileSync(
    join(cwd, "target.config.ts"),
    `export default ${JSON.stringify({ participants: { app: { tables } } })}`,
  );
  await target.query("truncate platform.workspaces; alter table platform.workspaces alter id type int using id::int");
  await target.query("insert into platform.workspaces (id, standing) values ('3', 'provisioning')");
  await run(`
    export TENURE_DATABASE_URL=$TARGET_DATABASE_URL TENURE_JWT_SECRET=$(openssl rand -hex 32)
    export TENURE_STAGING_URL=file://$PWD/staging TENURE_STAGING_BUCKET=exports TENURE_CONFIG=target.config.ts
    tenure lifecycle >target.log &
    trap 'kill $!; wait' EXIT
    TENURE_TOKEN=$(tenure token --platform) tenure workspace import 3 --prefix exports/3/${stamp}/manifest.json`);
  expect(await checksums(target, "true")).toEqual(ours);
});
