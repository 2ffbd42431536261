import { sql } from "slonik";
import { typed } from "../../../libs/shared/database/statements.ts";
import { afterKey, hasBuiltInOrder, upToKey } from "../catalog/keyset.ts";
import { allOf, field, list, row, source, type Sql } from "../catalog/table-sql.ts";
import { type Binding, type Model, ownedThrough } from "../participants/model.ts";
import { workspaceKeys } from "../participants/other-workspaces.ts";
import { belongs } from "../participants/ownership.ts";
import { type Found, nextRows, type Position, type Purging, type Span } from "./batch.ts";
import { requireNoDependents, StartOver } from "./referrers.ts";

type Removed = Found & { deleted: number };

/** True if deleting a row of the table touches nothing else, so that its rows need no lock beforehand. */
export function standsAlone(model: Model, binding: Binding): boolean {
  if (workspaceKeys(model, binding).length > 0) return false;
  // Citus cannot search and delete by address in one statement.
  if (binding.table.sharding !== undefined && !hasRanges(binding)) return false;
  const { incoming, deleteTriggers } = binding.table;
  return (
    incoming.length +
      deleteTriggers.length +
      ownedThrough(model.bindings, binding).length +
      binding.largeObjects.length ===
      0 && binding.declaration.beforeDelete === undefined
  );
}

/** True if the workspace's rows can be named by a range of their key. */
function hasRanges({ route, key }: Binding): boolean {
  return route.kind === "workspace" && hasBuiltInOrder(key);
}

/** Deletes the next rows of a table that `standsAlone`. */
export async function removeNext(purging: Purging, binding: Binding, span: Span): Promise<Removed> {
  await requireNoDependents(purging, binding);
  // A writer can make a range fail each time, so where addresses will do, a first batch goes by them.
  if (hasRanges(binding) && (span.after !== undefined || binding.table.sharding !== undefined))
    return removeRange(purging, binding, span);
  const { search, chosen, progress } = nextRows(binding, purging.workspace.id, span);
  return purging.tx.one(typed<Removed>`
    with ${search}, tenure_gone as (delete from ${source(binding, row)} where ${chosen} returning 1)
    select (select count(*)::int from tenure_gone) as deleted, ${progress}`);
}

/** Takes half the time of deleting by address, since it visits each row once. */
async function removeRange({ tx, workspace }: Purging, binding: Binding, span: Span): Promise<Removed> {
  const { table, key } = binding;
  const values = key.map((column) => field(row, column));
  const onward = allOf([belongs(binding, row, workspace.id), afterKey(key, row, span.after)]);
  const keyAt = (direction: Sql, offset: number): Promise<Position | null> =>
    tx.maybeOneFirst(typed<{ key: Position }>`
      select array[${list(values.map((value) => sql.fragment`${value}::text`))}] as key
      from (select ${list(values)} from ${source(binding, row)} where ${onward}
            order by ${list(values.map((value) => sql.fragment`${value} ${direction}`))} offset ${offset} limit 1) ${sql.identifier([row])}`);
  const last = (await keyAt(sql.fragment`asc`, span.limit - 1)) ?? (await keyAt(sql.fragment`desc`, 0));
  if (last === null) return { found: 0, deleted: 0, last };
  const { rowCount } = await tx.query(
    sql.unsafe`delete from ${source(binding, row)} where ${onward} and ${upToKey(key, row, last)}`,
  );
  if (rowCount > span.limit) throw new StartOver(`${table.name} keeps getting new rows`);
  return { found: Math.max(rowCount, 1), deleted: rowCount, last: [...last] };
}
