import { sql } from "slonik";
import { typed } from "../../../libs/shared/database/statements.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { describeKey, selfKeys } from "../catalog/catalog.ts";
import { allOf, anyOf, field, other, pointsAt, row, source, type Sql, unionAll } from "../catalog/table-sql.ts";
import type { Binding } from "../participants/model.ts";
import { belongs, inShard, stillBelongs } from "../participants/ownership.ts";
import {
  addressOf,
  among,
  type Batch,
  batchColumns,
  type Found,
  inBatch,
  lockNext,
  lockWhere,
  type Purging,
  rowsIn,
  type Span,
} from "./batch.ts";

/** Locks rows that no other row of the workspace points at, and fills the batch with those that only they point at. */
export async function lockLeaves(purging: Purging, binding: Binding, span: Span): Promise<Batch & Found> {
  const isAnother = sql.fragment`
    (${field(other, "tableoid")}, ${field(other, "ctid")}) <> (${field(row, "tableoid")}, ${field(row, "ctid")})`;
  const isLeaf = allOf(referrers(purging, binding, isAnother).map((exists) => sql.fragment`not ${exists}`));
  const leaves = await lockNext(purging, binding, span, isLeaf);
  if (leaves.count === 0 || leaves.count === span.limit) return leaves;
  return { ...leaves, ...(await lockClosed(purging, binding, leaves, span.limit)) };
}

/** Locks whole loops of rows, in a table that has no leaves left and no link that can be cleared. */
export async function lockLoops(purging: Purging, binding: Binding, limit: number): Promise<Batch & Found> {
  for (let seeds = limit; ; seeds = Math.ceil(seeds / 8)) {
    const start = await lockNext(purging, binding, { after: undefined, limit: seeds });
    const loops = await lockClosed(purging, binding, start, limit);
    if (loops.count > 0 || start.count === 0) return { ...loops, found: start.found, last: null };
    if (seeds === 1) break;
  }
  const keys = selfKeys(binding.table).map(describeKey).join(" and ");
  const message = `Rows point at each other along ${keys}, in a loop of more than ${limit}; raise the batch size (--batch-size, or batch_size in a call), or make the key nullable`;
  throw new TenureError("failed_precondition", "unbreakable_cycle", message);
}

/** Of `start` and what it points at, up to `limit` rows, those that no row left behind points at, even by way of others. */
async function lockClosed(purging: Purging, binding: Binding, start: Batch, limit: number): Promise<Batch> {
  const { table } = binding;
  const { id } = purging.workspace;
  const ours = stillBelongs(binding, row, id);
  const { tx } = purging;
  const reached = await tx.one(typed<Batch>`
    ${climbing(binding, id, rowsIn(start), ours)}
    select ${batchColumns(id)} from (select * from tenure_climb limit ${limit}) tenure_reached`);
  const batch = await lockWhere(purging, binding, allOf([inBatch(binding, row, reached), ours]));

  const inside = inBatch(binding, row, batch);
  const heldDirectly = sql.fragment`
    select ${addressOf(row)} from ${source(table, row)}
    where ${inside} and ${anyOf(referrers(purging, binding, sql.fragment`not ${inBatch(binding, other, batch)}`))}`;
  const free = sql.fragment`
    ${climbing(binding, id, heldDirectly, sql.fragment`(${inside}) is true`)} ${rowsIn(batch)} except select * from tenure_climb`;
  return lockWhere(purging, binding, among(binding, row, id, free));
}

/** The common table `tenure_climb`: the rows of `start`, then those they point at that meet `condition`, and so on. */
function climbing(binding: Binding, workspaceId: string, start: Sql, condition: Sql): Sql {
  const parents = selfKeys(binding.table).map(
    (key) => sql.fragment`
      select tenure_step.* from ${source(binding.table, other)}, lateral (
        select ${addressOf(row)} from ${source(binding.table, row)}
        where ${inShard(binding, row, workspaceId)} and ${pointsAt(key, other, row)} and ${condition}) tenure_step
      where ${inShard(binding, other, workspaceId)}
        and ${field(other, "ctid")} = tenure_climb.address and ${field(other, "tableoid")} = tenure_climb.relation`,
  );
  // OFFSET keeps each step a look-up by address, where a join might read the table once for every step.
  return sql.fragment`
    with recursive tenure_climb as (
      ${start} union select tenure_parent.* from tenure_climb, lateral (${unionAll(parents)} offset 0) tenure_parent)`;
}

function referrers({ workspace }: Purging, binding: Binding, condition: Sql): Sql[] {
  // In a shard, a key cannot lead out of the workspace, and a recursive query could not read the record to ask.
  const ours = (binding.table.sharding?.kind === "distributed" ? inShard : belongs)(binding, other, workspace.id);
  return selfKeys(binding.table).map(
    (key) => sql.fragment`exists (
      select from ${source(binding.table, other)}
      where ${pointsAt(key, other, row)} and ${condition} and ${ours})`,
  );
}
