// The faults of a declared schedule, each with its path in the config. They stop a process as it starts, where otherwise they
// would only keep every workspace from its schedule.

import type { Queries } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage } from "../../../libs/shared/database/outage.ts";
import { messageOf, TenureError } from "../../../libs/shared/errors.ts";
import type { Calendars } from "../kinds/calendars.ts";
import type { Kind } from "../kinds/kind.ts";
import { checkPayload } from "../kinds/payload.ts";
import { declaredTiming } from "../library/defaults.ts";
import { requireInterval } from "../library/resolve-timing.ts";
import { startRole } from "../recurrence/index.ts";
import type { DefaultsContext } from "./cover.ts";

/** Those that the config alone shows. */
export function recurrenceFaults(kind: Kind, calendars: Calendars): string[] {
  const recurrence = (kind.everyWorkspace ?? kind.global)?.recurrence;
  if (recurrence === undefined) return [];
  try {
    const timing = declaredTiming(recurrence, "UTC", calendars);
    requireInterval(timing, kind);
    const isUncounted = timing.countEndTime !== null && startRole(recurrence) !== "given";
    return isUncounted ? [`${pathOf(kind)}.recurrence.start: is required for a rule with COUNT`] : [];
  } catch (error) {
    return [faultOf(kind, "recurrence", error)];
  }
}

/** Those that take the kind's schema, which may be async, or the database. */
export async function startFaults({ kinds, workspaces }: DefaultsContext, db: Queries): Promise<string[]> {
  const faults: string[] = [];
  for (const kind of kinds.values()) {
    const [declared, where] = [kind.everyWorkspace ?? kind.global, kind.everyWorkspace?.where];
    const noting = (field: string) => (error: unknown) => {
      if (isDatabaseOutage(error)) throw error;
      faults.push(faultOf(kind, field, error));
    };
    if (declared) await checkPayload(kind, declared.payload).catch(noting("payload"));
    if (where) await workspaces.findMany(db, [], { where }).catch(noting("where"));
  }
  return faults;
}

function pathOf({ name, global }: Kind): string {
  return `kinds.${name}.${global ? "global" : "everyWorkspace"}`;
}

function faultOf(kind: Kind, field: string, error: unknown): string {
  if (!(error instanceof TenureError) || error.field === "") return `${pathOf(kind)}.${field}: ${messageOf(error)}`;
  // An error spells a recurrence's fields as the contract does, and a payload's as they are.
  const spelled =
    field === "payload" ? error.field : error.field.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  return `${pathOf(kind)}.${spelled}${error.message.slice(error.field.length)}`;
}
