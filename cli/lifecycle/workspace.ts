import type { Command } from "commander";
import { inventoryWorkspace, provisionWorkspace } from "../../sdk/lifecycle/index.ts";
import { withExamples } from "../options.ts";
import { printJson, printTable } from "../output.ts";
import { addBackupCommand, addRestoreCommand } from "./backup.ts";
import { addEraseCommand } from "./erase.ts";
import { addExportCommand } from "./export.ts";
import { addImportCommand } from "./import.ts";
import { addMoveCommand } from "./move.ts";
import { connect, printInventory } from "./session.ts";

export function addWorkspaceCommands(program: Command): void {
  const workspace = program
    .command("workspace")
    .description(
      "provision, count, back up, restore, export, import, move or erase a workspace (reads TENURE_LIFECYCLE_URL and TENURE_TOKEN)",
    );

  function add(name: string, description: string): Command {
    return workspace
      .command(name)
      .description(description)
      .argument("<id>", "the workspace's id")
      .option("--json", "print JSON");
  }

  withExamples(
    add("provision", "make a workspace's first rows, and verify them; exits 1 if any is missing"),
    "tenure workspace provision acme",
  ).action(provision);
  withExamples(
    add("inventory", "count a workspace's rows in every table"),
    "tenure workspace inventory acme",
    "tenure workspace inventory acme --json | jq .totalRows",
  ).action(inventory);
  addBackupCommand(add("backup", "stage all of a workspace, secrets too, encrypted with your key"));
  addRestoreCommand(add("restore", "load a backup into a workspace whose standing is provisioning"));
  addExportCommand(add("export", "stage the customer's copy of a workspace, as gzip JSON Lines with no secrets"));
  addImportCommand(add("import", "load an export into a workspace whose standing is provisioning"));
  addMoveCommand(add("move", "copy a suspended workspace to another lifecycle service's database, and hand it over"));
  addEraseCommand(add("erase", "delete every row of a workspace whose standing is deleting"));
}

async function provision(id: string, options: { json?: boolean }): Promise<void> {
  using client = await connect();
  const report = await provisionWorkspace(client, id);
  if (!report.provisioned) process.exitCode = 1;
  if (options.json) return printJson(report);
  printTable(
    ["PARTICIPANT", "RESULT"],
    report.participants.map(({ name, missing }) => [
      name,
      missing.length === 0 ? "provisioned" : `missing ${missing.join(", ")}`,
    ]),
  );
}

async function inventory(id: string, options: { json?: boolean }): Promise<void> {
  using client = await connect();
  const counted = await inventoryWorkspace(client, id);
  (options.json ? printJson : printInventory)(counted);
  const unclaimed = counted.unclaimedTables.join(", ");
  if (unclaimed !== "") console.error(`Unclaimed, and so not counted: ${unclaimed}; run \`tenure check\``);
}
