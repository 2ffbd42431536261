import { cp, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { readEnvFile } from "../../cli/dev/env-file.ts";
import { newProject, pack, shell, typeCheck, userEnv } from "../packaging/project.ts";
import { connectNats } from "../support/nats.ts";
import { spawnProcess } from "../support/process.ts";
import { until } from "../support/wait.ts";
import { pages } from "./pages.ts";

// These two are followed step by step, each in a setting of its own.
const walkthroughs = ["docs/getting-started.md", "docs/erase.md"];
const samples = pages
  .filter(({ path }) => !walkthroughs.includes(path))
  .flatMap(({ path, blocks }) =>
    blocks.map((block, index) => ({ ...block, name: `${path.replace(/^docs\/|\.md$/g, "")}-${index + 1}` })),
  )
  .filter(({ fragment }) => !fragment);
const programs = samples.filter(({ language }) => language === "ts");

const project = await newProject(await pack(), "pg", "zod@4", "drizzle-orm", "@types/pg", "@types/node@24");
await cp(new URL("fixtures", import.meta.url), project, { recursive: true });
await writeFile(
  join(project, "schema.sql"),
  "create table invoices (id serial primary key, org_id text, period text, cents int)",
);
await mkdir(join(project, "samples"));
for (const { name, code } of programs) await writeFile(join(project, "samples", `${name}.ts`), code);

const dev = spawnProcess("npx", ["tenure", "dev", "--sql", "schema.sql"], { cwd: project, env: userEnv });
await dev.waitFor("Tenure is ready");
afterAll(async () => {
  process.kill(-dev.pid, "SIGINT");
  await dev.exited;
});

/** A reader's terminal. An error from an RPC fails curl, and a command that follows gets its Ctrl-C. */
const inTerminal = (script: string) =>
  shell(
    project,
    `. .tenure/env; unset TENURE_WORKSPACE; export PATH="$PWD/node_modules/.bin:$PATH" TENURE_PORT=0
     export WEBHOOK_SECRET=whsec_${"A".repeat(32)}
     curl() { command curl --fail-with-body "$@"; }
     tenure() { case "$*" in *--follow*) timeout -s INT 5 tenure "$@" || [ $? = 124 ];; *) command tenure "$@";; esac; }
     ${script}`,
  );

// The runbook's trouble: a schedule in the workspace acme, and thirteen dead letters.
await inTerminal("tenure dev workspace acme; tenure schedules create close -w acme --kind billing --rule FREQ=DAILY");
const nats = await connectNats((await readEnvFile(join(project, ".tenure")))!.TENURE_NATS_URL);
for (let letter = 1; letter <= 13; letter++) await nats.jetstream().publish("tenure.runs.billing", `junk ${letter}`);
await until(async () => JSON.parse(await inTerminal("tenure dead-letters list --json")).length === 13);

test("the TypeScript samples type-check", async () => {
  expect(programs.length).toBeGreaterThan(10);
  await typeCheck(
    project,
    programs.map(({ name }) => `samples/${name}.ts`),
  );
});

describe("a sample runs against tenure dev", () => {
  test.each(programs)("$name (TypeScript)", async ({ name, code }) => {
    const load = `node -e 'await (await import("tenure")).loadConfig({ TENURE_CONFIG: "samples/${name}.ts" })' --input-type=module`;
    await expect(
      inTerminal(code.includes("export default defineConfig") ? load : `node samples/${name}.ts`),
    ).resolves.toBeTypeOf("string");
  });

  test.each(samples.filter(({ language }) => language === "sh"))("$name (shell)", async ({ code }) => {
    await expect(inTerminal(code)).resolves.toBeTypeOf("string");
  });
});
