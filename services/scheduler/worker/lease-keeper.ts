import type { Kind } from "../kinds/kind.ts";
import { interruption } from "../runs/ending.ts";
import { extendRuns } from "../runs/leases.ts";
import type { RunStore } from "../runs/store.ts";
import type { Attempt } from "./attempt.ts";
import type { Leased } from "./recorder.ts";

interface Kept {
  /** The latest, if the run's batch has been split. Undefined once its handler has returned. */
  attempt: Attempt | undefined;
  /** When the request that last won or renewed the lease was sent, by `performance.now()`. */
  renewedAt: number;
}

/** Renews the leases of one kind's attempts in batches, and aborts a handler whose lease is lost or in doubt. */
export class LeaseKeeper {
  readonly #store: RunStore;
  readonly #leaseMs: number;
  readonly #onFailure: (error: unknown) => void;
  readonly #kept = new Map<Leased, Kept>();
  #timer: NodeJS.Timeout | undefined;
  #renewing = false;

  constructor(store: RunStore, kind: Kind, onFailure: (error: unknown) => void) {
    this.#store = store;
    this.#leaseMs = kind.leaseSeconds * 1000;
    this.#onFailure = onFailure;
  }

  get attempts(): Set<Attempt> {
    return new Set(this.#kept.values().flatMap(({ attempt }) => (attempt ? [attempt] : [])));
  }

  keep(runs: readonly Leased[], attempt: Attempt): void {
    for (const run of runs) this.#kept.set(run, { attempt, renewedAt: this.#kept.get(run)?.renewedAt ?? run.askedAt });
    this.#timer ??= setInterval(() => this.#tick(), Math.min(this.#leaseMs / 8, 1000)).unref();
  }

  /** Keeps the leases, and lets go of their attempt: a burst has thousands that only wait to be recorded. */
  noteReturn(runs: readonly Leased[], { completion }: Attempt): void {
    if (completion.state === "committed") return this.release(runs);
    for (const run of runs) (this.#kept.get(run) as Kept).attempt = undefined;
  }

  release(runs: readonly Leased[]): void {
    for (const run of runs) this.#kept.delete(run);
  }

  #tick(): void {
    if (this.#kept.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    const now = performance.now();
    // A checkpoint renews the lease too. A quick loop keeps its row locked so much that other renewals could all miss it.
    for (const kept of this.#kept.values()) kept.renewedAt = Math.max(kept.renewedAt, kept.attempt?.progressedAt ?? 0);
    const due = [...this.#kept].filter(
      ([, { attempt, renewedAt }]) => attempt?.completion.state !== "committed" && now - renewedAt > this.#leaseMs / 4,
    );
    for (const [, { attempt, renewedAt }] of due) {
      if (now - renewedAt > this.#leaseMs) attempt?.abort(interruption("The run's lease could not be renewed"));
    }
    if (due.length > 0 && !this.#renewing) void this.#renew(due, now);
  }

  async #renew(due: [Leased, Kept][], askedAt: number): Promise<void> {
    this.#renewing = true;
    try {
      const results = await extendRuns(
        this.#store,
        due.map(([{ grant }]) => grant),
      );
      for (const [index, [, kept]] of due.entries()) {
        const { attempt } = kept;
        if (typeof results[index] === "number") kept.renewedAt = askedAt;
        if (results[index] !== "lost") continue;
        // A handler that has completed its run has no lease any more, and has lost nothing.
        if (attempt && !attempt.completion.mayHaveSucceeded)
          attempt.abort(interruption("The run was deleted, or its lease was lost"));
        else kept.renewedAt = askedAt;
      }
    } catch (error) {
      this.#onFailure(error);
    }
    this.#renewing = false;
  }
}
