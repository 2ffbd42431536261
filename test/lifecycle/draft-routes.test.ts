// What `init` decides by itself, what it asks, and that an erasure by its draft takes one workspace's rows and no others.

import { expect, test } from "vitest";
import { checkConfig, eraseWorkspace } from "../../sdk/index.ts";
import { draftFromDatabase } from "../../sdk/lifecycle/checks.ts";
import { configFrom, databaseWith, drafted, serve } from "./harness.ts";

const base = `
  drop schema platform cascade;
  create table orgs (id int primary key); insert into orgs values (1), (2);
  create table rooms (id int primary key, org_id int not null references orgs); insert into rooms values (10, 1), (20, 2);`;
const desks = `
  create table desks (id int primary key, org_id int not null references orgs); insert into desks values (11, 1), (21, 2);`;
// 1 is ours, 2 theirs, 3 a member of both, and 9 is staff.
const people = `
  create table users (id int primary key); insert into users values (1), (2), (3), (9);
  create table memberships (org_id int not null references orgs, user_id int not null references users, invited_by int references users);
  insert into memberships values (1, 1, 9), (2, 2, 9), (1, 3, null), (2, 3, null);`;

async function draftOf(schema: string, options = {}) {
  const database = await databaseWith(base + schema);
  const draft = await drafted(database.url, options);
  return {
    ...database,
    ...draft,
    open: draft.undecided.map(({ table }) => table.replace("public.", "")),
    async erase(config = draft.config, record = "update platform.workspaces set standing = 'deleting' where id = 1") {
      expect(await checkConfig(config, { databaseUrl: database.url })).toMatchObject({ problems: [], ok: true });
      await database.query(record);
      await eraseWorkspace((await serve(database.url, config)).client, "1");
    },
  };
}

/** Takes every suggestion, and keeps the questions. */
function agreeing() {
  const asked = [];
  return { asked, ask: async (question) => (asked.push(question), question.suggested) };
}

test("several names are taken, and another spelling is spotted", async () => {
  const t = await draftOf(
    `create table a (id int, "orgId" int references orgs); create table b (id int, "OrgID" int); insert into b values (1, 1), (2, 2);
     create table c (id int, firm int); insert into c values (1, 1), (2, 2)`,
    { workspaceColumn: ["org_id", "firm"] },
  );
  expect(t.tables).toMatchObject({
    "public.a": { workspace: "orgId" },
    "public.b": { workspace: "OrgID" },
    "public.c": { workspace: "firm" },
  });
  await t.erase();
  expect([await t.ids("b"), await t.ids("c")]).toEqual([[2], [2]]);
  await expect(drafted(t.url, { workspaceColumn: ["org_id", "frim"] })).rejects.toThrow('no table has a column "frim"');
});

test.each([
  ["another spelling holds other ids too", `create table x ("orgId" int); insert into x values (1), (77)`],
  ["the column holds no workspace's id", "create table x (org_id text); insert into x values ('directory-7')"],
  [
    "a second name is a key to something else elsewhere",
    "create table y (spot int not null references rooms); create table x (spot int)",
  ],
  ["two names disagree", `create table x (org_id int not null, "orgId" int not null); insert into x values (1, 2)`],
  [
    "NOT NULL routes disagree",
    `${desks} create table x (room int not null references rooms, desk int not null references desks); insert into x values (10, 11), (10, 21)`,
  ],
  [
    "a nullable route disagrees",
    `${desks} create table x (room int not null references rooms, desk int references desks); insert into x values (10, 21)`,
  ],
  [
    "a key that closes a cycle disagrees",
    `create table x (id int primary key, room int not null references rooms, cover int); create table photos (id int primary key, x int not null references x);
     insert into x values (1, 10, 2), (2, 20, null); insert into photos values (2, 2); alter table x add foreign key (cover) references photos`,
  ],
  ["its only key remembers a workspace", "create table x (current_org_id int not null references orgs)"],
  [
    "no row shows that routes agree",
    `${desks} create table x (room int not null references rooms, desk int not null references desks)`,
  ],
  [
    "routes agree for want of a second workspace",
    `${desks} create table x (room int not null references rooms, desk int not null references desks); insert into x values (10, 11); delete from rooms where id = 20; delete from desks where id = 21; delete from orgs where id = 2`,
  ],
  [
    "row security hides the row that disagrees",
    `${desks} create table x (room int not null references rooms, desk int not null references desks); insert into x values (10, 11), (10, 21); alter table x enable row level security, force row level security; create policy p on x using (desk = 11)`,
  ],
  [
    "a person's row may be in another workspace's room",
    `${people} create table x (user_id int not null references users, room int references rooms)`,
  ],
  ["a person only wrote it", `${people} create table x (author_id int not null references users)`],
  [
    "a person's row names a room with no key",
    `${people} create table x (user_id int not null references users, room_id int)`,
  ],
  [
    "it is a list that workspaces point at",
    "create table x (id int primary key); insert into x values (1); alter table rooms add x int not null default 1 references x",
  ],
  [
    "it is a pool with spare rows",
    "create table x (id int primary key); insert into x values (10), (20), (30); create table lines (org_id int not null, x int not null unique references x); insert into lines values (1, 10), (2, 20)",
  ],
  [
    "its only key leads to rows of no workspace",
    "create table roles (id int primary key, org_id int); create table x (role int not null references roles, room_id int)",
  ],
])("a table is left unclaimed where %s", async (_, schema) => {
  const t = await draftOf(schema, { workspaceColumn: schema.includes("spot") ? ["org_id", "spot"] : "org_id" });
  expect([t.open.filter((name) => name !== "photos"), t.questions.map(({ table }) => table)]).toEqual([
    ["x"],
    ["public.x"],
  ]);
});

