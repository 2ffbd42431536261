// Matches an export with the database: which table and columns each dataset goes to, and in what order.

import { sql } from "slonik";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import type { ImportRule, SchedulerTransfer } from "../../../libs/shared/participant.ts";
import { type Column, columnOf, selfKeys, type Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { row } from "../catalog/table-sql.ts";
import type { Part } from "../export/export.ts";
import { exportedColumns } from "../export/read-chunk.ts";
import {
  type Binding,
  type Declarations,
  isExported,
  type Model,
  ownersOf,
  recordParticipant,
} from "../participants/model.ts";
import { mayBeShared } from "../participants/ownership.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import { isSealed } from "../staging/purpose.ts";
import { givenValues, lossObstacles, needsValue } from "./losses.ts";
import { withCurrentNames } from "./renames.ts";
import { keyFor, type SharedRows } from "./shared-rows.ts";
import {
  type ExportedColumn,
  type ExportedDataset,
  type ImportChoices,
  type ImportContext,
  type ReadManifest,
  readManifest,
} from "./source.ts";

export interface SourcePart extends Part {
  /** The table whose rows its records are. */
  from: Binding;
  fields: readonly ExportedColumn[];
  rule: ImportRule;
  /** How many records the parts before it have. */
  before: number;
}

/** All that goes into one table. */
export interface Load {
  binding: Binding;
  parts: SourcePart[];
  records: number;
  /** Those that the export or the caller gives a value for, in the table's order. */
  columns: Column[];
  /** The caller's, as text. */
  values: ReadonlyMap<Column, string>;
  /** Those of them that must read back the same. */
  compared: Column[];
  /** Those that tell one row from another. Empty if the export has no unique key of the table. */
  key: Column[];
  /** The primary key that the rows had where they come from. */
  formerKey: readonly string[];
  rule: ImportRule;
  /** The loads that must share a transaction with this one, itself among them. */
  cycle: Load[];
}

export interface Layout {
  manifest: ReadManifest;
  /** A table comes after those that it points at, unless they are in one cycle. */
  loads: ReadonlyMap<Table, Load>;
  /** The datasets, and the dropped columns, that have values and are not loaded. */
  skipped: string[];
  /** The `ownedBy` tables whose rows are known by their key alone. */
  kept: readonly Table[];
  /** The links to shared rows that are to be compared. */
  sharedRows: SharedRows[];
  obstacles: Obstacle[];
}

const mostLayouts = 4;
const layouts = new WeakMap<Model, Map<string, Layout>>();

/** The last few are remembered, so that a step's cost does not grow with the size of the manifest. */
export async function layoutOf(context: ImportContext, model: Model): Promise<Layout> {
  const { source, models, scheduler } = context;
  const { bucket, prefix, purpose, skip, keepShared, acceptLosses, values, manifestSha256 } = source;
  const known = layouts.get(model) ?? new Map<string, Layout>();
  const nameFor = (sha256 = ""): string =>
    JSON.stringify([bucket, prefix, purpose, skip, keepShared, acceptLosses, values, sha256]);
  const layout =
    known.get(nameFor(manifestSha256)) ??
    layOut(model, models.declarations, scheduler, await readManifest(context), source);
  layouts.set(model, known.set(nameFor(layout.manifest.sha256), layout));
  if (known.size > mostLayouts) known.delete(known.keys().next().value as string);
  return layout;
}

export function layOut(
  model: Model,
  declarations: Declarations,
  scheduler: SchedulerTransfer,
  stored: ReadManifest,
  choices: ImportChoices,
): Layout {
  const { skip = [], keepShared = [] } = choices;
  const isMove = choices.purpose === "move";
  const { manifest, dropped } = withCurrentNames(stored, model.catalog, declarations.imports);
  const values = givenValues(model, choices);
  const rules = new Map(Object.entries(isMove ? scheduler.moved : scheduler.restored));
  const bindingOf = (name: string): Binding | undefined =>
    model.bindings.get(findTable(model.catalog, nameParts(name)) as Table);
  const unknown = skip.find((name) => !manifest.datasets.some((dataset) => dataset.name === name));
  if (unknown !== undefined)
    throw invalidArgument("skip", `the export has no dataset ${JSON.stringify(unknown)}; write schema.table`);
  const needed = skip.find((name) => isMove && Object.hasOwn(scheduler.participant.tables, name));
  if (needed !== undefined)
    throw invalidArgument("skip", `a move cannot leave out ${needed}, or occurrences would run twice or never`);
  const kept = keepShared.flatMap((name) => {
    const binding = bindingOf(name);
    if (binding?.route.kind === "ownedBy") return binding.table;
    if (manifest.sharedRows.some(({ table }) => table === name)) return [];
    const fault = "is neither declared with ownedBy, nor a shared table that the export points at";
    throw invalidArgument("keep_shared", `${JSON.stringify(name)} ${fault}`);
  });

  const loads = new Map<Table, Load>();
  // What the scheduler has dropped was its own bookkeeping.
  const skipped = dropped.filter((name) => !name.startsWith("tenure."));
  const obstacles: Obstacle[] = [];
  for (const dataset of manifest.datasets) {
    const from = bindingOf(dataset.name);
    if (skip.includes(dataset.name) || isNeverLoaded(model, dataset, from)) {
      if (dataset.records > 0) skipped.push(dataset.name);
    } else if (from !== undefined) {
      const rule = rules.get(from.table.name) ?? {};
      const binding = bindingOf(rule.into ?? dataset.name) as Binding;
      const load = loads.get(binding.table) ?? emptyLoad(binding, rules.get(binding.table.name) ?? {}, values);
      loads.set(binding.table, load);
      if (dataset.parts[0] === undefined) continue;
      obstacles.push(...misfits(dataset, from, values));
      addDataset(load, dataset, from, rule);
    } else if (dataset.records > 0) {
      const message = `No participant here declares ${dataset.name}; declare it, list it in the config's imports.renamed or imports.dropped, or leave it out with --skip`;
      obstacles.push(obstacle("unknown_table", message));
    }
  }
  const filled = new Set([...loads.values()].flatMap(({ parts }) => parts.map(({ from }) => from.table)));
  if (!isSealed(choices)) obstacles.push(...lossObstacles(model, declarations, manifest, choices, filled));
  const sharedRows = manifest.sharedRows.filter((each) => {
    const load = loads.get(bindingOf(each.dataset)?.table as Table);
    const isGiven = each.link.every((name) => load?.columns.some((column) => column.name === name));
    return load && isGiven && !keepShared.includes(each.table) && keyFor(model, load.binding, each) !== undefined;
  });
  return { manifest, loads: inOrder(loads), skipped, kept, sharedRows, obstacles };
}

function isNeverLoaded({ catalog }: Model, dataset: ExportedDataset, binding: Binding | undefined): boolean {
  const hasOwnReader = !dataset.name.includes(".");
  if (dataset.participant === recordParticipant || hasOwnReader) return true;
  if (binding === undefined) return false;
  return catalog.recordTables.includes(binding.table) || !isExported(binding) || binding.declaration.import === false;
}

export function filledLoads({ loads }: Layout): Load[] {
  return [...loads.values()].filter(({ records }) => records > 0);
}

function emptyLoad(binding: Binding, rule: ImportRule, values: Load["values"]): Load {
  return { binding, rule, values, parts: [], records: 0, columns: [], compared: [], key: [], formerKey: [], cycle: [] };
}

function addDataset(load: Load, dataset: ExportedDataset, from: Binding, rule: ImportRule): void {
  // Rows from two tables were never under one key.
  load.formerKey = load.parts.length === 0 ? dataset.primaryKey : [];
  for (const part of dataset.parts) {
    load.parts.push({ ...part, from, fields: dataset.columns, rule, before: load.records });
    load.records += part.records;
  }
  const { table } = load.binding;
  const given = [...dataset.columns.map(({ name }) => name), ...Object.keys(rule.set?.(sql.identifier([row])) ?? {})];
  load.columns = table.columns.filter(
    (column) => given.includes(column.name) || load.columns.includes(column) || load.values.has(column),
  );
  // A generated column may be made from one that the export left out.
  load.compared = exportedColumns(load.binding).filter(
    (column) =>
      load.columns.includes(column) && column.filledBy !== "generated" && !load.rule.unsteady?.includes(column.name),
  );
  load.key =
    table.indexes
      .filter(({ unique }) => unique)
      .toSorted((a, b) => Number(b.primary) - Number(a.primary))
      .map(({ columns }) => columns.map((name) => columnOf(table, name as string) as Column))
      .find((columns) =>
        columns.every((column) => column.notNull && load.columns.includes(column) && !load.values.has(column)),
      ) ?? [];
}

function misfits(dataset: ExportedDataset, binding: Binding, values: Load["values"]): Obstacle[] {
  const { table, route, largeObjects } = binding;
  const differences = dataset.columns.flatMap(({ name, type, filledBy, largeObject }) => {
    const column = columnOf(table, name);
    if (column === undefined) {
      const full = JSON.stringify(`${table.name}.${name}`);
      return `the copy has the column ${JSON.stringify(name)}, which the table lacks; in the config's imports, write renamed: { ${full}: "its new name" } or dropped: [${full}]`;
    }
    if (values.has(column)) throw invalidArgument("values", `${table.name}.${name} has values of its own in the copy`);
    if (largeObjects.includes(column) !== largeObject)
      return `${name} is a large object in only one of the copy and the config; make the config fit`;
    if (type === undefined) return [];
    if (!holdsAll(column.declaredType, type))
      return `${name} is ${type} in the copy, and ${column.declaredType} here; migrate the table to fit`;
    return column.filledBy === "generated" && filledBy !== "generated"
      ? `${name} is generated here, so the copy's values would be lost; migrate the table to fit`
      : [];
  });
  const ties = route.kind === "workspace" ? [route.column] : route.kind === "through" ? route.key.from.columns : [];
  const lacking = table.columns.filter(
    (column) =>
      !dataset.columns.some(({ name }) => name === column.name) &&
      !values.has(column) &&
      (ties.includes(column) || needsValue(column)),
  );
  return [
    ...differences.map((fault) => obstacle("columns_differ", `${table.name}: ${fault}`)),
    ...lacking.map((column) => {
      const why = ties.includes(column) ? "says whose a row is" : "is NOT NULL with no default";
      const message = `${table.name}: the copy lacks ${column.name}, which ${why}; add --set ${table.name}.${column.name}=VALUE, or leave the table out with --skip`;
      return obstacle("omitted_column", message);
    }),
  ];
}

const integers = ["smallint", "integer", "bigint", "numeric"];

/** True if a column of this type stores every value of the exported type unchanged, or else raises an error. */
export function holdsAll(type: string, exported: string): boolean {
  // Whether a type is spelled with its schema depends on the search path.
  const [to = "", from = ""] = [type, exported].map((each) => each.replace(/^("([^"]|"")+"|[^."(]+)\./, ""));
  if (to === from) return true;
  if (integers.includes(from)) return integers.includes(to);
  if ([to, from].every((each) => /^(text|character varying(\(\d+\))?)$/.test(each))) return true;
  const [toScale, fromScale] = [to, from].map((each) => Number(/^numeric\(\d+,(\d+)\)$/.exec(each)?.[1]));
  return (
    from.startsWith("numeric(") && !from.endsWith("]") && (to === "numeric" || Number(toScale) >= Number(fromScale))
  );
}

