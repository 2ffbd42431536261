// The two stages that update rows instead of deleting them. Each reads back what it wrote.

import { sql } from "slonik";
import { sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import { describeKey } from "../catalog/catalog.ts";
import { allOf, always, anyOf, field, list, row, source, type Sql } from "../catalog/table-sql.ts";
import { anyRow, countOf, type Question, tally } from "../catalog/tally.ts";
import { type Binding, dependentsOf, hasPagingIndex, isPurged, type Link, pagingIndex } from "../participants/model.ts";
import { belongs } from "../participants/ownership.ts";
import { isInFunction } from "../steps/database-refusal.ts";
import { type Batch, type Found, inBatch, lockNext, noteWritten, type Purging, type Span } from "./batch.ts";

/** Sets a link to null in the workspace's next rows, and confirms that they are still the workspace's. */
export async function unlinkNext(
  purging: Purging,
  binding: Binding,
  { key, columns }: Link,
  span: Span,
): Promise<Found & { unlinked: number }> {
  const linked = allOf(key.from.columns.map((column) => sql.fragment`${field(row, column)} is distinct from null`));
  const batch = await lockNext(purging, binding, span, linked);
  if (batch.count === 0) return { ...batch, unlinked: 0 };

  const dependents = dependentsOf(purging.model.bindings, [binding.table]);
  const counts = dependents.map((each) => countOf(each, belongs(each, row, purging.workspace.id)));
  const before = await tally(purging.tx, counts);
  const cleared = await overwrite(purging, binding, batch, new Map(columns.map((column) => [column, null])), linked);
  const after = await tally(purging.tx, counts);
  const lost = dependents.find((_, at) => (after[at] as number) < (before[at] as number));
  if (!lost && cleared) return { ...batch, unlinked: batch.count };
  const why = lost
    ? `with the link set to null, the where of ${lost.table.name} no longer finds its rows; find them without it`
    : "set to null, the link came back or the row left its workspace; check the table's triggers and its where";
  const message = `The cycle through ${describeKey(key)} could not be broken: ${why}`;
  throw new TenureError("failed_precondition", "unbreakable_cycle", message);
}

// These types round or pad a value to fit the column, which changes its text. Others are compared as text, since not
// all have an equality, and some have one that takes different values for the same.
const comparedByValue = /^(numeric|bpchar|timestamp|timestamptz|time|timetz|interval)$/;

/** True for a row, called `row`, in which a column does not yet hold what `anonymize` gives it. */
export function needsAnonymizing({ anonymous }: Binding): Sql {
  return anyOf(
    [...anonymous].map(([column, value]) => {
      const held = field(row, column);
      return value === null || comparedByValue.test(column.type)
        ? sql.fragment`${held} is distinct from ${value ?? sql.fragment`null`}`
        : sql.fragment`${held}::text collate "C" is distinct from (${value})::text collate "C"`;
    }),
  );
}

/** True for the rows that an erasure has yet to delete or, in a retained table, to anonymise. */
export function awaitsErasure(binding: Binding, workspaceId: string): Sql {
  return allOf([belongs(binding, row, workspaceId), isPurged(binding) ? always : needsAnonymizing(binding)]);
}

/** Overwrites the declared columns in a locked batch, and confirms that they hold the new values. */
export async function anonymizeBatch(
  purging: Purging,
  binding: Binding,
  batch: Batch & Found,
): Promise<Found & { anonymized: number }> {
  const settled = await overwrite(purging, binding, batch, binding.anonymous, needsAnonymizing(binding));
  if (settled) return { ...batch, anonymized: batch.count };
  throw unsettled(binding);
}

/**
 * Sets columns of a locked batch. True if every row is then still the workspace's, and no longer `pending`. Citus allows
 * only immutable functions of a row in RETURNING and directly in SET, so there the rows are judged afterwards, and each
 * value is a subquery.
 */
async function overwrite(
  purging: Purging,
  binding: Binding,
  batch: Batch,
  values: Binding["anonymous"],
  pending: Sql,
): Promise<boolean> {
  const settings = [...values].map(([{ name }, value]) => {
    const given = value && binding.table.sharding ? sql.fragment`(select ${value})` : value;
    return sql.fragment`${sql.identifier([name])} = ${given ?? sql.fragment`null`}`;
  });
  const changed = sql.identifier([row]);
  const isSettled = sql.fragment`(not ${pending} and ${belongs(binding, row, purging.workspace.id)})`;
  const [returned, test] = binding.table.sharding
    ? [sql.fragment`${changed}.*`, isSettled]
    : [sql.fragment`${isSettled} as settled`, sql.fragment`settled`];
  const { written, settled } = await purging.tx.one(typed<{ written: number; settled: number }>`
    with tenure_changed as (
      update ${source(binding, row)} set ${list(settings)} where ${inBatch(binding, row, batch)} returning ${returned})
    select count(*)::int as written, count(*) filter (where ${test})::int as settled from tenure_changed ${changed}`);
  noteWritten(purging, binding.table, written);
  return settled === batch.count;
}

export function unsettled({ table }: Binding): TenureError {
  const message = `Rows of ${table.name} do not hold what anonymize gives them once it has run; use values that are the same each time, so not random(), now() or a hash of the column itself, and check that no trigger changes them`;
  return failedPrecondition("anonymize_failed", message);
}

/** PostgreSQL's words for a value that does not fit may quote a row, so they go to the log alone. */
export function explainMisfit({ table }: Binding): (cause: Error) => never {
  return (cause) => {
    if (!sqlStateOf(cause)?.startsWith("22") || isInFunction(cause)) throw cause;
    const message = `A value that anonymize gives does not fit its column in ${table.name}; the service's log has the cause`;
    throw new TenureError("failed_precondition", "anonymize_failed", message, { cause });
  };
}

/**
 * Whether any row `awaitsErasure`. Asking in the order of the index keeps the planner to it: statistics that still show
 * the rows just deleted would have it read the whole table, in the hope of an early match.
 */
export function anyAwaiting(binding: Binding, workspaceId: string): Question {
  const condition = awaitsErasure(binding, workspaceId);
  if (!hasPagingIndex(binding)) return anyRow(binding, condition);
  const order = list(pagingIndex(binding).map((column) => field(row, column)));
  return {
    over: binding,
    ask: (piece) =>
      sql.fragment`coalesce((select 1 from ${source(piece, row)} where ${condition} order by ${order} limit 1), 0)`,
  };
}
