import { z } from "zod";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { isStorable } from "../../../libs/shared/database/statements.ts";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { maxIdLength } from "../../../libs/shared/rpc/check-request.ts";
import { recurrenceSchema } from "../kinds/default-schedule.ts";
import type { Kind } from "../kinds/kind.ts";
import { checkPayload } from "../kinds/payload.ts";
import type { RecurrenceInput } from "../recurrence/index.ts";
import { type Author, authorBy } from "../schedules/changes.ts";
import { settingsOf } from "../schedules/rows.ts";
import { maxJitterSeconds, missedRunsPolicies, overlapPolicies, type Settings } from "../schedules/schedule.ts";

/** What can be set when a schedule is created, and changed later. */
export interface ScheduleFields extends Partial<Omit<Settings, "payload">> {
  /** It has `rrule` or `cron`. An empty zone is the workspace's, and an empty start is the current minute. */
  recurrence?: RecurrenceInput;
  /** Instead of a recurrence. A time in the past runs now. */
  onceAt?: Date;
  /** A JSON object of at most 64 KiB. */
  payload?: object;
}

export interface NewSchedule extends ScheduleFields {
  kind: string;
  /** Unique in the workspace. Default: a new UUID. */
  id?: string;
  /** `"imported"` resumes only on the word that the schedule it replaces is off. */
  paused?: boolean | "imported";
  /** When the schedule that this one replaces last ran. Exactly the occurrences after it are owed, even past ones. */
  lastRunTime?: Date;
  /** The caller's word that the backlog since `lastRunTime` is to run, however long or old it is. */
  catchUp?: boolean;
}

function text(maxLength: number): z.ZodString {
  return z
    .string()
    .max(maxLength, `is longer than ${maxLength} characters`)
    .refine(isStorable, "has a NUL character or half of a surrogate pair");
}

export const idSchema = text(maxIdLength);

/** Run ids hold the occurrence as an unsigned number. */
export const timeSchema = z
  .date("must be a valid time")
  .min(new Date(0), "is before 1970")
  .max(new Date("9999-12-30T00:00:00Z"), "is after 30 December 9999");

/** The old scheduler's clock may be a little ahead. Any more is a wrong offset, and would drop occurrences. */
export function requirePastRun(lastRunTime: number, now: number): void {
  if (lastRunTime <= now + 300_000) return;
  throw invalidArgument(
    "last_run_time",
    `is in the future; it is now ${new Date(now).toISOString()}, so check its offset`,
  );
}

const jitterFault = `must be whole seconds, from 0 to ${maxJitterSeconds}`;

export const fieldsSchema = z.strictObject({
  displayName: text(256).optional(),
  recurrence: recurrenceSchema.optional(),
  onceAt: timeSchema.optional(),
  payload: z.unknown().optional(),
  recordId: idSchema.optional(),
  missedRuns: z.enum(missedRunsPolicies).optional(),
  overlap: z.enum(overlapPolicies).optional(),
  jitterSeconds: z.int(jitterFault).min(0, jitterFault).max(maxJitterSeconds, jitterFault).optional(),
  owner: text(256).optional(),
  ownerType: z.enum(["user", "machine"]).optional(),
} satisfies Record<keyof ScheduleFields, z.ZodType>);

/** `settings`, with those replaced that checked fields give. A payload is checked against the kind here. */
export async function withFields(
  settings: Settings,
  fields: Omit<z.output<typeof fieldsSchema>, "recurrence">,
  kind: Kind,
): Promise<Settings> {
  const payload = fields.payload === undefined ? settings.payload : await checkPayload(kind, fields.payload);
  const merged = settingsOf(settings);
  const given: Partial<Record<keyof Settings, unknown>> = fields;
  for (const name of Object.keys(merged) as (keyof Settings)[]) merged[name] = (given[name] ?? merged[name]) as never;
  merged.payload = payload;
  return merged;
}

export interface Noted {
  /** Why, for the change log. At most 1,000 characters. */
  note?: string;
}

/** What the change log says of whoever makes a request. */
export function authorOf({ caller, note }: Noted & { caller?: Caller }): Author {
  return authorBy(caller, parseInput(noteSchema, note, "note"));
}

const noteSchema = text(1000).default("");

export const newIdSchema = idSchema.refine((id) => id === id.trim(), "starts or ends with a space");

export const newScheduleSchema = fieldsSchema.extend({
  kind: z.string(),
  id: newIdSchema.optional(),
  paused: z.literal([true, false, "imported"]).optional(),
  lastRunTime: timeSchema.optional(),
  catchUp: z.boolean().optional(),
});
