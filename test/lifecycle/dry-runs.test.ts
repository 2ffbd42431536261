import { expect, test } from "vitest";
import { checkConfig, checkParticipant, eraseWorkspace, sql } from "../../sdk/index.ts";
import { both, direct, refusal, setUp } from "./harness.ts";

// No rollback undoes nextval, so the sequence shows every statement that fired a trigger, as a remote database would.
const schema = `
  create table docs (id serial primary key, ws text not null, parent int references docs);
  create table bills (id serial primary key, ws text not null, payer text);
  insert into docs (ws) select w from ${both}; insert into bills (ws, payer) select w, 'Ann' from ${both};
  create sequence fired;
  create function fire() returns trigger language plpgsql as $$ begin perform nextval('fired'); return null; end $$;
  create trigger outside after insert or update or delete on docs execute function fire();
  create trigger outside after insert or update or delete on bills execute function fire()`;
const accepting = { ...direct, acceptTriggers: ["outside"] };
const tables = {
  "public.docs": accepting,
  "public.bills": { ...accepting, retain: "law", anonymize: { payer: null } },
};
const config = { participants: { app: { tables } } };

async function watched() {
  const t = await setUp(schema, tables);
  return { ...t, hasFired: async () => (await t.query("select is_called from fired"))[0].is_called };
}

test.each(["active", "deleting"])(
  "a dry run of a workspace that is %s fires no trigger, and lists what is untried",
  async (standing) => {
    const t = await watched();
    await t.setStanding(standing);
    const { untried } = await eraseWorkspace(t.client, "ours", { dryRun: true });
    await t.client.preflight(t.target);
    expect(await t.hasFired()).toBe(false);
    expect(untried.toSorted()).toEqual([
      "anonymising public.bills",
      "deleting rows of public.docs that point at each other",
      "setting docs_parent_fkey (public.docs -> public.docs) to null",
      "the trigger outside on public.bills",
      "the trigger outside on public.docs",
    ]);
  },
);

test("an erasure has its trial only once the workspace is deleting and the erasure is confirmed", async () => {
  const t = await watched();
  await t.setStanding("active");
  await expect(eraseWorkspace(t.client, "ours")).rejects.toMatchObject(refusal("wrong_standing"));
  await t.setStanding("deleting");
  await expect(eraseWorkspace(t.client, "ours", { confirm: () => Promise.reject(new Error("no")) })).rejects.toThrow(
    "no",
  );
  expect(await t.hasFired()).toBe(false);

  await t.query("alter table bills add check (payer is not null)");
  await expect(eraseWorkspace(t.client, "ours", { confirm: async () => {} })).rejects.toMatchObject(
    refusal("constraint_violated", "nothing was deleted"),
  );
  expect([await t.hasFired(), await t.count("docs")]).toEqual([true, 2]);
});

test("check and an import's dry run fire no trigger, and draw on no sequence", async () => {
  const source = await watched();
  await source.exportWhole({ prefix: "p" });
  const empty = `${schema}; truncate docs, bills restart identity`;
  const t = await setUp(empty, tables, { imports: { acceptTriggers: ["outside"] } }, { staging: source.staging });
  await t.setStanding("provisioning");
  expect((await checkConfig(config, { databaseUrl: t.url })).ok).toBe(true);
  expect(await t.importFrom("p", { dryRun: true })).toMatchObject({
    records: 2,
    untried: expect.arrayContaining(["the trigger outside on public.docs", "the trigger outside on public.bills"]),
  });
  expect(await t.count("pg_sequences where last_value is not null")).toBe(0);
});

test("checkParticipant fires no trigger on the rows of a workspace that is in use", async () => {
  const t = await watched();
  await t.setStanding("active");
  const options = { databaseUrl: t.url, participant: "app" };
  await expect(checkParticipant(config, { ...options, workspaceId: "ours" })).rejects.toMatchObject(
    refusal("participant_check_failed", "outside on public."),
  );
  expect(await t.hasFired()).toBe(false);

  const seed = (tx: any) =>
    tx.query(sql.unsafe`insert into platform.workspaces (id) values ('new'); insert into docs (ws) values ('new')`);
  expect((await checkParticipant(config, { ...options, workspaceId: "new", seed })).deletedRows).toBe(1);
});
