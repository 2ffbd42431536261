// Retained rows in a table whose triggers stamp and audit every update, the erasure's and the restore's too.

import { expect, test } from "vitest";
import { messagesOf, safetyNet } from "./backups.ts";
import { direct, refusal } from "./harness.ts";

const schema = `
  create table plans (id int primary key); insert into plans values (1);
  create table audit (id serial primary key, ws text);
  create table clients (id int primary key, ws text, name text, plan int references plans,
                        paid_at timestamptz, updated_at timestamptz not null default '2020-01-01Z');
  insert into clients (id, ws, name, plan) values (1, 'ours', 'Ann', 1), (2, 'theirs', 'Bob', null);
  create function touch() returns trigger language plpgsql
    as $$ begin if new.paid_at = old.paid_at then null; end if; NEW.updated_at := now(); return new; end $$;
  create trigger touch before update on clients for each row execute function touch();
  create function audit() returns trigger language plpgsql
    as $$ begin insert into audit (ws) values (new.ws); return null; end $$;
  create trigger audit after update on clients for each row execute function audit()`;
const tables = {
  "public.audit": direct,
  "public.clients": {
    ...direct,
    retain: "law",
    anonymize: { name: "Erased", plan: null },
    acceptTriggers: ["touch", "audit"],
  },
};
const sharedTables = ["public.plans"];

test("with the grant, anonymised rows come back as they were, stamps and all, and no trigger fires", async () => {
  const t = await safetyNet(schema, tables, { sharedTables, mayBeReplica: true });
  expect(messagesOf(await t.backUp())).toBe("");
  await t.erase();

  await t.query("update clients set paid_at = now() where id = 1; delete from audit");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("workspace_has_rows", "public.clients"));
  await t.query("update clients set paid_at = null where id = 1; delete from audit");

  await t.query("alter table clients enable always trigger audit");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("workspace_has_rows", "public.clients"));
  await t.query("alter table clients enable trigger audit");

  const rival = await t.begin("delete from plans");
  const restoring = t.restore().catch((error) => error);
  await t.waiters();
  await rival.query("commit");
  expect(await restoring).toMatchObject(refusal("missing_shared_row", "clients_plan_fkey"));
  await t.query("insert into plans values (1)");

  await t.restore();
  expect(await t.everything()).toEqual(t.before);
});

test("without the grant, the backup asks for it, and does not offer to accept a trigger that stamps", async () => {
  const t = await safetyNet(schema, tables, { sharedTables });
  const said = messagesOf(await t.backUp());
  expect(said).toMatch(/anonymises in public.clients.*session_replication_role/);
  expect(said).not.toContain("acceptTriggers");
});
