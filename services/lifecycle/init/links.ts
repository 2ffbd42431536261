// The routes that a table has in its own columns and keys, and whether they agree.

import type { Column, ForeignKey, Table } from "../catalog/catalog.ts";
import { areTogether, describeSharding } from "../catalog/sharding.ts";
import { holdsPeople, namesDoer } from "../participants/people.ts";
import { setsNullByDefault } from "./frameworks.ts";
import { keylessDoubt, polymorphicPairs, spellPair } from "./keyless.ts";
import {
  columnsOf,
  type Decided,
  describeRoute,
  type Doubt,
  isBookmark,
  isFirm,
  isNotNull,
  isToOne,
  type Link,
  type Route,
  type Routes,
  shared,
  spellKey,
  spellLink,
  tablesRead,
} from "./routes.ts";
import { isOpen, type Judging } from "./survey.ts";

/** False for a workspace column that a delete clears, or that is null in rows which a NOT NULL key gives to a workspace. */
export async function isEnough({ ownColumns, rows }: Judging, table: Table, column: Column): Promise<boolean> {
  if (clearingKey(table, { kind: "workspace", column }) !== undefined) return false;
  const hasFirmKey = parentKeys(table).some(
    (key) => isFirm(key) && !holdsPeople(key.to.table) && ownColumns(key.to.table).some(({ notNull }) => notNull),
  );
  return column.notNull || !hasFirmKey || !(await rows.anyNull({ table, column }));
}

/** The ON DELETE SET NULL or SET DEFAULT key that is on the link's columns. */
function clearingKey(table: Table, link: Link): ForeignKey | undefined {
  const keys =
    link.kind === "through"
      ? [link.key]
      : table.outgoing.filter(({ from }) => from.columns.length === 1 && from.columns[0] === link.column);
  return keys.find(({ action }) => action === "update");
}

/** Partitions may repeat a key, as may the table itself. The one that binds the most rows stands for them all. */
export function parentKeys(table: Table): ForeignKey[] {
  const keys = table.outgoing.filter(({ to }) => to.table !== table);
  return [...Map.groupBy(keys, spellKey).values()].map(
    (alike) =>
      alike.find(({ from, weakness }) => from.partition === null && weakness === null) ?? (alike[0] as ForeignKey),
  );
}

/** Why `through` cannot follow a key. */
export function whyUnusable(key: ForeignKey): string | undefined {
  const { from, to, weakness } = key;
  if (from.partition !== null) return "is a key that only some partitions have";
  if (weakness !== null) return `is a ${weakness} key, which cannot be followed`;
  if (!areTogether(from.table, to.table)) return `leads to a table that is ${describeSharding(to.table)}`;
  const isAlike = (each: ForeignKey): boolean =>
    each.from.columns.length === from.columns.length && each.from.columns.every((one) => from.columns.includes(one));
  const hasTwin = from.table.outgoing.some((each) => isAlike(each) && each.to.table !== to.table);
  return hasTwin ? "shares its columns with a key to another table" : undefined;
}

export function followableKeys(table: Table): ForeignKey[] {
  return parentKeys(table).filter((key) => whyUnusable(key) === undefined);
}

/** Every way from a row to a workspace that is known so far. A key to the workspace's id is a workspace column, by any name. */
export function linksOf({ root, routes, tables }: Judging, table: Table, trusted: readonly Column[]): Link[] {
  const columns = new Set(trusted);
  const keys = parentKeys(table).filter((key) => {
    // A row that may point at an avatar is no part of it.
    if (!isFirm(key) && routes.get(key.to.table)?.kind === "ownedBy" && !holdsPeople(key.to.table)) return false;
    const isToRoot = key.to.columns.length === 1 && key.to.columns[0] === root?.column && key.from.partition === null;
    if (isToRoot) columns.add(key.from.columns[0] as Column);
    const route = tables.includes(key.to.table) ? routes.get(key.to.table) : undefined;
    return !isToRoot && route !== undefined && route !== shared && whyUnusable(key) === undefined;
  });
  return [
    ...[...columns].map((column): Link => ({ kind: "workspace", column })),
    ...keys.map((key): Link => ({ kind: "through", key })),
  ];
}

