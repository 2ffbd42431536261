import { type Command, InvalidArgumentError } from "commander";
import {
  type ImportOptions,
  type ImportReport,
  importWorkspace,
  type LifecycleClient,
} from "../../sdk/lifecycle/index.ts";
import { integerOption, withExamples } from "../options.ts";
import { count, printJson, printList, printTable } from "../output.ts";
import {
  bucketOption,
  connect,
  printLeftOut,
  repeatableOption,
  requireBucket,
  requireSameConfig,
  serviceConfigOption,
  withProgress,
} from "./session.ts";

export interface LoadOptions {
  bucket?: string;
  dryRun?: boolean;
  skip?: string[];
  keepShared?: string[];
  sequence?: Record<string, bigint>;
  set?: Record<string, string>;
  liftChecks?: boolean;
  concurrency?: number;
  useServiceConfig?: boolean;
  json?: boolean;
}

/** The options that an import, a restore and a move have in common. */
export function withLoadOptions(command: Command): Command {
  return command
    .addOption(bucketOption())
    .option("--dry-run", "show what would be loaded, or what would stop it, and change no database")
    .addOption(repeatableOption("--skip <table>", "do not load this table"))
    .addOption(
      repeatableOption(
        "--keep-shared <table>",
        "in this shared or ownedBy table, keep the row that is there under the same key",
      ),
    )
    .option(
      "--sequence <name=number>",
      "the last number that a sequence gave where the rows come from (repeatable)",
      withSequence,
    )
    .option("--set <column=value>", "a value for a column that the copy lacks (repeatable)", withValue)
    .option("--lift-checks", "let old rows past a NOT VALID check, which locks its table while they go in")
    .option("--concurrency <parts>", "how many parts are worked on at a time (default: 3)", integerOption(1, 64))
    .addOption(serviceConfigOption());
}

function withSequence(text: string, earlier: Record<string, bigint> = {}): Record<string, bigint> {
  const [, name, number] = /^\s*(.+\..+?)\s*=\s*(-?\d{1,19})\s*$/.exec(text) ?? [];
  if (name === undefined || number === undefined || BigInt.asIntN(64, BigInt(number)) !== BigInt(number))
    throw new InvalidArgumentError("Write it as in public.invoice_numbers=1042.");
  return { ...earlier, [name]: BigInt(number) };
}

function withValue(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^\s*([^=]+\.[^=]+\.[^=]+?)\s*=(.*)$/s.exec(text) ?? [];
  if (name === undefined || value === undefined)
    throw new InvalidArgumentError("Write it as in public.users.locale=en.");
  return { ...earlier, [name]: value };
}

export function addImportCommand(command: Command): void {
  withExamples(
    withLoadOptions(
      command.requiredOption("--prefix <path>", "where in the bucket the export's manifest.json is"),
    ).addOption(repeatableOption("--accept-loss <name>", "go on though the export lacks this table or column")),
    "tenure workspace import acme --prefix requests/1042 --dry-run",
    "tenure workspace import acme --prefix requests/1042 --accept-loss public.users.password_hash",
  ).action((id: string, options: LoadOptions & { prefix: string; acceptLoss?: string[] }) =>
    runLoad(options, { doing: "importing", done: "Imported", copy: "export" }, (client, common) =>
      importWorkspace(client, id, { ...common, acceptLosses: options.acceptLoss }),
    ),
  );
}

/** What an import and a restore do around `load`. */
export async function runLoad(
  options: LoadOptions & { prefix: string },
  words: Record<"doing" | "done" | "copy", string>,
  load: (client: LifecycleClient, options: ImportOptions) => Promise<ImportReport>,
): Promise<void> {
  const bucket = requireBucket(options);
  const { prefix, sequence: sequences, set: values } = options;
  // The last line of an export or a backup names its manifest, bucket and all, and that is what people paste.
  const folder = /^(.*)\/manifest\.json$/s.exec(prefix)?.[1];
  const inBucket = folder?.startsWith(`${bucket}/`) ? folder.slice(bucket.length + 1) : (folder ?? prefix);
  using client = await connect();
  if (!options.useServiceConfig) await requireSameConfig(client);
  const report = await withProgress((onProgress) =>
    load(client, { ...options, bucket, prefix: inBucket, sequences, values, onProgress }),
  );
  if (options.json) return printJson(report);
  printLoaded(report);
  printLeftOut(`The ${words.copy} lacks:`, withoutBookkeeping(report.leftOut));
  const records = count(recordsLoaded(report), "record");
  if (report.dryRun) {
    const known = report.untried.length > 0 ? "Nothing else" : "Nothing";
    return console.log(`Dry run: nothing was written. ${known} stands in the way of ${words.doing} ${records}.`);
  }
  console.log(`${words.done} ${records}, and read them back. Set the workspace's standing to active to use it.`);
  if (report.tables.some(({ name, records }) => name === "tenure.schedules" && records > 0))
    console.log(
      "Its schedules are paused. Resume each with --legacy-schedule-disabled, and when the original last ran.\n" +
        `A run that was unfinished at the ${words.copy} is in the history as cancelled, and can be retried.`,
    );
}

/** What the scheduler leaves out of a copy is nothing that a workspace would miss. */
export function withoutBookkeeping(leftOut: ImportReport["leftOut"]): ImportReport["leftOut"] {
  return leftOut.filter(({ dataset }) => !dataset.startsWith("tenure."));
}

export function recordsLoaded({ tables }: ImportReport): number {
  return tables.reduce((total, { records, kept }) => total + records - kept, 0);
}

export function printLoaded({ tables, skipped, untried, dryRun }: ImportReport): void {
  printTable(
    ["TABLE", "RECORDS", "ALREADY THERE"],
    tables.map(({ name, records, present }) => [name, records, present]),
  );
  const kept = tables
    .filter(({ kept }) => kept > 0)
    .map(({ name, kept }) => `${count(kept, "record")} of ${name}, for which --keep-shared keeps what is there`);
  printList("Not loaded:", [...skipped, ...kept]);
  const heading = dryRun
    ? "Not tried. The load will be one transaction, so that these cannot stop it half-way:"
    : "Loaded in one transaction, because no check could try these:";
  printList(heading, untried);
}
