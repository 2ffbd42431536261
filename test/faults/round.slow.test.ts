import { fileURLToPath } from "node:url";
import { test } from "vitest";
import { spawnProcess } from "../support/process.ts";
import { eachFaultOnce } from "./plan.ts";

const main = fileURLToPath(new URL("main.ts", import.meta.url));
const round = (...args: string[]) => spawnProcess(process.execPath, [main, ...args]).exited;

test.concurrent.for([
  ["with kinds of both deliveries", true, ["--schedules", "100"]],
  ["with direct kinds and no NATS", false, ["--no-nats", "--schedules", "40"]],
] as const)("no run is lost or applied twice under each fault once, %s", async ([, hasNats, args], { expect }) => {
  const { code, stdout, stderr } = await round(...args);
  console.log(stdout);
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toContain(`Faults: ${eachFaultOnce(hasNats)}\n`);
});
