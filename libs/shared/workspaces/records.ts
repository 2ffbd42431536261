import { type FragmentSqlToken, type IdentifierSqlToken, sql } from "slonik";
import { type Queryable, queryJson } from "../database/queryable.ts";
import { isStorable } from "../database/statements.ts";
import { TenureError } from "../errors.ts";

/** One row of the workspace record. */
export interface Workspace {
  /** As the record spells it, however the caller did. */
  id: string;
  /** `provisioning`, `active`, `deleting` or `deleted`. */
  standing: string;
  /** `enabled` or `suspended`. */
  status: string;
  /** Empty when the record has none. */
  timeZone: string;
}

/**
 * The scheduler keeps global schedules under this id, so that they are claimed, run and shown like any other. It has no row,
 * and reads as a workspace that is always available. No person and no lifecycle step reaches it.
 */
export const globalWorkspaceId = "(global)";

interface Finding {
  /** The standing cannot change until the transaction ends. */
  lock?: boolean;
  /** Only those whose record meets this. */
  where?(workspace: IdentifierSqlToken): FragmentSqlToken;
}

interface Shape {
  table: IdentifierSqlToken;
  idType: IdentifierSqlToken;
  /** Asking PostgreSQL to read a malformed id would abort the caller's transaction. */
  accepts(id: string): boolean;
}

const columns = ["id", "standing", "status", "time_zone"];

/** Reads the table or view that the config names as `workspaces`. Never cached, and never written. */
export class WorkspaceRecords {
  readonly name: string;
  #shape: Shape | undefined;

  constructor(name: string) {
    this.name = name;
  }

  /** Fails, saying what to fix, unless the record exists and can be read. */
  async check(db: Queryable): Promise<void> {
    await this.findMany(db, []);
  }

  /** With `lock`, the standing cannot change until the transaction `db` ends. */
  async find(db: Queryable, id: string, options: { lock?: boolean } = {}): Promise<Workspace | undefined> {
    return (await this.findMany(db, [id], options))[0];
  }

  /** For a statement about all workspaces. */
  async table(db: Queryable): Promise<IdentifierSqlToken> {
    this.#shape ??= await readShape(db, this.name);
    return this.#shape.table;
  }

  /** Those of `ids` that exist, in no order. */
  async findMany(db: Queryable, ids: readonly string[], options: Finding = {}): Promise<Workspace[]> {
    this.#shape ??= await readShape(db, this.name);
    const shape = this.#shape;
    const wanted = JSON.stringify(ids.filter((id) => id !== globalWorkspaceId && shape.accepts(id)));
    const found = await queryJson<Workspace>(
      db,
      sql.fragment`
        select json_build_object('id', w.id::text, 'standing', w.standing::text, 'status', w.status::text,
                                 'timeZone', coalesce(w.time_zone::text, ''))::text as json
        from ${shape.table} w
        where w.id = any (array(select json_array_elements_text(${wanted}::text::json)::${shape.idType}))
          and (${options.where?.(sql.identifier(["w"])) ?? sql.fragment`true`})
        ${options.lock ? sql.fragment`for share` : sql.fragment``}`,
    );
    if (!ids.includes(globalWorkspaceId)) return found;
    return [...found, { id: globalWorkspaceId, standing: "active", status: "enabled", timeZone: "UTC" }];
  }
}

async function readShape(db: Queryable, name: string): Promise<Shape> {
  const found = await queryJson<{ column: string; table: [string, string]; type: [string, string] }>(
    db,
    sql.fragment`
      select json_build_object('column', a.attname, 'table', array[n.nspname, c.relname],
                               'type', array[tn.nspname, base.typname])::text as json
      from pg_class c
      join pg_namespace n on n.oid = c.relnamespace
      join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
      cross join lateral (
        -- A domain may be over another domain.
        with recursive chain as (
          select typname, typnamespace, typbasetype from pg_type where oid = a.atttypid
          union all
          select t.typname, t.typnamespace, t.typbasetype from pg_type t join chain on t.oid = chain.typbasetype
        )
        select typname, typnamespace from chain where typbasetype = 0
      ) base
      join pg_namespace tn on tn.oid = base.typnamespace
      where c.oid = to_regclass(${name}::text)`,
  );
  const id = found.find(({ column }) => column === "id");
  const missing = columns.filter((wanted) => !found.some(({ column }) => column === wanted));
  if (id === undefined || missing.length > 0) {
    const fault = found.length === 0 ? "does not exist" : `lacks ${missing.join(", ")}`;
    const fix = `set "workspaces" in the config to a table or view with the columns ${columns.join(", ")}`;
    throw new TenureError("failed_precondition", "workspace_record", `The workspace record ${name} ${fault}; ${fix}`);
  }
  const [, type] = id.type;
  if (/^int[248]$/.test(type)) {
    return { table: sql.identifier(id.table), idType: sql.identifier(["int8"]), accepts: isBigint };
  }
  return {
    table: sql.identifier(id.table),
    idType: sql.identifier(id.type),
    accepts: type === "uuid" ? isUuidInput : isStorable,
  };
}

function isBigint(id: string): boolean {
  return /^[+-]?\d{1,30}$/.test(id) && BigInt.asIntN(64, BigInt(id)) === BigInt(id);
}

function isUuidInput(id: string): boolean {
  return /^([\da-f]{4}-?){7}[\da-f]{4}$/i.test(id.replace(/^\{(.*)\}$/, "$1"));
}

export function isAvailable(workspace: Workspace): boolean {
  return workspace.standing === "active" && workspace.status === "enabled";
}

/** Active, and closed to its people. Unlike one that is being set up or erased, it is still looked after. */
export function isSuspended(workspace: Workspace): boolean {
  return workspace.standing === "active" && workspace.status === "suspended";
}

export function requireWorkspace(workspace: Workspace | undefined, id: string): Workspace {
  if (workspace !== undefined) return workspace;
  const message = `There is no workspace ${JSON.stringify(id)}`;
  throw new TenureError("not_found", "workspace_not_found", message, { field: "workspace_id" });
}

export function requireAvailable(found: Workspace | undefined, id: string): Workspace {
  const workspace = requireWorkspace(found, id);
  if (isAvailable(workspace)) return workspace;
  const state = workspace.standing === "active" ? workspace.status : workspace.standing;
  const message = `The workspace ${JSON.stringify(workspace.id)} is ${state}`;
  throw new TenureError("failed_precondition", "workspace_unavailable", message);
}

/** The columns after `id` of a workspace record that Tenure creates, or writes the SQL for. */
export const recordColumns = sql.fragment`standing text not null default 'active' check (standing in ('provisioning', 'active', 'deleting', 'deleted')),
  status text not null default 'enabled' check (status in ('enabled', 'suspended')),
  time_zone text not null default 'UTC'`;
