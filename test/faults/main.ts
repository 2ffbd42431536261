import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import { integerOption } from "../../cli/options.ts";
import { stopSignal } from "../../cli/until-signal.ts";
import { mutations } from "./mutations.ts";
import { eachFaultOnce, planOnly, planRound } from "./plan.ts";
import { report } from "./report.ts";
import { runRound } from "./round.ts";

const { seed, faults, schedules, workers, nats, without } = new Command("npm run test:faults --")
  .description("Breaks a running Tenure in a seeded sequence of ways, then checks every occurrence.")
  .option("--seed <n>", "decides the faults, their order and their victims", integerOption(0, 2 ** 32), 1)
  .option("--faults <n>", "how many; the least, and the default, is each one once", integerOption(1, 2000))
  .option(
    "--schedules <n>",
    "how many of the two plain kinds, beside those of the other kinds",
    integerOption(10, 2000),
    200,
  )
  .option("--workers <n>", "how many worker processes", integerOption(2, 20), 2)
  .option("--no-nats", "make every kind direct, and start no NATS")
  .addOption(
    new Option("--without <safeguard>", "take it out, and cause the one fault it is for: the round must fail").choices(
      Object.keys(mutations),
    ),
  )
  .parse()
  .opts<{ seed: number; faults?: number; schedules: number; workers: number; nats: boolean; without?: string }>();

const mutation = without === undefined ? undefined : mutations[without];
const directory = await mkdtemp(join(tmpdir(), "tenure-faults-"));
const say = (line: string) => console.log(`${process.uptime().toFixed(0).padStart(5)} s  ${line}`);
say(`Seed ${seed}, ${schedules} plain schedules, ${workers} workers, logs in ${directory}`);

const round = await runRound({
  directory,
  waves: mutation ? planOnly(mutation.fault, nats) : planRound(seed, faults ?? eachFaultOnce(nats), nats),
  schedules,
  workers,
  mutate: mutation?.apply,
  signal: stopSignal(),
  say,
});
console.log(`\n${report(round)}\n`);
const passed = round.violations.length === 0;
if (passed || mutation) await rm(directory, { recursive: true, force: true, maxRetries: 5 });
say(passed ? "PASSED" : mutation ? `FAILED without ${without}` : `FAILED; the logs and data are kept in ${directory}`);
process.exitCode = passed ? 0 : 1;
