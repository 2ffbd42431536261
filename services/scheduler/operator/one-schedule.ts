// One schedule as an operator sees it, in a workspace of any standing.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Workspace } from "../../../libs/shared/workspaces/records.ts";
import { kindOrDefault } from "../kinds/kind.ts";
import { type Backfilled, type BackfillRequest, backfillSchedule } from "../library/backfill.ts";
import { type LibraryContext, type ScheduleScope, workspaceOf } from "../library/context.ts";
import { parseScheduleId, readSchedule, scheduleNotFound } from "../library/read.ts";
import { describeRecurrence, type Warning } from "../recurrence/index.ts";
import { readClock } from "../runs/store.ts";
import { type ScheduleChange, selectChanges } from "../schedules/changes.ts";
import { graceMs, type Position, readableOccurrences } from "../schedules/position.ts";
import { selectPosition } from "../schedules/rows.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { recurrenceOf, type Timing } from "../schedules/timing.ts";
import type { OperatorContext } from "./context.ts";
import { type Obstacle, readObstacles } from "./obstacles.ts";

/** Empty for a single run, and for a rule that cannot be read. */
export function descriptionOf(timing: Timing): string {
  const recurrence = recurrenceOf(timing);
  return recurrence && readableOccurrences(timing) ? describeRecurrence(recurrence) : "";
}

export async function findPosition(
  context: LibraryContext,
  tx: Transaction,
  scope: ScheduleScope,
): Promise<{ workspace: Workspace; position: Position }> {
  const workspace = await workspaceOf(context, tx, scope);
  const [position] = await tx.any(typed<Position>`
    select ${selectPosition} from tenure.schedules s
    where s.workspace_id = ${workspace.id} and s.id = ${parseScheduleId(scope.scheduleId)}`);
  if (position === undefined) throw scheduleNotFound(scope.scheduleId);
  return { workspace, position };
}

export interface Described {
  schedule: Schedule;
  description: string;
  workspace: Workspace;
  managed: boolean;
  skipsWhileSuspended: boolean;
  obstacles: Obstacle[];
  /** Occurrences that have been due for over a minute, and have no run yet. */
  overdue: number;
  pause: ScheduleChange | undefined;
}

const overdueCounted = 1000;

export function describeSchedule(context: OperatorContext, scope: ScheduleScope): Promise<Described> {
  return context.db.transaction(async (tx) => {
    const { workspace, position } = await findPosition(context, tx, scope);
    const { managed, whileSuspended } = kindOrDefault(context.kinds, position.kind);
    const lastDue = (await readClock(tx)) - graceMs - position.jitterSeconds * 1000;
    return {
      schedule: await readSchedule(context, tx, { ...scope, workspaceId: workspace.id }),
      description: descriptionOf(position),
      workspace,
      managed,
      skipsWhileSuspended: whileSuspended === "skip",
      obstacles: await readObstacles(context, tx, [position]),
      overdue: (await comingTimes(position, 0, lastDue, overdueCounted)).length,
      pause: position.state === "paused" ? await pauseAt(tx, position) : undefined,
    };
  });
}

/** The first `limit` occurrences from one time through another that have no run yet. */
export function comingTimes(position: Position, first: number, last: number, limit: number): Promise<number[]> {
  return compute(position.workspaceId, () => {
    const times: number[] = [];
    if (position.nextTime === null) return times;
    const occurrences = readableOccurrences(position);
    let next = occurrences?.next(Math.max(first, position.nextTime) - 1);
    while (next !== undefined && next.time <= last && times.push(next.time) < limit)
      next = occurrences?.next(next.time);
    return times;
  });
}

/** The entry of the change log that paused a schedule, if it was paused at a time. */
export async function pauseAt(tx: Transaction, position: Position, time?: number): Promise<ScheduleChange | undefined> {
  const isEarlier = time === undefined ? sql.fragment`true` : sql.fragment`c.changed_at < tenure.instant(${time})`;
  const [last] = await selectChanges(tx, position, sql.fragment`c.action <> 'edited' and ${isEarlier}`, 1, true);
  return last?.pauseReason ? last : undefined;
}

/** A backfill that can be tried first, and then held to the number of runs that the trial gave. */
export async function backfillCounted(
  context: LibraryContext,
  tx: Transaction,
  request: BackfillRequest,
  { countOnly, maxRuns }: { countOnly: boolean; maxRuns: number },
): Promise<Backfilled> {
  if (maxRuns < 0) throw invalidArgument("max_runs", "cannot be negative");
  if (countOnly) await tx.query(sql.unsafe`savepoint trial`);
  const runs = await backfillSchedule(context, tx, request);
  if (countOnly) await tx.query(sql.unsafe`rollback to savepoint trial`);
  runs.warnings.push(...(await stillOwed(context, tx, request)));
  if (maxRuns === 0 || runs.length <= maxRuns) return runs;
  throw new TenureError(
    "aborted",
    "count_changed",
    `The range now lacks ${runs.length} runs, not ${maxRuns}; count it again`,
  );
}

/** A backfill leaves what is overdue to the dispatcher, as under a hold. That must not read as if nothing were missing. */
async function stillOwed(context: LibraryContext, tx: Transaction, request: BackfillRequest): Promise<Warning[]> {
  const { position } = await findPosition(context, tx, request);
  const end = request.endTime?.getTime() ?? (await readClock(tx));
  const { length } = await comingTimes(position, request.startTime.getTime(), end, overdueCounted);
  const subject = length === 1 ? "One occurrence in this range has" : `${length} occurrences in this range have`;
  const message = `${subject} yet to run. The schedule catches up by itself, so a backfill leaves ${length === 1 ? "it" : "them"} alone.`;
  return length === 0 ? [] : [{ code: "still_owed", message }];
}
