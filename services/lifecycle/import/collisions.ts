// Rows that a unique index or an exclusion constraint would not let in, because of one that is there or of each other.

import { sql, type SqlToken } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { allOf, list, other, row, source, type Sql } from "../catalog/table-sql.ts";
import { belongs } from "../participants/ownership.ts";
import type { Search } from "../preflight/obstacles.ts";
import { isSealed } from "../staging/purpose.ts";
import type { Setting } from "./approach.ts";
import { fromCatalog, type UniqueIndex } from "./insert-facts.ts";
import { knowsAll, type Scratch, withinShard } from "./scratch.ts";

/** Keys, as hashes. No step sees all of an export, so it is the caller who matches those of one part with another's. */
export interface KeySet {
  name: string;
  hashes: Uint8Array;
  foreignKey: string;
}

/** True if rows that differ in these columns cannot collide in the index. */
export function isOn({ columns, expressions, operators }: UniqueIndex, names: readonly string[]): boolean {
  const isPlain = operators.length === 0 && expressions.every((each) => /^(\w+|".*")$/.test(each));
  return isPlain && names.length > 0 && names.every((name) => columns.includes(name));
}

/** The rows that collide with one in the real table: with any while they are `waiting`, or with another once `inserted`. */
export function collisionSearch(
  { workspaceId }: Setting,
  scratch: Scratch,
  index: UniqueIndex,
  stage: "waiting" | "inserted",
  fix = "change or delete one of each pair",
): Search {
  const { binding } = scratch.load;
  // The index's SQL names its columns bare, so each use of it reads the nearest table.
  const [values, applies] = [index.expressions.map(fromCatalog), fromCatalog(index.predicate)];
  const names = values.map((_, at) => sql.identifier([`tenure_key_${at}`]));
  const named = values.map((value, at) => sql.fragment`${value} as ${names[at] as SqlToken}`);
  const collidesWith = (sides: readonly SqlToken[]): Sql =>
    allOf(
      sides.map((side, at) => {
        const name = names[at] as SqlToken;
        const holds = sql.fragment`(${side}) ${fromCatalog(index.operators[at] ?? "=")} ${name}`;
        return index.nullsAreEqual ? sql.fragment`(${holds} or (${side}) is null and ${name} is null)` : holds;
      }),
    );
  const rivals = sql.fragment`
    select 1 from ${source(binding, row)} where ${withinShard(binding, workspaceId)} and ${applies} and ${collidesWith(values)}`;
  // Under most operators a row that is in collides with itself. OFFSET also keeps it to one probe of the index for each
  // row. Citus can search many shards only by a plain join.
  const probe =
    stage === "inserted"
      ? sql.fragment`offset (${collidesWith(names)} is true)::int limit 1`
      : binding.table.sharding
        ? sql.fragment``
        : sql.fragment`offset 0`;
  const isInScratch = knowsAll(scratch, index.columns);
  const table = isInScratch ? scratch.table : binding.table;
  const loaded = isInScratch ? applies : allOf([applies, belongs(binding, other, workspaceId, { scope: "reached" })]);
  return {
    reason: "key_taken",
    table,
    over: { table: scratch.table },
    rows: () => sql.fragment`
      from (select ctid, *, ${list(named)} from ${source(table, other)} where ${loaded} offset 0) ${sql.identifier([other])},
           lateral (${rivals} ${probe}) tenure_taken`,
    explain: (found) => `Other rows here have the ${index.name} of ${found}; ${fix}`,
  };
}

/** For each unique index, the keys that the rows would take. None may come twice, in this part or any other. */
export async function uniqueKeys(tx: Transaction, { choices }: Setting, scratch: Scratch): Promise<KeySet[]> {
  const { load, facts, table } = scratch;
  const sets: KeySet[] = [];
  for (const index of facts.uniqueIndexes) {
    // Rows that nobody can have changed are still apart under their primary key.
    const wasKey = isSealed(choices) && isOn(index, load.formerKey);
    if (wasKey || index.operators.length > 0 || !knowsAll(scratch, index.columns)) continue;
    const key = sql.fragment`row(${list(index.expressions.map(fromCatalog))})`;
    const hashes = await tx.oneFirst(typed<{ hashes: Buffer }>`
      select coalesce(string_agg(int8send(hashtextextended(${key}::text collate "C", 0)), ''), '') as hashes
      from ${source(table, other)} where ${fromCatalog(index.predicate)} and (${index.nullsAreEqual} or ${key} is not null)`);
    sets.push({ name: `${index.name} of ${table.name}`, hashes, foreignKey: "" });
  }
  return sets;
}
