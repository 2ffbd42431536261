// Triggers and constraints against a load: what is found beforehand, and that nothing stops one half-way.

import { expect, test } from "vitest";
import { messagesOf, safetyNet } from "./backups.ts";
import { direct, refusal } from "./harness.ts";

const projects = `
  create table plans (id int primary key); insert into plans values (1), (2);
  create table projects (id int primary key, ws text not null, plan int references plans, tasks int not null default 0);
  create table tasks (id int primary key, project int not null references projects, place int, title text,
                      unique (place) deferrable initially deferred);
  insert into projects values (1, 'ours', 1, 2), (9, 'theirs', 2, 1); insert into tasks values (1, 1, 1, 'a'), (2, 1, 2, 'b'), (9, 9, 9, 'z')`;
const tables = { "public.projects": direct, "public.tasks": { through: "project" } };
const sharedTables = ["public.plans"];
const trigger = (table: string, body: string) => `;
  create function react() returns trigger language plpgsql as $$ begin ${body}; return null; end $$;
  create trigger react after insert or update of id on ${table} for each row execute function react()`;
const meddlers = [
  [
    "bumps a counter",
    trigger("tasks", "update projects set tasks = tasks + 1 where id = new.project"),
    "import_differs",
  ],
  ["adds a default row", trigger("projects", "insert into tasks values (100, new.id)"), "import_differs"],
  ["adds a row that the backup has", trigger("projects", "insert into tasks values (1, new.id)"), "key_taken"],
  ["raises", trigger("tasks", "raise 'no %', new.title"), "trigger_refused"],
  ["raises with its own code", trigger("tasks", "raise sqlstate 'AP001' using message = new.title"), "trigger_refused"],
  ["divides by zero", trigger("tasks", "perform 1 / (new.id - 2)"), "trigger_refused"],
] as const;

test.each(meddlers)("an accepted trigger that %s leaves nothing behind", async (_, meddler, reason) => {
  const t = await safetyNet(projects + meddler, tables, { sharedTables, imports: { acceptTriggers: ["react"] } });
  await t.backUp();
  await t.erase();
  expect((await t.restore({ dryRun: true })).untried).toEqual([expect.stringMatching(/^the trigger react on public/)]);
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal(reason, /react on public.*session_replication_role/));
});

test("without the grant, a trigger is refused once for all its tables, and the backup says so beforehand", async () => {
  const accepting = { acceptTriggers: ["react"] };
  const t = await safetyNet(
    `${projects + meddlers[3][1]}; create trigger react after insert or delete on projects for each row when (false) execute function react()`,
    { "public.projects": { ...direct, ...accepting }, "public.tasks": { through: "project", ...accepting } },
    { sharedTables },
  );
  const said =
    /^(.*\n  )?The trigger react on public.projects, public.tasks .*grant set on parameter session_replication_role.*imports: \{ acceptTriggers: \["react"\] \}.*$/;
  expect(messagesOf(await t.backUp())).toMatch(said);
  await t.erase();
  expect(await t.refusalOf(() => t.restore({ dryRun: true }))).toMatchObject(refusal("insert_trigger", said));
});

test("with the grant no trigger or rule fires, but one that is enabled always is named", async () => {
  const t = await safetyNet(
    `${projects + meddlers[0][1]}; create rule swallow as on insert to projects do instead nothing`,
    tables,
    { sharedTables, mayBeReplica: true },
  );
  expect((await t.backUp()).loadObstacles).toEqual([]);
  await t.erase();
  await t.query("alter table tasks enable always trigger react");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("insert_trigger", "react on public.tasks"));
  await t.query("alter table tasks enable trigger react");
  await t.admin(`revoke update on plans from ${t.role}`);
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("missing_grant", 'update on "public"."plans"'));
  await t.admin(`grant update on plans to ${t.role}`);
  expect((await t.restore()).untried).toEqual([]);
  expect(await t.everything()).toEqual(t.before);
});

