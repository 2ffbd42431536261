import type { Queries } from "../../../libs/shared/database/database.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import type { ExportOverride, Participant, TableDeclaration } from "../../../libs/shared/participant.ts";
import type { Catalog, Column, ForeignKey, Table } from "../catalog/catalog.ts";
import type { Scan, Sql } from "../catalog/table-sql.ts";

/** What the config says. */
export interface Declarations {
  /** The name of the workspace record. */
  record: string;
  participants: Readonly<Record<string, Participant>>;
  /** Registered where its tables exist, and purged first. */
  builtIn: {
    name: string;
    participant: Participant;
    sharedTables: readonly string[];
    /** How many of the workspace's runs may still commit. */
    countRunning: (db: Queries, workspaceId: string) => Promise<number>;
  };
  sharedTables: readonly string[];
  exportOverrides: Readonly<Record<string, ExportOverride>>;
  /** What the config says about loading older exports and backups. */
  imports?: {
    renamed?: Readonly<Record<string, string>>;
    dropped?: readonly string[];
    acceptTriggers?: readonly string[];
  };
  /** Set for a backup, which holds every column of the tables that store the workspace's record. */
  wholeRecord?: boolean;
}

export interface Owner {
  key: ForeignKey;
  owner: Binding;
}

/** A key to an `ownedBy` table from a declared table that neither owns its rows nor is found by way of them. */
export interface Mention {
  key: ForeignKey;
  from: Binding;
}

export interface WorkspaceRoute {
  kind: "workspace";
  column: Column;
  /** The column itself, or one with a looser equality whose values it takes. */
  comparedAs: Column;
  record: Table;
  /** True if the column and the record's `id` are both integers, both uuids, or the same kind of text. */
  sameFamily: boolean;
}

export type Route =
  | WorkspaceRoute
  | { kind: "through"; key: ForeignKey; parent: Binding }
  | { kind: "where"; condition: NonNullable<TableDeclaration["where"]>; text: string }
  /** `keepers` are the keys from shared tables. A row stays if one of them points at it, or another workspace mentions it. */
  | { kind: "ownedBy"; owners: readonly Owner[]; keepers: readonly ForeignKey[]; mentions: Mention[] };

/** A declared table, matched with the catalog. */
export interface Binding extends Scan {
  participant: string;
  declaration: TableDeclaration;
  route: Route;
  /** In the workspace's record, the only columns that may be exported. */
  included?: readonly Column[];
  /** What to page by. Empty when the table has no usable key. */
  key: readonly Column[];
  dependsOn: readonly Table[];
  /** The keys that `acceptSetNull` names. */
  accepted: readonly ForeignKey[];
  /** The columns that name large objects. */
  largeObjects: readonly Column[];
  /** What `anonymize` sets each column to, as SQL about the table called `row`. Null is a plain null. */
  anonymous: ReadonlyMap<Column, Sql | null>;
}

/** A foreign key that is set to null, in the workspace's own rows, to break a cycle. */
export interface Link {
  key: ForeignKey;
  columns: readonly Column[];
}

/** One pass over one table. A purge goes through its participant's stages in order. */
export type Stage = { id: string; binding: Binding } & (
  | { kind: "rows" | "leaves" | "loops" | "anonymize" }
  | { kind: "unlink"; link: Link }
);

export interface BoundParticipant {
  name: string;
  declaration: Participant;
  /** In purge order, retained tables last. */
  bindings: readonly Binding[];
  stages: readonly Stage[];
  /** Declarations that do not match the catalog. With any, `bindings` is incomplete. */
  faults: readonly string[];
}

/** The config and the catalog together. It is replaced, never changed, when the schema changes. */
export interface Model {
  /** The same on every replica for as long as the schema is. */
  digest: string;
  catalog: Catalog;
  /** In purge order. */
  participants: readonly BoundParticipant[];
  bindings: ReadonlyMap<Table, Binding>;
  /** The workspace's own record, which is only exported. Tables of it that a participant declares are not here. */
  record: BoundParticipant;
  unclaimed: readonly Table[];
  /** Everything that forbids a purge: the participants' own faults, and those of order. */
  faults: readonly string[];
}

/** The participant of the record's datasets. No config can use the name, which does not start with a letter or digit. */
export const recordParticipant = "_record";

export function isPurged(binding: Binding): boolean {
  return binding.declaration.retain === undefined;
}

export function isAnonymized(binding: Binding): boolean {
  return binding.anonymous.size > 0;
}

export function isExported(binding: Binding): boolean {
  return binding.declaration.export !== false;
}

/** The columns of an index that leads straight to the workspace's next rows. Empty for any other route. */
export function pagingIndex({ route, key }: Binding): Column[] {
  return route.kind === "workspace" ? [...new Set([route.column, ...key])] : [];
}

