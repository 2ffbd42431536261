// Routes as the text of a config.

import type { TableDeclaration } from "../../../libs/shared/participant.ts";
import type { Column, Table } from "../catalog/catalog.ts";
import { ownerName, quoted, sqlName } from "../catalog/names.ts";
import { onlyMentions } from "../participants/people.ts";
import { idFamily } from "../participants/workspace-match.ts";
import { exporting } from "./export-rules.ts";
import {
  columnsOf,
  describeRoute,
  isBookmark,
  type Link,
  type Pointer,
  type Route,
  type Routes,
  shared,
  tablesRead,
} from "./routes.ts";
import type { Survey } from "./survey.ts";

/** A table's line. With `note` it is a comment, which has the route as a suggestion if there is one. */
export interface Entry {
  table: Table;
  routes: Routes;
  note?: string;
}

export function configText(
  survey: Survey,
  record: string,
  entries: readonly Entry[],
  included: readonly [string, string[]][],
): string {
  function linesOf({ table, routes, note }: Entry): string[] {
    const name = JSON.stringify(table.name);
    const route = routes.get(table);
    const line = route && (route === shared ? `${name},` : `${name}: ${declarationText(survey, routes, table)},`);
    if (note !== undefined) return [comment(`${name} is unclaimed: ${note}`), ...(line ? [comment(line)] : [])];
    return [...(route?.kind === "pointers" ? [comment(describeRoute(route))] : []), line as string];
  }
  const isShared = ({ table, routes }: Entry): boolean => routes.get(table) === shared;
  const declared = entries.filter((entry) => !isShared(entry)).flatMap(linesOf);
  const sharedLines = entries.filter(isShared).flatMap(linesOf);
  const overrides = included.map(([table, names]) => `${JSON.stringify(table)}: { include: ${literal(names)} }`);
  const usesSql = entries.some(({ table, routes }) => /^(first|pointers)$/.test(routes.get(table)?.kind ?? ""));
  return `import { defineConfig${usesSql ? ", sql" : ""} } from "tenure";

export default defineConfig({
  workspaces: ${JSON.stringify(record)},
  participants: {
    app: {
      tables: {
        ${declared.join("\n        ")}
      },
    },
  },
  // Tables that hold no workspace's rows, such as "public.currencies" or "reference.*".
  sharedTables: [${sharedLines.map((line) => `\n    ${line}`).join("")}${sharedLines.length > 0 ? "\n  " : ""}],${overrides.length > 0 ? `\n  // The columns of the workspace's record that its customer is given in an export.\n  exportOverrides: { ${overrides.join(", ")} },` : ""}
});
`;
}

/** A line break in a name would end the comment. */
function comment(text: string): string {
  return `// ${text.replace(/[\n\r\u2028\u2029]/g, " ")}`;
}

function literal(value: unknown): string {
  return Array.isArray(value) ? `[${value.map(literal).join(", ")}]` : JSON.stringify(value);
}

function oneOrList(names: readonly string[]): string | readonly string[] {
  return names.length === 1 ? (names[0] as string) : names;
}

function declarationText(survey: Survey, routes: Routes, table: Table): string {
  const route = routes.get(table) as Route;
  const isCondition = route.kind === "first" || route.kind === "pointers";
  const declaration = {
    ...routeFields(survey, routes, route),
    acceptSetNull: clearedKeys(survey, routes, table),
    ...exporting(table),
  };
  const fields = Object.entries(declaration)
    .filter(([, value]) => !Array.isArray(value) || value.length > 0)
    .map(([key, value]) => `${key}: ${literal(value)}`);
  const where = isCondition
    ? [`where: (id, row) => sql.fragment\`${condition(survey, routes, route, "${row}", 1)}\``]
    : [];
  return `{ ${[...where, ...fields].join(", ")} }`;
}

