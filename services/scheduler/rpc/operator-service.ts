import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Machine } from "../../../libs/shared/auth/caller.ts";
import {
  type KindHealthSchema,
  OperatorService,
  type RunFilter as RunFilterMessage,
  type ScheduleFilter as ScheduleFilterMessage,
} from "../../../libs/shared/gen/tenure/scheduler/v1/operator_service_pb.ts";
import { compute } from "../../../libs/shared/processor.ts";
import { type Call, defineService, type Service } from "../../../libs/shared/rpc/service.ts";
import { fromTimestamp, toTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import { listActions } from "../operator/action-log.ts";
import { resumeSchedule } from "../library/resume.ts";
import { readAgenda } from "../operator/agenda.ts";
import { cancelRuns, catchUpSchedules, pauseSchedules, resumeSchedules, retryRuns } from "../operator/bulk.ts";
import { groupFailures } from "../operator/causes.ts";
import type { OperatorContext } from "../operator/context.ts";
import type { RunFilter, ScheduleFilter } from "../operator/filters.ts";
import { type KindStatus, readKinds } from "../operator/health.ts";
import { holdKind, releaseKind, renameKind } from "../operator/kinds.ts";
import { descriptionOf } from "../operator/one-schedule.ts";
import { getRun, searchRuns, searchSchedules } from "../operator/search.ts";
import { consoleRpcs, type Streams } from "./console-rpcs.ts";
import { pauseReasons, states, statuses, triggers, wordFor } from "./enums.ts";
import { required } from "./requests.ts";
import { toRunMessage, toScheduleMessage } from "./responses.ts";

/** Looking and acting across workspaces. */
export function operatorService(config: Omit<OperatorContext, "db" | "changesManaged">, streams?: Streams): Service {
  const within = (call: Call<Machine>): OperatorContext => ({
    ...config,
    changesManaged: true,
    forOperators: true,
    db: call,
  });
  const signed = <Request>(request: Request, { caller }: Call<Machine>): Request & { actor: string } => ({
    ...request,
    actor: caller.subject,
  });
  return defineService(OperatorService, {
    ...consoleRpcs(within, streams),
    listKinds: {
      access: "operator-read",
      handle: async (_, call) => ({ kinds: (await readKinds(call, [...config.kinds.keys()])).map(toKindMessage) }),
    },
    searchSchedules: {
      access: "operator-read",
      async handle(request, call) {
        const { timings, ...page } = await searchSchedules(within(call), withScheduleFilter(request));
        const descriptions = await Promise.all(timings.map((timing) => compute("", () => descriptionOf(timing))));
        return { ...page, schedules: page.schedules.map(toScheduleMessage), descriptions };
      },
    },
    searchRuns: {
      access: "operator-read",
      async handle(request, call) {
        const page = await searchRuns(within(call), withRunFilter(request));
        return { ...page, runs: page.runs.map(toRunMessage) };
      },
    },
    groupFailures: {
      access: "operator-read",
      async handle(request, call) {
        const { causes, isPartial } = await groupFailures(within(call), withRunFilter(request));
        return {
          partial: isPartial,
          causes: causes.map((cause) => ({
            ...cause,
            status: statuses[cause.status],
            firstTime: toTimestamp(cause.firstTime),
            lastTime: toTimestamp(cause.lastTime),
          })),
        };
      },
    },
    getRun: {
      access: "operator-read",
      async handle(request, call) {
        const { run, errors, obstacles } = await getRun(within(call), request);
        const stamped = errors.map((error) => ({ ...error, time: toTimestamp(error.time) }));
        return { run: toRunMessage(run), errors: stamped, obstacles };
      },
    },
    getAgenda: {
      access: "operator-read",
      async handle(request, call) {
        const range = { startTime: fromTimestamp(request.startTime), endTime: fromTimestamp(request.endTime) };
        const agenda = await readAgenda(within(call), { ...request, ...range });
        const entries = agenda.entries.map((entry) => ({
          ...entry,
          firstTime: toTimestamp(entry.firstTime),
          lastTime: toTimestamp(entry.lastTime),
        }));
        return { ...agenda, entries };
      },
    },
    listOperatorActions: {
      access: "operator-read",
      async handle(request, call) {
        const page = await listActions(within(call), request);
        return { ...page, actions: page.actions.map((action) => ({ ...action, time: toTimestamp(action.time) })) };
      },
    },
    holdKind: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({ changed: await holdKind(within(call), signed(request, call)) }),
    },
    releaseKind: {
      access: "operator",
      changes: true,
      async handle({ seen: given, ...request }, call) {
        const seen = given && {
          holdTime: fromTimestamp(given.holdTime),
          breakerOpenTime: fromTimestamp(given.breakerOpenTime),
        };
        return { changed: await releaseKind(within(call), signed({ ...request, seen }, call)) };
      },
    },
    renameKind: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({ batch: await renameKind(within(call), signed(request, call)) }),
    },
    retryRuns: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({ batch: await retryRuns(within(call), signed(withRunFilter(request), call)) }),
    },
    cancelRuns: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({
        batch: await cancelRuns(within(call), signed(withRunFilter(request), call)),
      }),
    },
    pauseSchedules: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({
        batch: await pauseSchedules(within(call), signed(withScheduleFilter(request), call)),
      }),
    },
    previewResume: {
      access: "operator",
      async handle({ workspaceId, scheduleId, skipOverdue, catchUp, lastRunTime }, call) {
        const terms = { workspaceId, scheduleId, skipOverdue, catchUp, lastRunTime: fromTimestamp(lastRunTime) };
        const { owedCount, skippedCount, warnings, nextRunTime } = await call.transaction((tx) =>
          resumeSchedule(within(call), tx, { ...terms, legacyScheduleDisabled: true, countOnly: true }),
        );
        return { owedCount, skippedCount, warnings: [...warnings], nextRunTime: toTimestamp(nextRunTime) };
      },
    },
    resumeSchedules: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({
        batch: await resumeSchedules(within(call), signed(withScheduleFilter(request), call)),
      }),
    },
    catchUpSchedules: {
      access: "operator",
      changes: true,
      handle: async (request, call) => ({
        batch: await catchUpSchedules(within(call), signed(withScheduleFilter(request), call)),
      }),
    },
  });
}

