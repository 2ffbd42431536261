import type { Command } from "commander";
import { readSettings } from "../../libs/shared/settings.ts";
import { checkConfig } from "../../sdk/lifecycle/index.ts";
import { lifecycleDatabaseSettings } from "../../sdk/lifecycle/start.ts";
import { loadConfig } from "../../sdk/load-config.ts";
import { withExamples } from "../options.ts";
import { count, printJson, printList } from "../output.ts";

export function addCheckCommand(program: Command): void {
  withExamples(
    program
      .command("check")
      .description("compare the config with the database; exits 1 on an unclaimed table or a problem")
      .option("--json", "print JSON"),
    "TENURE_DATABASE_URL=postgres://... tenure check",
  ).action(run);
}

async function run(options: { json?: boolean }): Promise<void> {
  const { database } = readSettings({ database: lifecycleDatabaseSettings }, process.env);
  const report = await checkConfig(await loadConfig(), { databaseUrl: database.url });
  if (!report.ok) process.exitCode = 1;
  if (options.json) return printJson(report);
  const { unclaimedTables, problems, advice, loading, declaredTables } = report;
  printList("Advice:", advice);
  printList("Unclaimed tables; declare each in a participant, or in sharedTables:", unclaimedTables);
  printList("Problems:", problems);
  if (loading !== undefined) {
    printList("Before a backup can be restored:", loading.backup);
    printList("Before an export can be imported:", loading.export);
    if (loading.backup.length === 0) console.log("A backup can be restored.");
    if (loading.export.length === 0) console.log("An export can be imported.");
  }
  const counts = `${count(declaredTables, "table")} declared, ${unclaimedTables.length} unclaimed, ${count(problems.length, "problem")}`;
  console.log(`${report.ok ? "OK" : "Failed"}: ${counts}`);
}
