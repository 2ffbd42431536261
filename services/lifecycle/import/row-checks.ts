// What can be wrong with an export's rows, as searches of a scratch table. Its rows are called `other` in them.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { type Column, describeKey, type ForeignKey, type KeyEnd, selfKeys } from "../catalog/catalog.ts";
import {
  allOf,
  always,
  anyOf,
  equals,
  field,
  list,
  other,
  pointsAt,
  row,
  source,
  type Sql,
} from "../catalog/table-sql.ts";
import type { Binding } from "../participants/model.ts";
import { explainNamesAnother, namesAnother, workspaceKeys } from "../participants/other-workspaces.ts";
import { belongs, isUnowned, mayBeShared } from "../participants/ownership.ts";
import type { Search } from "../preflight/obstacles.ts";
import {
  admitsOrphans,
  type Approach,
  canBeQuiet,
  isHashable,
  partitionBoundsOf,
  replicaGrant,
  type Setting,
} from "./approach.ts";
import { collisionSearch, isOn, type KeySet } from "./collisions.ts";
import { fromCatalog } from "./insert-facts.ts";
import type { Load } from "./layout.ts";
import { besideReal, hasNamesake, isKnown, knowsAll, removeWhere, type Scratch, withinShard } from "./scratch.ts";
import { breaksCheck, explainBrokenCheck, isLifted, unvalidatedChecks } from "./unvalidated.ts";

function search(scratch: Scratch, reason: string, condition: Sql, explain: Search["explain"]): Search {
  const { table } = scratch;
  const rows = (): Sql => sql.fragment`from ${besideReal(scratch, other)} where ${condition}`;
  return { reason, table, over: { table }, rows, explain };
}

function isGiven({ columns }: Load, end: KeyEnd): boolean {
  return end.columns.every((column) => columns.includes(column));
}

function isSet(columns: readonly Column[]): Sql {
  return allOf(columns.map((column) => sql.fragment`${field(other, column)} is not null`));
}

/** True for a row that the key would refuse, given whether the row that it points at is there. */
export function breaksKey({ from, matchFull }: ForeignKey, isThere: Sql): Sql {
  const isAnySet = anyOf(from.columns.map((column) => isSet([column])));
  return sql.fragment`(${matchFull ? isAnySet : isSet(from.columns)} and not ${isThere})`;
}

/** True if the row points along the key at one that meets the condition, in the real table or else in `scratch`. */
export function hits({ model, workspaceId }: Setting, key: ForeignKey, condition: Sql, scratch?: Scratch): Sql {
  // A scratch table has no partitions, so a key of one partition is taken for the whole table's.
  const whole = {
    ...key,
    from: { ...key.from, partition: null },
    to: scratch ? { ...key.to, partition: null } : key.to,
  };
  const from = scratch ? besideReal(scratch, row) : source(key.to.table, row);
  const within = scratch ? always : withinShard(model.bindings.get(key.to.table), workspaceId);
  const pointedAt = sql.fragment`select 1 from ${from} where ${within} and ${pointsAt(whole, other, row)}`;
  // Citus needs a form that it can turn into a join.
  if (key.from.table.sharding !== undefined) return sql.fragment`exists (${pointedAt} and ${condition})`;
  // No statistics know of the rows that are being loaded, so a join could be planned to read one table for each row of
  // the other. IS TRUE leaves the planner only the key's index, or a hash of the whole table.
  return sql.fragment`(exists (${pointedAt} and (${condition}) is true) is true)`;
}

/** True for the rows of `target`, called `row`, that a row of this workspace may point at along the key. */
function mayBePointedAt({ route, declaration }: Binding, key: ForeignKey, target: Binding, workspaceId: string): Sql {
  const ours = belongs(target, row, workspaceId, { scope: "reached" });
  if (route.kind === "through" && route.key === key) return ours;
  const isAccepted = key.from.columns.some(({ name }) => declaration.acceptOtherWorkspaces?.includes(name));
  return isAccepted ? always : anyOf([ours, isUnowned(target, row)]);
}

