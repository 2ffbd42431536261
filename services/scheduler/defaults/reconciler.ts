// Keeps the stored schedules in line with the config: `everyWorkspace`, `global`, and the kinds' policies. It keeps no record of
// how far it has come. Each pass finds what is out of line and changes that in small transactions, so any replica can finish
// what another was killed in.

import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage, sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { within } from "../../../libs/shared/waiting.ts";
import { type Declaration, declarationOf } from "../kinds/declaration.ts";
import { selectDeclarations } from "../library/defaults.ts";
import type { RunStore } from "../runs/store.ts";
import { alignSchedules, coverageOf, coverWorkspaces, type Outcome } from "./cover.ts";
import { agree, beat, isCheckDue, leave } from "./replicas.ts";
import { type Coverage, findSchedules, findWorkspaces, mostFound } from "./survey.ts";

const batchSize = 500;
/** With the beat that finds it due, a new workspace has its default within a minute. */
const longestCheckMs = 45_000;
const longestSweepMs = 600_000;
/** The next survey waits this many times as long as the last one took. So a small database is looked at often, and a large one costs little. */
const restFactor = 2000;
const lockNotAvailable = "55P03";

export class Reconciler {
  readonly #store: RunStore;
  readonly #id = randomUUID();
  readonly #declarations: readonly Declaration[];
  /** After a lapse, the others get this many beats to show that they too are alive. */
  #beatsToWait = 0;
  #inForce: string | undefined;
  #due: readonly string[] = [];
  #sweepAt = Infinity;

  constructor(store: RunStore) {
    this.#store = store;
    this.#declarations = [...store.kinds.values()].map(declarationOf);
  }

