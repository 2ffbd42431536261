import { type JsonValue, toJson } from "@bufbuild/protobuf";
import { type Timestamp, timestampMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { FixedOffsetZone } from "luxon";
import { fromTimestamp } from "../../libs/shared/rpc/timestamp.ts";
import {
  MissedRunsSchema,
  OverlapSchema,
  OwnerType,
  PauseReasonSchema,
  type PreviewScheduleResponse,
  type Run,
  RunSchema,
  RunStatusSchema,
  RunTriggerSchema,
  type Schedule,
  ScheduleSchema,
  ScheduleStateSchema,
} from "../../sdk/client.ts";
import { formatTime, printFields, printable, printJson, printTable } from "../output.ts";
import type { SchedulerClient } from "./connect.ts";

/** JSON is the RPCs' own, so that a script can move from the command to the API. */
export function scheduleJson(schedule: Schedule): JsonValue {
  return toJson(ScheduleSchema, schedule, { alwaysEmitImplicit: true });
}

export function runJson(run: Run): JsonValue {
  return toJson(RunSchema, run, { alwaysEmitImplicit: true });
}

export function printSchedules(schedules: readonly Schedule[], json: boolean | undefined): void {
  if (json) return printJson(schedules.map(scheduleJson));
  if (schedules.length === 0) return console.log("No schedules.");
  printTable(
    ["ID", "KIND", "STATE", "NEXT RUN", "LAST OUTCOME", "NAME"],
    schedules.map((schedule) => [
      schedule.id,
      schedule.kind,
      stateOf(schedule),
      formatTime(fromTimestamp(schedule.nextRunTime)),
      schedule.lastOutcome ? wordOf(RunStatusSchema, schedule.lastOutcome.status) : "",
      schedule.displayName,
    ]),
  );
}

export function printSchedule(schedule: Schedule | undefined, json: boolean | undefined, description?: string): void {
  if (schedule === undefined) return;
  if (json) return printJson(scheduleJson(schedule));
  const { recurrence, lastOutcome: last, lastPause: pause, payload = {} } = schedule;
  printFields({
    Id: schedule.id,
    Name: schedule.displayName,
    Kind: schedule.kind,
    State: stateOf(schedule),
    Default: schedule.declared && defaultOf(schedule.declared),
    When: description ?? (schedule.onceAt && `Once, at ${formatTime(fromTimestamp(schedule.onceAt))}`),
    Rule: recurrence && `${recurrence.cron || recurrence.rrule} from ${recurrence.start} in ${recurrence.timeZone}`,
    "Next run": formatTime(fromTimestamp(schedule.nextRunTime)),
    "Last outcome": last && `${wordOf(RunStatusSchema, last.status)} for ${occurrenceOf(last)} ${outcomeOf(last)}`,
    "Failure streak": schedule.failureStreak || undefined,
    "Last pause": pause && `${wordOf(PauseReasonSchema, pause.reason)} at ${formatTime(fromTimestamp(pause.time))}`,
    "Missed runs": wordOf(MissedRunsSchema, schedule.missedRuns),
    Overlap: wordOf(OverlapSchema, schedule.overlap),
    Jitter: schedule.jitter && `${schedule.jitter.seconds} s`,
    Record: schedule.recordId,
    Payload: Object.keys(payload).length > 0 ? JSON.stringify(payload) : undefined,
    Owner: schedule.ownerType === OwnerType.MACHINE ? `${schedule.owner} (a machine)` : schedule.owner,
    Version: schedule.version,
  });
}

export function printRuns(runs: readonly Run[], json: boolean | undefined): void {
  if (json) return printJson(runs.map(runJson));
  if (runs.length === 0) return console.log("No runs.");
  printTable(["OCCURRENCE", "SCHEDULE", "STATUS", "TRIGGER", "ATTEMPTS", "RUN", "OUTCOME"], runs.map(runCells));
}

/** Its local time, with the offset that makes that its instant. */
function occurrenceOf({ localTime, occurrenceTime }: Run): string {
  const minutes = Math.round(
    (Date.parse(`${localTime}Z`) - (occurrenceTime ? timestampMs(occurrenceTime) : 0)) / 60_000,
  );
  // An edit can leave a run far from its local time.
  if (!(Math.abs(minutes) <= 15 * 60)) return formatTime(fromTimestamp(occurrenceTime));
  return localTime + (minutes === 0 ? "Z" : FixedOffsetZone.instance(minutes).formatOffset(0, "short"));
}

export function runCells(run: Run): (string | number)[] {
  const status = wordOf(RunStatusSchema, run.status);
  return [
    occurrenceOf(run),
    run.scheduleId,
    status,
    wordOf(RunTriggerSchema, run.trigger),
    run.attempts,
    run.id,
    outcomeOf(run),
  ];
}

export function outcomeOf(run: Run): string {
  const notes = [
    run.outcomeCode && `${run.outcomeCode}: ${run.errorDetail || run.outcomeMessage}`,
    run.steps.length > 0 &&
      `steps ${run.steps.length > 5 ? "..., " : ""}${run.steps.slice(-5).map(stepInWords).join(", ")}`,
    run.skippedThroughTime && `through ${formatTime(fromTimestamp(run.skippedThroughTime))}`,
    run.retryTime && `next attempt at ${formatTime(fromTimestamp(run.retryTime))}`,
  ];
  return notes.filter(Boolean).join("; ");
}

function stepInWords({ name, type, done, pages }: Run["steps"][number]): string {
  return type === "loop" ? `${name} (${pages} ${pages === 1 ? "page" : "pages"}${done ? "" : " so far"})` : name;
}

function defaultOf({ overridden, editable }: NonNullable<Schedule["declared"]>): string {
  const words = overridden.length === 0 ? "follows the config" : `has its own ${overridden.join(", ")}`;
  return editable ? words : `${words}; the workspace's people cannot change it`;
}

function stateOf({ state, pauseReason, pauseLocked, declared }: Schedule): string {
  if (declared?.withdrawn && !pauseReason) return "withdrawn";
  const word = wordOf(ScheduleStateSchema, state);
  return pauseReason ? `${word} (${wordOf(PauseReasonSchema, pauseReason)}${pauseLocked ? ", locked" : ""})` : word;
}

export function wordOf(desc: { value: Record<number, { localName: string }> }, value: number): string {
  return desc.value[value]?.localName.toLowerCase() ?? String(value);
}

/** Prints a schedule with its rule in English, and what the scheduler has to warn of: the `warnings` of a save, or else the rule's. */
export async function showSchedule(
  client: SchedulerClient,
  schedule: Schedule | undefined,
  json: boolean | undefined,
  warnings?: readonly { message: string }[],
): Promise<void> {
  const preview = json || schedule?.recurrence === undefined ? undefined : await previewOf(client, schedule);
  printSchedule(schedule, json, preview?.description);
  for (const { message } of warnings ?? preview?.warnings ?? []) console.error(`Warning: ${message}`);
}

async function previewOf(
  client: SchedulerClient,
  { workspaceId, recurrence }: Schedule,
): Promise<PreviewScheduleResponse | undefined> {
  try {
    return await client.previewSchedule({ workspaceId, recurrence, count: 1 });
  } catch (error) {
    // A schedule that is paused for an unreadable rule must still be shown.
    if (!(error instanceof ConnectError && error.code === Code.InvalidArgument)) throw error;
    console.error(`Warning: ${printable(error.rawMessage)}`);
    return undefined;
  }
}

export function msOf(time: Timestamp | undefined): number {
  return time ? timestampMs(time) : 0;
}
