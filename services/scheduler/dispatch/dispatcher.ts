import { sleep } from "../../../libs/shared/waiting.ts";
import { FailureLog } from "../failure-log.ts";
import type { RunStore } from "../runs/store.ts";
import { Alarm, listenForDue } from "./alarm.ts";
import { countDue, type NextDue, nextDue } from "./due.ts";
import { KindDispatcher, type Outlet } from "./kind-dispatcher.ts";

/** A worker knows when a run of its own lets the next one go. A scheduler behind PgBouncer has to look. */
const shortestPollMs = { stream: 25, direct: 250 };
const longestPollMs = 1000;
const longestDelayMs = 300;
const delayLastsMs = 2000;
/** How long after its last claim `runUntilIdle` waits for a run to release its schedule. */
const lingerMs = 3000;

/**
 * Sleeps until something is due, and then sets that kind's claims going. A scheduler has one for the kinds that stream, and
 * a worker for its direct kinds. Any number may share a database.
 */
export class Dispatcher {
  readonly #store: RunStore;
  readonly #kinds: ReadonlyMap<string, KindDispatcher>;
  readonly #alarm = new Alarm();
  readonly #draining = new Map<string, Promise<void>>();
  #signal = AbortSignal.abort();
  #lastClaim = -Infinity;
  /**
   * How long it leaves due work to others. That grows while they keep getting there first, so twenty workers do not all
   * search for one run. It ends with the first claim, as when the others have no more room, and after a while in any
   * case, so that none is left out for good.
   */
  #delayMs = 0;
  #lastMiss = -Infinity;

  constructor(store: RunStore, outlets: readonly Outlet[]) {
    this.#store = store;
    this.#kinds = new Map(outlets.map((outlet) => [outlet.kind.name, new KindDispatcher(store, outlet)]));
  }

  /** For the kind that has gone longest without a pass. It stays near zero while nothing is due. */
  get secondsSinceDispatch(): number {
    const now = performance.now();
    return (now - Math.min(now, ...this.#kinds.values().map(({ lastPass }) => lastPass))) / 1000;
  }

  /** Until `signal` aborts. No outage ends it. */
  async run(signal: AbortSignal): Promise<void> {
    if (this.#kinds.size === 0) return;
    await Promise.all([listenForDue(this.#store.db, () => this.#alarm.wake(), signal), this.#watch(signal, false)]);
  }

  /** The same, but only until nothing is due. */
  runUntilIdle(signal: AbortSignal): Promise<void> {
    return this.#watch(signal, true);
  }

  /** The kind's outlet may have room again. */
  noteRoom(kind: string): void {
    this.#kinds.get(kind)?.alarm.wake();
  }

  /** A run has ended whose schedule may have the next one due. This spares the search that would find it. */
  noteDue(kind: string, workspaceId: string): void {
    const dispatcher = this.#kinds.get(kind);
    if (dispatcher === undefined) return;
    dispatcher.rotation.addLast(workspaceId);
    dispatcher.alarm.wake();
    this.#start(dispatcher, false);
  }

  /** True if another workspace has work of the kind that is due and unclaimed, as far as the last search knew. */
  hasOthersDue(kind: string, workspaceId: string): boolean {
    return this.#kinds.get(kind)?.rotation.hasOtherThan(workspaceId) ?? false;
  }

  async #watch(signal: AbortSignal, untilIdle: boolean): Promise<void> {
    const failures = new FailureLog(this.#store.log, "looking for due schedules");
    const streams = this.#kinds.values().some(({ kind }) => kind.delivery === "stream");
    const leastMs = shortestPollMs[streams ? "stream" : "direct"];
    this.#signal = signal;
    signal.addEventListener("abort", () => {
      for (const { alarm } of this.#kinds.values()) alarm.wake();
      this.#alarm.wake();
    });
    while (!signal.aborted) {
      if (performance.now() - this.#lastMiss > delayLastsMs) this.#delayMs = 0;
      // Work tends to follow work, and behind PgBouncer no notification says so.
      let waitMs = Math.min(Math.max((performance.now() - this.#lastClaim) / 2, leastMs), longestPollMs);
      try {
        waitMs = Math.min(waitMs, await this.#startDueKinds());
        failures.worked();
        // A run that has just been offered may be about to release its schedule's next occurrence.
        if (untilIdle && this.#draining.size === 0 && !(await this.#isCatchingUp())) return;
      } catch (error) {
        failures.failed(error);
        waitMs = longestPollMs;
      }
      const restMs = Math.min(waitMs, this.#delayMs);
      if (restMs > 0) await sleep(restMs, signal);
      await this.#alarm.wait(waitMs - restMs);
    }
    await Promise.all(this.#draining.values());
  }

  async #isCatchingUp(): Promise<boolean> {
    return (
      performance.now() - this.#lastClaim < lingerMs && (await countDue(this.#store.db, [...this.#kinds.keys()])) > 0
    );
  }

  /** Returns the time until the next of the other kinds is due. */
  async #startDueKinds(): Promise<number> {
    const resting = [...this.#kinds.values()].filter(({ kind }) => !this.#draining.has(kind.name));
    if (resting.length === 0) return Infinity;
    const began = performance.now();
    const searches = resting.map(({ kind, searchStart }) => ({ name: kind.name, since: searchStart.at(began) }));
    const due = await nextDue(this.#store.db, searches);
    let soonest = Infinity;
    for (const [index, dispatcher] of resting.entries()) {
      if (this.#draining.has(dispatcher.kind.name)) continue;
      const next = due[index] as NextDue;
      const inMs = dispatcher.notice(next, this.#delayMs);
      dispatcher.searchStart.note(Math.min(next.claimTime ?? Infinity, next.now), began, performance.now());
      if (inMs <= 0) {
        this.#start(dispatcher, !next.isBreakerOpen);
      } else {
        dispatcher.lastPass = performance.now();
        soonest = Math.min(soonest, inMs);
      }
    }
    return soonest;
  }

  /** `wasDue` says that work has been seen, so that finding none means that another process has it. */
  #start(dispatcher: KindDispatcher, wasDue: boolean): void {
    const { name } = dispatcher.kind;
    if (!this.#draining.has(name) && !this.#signal.aborted) this.#draining.set(name, this.#drain(dispatcher, wasDue));
  }

  async #drain(dispatcher: KindDispatcher, wasDue: boolean): Promise<void> {
    try {
      const hasClaimed = await dispatcher.drain(this.#signal);
      dispatcher.failures.worked();
      // What is due and could not be claimed is locked by a caller, or by another dispatcher.
      if (hasClaimed) this.#lastClaim = performance.now();
      else if (wasDue) await sleep(50, this.#signal);
      if (wasDue && !hasClaimed) this.#lastMiss = performance.now();
      if (wasDue) this.#delayMs = hasClaimed ? 0 : Math.min(2 * this.#delayMs + 100 * Math.random(), longestDelayMs);
    } catch (error) {
      dispatcher.failures.failed(error);
      await sleep(longestPollMs, this.#signal);
    }
    this.#draining.delete(dispatcher.kind.name);
    this.#alarm.wake();
  }
}
