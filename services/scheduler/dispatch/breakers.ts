// What a scheduler does for a kind whose breaker has opened. Opening and closing are in runs/holds.ts.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { forgiveOutage, type Outage } from "../operator/recovery.ts";
import type { Offer } from "../queue/envelope.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import { lastErrorTime } from "../runs/by-hand.ts";
import { reportPositions, type RunStore } from "../runs/store.ts";
import { type DueSchedule, selectHeld, takeTurns } from "../runs/take-turns.ts";
import type { NewPosition } from "../schedules/position.ts";
import { selectPosition } from "../schedules/rows.ts";
import { Trouble } from "../trouble.ts";
import { parkUnavailable } from "./parking.ts";

/** With the longest wait between two passes, this stays within 30 seconds. */
const longestGapMs = 25_000;
const longestWaitMs = 4000;

interface Breaker {
  kind: string;
  isOpen: boolean;
  mayProbe: boolean;
  /** It is time to try a workspace that has already failed. The longer the outage, the less often that is. */
  mayRepeat: boolean;
  probeId: string | null;
  outage: Outage | null;
}

/** Probes the kinds whose breaker is open, one run at a time, and gives back what the faults that opened it cost. */
export class Breakers {
  /** Until the next pass. */
  waitMs = 1000;
  readonly #store: RunStore;
  readonly #queue: RunQueue;
  readonly #trouble: Trouble;
  #open: readonly string[] = [];
  /** It may take long, and probes must not wait for it. */
  #forgiving: Promise<void> | undefined;

  constructor(store: RunStore, queue: RunQueue) {
    this.#store = store;
    this.#queue = queue;
    this.#trouble = new Trouble(store.log, "giving back an outage's attempts");
  }

  async pass(signal: AbortSignal): Promise<void> {
    const began = performance.now();
    const breakers = await this.#store.db.transaction((tx) => readBreakers(tx, [...this.#store.kinds.keys()]));
    const open = breakers.filter(({ isOpen }) => isOpen).map(({ kind }) => kind);
    for (const kind of this.#open) if (!open.includes(kind)) this.#store.log.info({ kind }, "breaker closed");
    this.#open = open;
    const outages = breakers.flatMap(({ outage }) => outage ?? []);
    if (outages.length > 0) this.#forgiving ??= this.#forgive(outages, signal);
    for (const breaker of breakers) if (breaker.mayProbe) await this.#probe(breaker);
    // Choosing a workspace reads all that is due, so it gets a tenth of the time at most.
    const busyMs = Math.min(Math.max(10 * (performance.now() - began), 1000), longestWaitMs);
    this.waitMs = open.length > 0 ? busyMs : 3000;
  }

  /** Resolves when nothing that a pass began is still going. */
  async rest(): Promise<void> {
    await this.#forgiving;
  }

  async #forgive(outages: readonly Outage[], signal: AbortSignal): Promise<void> {
    try {
      for (const outage of outages) await forgiveOutage(this.#store, outage, signal);
      this.#trouble.worked();
    } catch (error) {
      this.#trouble.failed(error);
    }
    this.#forgiving = undefined;
  }

  async #probe(breaker: Breaker): Promise<void> {
    const store = this.#store;
    const workspaceIds = await store.db.transaction((tx) => chooseWorkspaces(tx, breaker));
    if (workspaceIds.length === 0) return;
    // While NATS is away, a probe would only be stranded.
    await this.#queue.counts(breaker.kind);
    const { offers, changes } = await store.db.transaction((tx) => offerProbe(store, tx, breaker, workspaceIds));
    reportPositions(store, changes);
    await this.#queue.publish(offers);
    store.metrics.offers.inc({ kind: breaker.kind, cause: "due" }, offers.length);
  }
}

