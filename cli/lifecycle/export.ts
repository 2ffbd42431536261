import type { Command } from "commander";
import { exportWorkspace, type StagedCopy } from "../../sdk/lifecycle/index.ts";
import { integerOption, timeOption, withExamples } from "../options.ts";
import { count, printJson, printList, printTable } from "../output.ts";
import {
  bucketOption,
  connect,
  printLeftOut,
  requireBucket,
  requireSameConfig,
  serviceConfigOption,
  withProgress,
} from "./session.ts";

export interface StageOptions {
  bucket?: string;
  prefix?: string;
  batchSize?: number;
  concurrency?: number;
  useServiceConfig?: boolean;
  json?: boolean;
}

/** The options that an export and a backup have in common. */
export function withStageOptions(command: Command): Command {
  return command
    .addOption(bucketOption())
    .addOption(serviceConfigOption())
    .option("--prefix <path>", "an unused place in the bucket (default: <id>/<time>)")
    .option("--batch-size <rows>", "the most records in a part (default: 50000)", integerOption(1, 100_000))
    .option("--concurrency <parts>", "how many parts are read at a time (default: 3)", integerOption(1, 64));
}

export function addExportCommand(command: Command): void {
  withExamples(
    withStageOptions(command).option(
      "--created-before <time>",
      "leave out later rows of tables with createdAt",
      timeOption,
    ),
    "tenure workspace export acme",
    "tenure workspace export acme --prefix requests/1042 --created-before 2026-01-01T00:00:00Z",
  ).action(run);
}

async function run(id: string, options: StageOptions & { createdBefore?: Date }): Promise<void> {
  const bucket = requireBucket(options);
  using client = await connect();
  if (!options.useServiceConfig) await requireSameConfig(client);
  const result = await withProgress((onProgress) => exportWorkspace(client, id, { ...options, bucket, onProgress }));
  warnIfErased(result);
  if (options.json) return printJson(result);
  const { manifest, manifestKey, loadObstacles } = result;
  printStaged(result);
  printLeftOut("Left out:", manifest.leftOut);
  printList(
    "An import of it would be refused as things stand. To keep a workspace whole, use `tenure workspace backup`.",
    loadObstacles.map(({ message }) => message),
  );
  console.log(`Exported ${count(manifest.records, "record")}. Manifest: ${bucket}/${manifestKey}`);
}

export function warnIfErased({ manifest: { standing } }: StagedCopy): void {
  if (standing === "deleting" || standing === "deleted")
    console.error(`The workspace was ${standing}, so rows that an erasure had already taken are not in this copy`);
}

export function printStaged({ manifest }: StagedCopy): void {
  printTable(
    ["PARTICIPANT", "DATASET", "RECORDS", "PARTS"],
    manifest.datasets.map(({ participant, name, records, parts }) => [participant, name, records, parts.length]),
  );
}
