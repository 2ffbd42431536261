import { mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkConfig, type Config, exportWorkspace, sql } from "../../sdk/index.ts";
import { schedulerMigrations } from "../../services/scheduler/tables.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { queryOnce } from "../support/query-once.ts";
import { databaseWith, direct, refusal, serve, setUp } from "./harness.ts";

const events = `
  create table events (at timestamptz, id int, ws text, primary key (at, id));
  insert into events select '2026-01-01 00:00:00.000001Z', n, case when n <= 100 then 'ours' else 'theirs' end
  from generate_series(110, 1, -1) n`;
const tables = { "public.events": { ...direct, createdAt: "at" } };
const request = { workspaceId: "ours", participant: "app", dataset: "public.events", bucket: "exports", prefix: "p" };
const ids = (parts: string[][]) => parts.flat().map((line) => JSON.parse(line).id);
const token = `ghp_${"a1B2".repeat(9)}`;

test("100 rows in one microsecond, paged by 10: each once, and a repeated call writes the same part", async () => {
  const t = await setUp(events, tables);
  const parts = await t.exportAll("public.events", { batchSize: 10 });
  expect(parts).toHaveLength(10);
  expect(ids(parts)).toEqual(Array.from({ length: 100 }, (_, index) => index + 1));
  const first = await t.client.export({ ...request, batchSize: 10 });
  expect(first.part?.key).toBe("p/app/public.events/part-00001.jsonl.gz");
  expect(await t.client.export({ ...request, batchSize: 10 })).toEqual(first);
  expect(t.staged()).toHaveLength(10);
});

test("a table of 400 columns, with quotes in their names, is exported whole", async () => {
  const names = Array.from({ length: 400 }, (_, index) => `c"\\${index}`);
  const columns = names.map(
    (name, index) => `"${name.replace('"', '""')}" bigint ${index % 2 ? "not null" : ""} default ${index}`,
  );
  const t = await setUp(`create table wide (ws text, ${columns.join()}); insert into wide values ('ours')`, {
    "public.wide": direct,
  });
  const [line] = (await t.exportAll("public.wide")).flat();
  expect(line).toBe(
    JSON.stringify({ ws: "ours", ...Object.fromEntries(names.map((name, index) => [name, String(index)])) }),
  );
});

test("created_before is fixed by the first call", async () => {
  const t = await setUp(`${events}; insert into events values ('2026-01-02Z', 999, 'ours')`, tables);
  const createdBefore = new Date("2026-01-02T00:00:00Z");
  const { cursor } = await t.client.export({ ...request, batchSize: 99, createdBefore });
  expect(await t.client.export({ ...request, cursor })).toMatchObject({ done: true, part: { records: 1 } });
  await expect(t.client.export({ ...request, cursor, createdBefore: new Date(0) })).rejects.toMatchObject({
    field: "created_before",
  });
  expect(await t.client.export({ ...request, createdBefore: new Date(0) })).toMatchObject({
    done: true,
    part: undefined,
  });
});

