// Moving schedules over from another scheduler, a batch at a time and across workspaces. It takes two rounds. The first
// saves them paused. The second, once the old scheduler is off, enables each from just after its last run there. A
// schedule that is no longer paused as imported is never touched again, which makes any repeat harmless.

import { sql } from "slonik";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { requireAvailable, requireWorkspace, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { Effort, endingAt, requireOneMeaning, startRole, type Warning } from "../recurrence/index.ts";
import { awayFromHome, workspaceMoved } from "../runs/fence.ts";
import { changedFields, selectEarlierRules } from "../schedules/changes.ts";
import {
  continuingAt,
  type NewPosition,
  nextOccurrence,
  nothingUpcoming,
  readableOccurrences,
} from "../schedules/position.ts";
import {
  type Draft,
  insertSchedules,
  saveEdits,
  savePositions,
  selectStored,
  type StoredSchedule,
} from "../schedules/rows.ts";
import { isSameTiming, occurrencesOf, type Timing, timingIn } from "../schedules/timing.ts";
import { declaredKind, isErasing, type LibraryContext, readClock } from "./context.ts";
import { draft } from "./create.ts";
import { requireNoDefault, selectDefaults } from "./defaults.ts";
import { afterDeleted, type DeletedId, selectDeletedIds } from "./deleted-ids.ts";
import { idSchema, type NewSchedule, timeSchema } from "./input.ts";
import { toSchedule } from "./read.ts";
import { requireKindConsent } from "./resume.ts";
import {
  afterRuleChanges,
  rulesOfOriginal,
  countOwed,
  lastRunUnclear,
  requireNoChoice,
  requireShortBacklog,
  runBefore,
  unclearRun,
} from "./takeover.ts";

const day = 86_400_000;
/** A line's backlog is counted this far. */
export const maxOwedCounted = 100_000;

export interface ImportLine
  extends Pick<NewSchedule, "kind" | "payload" | "displayName" | "missedRuns" | "lastRunTime" | "catchUp"> {
  workspaceId: string;
  id: string;
  recurrence: NonNullable<NewSchedule["recurrence"]>;
  /** The first occurrence that the old scheduler has not run. It decides, if there is a last run too. */
  nextRunTime?: Date;
  /** No occurrence comes after it. */
  until?: Date;
  /** What a last run just before an occurrence means: that one `ran`, or is still `owed`. */
  earlyRuns?: "ran" | "owed";
}

/** What a line does. */
export interface ImportStep {
  /** `live`: the schedule exists, and is not paused as imported. `differs`: the same, with another rule than the line's. */
  action: "saved" | "updated" | "unchanged" | "enabled" | "live" | "differs";
  /** The line's schedule as it would be if it were enabled now. */
  enabled: Draft;
  stored: StoredSchedule | undefined;
  warnings: Warning[];
  /** How many of its occurrences have come since the last run. */
  owed: number;
  /** Whether the last run is later than the one that an earlier import saved. Undefined if none did. */
  hasRunSince: boolean | undefined;
}

export interface ImportOptions {
  /** The caller's word that the old scheduler is off. */
  enable: boolean;
  /** Writes the steps, unless a line is refused. It takes a transaction. */
  save: boolean;
}

/** Gives for each line what it does, or why it is refused. */
export async function importBatch(
  context: LibraryContext,
  db: Queryable,
  lines: readonly ImportLine[],
  options: ImportOptions,
): Promise<(ImportStep | TenureError)[]> {
  const workspaces = await findWorkspaces(context, db, lines, options.save);
  const names = lines.map(({ workspaceId, id }) => [
    workspaces.get(workspaceId)?.id ?? "",
    idSchema.safeParse(id).data ?? "",
  ]);
  const existing = await findSchedules(db, names, options.save);
  const identities = lines.map(({ kind }, index) => {
    const [workspaceId = "", id = ""] = names[index] ?? [];
    return { workspaceId, id, kind: context.kinds.has(kind) ? kind : "" };
  });
  const deletedOf = await selectDeletedIds(db, identities);
  const away = await awayFromHome(db, [...new Set(identities.map(({ workspaceId }) => workspaceId))]);
  const defaultOf = await selectDefaults(db, identities);
  const { now } = await readClock(db);
  const results: (ImportStep | TenureError)[] = [];
  for (const [index, line] of lines.entries()) {
    try {
      const workspace = requireWorkspace(workspaces.get(line.workspaceId), line.workspaceId);
      if (isErasing(workspace)) requireAvailable(workspace, line.workspaceId);
      if (away.includes(workspace.id)) throw workspaceMoved();
      const deleted = deletedOf({ workspaceId: workspace.id, id: line.id, kind: line.kind });
      const stored = existing.get(JSON.stringify(names[index]));
      if (stored === undefined) requireNoDefault(defaultOf({ workspaceId: workspace.id, kind: line.kind }));
      const isEdited = stored?.pauseReason === "imported" && stored.version > 1;
      const earlier = isEdited
        ? rulesOfOriginal(
            stored,
            await selectEarlierRules(db, stored, 0, [stored.calendarDays, ...context.calendars.values()]),
          )
        : [];
      const enable = options.enable && stored?.pauseLocked !== true;
      const step = await planLine(context, { workspace, now, stored, earlier, deleted, enable }, line);
      if (step.action === "enabled" && stored) {
        await requireKindConsent(declaredKind(context, stored.kind), () => toSchedule(stored, null), db);
      }
      results.push(step);
    } catch (error) {
      if (!(error instanceof TenureError)) throw error;
      results.push(error);
    }
  }
  const steps = results.filter((result): result is ImportStep => !(result instanceof TenureError));
  if (options.save && steps.length === results.length) await saveSteps(db, steps, now);
  return results;
}

interface Planning {
  workspace: Workspace;
  now: number;
  stored?: StoredSchedule;
  /** The rules that the stored schedule has had while it waited. */
  earlier: readonly Timing[];
  deleted?: DeletedId;
  enable: boolean;
}

async function planLine(
  context: LibraryContext,
  { workspace, now, stored, earlier, deleted, enable }: Planning,
  line: ImportLine,
): Promise<ImportStep> {
  const { workspaceId: _, nextRunTime, until, earlyRuns: __, ...fields } = line;
  if (line.id === "") throw invalidArgument("id", "is required, so that the import can be repeated");
  if (line.recurrence.cronDialect === undefined) requireOneMeaning(line.recurrence.cron ?? "");
  const end = parseInput(timeSchema.optional(), until, "until")?.getTime();
  const recurrence = end === undefined ? line.recurrence : endingAt(line.recurrence, end);
  const role = startRole(recurrence);
  if (role === "needed")
    throw invalidArgument("start", "is required, because this rule takes its day, time or count from it");
  if (stored && stored.kind !== line.kind) {
    throw invalidArgument("id", `this workspace already has a schedule of the kind ${stored.kind} with this id`);
  }
  const isWaiting = stored?.pauseReason === "imported";
  const isLeft = stored !== undefined && !isWaiting;
  const saved = (isWaiting ? stored.prunedThroughTime : null) ?? undefined;
  const draftAfter = (time: number | undefined): ReturnType<typeof draft> => {
    const lastRunTime = time === undefined ? undefined : new Date(time);
    const drafting = { workspace, caller: undefined, now, effort: new Effort() };
    return draft(context, drafting, { ...fields, recurrence, lastRunTime });
  };
  // What the line's times mean depends on its occurrences, so it is drafted once to find those.
  const next = parseInput(timeSchema.optional(), nextRunTime, "next_run_at")?.getTime();
  const given = next === undefined ? line.lastRunTime?.getTime() : Math.min(Math.max(next - 1000, 0), now);
  const tentative = await draftAfter(given);
  const lastRun = isLeft ? given : lastRunOf(line, tentative, { now, saved });
  const drafted = lastRun === given ? tentative : await draftAfter(lastRun);
  const isRetimed = isWaiting && (earlier.length > 0 || !isSameTiming({ ...stored, start: drafted.start }, drafted));
  // If the last run was by the line's rule, that only corrects the stored one.
  const isCorrection = isRetimed && lastRunBy(drafted, lastRun) > lastRunBy(stored, lastRun);
  if (isRetimed && !isCorrection) requireNoChoice({ ...stored, prunedThroughTime: lastRun ?? null }, drafted, now);
  const rules = isRetimed ? [stored, ...earlier] : [];
  const { warnings, ...enabled } = isLeft
    ? drafted
    : afterRuleChanges(afterDeleted(drafted, deleted, line), rules, now);
  // A start that the line leaves open only has to be early enough, so a newer last run is no edit.
  if (role === "free" && stored?.start && (!isWaiting || stored.start < (enabled.start ?? "")))
    enabled.start = stored.start;
  if (stored && line.missedRuns === undefined) enabled.missedRuns = stored.missedRuns;

  if (isLeft) {
    const action = isSameTiming(stored, enabled) ? "live" : "differs";
    return { action, enabled, stored, warnings, owed: 0, hasRunSince: undefined };
  }
  const owed = checkedBacklog(line, enabled, now);
  const step = { enabled, stored, warnings, owed, hasRunSince: saved === undefined ? undefined : lastRun !== saved };
  if (enable || !stored) return { ...step, action: enable ? "enabled" : "saved" };
  const isSame = changedFields(stored, overwritten(stored, enabled)).length === 0;
  return {
    ...step,
    action: isSame && stored.prunedThroughTime === enabled.prunedThroughTime ? "unchanged" : "updated",
  };
}

function lastRunBy(timing: Timing, lastRunTime = -1): number {
  return readableOccurrences({ ...timing, carryover: null })?.previous(lastRunTime + 1)?.time ?? -1;
}

/** When the line says that the old scheduler last ran. An older file cannot take back what an import has `saved`. */
function lastRunOf(
  line: ImportLine,
  timing: Timing,
  { now, saved }: { now: number; saved?: number },
): number | undefined {
  const last = line.lastRunTime?.getTime();
  if (line.nextRunTime !== undefined) {
    const next = line.nextRunTime.getTime() - line.nextRunTime.getUTCMilliseconds();
    if (last !== undefined && last >= next) throw invalidArgument("next_run_at", "must be later than last_run_at");
    // Before a first occurrence any time will do, and this one is the same whenever the file is imported.
    const before = runBefore(timing, next, now) ?? (next - day <= now ? next - day : (saved ?? now));
    return Math.max(before, saved ?? 0);
  }
  if (last === undefined || last < (saved ?? 0)) return saved;
  const unclear = unclearRun(timing, last, now);
  if (unclear === undefined) return last;
  if (line.earlyRuns === undefined) throw lastRunUnclear(last, unclear);
  return Math.max(unclear[line.earlyRuns], saved ?? 0);
}

/** Counts what is owed. A kind's default of `latest` would still run one on a wrong date, so only the line can choose it. */
function checkedBacklog(line: ImportLine, enabled: Draft, now: number): number {
  if (enabled.nextTime === null || enabled.nextTime > now) return 0;
  const isChosen = line.catchUp === true || line.missedRuns === "latest" || enabled.missedRuns === "skip";
  if (!isChosen) requireShortBacklog(enabled, enabled.nextTime - 1, now);
  return countOwed(occurrencesOf(enabled), enabled.nextTime - 1, now, maxOwedCounted);
}

/** While a schedule waits, the file decides all that a line can say. */
function overwritten(stored: StoredSchedule, line: Draft): StoredSchedule {
  const { displayName, payload, missedRuns, activeTime, prunedThroughTime } = line;
  const follows = stored.follows?.filter((field) => line.follows?.includes(field));
  return { ...stored, ...timingIn(line), displayName, payload, missedRuns, follows, activeTime, prunedThroughTime };
}

async function saveSteps(tx: Queryable, steps: readonly ImportStep[], now: number): Promise<void> {
  const pause = { state: "paused", pauseReason: "imported", lastPauseReason: "imported", lastPauseTime: now } as const;
  const drafts: Draft[] = [];
  const rows: StoredSchedule[] = [];
  const edits: NewPosition[] = [];
  const resumes: NewPosition[] = [];
  for (const { action, enabled, stored } of steps) {
    if (stored === undefined) drafts.push(action === "saved" ? { ...enabled, ...nothingUpcoming, ...pause } : enabled);
    if (stored === undefined || (action !== "updated" && action !== "enabled")) continue;
    const row = overwritten(stored, enabled);
    const fields = changedFields(stored, row);
    const version = stored.version + (fields.length > 0 ? 1 : 0);
    rows.push(row);
    if (fields.length > 0)
      edits.push({ ...row, version, change: { action: "edited", note: "Imported again", fields } });
    if (action === "enabled") {
      const resumed = continuingAt({ ...row, version: version + 1 }, nextOccurrence(enabled));
      resumes.push({ ...resumed, change: { action: "resumed", note: "The old schedule is off" } });
    }
  }
  if (drafts.length > 0 && (await insertSchedules(tx, drafts, undefined)) !== undefined) {
    throw new TenureError("aborted", "conflict", "A schedule of the file was created meanwhile; run the import again");
  }
  if (rows.length > 0) await saveEdits(tx, rows);
  await savePositions(tx, edits);
  await savePositions(tx, resumes);
}

/** By the spelling of the lines. With `lock`, no erasure can begin until the transaction ends. */
async function findWorkspaces(
  { workspaces }: LibraryContext,
  db: Queryable,
  lines: readonly ImportLine[],
  lock: boolean,
): Promise<Map<string, Workspace | undefined>> {
  const ids = [...new Set(lines.map(({ workspaceId }) => workspaceId))];
  const records = await workspaces.findMany(db, ids, { lock });
  const found = new Map<string, Workspace | undefined>(records.map((record) => [record.id, record]));
  // A uuid has other spellings. Upper case is the common one, and needs no statement of its own.
  for (const id of ids.filter((each) => !found.has(each))) {
    const isRespelled = records.length === ids.length && found.has(id.toLowerCase());
    found.set(id, isRespelled ? found.get(id.toLowerCase()) : await workspaces.find(db, id, { lock }));
  }
  return found;
}

/** By the JSON of their workspace and id. */
async function findSchedules(
  db: Queryable,
  names: readonly string[][],
  lock: boolean,
): Promise<Map<string, StoredSchedule>> {
  const schedules = await queryJson<StoredSchedule>(
    db,
    sql.fragment`
      select to_json(found)::text as json
      from (select name ->> 0 as workspace_id, name ->> 1 as id from json_array_elements(${JSON.stringify(names)}::text::json) name
            order by (name ->> 0) collate "C", (name ->> 1) collate "C") line,
      lateral (
        select ${selectStored} from tenure.schedules s where s.workspace_id = line.workspace_id and s.id = line.id
        limit 1 ${lock ? sql.fragment`for no key update` : sql.fragment``}) found`,
  );
  return new Map(schedules.map((schedule) => [JSON.stringify([schedule.workspaceId, schedule.id]), schedule]));
}

export interface ScheduleName {
  workspaceId: string;
  id: string;
}

/** The ids of these workspaces' schedules, read a page at a time. */
export async function* idsIn(db: Queryable, workspaceIds: readonly string[]): AsyncGenerator<ScheduleName> {
  for (let at = 0; at < workspaceIds.length; at += 500) {
    for (let after: ScheduleName | undefined = { workspaceId: "", id: "" }; after !== undefined; ) {
      const page: readonly ScheduleName[] = await queryJson<ScheduleName>(
        db,
        sql.fragment`
          select json_build_object('workspaceId', workspace_id, 'id', id)::text as json from tenure.schedules
          where workspace_id = any (${sql.array(workspaceIds.slice(at, at + 500), "text")})
            and (workspace_id, id) > (${after.workspaceId}::text, ${after.id}::text)
          order by workspace_id, id limit 10000`,
      );
      yield* page;
      after = page.at(-1);
    }
  }
}