function routeFields(survey: Survey, routes: Routes, route: Route): TableDeclaration {
  if (route.kind === "workspace") return { workspace: route.column.name };
  if (route.kind === "through") return { through: oneOrList(route.key.from.columns.map(({ name }) => name)) };
  if (route.kind !== "ownedBy") {
    const read = new Set(tablesRead(routes, route).filter((table) => survey.tables.includes(table)));
    return { dependsOn: [...read].map(({ name }) => name) };
  }
  const doubted = route.keys.filter((key) => {
    const from = routes.get(key.from.table);
    return onlyMentions(
      key,
      from?.kind === "workspace" ? { workspace: from.column.name } : {},
      route.keys.length === 1,
    );
  });
  const toRoot = route.keys[0]?.to.table.outgoing.filter(({ to }) => to.table === survey.root?.table) ?? [];
  return {
    ownedBy: oneOrList(route.keys.map(ownerName)),
    acceptOwners: doubted.map(ownerName),
    acceptOtherWorkspaces: toRoot
      .flatMap(({ from }) => from.columns)
      .filter((column) => isBookmark(column) || survey.ownColumns(route.keys[0]?.to.table as Table).includes(column))
      .map(({ name }) => name),
  };
}

/** The ON DELETE SET NULL keys to the table from rows that stay: those of shared tables, of the record, and a shared person's bookmarks. */
function clearedKeys({ tables }: Survey, routes: Routes, table: Table): string[] {
  const isOwned = routes.get(table)?.kind === "ownedBy";
  return table.incoming
    .filter(({ from, setsNull }) => {
      const route = routes.get(from.table);
      if (route === undefined || setsNull.length === 0) return false;
      // What stays keeps an owned row that it points at, unless it is the record, which would stop the erasure.
      if (!tables.includes(from.table)) return true;
      return !isOwned && (route === shared || (route.kind === "ownedBy" && from.columns.every(isBookmark)));
    })
    .map(({ name }) => name);
}

/** A name or a value, as it has to be spelt inside a template literal. */
function escaped(text: string): string {
  return JSON.stringify(text)
    .slice(1, -1)
    .replaceAll('\\"', '"')
    .replace(/`|\$(?=\{)/g, "\\$&");
}

/** The source of a `where` that is true for the workspace's rows, where `alias` names the table. */
function condition(survey: Survey, routes: Routes, route: Route, alias: string, depth: number): string {
  const of = (name: string, column: Column): string => `${name}.${escaped(quoted(column.name))}`;
  const own = (column: Column): string => of(alias, column);
  const next = `t${depth}`;

  function among(
    values: readonly string[],
    table: Table,
    ids: readonly Column[],
    cast = "",
    also: string[] = [],
  ): string {
    const selected = ids.map((column) => `${of(next, column)}${cast}`).join(", ");
    const ours = [...also, condition(survey, routes, routes.get(table) as Route, next, depth + 1)].join(" and ");
    const left = values.length === 1 ? `${values[0]}${cast}` : `(${values.join(", ")})`;
    return `${left} in (select ${selected} from ${escaped(sqlName(table.path))} ${next} where ${ours})`;
  }

  function points({ column, target, when }: Pointer): string {
    const cast = idFamily(column) === idFamily(target.column) ? "" : "::text";
    const isOfKind = (name: string): string[] =>
      when ? [`${of(name, when.column)} = '${escaped(when.value.replaceAll("'", "''"))}'`] : [];
    if (when && target.table.columns.includes(when.column))
      return among([own(column)], target.table, [target.column], cast, isOfKind(next));
    const isOurs =
      target.column === survey.root?.column
        ? `${own(column)}${cast} = \${id}`
        : among([own(column)], target.table, [target.column], cast);
    return [...isOfKind(alias), isOurs].join(" and ");
  }

  function first(link: Link, at: number, links: readonly Link[]): string {
    const unset = links.slice(0, at).map((each) => `(${columnsOf(each).map(own).join(" is null or ")} is null)`);
    return `(${[...unset, condition(survey, routes, link, alias, depth)].join(" and ")})`;
  }

  switch (route.kind) {
    case "workspace":
      return `${own(route.column)} = \${id}`;
    case "through":
      return among(route.key.from.columns.map(own), route.key.to.table, route.key.to.columns);
    case "first":
      return `(${route.links.map(first).join(" or ")})`;
    case "pointers":
      return `(${route.pointers.map(points).join(" or ")})`;
    default:
      throw new Error(`A condition cannot lead by way of a table that is ${route.kind}`);
  }
}
