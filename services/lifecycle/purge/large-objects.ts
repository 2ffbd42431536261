import { sql } from "slonik";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { TableColumn } from "../catalog/catalog.ts";
import { field, list, row, source, unionAll } from "../catalog/table-sql.ts";
import { needingDeclaration } from "../participants/coverage.ts";
import type { Binding, Model } from "../participants/model.ts";
import { type Batch, inBatch, type Purging } from "./batch.ts";

/** Each unlinked object holds a lock until the commit, so a batch that has any is kept small. */
export const mostLargeObjects = 500;

/** The large objects that a batch names. Ask before it is deleted. */
export async function largeObjectsIn(
  { tx, trial }: Purging,
  binding: Binding,
  batch: Batch,
): Promise<readonly number[]> {
  if (binding.largeObjects.length === 0 || trial) return [];
  return tx.anyFirst(typed<{ object: number }>`
    select distinct object
    from ${source(binding, row)}, unnest(array[${list(binding.largeObjects.map((column) => sql.fragment`${field(row, column)}::oid`))}]) object
    where ${inBatch(binding, row, batch)} and object is not null`);
}

/** Every column that may name a large object: those declared to, and the oid columns of tables that nobody declares. */
export function largeObjectHolders({ catalog, bindings }: Model): TableColumn[] {
  return [...needingDeclaration(catalog), ...catalog.recordTables].flatMap((table) => {
    const columns = bindings.get(table)?.largeObjects ?? table.columns.filter(({ type }) => type === "oid");
    return columns.map((column) => ({ table, column }));
  });
}

/** Unlinks those of the objects that no row names any more. One that another workspace's row names stays. */
export async function unlinkLargeObjects({ tx, model }: Purging, objects: readonly number[]): Promise<void> {
  if (objects.length === 0) return;
  // Two purges that share an object take turns, so that the second sees that the first one's row is gone.
  await tx.query(sql.unsafe`select pg_advisory_xact_lock(hashtextextended('tenure large objects', 0))`);
  const wanted = sql.fragment`any (${`{${objects.join()}}`}::oid[])`;
  const named = largeObjectHolders(model).map(
    ({ table, column }) =>
      sql.fragment`select ${field(row, column)}::oid from ${source(table, row)} where ${field(row, column)} = ${wanted}`,
  );
  await tx.query(sql.unsafe`
    select lo_unlink(oid) from (select oid from pg_largeobject_metadata where oid = ${wanted} except (${unionAll(named)})) unnamed`);
}
