// What an import does differently on Citus, beyond the way in which `besideReal` names a scratch table.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { type Column, describeKey, type ForeignKey } from "../catalog/catalog.ts";
import { describeSharding } from "../catalog/sharding.ts";
import { field, list, other, row, source } from "../catalog/table-sql.ts";
import type { Model } from "../participants/model.ts";
import { isInOneShard } from "../participants/ownership.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import { orderBy, type Ordering, type Precedence } from "../purge/order.ts";
import { linkOf } from "../purge/plan.ts";
import { isAccepted, type Setting } from "./approach.ts";
import type { Load } from "./layout.ts";
import { besideReal, insertOf, sameKey, type Scratch, withinShard } from "./scratch.ts";

/**
 * Keys that could be checked only by following each row to a shard of its own, cycles that `insertInTurn` cannot open, and
 * triggers that it may fire.
 */
export function shardObstacles({ model, imports }: Setting, load: Load): Obstacle[] {
  const { binding, cycle } = load;
  const { table, declaration } = binding;
  const keys = table.outgoing.filter(({ to }) => {
    const target = model.bindings.get(to.table);
    return to.table.sharding?.kind === "distributed" && (target === undefined || !isInOneShard(target));
  });
  const triggers = cycle.length > 1 && table.sharding !== undefined ? table.updateTriggers : [];
  const closed = (table.sharding === undefined ? [] : turnsOf(model, cycle).dropped).filter(
    ({ edge: { later, key, link } }) =>
      later === load && link.length === 0 && key.from.columns.every((column) => load.columns.includes(column)),
  );
  return [
    ...closed.map(({ cycle: needs }) =>
      obstacle(
        "invalid_declaration",
        `On Citus, the cycle of ${needs.map(({ key }) => describeKey(key)).join(" and ")} is loaded with one key left null at first; let one be null, in a table with a primary key, and with no CHECK, MATCH FULL or NULLS NOT DISTINCT against it`,
      ),
    ),
    ...keys.map((key) =>
      obstacle(
        "invalid_declaration",
        `${describeKey(key)} cannot be checked, because ${key.to.table.name} is ${describeSharding(key.to.table)}; distribute both tables by their workspace column, or leave ${table.name} out with --skip`,
      ),
    ),
    ...triggers
      .filter((name) => !declaration.acceptTriggers?.includes(name) && !isAccepted(imports, table, name))
      .map((name) =>
        obstacle(
          "insert_trigger",
          `The trigger ${name} on ${table.name} may fire, since on Citus a cycle of keys is closed by an update; if it then changes nothing and sends nothing, add it to the config's imports.acceptTriggers`,
        ),
      ),
  ];
}

interface Need extends Precedence<Load> {
  key: ForeignKey;
  /** The columns that can be null for a while, as an erasure could clear them. Empty if none can. */
  link: Column[];
}

/** The order in which to insert a cycle's tables one by one, and the keys that then point ahead. */
function turnsOf({ bindings }: Model, cycle: readonly Load[]): Ordering<Load, Need> {
  const needs = cycle.flatMap((later) =>
    later.binding.table.outgoing.flatMap((key) => {
      const first = cycle.find((each) => each !== later && each.binding.table === key.to.table);
      const free = later.key.length > 0 ? linkOf(bindings, later.binding, key)?.columns : undefined;
      return first ? { first, later, key, link: free?.filter((column) => later.columns.includes(column)) ?? [] } : [];
    }),
  );
  return orderBy(
    cycle,
    needs.toSorted((a, b) => a.link.length - b.link.length),
  );
}

/**
 * Loads a cycle of tables where no statement can insert into several, as on Citus. They go in one by one, and a link that
 * points ahead is null until its table is in. Returns how many rows went in.
 */
export async function insertInTurn(
  tx: Transaction,
  { model, workspaceId }: { model: Model; workspaceId: string },
  scratches: readonly Scratch[],
): Promise<number> {
  const scratchOf = new Map(scratches.map((scratch) => [scratch.load, scratch]));
  const turns = turnsOf(model, [...scratchOf.keys()]);
  const order = turns.order.map((load) => scratchOf.get(load) as Scratch);
  const blankIn = ({ load }: Scratch): Column[] => [
    ...new Set(turns.dropped.flatMap(({ edge }) => (edge.later === load ? edge.link : []))),
  ];

  let rows = 0;
  for (const scratch of order) rows += (await tx.query(sql.unsafe`${insertOf(scratch, blankIn(scratch))}`)).rowCount;
  for (const scratch of order.filter((each) => blankIn(each).length > 0)) {
    const { binding } = scratch.load;
    const links = blankIn(scratch).map(
      (column) => sql.fragment`${sql.identifier([column.name])} = ${field(other, column)}`,
    );
    await tx.query(sql.unsafe`
      update ${source(binding, row)} set ${list(links)} from ${besideReal(scratch, other)}
      where ${withinShard(binding, workspaceId)} and ${sameKey(scratch.load)}`);
  }
  return rows;
}