test("with triggers off, a load still keeps foreign keys and deferrable constraints against other transactions", async () => {
  const t = await safetyNet(
    `${projects + meddlers[0][1]}; create trigger react after insert on projects for each row execute function react()`,
    tables,
    { sharedTables, mayBeReplica: true },
  );
  await t.backUp();
  await t.erase();
  /** The restore's checks cannot see the change, which is committed once the load waits for it. */
  async function racing(change: string) {
    const rival = await t.begin(change);
    const restoring = t.restore().catch((error) => error);
    await t.waiters();
    await rival.query("commit");
    return restoring;
  }
  expect(await racing("delete from plans where id = 1")).toMatchObject(
    refusal("missing_shared_row", "projects_plan_fkey"),
  );
  expect(await t.ids("projects")).toEqual([9]);
  await t.query("insert into plans values (1)");
  expect(await racing("update tasks set place = 2")).toMatchObject(refusal("key_taken", /tasks_place_key.*id=2/));
  expect(await t.ids("tasks")).toEqual([9]);

  await t.query("update tasks set place = 9");
  await t.restore();
  expect(await t.everything()).toEqual(t.before);
});

test("with triggers off, a deferrable exclusion constraint is kept among the backup's own rows", async () => {
  const t = await safetyNet(
    `create table stays (id int primary key, ws text, nights int4range);
     insert into stays values (1, 'ours', '[1,5)'), (2, 'ours', '[4,9)'), (3, 'ours', '[9,12)') ${trigger("stays", "raise 'no'")}`,
    { "public.stays": direct },
    { mayBeReplica: true },
  );
  await t.backUp();
  await t.erase();
  await t.query("alter table stays add constraint apart exclude using gist (nights with &&) deferrable");
  expect(await t.refusalOf(t.restore)).toMatchObject(
    refusal("key_taken", "apart of 2 rows of public.stays (id=1; id=2)"),
  );
  await t.query(
    "alter table stays drop constraint apart, add exclude using gist (nights with &&) where (id > 1) deferrable",
  );
  expect((await t.restore()).records).toBe(3);
});

test("what a migration has put in the way is found by a dry run, or else before the first commit", async () => {
  const t = await safetyNet(
    `create table firsts (id int primary key, ws text); insert into firsts values (1, 'ours');
     create table events (id int, first int not null references firsts, kind text, span int4range, primary key (id)) partition by range (id);
     create table low partition of events for values from (0) to (10); create table high partition of events for values from (10) to (20);
     create table notes (id int primary key, first int not null references firsts, kind text, span int4range);
     insert into events values (1, 1, 'a', '[1,5)'), (2, 1, 'a', '[2,3)'), (11, 1, 'b', null); insert into notes select * from events`,
    { "public.firsts": direct, "public.events": { through: "first" }, "public.notes": { through: "first" } },
  );
  await t.backUp({ batchSize: 1 });
  await t.erase();
  const alter = (change: string) => `alter table notes ${change}`;
  const cases = [
    [
      alter("add owner text, add constraint c check (kind = 'a' or owner is not null)"),
      alter("drop owner"),
      "omitted_column",
      "--set public.notes.owner=VALUE",
    ],
    [
      alter("add owner text default '', add constraint c check (owner <> '')"),
      alter("drop owner"),
      "omitted_column",
      "constraint c",
    ],
    [alter("add slot int default 1 unique"), alter("drop slot"), "key_taken", "notes_slot_key"],
    [alter("add other int default 7 references firsts"), alter("drop other"), "missing_shared_row", "notes_other_fkey"],
    ["create unique index c on notes (upper(kind))", "drop index c", "key_taken", "same c of public.notes"],
    ["drop table high", "create table high partition of events default", "no_partition", "id=11"],
    [
      alter("add luck float default random() constraint c check (luck > 1)"),
      alter("drop luck"),
      "constraint_violated",
      '"c"',
      "the constraint c on public.notes",
    ],
    [
      alter("add constraint c exclude using gist (span with &&)"),
      alter("drop constraint c"),
      "constraint_violated",
      '"c"',
      "the constraint c on public.notes",
    ],
    ["create unique index c on low (kind)", "drop index c", "key_taken", '"c"', "the partitions of public.events"],
  ] as const;
  for (const [change, mend, reason, message, untried] of cases) {
    await t.query(change);
    const dry = await t.restore({ dryRun: true }).catch((error) => error);
    expect(dry, change).toMatchObject(untried ? { untried: [untried] } : refusal(reason, message));
    expect(await t.refusalOf(t.restore), change).toMatchObject(refusal(reason, message));
    await t.query(mend);
  }
  expect(await t.restore()).toMatchObject({ records: 7, untried: [] });
});

test("a check that reads another table is tried once that table's rows are in", async () => {
  const t = await safetyNet(
    `${projects}; create function is_open(int) returns bool language sql as 'select exists (select from projects where id = $1)';
     alter table tasks add constraint in_open check (is_open(project))`,
    tables,
    { sharedTables },
  );
  await t.backUp();
  await t.erase();
  expect((await t.restore()).untried).toEqual(["the constraint in_open on public.tasks"]);
  expect(await t.everything()).toEqual(t.before);
});

