import type { Burst } from "./harness/burst.ts";
import { median, percentile, spread } from "./harness/statistics.ts";
import type { Results } from "./measurements.ts";

export const burstLabels = {
  batch: "Tenure, batchHandler",
  commit: "Tenure, run.commit",
  step: "Tenure, run.step",
  "bullmq-row": "BullMQ on Redis, one row",
  "batch-stream": "Tenure through NATS, batchHandler",
  "commit-stream": "Tenure through NATS, run.commit",
  "commit-twenty": "Tenure, run.commit, twenty workers",
  "dbos-row": "DBOS, one row",
  "graphile-worker-row": "graphile-worker, one row",
  "pg-boss-row": "pg-boss, one row",
  "batch-distant": "Tenure, batchHandler, 1 ms away",
  "commit-distant": "Tenure, run.commit, 1 ms away",
  "bullmq-distant": "BullMQ, one row, 1 ms away",
  floor: "Bare pipeline (the floor), no-op",
  tenure: "Tenure, no-op",
  tuned: "Tenure, no-op, concurrency 1,000",
  stream: "Tenure through NATS, no-op",
  twenty: "Tenure, no-op, twenty workers",
  bullmq: "BullMQ on Redis, no-op",
  "graphile-worker": "graphile-worker, no-op",
  "pg-boss": "pg-boss, no-op",
  million: "Tenure, no-op, ten times as many",
  history: "Tenure, no-op, on a long history",
} as const;

type BurstName = keyof typeof burstLabels;

const neighbourLabels = {
  lockedTable: "A commit's wait beside commits that wait for a locked table",
  slowHandlers: "A run's wait behind a backlog of 10 s handlers",
  killedWorker: "A quick run's wait after its lease ran out, beside a long run",
  costlyRules: "A run's wait beside batches of costly rules",
  hugeRequests: "A call's wait beside huge requests",
  blockedCalls: "A call's wait beside calls that wait for a row",
} as const;

interface Check {
  what: string;
  values: number[];
  unit: string;
  digits: number;
  atLeast?: number;
  atMost?: number;
}

/** Markdown tables. A figure is the median of the rounds, with the least and the greatest. */
export function report(results: Results): string {
  const bursts = (Object.keys(burstLabels) as BurstName[]).filter((name) => results[name].length > 0);
  return [
    table(
      ["System", "Runs/s", "CPU seconds", "Of which"],
      bursts.map((name) => [burstLabels[name], ...burstCells(results[name])]),
    ),
    table(
      ["Measure", "Result", "Target", ""],
      checksOf(results)
        .filter(({ values }) => values.length > 0)
        .map(checkCells),
    ),
  ].join("\n\n");
}

