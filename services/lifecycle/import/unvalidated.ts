// A constraint that is NOT VALID lets old rows stay, and refuses the same rows when they are inserted again. A quiet load
// gets them past a foreign key. Nothing gets them past a CHECK but dropping it, which is done only if the caller asks.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { sqlName } from "../catalog/names.ts";
import { anyOf, source, other, type Sql } from "../catalog/table-sql.ts";
import type { Approach, Setting } from "./approach.ts";
import { type Check, fromCatalog } from "./insert-facts.ts";
import { knowsAll, type Scratch } from "./scratch.ts";

export function unvalidatedChecks(approach: Approach): Check[] {
  return approach.facts.checks.filter(({ isValid, columns }) => !isValid && knowsAll(approach, columns));
}

/** True for a row that the check would refuse, where its table is the only one in the FROM. */
export function breaksCheck({ expression }: Check): Sql {
  return sql.fragment`((${fromCatalog(expression)}) is false)`;
}

function canLift({ load, facts }: Approach, { remake }: Check): boolean {
  return remake !== null && facts.isOwner && load.binding.table.sharding === undefined;
}

export function isLifted({ choices }: Setting, approach: Approach, check: Check): boolean {
  return choices.liftChecks === true && canLift(approach, check);
}

export function explainBrokenCheck(approach: Approach, check: Check, found: string): string {
  const { path } = approach.load.binding.table;
  const fix = canLift(approach, check)
    ? "add --lift-checks, which locks the table while it drops the constraint, inserts them and adds it again"
    : `mend the rows where they come from, or drop the constraint until they are in${check.remake === null ? "" : `, as --lift-checks does for a role that owns ${sqlName(path)}`}`;
  return `The NOT VALID constraint ${check.name} would refuse ${found}; ${fix}`;
}

/** Runs `insert` without the checks that are to be lifted and that these rows break. Nobody else sees them gone. */
export async function withChecksLifted<Result>(
  tx: Transaction,
  setting: Setting,
  scratches: readonly Scratch[],
  insert: () => Promise<Result>,
): Promise<Result> {
  const remakes: string[] = [];
  // A table cannot be altered while a deferred constraint has yet to be checked.
  const settle = sql.unsafe`set constraints all immediate`;
  for (const scratch of scratches) {
    const checks = unvalidatedChecks(scratch).filter((check) => isLifted(setting, scratch, check));
    const breakers = sql.unsafe`select from ${source(scratch.table, other)} where ${anyOf(checks.map(breaksCheck))}`;
    if (checks.length === 0 || !(await tx.exists(breakers))) continue;
    await tx.query(settle);
    for (const { name, remake } of checks) {
      await tx.query(sql.unsafe`
        alter table ${sql.identifier(scratch.load.binding.table.path)} drop constraint ${sql.identifier([name])}`);
      remakes.push(remake as string);
    }
  }
  const result = await insert();
  for (const remake of remakes) await tx.query(sql.unsafe`${fromCatalog(remake)}`);
  return result;
}
