// Drives a move. Either database may have been restored since its last step, and another mover may be at work. So each
// run starts from what both sides say now, and lets the target's schedules run only after it has read the copy back itself.

import { randomBytes, randomUUID } from "node:crypto";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import { explainChanges } from "../move/baseline.ts";
import { type Move, requireStanding } from "../move/move.ts";
import type { SourceFindings } from "../move/source.ts";
import { keySegment } from "../staging/staging.ts";
import type { LifecycleClient } from "./client.ts";
import { stageWorkspace } from "./export-workspace.ts";
import { CheckedImport, type ImportOptions, type ImportReport } from "./import-workspace.ts";
import {
  conflict,
  differing,
  type Digests,
  digestsOf,
  isCopyOf,
  neverRanAdvice,
  readSides,
  reworded,
  type Sides,
  whyNotTheTarget,
} from "./move-sides.ts";
import { afterRuns, type WaitOptions } from "./workspace.ts";

export interface MoveOptions extends Omit<ImportOptions, "prefix" | "dryRun" | "acceptLosses">, WaitOptions {
  /** Copy the workspace as far as the bucket and check it against the target, but change neither. It may be in use. */
  dryRun?: boolean;
  /** Tables in which the rows under a shared user are to be copied, though their `exportShared` does not say so. */
  takeShared?: string[];
  /** Tables whose rows may have changed on the source since the handover. */
  acceptChanges?: string[];
  /** Your word that no copy has run anything, where the target cannot show that. */
  targetNeverRan?: boolean;
}

export interface MoveReport {
  workspaceId: string;
  /** Null if an earlier call had already copied the workspace, and it has arrived. */
  copied: ImportReport | null;
}

interface Moving {
  source: LifecycleClient;
  target: LifecycleClient;
  workspaceId: string;
  options: MoveOptions;
}

/**
 * Stops the workspace's schedules on the source, copies it, confirms the copy, and hands the schedules over. If it is
 * stopped, run it again or call `cancelMove`. It changes neither record, and deletes nothing. Once the workspace has
 * arrived it copies nothing more, but confirms that the source still has exactly what it handed over.
 */
export async function moveWorkspace(
  source: LifecycleClient,
  target: LifecycleClient,
  named: string,
  options: MoveOptions,
): Promise<MoveReport> {
  const sides = await readSides(source, target, named, options.signal);
  const { here, there } = sides;
  const workspaceId = here.workspace.id;
  const moving = { source, target, workspaceId, options };
  const isOurs = isCopyOf(here.move, there.move);
  if (isOurs && there.move?.state === "abandoned")
    throw conflict("The move is being cancelled; run the cancellation again");
  if (isOurs && there.move?.state === "arrived") {
    await confirmArrival(moving, sides, here.move as Move, there.move);
    return { workspaceId, copied: null };
  }

  const handed = here.move?.state === "handed_over" || here.move?.state === "left" ? here.move : undefined;
  if (handed) await requireRefillable(moving, sides, handed);
  else requireReady(sides, options);
  if (options.dryRun) return { workspaceId, copied: (await stageCopy(moving)).checked.report };
  return { workspaceId, copied: await copyAndHandOver(moving, sides, handed) };
}

/** The target has the workspace. The source may not know that yet, or no longer, if it has been restored. */
async function confirmArrival(moving: Moving, { there }: Sides, move: Move, copy: Move): Promise<void> {
  const { source, workspaceId, options } = moving;
  const { standing } = there.workspace;
  if (copy.erasing || (standing !== "active" && standing !== "provisioning"))
    throw conflict(
      `The workspace is ${copy.erasing ? "being erased" : standing} on the target, so the source may have its only copy`,
    );
  const ids = { workspaceId, id: move.id, otherId: copy.id };
  if (move.state === "leaving") {
    const now = await digestsOf(source, workspaceId, options);
    refuseChanges(differing(copy.digests, now), options);
    if (options.dryRun) return;
    await source.advanceMove({ ...ids, state: "handed_over", digests: copy.digests }, options.signal).catch(unfinished);
  } else {
    await requireAsHandedOver(moving, move);
  }
  if (!options.dryRun) await source.advanceMove({ ...ids, state: "left" }, options.signal).catch(unfinished);
}

