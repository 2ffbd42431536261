// A digest stands for a set of rows in any order, so the parts' digests add up to the table's.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { undone } from "../../../libs/shared/database/transactions.ts";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import type { ImportRule, SchedulerTransfer } from "../../../libs/shared/participant.ts";
import type { Column, Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { allOf, always, field, list, row, source, type Sql } from "../catalog/table-sql.ts";
import { piecesOf } from "../catalog/tally.ts";
import { Cutoff } from "../export/cutoff.ts";
import { exportedColumns } from "../export/read-chunk.ts";
import { type Binding, isExported, type Model } from "../participants/model.ts";
import { belongs } from "../participants/ownership.ts";
import type { WithPurpose } from "../staging/purpose.ts";
import { readWorkspace, type StepContext } from "../steps/step.ts";

export interface Digest {
  rows: number;
  /** Of the rows' hashes. */
  sum: string;
}

export interface DigestRequest extends WithPurpose {
  workspaceId: string;
  table: string;
  columns?: string[];
}

export function addDigests(digests: readonly Digest[]): Digest {
  return {
    rows: digests.reduce((total, { rows }) => total + rows, 0),
    sum: String(digests.reduce((total, { sum }) => total + BigInt(sum), 0n)),
  };
}

// Equal values of these types are the same value. Any other is compared by its text, as 1.0 and 1.00 must differ.
const exact = /^(bool|int[248]|uuid|date|timestamp|timestamptz|bytea)$/;

/**
 * The columns as a row that can be hashed and compared exactly. `largeObjects` are replaced by their bytes, and what the
 * rule sets by its values.
 */
export function exactRow(
  columns: readonly Column[],
  alias: string,
  largeObjects: readonly Column[] = [],
  rule: ImportRule = {},
): Sql {
  const set = new Map(Object.entries(rule.set?.(sql.identifier([alias])) ?? {}));
  const values = columns.map((column) => {
    const replaced = set.get(column.name);
    const value = replaced ? sql.fragment`(${replaced})` : field(alias, column);
    if (largeObjects.includes(column))
      return sql.fragment`(select lo_get(tenure_object.oid) from pg_largeobject_metadata tenure_object where tenure_object.oid = ${value})`;
    return exact.test(column.type) || column.type === "oid" ? value : sql.fragment`${value}::text collate "C"`;
  });
  return sql.fragment`row(${list([sql.fragment`true`, ...values])})`;
}

/** The columns of a `Digest`. A record's hash is linear in its fields, so it is hashed again before it is summed. */
export function selectDigest(exactly: Sql): Sql {
  return sql.fragment`
    count(*)::float8 as rows, coalesce(sum(hashint8extended(hash_record_extended(${exactly}, 0), 0)), 0)::text as sum`;
}

export function digestTable(
  context: StepContext,
  scheduler: SchedulerTransfer,
  request: DigestRequest,
): Promise<Digest> {
  return context.reading(async (tx) => {
    const model = await context.models.current(tx);
    const { id } = await readWorkspace(context, tx, request.workspaceId);
    const binding = model.bindings.get(findTable(model.catalog, nameParts(request.table)) as Table);
    // A hash of a short secret would give it away.
    if (binding === undefined || !isExported(binding)) throw invalidArgument("table", "is not one that is exported");
    const { columns: named = [] } = request;
    const usual = request.purpose === "move" ? steadyColumns(binding, scheduler) : exportedColumns(binding);
    const columns = named.length === 0 ? usual : exportedColumns(binding).filter(({ name }) => named.includes(name));
    if (columns.length < named.length) throw invalidArgument("columns", "must each be exported, and named once");
    return digestOurs({ tx, model, scheduler, workspaceId: id }, binding, columns, request);
  });
}

/** Of the workspace's rows, as a copy for this purpose is compared with them. */
export function digestOurs(
  {
    tx,
    model,
    scheduler,
    workspaceId,
  }: { tx: Transaction; model: Model; scheduler: SchedulerTransfer; workspaceId: string },
  binding: Binding,
  columns: readonly Column[],
  { purpose }: WithPurpose,
): Promise<Digest> {
  return purpose === "move"
    ? digestRows(
        tx,
        binding,
        columns,
        movedRows(model, binding, workspaceId, "sole"),
        scheduler.moved[binding.table.name],
      )
    : digestRows(tx, binding, columns, belongs(binding, row, workspaceId, { scope: "exported" }), undefined);
}

/** The columns that a move compares: all but those that a scheduler may change behind the fence. */
export function steadyColumns(binding: Binding, scheduler: SchedulerTransfer): Column[] {
  const unsteady = scheduler.moved[binding.table.name]?.unsteady ?? [];
  return exportedColumns(binding).filter(({ name }) => !unsteady.includes(name));
}

/**
 * The rows that a move compares. While it runs, other workspaces go on changing the rows that they share, and a scheduler
 * on removing the history of deleted schedules. Neither is a write that the move would lose.
 */
export function movedRows(model: Model, binding: Binding, workspaceId: string, scope: "sole" | "exported"): Sql {
  const kept = new Cutoff(model, workspaceId, undefined).kept(binding, row);
  return allOf([belongs(binding, row, workspaceId, { scope }), kept ?? always]);
}

/** Of the rows, called `row`, that meet the condition. With a move's `rule`, it is the same behind the fence as without. */
export async function digestRows(
  tx: Transaction,
  binding: Binding,
  columns: readonly Column[],
  condition: Sql,
  rule: ImportRule | undefined,
): Promise<Digest> {
  const digests: Digest[] = [];
  for (const piece of piecesOf(binding)) {
    const statement = typed<Digest>`
      select ${selectDigest(exactRow(columns, row, binding.largeObjects, rule))} from ${source(piece, row)} where ${condition}`;
    digests.push(await undone(tx, () => tx.one(statement)));
  }
  return addDigests(digests);
}
