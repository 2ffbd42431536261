import { randomBytes, randomUUID } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { failedPrecondition, invalidArgument, messageOf, TenureError } from "../../../libs/shared/errors.ts";
import { type Move, type MoveSide, requireStanding } from "../move/move.ts";
import { recordParticipant } from "../participants/model.ts";
import { keySegment } from "../staging/staging.ts";
import type { WorkspaceState } from "../steps/inventory.ts";
import type { LifecycleClient } from "./client.ts";
import { exportWorkspace } from "./export-workspace.ts";
import { CheckedImport, type ImportOptions, type ImportReport } from "./import-workspace.ts";
import type { DriverOptions } from "./workspace.ts";

export interface MoveOptions extends Omit<ImportOptions, "prefix" | "dryRun"> {
  /** Copy the workspace as far as the bucket and check it against the target, but change neither. It may be in use. */
  dryRun?: boolean;
  /** How long to wait for running runs to end. Default 600. */
  waitSeconds?: number;
}

export interface MoveReport {
  workspaceId: string;
  /** Null if an earlier call had already copied the workspace and handed it over. */
  copied: ImportReport | null;
}

/**
 * Stops the workspace's schedules on the source, copies it, confirms the copy, and hands the schedules over. If it is
 * stopped, run it again or call `cancelMove`. It changes neither record, and deletes nothing. After the handover it copies
 * nothing more, but confirms that the source still has exactly what it handed over.
 */
export async function moveWorkspace(
  source: LifecycleClient,
  target: LifecycleClient,
  named: string,
  options: MoveOptions,
): Promise<MoveReport> {
  const { signal } = options;
  const here = await source.getMove({ workspaceId: named }, signal);
  const workspaceId = here.workspace.id;
  const there = await target.getMove({ workspaceId }, signal).catch(onTarget);
  let { move } = here;
  let copied: ImportReport | null = null;

  if (move?.state === "handed_over" || move?.state === "left") {
    requireCopyOf(move, there);
    if (there.move?.state === "abandoned")
      throw failedPrecondition("move_conflict", "The move is being cancelled; run the cancellation again");
    const changed = changedTables(move.digests, await digestsOf(source, workspaceId, options), options);
    if (changed !== "") {
      const message = `The workspace has been handed over, but its rows in ${changed} were skipped then, have changed on the source since, or were shared with a workspace that has been erased there, so erasing it there could lose them. Cancel the move and make it afresh or, if the target is in use, carry them over yourself`;
      throw failedPrecondition("source_changed", message);
    }
    if (options.dryRun) return { workspaceId, copied };
  } else {
    requireReady(here, there, options);
    if (options.dryRun)
      return { workspaceId, copied: (await stageCopy(source, target, workspaceId, options)).checked.report };
    const { id } = await leave(source, workspaceId, options);
    const { checked, requireUnchanged } = await stageCopy(source, target, workspaceId, options).catch(
      async (error: unknown) => {
        if (there.move !== undefined) return unfinished(error);
        // The target has nothing yet, so nobody should have to remember that the schedules were stopped.
        await source.advanceMove({ workspaceId, state: "staying", id }).catch(() => unfinished(error));
        throw error;
      },
    );
    try {
      const arriving = await target.advanceMove({ workspaceId, state: "arriving", otherId: id }, signal);
      await checked.load();
      const digests = await requireUnchanged();
      move = await source.advanceMove({ workspaceId, state: "handed_over", id, otherId: arriving.id, digests }, signal);
    } catch (error) {
      return unfinished(error);
    }
    copied = checked.report;
  }

  const { id, otherId } = move;
  await target.advanceMove({ workspaceId, state: "arrived", id: otherId, otherId: id }, signal).catch(unfinished);
  await source.advanceMove({ workspaceId, state: "left", id, otherId }, signal).catch(unfinished);
  return { workspaceId, copied };
}

