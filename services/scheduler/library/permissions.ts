import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import type { Kind } from "../kinds/kind.ts";
import type { Settings } from "../schedules/schedule.ts";

type Action = "read" | "create" | "manage";

/** Only people have permissions. A service, or code that names no caller, may do anything in the workspace. */
export function may(caller: Caller | undefined, kind: Kind, action: Action): boolean {
  return lacking(caller, kind, action) === undefined;
}

export function requireKindPermission(caller: Caller | undefined, kind: Kind, action: Action): void {
  const permission = lacking(caller, kind, action);
  if (permission !== undefined) throw denied(`This needs the permission ${permission}`);
}

function lacking(caller: Caller | undefined, { permissions }: Kind, action: Action): string | undefined {
  if (caller?.type !== "user") return undefined;
  return [permissions.access, permissions[action]].find((each) => each && !caller.permissions.includes(each));
}

type Owner = Pick<Settings, "owner" | "ownerType">;

/** A schedule is changed or run by a holder of manage, or by its owner while they have any permission on its kind. */
export function requireOperator(caller: Caller | undefined, kind: Kind, { owner, ownerType }: Owner): void {
  if (may(caller, kind, "manage")) return;
  if (owner === "" || caller?.subject !== owner || caller.type !== ownerType) {
    throw denied(`Only the schedule's owner, or someone with the permission ${kind.permissions.manage}, may do this`);
  }
  if (!may(caller, kind, "read")) requireKindPermission(caller, kind, "create");
}

/** The owner that `fields` ask for. Any other than the present one takes the manage permission. */
export function ownerAfter(present: Owner, fields: Partial<Owner>, caller: Caller | undefined, kind: Kind): Owner {
  const owner = fields.owner ?? present.owner;
  const impliedType = owner === present.owner ? present.ownerType : owner === caller?.subject ? caller.type : "user";
  const ownerType = fields.ownerType ?? impliedType;
  if (owner !== present.owner || ownerType !== present.ownerType) requireKindPermission(caller, kind, "manage");
  return { owner, ownerType };
}

/**
 * A locked pause holds against the workspace's people, whatever their permissions. Ask before anything that would end it, give
 * the schedule a run, or put an unlocked one in its place.
 */
export function requireUnlocked(caller: Caller | undefined, { pauseLocked }: { pauseLocked?: boolean }): void {
  if (caller?.type !== "user" || !pauseLocked) return;
  const message = "This schedule's pause is locked; ask whoever runs the service to lift it";
  throw new TenureError("permission_denied", "pause_locked", message);
}

export function denied(message: string): TenureError {
  return new TenureError("permission_denied", "missing_permission", message);
}
