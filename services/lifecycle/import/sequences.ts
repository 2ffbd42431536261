// Other workspaces go on drawing keys during an import. So sequences are taken past the export's keys before the first
// row is loaded, and only ever forward.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, invalidArgument } from "../../../libs/shared/errors.ts";
import type { Column, Table } from "../catalog/catalog.ts";
import { findTable, nameParts, sqlName } from "../catalog/names.ts";
import { field, row, source, type Sql } from "../catalog/table-sql.ts";
import { requireStanding } from "../move/move.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import { readWorkspace, type StepContext } from "../steps/step.ts";
import { type Approach, sequencesOf } from "./approach.ts";
import { type DrawnSequence, readInsertFacts } from "./insert-facts.ts";
import type { Scratch } from "./scratch.ts";

export interface SequenceKey {
  table: string;
  /** Empty for a sequence that a trigger draws from. */
  column: string;
  /** Empty means each that the column draws from. */
  sequence?: string;
  value: bigint;
}

/** By name, the last number that each sequence gave where the rows come from. */
export type LastDrawn = Readonly<Record<string, bigint>>;

/** What a sequence has yet to give. */
interface Remainder {
  first: bigint;
  next: bigint;
  step: bigint;
  last: bigint;
}

/** Up to this many values are drawn one by one. `setval` could undo another session's draws over so short a way. */
const mostDraws = 10_000n;

function nameOf({ path }: DrawnSequence): string {
  return path.join(".");
}

async function remainderOf(tx: Transaction, { path }: DrawnSequence): Promise<Remainder> {
  const { first, next, step, last } = await tx.one(typed<Record<keyof Remainder, string>>`
    select last_value::numeric + seqincrement * is_called::int as next, seqincrement as step,
           case when seqincrement > 0 then seqmin else seqmax end as first,
           case when seqincrement > 0 then seqmax else seqmin end as last
    from ${sql.identifier(path)}, pg_sequence where seqrelid = ${sqlName(path)}::regclass`);
  return { first: BigInt(first), next: BigInt(next), step: BigInt(step), last: BigInt(last) };
}

/**
 * The text around the number in a column's values: none for a plain key, and `INV-` for `'INV-' || nextval(...)`, with or
 * without `lpad` and zeros. Undefined if the values do not show their numbers so plainly, as after arithmetic or a function.
 */
function textAround({ column, expression, isNumber }: DrawnSequence): [before: string, after: string] | undefined {
  if (column === "" || expression === null) return isNumber ? ["", ""] : undefined;
  const literals: string[] = [];
  const shape = expression
    .replace(/'((?:[^']|'')*)'/g, (_, text: string) => `$${literals.push(text.replaceAll("''", "'")) - 1}`)
    .replace(/::(text|regclass|character varying|bigint|integer|numeric)|[() ]/g, "");
  const parts = /^(?:\$(\d)\|\|)?(?:nextval\$\d|lpadnextval\$\d,\d+,\$(\d))(?:\|\|\$(\d))?$/.exec(shape);
  if (parts === null) return undefined;
  const [before = "", padding = "0", after = ""] = parts.slice(1).map((index) => literals[Number(index)]);
  return padding === "0" && !(isNumber && before + after !== "") ? [before, after] : undefined;
}

