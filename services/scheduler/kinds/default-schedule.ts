// The options `everyWorkspace` and `global`, by which a kind declares its own schedule.

import { type FragmentSqlToken, type IdentifierSqlToken, sql } from "slonik";
import { z } from "zod";
import { functionSchema } from "../../../libs/shared/parse-input.ts";
import { CRON_DIALECTS, type RecurrenceInput, ROLLS } from "../recurrence/index.ts";

/** The one schedule of a kind that belongs to no workspace. Its id is the kind's name. */
export interface GlobalSchedule {
  /** Without a `timeZone`, it is in UTC. Without a `start`, it counts from midnight on Monday, 1 January 2024. */
  recurrence: RecurrenceInput;
  /** Default `{}`. */
  payload?: object;
}

/** The schedule that each workspace gets. Its id is the kind's name. */
export interface DefaultSchedule extends GlobalSchedule {
  /** Without a `timeZone`, it follows the workspace's. Without a `start`, it counts from midnight on Monday, 1 January 2024. */
  recurrence: RecurrenceInput;
  /** False: the workspace's people cannot edit, pause or backfill it. Default true. */
  editable?: boolean;
  /** Which workspaces get it. `workspace` names their record, whose own columns it may read. Default: all. */
  where?(workspace: IdentifierSqlToken): FragmentSqlToken;
}

type Where = NonNullable<DefaultSchedule["where"]>;

export const recurrenceSchema = z.strictObject({
  rrule: z.string().optional(),
  cron: z.string().optional(),
  cronDialect: z.enum(CRON_DIALECTS).optional(),
  calendar: z.string().optional(),
  roll: z.enum(ROLLS).optional(),
  start: z.string().optional(),
  timeZone: z.string().optional(),
});

export const globalScheduleSchema = z.strictObject({ recurrence: recurrenceSchema, payload: z.unknown().default({}) });

export const defaultScheduleSchema = globalScheduleSchema.extend({
  editable: z.boolean().default(true),
  where: functionSchema<Where>()
    .refine(givesSql, "must return SQL, as (workspace) => sql.fragment`${workspace}.plan = 'pro'` does")
    .optional(),
});

function givesSql(where: Where): boolean {
  try {
    return typeof where(sql.identifier(["w"])).sql === "string";
  } catch {
    return false;
  }
}