function checksOf(results: Results): Check[] {
  const { tenure, million, history, fairness, "rate-limit": limited } = results;
  // Each round's figures are compared with that round's, since they ran minutes apart.
  const ratios = (ones: Burst[], others: Burst[], of: (burst: Burst) => number, scale = 1): number[] =>
    ones.flatMap((one, round) => (others[round] ? [(scale * of(one)) / of(others[round])] : []));
  const rate = (burst: Burst): number => burst.runsPerSecond;
  const cpu = (burst: Burst): number => burst.cpuSeconds;
  const p99 = (rounds: number[][]): number[] => (rounds.length === 0 ? [] : [percentile(rounds.flat(), 0.99)]);
  const times = { unit: " times", digits: 2 };
  const ms = { unit: " ms", digits: 0 };
  const against = (one: BurstName, other: BurstName, atLeast?: number): Check => {
    const what = `${burstLabels[one]}, against ${burstLabels[other]}`;
    return { what, values: ratios(results[one], results[other], rate), ...times, atLeast };
  };
  const fairnessChecks = (how: string, rounds: Results["fairness-stream"]): Check[] => [
    { what: `A wait beside a busy workspace, ${how}`, values: rounds.map(({ busy }) => busy), ...ms, atMost: 2000 },
    { what: `A wait behind 10 s handlers, ${how}`, values: rounds.map(({ slow }) => slow), ...ms, atMost: 2000 },
  ];
  return [
    against("commit", "bullmq-row", 1.2),
    against("batch", "bullmq-row", 4.5),
    against("commit", "dbos-row"),
    {
      what: "Processor time of run.step, against run.commit",
      values: ratios(results.step, results.commit, cpu),
      ...times,
      atMost: 1.3,
    },
    against("step", "dbos-row"),
    against("commit-stream", "bullmq-row", 1),
    against("batch-stream", "bullmq-row", 4),
    against("commit-twenty", "commit"),
    against("commit-distant", "bullmq-distant"),
    against("batch-distant", "bullmq-distant", 2.5),
    against("tenure", "bullmq", 1.8),
    against("stream", "bullmq", 1.5),
    against("twenty", "tenure"),
    against("tuned", "bullmq", 2),
    against("tenure", "pg-boss", 8),
    { what: "One schedule catching up", values: results["catch-up"], unit: " a second", digits: 0, atLeast: 150 },
    { what: "Time per run of a backfill of 2,000, against 50", values: results.backfill, ...times, atMost: 1.5 },
    { what: "Worst lateness beside an open snapshot", values: results.snapshot, ...ms, atMost: 1000 },
    {
      what: "Rate under a limit of 20 a second",
      values: limited.map((each) => each.perSecond),
      unit: " a second",
      digits: 1,
      atLeast: 18,
    },
    {
      what: "Most starts in a second under it",
      values: limited.map((each) => each.mostInWindow),
      unit: "",
      digits: 0,
      atMost: 21,
    },
    ...Object.entries(neighbourLabels).map(([name, what]) => {
      return { what, values: results.neighbours.map((each) => each[name as keyof typeof each]), ...ms, atMost: 2000 };
    }),
    { what: "CPU per run, ten times as many due", values: ratios(million, tenure, cpu, 0.1), ...times, atMost: 1.35 },
    { what: "CPU per run, on a long history", values: ratios(history, tenure, cpu), ...times, atMost: 1.35 },
    {
      what: "Largest process in those two",
      values: [...million, ...history]
        .map((each) => each.peakMegabytes)
        .sort((a, b) => b - a)
        .slice(0, 1),
      unit: " MB",
      digits: 0,
      atMost: 350,
    },
    {
      what: "A quiet workspace's wait beside a busy one",
      values: fairness.map((each) => each.waitMs),
      ...ms,
      atMost: 2000,
    },
    ...fairnessChecks("through NATS", results["fairness-stream"]),
    ...fairnessChecks("with twenty workers", results["fairness-twenty"]),
    {
      what: "Handlers that the busy one keeps busy",
      values: fairness.map((each) => each.busyShare * 100),
      unit: "%",
      digits: 1,
      atLeast: 90,
    },
    {
      what: "Worst lateness beside a kind with no consumer",
      values: results.stalled.map((each) => Math.max(...each)),
      ...ms,
      atMost: 1000,
    },
    {
      what: "CPU of all processes, nothing due",
      values: results.idle.map((each) => each.cpuShare * 100),
      unit: "% of a core",
      digits: 2,
      atMost: 1,
    },
    {
      what: "The same with twenty workers",
      values: results["idle-twenty"].map((each) => each.cpuShare * 100),
      unit: "% of a core",
      digits: 2,
    },
    { what: "From launch to ready", values: results.idle.map((each) => each.readyMs), ...ms, atMost: 2000 },
    {
      what: "Lateness when idle, p99 of all rounds",
      values: p99(results.idle.map((each) => each.lateness)),
      ...ms,
      atMost: 50,
    },
    {
      what: "A default for every workspace",
      values: results.defaults.map((each) => each.coverSeconds),
      unit: "s",
      digits: 1,
      atMost: 15,
    },
    {
      what: "A change of that default",
      values: results.defaults.map((each) => each.changeSeconds),
      unit: "s",
      digits: 1,
      atMost: 15,
    },
    {
      what: "Lateness of other runs meanwhile, p99 of all rounds",
      values: p99(results.defaults.map((each) => each.lateness)),
      ...ms,
      atMost: 1000,
    },
    {
      what: "CPU with that default, nothing due",
      values: results["defaults-idle"].map((each) => each.cpuShare * 100),
      unit: "% of a core",
      digits: 2,
      atMost: 1,
    },
    { what: "First page of history", values: history.map((each) => each.firstPageMs), ...ms, digits: 1, atMost: 10 },
    { what: "Deepest page of history", values: history.map((each) => each.lastPageMs), ...ms, digits: 1, atMost: 10 },
    {
      what: "Slowest list or search of OperatorService",
      values: results.operator.map((each) => Math.max(...Object.values(each))),
      ...ms,
      atMost: 300,
    },
    {
      what: "Slowest screen of the console",
      values: results.console.map((each) => Math.max(...Object.values(each))),
      ...ms,
      atMost: 1000,
    },
    {
      what: "BatchCreateSchedules",
      values: million.map((each) => each.savedPerSecond),
      unit: " a second",
      digits: 0,
      atLeast: 20_000,
    },
  ];
}

function burstCells(rounds: Burst[]): string[] {
  const parts = Object.keys(rounds[0]?.cpuByProcess ?? {}).map(
    (name) => `${name} ${median(rounds.map(({ cpuByProcess }) => cpuByProcess[name] ?? 0)).toFixed(1)}`,
  );
  return [
    spread(rounds.map((each) => each.runsPerSecond)),
    spread(
      rounds.map((each) => each.cpuSeconds),
      1,
    ),
    parts.join(", "),
  ];
}

function checkCells({ what, values, unit, digits, atLeast, atMost }: Check): string[] {
  const met = median(values) >= (atLeast ?? -Infinity) && median(values) <= (atMost ?? Infinity);
  const target = `${atLeast === undefined ? "at most" : "at least"} ${(atLeast ?? atMost)?.toLocaleString("en-US")}`;
  const result = spread(values, digits).replace(/ \(|$/, `${unit}$&`);
  return (atLeast ?? atMost) === undefined
    ? [what, result, "", ""]
    : [what, result, target, met ? "met" : "**missed**"];
}

function table(header: string[], rows: string[][]): string {
  return [header, header.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}
