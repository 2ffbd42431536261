// What needs no Citus: the tables are plain PostgreSQL's, and the catalog is told how Citus would store them.

import { sql } from "slonik";
import { beforeAll, expect, test } from "vitest";
import { isDatabaseOutage } from "../../libs/shared/database/outage.ts";
import { checkConfig, type Participant } from "../../sdk/index.ts";
import { builtIn } from "../../sdk/lifecycle/declarations.ts";
import type { Sharding } from "../../services/lifecycle/catalog/catalog.ts";
import { parseCatalog, readCatalogText } from "../../services/lifecycle/catalog/read-catalog.ts";
import { infer } from "../../services/lifecycle/init/infer.ts";
import { spellLink } from "../../services/lifecycle/init/routes.ts";
import { Rows } from "../../services/lifecycle/init/rows.ts";
import { surveyOf } from "../../services/lifecycle/init/survey.ts";
import { bindModel } from "../../services/lifecycle/participants/bind-model.ts";
import { inBatch } from "../../services/lifecycle/purge/batch.ts";
import { both, databaseWith, direct } from "../lifecycle/harness.ts";
import { queryOnce } from "../support/query-once.ts";

const record = "platform.workspaces";
const by = (column: string, oneStore = true): Sharding => ({
  kind: "distributed",
  column,
  group: 1,
  oneStore,
  leftBehind: false,
  version: "",
});
const whole = (kind: Sharding["kind"], group = 0): Sharding => ({
  ...by(""),
  kind,
  column: null,
  group,
  oneStore: kind !== "reference",
});
const reference = whole("reference");

let database: Awaited<ReturnType<typeof databaseWith>>;
let text: string;
beforeAll(async () => {
  database = await databaseWith(`
    create table posts (ws text, id int, primary key (ws, id));
    create table tags (ws text not null, id int not null, foreign key (ws, id) references posts);
    create table notes (ws text, id int primary key);
    create table marks (note int not null references notes);
    create table padded (ws char(8), id int);
    create table flat (ws text, id int primary key);
    create table audited (ws text);
    create function keep() returns trigger language plpgsql as $$ begin return old; end $$;
    create trigger audit before delete on audited for each row execute function keep();
    create table currencies (code text primary key);
    insert into posts select w, n from ${both}, generate_series(1, 2) n`);
  text = await database.db.transaction((tx) => readCatalogText(tx, record));
});

function catalogWith(shardings: Record<string, Sharding>) {
  const catalog = parseCatalog(text);
  for (const table of catalog.tables) table.sharding = shardings[table.path[1]];
  return catalog;
}

function modelOf(shardings: Record<string, Sharding>, declared: Participant["tables"]) {
  const tables = Object.fromEntries(Object.entries(declared).map(([name, each]) => [`public.${name}`, each]));
  const declarations = { record, builtIn, participants: { app: { tables } }, sharedTables: [], exportOverrides: {} };
  return bindModel(catalogWith(shardings), declarations, "");
}

const kept = { ...direct, retain: "law" };
const marked = { notes: direct, marks: { through: "note" } };

test.each<[string, Record<string, Sharding>, Participant["tables"], string?]>([
  ["distributed by workspace", { posts: by("ws"), tags: by("ws") }, { posts: direct, tags: direct }],
  ["by another column, with a key", { flat: by("id") }, { flat: direct }],
  ["a reference table, with a key", { flat: reference }, { flat: direct }],
  ["a reference table that is pointed at, and retained", { notes: reference }, { notes: kept }],
  ["in one single shard", { notes: whole("single", 2), marks: whole("single", 2) }, marked],
  ["on the coordinator", { notes: whole("local") }, marked],
  ["an accepted trigger", { audited: by("ws") }, { audited: { ...direct, acceptTriggers: ["audit"] } }],
  [
    "by another column, with no key",
    { tags: by("id") },
    { posts: direct, tags: direct },
    "can be told apart only by a key",
  ],
  ["by another column, and pointed at", { posts: by("id") }, { posts: direct }, "as tags_ws_id_fkey"],
  ["a reference table that is pointed at", { notes: reference }, { notes: direct }, "cannot be locked in batches"],
  [
    "by another column, and anonymised",
    { flat: by("id") },
    { flat: { ...kept, anonymize: { id: 0 } } },
    "as anonymize needs",
  ],
  ["distributed in place", { flat: { ...by("ws"), leftBehind: true } }, { flat: direct }, "truncate_local_data"],
  ["replicated", { posts: by("ws", false) }, { posts: direct }, "citus.shard_replication_factor at 1"],
  ["by a column with several spellings", { padded: by("ws") }, { padded: direct }, "plain text"],
  [
    "through, when distributed",
    { tags: by("ws") },
    { posts: direct, tags: { through: "id" } },
    'write workspace: "ws"',
  ],
  ["through another shard", { notes: whole("single", 2), marks: whole("single", 3) }, marked, "cannot lock both"],
  ["a trigger, once any table is distributed", { flat: by("ws") }, { audited: direct }, 'acceptTriggers: ["audit"]'],
  ["a distributed record", { workspaces: by("id") }, { flat: direct }, "keep the record on the coordinator"],
])("faults: %s", (_, shardings, tables, fault) => {
  expect(modelOf(shardings, tables).faults).toEqual(fault ? [expect.stringContaining(fault)] : []);
});

