import type { Interceptor, StreamRequest, UnaryRequest } from "@connectrpc/connect";
import type { Queryable } from "../database/queryable.ts";
import { invalidArgument, TenureError } from "../errors.ts";
import { toConnectError } from "../rpc/answer.ts";
import { globalWorkspaceId, requireAvailable, type Workspace, type WorkspaceRecords } from "./records.ts";

const lifetimeMs = 30_000;
const capacity = 10_000;

/**
 * Admits calls to available workspaces, remembering each record for 30 seconds. Nothing that an erasure depends on
 * may be decided here.
 */
export class AvailabilityGate {
  readonly #records: WorkspaceRecords;
  readonly #db: Queryable;
  readonly #cache = new Map<string, { expires: number; workspace: Promise<Workspace | undefined> }>();

  constructor(records: WorkspaceRecords, db: Queryable) {
    this.#records = records;
    this.#db = db;
  }

  async admit(id: string): Promise<Workspace> {
    return requireAvailable(id === globalWorkspaceId ? undefined : await this.find(id), id);
  }

  /** Concurrent misses share one query. */
  find(id: string): Promise<Workspace | undefined> {
    const cached = this.#cache.get(id);
    if (cached !== undefined && cached.expires > performance.now()) return cached.workspace;
    this.#cache.delete(id);
    const [oldest] = this.#cache.keys();
    if (oldest !== undefined && this.#cache.size >= capacity) this.#cache.delete(oldest);
    const workspace = this.#read(id);
    this.#cache.set(id, { expires: performance.now() + lifetimeMs, workspace });
    return workspace;
  }

  async #read(id: string): Promise<Workspace | undefined> {
    try {
      const workspace = await this.#records.find(this.#db, id);
      // A workspace that is being set up is usable from the moment that it turns active.
      if (workspace === undefined || workspace.standing === "provisioning") this.#cache.delete(id);
      return workspace;
    } catch (cause) {
      this.#cache.delete(id);
      throw new TenureError("unavailable", "workspace_unreadable", "The workspace record could not be read", { cause });
    }
  }
}

/** Finds the workspace of a call. Undefined lets through a call that is about no workspace. */
export type WorkspaceOf = (request: UnaryRequest | StreamRequest) => string | undefined;

/** The gate for your own Connect services. By default it reads a unary request's `workspace_id` field. */
export function gateInterceptor(gate: AvailabilityGate, workspaceOf: WorkspaceOf = workspaceIdField): Interceptor {
  return (next) => async (request) => {
    try {
      const id = workspaceOf(request);
      if (id === "") throw invalidArgument("workspace_id", "is required");
      if (id !== undefined) await gate.admit(id);
    } catch (error) {
      throw error instanceof TenureError ? toConnectError(error) : error;
    }
    return next(request);
  };
}

function workspaceIdField(request: UnaryRequest | StreamRequest): string | undefined {
  if (!("workspaceId" in request.method.input.field)) return undefined;
  if (request.stream) throw new Error("The gate cannot see into a stream; give it a workspaceOf function");
  return "workspaceId" in request.message ? String(request.message.workspaceId) : "";
}
