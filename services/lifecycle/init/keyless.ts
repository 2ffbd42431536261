// Columns that name another table's rows with no foreign key: `post_id`, or a polymorphic pair such as `item_type` and `item_id`.

import { sql } from "slonik";
import { type Column, primaryKey, type Table, type TableColumn } from "../catalog/catalog.ts";
import { wordsOf } from "../catalog/names.ts";
import { field, row } from "../catalog/table-sql.ts";
import { plainName } from "../export/secret-names.ts";
import { idFamily } from "../participants/workspace-match.ts";
import { type Doubt, isExclusive, type Pointer, type Route, shared } from "./routes.ts";
import type { Judging, Pair } from "./survey.ts";

/** What a column such as `post_id` is the id of. */
function stemsOf(table: Table): [Column, string][] {
  return table.columns.flatMap((column): [Column, string][] => {
    const stem = /^(.+) (id|uuid|pk)$/.exec(wordsOf(column.name))?.[1];
    const hasKey = table.outgoing.some(({ from }) => from.columns.includes(column));
    return stem === undefined || hasKey || !idFamily(column) ? [] : [[column, stem]];
  });
}

export function polymorphicPairs(table: Table): Pair[] {
  return stemsOf(table).flatMap(([id, stem]) => {
    const names = [`${stem} type`, `${stem} kind`, `${stem} model`, ...(stem === "object" ? ["content type id"] : [])];
    const kind = table.columns.find(({ name }) => names.includes(wordsOf(name)));
    return kind ? { table, kind, id } : [];
  });
}

export function spellPair({ kind, id }: Pair): string {
  return `${kind.name} and ${id.name} are a polymorphic pair`;
}

/** The tables with a key of one column, by each singular that their name may be the plural of. */
export function idsByName(tables: readonly Table[]): Map<string, TableColumn[]> {
  const ids = new Map<string, TableColumn[]>();
  for (const table of tables) {
    const [column, ...rest] = primaryKey(table);
    if (column === undefined || rest.length > 0) continue;
    const name = plainName(table.path[1]);
    for (const singular of new Set([name, name.replace(/s$/, ""), name.replace(/es$/, ""), name.replace(/ies$/, "y")]))
      ids.set(singular, [...(ids.get(singular) ?? []), { table, column }]);
  }
  return ids;
}

/** The one table that a word or a class stands for: `post`, `Post` or `Blog::Post`. */
function named(ids: Judging["ids"], name: string): TableColumn | undefined {
  const found = ids.get(plainName(name)) ?? ids.get(plainName(name.split(/::|\\|\./).at(-1) as string));
  return found?.length === 1 ? found[0] : undefined;
}

/** The columns that are named for another table, as `post_id` is. */
export function impliedKeys(ids: ReadonlyMap<string, TableColumn[]>, table: Table): Pointer[] {
  return stemsOf(table).flatMap(([column, stem]) => {
    const target = named(ids, stem);
    return target && target.table !== table ? { column, target } : [];
  });
}

/** A name proves nothing, so these are only ever offered. Undefined if the table has no such column. */
export async function keylessDoubt({ ids, routes, rows }: Judging, table: Table): Promise<Doubt | undefined> {
  const whys: string[] = [];
  const choices: Route[] = [];
  let suggested: Route | undefined;

  for (const pair of polymorphicPairs(table)) {
    const pointers: Pointer[] = [];
    const unmatched: string[] = [];
    for (const value of (await rows.kinds({ table, column: pair.kind })) ?? []) {
      const target = named(ids, value);
      if (target && routes.get(target.table) === shared) continue;
      const isOfKind = sql.fragment`${field(row, pair.kind)}::text = ${value}`;
      const fits = target && isExclusive(routes, target.table);
      if (fits && (await rows.anyValue({ table, column: pair.id }, true, target, isOfKind)))
        pointers.push({ column: pair.id, target, when: { column: pair.kind, value } });
      else unmatched.push(value);
    }
    const rest = unmatched.length > 0 ? `, and ${unmatched.length} of its kinds lead to no workspace's table` : "";
    whys.push(`${spellPair(pair)}, which no key follows${rest}`);
    if (pointers.length > 0) choices.push({ kind: "pointers", pointers });
    if (pointers.length > 0 && unmatched.length === 0) suggested ??= choices.at(-1);
  }

  const implied = impliedKeys(ids, table).filter(({ target }) => isExclusive(routes, target.table));
  for (const pointer of implied.toSorted((a, b) => Number(b.column.notNull) - Number(a.column.notNull))) {
    const { column, target } = pointer;
    const isRefuted =
      !(await rows.anyValue({ table, column }, true, target)) &&
      (await rows.anyValue({ table, column }, false, target));
    if (isRefuted) continue;
    whys.push(`${column.name} looks like a key to ${target.table.name}, but is none`);
    choices.push({ kind: "pointers", pointers: [pointer] });
    suggested ??= choices.at(-1);
  }
  if (whys.length === 0) return undefined;
  const why = whys.join("; ");
  const isPlain = whys.length === 1 && polymorphicPairs(table).length === 0;
  return {
    why,
    choices,
    suggested,
    group: isPlain ? { why: `in each, ${why}`, answer: "follow it in all of them" } : undefined,
  };
}

/** For a table such as `loans`, each of whose rows is the rest of one row that names it by a polymorphic pair. */
export async function delegatedDoubt({ ids, pairs, routes, rows }: Judging, table: Table): Promise<Doubt | undefined> {
  for (const { kind, id, table: holder } of pairs.filter((pair) => isExclusive(routes, pair.table))) {
    // A log names rows too, and has no route but by them.
    if (routes.get(holder)?.kind === "pointers") continue;
    const value = (await rows.kinds({ table: holder, column: kind }))?.find(
      (each) => named(ids, each)?.table === table,
    );
    const own = value === undefined ? undefined : named(ids, value);
    if (value === undefined || own === undefined) continue;
    const pointer = { column: own.column, target: { table: holder, column: id }, when: { column: kind, value } };
    // A `where` would not keep a row that two workspaces name.
    if ((await rows.anyRepeated(pointer.target, sql.fragment`${field(row, kind)}::text = ${value}`)) !== false)
      continue;
    const route: Route = { kind: "pointers", pointers: [pointer] };
    const isPart = (await rows.anyValue(own, false, pointer.target)) === false;
    const why = `${holder.name} names its rows by the polymorphic pair ${kind.name} and ${id.name}`;
    const group = { why: `for each, ${why}`, answer: "a row is the workspace's if the row that names it is" };
    return { why, choices: [route], ...(isPart && { suggested: route, group }) };
  }
  return undefined;
}