interface CancelOptions extends Pick<DriverOptions, "signal"> {
  /** Your word that the copy has run nothing and never will. It counts only if the target is away, or has no such copy. */
  targetNeverRan?: boolean;
}

/**
 * Lets the workspace's schedules run on the source again. After the handover, the target must first confirm that its copy
 * has run nothing and never will.
 */
export async function cancelMove(
  source: LifecycleClient,
  target: LifecycleClient | undefined,
  named: string,
  options: CancelOptions = {},
): Promise<{ cancelled: boolean }> {
  const { signal } = options;
  const { workspace, move } = await source.getMove({ workspaceId: named }, signal);
  if (move === undefined) return { cancelled: target !== undefined && (await tellTarget(target, workspace, options)) };
  const [workspaceId, { state, id, otherId }] = [workspace.id, move];
  if (state !== "leaving" && state !== "handed_over" && state !== "left")
    throw failedPrecondition(
      "move_conflict",
      `The workspace's move is ${state} here, so this is its target; cancel it on the source`,
    );
  // The source would refuse too, but only after the target had given up its copy.
  if (state === "left" && workspace.standing !== "active")
    throw failedPrecondition(
      "wrong_standing",
      `The workspace is ${workspace.standing} on the source, so it cannot stay there`,
    );

  if (state !== "leaving") {
    if (target === undefined)
      throw failedPrecondition(
        "move_conflict",
        "The workspace has been handed over; name the target with --to, so that it can give it back",
      );
    if (await hasCopy(target, workspaceId, move, options))
      await target.advanceMove({ workspaceId, state: "abandoned", id: otherId, otherId: id }, signal).catch(onTarget);
  }
  await source.advanceMove({ workspaceId, state: "staying", id, otherId }, signal);
  return { cancelled: true };
}

/** A target that was away at the cancellation still takes its copy for the living one. True if it did. */
async function tellTarget(
  target: LifecycleClient,
  { id: workspaceId, standing }: WorkspaceState,
  { signal }: CancelOptions,
): Promise<boolean> {
  if (standing !== "active") return false;
  const { move } = await target.getMove({ workspaceId }, signal).catch(onTarget);
  if (move?.state !== "arrived") return false;
  await target.advanceMove({ workspaceId, ...move, state: "abandoned" }, signal).catch(onTarget);
  return true;
}

/** Throws if the target cannot answer for the copy, unless the caller does. */
async function hasCopy(
  target: LifecycleClient,
  workspaceId: string,
  move: Move,
  options: CancelOptions,
): Promise<boolean> {
  try {
    requireCopyOf(move, await target.getMove({ workspaceId }, options.signal).catch(onTarget));
    return true;
  } catch (error) {
    const isGone =
      error instanceof TenureError &&
      (["unavailable", "not_found"].includes(error.code) || error.reason === "move_conflict");
    if (!isGone) throw error;
    if (options.targetNeverRan) return false;
    return reworded(
      error,
      (message) => `${message}\nIf you know that the copy ran nothing and never will, add --target-never-ran`,
    );
  }
}

function requireCopyOf({ id, otherId }: Move, { move }: MoveSide): void {
  if (move?.id === otherId && move.otherId === id) return;
  if (move?.id === id) throw invalidArgument("--to", "is the source's own service; name the target's");
  const message =
    "The workspace was handed over to a copy that this target does not have: it is in another database, has moved on, or was erased";
  throw failedPrecondition("move_conflict", message);
}

function requireReady(here: MoveSide, there: MoveSide, { dryRun }: MoveOptions): void {
  try {
    requireFreeTarget(here, there);
    if (dryRun) return;
    requireStanding(here.workspace, "suspended");
    if (there.workspace.standing === "active") {
      const message =
        "The workspace is active on the target too; check that --to is not the source. Its standing on the target must be provisioning";
      throw failedPrecondition("wrong_standing", message);
    }
    requireStanding(there.workspace, "provisioning");
  } catch (error) {
    throw here.move?.state === "leaving" ? unfinished(error) : error;
  }
}