  /** Says that this replica is alive, and puts in force what all agree on. Call it every `beatMs`, also during a pass. */
  async beat(): Promise<void> {
    const { db, log } = this.#store;
    let heard = await beat(db.pool, this.#id, this.#declarations);
    this.#beatsToWait = heard.hadLapsed ? 2 : Math.max(this.#beatsToWait - 1, 0);
    const isOurs =
      Object.keys(heard.digests).length === this.#declarations.length &&
      this.#declarations.every(({ kind, digest }) => heard.digests[kind] === digest);
    const kinds = isOurs || this.#beatsToWait > 0 ? [] : await agree(db.pool, this.#declarations);
    if (kinds.length > 0) {
      log.info({ kinds }, "the schedulers agree on these kinds' declarations");
      heard = await beat(db.pool, this.#id, this.#declarations);
    }
    const inForce = Object.values(heard.digests).sort().join();
    if (inForce !== this.#inForce) this.#sweepAt = 0;
    [this.#inForce, this.#due] = [inForce, heard.due];
  }

  /** Does what the last beat found due. With nothing, it makes no call. */
  async pass(signal: AbortSignal): Promise<void> {
    const due = this.#due;
    this.#due = [];
    // What is to stop goes first. A kind whose condition fails must not keep the others waiting.
    const failures: unknown[] = [];
    if (performance.now() >= this.#sweepAt) await this.#sweep(signal).catch((error: unknown) => failures.push(error));
    for (const kind of due) await this.#check(kind, signal).catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw failures[0];
  }

  /** For a process that does not stay. */
  async once(signal: AbortSignal): Promise<void> {
    await this.beat();
    await this.pass(signal).finally(() => this.leave());
  }

  /** A replica that cannot say so is taken for dead half a minute later. */
  async leave(): Promise<void> {
    await within(1000, leave(this.#store.db.pool, this.#id));
  }

  async #check(kind: string, signal: AbortSignal): Promise<void> {
    const { db, workspaces } = this.#store;
    const coverage = coverageOf(this.#store, (await selectDeclarations(db.pool, kind)).get(kind));
    if (signal.aborted || !coverage || !(await this.#putOff(coverage, longestCheckMs, isCheckDue))) return;
    const began = performance.now();
    const ids = await db.transaction((tx) => findWorkspaces(tx, workspaces, coverage));
    const surveyMs = performance.now() - began;
    const work = (tx: Transaction, some: readonly string[]): Promise<Outcome> =>
      coverWorkspaces(this.#store, tx, coverage, some);
    const changed = await this.#inBatches(ids, work, signal, { kind });
    // For a global kind, and for whatever had to be left, the batches are part of each look.
    const restMs = restFactor * (changed > 0 ? surveyMs : performance.now() - began);
    const isCutShort = signal.aborted || (ids.length === mostFound && changed > 0);
    // A global kind has no workspace to wait for it.
    const longestMs = coverage.declaration.schedule.isGlobal ? longestSweepMs : longestCheckMs;
    await this.#putOff(coverage, isCutShort ? 0 : Math.min(restMs, longestMs - (performance.now() - began)));
  }

  /** The replicas share the time of a kind's next check, so that more of them cost no more. False if it was not changed. */
  async #putOff({ declaration }: Coverage, ms: number, condition = sql.fragment`true`): Promise<boolean> {
    const { rowCount } = await this.#store.db.pool.query(sql.unsafe`
      update tenure.declarations set check_at = tenure.now() + ${ms}::float8 * interval '1 ms'
      where kind = ${declaration.kind} and digest = ${declaration.digest} and ${condition}`);
    return rowCount > 0;
  }

  /** It is repeated, since a process with another config may still be saving schedules, and a move may bring some. */
  async #sweep(signal: AbortSignal): Promise<void> {
    const began = performance.now();
    this.#sweepAt = began + longestCheckMs;
    const keys = await this.#store.db.transaction(findSchedules);
    const restMs = Math.min(
      restFactor * (performance.now() - began),
      keys.length > 0 ? longestCheckMs : longestSweepMs,
    );
    // A beat may have found a newer declaration meanwhile.
    if (this.#sweepAt > 0) this.#sweepAt = began + restMs;
    await this.#inBatches(keys, (tx, some) => alignSchedules(this.#store, tx, some), signal, {});
  }

  /** Three batches are under way at a time, so that this process and PostgreSQL work side by side. Returns how many changed. */
  async #inBatches<Item>(
    items: readonly Item[],
    work: (tx: Transaction, some: readonly Item[]) => Promise<Outcome>,
    signal: AbortSignal,
    about: { kind?: string },
  ): Promise<number> {
    const { db, log } = this.#store;
    let [next, changed] = [0, 0];
    const faults: object[] = [];
    // A batch that fails is tried in halves, so that one record which is locked or cannot be read costs only itself.
    const attempt = async (some: readonly Item[]): Promise<void> => {
      if (signal.aborted) return;
      try {
        const outcome = await db.transaction((tx) => work(tx, some));
        changed += outcome.changed;
        faults.push(
          ...outcome.left.map(({ workspaceId, id, error }) => ({ workspace: workspaceId, schedule: id, err: error })),
        );
      } catch (err) {
        if (isDatabaseOutage(err)) throw err;
        if (some.length > 1) {
          await attempt(some.slice(0, some.length >> 1));
          await attempt(some.slice(some.length >> 1));
        } else if (
          sqlStateOf(err) !== lockNotAvailable &&
          faults.push({ item: some[0], err }) > batchSize &&
          changed === 0
        ) {
          throw err;
        }
      }
    };
    const takeBatches = async (): Promise<void> => {
      while (next < items.length) await attempt(items.slice(next, (next += batchSize)));
    };
    const failed = (await Promise.allSettled(Array.from({ length: 3 }, takeBatches))).find(
      ({ status }) => status === "rejected",
    );
    if (changed > 0) log.info({ ...about, schedules: changed }, "brought schedules in line with the config");
    if (faults.length > 0)
      log.warn({ ...about, schedules: faults.length, ...faults[0] }, "schedules cannot follow the config yet");
    if (failed?.status === "rejected") throw failed.reason;
    return changed;
  }
}
