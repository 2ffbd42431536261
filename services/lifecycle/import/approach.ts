// How each table is to be loaded, what in its definition stands in the way, and what only the load itself can show.
//
// An application's insert triggers would change the rows, add others or send mail. Where the role may, a table that has
// any is loaded quietly: under `session_replication_role = replica`, in which they do not fire. Neither do the triggers
// by which PostgreSQL enforces keys, so `quiet-insert.ts` does their work.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { type Column, describeKey, type ForeignKey, type Table } from "../catalog/catalog.ts";
import { nameParts, sqlName } from "../catalog/names.ts";
import { type Model, ownersOf } from "../participants/model.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import { isSealed } from "../staging/purpose.ts";
import { type Computed, type DrawnSequence, type InsertFacts, type Reaction, readInsertFacts } from "./insert-facts.ts";
import { isSideBySide, type Layout, type Load } from "./layout.ts";
import type { ImportSettings } from "./settings.ts";
import type { ImportChoices } from "./source.ts";

/** What the rows are judged by. */
export interface Setting {
  model: Model;
  layout: Layout;
  workspaceId: string;
  choices: ImportChoices;
  imports: ImportSettings | undefined;
}

export interface Approach {
  load: Load;
  facts: InsertFacts;
  isQuiet: boolean;
  /** The columns whose values are known before the insert: those that are given, and those with a plain default. */
  known: Column[];
}

export const replicaGrant = "grant set on parameter session_replication_role to the service's role";

/** One for each load, in order. The loads of a cycle go in together, so give all of them or none. */
export async function approachesTo(tx: Transaction, { choices }: Setting, loads: readonly Load[]): Promise<Approach[]> {
  const all = await readInsertFacts(
    tx,
    loads.map(({ binding }) => binding.table),
  );
  const gains = new Set(
    loads.filter(({ binding }, at) => {
      const { reactions, unvalidatedKeys } = all[at] as InsertFacts;
      const updates = choices.purpose === "backup" && binding.anonymous.size > 0 ? binding.table.updateTriggers : [];
      return (
        reactions.some(({ firing }) => firing === "O") ||
        updates.length > 0 ||
        (isSealed(choices) && unvalidatedKeys.length > 0)
      );
    }),
  );
  const quiet = loads.filter(({ cycle }) => cycle.some((each) => gains.has(each)) && cycle.every(canBeQuiet));
  const isAllowed = quiet.length > 0 && (await mayBeReplica(tx));
  return loads.map((load, at) => {
    const facts = all[at] as InsertFacts;
    const known = load.binding.table.columns.filter(
      (column) =>
        load.columns.includes(column) ||
        (column.filledBy !== "generated" && !facts.volatileColumns.includes(column.name)),
    );
    return { load, facts, known, isQuiet: isAllowed && quiet.includes(load) };
  });
}

/** Rows cannot be locked across Citus's shards, and a temporal key asks more than that one row be there. */
export function canBeQuiet({ binding: { table } }: Load): boolean {
  return table.sharding === undefined && !table.outgoing.some(({ weakness }) => weakness === "PERIOD");
}

/** It is tried, since some hosts allow the setting without a grant that the catalog shows. */
async function mayBeReplica(tx: Transaction): Promise<boolean> {
  await tx.query(sql.unsafe`savepoint tenure_replica`);
  const isAllowed = await tx.query(sql.unsafe`set local session_replication_role = replica`).then(
    () => true,
    (error: unknown) => (sqlStateOf(error) === "42501" ? false : Promise.reject(error)),
  );
  await tx.query(sql.unsafe`rollback to savepoint tenure_replica; release savepoint tenure_replica`);
  return isAllowed;
}

export function firing({ facts, isQuiet }: Approach): Reaction[] {
  return facts.reactions.filter((each) => each.firing !== (isQuiet ? "O" : "R"));
}

export function isAccepted({ acceptTriggers = [] }: ImportSettings = {}, { path }: Table, name: string): boolean {
  return acceptTriggers.some((each) => each === name || String(nameParts(each)) === String([...path, name]));
}