test("every value is exact and loads back equal, whatever the server's settings", async () => {
  const database = await databaseWith(String.raw`
    create type mood as enum ('ok'); create type pair as (n numeric, j json); create domain cents as bigint;
    create table vals (
      id bigint primary key, ws text, n numeric, f float8, r real, b bytea, i interval, tz timestamptz, ts timestamp,
      d date, tt timetz, j json, jb jsonb, bigs cents[], grid int[], shifted text[], docs jsonb[], boxes box[],
      span tstzrange, p pair, m mood, cash money, fixed char(4), bits bit(3), ip inet, t text, yes bool,
      twice bigint generated always as (id / 2) stored);
    insert into vals values
      (9223372036854775807, 'ours', 12345678901234567890.123456789012345678900, 0.1::float8 + 0.2, 1.1, '\x00ff0a',
       '-1 year 2 mons -3 days 04:05:06.000007', '2026-03-08 09:59:59.999999Z', '2026-01-02 03:04:05.000006',
       '2026-01-02', '10:00+05:30', E'{"a":\n 1e400, "a": 12345678901234567890123}', '{"n": 0.10000000000000000000001}',
       '{9007199254740993,NULL}', '{{1,2},{3,4}}', '[0:1]={"a,b",NULL}', array['"x"', 'null', '[1]']::jsonb[],
       '{(1,1),(0,0);(2,2),(1,1)}', '[2026-01-01Z,)', row(1.10, E'[\n]'), 'ok', 12.34, 'ab', '101', '10.0.0.1',
       E'line\nbreak\r \u2028 "\\ 😀', true),
      (2, 'ours', 'NaN', 'NaN', '-Infinity', '', '0', 'infinity', '0044-03-15 12:00 BC', '-infinity', null, 'null',
       '"text"', '{}', null, null, null, null, 'empty', row(null, null), null, null, '', null, null, '', null);
    insert into vals (id, ws, f) values (3, 'ours', '-0')`);
  const config = { participants: { app: { tables: { "public.vals": direct } } } };
  const service = await serve(database.url, config);
  const lines = (await service.exportAll("public.vals")).flat();
  const records = lines.map((line) => JSON.parse(line));
  expect(records[0]).toMatchObject({ n: "NaN", f: "NaN", r: "-Infinity", j: "null", tz: "infinity", bigs: [] });
  expect(records[2]).toMatchObject({
    id: "9223372036854775807",
    n: "12345678901234567890.123456789012345678900",
    f: 0.30000000000000004,
    b: "\\x00ff0a",
    i: "P-10M-3DT4H5M6.000007S",
    tz: "2026-03-08T09:59:59.999999+00:00",
    j: '{"a":\n 1e400, "a": 12345678901234567890123}',
    bigs: ["9007199254740993", null],
    grid: [
      [1, 2],
      [3, 4],
    ],
    shifted: '[0:1]={"a,b",NULL}',
  });

  const asText = () => database.query("select r::text from vals r order by id");
  const exported = await asText();
  await service.exportWhole({ prefix: "whole" });

  const odd = ["timezone = 'Asia/Kathmandu'", "datestyle = 'SQL, DMY'", "intervalstyle = sql_standard"];
  for (const setting of [...odd, "extra_float_digits = -5", "bytea_output = escape"]) {
    await queryOnce(database.adminUrl, `alter database ${new URL(database.url).pathname.slice(1)} set ${setting}`);
  }
  const directUrl = Object.assign(new URL(database.url), { port: new URL(database.adminUrl).port }).href;
  const oddly = await serve(directUrl, config, { staging: service.staging });
  expect((await oddly.exportAll("public.vals")).flat()).toEqual(lines);

  await database.query("delete from vals");
  await database.setStanding("provisioning");
  await oddly.importFrom("whole");
  await queryOnce(database.adminUrl, `alter database ${new URL(database.url).pathname.slice(1)} reset all`);
  expect(await asText()).toEqual(exported);
});

test.each([
  ["deep in jsonb", "doc", JSON.stringify({ a: [{ b: { c: `use ${token}` } }] })],
  ["after a newline", "note", `first line\n${token}`],
  ["after a newline in jsonb", "doc", JSON.stringify({ a: `first line\n${token}` })],
  ["under a repeated, escaped json key", "raw", `{"a": "\\u0067${token.slice(1)}", "a": 1}`],
  ["in bytea", "bytes", token],
])("a token %s: the part is refused, nothing is staged, and the value is not echoed", async (_, column, value) => {
  const t = await setUp(
    `create table notes (id int primary key, ws text, doc jsonb, note text, raw json, bytes bytea);
     insert into notes select generate_series(1, 500), 'ours'`,
    { "public.notes": direct },
  );
  await t.query(`update notes set ${column} = $1 where id = 400`, [value]);
  const error = await t.exportAll("public.notes").catch((thrown) => thrown);
  expect(error).toMatchObject(refusal("secret_found", `public.notes, row id=400, column ${column}`));
  expect(error.message).not.toContain(token.slice(4, 12));
  expect(t.staged()).toEqual([]);
});

test("a secret may be omitted, or allowed in one column; one that is the key is not named", async () => {
  const table = (name: string, key = "") =>
    `create table ${name} (ws text, a text ${key}, b text); insert into ${name} values ('ours', '${token}', '${token}');`;
  const t = await setUp(table("fine") + table("half") + table("keyed", "primary key") + table("hidden"), {
    "public.fine": { ...direct, omit: ["a"], allowSecrets: { b: "token" } },
    "public.half": { ...direct, allowSecrets: { a: "token", b: "jwt" } },
    "public.keyed": direct,
    "public.hidden": { ...direct, export: false },
  });
  expect(await t.exportAll("public.fine")).toEqual([[`{"ws":"ours","b":"${token}"}`]]);
  await expect(t.exportAll("public.half")).rejects.toMatchObject(refusal("secret_found", "column b"));
  await expect(t.exportAll("public.keyed")).rejects.toMatchObject(
    refusal("secret_found", "public.keyed, record 1 of the part, column a"),
  );
  await expect(t.exportAll("public.hidden")).rejects.toMatchObject({ code: "not_found", field: "dataset" });
});

