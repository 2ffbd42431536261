// An erasure leaves a retained row in place, with some columns overwritten. A restore gives those their values back. It
// does so only for a row that is just as the erasure left it, so no change that was made to the row since is lost.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import type { Column } from "../catalog/catalog.ts";
import { allOf, field, list, other, row, source, type Sql } from "../catalog/table-sql.ts";
import type { Obstacle } from "../preflight/obstacles.ts";
import { needsAnonymizing } from "../purge/overwrite.ts";
import { revives, type Setting } from "./approach.ts";
import { exactRow } from "./digest.ts";
import { writeQuietly } from "./quiet-insert.ts";
import { dropScratches, hasNamesake, sameKey, type Scratch } from "./scratch.ts";

/** What an erasure changes in a row: the columns that it overwrites, and the times that its update has a trigger set. */
function overwritten({ load: { binding, columns, key }, facts }: Scratch): Column[] {
  return columns.filter(
    (column) => binding.anonymous.has(column) || (facts.stampedColumns.includes(column.name) && !key.includes(column)),
  );
}

/** True where the real row, called `row`, is what an erasure makes of the scratch row, called `other`. */
function isAnonymizedTwin(scratch: Scratch): Sql {
  const { binding, compared } = scratch.load;
  const kept = compared.filter((column) => !overwritten(scratch).includes(column));
  return allOf([
    sql.fragment`not ${needsAnonymizing(binding)}`,
    sql.fragment`${exactRow(kept, row, binding.largeObjects)} is not distinct from ${exactRow(kept, other)}`,
  ]);
}

function settingsFrom(scratch: Scratch, alias: string): Sql[] {
  return overwritten(scratch).map((column) => sql.fragment`${sql.identifier([column.name])} = ${field(alias, column)}`);
}

/** For a check: anonymises those scratch rows as their real ones are, so that they count as already there. */
export async function matchAnonymized(tx: Transaction, setting: Setting, scratch: Scratch): Promise<void> {
  const { load, table } = scratch;
  if (!revives(setting, scratch)) return;
  await tx.query(sql.unsafe`
    update ${source(table, other)} set ${list(settingsFrom(scratch, row))} from ${source(load.binding, row)}
    where ${sameKey(load)} and ${isAnonymizedTwin(scratch)}`);
}

/** Sets those scratch rows aside for `insert`, and gives the real ones their values once all that they point at is in. */
export async function withRevival<Result>(
  tx: Transaction,
  setting: Setting,
  scratches: readonly Scratch[],
  refuse: (obstacles: readonly Obstacle[]) => void,
  insert: () => Promise<Result>,
): Promise<Result> {
  const asides: Scratch[] = [];
  for (const scratch of scratches.filter((each) => revives(setting, each))) {
    const { load, table } = scratch;
    const path = ["pg_temp", `${table.path[1]}_aside`] as const;
    await tx.query(sql.unsafe`create temporary table ${sql.identifier(path)} (like ${sql.identifier(table.path)})`);
    await tx.query(sql.unsafe`
      with gone as (delete from ${source(table, other)} where ${hasNamesake(load, isAnonymizedTwin(scratch))} returning *)
      insert into ${sql.identifier(path)} table gone`);
    asides.push({ ...scratch, table: { ...table, path } });
  }
  const result = await insert();
  for (const aside of asides) {
    const { load, table } = aside;
    const update = async (): Promise<number> => {
      const { rowCount } = await tx.query(sql.unsafe`
        update ${source(load.binding, row)} set ${list(settingsFrom(aside, other))} from ${source(table, other)}
        where ${sameKey(load)} and ${isAnonymizedTwin(aside)}`);
      return rowCount;
    };
    if (aside.isQuiet) refuse((await writeQuietly(tx, setting, [aside], update)).obstacles);
    else await update();
    await dropScratches(tx, [aside]);
  }
  return result;
}
