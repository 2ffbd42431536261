// Citus keeps a table's rows in shards, which are tables on other servers. The table in the catalog is then an empty shell.

import { setTimeout as delay } from "node:timers/promises";
import { sql } from "slonik";
import type { Queries } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import type { Catalog, Sharding, Table } from "./catalog.ts";

const longestWaitMs = 1000;

/** True in a database that has Citus. Its own catalog cannot be named in any other. */
export const hasCitus = sql.fragment`exists (select from pg_extension where extname = 'citus')`;

/** By oid: every table that Citus manages or, if they are given, those of `oids`. Only where `hasCitus`. */
export async function readShardings(db: Queries, oids?: readonly number[]): Promise<Record<number, Sharding>> {
  const wanted = oids ? sql.fragment`logicalrelid = any (${`{${oids.join()}}`}::oid[])` : sql.fragment`true`;
  const { coordinator, shardings } = await db.one(typed<{ coordinator: boolean; shardings: Record<number, Sharding> }>`
    select (select groupid = 0 from pg_dist_local_group) as coordinator,
           coalesce(json_object_agg(logicalrelid::oid::int8, json_build_object(
             'kind', case when partmethod <> 'n' then 'distributed' when repmodel = 't' then 'reference'
                          when colocationid = 0 then 'local' else 'single' end,
             'column', case when partmethod <> 'n' then column_to_column_name(logicalrelid, partkey) end,
             'group', colocationid,
             'oneStore', partmethod in ('h', 'n') and repmodel <> 't' and shards = copies,
             'leftBehind', pg_relation_size(logicalrelid) > 0
                           or exists (select from pg_inherits where inhparent = logicalrelid and pg_relation_size(inhrelid) > 0),
             'version', t.xmin || ':' || copies || ':' || placed) order by logicalrelid::oid), '{}') as shardings
    from pg_dist_partition t, lateral (
      select count(distinct shardid) as shards, count(*) as copies, coalesce(sum(p.xmin::text::int8), 0) as placed
      from pg_dist_shard s join pg_dist_placement p using (shardid) where s.logicalrelid = t.logicalrelid) stores
    where ${wanted}`);
  if (coordinator) return shardings;
  const message =
    "This is a Citus worker, which does not see the tables on the coordinator; point TENURE_DATABASE_URL at the coordinator";
  throw failedPrecondition("not_coordinator", message);
}

/**
 * Citus commits on the coordinator first, and on the workers a moment later or, after a crash, when it next recovers. This
 * waits for the transactions that are between the two, whose rows no read would see yet.
 */
export async function awaitCommits(db: Queries): Promise<void> {
  async function prepared(): Promise<Set<string>> {
    const answers = await db.any(typed<{ node: string; success: boolean; result: string }>`
      select nodename || ':' || nodeport as node, success, result
      from run_command_on_workers(${"select coalesce(json_agg(gid), '[]') from pg_prepared_xacts where database = current_database()"})`);
    const silent = answers.find(({ success }) => !success);
    if (silent === undefined) return new Set(answers.flatMap(({ result }) => JSON.parse(result) as string[]));
    throw new TenureError(
      "unavailable",
      "worker_unavailable",
      `The Citus worker ${silent.node} does not answer; call again`,
    );
  }

  for (let pending = await prepared(), waitMs = 10; pending.size > 0; waitMs *= 2) {
    if (waitMs > longestWaitMs) {
      const message = `A Citus worker has yet to finish the prepared transaction ${[...pending][0]}; call again once Citus has recovered it, which recover_prepared_transactions() does at once`;
      throw new TenureError("aborted", "commit_pending", message);
    }
    await delay(waitMs);
    pending = pending.intersection(await prepared());
  }
}

export function isReference({ sharding }: Table): boolean {
  return sharding?.kind === "reference";
}

export function isSharded({ tables }: Catalog): boolean {
  return tables.some(({ sharding }) => sharding !== undefined);
}

/** True if each of the two is whole on one server, and that is the same for both, so that one statement can lock both. */
export function areTogether(one: Table, another: Table): boolean {
  const [a, b] = [one, another].map(({ sharding }) => {
    if (sharding === undefined || sharding.kind === "local") return "coordinator";
    return sharding.kind === "single" ? sharding.group : undefined;
  });
  return a !== undefined && a === b;
}

/** For messages, after "it is". */
export function describeSharding({ sharding }: Table): string {
  if (sharding === undefined || sharding.kind === "local") return "on the Citus coordinator";
  if (sharding.kind === "reference") return "a Citus reference table";
  const how = sharding.kind === "single" ? "in a single Citus shard" : `distributed by ${sharding.column}`;
  return sharding.oneStore ? how : `${how}, in shards that are replicated or not hashed`;
}
