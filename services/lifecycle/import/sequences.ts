// Other workspaces go on drawing keys during an import. So sequences are taken past the export's keys before the first
// row is loaded, and only ever forward.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, invalidArgument } from "../../../libs/shared/errors.ts";
import type { Table } from "../catalog/catalog.ts";
import { findTable, nameParts, sqlName } from "../catalog/names.ts";
import { field, row, source } from "../catalog/table-sql.ts";
import { requireStanding } from "../move/move.ts";
import { readWorkspace, type StepContext } from "../steps/step.ts";
import { type ColumnSequence, type InsertFacts, readInsertFacts } from "./insert-facts.ts";
import type { Load } from "./layout.ts";
import type { Scratch } from "./scratch.ts";

export interface SequenceKey {
  table: string;
  column: string;
  value: bigint;
}

/** What a sequence has yet to give. */
interface Remainder {
  next: bigint;
  step: bigint;
  last: bigint;
}

/** Up to this many values are drawn one by one. `setval` could undo another session's draws over so short a way. */
const mostDraws = 10_000n;

async function remainderOf(tx: Transaction, { path }: ColumnSequence): Promise<Remainder> {
  const { next, step, last } = await tx.one(typed<Record<keyof Remainder, string>>`
    select last_value::numeric + seqincrement * is_called::int as next, seqincrement as step,
           case when seqincrement > 0 then seqmax else seqmin end as last
    from ${sql.identifier(path)}, pg_sequence where seqrelid = ${sqlName(path)}::regclass`);
  return { next: BigInt(next), step: BigInt(step), last: BigInt(last) };
}

/** For each sequence, the furthest of the rows' keys that it could still give. */
export async function keysAhead(tx: Transaction, { load, table }: Scratch, facts: InsertFacts): Promise<SequenceKey[]> {
  const keys: SequenceKey[] = [];
  for (const sequence of facts.sequences) {
    const column = load.columns.find(({ name }) => name === sequence.column);
    if (column === undefined) continue;
    const { next, step, last } = await remainderOf(tx, sequence);
    const end = load.rule.sequenceReach === undefined ? last : next + BigInt(load.rule.sequenceReach);
    const [low, high, furthest] = step > 0 ? [next, end, sql.fragment`max`] : [end, next, sql.fragment`min`];
    const found = await tx.oneFirst(typed<{ value: string | null }>`
      select ${furthest}(${field(row, column)})::int8 as value from ${source(table, row)}
      where ${field(row, column)} between ${String(low)}::numeric and ${String(high)}::numeric`);
    if (found === null) continue;
    const value = BigInt(found);
    if (((last - value) * 100n) / step < (last - next) / step) {
      const message = `${table.name}: the export's ${column.name} of ${value} would use up the sequence ${sqlName(sequence.path)}, which every workspace draws from; widen it first`;
      throw failedPrecondition("sequence_exhausted", message);
    }
    keys.push({ table: table.name, column: column.name, value });
  }
  return keys;
}

/** A value that is no number does not say which one was drawn for it. */
export function sequencesLeft({ binding, columns }: Load, facts: InsertFacts): string[] {
  return facts.otherSequences
    .filter(({ column }) => columns.some(({ name }) => name === column))
    .map(({ column, path }) => `${path.join(".")}, for ${binding.table.name}.${column}`);
}

export function advanceSequences(
  context: StepContext,
  { workspaceId, keys }: { workspaceId: string; keys: readonly SequenceKey[] },
): Promise<void> {
  return context.transaction(async (tx) => {
    const { catalog, bindings } = await context.models.current(tx);
    requireStanding(await readWorkspace(context, tx, workspaceId), "provisioning");
    // Of two imports that both set a sequence, the second could take it back.
    await tx.query(sql.unsafe`select pg_advisory_xact_lock(hashtextextended('tenure sequences', 0))`);
    for (const key of keys) {
      const binding = bindings.get(findTable(catalog, nameParts(key.table)) as Table);
      const [facts] = binding ? await readInsertFacts(tx, [binding.table]) : [];
      const sequences = facts?.sequences.filter(({ column }) => column === key.column) ?? [];
      if (sequences.length === 0) throw invalidArgument("keys", `${key.table} has no sequence for ${key.column}`);
      for (const sequence of sequences) await advance(tx, sequence, key.value);
    }
  });
}

/** It keeps to the sequence's own steps, so databases that give out alternate keys go on doing so. */
async function advance(tx: Transaction, sequence: ColumnSequence, key: bigint): Promise<void> {
  const name = sql.fragment`${sqlName(sequence.path)}::regclass`;
  // Draws may come out of this session's cache, and then leave the sequence where it was.
  for (;;) {
    const { next, step, last } = await remainderOf(tx, sequence);
    if ((key - next) * step < 0 || (last - key) * step <= 0) return;
    const draws = (key - next) / step + 1n;
    await tx.query(
      draws > mostDraws
        ? sql.unsafe`select setval(${name}, ${String(next + (draws - 1n) * step)}::int8)`
        : sql.unsafe`select max(nextval(${name})) from generate_series(1, ${Number(draws)}::int)`,
    );
  }
}
