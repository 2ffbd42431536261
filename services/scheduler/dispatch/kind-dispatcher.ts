import type { Transaction } from "../../../libs/shared/database/database.ts";
import { sleep } from "../../../libs/shared/waiting.ts";
import { FailureLog } from "../failure-log.ts";
import { hasLimits, type Kind } from "../kinds/kind.ts";
import { chooseProbe, claimProbe } from "../runs/breaker.ts";
import { type Claimed, claim } from "../runs/claim.ts";
import { claimFromLines, scanLines } from "../runs/limits/lines.ts";
import { reportPositions, type RunStore } from "../runs/store.ts";
import { Alarm } from "./alarm.ts";
import { dueWorkspaces, type NextDue } from "./due.ts";
import { type Room, Rotation } from "./rotation.ts";
import { SearchStart } from "./search-start.ts";

/** Where one kind's claimed runs go: to the stream, or to this worker's handlers. */
export interface Outlet {
  readonly kind: Kind;
  /** How much it can take beside the runs that are being claimed, and when to ask again if that is nothing. */
  room(claiming: number): Promise<Room & { waitMs: number }>;
  /** Makes the claim in a transaction, and passes its runs on. */
  deliver(claiming: (tx: Transaction) => Promise<Claimed>): Promise<Claimed>;
}

/** With the longest gap that a breaker leaves between probes, this stays within 30 seconds. */
const longestProbeWaitMs = 4000;
/** Work is stamped as due a moment before that is committed, so each search goes back over the end of the last. */
const overlapMs = 250;

/** Claims one kind's due schedules for as long as its outlet has room. Each kind has its own, so none holds up another. */
export class KindDispatcher {
  readonly kind: Kind;
  readonly failures: FailureLog;
  readonly searchStart = new SearchStart();
  readonly rotation = new Rotation();
  /** Cuts short a wait for room. */
  readonly alarm = new Alarm();
  /** When it last made sure that nothing it could dispatch was waiting, by `performance.now()`. */
  lastPass = performance.now();
  readonly #store: RunStore;
  readonly #outlet: Outlet;
  #usesLines: boolean;
  #isBreakerOpen = false;
  /** Nothing that the rotation stands for came due before this. */
  #firstDueTime = 0;
  #scannedTo = 0;
  #nextScan = 0;
  #nextFullScan = 0;
  #nextProbe = 0;
  #lastOffer = 0;
  /** Claims in a row for which the rate limit had no room. */
  #rateMisses = 0;

  constructor(store: RunStore, outlet: Outlet) {
    this.kind = outlet.kind;
    this.failures = new FailureLog(store.log.child({ kind: outlet.kind.name }), "dispatching");
    this.#store = store;
    this.#outlet = outlet;
    this.#usesLines = hasLimits(outlet.kind);
  }