async function requireAsHandedOver({ source, workspaceId, options }: Moving, move: Move): Promise<void> {
  if (move.erasing)
    throw conflict(
      "The source's erasure has begun, so it can no longer be compared or copied. If the target's copy is stopped, let it run with --source-gone",
    );
  refuseChanges((await source.checkMove({ workspaceId }, options.signal)).changedTables, options);
}

function refuseChanges(tables: string[], { skip = [], acceptChanges = [] }: MoveOptions): void {
  const changed = tables.filter((name) => !skip.includes(name) && !acceptChanges.includes(name));
  if (changed.length === 0) return;
  const message = `${explainChanges(changed)}. If the target is not in use yet, you can instead cancel the move and make it afresh`;
  throw failedPrecondition("source_changed", message);
}

/** The source has handed over, and the target has not taken over. Its copy is checked and filled again before it does. */
async function requireRefillable(moving: Moving, { here, there }: Sides, move: Move): Promise<void> {
  if (!isCopyOf(move, there.move))
    throw conflict(
      "The workspace was handed over to a copy that this target does not have: it is in another database, has moved on, was erased, or the target has been restored. Do not erase the source unless the workspace lives elsewhere; to stay there, cancel the move",
    );
  await requireAsHandedOver(moving, move);
  if (here.move?.state === "left" && !moving.options.targetNeverRan)
    throw conflict(
      `The move had finished, but the target has been restored to a time before that, so do not erase the source. If the target was in use, restore it to a later time, or what it ran will run again\n${neverRanAdvice}`,
    );
}

function requireReady(sides: Sides, { dryRun, targetNeverRan }: MoveOptions): void {
  const { here, there } = sides;
  try {
    requireFreeTarget(sides);
    if (dryRun) return;
    requireStanding(here.workspace, "suspended");
    if (there.workspace.standing === "active") {
      const message =
        "The workspace is active on the target too; check that --to is not the source. Its standing on the target must be provisioning";
      throw failedPrecondition("wrong_standing", message);
    }
    requireStanding(there.workspace, "provisioning");
    const doubt = here.move?.state === "leaving" && !targetNeverRan ? whyNotTheTarget(here.move, there) : undefined;
    if (doubt !== undefined) throw failedPrecondition("other_target", `${doubt}\n${neverRanAdvice}`);
  } catch (error) {
    throw here.move?.state === "leaving" && there.move?.state !== "arrived" ? unfinished(error) : error;
  }
}

function requireFreeTarget({ here, there: { move } }: Sides): void {
  if (move === undefined || isCopyOf(here.move, move)) return;
  if (here.workspace.standing !== "active" && (move.state === "arriving" || move.state === "abandoned"))
    throw conflict(
      `The workspace is ${here.workspace.standing} on the source, so the target may have its only copy. If the source has been erased, let that run with --source-gone`,
    );
  if (move.state === "arrived")
    throw conflict(
      "The workspace has already been moved to the target, by a move that the source does not know of. Check which service is which. If that move was cancelled while the target was away, cancel it again. If one database has been restored from before the move, keep the workspace suspended there",
    );
  throw conflict(
    move.state === "leaving" || move.state === "handed_over"
      ? "The workspace is being moved away from the target; run that move again, or cancel it"
      : `The target has what an earlier move left of the workspace; erase it there first, with --lives-at ${here.url}`,
  );
}

async function copyAndHandOver(
  moving: Moving,
  { here, there }: Sides,
  handed: Move | undefined,
): Promise<ImportReport> {
  const { source, target, workspaceId, options } = moving;
  const { signal } = options;
  const leave = (): Promise<Move> => source.advanceMove({ workspaceId, state: "leaving", otherUrl: there.url }, signal);
  const { id } = handed ?? (await afterRuns(leave, options));
  try {
    const { checked, digests, sharedRows, requireUnchanged } = await stageCopy(moving);
    const rows = Object.fromEntries(checked.report.tables.map((each) => [each.name, BigInt(each.records - each.kept)]));
    const { id: copyId } = await target.advanceMove(
      { workspaceId, state: "arriving", otherId: id, otherUrl: here.url, digests, rows, sharedRows },
      signal,
    );
    await checked.load();
    await requireUnchanged();
    // The source confirms it again even if it has before, since the move may have been cancelled meanwhile.
    const ids = { workspaceId, id, otherId: copyId };
    await source.advanceMove({ ...ids, state: handed?.state ?? "handed_over", digests }, signal);
    await target.advanceMove({ workspaceId, state: "arrived", id: copyId, otherId: id, digests }, signal);
    await source.advanceMove({ ...ids, state: "left" }, signal);
    return checked.report;
  } catch (error) {
    return explainFailure(moving, id, error);
  }
}

