// Generated columns and index expressions that a migration adds after a backup, and that its rows may not suit.

import { expect, test } from "vitest";
import { safetyNet } from "./backups.ts";
import { direct, refusal } from "./harness.ts";

async function erased() {
  const t = await safetyNet(
    `create table projects (id int primary key, ws text not null);
     create table tasks (id int primary key, project int not null references projects, size text);
     create function strictly(size text) returns text immutable language plpgsql
       as $$ begin if size = 'Private' then raise 'no %', size; end if; return size; end $$;
     insert into projects values (1, 'ours'), (9, 'theirs');
     insert into tasks values (1, 1, '3'), (2, 1, 'Private'), (9, 9, '9')`,
    { "public.projects": direct, "public.tasks": { through: "project" } },
  );
  await t.backUp();
  await t.erase();
  return t;
}

test("a dry run and a restore refuse a row whose computed value would stop the load, and quote none of it", async () => {
  const t = await erased();
  const columns = [
    "int generated always as (size::int) stored",
    "varchar(4) generated always as (size) stored",
    "text generated always as (nullif(size, 'Private')) stored not null",
    "text generated always as (strictly(size)) stored",
  ];
  const migrations = [
    ...columns.map((column) => [`alter table tasks add fresh ${column}`, "alter table tasks drop fresh"]),
    ["create index fresh on tasks ((size::int))", "drop index fresh"],
    ["create unique index fresh on tasks ((size::int))", "drop index fresh"],
    ["create index fresh on tasks (id) where size::int > 0", "drop index fresh"],
  ] as [string, string][];
  for (const [migration, undo] of migrations) {
    await t.query(migration);
    for (const dryRun of [true, false]) {
      const refused = await t.refusalOf(() => t.restore({ dryRun }));
      expect(refused, migration).toMatchObject(refusal("invalid_export", /(column|index) fresh of public.tasks/));
      expect(refused.message).not.toContain("Private");
    }
    await t.query(undo);
  }
});

test("computed values that suit the rows do not make the load one transaction", async () => {
  const t = await erased();
  await t.query(`alter table tasks add loud text generated always as (upper(size)) stored not null;
                 create index on tasks ((size::int)) where size ~ '^[0-9]+$'`);
  expect((await t.restore()).untried).toEqual([]);
  expect(await t.ids("tasks")).toEqual([1, 2, 9]);
});

test("an index on a new generated column is listed as not tried, and its refusal leaves nothing behind", async () => {
  const t = await erased();
  await t.query("alter table tasks add width int generated always as (length(size)) stored");
  for (const [index, reason] of [
    ["unique index fresh on tasks (width)", "key_taken"],
    ["index fresh on tasks ((1 / (width - 7)))", "constraint_violated"],
  ] as const) {
    await t.query(`create ${index}`);
    expect((await t.restore({ dryRun: true })).untried).toEqual([expect.stringContaining("fresh")]);
    expect(await t.refusalOf(t.restore)).toMatchObject(refusal(reason, "Nothing was loaded"));
    await t.query("drop index fresh");
  }
});
