import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { undone } from "../../../libs/shared/database/transactions.ts";
import { areTogether, isSharded } from "../catalog/sharding.ts";
import { row, type Scan, source } from "../catalog/table-sql.ts";
import { piecesOf } from "../catalog/tally.ts";
import { type Binding, isAnonymized, isPurged, type Model } from "../participants/model.ts";
import { belongs } from "../participants/ownership.ts";
import { explainApart } from "../participants/sharding-faults.ts";

/**
 * Asks the planner which tables a `where` reads, views included, and names each that an erasure would change too
 * soon: its own, or one that `dependsOn` leaves out. It also names one that Citus keeps elsewhere. What a
 * function reads stays unseen.
 */
export async function unlistedReads(
  db: Transaction,
  model: Model,
  binding: Binding,
  workspaceId: string,
): Promise<string[]> {
  const plan = await undone(db, () =>
    db.oneFirst(typed<{ plan: unknown }>`
    explain (verbose, format json) select from ${source(piecesOf(binding)[0] as Scan, row)} where ${belongs(binding, row, workspaceId)}`),
  );
  // Citus's plan names a table's shard, whose name ends in its number.
  const ofShard = isSharded(model.catalog)
    ? sql.fragment`(select logicalrelid from pg_dist_shard
                    where shardid::text = substring(scan ->> 'Relation Name' from '_([0-9]+)$')
                      and parse_ident(shard_name(logicalrelid, shardid))
                          in (array[scan ->> 'Schema', scan ->> 'Relation Name'], array[scan ->> 'Relation Name']))`
    : sql.fragment`null`;
  const read = await db.anyFirst(typed<{ oid: number }>`
    select distinct coalesce(pg_partition_root(relation), relation)::oid
    from jsonb_path_query(${JSON.stringify(plan)}::jsonb, 'strict $.** ? (exists (@."Relation Name"))') as scan,
         coalesce(${ofShard}, to_regclass(format('%I.%I', scan ->> 'Schema', scan ->> 'Relation Name'))) as relation
    where scan ->> 'Alias' !~ ${`^${row}(_[0-9]+)?$`}`);
  const apart = read
    .flatMap((oid) => model.catalog.byOid.get(oid) ?? [])
    .find((each) => !areTogether(binding.table, each));
  if (apart) return [`${binding.participant}: ${binding.table.name}: ${explainApart(binding.table, "where", apart)}`];
  return [...model.bindings.values()]
    .filter((each) => (isPurged(each) || (isAnonymized(each) && each !== binding)) && read.includes(each.table.oid))
    .filter((each) => each === binding || !binding.dependsOn.includes(each.table))
    .map((each) =>
      each === binding
        ? "its where reads other rows of its own table, which an earlier batch may have deleted; find each row by its own columns or by another table"
        : `its where reads ${each.table.name}; add that to dependsOn`,
    )
    .map((fault) => `${binding.participant}: ${binding.table.name}: ${fault}`);
}
