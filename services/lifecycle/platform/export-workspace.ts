import { randomUUID } from "node:crypto";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import { within } from "../../../libs/shared/waiting.ts";
import type { Part } from "../export/export.ts";
import type { ExportPlan, LeftOut, PlannedDataset } from "../export/plan-export.ts";
import type { SharedRows } from "../import/shared-rows.ts";
import type { Obstacle } from "../preflight/obstacles.ts";
import { requireKey } from "../staging/encryption.ts";
import { type Destination, keySegment } from "../staging/staging.ts";
import type { HeldSnapshot, LifecycleClient } from "./client.ts";
import { concurrencyOf, type DriverOptions } from "./workspace.ts";

export interface ExportOptions extends DriverOptions {
  bucket: string;
  /** It must be empty. Default `<workspace id>/<time of the start>`. */
  prefix?: string;
  /** The most records in a part. Default 50,000. */
  batchSize?: number;
  createdBefore?: Date;
  /** How many parts are read at a time. Default 3. */
  concurrency?: number;
}

export interface BackupOptions extends Omit<ExportOptions, "createdBefore"> {
  /** 32 random bytes. Nothing can open the backup without them. */
  key: Uint8Array;
}

export interface StagedCopy {
  manifestKey: string;
  manifest: Manifest;
  /** What would stop it from being loaded into this database again. Each says what to do. */
  loadObstacles: Obstacle[];
}

export interface Manifest {
  manifestVersion: 1;
  /** The format of the parts. */
  partVersion: 1;
  workspaceId: string;
  bucket: string;
  prefix: string;
  startedAt: string;
  finishedAt: string;
  createdBefore: string | null;
  /** The moment that every part shows, by the database's clock. */
  snapshotAt: string;
  /** The workspace's standing then. If it is `deleting` or `deleted`, an erasure may already have taken rows. */
  standing: string;
  /** False only if the workspace was `active` and `suspended` then. */
  workspaceInUse: boolean;
  /** Always empty, as an export is refused while there is one. */
  unclaimedTables: string[];
  records: number;
  datasets: (Omit<PlannedDataset, "rows"> & { records: number; parts: Part[] })[];
  leftOut: LeftOut[];
  /** Sums of the rows of no workspace that the records point at, which an import compares with its database's. */
  sharedRows: SharedRows[];
  /** Only in a backup: the last number of each sequence that the rows do not show their numbers of. */
  lastNumbers?: Record<string, string>;
}

const snapshotAttempts = 3;

/** Stages the customer's copy of a workspace, which has no secrets. */
export function exportWorkspace(
  client: LifecycleClient,
  workspaceId: string,
  options: ExportOptions,
): Promise<StagedCopy> {
  return stageWorkspace(client, workspaceId, { ...options, purpose: "export", key: undefined });
}

/** Stages all of a workspace, secrets too, encrypted with the key. */
export function backupWorkspace(
  client: LifecycleClient,
  workspaceId: string,
  options: BackupOptions,
): Promise<StagedCopy> {
  return stageWorkspace(client, workspaceId, { ...options, purpose: "backup", createdBefore: undefined });
}

/**
 * Stages every dataset from one snapshot, then the manifest; a copy without one is not complete. If the snapshot is lost,
 * it starts over with a new one, twice at most.
 */
export async function stageWorkspace(
  client: LifecycleClient,
  named: string,
  options: ExportOptions & Pick<Destination, "purpose" | "key">,
): Promise<StagedCopy> {
  const { bucket, batchSize = 50_000, createdBefore, purpose, key, signal } = options;
  if (purpose !== "export") requireKey(key);
  const concurrency = concurrencyOf(options);
  const startedAt = new Date().toISOString();
  let prefix: string | undefined;
  let firstPlan: ExportPlan | undefined;
  let loadObstacles: Obstacle[] = [];

  async function exportSnapshot({ snapshot, takenAt }: HeldSnapshot): Promise<Manifest> {
    const plan = await client.planExport({ workspaceId: named, snapshot, createdBefore, purpose }, signal);
    ({ loadObstacles } = plan);
    const { id: workspaceId, standing, status } = plan.workspace;
    requireNotOvertaken((firstPlan ??= plan), plan);
    if (prefix === undefined) {
      prefix = options.prefix?.replace(/\/$/, "") ?? `${keySegment(workspaceId)}/${startedAt.replace(/[-:]/g, "")}`;
      await client.reservePrefix({ bucket, prefix, exportId: randomUUID() }, signal);
    }
    const request = { workspaceId, bucket, prefix, batchSize, createdBefore, snapshot, purpose, key, split: true };
    const datasets = await readDatasets(client, plan.datasets, request, { ...options, concurrency });
    return {
      manifestVersion: 1,
      partVersion: 1,
      workspaceId,
      bucket,
      prefix,
      startedAt,
      finishedAt: new Date().toISOString(),
      createdBefore: createdBefore?.toISOString() ?? null,
      snapshotAt: takenAt,
      standing,
      workspaceInUse: standing !== "active" || status !== "suspended",
      unclaimedTables: [],
      records: recordsIn(datasets),
      datasets,
      leftOut: plan.leftOut,
      sharedRows: plan.sharedRows,
      ...(purpose === "backup" && {
        lastNumbers: Object.fromEntries(Object.entries(plan.sequences).map(([name, last]) => [name, String(last)])),
      }),
    };
  }

  async function attempt(number: number): Promise<Manifest> {
    using held = await client.holdSnapshot(signal);
    try {
      return await exportSnapshot(held);
    } catch (error) {
      if (!(error instanceof TenureError) || error.reason !== "snapshot_lost") throw error;
      // A snapshot that ran out of time would do so again. The holder's answer may be just behind the step's.
      const cause = (await within(1000, held.ended)) ? await held.ended : undefined;
      if (cause instanceof TenureError && cause.reason === "snapshot_expired") throw cause;
      if (number === snapshotAttempts) throw error;
    }
    held.release();
    return attempt(number + 1);
  }

  const manifest = await attempt(1);
  const { workspaceId } = manifest;
  const staged = {
    workspaceId,
    bucket,
    prefix: manifest.prefix,
    purpose,
    key,
    manifest: `${JSON.stringify(manifest)}\n`,
  };
  return { manifestKey: await client.stageManifest(staged, signal), manifest, loadObstacles };
}