test("a wrong bucket, a prefix that leaves it, and a cursor from elsewhere are refused", async () => {
  const t = await setUp(`${events}; create table more (like events including all)`, {
    ...tables,
    "public.more": direct,
  });
  await expect(t.client.export({ ...request, bucket: "other" })).rejects.toMatchObject({ reason: "wrong_bucket" });
  mkdirSync(t.bucket);
  symlinkSync(temporaryDirectory(), join(t.bucket, "link"));
  for (const prefix of ["..", "a/../../b", "/etc", "a//b", "a\\..\\b", ".", "", "a\nb", "link/x"]) {
    await expect(t.client.export({ ...request, prefix })).rejects.toMatchObject({
      code: "invalid_argument",
      field: "prefix",
    });
  }
  expect(t.staged()).toEqual([]);

  const { cursor } = await t.client.export({ ...request, batchSize: 1 });
  const purgeCursor = (await t.client.purge({ ...t.target, batchSize: 1 })).cursor;
  for (const change of [
    { workspaceId: "theirs" },
    { dataset: "public.more" },
    { prefix: "q" },
    { cursor: cursor.slice(1) },
    { cursor: purgeCursor },
  ]) {
    await expect(t.client.export({ ...request, cursor, ...change })).rejects.toMatchObject({ reason: "wrong_cursor" });
  }
  await expect(t.client.purge({ ...t.target, workspaceId: "theirs", cursor: purgeCursor })).rejects.toMatchObject({
    reason: "wrong_cursor",
  });
});

test("with the bucket unset or empty, export is refused, and only an unset one can be waived by the embedding code", async () => {
  const { url } = await databaseWith(events);
  const config = { participants: { app: { tables } } };
  for (const bucket of [undefined, ""]) {
    const { client } = await serve(url, config, { env: { TENURE_STAGING_BUCKET: bucket } });
    await expect(client.export({ ...request, bucket: bucket ?? "exports" })).rejects.toMatchObject(
      refusal("staging_not_configured", "TENURE_STAGING_BUCKET"),
    );
  }
  for (const empty of ["", " "]) {
    const { client } = await serve(url, config, { env: { TENURE_STAGING_BUCKET: empty }, allowAnyBucket: true });
    await expect(client.export(request)).rejects.toMatchObject(refusal("staging_not_configured"));
  }
  const open = await serve(url, config, { env: { TENURE_STAGING_BUCKET: undefined }, allowAnyBucket: true });
  await expect(open.client.export({ ...request, bucket: ".." })).rejects.toMatchObject({ field: "bucket" });
  await open.client.export({ ...request, bucket: "any" });
  expect(open.staged()).toEqual(["any/p/app/public.events/part-00001.jsonl.gz"]);
});

test("a part is bounded in bytes, also when huge rows follow small ones", async () => {
  const t = await setUp(
    `create table big (id int primary key, ws text, body text);
     insert into big select n, 'ours', repeat('x', case when n > 20 then 1048576 else 1 end) from generate_series(1, 40) n`,
    { "public.big": direct },
  );
  expect((await t.exportAll("public.big")).map((part) => part.length)).toEqual([28, 8, 4]);
});

test("a table with no key keeps its duplicates, and fails rather than repeat a row that moved", async () => {
  const t = await setUp("create table log as select 'ours' ws, n / 2 id from generate_series(0, 19) n", {
    "public.log": direct,
  });
  expect(ids(await t.exportAll("public.log", { batchSize: 3 })).join("")).toBe("00112233445566778899");
  const { cursor } = await t.client.export({ ...request, dataset: "public.log", batchSize: 5 });
  await t.query("update log set id = id where id = 0");
  await expect(t.client.export({ ...request, dataset: "public.log", cursor })).rejects.toMatchObject(
    refusal("dataset_changed"),
  );
});

