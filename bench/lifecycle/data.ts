import { openConnection } from "../../libs/shared/database/connection.ts";
import { migrate } from "../../sdk/index.ts";

export const workspaceRows = 1_000_000;
export const hugeRows = 500;

const record = `
  create schema platform;
  create table platform.workspaces (id int primary key, standing text, status text default 'enabled', time_zone text);
  insert into platform.workspaces (id, standing) values (1, 'deleting'), (2, 'active'), (3, 'deleting'), (4, 'active');`;

const tables = `
  create table events (
    id bigint not null, org_id int not null, created_at timestamptz not null, actor uuid not null,
    amount numeric(12, 2) not null, note text not null, details jsonb not null);
  create table documents (id int primary key, org_id int not null, body text not null)`;
const indexes = "alter table events add primary key (id); create index on events (org_id, id)";

/** Workspace 1 has every second row of `events`, about 200 bytes each. Workspace 3 has the 1 MB rows, and 4 one of 100 MB. */
const schema = `${record} ${tables};
  insert into events
  select n, 1 + n % 2, '2026-01-01Z'::timestamptz + n * interval '1.234567 s', md5((n % 5000)::text)::uuid, n % 99991 / 100.0,
         'Invoice ' || n || ' was sent to customer ' || n % 7919 || ' by the nightly job',
         jsonb_build_object('ref', md5(n::text), 'attempt', n % 3)
  from generate_series(1, ${2 * workspaceRows}) n;
  ${indexes};
  insert into documents
  select n, 3, body from generate_series(1, ${hugeRows}) n,
    (select string_agg(encode(sha256(int4send(k)), 'hex'), '') as body from generate_series(1, 16384) k) one_megabyte;
  insert into documents values (0, 4, repeat('x', 100000000))`;

export async function execute(url: string, ...statements: string[]): Promise<number> {
  const client = await openConnection(url);
  try {
    let rows = 0;
    for (const statement of statements) rows = (await client.query(statement)).rowCount ?? 0;
    return rows;
  } finally {
    await client.end();
  }
}

/** Fills a template. Returns a function that makes a fresh, cached copy of it and gives an ordinary role's URL. */
export async function seed(adminUrl: string): Promise<() => Promise<string>> {
  const owner = Object.assign(new URL(adminUrl), { username: "app" });
  await execute(adminUrl, `create role app login password '${owner.password}'`, "create database seed owner app");
  await execute(new URL("seed", owner).href, schema, "vacuum (freeze, analyze) events, documents, platform.workspaces");
  return async () => {
    const copy = "create database trial template seed owner app strategy file_copy";
    await execute(adminUrl, "drop database if exists trial with (force)", copy);
    const url = new URL("trial", owner).href;
    await execute(url, "select max(note) from events");
    return url;
  };
}

export const movedSchedules = 100_000;

/** Makes workspace 1 ready to leave, and workspace 5 too, which has only schedules. Returns the URL of an empty target. */
export async function prepareMove(adminUrl: string, sourceUrl: string): Promise<string> {
  await execute(adminUrl, "create database target owner app");
  const targetUrl = new URL("target", sourceUrl).href;
  await execute(
    targetUrl,
    `${record} ${tables}; ${indexes}`,
    "insert into platform.workspaces (id) values (5); update platform.workspaces set standing = 'provisioning'",
  );
  for (const url of [sourceUrl, targetUrl]) await migrate({}, { env: { TENURE_DATABASE_URL: url } });
  await execute(
    sourceUrl,
    "insert into platform.workspaces (id) values (5); update platform.workspaces set standing = 'active', status = 'suspended'",
    `insert into tenure.schedules (workspace_id, id, kind, display_name, record_id, owner, payload, rrule, start, time_zone,
                                   missed_runs, overlap, jitter_seconds, state, next_at, next_local_time, due_at, claim_at, zone_data)
     select '5', n, 'job', '', '', '', '{}', 'FREQ=DAILY', '2040-01-01T00:00:00', 'UTC', 'all', 'wait', 0, 'enabled',
            next, '2040-01-01T00:00:00', next, next, ''
     from generate_series(1, ${movedSchedules}) n, cast('2040-01-01Z' as timestamptz) next`,
    "analyze tenure.schedules",
  );
  return targetUrl;
}

/** A new database of small tables, in families of ten that point at their first. Workspace 1 has five rows in each. */
export async function seedTables(adminUrl: string, count: number): Promise<string> {
  await execute(adminUrl, "drop database if exists many with (force)", "create database many owner app");
  const url = new URL("many", Object.assign(new URL(adminUrl), { username: "app" })).href;
  const statements = Array.from(
    { length: count },
    (_, n) => `
    create table t${n} (id int primary key, org_id int not null, note text ${n % 10 > 0 ? `, parent int references t${n - (n % 10)}` : ""});
    create index on t${n} (org_id, id);
    insert into t${n} select n, 1 + n % 2, 'a note' ${n % 10 > 0 ? ", n" : ""} from generate_series(1, 10) n`,
  );
  await execute(url, record, ...statements);
  await execute(new URL("many", adminUrl).href, "analyze");
  return url;
}
