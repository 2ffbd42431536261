// A config's schedules, taken through a stretch of time in one process. The clock stands still while anything is due,
// and then jumps to the next time that something is. Claims, retries and pauses are the worker's own.

import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, invalidArgument } from "../../../libs/shared/errors.ts";
import { isAlive } from "../defaults/replicas.ts";
import { dueWorkspaces, nextDue } from "../dispatch/due.ts";
import { Upkeep } from "../dispatch/upkeep.ts";
import { hasHandler, type Kind } from "../kinds/kind.ts";
import { claim } from "../runs/claim.ts";
import { startClaimed } from "../runs/start.ts";
import { reportPositions, type RunStore } from "../runs/store.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import { schedulerParticipant } from "../tables.ts";
import type { HandlerTools } from "../worker/handler-run.ts";
import { releaseSchedulerClock, stopSchedulerClock } from "./clock.ts";
import { type Interrupt, kindForTests, TestWorker } from "./test-worker.ts";

/** A test's own scheduler and worker, on a clock that moves only when it is told to. */
export interface Simulation extends AsyncDisposable {
  /** Does all that comes due up to and at `time`, retries included. Returns the whole history so far, oldest occurrence first. */
  runUntil(time: Date): Promise<RunRecord[]>;
  /** Moves the clock with nothing running, as in an outage. */
  skipTo(time: Date): Promise<void>;
  /** Deletes every schedule with its history, and gives the database its clock back. What handlers wrote stays. */
  stop(): Promise<void>;
}

/** More claims than this at one instant are a handler that keeps making work for itself. */
const mostRounds = 10_000;
const never = new AbortController().signal;

export class Simulator {
  readonly #store: RunStore;
  readonly #tools: HandlerTools;
  readonly #worker: TestWorker;
  readonly #upkeep: Upkeep;
  #now = -Infinity;

  constructor(store: RunStore, tools: HandlerTools, interrupt?: Interrupt) {
    this.#store = { ...store, kinds: new Map(store.kinds.values().map((kind) => [kind.name, kindForTests(kind)])) };
    this.#tools = tools;
    this.#worker = new TestWorker(this.#store, tools, interrupt);
    this.#upkeep = new Upkeep(this.#store);
  }

  /** The clock is the whole database's, so on one that is in use it would run real schedules years ahead. */
  async start(time: Date): Promise<void> {
    const isInUse = await this.#store.db.pool.exists(sql.unsafe`
      select from tenure.schedules union all
      select from tenure.replicas r where ${isAlive} union all
      select from pg_stat_activity where datname = current_database() and application_name = 'tenure-listener'`);
    if (isInUse) {
      throw failedPrecondition(
        "database_in_use",
        "A simulation moves the database's clock, and this one has schedules or a running Tenure; give it a database of its own, and save schedules once it has started",
      );
    }
    await this.#moveTo(this.#checked(time));
    await this.#keepUp();
  }

  async skipTo(time: Date): Promise<void> {
    await this.#keepUp();
    await this.#moveTo(this.#checked(time));
  }

  async runUntil(time: Date): Promise<RunRecord[]> {
    const end = this.#checked(time);
    const kinds = [...this.#store.kinds.values()].filter(hasHandler);
    for (let rounds = 0; ; rounds++) {
      if (rounds === mostRounds) throw new Error(`Runs keep coming due at ${new Date(this.#now).toISOString()}`);
      await this.#keepUp();
      const next = await this.#nextDue(kinds);
      if (next === undefined || next.time > end) break;
      if (next.time > this.#now) {
        await this.#moveTo(next.time);
        rounds = 0;
      }
      await this.#runDue(next.kind);
    }
    await this.#moveTo(end);
    return this.#history();
  }

  /** All that the scheduler's tables hold is the test's own, since it began with no schedules. */
  async stop(): Promise<void> {
    const tables = [...Object.keys(schedulerParticipant.tables), "tenure.kinds", "tenure.declarations"];
    await this.#store.db.transaction(async (tx) => {
      await releaseSchedulerClock(tx);
      for (const table of tables) await tx.query(sql.unsafe`delete from ${sql.identifier(table.split("."))}`);
    });
  }

  #checked(time: Date): number {
    if (!(time instanceof Date) || Number.isNaN(time.getTime())) throw invalidArgument("time", "must be a valid Date");
    if (time.getTime() >= this.#now) return time.getTime();
    throw invalidArgument("time", `is before ${new Date(this.#now).toISOString()}, and the clock only goes forward`);
  }

  async #moveTo(time: number): Promise<void> {
    await stopSchedulerClock(this.#store.db.pool, new Date(time));
    this.#now = time;
  }

  /** Does now what a scheduler would do within the minute, such as giving a new workspace its default schedules. */
  async #keepUp(): Promise<void> {
    await this.#store.db.pool.query(sql.unsafe`update tenure.declarations set check_at = tenure.now()`);
    await this.#upkeep.recover(never);
  }

  async #nextDue(kinds: readonly Kind[]): Promise<{ kind: Kind; time: number } | undefined> {
    const due = await nextDue(
      this.#store.db,
      kinds.map(({ name }) => ({ name, since: 0 })),
    );
    const times = kinds.map((kind, index) => ({ kind, time: due[index]?.claimTime ?? Infinity }));
    return times.toSorted((one, other) => one.time - other.time)[0];
  }

  /** One run of each workspace that has any due. Each is claimed when its turn comes, so it sees what the others did. */
  async #runDue(kind: Kind): Promise<void> {
    const store = this.#store;
    const { ids } = await dueWorkspaces(store.db, kind.name, 0);
    let hasClaimed = false;
    for (const workspaceId of ids.toSorted()) {
      const { claimed, conclude } = await store.db.transaction(async (tx) => {
        const claimed = await claim(store, tx, kind.name, [{ workspaceId, most: 1 }]);
        const requests = claimed.offers.map((offer) => ({ ...offer, lease: randomUUID(), holdSuspect: false }));
        return { claimed, conclude: await startClaimed(store, tx, kind, requests, 0) };
      });
      reportPositions(store, claimed.changes);
      hasClaimed ||= claimed.schedules.length > 0;
      for (const grant of conclude()) if (typeof grant === "object") await this.#worker.attempt(kind, grant);
    }
    if (!hasClaimed) throw new Error(`A schedule of ${kind.name} is due, and locked; end your transaction first`);
  }

  async #history(): Promise<RunRecord[]> {
    const { db, schedules } = this.#tools;
    const history: RunRecord[] = [];
    const scopes = await db.pool.any(typed<{ workspaceId: string; scheduleId: string }>`
      select workspace_id as "workspaceId", id as "scheduleId" from tenure.schedules order by 1, 2`);
    for (const scope of scopes) {
      let pageToken = "";
      do {
        const page = await schedules.listRuns(db.pool, { ...scope, pageSize: 200, pageToken });
        history.push(...page.runs);
        pageToken = page.nextPageToken;
      } while (pageToken !== "");
    }
    return history.toSorted((one, other) => one.occurrenceTime.getTime() - other.occurrenceTime.getTime());
  }
}
