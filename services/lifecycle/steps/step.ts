import { hash } from "node:crypto";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import {
  globalWorkspaceId,
  requireWorkspace,
  type Workspace,
  type WorkspaceRecords,
} from "../../../libs/shared/workspaces/records.ts";
import type { ModelCache } from "../participants/model-cache.ts";

/** What every step is given. */
export interface StepContext {
  workspaces: WorkspaceRecords;
  models: ModelCache;
  signal: AbortSignal;
  /** The largest row, as JSON, that is brought into this process. */
  maxRowBytes: number;
  transaction<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
  /** A transaction whose statements all see one state of the database, under `pinSettings`. */
  reading<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
}

/** A context's `reading`, given its `transaction`. */
export function readingIn(transaction: StepContext["transaction"]): StepContext["reading"] {
  return (work) =>
    transaction(async (tx) => {
      await tx.query(sql.unsafe`set transaction isolation level repeatable read`);
      await pinSettings(tx);
      return work(tx);
    });
}

export interface Target {
  workspaceId: string;
  participant: string;
}

/**
 * Makes a policy raise an error rather than hide rows, and a value's text the same on every server. Citus is to pass that
 * on to its workers, and to use one transaction on each. Without Citus, its settings mean nothing.
 */
export async function pinSettings(tx: Transaction): Promise<void> {
  await tx.query(sql.unsafe`
    set local citus.multi_shard_modify_mode = 'sequential'; set local citus.select_opens_transaction_block = on;
    set local citus.explain_distributed_queries = on; set local citus.propagate_set_commands = 'local';
    set local row_security = off; set local timezone = 'UTC'; set local datestyle = 'ISO, YMD';
    set local intervalstyle = 'iso_8601'; set local extra_float_digits = 1; set local bytea_output = 'hex';
    set local lc_monetary = 'C'; set local array_nulls = on; set local jit = off`);
}

export async function readWorkspace(
  { workspaces }: StepContext,
  tx: Transaction,
  id: string,
  options: { lock?: boolean } = {},
): Promise<Workspace> {
  if (id === "") throw invalidArgument("workspace_id", "is required");
  const found = id === globalWorkspaceId ? [] : await workspaces.findMany(tx, [id], options);
  if (found.length <= 1) return requireWorkspace(found[0], id);
  const message = `${workspaces.name} has ${found.length} rows for the workspace ${JSON.stringify(id)}; it must have one`;
  throw new TenureError("failed_precondition", "workspace_record", message);
}

/** Waits for other changing steps on the workspace, on any replica, and keeps them out until the transaction ends. */
async function takeTurn(tx: Transaction, workspaceId: string): Promise<void> {
  await tx.query(sql.unsafe`select pg_advisory_xact_lock(hashtextextended(${`tenure lifecycle ${workspaceId}`}, 0))`);
}

/** When the transaction began, by the database's clock, in ISO 8601. */
export async function databaseTime(tx: Transaction): Promise<string> {
  return (await tx.oneFirst(typed<{ now: Date }>`select now()`)).toISOString();
}

/** Takes the workspace's turn, then holds its standing until the commit. */
export async function lockWorkspace(context: StepContext, tx: Transaction, named: string): Promise<Workspace> {
  await takeTurn(tx, named);
  const workspace = await readWorkspace(context, tx, named, { lock: true });
  // Every spelling of an id must wait for the same lock.
  return workspace.id === named ? workspace : lockWorkspace(context, tx, workspace.id);
}

/** A request's `batch_size`, where 0 stands for the default. */
export function batchSize(requested: number, { usual, most }: { usual: number; most: number }): number {
  if (Number.isInteger(requested) && requested >= 0 && requested <= most) return requested || usual;
  throw invalidArgument("batch_size", `must be from 1 to ${most}, or 0 for ${usual}`);
}

/**
 * A cursor is its state and a checksum over that and its scope, so that one that was damaged, or given out for other
 * work, is refused. It is no signature: whoever may call can already name any workspace.
 */
export function writeCursor(scope: readonly string[], state: object): string {
  const payload = Buffer.from(JSON.stringify(state)).toString("base64url");
  return `${payload}.${checksum(scope, payload)}`;
}

export function readCursor<State>(scope: readonly string[], cursor: string, scopeInWords: string): State | undefined {
  if (cursor === "") return undefined;
  const [payload = ""] = cursor.split(".");
  if (cursor === `${payload}.${checksum(scope, payload)}`) {
    return JSON.parse(Buffer.from(payload, "base64url").toString()) as State;
  }
  const cause = `was not given out for this ${scopeInWords}; send the previous response's, or none to start again`;
  throw invalidArgument("cursor", cause, "wrong_cursor");
}

function checksum(scope: readonly string[], payload: string): string {
  return hash("sha256", JSON.stringify([2, scope, payload]), "base64url").slice(0, 22);
}
