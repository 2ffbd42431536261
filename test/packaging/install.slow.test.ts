import { existsSync, readFileSync } from "node:fs";
import { cp } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { packageVersion } from "../../libs/shared/build.ts";
import { spawnProcess } from "../support/process.ts";
import { checkout, newProject, pack, shell, typeCheck, userEnv } from "./project.ts";

test.each([
  ["npm pack", pack],
  ["a git URL", async () => `git+${pathToFileURL(checkout).href}`],
])("installed from %s, the package runs a user's own config", { timeout: 900_000 }, async (_, source) => {
  const project = await newProject(await source(), "zod@4", "@types/node@24");
  await cp(new URL("fixtures/app", import.meta.url), project, { recursive: true });
  await typeCheck(project, ["tenure.config.ts", "embedded.ts", "mistyped.ts"]);
  for (const proto of [
    "scheduler/v1/scheduler_service",
    "scheduler/v1/envelope",
    "lifecycle/v1/lifecycle",
    "common/v1/error",
  ]) {
    expect(existsSync(join(project, `node_modules/tenure/proto/tenure/${proto}.proto`)), proto).toBe(true);
  }

  const dev = spawnProcess("npx", ["tenure", "dev", "--sql", "schema.sql"], { cwd: project, env: userEnv });
  await dev.waitFor("Tenure is ready");
  const [link] = await dev.waitFor(/http:\S+\/console\//);
  const [, script] = /src="([^"]+)"/.exec(await (await fetch(link)).text())!;
  expect(await (await fetch(new URL(script, link))).text()).toContain("Sign in to Tenure");
  expect(existsSync(join(project, "node_modules/react"))).toBe(false);
  const run = (script: string) => shell(project, `. .tenure/env; ${script}`);
  await run(`npx tenure schedules create close --kind billing --once-at 2020-01-31T17:00Z --payload '{"seats":3}'`);
  await dev.waitFor(/run succeeded .*schedule=close/);

  const embedded = await run("node embedded.ts");
  expect(embedded).toMatch(
    new RegExp(
      `^ran mine in (\\d+)\\n\\1 ${packageVersion()} [\\da-f]* accounting,queries,checkParticipant,runOccurrence\\n$`,
    ),
  );

  await run("npx tenure check; npx tenure workspace export demo --prefix demo");
  const part = gunzipSync(
    readFileSync(join(project, ".tenure/staging/exports/demo/billing/public.invoices/part-00001.jsonl.gz")),
  );
  expect(JSON.parse(part.toString())).toEqual({ id: 1, org_id: "demo", period: "2020-01-31T17:00:00", seats: 3 });
  await run("npx tenure dev workspace demo --standing deleting; npx tenure workspace erase demo --yes");
  expect(JSON.parse(await run("npx tenure workspace inventory demo --json")).totalRows).toBe(0);

  process.kill(-dev.pid, "SIGINT");
  await dev.exited;
});
