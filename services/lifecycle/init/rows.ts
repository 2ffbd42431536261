// What the rows say about a guess. Every answer is undefined where they could not be read, which confirms nothing.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage, sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { Column, ForeignKey, Table, TableColumn } from "../catalog/catalog.ts";
import { allOf, always, anyOf, field, list, other, pointsAt, row, source, type Sql } from "../catalog/table-sql.ts";
import { isPointedAt } from "../participants/ownership.ts";
import { pinSettings } from "../steps/step.ts";
import { columnsOf, type Link, type Pointer, type Route, type Routes } from "./routes.ts";

/** Runs `work` in a transaction of its own, so that none is open while a person thinks. */
export type Reading = <T>(work: (tx: Transaction) => Promise<T>) => Promise<T>;

const mostKinds = 100;

export class Rows {
  readonly #reading: Reading;
  readonly #answers = new Map<string, readonly string[] | undefined>();

  constructor(reading: Reading) {
    this.#reading = reading;
  }

  /** Whether any row of the table, called `row`, meets the condition. */
  async any(table: Table, condition = always): Promise<boolean | undefined> {
    const found = await this.#read(sql.fragment`select 'yes' from ${source(table, row)} where ${condition} limit 1`);
    return found && found.length > 0;
  }

  anyNull({ table, column }: TableColumn): Promise<boolean | undefined> {
    return this.any(table, sql.fragment`${field(row, column)} is null`);
  }

  /** Whether the column has a value that `ids` has too or, without `isThere`, one that it lacks. */
  anyValue(
    { table, column }: TableColumn,
    isThere: boolean,
    ids: TableColumn,
    among = always,
  ): Promise<boolean | undefined> {
    const found = sql.fragment`exists (
      select from ${source(ids.table, other)} where ${text(other, ids.column)} = ${text(row, column)})`;
    const wanted = isThere ? found : sql.fragment`not ${found}`;
    return this.any(table, allOf([sql.fragment`${field(row, column)} is not null`, among, wanted]));
  }

  /** Whether any row has two different values in these columns. */
  anyUnequal(table: Table, one: Column, another: Column): Promise<boolean | undefined> {
    return this.any(table, sql.fragment`${text(row, one)} is distinct from ${text(row, another)}`);
  }

  /** Whether, in any row that has `link`, one of the `others` leads to a workspace that `link` does not lead to. */
  async anyDisagree(routes: Routes, table: Table, link: Link, others: readonly Link[]): Promise<boolean | undefined> {
    const [own, ...rest] = [link, ...others].map((each) => workspaceOf(routes, each, row));
    if (own === undefined || rest.includes(undefined)) return undefined;
    const isSet = columnsOf(link).map((column) => sql.fragment`${field(row, column)} is not null`);
    const differ = rest.map((each) => sql.fragment`nullif(${each as Sql}, ${own}) is not null`);
    return this.any(table, allOf([...isSet, anyOf(differ)]));
  }

  /** Whether a row that `key` points at is pointed at by none of `keys`. Without `key`, whether any row is. */
  anyUnowned(keys: readonly ForeignKey[], key?: ForeignKey): Promise<boolean | undefined> {
    const isOwned = anyOf(keys.map((each) => isPointedAt(each, row)));
    const { table } = (keys[0] as ForeignKey).to;
    return this.any(table, allOf([key ? isPointedAt(key, row) : always, sql.fragment`not ${isOwned}`]));
  }

  /** Whether a membership, whose workspace is in `held`, is of a person whose `own` column names another. */
  anyGuest(key: ForeignKey, held: Column, own: Column): Promise<boolean | undefined> {
    const differs = sql.fragment`${text(`${row}_`, held)} is distinct from ${text(row, own)}`;
    return this.any(key.to.table, isPointedAt(key, row, differs));
  }

  /** Whether the column has one value twice, among the rows that meet the condition. */
  async anyRepeated({ table, column }: TableColumn, among: Sql): Promise<boolean | undefined> {
    const found = await this.#read(sql.fragment`
      select 'yes' from ${source(table, row)} where ${among} and ${field(row, column)} is not null
      group by ${field(row, column)} having count(*) > 1 limit 1`);
    return found && found.length > 0;
  }

  /** The different values of a column, if there are few. */
  async kinds({ table, column }: TableColumn): Promise<readonly string[] | undefined> {
    const found = await this.#read(sql.fragment`
      select distinct ${text(row, column)} from ${source(table, row)}
      where ${field(row, column)} is not null order by 1 limit ${mostKinds + 1}`);
    return found && found.length <= mostKinds ? found : undefined;
  }

  async #read(query: Sql): Promise<readonly string[] | undefined> {
    const key = JSON.stringify([query.sql, query.values]);
    if (this.#answers.has(key)) return this.#answers.get(key);
    const answer = await this.#reading(async (tx) => {
      // These settings make row security an error, where it would hide the very rows that disagree.
      await pinSettings(tx);
      await tx.query(sql.unsafe`set transaction read only; set local statement_timeout = '15s'`);
      return tx.anyFirst(typed<{ answer: string }>`${query}`);
    }).catch((error: unknown) => {
      if (sqlStateOf(error) === undefined || isDatabaseOutage(error)) throw error;
      return undefined;
    });
    this.#answers.set(key, answer);
    return answer;
  }
}

function text(alias: string, column: Column): Sql {
  return sql.fragment`(${field(alias, column)}::text collate "C")`;
}

/** The id of the workspace that a route leads to from the row `alias`. Undefined where there may be several. */
function workspaceOf(routes: Routes, route: Route | undefined, alias: string): Sql | undefined {
  const next = `${alias}_`;
  function ofRowIn(table: Table, condition: Sql): Sql | undefined {
    const id = workspaceOf(routes, routes.get(table), next);
    return id && sql.fragment`(select ${id} from ${source(table, next)} where ${condition} limit 1)`;
  }
  function ofPointer({ column, target, when }: Pointer): Sql | undefined {
    const holder = when && target.table.columns.includes(when.column) ? next : alias;
    const names =
      column.type === target.column.type
        ? sql.fragment`${field(next, target.column)} = ${field(alias, column)}`
        : sql.fragment`${text(next, target.column)} = ${text(alias, column)}`;
    return ofRowIn(
      target.table,
      allOf([names, when ? sql.fragment`${text(holder, when.column)} = ${when.value}` : always]),
    );
  }
  const firstOf = (ids: (Sql | undefined)[]): Sql | undefined =>
    ids.every((id) => id !== undefined) ? sql.fragment`coalesce(${list(ids)})` : undefined;

  switch (route?.kind) {
    case "workspace":
      return text(alias, route.column);
    case "through":
      return ofRowIn(route.key.to.table, pointsAt(route.key, alias, next));
    case "first":
      return firstOf(route.links.map((link) => workspaceOf(routes, link, alias)));
    case "pointers":
      return firstOf(route.pointers.map(ofPointer));
    default:
      return undefined;
  }
}