/** The columns that look like a workspace's id, and are no part of these links. */
export function rivalsOf({ lookalikes }: Judging, table: Table, links: readonly Link[]): Column[] {
  return lookalikes(table).filter((column) => !links.some((link) => columnsOf(link).includes(column)));
}

export function decided(judging: Judging, table: Table, link: Link, ...remarks: string[]): Decided {
  if (link.kind === "workspace") {
    const { column } = link;
    if (!table.outgoing.some(({ from }) => from.columns.includes(column))) remarks.push("no foreign key confirms that");
    if (!column.notNull) remarks.push("rows where it is null are nobody's");
    for (const { name } of rivalsOf(judging, table, [link])) remarks.push(`${name} may name a second workspace`);
  }
  return {
    route: link,
    because: [describeRoute(link), ...remarks, ...polymorphicPairs(table).map(spellPair)].join("; "),
  };
}

/** The likeliest owner first: not somebody who only acted, a parent whose delete takes the row along, and the nearest. */
function ranked(routes: Routes, links: readonly Link[]): Link[] {
  const cost = (link: Link): number =>
    link.kind === "workspace"
      ? 0
      : 1000 * Number(isByPerson(link)) + 100 * Number(link.key.action !== "delete") + tablesRead(routes, link).length;
  return links.toSorted((a, b) => Number(isNotNull(b)) - Number(isNotNull(a)) || cost(a) - cost(b));
}

function isByPerson(link: Link): boolean {
  return link.kind === "through" && (namesDoer(link.key) || holdsPeople(link.key.to.table));
}

/** A table with a NOT NULL route. If it has other routes too, no row may be another workspace's by one of those. */
export async function judgeFirm(judging: Judging, table: Table, exclusive: readonly Link[]): Promise<Decided | Doubt> {
  const { root, routes, rows } = judging;
  const links = ranked(routes, exclusive);
  const [best, ...others] = links as [Link, ...Link[]];
  const doubt = (why: string, suggested?: Route, ...more: Route[]): Doubt => ({
    why,
    choices: [...links, ...more, shared],
    suggested,
  });

  const [rival] = rivalsOf(judging, table, links);
  if (rival !== undefined) {
    const why = `${rival.name} may name another workspace than its route does (${spellLink(best)})`;
    const isId = rival.element === null && !table.outgoing.some(({ from }) => from.columns.includes(rival));
    return isId ? doubt(why, undefined, { kind: "workspace", column: rival }) : doubt(why, best);
  }
  if (others.length === 0 && columnsOf(best).some(isBookmark))
    return doubt(`its only route may merely remember a workspace's row: ${spellLink(best)}`);
  // A row that points at a built-in role is nobody's by that key, and may be a workspace's all the same.
  const mayMiss = [table, ...tablesRead(routes, best)].some((each) => {
    const route = routes.get(each);
    return (route?.kind === "workspace" || route?.kind === "through") && !isNotNull(route);
  });
  const keyless = mayMiss && others.length === 0 ? await keylessDoubt(judging, table) : undefined;
  if (keyless !== undefined)
    return doubt(
      `${spellLink(best)} may lead to a row of no workspace; ${keyless.why}`,
      keyless.suggested ?? best,
      ...keyless.choices,
    );
  if (others.length === 0) return decided(judging, table, best);

  const firm = links.filter(isNotNull);
  const listed = `${links.length} routes to a workspace: ${links.map(spellLink).join("; ")}`;
  const showsNothing = (await rows.any(table)) === false || (root && (await rows.kinds(root))?.length === 1);
  if (showsNothing && (firm.length > 1 || isByPerson(best))) {
    const why = "too few rows to show that they agree";
    const group = {
      why: `each has several routes, and ${why}`,
      answer: "no row joins two workspaces, so take the nearest route",
    };
    return { ...doubt(`${listed}; there are ${why}`, best), group };
  }
  const answers = [];
  for (const link of firm) {
    const disagree = await rows.anyDisagree(
      routes,
      table,
      link,
      links.filter((each) => each !== link),
    );
    const remark =
      firm.length > 1
        ? "its other routes agree in every row"
        : "it is the only NOT NULL route, and no other disagrees in any row";
    if (disagree === false) return decided(judging, table, link, remark);
    answers.push(disagree);
  }
  return answers.includes(true)
    ? doubt(`${listed}; in some rows they lead to different workspaces`, firm.length === 1 ? best : undefined)
    : doubt(`${listed}; its rows could not be compared`, best);
}

