// Asking both databases of a move where they stand, for the drivers that move, cancel and erase.

import { failedPrecondition, invalidArgument, messageOf, TenureError } from "../../../libs/shared/errors.ts";
import { explainChanges } from "../move/baseline.ts";
import type { Move, MoveSide } from "../move/move.ts";
import { recordParticipant } from "../participants/model.ts";
import type { LifecycleClient } from "./client.ts";
import { inventoryWorkspace } from "./workspace.ts";

type Side = MoveSide & { url: string };

export interface Sides {
  here: Side;
  there: Side;
}

export type Digests = Move["digests"];

export const neverRanAdvice = "If you know that the copy ran nothing and never will, add --target-never-ran";

export async function readSides(
  source: LifecycleClient,
  target: LifecycleClient,
  named: string,
  signal?: AbortSignal,
): Promise<Sides> {
  const here = await source.getMove({ workspaceId: named }, signal);
  return { here, there: await readTarget(target, here, signal) };
}

export async function readTarget(target: LifecycleClient, here: Side, signal?: AbortSignal): Promise<Side> {
  const there = await target.getMove({ workspaceId: here.workspace.id }, signal).catch(onTarget);
  if (here.move !== undefined && there.move?.id === here.move.id)
    throw invalidArgument("--to", "is the source's own service; name the target's");
  return there;
}

/** True if `copy` is the target's side of the source's `move`. A source that is `leaving` does not know its copy's id. */
export function isCopyOf(move: Move | undefined, copy: Move | undefined): boolean {
  if (move === undefined || copy?.otherId !== move.id) return false;
  return (
    move.state === "leaving" || ((move.state === "handed_over" || move.state === "left") && move.otherId === copy.id)
  );
}

/**
 * A source that is `leaving` may have been restored, and so have handed over without knowing it. Only the target that it
 * was leaving for can say that it has not. Undefined if this one can.
 */
export function whyNotTheTarget(move: Move, there: Side): string | undefined {
  if (isCopyOf(move, there.move)) return undefined;
  if (move.otherUrl !== "" && move.otherUrl !== there.url)
    return `The workspace is being moved to ${move.otherUrl}, which may have it by now; name that with --to`;
  if (there.move === undefined && there.workspace.standing === "provisioning") return undefined;
  return `The workspace is ${there.workspace.standing} on the target, which no longer shows whether this move arrived: it may have moved on, or been erased`;
}

/** Throws unless the other database has the living workspace now, so that the one here is a spare copy. */
export async function requireLivesAt(
  client: LifecycleClient,
  home: LifecycleClient,
  named: string,
  { signal, acceptChanges = [] }: { signal?: AbortSignal; acceptChanges?: string[] },
): Promise<void> {
  const hasRows = async (each: LifecycleClient): Promise<boolean> =>
    (await inventoryWorkspace(each, named, { signal })).totalRows > 0;
  const { workspace, move } = await client.getMove({ workspaceId: named }, signal);
  if (move?.state === "leaving" || move?.state === "handed_over")
    throw failedPrecondition(
      "move_unfinished",
      "The workspace's move has not finished; run it again, or cancel it, first",
    );
  const there = await home
    .getMove({ workspaceId: workspace.id }, signal)
    .catch((error: unknown) => reworded(error, (message) => `At --lives-at: ${message}`));
  const { standing } = there.workspace;
  const state = there.move?.state;
  // A record outlives its workspace's erasure, so by itself it does not show that the workspace is there.
  const isLiving =
    move?.state === "left"
      ? isCopyOf(move, there.move) && state === "arrived" && (standing === "active" || standing === "provisioning")
      : standing === "active" &&
        (state === undefined || state === "arrived" || state === "leaving") &&
        (await hasRows(home));
  if (isLiving && !there.move?.erasing) {
    if (move !== undefined || there.move?.state !== "arrived") return;
    // A source that was restored from before the move has nothing to compare its rows with, but its target has.
    const [handed, now] = [there.move.digests, await digestsOf(client, workspace.id, { signal })];
    const changed = Object.keys(now).filter((name) => now[name] !== handed[name] && !acceptChanges.includes(name));
    if (changed.length === 0) return;
    throw failedPrecondition("source_changed", explainChanges(changed));
  }
  if (!(await hasRows(client))) return;
  const found = `${standing}, and ${there.move?.erasing ? "being erased" : state ? `its move is ${state}` : "has no move"}`;
  const message = `Nothing was deleted: ${there.url} does not have the living workspace that this is a copy of (there it is ${found}), so this may be the only one. Run the move again to see how it stands. If the workspace has moved on, add --copy spare instead; if it is to go for good, --copy only`;
  throw failedPrecondition("copy_unconfirmed", message);
}

/** Of the tables in which the workspace has rows, except those that are skipped. */
export async function digestsOf(
  source: LifecycleClient,
  workspaceId: string,
  { skip, signal }: { skip?: string[]; signal?: AbortSignal },
): Promise<Digests> {
  const purpose = "move";
  const digests: Digests = {};
  for (const { participant, name, rows } of (await source.planExport({ workspaceId, purpose }, signal)).datasets) {
    if (rows === 0 || participant === recordParticipant || skip?.includes(name)) continue;
    digests[name] = (await source.digestTable({ workspaceId, table: name, purpose }, signal)).sum;
  }
  return digests;
}

/** The names of the tables. */
export function differing(before: Digests, now: Digests): string[] {
  return Object.keys({ ...before, ...now }).filter((name) => before[name] !== now[name]);
}

export function conflict(message: string): TenureError {
  return failedPrecondition("move_conflict", message);
}

export function reworded(error: unknown, words: (message: string) => string): never {
  if (!(error instanceof TenureError)) throw error;
  throw new TenureError(error.code, error.reason, words(messageOf(error)), { field: error.field, cause: error });
}

export function onTarget(error: unknown): never {
  return reworded(error, (message) => `On the target: ${message}`);
}
