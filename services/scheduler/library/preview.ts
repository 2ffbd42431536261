import { sql } from "slonik";
import { z } from "zod";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Workspace } from "../../../libs/shared/workspaces/records.ts";
import { recurrenceSchema } from "../kinds/default-schedule.ts";
import { type Kind, kindOrDefault } from "../kinds/kind.ts";
import {
  describeRecurrence,
  Effort,
  fieldsOf,
  keepingFirstPeriod,
  localTimeInWords,
  type Occurrence,
  type Recurrence,
  type RecurrenceFields,
  type RecurrenceInput,
  resolveRecurrence,
  timetableOf,
  type Warning,
  warningsFor,
} from "../recurrence/index.ts";
import type { PeriodChoice } from "../schedules/retiming.ts";
import { selectStored, type StoredSchedule } from "../schedules/rows.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { type Occurrences, occurrencesOf, recurrenceOf, rolledAhead, timingOf } from "../schedules/timing.ts";
import type { LibraryContext, ScheduleScope } from "./context.ts";
import { defaultFor, isDefault, selectDeclarations } from "./defaults.ts";
import { DeclaredTimings } from "./follow.ts";
import { may, requireOperator } from "./permissions.ts";
import { parseScheduleId, scheduleNotFound, toSchedule } from "./read.ts";
import { ofChosenStart, requireInterval, type TimingDefaults } from "./resolve-timing.ts";
import { changedTiming, lostCalendar, optionsSchema, planEdit } from "./update.ts";

export interface PreviewRequest {
  recurrence: RecurrenceInput;
  /** Exclusive. Default: now. */
  after?: Date;
  /** Default 5; at most 100. */
  count?: number;
  /** For a form: an earlier draft, from which the exclusions and an unchanged start move with their occurrences. */
  movedFrom?: RecurrenceInput;
  /** For the preview of an edit: the answer that the update would carry. */
  currentPeriod?: PeriodChoice;
}

export interface Preview {
  /** As it would be stored. */
  recurrence: RecurrenceFields;
  description: string;
  warnings: Warning[];
  /** `mergedLocalTimes` is set if a roll puts other nominal times on the same instant. */
  occurrences: { time: Date; localTime: string; mergedLocalTimes?: string[] }[];
  /** Of a rule that has a COUNT or an UNTIL. */
  lastOccurrence?: { time: Date; localTime: string };
  /** The names that `recurrence.calendar` can have. */
  calendars: string[];
}

export interface EditPreview extends Preview {
  /** As it is stored, without its last outcome. Undefined unless the request names a schedule. */
  schedule?: Schedule;
  /** The timing that a reset would give it, if it has a default. */
  defaultRecurrence?: RecurrenceFields;
}

const countFault = "must be from 1 to 100";
const previewSchema = z.object({
  recurrence: recurrenceSchema,
  movedFrom: recurrenceSchema.optional(),
  currentPeriod: optionsSchema.shape.currentPeriod,
  after: z.date("must be a valid time").optional(),
  count: z.int(countFault).min(1, countFault).max(100, countFault).default(5),
});

/** The dispatcher expands a stored rule with the same code. With a kind, its limits apply. */
export function previewRule(request: PreviewRequest, defaults: TimingDefaults, kind?: Kind): Preview {
  const asked = parseInput(previewSchema, request);
  const recurrence = resolveRecurrence(afterMove(asked, defaults), defaults);
  const timing = timingOf(recurrence);
  if (kind !== undefined) requireInterval(timing, kind);
  const atOnce = asked.after ? [] : rolledAhead(timing, defaults.now);
  const after = atOnce[0] ? new Date(atOnce[0].time - 1) : asked.after;
  const preview = previewOf(recurrence, timetableOf(recurrence), { ...asked, after }, defaults);
  return {
    ...preview,
    warnings: [...warnOfOwed(atOnce), ...ofChosenStart(preview.warnings, timing, asked.recurrence)],
  };
}

