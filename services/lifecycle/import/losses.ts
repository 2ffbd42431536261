// An export lacks whatever the customer may not have, such as password hashes. Loaded without a word, it would give a
// workspace that looks whole and is not. So the caller must accept each loss, or give a value in its place.

import { invalidArgument } from "../../../libs/shared/errors.ts";
import { type Column, columnOf, type Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { leftOutByDeclaration } from "../export/plan-export.ts";
import type { Binding, Declarations, Model } from "../participants/model.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import type { ImportChoices, ReadManifest } from "./source.ts";

/** The caller's values for columns that a copy lacks. */
export function givenValues({ catalog }: Model, { values = {} }: ImportChoices): Map<Column, string> {
  return new Map(
    Object.entries(values).map(([name, value]) => {
      const parts = nameParts(name);
      const table = findTable(catalog, parts.slice(0, -1));
      const column = table && columnOf(table, parts[2] as string);
      if (column === undefined)
        throw invalidArgument("values", `there is no column ${JSON.stringify(name)}; write schema.table.column`);
      if (column.filledBy === "generated") throw invalidArgument("values", `${name} is generated, and takes no value`);
      return [column, value];
    }),
  );
}

/** `filled` has the tables that the export has rows of. */
export function lossObstacles(
  model: Model,
  { builtIn }: Declarations,
  manifest: ReadManifest,
  choices: ImportChoices,
  filled: ReadonlySet<Table>,
): Obstacle[] {
  const values = givenValues(model, choices);
  const accepted = new Set((choices.acceptLosses ?? []).map((name) => JSON.stringify(nameParts(name))));
  const leftOut = manifest.listsLeftOut ? manifest.leftOut : leftOutOfOld(model, manifest);

  return leftOut.flatMap(({ dataset, what, column: columnName, keys }): Obstacle[] => {
    const binding = model.bindings.get(findTable(model.catalog, nameParts(dataset)) as Table);
    if (binding === undefined || binding.declaration.import === false) return [];
    const { table } = binding;
    if (model.catalog.recordTables.includes(table) || choices.skip?.includes(table.name)) return [];
    // The scheduler leaves out of an export only what a restored schedule does without.
    const own = builtIn.participant.tables[table.name];
    const loss = (lacks: string, parts: readonly string[], orElse = ""): Obstacle[] => {
      const name = [table.name, ...parts].join(".");
      if (choices.acceptLosses?.includes(name) || accepted.has(JSON.stringify([...table.path, ...parts]))) return [];
      return [obstacle("loss_unaccepted", `The export lacks ${lacks}; add --accept-loss ${name}${orElse}`)];
    };

    if (what === "table") return own?.export === false ? [] : loss(`the table ${table.name}`, []);
    const column = columnOf(table, columnName);
    if (column === undefined || !filled.has(table)) return [];
    const name = `${table.name}.${column.name}`;
    if (what === "json_keys") return loss(`the values of ${keys.join(", ")} in ${name}`, [column.name]);
    if (what !== "column" || own?.omit?.includes(column.name)) return [];
    // One that needs a value is refused for that, whatever is accepted.
    if (column.filledBy === "generated" || values.has(column) || needsValue(column)) return [];
    const outcome = column.filledBy === null ? "be null" : "take its default";
    return loss(`${name}, which would ${outcome}`, [column.name], `, or --set ${name}=VALUE`);
  });
}

export function needsValue({ notNull, filledBy }: Column): boolean {
  return notNull && filledBy === null;
}

/** The first manifests do not say what they left out. Today's declarations say what that is likely to have been. */
function leftOutOfOld({ bindings }: Model, { datasets }: ReadManifest): ReadManifest["leftOut"] {
  const lacking = (binding: Binding): ReadManifest["leftOut"] => {
    const dataset = datasets.find(({ name }) => name === binding.table.name);
    return leftOutByDeclaration(binding).filter(({ what, column }) =>
      what === "table"
        ? dataset === undefined
        : what === "column" && !dataset?.columns.some(({ name }) => name === column),
    );
  };
  return [...bindings.values()].flatMap(lacking);
}
