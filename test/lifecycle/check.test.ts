import { expect, onTestFinished, test } from "vitest";
import { checkConfig, checkParticipant, eraseWorkspace, exportWorkspace, sql } from "../../sdk/index.ts";
import { draftFromDatabase } from "../../sdk/lifecycle/checks.ts";
import { queryOnce } from "../support/query-once.ts";
import { databaseWith, direct, drafted, fromDocs, serve } from "./harness.ts";

const shop = `
  create table orders (id int primary key, ws text, share_token text);
  create table lines (id int primary key, "order" int references orders);
  insert into orders values (1, 'ours'), (2, 'theirs'); insert into lines values (1, 1), (2, 2);`;
const tables = { "public.orders": direct, "public.lines": { through: "order" } };

test("check lists every fault at once, and gives advice that works", async () => {
  const { url, query } = await databaseWith(`${shop}
    create table forgotten (ws text); create table hidden (ws text); create table loose (ws text); create table odd (ws text);
    alter table hidden enable row level security, force row level security;
    create materialized view totals as select count(*) from lines`);
  const declared = {
    ...tables,
    "public.hidden": direct,
    Loose: direct,
    "public.loose": { through: "ws" },
    "public.odd": { where: (id: string) => sql.fragment`wz = ${id}` },
  };
  const check = () => checkConfig({ participants: { app: { tables: declared } } }, { databaseUrl: url });
  const report = await check();
  expect(report).toMatchObject({ ok: false, unclaimedTables: ["public.forgotten"] });
  expect(report.problems).toEqual(
    [
      /did you mean public.loose/,
      /loose \(ws\) has no foreign key/,
      /Row security on public.hidden/,
      /"wz" does not exist/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
  expect(report.advice.join("\n")).toMatch(/materialized view public.totals[^]*orders.share_token looks like a secret/);
  const statements = report.advice.flatMap((line) => /create index.*/.exec(line) ?? []);
  expect(statements).toHaveLength(3);
  for (const statement of statements) await query(statement);
  expect((await check()).advice.join()).not.toContain("create index");
});

test("a record that cannot be locked is a problem", async () => {
  const { url } = await databaseWith("create view record as select distinct * from platform.workspaces");
  expect((await checkConfig({ workspaces: "public.record" }, { databaseUrl: url })).problems).toEqual([
    expect.stringContaining("cannot be read FOR SHARE"),
  ]);
});

test("the grants in the docs are enough, and so are those that check asks for", async () => {
  const config = {
    participants: { app: { tables: { ...tables, "public.orders": { ...direct, omit: ["share_token"] } } } },
  };
  for (const source of ["docs", "check"]) {
    const database = await databaseWith(shop);
    const role = `lifecycle_${crypto.randomUUID().slice(0, 8)}`;
    const admin = (text: string) => queryOnce(database.adminUrl, text);
    const url = Object.assign(new URL(database.adminUrl), { username: role });
    await admin(`create role ${role} login password '${url.password}'; grant usage on schema platform to ${role}`);
    onTestFinished(() => admin(`drop owned by ${role}; drop role ${role}`).then(() => {}));
    const check = () => checkConfig(config, { databaseUrl: url.href });

    const { problems } = await check();
    const asked = problems.map((problem) => /grant (?:select|delete|update|usage).*/.exec(problem)?.[0]).join("");
    await admin(
      source === "docs" ? fromDocs("lifecycle-api.md", "sql", "grant").replaceAll("tenure_lifecycle", role) : asked,
    );
    expect([problems.length, (await check()).ok]).toEqual([4, true]);
    const { client } = await serve(url.href, config);
    expect((await exportWorkspace(client, "ours", { bucket: "exports" })).manifest.records).toBe(3);
    expect((await eraseWorkspace(client, "ours")).deletedRows).toBe(2);
  }
});

test("checkParticipant goes through a workspace's life, calls no hook, and leaves no change", async () => {
  const { url, count } = await databaseWith(shop);
  const beforeDelete = () => Promise.reject(new Error("called"));
  const run = (insert: any) =>
    checkParticipant(
      {
        participants: {
          app: {
            tables: { ...tables, "public.orders": { ...direct, beforeDelete, allowNames: { share_token: true } } },
            provision: (tx) => tx.query(insert),
          },
        },
      },
      {
        databaseUrl: url,
        participant: "app",
        workspaceId: "new",
        seed: (tx) => tx.query(sql.unsafe`insert into platform.workspaces (id) values ('new')`),
      },
    );
  const order = { id: 3, ws: "new", share_token: null };
  expect(await run(sql.unsafe`insert into orders values (3, 'new') on conflict do nothing`)).toMatchObject({
    inventory: { totalRows: 1 },
    records: { "public.orders": [order], "public.lines": [] },
    beforeDelete: { "public.orders": [order] },
    deletedRows: 1,
  });
  await expect(run(sql.unsafe`insert into orders select max(id) + 1, 'new' from orders`)).rejects.toThrow(
    "second provision",
  );
  expect([await count("orders"), await count("platform.workspaces")]).toEqual([2, 2]);
});

test("init decides only what has one reading, and keeps secrets out of the export", async () => {
  const { url } = await databaseWith(`
    drop schema platform cascade;
    create table orgs (id uuid primary key, standing text, timezone text);
    create table users (id int primary key, org_id uuid references orgs, "passwordHash" text, token_count int, created_at timestamptz);
    create table api_keys (org_id uuid, value text);
    create table posts (id int primary key, author int not null references users);
    create table likes (id int primary key, post int not null references posts, "user" int not null references users);
    create table like_notes ("like" int not null references likes);
    create table templates (made_by int references users);
    create table "two\nlines" (code text)`);
  const draft = await drafted(url);
  const { config } = draft;
  expect(draft.keptOutOfExport).toEqual(["public.api_keys", "public.users.passwordHash"]);
  expect(draft.undecided.map(({ why }) => why.split(":")[0])).toEqual([
    "decide public.likes first",
    "2 routes to a workspace",
    "its only route may be null",
    "no route to a workspace",
  ]);
  expect(config.participants.app.tables).toEqual({
    "public.api_keys": { workspace: "org_id", export: false },
    "public.posts": { through: "author" },
    "public.users": { workspace: "org_id", createdAt: "created_at", omit: ["passwordHash"] },
  });
  expect(await checkConfig(config, { databaseUrl: url })).toMatchObject({
    problems: [],
    unclaimedTables: draft.undecided.map(({ table }) => table),
  });
  await expect(draftFromDatabase(url, { workspaceColumn: "orgid", record: "a.b" })).rejects.toThrow("are org_id");
});

const ledgers = `
  create table ledgers (id int primary key, account_id int);
  create table debits (account_id int references ledgers);
  create table banks (provider text, id int, primary key (provider, id));
  create table payouts (provider text, account_id int, foreign key (provider, account_id) references banks);
  create table orders (account_id int, id int, primary key (account_id, id));
  create table lines (account_id int, "order" int, foreign key (account_id, "order") references orders);`;

test.each([
  ["an existing record", "create table w (id int primary key)", ["ledgers", "lines", "orders"]],
  [
    "the table under an existing record",
    "create table o (id int primary key); create view w as table o; create table notes (account_id int references o)",
    ["ledgers", "lines", "notes", "orders"],
  ],
  ["no table that has the workspace column beside its id", "", ["lines", "orders"]],
])("init takes for the root %s, and leaves a column that points elsewhere undecided", async (_, record, declared) => {
  const { url, query } = await databaseWith(`drop schema platform cascade; ${ledgers} ${record}`);
  const draft = await draftFromDatabase(url, { workspaceColumn: "account_id", record: "public.w" });
  expect([...draft.config.matchAll(/^ *"public.(\w+)": (.*),/gm)].map(([, name, route]) => [name, route])).toEqual(
    declared.map((name) => [name, '{ workspace: "account_id" }']),
  );
  expect(draft.undecided).toContainEqual({ table: "public.payouts", why: expect.stringContaining("public.banks.id") });
  await query(draft.recordSql ?? "select");
});