/** True if rows may point along the key at nothing, as they did where they come from. */
export function admitsOrphans({ choices, layout }: Setting, { facts, isQuiet }: Approach, key: ForeignKey): boolean {
  if (key.weakness === "NOT ENFORCED") return true;
  const isSkipped = layout.skipped.includes(key.to.table.name);
  return isQuiet && isSealed(choices) && !isSkipped && facts.unvalidatedKeys.includes(key.name);
}

export function firingOnUpdate({ load, facts, isQuiet }: Approach): readonly string[] {
  return isQuiet ? facts.replicaUpdateTriggers : load.binding.table.updateTriggers;
}

/** True if the load gives back what an erasure has anonymised in the table. That is an update. */
export function revives({ choices, imports }: Setting, approach: Approach): boolean {
  const { binding, key, columns } = approach.load;
  const { table, anonymous } = binding;
  return (
    choices.purpose === "backup" &&
    table.sharding === undefined &&
    columns.some((column) => anonymous.has(column)) &&
    key.length > 0 &&
    !key.some((column) => anonymous.has(column)) &&
    firingOnUpdate(approach).every((name) => isAccepted(imports, table, name))
  );
}

/** The step holds the workspace's record, so a key that can only lead there needs no lock of its own. */
export function needsLock({ catalog }: Model, { binding: { route } }: Load, key: ForeignKey): boolean {
  const isRoute =
    route.kind === "workspace"
      ? key.from.columns.every((column) => column === route.column)
      : route.kind === "through" && route.key === key;
  return key.weakness === null && !(isRoute && catalog.recordTables.includes(key.to.table));
}

/** Two steps that each lock the whole table would wait for each other. */
export function mayGoSideBySide({ choices }: Setting, { load, facts, isQuiet }: Approach): boolean {
  const locksTable =
    (isQuiet && facts.uniqueIndexes.some(({ isDeferrable }) => isDeferrable)) ||
    (choices.liftChecks === true && facts.checks.some(({ isValid }) => !isValid));
  return isSideBySide(load) && !locksTable;
}

/** Those that the loaded rows got numbers from. A column that the export lacks draws its own here. */
export function sequencesOf({ load, facts }: Approach): DrawnSequence[] {
  return facts.sequences.filter(({ column }) => column === "" || load.columns.some(({ name }) => name === column));
}

export function insertObstacles(setting: Setting, approaches: readonly Approach[]): Obstacle[] {
  const refused = approaches.flatMap((approach) => {
    const { table, declaration } = approach.load.binding;
    // A table's own list is for erasures. A trigger that only an insert fires can be there for no other reason than this.
    const isOpen = ({ name, kind, onInsertOnly }: Reaction): boolean =>
      kind === "rule" ||
      !(isAccepted(setting.imports, table, name) || (onInsertOnly && declaration.acceptTriggers?.includes(name)));
    return firing(approach)
      .filter(isOpen)
      .map((reaction) => ({ ...reaction, table, mayBeSilenced: reaction.firing === "O" && canBeQuiet(approach.load) }));
  });
  const alike = Map.groupBy(refused, ({ name, kind, mayBeSilenced }) => JSON.stringify([name, kind, mayBeSilenced]));
  const reactions = [...alike.values()].map((group) => {
    const { name, kind, mayBeSilenced } = group[0] as (typeof refused)[number];
    const subject = `The ${kind} ${name} on ${group.map(({ table }) => table.name).join(", ")}`;
    const remedies = [
      ...(mayBeSilenced ? [`${replicaGrant}, and it will not`] : []),
      kind === "rule"
        ? "disable it for the load"
        : `if it may fire, write imports: { acceptTriggers: [${JSON.stringify(name)}] } in the config`,
    ];
    return obstacle("insert_trigger", `${subject} would fire as the rows go in; ${remedies.join(", or, ")}`);
  });
  const grants = new Set(approaches.flatMap((approach) => missingGrants(setting, approach)));
  return [
    ...reactions,
    ...[...grants].map((grant) =>
      obstacle("missing_grant", `A grant is missing for the service's database role: grant ${grant}`),
    ),
  ];
}

