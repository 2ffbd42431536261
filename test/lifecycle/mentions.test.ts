// Rows that several workspaces point at: users whom others mention, and retained contacts that outlive their workspaces.

import { expect, test } from "vitest";
import { checkConfig, eraseWorkspace, sql } from "../../sdk/index.ts";
import { direct, refusal, serve, setUp } from "./harness.ts";

// 1 is ours alone. 2 is our member, whom they mention. 3 is staff, whom we mention. 4 is a member of both.
const accounts = `
  create table users (id int primary key, invited_by int references users); insert into users values (1), (2), (3), (4);
  create table members (ws text not null, user_id int not null references users);
  insert into members values ('ours', 1), ('ours', 2), ('ours', 4), ('theirs', 4);
  create table sign_ins (id int primary key, user_id int not null references users); insert into sign_ins values (1, 1), (2, 2), (3, 3);
  create table boards (id int primary key, ws text not null); insert into boards values (1, 'ours'), (2, 'theirs');`;
const owners = {
  "public.members": direct,
  "public.users": { ownedBy: "public.members.user_id" },
  "public.sign_ins": { through: "user_id" },
  "public.boards": direct,
};

test.each([
  ["its workspace column", direct, "no action"],
  ["its workspace column, with a cascade", direct, "cascade"],
  ["a parent", { through: "board" }, "set null"],
  ["a condition", { where: (id: string) => sql.fragment`ws = ${id}` }, "no action"],
  ["another user", { through: "sender" }, "cascade"],
])("a user whom another's row mentions stays, where that row is found by %s", async (_, declaration, action) => {
  const t = await setUp(
    `${accounts}
     create table log (id int primary key, ws text not null, board int not null references boards,
                       sender int references users, actor int references users on delete ${action});
     insert into log values (1, 'ours', 1, 1, 1), (2, 'ours', 1, 1, 3), (3, 'theirs', 2, 4, 2)`,
    {
      ...owners,
      "public.log": declaration,
      ...("through" in declaration &&
        declaration.through === "sender" && { "public.boards": { ...direct, retain: "law" } }),
    },
  );
  const { ids } = await t.exportWhole();
  expect([ids("users"), ids("sign_ins")]).toEqual([[1, 2, 4], [1]]);
  const { receipt } = await eraseWorkspace(t.client, "ours");
  expect([await t.ids("users"), await t.ids("sign_ins"), await t.query("select id, actor from log")]).toEqual([
    [2, 3, 4],
    [2, 3],
    [{ id: 3, actor: 2 }],
  ]);
  expect(receipt?.shared).toContainEqual({ name: "public.users", rows: 2 });
  expect(receipt?.deleted).toContainEqual({ name: "public.users", rows: 1 });
});

test("a user who invited one that stays is kept, and one who invited only ours goes", async () => {
  const t = await setUp(
    `${accounts} update users set invited_by = 2 where id = 4; update users set invited_by = 1 where id = 1`,
    owners,
  );
  await eraseWorkspace(t.client, "ours");
  expect(await t.query("select * from users order by id")).toEqual([
    { id: 2, invited_by: null },
    { id: 3, invited_by: null },
    { id: 4, invited_by: 2 },
  ]);
});

test("a mention that is committed while the batch waits for it keeps the user", async () => {
  const t = await setUp(
    `${accounts} delete from sign_ins; create table log (ws text, actor int references users on delete cascade)`,
    { ...owners, "public.log": direct },
  );
  const writer = await t.begin("insert into log values ('theirs', 2)");
  const erasing = t.purgeAll();
  await t.waiters();
  await writer.query("commit");
  await erasing;
  expect([await t.ids("users"), await t.count("log")]).toEqual([[2, 3, 4], 1]);
});

const contacts = `
  create table contacts (id int primary key, name text); insert into contacts values (1, 'Ann'), (2, 'Bob'), (3, 'Cy'), (4, 'Staff');
  create table phones (contact int not null references contacts, number text); insert into phones select id, 'n' from contacts;`;
const kept = { retain: "tax law" };
const anonymised = (ownedBy: string) => ({
  "public.contacts": { ownedBy, ...kept, anonymize: { name: null } },
  "public.phones": { through: "contact" },
});
const named = async (t: any) => [await t.ids("contacts where name is not null"), await t.count("phones")];

test.each([
  ["is still deleting", "update platform.workspaces set standing = 'deleting'"],
  ["is deleted", "update platform.workspaces set standing = case id when 'ours' then 'deleted' else 'deleting' end"],
  [
    "has no record",
    "delete from platform.workspaces where id = 'ours'; update platform.workspaces set standing = 'deleting'",
  ],
])("a shared contact is anonymised with its last workspace, when the first %s", async (_, between) => {
  const t = await setUp(
    `${contacts} create table bills (id int primary key, ws text not null); create table lines (bill int not null references bills, contact int references contacts);
     insert into platform.workspaces (id) values ('third');
     insert into bills values (1, 'ours'), (2, 'theirs'), (3, 'third'); insert into lines values (1, 1), (1, 2), (2, 2), (2, 3), (3, 3)`,
    {
      "public.bills": { ...direct, ...kept },
      "public.lines": { through: "bill", ...kept },
      ...anonymised("public.lines.contact"),
    },
  );
  const first = (await eraseWorkspace(t.client, "ours")).receipt;
  expect(first?.retained).toContainEqual(
    expect.objectContaining({ name: "public.contacts", rows: 2, anonymizedRows: 1 }),
  );
  expect(await named(t)).toEqual([[2, 3, 4], 3]);

  await t.query(
    `${between}; update platform.workspaces set standing = 'active', status = 'suspended' where id = 'third'`,
  );
  const second = (await eraseWorkspace(t.client, "theirs")).receipt;
  expect(second?.shared).toContainEqual({ name: "public.contacts", rows: 1 });
  expect(await named(t)).toEqual([[3, 4], 2]);
});

