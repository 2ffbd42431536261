import { randomUUID } from "node:crypto";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import {
  AttemptOutcome,
  type FinishRunsRequest_Item,
  RunAction,
  type RunGrantSchema,
  RunService,
} from "../../../libs/shared/gen/tenure/scheduler/v1/run_service_pb.ts";
import { defineService, type Service } from "../../../libs/shared/rpc/service.ts";
import { toTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import { kindOrDefault } from "../kinds/kind.ts";
import { isUuid } from "../queue/envelope.ts";
import { deferral, type Ending, fault, interruption, refusal, success } from "../runs/ending.ts";
import { type Finish, finishRuns } from "../runs/finish.ts";
import { extendRuns, keyOf, type Lease } from "../runs/leases.ts";
import { type Grant, startRuns } from "../runs/start.ts";
import type { RunStore } from "../runs/store.ts";
import { isOccurrence, toDate } from "../schedules/run-record.ts";
import { triggers } from "./enums.ts";

const maxItems = 1000;

/** The worker's own starts, renewals and finishes, for a consumer that has no database access. */
export function runService(store: RunStore): Service {
  return defineService(RunService, {
    startRuns: {
      access: "consumer",
      async handle({ runs }, { caller }) {
        const kinds = [...store.kinds.values()].filter(({ name }) => caller.kinds?.includes(name) ?? true);
        const requests = limited(runs).map(({ runId, workspaceId, leaseToken, holdSuspect }, index) => {
          if (workspaceId === "")
            throw invalidArgument(`runs[${index}].workspace_id`, "is required; take it from the envelope");
          const lease = leaseToken.toLowerCase() || randomUUID();
          if (!isUuid(lease)) throw invalidArgument(`runs[${index}].lease_token`, "must be a UUID, or empty");
          return { runId: runId.toLowerCase(), workspaceId, lease, holdSuspect };
        });
        const results = await forKnown(
          requests,
          ({ runId }) => isUuid(runId),
          (known) => startRuns(store, kinds, known),
        );
        return {
          results: runs.map(({ runId }, index) => {
            const result = results[index] ?? "none";
            if (typeof result === "string") {
              return {
                runId,
                action: result === "none" ? RunAction.ACKNOWLEDGE : RunAction.WAIT,
                suspect: result === "suspect",
              };
            }
            return { runId, action: RunAction.RUN, suspect: result.suspect, grant: toGrantMessage(store, result) };
          }),
        };
      },
    },
    extendRuns: {
      access: "consumer",
      async handle({ runs }, { caller }) {
        const results = await forKnown(limited(runs).map(toLease), isLease, (known) =>
          extendRuns(store, known, caller.kinds),
        );
        return {
          results: runs.map(({ runId }, index) => {
            const result = results[index];
            if (typeof result === "number")
              return { runId, action: RunAction.RUN, leaseExpireTime: timestampFromMs(result) };
            return { runId, action: result === "busy" ? RunAction.WAIT : RunAction.ACKNOWLEDGE };
          }),
        };
      },
    },
    finishRuns: {
      access: "consumer",
      async handle({ runs }, { caller }) {
        const finishes = limited(runs).map((item, index) => ({
          ...toLease(item),
          ending: toEnding(item, `runs[${index}]`),
        }));
        // An attempt ends once, so of the items that name it the first decides.
        const firsts = new Map(finishes.toReversed().map((finish) => [keyOf(finish), finish]));
        const isFirst = (finish: Finish): boolean => firsts.get(keyOf(finish)) === finish;
        const results = await forKnown(
          finishes,
          (finish) => isLease(finish) && isFirst(finish),
          (known) => finishRuns(store, known, caller.kinds),
        );
        const busy = new Set(finishes.filter((_, index) => results[index] === "busy").map(keyOf));
        return {
          results: runs.map((item, index) => ({
            runId: item.runId,
            action: busy.has(keyOf(toLease(item))) ? RunAction.WAIT : RunAction.ACKNOWLEDGE,
            recorded: results[index] === "recorded",
          })),
        };
      },
    },
  });
}

function limited<Item>(items: Item[]): Item[] {
  if (items.length > maxItems)
    throw invalidArgument("runs", `has ${items.length} items; send at most ${maxItems} in one call`);
  return items;
}

/** An id that is no UUID names no run. It came from a message that anyone may have written, so it fails only itself. */
async function forKnown<Item, Result>(
  items: Item[],
  isKnown: (item: Item) => boolean,
  run: (known: Item[]) => Promise<Result[]>,
): Promise<(Result | undefined)[]> {
  const results = (await run(items.filter(isKnown))).values();
  return items.map((item) => (isKnown(item) ? results.next().value : undefined));
}

function toLease({ runId, leaseToken }: { runId: string; leaseToken: string }): Lease {
  return { id: runId.toLowerCase(), lease: leaseToken.toLowerCase() };
}

function isLease({ id, lease }: Lease): boolean {
  return isUuid(id) && isUuid(lease);
}

function toEnding({ outcome, code, message, retryAfterSeconds }: FinishRunsRequest_Item, field: string): Ending {
  if (outcome === AttemptOutcome.SUCCEEDED) return success;
  if (outcome === AttemptOutcome.FAULT) return fault(message);
  if (outcome === AttemptOutcome.INTERRUPTED) return interruption(message);
  if (outcome === AttemptOutcome.RETRY_LATER) return deferral(retryAfterSeconds);
  if (outcome !== AttemptOutcome.REFUSED) throw invalidArgument(`${field}.outcome`, "is required");
  if (code === "") throw invalidArgument(`${field}.code`, "is required for a refusal");
  return refusal(code, message);
}

function toGrantMessage({ kinds }: RunStore, grant: Grant): MessageInitShape<typeof RunGrantSchema> {
  const { leaseSeconds, timeoutSeconds } = kindOrDefault(kinds, grant.kind);
  return {
    ...grant,
    runId: grant.id,
    occurrenceTime: timestampFromMs(grant.occurrenceTime),
    previousTime: toTimestamp(toDate(grant.previousTime)),
    nextTime: toTimestamp(toDate(grant.nextTime)),
    dueInSuspension: grant.dueInSuspension,
    trigger: triggers[grant.trigger],
    isOccurrence: isOccurrence(grant.id),
    leaseToken: grant.lease,
    leaseExpireTime: timestampFromMs(grant.leaseEndTime),
    leaseSeconds,
    timeoutSeconds,
    startDelaySeconds: Math.max((grant.startTime?.earliest ?? 0) - performance.now(), 0) / 1000,
  };
}
