// An erasure leaves a retained row in place, with some columns overwritten. A restore gives those their values back. It
// does so only for a row that is just as the erasure left it, so no change that was made to the row since is lost.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { allOf, field, list, other, row, source, type Sql } from "../catalog/table-sql.ts";
import { needsAnonymizing } from "../purge/overwrite.ts";
import { revives, type Setting } from "./approach.ts";
import { exactRow } from "./digest.ts";
import type { Load } from "./layout.ts";
import { hasNamesake, sameKey, type Scratch } from "./scratch.ts";

/** True where the real row, called `row`, is what an erasure makes of the scratch row, called `other`. */
function isAnonymizedTwin({ binding, compared }: Load): Sql {
  const kept = compared.filter((column) => !binding.anonymous.has(column));
  return allOf([
    sql.fragment`not ${needsAnonymizing(binding)}`,
    sql.fragment`${exactRow(kept, row, binding.largeObjects)} is not distinct from ${exactRow(kept, other)}`,
  ]);
}

function settingsFrom({ binding, columns }: Load, alias: string): Sql[] {
  return columns
    .filter((column) => binding.anonymous.has(column))
    .map((column) => sql.fragment`${sql.identifier([column.name])} = ${field(alias, column)}`);
}

/** For a check: anonymises those scratch rows as their real ones are, so that they count as already there. */
export async function matchAnonymized(tx: Transaction, setting: Setting, { load, table }: Scratch): Promise<void> {
  if (!revives(setting, load)) return;
  await tx.query(sql.unsafe`
    update ${source(table, other)} set ${list(settingsFrom(load, row))} from ${source(load.binding, row)}
    where ${sameKey(load)} and ${isAnonymizedTwin(load)}`);
}

/** Sets those scratch rows aside for `insert`, and gives the real ones their values once all that they point at is in. */
export async function withRevival<Result>(
  tx: Transaction,
  setting: Setting,
  scratches: readonly Scratch[],
  insert: () => Promise<Result>,
): Promise<Result> {
  const revived = scratches
    .filter(({ load }) => revives(setting, load))
    .map(({ load, table }) => ({ load, table, aside: sql.identifier(["pg_temp", `${table.path[1]}_aside`]) }));
  for (const { load, table, aside } of revived) {
    await tx.query(sql.unsafe`create temporary table ${aside} (like ${sql.identifier(table.path)})`);
    await tx.query(sql.unsafe`
      with gone as (delete from ${source(table, other)} where ${hasNamesake(load, isAnonymizedTwin(load))} returning *)
      insert into ${aside} table gone`);
  }
  const result = await insert();
  for (const { load, aside } of revived) {
    await tx.query(sql.unsafe`
      update ${source(load.binding, row)} set ${list(settingsFrom(load, other))} from ${aside} ${sql.identifier([other])}
      where ${sameKey(load)} and ${isAnonymizedTwin(load)}`);
    await tx.query(sql.unsafe`drop table ${aside}`);
  }
  return result;
}
