import { sleep } from "../../../libs/shared/waiting.ts";
import { Reconciler } from "../defaults/reconciler.ts";
import { beatMs } from "../defaults/replicas.ts";
import { forgiveOutage } from "../operator/recovery.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import { unforgivenOutages } from "../runs/breaker.ts";
import { expireLeases } from "../runs/leases.ts";
import { tidyLimits } from "../runs/limits/lines.ts";
import { pruneHistory } from "../runs/prune.ts";
import { settleLeftovers } from "../runs/settle.ts";
import type { RunStore } from "../runs/store.ts";
import { releaseAvailable } from "../runs/unavailable.ts";
import { sweepDeleted } from "../schedules/deleted.ts";
import { FailureLog } from "../failure-log.ts";
import { recoverStranded, type Survey, surveyOpenRuns } from "./recovery.ts";
import { refreshCalendars } from "./refresh-calendars.ts";
import { refreshZones } from "./refresh-zones.ts";

const hourMs = 3_600_000;
const applyingConfig = "bringing schedules in line with the config";

/** A scheduler's background duties, for kinds of both deliveries. Each has its own loop, so that one which fails or is slow delays no other. */
export class Upkeep {
  readonly #store: RunStore;
  readonly #queue: RunQueue | undefined;
  readonly #reconciler: Reconciler;
  readonly #contact = new Contact();
  /** The last survey, until the re-offer has used it. */
  #surveys: readonly Survey[] = [];
  #anyInFlight = true;
  #lastSweep = performance.now();

  constructor(store: RunStore, queue?: RunQueue) {
    this.#store = store;
    this.#queue = queue;
    this.#reconciler = new Reconciler(store);
  }

  /** Since it last looked at the runs in flight, which it does every few seconds. */
  get secondsSinceSweep(): number {
    return (performance.now() - this.#lastSweep) / 1000;
  }

  async run(signal: AbortSignal, { chores } = { chores: true }): Promise<void> {
    const every = (ms: () => number, duty: string, work: () => Promise<unknown>): Promise<void> =>
      repeat(ms, new FailureLog(this.#store.log, duty), work, signal);
    await Promise.all([
      every(
        () => (this.#anyInFlight ? 1000 : 3000),
        "recovering runs",
        () => this.#sweep(),
      ),
      every(
        () => 1000,
        "offering stranded runs again",
        () => this.#reoffer(),
      ),
      every(
        () => 3000,
        "giving back an outage's attempts",
        () => this.#forgive(signal),
      ),
      every(
        () => 5000,
        "looking at workspaces that were unavailable",
        () => releaseAvailable(this.#store, signal),
      ),
      every(
        () => 15_000,
        "tidying limits",
        () => tidyLimits(this.#store),
      ),
      every(
        () => 15_000,
        "removing deleted schedules' history",
        () => sweepDeleted(this.#store.db, signal),
      ),
      every(
        () => beatMs,
        "comparing configs with the other schedulers",
        () => this.#reconciler.beat(),
      ),
      every(
        () => 500,
        applyingConfig,
        () => this.#reconciler.pass(signal),
      ),
      chores &&
        every(
          () => 60_000,
          "applying changed calendars",
          () => refreshCalendars(this.#store, signal),
        ),
      chores &&
        every(
          () => hourMs,
          "applying new zone data and pruning history",
          () => this.doChores(signal),
        ),
    ]);
    await this.#reconciler.leave();
  }

  /** One pass of everything that can make work due. */
  async recover(signal: AbortSignal): Promise<void> {
    await this.#sweep();
    await this.#reoffer();
    await releaseAvailable(this.#store, signal);
    await tidyLimits(this.#store);
    await this.#forgive(signal);
    // A declaration that cannot be applied must not keep what is due from running.
    await this.#reconciler
      .once(signal)
      .catch((error: unknown) => new FailureLog(this.#store.log, applyingConfig).failed(error));
  }

  /** Does all of its duties once, and keeps up those that are no chores while `work` lasts. */
  async around(work: () => Promise<void>, signal: AbortSignal): Promise<void> {
    await this.recover(signal);
    const done = new AbortController();
    const running = this.run(AbortSignal.any([signal, done.signal]), { chores: false });
    await work().finally(() => done.abort());
    await running;
    await this.doChores(signal);
  }

  /** One after the other, or each would pass over the schedules that the other has locked. */
  async doChores(signal: AbortSignal): Promise<void> {
    await refreshZones(this.#store, signal);
    await refreshCalendars(this.#store, signal);
    await pruneHistory(this.#store, signal);
  }

  async #sweep(): Promise<void> {
    const surveys = await surveyOpenRuns(this.#store.db).catch((error: unknown) => {
      this.#contact.failed(performance.now());
      throw error;
    });
    this.#lastSweep = performance.now();
    this.#surveys = surveys;
    this.#anyInFlight = surveys.length > 0;
    const contactSeconds = this.#contact.answered(performance.now());
    if (surveys.some(({ expired }) => expired)) await expireLeases(this.#store, contactSeconds);
    if (surveys.some(({ unsettled }) => unsettled)) await settleLeftovers(this.#store);
  }

  async #reoffer(): Promise<void> {
    const surveys = this.#surveys;
    this.#surveys = [];
    await Promise.all(surveys.map((survey) => recoverStranded(this.#store, this.#queue, survey)));
  }

  async #forgive(signal: AbortSignal): Promise<void> {
    for (const outage of await unforgivenOutages(this.#store)) await forgiveOutage(this.#store, outage, signal);
  }
}

async function repeat(
  ms: () => number,
  failures: FailureLog,
  work: () => Promise<unknown>,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    try {
      await work();
      failures.worked();
      await sleep(ms(), signal);
    } catch (error) {
      failures.failed(error);
      await sleep(Math.min(ms(), 60_000), signal);
    }
  }
}

/** The sweep asks every few seconds. A gap this long was a frozen process or a locked table, and workers may have shared it. */
const longestGapMs = 10_000;

/** How long this process has been in unbroken contact with the database. Times are from `performance.now()`. */
export class Contact {
  /** A process that has seen no break assumes none, or one that is short-lived would never take back a lease. */
  #brokenAt = -Infinity;
  #answeredAt: number | undefined;

  failed(time: number): void {
    this.#brokenAt = time;
  }

  /** Notes an answer, and returns the seconds of contact up to it. */
  answered(time: number): number {
    if (time - (this.#answeredAt ?? time) > longestGapMs) this.#brokenAt = time;
    this.#answeredAt = time;
    return Math.min((time - this.#brokenAt) / 1000, Number.MAX_SAFE_INTEGER);
  }
}
