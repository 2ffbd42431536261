// A backup or an export outlives migrations. This gives its tables and columns the names that they have today.

import { type Catalog, columnOf, type QualifiedName } from "../catalog/catalog.ts";
import { nameParts, tableName } from "../catalog/names.ts";
import type { ImportSettings } from "./settings.ts";
import type { ExportedDataset, ReadManifest } from "./source.ts";

/**
 * By each name that a copy has, the name that it has today. A rename does not apply to a copy that has the new name too,
 * unless that is renamed in its turn: such a copy was made afterwards, and the old name is something else in it.
 * `exists` is also true of what has been dropped.
 */
export function currentNames(
  had: readonly string[],
  renamed: ReadonlyMap<string, string>,
  exists: (name: string) => boolean,
): Map<string, string> {
  function applies(name: string, hops = 0): boolean {
    const next = renamed.get(name);
    return next !== undefined && hops < renamed.size && (!had.includes(next) || applies(next, hops + 1));
  }
  function current(name: string): string {
    let found = applies(name) ? (renamed.get(name) as string) : name;
    // Something may have been renamed more than once.
    for (let hops = 0; found !== name && !exists(found) && hops < renamed.size; hops++)
      found = renamed.get(found) ?? found;
    // The config may be ahead of the migration.
    return exists(name) && !exists(found) ? name : found;
  }
  return new Map(had.map((name) => [name, current(name)]));
}

/** Also takes out the tables and columns that have been dropped, and lists those that had values. */
export function withCurrentNames(
  manifest: ReadManifest,
  catalog: Catalog,
  settings: ImportSettings = {},
): { manifest: ReadManifest; dropped: string[] } {
  const tableIn = (parts: string[]): string => tableName(parts.slice(0, 2) as unknown as QualifiedName);
  const renames = Object.entries(settings.renamed ?? {}).map(([from, to]) => ({
    from: nameParts(from),
    to: nameParts(to),
  }));
  const drops = (settings.dropped ?? []).map(nameParts);
  const tableRenames = new Map(
    renames.filter(({ from }) => from.length === 2).map(({ from, to }) => [tableIn(from), tableIn(to)]),
  );
  const had = [...manifest.datasets.map(({ name }) => name), ...manifest.leftOut.map(({ dataset }) => dataset)];
  const isTable = (name: string): boolean =>
    catalog.byName.has(name) || drops.some((parts) => parts.length === 2 && tableIn(parts) === name);
  const tables = currentNames([...had, ...manifest.sharedRows.map(({ table }) => table)], tableRenames, isTable);
  const tableNow = (name: string): string => tables.get(name) ?? name;

  /** A column is declared under its table's name of today or, if no table has that now, under any former one. */
  function isAbout(parts: string[], table: string): boolean {
    const named = tableIn(parts);
    if (named === tableNow(table) || catalog.byName.has(named)) return named === tableNow(table);
    return currentNames([named], tableRenames, isTable).get(named) === tableNow(table);
  }
  function hasColumn(table: string, name: string): boolean {
    const found = catalog.byName.get(tableNow(table));
    return found !== undefined && columnOf(found, name) !== undefined;
  }
  /** What is declared dropped and is there all the same is loaded, so that no slip in the config loses it. */
  function isDropped(table: string, column?: string): boolean {
    const isThere = column === undefined ? catalog.byName.has(tableNow(table)) : hasColumn(table, column);
    return !isThere && drops.some((parts) => parts[2] === column && isAbout(parts, table));
  }
  function columnsNow(table: string, names: readonly string[]): string[] {
    const own = renames.filter(({ from }) => from.length === 3 && isAbout(from, table));
    if (own.length === 0) return [...names];
    const listed = [
      ...(manifest.datasets.find(({ name }) => name === table)?.columns ?? []).map(({ name }) => name),
      ...manifest.leftOut.filter(({ dataset }) => dataset === table).map(({ column }) => column),
    ];
    const current = currentNames(
      [...names, ...listed],
      new Map(own.map(({ from, to }) => [from[2] as string, to.at(-1) as string])),
      (name) => hasColumn(table, name) || isDropped(table, name),
    );
    return names.map((name) => current.get(name) as string);
  }

  const dropped: string[] = [];
  const datasets = manifest.datasets.flatMap((dataset): ExportedDataset[] => {
    const name = tableNow(dataset.name);
    const lost = dataset.records > 0 ? dropped : [];
    if (isDropped(dataset.name)) {
      lost.push(name);
      return [];
    }
    const names = columnsNow(
      dataset.name,
      dataset.columns.map(({ field }) => field),
    );
    const all = dataset.columns.map((column, at) => ({ ...column, name: names[at] as string }));
    const gone = all.filter((column) => isDropped(dataset.name, column.name));
    lost.push(...gone.map((column) => `${name}.${column.name}`));
    const columns = all.filter((column) => !gone.includes(column));
    return [{ ...dataset, name, columns, primaryKey: columnsNow(dataset.name, dataset.primaryKey) }];
  });
  const leftOut = manifest.leftOut.map((each) => ({
    ...each,
    dataset: tableNow(each.dataset),
    column: columnsNow(each.dataset, [each.column])[0] as string,
  }));
  const sharedRows = manifest.sharedRows.map((each) => ({
    ...each,
    dataset: tableNow(each.dataset),
    link: columnsNow(each.dataset, each.link),
    table: tableNow(each.table),
    columns: columnsNow(each.table, each.columns),
  }));
  return { manifest: { ...manifest, datasets, leftOut, sharedRows }, dropped };
}
