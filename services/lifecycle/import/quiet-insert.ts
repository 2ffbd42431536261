// Inserting with the application's triggers off. PostgreSQL's own are then off too, so this does what they would have:
// it locks the rows that are pointed at, and checks foreign keys and deferrable constraints.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { undone } from "../../../libs/shared/database/transactions.ts";
import type { ForeignKey } from "../catalog/catalog.ts";
import { other, pointsAt, row, source } from "../catalog/table-sql.ts";
import { belongs } from "../participants/ownership.ts";
import { type Obstacle, runSearches, type Search } from "../preflight/obstacles.ts";
import { admitsOrphans, needsLock, type Setting } from "./approach.ts";
import { collisionSearch } from "./collisions.ts";
import { breaksKey, explainMissing } from "./row-checks.ts";
import { isKnown, type Scratch } from "./scratch.ts";

/** `write` puts the scratch rows in the real tables. Roll back if there is any obstacle. */
export async function writeQuietly(
  tx: Transaction,
  setting: Setting,
  scratches: readonly Scratch[],
  write: () => Promise<number>,
): Promise<{ rows: number; obstacles: Obstacle[] }> {
  await tx.query(sql.unsafe`set local session_replication_role = replica`);
  const rows = await write();
  await tx.query(sql.unsafe`set local session_replication_role to default`);

  const obstacles: Obstacle[] = [];
  for (const scratch of scratches) {
    const { table } = scratch.load.binding;
    for (const key of table.outgoing.filter(({ weakness }) => weakness === null)) {
      const search = orphanSearch(setting, scratch, key);
      // One at a time, since many searches are run under a savepoint whose end would let the locks go.
      const found = await runSearches(tx, setting.model, [search]);
      if (!admitsOrphans(setting, scratch, key)) obstacles.push(...found);
    }
    const deferrable = scratch.facts.uniqueIndexes.filter(({ isDeferrable }) => isDeferrable);
    if (deferrable.length === 0) continue;
    // A rival row that went in first and is not yet committed cannot be seen, so this waits for the table's writers. One
    // that goes in later waits for this transaction.
    await undone(tx, () => tx.query(sql.unsafe`lock table ${sql.identifier(table.path)} in share mode`));
    const searches = deferrable.map((index) => collisionSearch(setting, scratch, index, "inserted"));
    obstacles.push(...(await runSearches(tx, setting.model, searches)));
  }
  return { rows, obstacles };
}

/** It locks each row that it finds pointed at, as PostgreSQL's check does, so that none goes before the commit. */
function orphanSearch({ model, workspaceId }: Setting, scratch: Scratch, key: ForeignKey): Search {
  const { binding } = scratch.load;
  const lock = needsLock(model, scratch.load, key) ? sql.fragment`for key share` : sql.fragment``;
  const isThere = sql.fragment`exists (select from ${source(key.to.table, row)} where ${pointsAt(key, other, row)} ${lock})`;
  const isInScratch =
    key.from.partition === null &&
    isKnown(scratch, key.from.columns) &&
    key.from.columns.every(({ filledBy }) => filledBy !== "generated");
  const table = isInScratch ? scratch.table : binding.table;
  const inPartition =
    key.from.partition === null
      ? sql.fragment`true`
      : sql.fragment`tableoid in (select relid::oid from pg_partition_tree(${key.from.partition}::oid))`;
  const loaded = isInScratch
    ? sql.fragment`true`
    : sql.fragment`${belongs(binding, other, workspaceId, { scope: "reached" })} and ${inPartition}`;
  return {
    reason: "missing_shared_row",
    table,
    over: { table: scratch.table },
    // CASE keeps the lock from the parents of rows that are not being loaded.
    rows: () =>
      sql.fragment`from ${source(table, other)} where ${loaded} and case when ${loaded} then ${breaksKey(key, isThere)} end`,
    explain: (found) => explainMissing(key, found),
  };
}
