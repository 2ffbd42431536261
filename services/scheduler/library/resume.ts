// The end of a pause, and what becomes of the occurrences that it held back.

import { type FragmentSqlToken, sql } from "slonik";
import { z } from "zod";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Kind } from "../kinds/kind.ts";
import type { Warning } from "../recurrence/index.ts";
import { takeFromHistory } from "../runs/by-hand.ts";
import { enqueueRuns } from "../runs/queueing.ts";
import { type Account, activeTimeOf, type Closing, tooManyOwed } from "../schedules/account.ts";
import { type Author, type EarlierRule, selectEarlierRules } from "../schedules/changes.ts";
import type { Entry } from "../schedules/entries.ts";
import { requireResumable } from "../schedules/pauses.ts";
import { continuingAt, type NewPosition, readableOccurrences } from "../schedules/position.ts";
import { occurrencesIn } from "../schedules/range.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { openAccount, roomOf, saveAccount } from "./account.ts";
import { type LibraryContext, type ScheduleScope, workspaceForChange } from "./context.ts";
import { authorOf, type Noted, requirePastRun, timeSchema } from "./input.ts";
import { type Locked, lockForChange } from "./lock.ts";
import { requireUnlocked } from "./permissions.ts";
import { readSchedule, toSchedule } from "./read.ts";
import { afterRuleChanges, requireTakeover, rulesOfOriginal } from "./takeover.ts";

export interface ResumeRequest extends ScheduleScope, Noted {
  /** The caller's word that the schedule which an import replaces is off. */
  legacyScheduleDisabled?: boolean;
  /** For an import: when that schedule last ran. Exactly the occurrences after it are owed, even past ones. */
  lastRunTime?: Date;
  /** Runs nothing from before now. */
  skipOverdue?: boolean;
  /** Runs the paused time and the streak's failed and refused runs, whatever paused it and whatever its `missedRuns`. */
  catchUp?: boolean;
  /** Answers as it would, and changes nothing. The kind's `canResume` is not asked. */
  countOnly?: boolean;
}

export interface Resumed extends Schedule {
  /** How many past occurrences now run, failed ones included, and how many were recorded as skipped. Each stops at 100,000. */
  owedCount: number;
  skippedCount: number;
}

const maxCount = 100_000;

const requestSchema = z
  .object({
    lastRunTime: timeSchema.optional(),
    skipOverdue: z.boolean().optional(),
    catchUp: z.boolean().optional(),
    countOnly: z.boolean().optional(),
  })
  .refine((asked) => !(asked.skipOverdue && asked.catchUp), {
    path: ["catchUp"],
    error: "cannot be given together with skip_overdue",
  });

/** What a resume does about the past. */
interface Terms {
  /** Whether what was due before the pause runs. */
  runsOverdue: boolean;
  /** The paused time through this instant runs. */
  throughTime: number;
  /** The runs of the streak that have these statuses are queued again. */
  statuses: readonly ("failed" | "refused")[];
}

interface Plan {
  resumed: StoredSchedule & NewPosition;
  closing: Closing;
  owedCount: number;
  skippedCount: number;
}

