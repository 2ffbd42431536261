import { existsSync } from "node:fs";
import type { Command } from "commander";
import { messageOf } from "../../libs/shared/errors.ts";
import { readSettings } from "../../libs/shared/settings.ts";
import { createSchedulerClient, HealthStatusSchema } from "../../sdk/client.ts";
import type { Config } from "../../sdk/config.ts";
import { calendarWarnings, needsNats, openDeadLetters } from "../../sdk/for-cli.ts";
import { configPath, loadConfig } from "../../sdk/load-config.ts";
import { fencedInUse, type KindStatus, openOperator, readKinds, searchSchedules } from "../../sdk/operator.ts";
import { printHealth, stateOf } from "../operator/kinds.ts";
import { withExamples } from "../options.ts";
import { printable, printFields, printJson, printTable } from "../output.ts";
import { explainFailure } from "../report-failure.ts";
import { allPages, schedulerUrlSettings } from "../schedules/connect.ts";
import { wordOf } from "../schedules/print.ts";

interface SchedulerStatus {
  url: string;
  status: string;
  version: string;
  commit: string;
  zoneData: string;
  dependencies: Record<string, string>;
}

interface Name {
  workspaceId: string;
  id: string;
  kind: string;
}

interface DatabaseStatus {
  kinds: KindStatus[];
  /** Workspaces that are enabled here, and whose schedules a move has fenced. */
  fenced: string[];
  /** The first few. */
  awaitingAdoption: Name[];
}

const mostListed = 10;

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
  const [scheduler, database, deadLetters] = await Promise.all([
    askScheduler().catch(noted),
    env.TENURE_DATABASE_URL ? askDatabase(config).catch(noted) : null,
    streams && env.TENURE_NATS_URL ? countDeadLetters().catch(noted) : null,
  ]);
  const { kinds = null, fenced = [], awaitingAdoption = [] } = database ?? {};
  // Only if the database has answered, so that its trouble is told once.
  const calendars = kinds && config && (await calendarWarnings(config, env).catch(noted));
  const isTroubled = fenced.length > 0 || kinds?.some(({ problems }) => problems.length > 0);
  if (errors.length > 0 || isTroubled || scheduler?.status !== "serving") process.exitCode = 1;
  const backlog = kinds && kinds.filter(({ waiting, running }) => waiting + running > 0);
  if (json) return printJson({ scheduler, kinds, backlog, fenced, awaitingAdoption, deadLetters, calendars, errors });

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
  if (awaitingAdoption.length > 0) {
    console.log(
      "\n`tenure schedules adopt` adopts these, and `tenure search schedules --awaiting-adoption` lists them all:",
    );
    printTable(
      ["WORKSPACE", "ID", "KIND"],
      awaitingAdoption.map(({ workspaceId, id, kind }) => [workspaceId, id, kind]),
    );
  }
  if (fenced.length > 0) {
    const some = `${fenced.slice(0, mostListed).join(", ")}${fenced.length > mostListed ? ` and ${fenced.length - mostListed} more` : ""}`;
    console.log(
      printable(
        `Enabled here, but a move keeps their schedules from running: ${some}. Finish or cancel the move, or suspend them.`,
      ),
    );
  }
  for (const warning of calendars ?? []) console.log(`\nWarning: ${warning}`);
  for (const error of errors) console.error(`tenure: ${error}`);
}

function verdictOn(kinds: readonly KindStatus[]): string {
  const names = (some: readonly KindStatus[]): string => some.map(({ kind }) => kind).join(", ");
  const troubled = kinds.filter(({ problems }) => problems.length > 0);
  if (troubled.length > 0) return `attention: ${names(troubled)}`;
  const states = [...Map.groupBy(kinds, stateOf)].filter(([state]) => state !== "ok");
  return states.map(([state, some]) => `${state}: ${names(some)}`).join("; ") || "ok";
}

/** With no config, or one that fails to load, it cannot tell which kinds have left the config or where the workspaces are, and shows the rest. */
async function askDatabase(config: Config | null): Promise<DatabaseStatus> {
  await using operator = await openOperator(config ?? {}, process.env);
  const kinds = await readKinds(operator.db, config ? [...operator.kinds.keys()] : undefined);
  if (!config) return { kinds, fenced: [], awaitingAdoption: [] };
  const read = async (pageToken: string): Promise<[Name[], string]> => {
    const page = await searchSchedules(operator, {
      filter: { awaitingAdoption: true },
      pageSize: mostListed,
      pageToken,
    });
    return [page.schedules.map(({ workspaceId, id, kind }) => ({ workspaceId, id, kind })), page.nextPageToken];
  };
  const awaitingAdoption = kinds.some((each) => each.awaitingAdoption > 0) ? await allPages(read, mostListed) : [];
  return { kinds, fenced: await fencedInUse(operator), awaitingAdoption };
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
