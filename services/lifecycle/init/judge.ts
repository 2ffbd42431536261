// The rules for one table. They decide only what has one reading, because a wrong guess here deletes the wrong rows later.

import type { Column, Table } from "../catalog/catalog.ts";
import { describeSharding, isReference } from "../catalog/sharding.ts";
import { isMembership, namesDoer } from "../participants/people.ts";
import { describesSchema } from "./frameworks.ts";
import { delegatedDoubt, impliedKeys, keylessDoubt } from "./keyless.ts";
import {
  confirmedByOpenParents,
  decided,
  followableKeys,
  isEnough,
  judgeFirm,
  linksOf,
  nullableDoubt,
  parentKeys,
  rivalsOf,
  sharedParentDoubt,
  whyUnusable,
} from "./links.ts";
import { lookalikeDoubt, type Objection, objectionTo } from "./own-columns.ts";
import { judgeOwned, judgePeople } from "./owned.ts";
import { type Doubt, isFirm, isNotNull, isToOne, type Link, shared, spellKey, type Verdict } from "./routes.ts";
import { isOpen, type Judging } from "./survey.ts";

/** While `patient`, a table also waits for the tables that its nullable keys point at, so that all routes are compared. */
export async function judge(judging: Judging, table: Table, patient: boolean): Promise<Verdict> {
  const { root, doubted, routes, rows } = judging;
  const own = table === root?.table ? [root.column] : judging.ownColumns(table);
  const obstacle = storageObstacle(table, own[0]);
  if (obstacle !== undefined) return { why: obstacle, choices: [shared] };
  if (table === root?.table)
    return {
      route: { kind: "workspace", column: root.column },
      because: `it is the table of workspaces, by ${root.column.name}`,
    };
  if (table === doubted?.table) {
    const name = own[0]?.name;
    const why = `other tables' ${name} points at its ${doubted.column.name}, but it has its own ${name}; if it is the table of workspaces, run init with --workspace-table ${table.name}`;
    return { why, choices: [] };
  }
  if (describesSchema(table) && !judging.reachable.has(table))
    return { route: shared, because: "shared: a framework keeps the state of the schema in it" };

  const objections: (Objection | undefined)[] = [];
  for (const column of own) objections.push(await objectionTo(judging, rows, table, column));
  const trusted = own.filter((_, at) => objections[at] === undefined);
  const ofPeople = await judgePeople(judging, table, trusted[0]);
  if (ofPeople !== undefined) return ofPeople;
  if (trusted[0] !== undefined && trusted.length === 1 && (await isEnough(judging, table, trusted[0])))
    return decided(judging, table, { kind: "workspace", column: trusted[0] });

  const awaited = followableKeys(table).find(
    (key) =>
      isOpen(judging, key.to.table) &&
      (isFirm(key) ? judging.firmlyReachable.has(key.to.table) : patient && judging.reachable.has(key.to.table)) &&
      // People wait for their memberships.
      !isMembership(key),
  );
  if (awaited !== undefined) return { waitsFor: awaited.to.table };

  const links = linksOf(judging, table, trusted);
  const exclusive = links.filter((link) => isToOne(routes, link));
  const firm = exclusive.some(isNotNull) ? await judgeFirm(judging, table, exclusive) : undefined;
  const verdict =
    firm && "route" in firm
      ? await confirmedByOpenParents(judging, table, firm)
      : (firm ?? (await judgeRest(judging, table, links, exclusive)));
  const objection = objections.find((each) => each !== undefined);
  if (objection === undefined || "waitsFor" in verdict) return verdict;
  if ("route" in verdict && verdict.route.kind === "through" && exclusive.includes(verdict.route)) return verdict;
  const allowed = own
    .filter((_, at) => objections[at]?.isAllowed)
    .map((column): Link => ({ kind: "workspace", column }));
  const { choices, suggested } =
    "route" in verdict ? { choices: [verdict.route, shared], suggested: verdict.route } : verdict;
  return { why: objection.why, choices: [...new Set([...allowed, ...choices])], suggested };
}

function storageObstacle(table: Table, own: Column | undefined): string | undefined {
  const { sharding } = table;
  if (table.kind === "foreign") return "it is a foreign table, which cannot be purged";
  if (sharding?.kind === "distributed" && own === undefined)
    return `it is ${describeSharding(table)}; write workspace: ${JSON.stringify(sharding.column)} if that holds the workspace's id`;
  if (!isReference(table) || (own !== undefined && table.incoming.length === 0)) return undefined;
  const keep = own
    ? `write workspace: ${JSON.stringify(own.name)} with retain`
    : "name it in sharedTables if it is shared";
  return `it is a Citus reference table, which an erasure cannot lock; ${keep}, or else distribute it by its workspace`;
}

/** A table with no NOT NULL route to a single workspace. */
async function judgeRest(
  judging: Judging,
  table: Table,
  links: readonly Link[],
  exclusive: readonly Link[],
): Promise<Verdict> {
  const { routes, ids } = judging;
  const keys = parentKeys(table);
  const owned = await judgeOwned(judging, table);
  const delegated = await delegatedDoubt(judging, table);
  const named = [
    await lookalikeDoubt(judging, table, rivalsOf(judging, table, links)),
    await keylessDoubt(judging, table),
  ].filter((each) => each !== undefined);
  const isPlain = delegated === undefined && named.length === 0;

  if (isPlain && owned && "route" in owned && !links.some(isNotNull)) return owned;
  if (isPlain && owned && "waitsFor" in owned && exclusive.length === 0) return owned;
  if (isPlain && owned === undefined && exclusive.length === 0) {
    const ends = [...followableKeys(table).filter(isFirm), ...followableKeys(table)].map(({ to }) => to);
    const open = [...ends, ...impliedKeys(ids, table).map(({ target }) => target)].find((end) =>
      isOpen(judging, end.table),
    );
    if (open !== undefined) return { waitsFor: open.table };
    const [link, ...rest] = links;
    if (link?.kind === "through" && rest.length === 0 && isNotNull(link) && !namesDoer(link.key))
      return decided(judging, table, link);
    const parent = keys.find((key) => isFirm(key) && key.action === "delete");
    if (parent !== undefined && keys.every(({ to }) => routes.get(to.table) === shared))
      return { route: shared, because: `shared: its rows go with those of a shared table (${spellKey(parent)})` };
  }

  // The likeliest reading comes first, and gives the suggestion.
  const [first, ...rest] = [
    delegated,
    ...named.filter(({ suggested }) => suggested !== undefined),
    await nullableDoubt(judging, table, links, exclusive),
    ...named.filter(({ suggested }) => suggested === undefined),
    owned && "route" in owned ? { why: owned.because, choices: [owned.route], suggested: owned.route } : undefined,
    owned && "why" in owned ? owned : undefined,
    exclusive.length === 0 ? sharedParentDoubt(links) : undefined,
  ].filter((each): each is Doubt => each !== undefined);
  if (first !== undefined)
    return { ...first, choices: [...new Set([...first.choices, ...rest.flatMap(({ choices }) => choices), shared])] };

  const unusable = keys.find((key) => whyUnusable(key) ?? !judging.tables.includes(key.to.table));
  if (unusable !== undefined && judging.reachable.has(unusable.to.table)) {
    const cause = whyUnusable(unusable) ?? "leads to the workspace record";
    return { why: `its only route ${cause}: ${spellKey(unusable)}`, choices: [shared] };
  }
  const group = {
    why: "no route leads from them to a workspace",
    answer: "they hold no workspace's rows, so share them all",
  };
  return { why: "no route to a workspace", choices: [shared], suggested: shared, group };
}