/** A schedule that is not paused stays as it is. */
export async function resumeSchedule(context: LibraryContext, tx: Queryable, request: ResumeRequest): Promise<Resumed> {
  const author = authorOf(request);
  const asked = parseInput(requestSchema, request);
  const workspace = await workspaceForChange(context, tx, request);
  const read = (): Promise<Schedule> => readSchedule(context, tx, { ...request, workspaceId: workspace.id });
  const locked = await lockForChange(context, tx, workspace, request);
  const { schedule, kind, now } = locked;
  if (schedule.pauseReason === null) return { ...(await read()), owedCount: 0, skippedCount: 0 };

  requireUnlocked(request.caller, schedule);
  const legacyDisabled = request.legacyScheduleDisabled === true;
  requireResumable(schedule.pauseReason, { legacyDisabled, readable: readableOccurrences(schedule) !== undefined });
  const calendars = [schedule.calendarDays, ...context.calendars.values()];
  const earlier = schedule.pauseReason === "imported" ? await selectEarlierRules(tx, schedule, 0, calendars) : [];
  const lastRunTime = await compute(workspace.id, () => lastRunOf(locked, earlier, asked.lastRunTime?.getTime()));
  const { warnings: ofRules, ...resuming } = await takingOver(
    locked,
    earlier,
    lastRunTime,
    asked.lastRunTime?.getTime(),
  );
  if (asked.lastRunTime) {
    requireTakeover(resuming, asked.lastRunTime.getTime(), { now, catchUp: asked.catchUp || asked.skipOverdue });
  }
  const streak = await readStreak(tx, schedule);
  const terms = termsOf(schedule, asked, streak);
  const retried = terms.statuses.reduce((sum, status) => sum + streak[status], 0);
  const plan = await planResume(tx, { ...locked, schedule: resuming }, terms, { lastRunTime, retried, author });
  const counts = { owedCount: Math.min(plan.owedCount + retried, maxCount), skippedCount: plan.skippedCount };
  const warnings = [...ofRules, ...warningsOf(counts, streak.failed + streak.refused - retried)];
  if (asked.countOnly) return { ...toSchedule(plan.resumed, null), ...counts, warnings };

  await requireKindConsent(kind, read, tx);
  // They are automatic runs again, so that a cause which has not been mended pauses the schedule as soon as before.
  const hasStatus = sql.fragment`r.status = any (${arrayOf(terms.statuses, "text")})`;
  const runs =
    retried === 0
      ? []
      : await takeFromHistory(tx, schedule, sql.fragment`${ofStreak(schedule)} and ${hasStatus}`, retried);
  await enqueueRuns(
    tx,
    schedule.key,
    runs.map((run) => ({ ...run, trigger: "schedule" })),
  );
  await saveAccount(tx, plan.resumed, plan.closing);
  return { ...(await read()), ...counts, warnings };
}

/** A waiting import as it goes on from the old scheduler's last run. Any other schedule stays as it is. */
async function takingOver(
  { schedule, now }: Locked,
  earlier: readonly EarlierRule[],
  lastRunTime: number | undefined,
  given: number | undefined,
): Promise<StoredSchedule & { warnings: Warning[] }> {
  if (lastRunTime === undefined) return { ...schedule, warnings: [] };
  const known = { ...schedule, prunedThroughTime: lastRunTime, warnings: [] };
  return compute(schedule.workspaceId, () => afterRuleChanges(known, rulesOfOriginal(schedule, earlier), now, given));
}

/** For a locked schedule whose failures were part of an outage of its kind: the paused time is owed, whatever else was in the streak. */
export async function resumeAfterOutage(tx: Queryable, locked: Locked, note: string): Promise<void> {
  const plan = (throughTime: number): Promise<Plan> =>
    planResume(
      tx,
      locked,
      { runsOverdue: throughTime > 0, throughTime, statuses: [] },
      { retried: 0, author: { actor: "", note } },
    );
  const { resumed, closing } = await plan(Infinity).catch((error: unknown) => {
    // More is owed than can be queued, and this policy for missed runs would not have run it all.
    if (error instanceof TenureError && locked.schedule.missedRuns !== "all") return plan(0);
    throw error;
  });
  await saveAccount(tx, resumed, closing);
}

/**
 * Failures are like an outage, so their time is owed, up to when a person asked for the pause too. Refusals are the
 * workspace's own state, and a person's pause is meant, so their time is skipped.
 */
