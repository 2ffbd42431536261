import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../cli/dev/servers/postgres.ts";
import { checkConfig, eraseWorkspace } from "../../sdk/index.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { queryOnce } from "../support/query-once.ts";
import { direct, refusal, serve, setUp } from "./harness.ts";

test("5,000 partitions are checked, exported and erased on a server with default settings", async () => {
  const postgres = await startPostgres({
    directory: join(temporaryDirectory(), "postgres"),
    settings: { fsync: "off" },
  });
  onTestFinished(() => postgres.stop());
  const query = (text: string) => queryOnce(postgres.url, text);
  await query(`
    create schema platform; create table platform.workspaces (id text primary key, standing text, status text, time_zone text);
    insert into platform.workspaces values ('ours', 'deleting'), ('theirs', 'active');
    create table devices (id int primary key, ws text); insert into devices values (1, 'theirs');
    create table events (day int, id int, ws text, device int references devices, primary key (day, id)) partition by range (day);
    create index on events (ws, day, id); create index on events (device)`);
  for (let first = 0; first < 5000; first += 250) {
    await query(`do $$ begin for day in ${first}..${first + 249} loop
      execute format('create table events_%1$s partition of events for values from (%1$s) to (%2$s)', day, day + 1);
      execute format($q$insert into events_%1$s values (%1$s, 1, 'theirs'), (%1$s, 2, %2$L)$q$, day, case when day % 10 = 3 then 'ours' else 'theirs' end);
    end loop; end $$`);
  }
  await expect(query("select count(*) from events")).rejects.toThrow("out of shared memory");

  const config = { participants: { app: { tables: { "public.events": direct, "public.devices": direct } } } };
  expect((await checkConfig(config, { databaseUrl: postgres.url })).problems).toEqual([]);
  const t = await serve(postgres.url, config);
  const { records } = await t.exportWhole({ batchSize: 300 });
  expect(records["public.events"]?.map(({ day }) => day)).toEqual(
    Array.from({ length: 500 }, (_, index) => index * 10 + 3),
  );

  // PostgreSQL itself could not delete this row, as it would look for it in every partition.
  await query("insert into devices values (2, 'ours')");
  await expect(eraseWorkspace(t.client, "ours")).rejects.toMatchObject(
    refusal("too_many_locks", "max_locks_per_transaction"),
  );
  await query("update devices set ws = 'theirs'");
  expect(await eraseWorkspace(t.client, "ours")).toMatchObject({ deletedRows: 500, after: { totalRows: 0 } });
  expect((await t.client.inventory({ ...t.target, workspaceId: "theirs" })).totalRows).toBe(9502);
}, 900_000);

// A plan that reads one of these tables for each row of another would have billions of steps.
test("chains and cycles of 100,000 rows are imported into tables whose statistics know only another workspace", async () => {
  const fill = (workspace: string, first: number, last: number) => `
    insert into users select generate_series(${first}, ${last});
    insert into orders select n, '${workspace}', n from generate_series(${first}, ${last}) n;
    insert into lines select md5(n::text)::uuid, n from generate_series(${first}, ${last}) n;
    insert into comments select n, '${workspace}', nullif(n - 1, ${first - 1}), least(n + 1, ${last}) from generate_series(${first}, ${last}) n`;
  const t = await setUp(
    `create table users (id int primary key); create table orders (id int primary key, ws text, buyer int);
     create table lines (id uuid primary key, order_id int); create table comments (id int primary key, ws text, before int, after int);
     ${fill("ours", 1, 100_000)};
     create index on orders (ws); create index on orders (buyer); create index on lines (order_id); create index on comments (ws, id);
     alter table orders add foreign key (buyer) references users; alter table lines add foreign key (order_id) references orders;
     alter table comments add foreign key (before) references comments, add foreign key (after) references comments; analyze`,
    {
      "public.users": { ownedBy: "public.orders.buyer" },
      "public.orders": direct,
      "public.lines": { through: "order_id" },
      "public.comments": direct,
    },
  );
  await t.exportWhole({ prefix: "p" });
  await t.query(`truncate users, orders, lines, comments; ${fill("theirs", 200_001, 210_000)}; analyze`);
  await t.setStanding("provisioning");
  await t.importFrom("p");
  expect(await Promise.all(["users", "orders", "lines", "comments"].map(t.count))).toEqual(Array(4).fill(110_000));
}, 900_000);