/** A probe that hangs keeps the next one waiting only for the longest gap. One that no consumer has taken does for good. */
function readBreakers(tx: Transaction, kinds: readonly string[]): Promise<readonly Breaker[]> {
  return tx.any(typed<Breaker>`
    select kind, opened_at is not null as "isOpen", probe_id as "probeId",
           opened_at is not null and held_at is null and not exists (
             select from tenure.open_runs r
             where r.id = k.probe_id and (r.phase = 'offered' or r.phase <> 'waiting' and gap < ${longestGapMs})) as "mayProbe",
           gap >= least((tenure.ms(tenure.now()) - tenure.ms(opened_at)) / 4, ${longestGapMs}) as "mayRepeat",
           case when forgive_from is not null then json_build_object(
             'kind', kind, 'from', tenure.ms(forgive_from), 'through', tenure.ms(forgive_through)) end as outage
    from tenure.kinds k, lateral (select tenure.ms(tenure.now()) - coalesce(tenure.ms(probed_at), 0) as gap) since
    where kind = any (${sql.array(kinds, "text")}) and (opened_at is not null or forgive_from is not null)`);
}

/** Those with something due and nothing in flight: first the ones that have no failing run, then the longest untried. */
function chooseWorkspaces(tx: Transaction, { kind, mayRepeat }: Breaker): Promise<readonly string[]> {
  return tx.anyFirst(typed<{ id: string }>`
    select workspace_id as id from (
      select workspace_id, true as is_due, false as is_busy, null::float8 as tried from tenure.schedules
      where kind = ${kind} and not parked and claim_at <= tenure.now()
      union all
      select workspace_id, true, false, null from tenure.schedules where kind = ${kind} and in_line_since is not null
      union all
      select workspace_id, false, r.offered_at is not null, ${lastErrorTime} from tenure.open_runs r where kind = ${kind}) work
    group by workspace_id
    having bool_or(is_due) and not bool_or(is_busy) and (${mayRepeat} or max(tried) is null)
    order by max(tried) nulls first, random() limit 50`);
}

/** Gives one schedule of each workspace its turn, until a turn offers a run. */
async function offerProbe(
  store: RunStore,
  tx: Transaction,
  { kind, probeId }: Breaker,
  workspaceIds: readonly string[],
): Promise<{ offers: readonly Offer[]; changes: NewPosition[] }> {
  const changes: NewPosition[] = [];
  // Another scheduler may have sent a probe since the breaker was read.
  const ours = await tx.any(sql.unsafe`
    select kind from tenure.kinds
    where kind = ${kind} and opened_at is not null and held_at is null and probe_id is not distinct from ${probeId}::uuid
      and (select true from tenure.open_runs where id = probe_id and phase = 'offered') is null
    for no key update skip locked`);
  for (const workspaceId of ours.length === 0 ? [] : workspaceIds) {
    const due = await parkUnavailable(store, tx, await lockOneDue(tx, kind, workspaceId));
    const turn = await takeTurns(store, tx, due, { watchAll: true });
    changes.push(...turn.changes);
    const [offer] = turn.offers;
    if (offer === undefined) continue;
    await tx.query(
      sql.unsafe`update tenure.kinds set probe_id = ${offer.runId}, probed_at = tenure.now() where kind = ${kind}`,
    );
    return { offers: [offer], changes };
  }
  return { offers: [], changes };
}

async function lockOneDue(tx: Transaction, kind: string, workspaceId: string): Promise<readonly DueSchedule[]> {
  const choices = [
    sql.fragment`s.in_line_since is not null order by s.in_line_since`,
    sql.fragment`s.claim_at <= tenure.now() order by s.claim_at`,
  ];
  for (const choice of choices) {
    const due = await tx.any(typed<DueSchedule>`
      select s.ctid, ${selectPosition}, ${selectHeld}, tenure.ms(tenure.now()) as now from tenure.schedules s
      where s.workspace_id = ${workspaceId} and s.kind = ${kind} and ${choice} limit 1 for no key update skip locked`);
    if (due.length > 0) return due;
  }
  return [];
}
