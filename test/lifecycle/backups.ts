// A workspace that can be backed up, erased and restored, for the tests of each.

import { expect } from "vitest";
import { backupWorkspace, type Config, eraseWorkspace, type Participant, restoreWorkspace } from "../../sdk/index.ts";
import { schedulerMigrations } from "../../services/scheduler/tables.ts";
import { queryOnce } from "../support/query-once.ts";
import { databaseWith, serve } from "./harness.ts";

export const key = Buffer.alloc(32, 7);
const place = { bucket: "exports", prefix: "b", key };

/** With `kinds`, the database has the scheduler's tables. With `mayBeReplica`, the service runs as a role that may switch triggers off and owns no table. */
export async function safetyNet(
  schema: string,
  tables: Participant["tables"],
  { mayBeReplica = false, ...config }: Config & { mayBeReplica?: boolean } = {},
) {
  const database = await databaseWith(schema, config.kinds && [schedulerMigrations]);
  const admin = (text: string) => queryOnce<any>(database.adminUrl, text);
  const url = new URL(database.url);
  const role = `${url.pathname.slice(1)}_replica`;
  if (mayBeReplica) {
    const schemas = `public, platform${config.kinds ? ", tenure" : ""}`;
    // The whole server has one row for this grant, so test files take turns.
    await admin(`
      lock table pg_parameter_acl in share row exclusive mode;
      create role ${role} login password '${url.password}'; grant set on parameter session_replication_role to ${role};
      grant usage on schema ${schemas} to ${role}; grant all on all tables in schema ${schemas} to ${role};
      grant all on all sequences in schema ${schemas} to ${role}`);
    // A pooler knows only the tests' own user.
    Object.assign(url, { username: role, port: new URL(database.adminUrl).port });
  }
  const service = await serve(url.href, { participants: { app: { tables } }, ...config });
  await database.setStanding("active");

  /** Every row of every table of the application. */
  async function everything(): Promise<string[]> {
    const names = await admin(
      "select oid::regclass::text as name from pg_class where relkind = 'r' and relnamespace = 'public'::regnamespace",
    );
    const selects = names.map(({ name }) => `select '${name}' || r::text as row from ${name} r`);
    return (await admin(`${selects.join(" union all ")} order by 1`)).map(({ row }) => row);
  }
  const restore = (options = {}, client = service.client) => restoreWorkspace(client, "ours", { ...place, ...options });

  return {
    ...database,
    ...service,
    admin,
    role,
    everything,
    restore,
    before: await everything(),
    backUp: (options = {}) => backupWorkspace(service.client, "ours", { ...place, ...options }),
    async erase() {
      await database.setStanding("deleting");
      await eraseWorkspace(service.client, "ours");
      await database.setStanding("provisioning");
    },
    /** The refusal, which must leave every table as it was. */
    async refusalOf(load: () => Promise<unknown>) {
      const start = await everything();
      const error = await load().then(
        () => undefined,
        (thrown) => thrown,
      );
      expect(await everything()).toEqual(start);
      return error;
    },
  };
}

export function messagesOf({ loadObstacles }: { loadObstacles: { message: string }[] }) {
  return loadObstacles.map(({ message }) => message).join("\n");
}
