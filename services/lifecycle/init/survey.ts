// What is known of a schema before any table is decided: which table has the workspaces, and which columns hold their ids.

import { invalidArgument } from "../../../libs/shared/errors.ts";
import { type Catalog, type Column, columnOf, primaryKey, type Table, type TableColumn } from "../catalog/catalog.ts";
import { findTable, nameParts, noSuchTable, wordsOf } from "../catalog/names.ts";
import { plainName } from "../export/secret-names.ts";
import { idFamily } from "../participants/workspace-match.ts";
import { isFirm, type Routes } from "./routes.ts";
import type { Rows } from "./rows.ts";

export interface Survey {
  /** Those that need a decision. */
  tables: readonly Table[];
  /** The names of the workspace column, as they were given. */
  names: readonly string[];
  /** The id of the table with one row for each workspace. */
  root: TableColumn | undefined;
  /** What the keys take for the root, though it has a workspace column of its own. */
  doubted: TableColumn | undefined;
  /** The tables from which some chain of keys leads to a workspace. */
  reachable: ReadonlySet<Table>;
  /** Those of them whose chain is NOT NULL. */
  firmlyReachable: ReadonlySet<Table>;
  /** A table's workspace columns, in any spelling: `tenantId` counts where `tenant_id` was given. */
  ownColumns(table: Table): Column[];
  /** The columns whose name and type suggest that they hold a workspace's id, as `buyer_org` does. */
  lookalikes(table: Table): Column[];
}

/** What the rules for one table have to go by. */
export interface Judging extends Survey {
  routes: Routes;
  rows: Rows;
  /** The tables' ids, by what a column or a class may call them. */
  ids: ReadonlyMap<string, TableColumn[]>;
  pairs: readonly Pair[];
}

/** A polymorphic pair: `kind` says which table `id` is of. */
export interface Pair {
  table: Table;
  kind: Column;
  id: Column;
}

/** True for a table that needs a decision, and has none yet. */
export function isOpen({ routes, tables }: Judging, table: Table): boolean {
  return !routes.has(table) && tables.includes(table);
}

/** Words for a workspace, whatever this product calls its own. */
const workspaceWords = ["workspace", "tenant", "org", "organization", "organisation"];

export function surveyOf(
  tables: readonly Table[],
  names: readonly string[],
  { root, doubted }: Partial<Pick<Survey, "root" | "doubted">>,
): Survey {
  const ownColumns = (table: Table): Column[] => columnsNamed(table, names);
  const words = [...names, root?.table.path[1] ?? ""].flatMap(
    (name) =>
      wordsOf(name)
        .split(" ")
        .findLast((word) => !/^(id|uuid|key|)$/.test(word))
        ?.replace(/ies$/, "y")
        .replace(/s$/, "") ?? [],
  );
  const anyWord = [...workspaceWords, ...words].map((word) => RegExp.escape(word)).join("|");
  const lookalike = new RegExp(`(^| )(${anyWord})s?( ?(ids?|uuid|key|slug|ref))?$`);

  function reach(firmly: boolean): Set<Table> {
    const found = new Set([...tables.filter((table) => ownColumns(table).length > 0), ...(root ? [root.table] : [])]);
    for (const table of found) for (const key of table.incoming) if (!firmly || isFirm(key)) found.add(key.from.table);
    return found;
  }

  return {
    tables,
    names,
    root,
    doubted,
    reachable: reach(false),
    firmlyReachable: reach(true),
    ownColumns,
    lookalikes: ({ columns }) =>
      columns.filter(
        (each) => idFamily({ ...each, type: each.element ?? each.type }) && lookalike.test(wordsOf(each.name)),
      ),
  };
}

function columnsNamed({ columns }: Table, names: readonly string[]): Column[] {
  const wanted = names.map(plainName);
  return columns.filter(({ name }) => wanted.includes(plainName(name)));
}

/** Refuses a name that no table has, since a misspelt one would leave its tables to worse routes. */
export function requireColumns(tables: readonly Table[], names: readonly string[]): void {
  const missing = names.filter((name) => !tables.some((table) => columnOf(table, name)));
  if (names.length > 0 && missing.length === 0) return;
  const byName = Map.groupBy(
    tables.flatMap(({ columns }) => columns.filter(({ name }) => /.id$/i.test(name))),
    ({ name }) => name,
  );
  const common = [...byName].sort(([, a], [, b]) => b.length - a.length).slice(0, 3);
  const hint =
    common.length > 0
      ? `the commonest id columns are ${common.map(([name]) => name).join(", ")}`
      : "check TENURE_DATABASE_URL";
  const listed = missing.map((name) => JSON.stringify(name)).join(" or ") || '""';
  throw invalidArgument("--workspace-column", `no table has a column ${listed}; ${hint}`);
}

/** The table of workspaces: the one that is named, the one under the record, or the one that the keys show. */
export async function findRoot(
  catalog: Catalog,
  tables: readonly Table[],
  names: readonly string[],
  named: string | undefined,
  rows: Rows,
): Promise<Partial<Pick<Survey, "root" | "doubted">>> {
  if (named !== undefined) return { root: namedRoot(catalog, named, names) };
  const { record, recordId } = catalog;
  const found = likelyRoot(tables, names);
  if (found === undefined) return { root: recordId };
  const { table, column: id } = found;
  const own = columnsNamed(table, names).find((column) => column !== id);
  const isRoot = own === undefined || ((await rows.any(table)) && (await rows.anyUnequal(table, id, own)) === false);
  if (record === undefined) return isRoot ? { root: found } : { doubted: found };
  // A record that `init` wrote earlier is a table of its own, which repeats the ids of the application's.
  const isRepeated =
    isRoot &&
    recordId?.table === record &&
    (await rows.any(table)) &&
    (await rows.anyValue(found, false, recordId)) === false;
  return { root: isRepeated && record.incoming.length === 0 ? found : recordId };
}

/** Where most foreign keys on the first name that has any point or, with none, the table whose whole key the column is. */
function likelyRoot(tables: readonly Table[], names: readonly string[]): TableColumn | undefined {
  const keys = tables.flatMap(({ outgoing }) => outgoing).filter(({ from }) => from.columns.length === 1);
  for (const name of names) {
    const targets = keys
      .filter(({ from }) => columnsNamed(from.table, [name]).includes(from.columns[0] as Column))
      .map(({ to }) => to);
    const [best] = [...Map.groupBy(targets, ({ table }) => table).values()].sort((a, b) => b.length - a.length);
    if (best?.[0] !== undefined) return { table: best[0].table, column: best[0].columns[0] as Column };
  }
  const keyed = tables.flatMap((table) => {
    const [column, ...rest] = primaryKey(table);
    return column && rest.length === 0 && names.includes(column.name) ? { table, column } : [];
  });
  return keyed.length === 1 ? keyed[0] : undefined;
}

function namedRoot(catalog: Catalog, name: string, names: readonly string[]): TableColumn {
  const table = findTable(catalog, nameParts(name));
  if (table === undefined) throw invalidArgument("--workspace-table", noSuchTable(catalog, name));
  const pointedAt = table.incoming.find(({ from }) => names.includes(String(from.columns.map((each) => each.name))));
  const [id, ...rest] = pointedAt?.to.columns ?? primaryKey(table);
  if (id !== undefined && rest.length === 0) return { table, column: id };
  throw invalidArgument("--workspace-table", `${table.name} has no primary key of one column`);
}