function termsOf(
  { pauseReason, missedRuns }: StoredSchedule,
  asked: z.output<typeof requestSchema>,
  streak: Streak,
): Terms {
  if (asked.skipOverdue) return { runsOverdue: false, throughTime: 0, statuses: [] };
  if (asked.catchUp) return { runsOverdue: true, throughTime: Infinity, statuses: ["failed", "refused"] };
  const isOutage =
    missedRuns === "all" && (pauseReason === "invalid" || (pauseReason === "failures" && streak.refused === 0));
  const throughTime = isOutage ? (streak.secondedTime ?? Infinity) : 0;
  return { runsOverdue: true, throughTime, statuses: isOutage ? ["failed"] : [] };
}

async function planResume(
  tx: Queryable,
  { schedule, now }: Locked,
  { runsOverdue, throughTime }: Terms,
  { lastRunTime, retried, author }: { lastRunTime?: number; retried: number; author: Author },
): Promise<Plan> {
  // An import is as if it had been paused for an outage since its last run.
  const since = {
    activeTime: lastRunTime ?? now,
    timingChangeTime: null,
    lastPauseTime: now,
    pauseReason: "failures",
  } as const;
  const carryover = schedule.carryover && {
    ...schedule.carryover,
    untilTime: Math.min(schedule.carryover.untilTime, since.activeTime),
  };
  const isImport = schedule.pauseReason === "imported";
  const stored = isImport ? { ...schedule, ...since, carryover } : schedule;
  const account = await openAccount(tx, stored, now);
  const room = (await roomOf(tx, schedule)) - retried;
  if (room < 0) throw tooManyOwed();
  return compute(schedule.workspaceId, () => {
    const { missedRuns, onceTime } = schedule;
    const through = isImport && runsOverdue ? Infinity : throughTime;
    account.bringUpToDate();
    account.change(["awaiting_resume"], runsOverdue ? "owed" : "paused");
    account.change(["paused"], "owed", activeTimeOf(stored) + 1, through);
    if (onceTime !== null && runsOverdue) account.change(["retimed"], "owed", onceTime, onceTime);
    const counts = countsOf(account, stored);
    // The dispatcher would apply the policy for missed runs, and takes any number of them.
    const goesOn = through === Infinity && (missedRuns === "all" || isImport);
    if (goesOn || onceTime !== null) account.leaveToDispatcher();
    const closing = account.close(room);
    const resumed = {
      ...stored,
      carryover: closing.carryover,
      failureStreak: 0,
      version: schedule.version + 1,
      activeTime: goesOn ? activeTimeOf(stored) : now,
      timingChangeTime: isImport && lastRunTime === undefined ? schedule.timingChangeTime : stored.timingChangeTime,
    };
    const change = { action: "resumed" as const, ...author };
    return { resumed: { ...resumed, ...continuingAt(resumed, closing.next), change }, closing, ...counts };
  });
}

function countsOf(account: Account, schedule: StoredSchedule): Pick<Plan, "owedCount" | "skippedCount"> {
  const count = (entries: readonly Entry[]): number =>
    entries.reduce(
      (sum, entry) => sum + (sum < maxCount ? occurrencesIn(entry, undefined, maxCount - sum).length : 0),
      0,
    );
  const isOfPause = ({ fate, id, first }: Entry): boolean =>
    fate === "paused" && (id === undefined || first.time > activeTimeOf(schedule));
  return {
    owedCount: count(account.entries.filter(({ fate }) => fate === "owed")),
    skippedCount: count(account.entries.filter(isOfPause)),
  };
}