export function hasPagingIndex(binding: Binding): boolean {
  const wanted = pagingIndex(binding);
  return (
    wanted.length > 0 &&
    binding.table.indexes.some(({ columns }) => wanted.every(({ name }, at) => columns[at] === name))
  );
}

/** False where rows are paged by address or by a mere unique key, either of which an update is likely to change. */
export function hasSteadyKey(binding: Binding): boolean {
  const names = [...binding.key, ...pagingIndex(binding)].map(({ name }) => name);
  const primary = binding.table.indexes.find((index) => index.primary);
  return binding.key.length > 0 && primary !== undefined && primary.columns.every((name) => names.includes(name ?? ""));
}

/** The columns and types that a table is paged by. */
export function describePaging({ key }: Binding): string {
  return key.flatMap(({ name, type }) => [name, type]).join(" ");
}

export function ownersOf({ route }: Binding): readonly Owner[] {
  return route.kind === "ownedBy" ? route.owners : [];
}

export function keepersOf({ route }: Binding): readonly ForeignKey[] {
  return route.kind === "ownedBy" ? route.keepers : [];
}

export function mentionsOf({ route }: Binding): readonly Mention[] {
  return route.kind === "ownedBy" ? route.mentions : [];
}

/** The tables whose mention of a retained row may be all that leads the workspace to this one's rows. */
export function mentionedBy(binding: Binding): Binding[] {
  const own = isPurged(binding) ? [] : mentionsOf(binding).map(({ from }) => from);
  return [...own, ...nextOnRoute(binding).flatMap(mentionedBy)];
}

/** The table, and those whose rows go in its batches. */
export function withOwned(bindings: Model["bindings"], binding: Binding): Binding[] {
  return [binding, ...ownedThrough(bindings, binding).flatMap(({ owned }) => withOwned(bindings, owned))];
}

/** Every table that is read to say whose a row of this one is. */
export function tablesOnRoute(binding: Binding): Table[] {
  return [...new Set([binding.table, ...binding.dependsOn, ...nextOnRoute(binding).flatMap(tablesOnRoute)])];
}

function nextOnRoute(binding: Binding): Binding[] {
  return binding.route.kind === "through" ? [binding.route.parent] : ownersOf(binding).map(({ owner }) => owner);
}

/** The other tables that must stay as they are until an erasure has dealt with this one's rows. */
export function dependedOn(binding: Binding): readonly Table[] {
  // A purged table goes before, or with, the others on its route, so their `dependsOn` holds for it already.
  if (!isAnonymized(binding)) return isPurged(binding) ? binding.dependsOn : [];
  const onRoute = (each: Binding): Table[] => [...each.dependsOn, ...nextOnRoute(each).flatMap(onRoute)];
  return onRoute(binding).filter((table) => table !== binding.table);
}

/** The tables whose rows may not be found once one of these has changed. */
export function dependentsOf(bindings: Model["bindings"], tables: readonly Table[]): Binding[] {
  return [...bindings.values()].filter((each) => dependedOn(each).some((table) => tables.includes(table)));
}

/** True if `anonymize` makes the table's rows stop pointing along the key. */
export function clearsLink({ anonymous }: Binding, key: ForeignKey): boolean {
  return key.from.columns.some((column) => anonymous.get(column) === null);
}

/** The tables in whose batches this one's rows are deleted: itself, unless it is `ownedBy` others. */
export function carriersOf(binding: Binding): Binding[] {
  if (!isPurged(binding)) return [];
  return binding.route.kind === "ownedBy" ? binding.route.owners.flatMap(({ owner }) => carriersOf(owner)) : [binding];
}

/** The purged tables whose rows this one's rows own, each with the key that points at it. */
export function ownedThrough(bindings: Model["bindings"], binding: Binding): { key: ForeignKey; owned: Binding }[] {
  return binding.table.outgoing.flatMap((key) => {
    const owned = bindings.get(key.to.table);
    return owned && isPurged(owned) && ownersOf(owned).some((owner) => owner.key === key) ? [{ key, owned }] : [];
  });
}

export function requireParticipant(model: Model, name: string): BoundParticipant {
  const found = model.participants.find((participant) => participant.name === name);
  if (found !== undefined) return found;
  const known = model.participants.map((participant) => participant.name).join(", ") || "none";
  const message = `There is no participant ${JSON.stringify(name)}; the config has ${known}`;
  throw new TenureError("not_found", "participant_not_found", message, { field: "participant" });
}

export function refuseFaults(faults: readonly string[]): void {
  if (faults.length === 0) return;
  const message = ["The config does not fit the database; fix this, and confirm with `tenure check`:", ...faults];
  throw new TenureError("failed_precondition", "invalid_declaration", message.join("\n  "));
}

export function noParticipants(): TenureError {
  const message = "The service's config has no participants; declare some, or let `tenure init` write them";
  return new TenureError("failed_precondition", "no_participants", message);
}
