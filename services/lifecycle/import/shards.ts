// What an import does differently on Citus, beyond the way in which `besideReal` names a scratch table.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { type Column, describeKey } from "../catalog/catalog.ts";
import { describeSharding } from "../catalog/sharding.ts";
import { field, list, other, row, source } from "../catalog/table-sql.ts";
import type { Model } from "../participants/model.ts";
import { isInOneShard } from "../participants/ownership.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import { orderBy } from "../purge/order.ts";
import { linkOf } from "../purge/plan.ts";
import type { Load } from "./layout.ts";
import { besideReal, insertOf, sameKey, type Scratch, withinShard } from "./scratch.ts";

/** Keys that could be checked only by following each row to a shard of its own, and triggers that `insertInTurn` may fire. */
export function shardObstacles({ bindings }: Model, { binding, cycle }: Load): Obstacle[] {
  const { table, declaration } = binding;
  const keys = table.outgoing.filter(({ to }) => {
    const target = bindings.get(to.table);
    return to.table.sharding?.kind === "distributed" && (target === undefined || !isInOneShard(target));
  });
  const triggers = cycle.length > 1 && table.sharding !== undefined ? table.updateTriggers : [];
  return [
    ...keys.map((key) =>
      obstacle(
        "invalid_declaration",
        `${describeKey(key)} cannot be checked, because ${key.to.table.name} is ${describeSharding(key.to.table)}; distribute both tables by their workspace column, or leave ${table.name} out with --skip`,
      ),
    ),
    ...triggers
      .filter((name) => !declaration.acceptTriggers?.includes(name))
      .map((name) =>
        obstacle(
          "insert_trigger",
          `The trigger ${name} on ${table.name} may fire, since on Citus a cycle of keys is closed by an update; if it then changes nothing and sends nothing, add it to the table's acceptTriggers`,
        ),
      ),
  ];
}

/**
 * Loads a cycle of tables where no statement can insert into several, as on Citus. They go in one by one, and a link that
 * points ahead is null until its table is in. It is a link that an erasure could clear. Returns how many rows went in.
 */
export async function insertInTurn(
  tx: Transaction,
  { model, workspaceId }: { model: Model; workspaceId: string },
  scratches: readonly Scratch[],
): Promise<number> {
  const edges = scratches.flatMap((later) =>
    later.load.binding.table.outgoing.flatMap((key) => {
      const first = scratches.find((each) => each !== later && each.load.binding.table === key.to.table);
      const free = later.load.key.length > 0 ? linkOf(model.bindings, later.load.binding, key)?.columns : undefined;
      return first ? { first, later, link: free?.filter((column) => later.load.columns.includes(column)) ?? [] } : [];
    }),
  );
  const firmFirst = edges.toSorted((a, b) => a.link.length - b.link.length);
  const { order, dropped } = orderBy(scratches, firmFirst);
  const blankIn = (scratch: Scratch): Column[] => [
    ...new Set(dropped.flatMap(({ edge }) => (edge.later === scratch ? edge.link : []))),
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
