import { hash } from "node:crypto";
import { cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync, gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { type Config, eraseWorkspace, importWorkspace, type Participant, sql } from "../../sdk/index.ts";
import { holdsAll } from "../../services/lifecycle/import/layout.ts";
import { direct, refusal, setUp } from "./harness.ts";

/** Exports `ours` to the prefix `p`, runs `clear`, and leaves the workspace provisioning. */
async function exported(
  schema: string,
  tables: Participant["tables"],
  clear: string,
  config: Config = {},
  batchSize = 10,
) {
  const t = await setUp(schema, tables, config);
  const everything = async () => {
    const selects = Object.keys(tables).map((name) => {
      const quoted = name.replace(/^public\.([^"].*)/, '"$1"');
      return `select ${JSON.stringify(name).length} || r::text as row from ${quoted} r`;
    });
    return (await t.query(`${selects.join(" union all ")} order by 1`)).map(({ row }) => row);
  };
  const before = await everything();
  await t.exportWhole({ prefix: "p", batchSize });
  await t.query(clear);
  await t.setStanding("provisioning");
  let copies = 0;

  return {
    ...t,
    before,
    everything,
    /** The refusal, which a dry run must give too, and neither may write. */
    async refused(prefix = "p", options = {}) {
      const start = await everything();
      const [dry, real] = [{ ...options, dryRun: true }, options].map((each) =>
        t.importFrom(prefix, each).catch((error) => error),
      );
      expect((await dry).message).toBe((await real).message);
      expect(await everything()).toEqual(start);
      return real;
    },
    /** A copy of the export whose checksums are right, after `change` has had each dataset's records and the manifest. */
    forged(change: (records: Record<string, any[]>, manifest: any) => void) {
      const prefix = `forged/${++copies}`;
      cpSync(join(t.bucket, "p"), join(t.bucket, prefix), { recursive: true });
      const manifest = JSON.parse(readFileSync(join(t.bucket, prefix, "manifest.json"), "utf8"));
      const fileOf = ({ key }: any) => join(t.bucket, prefix, key.slice(2));
      const records: Record<string, any[]> = {};
      for (const { name, parts } of manifest.datasets) {
        const lines = parts.flatMap((part: any) =>
          gunzipSync(readFileSync(fileOf(part)))
            .toString()
            .trimEnd()
            .split("\n"),
        );
        records[name.replace("public.", "")] = lines.map((line: string) => JSON.parse(line));
      }
      const own = manifest.datasets.map((dataset: any) => [
        dataset,
        dataset.name.replace("public.", ""),
        dataset.parts[0]?.key,
      ]);
      change(records, manifest);
      manifest.records = 0;
      for (const [dataset, name, key] of own.filter(([, , first]: any) => first)) {
        const body = gzipSync(records[name].map((record) => `${JSON.stringify(record)}\n`).join(""));
        writeFileSync(fileOf({ key }), body);
        manifest.records += dataset.records = records[name].length;
        const part = {
          key: dataset.parts[0].key,
          records: dataset.records,
          bytes: body.length,
          sha256: hash("sha256", body),
        };
        dataset.parts = dataset.records > 0 ? [part] : [];
      }
      writeFileSync(join(t.bucket, prefix, "manifest.json"), JSON.stringify(manifest));
      return prefix;
    },
  };
}

const tangle = `
  create table teams (id int generated always as identity primary key, ws text not null, lead int not null);
  create table people (
    id serial primary key, ws text not null, team int not null references teams, name text,
    shout text generated always as (upper(name)) stored, changed timestamptz default '2020-01-01Z');
  alter table teams add foreign key (lead) references people;
  create table "Odd ""name" ("a.b" int primary key, "select" text, next int not null references "Odd ""name");
  create table replies (id int primary key, person int not null references people, parent int references replies) partition by hash (id);
  create table replies_0 partition of replies for values with (modulus 2, remainder 0);
  create table replies_1 partition of replies for values with (modulus 2, remainder 1);
  create table visits (ws text, page text);
  create table files (id int primary key, ws text, body oid);
  with t as (insert into teams (ws, lead) select case when n <= 25 then 'ours' else 'theirs' end, n from generate_series(1, 30) n)
  insert into people (ws, team, name) select case when n <= 25 then 'ours' else 'theirs' end, n, 'x''); drop table teams; --' from generate_series(1, 30) n;
  insert into "Odd ""name" select n, 'ours', least(n + 1, 45) from generate_series(1, 45) n;
  insert into replies select n, 1, nullif(n - 1, 0) from generate_series(1, 45) n;
  insert into visits select 'ours', 'same' from generate_series(1, 35);
  insert into files values (1, 'ours', lo_from_bytea(0, 'abc')), (2, 'ours', null);
  create function touch() returns trigger language plpgsql as $$ begin new.changed = now(); return new; end $$;
  create trigger touch before update on people for each row execute function touch()`;
const tangled = {
  "public.teams": direct,
  "public.people": direct,
  'public."Odd ""name"': { workspace: "select" },
  "public.replies": { through: "person" },
  "public.visits": { where: (id: string) => sql.fragment`ws = ${id}` },
};

test("cycles, chains across parts, identity and generated columns, partitions, odd names and keyless rows come back, though steps are repeated and cut off", async () => {
  const t = await exported(
    `${tangle}; drop table files`,
    tangled,
    `truncate "Odd ""name", replies, visits; with t as (delete from teams where ws = 'ours') delete from people where ws = 'ours'`,
  );
  const steps = new Map<string, number>();
  const killed = new Error("killed");
  // Each step is sent twice, as after a lost answer. After every fifth, the import is run again from the start.
  const cutOff = async (request: any) => {
    const [step, name] = [await t.client.import(request), `${request.table} ${request.part}`];
    if (steps.has(name)) return (expect(step.rows).toBe(0), step);
    steps.set(name, step.rows);
    if (steps.size % 5 === 0) throw killed;
    expect((await t.client.import(request)).rows).toBe(0);
    return step;
  };
  const run = () => importWorkspace({ ...t.client, import: cutOff }, "ours", { bucket: "exports", prefix: "p" });
  while (
    await run().then(
      () => false,
      (error) => error === killed || Promise.reject(error),
    )
  );

  expect(await t.everything()).toEqual(t.before);
  const sizesOf = (table: string) =>
    [...steps].filter(([name, rows]) => name.includes(table) && rows > 0).map(([, rows]) => rows);
  expect(sizesOf("Odd")).toEqual([45]);
  expect(sizesOf("replies")).toEqual([10, 10, 10, 10, 5]);
  expect(sizesOf("visits")).toEqual([10, 10, 10, 5]);
});

test("a large object is made anew from its bytes", async () => {
  const tables = { "public.files": { ...direct, largeObjects: { body: true } } };
  const t = await exported(
    `${tangle}; drop table teams, people, "Odd ""name", replies, visits cascade`,
    tables,
    "select lo_unlink(body) from files; truncate files",
  );
  await t.importFrom("p");
  await t.importFrom("p");
  expect(await t.query("select id, encode(lo_get(body), 'escape') as body from files order by id")).toEqual([
    { id: 1, body: "abc" },
    { id: 2, body: null },
  ]);
  const naming = t.forged((_, { datasets }) => (datasets[1].columns[2].largeObject = false));
  expect(await t.refused(naming)).toMatchObject(refusal("columns_differ", "body is a large object in only one"));
});

test("sequences end past the loaded keys, in their own steps and range, and never go back", async () => {
  const t = await exported(
    `create sequence tens increment 10 start 3; create sequence high minvalue 1000; create sequence down increment -1;
     create sequence codes;
     create table keys (
       id int generated always as identity primary key, ws text, far bigserial, ahead serial, ten int default nextval('tens'),
       ranged int default nextval('high'), falling int default nextval('down'), code text default 'K' || nextval('codes'));
     insert into keys overriding system value values (7, 'ours', 5000000000, 2, 57, 12, -9); select setval('keys_ahead_seq', 90)`,
    { "public.keys": direct },
    "truncate keys",
  );
  expect(await t.refused(t.forged(({ keys }) => (keys[0].id = 2 ** 31 - 9)))).toMatchObject(
    refusal("sequence_exhausted", "keys_id_seq"),
  );
  await t.importFrom("p", { dryRun: true });
  expect(await t.query("select is_called from keys_id_seq")).toEqual([{ is_called: false }]);
  await t.importFrom("p");
  expect(await t.query("insert into keys default values returning *")).toEqual([
    { id: 8, ws: null, far: "5000000001", ahead: 91, ten: 63, ranged: 1000, falling: -10, code: "K2" },
  ]);
});

const shop = `
  create table plans (id int primary key); insert into plans values (1);
  create table orders (id int primary key, ws text, plan int references plans, code varchar(5), total numeric(8, 2) check (total >= 0),
                       copy_of int references orders, pin text);
  alter table orders drop constraint orders_pkey cascade, add primary key (id) include (pin), add foreign key (copy_of) references orders;
  create unique index orders_code on orders (lower(code)) where total > 0;
  create table lines (id int primary key, order_id int not null references orders);
  insert into orders values (1, 'ours', 1, 'a', 1.50, null, 'x'), (2, 'ours', null, 'b', 0, 1, 'x'), (9, 'theirs', 1, 'z', 9, null, 'x');
  insert into lines values (1, 1), (9, 9)`;
const shopTables = { "public.orders": { ...direct, omit: ["pin"] }, "public.lines": { through: "order_id" } };
const emptyShop = "delete from lines where id = 1; delete from orders where ws = 'ours'";
const acceptLosses = ["public.orders.pin"];
async function openShop() {
  const t = await exported(shop, shopTables, emptyShop, { sharedTables: ["public.plans"] });
  return {
    ...t,
    importFrom: (prefix: string, options = {}) => t.importFrom(prefix, { acceptLosses, ...options }),
    refused: (prefix = "p", options = {}) => t.refused(prefix, { acceptLosses, ...options }),
  };
}

test("what the database has against an import is refused by name, before anything is written", async () => {
  const t = await openShop();
  const cases = [
    [
      "insert into orders (id, ws) values (5, 'ours')",
      "delete from orders where id = 5",
      "workspace_has_rows",
      "public.orders",
    ],
    [
      "insert into orders (id, ws) values (1, 'ours')",
      "delete from orders where id = 1",
      "workspace_has_rows",
      "public.orders",
    ],
    [
      "insert into orders (id, ws) values (2, 'theirs')",
      "delete from orders where id = 2",
      "key_taken",
      "orders_pkey of 1 row of public.orders (id=2)",
    ],
    [
      "update orders set code = 'A'",
      "update orders set code = 'B'",
      "key_taken",
      "orders_code of 1 row of public.orders (id=1)",
    ],
    [
      "alter table orders rename code to sku",
      "alter table orders rename sku to code",
      "columns_differ",
      'the column "code"',
    ],
    [
      "alter table orders alter total type numeric(8, 1)",
      "alter table orders alter total type numeric(9, 2)",
      "columns_differ",
      "total is numeric(8,2)",
    ],
    [
      "alter table orders alter pin set not null",
      "alter table orders alter pin set default ''",
      "omitted_column",
      "lacks pin",
    ],
    [
      "update orders set plan = null; delete from plans",
      "insert into plans values (1)",
      "missing_shared_row",
      /orders_plan_fkey.*id=1/,
    ],
    [
      "alter table orders add constraint dear check (total > 1)",
      "alter table orders drop constraint dear",
      "invalid_export",
      '"dear"',
    ],
    ["revoke insert on lines from app", "grant insert on lines to app", "missing_grant", 'insert on "public"."lines"'],
    ["create rule r as on insert to lines do instead nothing", "drop rule r on lines", "insert_trigger", "rule r"],
    [
      `create function mail() returns trigger language plpgsql as 'begin return new; end';
       create trigger mail after insert on lines for each row execute function mail()`,
      "alter table lines disable trigger mail",
      "insert_trigger",
      "mail on public.lines",
    ],
  ] as const;
  for (const [change, mend, reason, message] of cases) {
    await t.query(change);
    expect(await t.refused(), change).toMatchObject(refusal(reason, message));
    await t.query(mend);
  }

  await t.setStanding("active");
  await expect(t.importFrom("p")).rejects.toMatchObject(refusal("wrong_standing", "provisioning"));
  const part = { workspaceId: "ours", source: { bucket: "exports", prefix: "p" }, table: "public.orders", part: 0 };
  await expect(t.client.import(part)).rejects.toMatchObject(refusal("wrong_standing"));
  await t.setStanding("provisioning");
  await t.query("alter table lines add note text, alter id type bigint");
  expect(await t.importFrom("p")).toMatchObject({
    records: 3,
    skipped: ["platform.workspaces"],
    leftOut: [{ column: "pin" }],
  });
  expect([await t.ids("orders"), await t.ids("lines")]).toEqual([
    [1, 2, 9],
    ["1", "9"],
  ]);
});

test("an export is outside input: a damaged or forged one is refused, by the load itself too", async () => {
  const t = await openShop();
  const hostile = `x"; drop table lines; --`;
  const forgeries: [Parameters<typeof t.forged>[0], string, string | RegExp, table?: string][] = [
    [({ orders }) => (orders[1].ws = "theirs"), "other_workspace", "1 row of public.orders (id=2)", "orders"],
    [({ orders }) => (orders[1].ws = null), "other_workspace", "id=2", "orders"],
    [({ orders }) => (orders[1].copy_of = 9), "other_workspace", "orders_copy_of_fkey", "orders"],
    [({ lines }) => (lines[0].order_id = 9), "other_workspace", "lines_order_id_fkey", "lines"],
    [({ lines }) => (lines[0].order_id = 77), "missing_shared_row", "lines_order_id_fkey", "lines"],
    [({ orders }) => (orders[0].code = "too long"), "invalid_export", "value too long", "orders"],
    [({ orders }) => (orders[0].id = hostile), "invalid_export", /type integer: \.\.\.$/, "orders"],
    [({ orders }) => (orders[0] = [1] as any), "invalid_export", "does not fit", "orders"],
    [(_, { datasets }) => (datasets[1].columns[3].name = hostile), "columns_differ", JSON.stringify(hostile), "orders"],
    [(_, { datasets }) => (datasets[1].name = `public.${hostile}`), "unknown_table", hostile],
    [(_, { datasets }) => (datasets[1].name = "public.plans"), "unknown_table", "public.plans"],
    [(_, { datasets }) => (datasets[1].parts[0].key = "p/../../x"), "invalid_export", "outside the export's prefix"],
    [(_, manifest) => (manifest.workspaceId = "theirs"), "other_workspace", '"theirs", not "ours"'],
    [(_, manifest) => (manifest.manifestVersion = 2), "invalid_export", "a later Tenure"],
    [({ orders }) => (orders[0].code = " ".repeat(26 * 2 ** 20)), "part_too_large", "25 MiB", "orders"],
  ];
  const untouched = await t.everything();
  for (const [change, reason, message, table] of forgeries) {
    const prefix = t.forged(change);
    expect(await t.importFrom(prefix).catch((error) => error), String(change)).toMatchObject(refusal(reason, message));
    const source = { bucket: "exports", prefix, acceptLosses };
    const part = { workspaceId: "ours", source, table: `public.${table}`, part: 0 };
    if (table) await expect(t.client.import(part), String(change)).rejects.toMatchObject({ reason });
  }

  const file = join(t.bucket, "p/app/public.lines/part-00001.jsonl.gz");
  cpSync(file, join(t.staging, "outside"));
  writeFileSync(file, gzipSync('{"id":1,"order_id":2}\n'));
  expect(await t.refused()).toMatchObject(refusal("bad_checksum", "public.lines/part-00001.jsonl.gz does not have"));
  rmSync(file);
  expect(await t.refused()).toMatchObject(refusal("bad_checksum", "is missing"));
  symlinkSync(join(t.staging, "outside"), file);
  expect(await t.refused()).toMatchObject({ field: "prefix", message: expect.stringContaining("link") });
  expect(await t.refused("nowhere")).toMatchObject({ reason: "export_not_found" });
  expect(await t.refused("p", { skip: ["lines"] })).toMatchObject({ field: "skip" });
  expect(await t.everything()).toEqual(untouched);
  const secret = { workspaceId: "theirs", table: "public.orders", columns: ["pin"] };
  await expect(t.client.digestTable(secret)).rejects.toMatchObject({ field: "columns" });

  expect((await t.importFrom("p", { skip: ["public.lines"] })).skipped).toContain("public.lines");
  expect(await t.ids("orders")).toEqual([1, 2, 9]);
});

test("a shared row that is already there is kept, and one that only has its key is not taken for it", async () => {
  const t = await exported(
    `create table users (id int primary key, name text);
     create table prefs (id int primary key, user_id int not null references users, value text);
     create table members (ws text, user_id int references users, primary key (ws, user_id));
     insert into users values (1, 'ann'), (2, 'bob'), (3, 'cy'), (4, 'dee');
     insert into prefs values (1, 1, 'dark'), (2, 2, 'light');
     insert into members values ('ours', 1), ('ours', 2), ('ours', 3), ('theirs', 3), ('theirs', 4)`,
    {
      "public.members": direct,
      "public.users": { ownedBy: "public.members.user_id" },
      "public.prefs": { through: "user_id" },
    },
    "select",
  );
  const erase = async () => {
    await t.setStanding("deleting");
    await eraseWorkspace(t.client, "ours");
    await t.setStanding("provisioning");
  };
  // What a move watches for late writes leaves out the row that another workspace may go on changing.
  const watched = { workspaceId: "ours", table: "public.users", purpose: "move" as const };
  expect((await t.client.digestTable(watched)).rows).toBe(2);
  await erase();
  const erased = await t.everything();
  const part = (prefix: string) => ({
    workspaceId: "ours",
    source: { bucket: "exports", prefix },
    table: "public.users",
    part: 0,
  });
  const joining = t.forged(({ members }) => members.push({ ws: "ours", user_id: 4 }));
  expect(await t.refused(joining)).toMatchObject(refusal("missing_shared_row", "members_user_id_fkey"));
  await expect(t.client.import(part(joining))).rejects.toMatchObject(refusal("other_workspace"));
  const ownerless = t.forged(({ users }) => users.push({ id: 5, name: "eve" }));
  await expect(t.client.import(part(ownerless))).rejects.toMatchObject(refusal("other_workspace", "id=5"));
  expect(await t.refused(t.forged(({ prefs }) => prefs.push({ id: 3, user_id: 3 })))).toMatchObject(
    refusal("other_workspace", "id=3"),
  );

  // An erasure finds all that a first step has loaded.
  await t.client.import(part("p"));
  await erase();
  expect(await t.everything()).toEqual(erased);
  expect((await t.importFrom("p")).tables).toContainEqual({ name: "public.users", records: 3, present: 1, kept: 0 });
  expect(await t.everything()).toEqual(t.before);

  await t.query(
    "insert into members values ('theirs', 2); update users set name = 'rob' where id = 2; delete from prefs where id = 2",
  );
  await erase();
  expect(await t.refused()).toMatchObject(refusal("key_taken", /users_pkey.*id=2.*--keep-shared public.users/));
  const { tables } = await t.importFrom("p", { keepShared: ["public.users"] });
  expect(tables).toContainEqual({ name: "public.prefs", records: 2, present: 0, kept: 1 });
  expect([
    await t.query("select name from users where id = 2"),
    await t.ids("prefs"),
    await t.count("members"),
  ]).toEqual([[{ name: "rob" }], [1], 6]);
});

test("an accepted trigger fires, can tell that it is an import, and is caught if it changes a row", async () => {
  const t = await exported(
    `create table notes (id int primary key, ws text, a int, b int); insert into notes values (1, 'ours', 1, 1), (2, 'ours', 2, 2);
     create function swap() returns trigger language plpgsql as 'begin new.a = 3 - new.a; return new; end';
     create trigger swap before insert on notes for each row execute function swap()`,
    { "public.notes": { ...direct, acceptTriggers: ["swap"] } },
    "truncate notes",
  );
  await expect(t.importFrom("p")).rejects.toMatchObject(refusal("import_differs", "public.notes"));
  expect(await t.count("notes")).toBe(0);
  await t.query(`
    create or replace trigger swap before insert on notes for each row
      when (current_setting('tenure.importing', true) is distinct from 'on') execute function swap()`);
  await t.importFrom("p");
  expect(await t.everything()).toEqual(t.before);
});

test.each([
  ["bigint", "integer", true],
  ["integer", "numeric", true],
  ["integer", "numeric(4,1)", false],
  ["text", "character varying(9)", true],
  ["character(4)", "text", false],
  ["numeric(12,3)", "numeric(8,2)", true],
  ["numeric(12,1)", "numeric(8,2)", false],
  ["numeric(12,2)", "numeric", false],
  ["mood", "app.mood", true],
  ["timestamp without time zone", "timestamp with time zone", false],
  ["real", "double precision", false],
  ["bigint[]", "bigint", false],
])("a column of %s takes an export's %s: %s", (type, from, expected) => {
  expect(holdsAll(type, from)).toBe(expected);
});
