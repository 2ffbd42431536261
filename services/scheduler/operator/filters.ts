// What an operator can search by and act on, and where the rows that match are found.

import { type FragmentSqlToken, sql } from "slonik";
import { z } from "zod";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { isStorable } from "../../../libs/shared/database/statements.ts";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { awaitsAdoption } from "../defaults/adopt.ts";
import { workspaceOf } from "../library/context.ts";
import { runIdSchema } from "../library/history.ts";
import { idSchema, timeSchema } from "../library/input.ts";
import { hasThrownAfterCommit, threwAfterCommit } from "../runs/after-commit.ts";
import { lastOutcome } from "../runs/by-hand.ts";
import { endedPauses, trueActor } from "../schedules/changes.ts";
import { isKeptRun } from "../schedules/deleted.ts";
import { selectStored } from "../schedules/rows.ts";
import { finishedRunColumns, openRunColumns, type RunStatus, runStatuses } from "../schedules/run-record.ts";
import { scheduleStates } from "../schedules/schedule.ts";
import type { OperatorContext } from "./context.ts";
import type { Source } from "./scan.ts";

export const triggerNames = ["schedule", "manual", "backfill", "retry"] as const;
export const pauseReasonNames = ["user", "failures", "access_lost", "imported", "source_deleted", "invalid"] as const;

// An empty text is refused, because a variable that a script forgot to set must not widen an action.
const name = idSchema.min(1, "is empty").optional();
const common = {
  kind: name,
  workspaceId: name,
  scheduleId: name,
  text: name,
  since: timeSchema.optional(),
  until: timeSchema.optional(),
};

const runFilterSchema = z.strictObject({
  ...common,
  statuses: z.array(z.enum(runStatuses)).max(100).default([]),
  outcomeCode: name,
  cause: z.string().max(1000).refine(isStorable, "is not well-formed text").optional(),
  trigger: z.enum(triggerNames).optional(),
  runIds: z.array(runIdSchema).max(1000).default([]),
});

const scheduleFilterSchema = z.strictObject({
  ...common,
  state: z.enum(scheduleStates).optional(),
  pauseReason: z.enum(pauseReasonNames).optional(),
  pausedBy: name,
  pauseLocked: z.boolean().optional(),
  /** True: only those whose due work waits for a suspension to end. */
  suspended: z.boolean().optional(),
  /** True: only those that keep a workspace from its default. */
  awaitingAdoption: z.boolean().optional(),
});

/** `since` and `until` are of when a run finished or, until it has, of when it is due. */
export type RunFilter = z.input<typeof runFilterSchema>;
/** `since` and `until` are of when a schedule was last edited, paused or resumed. */
export type ScheduleFilter = z.input<typeof scheduleFilterSchema>;
export type CheckedRunFilter = z.output<typeof runFilterSchema>;

export function checkRunFilter(
  context: OperatorContext,
  tx: Transaction,
  filter: RunFilter,
): Promise<CheckedRunFilter> {
  return checked(context, tx, parseInput(runFilterSchema, filter, "filter"));
}

export function checkScheduleFilter(
  context: OperatorContext,
  tx: Transaction,
  filter: ScheduleFilter,
): Promise<ScheduleFilter> {
  return checked(context, tx, parseInput(scheduleFilterSchema, filter, "filter"));
}

/** Spells the workspace as its record does. It may have any standing and status. */
async function checked<Filter extends { workspaceId?: string; since?: Date; until?: Date }>(
  context: OperatorContext,
  tx: Transaction,
  filter: Filter,
): Promise<Filter> {
  const { workspaceId, since, until } = filter;
  if (since && until && until < since) throw invalidArgument("filter.until", "is before since, so nothing could match");
  return workspaceId === undefined
    ? filter
    : { ...filter, workspaceId: (await workspaceOf(context, tx, { workspaceId })).id };
}

function allOf(...conditions: (FragmentSqlToken | "" | false | undefined)[]): FragmentSqlToken {
  return sql.fragment`${sql.and([sql.fragment`true`, ...conditions.filter((each) => !!each)])}`;
}

function between(column: FragmentSqlToken, { since, until }: { since?: Date; until?: Date }): FragmentSqlToken {
  return allOf(
    since && sql.fragment`${column} >= tenure.instant(${since.getTime()})`,
    until && sql.fragment`${column} <= tenure.instant(${until.getTime()})`,
  );
}

