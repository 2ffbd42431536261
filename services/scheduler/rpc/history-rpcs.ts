import type {
  ListScheduleChangesRequest,
  ListScheduleRunsRequest,
  SchedulerService,
} from "../../../libs/shared/gen/tenure/scheduler/v1/scheduler_service_pb.ts";
import type { Rpcs } from "../../../libs/shared/rpc/service.ts";
import { fromTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import type { LibraryContext } from "../library/context.ts";
import { listChanges, type ListChangesRequest, listRuns } from "../library/history.ts";
import { retryRun, triggerSchedule } from "../library/manual-runs.ts";
import { readSchedule } from "../library/read.ts";
import { backfillCounted } from "../operator/one-schedule.ts";
import { statuses, wordFor } from "./enums.ts";
import { access, inScope, operatorsToo, required } from "./requests.ts";
import { toChangeMessage, toRunMessage, toScheduleMessage } from "./responses.ts";

type Names = "triggerSchedule" | "retryRun" | "backfillSchedule" | "listScheduleRuns" | "listScheduleChanges";

/** The RPCs that add to a schedule's history, or read it. */
export function historyRpcs(context: LibraryContext): Pick<Rpcs<typeof SchedulerService>, Names> {
  return {
    triggerSchedule: {
      access: operatorsToo,
      changes: true,
      handle: ({ scheduleId, requestId }, call) =>
        inScope(call, async (tx, scope) => {
          const run = await triggerSchedule(context, tx, { ...scope, scheduleId, requestId });
          const schedule = await readSchedule(context, tx, { ...scope, scheduleId });
          return { run: toRunMessage(run), schedule: toScheduleMessage(schedule) };
        }),
    },
    retryRun: {
      access,
      changes: true,
      handle: ({ scheduleId, runId }, call) =>
        inScope(call, async (tx, scope) => {
          const run = await retryRun(context, tx, { ...scope, scheduleId, runId });
          const schedule = await readSchedule(context, tx, { ...scope, scheduleId: run.scheduleId });
          return { run: toRunMessage(run), schedule: toScheduleMessage(schedule) };
        }),
    },
    backfillSchedule: {
      access: operatorsToo,
      changes: true,
      handle: ({ scheduleId, acrossTimingChange, ...request }, call) =>
        inScope(call, async (tx, scope) => {
          const startTime = required(fromTimestamp(request.startTime), "start_time");
          const endTime = fromTimestamp(request.endTime);
          const range = { ...scope, scheduleId, startTime, endTime, acrossTimingChange };
          const runs = await backfillCounted(context, tx, range, request);
          const schedule = await readSchedule(context, tx, { ...scope, scheduleId });
          return { runs: runs.map(toRunMessage), schedule: toScheduleMessage(schedule), warnings: runs.warnings };
        }),
    },
    listScheduleRuns: {
      access,
      handle: (request, call) =>
        inScope(call, async (tx, scope) => {
          const wanted = request.statuses.map((status) => required(wordFor(statuses, status), "statuses"));
          const page = await listRuns(context, tx, { ...scope, ...toListRequest(request), statuses: wanted });
          return { ...page, runs: page.runs.map(toRunMessage) };
        }),
    },
    listScheduleChanges: {
      access,
      handle: (request, call) =>
        inScope(call, async (tx, scope) => {
          const page = await listChanges(context, tx, { ...scope, ...toListRequest(request) });
          return { ...page, changes: page.changes.map(toChangeMessage) };
        }),
    },
  };
}

function toListRequest(
  request: ListScheduleRunsRequest | ListScheduleChangesRequest,
): Omit<ListChangesRequest, "workspaceId"> {
  const { scheduleId, pageSize, pageToken, startTime, endTime } = request;
  return { scheduleId, pageSize, pageToken, startTime: fromTimestamp(startTime), endTime: fromTimestamp(endTime) };
}
