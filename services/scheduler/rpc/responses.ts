import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { buildCommit, packageVersion } from "../../../libs/shared/build.ts";
import type { RunSchema } from "../../../libs/shared/gen/tenure/scheduler/v1/run_pb.ts";
import type {
  RecurrenceSchema,
  ScheduleChangeSchema,
  ScheduleSchema,
} from "../../../libs/shared/gen/tenure/scheduler/v1/schedule_pb.ts";
import {
  type GetSchedulingHealthResponse,
  GetSchedulingHealthResponseSchema,
  HealthStatus,
  type PreviewScheduleResponseSchema,
} from "../../../libs/shared/gen/tenure/scheduler/v1/scheduler_service_pb.ts";
import { toTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import type { Readiness } from "../../../libs/shared/telemetry/readiness.ts";
import type { Preview } from "../library/preview.ts";
import type { RecurrenceInput } from "../recurrence/index.ts";
import type { ScheduleChange } from "../schedules/changes.ts";
import { zoneData } from "../schedules/rows.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import type { Schedule } from "../schedules/schedule.ts";
import {
  actions,
  cronDialects,
  missedRuns,
  overlaps,
  ownerTypes,
  pauseReasons,
  rolls,
  states,
  statuses,
  triggers,
} from "./enums.ts";

/** For a response that has a `tenure.scheduler.v1.Schedule`. */
export function toScheduleMessage(schedule: Schedule): MessageInitShape<typeof ScheduleSchema> {
  const { lastPause, jitterSeconds, warnings: _, ...fields } = schedule;
  return {
    ...fields,
    recurrence: schedule.recurrence ? toRecurrenceMessage(schedule.recurrence) : undefined,
    onceAt: toTimestamp(schedule.onceAt),
    missedRuns: missedRuns[schedule.missedRuns],
    ownerType: ownerTypes[schedule.ownerType],
    overlap: overlaps[schedule.overlap],
    jitter: jitterSeconds === 0 ? undefined : { seconds: BigInt(jitterSeconds) },
    state: states[schedule.state],
    pauseReason: schedule.pauseReason ? pauseReasons[schedule.pauseReason] : undefined,
    nextRunTime: toTimestamp(schedule.nextRunTime),
    lastOutcome: schedule.lastOutcome ? toRunMessage(schedule.lastOutcome) : undefined,
    lastPause: lastPause
      ? { reason: pauseReasons[lastPause.reason], runId: lastPause.runId, time: toTimestamp(lastPause.time) }
      : undefined,
    createTime: toTimestamp(schedule.createTime),
    updateTime: toTimestamp(schedule.updateTime),
  };
}

export function toRecurrenceMessage(recurrence: RecurrenceInput): MessageInitShape<typeof RecurrenceSchema> {
  const { cronDialect, roll } = recurrence;
  return { ...recurrence, cronDialect: cronDialect && cronDialects[cronDialect], roll: roll && rolls[roll] };
}

/** For a response that has a `tenure.scheduler.v1.Run`. */
export function toRunMessage(run: RunRecord): MessageInitShape<typeof RunSchema> {
  return {
    ...run,
    status: statuses[run.status],
    trigger: triggers[run.trigger],
    occurrenceTime: toTimestamp(run.occurrenceTime),
    previousTime: toTimestamp(run.previousTime),
    nextTime: toTimestamp(run.nextTime),
    skippedThroughTime: toTimestamp(run.skippedThroughTime),
    startTime: toTimestamp(run.startTime),
    finishTime: toTimestamp(run.finishTime),
    retryTime: toTimestamp(run.retryTime),
    steps: run.steps.map((step) => ({ ...step, saveTime: toTimestamp(step.saveTime) })),
  };
}

export function toChangeMessage(change: ScheduleChange): MessageInitShape<typeof ScheduleChangeSchema> {
  const { time, action, pauseReason } = change;
  return {
    ...change,
    time: toTimestamp(time),
    action: actions[action],
    pauseReason: pauseReason ? pauseReasons[pauseReason] : undefined,
  };
}

export function toPreviewMessage(preview: Preview): MessageInitShape<typeof PreviewScheduleResponseSchema> {
  const last = preview.lastOccurrence;
  return {
    ...preview,
    recurrence: toRecurrenceMessage(preview.recurrence),
    lastOccurrence: last && { ...last, time: toTimestamp(last.time) },
    occurrences: preview.occurrences.map((each) => ({ ...each, time: toTimestamp(each.time) })),
  };
}

let build: { version: string; commit: string } | undefined;

export function toHealthMessage({ ready, dependencies }: Readiness): GetSchedulingHealthResponse {
  build ??= { version: packageVersion(), commit: buildCommit() };
  const status = ready
    ? HealthStatus.SERVING
    : dependencies.database === "up"
      ? HealthStatus.DEGRADED
      : HealthStatus.NOT_SERVING;
  return create(GetSchedulingHealthResponseSchema, { ...build, status, zoneData, dependencies });
}
