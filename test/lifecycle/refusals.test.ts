import { expect, test } from "vitest";
import { checkConfig, eraseWorkspace, type Participant } from "../../sdk/index.ts";
import { both, databaseWith, direct, refusal, serve, setUp } from "./harness.ts";

const check = (url: string, app: Participant) => checkConfig({ participants: { app } }, { databaseUrl: url });
const many = (count: number) => Array.from({ length: count }, (_, number) => `ledger_of_the_year_${1900 + number}`);

test("a long refusal arrives whole, and a client that reads only the header gets whole lines and a count", async () => {
  const names = many(120);
  const t = await setUp(
    names.map((name) => `create table ${name} (ws text, password text);`).join(""),
    Object.fromEntries(names.map((name) => [`public.${name}`, direct])),
  );
  const error = await t.exportWhole().catch((thrown) => thrown);
  const lines = error.message.split("\n  ").slice(1);
  expect(lines.map((line) => /public\.(\w+)\.password looks like a secret/.exec(line)?.[1]).sort()).toEqual(names);

  const short = error.cause.details.split("\n  ").slice(1);
  expect(short).toEqual([...lines.slice(0, short.length - 1), `and ${121 - short.length} more`]);
});

test("every fault of one table's declaration is listed at once", async () => {
  const { url } = await databaseWith("create table notes (ws text, n int, a oid, b oid)");
  const notes = { workspace: "org", omit: ["x", "y"], createdAt: "n", acceptTriggers: ["t"], dependsOn: ["public.z"] };
  const { problems } = await check(url, { tables: { "public.notes": notes } });
  const causes = ["column x", "column y", "createdAt names n", "names t", "column org", "public.z", "a and b may"];
  expect(problems).toEqual(causes.map((cause) => expect.stringContaining(cause)));
});

test("one trigger on many tables is one piece of advice, and one entry accepts it", async () => {
  const names = many(5);
  const t = await databaseWith(`
    create table tally (n int); insert into tally values (0);
    create function bump() returns trigger language plpgsql as 'begin update tally set n = n + 1; return old; end';
    create table plain (ws text);
    ${names
      .map(
        (name) => `create table ${name} as select w as ws from ${both};
          create trigger counted after delete on ${name} for each row execute function bump();`,
      )
      .join("")}`);
  const tables = Object.fromEntries(["plain", ...names].map((name) => [`public.${name}`, direct]));
  const about = async (app: Participant) => (await check(t.url, app)).advice.filter((each) => each.includes("counted"));
  expect(await about({ tables })).toEqual([expect.stringContaining('the participant app acceptTriggers: ["counted"]')]);
  expect((await check(t.url, { tables, acceptTriggers: ["countde"] })).problems).toEqual([
    "app: acceptTriggers: none of its tables has a trigger countde",
  ]);

  const app = { tables, acceptTriggers: ["counted"] };
  expect(await about(app)).toEqual([]);
  await eraseWorkspace((await serve(t.url, { participants: { app }, sharedTables: ["public.tally"] })).client, "ours");
  expect(await t.query("select n from tally")).toEqual([{ n: 5 }]);
});

test.each([
  ["owner_id", 'add "public.orgs.owner_id" to the ownedBy of public.users', []],
  ["made_by", 'add "public.orgs.made_by" to the ownedBy and acceptOwners of public.users', ["public.orgs.made_by"]],
])("a cycle through orgs.%s is mended as its advice says", async (column, advice, acceptOwners) => {
  const t = await databaseWith(`
    create table users (id int primary key); insert into users values (1), (2);
    create table orgs (ws text primary key, ${column} int not null references users);
    create table members (ws text not null references orgs, user_id int not null references users);
    insert into orgs values ('ours', 1), ('theirs', 2); insert into members table orgs`);
  const app = (users: object) => ({
    tables: { "public.orgs": direct, "public.members": direct, "public.users": users },
  });
  const ownedBy = ["public.members.user_id"];
  expect((await check(t.url, app({ ownedBy }))).problems).toEqual([expect.stringContaining(advice)]);

  const mended = app({ ownedBy: [...ownedBy, `public.orgs.${column}`], acceptOwners });
  await eraseWorkspace((await serve(t.url, { participants: { app: mended } })).client, "ours");
  expect(await t.ids("users")).toEqual([2]);
});

test.each([
  ["audit_log", "actor_id", true],
  ["audit_log", "actor_id", false],
  ["audit_log", "user_id", false],
  ["comments", "user_id", true],
  ["invited_members", "invitedById", true],
])(
  "%s.%s in ownedBy stops an erasure that would take staff (beside a membership: %s)",
  async (table, column, beside) => {
    const mention = `public.${table}.${column}`;
    const ownedBy = [...(beside ? ["public.members.user_id"] : []), mention];
    const tables = { "public.members": direct, [`public.${table}`]: direct, "public.users": { ownedBy } };
    const t = await setUp(
      `create table users (id int primary key); insert into users values (1), (99);
     create table members (ws text, user_id int references users); insert into members values ('ours', 1);
     create table ${table} (ws text, "${column}" int references users); insert into ${table} values ('ours', 99)`,
      tables,
    );
    expect(await check(t.url, { tables })).toMatchObject({ ok: false, problems: [expect.stringContaining(mention)] });
    await expect(eraseWorkspace(t.client, "ours")).rejects.toMatchObject(refusal("invalid_declaration", "take it out"));
    await expect(t.exportWhole()).rejects.toMatchObject(refusal("invalid_declaration", mention));
    expect(await t.ids("users")).toEqual([1, 99]);
  },
);

test("several owners of what is not a person need no confirming", async () => {
  const { url } = await databaseWith(`
    create table authors (id int primary key);
    create table books (ws text, author_id int references authors); create table films (ws text, writer int references authors)`);
  const authors = { ownedBy: ["public.books.author_id", "public.films.writer"] };
  const report = await check(url, {
    tables: { "public.books": direct, "public.films": direct, "public.authors": authors },
  });
  expect(report.problems).toEqual([]);
});

test("check says beforehand that an export lacks a column, and that a backup does not", async () => {
  const { url } = await databaseWith("create table notes (id int primary key, ws text, pin text not null)");
  const report = (omit: string[]) => check(url, { tables: { "public.notes": { ...direct, omit } } });
  expect((await report([])).loading).toEqual({ backup: [], export: [] });
  expect(await report(["pin"])).toMatchObject({
    ok: true,
    loading: { backup: [], export: [expect.stringContaining("pin")] },
  });
});