/** True if each word or "quoted phrase" of a search is in one of the columns. */
export function hasText(text: string, columns: FragmentSqlToken): FragmentSqlToken {
  // Ids are collated as "C", in which only the letters of ASCII have a case.
  const searched = sql.fragment`lower(concat_ws(chr(10), ${columns}) collate "default")`;
  const terms = [...text.matchAll(/["“]([^"”]+)["”]|\S+/g)].map(([word, phrase]) => phrase ?? word);
  // A search of spaces alone must not match everything.
  return allOf(
    ...(terms.length > 0 ? terms : [text]).map((term) => sql.fragment`strpos(${searched}, lower(${term}::text)) > 0`),
  );
}

/** How a run went wrong. Its cause is worked out here only if it was not stored. */
function outcomeOf(
  { code, text }: typeof lastOutcome,
  storedCause: FragmentSqlToken,
): typeof lastOutcome & { cause: FragmentSqlToken } {
  const whole = sql.fragment`coalesce(${text}, '')`;
  return {
    code,
    text: whole,
    cause: sql.fragment`coalesce(${storedCause}, tenure.cause_of(${whole}, r.workspace_id, r.schedule_id))`,
  };
}

/** Of a row `r` of `tenure.open_runs`. An ending that is no error leaves the cause of an earlier attempt behind. */
export const openOutcome = outcomeOf(lastOutcome, sql.fragment`case when r.outcome_code = 'error' then r.cause end`);

/** Of a row `r` of `tenure.runs`. */
export const finalOutcome = outcomeOf(
  { code: sql.fragment`r.outcome_code`, text: sql.fragment`coalesce(r.error_detail, r.outcome_message)` },
  sql.fragment`r.cause`,
);

function isRunOf(filter: CheckedRunFilter, outcome: typeof finalOutcome): FragmentSqlToken {
  const { kind, workspaceId, scheduleId, text, outcomeCode, cause, trigger, runIds } = filter;
  return allOf(
    kind && sql.fragment`r.kind = ${kind}`,
    workspaceId && sql.fragment`r.workspace_id = ${workspaceId}`,
    scheduleId && sql.fragment`r.schedule_id = ${scheduleId}`,
    outcomeCode && sql.fragment`${outcome.code} = ${outcomeCode}`,
    text && hasText(text, sql.fragment`r.workspace_id, r.schedule_id, ${outcome.text}`),
    cause !== undefined && sql.fragment`${outcome.cause} = ${cause}`,
    trigger && sql.fragment`r.trigger = ${trigger}`,
    runIds.length > 0 && sql.fragment`r.id = any (${sql.array(runIds, "uuid")})`,
  );
}

/** Of a row `r` of `tenure.open_runs`. */
export function matchesOpenRun(filter: CheckedRunFilter): FragmentSqlToken {
  const [queued, running] = (["queued", "running"] as const).map((status) => wants(filter, [status]));
  return allOf(
    isRunOf(filter, openOutcome),
    between(sql.fragment`r.due_at`, filter),
    !running && sql.fragment`r.phase in ('waiting', 'offered')`,
    !queued && sql.fragment`r.phase = 'leased'`,
  );
}

/** Of a row `r` of `tenure.runs`. */
export function matchesFinishedRun(filter: CheckedRunFilter): FragmentSqlToken {
  return allOf(
    isRunOf(filter, finalOutcome),
    between(sql.fragment`r.finished_at`, filter),
    filter.statuses.length > 0 && sql.fragment`r.status || '' = any (${sql.array(filter.statuses, "text")})`,
  );
}

function wants({ statuses }: CheckedRunFilter, some: readonly RunStatus[]): boolean {
  return statuses.length === 0 || some.some((status) => statuses.includes(status));
}

/**
 * Runs that have not finished; then failed and refused ones, and then cancelled ones, the latest to finish first; then the
 * others, by workspace and schedule.
 */
export function runSources(filter: CheckedRunFilter): Source[] {
  const matches = allOf(matchesFinishedRun(filter), isKeptRun(sql.identifier(["r"])));
  const history = {
    table: sql.identifier(["tenure", "runs"]),
    alias: "r",
    columns: finishedRunColumns,
    descending: true,
  };
  const latestFirst = (statuses: FragmentSqlToken): Source => ({
    ...history,
    keys: [
      ["finished_at", "instant"],
      ["id", "uuid"],
    ],
    range: allOf(statuses, between(sql.fragment`r.finished_at`, filter)),
    matches,
  });
  const open: Source = {
    table: sql.identifier(["tenure", "open_runs"]),
    alias: "r",
    columns: openRunColumns,
    keys: [["id", "uuid"]],
    range: allOf(),
    matches: matchesOpenRun(filter),
  };
  const others: Source = {
    ...history,
    keys: [
      ["workspace_id", "text"],
      ["id", "uuid"],
    ],
    range: allOf(filter.workspaceId && sql.fragment`r.workspace_id = ${filter.workspaceId}`),
    matches: allOf(sql.fragment`r.status in ('succeeded', 'skipped')`, matches),
  };
  return [
    wants(filter, ["queued", "running"]) && open,
    wants(filter, ["failed", "refused"]) && latestFirst(sql.fragment`r.status in ('failed', 'refused')`),
    wants(filter, ["cancelled"]) && latestFirst(sql.fragment`r.status = 'cancelled'`),
    wants(filter, ["succeeded", "skipped"]) &&
      (filter.outcomeCode === threwAfterCommit
        ? latestFirst(sql.fragment`${hasThrownAfterCommit} and r.status = 'succeeded'`)
        : others),
  ].filter((source) => source !== false);
}

/** Of a row `s` of `tenure.schedules`. */
function matchesSchedule(filter: ScheduleFilter): FragmentSqlToken {
  const { kind, scheduleId, text, state, pauseReason, pausedBy, pauseLocked } = filter;
  return allOf(
    kind && sql.fragment`s.kind = ${kind}`,
    scheduleId && sql.fragment`s.id = ${scheduleId}`,
    text && hasText(text, sql.fragment`s.workspace_id, s.id, s.display_name, s.record_id`),
    state && sql.fragment`s.state = ${state}`,
    pauseReason && sql.fragment`s.pause_reason = ${pauseReason}`,
    pauseLocked !== undefined && sql.fragment`s.pause_locked = ${pauseLocked} and s.pause_reason <> 'source_deleted'`,
    filter.suspended && sql.fragment`s.wait_reason = 'suspension'`,
    filter.awaitingAdoption && awaitsAdoption,
    between(sql.fragment`s.updated_at`, filter),
    pausedBy && sql.fragment`s.state = 'paused' and ${wasPausedBy(pausedBy)}`,
  );
}

function wasPausedBy(actor: string): FragmentSqlToken {
  return sql.fragment`${actor} = (
    select ${trueActor} from tenure.schedule_changes c
    where c.workspace_id = s.workspace_id and c.schedule_key = s.key and c.action = 'paused'
    order by c.version desc limit 1)`;
}

/** By workspace and id. */
export function scheduleSource(filter: ScheduleFilter): Source {
  const { workspaceId, state, pauseReason, pausedBy, pauseLocked } = filter;
  return {
    table: sql.identifier(["tenure", "schedules"]),
    alias: "s",
    columns: selectStored,
    keys: [
      ["workspace_id", "text"],
      ["id", "text"],
    ],
    range: allOf(
      workspaceId && sql.fragment`s.workspace_id = ${workspaceId}`,
      filter.suspended && sql.fragment`s.wait_reason = 'suspension'`,
      (state === "paused" || pauseReason || pausedBy || pauseLocked !== undefined) && sql.fragment`s.state = 'paused'`,
    ),
    matches: matchesSchedule(filter),
  };
}

/** Of a row `p` of `endedPauses`. Here `since` and `until` are of the resume. */
export function matchesEndedPause({ pauseReason, pausedBy, since, until }: ScheduleFilter): FragmentSqlToken {
  return allOf(
    sql.fragment`p.reason <> 'imported'`,
    between(sql.fragment`p.resumed_at`, { since, until }),
    pauseReason && sql.fragment`p.reason = ${pauseReason}`,
    pausedBy && sql.fragment`p.actor = ${pausedBy}`,
  );
}

/** Schedules that have been resumed from a pause that matches, whatever has happened to them since. */
export function resumedSource(filter: ScheduleFilter): Source {
  const { kind, workspaceId, scheduleId, text } = filter;
  const source = scheduleSource({ kind, workspaceId, scheduleId, text });
  const wasResumed = sql.fragment`
    case when s.last_paused_at is not null then exists (select from ${endedPauses} p where ${matchesEndedPause(filter)}) end`;
  return { ...source, matches: allOf(source.matches, wasResumed) };
}
