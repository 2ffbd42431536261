import { hash } from "node:crypto";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import type { Dataset } from "../../../libs/shared/participant.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import {
  type BoundParticipant,
  isExported,
  recordParticipant,
  refuseFaults,
  requireParticipant,
  tablesOnRoute,
} from "../participants/model.ts";
import { obstacle, otherWorkspaceSearches, refuseObstacles, runSearches } from "../preflight/obstacles.ts";
import { isSealed } from "../staging/purpose.ts";
import { type Destination, keySegment, type Staging } from "../staging/staging.ts";
import { describeParticipant } from "../steps/describe.ts";
import type { WorkspaceState } from "../steps/inventory.ts";
import { batchSize, readCursor, readWorkspace, type StepContext, type Target, writeCursor } from "../steps/step.ts";
import { readAtRest } from "./at-rest.ts";
import { Cutoff } from "./cutoff.ts";
import { PartWriter } from "./part-writer.ts";
import { exportedColumns, type TableBookmark } from "./read-chunk.ts";
import { readDataset } from "./read-dataset.ts";
import { endOfRange, readTable, startOf } from "./read-table.ts";
import { RecordCheck } from "./record-check.ts";
import { undecidedNames } from "./secret-names.ts";
import { requireSameStorage } from "./snapshot.ts";

export interface ExportRequest extends Target, Destination {
  dataset: string;
  batchSize?: number;
  /** RFC 3339, in UTC, with microseconds. */
  createdBefore?: string;
  cursor?: string;
  /** From `holdSnapshot`. Without one, each part is read as the database is then. */
  snapshot?: string;
  /** Lets the service divide a large table into ranges, which can be read side by side. It needs a snapshot. */
  split?: boolean;
}

export interface Part {
  key: string;
  records: number;
  bytes: number;
  sha256: string;
}

export interface ExportResult {
  workspace: WorkspaceState;
  part: Part | undefined;
  cursor: string;
  done: boolean;
  /** Where the next range starts, in the first answer about each range but the last. Otherwise empty. */
  nextRange: string;
}

interface ExportCursor {
  /** Counts from 0. */
  range: number;
  /** The parts of this range so far. */
  parts: number;
  /** True until the range's end has been looked for. */
  open: boolean;
  createdBefore?: string;
  bookmark?: TableBookmark | string;
}

const mostPartsSearched = 20;