/** What an update to that recurrence would leave, by the update's own steps. It locks nothing and writes nothing. */
export async function previewEdit(
  context: LibraryContext,
  db: Queryable,
  workspace: Workspace,
  request: ScheduleScope & PreviewRequest,
  defaults: TimingDefaults,
): Promise<EditPreview> {
  const asked = parseInput(previewSchema, request);
  const [workspaceId, { scheduleId, caller }] = [workspace.id, request];
  const [old] = await queryJson<StoredSchedule>(
    db,
    sql.fragment`
      select to_json(found)::text as json from (
        select ${selectStored} from tenure.schedules s
        where s.workspace_id = ${workspaceId}::text and s.id = ${parseScheduleId(scheduleId)}::text) found`,
  );
  if (old === undefined) throw scheduleNotFound(scheduleId);
  const kind = kindOrDefault(context.kinds, old.kind);
  if (!may(caller, kind, "read")) requireOperator(caller, kind, old);

  const timing = await compute(workspaceId, () =>
    new Effort().on(() => changedTiming(old, { recurrence: afterMove(asked, defaults) }, kind, defaults)),
  );
  const edit = { skipOverdue: false, currentPeriod: asked.currentPeriod };
  const retiming = timing && (await planEdit(db, old, { ...edit, timing }, defaults.now));
  const edited = retiming ? { ...timing, carryover: retiming.carryover } : old;
  const preview = await compute(workspaceId, () =>
    new Effort().on(() => previewOf(recurrenceOf(edited) as Recurrence, occurrencesOf(edited), asked, defaults)),
  );
  const ofEdit = retiming ? [...retiming.warnings, ...warnOfOwed(retiming.owed)] : [];
  const ofRule = ofChosenStart(preview.warnings, edited, asked.recurrence, old);
  const declared = isDefault(old) && defaultFor(old, (await selectDeclarations(db, old.kind)).get(old.kind));
  const byDefault = declared && recurrenceOf(new DeclaredTimings(context.calendars).in(workspace, declared));
  return {
    ...preview,
    warnings: [...ofEdit, ...ofRule, ...lostCalendar(context, edited)],
    schedule: toSchedule(old, null),
    ...(byDefault && { defaultRecurrence: fieldsOf(byDefault) }),
  };
}

/** The recurrence to preview. A draft that is not valid has no occurrences, so nothing moves from it or to it. */
function afterMove({ recurrence, movedFrom }: PreviewRequest, defaults: TimingDefaults): RecurrenceInput {
  if (movedFrom === undefined) return recurrence;
  try {
    const stored = resolveRecurrence(movedFrom, defaults);
    const edited = resolveRecurrence(recurrence, { ...defaults, stored });
    return { ...recurrence, ...fieldsOf(keepingFirstPeriod(stored, edited, defaults.now)) };
  } catch (error) {
    if (error instanceof TenureError && error.code === "invalid_argument") return recurrence;
    throw error;
  }
}

function previewOf(
  recurrence: Recurrence,
  occurrences: Occurrences,
  { after, count }: z.output<typeof previewSchema>,
  { now, calendars }: TimingDefaults,
): Preview {
  const from = after?.getTime() ?? now;
  const listed: Occurrence[] = [];
  while (listed.length < count) {
    const next = occurrences.next(listed.at(-1)?.time ?? from);
    if (next === undefined) break;
    listed.push(next);
  }
  const ends = recurrence.lastTime !== null || recurrence.rrule.includes("UNTIL=");
  const last = ends ? occurrences.previous(Infinity) : undefined;
  const timetable = timetableOf(recurrence);
  return {
    recurrence: fieldsOf(recurrence),
    description: describeRecurrence(recurrence),
    warnings: warningsFor(recurrence, from, listed.at(-1)?.time),
    occurrences: listed.map(({ time, localTime }) => {
      const mergedLocalTimes = timetable.mergedWith(localTime);
      return { time: new Date(time), localTime, ...(mergedLocalTimes.length > 0 && { mergedLocalTimes }) };
    }),
    ...(last && { lastOccurrence: { time: new Date(last.time), localTime: last.localTime } }),
    calendars: [...(calendars?.keys() ?? [])],
  };
}

function warnOfOwed([first, ...more]: readonly Occurrence[]): Warning[] {
  if (first === undefined) return [];
  const others = more.length === 0 ? "" : `, and ${more.length.toLocaleString("en-US")} more`;
  const message = `Saving this runs the occurrence of ${localTimeInWords(first.localTime)} at once${others}.`;
  return [{ code: "runs_at_once", message }];
}
