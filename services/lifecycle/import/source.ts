// Reading an export, which is outside input: every size is bounded before it is used, and names are only ever looked up.

import { hash } from "node:crypto";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import { z } from "zod";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import type { SchedulerTransfer } from "../../../libs/shared/participant.ts";
import type { Part } from "../export/export.ts";
import { partBytes } from "../export/part-writer.ts";
import type { LeftOut } from "../export/plan-export.ts";
import { recordParticipant } from "../participants/model.ts";
import { isBackupObject } from "../staging/encryption.ts";
import type { WithPurpose } from "../staging/purpose.ts";
import { type Destination, isInnerPath, type StagingFolder } from "../staging/staging.ts";
import type { StepContext } from "../steps/step.ts";

/** What the caller has decided about a load. */
export interface ImportChoices extends WithPurpose {
  /** Datasets that are not to be loaded. */
  skip?: string[];
  /** Shared or `ownedBy` tables in which a row with the same key is the same thing. The database's row is kept, even if it differs. */
  keepShared?: string[];
  /** By `schema.name`, the last number that a sequence gave where the rows come from, if they do not show it. */
  sequences?: Record<string, bigint>;
  /** Tables, and columns as `schema.table.column`, that an export lacks and the workspace can do without. */
  acceptLosses?: string[];
  /** By `schema.table.column`, the text of a value for each row in a column that the copy lacks. */
  values?: Record<string, string>;
  /** Lets old rows past a CHECK that is NOT VALID. It is dropped and added again in their transaction, which locks the table. */
  liftChecks?: boolean;
}

export interface ImportSource extends Destination, ImportChoices {
  /** From the plan. With it, a step need not read the manifest again. */
  manifestSha256?: string;
}

/** What every step of an import is given. */
export interface ImportContext extends StepContext {
  source: ImportSource;
  folder: StagingFolder;
  scheduler: SchedulerTransfer;
}

const manifestBytes = 64 * 2 ** 20;
const count = z.int().min(0);
const name = z.string().max(1000);

const datasetSchema = z.object({
  participant: name,
  name,
  /** Manifests of 0.1.0 list none. */
  columns: z.array(z.object({ name, type: name, filledBy: name, largeObject: z.boolean() })).optional(),
  primaryKey: z.array(name).default([]),
  records: count,
  parts: z.array(z.object({ key: z.string().max(2000), records: count.min(1), bytes: count, sha256: name })),
});

const manifestSchema = z.object({
  manifestVersion: z.literal(1, "must be 1; a later version needs a later Tenure"),
  partVersion: z.literal(1, "must be 1; a later version needs a later Tenure"),
  workspaceId: name,
  prefix: name,
  records: count,
  datasets: z.array(datasetSchema),
  /** Earlier releases list none. */
  sharedRows: z
    .array(
      z.object({
        dataset: name,
        link: z.array(name),
        table: name,
        columns: z.array(name),
        sum: z.string().regex(/^-?\d{1,60}$/),
      }),
    )
    .default([]),
  leftOut: z.array(z.object({ dataset: name, what: name, column: name, keys: z.array(name) })).optional(),
  /** Only a backup lists any. */
  lastNumbers: z
    .record(
      name,
      z
        .string()
        .regex(/^-?\d{1,19}$/)
        .transform(BigInt),
    )
    .default({}),
});

export interface ExportedColumn {
  /** As the table has it today. */
  name: string;
  /** As the records have it. */
  field: string;
  /** Undefined where the manifest does not say. */
  type?: string;
  filledBy?: string;
  largeObject: boolean;
}

export interface ExportedDataset extends Omit<z.output<typeof datasetSchema>, "columns"> {
  columns: ExportedColumn[];
}

/** Its parts' keys are given from the manifest's folder, wherever the export was first staged. */
export interface ReadManifest
  extends Pick<z.output<typeof manifestSchema>, "workspaceId" | "sharedRows" | "lastNumbers"> {
  sha256: string;
  datasets: ExportedDataset[];
  leftOut: LeftOut[];
  /** False for a manifest of 0.1.0. */
  listsLeftOut: boolean;
}

