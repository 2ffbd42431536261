import { type Machine, machineScopes } from "../../../libs/shared/auth/caller.ts";
import type {
  DeadLetterChoice,
  OperatorService,
} from "../../../libs/shared/gen/tenure/scheduler/v1/operator_service_pb.ts";
import type { Call, Rpcs } from "../../../libs/shared/rpc/service.ts";
import { fromTimestamp, toTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import { readForecast, readOutcomes } from "../operator/activity.ts";
import type { OperatorContext } from "../operator/context.ts";
import { actOnDeadLetters, type LetterRequest, listDeadLetters } from "../operator/dead-letters.ts";
import { describeSchedule } from "../operator/one-schedule.ts";
import { countDays, readTimeline } from "../operator/timeline.ts";
import { getWorkspace, listWorkspaces } from "../operator/workspaces.ts";
import type { DeadLetters } from "../queue/dead-letters.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import { readClock } from "../runs/store.ts";
import { actions } from "./enums.ts";
import { toChangeMessage, toRunMessage, toScheduleMessage } from "./responses.ts";

type Names =
  | "getOperator"
  | "getOutcomes"
  | "getForecast"
  | "listWorkspaces"
  | "getWorkspace"
  | "describeSchedule"
  | "getTimeline"
  | "countDays"
  | "listDeadLetters"
  | "redriveDeadLetters"
  | "dropDeadLetters";

export interface Streams {
  queue: RunQueue;
  deadLetters: DeadLetters;
}

/**
 * The RPCs of OperatorService that the console's charts and pages are drawn from, and those of the dead letters. Where no
 * kind streams there are no `streams`, and so no dead letters.
 */
export function consoleRpcs(
  within: (call: Call<Machine>) => OperatorContext,
  streams: Streams | undefined,
): Pick<Rpcs<typeof OperatorService>, Names> {
  const access = "operator-read";
  return {
    getOperator: {
      access,
      handle: async (_, { caller, transaction }) => ({
        subject: caller.subject,
        readOnly: !caller.scopes.includes(machineScopes.operator),
        time: toTimestamp(new Date(await transaction(readClock))),
      }),
    },
    getOutcomes: {
      access,
      handle: async (request, call) => withTimestamps(await readOutcomes(within(call), subjectOf(request))),
    },
    getForecast: {
      access,
      handle: async (request, call) => withTimestamps(await readForecast(within(call), subjectOf(request))),
    },
    listWorkspaces: { access, handle: (request, call) => listWorkspaces(within(call), request) },
    getWorkspace: { access, handle: (request, call) => getWorkspace(within(call), request) },
    describeSchedule: {
      access,
      async handle(request, call) {
        const { schedule, pause, ...described } = await describeSchedule(within(call), request);
        return { ...described, schedule: toScheduleMessage(schedule), pause: pause && toChangeMessage(pause) };
      },
    },
    getTimeline: {
      access,
      async handle(request, call) {
        const range = { startTime: fromTimestamp(request.startTime), endTime: fromTimestamp(request.endTime) };
        const { comingTimes, runs, changes, pause, ...timeline } = await readTimeline(within(call), {
          ...request,
          ...range,
        });
        return {
          ...timeline,
          comingTimes: comingTimes.flatMap((time) => toTimestamp(time) ?? []),
          runs: runs.map(toRunMessage),
          changes: changes.map(toChangeMessage),
          pause: pause && toChangeMessage(pause),
        };
      },
    },
    countDays: {
      access,
      async handle(request, call) {
        const days = await countDays(within(call), { ...request, midnights: request.midnights.map(fromTimestamp) });
        return { days: days.map((day) => ({ ...day, changes: day.changes.map((action) => actions[action]) })) };
      },
    },
    listDeadLetters: {
      access,
      async handle(request) {
        if (streams === undefined) return {};
        const page = await listDeadLetters(streams.deadLetters, request);
        return {
          ...page,
          lastSequence: BigInt(page.lastSequence),
          deadLetters: page.deadLetters.map((letter) => ({
            ...letter,
            sequence: BigInt(letter.sequence),
            time: toTimestamp(letter.time),
          })),
        };
      },
    },
    redriveDeadLetters: {
      access: "operator",
      changes: true,
      async handle(request, call) {
        if (streams === undefined) return {};
        return actOnDeadLetters(
          within(call),
          streams.deadLetters,
          toLetterRequest("redrive", request, call),
          (sequence) => streams.deadLetters.redrive(sequence, streams.queue),
        );
      },
    },
    dropDeadLetters: {
      access: "operator",
      changes: true,
      async handle(request, call) {
        if (streams === undefined) return {};
        return actOnDeadLetters(within(call), streams.deadLetters, toLetterRequest("drop", request, call), (sequence) =>
          streams.deadLetters.drop(sequence),
        );
      },
    },
  };
}

function subjectOf(request: { kind: string; workspaceId: string }): { kind?: string; workspaceId?: string } {
  return { kind: request.kind || undefined, workspaceId: request.workspaceId || undefined };
}

type Stamped<HalfHour> = Omit<HalfHour, "startTime"> & { startTime: ReturnType<typeof toTimestamp> };

function withTimestamps<Figures extends { halfHours: { startTime: Date }[] }>(
  figures: Figures,
): Omit<Figures, "halfHours"> & { halfHours: Stamped<Figures["halfHours"][number]>[] } {
  const halfHours = figures.halfHours.map((each: Figures["halfHours"][number]) => ({
    ...each,
    startTime: toTimestamp(each.startTime),
  }));
  return { ...figures, halfHours };
}

function toLetterRequest(
  action: LetterRequest["action"],
  { choice, note, actionId }: { choice?: DeadLetterChoice; note: string; actionId: string },
  { caller }: Call<Machine>,
): LetterRequest {
  const [sequences, throughSequence] = [choice?.sequences.map(Number) ?? [], Number(choice?.throughSequence ?? 0)];
  return { action, sequences, throughSequence, note, actionId, actor: caller.subject };
}
