import { measureFloor, measurePeer } from "./peers/measure.ts";
import { besideBlockedCalls, besideCostlyRules, besideHugeRequests } from "./workloads/calls.ts";
import { consoleScreens } from "./workloads/console.ts";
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
  batch: (count: number) => firstBurst(count / 2, "batch"),
  "bullmq-row": (count: number) => measurePeer("bullmq", count / 2, "row"),
  "graphile-worker-row": (count: number) => measurePeer("graphile-worker", count / 2, "row"),
  "pg-boss-row": (count: number) => measurePeer("pg-boss", count / 2, "row"),
  "commit-distant": (count: number) => firstBurst(count / 2, "commit", true),
  "batch-distant": (count: number) => firstBurst(count / 2, "batch", true),
  "bullmq-distant": (count: number) => measurePeer("bullmq", count / 2, "row", true),
  tenure: (count: number) => firstBurst(count, "no-op"),
  tuned: (count: number) => firstBurst(count, "no-op-tuned"),
  bullmq: (count: number) => measurePeer("bullmq", count),
  floor: (count: number) => measureFloor(count),
  "graphile-worker": (count: number) => measurePeer("graphile-worker", count),
  "pg-boss": (count: number) => measurePeer("pg-boss", count),
  million: (count: number) => manySchedules(count * 10),
  history: (count: number) => longHistory(count),
  operator: (count: number) => operatorReads(count * 10),
  console: (count: number) => consoleScreens(count * 10),
  "catch-up": (count: number) => catchUp(Math.ceil(count * 0.1008)),
  backfill: () => backfillCost(),
  snapshot: (count: number) => besideOpenSnapshot(Math.ceil(count * 0.006)),
  "rate-limit": () => underRateLimit(),
  fairness: (count: number) => behindBusyWorkspace(count),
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
};

export type Name = keyof typeof measurements;

/** One for each round. */
export type Results = { [Each in Name]: Awaited<ReturnType<(typeof measurements)[Each]>>[] };
