// Bringing schedules in line with the config. Whatever nobody has set is edited to what the kind declares, through the
// schedule's account, so that a deploy or a rollback runs no period twice and drops none.

import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import type { Workspace } from "../../../libs/shared/workspaces/records.ts";
import type { Calendars } from "../kinds/calendars.ts";
import type { Declaration, Default } from "../kinds/declaration.ts";
import type { Warning } from "../recurrence/index.ts";
import { activeTimeOf } from "../schedules/account.ts";
import { type Author, type ChangedField, changedFields } from "../schedules/changes.ts";
import { keepPayloads } from "../schedules/payloads.ts";
import { readableOccurrences } from "../schedules/position.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import { type Followable, policyNames } from "../schedules/schedule.ts";
import { isSameTiming, occurrencesOf, recurrenceOf, type Timing } from "../schedules/timing.ts";
import { openAccounts } from "./account.ts";
import { declaredTiming, defaultFor, isDefault, zoneOf } from "./defaults.ts";
import type { DeletedId } from "./deleted-ids.ts";
import { type AskedEdit, type Edited, planEdits, type Retiming, saveEdited } from "./edit.ts";
import { resolveTiming } from "./resolve-timing.ts";
import { goingOnFrom } from "./takeover.ts";

export interface Following {
  /** Locked. */
  schedule: StoredSchedule;
  workspace: Workspace;
  /** That of its kind, if the config has the kind. */
  declaration: Declaration | undefined;
  /** For a default schedule: whether it is to run. */
  isCovered: boolean;
  /** For a default that is withdrawn: the deleted rule that ran furthest in its place. */
  standIn?: DeletedId;
  /** What the change log is to say, beside the fields that differ. */
  noted?: ChangedField[];
}

/** One schedule as it is to be, before its account has had its say. */
interface Revision extends AskedEdit {
  revised: StoredSchedule;
  fields: ChangedField[];
  standIn?: DeletedId;
}

/** Works out declared timings, each once. It is for one batch. */
export class DeclaredTimings {
  readonly #calendars: Calendars;
  readonly #known = new Map<string, Timing>();

  constructor(calendars: Calendars) {
    this.#calendars = calendars;
  }

  /** A workspace whose zone cannot be used gets `otherwise`, since a run at the wrong hour is better than none. */
  in(workspace: Workspace, { digest, schedule }: Default, otherwise = "UTC"): Timing {
    return this.#once([digest, workspace.timeZone, otherwise], () =>
      declaredTiming(schedule.recurrence, zoneOf(workspace) ?? otherwise, this.#calendars),
    );
  }

  /** A schedule's timing, with the declared rule, zone or both, as far as it follows them. */
  of({ schedule, workspace }: Following, declared: Default, now: number): Timing {
    const followsRule = schedule.follows?.includes("recurrence");
    const followsZone = schedule.follows?.includes("recurrence.time_zone");
    const whole = this.in(workspace, declared, readableOccurrences(schedule) && schedule.timeZone);
    const timeZone = followsZone ? whole.timeZone : schedule.timeZone;
    if (followsRule) {
      return this.#once([declared.digest, timeZone], () =>
        declaredTiming({ ...declared.schedule.recurrence, timeZone }, timeZone, this.#calendars),
      );
    }
    const stored = recurrenceOf(schedule);
    if (stored === undefined || timeZone === schedule.timeZone) return schedule;
    return resolveTiming({ recurrence: { ...stored, timeZone } }, { timeZone, now, stored });
  }

  #once(key: string[], work: () => Timing): Timing {
    const timing = this.#known.get(key.join("\0")) ?? work();
    this.#known.set(key.join("\0"), timing);
    return timing;
  }
}

/** Returns for each schedule the warnings of its edit, or why it has been left as it is. */
export async function follow(
  tx: Queryable,
  all: readonly Following[],
  { calendars, now, author }: { calendars: Calendars; now: number; author: Author },
): Promise<(Warning[] | TenureError)[]> {
  const timings = new DeclaredTimings(calendars);
  const results = all.map((each) => refusalOr(() => revise(each, timings, now)));
  const revisions = results.filter((each): each is Revision => !(each instanceof TenureError));
  const plans = await plan(
    tx,
    revisions.filter(({ old, revised, edit }) => edit || revised.withdrawnTime !== old.withdrawnTime),
    now,
  );
  const saved = revisions.filter((each) => !(plans.get(each) instanceof TenureError));

  const repriced = saved.filter(({ fields }) => fields.some(({ name }) => name === "payload"));
  const accounts = await openAccounts(
    tx,
    repriced.map(({ old }) => ({ schedule: old })),
    now,
  );
  await keepPayloads(tx, accounts);
  await saveEdited(
    tx,
    saved.map((each): Edited => {
      const { revised, fields } = each;
      const logged = { version: revised.version + 1, change: { action: "edited" as const, ...author, fields } };
      return {
        schedule: fields.length > 0 ? { ...revised, ...logged } : revised,
        retiming: afterStandIn(each, plans.get(each) as Retiming | undefined, now),
      };
    }),
  );
  return results.map((each) => {
    const result = each instanceof TenureError ? each : plans.get(each);
    return result instanceof TenureError ? result : (result?.warnings ?? []);
  });
}