test("a dataset with its own reader is paged and checked, and the manifest lists everything", async () => {
  let extra = "";
  const read = async (db: any, { workspace, cursor = "0", limit }: any) => {
    const rows = await db.any(
      sql.unsafe`select id from events where ws = ${workspace.id} and id > ${cursor} order by id limit ${limit}`,
    );
    const records = rows.map(({ id }: any) => ({ id: BigInt(id), nested: [{ extra }] }));
    return { records, cursor: rows.length === limit ? String(rows.at(-1).id) : undefined };
  };
  const t = await setUp(events, {}, { participants: { app: { tables, datasets: { summary: { read } } } } });
  const { manifest, manifestKey } = await exportWorkspace(t.client, "ours", { bucket: "exports", batchSize: 50 });
  expect(JSON.parse(readFileSync(join(t.bucket, manifestKey), "utf8"))).toEqual(manifest);
  expect(manifest).toMatchObject({ manifestVersion: 1, records: 201, workspaceInUse: true });
  expect(manifest.datasets.map(({ name, parts }) => [name, parts.length])).toEqual([
    ["platform.workspaces", 1],
    ["public.events", 2],
    ["summary", 2],
  ]);
  await t.query("update platform.workspaces set standing = 'active', status = 'suspended'");
  expect((await exportWorkspace(t.client, "ours", { bucket: "exports" })).manifest.workspaceInUse).toBe(false);
  extra = token;
  await expect(t.exportAll("summary")).rejects.toMatchObject(
    refusal("secret_found", "summary, record 1 of the part, column nested"),
  );
});

test("a table paged by a unique key that is not primary fails rather than miss a row that was reordered", async () => {
  const t = await setUp(
    `create table list (ws text not null, pos int not null, id int, unique (ws, pos));
     insert into list select 'ours', n, n from generate_series(1, 4) n`,
    { "public.list": direct },
  );
  expect(ids(await t.exportAll("public.list", { batchSize: 1 }))).toEqual([1, 2, 3, 4]);
  const { cursor } = await t.client.export({ ...request, dataset: "public.list", batchSize: 2 });
  await t.query("update list set pos = 9 where id = 1; update list set pos = 1 where id = 4");
  await expect(t.client.export({ ...request, dataset: "public.list", cursor })).rejects.toMatchObject(
    refusal("dataset_changed"),
  );
});

test("exportOverrides adds to the declarations of the scheduler and of a module", async () => {
  const { url } = await databaseWith(
    `create table memos (id int primary key, ws text, a text, b text, c text); insert into memos values (1, 'ours', 'a', 'b', '${token}')`,
    [schedulerMigrations],
  );
  const modules = [
    { name: "memos", participants: { app: { tables: { "public.memos": { ...direct, omit: ["a"] } } } } },
  ];
  const exported = async (exportOverrides: Config["exportOverrides"]) =>
    (await serve(url, { modules, exportOverrides })).exportAll("public.memos");
  await expect(exported({})).rejects.toMatchObject(refusal("secret_found", "exportOverrides"));
  const [[line]] = await exported({
    "public.memos": { omit: ["b"], allowSecrets: { c: "token" } },
    "tenure.schedules": { omit: ["payload"] },
  });
  expect(JSON.parse(line)).toEqual({ id: 1, ws: "ours", c: token });
  await expect(exported({ "public.memo": { omit: ["c"] } })).rejects.toMatchObject(
    refusal("invalid_declaration", "exportOverrides: public.memo:"),
  );
  const { problems } = await checkConfig(
    { modules, exportOverrides: { "tenure.runs": { omit: ["nope"] } } },
    { databaseUrl: url },
  );
  expect(problems).toEqual([expect.stringContaining("tenure.runs has no column nope")]);
});

test("a manifest may be larger than a request", async () => {
  const t = await setUp("", {});
  const manifest = JSON.stringify({ parts: "part ".repeat(1_000_000) });
  const key = await t.client.stageManifest({ ...request, manifest });
  expect(readFileSync(join(t.bucket, key), "utf8") === manifest).toBe(true);
});

test("rows that suddenly grow in the middle of a part neither enlarge it nor go missing", async () => {
  const t = await setUp(
    `create table big (id int primary key, ws text, body text); create index on big (ws, id);
     insert into big select n, 'ours', repeat('x', case when n between 1500 and 1519 then 1048576 when n > 2500 then 9000 else 1000 end)
     from generate_series(1, 4000) n`,
    { "public.big": direct },
  );
  const parts = await t.exportAll("public.big");
  expect(ids(parts)).toEqual(Array.from({ length: 4000 }, (_, index) => index + 1));
  for (const [index, part] of parts.entries()) {
    expect([part.slice(0, -1).join("").length < 2 ** 23, part.join("").length >= 2 ** 23]).toEqual([
      true,
      index < parts.length - 1,
    ]);
  }
});
