// Every setting is the default, but for those that are named here.

import { setTimeout as sleep } from "node:timers/promises";
import { defineConfig, type KindOptions, type Run, sql, type Transaction } from "tenure";
import { createTally, tell } from "../harness/tally.ts";

const defaultConcurrency = 16;

const tally = createTally(Number(process.env.BENCH_COUNT ?? 0));
let runs = 0;
let telling: NodeJS.Timeout | undefined;

/** No one of several workers sees every run, so the harness adds up what each says. */
function tellProgress(): void {
  telling = undefined;
  tell("progress", { runs });
}
void tally.all.then(tellProgress);

const lateness: number[] = [];
const starts: number[] = [];
const slow: [start: number, end: number][] = [];
process.on("exit", () => {
  const [first, last] = [slow[0]?.[0] ?? 0, slow.at(-1)?.[0] ?? 0];
  const busyMs = slow.reduce((total, [start, end]) => total + Math.min(end, last) - Math.min(start, last), 0);
  // A line that is written at exit has to fit the pipe, so only the worst thousand go.
  lateness.sort((one, other) => other - one).splice(1000);
  tell("timings", { lateness, starts, busyShare: busyMs / ((last - first) * defaultConcurrency) });
});

function probe(run: Run): void {
  lateness.push(Date.now() - run.occurrenceTime.getTime());
}

function count(run: Pick<Run, "scheduleId">): void {
  tally.record(Number(run.scheduleId));
  runs++;
  telling ??= setTimeout(tellProgress, 25);
}

function insertRow(tx: Transaction, run: Run): Promise<unknown> {
  return tx.query(sql.unsafe`insert into effects values (${run.id}, ${run.workspaceId})`);
}

function writeRow(run: Run): Promise<unknown> {
  return run.commit((tx) => insertRow(tx, run));
}

function noteStart(): void {
  if (starts.push(performance.now()) === Number(process.env.BENCH_COUNT)) tell("started all");
}

const kinds: Record<string, KindOptions> = {
  "no-op": { handler: count },
  "no-op-tuned": { concurrency: 1000, handler: count },
  commit: { handler: (run) => writeRow(run).then(() => count(run)) },
  step: { handler: (run) => run.step("write", (tx) => insertRow(tx, run)).then(() => count(run)) },
  batch: {
    async batchHandler(runs, tx) {
      const rows = runs.map((run) => [run.id, run.workspaceId]);
      await tx.query(sql.unsafe`insert into effects select * from ${sql.unnest(rows, ["text", "text"])}`);
      for (const run of runs) count(run);
    },
  },
  slow: {
    async handler(run) {
      if (run.scheduleId === "quiet") return probe(run);
      const start = performance.now();
      await sleep(Number(run.payload.ms ?? 50), undefined, { signal: run.signal });
      slow.push([start, performance.now()]);
    },
  },
  locked: { handler: (run) => run.commit((tx) => tx.query(sql.unsafe`insert into locked values (${run.id})`)) },
  // It is late by the time that it has committed.
  "probe-commit": { handler: (run) => writeRow(run).then(() => probe(run)) },
  interrupted: { handler: (run) => (run.attempt === 1 ? sleep(60_000) : undefined) },
  probe: { minIntervalSeconds: 1, handler: probe },
  serial: { handler: noteStart },
  limited: { rateLimit: { runs: 20, seconds: 1 }, handler: noteStart },
};

const streamed = Object.entries({ ...kinds, unconsumed: {} }).map(
  ([name, kind]) => [name, { ...kind, delivery: "stream" }] as const,
);

export default defineConfig({
  sharedTables: ["public.effects"],
  kinds: process.env.TENURE_NATS_URL ? Object.fromEntries(streamed) : kinds,
});