function requireFreeTarget(here: MoveSide, { move }: MoveSide): void {
  if (move === undefined || (move.state === "arriving" && move.otherId === here.move?.id)) return;
  const message =
    move.state === "arrived"
      ? "The workspace has already been moved to the target; check which service is which. If that move was cancelled while the target was away, cancel it again"
      : "The target has what an earlier move left of the workspace; erase it there first";
  throw failedPrecondition("move_conflict", message);
}

async function leave(source: LifecycleClient, workspaceId: string, options: MoveOptions): Promise<Move> {
  const { waitSeconds = 600, signal } = options;
  for (const end = performance.now() + waitSeconds * 1000; ; await delay(500, undefined, { signal })) {
    try {
      return await source.advanceMove({ workspaceId, state: "leaving" }, signal);
    } catch (error) {
      if (!(error instanceof TenureError) || error.reason !== "runs_running" || performance.now() >= end) throw error;
      options.onProgress?.({ name: "waiting for running runs to end", rows: 0, totalRows: 0 });
    }
  }
}

type Digests = Move["digests"];

/** Of the tables in which the workspace has rows, except those that are skipped. */
async function digestsOf(
  source: LifecycleClient,
  workspaceId: string,
  { skip, signal }: MoveOptions,
): Promise<Digests> {
  const moveKey = randomBytes(32);
  const digests: Digests = {};
  for (const { participant, name, rows } of (await source.planExport({ workspaceId, moveKey }, signal)).datasets) {
    if (rows === 0 || participant === recordParticipant || skip?.includes(name)) continue;
    digests[name] = (await source.digestTable({ workspaceId, table: name, moveKey }, signal)).sum;
  }
  return digests;
}

/** Their names as a list, or nothing. */
function changedTables(before: Digests, now: Digests, { skip }: MoveOptions): string {
  return Object.keys({ ...before, ...now })
    .filter((name) => before[name] !== now[name] && !skip?.includes(name))
    .join(", ");
}

/** Exports everything under a key that lives only in this call, and checks it against the target. */
async function stageCopy(
  source: LifecycleClient,
  target: LifecycleClient,
  workspaceId: string,
  options: MoveOptions,
): Promise<{ checked: CheckedImport; requireUnchanged(): Promise<Digests> }> {
  const { bucket, concurrency, onProgress, signal } = options;
  const [moveKey, prefix] = [randomBytes(32), `moves/${keySegment(workspaceId)}/${randomUUID()}`];

  // A suspension stops only those who ask for it. A row that is written after the snapshot would be left behind.
  const before = options.dryRun ? undefined : await digestsOf(source, workspaceId, options);
  async function requireUnchanged(): Promise<Digests> {
    if (before === undefined) return {};
    const changed = changedTables(before, await digestsOf(source, workspaceId, options), options);
    if (changed === "") return before;
    const message = `The workspace's rows in ${changed} changed on the source during the move; stop whatever writes them`;
    throw failedPrecondition("source_changed", message);
  }

  await exportWorkspace(source, workspaceId, { bucket, prefix, concurrency, moveKey, onProgress, signal });
  const checked = await CheckedImport.of(target, workspaceId, { ...options, prefix }, moveKey);
  await requireUnchanged();
  return { checked, requireUnchanged };
}

function reworded(error: unknown, words: (message: string) => string): never {
  if (!(error instanceof TenureError)) throw error;
  throw new TenureError(error.code, error.reason, words(messageOf(error)), { field: error.field, cause: error });
}

function onTarget(error: unknown): never {
  return reworded(error, (message) => `On the target: ${message}`);
}

function unfinished(error: unknown): never {
  const advice =
    error instanceof TenureError && error.reason === "move_conflict"
      ? "Another command may be moving or cancelling it. Run this one again to see how it stands"
      : "The workspace's schedules stay stopped until you run the move again, or cancel it";
  return reworded(error, (message) => `${message}\n${advice}`);
}