test("a contact that a living workspace mentions is left for that one's erasure, and no receipt says otherwise", async () => {
  const t = await setUp(
    `${contacts} create table bills (ws text not null, contact int references contacts); insert into bills values ('ours', 1);
     create table a_notes (ws text not null, contact int references contacts); insert into a_notes values ('theirs', 1), ('theirs', 4)`,
    {},
    {
      participants: {
        app: { tables: { "public.a_notes": direct } },
        books: { tables: { "public.bills": { ...direct, ...kept }, ...anonymised("public.bills.contact") } },
      },
    },
  );
  const { receipt } = await eraseWorkspace(t.client, "ours");
  expect(receipt?.retained).toContainEqual({
    name: "public.contacts",
    rows: 1,
    reason: "tax law",
    anonymizedColumns: [],
    anonymizedRows: 0,
  });
  expect(await named(t)).toEqual([[1, 2, 3, 4], 4]);
  await t.query("update platform.workspaces set standing = 'deleting'");
  await eraseWorkspace(t.client, "theirs");
  expect(await named(t)).toEqual([[2, 3, 4], 3]);
});

test.each([
  ["int", "int", "7", "8"],
  ["text", "int", "7", "8"],
  ["int", "text", "7", "8"],
  ["text", "uuid", "7e57ab1e-0000-4000-8000-00000000000a", "7E57AB1E-0000-4000-8000-00000000000B"],
  ["char(8)", "text", "a", "b"],
])("a living workspace is recognised where its id is %s and the column %s", async (idType, type, one, two) => {
  const t = await setUp(
    `${contacts} create table orgs (id ${idType} primary key, standing text, status text, time_zone text);
     insert into orgs values ('${one}', 'deleting'), ('${two}', 'active'); drop table platform.workspaces;
     create view platform.workspaces as select * from orgs;
     create table bills (ws ${type} not null, contact int references contacts); insert into bills values ('${one}', 1), ('${two}', 1)`.replace(
      "from orgs;",
      idType === "text"
        ? "from orgs; create or replace view platform.workspaces as select id || '' as id, standing, status, time_zone from orgs;"
        : "from orgs;",
    ),
    { "public.bills": { ...direct, ...kept }, ...anonymised("public.bills.contact") },
    { sharedTables: ["public.orgs"] },
  );
  await eraseWorkspace(t.client, one);
  expect(await named(t)).toEqual([[1, 2, 3, 4], 4]);
  await t.query("update orgs set standing = 'deleting'");
  await eraseWorkspace(t.client, two);
  expect(await named(t)).toEqual([[2, 3, 4], 3]);
});

test("a column that can hold text stops an erasure, but no export, until it is anonymised or kept", async () => {
  const config = (declared: object) => ({
    participants: {
      app: { tables: { "public.clients": { ...direct, ...kept, anonymize: { name: null }, ...declared } } },
    },
  });
  const t = await setUp(
    `create type mood as enum ('ok'); create domain mail as text;
     create table clients (id uuid primary key default gen_random_uuid(), ws text, name text, total numeric, at timestamptz, mood mood, days int[],
                           shout text generated always as (upper(name)) stored);
     insert into clients (ws, name) values ('ours', 'Ann')`,
    {},
    config({}),
  );
  const { ticket } = await t.client.preflight(t.target);
  await t.purgeAll();
  await t.query(
    "alter table clients add a varchar(9), add b jsonb, add c text[], add d bytea, add e inet, add f mail, add g tsvector",
  );
  const undecided = 'keep: ["a","b","c","d","e","f","g"]';
  for (const step of [
    () => eraseWorkspace(t.client, "ours"),
    t.purgeAll,
    () => t.client.issueReceipt({ workspaceId: "ours", ticket }),
  ])
    await expect(step()).rejects.toMatchObject(refusal("invalid_declaration", undecided));
  const problems = async (declared: object) => (await checkConfig(config(declared), { databaseUrl: t.url })).problems;
  expect(await problems({})).toEqual([expect.stringContaining(undecided)]);
  expect(await problems({ keep: ["name"] })).toEqual([expect.stringContaining("also in keep")]);
  expect(await problems({ keep: ["z"] })).toEqual([expect.stringContaining("no column z")]);
  expect((await t.exportWhole()).records["public.clients"]).toHaveLength(1);

  await t.query("update clients set a = 'mine', f = 'ann@x'");
  const { client } = await serve(
    t.url,
    config({ anonymize: { name: null, f: null }, keep: ["a", "b", "c", "d", "e", "g"] }),
  );
  await eraseWorkspace(client, "ours");
  expect(await t.query("select a, f from clients")).toEqual([{ a: "mine", f: null }]);
});
