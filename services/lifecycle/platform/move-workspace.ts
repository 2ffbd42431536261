import { randomBytes, randomUUID } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { failedPrecondition, messageOf, TenureError } from "../../../libs/shared/errors.ts";
import { type Move, type MoveSide, requireStanding } from "../move/move.ts";
import { recordParticipant } from "../participants/model.ts";
import { keySegment } from "../staging/staging.ts";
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
 * stopped, run it again or call `cancelMove`. It changes neither record, and deletes nothing.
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
      await requireUnchanged();
      move = await source.advanceMove({ workspaceId, state: "handed_over", id, otherId: arriving.id }, signal);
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

/**
 * Lets the workspace's schedules run on the source again. After the handover, the target must first confirm that its copy
 * has run nothing and never will; `targetNeverRan` is your own word for that, for a target that is gone.
 */
export async function cancelMove(
  source: LifecycleClient,
  target: LifecycleClient | undefined,
  named: string,
  { signal, targetNeverRan }: Pick<DriverOptions, "signal"> & { targetNeverRan?: boolean } = {},
): Promise<{ cancelled: boolean }> {
  const { workspace, move } = await source.getMove({ workspaceId: named }, signal);
  if (move === undefined) return { cancelled: false };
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

  if (state !== "leaving" && !targetNeverRan) {
    if (target === undefined)
      throw failedPrecondition(
        "move_conflict",
        "The workspace has been handed over; name the target with --to, so that it can give it back",
      );
    requireCopyOf(move, await target.getMove({ workspaceId }, signal).catch(onTarget));
    await target.advanceMove({ workspaceId, state: "abandoned", id: otherId, otherId: id }, signal).catch(onTarget);
  }
  await source.advanceMove({ workspaceId, state: "staying", id, otherId }, signal);
  return { cancelled: true };
}

function requireCopyOf({ id, otherId }: Move, { move }: MoveSide): void {
  if (move?.id === otherId && move.otherId === id) return;
  const message =
    "The workspace was handed over to a copy that this target does not have: it is in another database, has moved on, or was erased";
  throw failedPrecondition("move_conflict", message);
}

function requireReady(here: MoveSide, there: MoveSide, { dryRun }: MoveOptions): void {
  try {
    requireFreeTarget(here, there);
    if (dryRun) return;
    requireStanding(here.workspace, "suspended");
    requireStanding(there.workspace, "provisioning");
  } catch (error) {
    throw here.move?.state === "leaving" ? unfinished(error) : error;
  }
}

function requireFreeTarget(here: MoveSide, { move }: MoveSide): void {
  if (move === undefined || (move.state === "arriving" && move.otherId === here.move?.id)) return;
  const message =
    move.state === "arrived"
      ? "The workspace has already been moved to the target; check which service is which"
      : `The target has what an earlier move left of the workspace (${move.state}); erase it there first`;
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

/** Exports everything under a key that lives only in this call, and checks it against the target. */
async function stageCopy(
  source: LifecycleClient,
  target: LifecycleClient,
  workspaceId: string,
  options: MoveOptions,
): Promise<{ checked: CheckedImport; requireUnchanged(): Promise<void> }> {
  const { bucket, concurrency, onProgress, signal } = options;
  const [moveKey, prefix] = [randomBytes(32), `moves/${keySegment(workspaceId)}/${randomUUID()}`];

  async function digests(): Promise<Map<string, string>> {
    const found = new Map<string, string>();
    for (const { participant, name, rows } of (await source.planExport({ workspaceId, moveKey }, signal)).datasets) {
      if (rows > 0 && participant !== recordParticipant)
        found.set(name, (await source.digestTable({ workspaceId, table: name, moveKey }, signal)).sum);
    }
    return found;
  }

  // A suspension stops only those who ask for it. A row that is written after the snapshot would be left behind.
  const before = options.dryRun ? undefined : await digests();
  async function requireUnchanged(): Promise<void> {
    if (before === undefined) return;
    const now = await digests();
    const changed = [...new Set([...before.keys(), ...now.keys()])].filter(
      (name) => before.get(name) !== now.get(name),
    );
    if (changed.length === 0) return;
    const message = `The workspace's rows in ${changed.join(", ")} changed on the source during the move; stop whatever writes them`;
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
  return reworded(
    error,
    (message) => `${message}\nThe workspace's schedules stay stopped until you run the move again, or cancel it`,
  );
}
