import { join, resolve } from "node:path";
import { type Command, Option } from "commander";
import { withExamples } from "../options.ts";
import { serveUntilSignal } from "../until-signal.ts";
import { moveClock, setWorkspace } from "./controls.ts";
import { envFileIn, shellQuote, type Variables } from "./env-file.ts";
import { consoleLink, type DevData, startDevStack } from "./stack.ts";

export function addDevCommands(program: Command): void {
  const dev = program
    .command("dev")
    .description("run everything on a private PostgreSQL, and NATS if a kind streams, with the workspace demo")
    .option("--dir <dir>", "where the data is kept", ".tenure")
    .option("--migrate <command>", "your app's migration command, run at every start with DATABASE_URL set")
    .option("--sql <file...>", "your own schema and data, run by psql when the database is new")
    .option("--seed <file>", "a module whose default export is called with a transaction, at every start")
    .option("--with <command>", "a program to run beside it, such as a consumer, with its URLs and tokens set");
  withExamples(
    dev,
    "tenure dev",
    "tenure dev --sql schema.sql seed.sql",
    'tenure dev --migrate "drizzle-kit migrate"',
    ". .tenure/env   # in another terminal",
  ).action(serve);

  /** `--dir` may stand before or after the subcommand's name. */
  function addControl(usage: string, description: string): Command {
    return dev
      .command(usage)
      .description(description)
      .addOption(new Option("--dir <dir>", "of the running tenure dev").env("TENURE_DEV_DIR").default(".tenure"))
      .option("--json", "print JSON")
      .hook("preAction", (command) => {
        if (dev.getOptionValueSource("dir") === "cli") command.setOptionValue("dir", dev.getOptionValue("dir"));
      });
  }

  withExamples(
    addControl("workspace <id>", "create or change a workspace's record, as your control plane would")
      .addOption(new Option("--standing <standing>").choices(["provisioning", "active", "deleting", "deleted"]))
      .addOption(new Option("--status <status>").choices(["enabled", "suspended"]))
      .option("--time-zone <zone>", "an IANA zone"),
    "tenure dev workspace acme --time-zone Europe/Paris",
    "tenure dev workspace acme --standing deleting",
  ).action(setWorkspace);
  withExamples(
    addControl("clock [time]", "show the scheduler's clock, or move it forward so that occurrences come due"),
    "tenure dev clock +31d",
    "tenure dev clock 2031-01-31T17:00Z",
  ).action(moveClock);
}

function serve({ dir, sql = [], ...data }: { dir: string } & Partial<DevData>): Promise<void> {
  const directory = resolve(dir);
  return serveUntilSignal(async (signal) => {
    const stack = await startDevStack(directory, { sql, ...data }, signal);
    if (sql.length > 0 && !stack.loadedSql)
      console.log(`The database is not new, so --sql was not run. To start afresh, delete ${dir}.`);
    printWelcome(directory, stack.variables);
    void stack.serverEnded.then((name) => {
      if (signal.aborted) return;
      console.error(`tenure: ${name} has ended; see ${join(directory, name, "server.log")}, and start again`);
      process.exitCode = 1;
      process.kill(process.pid, "SIGTERM");
    });
    return stack;
  });
}

/** Where everything is, and lines to paste that work. The curl line needs none of the others. */
function printWelcome(directory: string, variables: Variables): void {
  const { TENURE_SCHEDULER_URL: scheduler, TENURE_LIFECYCLE_URL: lifecycle, TENURE_WORKSPACE: workspace } = variables;
  const listSchedules = [
    `${scheduler}/tenure.scheduler.v1.SchedulerService/ListSchedules`,
    `-H 'Content-Type: application/json' -d '{"workspaceId":"${workspace}"}'`,
    `-H 'Authorization: Bearer ${variables.TENURE_TOKEN}'`,
  ];
  console.log(`
Tenure is ready. Its data is in ${directory}; Ctrl-C stops it.

  Scheduler  ${scheduler}
  Lifecycle  ${lifecycle}

Open the console. This link is signed in:

  ${consoleLink(variables)}

In another terminal, call it:

  curl -s ${workspace ? listSchedules.join(" ") : `${scheduler}/healthz`}

Or load its URLs and tokens, and use the command:

  . ${shellQuote(envFileIn(directory))}
  npx tenure ${workspace ? "schedules list" : "status"}

Runs appear here as they finish.
`);
}
