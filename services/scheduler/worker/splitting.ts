// What becomes of a batch that does not go through. Its runs may be of many workspaces, and none is to pay for another.

import type { Ending } from "../runs/ending.ts";
import type { Leased } from "./recorder.ts";

/** Two rounds of this take a batch of 1,000 workspaces apart. */
const mostParts = 32;
const shortestLimitMs = 800;

/** The parts to try by themselves after this ending. Empty if it holds for all of the runs. */
export function partsAfter(ending: Ending, runs: readonly Leased[]): Leased[][] {
  if (runs.length === 1 || ending.type === "succeeded" || ending.type === "interrupted") return [];
  const byWorkspace = [...Map.groupBy(runs, ({ grant }) => grant.workspaceId).values()];
  // Halving would cost the others a wait at each step.
  if (
    byWorkspace.length > 1 &&
    (ending.type === "deferred" || (ending.type === "fault" && ending.code === "timeout"))
  ) {
    return [...Map.groupBy(byWorkspace, (_, index) => index % mostParts).values()].map((part) => part.flat());
  }
  return ending.type === "deferred" ? [] : [runs.slice(0, runs.length >> 1), runs.slice(runs.length >> 1)];
}

/** How long a call that has several workspaces' runs may take before it is split: far longer than calls usually do. */
export class BatchTimeLimit {
  readonly #recentMs: number[] = [];

  noteSuccess(tookMs: number): void {
    if (this.#recentMs.push(tookMs) > 9) this.#recentMs.shift();
  }

  /** Infinity for the runs of one workspace. */
  msFor(runs: readonly Leased[]): number {
    if (runs.every(({ grant }) => grant.workspaceId === runs[0]?.grant.workspaceId)) return Infinity;
    const usualMs = this.#recentMs.toSorted((one, other) => one - other)[this.#recentMs.length >> 1] ?? 0;
    return Math.max(4 * usualMs, shortestLimitMs);
  }
}