async function plan(tx: Queryable, asked: Revision[], now: number): Promise<Map<Revision, Retiming | TenureError>> {
  const planned = await planEdits(tx, asked, now);
  const plans = new Map(asked.map((each, index) => [each, planned[index] as Retiming | TenureError]));
  // An edit can wait until a long backlog has run, but a stop cannot. The backlog then becomes a skipped row, for a backfill.
  const stopping = asked.filter((each) => plans.get(each) instanceof TenureError && each.revised.withdrawnTime);
  const skipping = stopping.map(({ old }) => ({ old, edit: { timing: old, skipOverdue: true } }));
  for (const [index, result] of (await planEdits(tx, skipping, now)).entries()) {
    plans.set(stopping[index] as Revision, result);
  }
  return plans;
}

function revise(following: Following, timings: DeclaredTimings, now: number): Revision {
  const { schedule: old, workspace, declaration, isCovered, noted = [] } = following;
  const follows = (field: Followable): boolean => old.follows?.includes(field) === true;
  const policies = policyNames.filter(([, name]) => declaration && follows(name));
  const revised: StoredSchedule = {
    ...old,
    ...Object.fromEntries(policies.map(([field]) => [field, declaration?.policies[field]])),
    activeTime: activeTimeOf(old),
  };
  const declared = isDefault(old) && isCovered ? defaultFor(old, declaration) : undefined;
  let edit: Revision["edit"];
  // The original of an import may still be running by the rule that this has, so it is edited once it has been resumed.
  if (declared && old.pauseReason !== "imported") {
    const { digest, schedule } = declared;
    const timing = timings.of(following, declared, now);
    if (!isSameTiming(old, timing)) {
      edit = { timing, skipOverdue: false, currentPeriod: old.missedRuns === "all" ? "once" : "skip" };
      Object.assign(revised, timing, { timingChangeTime: now });
    }
    if (follows("payload")) revised.payload = schedule.payload;
    revised.declared = { digest, zone: workspace.timeZone, editable: schedule.editable };
  }
  const fields = [...noted, ...changedFields(old, revised)];
  const [was, is] = [Boolean(old.withdrawnTime), isDefault(old) && declared === undefined];
  if (was !== is) {
    fields.push({ name: "declared.withdrawn", before: String(was), after: String(is) });
    revised.withdrawnTime = is ? now : null;
    // Its whole kind has left the config, which may be the first step of a rename.
    if (is && old.declared && !declaration) revised.declared = { ...old.declared, lostKind: true };
    // A later edit must not take an occurrence from the skipped time into the schedule's life.
    if (was && old.state !== "paused") revised.activeTime = now;
  }
  return { old, edit, revised, fields, standIn: was && !is ? following.standIn : undefined };
}

/** A default that comes back does not run again the period that another schedule has run in its place. */
function afterStandIn(
  { old, revised, standIn }: Revision,
  retiming: Retiming | undefined,
  now: number,
): Retiming | undefined {
  if (!retiming || !standIn || standIn.ranThroughTime < (old.withdrawnTime ?? 0)) return retiming;
  const { ranThroughTime: time, localTime, timing } = standIn;
  const goingOn = goingOnFrom({ ...revised, carryover: retiming.carryover, warnings: [] }, { time, localTime, timing });
  const carryover = goingOn.carryover && {
    ...goingOn.carryover,
    untilTime: Math.max(goingOn.carryover.untilTime, now),
  };
  return { ...retiming, carryover, next: occurrencesOf({ ...revised, carryover }).next(now) };
}

function refusalOr<T>(work: () => T): T | TenureError {
  try {
    return work();
  } catch (error) {
    if (error instanceof TenureError) return error;
    throw error;
  }
}