/** The number that was drawn for the value of a row, called `row`. Null for a value that the default cannot have given. */
function numberIn(column: Column, sequence: DrawnSequence, [before, after]: [string, string]): Sql {
  if (sequence.isNumber) return sql.fragment`${field(row, column)}`;
  const quoted = (text: string): string => text.replace(/[!-/:-@[-`{-~]/g, "\\$&");
  const pattern = `^${quoted(before)}(-?[0-9]{1,19})${quoted(after)}$`;
  return sql.fragment`substring(${field(row, column)}::text collate "C" from ${pattern}::text)::numeric`;
}

/** For each sequence, the furthest of the rows' numbers that it could still give. */
export async function keysAhead(tx: Transaction, scratch: Scratch, told: LastDrawn): Promise<SequenceKey[]> {
  const { load, table } = scratch;
  const keys: SequenceKey[] = [];
  for (const sequence of sequencesOf(scratch)) {
    const [column, around] = [load.columns.find(({ name }) => name === sequence.column), textAround(sequence)];
    const numbers =
      column && around
        ? sql.fragment`(select ${numberIn(column, sequence, around)} as drawn from ${source(table, row)})`
        : sql.fragment`(select ${told[nameOf(sequence)]?.toString() ?? null}::int8 as drawn)`;
    const { first, next, step, last } = await remainderOf(tx, sequence);
    const between = (from: bigint, to: bigint): Sql => sql.fragment`
      from ${numbers} tenure_numbers
      where drawn between ${String(step > 0 ? from : to)}::numeric and ${String(step > 0 ? to : from)}::numeric`;

    // Each connection keeps the numbers that it has taken. Nothing shows which, and only altering the sequence voids them.
    if (sequence.cache > 1 && (await tx.exists(sql.unsafe`select ${between(first, last)}`)))
      throw failedPrecondition("sequence_cached", explainCached(table, sequence));
    const end = load.rule.sequenceReach === undefined ? last : next + BigInt(load.rule.sequenceReach);
    const found = await tx.oneFirst(typed<{ value: string | null }>`
      select ${step > 0 ? sql.fragment`max` : sql.fragment`min`}(drawn)::int8 as value ${between(next, end)}`);
    if (found === null) continue;
    const value = BigInt(found);
    if (((last - value) * 100n) / step < (last - next) / step) {
      const message = `${table.name}: the export's ${sequence.column || "number"} of ${value} would use up the sequence ${sqlName(sequence.path)}, which every workspace draws from; widen it first`;
      throw failedPrecondition("sequence_exhausted", message);
    }
    keys.push({ table: table.name, column: sequence.column, sequence: nameOf(sequence), value });
  }
  return keys;
}

function explainCached(table: Table, { path, cache }: DrawnSequence): string {
  const name = sqlName(path);
  return `${table.name}: connections may have cached numbers of ${name} that the copy has too; run \`alter sequence ${name} cache 1\`, and set it back to ${cache} afterwards`;
}

/** For a load into the database that the rows come from, where every number is within its sequence's range. */
export function cachedSequences(approach: Approach): Obstacle[] {
  return sequencesOf(approach)
    .filter(({ cache }) => cache > 1)
    .map((sequence) => obstacle("sequence_cached", explainCached(approach.load.binding.table, sequence)));
}

/** Where the rows do not show their numbers, somebody must say how far the sequence had come. */
export function sequenceObstacles(approach: Approach, told: LastDrawn): Obstacle[] {
  return sequencesOf(approach)
    .filter((sequence) => textAround(sequence) === undefined && !Object.hasOwn(told, nameOf(sequence)))
    .map((sequence) => {
      const user = sequence.column === "" ? "a trigger" : sequence.column;
      const message = `${approach.load.binding.table.name}: ${user} draws from ${nameOf(sequence)}, and the rows do not show which numbers they got; read its last_value where they come from, and add --sequence ${nameOf(sequence)}=NUMBER`;
      return obstacle("sequence_unknown", message);
    });
}

/** For a backup or a move: where those sequences stand. One that the role may not read is left for the caller to give. */
export async function lastDrawn(tx: Transaction, tables: readonly Table[]): Promise<LastDrawn> {
  const drawn: Record<string, bigint> = {};
  for (const sequence of (await readInsertFacts(tx, tables)).flatMap(({ sequences }) => sequences)) {
    if (textAround(sequence) !== undefined || !sequence.readable) continue;
    const { next, step } = await remainderOf(tx, sequence);
    drawn[nameOf(sequence)] = next - step;
  }
  return drawn;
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
      const isMeant = (each: DrawnSequence): boolean =>
        each.column === key.column && (!key.sequence || nameOf(each) === key.sequence);
      const sequences = facts?.sequences.filter(isMeant) ?? [];
      if (sequences.length === 0) throw invalidArgument("keys", `${key.table} has no sequence for ${key.column}`);
      for (const sequence of sequences) await advance(tx, sequence, key.value);
    }
  });
}

/** It keeps to the sequence's own steps, so databases that give out alternate keys go on doing so. */
async function advance(tx: Transaction, sequence: DrawnSequence, key: bigint): Promise<void> {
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
