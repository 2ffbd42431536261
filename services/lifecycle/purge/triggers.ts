// What a trigger does cannot be read from the catalog. So a batch that fires one is watched: PostgreSQL counts the rows
// that a transaction writes to each table, and any beyond the batch's own are the trigger's.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage, sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import type { ForeignKey, Table } from "../catalog/catalog.ts";
import { type Binding, type Model, type Stage, withOwned } from "../participants/model.ts";
import { isInFunction, routineOf } from "../steps/database-refusal.ts";
import type { Purging } from "./batch.ts";

export interface Fired {
  table: Table;
  name: string;
  /** The table whose change sets it off. */
  cause: Table;
  /** The table whose `acceptTriggers` should name it: its own or, if that is not declared, the cause. */
  declaredOn: Table;
  accepted: boolean;
}

/** The triggers that a stage can set off, also on the rows that it owns and by way of foreign keys' actions. */
export function firedBy({ bindings }: Model, { kind, binding }: Stage): Fired[] {
  function of(cause: Binding, table: Table, names: readonly string[]): Fired[] {
    const own = bindings.get(table) ?? cause;
    const accepted = [cause, own].flatMap(({ declaration }) => declaration.acceptTriggers ?? []);
    return names.map((name) => ({
      table,
      name,
      cause: cause.table,
      declaredOn: own.table,
      accepted: accepted.includes(name),
    }));
  }

  // An action that finds no row is still a statement on the pointing table. Only an accepted SET NULL ever finds one.
  function ofAction(cause: Binding, key: ForeignKey): Fired[] {
    const { table } = key.from;
    const names = key.action === null ? [] : key.action === "delete" ? table.deleteTriggers : table.updateTriggers;
    return of(
      cause,
      table,
      names.filter((name) => cause.accepted.includes(key) || table.statementTriggers.includes(name)),
    );
  }

  if (kind === "unlink" || kind === "anonymize") return of(binding, binding.table, binding.table.updateTriggers);
  return withOwned(bindings, binding).flatMap((each) => [
    ...of(each, each.table, each.table.deleteTriggers),
    ...each.table.incoming.flatMap((key) => ofAction(each, key)),
  ]);
}

export function describeTriggers(fired: readonly Fired[]): string {
  return [...Map.groupBy(fired, ({ name }) => name)]
    .map(([name, own]) => `${name} on ${[...new Set(own.map(({ table }) => table.name))].join(", ")}`)
    .join(" or ");
}

/** What to write in the config so that these triggers may run. One that several tables have needs one entry. */
export function howToAccept({ bindings }: Model, fired: readonly Fired[]): string {
  function place({ name, declaredOn }: Fired): string {
    const participant = bindings.get(declaredOn)?.participant;
    const alike = [...bindings.values()].filter(
      (each) => each.participant === participant && each.table.triggers.includes(name),
    );
    return alike.length > 1 ? `the participant ${participant}` : declaredOn.name;
  }
  return [...Map.groupBy(fired, place)]
    .map(([where, own]) => `${where} acceptTriggers: ${JSON.stringify([...new Set(own.map(({ name }) => name))])}`)
    .join(" and ");
}

/** Runs one batch of the stage, and refuses it if a trigger fails, or one that is not accepted writes other rows. */
export async function watchTriggers<Result>(
  outer: Purging,
  stage: Stage,
  run: (purging: Purging) => Promise<Result>,
): Promise<Result> {
  const fired = firedBy(outer.model, stage);
  if (fired.length === 0) return run(outer);
  const purging: Purging = { ...outer, watched: fired.some(({ accepted }) => !accepted), written: new Map() };
  const { tx, written } = purging;
  const before = purging.watched ? await countWrites(tx) : undefined;
  let result: Result;
  try {
    result = await run(purging);
    // A deferred trigger would otherwise run at the commit, unwatched.
    await tx.query(sql.unsafe`set constraints all immediate`);
  } catch (cause) {
    if (!isFromTrigger(cause)) throw cause;
    const message = `The trigger ${describeTriggers(fired)} refused a batch of ${stage.binding.table.name}; let it pass this database role, or give the table retain. The service's log has its words`;
    throw new TenureError("failed_precondition", "trigger_refused", message, { cause });
  }

  const suspects = fired.filter(({ accepted, cause }) => !accepted && written.has(cause));
  if (before === undefined || suspects.length === 0) return result;
  const extra = [...(await countWrites(tx))].flatMap(([oid, total]) => {
    const table = outer.model.catalog.byOid.get(oid);
    const rows = total - (before.get(oid) ?? 0) - ((table && written.get(table)) ?? 0);
    return rows > 0 ? (table?.name ?? "a table that it made or truncated") : [];
  });
  if (extra.length === 0) return result;
  const message = `The trigger ${describeTriggers(suspects)} wrote other rows, in ${extra.join(", ")}, so the batch was undone; if it leaves other workspaces alone and keeps no copy, give ${howToAccept(outer.model, suspects)}`;
  throw failedPrecondition("trigger_wrote", message);
}

/**
 * Rows written so far, by table. The numbers may include earlier transactions of the connection, so only a difference
 * means anything. `pg_class` is there because a TRUNCATE shows nowhere else.
 */
async function countWrites(tx: Transaction): Promise<Map<number, number>> {
  const { counting, counts } = await tx.one(typed<{ counting: boolean; counts: [number, number][] }>`
    select current_setting('track_counts')::bool as counting, coalesce(json_agg(array[root, total]), '[]') as counts
    from (select coalesce(pg_partition_root(oid)::oid, oid)::int8 as root, sum(rows)::int8 as total
          from pg_class,
               lateral (select pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
                               + pg_stat_get_xact_tuples_deleted(oid) as rows) written
          where relkind = 'r' and relpersistence <> 't' and (oid >= 16384 or oid = 'pg_class'::regclass) and rows > 0
          group by 1) tables`);
  if (counting) return new Map(counts);
  const message =
    "What triggers write cannot be seen while PostgreSQL's track_counts is off; turn it on, or name each trigger in acceptTriggers";
  throw failedPrecondition("trigger_wrote", message);
}

/** A trigger can raise any SQLSTATE, also one that means an outage or a deadlock, so the SQLSTATE cannot decide this. */
function isFromTrigger(error: unknown): boolean {
  const state = sqlStateOf(error);
  if (error instanceof TenureError || state === undefined) return false;
  const routine = routineOf(error);
  if (routine === "exec_stmt_raise") return true;
  // The server's own time limits, deadlocks and outages are what they seem, wherever they strike.
  if (routine === "ProcessInterrupts" || routine === "DeadLockReport" || isDatabaseOutage(error)) return false;
  // An error outside any function is the statement's own, unless a trigger written in C raised it.
  return isInFunction(error) || !/^(22|23|42|53|55|0A)/.test(state);
}