  /** Takes note of the kind's state, between two calls of `drain`. Returns in how many milliseconds to call that. */
  notice({ claimTime, wakeTime, isBreakerOpen, now }: NextDue, delayMs: number): number {
    if (this.#isBreakerOpen && !isBreakerOpen) this.#store.log.info({ kind: this.kind.name }, "breaker closed");
    this.#isBreakerOpen = isBreakerOpen;
    if (isBreakerOpen) return this.#nextProbe - performance.now();
    // Lines outlast the limits that made them, until they have been emptied.
    this.#usesLines = hasLimits(this.kind) || wakeTime !== null;
    const inMs = Math.min(claimTime ?? Infinity, wakeTime ?? Infinity) + delayMs - now;
    if (inMs <= 0) this.#nextScan = this.#nextFullScan = 0;
    return inMs;
  }

  /** Claims until no workspace in the rotation has more. Returns false if it found only what is locked. */
  async drain(signal: AbortSignal): Promise<boolean> {
    if (this.#isBreakerOpen) return this.#probe();
    let claimsAtOnce = 1;
    const claims = new Map<Promise<void>, number>();
    const failures: unknown[] = [];
    let hasClaimed = false;
    try {
      while (!signal.aborted && failures.length === 0) {
        if (claims.size < claimsAtOnce) await this.#scan();
        if (this.rotation.size + claims.size === 0) break;
        if (claims.size >= claimsAtOnce || this.rotation.size === 0) {
          await this.alarm.wait(100);
          continue;
        }
        const room = await this.#outlet.room(claims.values().reduce((sum, runs) => sum + runs, 0));
        if (!this.rotation.fits(room)) {
          this.lastPass = performance.now();
          await this.alarm.wait(room.waitMs);
          continue;
        }
        const claiming: Promise<void> = this.#claim(room)
          .then(({ schedules, rateWaitMs }) => {
            hasClaimed ||= schedules.length > 0;
            // A second pays only in a backlog, and claims from lines would wait for each other.
            claimsAtOnce = 2 * schedules.length > room.runs && !this.#usesLines ? 2 : 1;
            return rateWaitMs === undefined ? undefined : sleep(this.#pauseFor(rateWaitMs), signal);
          })
          .catch((error: unknown) => void failures.push(error))
          .finally(() => {
            claims.delete(claiming);
            this.alarm.wake();
          });
        claims.set(claiming, Math.max(room.runs, 1));
      }
    } finally {
      await Promise.all(claims.keys());
    }
    if (failures.length > 0) throw failures[0];
    return hasClaimed;
  }

  /** Often for what newly came due; each second, in at most 5% of the time, for what that missed. */
  async #scan(): Promise<void> {
    const began = performance.now();
    if (began < this.#nextScan) return;
    const full = began >= this.#nextFullScan;
    const start = this.searchStart.at(began);
    const { ids, firstTime, now } = this.#usesLines
      ? await scanLines(this.#store, this.kind.name, full ? 0 : this.#scannedTo - overlapMs, start)
      : await dueWorkspaces(this.#store.db, this.kind.name, full ? start : this.#scannedTo - overlapMs);
    const ended = performance.now();
    this.rotation.add(ids);
    this.#scannedTo = now;
    this.#nextScan = ended + (this.#usesLines ? 20 : 100);
    if (!full) return;
    this.#firstDueTime = firstTime;
    this.#nextFullScan = ended + Math.max(1000, 20 * (ended - began));
    if (!this.#usesLines) this.searchStart.note(firstTime, began, ended);
  }

  #claim(room: Room): Promise<Claimed> {
    const [store, kind] = [this.#store, this.kind];
    if (this.#usesLines)
      return this.#deliver((tx) => claimFromLines(store, tx, kind, (most) => this.rotation.take(room, most)));
    const shares = this.rotation.take(room);
    return this.#deliver((tx) => claim(store, tx, kind.name, shares, { since: this.#firstDueTime }));
  }

  /** Choosing a probe reads all that is due, so it gets a tenth of the time at most. */
  async #probe(): Promise<boolean> {
    const began = performance.now();
    this.#nextProbe = began + 1000;
    const probe = await chooseProbe(this.#store, this.kind.name);
    if (probe !== undefined && (await this.#outlet.room(0)).runs > 0)
      await this.#deliver((tx) => claimProbe(this.#store, tx, probe));
    this.lastPass = performance.now();
    this.#nextProbe = this.lastPass + Math.min(Math.max(10 * (this.lastPass - began), 1000), longestProbeWaitMs);
    return false;
  }

  async #deliver(claiming: (tx: Transaction) => Promise<Claimed>): Promise<Claimed> {
    const claimed = await this.#outlet.deliver(claiming);
    reportPositions(this.#store, claimed.changes);
    for (const id of claimed.exhausted) this.rotation.remove(id);
    this.lastPass = performance.now();
    this.#rateMisses = claimed.rateWaitMs === undefined ? 0 : this.#rateMisses + 1;
    if (claimed.offers.length > 0) this.#lastOffer = this.lastPass;
    return claimed;
  }

  /** Under a rate limit. It still looks up each second, to put what has come due in line. */
  #pauseFor(rateWaitMs: number): number {
    const forConsumerMs = Math.min(Math.max((performance.now() - this.#lastOffer) / 2, 10), 200);
    // A worker that keeps finding the starts taken leaves them to the one that takes them.
    const forOthersMs = this.kind.delivery === "direct" ? 2 * 3 ** Math.min(this.#rateMisses, 6) : 0;
    return Math.min(Math.max(rateWaitMs || forConsumerMs, forOthersMs), 1000);
  }
}
