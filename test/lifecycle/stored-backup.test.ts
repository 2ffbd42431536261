// `fixtures/backup-1.json` is a backup as version 1 wrote it, file by file. Never make it again: every later release must
// open this one. For a new version of the format, add another.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { safetyNet } from "./backups.ts";
import { direct } from "./harness.ts";

const sample = JSON.parse(readFileSync(new URL("fixtures/backup-1.json", import.meta.url), "utf8"));

test("a backup of version 1 is restored whole", async () => {
  const t = await safetyNet(
    sample.schema,
    { "public.accounts": direct, "public.entries": { through: "account", largeObjects: { scan: true } } },
    { kinds: { bill: {} }, sharedTables: ["public.plans"] },
  );
  for (const [path, base64] of Object.entries<string>(sample.files)) {
    mkdirSync(dirname(join(t.bucket, "b", path)), { recursive: true });
    writeFileSync(join(t.bucket, "b", path), base64, "base64");
  }
  await t.setStanding("provisioning");
  const { skipped, untried } = await t.restore({ key: Buffer.from(sample.key, "hex") });
  expect([skipped, untried]).toEqual([["platform.workspaces"], []]);

  for (const { query, rows } of sample.expected) expect(await t.query(query), query).toEqual(rows);
  expect(await t.query("select id, state, pause_reason, payload from tenure.schedules")).toEqual([
    { id: "daily", state: "paused", pause_reason: "imported", payload: { apiKey: "k" } },
  ]);
  expect(await t.query("select status, outcome_code from tenure.runs")).toEqual([
    { status: "cancelled", outcome_code: "restored" },
  ]);
  expect(await t.query("select nextval('numbers')")).toEqual([{ nextval: "3" }]);
});