/** An export that starts over must not pass for whole if an erasure has taken rows since its first snapshot. */
function requireNotOvertaken(first: ExportPlan, now: ExportPlan): void {
  const { id, standing } = now.workspace;
  if (standing !== "deleting" && standing !== "deleted") return;
  const left = new Map(now.datasets.map(({ name, rows }) => [name, rows]));
  const shrunk = first.datasets.find(({ name, rows }) => rows > (left.get(name) ?? 0));
  if (shrunk === undefined) return;
  const message = `The export lost its snapshot, and meanwhile the workspace ${JSON.stringify(id)} is ${standing} and ${shrunk.name} has lost rows; a new export would have only what is left`;
  throw failedPrecondition("export_overtaken", message);
}

/**
 * Reads several ranges at a time. It ends, also on a failure, only once no call is in flight. After a secret it goes on with
 * the other datasets, so that one refusal lists every decision to make.
 */
async function readDatasets(
  client: LifecycleClient,
  planned: readonly PlannedDataset[],
  request: Omit<Parameters<LifecycleClient["export"]>[0], "participant" | "dataset">,
  { concurrency, signal, onProgress }: DriverOptions & { concurrency: number },
): Promise<Manifest["datasets"]> {
  const totalRows = planned.reduce((total, { rows }) => total + rows, 0);
  const partsOf = new Map(planned.map((dataset): [PlannedDataset, Part[][]] => [dataset, []]));
  // A table that was counted as empty need not be asked for.
  const waiting = planned
    .filter(({ rows, columns }) => rows > 0 || columns.length === 0)
    .map((dataset) => ({ dataset, cursor: "" }));
  const running = new Set<Promise<void>>();
  const failures: unknown[] = [];
  const secrets: string[] = [];
  let rows = 0;

  async function readRange({ dataset, cursor }: (typeof waiting)[number]): Promise<void> {
    const parts: Part[] = [];
    partsOf.get(dataset)?.push(parts);
    while (failures.length === 0) {
      const step = await client.export(
        { ...request, participant: dataset.participant, dataset: dataset.name, cursor },
        signal,
      );
      if (step.nextRange !== "") waiting.unshift({ dataset, cursor: step.nextRange });
      fill();
      if (step.part !== undefined) parts.push(step.part);
      rows += step.part?.records ?? 0;
      onProgress?.({ name: dataset.name, rows, totalRows });
      if (step.done) return;
      cursor = step.cursor;
    }
  }

  function fill(): void {
    for (const range of failures.length === 0 ? waiting.splice(0, concurrency - running.size) : []) {
      const reading: Promise<void> = readRange(range)
        .catch((error: unknown) => {
          if (error instanceof TenureError && error.reason === "secret_found") secrets.push(error.message);
          else failures.push(error);
        })
        .finally(() => running.delete(reading));
      running.add(reading);
    }
  }

  for (fill(); running.size > 0; fill()) await Promise.race(running);
  if (secrets.length > 0) throw failedPrecondition("secret_found", secrets.toSorted().join("\n"));
  if (failures.length > 0) throw failures[0];

  return [...partsOf].map(([{ rows: counted, ...dataset }, ranges]) => {
    const parts = ranges.flat();
    const records = recordsIn(parts);
    if (dataset.columns.length === 0 || records === counted) return { ...dataset, records, parts };
    const message = `${dataset.name} gave ${records} records from a snapshot in which it has ${counted}; its where must select the same rows each time, and on Citus nothing may write them meanwhile`;
    throw failedPrecondition("dataset_changed", message);
  });
}

function recordsIn(items: readonly { records: number }[]): number {
  return items.reduce((total, { records }) => total + records, 0);
}
