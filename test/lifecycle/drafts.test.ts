import { expect, test } from "vitest";
import { checkConfig, eraseWorkspace } from "../../sdk/index.ts";
import { databaseWith, direct, drafted, refusal, serve } from "./harness.ts";

/** A database with no record, and what `init` makes of it. */
async function draftOf(schema: string, options = {}) {
  const database = await databaseWith(`drop schema platform cascade; ${schema}`);
  return { ...database, ...(await drafted(database.url, options)) };
}

const orgs = "create table orgs (id int primary key); insert into orgs values (1), (2);";
const rooms = "create table rooms (id int primary key, org_id int not null references orgs);";

test.each(["guest_org int", "guest_org_id text", '"hostOrgId" int', "tenant_id uuid", "invited_orgs int[]"])(
  "a route is left undecided where %s may name another workspace",
  async (column) => {
    const t = await draftOf(`${orgs} ${rooms} create table bookings (room int not null references rooms, ${column})`);
    expect(t.undecided).toEqual([
      { table: "public.bookings", why: expect.stringContaining("may name another workspace") },
    ]);
  },
);

test.each(["set null", "set default"])("a workspace column that is ON DELETE %s is left undecided", async (action) => {
  const t = await draftOf(`${orgs} ${rooms} create table sales_notes (org_id int references orgs on delete ${action})`);
  expect(t.undecided).toEqual([{ table: "public.sales_notes", why: expect.stringContaining("meant to outlive") }]);
  const { client } = await serve(t.url, t.config);
  await expect(eraseWorkspace(client, "1", { dryRun: true })).rejects.toMatchObject(
    refusal("unclaimed_tables", "sales_notes"),
  );
});

test("every route is listed for review, with its doubts", async () => {
  const t = await draftOf(`${orgs} ${rooms}
    create table beds (room int not null references rooms, org_name text, organic bool);
    create table transfers (org_id int, to_org int)`);
  expect(Object.fromEntries(t.guesses.map(({ table, guess }) => [table, guess]))).toEqual({
    "public.orgs": "it is the table of workspaces, by id",
    "public.rooms": "org_id says whose a row is",
    "public.beds": expect.stringContaining("room -> public.rooms"),
    "public.transfers": expect.stringMatching(/no foreign key confirms.*null.*to_org may name a second workspace/),
  });
});

test("a table of workspaces that has the column is the root if the column repeats its id, or if it is named", async () => {
  const schema = (second: string) => `
    create table orgs (id int primary key, org_id int); insert into orgs values (1, 1), (2, ${second}); ${rooms}`;
  const expected = { "public.orgs": { workspace: "id" }, "public.rooms": { workspace: "org_id" } };
  const copy = await draftOf(schema("2"));
  expect([copy.tables, (await checkConfig(copy.config, { databaseUrl: copy.url })).ok]).toEqual([expected, true]);
  const doubted = await draftOf(schema("1"));
  expect([doubted.tables, doubted.undecided[0]?.why]).toEqual([
    {},
    expect.stringContaining("--workspace-table public.orgs"),
  ]);
  expect((await draftOf(schema("1"), { workspaceTable: "public.orgs" })).tables).toEqual(expected);
});

test("a key that every partition has is one route, and one that only some have is none", async () => {
  const stays = (second: string) => `${orgs} ${rooms} insert into rooms values (1, 1), (2, 2);
    create table stays (room int not null, year int) partition by list (year);
    create table stays_a partition of stays (foreign key (room) references rooms) for values in (1);
    create table stays_b partition of stays ${second} default;
    insert into stays values (1, 1), (1, 2), (2, 2); `;
  const t = await draftOf(stays("(foreign key (room) references rooms)"));
  expect(t.tables["public.stays"]).toEqual({ through: "room" });
  await t.query("update platform.workspaces set standing = 'deleting'");
  await eraseWorkspace((await serve(t.url, t.config)).client, "1");
  expect(await t.query("select room from stays")).toEqual([{ room: 2 }]);
  expect((await draftOf(stays(""))).undecided[0]?.why).toContain("only some partitions");
});

test("of the table that stays as the record, only the customer's own columns are drafted for export", async () => {
  const t = await draftOf(`
    create table orgs (id int primary key, standing text, legal_name text, "webhookSecret" text, sales_rep_name text);
    insert into orgs values (1, 'active', 'Ash & Co', 'a'), (2, 'active', 'Birch', 'b'); ${rooms}`);
  expect(t.keptOutOfExport).toEqual(["public.orgs.webhookSecret", "public.orgs.sales_rep_name"]);
  const { records } = await (await serve(t.url, t.config)).exportWhole({}, "1");
  expect([records["platform.workspaces"], records["public.orgs"]]).toEqual([
    [{ id: 1, standing: "active", status: "enabled", time_zone: "UTC" }],
    [{ id: 1, legal_name: "Ash & Co" }],
  ]);
  const bare = await serve(t.url, { participants: t.config.participants });
  expect((await bare.exportWhole({}, "1")).records).not.toHaveProperty(["public.orgs"]);
});

test("a wildcard covers no table that may hold a workspace's rows, though its name does", async () => {
  const { url } = await databaseWith(`
    create table notes (id int primary key, ws text); create schema ref;
    create table ref.countries (id int primary key); create table ref.cities (country int references ref.countries);
    create table ref.rates (id int primary key, ws text); create table ref.rate_steps (rate int references ref.rates);
    create table ref.pins (note int references notes); create table ref.plans (owner text references platform.workspaces)`);
  const check = (...named: string[]) =>
    checkConfig(
      { participants: { app: { tables: { "public.notes": direct } } }, sharedTables: ["ref.*", ...named] },
      { databaseUrl: url },
    );
  expect(await check()).toMatchObject({
    ok: false,
    unclaimedTables: ["ref.pins", "ref.plans", "ref.rate_steps", "ref.rates"],
    advice: expect.arrayContaining([expect.stringContaining("No wildcard covers ref.rates")]),
  });
  expect((await check("ref.pins", "ref.plans", "ref.rates")).ok).toBe(true);
});

test("check fails when it examined nothing", async () => {
  const { url } = await databaseWith("create table notes (ws text)");
  expect(await checkConfig({ sharedTables: ["public.*"] }, { databaseUrl: url })).toMatchObject({
    ok: false,
    problems: [expect.stringContaining("nothing was examined")],
  });
});
