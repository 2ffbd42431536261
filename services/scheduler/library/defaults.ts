// What the library knows of default schedules: the declarations in force, the timing that one gives, and what may not be
// done to a schedule that one has given.

import { sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import { globalWorkspaceId, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import type { Calendars } from "../kinds/calendars.ts";
import { type Declaration, type Default, hasDefault } from "../kinds/declaration.ts";
import type { Kind } from "../kinds/kind.ts";
import { type RecurrenceInput, resolveRecurrence, resolveTimeZone, startRole } from "../recurrence/index.ts";
import { type Draft, selectStored, type StoredSchedule } from "../schedules/rows.ts";
import type { Identity } from "../schedules/schedule.ts";
import { type Timing, timingOf } from "../schedules/timing.ts";
import { requireUnlocked } from "./permissions.ts";

/** What the schedulers last agreed on, by kind. It may be ahead of this process's config, or behind it. */
export async function selectDeclarations(db: Queryable, kind?: string): Promise<Map<string, Declaration>> {
  const found = await queryJson<Declaration>(
    db,
    sql.fragment`
      select declaration::text as json from tenure.declarations
      where ${kind === undefined ? sql.fragment`true` : sql.fragment`kind = ${kind}::text`}`,
  );
  return new Map(found.map((each) => [each.kind, each]));
}

/** Every workspace counts from the same start, so a rule means the same in all of them, whenever they got it. */
const commonStart = "2024-01-01T00:00:00";

/** The timing of a declared recurrence, in `timeZone` unless it names its own. */
export function declaredTiming(recurrence: RecurrenceInput, timeZone: string, calendars: Calendars): Timing {
  const start = startRole(recurrence) === "given" ? recurrence.start : commonStart;
  return timingOf(resolveRecurrence({ ...recurrence, start }, { timeZone, now: 0, calendars }));
}

/** Undefined if the record has no zone, or one that cannot be used. */
export function zoneOf({ timeZone }: Workspace): string | undefined {
  try {
    return resolveTimeZone(timeZone.trim());
  } catch {
    return undefined;
  }
}

/** The default of a schedule's kind, if that is for the sort of workspace that the schedule is in. */
export function defaultFor({ workspaceId }: Identity, declaration: Declaration | undefined): Default | undefined {
  const fits = hasDefault(declaration) && declaration.schedule.isGlobal === (workspaceId === globalWorkspaceId);
  return fits ? declaration : undefined;
}

/** One whose kind has been renamed is no longer that kind's default. */
export function isDefault({ id, kind, declared }: Draft): boolean {
  return Boolean(declared) && id === kind;
}

/** The same, of a row `s` of `tenure.schedules`. */
export const isDefaultRow = sql.fragment`(s.declared is not null and s.id = s.kind)`;

export function noDefault({ id }: Identity): TenureError {
  return failedPrecondition(
    "no_default",
    `The config in force declares no default for the schedule ${JSON.stringify(id)}`,
  );
}

export function requireEditable(
  caller: Caller | undefined,
  { declared }: { declared?: { editable: boolean } | null },
): void {
  if (caller?.type !== "user" || declared?.editable !== false) return;
  throw failedPrecondition("not_editable", "This schedule is the same for every workspace, and cannot be changed");
}

/** The workspace's people cannot run by hand what the config has taken from them. */
export function requireNotWithdrawn(caller: Caller | undefined, schedule: Draft): void {
  if (caller?.type === "user" && schedule.withdrawnTime) throw noDefault(schedule);
}

/** A person may give a default's id only to a rule of its kind, which can be adopted. Anything else would keep it away. */
export function requireFreeId(
  caller: Caller | undefined,
  kinds: ReadonlyMap<string, Kind>,
  { id, kind, onceTime }: Draft,
): void {
  if (caller?.type !== "user" || !kinds.get(id)?.everyWorkspace || (id === kind && onceTime === null)) return;
  const message = `id: ${id} is kept for the default schedule of that kind; choose another`;
  throw new TenureError("failed_precondition", "default_schedule", message, { field: "id" });
}

/** A default that was deleted would only be given again. */
export function requireDeletable(schedule: Draft): void {
  if (!isDefault(schedule) || schedule.withdrawnTime || schedule.pauseReason === "source_deleted") return;
  throw failedPrecondition("default_schedule", "This is its kind's default schedule; pause it, or reset it");
}

/** A global kind has no schedule in a workspace, and nothing else has one outside. */
export function requireWorkspaceKind(kind: Kind, { id }: Workspace): void {
  if (kind.global === undefined && id !== globalWorkspaceId) return;
  const message = "kind: the config alone gives a global kind its schedule, and only that belongs to no workspace";
  throw new TenureError("failed_precondition", "global_kind", message, { field: "kind" });
}

type OfKind = Omit<Identity, "id">;

/** Returns the default that each of these workspaces has of a kind. It goes by the rows, whatever this process's config says. */
export async function selectDefaults(
  db: Queryable,
  names: readonly OfKind[],
): Promise<(name: OfKind) => StoredSchedule | undefined> {
  if (names.length === 0) return () => undefined;
  const nameOf = ({ workspaceId, kind }: OfKind): string => JSON.stringify([workspaceId, kind]);
  const found = await queryJson<StoredSchedule>(
    db,
    sql.fragment`
      select to_json(found)::text as json
      from json_array_elements(${`[${[...new Set(names.map(nameOf))].join()}]`}::text::json) name, lateral (
        select ${selectStored} from tenure.schedules s
        where s.workspace_id = name ->> 0 and s.id = name ->> 1 and ${isDefaultRow} limit 1) found`,
  );
  const byName = new Map(found.map((each) => [nameOf(each), each]));
  return (name) => (byName.size === 0 ? undefined : byName.get(nameOf(name)));
}

/** For a new rule of a kind, given the workspace's default of that kind. One that is withdrawn objects only by its lock. */
export function requireNoDefault(found: StoredSchedule | undefined, caller?: Caller): void {
  if (found === undefined) return;
  if (found.withdrawnTime) return requireUnlocked(caller, found);
  const message = `kind: this workspace has the default schedule ${found.id}, and a second would run its periods again; update that one`;
  throw new TenureError("already_exists", "default_schedule", message, { field: "kind" });
}
