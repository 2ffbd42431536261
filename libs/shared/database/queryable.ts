import { type FragmentSqlToken, sql } from "slonik";
import type { Queries } from "./database.ts";

/** A pg client, or a small adapter around another library's transaction. Every parameter is a string or null. */
export interface TextQueryable {
  query(text: string, params: (string | null)[]): Promise<{ rows: unknown[] } | unknown[]>;
}

/** A connection or transaction that belongs to the caller. */
export type Queryable = Queries | TextQueryable;

/** Your own database client, as `run.using` takes it. */
export interface Adapter<Tx> {
  /** Commits if `work` resolves, and rolls back and rejects if it rejects. */
  transaction<T>(work: (tx: Tx) => Promise<T>): Promise<T>;
  /** A transaction of that client, as the schedules library and `run.completeIn` take it. */
  queryable(tx: Tx): TextQueryable;
}

/**
 * Runs a statement on any client. Each row must be one text column named `json`, so that the client's own type parsers
 * cannot change a value; each parameter must be cast from text, as in `${count}::text::int`, for the same reason.
 */
export async function queryJson<Row>(db: Queryable, statement: FragmentSqlToken): Promise<Row[]> {
  const params = statement.values.map((value) => (value === null ? null : String(value as string | number | boolean)));
  const result =
    "oneFirst" in db
      ? await db.query(sql.unsafe`${statement}`)
      : await db.query(statement.sql.replaceAll("$slonik_", "$"), params);
  const rows = (Array.isArray(result) ? result : result.rows) as readonly { json: string }[];
  return rows.map((row) => JSON.parse(row.json) as Row);
}

/** A list as one parameter of such a statement, for `= any (...)`. */
export function arrayOf(values: readonly (string | number)[], type: "text" | "int8" | "uuid"): FragmentSqlToken {
  return sql.fragment`array(select json_array_elements_text(${JSON.stringify(values)}::text::json)::${sql.identifier([type])})`;
}
