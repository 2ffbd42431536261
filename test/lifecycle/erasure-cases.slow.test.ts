// Runs a folder of schemas. Each file's first lines say what is right for it.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { checkConfig, eraseWorkspace } from "../../sdk/index.ts";
import { caseFolder } from "../support/case-folder.ts";
import { databaseWith, drafted, refusal, serve } from "./harness.ts";

const { folder, files } = caseFolder("erasure", "TENURE_ERASURE_CASES", ".sql");
const names = files.map((file) => file.slice(0, -4));
const byOrg = { workspace: "org_id" };

async function load(name: string, tables?: object, sharedTables: string[] = []) {
  const database = await databaseWith(
    `drop schema platform cascade; ${readFileSync(join(folder, `${name}.sql`), "utf8")}`,
  );
  const draft = await drafted(database.url);
  const config = tables ? { participants: { app: { tables } }, sharedTables } : draft.config;
  const service = await serve(database.url, config);
  await database.query(
    `update ${draft.recordSql?.includes("create view") ? "orgs" : "platform.workspaces"} set standing = 'deleting'`,
  );
  return {
    ...database,
    draft,
    check: () => checkConfig(config, { databaseUrl: database.url }),
    exported: () => service.exportWhole({}, "1"),
    erase: (dryRun = false) => eraseWorkspace(service.client, "1", { dryRun }),
  };
}

const undecided = (table: string) => async (name: string) => {
  const t = await load(name);
  expect(t.draft.undecided.map((each) => each.table)).toEqual([table]);
  for (const step of [t.exported, t.erase])
    await expect(step()).rejects.toMatchObject(refusal("unclaimed_tables", table));
};

const refusedWhole =
  (reason: string, message: RegExp, table: string, rows: number, tables?: object) => async (name: string) => {
    const t = await load(name, tables);
    for (const dryRun of [true, false]) await expect(t.erase(dryRun)).rejects.toMatchObject(refusal(reason, message));
    expect(await t.count(table)).toBe(rows);
  };

const cases: Record<string, (name: string) => Promise<void>> = {
  "buyer-in-another-column": undecided("public.purchases"),
  "rows-that-outlive": undecided("public.support_time"),
  "foreign-referrer": refusedWhole("still_referenced", /public.sales \(id=2\)/, "sales", 2),
  async "trigger-writes"(name) {
    const t = await load(name);
    expect((await t.erase(true)).untried).toEqual([expect.stringContaining("rerank")]);
    await expect(t.erase()).rejects.toMatchObject(refusal("trigger_wrote", /rerank/));
    expect(await t.count("labels where rank = id")).toBe(2);
  },
  "retained-referrer": refusedWhole("still_referenced", /public.buyers retain too, with anonymize/, "docs", 1, {
    "public.buyers": byOrg,
    "public.bills": { ...byOrg, retain: "tax law" },
    "public.docs": byOrg,
  }),
  async "named-secrets"(name) {
    const t = await load(name);
    expect(t.draft.keptOutOfExport).toEqual([
      "public.orgs.hmac_key",
      "public.orgs.signature_phrase",
      "public.passcodes",
      "public.plugs.mfa_factors",
    ]);
    await expect(t.exported()).rejects.toMatchObject(refusal("secret_found", "column config"));
    const plugs = { ...t.draft.tables["public.plugs"], redact: { config: ["clientSecret", "password", "api_key"] } };
    await expect((await load(name, { ...t.draft.tables, "public.plugs": plugs })).exported()).rejects.toMatchObject(
      refusal("secret_found", "column request_headers"),
    );
  },
  async "secret-in-audit-copy"(name) {
    await expect((await load(name)).exported()).rejects.toMatchObject(
      refusal("secret_found", 'before has the JSON key "api_key"'),
    );
  },
  async "null-workspace"(name) {
    const t = await load(name);
    expect((await t.erase(true)).before.unowned).toEqual([{ name: "public.doc_views", rows: 1 }]);
    await t.query("alter table doc_views add foreign key (doc_id) references docs");
    for (const step of [t.exported, t.erase]) await expect(step()).rejects.toMatchObject(refusal("unowned_rows"));
  },
  async "own-record"(name) {
    const { records } = await (await load(name)).exported();
    expect(records["public.orgs"]).toMatchObject([{ legal_name: "Acme Ltd", billing_email: "billing@example.com" }]);
  },
  async "shared-parent"(name) {
    const t = await load(name, {
      "public.seats": byOrg,
      "public.people": { ownedBy: "public.seats.person_id" },
      "public.logins": { through: "person_id" },
    });
    const { ids, manifest } = await t.exported();
    expect([ids("logins"), manifest.leftOut]).toMatchObject([
      [1],
      [{ dataset: "public.logins", what: "shared_children" }],
    ]);
  },
  async "shared-picture"(name) {
    const t = await load(name, { "public.teams": byOrg, "public.pics": { ownedBy: "public.teams.pic_id" } }, [
      "public.people",
    ]);
    expect((await t.check()).advice.join()).not.toContain("acceptSetNull");
    await t.erase();
    expect([await t.count("teams"), await t.count("people join pics on pics.id = pic_id")]).toEqual([0, 1]);
  },
  async "shared-wildcard"(name) {
    expect((await (await load(name, { "public.docs": byOrg }, ["reference.*"])).check()).unclaimedTables).toEqual([
      "reference.custom_rates",
    ]);
  },
  async "workspace-has-the-column"(name) {
    const t = await load(name);
    expect([t.draft.tables["public.docs"], (await t.erase()).deletedRows]).toEqual([byOrg, 2]);
  },
};

describe.skipIf(names.length === 0)("the shared cases", () => {
  test.each(Object.keys(cases))("%s", (name) => cases[name]!(name));
  test("every file has a test", () => expect(names.toSorted()).toEqual(Object.keys(cases).sort()));
});
