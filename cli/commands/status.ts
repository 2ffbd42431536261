import { existsSync } from "node:fs";
import type { Command } from "commander";
import { messageOf } from "../../libs/shared/errors.ts";
import { readSettings } from "../../libs/shared/settings.ts";
import { createSchedulerClient, HealthStatusSchema } from "../../sdk/client.ts";
import type { Config } from "../../sdk/config.ts";
import { calendarWarnings, needsNats, openDeadLetters } from "../../sdk/for-cli.ts";
import { configPath, loadConfig } from "../../sdk/load-config.ts";
import { type KindHealth, openOperator, readHealth } from "../../sdk/operator.ts";
import { printHealth, stateOf } from "../operator/kinds.ts";
import { withExamples } from "../options.ts";
import { printFields, printJson } from "../output.ts";
import { explainFailure } from "../report-failure.ts";
import { schedulerUrlSettings } from "../schedules/connect.ts";
import { wordOf } from "../schedules/print.ts";

interface SchedulerStatus {
  url: string;
  status: string;
  version: string;
  commit: string;
  zoneData: string;
  dependencies: Record<string, string>;
}

export function addStatusCommand(program: Command): void {
  withExamples(
    program
      .command("status")
      .description("how the scheduler and each kind are doing; exits 1 if anything is down or needs attention")
      .option("--json", "print JSON"),
    "tenure status",
    "tenure status --json | jq .kinds",
  ).action(status);
}

async function status({ json }: { json?: boolean }): Promise<void> {
  const { env } = process;
  const errors: string[] = [];
  const noted = (error: unknown): null => {
    errors.push(explainFailure(error) ?? messageOf(error));
    return null;
  };
  const hasConfig = existsSync(configPath(env));
  const config = hasConfig ? await loadConfig(env).catch(noted) : null;
  const streams = config ? needsNats(config) : Boolean(env.TENURE_NATS_URL);
  // Each part is asked on its own, since this command is most needed when one of them is down.
  const [scheduler, kinds, deadLetters] = await Promise.all([
    askScheduler().catch(noted),
    env.TENURE_DATABASE_URL ? readKinds(config).catch(noted) : null,
    streams && env.TENURE_NATS_URL ? countDeadLetters().catch(noted) : null,
  ]);
  // Only if the database has answered, so that its trouble is told once.
  const calendars = kinds && config && (await calendarWarnings(config, env).catch(noted));
  const isTroubled = kinds?.some(({ problems }) => problems.length > 0);
  if (errors.length > 0 || isTroubled || scheduler?.status !== "serving") process.exitCode = 1;
  const backlog = kinds && kinds.filter(({ waiting, running }) => waiting + running > 0);
  if (json) return printJson({ scheduler, kinds, backlog, deadLetters, calendars, errors });

  const unknown = (setting: string): string => (env[setting] ? "unknown" : `set ${setting} to see`);
  printFields({
    Scheduler: scheduler ? `${scheduler.status} at ${scheduler.url}` : "unreachable",
    Version: scheduler
      ? `${scheduler.version} ${scheduler.commit.slice(0, 12)}, zone data ${scheduler.zoneData}`
      : undefined,
    Database: scheduler?.dependencies.database,
    Broker: scheduler?.dependencies.broker,
    "Dead letters": deadLetters ?? (streams || scheduler?.dependencies.broker ? unknown("TENURE_NATS_URL") : undefined),
    Calendars: hasConfig ? undefined : "set TENURE_CONFIG to see",
    Kinds: kinds === null ? unknown("TENURE_DATABASE_URL") : verdictOn(kinds),
  });
  if (kinds?.length) {
    console.log();
    printHealth(kinds);
  }
  for (const warning of calendars ?? []) console.log(`\nWarning: ${warning}`);
  for (const error of errors) console.error(`tenure: ${error}`);
}

function verdictOn(kinds: readonly KindHealth[]): string {
  const names = (some: readonly KindHealth[]): string => some.map(({ kind }) => kind).join(", ");
  const troubled = kinds.filter(({ problems }) => problems.length > 0);
  if (troubled.length > 0) return `attention: ${names(troubled)}`;
  const failing = kinds.filter((each) => stateOf(each) !== "ok");
  return failing.length > 0 ? `some failures: ${names(failing)}` : "ok";
}

/** With no config, or one that fails to load, it cannot tell which kinds have left the config, and shows the rest. */
async function readKinds(config: Config | null): Promise<KindHealth[]> {
  await using operator = await openOperator(config ?? {}, process.env);
  return await readHealth(operator.db, config ? [...operator.kinds.keys()] : undefined);
}

async function askScheduler(): Promise<SchedulerStatus> {
  const { url } = readSettings({ url: schedulerUrlSettings }, process.env);
  const health = await createSchedulerClient({ url }).getSchedulingHealth({}, { timeoutMs: 10_000 });
  const { version, commit, zoneData, dependencies } = health;
  return { url, status: wordOf(HealthStatusSchema, health.status), version, commit, zoneData, dependencies };
}

async function countDeadLetters(): Promise<number> {
  await using letters = openDeadLetters(process.env);
  return await letters.count();
}
