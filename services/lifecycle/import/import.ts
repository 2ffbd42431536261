// The steps of an import that only read: planning it, and checking each part. `load.ts` has those that write.

import type { Transaction } from "../../../libs/shared/database/database.ts";
import { failedPrecondition, invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import type { Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { other, row } from "../catalog/table-sql.ts";
import { countOf, tally } from "../catalog/tally.ts";
import type { LeftOut } from "../export/plan-export.ts";
import { hasMoves, readMove, requireStanding } from "../move/move.ts";
import { refuseFaults } from "../participants/model.ts";
import { belongs, mayBeShared } from "../participants/ownership.ts";
import { obstacle, type Obstacle, refuseObstacles, runSearches } from "../preflight/obstacles.ts";
import type { WorkspaceState } from "../steps/inventory.ts";
import { readWorkspace } from "../steps/step.ts";
import { matchAnonymized } from "./anonymized.ts";
import { type Approach, approachesTo, insertObstacles, mayGoSideBySide, type Setting, untried } from "./approach.ts";
import { type KeySet, uniqueKeys } from "./collisions.ts";
import { addDigests, type Digest } from "./digest.ts";
import { filledLoads, layoutOf, type Load, type SourcePart } from "./layout.ts";
import { conflictSearches, keySets, missingSearches, ownershipSearches, removeKept } from "./row-checks.ts";
import {
  addPart,
  areKeysFree,
  besideReal,
  countUnshared,
  createScratch,
  digestScratch,
  removePresent,
  tryComputed,
} from "./scratch.ts";
import { keysAhead, type SequenceKey, sequenceObstacles } from "./sequences.ts";
import { shardObstacles } from "./shards.ts";
import { type SharedRows, sumSharedRowsHere } from "./shared-rows.ts";
import type { ImportContext } from "./source.ts";

export interface ImportedTable {
  name: string;
  /** Those that digests cover. */
  columns: string[];
  parts: number;
  records: number;
  /** How many the workspace has in it now, and shares with no other. */
  rows: number;
  /** True if other workspaces can share its rows. */
  shared: boolean;
  sideBySide: boolean;
}

export interface ImportPlan {
  workspace: WorkspaceState;
  manifestSha256: string;
  obstacles: Obstacle[];
  /** In the order in which to load them. */
  tables: ImportedTable[];
  skipped: string[];
  leftOut: LeftOut[];
  /** What the sums of the parts' `sharedRows` must be. */
  sharedRows: SharedRows[];
  /** In words, what only the load itself can show to work. If there is any, load `all` tables at once. */
  untried: string[];
}

export interface PartRequest {
  workspaceId: string;
  table: string;
  /** Counts from 0. */
  part: number;
}

export interface PartFindings {
  obstacles: Obstacle[];
  digest: Digest;
  /** Of the rows that are already there. */
  present: Digest;
  /** In a table that is `shared`: how many of those are the workspace's alone. */
  unshared: number;
  /** How many others are not to be loaded, by `keepShared`. */
  kept: number;
  sequenceKeys: SequenceKey[];
  sharedRows: SharedRows[];
  has: KeySet[];
  needs: KeySet[];
  unique: KeySet[];
}

/** With `lock`, the workspace must be provisioning, and stays so until the commit. */
export async function begin(
  context: ImportContext,
  tx: Transaction,
  named: string,
  options: { lock?: boolean } = {},
): Promise<Setting & { workspace: WorkspaceState }> {
  const model = await context.models.current(tx);
  const workspace = await readWorkspace(context, tx, named, options);
  if (options.lock) requireStanding(workspace, "provisioning");
  refuseFaults([...new Set(model.participants.flatMap(({ faults }) => faults))]);
  const layout = await layoutOf(context, model);
  if (layout.manifest.workspaceId !== workspace.id) {
    const message = `The copy is of the workspace ${JSON.stringify(layout.manifest.workspaceId)}, not ${JSON.stringify(workspace.id)}; an import keeps every id, so name that one`;
    throw failedPrecondition("other_workspace", message);
  }
  const choices = { ...context.source, sequences: { ...layout.manifest.lastNumbers, ...context.source.sequences } };
  return { model, layout, workspace, workspaceId: workspace.id, choices, imports: context.models.declarations.imports };
}

export function planImport(context: ImportContext, request: { workspaceId: string }): Promise<ImportPlan> {
  return context.reading(async (tx) => {
    const setting = await begin(context, tx, request.workspaceId);
    const { layout, workspace } = setting;
    const loads = [...layout.loads.values()];
    const approaches = await approachesTo(tx, setting, filledLoads(layout));
    const sideBySide = new Set(approaches.filter((each) => mayGoSideBySide(setting, each)).map(({ load }) => load));
    const counts = await tally(
      tx,
      loads.map(({ binding }) => countOf(binding, belongs(binding, row, workspace.id, { scope: "sole" }))),
    );
    return {
      workspace,
      manifestSha256: layout.manifest.sha256,
      obstacles: [...(await moveObstacles(tx, setting)), ...schemaObstacles(setting, approaches)],
      tables: loads.map((load, index) => ({
        name: load.binding.table.name,
        columns: load.compared.map(({ name }) => name),
        parts: load.parts.length,
        records: load.records,
        rows: counts[index] as number,
        shared: mayBeShared(load.binding),
        sideBySide: sideBySide.has(load),
      })),
      skipped: layout.skipped,
      leftOut: layout.manifest.leftOut,
      sharedRows: layout.sharedRows,
      untried: approaches.flatMap((each) => untried(setting, each)),
    };
  });
}

/** What stands in the way whatever the rows are. */
export function schemaObstacles(setting: Setting, approaches: readonly Approach[]): Obstacle[] {
  const { model, layout, choices } = setting;
  const hooked = approaches.find(({ load }) => load.binding.declaration.beforeDelete)?.load.binding.table;
  const message = `${hooked?.name} has a beforeDelete, so an erasure must know that the workspace was imported; run \`tenure migrate\`, which makes the table for that`;
  return [
    ...(hooked !== undefined && !hasMoves(model) ? [obstacle("not_migrated", message)] : []),
    ...layout.obstacles,
    ...approaches.flatMap(({ load }) => shardObstacles(setting, load)),
    ...insertObstacles(setting, approaches),
    ...approaches.flatMap((each) => sequenceObstacles(each, choices.sequences ?? {})),
  ];
}

/** A restore must not be mixed with what a move has left here. A move loads only while its own side is `arriving`. */
export async function moveObstacles(tx: Transaction, setting: Setting, isLoading = false): Promise<Obstacle[]> {
  const isMove = setting.choices.purpose === "move";
  const state = (await readMove(tx, setting.model, setting.workspaceId))?.state;
  if (isMove ? !isLoading || state === "arriving" : state === undefined) return [];
  const message = isMove
    ? "The workspace's move is not arriving here"
    : "The workspace has been moved to or from this database, or is being; finish that, or erase the workspace here, first";
  return [obstacle("move_conflict", message)];
}

export function requirePart({ model, layout }: Setting, request: PartRequest): { load: Load; part: SourcePart } {
  refuseObstacles("The copy does not fit the database:", layout.obstacles);
  const load = layout.loads.get(findTable(model.catalog, nameParts(request.table)) as Table);
  if (load === undefined) throw invalidArgument("table", "is not one that PlanImport lists");
  const part = load.parts[request.part];
  if (part === undefined) throw invalidArgument("part", `must be at least 0, and below ${load.parts.length}`);
  return { load, part };
}

export async function checkPart(context: ImportContext, request: PartRequest): Promise<PartFindings> {
  try {
    return await context.reading(async (tx) => {
      const setting = await begin(context, tx, request.workspaceId);
      const { model, workspaceId } = setting;
      const { load, part } = requirePart(setting, request);
      const approach = (await approachesTo(tx, setting, load.cycle)).find((each) => each.load === load) as Approach;
      const scratch = await createScratch(tx, approach);
      await addPart(context, tx, scratch, part);
      await tryComputed(tx, scratch, part);

      const digest = await digestScratch(tx, scratch);
      const sets = await keySets(tx, setting, scratch);
      const sequenceKeys = await keysAhead(tx, scratch, setting.choices.sequences ?? {});
      const records = besideReal(scratch, other);
      const sharedRows = await sumSharedRowsHere(tx, model, load.binding, records, setting.layout.sharedRows);
      const ties = await runSearches(tx, model, [
        ...ownershipSearches(setting, scratch),
        ...missingSearches(setting, scratch),
      ]);
      await matchAnonymized(tx, setting, scratch);
      const isKeyFree = await areKeysFree(tx, scratch);
      const findConflicts = (): Promise<Obstacle[]> =>
        runSearches(tx, model, conflictSearches(setting, scratch, isKeyFree));
      // A row that is already there has a key that is taken. Mostly none is, which saves looking each row up twice.
      const isAllNew = load.key.length > 0 && !mayBeShared(load.binding) && (await findConflicts()).length === 0;
      const unshared = mayBeShared(load.binding) ? await countUnshared(tx, scratch, workspaceId) : 0;
      const present = isAllNew ? addDigests([]) : await removePresent(tx, scratch, workspaceId);
      const kept = await removeKept(tx, setting, scratch);
      const conflicts = isAllNew ? [] : await findConflicts();
      const unique = await uniqueKeys(tx, setting, scratch);
      const obstacles = [...conflicts, ...ties];
      return { obstacles, digest, present, unshared, kept, sequenceKeys, sharedRows, unique, ...sets };
    });
  } catch (error) {
    // These are about this part alone, and the caller can go on to find what is wrong with the others.
    const ofPart = /^(bad_checksum|invalid_export|omitted_column|part_too_large|sequence_exhausted|sequence_cached)$/;
    if (!(error instanceof TenureError) || !ofPart.test(error.reason)) throw error;
    const [obstacles, none] = [[obstacle(error.reason, error.message)], addDigests([])];
    return {
      obstacles,
      digest: none,
      present: none,
      unshared: 0,
      kept: 0,
      sequenceKeys: [],
      sharedRows: [],
      has: [],
      needs: [],
      unique: [],
    };
  }
}