test("a reference table is shared, unless it has a workspace column or a key to a workspace's rows", () => {
  const { unclaimed } = modelOf({ currencies: reference, flat: reference, marks: reference }, { notes: direct });
  const names = unclaimed.map(({ path }) => path[1]);
  expect(["currencies", "flat", "marks"].filter((name) => names.includes(name))).toEqual(["flat", "marks"]);
});

test("an address names only the workspace's own row, and none where the workspace has no shard of its own", async () => {
  const everyAddress = {
    workspaceId: "ours",
    count: 4,
    relations: "{}",
    addresses: '{"(0,1)","(0,2)","(0,3)","(0,4)"}',
  };
  const condition = (posts: Sharding) =>
    inBatch([...modelOf({ posts }, { posts: kept }).bindings.values()][0]!, "r", everyAddress);
  const found = await database.db.pool.anyFirst(sql.unsafe`select ws from posts r where ${condition(by("ws"))}`);
  expect(found).toEqual(["ours", "ours"]);
  for (const sharding of [by("id"), by("ws", false), reference])
    expect(() => condition(sharding)).toThrow("An address does not name one row of public.posts");
});

test("init leaves out a shared reference table, and drafts no route that Citus cannot follow", async () => {
  async function guesses(shardings: Record<string, Sharding>) {
    const tables = ["currencies", "notes", "marks"];
    const candidates = catalogWith(shardings).tables.filter(({ path }) => tables.includes(path[1]));
    const rows = new Rows(() => Promise.reject(new Error("No rule here needs a row")));
    const { verdicts } = await infer(surveyOf(candidates, ["ws"], {}), rows, async () => []);
    return [...verdicts.values()].map((verdict) => (verdict.route ? spellLink(verdict.route) : verdict.why));
  }
  expect(await guesses({ currencies: reference })).toEqual(["note -> public.notes", "ws"]);
  expect(await guesses({ currencies: reference, notes: reference })).toEqual([
    expect.stringContaining("leads to a table that is a Citus reference table"),
    expect.stringContaining('write workspace: "ws" with retain'),
  ]);
  expect((await guesses({ currencies: reference, marks: by("note") }))[0]).toContain("it is distributed by note");
});

test("check refuses to purge a table with a columnar partition, or to page through one by address", async () => {
  await queryOnce(database.adminUrl, "create access method columnar type table handler heap_tableam_handler");
  await database.query(`
    create table events (ws text, id int, primary key (ws, id)) partition by list (id);
    create table events_old partition of events default using columnar; create table log (ws text) using columnar`);
  const config = { participants: { app: { tables: { "public.events": direct, "public.log": kept } } } };
  expect((await checkConfig(config, { databaseUrl: database.url })).problems).toEqual([
    expect.stringContaining("public.log: it is columnar, so its rows have no address"),
    expect.stringContaining("public.events: it is, or has a partition that is, columnar"),
  ]);
});

test("a worker that is lost during a commit is an outage, unlike other internal errors", async () => {
  const raised = (message: string) =>
    database.query(`do $$ begin raise '${message}' using errcode = 'XX000'; end $$`).catch(isDatabaseOutage);
  expect(await raised("failure on connection marked as essential: 10.0.0.2:5432")).toBe(true);
  expect(await raised("cache lookup failed for type 0")).toBe(false);
});
