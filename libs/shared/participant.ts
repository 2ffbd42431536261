import type { FragmentSqlToken, IdentifierSqlToken } from "slonik";
import type { Queries, Transaction } from "./database/database.ts";
import type { Workspace } from "./workspaces/records.ts";

/** The kinds of secret that an export refuses. */
export const secretShapes = [
  "private-key",
  "cloud-key",
  "payment-key",
  "token",
  "jwt",
  "url-password",
  "password-hash",
] as const;

export type SecretShape = (typeof secretShapes)[number];

/** A constant, or SQL that gives the same value each time. `row` names the table in it. */
export type AnonymousValue =
  string | number | boolean | null | FragmentSqlToken | ((row: IdentifierSqlToken) => FragmentSqlToken);

/** How one table's rows belong to a workspace: by exactly one of `workspace`, `through`, `where` and `ownedBy`. */
export interface TableDeclaration {
  /** The column that holds the workspace's id. A row where it is null belongs to no workspace. */
  workspace?: string;
  /** The column, or columns, of a foreign key. A row belongs to whoever owns the row that it points at. */
  through?: string | readonly string[];
  /** The table's own condition. `row` names the table in it. List the tables that it reads in `dependsOn`. */
  where?(workspaceId: string, row: IdentifierSqlToken): FragmentSqlToken;
  /**
   * The foreign keys, as `schema.table.column`, whose rows own this table's. A row goes with its last owner, unless
   * another workspace points at it by any key. Leave out a key that only mentions a row, as an audit log's does.
   */
  ownedBy?: string | readonly string[];
  /** Entries of `ownedBy` that look as if they only mention a person, and do own them. */
  acceptOwners?: readonly string[];
  /** Tables that this one is erased before. */
  dependsOn?: readonly string[];
  /** ON DELETE SET NULL constraints that point at this table, and may change rows that are not being purged. */
  acceptSetNull?: readonly string[];
  /** Columns with a foreign key to the workspaces, in which a row of this workspace may name another. */
  acceptOtherWorkspaces?: readonly string[];
  /** Triggers that may write other rows when this table's are deleted or changed; any other that does undoes the batch. */
  acceptTriggers?: readonly string[];
  /** For each `oid` column: true if it names a large object, which is then exported and unlinked with its row. */
  largeObjects?: Readonly<Record<string, boolean>>;
  /**
   * Erases what the rows name outside the database, before their deletion is committed. If it throws, they stay. It
   * may be given a row again. Rows are spelled as in an export, with every column.
   */
  beforeDelete?(rows: Record<string, unknown>[], context: { workspace: Workspace; signal: AbortSignal }): unknown;
  /** Why the rows are kept. They are never purged, and inventories list them apart. */
  retain?: string;
  /** In a retained table: what an erasure sets each of these columns to. */
  anonymize?: Readonly<Record<string, AnonymousValue>>;
  /** With `anonymize`: the other columns that can hold text. One that is in neither stops an erasure. */
  keep?: readonly string[];
  /** The column that `created_before` is compared with. */
  createdAt?: string;
  /** Columns left out of the export. */
  omit?: readonly string[];
  /** Per column, a shape that is not a secret there. */
  allowSecrets?: Readonly<Record<string, SecretShape | readonly SecretShape[]>>;
  /** Per column, the JSON keys whose values are blanked, at any depth and in any spelling; in a table of names and values, also the names. */
  redact?: Readonly<Record<string, readonly string[]>>;
  /** Names that only look like a secret's. `true` allows the column's own; a list also allows JSON keys in it, or `"*"`. */
  allowNames?: Readonly<Record<string, true | readonly string[]>>;
  /** With `through`: also exports the children of an `ownedBy` row that this workspace shares with others. */
  exportShared?: boolean;
  /** Rows for which this is false are left out of the export, though an erasure still deletes them. `row` names the table. */
  exportOnly?(row: IdentifierSqlToken): FragmentSqlToken;
  /** False leaves the table out of the export. */
  export?: boolean;
  /** False for a table that an export has too little of to restore. An import passes over it; a move does not. */
  import?: boolean;
}

/** What has been decided about the secrets of a table or dataset. */
export type SecretRules = Pick<TableDeclaration, "allowSecrets" | "redact" | "allowNames">;

/** Added to a declaration that the config cannot edit: the workspace record's, the scheduler's, or a module's. */
export type ExportOverride = SecretRules &
  Pick<TableDeclaration, "omit" | "export"> & {
    /** For the workspace record, or a table that stores it: the columns to export beside the record's own four. */
    include?: readonly string[];
  };

export interface DatasetRequest {
  workspace: Workspace;
  /** The `cursor` of the page before; undefined for the first. */
  cursor: string | undefined;
  /** The most records to return. */
  limit: number;
  /** RFC 3339, in UTC, with microseconds. */
  createdBefore: string | undefined;
}

export interface DatasetPage {
  records: readonly object[];
  /** Where the next page starts. Leave it out of the last. */
  cursor?: string;
}

/** A dataset that is not simply a table. */
export interface Dataset extends SecretRules {
  /** Must give the same page when asked again. */
  read(db: Queries, request: DatasetRequest): Promise<DatasetPage>;
}

/** A part of the product that owns tables, and takes part in a workspace's lifecycle. */
export interface Participant {
  /** By `schema.table`. */
  tables: Readonly<Record<string, TableDeclaration>>;
  /** Triggers that are accepted on every one of its tables that has them. */
  acceptTriggers?: readonly string[];
  datasets?: Readonly<Record<string, Dataset>>;
  /** Makes a new workspace's rows. It runs again on a retry, so its inserts must do nothing on conflict. */
  provision?(tx: Transaction, workspace: Workspace): Promise<unknown>;
  /** Returns what `provision` has yet to make. */
  verify?(db: Queries, workspace: Workspace): Promise<readonly string[]>;
}

/** How the rows of one of the scheduler's tables change as they are loaded. */
export interface ImportRule {
  /** The table that they go to, if it is not their own. */
  into?: string;
  /** New values for some columns. `row` names the exported row in them. */
  set?(row: IdentifierSqlToken): Readonly<Record<string, FragmentSqlToken>>;
  /** Columns that are not compared with the export, because they depend on the time or a scheduler keeps them current. */
  unsteady?: readonly string[];
  /** A key that is further than this ahead of its sequence is from another database's range, and does not advance it. */
  sequenceReach?: number;
}

/** What the lifecycle service needs of the scheduler to import and move a workspace. */
export interface SchedulerTransfer {
  /** By table: for an export that is restored, and for a move. */
  restored: Readonly<Record<string, ImportRule>>;
  moved: Readonly<Record<string, ImportRule>>;
  /** The scheduler's tables, as a move copies them. */
  participant: Participant;
  /** Keeps the workspace's schedules from running, or lets them again. False if a run is in the way: roll back then. */
  setFence(tx: Transaction, workspaceId: string, isFenced: boolean): Promise<boolean>;
  hasRunSince(tx: Transaction, workspaceId: string, time: Date): Promise<boolean>;
}
