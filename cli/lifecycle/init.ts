import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { createInterface } from "node:readline";
import type { Command } from "commander";
import { TenureError } from "../../libs/shared/errors.ts";
import { readSettings } from "../../libs/shared/settings.ts";
import { draftFromDatabase, type Question } from "../../sdk/lifecycle/checks.ts";
import { lifecycleDatabaseSettings } from "../../sdk/lifecycle/start.ts";
import { configPath } from "../../sdk/load-config.ts";
import { defaultWorkspaces } from "../../sdk/resolve-config.ts";
import { withExamples } from "../options.ts";
import { count, printable, printJson, printList } from "../output.ts";

interface Options {
  workspaceColumn: string[];
  workspaceTable?: string;
  workspaces: string;
  view?: boolean;
  questions: boolean;
  force?: boolean;
  json?: boolean;
}

export function addInitCommand(program: Command): void {
  withExamples(
    program
      .command("init")
      .description("write a config, and SQL for the workspace record, from a live database; changes nothing in it")
      .requiredOption(
        "--workspace-column <names...>",
        "the column that holds a row's workspace id; it may have several names",
      )
      .option("--workspace-table <name>", "your table with one row for each workspace, if init cannot tell")
      .option("--workspaces <name>", "the workspace record, if you have or want another", defaultWorkspaces)
      .option("--view", "make the record a view of your table of workspaces")
      .option("--no-questions", "ask nothing, even in a terminal")
      .option("--force", "overwrite existing files")
      .option("--json", "print JSON"),
    "TENURE_DATABASE_URL=postgres://... tenure init --workspace-column org_id",
    "TENURE_DATABASE_URL=postgres://... tenure init --workspace-column org_id,account_id --view",
  ).action(run);
}

async function run({
  workspaceColumn,
  workspaceTable,
  workspaces,
  view,
  questions,
  force,
  json,
}: Options): Promise<void> {
  const { database } = readSettings({ database: lifecycleDatabaseSettings }, process.env);
  const configFile = relative(".", configPath());
  const sqlFile = join(dirname(configFile), "tenure-workspaces.sql");
  const asks = questions && !json && process.stdin.isTTY && process.stdout.isTTY;
  // Before any question, so that no answers are lost.
  if (!force) refuseExisting(asks ? [configFile, sqlFile] : [configFile]);

  using terminal = asks ? openTerminal() : undefined;
  const { config, recordSql, ...found } = await draftFromDatabase(database.url, {
    workspaceColumn: workspaceColumn.flatMap((names) => names.split(",").map((name) => name.trim())).filter(Boolean),
    workspaceTable,
    record: workspaces,
    view,
    ask: terminal?.ask,
  });
  const files = new Map([[configFile, config]]);
  if (recordSql !== undefined) files.set(sqlFile, recordSql);
  if (!force) refuseExisting([...files.keys()]);
  await mkdir(dirname(configFile), { recursive: true });
  for (const [file, text] of files) await writeFile(file, text, { flag: force ? "w" : "wx" });

  if (json) return printJson({ files: [...files.keys()], ...found });
  const list = (heading: string, items: string[]): void => printList(heading, items.map(printable));
  console.log(`Wrote ${[...files.keys()].join(" and ")}, with ${count(found.declared.length, "table")} declared.\n`);
  list(
    "Guessed; confirm each, because erase deletes what these say:",
    found.guesses.map(({ table, guess }) => `${table}: ${guess}`),
  );
  list("Kept out of the export, because they look like secrets:", found.keptOutOfExport);
  list(
    `Left unclaimed, for you to decide; ${configFile} has each suggestion as a comment:`,
    found.questions.map(({ table, why }) => `${table}: ${why}`),
  );
  const asked = new Set(found.questions.map(({ table }) => table));
  list(
    "Unclaimed until those are decided:",
    found.undecided.map(({ table }) => table).filter((table) => !asked.has(table)),
  );
  list("Next:", [
    `read ${configFile}: erase deletes what it says`,
    ...(recordSql === undefined ? [] : [`psql "$TENURE_DATABASE_URL" -f ${sqlFile}`]),
    "tenure check",
  ]);
  if (found.offeredView)
    console.log(printable(`The record is a table of its own. With --view it is ${found.offeredView}.`));
}

function refuseExisting(files: readonly string[]): void {
  const existing = files.find((file) => existsSync(file));
  if (existing === undefined) return;
  throw new TenureError(
    "already_exists",
    "file_exists",
    `${existing} exists, so nothing was written; move it, or pass --force`,
  );
}

/** The terminal keeps its own line editing, and Ctrl-C ends the command. After Ctrl-D, all that is left is for later. */
function openTerminal(): Disposable & { ask: (question: Question) => Promise<number | undefined> } {
  const input = createInterface({ input: process.stdin, terminal: false });
  const lines = input[Symbol.asyncIterator]();
  let hasEnded = false;

  async function ask({ table, why, choices, suggested }: Question): Promise<number | undefined> {
    if (hasEnded) return undefined;
    const all = [...choices, "decide later"];
    const usual = suggested ?? choices.length;
    console.log([`${table}: ${why}`, ...all.map((choice, at) => `  ${at + 1}) ${choice}`)].map(printable).join("\n"));
    for (;;) {
      process.stdout.write(`Choose 1 to ${all.length} [${usual + 1}]: `);
      const line = await lines.next();
      hasEnded = line.done === true;
      const typed = hasEnded
        ? String(all.length)
        : String(line.value)
            .trim()
            .replace(/(?<=\d)[.)]$/, "");
      const chosen = typed === "" ? usual : /^\d+$/.test(typed) ? Number(typed) - 1 : -1;
      if (all[chosen] === undefined) continue;
      console.log();
      return chosen < choices.length ? chosen : undefined;
    }
  }
  return { ask, [Symbol.dispose]: () => input.close() };
}
