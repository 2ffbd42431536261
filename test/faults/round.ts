import { messageOf } from "../../libs/shared/errors.ts";
import { check, type Findings, gatherEvidence } from "./checker.ts";
import { endLastingFaults, type FaultName, faults } from "./faults.ts";
import { listSchedules } from "./fixtures/workload.ts";
import { catchUp, timeUntilAllFlows, timeUntilWorkFlows } from "./flow.ts";
import { checkLimits, findLeaks, gatherLimitEvidence, type LimitFindings } from "./limits-checker.ts";
import type { Step, Wave } from "./plan.ts";
import { Rig } from "./rig.ts";
import { startsFileIn } from "./service.ts";
import { checkStages } from "./stages-checker.ts";
import { Stopwatch } from "./stopwatch.ts";

const restMs = 15_000;

export interface RoundOptions {
  directory: string;
  waves: readonly Wave[];
  schedules: number;
  /** Default 2. */
  workers?: number;
  /** An empty database to use, instead of a server of the round's own. */
  databaseUrl?: string;
  mutate?: (pool: Rig["pool"]) => Promise<unknown>;
  signal: AbortSignal;
  say(line: string): void;
}

export interface Round extends Findings, LimitFindings {
  /** For each time that a fault struck, the milliseconds until work flowed again. */
  struck: { fault: FaultName; ms: number }[];
  /** For each wave, the milliseconds until every schedule and every process was working again. */
  waveTimes: number[];
  repeatedRuns: number;
  deadLetters: number;
}

export async function runRound(options: RoundOptions): Promise<Round> {
  const { directory, waves, workers = 2, say } = options;
  const schedules = listSchedules(options.schedules).length;
  const problems: string[] = [];
  const failed = new AbortController();
  const fail = (problem: string): void => {
    if (!failed.signal.aborted) problems.push(problem);
    failed.abort();
  };
  const rig = new Rig(directory, workers, new Stopwatch(AbortSignal.any([options.signal, failed.signal])), fail);
  const struck: Round["struck"] = [];
  const waveTimes: number[] = [];
  let deadLetters = 0;
  let leaks: string[] = [];
  const gatherLimits = () => gatherLimitEvidence(rig.pool, startsFileIn(directory));

  async function strike(steps: readonly Step[]): Promise<void> {
    for (const { fault, pauseMs, chance } of steps) {
      await rig.stopwatch.sleep(pauseMs);
      const ms = Math.max((await faults[fault](rig, chance)) ?? 0, await timeUntilWorkFlows(rig));
      struck.push({ fault, ms });
      say(`  ${fault}: work flowed after ${(ms / 1000).toFixed(1)} s`);
    }
  }

  async function runWave(wave: Wave, number: number): Promise<void> {
    say(`Wave ${number} of ${waves.length}, NATS nodes: ${wave.nodes}`);
    if (wave.nodes !== rig.brokers.urls.length) await rig.deploy(wave.nodes);
    await timeUntilAllFlows(rig, schedules);
    // Every track must have stopped before the servers are, or one could start a process afterwards.
    await Promise.all(wave.tracks.map((steps) => strike(steps).catch((error) => fail(messageOf(error)))));
    await strike(wave.last ? [wave.last] : []);
    const ms = await timeUntilAllFlows(rig, schedules);
    waveTimes.push(ms);
    say(`  every schedule and process was working after ${(ms / 1000).toFixed(1)} s`);
    await endLastingFaults(rig);
  }

  try {
    await rig.prepareDatabase(options.databaseUrl);
    await options.mutate?.(rig.pool);
    await rig.deploy(waves[0]?.nodes ?? 0);
    await rig.createSchedules(options.schedules);
    let endTime = new Date();
    try {
      for (const [index, wave] of waves.entries()) {
        await runWave(wave, index + 1).finally(() => (endTime = new Date()));
        // Runs that are on time take another path than those in a backlog, so a wave should meet some.
        await catchUp(rig, endTime, index < waves.length - 1 ? restMs : Infinity);
        deadLetters = Math.max(deadLetters, await countDeadLetters(rig));
      }
      // Schedules go on firing, so the lines are empty only between their occurrences.
      await rig.stopwatch.time("the limits to be free", async () => {
        leaks = findLeaks(await gatherLimits(), endTime.getTime());
        return leaks.length === 0;
      });
      await rig.drain();
    } catch (error) {
      fail(messageOf(error));
    }
    options.signal.throwIfAborted();
    await rig.killServices();

    const findings = check(await gatherEvidence(rig.pool), endTime.getTime());
    const limits = checkLimits(await gatherLimits());
    const repeated = await rig.pool.query("select count(*)::int from tenure.runs where attempts > 1");
    const violations = [
      ...problems,
      ...(deadLetters > 0 ? [`${deadLetters} messages went to dead letters`] : []),
      ...findings.violations,
      ...limits.violations,
      ...(await checkStages(rig.pool)),
      ...leaks,
    ];
    const repeatedRuns = repeated.rows[0].count;
    return { ...findings, ...limits, violations, struck, waveTimes, repeatedRuns, deadLetters };
  } finally {
    await rig.close();
  }
}

async function countDeadLetters({ stopwatch, brokers }: Rig): Promise<number> {
  if (brokers.urls.length === 0) return 0;
  const streams = await stopwatch.until("the list of streams", () =>
    brokers.manage((manager) => manager.streams.list().next()),
  );
  return streams.find(({ config }) => config.name === "TENURE_DEAD")?.state.messages ?? 0;
}