function missingGrants({ model }: Setting, approach: Approach): string[] {
  const { load, facts, isQuiet } = approach;
  const { table } = load.binding;
  const lacksInsert = load.columns.some(
    ({ name, filledBy }) => filledBy !== "generated" && facts.ungranted.includes(name),
  );
  return [
    ...(lacksInsert ? [`insert on ${sqlName(table.path)}`] : []),
    ...sequencesOf(approach)
      .filter(({ readable, writable }) => !readable || !writable)
      .map(({ path }) => `select, update on sequence ${sqlName(path)}`),
    ...table.outgoing
      .filter((key) => isQuiet && needsLock(model, load, key) && facts.unlockable.includes(key.to.table.oid))
      .map(({ to }) => `select, update on ${sqlName(to.table.path)}`),
  ];
}

/** True if equal keys have the same text, so that their hashes can be matched across parts. */
export function isHashable({ from, to, weakness }: ForeignKey): boolean {
  const familyOf = ({ type, deterministic }: Column): string | undefined =>
    deterministic ? /^(int(?=[248]$)|uuid$|text$|date$)/.exec(type.replace(/^varchar$/, "text"))?.[0] : undefined;
  return (
    from.partition === null &&
    weakness === null &&
    from.columns.every((column, at) => familyOf(column) && familyOf(column) === familyOf(to.columns[at] as Column))
  );
}

/** True if a scratch table has all that it reads, as the real one will. */
export function canCompute({ load, known }: Approach, { columns }: Computed): boolean {
  const { table, largeObjects } = load.binding;
  const isWhole = table.columns.every((column) => load.columns.includes(column));
  return columns.every((name) =>
    known.some(
      (column) =>
        column.name === name && !largeObjects.includes(column) && (isWhole || column.filledBy !== "generated"),
    ),
  );
}

/** In words, what could stop the load and shows in no check. If there is any, all tables go in one transaction. */
export function untried(setting: Setting, approach: Approach): string[] {
  const { layout } = setting;
  const { load, facts, known } = approach;
  const { table } = load.binding;
  const isWhole = table.columns.every((column) => load.columns.includes(column));
  // A generated column is worked out afresh, perhaps from one that the copy lacks.
  const isSure = (name: string): boolean =>
    known.some((column) => column.name === name && (isWhole || column.filledBy !== "generated"));
  const isUnforeseen = (name: string): boolean =>
    !isSure(name) && table.columns.some((column) => column.name === name && column.filledBy === "generated");
  const isGiven = (column: Column): boolean => load.columns.includes(column);
  const isChecked = (key: ForeignKey): boolean => {
    const target = layout.loads.get(key.to.table);
    if (!key.from.columns.every(({ name }) => isSure(name)) || key.from.partition !== null) return false;
    if (!target?.records) return key.weakness === null;
    const isNull = key.from.columns.some((column) => !isGiven(column) && column.filledBy === null);
    return isNull || (isHashable(key) && key.to.columns.every((column) => target.columns.includes(column)));
  };
  const lacksOwners = ownersOf(load.binding).some(
    ({ key, owner }) =>
      layout.skipped.includes(owner.table.name) ||
      (layout.loads.get(owner.table)?.records &&
        !key.from.columns.every((column) => layout.loads.get(owner.table)?.columns.includes(column))),
  );
  return [
    ...firing(approach).map(({ name }) => `the trigger ${name} on ${table.name}`),
    ...[
      ...facts.uniqueIndexes.filter(({ operators, columns }) => operators.length > 0 || columns.some(isUnforeseen)),
      ...facts.checks.filter(({ columns, readsOthers }) => readsOthers || !columns.every(isSure)),
    ].map(({ name }) => `the constraint ${name} on ${table.name}`),
    ...facts.computed
      .filter((each) => !canCompute(approach, each))
      .map(({ kind, name }) => `the ${kind} ${name} of ${table.name}`),
    ...table.outgoing.filter((key) => key.weakness !== "NOT ENFORCED" && !isChecked(key)).map(describeKey),
    ...(table.kind === "partitioned" && partitionBoundsOf(approach) === null
      ? [`the partitions of ${table.name}`]
      : []),
    ...(revives(setting, approach) ? [`giving anonymised rows of ${table.name} their values back`] : []),
    ...(lacksOwners ? [`whether each row of ${table.name} has an owner`] : []),
  ];
}

/** Null if they cannot be tried. */
export function partitionBoundsOf({ load, facts, known }: Approach): string | null {
  return known.length === load.binding.table.columns.length ? facts.partitionBounds : null;
}
