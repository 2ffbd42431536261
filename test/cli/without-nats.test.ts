import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { runTenure } from "../support/process.ts";

function deadLetters(line: string, config: string) {
  const env = { TENURE_CONFIG: fileURLToPath(new URL(`fixtures/${config}`, import.meta.url)) };
  return runTenure(["dead-letters", ...line.split(" ")], { env });
}

test.for([
  ["list", "No dead letters.\n"],
  ["drop --all", "Dropped 0 dead letters.\n"],
])("dead-letters %s needs no NATS when no kind streams", async ([line, stdout]) => {
  expect(await deadLetters(line, "direct.config.ts")).toMatchObject({ code: 0, stdout });
});

test.for([
  ["redrive 7", "direct.config.ts", /no dead letter 7/],
  ["list", "tenure.config.ts", /TENURE_NATS_URL/],
] as const)("dead-letters %s fails with %s", async ([line, config, message]) => {
  expect(await deadLetters(line, config)).toMatchObject({ code: 1, stderr: expect.stringMatching(message) });
});
