// The workspace's record, as the first datasets of an export. The tables that store it also hold what the product thinks
// of its customer, so only the record's own columns are exported, and those that `exportOverrides` includes.

import { sql } from "slonik";
import type { Participant, TableDeclaration } from "../../../libs/shared/participant.ts";
import { type Catalog, type Column, columnOf, storesRows, type Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { isUnique } from "../catalog/record-source.ts";
import { bindTables, type Declared, holdsOids } from "./bind-tables.ts";
import { type Binding, type BoundParticipant, type Declarations, recordParticipant } from "./model.ts";
import { workspaceRoute } from "./workspace-route.ts";

export const recordColumnNames: readonly string[] = ["id", "standing", "status", "time_zone"];

/** The record as a participant: itself and, if it is a view, the tables that store it. */
export function recordDeclaration(catalog: Catalog, record: Table, { participants }: Declarations): Participant {
  const { recordId, recordTables } = catalog;
  const retain = "the workspace record";
  const tables: Record<string, TableDeclaration> = {
    [record.name]: { retain, where: (id, row) => sql.fragment`${row}.id::text collate "C" = ${id}` },
  };
  if (recordId !== undefined && typeof workspaceRoute(catalog, record, recordId, () => true) !== "string") {
    tables[recordId.table.name] = { retain, workspace: recordId.column.name };
    for (const { from, weakness } of recordId.table.incoming) {
      if (!recordTables.includes(from.table) || weakness !== null || !isUnique(from.table, from.columns)) continue;
      tables[from.table.name] ??= { retain, through: from.columns.map(({ name }) => name) };
    }
  }
  const taken = Object.values(participants).flatMap((each) => Object.keys(each.tables).map(nameParts));
  for (const parts of taken) delete tables[findTable(catalog, parts)?.name ?? ""];
  // Nobody can be asked what the record's oid columns are, so they are exported as numbers.
  for (const [name, declaration] of Object.entries(tables)) {
    const oids = (catalog.byName.get(name) as Table).columns.filter(holdsOids);
    declaration.largeObjects = Object.fromEntries(oids.map((column) => [column.name, false]));
  }
  return { tables };
}

export function bindRecord(
  catalog: Catalog,
  declaration: Participant,
  declared: ReadonlyMap<Table, Declared>,
  { exportOverrides, wholeRecord }: Declarations,
  overrideFaults: readonly string[],
): BoundParticipant {
  const record = catalog.record as Table;
  const own = new Map(
    Object.entries(declaration.tables).map(([name, each]): [Table, Declared] => [
      catalog.byName.get(name) as Table,
      { participant: recordParticipant, declaration: each },
    ]),
  );
  const faults = [...overrideFaults];
  const included = new Map<Table, readonly string[]>();
  for (const [name, { include }] of Object.entries(exportOverrides)) {
    if (include === undefined) continue;
    const table = findTable(catalog, nameParts(name)) as Table;
    const missing = own.has(table) ? include.filter((column) => !columnOf(table, column)) : [];
    if (!own.has(table))
      faults.push(
        `exportOverrides: ${name}: include is only for the workspace record; any other table is exported whole, but for its omit`,
      );
    else if (missing.length > 0)
      faults.push(`exportOverrides: ${name}: include names ${missing.join(", ")}, which it does not have`);
    else included.set(table, include);
  }

  const others = [...declared].filter(([table]) => catalog.recordTables.includes(table));
  const bound = bindTables(catalog, record, new Map([...others, ...own]), new Set());
  const bindings = [...own.keys()].flatMap((table) => {
    const binding = bound.get(table) as Binding | string[];
    const include = wholeRecord && storesRows(table) ? table.columns.map(({ name }) => name) : included.get(table);
    if (!Array.isArray(binding)) return narrowed(binding, record, include ?? []);
    faults.push(...binding.map((fault) => `exportOverrides: ${table.name}: ${fault}`));
    return [];
  });
  return { name: recordParticipant, declaration, bindings: bindings.reverse(), stages: [], faults };
}

/** A table under a view is exported only if some of its columns are included, and then with those that say whose its row is. */
function narrowed(binding: Binding, record: Table, include: readonly string[]): Binding {
  const { table, declaration } = binding;
  const given = table === record ? recordColumnNames : [declaration.workspace ?? declaration.through ?? []].flat();
  return {
    ...binding,
    declaration: table === record || include.length > 0 ? declaration : { ...declaration, export: false },
    key: storesRows(table) ? binding.key : [columnOf(table, "id") as Column],
    included: table.columns.filter(({ name }) => given.includes(name) || include.includes(name)),
  };
}
