import { randomUUID } from "node:crypto";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import type { Outlet } from "../dispatch/kind-dispatcher.ts";
import type { Room } from "../dispatch/rotation.ts";
import { type Kind, runsPerCall } from "../kinds/kind.ts";
import type { Claimed } from "../runs/claim.ts";
import { type StartRequest, startClaimed } from "../runs/start.ts";
import type { RunStore } from "../runs/store.ts";
import type { KindRunner } from "./kind-runner.ts";
import type { Leased } from "./recorder.ts";

const largestClaim = 500;
/** A slot that comes free ends the wait sooner. */
const waitMs = 100;

/** Claims a direct kind's runs for the room that this worker has, leases them in the same transaction, and runs them. */
export class DirectOutlet implements Outlet {
  readonly kind: Kind;
  readonly #store: RunStore;
  readonly #runner: KindRunner;
  readonly #runsPerCall: number;

  constructor(store: RunStore, runner: KindRunner) {
    this.kind = runner.kind;
    this.#store = store;
    this.#runner = runner;
    this.#runsPerCall = runsPerCall(runner.kind);
  }

  room(claiming: number): Promise<Room & { waitMs: number }> {
    return Promise.resolve({ ...this.#room(claiming), waitMs });
  }

  #room(claiming: number): Room {
    const { capacity, isBehindOnRecords } = this.#runner;
    if (isBehindOnRecords) return { runs: 0 };
    // Handlers get through much of what they have before a claim that is under way brings more.
    if (capacity.isQuick) return { runs: Math.min(capacity.roomToLease(claiming >> 2), largestClaim) };
    const calls = capacity.roomToLease(Math.ceil(claiming / this.#runsPerCall));
    if (this.#runsPerCall > 1 && calls > 0) return { runs: this.#runsPerCall };
    // Who has which slots is not known until the other claim has ended.
    if (claiming > 0) return { runs: 0 };
    const forIdle = Math.max(calls, capacity.freeSlots) * this.#runsPerCall;
    const slots = { used: capacity.slotsByWorkspace, forIdle: Math.min(forIdle, largestClaim) };
    return { runs: Math.min(calls, largestClaim), slots };
  }

  async deliver(claiming: (tx: Transaction) => Promise<Claimed>): Promise<Claimed> {
    const runner = this.#runner;
    let requests: StartRequest[] = [];
    let askedAt = 0;
    const { claimed, conclude } = await this.#store.db
      .transaction(async (tx) => {
        const claimed = await claiming(tx);
        const lease = randomUUID();
        requests = claimed.offers.map(({ runId, workspaceId }) => ({ runId, workspaceId, lease, holdSuspect: true }));
        askedAt = performance.now();
        return { claimed, conclude: await startClaimed(this.#store, tx, this.kind, requests, runner.recorder.leadMs) };
      })
      .catch((error: unknown) => {
        // The commit may have gone through, and only its answer been lost.
        runner.giveBack(requests);
        throw error;
      });

    const leased: Leased[] = [];
    for (const [index, start] of conclude().entries()) {
      if (typeof start === "object") leased.push({ grant: start, askedAt });
      else if (start === "suspect") runner.startApart(requests[index] as StartRequest);
    }
    for (let from = 0; from < leased.length; from += this.#runsPerCall)
      runner.run(leased.slice(from, from + this.#runsPerCall));
    return claimed;
  }
}
