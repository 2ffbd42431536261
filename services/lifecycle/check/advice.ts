import { type Column, describeKey, type Table, underlying } from "../catalog/catalog.ts";
import { quoted, sqlName } from "../catalog/names.ts";
import { isSharded } from "../catalog/sharding.ts";
import { undecidedNames } from "../export/secret-names.ts";
import {
  type Binding,
  clearsLink,
  hasPagingIndex,
  hasSteadyKey,
  isAnonymized,
  isExported,
  isPurged,
  keepersOf,
  type Model,
  ownersOf,
  pagingIndex,
  recordParticipant,
} from "../participants/model.ts";
import { workspaceKeys } from "../participants/other-workspaces.ts";
import { mayBeShared } from "../participants/ownership.ts";
import { whoPoints } from "../purge/referrers.ts";
import { describeTriggers, firedBy, howToAccept } from "../purge/triggers.ts";

/** What works, but may be slow, be refused half way, or leave data where nobody looks. */
export function adviceOn(model: Model, builtIn: string): string[] {
  const bindings = model.participants
    .filter(({ name }) => name !== builtIn)
    .flatMap((participant) => participant.bindings);
  const purged = bindings.filter(isPurged);
  const advice = [
    ...purged.flatMap((binding) => outsideKeys(model, binding)),
    ...bindings.filter(mayBeShared).flatMap((binding) => keysToWorkspaces(model, binding)),
    // On Citus they are faults.
    ...(isSharded(model.catalog) ? [] : triggers(model)),
    ...staleViews(model).map(
      ({ name }) => `The materialized view ${name} keeps copies of purged rows; refresh it after an erasure`,
    ),
    ...[...model.record.bindings, ...bindings].filter(isExported).flatMap(exportAdvice),
    ...bindings.flatMap(indexAdvice),
  ];
  return [...new Set(advice)];
}

function outsideKeys(model: Model, binding: Binding): string[] {
  return binding.table.incoming.flatMap((key) => {
    const referrer = model.bindings.get(key.from.table);
    const decided = [...binding.accepted, ...keepersOf(binding), ...ownersOf(binding).map((owner) => owner.key)];
    if (decided.includes(key) || (referrer && (isPurged(referrer) || clearsLink(referrer, key)))) return [];
    return [
      `${describeKey(key)} stops an erasure while it points at the workspace's rows from ${whoPoints(model, binding, key)}`,
    ];
  });
}

function keysToWorkspaces(model: Model, binding: Binding): string[] {
  return workspaceKeys(model, binding).map(
    (key) =>
      `${describeKey(key)} stops an export or erasure where it names another workspace; declare the table by that column if it says whose a row is, or else list the column in acceptOtherWorkspaces`,
  );
}

function triggers(model: Model): string[] {
  const open = model.participants
    .flatMap(({ stages }) => stages.flatMap((stage) => firedBy(model, stage)))
    .filter(({ accepted }) => !accepted);
  return [...Map.groupBy(open, ({ name }) => name).values()].map(
    (fired) =>
      `The trigger ${describeTriggers(fired)} stops an erasure if it writes other rows; if it may, give ${howToAccept(model, fired)}`,
  );
}

/** The materialized views that read a table which an erasure changes. */
export function staleViews({ catalog, bindings }: Model): Table[] {
  const changes = (binding: Binding | undefined): boolean =>
    binding !== undefined && (isPurged(binding) || isAnonymized(binding));
  return catalog.tables.filter(
    (view) =>
      view.kind === "materialized" && [...underlying(catalog, view)].some((table) => changes(bindings.get(table))),
  );
}

function exportAdvice(binding: Binding): string[] {
  const { table, participant } = binding;
  if (hasSteadyKey(binding) || participant === recordParticipant) return undecidedNames(binding);
  const slow = `${table.name} is not paged by a primary key, so its export is slow; give it one that is not omitted`;
  return [...undecidedNames(binding), slow];
}

function indexAdvice(binding: Binding): string[] {
  const { table, route } = binding;
  const advice = (isPurged(binding) ? table.incoming : [])
    .filter(({ from }) => from.partition === null && !isIndexed(from.table, from.columns))
    .map(
      ({ from }) =>
        `Each deleted row makes PostgreSQL read all of ${from.table.name}: ${createIndex(from.table, from.columns)}`,
    );
  if (route.kind !== "workspace" || hasPagingIndex(binding)) return advice;
  return [...advice, `Batches of ${table.name} are slow to find: ${createIndex(table, pagingIndex(binding))}`];
}

function isIndexed(table: Table, wanted: readonly Column[]): boolean {
  return table.indexes.some(({ columns }) =>
    wanted.every(({ name }) => columns.slice(0, wanted.length).includes(name)),
  );
}

function createIndex(table: Table, columns: readonly Column[]): string {
  const concurrently = table.kind === "table" ? " concurrently" : "";
  return `create index${concurrently} on ${sqlName(table.path)} (${columns.map(({ name }) => quoted(name)).join(", ")});`;
}
