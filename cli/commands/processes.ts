import type { Command } from "commander";
import { dispatchOnce } from "../../sdk/dispatch.ts";
import { loadConfig } from "../../sdk/load-config.ts";
import { migrate } from "../../sdk/migrate.ts";
import { startScheduler } from "../../sdk/scheduler.ts";
import { serve } from "../../sdk/serve.ts";
import { startWorker } from "../../sdk/worker.ts";
import { integerOption, withExamples } from "../options.ts";
import { serveUntilSignal, stopSignal } from "../until-signal.ts";

export function addProcessCommands(program: Command): void {
  withExamples(
    program
      .command("serve")
      .description("run the scheduler, the worker and the lifecycle service in one process (port 7420)")
      .option("--migrate", "apply the migrations first"),
    "TENURE_DATABASE_URL=postgres://app@db/app TENURE_JWT_SECRET=... tenure serve --migrate",
  ).action((options: { migrate?: boolean }) =>
    serveUntilSignal(async (signal) => serve(await loadConfig(), { ...options, signal })),
  );

  withExamples(
    program.command("migrate").description("apply Tenure's and the modules' migrations, and the grants of its roles"),
    "TENURE_DATABASE_URL=postgres://owner@db/app tenure migrate",
  ).action(async () => {
    const applied = await migrate(await loadConfig());
    console.log(
      applied.length === 0 ? "The database is up to date." : applied.map((name) => `Applied ${name}`).join("\n"),
    );
  });

  withExamples(
    program.command("scheduler").description("serve the scheduler's RPCs, and dispatch what is due"),
    "TENURE_DATABASE_URL=postgres://app@db/app TENURE_JWT_SECRET=... tenure scheduler",
  ).action(() => serveUntilSignal(async (signal) => startScheduler(await loadConfig(), { signal })));

  withExamples(
    program.command("worker").description("run the kinds that have a handler"),
    "TENURE_DATABASE_URL=postgres://app@db/app tenure worker",
  ).action(() => serveUntilSignal(async (signal) => startWorker(await loadConfig(), { signal })));

  withExamples(
    program
      .command("dispatch")
      .description("dispatch what is due and exit, for a deployment that an outside rule calls each minute")
      .option("--seconds <n>", "stop after this long", integerOption(1, 3600), 55),
    "* * * * *  tenure dispatch",
  ).action(async ({ seconds }: { seconds: number }) => {
    const config = await loadConfig();
    // Loading counts against the limit, since the next call comes on the minute all the same.
    const left = Math.max(Math.round(seconds - process.uptime()), 1);
    const { offered, remaining } = await dispatchOnce(config, { seconds: left, signal: stopSignal() });
    console.log(`Runs offered: ${offered}. Schedules still due: ${remaining}.`);
  });
}