test("the only NOT NULL route is preferred, and several are drafted if every row agrees", async () => {
  const t = await draftOf(`${desks}
    create table one (id int, desk int references desks, room int not null references rooms);
    insert into one values (1, null, 10), (2, 21, 20);
    create table two (id int, desk int not null references desks, room int not null references rooms on delete cascade);
    insert into two values (1, 11, 10), (2, 21, 20);
    create table late (id int, org_id int references orgs, room int not null references rooms);
    insert into late values (0, null, 10), (1, 1, 10), (2, null, 20)`);
  for (const name of ["one", "two", "late"]) expect(t.tables[`public.${name}`]).toEqual({ through: "room" });
  await t.erase();
  expect([await t.ids("one"), await t.ids("two"), await t.ids("late")]).toEqual([[2], [2], [2]]);
});

test("users go with their last membership, and staff who only acted stay", async () => {
  const t = await draftOf(`${people}
    alter table orgs add owner_id int references users; update orgs set owner_id = id; alter table orgs alter owner_id set not null;
    alter table users add last_org_id int references orgs on delete set null; update users set last_org_id = 1 where id = 3;
    create table audit_log (org_id int not null, actor_id int references users); insert into audit_log values (1, 9);
    create table room_members (org_id int not null, room int not null references rooms, user_id int not null references users);
    insert into room_members values (1, 10, 9);
    create table sign_ins (id int, user_id int not null references users); insert into sign_ins select id, id from users`);
  expect(t.tables["public.users"].ownedBy).toEqual(["public.memberships.user_id", "public.orgs.owner_id"]);
  await t.erase();
  expect([await t.ids("users"), await t.ids("sign_ins")]).toEqual([
    [2, 3, 9],
    [2, 3, 9],
  ]);
});

test.each([
  ["staff made a workspace", "alter table orgs add made_by int not null default 9 references users", "shared"],
  ["staff own a workspace", "alter table orgs add owner_id int not null default 9 references users", "shared"],
  [
    "a user's own column is not the only workspace",
    "alter table users add org_id int not null default 1 references orgs",
    "last of",
  ],
])("init asks about users where %s", async (_, change, suggestion) => {
  const [{ table, choices, suggested }, ...rest] = (await draftOf(people + change)).questions;
  expect([table, choices[suggested], rest]).toEqual(["public.users", expect.stringContaining(suggestion), []]);
});

test("a table that may be one of memberships, but is not called so, is offered and not suggested", async () => {
  const schema = `
    create table users (id int primary key); insert into users values (1), (2);
    create table grants (org_id int not null, user_id int not null references users, unique (org_id, user_id));
    insert into grants values (1, 1), (2, 2)`;
  const [{ choices, suggested }] = (await draftOf(schema)).questions;
  expect([choices, suggested]).toEqual([
    [expect.stringContaining("grants.user_id"), expect.stringContaining("shared")],
    1,
  ]);
  const t = await draftOf(schema, { ask: async () => 0 });
  await t.erase();
  expect(await t.ids("users")).toEqual([2]);
});

test("a row that is part of exactly one other goes with it, and the tables of migration tools are shared", async () => {
  const t = await draftOf(`
    create table themes (id int primary key); insert into themes values (1), (2);
    alter table orgs add theme int unique references themes; update orgs set theme = id; alter table orgs alter theme set not null;
    create table schema_migrations (version text); create table "SequelizeMeta" (name text);
    create table migrations (id int, customer text)`);
  expect([t.shared, t.open]).toEqual([["public.SequelizeMeta", "public.schema_migrations"], ["migrations"]]);
  await t.erase({ ...t.config, sharedTables: [...t.shared, "public.migrations"] });
  expect(await t.ids("themes")).toEqual([2]);
});

// Rooms and desks have ids in common, so a condition that forgot the kind would take the other workspace's rows.
const keyless = `
  create table "odd\`\${desks}" (id int primary key, org_id int not null); insert into "odd\`\${desks}" values (20, 1), (10, 2);
  create table blobs (id int primary key); insert into blobs values (1), (2), (3), (4), (5);
  create table attachments (id int, record_type text, record_id text, blob int not null references blobs);
  insert into attachments values (1, 'Room', '10', 1), (2, 'Room', '20', 2), (3, 'It''s::OddDesk', '20', 3), (4, 'It''s::OddDesk', '10', 4), (5, 'Org', '1', 5);
  create table thumbnails (id int, blob int not null references blobs); insert into thumbnails select id, id from blobs;
  create table lamps (id int, room_id int); insert into lamps values (1, 10), (2, 20);
  create table loans (id int primary key); insert into loans values (1), (2);
  create table accounts (org_id int not null, detail_type text, detail_id int); insert into accounts values (1, 'Loan', 1), (2, 'Loan', 2), (1, 'Card', 2);
  create table keys (id int, org_id int references orgs on delete set null, room int references rooms);
  insert into keys values (1, 1, null), (2, null, 20), (3, null, 10), (4, null, null);
  create table notices (id int, about_room int references rooms on delete set null);
  create table currencies (code text); create table jobs (id int primary key); create table steps (job int not null references jobs on delete cascade)`;