/**
 * Sorts the loads and gives each its cycle, by Tarjan's algorithm. An `ownedBy` row is nobody's until a row points at it,
 * and no erasure would find it. So it needs its owners as much as they need it.
 */
function inOrder(loads: ReadonlyMap<Table, Load>): Map<Table, Load> {
  const ordered = new Map<Table, Load>();
  const stack: Load[] = [];
  const depths = new Map<Load, number>();

  /** Returns the depth of the lowest load on the stack that this one leads back to. */
  function visit(load: Load): number {
    const { table, dependsOn } = load.binding;
    if (ordered.has(table)) return Infinity;
    if (depths.has(load)) return depths.get(load) as number;
    const depth = stack.push(load) - 1;
    depths.set(load, depth);
    const owners = ownersOf(load.binding).map(({ owner }) => owner.table);
    const needed = load.records === 0 ? [] : [...table.outgoing.map(({ to }) => to.table), ...dependsOn, ...owners];
    const lowest = Math.min(depth, ...needed.flatMap((each) => loads.get(each) ?? []).map(visit));
    if (lowest < depth) return lowest;
    const cycle = stack.splice(depth);
    for (const member of cycle) ordered.set(member.binding.table, Object.assign(member, { cycle }));
    return Infinity;
  }

  for (const load of loads.values()) visit(load);
  return ordered;
}

/** True if all of the table goes in one transaction. Without a key, shared rows cannot say which parts are loaded. */
export function isLoadedWhole({ cycle, key, binding }: Load): boolean {
  return cycle.length > 1 || (key.length === 0 && mayBeShared(binding));
}

export function isSideBySide(load: Load): boolean {
  return !isLoadedWhole(load) && load.key.length > 0 && selfKeys(load.binding.table).length === 0;
}
