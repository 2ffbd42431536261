import { fileURLToPath } from "node:url";
import { test } from "vitest";
import { spawnProcess } from "../support/process.ts";

const main = fileURLToPath(new URL("main.ts", import.meta.url));

test.concurrent.for([
  ["reoffer", "no final outcome"],
  ["lease-check --no-nats", "2 effects of a run that is succeeded"],
  ["batch-lease-check", "2 effects of a run that is succeeded"],
  ["checkpoints --no-nats", "wrote the stages step, step"],
] as const)("the round fails with --without %s", async ([options, violation], { expect }) => {
  const args = [main, "--schedules", "40", "--without", ...options.split(" ")];
  const { code, stdout, stderr } = await spawnProcess(process.execPath, args).exited;
  expect(stdout, stderr).toContain(violation);
  expect(code).toBe(1);
});