function warningsOf(
  { owedCount, skippedCount }: Pick<Plan, "owedCount" | "skippedCount">,
  unretried: number,
): Warning[] {
  const some = (count: number, noun: string): string =>
    `${count < maxCount ? "" : "At least "}${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
  const parts = [
    skippedCount > 0 &&
      `${some(skippedCount, "occurrence")} ${skippedCount === 1 ? "is" : "are"} passed over; a backfill runs ${skippedCount === 1 ? "it" : "them"}.`,
    unretried > 0 &&
      `${some(unretried, "run")} that failed or ${unretried === 1 ? "was refused is" : "were refused are"} not retried.`,
  ].filter((part) => part !== false);
  return [
    ...(owedCount > 0
      ? [{ code: "catching_up", message: `${some(owedCount, "past occurrence")} will run as soon as possible.` }]
      : []),
    ...(parts.length > 0 ? [{ code: "passed_over", message: parts.join(" ") }] : []),
  ];
}

interface Streak {
  failed: number;
  refused: number;
  /** When somebody else first asked for the present pause. */
  secondedTime: number | null;
}

async function readStreak(tx: Queryable, schedule: StoredSchedule): Promise<Streak> {
  const [streak] = await queryJson<Streak>(
    tx,
    sql.fragment`
      select json_build_object(
        'failed', count(*) filter (where r.status = 'failed'), 'refused', count(*) filter (where r.status = 'refused'),
        'secondedTime', (select tenure.ms(pause_seconded_at) from tenure.schedules
                         where key = ${schedule.key}::text::bigint and pause_seconded_at >= last_paused_at))::text as json
      from tenure.runs r where r.workspace_id = ${schedule.workspaceId}::text and ${ofStreak(schedule)}`,
  );
  return streak as Streak;
}

/**
 * Of a row `r` of `tenure.runs`: an occurrence after the last automatic success before the pause, unless an earlier resume
 * has passed over it.
 */
function ofStreak(schedule: StoredSchedule): FragmentSqlToken {
  const key = sql.fragment`${schedule.key}::text::bigint`;
  const pausing = sql.fragment`${schedule.lastPauseRunId}::text::uuid`;
  const end = sql.fragment`tenure.run_id(${key} + 1, 0, 0)`;
  return sql.fragment`
    r.id < ${end} and r.id >= coalesce((
      select id from tenure.runs
      where workspace_id = ${schedule.workspaceId}::text and id >= tenure.run_id(${key}, 0, 0) and id < coalesce(${pausing}, ${end})
        and status = 'succeeded' and trigger = 'schedule'
      order by id desc limit 1), tenure.run_id(${key}, 0, 0))
    and r.trigger in ('schedule', 'retry') and r.id = tenure.run_id(${key}, tenure.ms(r.occurrence_at), 0)
    and (r.finished_at >= tenure.instant(${activeTimeOf(schedule)}::text::float8) or r.id = ${pausing})`;
}

/** When the schedule that an import replaces last ran, if that is known. */
function lastRunOf(
  { schedule, now }: Locked,
  earlier: readonly EarlierRule[],
  given: number | undefined,
): number | undefined {
  const saved = schedule.prunedThroughTime ?? undefined;
  if (schedule.pauseReason !== "imported") {
    if (given === undefined) return undefined;
    throw invalidArgument("last_run_time", "is only for a schedule that is paused as imported");
  }
  if (given !== undefined) {
    requirePastRun(given, now);
    return Math.max(given, saved ?? 0);
  }
  // An edit here does not reach the old scheduler, which may go by any rule that the schedule has had while it waited.
  const rules = [schedule, ...earlier.filter(({ replacedTime }) => replacedTime >= (schedule.lastPauseTime ?? 0))];
  if (saved === undefined) return undefined;
  if (rules.every((rule) => (readableOccurrences(rule)?.next(saved)?.time ?? Infinity) > now)) return saved;
  const message = `last_run_time: occurrences have come since ${new Date(saved).toISOString()}, and the old schedule may have run them; send the time of its last run`;
  throw new TenureError("failed_precondition", "last_run_time_needed", message, { field: "last_run_time" });
}

export async function requireKindConsent(
  kind: Kind,
  read: () => Schedule | Promise<Schedule>,
  tx: Queryable,
): Promise<void> {
  const verdict = kind.canResume ? await kind.canResume(await read(), tx) : true;
  if (verdict === true) return;
  throw new TenureError("failed_precondition", "resume_refused", verdict || "This schedule cannot be resumed now");
}
