import { sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import {
  globalWorkspaceId,
  isSuspended,
  requireAvailable,
  requireWorkspace,
  type Workspace,
  type WorkspaceRecords,
} from "../../../libs/shared/workspaces/records.ts";
import type { Calendars } from "../kinds/calendars.ts";
import type { Kind, Kinds } from "../kinds/kind.ts";
import { idSchema } from "./input.ts";

/** What every function of the library works with. */
export interface LibraryContext {
  kinds: Kinds;
  calendars: Calendars;
  workspaces: WorkspaceRecords;
  /** How many schedules the people of one workspace may have saved. */
  scheduleQuota: number;
  /** False for the general RPCs, which must not get around a module's rules. */
  changesManaged: boolean;
  /** True if what is read goes to operators, who may see each other's names and notes. */
  forOperators?: boolean;
}

export interface Scope {
  workspaceId: string;
  /** A person's permissions are checked. Without a caller, your code has decided. */
  caller?: Caller;
}

export interface ScheduleScope extends Scope {
  scheduleId: string;
}

export async function workspaceOf(context: LibraryContext, db: Queryable, scope: Scope): Promise<Workspace> {
  const workspace = requireWorkspace(await findWorkspace(context, db, scope, false), scope.workspaceId);
  requireOpenTo(scope.caller, workspace);
  return workspace;
}

/**
 * For a call that inserts rows. The standing is held until the transaction ends, so that the rows cannot arrive after
 * an erasure. A workspace that is being provisioned may be given its first schedules, and so may a suspended one.
 */
export async function workspaceForInsert(context: LibraryContext, tx: Queryable, scope: Scope): Promise<Workspace> {
  const workspace = await heldWorkspace(context, tx, scope);
  requireOpenTo(scope.caller, workspace);
  const isKept = workspace.standing === "provisioning" || isSuspended(workspace);
  return isKept ? workspace : requireAvailable(workspace, scope.workspaceId);
}

/** For a call that may add a skipped range to the history. It is refused only once the workspace is being erased. */
export async function workspaceForChange(context: LibraryContext, tx: Queryable, scope: Scope): Promise<Workspace> {
  const workspace = await heldWorkspace(context, tx, scope);
  return isErasing(workspace) ? requireAvailable(workspace, scope.workspaceId) : workspace;
}

/** The workspace in any standing, which then cannot change until the transaction ends. */
export async function heldWorkspace(context: LibraryContext, tx: Queryable, scope: Scope): Promise<Workspace> {
  return requireWorkspace(await findWorkspace(context, tx, scope, true), scope.workspaceId);
}

/** A suspension shuts out the workspace's people. Services, and code that names no caller, still reach its schedules. */
export function requireOpenTo(caller: Caller | undefined, workspace: Workspace): void {
  if (caller?.type === "user" && isSuspended(workspace)) requireAvailable(workspace, workspace.id);
}

export function isErasing({ standing }: Workspace): boolean {
  return standing === "deleting" || standing === "deleted";
}

async function findWorkspace(
  { workspaces }: LibraryContext,
  db: Queryable,
  { workspaceId, caller }: Scope,
  lock: boolean,
): Promise<Workspace | undefined> {
  const workspace = await workspaces.find(db, parseInput(idSchema, workspaceId, "workspaceId"), { lock });
  if (caller?.type !== "user") return workspace;
  if (workspaceId === globalWorkspaceId) return undefined;
  if (caller.workspaceId === workspace?.id) return workspace;
  if (workspace !== undefined && (await workspaces.find(db, caller.workspaceId))?.id === workspace.id) return workspace;
  throw new TenureError("permission_denied", "wrong_workspace", "The caller belongs to another workspace");
}

export function declaredKind({ kinds }: Omit<LibraryContext, "scheduleQuota">, name: string): Kind {
  const kind = kinds.get(name);
  if (kind !== undefined) return kind;
  const known = kinds.size === 0 ? "the config declares none" : `use one of ${[...kinds.keys()].join(", ")}`;
  const fault = name === "" ? "is required" : `${JSON.stringify(name.slice(0, 64))} is not a declared kind`;
  throw invalidArgument("kind", `${fault}; ${known}`, "unknown_kind");
}

export function requireChangeable({ changesManaged }: LibraryContext, kind: Kind): void {
  if (!kind.managed || changesManaged) return;
  const message = `Schedules of the kind ${kind.name} belong to a module; use that module's RPCs`;
  throw new TenureError("failed_precondition", "managed_kind", message);
}

/** The database's time, and when the transaction began. */
export async function readClock(db: Queryable): Promise<{ now: number; began: string }> {
  const [clock] = await queryJson<{ now: number; began: string }>(
    db,
    sql.fragment`select json_build_object('now', tenure.ms(tenure.now()), 'began', now())::text as json`,
  );
  if (clock === undefined)
    throw new Error("The client returned no rows; query() must resolve to the rows, or to { rows }");
  return clock;
}

/** Outside a transaction, each statement has its own beginning, and a lock is gone as soon as it is granted. */
export function requireOneTransaction(began: string, beganBefore: string): void {
  if (began === beganBefore) return;
  const message = "Saving or changing a schedule takes a transaction; pass one, not a pool or a client outside BEGIN";
  throw new TenureError("failed_precondition", "no_transaction", message);
}
