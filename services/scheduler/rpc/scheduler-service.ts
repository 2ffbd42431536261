import type { Transaction } from "../../../libs/shared/database/database.ts";
import { SchedulerService } from "../../../libs/shared/gen/tenure/scheduler/v1/scheduler_service_pb.ts";
import { defineService, type Service, type WorkspaceCall } from "../../../libs/shared/rpc/service.ts";
import { fromTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import type { Readiness } from "../../../libs/shared/telemetry/readiness.ts";
import type { LibraryContext, Scope } from "../library/context.ts";
import { createLibrary } from "../library/library.ts";
import type { Schedule } from "../schedules/schedule.ts";
import { currentPeriods, states, wordFor } from "./enums.ts";
import { historyRpcs } from "./history-rpcs.ts";
import { access, fromRecurrenceMessage, inScope, operatorsToo, required } from "./requests.ts";
import { toHealthMessage, toPreviewMessage, toRecurrenceMessage, toScheduleMessage } from "./responses.ts";
import { saveRpcs } from "./save-rpcs.ts";
import { withActionLog } from "./with-action-log.ts";

/** A thin layer over the library, except that it leaves managed kinds to their modules. */
export function schedulerService(
  config: Omit<LibraryContext, "changesManaged">,
  readiness: () => Promise<Readiness>,
): Service {
  const context = { ...config, changesManaged: false };
  const schedules = createLibrary(context);

  const service = defineService(SchedulerService, {
    ...saveRpcs(context),
    ...historyRpcs(context),
    getSchedulingHealth: { access: "public", handle: async () => toHealthMessage(await readiness()) },
    previewSchedule: {
      access: operatorsToo,
      async handle({ recurrence, movedFrom, after, count, kind, scheduleId, currentPeriod }, call) {
        const request = {
          recurrence: scheduleId && !recurrence ? {} : fromRecurrenceMessage(required(recurrence, "recurrence")),
          movedFrom: movedFrom && fromRecurrenceMessage(movedFrom),
          after: fromTimestamp(after),
          count: count || undefined,
          kind,
          currentPeriod: wordFor(currentPeriods, currentPeriod),
          scheduleId: scheduleId || undefined,
        };
        const { schedule, defaultRecurrence, ...preview } = await inScope(call, (tx, scope) =>
          schedules.preview(tx, { ...scope, ...request }),
        );
        return Object.assign(toPreviewMessage(preview), {
          schedule: schedule && toScheduleMessage(schedule),
          defaultRecurrence: defaultRecurrence && toRecurrenceMessage(defaultRecurrence),
        });
      },
    },
    getSchedule: {
      access,
      handle: ({ scheduleId }, call) => answer(call, (tx, scope) => schedules.get(tx, { ...scope, scheduleId })),
    },
    listSchedules: {
      access,
      async handle({ kind, state, recordId, pageSize, pageToken }, call) {
        const request = { kind, state: wordFor(states, state), recordId: recordId || undefined, pageSize, pageToken };
        const page = await inScope(call, (tx, scope) => schedules.list(tx, { ...scope, ...request }));
        return { ...page, schedules: page.schedules.map(toScheduleMessage) };
      },
    },
    resetSchedule: {
      access: operatorsToo,
      changes: true,
      async handle({ scheduleId, note }, call) {
        const reset = await inScope(call, (tx, scope) => schedules.reset(tx, { ...scope, scheduleId, note }));
        return { schedule: toScheduleMessage(reset), warnings: reset.warnings };
      },
    },
    pauseSchedule: {
      access: operatorsToo,
      changes: true,
      handle: ({ scheduleId, note, locked }, call) =>
        answer(call, (tx, scope) => schedules.pause(tx, { ...scope, scheduleId, note, locked })),
    },
    resumeSchedule: {
      access: operatorsToo,
      changes: true,
      async handle({ scheduleId, legacyScheduleDisabled, lastRunTime, note, skipOverdue, catchUp }, call) {
        const request = {
          scheduleId,
          legacyScheduleDisabled,
          lastRunTime: fromTimestamp(lastRunTime),
          note,
          skipOverdue,
          catchUp,
        };
        const { owedCount, skippedCount, ...resumed } = await inScope(call, (tx, scope) =>
          schedules.resume(tx, { ...scope, ...request }),
        );
        return { schedule: toScheduleMessage(resumed), owedCount, skippedCount, warnings: resumed.warnings };
      },
    },
    duplicateSchedule: {
      access,
      changes: true,
      handle: ({ scheduleId, newScheduleId, displayName }, call) =>
        answer(call, (tx, scope) =>
          schedules.duplicate(tx, { ...scope, scheduleId, newScheduleId, displayName: displayName || undefined }),
        ),
    },
    deleteSchedule: {
      access,
      changes: true,
      handle: ({ scheduleId }, call) => answer(call, (tx, scope) => schedules.delete(tx, { ...scope, scheduleId })),
    },
  });
  return { ...withActionLog(service), servesSuspended: true };
}

async function answer(
  call: WorkspaceCall,
  work: (tx: Transaction, scope: Scope) => Promise<Schedule>,
): Promise<{ schedule: ReturnType<typeof toScheduleMessage> }> {
  return { schedule: toScheduleMessage(await inScope(call, work)) };
}
