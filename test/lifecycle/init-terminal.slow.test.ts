// `tenure init` on a pseudo-terminal, which util-linux's `script` provides, with keys typed as each question appears.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure } from "../support/process.ts";
import { queryOnce } from "../support/query-once.ts";
import { until } from "../support/wait.ts";
import { configFrom, databaseWith } from "./harness.ts";

const schema = `
  drop schema platform cascade;
  create table orgs (id int primary key, deleted_at timestamptz); insert into orgs values (1), (2);
  create table rooms (id int primary key, org_id int not null references orgs);
  create table notes (id int primary key, room int references rooms); create table likes (note int not null references notes);
  create table countries (code text); create table jobs (id int)`;

async function initInTerminal(...options: string[]) {
  const database = await databaseWith(schema);
  const cwd = temporaryDirectory();
  const command = `exec "$NODE" "$MAIN" init --workspace-column org_id ${options.join(" ")}`;
  const env = {
    PATH: process.env.PATH,
    NODE: process.execPath,
    MAIN: join(import.meta.dirname, "../../cli/main.ts"),
    TENURE_DATABASE_URL: database.url,
  };
  const child = spawn("script", ["--quiet", "--return", "--flush", "--command", command, "/dev/null"], { cwd, env });
  onTestFinished(() => void child.kill());
  let [screen, seen] = ["", 0];
  child.stdout.on("data", (text) => (screen += text));
  const closed = once(child, "close");
  return {
    ...database,
    cwd,
    screen: () => screen,
    exitCode: async () => (await closed)[0],
    config: () => configFrom(readFileSync(join(cwd, "tenure.config.ts"), "utf8")),
    /** Waits for a prompt, and returns what came before it. */
    async prompt() {
      await until(() => screen.slice(seen).endsWith("]: "));
      return screen.slice(seen, (seen = screen.length));
    },
    type: (keys: string) => child.stdin.write(keys),
  };
}

test("the answers that are typed make a config that passes check", async () => {
  const t = await initInTerminal();
  expect(await t.prompt()).toMatch(/public.orgs: .*2\) a view of public.orgs.*Choose 1 to 3 \[1\]/s);
  const busy = "select from pg_stat_activity where datname = current_database() and state like 'idle in%'";
  expect(await queryOnce(t.adminUrl, busy)).toEqual([]);
  t.type("1\x7f 2 \r");
  expect(await t.prompt()).toContain("public.notes: its only route may be null");
  for (const wrong of ["7\r", "yes\r", "0\r"]) {
    t.type(wrong);
    expect(await t.prompt()).toMatch(/^\w+\s+Choose 1 to 3/);
  }
  t.type("\r");
  expect(await t.prompt()).toContain("public.countries, public.jobs: no route");
  t.type("\r");
  expect(await t.exitCode()).toBe(0);

  const config = await t.config();
  expect(config).toMatchObject({ sharedTables: ["public.countries", "public.jobs"] });
  expect(config.participants.app.tables).toEqual({
    "public.likes": { through: "note" },
    "public.notes": { through: "room" },
    "public.rooms": { workspace: "org_id" },
  });
  await t.query(readFileSync(join(t.cwd, "tenure-workspaces.sql"), "utf8"));
  // The package cannot be imported from this folder.
  writeFileSync(join(t.cwd, "tenure.config.ts"), `export default ${JSON.stringify(config)};`);
  expect(await runTenure(["check"], { cwd: t.cwd, env: { TENURE_LIFECYCLE_DATABASE_URL: t.url } })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("A backup can be restored.\nAn export can be imported.\nOK: 3 tables"),
  });
});

test("a group can be gone through one by one, and what is put off, or left by Ctrl-D, stays unclaimed", async () => {
  const t = await initInTerminal("--view");
  for (const [about, keys] of [
    ["public.notes:", "3\r"],
    ["public.countries, public.jobs:", "2\r"],
    ["public.countries:", "\r"],
    ["public.jobs:", "\x04"],
  ]) {
    expect(await t.prompt()).toContain(about);
    t.type(keys);
  }
  expect(await t.exitCode()).toBe(0);
  const { participants, sharedTables } = await t.config();
  expect([Object.keys(participants.app.tables), sharedTables]).toEqual([["public.rooms"], ["public.countries"]]);
});

test("Ctrl-C writes nothing", async () => {
  const t = await initInTerminal();
  await t.prompt();
  t.type("\x03");
  expect([await t.exitCode(), existsSync(join(t.cwd, "tenure.config.ts"))]).toEqual([130, false]);
});

test("nothing is asked with --no-questions, or without a terminal", async () => {
  const t = await initInTerminal("--no-questions");
  const piped = await runTenure(["init", "--workspace-column", "org_id, room"], {
    cwd: temporaryDirectory(),
    env: { TENURE_DATABASE_URL: t.url },
  });
  expect([await t.exitCode(), piped.code]).toEqual([0, 0]);
  for (const output of [t.screen(), piped.stdout]) {
    expect(output).toMatch(/for you to decide.*public.notes: .*until those are decided:\s+public.likes.*With --view/s);
    expect(output).not.toContain("Choose");
  }
});
