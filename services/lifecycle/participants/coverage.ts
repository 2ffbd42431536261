import { migrationsSchema } from "../../../libs/shared/database/migrations.ts";
import type { TableDeclaration } from "../../../libs/shared/participant.ts";
import { type Catalog, primaryKey, storesRows, type Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { isReference } from "../catalog/sharding.ts";

/** The tables that one entry of `sharedTables` matches. */
export function sharedBy(catalog: Catalog, entry: string): Table[] {
  const parts = nameParts(entry);
  if (!entry.endsWith(".*")) return [findTable(catalog, parts)].filter((table) => table !== undefined);
  return parts.length === 2 ? catalog.tables.filter(({ path }) => path[0] === parts[0]) : [];
}

/**
 * The tables that count as shared. One that is named is taken at the config's word. A wildcard also matches tables that
 * are made later, so it leaves out any that has a workspace column, or a key that leads to a workspace's rows.
 * Citus's reference tables count as if a wildcard matched them.
 */
export function sharedTables(
  catalog: Catalog,
  entries: readonly string[],
  declared: ReadonlyMap<Table, { declaration: TableDeclaration }>,
): { named: Set<Table>; all: Set<Table> } {
  const named = new Set(entries.filter((entry) => !entry.endsWith(".*")).flatMap((entry) => sharedBy(catalog, entry)));
  // The table of workspaces is declared by its own `id`, which says nothing about another table's.
  const workspaceColumns = new Set(
    [...declared].flatMap(([table, { declaration }]) => {
      const { workspace } = declaration;
      const isOwnKey = String(primaryKey(table).map(({ name }) => name)) === workspace;
      return workspace === undefined || (isOwnKey && !/_id$|[a-z]Id$/.test(workspace)) ? [] : workspace.toLowerCase();
    }),
  );
  const hasColumn = ({ columns }: Table): boolean =>
    columns.some(({ name }) => workspaceColumns.has(name.toLowerCase()));
  const owned = new Set([
    ...declared.keys(),
    ...catalog.recordTables,
    ...catalog.tables.filter((table) => !named.has(table) && hasColumn(table)),
  ]);
  for (const table of owned) for (const { from } of table.incoming) if (!named.has(from.table)) owned.add(from.table);
  const matched = [...entries.flatMap((entry) => sharedBy(catalog, entry)), ...catalog.tables.filter(isReference)];
  return { named, all: new Set(matched.filter((table) => named.has(table) || !owned.has(table))) };
}

/** The tables that someone must answer for: not Tenure's ledger of migrations, an extension's, or the record. */
export function needingDeclaration(catalog: Catalog): Table[] {
  return catalog.tables.filter(
    (table) =>
      storesRows(table) &&
      !table.inExtension &&
      table.path[0] !== migrationsSchema &&
      !catalog.recordTables.includes(table),
  );
}

/** Undefined if every table is accounted for. */
export function unclaimedMessage(names: readonly string[]): string | undefined {
  if (names.length === 0) return undefined;
  return `Unclaimed tables may hold the workspace's rows: ${names.join(", ")}; declare each in a participant or name it in sharedTables, and restart the service`;
}