test("among many rows, one key that is taken is found, and one that is loaded is passed over", async () => {
  const t = await safetyNet(
    `create table cells (ws text, x int, y int, primary key (x, y));
     insert into cells select case n % 2 when 0 then 'ours' else 'theirs' end, n / 100, n % 100 from generate_series(1, 3000) n`,
    { "public.cells": direct },
  );
  await t.backUp();
  await t.erase();
  for (const [x, y] of [
    [0, 2],
    [15, 50],
    [30, 0],
  ]) {
    await t.query(`insert into cells values ('theirs', ${x}, ${y})`);
    await expect(t.restore({ dryRun: true })).rejects.toMatchObject(refusal("key_taken", `(x=${x}, y=${y})`));
    await t.query(`delete from cells where (x, y) = (${x}, ${y})`);
  }
  await t.query("insert into cells values ('ours', 15, 50)");
  expect((await t.restore()).tables).toEqual([{ name: "public.cells", records: 1500, present: 1, kept: 0 }]);
});

const legacy = `
  create table owners (id int primary key, ws text); insert into owners values (1, 'ours');
  create table pets (id int primary key, ws text, owner int, age int); insert into pets values (1, 'ours', 1, 3), (2, 'ours', 77, -1)`;
const legacyTables = { "public.owners": direct, "public.pets": direct };
const orphaned = `${legacy}; alter table pets add constraint has_owner foreign key (owner) references owners not valid`;

test("an old row under a NOT VALID key comes back with the grant, and without it the backup says so", async () => {
  const plain = await safetyNet(orphaned, legacyTables);
  expect(messagesOf(await plain.backUp())).toMatch(/has_owner.*id=2.*session_replication_role/);
  await plain.erase();
  expect(await plain.refusalOf(plain.restore)).toMatchObject(
    refusal("missing_shared_row", /has_owner.*session_replication_role/),
  );

  const t = await safetyNet(orphaned, legacyTables, { mayBeReplica: true });
  expect((await t.backUp()).loadObstacles).toEqual([]);
  await t.exportWhole({ prefix: "p" });
  await t.erase();
  // Nothing vouches for an export's orphans, nor for those that skipping a table would make.
  expect(await t.refusalOf(() => t.importFrom("p"))).toMatchObject(refusal("missing_shared_row", "has_owner"));
  expect(await t.refusalOf(() => t.restore({ skip: ["public.owners"] }))).toMatchObject(refusal("missing_shared_row"));
  await t.query("insert into owners values (77, 'theirs')");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("other_workspace", "has_owner"));
  await t.query("delete from owners");
  await t.restore();
  expect(await t.everything()).toEqual(t.before);
});

test("an old row under a NOT VALID check comes back when the check is lifted, which leaves the schema as it was", async () => {
  const t = await safetyNet(
    `${legacy}; alter table pets add constraint "is born" check (age >= 0) not valid; comment on constraint "is born" on pets is 'It''s $1'`,
    legacyTables,
  );
  const constraints = () =>
    t.query("select pg_get_constraintdef(oid), obj_description(oid) from pg_constraint where conname = 'is born'");
  const before = await constraints();
  expect(messagesOf(await t.backUp())).toMatch(/is born.*id=2.*--lift-checks/);
  await t.erase();
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("not_valid", /is born.*id=2.*--lift-checks/));
  await t.restore({ liftChecks: true });
  expect([await t.everything(), await constraints()]).toEqual([t.before, before]);
});

test("a backup names a cached sequence, the rows that a domain would refuse, and those that point into another workspace", async () => {
  const t = await safetyNet(
    `${legacy}; create domain years int; alter table pets alter age type years; alter domain years add constraint lived check (value >= 0) not valid;
     insert into owners values (77, 'theirs'); alter table pets add foreign key (owner) references owners;
     create sequence tags cache 20; alter table pets alter id set default nextval('tags')`,
    legacyTables,
  );
  expect(messagesOf(await t.backUp()).split("\n")).toEqual([
    expect.stringMatching(/"tags" cache 1/),
    expect.stringMatching(/lived.*id=2.*mend the rows/),
    expect.stringMatching(/pets_owner_fkey.*id=2.*acceptOtherWorkspaces/),
  ]);
});