function commonFields(filter: RunFilterMessage | ScheduleFilterMessage | undefined): RunFilter & ScheduleFilter {
  return {
    kind: filter?.kind || undefined,
    workspaceId: filter?.workspaceId || undefined,
    scheduleId: filter?.scheduleId || undefined,
    text: filter?.text || undefined,
    since: fromTimestamp(filter?.since),
    until: fromTimestamp(filter?.until),
  };
}

function withRunFilter<Request extends { filter?: RunFilterMessage }>({
  filter,
  ...request
}: Request): Omit<Request, "filter"> & { filter: RunFilter } {
  const own = {
    statuses: filter?.statuses.map((status) => required(wordFor(statuses, status), "filter.statuses")),
    outcomeCode: filter?.outcomeCode || undefined,
    cause: filter?.cause,
    trigger: wordFor(triggers, filter?.trigger ?? 0),
    runIds: filter?.runIds,
  };
  return { ...request, filter: { ...commonFields(filter), ...own } };
}

function withScheduleFilter<Request extends { filter?: ScheduleFilterMessage }>({
  filter,
  ...request
}: Request): Omit<Request, "filter"> & { filter: ScheduleFilter } {
  const own = {
    state: wordFor(states, filter?.state ?? 0),
    pauseReason: wordFor(pauseReasons, filter?.pauseReason ?? 0),
    pausedBy: filter?.pausedBy || undefined,
    pauseLocked: filter?.pauseLocked,
    suspended: filter?.suspended || undefined,
    awaitingAdoption: filter?.awaitingAdoption || undefined,
  };
  return { ...request, filter: { ...commonFields(filter), ...own } };
}

function toKindMessage({ hold, breakerOpenTime, ...health }: KindStatus): MessageInitShape<typeof KindHealthSchema> {
  return {
    ...health,
    hold: hold ? { ...hold, time: toTimestamp(hold.time) } : undefined,
    breakerOpenTime: toTimestamp(breakerOpenTime),
  };
}