/** Stages one part. It is read and checked whole before any of it is written, and the transaction is over by then. */
export async function exportPart(
  context: StepContext,
  staging: Staging,
  request: ExportRequest,
): Promise<ExportResult> {
  const limit = batchSize(request.batchSize ?? 0, { usual: 5000, most: 100_000 });
  const { snapshot = "", split = false } = request;
  const { maxRowBytes } = context;
  if (split && snapshot === "") throw invalidArgument("split", "needs a snapshot");
  const folder = staging.open(request);

  const { body, records, path, ...result } = await readAtRest(context, request, async (tx, model) => {
    const participant =
      request.participant === recordParticipant ? model.record : requireParticipant(model, request.participant);
    const workspace = await readWorkspace(context, tx, request.workspaceId);
    refuseFaults(participant.faults);
    const table = findTable(model.catalog, nameParts(request.dataset));
    const binding = participant.bindings.find((each) => each.table === table && isExported(each));
    const custom = new Map(Object.entries(participant.declaration.datasets ?? {})).get(request.dataset);
    const dataset = binding?.table.name ?? request.dataset;
    const rules = binding?.declaration ?? custom;
    if (rules === undefined) throw noSuchDataset(participant, dataset);

    const scope = ["export", workspace.id, participant.name, dataset, request.bucket, folder.prefix, snapshot];
    const earlier = readCursor<ExportCursor>(
      scope,
      request.cursor ?? "",
      "workspace, dataset, bucket, prefix and snapshot",
    );
    const state = earlier ?? { range: 0, parts: 0, open: true, createdBefore: request.createdBefore };
    const { range, createdBefore } = state;
    if (request.createdBefore !== undefined && request.createdBefore !== createdBefore) {
      throw invalidArgument("created_before", "was fixed by the dataset's first call; repeat that, or leave it unset");
    }

    const shape = binding && { columns: exportedColumns(binding), key: binding.key.map(({ name }) => name) };
    const check = isSealed(request) ? undefined : new RecordCheck(dataset, rules, shape, maxRowBytes);
    using part = new PartWriter(check);
    let next: ExportCursor["bookmark"];
    let nextRange = "";
    if (binding !== undefined) {
      const searches = earlier ? [] : otherWorkspaceSearches(model, workspace.id, [binding], "exported");
      refuseObstacles("The part was not staged:", [
        ...(check ? undecidedNames(binding) : []).map((message) => obstacle("secret_found", message)),
        ...(await runSearches(tx, model, searches)),
      ]);
      const page = {
        cutoff: new Cutoff(model, workspace.id, createdBefore),
        limit,
        maxRowBytes,
        frozen: snapshot !== "" && binding.table.sharding === undefined,
      };
      let start = (state.bookmark as TableBookmark | undefined) ?? startOf(binding);
      const upTo = split && state.open ? await endOfRange(tx, binding, page, start) : undefined;
      if (upTo !== undefined) {
        nextRange = writeCursor(scope, { ...state, range: range + 1, bookmark: { ...start, after: upTo } });
        start = { ...start, upTo };
      }
      next = await readTable(tx, binding, page, start, part);
      // The part will be refused. Reading on finds the other decisions to make, which would each cost a restart.
      for (let more = next, read = 0; check?.hasFaults && more !== undefined && read < mostPartsSearched; read++) {
        using unstaged = new PartWriter(check);
        more = await readTable(tx, binding, page, more, unstaged);
      }
      if (snapshot !== "") await requireSameStorage(tx, tablesOnRoute(binding));
    } else {
      const page = { workspace, createdBefore, limit, cursor: state.bookmark as string | undefined };
      next = await readDataset(tx, dataset, custom as Dataset, page, part, maxRowBytes);
      // A reader may read any of them.
      if (snapshot !== "")
        await requireSameStorage(
          tx,
          participant.bindings.map((each) => each.table),
        );
    }

    check?.refuseFaults();
    const parts = state.parts + Math.min(part.records, 1);
    const [ofRange, ofPart] = [range, parts].map((number) => String(number).padStart(5, "0"));
    return {
      workspace,
      body: await part.finish(),
      records: part.records,
      path: `${participant.name}/${keySegment(dataset)}/part-${range === 0 ? "" : `r${ofRange}-`}${ofPart}.jsonl.gz`,
      cursor: next === undefined ? "" : writeCursor(scope, { ...state, parts, open: false, bookmark: next }),
      done: next === undefined,
      nextRange,
    };
  });

  if (records === 0) return { ...result, part: undefined };
  const key = await folder.put(path, body, context.signal);
  return { ...result, part: { key, records, bytes: body.length, sha256: hash("sha256", body) } };
}

/** Returns the manifest's key. */
export async function stageManifest(
  context: StepContext,
  staging: Staging,
  request: Destination & { workspaceId: string; manifest: string },
): Promise<string> {
  const folder = staging.open(request);
  if (!isJsonObject(request.manifest)) throw invalidArgument("manifest", "must be the text of a JSON object");
  await context.transaction((tx) => readWorkspace(context, tx, request.workspaceId));
  return folder.put("manifest.json", Buffer.from(request.manifest), context.signal);
}

function isJsonObject(text: string): boolean {
  try {
    return Object.getPrototypeOf(JSON.parse(text)) === Object.prototype;
  } catch {
    return false;
  }
}

function noSuchDataset(participant: BoundParticipant, name: string): TenureError {
  const known = describeParticipant(participant).datasets.join(", ") || "none";
  const message = `The participant ${participant.name} has no dataset ${JSON.stringify(name)}; it has ${known}`;
  return new TenureError("not_found", "dataset_not_found", message, { field: "dataset" });
}
