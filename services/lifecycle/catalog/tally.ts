// A statement locks every partition and index of the tables that it names, until its transaction ends, and a server with
// default settings has room for only some thousands of locks. So large schemas are read a piece at a time.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { undone } from "../../../libs/shared/database/transactions.ts";
import type { Table } from "./catalog.ts";
import { list, row, type Scan, source, type Sql } from "./table-sql.ts";

/** The most tables and partitions that one statement reads. */
export const mostRelations = 256;
const mostQuestions = 50;

/** True for a table with so many partitions that each is read by its own name. */
export function isWide(table: Table): boolean {
  return table.partitions.length > mostRelations;
}

/** The scan itself or, for a table that `isWide`, one for each partition. */
export function piecesOf<Piece extends Scan>(scan: Piece): Piece[] {
  if (scan.partition !== undefined || !isWide(scan.table)) return [scan];
  return scan.table.partitions.map((partition) => ({ ...scan, partition }));
}

/** A number that is found in each piece of a table, and added up. */
export interface Question {
  over: Scan;
  ask(piece: Scan): Sql;
}

/** How many rows meet the condition, in which the table is called `alias`. */
export function countOf(over: Scan, condition: Sql, alias = row): Question {
  return { over, ask: (piece) => sql.fragment`(select count(*) from ${source(piece, alias)} where ${condition})` };
}

/** Above zero if any row meets the condition. */
export function anyRow(over: Scan, condition: Sql): Question {
  return anyIn(over, (piece) => sql.fragment`from ${source(piece, row)} where ${condition}`);
}

/**
 * Above zero if `rows`, a FROM and a WHERE, finds any. Citus may run the subquery by itself and store what it gives, so it
 * needs a column and a limit.
 */
export function anyIn(over: Scan, rows: (piece: Scan) => Sql): Question {
  return { over, ask: (piece) => sql.fragment`exists (select 1 ${rows(piece)} limit 1)::int` };
}

/** The answers, in order. Many questions take several statements, which agree only in a REPEATABLE READ transaction. */
export async function tally(tx: Transaction, questions: readonly Question[]): Promise<number[]> {
  const groups: { index: number; piece: Scan }[][] = [];
  let room = 0;
  for (const [index, { over }] of questions.entries()) {
    for (const piece of piecesOf(over)) {
      const relations = piece.partition ? 1 : Math.max(piece.table.partitions.length, 1);
      if (relations > room || groups.at(-1)?.length === mostQuestions) {
        groups.push([]);
        room = mostRelations;
      }
      groups.at(-1)?.push({ index, piece });
      room -= relations;
    }
  }

  const totals = questions.map(() => 0);
  for (const group of groups) {
    const asked = group.map(({ index, piece }) => (questions[index] as Question).ask(piece));
    const run = (): Promise<number[]> =>
      tx.oneFirst(typed<{ answers: number[] }>`select to_json(array[${list(asked)}]) as answers`);
    const answers = await (groups.length > 1 ? undone(tx, run) : run());
    for (const [at, { index }] of group.entries()) totals[index] = (totals[index] ?? 0) + (answers[at] ?? 0);
  }
  return totals;
}

/** The items whose question has an answer above zero, each with that answer. */
export async function whereAny<Item>(
  tx: Transaction,
  items: readonly Item[],
  question: (item: Item) => Question,
): Promise<[Item, number][]> {
  const totals = await tally(tx, items.map(question));
  return items.flatMap((item, index): [Item, number][] => (totals[index] ? [[item, totals[index]]] : []));
}

/** `whereAny`, for a reader who is likely to want only the first: it looks further ahead the less it finds. */
export async function* eachWithAny<Item>(
  tx: Transaction,
  items: readonly Item[],
  question: (item: Item) => Question,
): AsyncGenerator<Item> {
  for (let start = 0, size = 1; start < items.length; start += size, size = Math.min(size * 4, 200)) {
    const look = (): Promise<[Item, number][]> => whereAny(tx, items.slice(start, start + size), question);
    for (const [item] of await (size > 4 ? undone(tx, look) : look())) yield item;
  }
}