/** The declared table that the key points at. The workspace's record is not one, as it is never loaded. */
export function targetOf({ model }: Setting, { to }: ForeignKey): Binding | undefined {
  return model.catalog.recordTables.includes(to.table) ? undefined : model.bindings.get(to.table);
}

/** True for a row that points along the key, which has a `targetOf`, at a row that is not the workspace's to point at. */
export function isStray(setting: Setting, binding: Binding, key: ForeignKey): Sql {
  const usable = mayBePointedAt(binding, key, targetOf(setting, key) as Binding, setting.workspaceId);
  return hits(setting, key, sql.fragment`(${usable}) is not true`);
}

export function explainStrays(key: ForeignKey, found: string): string {
  return `${describeKey(key)} would tie ${found} to rows here that are not this workspace's; if those are the rows meant, list the column in the table's acceptOtherWorkspaces`;
}

export function explainMissing(key: ForeignKey, found: string): string {
  return `${describeKey(key)} points from ${found} at rows that this database lacks; add them to ${key.to.table.name} first`;
}

/** What lets in old rows that point at nothing along a key that is NOT VALID. */
export function explainOrphans({ load }: Approach): string {
  return load.cycle.every(canBeQuiet)
    ? `a restore or a move brings such rows back once you ${replicaGrant}`
    : "mend such rows where they come from, or drop the key until they are in";
}

function isLoaded({ layout }: Setting, { to }: ForeignKey): boolean {
  return (layout.loads.get(to.table)?.records ?? 0) > 0;
}

function notOurs(found: string): string {
  return `The copy has ${found} that would not be this workspace's`;
}

/** The rows that are not the workspace's. Unless the table `isSelfEvident`, ask once all that its route passes is loaded. */
export function foreignSearch({ workspaceId, choices }: Setting, scratch: Scratch): Search {
  // A move also brings the rows under a user who was the workspace's alone on the source, and is shared here.
  const ours = belongs(scratch.load.binding, other, workspaceId, {
    scope: choices.purpose === "move" ? "reached" : "exported",
  });
  const why =
    scratch.load.binding.route.kind === "ownedBy"
      ? ", since no row that is loaded owns it; was its owners' table skipped?"
      : "";
  return search(scratch, "other_workspace", sql.fragment`(${ours}) is not true`, (found) => notOurs(found) + why);
}

/** True if a row's own columns say whose it is. */
export function isSelfEvident({ route, dependsOn }: Binding): boolean {
  return route.kind === "workspace" || (route.kind === "where" && dependsOn.length === 0);
}

/**
 * The rows that are another workspace's, or that point at another's. A step that loads gives `together`, all that it
 * will insert. One that only checks cannot tell whether a shared row is in some other part, and leaves that to `keySets`.
 */
export function ownershipSearches(setting: Setting, scratch: Scratch, together?: readonly Scratch[]): Search[] {
  const { model, workspaceId } = setting;
  const { load } = scratch;
  const { binding } = load;
  const searches = [
    isSelfEvident(binding)
      ? foreignSearch(setting, scratch)
      : search(scratch, "other_workspace", isUnowned(binding, other), notOurs),
  ];

  const naming = workspaceKeys(model, binding);
  if (naming.length > 0 && naming.every(({ from }) => isGiven(load, from))) {
    const explain = (found: string): string => explainNamesAnother(model, binding, found);
    searches.push(search(scratch, "other_workspace", namesAnother(model, binding, other, workspaceId), explain));
  }
  for (const key of binding.table.outgoing.filter(({ from }) => isKnown(scratch, from.columns))) {
    const target = targetOf(setting, key);
    if (target === undefined || (together === undefined && mayBeShared(target) && isLoaded(setting, key))) continue;
    const exported = mayBeShared(target) ? together?.find((each) => each.load.binding === target) : undefined;
    const strays = allOf([
      isStray(setting, binding, key),
      exported ? sql.fragment`not ${hits(setting, key, always, exported)}` : always,
    ]);
    searches.push(search(scratch, "other_workspace", strays, (found) => explainStrays(key, found)));
  }
  return searches;
}