async function expectOnlyOursErased(t) {
  const left = await Promise.all(["attachments", "blobs", "thumbnails", "lamps", "loans", "keys"].map(t.ids));
  expect(left).toEqual([[2, 4], [2, 4], [2, 4], [2], [2], [2, 4]]);
}

test("the suggested answers follow polymorphic pairs and keyless columns, and one answer settles what hangs on it", async () => {
  const { asked, ask } = agreeing();
  const t = await draftOf(keyless, { ask });
  expect(asked.map(({ table }) => table.replaceAll("public.", ""))).toEqual([
    "orgs",
    "attachments",
    "keys",
    "lamps",
    "loans",
    "notices",
    "blobs",
    "currencies, jobs",
  ]);
  expect(asked[1].why).toContain("record_type and record_id are a polymorphic pair");
  await t.erase();
  await expectOnlyOursErased(t);
});

test("with nobody to ask, each suggestion is a comment that works once it is uncommented", async () => {
  const { url } = await databaseWith(base + keyless);
  const { config: text } = await draftFromDatabase(url, { workspaceColumn: "org_id", record: "platform.workspaces" });
  const t = await draftOf(keyless);
  expect([t.open.length, t.questions.length]).toEqual([10, 8]);
  await t.erase(await configFrom(text.replace(/\/\/ ("public\..*,)$/gm, "$1")));
  await expectOnlyOursErased(t);
});

test("a table that is answered as shared does not stop an erasure by its ON DELETE SET NULL key", async () => {
  const t = await draftOf(
    "create table notes (id int, org_id int references orgs on delete set null); insert into notes values (1, 1)",
    agreeing(),
  );
  await t.erase();
  expect(await t.query("table notes")).toEqual([{ id: 1, org_id: null }]);
});

test.each([
  [
    "a column that says so",
    'alter table orgs add "deletedAt" timestamptz',
    'update orgs set "deletedAt" = now() where id = 1',
  ],
  ["none", "", "update orgs set standing = 'deleting' where id = 1"],
])("the record can be a view of a table of workspaces that has %s", async (_, column, deleting) => {
  const schema = `create table signs (id int, firm int not null references orgs); insert into signs values (1, 1), (2, 2); ${column}`;
  expect((await draftOf(schema)).offeredView).toContain("a view of public.orgs");
  const t = await draftOf(schema, { view: true });
  await t.erase(t.config, deleting);
  expect([await t.ids("signs"), await t.query("select id, standing from platform.workspaces order by 1")]).toEqual([
    [2],
    [
      { id: 1, standing: "deleting" },
      { id: 2, standing: "active" },
    ],
  ]);
});

test("init drafts the same once the record that it wrote exists", async () => {
  const t = await draftOf(people);
  expect((await drafted(t.url)).tables).toEqual(t.tables);
});

test.each([1, 2, 3, 4, 5, 6])(
  "in a random schema, no drafted route takes a row that points into another workspace (seed %i)",
  async (seed) => {
    let state = seed * 7919;
    const below = (limit: number) => (state = (state * 48271) % 2147483647) % limit;
    // Row 1 of each table is the first workspace's, and row 2 the second's. Row 3, where there is one, is of both.
    const names = ["rooms"];
    const joining = [];
    let schema = "insert into rooms values (1, 1), (2, 2);";
    for (let number = 0; number < 14; number++) {
      const name = `t${number}`;
      const keys = Array.from(
        { length: 1 + below(3) },
        (_, at) => `k${at} int ${below(4) ? "not null" : ""} references ${names[below(names.length)]}`,
      );
      const isJoining = keys.length > 1 && below(3) === 0;
      const rows = [1, 2].map((id) => [id, ...keys.map(() => id)]);
      if (isJoining) rows.push([3, ...keys.map((_, at) => 1 + (at % 2))]);
      schema += `create table ${name} (id int primary key, ${keys.join()}); insert into ${name} values ${rows.map((row) => `(${row.join()})`).join()};`;
      (isJoining ? joining : names).push(name);
    }
    const unasked = await draftOf(schema);
    expect(unasked.open).toEqual(expect.arrayContaining(joining));

    const t = await draftOf(
      `${schema} ${joining.map((name) => `delete from ${name} where id = 3;`).join("")}`,
      agreeing(),
    );
    await t.erase();
    for (const name of [...names.slice(1), ...joining]) expect(await t.ids(name), name).toEqual([2]);
  },
);
