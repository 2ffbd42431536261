import type { Command } from "commander";
import { exportWorkspace } from "../../sdk/lifecycle/index.ts";
import { integerOption, timeOption, withExamples } from "../options.ts";
import { count, printJson, printTable } from "../output.ts";
import {
  bucketOption,
  connect,
  printLeftOut,
  requireBucket,
  requireSameConfig,
  serviceConfigOption,
  withProgress,
} from "./session.ts";

interface Options {
  bucket?: string;
  prefix?: string;
  batchSize?: number;
  concurrency?: number;
  createdBefore?: Date;
  useServiceConfig?: boolean;
  json?: boolean;
}

export function addExportCommand(command: Command): void {
  withExamples(
    command
      .addOption(bucketOption())
      .addOption(serviceConfigOption())
      .option("--prefix <path>", "an unused place in the bucket (default: <id>/<time>)")
      .option("--created-before <time>", "leave out later rows of tables with createdAt", timeOption)
      .option("--batch-size <rows>", "the most records in a part (default: 50000)", integerOption(1, 100_000))
      .option("--concurrency <parts>", "how many parts are read at a time (default: 3)", integerOption(1, 64)),
    "tenure workspace export acme",
    "tenure workspace export acme --prefix requests/1042 --created-before 2026-01-01T00:00:00Z",
  ).action(run);
}

async function run(id: string, options: Options): Promise<void> {
  const bucket = requireBucket(options);
  using client = await connect();
  if (!options.useServiceConfig) await requireSameConfig(client);
  const result = await withProgress((onProgress) => exportWorkspace(client, id, { ...options, bucket, onProgress }));
  const { manifest, manifestKey } = result;
  if (manifest.standing === "deleting" || manifest.standing === "deleted") {
    console.error(
      `The workspace was ${manifest.standing}, so rows that an erasure had already taken are not in this export`,
    );
  }
  if (options.json) return printJson(result);
  printTable(
    ["PARTICIPANT", "DATASET", "RECORDS", "PARTS"],
    manifest.datasets.map(({ participant, name, records, parts }) => [participant, name, records, parts.length]),
  );
  printLeftOut("Left out:", manifest.leftOut);
  console.log(`Exported ${count(manifest.records, "record")}. Manifest: ${bucket}/${manifestKey}`);
}
