// What `init` can decide of a table, and how each decision is put to a person.

import type { Column, ForeignKey, Table, TableColumn } from "../catalog/catalog.ts";
import { ownerName, wordsOf } from "../catalog/names.ts";

/** A route that a row carries in its own columns. */
export type Link = { kind: "workspace"; column: Column } | { kind: "through"; key: ForeignKey };

/** A row is the workspace's if `column` holds the id of one of its rows in `target`. */
export interface Pointer {
  column: Column;
  target: TableColumn;
  /** In a polymorphic pair, what the other column must hold. The pair may be the target's. */
  when?: { column: Column; value: string };
}

export type Route =
  | Link
  | { kind: "ownedBy"; keys: readonly ForeignKey[] }
  /** By the first of the links that is not null. */
  | { kind: "first"; links: readonly Link[] }
  | { kind: "pointers"; pointers: readonly Pointer[] }
  | { kind: "shared" };

/** The tables that have been decided so far. The table of workspaces is among them, even if it needs no declaration. */
export type Routes = ReadonlyMap<Table, Route>;

export const shared: Route = { kind: "shared" };

/** `because` is what a reader should confirm. */
export interface Decided {
  route: Route;
  because: string;
}

/** What only a person can decide. `suggested` is among the choices. */
export interface Doubt {
  why: string;
  choices: readonly Route[];
  suggested?: Route;
  /** How to ask about all the tables that have this doubt at once. `answer` stands for each one's suggestion. */
  group?: { why: string; answer: string };
}

/** Nothing can be said until another table is decided. */
export interface Waiting {
  waitsFor: Table;
}

export type Verdict = Decided | Doubt | Waiting;

export function columnsOf(link: Link): readonly Column[] {
  return link.kind === "workspace" ? [link.column] : link.key.from.columns;
}

/** True for a column such as `last_org_id`, which remembers a workspace and does not say whose a row is. */
export function isBookmark({ name }: Column): boolean {
  return /^(last|current|default|active|selected|recent) /.test(wordsOf(name));
}

export function isFirm({ from }: ForeignKey): boolean {
  return from.columns.every(({ notNull }) => notNull);
}

export function isNotNull(link: Link): boolean {
  return columnsOf(link).every(({ notNull }) => notNull);
}

/** True if each of the table's rows has at most one workspace. One that is found by way of `ownedBy` may have several. */
export function isExclusive(routes: Routes, table: Table): boolean {
  const route = routes.get(table);
  if (route?.kind === "through") return isExclusive(routes, route.key.to.table);
  return route !== undefined && route.kind !== "ownedBy" && route.kind !== "shared";
}

export function isToOne(routes: Routes, link: Link): boolean {
  return link.kind === "workspace" || isExclusive(routes, link.key.to.table);
}

/** The other tables that are read to say whose a row is, nearest first. */
export function tablesRead(routes: Routes, route: Route | undefined): Table[] {
  const from = (table: Table): Table[] => [table, ...tablesRead(routes, routes.get(table))];
  if (route?.kind === "through") return from(route.key.to.table);
  if (route?.kind === "first") return route.links.flatMap((link) => tablesRead(routes, link));
  if (route?.kind === "pointers") return route.pointers.flatMap(({ target }) => from(target.table));
  return [];
}

export function spellKey({ from, to }: ForeignKey): string {
  return `${from.columns.map(({ name }) => name).join(", ")} -> ${to.table.name}`;
}

export function spellLink(link: Link): string {
  return link.kind === "workspace" ? link.column.name : spellKey(link.key);
}

export function describeRoute(route: Route): string {
  switch (route.kind) {
    case "workspace":
      return `${route.column.name} says whose a row is`;
    case "through":
      return `a row is the workspace's if the row that it points at is (${spellKey(route.key)})`;
    case "ownedBy":
      return `a row goes with the last of ${route.keys.map(ownerName).join(", ")} that points at it, unless another workspace does too`;
    case "first":
      return `the first of these that is not null says whose a row is: ${route.links.map(spellLink).join("; ")}`;
    case "pointers": {
      const targets = [...new Set(route.pointers.map(({ target }) => target.table.name))].join(", ");
      const [{ column, target, when }] = route.pointers as [Pointer];
      if (when && target.table.columns.includes(when.column))
        return `a row is the workspace's if ${target.column.name} names it in one of its rows in ${targets}`;
      const others = when ? `; rows with any other ${when.column.name} are nobody's` : "";
      return `a row is the workspace's if ${column.name} names one of its rows in ${targets}${others}`;
    }
    case "shared":
      return "shared: it holds no workspace's rows, so it is never exported or erased";
  }
}
