import { measureFloor, measurePeer } from "./peers/measure.ts";
import { type Layout, throughStream, twentyWorkers } from "./tenure/deployment.ts";
import { besideBlockedCalls, besideCostlyRules, besideHugeRequests } from "./workloads/calls.ts";
import { consoleScreens } from "./workloads/console.ts";
import { changedDefault, idleWithDefault } from "./workloads/defaults.ts";
import { firstBurst } from "./workloads/first-burst.ts";
import { idle, longHistory, manySchedules } from "./workloads/large.ts";
import { operatorReads } from "./workloads/operator.ts";
import { backfillCost, catchUp, underRateLimit } from "./workloads/serial.ts";
import {
  afterKilledWorker,
  behindBusyWorkspace,
  behindSlowHandlers,
  besideLockedTable,
  besideOpenSnapshot,
  besideStalledKind,
} from "./workloads/waiting.ts";

/** In the order of a round. `count` is the size of the burst that does nothing; one that writes rows is half of that. */
export const measurements = {
  commit: (count: number) => firstBurst(count / 2, "commit"),
  step: (count: number) => firstBurst(count / 2, "step"),
  batch: (count: number) => firstBurst(count / 2, "batch"),
  "bullmq-row": (count: number) => measurePeer("bullmq", count / 2, "row"),
  "commit-stream": (count: number) => firstBurst(count / 2, "commit", throughStream),
  "batch-stream": (count: number) => firstBurst(count / 2, "batch", throughStream),
  "commit-twenty": (count: number) => firstBurst(count / 2, "commit", twentyWorkers),
  "dbos-row": (count: number) => measurePeer("dbos", count / 2, "row"),
  "graphile-worker-row": (count: number) => measurePeer("graphile-worker", count / 2, "row"),
  "pg-boss-row": (count: number) => measurePeer("pg-boss", count / 2, "row"),
  "commit-distant": (count: number) => firstBurst(count / 2, "commit", { isDistant: true }),
  "batch-distant": (count: number) => firstBurst(count / 2, "batch", { isDistant: true }),
  "bullmq-distant": (count: number) => measurePeer("bullmq", count / 2, "row", true),
  tenure: (count: number) => firstBurst(count, "no-op"),
  tuned: (count: number) => firstBurst(count, "no-op-tuned"),
  bullmq: (count: number) => measurePeer("bullmq", count),
  stream: (count: number) => firstBurst(count, "no-op", throughStream),
  twenty: (count: number) => firstBurst(count, "no-op", twentyWorkers),
  floor: (count: number) => measureFloor(count),
  "graphile-worker": (count: number) => measurePeer("graphile-worker", count),
  "pg-boss": (count: number) => measurePeer("pg-boss", count),
  million: (count: number) => manySchedules(count * 10),
  history: (count: number) => longHistory(count),
  operator: (count: number) => operatorReads(count * 10),
  console: (count: number) => consoleScreens(count * 10),
  "catch-up": (count: number) => catchUp(Math.ceil(count * 0.1008)),
  defaults: (count: number) => changedDefault(count),
  "defaults-idle": (count: number) => idleWithDefault(count),
  backfill: () => backfillCost(),
  snapshot: (count: number) => besideOpenSnapshot(Math.ceil(count * 0.006)),
  "rate-limit": () => underRateLimit(),
  fairness: (count: number) => behindBusyWorkspace(count),
  "fairness-stream": (count: number) => fairnessIn(count, throughStream),
  "fairness-twenty": (count: number) => fairnessIn(count, twentyWorkers),
  stalled: (count: number) => besideStalledKind(count, Math.min(10, Math.ceil(count / 1000))),
  neighbours: async () => ({
    lockedTable: await besideLockedTable(),
    slowHandlers: await behindSlowHandlers(),
    killedWorker: await afterKilledWorker(),
    costlyRules: await besideCostlyRules(),
    hugeRequests: await besideHugeRequests(),
    blockedCalls: await besideBlockedCalls(),
  }),
  idle: (count: number) => idle(count * 10),
  "idle-twenty": (count: number) => idle(count * 10, twentyWorkers),
};

/** A quiet workspace's wait behind a busy one, and behind slow handlers. */
async function fairnessIn(count: number, layout: Layout): Promise<{ busy: number; slow: number }> {
  return { busy: (await behindBusyWorkspace(count, layout)).waitMs, slow: await behindSlowHandlers(layout) };
}

export type Name = keyof typeof measurements;

/** One for each round. */
export type Results = { [Each in Name]: Awaited<ReturnType<(typeof measurements)[Each]>>[] };
