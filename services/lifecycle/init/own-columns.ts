// Whether a table's workspace column can be taken at its word.

import type { Column, Table } from "../catalog/catalog.ts";
import { idFamily } from "../participants/workspace-match.ts";
import { strayTarget } from "../participants/workspace-route.ts";
import type { Rows } from "./rows.ts";
import type { Doubt, Link } from "./routes.ts";
import type { Judging, Survey } from "./survey.ts";

export interface Objection {
  why: string;
  /** True if `check` would let a person declare the column all the same. */
  isAllowed: boolean;
}

/** Why a column with the workspace column's name may hold some other id. */
export async function objectionTo(
  { tables, names, root, doubted, ownColumns }: Survey,
  rows: Rows,
  table: Table,
  column: Column,
): Promise<Objection | undefined> {
  const { name, type } = column;
  const strayOf = (start: { table: Table; column: Column }): ReturnType<typeof strayTarget> =>
    strayTarget(
      start,
      root,
      (target) =>
        ownColumns(target.table).includes(target.column) &&
        tables.includes(target.table) &&
        target.table !== doubted?.table,
    );
  const stray = strayOf({ table, column });
  if (stray !== undefined)
    return {
      why: `its ${name} points at ${stray.table.name}.${stray.column.name}, not at a workspace`,
      isAllowed: false,
    };
  if (!idFamily(column)) return { why: `its ${name} has the type ${type}`, isAllowed: false };
  if (table.outgoing.some(({ from }) => from.columns.includes(column))) return undefined;

  const isGiven = names.includes(name);
  if (root === undefined)
    return isGiven ? undefined : { why: `no key shows that its ${name} is a workspace's id`, isAllowed: true };
  const families = [idFamily(column), idFamily(root.column)];
  if (families.includes("integer") && families.includes("uuid"))
    return { why: `its ${name} has the type ${type}, unlike a workspace's id`, isAllowed: false };
  if (name !== names[0]) {
    const keys = tables.flatMap(({ outgoing }) => outgoing).filter(({ from }) => from.columns[0]?.name === name);
    const strays = keys.map(({ from }) => strayOf({ table: from.table, column: from.columns[0] as Column }));
    if (strays[0] !== undefined && !strays.includes(undefined))
      return { why: `in other tables, ${name} points at ${strays[0].table.name}, not at a workspace`, isAllowed: true };
  }
  // A name that was given may have the ids of workspaces that are gone. Another spelling has to match in every row.
  const hasOthers = await rows.anyValue({ table, column }, false, root);
  if (isGiven ? !hasOthers || (await rows.anyValue({ table, column }, true, root)) : hasOthers === false)
    return undefined;
  const why = hasOthers
    ? `has values that are no id of ${root.table.name}`
    : "has no key, and its rows could not be read";
  return { why: `its ${name} ${why}`, isAllowed: true };
}

/** For a table with no route, and a column such as `owner_org` that may be the workspace column under another name. */
export async function lookalikeDoubt(
  { root, rows, ownColumns }: Judging,
  table: Table,
  rivals: readonly Column[],
): Promise<Doubt | undefined> {
  const column = rivals.find(
    (each) =>
      each.element === null &&
      !table.outgoing.some(({ from }) => from.columns.includes(each)) &&
      !ownColumns(table).includes(each),
  );
  if (column === undefined) return undefined;
  const link: Link = { kind: "workspace", column };
  const fits = root && (await rows.anyValue({ table, column }, false, root)) === false;
  return { why: `${column.name} may hold a workspace's id`, choices: [link], suggested: fits ? link : undefined };
}