/**
 * The rows that point at one that the database lacks, in a table that the export has nothing for. Along a key that is MATCH
 * FULL, also those that have only part of it.
 */
export function missingSearches(setting: Setting, scratch: Scratch): Search[] {
  return scratch.load.binding.table.outgoing
    .filter((key) => key.from.partition === null && key.weakness === null && isKnown(scratch, key.from.columns))
    .filter((key) => !admitsOrphans(setting, scratch, key) && (key.matchFull || !isLoaded(setting, key)))
    .map((key) => {
      const isThere = isLoaded(setting, key) ? isSet(key.from.columns) : hits(setting, key, always);
      return search(
        scratch,
        "missing_shared_row",
        breaksKey(key, isThere),
        (found) => explainMissing(key, found) + ifUnvalidated(scratch, key),
      );
    });
}

function ifUnvalidated(approach: Approach, { name }: ForeignKey): string {
  return approach.facts.unvalidatedKeys.includes(name) ? `. It is NOT VALID, and ${explainOrphans(approach)}` : "";
}

/** True for the rows under a shared row that the database has, and that is not this workspace's alone. */
function isUnderOthers(setting: Setting, { route }: Binding): Sql[] {
  const { workspaceId } = setting;
  if (route.kind !== "through" || !mayBeShared(route.parent)) return [];
  return [
    hits(setting, route.key, sql.fragment`(${belongs(route.parent, row, workspaceId, { scope: "sole" })}) is not true`),
  ];
}

/** The `ownedBy` table that a route passes. */
function sharedRoot(binding: Binding): Binding {
  return binding.route.kind === "through" ? sharedRoot(binding.route.parent) : binding;
}

/** True if `keepShared` covers the table. */
function isKept({ layout }: Setting, binding: Binding): boolean {
  return layout.kept.includes(sharedRoot(binding).table);
}

/**
 * Takes out the rows that `keepShared` leaves as the database has them, and counts them. Under a row that others have
 * here, an import adds nothing. A move adds what is missing, since the source is about to lose it.
 */
export async function removeKept(tx: Transaction, setting: Setting, scratch: Scratch): Promise<number> {
  const { load } = scratch;
  const { route } = load.binding;
  if (!isKept(setting, load.binding)) return 0;
  const ties = route.kind === "through" ? route.key.from.columns : [];
  const sameParent = allOf(ties.map((tie) => sql.fragment`${field(row, tie)} ${equals(tie)} ${field(other, tie)}`));
  const namesakes = load.key.length > 0 ? [hasNamesake(load, sameParent)] : [];
  const kept =
    route.kind === "through" && setting.choices.purpose !== "move" ? isUnderOthers(setting, load.binding) : namesakes;
  return (await removeWhere(tx, scratch, anyOf(kept))).rows;
}