/** What went wrong, and what to do about it, depends on where the two sides are by now. */
async function explainFailure({ source, target, workspaceId }: Moving, id: string, error: unknown): Promise<never> {
  const { here, there } = await readSides(source, target, workspaceId).catch(() => unfinished(error));
  if (there.move?.state === "arrived" && there.move.otherId === id && error instanceof TenureError) {
    const message =
      "The workspace has arrived meanwhile, and the target's copy is the living one. Run the move again to see how it stands";
    throw new TenureError("failed_precondition", "move_conflict", message, { cause: error });
  }
  const isUntouched = here.move?.state === "leaving" && here.move.id === id && there.move === undefined;
  if (!isUntouched || there.workspace.standing !== "provisioning") return unfinished(error);
  // The target has nothing yet, so nobody should have to remember that the schedules were stopped.
  await source.advanceMove({ workspaceId, state: "staying", id }).catch(() => unfinished(error));
  throw error;
}

interface CheckedCopy extends Pick<SourceFindings, "sharedRows"> {
  checked: CheckedImport;
  digests: Digests;
  requireUnchanged(this: void): Promise<void>;
}

/** Exports everything under a key that lives only in this call, and checks it against the target. */
async function stageCopy({ source, target, workspaceId, options }: Moving): Promise<CheckedCopy> {
  const { bucket, concurrency, dryRun, onProgress, signal } = options;
  const sealing = { purpose: "move", key: randomBytes(32) } as const;
  const prefix = `moves/${keySegment(workspaceId)}/${randomUUID()}`;

  // A suspension stops only those who ask for it. A row that is written after the snapshot would be left behind.
  const digests = dryRun ? {} : await digestsOf(source, workspaceId, options);
  async function requireUnchanged(): Promise<void> {
    const changed = dryRun ? [] : differing(digests, await digestsOf(source, workspaceId, options));
    if (changed.length === 0) return;
    const message = `The workspace's rows in ${changed.join(", ")} changed on the source during the move; stop whatever writes them`;
    throw failedPrecondition("source_changed", message);
  }

  // Nothing reaches the bucket that the mover has not decided on.
  requireDecided(await source.checkMove({ workspaceId }, signal), options);
  await stageWorkspace(source, workspaceId, { bucket, prefix, concurrency, onProgress, signal, ...sealing });
  // After the snapshot, so that it covers every number that was drawn for the copy, and every row that is shared by now.
  const found = await source.checkMove({ workspaceId }, signal);
  requireDecided(found, options);
  const sequences = { ...found.sequences, ...options.sequences };
  const checked = await CheckedImport.of(target, workspaceId, { ...options, prefix, sequences }, sealing);
  await requireUnchanged();
  return { checked, digests, sharedRows: found.sharedRows, requireUnchanged };
}

function requireDecided({ undecided }: SourceFindings, { skip = [], takeShared = [] }: MoveOptions): void {
  const open = undecided.filter(({ name }) => !skip.includes(name) && !takeShared.includes(name));
  if (open.length === 0) return;
  const tables = open.map(({ name, rows }) => `${name} (${rows})`).join(", ");
  const flags = open.map(({ name }) => `--take-shared ${name}`).join(" ");
  const message = `Rows of ${tables} are under a row that another workspace shares, and may be about that workspace, whose erasure would not reach their copies. Declare each table with exportShared: true to copy such rows, or false to leave them; or add ${flags}`;
  throw failedPrecondition("shared_rows_undecided", message);
}

function unfinished(error: unknown): never {
  const advice =
    error instanceof TenureError && error.reason === "move_conflict"
      ? "Another command may be moving or cancelling it. Run this one again to see how it stands"
      : "The workspace's schedules stay stopped until you run the move again, or cancel it";
  return reworded(error, (message) => `${message}\n${advice}`);
}