/**
 * A table is decided before a parent that needs a question, or that points back at it. So that no key goes uncompared,
 * each such parent is taken for the time being to have the first route that it could have.
 */
export async function confirmedByOpenParents(
  judging: Judging,
  table: Table,
  verdict: Decided,
): Promise<Decided | Doubt> {
  const { route } = verdict;
  const open = followableKeys(table).filter(({ to }) => isOpen(judging, to.table) && judging.reachable.has(to.table));
  if (open.length === 0 || (route.kind !== "through" && route.kind !== "workspace")) return verdict;
  const routes = new Map(judging.routes).set(table, route);
  const pending = new Set(open.map(({ to }) => to.table));
  for (const each of pending) for (const { to } of each.outgoing) if (isOpen(judging, to.table)) pending.add(to.table);
  for (let size = 0; size < routes.size; ) {
    size = routes.size;
    for (const each of [...pending].filter((one) => !routes.has(one))) {
      const links = linksOf({ ...judging, routes }, each, []).filter((link) => isToOne(routes, link));
      if (links.length > 0) routes.set(each, { kind: "first", links: ranked(routes, links) });
    }
  }
  const others = open.filter(({ to }) => routes.has(to.table)).map((key): Link => ({ kind: "through", key }));
  if (others.length === 0 || (await judging.rows.anyDisagree(routes, table, route, others)) === false) return verdict;
  const why = `${others.map(spellLink).join("; ")} may lead to another workspace than ${spellLink(route)}`;
  return { why, choices: [route, shared], suggested: others.some(isNotNull) ? undefined : route };
}

/** For routes that may all be null. `links` also has those that lead to rows which workspaces can share. */
export async function nullableDoubt(
  { routes, rows, tables }: Judging,
  table: Table,
  links: readonly Link[],
  among: readonly Link[],
): Promise<Doubt | undefined> {
  const exclusive = ranked(routes, among);
  const [best, ...others] = exclusive;
  if (best === undefined) return undefined;
  const listed = exclusive.map(spellLink).join("; ");
  const choices = ranked(routes, links);
  if (others.length > 0) {
    const first: Route = { kind: "first", links: exclusive };
    let agree = true;
    for (const [at, link] of exclusive.slice(0, -1).entries())
      agree &&= (await rows.anyDisagree(routes, table, link, exclusive.slice(at + 1))) === false;
    return {
      why: `all its routes may be null: ${listed}`,
      choices: [first, ...choices],
      suggested: agree ? first : undefined,
    };
  }

  const clearing = setsNullByDefault(tables) ? undefined : clearingKey(table, best);
  if (clearing !== undefined) {
    const why = `${clearing.name} clears its ${listed} on a delete, so its rows may be meant to outlive the workspace`;
    return { why, choices, suggested: best.kind === "through" ? best : shared };
  }
  // A template that a member made need not be their workspace's.
  const isMention = (best.kind === "through" && namesDoer(best.key)) || columnsOf(best).some(isBookmark);
  return { why: `its only route may be null: ${listed}`, choices, suggested: isMention ? undefined : best };
}

/** For a table whose routes all lead to rows that workspaces can share, such as people. */
export function sharedParentDoubt(links: readonly Link[]): Doubt | undefined {
  if (links.length === 0) return undefined;
  const own = links.filter((link) => link.kind === "through" && !namesDoer(link.key));
  const why = own.length === 0 ? "only says who did something" : "leads to rows that workspaces can share";
  return {
    why: `every route ${why}: ${links.map(spellLink).join("; ")}`,
    choices: links,
    suggested: own.find(isNotNull) ?? own[0] ?? shared,
  };
}