/** For a scratch table without the rows that are already there: those that something else is in the way of. */
export function conflictSearches(setting: Setting, scratch: Scratch, isKeyFree: boolean): Search[] {
  const { binding } = scratch.load;
  const root = sharedRoot(binding).table.name;
  const orKeep = `if the same key is the same thing in ${root}, keep this database's rows with --keep-shared ${root}`;
  const change = "change or delete one of each pair";
  const orChange = isKept(setting, binding) ? change : `${change}, or, ${orKeep}`;
  const fix = mayBeShared(binding)
    ? orChange
    : "erase the workspace's copy here if they are its own, or else give them other keys";

  const keyNames = scratch.load.key.map(({ name }) => name);
  const taken = scratch.facts.uniqueIndexes
    .filter((index) => knowsAll(scratch, index.columns) && !(isKeyFree && isOn(index, keyNames)))
    .map((index) => collisionSearch(setting, scratch, index, "waiting", fix));
  // A backup has such rows unasked. One that is gone now, such as a user's revoked key, was not taken by an erasure.
  const { purpose = "export" } = setting.choices;
  const mayAdd = purpose === "move" || (purpose === "export" && binding.declaration.exportShared);
  const intruding = (mayAdd ? [] : isUnderOthers(setting, binding)).map((condition) =>
    search(
      scratch,
      "other_workspace",
      condition,
      (found) => `The copy would add ${found} under rows that others have here; ${orKeep}`,
    ),
  );
  const unfit = unvalidatedChecks(scratch)
    .filter((check) => !check.readsOthers && !isLifted(setting, scratch, check))
    .map((check) =>
      search(scratch, "not_valid", breaksCheck(check), (found) => explainBrokenCheck(scratch, check, found)),
    );
  const bounds = binding.table.kind === "partitioned" ? partitionBoundsOf(scratch) : null;
  const homeless = (bounds === null ? [] : [bounds]).map((text) =>
    search(
      scratch,
      "no_partition",
      sql.fragment`(${fromCatalog(text)}) is not true`,
      (found) => `No partition takes ${found}; create one that does`,
    ),
  );
  return [...taken, ...intruding, ...unfit, ...homeless];
}

/** True if a row points at one of its own table that is neither there yet nor in the scratch table. */
export function needsLaterRows(tx: Transaction, setting: Setting, scratch: Scratch): Promise<boolean> {
  const searches = selfKeys(scratch.load.binding.table)
    .filter(({ from, to }) => isGiven(scratch.load, from) && isGiven(scratch.load, to))
    .map(
      (key) => sql.fragment`exists (
        select 1 from ${besideReal(scratch, other)}
        where ${isSet(key.from.columns)} and not ${hits(setting, key, always, scratch)} and not ${hits(setting, key, always)})`,
    );
  return tx.oneFirst(typed<{ found: boolean }>`select ${anyOf(searches)} as found`);
}

export async function keySets(
  tx: Transaction,
  setting: Setting,
  scratch: Scratch,
): Promise<Record<"has" | "needs", KeySet[]>> {
  const { load } = scratch;
  const { table } = load.binding;
  const nameOf = ({ to }: ForeignKey): string => JSON.stringify([to.table.name, ...to.columns.map(({ name }) => name)]);
  const isMatched = (key: ForeignKey): boolean => {
    const [from, to] = [key.from, key.to].map((end) => setting.layout.loads.get(end.table));
    return Boolean(from?.records) && to !== undefined && isGiven(to, key.to) && isHashable(key);
  };
  const hashesOf = (columns: readonly Column[], condition: Sql): Promise<Buffer> =>
    tx.oneFirst(typed<{ hashes: Buffer }>`
      select coalesce(string_agg(int8send(hash), ''), '') as hashes
      from (select distinct hashtextextended(row(${list(columns.map((column) => field(other, column)))})::text collate "C", 0) as hash
            from ${besideReal(scratch, other)} where ${isSet(columns)} and ${condition}) tenure_keys`);

  const sets: Record<"has" | "needs", KeySet[]> = { has: [], needs: [] };
  for (const [name, key] of new Map(table.incoming.filter(isMatched).map((each) => [nameOf(each), each])))
    sets.has.push({ name, hashes: await hashesOf(key.to.columns, always), foreignKey: "" });
  for (const key of table.outgoing.filter((each) => isMatched(each) && isKnown(scratch, each.from.columns))) {
    const usable = mayBePointedAt(load.binding, key, targetOf(setting, key) as Binding, setting.workspaceId);
    const isNeeded = admitsOrphans(setting, scratch, key)
      ? isStray(setting, load.binding, key)
      : sql.fragment`not ${hits(setting, key, usable)}`;
    const advice = scratch.facts.unvalidatedKeys.includes(key.name)
      ? `, which is NOT VALID (${explainOrphans(scratch)}),`
      : "";
    sets.needs.push({
      name: nameOf(key),
      hashes: await hashesOf(key.from.columns, isNeeded),
      foreignKey: describeKey(key) + advice,
    });
  }
  return sets;
}
