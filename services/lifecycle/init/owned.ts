// Tables that have no route of their own, and that a workspace's rows point at: people, settings, files, and lists of currencies.

import type { Column, ForeignKey, Table } from "../catalog/catalog.ts";
import { ownerName, wordsOf } from "../catalog/names.ts";
import { isUnique } from "../catalog/record-source.ts";
import { areTogether } from "../catalog/sharding.ts";
import { holdsPeople, isMembership, namesDoer, namesOwner } from "../participants/people.ts";
import {
  describeRoute,
  type Doubt,
  isBookmark,
  isExclusive,
  isFirm,
  type Route,
  shared,
  type Verdict,
} from "./routes.ts";
import { isOpen, type Judging } from "./survey.ts";

const ofUploads = /(file|blob|image|avatar|logo|photo|attachment|upload|asset|media|address|addresse)s?$/;

/** The keys to the table that `ownedBy` can name. */
function ownerKeys(table: Table): ForeignKey[] {
  const keys = table.incoming.filter(
    ({ from, weakness }) =>
      from.table !== table &&
      from.columns.length === 1 &&
      from.partition === null &&
      weakness === null &&
      areTogether(table, from.table),
  );
  return [...new Map(keys.map((key) => [ownerName(key), key])).values()];
}

/** People who are members of workspaces. Undefined for any other table, and where `own` does say whose each person is. */
export async function judgePeople(
  judging: Judging,
  table: Table,
  own: Column | undefined,
): Promise<Verdict | undefined> {
  const { root, routes, rows, tables } = judging;
  const heldIn = ({ from }: ForeignKey): Column | undefined =>
    judging.ownColumns(from.table)[0] ??
    from.table.outgoing.find(({ to }) => to.columns.length === 1 && to.columns[0] === root?.column)?.from.columns[0];
  const all = ownerKeys(table).filter((key) => isMembership(key) && heldIn(key) !== undefined);
  // A channel has members too, and staff may be among them.
  const hasOtherParent = (key: ForeignKey): boolean =>
    key.from.table.outgoing.some(
      (each) =>
        each !== key &&
        isFirm(each) &&
        each.to.table !== root?.table &&
        judging.firmlyReachable.has(each.to.table) &&
        !/role/i.test(each.to.table.path[1]),
    );
  const memberships = all.filter((key) => !hasOtherParent(key) && routes.get(key.from.table) !== shared);
  if (memberships.length === 0) return undefined;

  let hasGuests = false;
  for (const key of own ? memberships : [])
    hasGuests ||= (await rows.anyGuest(key, heldIn(key) as Column, own as Column)) !== false;
  if (own?.notNull && !hasGuests) return undefined;
  const open = memberships.find(({ from }) => !routes.has(from.table));
  if (open !== undefined) return { waitsFor: open.from.table };

  // A table that a membership must point at goes after it. If that must point at a person, it has to own them too.
  const above = new Set(memberships.map(({ from }) => from.table));
  for (const each of above)
    for (const key of each.outgoing.filter(isFirm)) if (key.to.table !== table) above.add(key.to.table);
  const forced = ownerKeys(table).filter(
    (key) =>
      isFirm(key) &&
      above.has(key.from.table) &&
      tables.includes(key.from.table) &&
      isExclusive(routes, key.from.table) &&
      !memberships.some(({ from }) => from.table === key.from.table),
  );
  const route: Route = { kind: "ownedBy", keys: [...memberships, ...forced] };

  const home =
    own ??
    table.outgoing.find(({ from, to }) => to.table === root?.table && !from.columns.some(isBookmark))?.from.columns[0];
  if (home !== undefined) {
    const byColumn: Route = { kind: "workspace", column: home };
    const why = `both its ${home.name} and ${memberships.map(ownerName).join(", ")} say whose a person is`;
    return { why, choices: [route, byColumn, shared], suggested: route };
  }
  for (const key of forced) {
    const areMembers = (await rows.anyUnowned(memberships, key)) === false;
    if (
      areMembers &&
      namesOwner(key, { workspace: key.from.table === root?.table ? root.column.name : heldIn(key)?.name })
    )
      continue;
    const who = areMembers
      ? "everyone that it names today is a member"
      : "it may name people who are no members, such as staff";
    const why = `${ownerName(key)} is NOT NULL, so members can be erased only if it owns people too; ${who}`;
    return { why, choices: [route, shared], suggested: areMembers ? route : shared };
  }
  return { route, because: describeRoute(route) };
}

/** Undefined if no workspace's row can point at the table, and it holds no people. */
export async function judgeOwned(judging: Judging, table: Table): Promise<Verdict | undefined> {
  const { routes, rows, tables } = judging;
  const incoming = ownerKeys(table);
  const keys = incoming.filter(({ from }) => {
    const route = routes.get(from.table);
    return route !== undefined && route !== shared && tables.includes(from.table);
  });
  const open = incoming.find(({ from }) => isOpen(judging, from.table) && judging.firmlyReachable.has(from.table));
  if (holdsPeople(table) && (keys.length > 0 || open === undefined)) return doubtAboutPeople(keys);
  if (keys.length === 0) return open && { waitsFor: open.from.table };
  if (open !== undefined) return { waitsFor: open.from.table };

  const route: Route = { kind: "ownedBy", keys };
  const isOneToOne = keys.every(({ from }) => isUnique(from.table, from.columns));
  const hasSpares = (await rows.anyUnowned(keys)) !== false;
  if (isOneToOne && keys.every(isFirm) && !hasSpares)
    return { route, because: `each row is part of exactly one other: ${describeRoute(route)}` };
  const why = `a workspace's rows point at it (${keys.slice(0, 3).map(ownerName).join(", ")}${keys.length > 3 ? " and others" : ""}), so it is either theirs or a list for all`;
  const isTheirs = ofUploads.test(wordsOf(table.path[1])) || (isOneToOne && !hasSpares);
  return { why, choices: [route], suggested: isTheirs ? route : shared };
}

/** For people with no memberships that are plainly the workspace's. `keys` point at them from a workspace's rows. */
function doubtAboutPeople(keys: readonly ForeignKey[]): Doubt {
  const why = "it holds people, and no foreign key from a table of memberships says which are a workspace's own";
  const members = keys.filter(isMembership);
  const likely: Route[] = members.length > 0 ? [{ kind: "ownedBy", keys: members }] : [];
  const isOncePerPerson = ({ from }: ForeignKey): boolean =>
    from.table.indexes.some(({ unique, columns }) => unique && columns.includes(from.columns[0]?.name ?? ""));
  const possible = keys
    .filter((key) => !isMembership(key) && !namesDoer(key) && isOncePerPerson(key))
    .map((key): Route => ({ kind: "ownedBy", keys: [key] }));
  return { why, choices: [...likely, ...possible], suggested: likely[0] ?? shared };
}