export async function readManifest(context: ImportContext): Promise<ReadManifest> {
  const { folder, source, signal } = context;
  const body = await folder.get("manifest.json", manifestBytes, signal);
  if (body === undefined) {
    const fix =
      source.purpose === "move"
        ? "give both lifecycle services the same TENURE_STAGING_URL and bucket"
        : `name the folder that has it; ${source.purpose === "backup" ? "a backup" : "an export"} without one is incomplete`;
    const message = `prefix: there is no ${source.bucket}/${folder.prefix}/manifest.json; ${fix}`;
    throw new TenureError("not_found", "export_not_found", message, { field: "prefix" });
  }
  if (body.length > manifestBytes) throw invalidExport("manifest.json is larger than 64 MiB");
  if (isBackupObject(body))
    throw invalidExport(`${folder.prefix} is a backup; load it with \`tenure workspace restore\` and its --key-file`);
  const sha256 = hash("sha256", body);
  if (source.manifestSha256 && source.manifestSha256 !== sha256)
    throw failedPrecondition("bad_checksum", "manifest.json has changed since the import began; start it again");

  const { data: manifest, error } = manifestSchema.safeParse(parseJson(body, "manifest.json"));
  if (error) throw invalidExport(`manifest.json: ${error.issues[0]?.path.join(".")}: ${error.issues[0]?.message}`);
  const recordsIn = (items: readonly { records: number }[]): number =>
    items.reduce((sum, each) => sum + each.records, 0);
  if (recordsIn(manifest.datasets) !== manifest.records)
    throw invalidExport("manifest.json: its datasets do not add up to its records");
  for (const dataset of manifest.datasets) {
    if (recordsIn(dataset.parts) !== dataset.records)
      throw invalidExport(`manifest.json: the parts of ${dataset.name} do not add up to its records`);
    for (const part of dataset.parts) {
      if (!part.key.startsWith(`${manifest.prefix}/`) || !isInnerPath(part.key))
        throw invalidExport(`manifest.json lists ${JSON.stringify(part.key)}, which is outside the export's prefix`);
      part.key = part.key.slice(manifest.prefix.length + 1);
    }
  }

  const datasets: ExportedDataset[] = [];
  for (const dataset of manifest.datasets) {
    // No other step reads the record's parts, and a backup is not to pass for sound with any byte changed.
    if (source.purpose === "backup" && dataset.participant === recordParticipant)
      for (const part of dataset.parts) await readPart(context, part);
    const columns = dataset.columns ?? (await columnsIn(context, dataset));
    datasets.push({ ...dataset, columns: columns.map((column) => ({ ...column, field: column.name })) });
  }
  return {
    ...manifest,
    sha256,
    datasets,
    leftOut: manifest.leftOut ?? [],
    listsLeftOut: manifest.leftOut !== undefined,
  };
}

/** The part's lines, once its checksum has been confirmed. */
export async function readPart({ folder, maxRowBytes, signal }: ImportContext, part: Part): Promise<Buffer> {
  // A part ends with the row that takes it past `partBytes`, which does not count the line breaks.
  const most = partBytes + maxRowBytes + 2 ** 20;
  const tooLarge = (): TenureError =>
    failedPrecondition(
      "part_too_large",
      `${part.key} is larger than ${most / 2 ** 20} MiB when inflated; if it has so large a row, raise TENURE_LIFECYCLE_MAX_ROW_MB`,
    );
  if (part.bytes > most) throw tooLarge();
  const body = await folder.get(part.key, part.bytes, signal);
  if (body === undefined || hash("sha256", body) !== part.sha256) {
    const fault = body === undefined ? "is missing" : "does not have the SHA-256 that the manifest gives";
    throw failedPrecondition("bad_checksum", `${part.key} ${fault}; copy it again`);
  }
  // Gzip ends with the inflated size. It is not trusted, but with room for that much nothing has to be copied.
  const chunkSize = Math.min(body.length < 4 ? 0 : body.readUInt32LE(body.length - 4), most) + 1024;
  return promisify(gunzip)(body, { maxOutputLength: most, chunkSize }).catch((error: NodeJS.ErrnoException) => {
    throw error.code === "ERR_BUFFER_TOO_LARGE" ? tooLarge() : invalidExport(`${part.key} is not gzip`);
  });
}

/** The fields of a table's first record, which stand in for the columns that an older manifest does not list. */
async function columnsIn(
  context: ImportContext,
  { name: dataset, parts: [part] }: z.output<typeof datasetSchema>,
): Promise<Omit<ExportedColumn, "field">[]> {
  if (part === undefined || !dataset.includes(".") || context.source.skip?.includes(dataset)) return [];
  const lines = await readPart(context, part);
  const end = lines.indexOf("\n");
  const fields = Object.keys(parseJson(end === -1 ? lines : lines.subarray(0, end), part.key) ?? {});
  return fields.map((field) => ({ name: field, largeObject: false }));
}

function parseJson(text: Buffer, what: string): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(text));
  } catch {
    throw invalidExport(`${what} is not JSON`);
  }
}

export function invalidExport(fault: string): TenureError {
  return failedPrecondition("invalid_export", fault);
}
