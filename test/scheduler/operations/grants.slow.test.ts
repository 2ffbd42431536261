import { readFile } from "node:fs/promises";
import { inspect } from "node:util";
import pg from "pg";
import { describe, expect, test } from "vitest";
import { migrate, openDatabase } from "../../../sdk/index.ts";
import { afterFile } from "../../support/cleanup.ts";
import { createTestDatabase } from "../../support/database.ts";
import { testNats } from "../../support/nats.ts";
import { queryOnce } from "../../support/query-once.ts";
import { until } from "../../support/wait.ts";
import { prepareDeployment } from "../support/deployment.ts";
import { hostTables } from "../../modules/support/host.ts";
import { exerciseModules, withModules } from "./support/exercise-modules.ts";
import { config, exercises, type Stage } from "./support/exercise-roles.ts";
import { SentStatements } from "./support/sent-statements.ts";

const deployment = await prepareDeployment(config);
const { database, log, logs } = deployment;
const admin = await openDatabase({ url: database.adminUrl });
afterFile("clients", () => admin.close());
const superuser = new pg.Client(database.adminUrl);
await superuser.connect();
afterFile("clients", () => superuser.end());
const runSql = async <Row>(text: string, values?: unknown[]) => (await superuser.query(text, values)).rows as Row[];
const sent = new SentStatements();
const readDeployFile = (name: string) => readFile(new URL(`../../../deploy/${name}`, import.meta.url), "utf8");

function urlOf(role: string): string {
  const url = new URL(database.adminUrl);
  url.username = role === "tenure_library" ? "application" : role;
  return url.href;
}

await runSql("drop schema tenure, tenure_migrations cascade");
await runSql(await readDeployFile("roles.sql"));
await runSql("create role application login in role tenure_library");
await runSql("create role module_worker login in role tenure_worker, tenure_library");
for (const role of [...Object.keys(exercises), "module_worker"]) {
  const { username, password } = new URL(urlOf(role));
  await runSql(`alter role ${username} password '${password}'`);
}
// `migrate` applies the grants, which have to run without the modules, and again once they have been added.
for (const migrated of [config, withModules]) {
  await migrate(migrated, { env: { TENURE_DATABASE_URL: urlOf("tenure_migrator") } });
}
await admin.pool.query(hostTables);
await runSql(`
  grant usage on schema shop to tenure_scheduler, tenure_worker;
  grant select, insert on all tables in schema shop to tenure_scheduler, tenure_worker;
  grant usage on all sequences in schema shop to tenure_scheduler, tenure_worker`);

const denied = /permission denied|may not|privilege|grant is missing/i;

/** Fails if a call fails, or if a background duty logs a denial. */
async function exercise(role: string, work: (stage: Stage) => Promise<void>): Promise<void> {
  await runSql(`
    truncate tenure.schedules, tenure.open_runs, tenure.runs, tenure.schedule_changes, tenure.limits,
             tenure.kinds, tenure.operator_actions, tenure.moves, tenure.imports, tenure.copied_rows,
             tenure.earlier_payloads, tenure.deleted_schedules, tenure.steps, tenure.replicas, tenure.declarations,
             accounting.tender_methods, accounting.closed_periods, queries.reports, queries.files, queries.sweeps cascade;
    update platform.workspaces set standing = 'active', status = 'enabled'`);
  logs.length = 0;
  const env = { ...deployment.env, TENURE_NATS_PREFIX: testNats().prefix, TENURE_WORKER_DRAIN_SECONDS: "0" };
  const as = (name: string) => ({ log, env: { ...env, TENURE_DATABASE_URL: urlOf(name) } });
  function failIfDenied(): void {
    const line = logs.map((entry) => JSON.stringify(entry)).find((text) => denied.test(text));
    if (line !== undefined) throw new Error(line);
  }
  await work({
    ...deployment,
    admin,
    as,
    asRole: as(role),
    asAdmin: { log, env: { ...env, TENURE_DATABASE_URL: database.adminUrl } },
    untilRow: (rows) =>
      until(async () => {
        failIfDenied();
        return (await runSql(`select from ${rows}`)).length;
      }, rows),
  }).finally(failIfDenied);
}

/** What the catalog says that a role was given, each as GRANT and REVOKE spell it. */
async function privilegesOf(role: string): Promise<string[]> {
  const rows = await runSql<{ privilege: string }>(
    `select concat_ws(' ', privilege_type, columns, 'on', object) as privilege
     from (
       select datacl, null, 'database ' || datname from pg_database
       union all select nspacl, null, 'schema ' || nspname from pg_namespace where nspowner <> $1::regrole
       union all select relacl, null, oid::regclass::text from pg_class where relowner <> $1::regrole
       union all select attacl, '(' || attname || ')', attrelid::regclass::text from pg_attribute
       union all select proacl, null, 'function ' || oid::regprocedure from pg_proc where proowner <> $1::regrole
     ) granted (acl, columns, object), aclexplode(acl)
     where grantee = $1::regrole`,
    [role],
  );
  return rows.map(({ privilege }) => privilege).filter((privilege) => !privilege.includes("shop"));
}

const isModules = (privilege: string) => /\b(accounting|queries)\b/.test(privilege);

test("another database of the server gives the roles nothing", async () => {
  await using other = await createTestDatabase();
  await migrate(config, { env: { TENURE_DATABASE_URL: other.url } });
  const mayRead = "select has_table_privilege('tenure_scheduler', 'tenure.schedules', 'select') as may";
  expect([await queryOnce(other.url, mayRead), await runSql(mayRead)]).toEqual([[{ may: false }], [{ may: true }]]);
});

test("the modules work with each process in its own role", () =>
  sent.record(() => exercise("tenure_scheduler", exerciseModules)));

for (const [role, work] of Object.entries(exercises)) {
  const privileges = await privilegesOf(role);

  describe(role, () => {
    test("can do all of its work, with no power beyond its grants", async () => {
      await sent.record(() => exercise(role, work));
      const powers = await runSql(
        `select rolsuper or rolcreaterole or rolcreatedb or rolreplication or rolbypassrls
                  or oid in (select member from pg_auth_members) as any
         from pg_roles where rolname = $1`,
        [role],
      );
      expect(powers).toEqual([{ any: false }]);
    });

    test.each(privileges)("cannot without %s", async (privilege) => {
      const revoke = `revoke ${privilege} from ${role}`;
      let failure: unknown = await sent.findRefusal(superuser, revoke, privilege.split(/[ .]/).at(-1)!);
      // What a function or a trigger needs shows only when it runs.
      if (failure === undefined) {
        await runSql(revoke);
        failure = await exercise(role, isModules(privilege) ? exerciseModules : work).catch((error) => error);
        await runSql(`grant ${privilege} to ${role}`);
      }
      expect(inspect(failure)).toMatch(denied);
    });
  });
}
