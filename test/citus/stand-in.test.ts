// The statements that Tenure sends to Citus are plain PostgreSQL too. Here they run on a database that has only a stand-in
// for Citus's catalog, which shows that they give the right rows, though not that Citus can plan them.

import { expect, test } from "vitest";
import { eraseWorkspace, sql } from "../../sdk/index.ts";
import { both, databaseWith, direct, refusal, serve } from "../lifecycle/harness.ts";
import { queryOnce } from "../support/query-once.ts";

const schema = `
  create table teams (ws text, id int, lead int, primary key (ws, id));
  create table people (ws text, id int, team int not null, boss int, primary key (ws, id),
                       foreign key (ws, team) references teams, foreign key (ws, boss) references people);
  create table events (ws text not null, id int primary key);
  create table bills (ws text, id int, payer text, primary key (ws, id));
  insert into teams select w, n, n from ${both}, generate_series(1, 3) n;
  insert into people select ws, id, id, id % 3 + 1 from teams;
  alter table teams add foreign key (ws, lead) references people;
  insert into events select ws, row_number() over () from teams;
  insert into bills select ws, id, 'Ann' from teams`;

const standIn = `
  create table pg_dist_partition as
    select name::regclass as logicalrelid, 'h' as partmethod, 's' as repmodel, 1 as colocationid, partkey
    from (values ('teams', 'ws'), ('people', 'ws'), ('bills', 'ws'), ('events', 'id')) tables (name, partkey);
  create table pg_dist_shard as select logicalrelid, logicalrelid::oid::int8 as shardid from pg_dist_partition;
  create table pg_dist_placement as select shardid from pg_dist_shard;
  create table pg_dist_local_group as select 0 as groupid;
  create table worker as select 'worker' as nodename, 5432 as nodeport, true as success, '[]' as result;
  create function public.pg_relation_size(regclass) returns int8 return 0;
  create function column_to_column_name(regclass, text) returns text return $2;
  create function run_command_on_workers(text) returns setof worker language sql as 'select * from worker'`;

async function onStandIn() {
  const database = await databaseWith(`${schema}; ${standIn}`);
  await queryOnce(database.adminUrl, "insert into pg_extension values (4000000000, 'citus', 10, 11, false, '13.2')");
  // A shell has no rows of its own. This puts the stand-in's size before PostgreSQL's.
  await database.query(
    "alter role current_user in database " +
      new URL(database.url).pathname.slice(1) +
      " set search_path = public, pg_catalog",
  );
  const tables = {
    "public.teams": direct,
    "public.people": direct,
    "public.events": direct,
    "public.bills": { ...direct, retain: "law", anonymize: { payer: sql.fragment`'payer ' || id` } },
  };
  const own = ["pg_dist_partition", "pg_dist_shard", "pg_dist_placement", "pg_dist_local_group", "worker"];
  const config = { participants: { app: { tables } }, sharedTables: own.map((name) => `public.${name}`) };
  return { ...database, ...(await serve(database.url, config)) };
}

test("a workspace is exported only at rest, erased, and imported with its cycle", async () => {
  const t = await onStandIn();
  const look = () =>
    t.query(
      "select teams::text from teams union all select people::text from people union all select events::text from events order by 1",
    );
  const before = await look();
  await t.setStanding("active");
  await expect(t.exportWhole()).rejects.toMatchObject(refusal("workspace_in_use"));
  await t.setStanding("active", "suspended");
  await t.exportWhole({ prefix: "p", batchSize: 2 });

  await t.setStanding("deleting");
  await eraseWorkspace(t.client, "ours", { batchSize: 2 });
  expect(await look()).toEqual(before.filter(({ teams }) => teams.includes("theirs")));
  expect((await t.query("select payer from bills order by ws, id")).map(({ payer }) => payer).join()).toBe(
    "payer 1,payer 2,payer 3,Ann,Ann,Ann",
  );

  await t.setStanding("provisioning");
  await t.query(
    `create trigger touch before update on teams for each row execute function suppress_redundant_updates_trigger()`,
  );
  const restore = () => t.importFrom("p", { skip: ["public.bills"] });
  await expect(restore()).rejects.toMatchObject(refusal("insert_trigger", "touch on public.teams"));
  await t.query("drop trigger touch on teams");
  await restore();
  expect((await restore()).tables.every(({ records, present }) => present === records)).toBe(true);
  expect(await look()).toEqual(before);
});

test("a batch is undone if its shard moves while it runs, and no receipt is given while a worker is away", async () => {
  const t = await onStandIn();
  await t.query("delete from bills");
  const holder = await t.begin("lock events in share mode");
  const step = t.client.purge(t.target);
  await t.waiters();
  // The second try reads the catalog again, and is refused. That shows that there was one.
  await holder.query(
    "update pg_dist_placement set shardid = shardid; update pg_dist_partition set partmethod = 'a'; commit",
  );
  await expect(step).rejects.toMatchObject(refusal("invalid_declaration", "replicated or not hashed"));
  expect(await t.count("events")).toBe(6);

  await t.query("update pg_dist_partition set partmethod = 'h'; update worker set success = false");
  await expect(eraseWorkspace(t.client, "ours")).rejects.toMatchObject(
    refusal("worker_unavailable", "worker:5432", "unavailable"),
  );
});
