// A kind with `events` tells another kind of its automatic pauses, and of its runs that end badly. Each event is a
// one-off schedule of that other kind, saved in the transaction that made it true.

import { randomUUID } from "node:crypto";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import type { Kinds } from "../kinds/kind.ts";
import { localTimeOf } from "../recurrence/index.ts";
import type { NewPosition } from "../schedules/position.ts";
import { type Draft, insertSchedules } from "../schedules/rows.ts";
import type { Identity } from "../schedules/schedule.ts";
import { readClock } from "./store.ts";

/** The payload of an event's run. */
export type ScheduleEvent = {
  /** The last two take back an earlier event, whose cause has turned out to be an outage of the whole kind. */
  type: "schedule_paused" | "run_failed" | "run_refused" | "run_restored" | "schedule_resumed";
  kind: string;
  scheduleId: string;
  /** The run that ended, or that caused the pause. Empty for a pause that no run caused. */
  runId: string;
  /** The run's outcome code, or the reason for the pause. */
  code: string;
  /** The run's outcome message, which is safe to show to the workspace's users. Empty for a pause. */
  message: string;
};

export type Happening = Pick<ScheduleEvent, "type" | "runId" | "code" | "message"> & { schedule: Identity };

/** Marks an event's schedule, whose own failure causes no event. */
const idPrefix = "tenure-event-";

/** The pauses among positions that the dispatcher or a run's end has just changed. */
export function pausesIn(changes: readonly NewPosition[]): Happening[] {
  return changes
    .filter(({ change }) => change?.action === "paused")
    .map((schedule) => ({
      schedule,
      type: "schedule_paused",
      runId: schedule.change?.runId ?? "",
      code: schedule.pauseReason ?? "",
      message: "",
    }));
}

export async function raiseEvents(tx: Transaction, kinds: Kinds, happenings: readonly Happening[]): Promise<void> {
  const events = happenings.flatMap(({ schedule: { workspaceId, id, kind }, ...event }) => {
    const receiver = kinds.get(kind)?.events;
    if (receiver === undefined || id.startsWith(idPrefix)) return [];
    return [{ workspaceId, kind: receiver, payload: { ...event, kind, scheduleId: id } satisfies ScheduleEvent }];
  });
  if (events.length === 0) return;
  const now = await readClock(tx);
  await insertSchedules(
    tx,
    events.map((event) => draftOf(event, now)),
    undefined,
  );
}

function draftOf(event: Pick<Draft, "workspaceId" | "kind" | "payload">, now: number): Draft {
  return {
    ...event,
    id: idPrefix + randomUUID(),
    displayName: "",
    recordId: "",
    owner: "",
    ownerType: "machine",
    // An event is never too late to be told.
    missedRuns: "all",
    overlap: "wait",
    jitterSeconds: 0,
    rrule: null,
    start: null,
    timeZone: "UTC",
    countEndTime: null,
    onceTime: now,
    carryover: null,
    calendarDays: null,
    state: "enabled",
    pauseReason: null,
    failureStreak: 0,
    version: 1,
    superseded: false,
    nextTime: now,
    nextLocalTime: localTimeOf(now, "UTC"),
    dueTime: now,
    activeTime: now,
    timingChangeTime: null,
    createTime: now,
    updateTime: now,
    lastPauseReason: null,
    lastPauseRunId: null,
    lastPauseTime: null,
    prunedThroughTime: null,
  };
}
