import type { Database } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import { reofferRuns, withdrawOffers } from "../runs/offer.ts";
import { settle } from "../runs/settle.ts";
import type { RunStore } from "../runs/store.ts";

/** Longer than an offer takes to reach the stream, or a delivered message to become a lease. */
const marginMs = 10_000;
const batch = 1000;

/** Gives runs that have been on offer for long, and that nobody is about to start, another chance. */
export async function recoverStranded(store: RunStore, queue: RunQueue | undefined, survey: Survey): Promise<void> {
  const { kind, now, oldestOfferTime } = survey;
  if (oldestOfferTime === null || oldestOfferTime > now - marginMs) return;
  const delivery = store.kinds.get(kind)?.delivery;
  if (delivery === "direct") await withdraw(store, kind, now - marginMs);
  else if (delivery === "stream" && queue !== undefined) await reoffer(store, queue, kind, now, oldestOfferTime);
}

/** A direct kind's run stays on offer if the kind streamed until lately, or if it waited to start apart in a worker that died. */
async function withdraw(store: RunStore, kind: string, before: number): Promise<void> {
  const report = await store.db.transaction(async (tx) =>
    settle(store, tx, await withdrawOffers(tx, kind, before, batch)),
  );
  report();
}

/**
 * Publishes again the runs whose message was lost: to a crash after the commit, a refused publish, a broker that lost
 * its data, or a consumer that took it and died. Age alone cannot tell those from a backlog. The stream is in order,
 * so a run is stranded if it is well older than the next message to be delivered, or if there is none.
 */
async function reoffer(
  store: RunStore,
  queue: RunQueue,
  kind: string,
  now: number,
  oldestOfferTime: number,
): Promise<void> {
  const next = await queue.nextOfferTime(kind);
  // A message from the future would make every run look stranded for as long as no consumer takes it.
  if (next !== Infinity && next > now + marginMs) return;
  const before = Math.min(next, now) - marginMs;
  if (oldestOfferTime > before) return;
  const offers = await store.db.transaction((tx) => reofferRuns(tx, kind, before, batch));
  if (offers.length === 0) return;
  await queue.publish(offers);
  store.metrics.offers.inc({ kind, cause: "stranded" }, offers.length);
  store.log.info({ kind, runs: offers.length }, "offered again the runs whose message was lost");
}

/** What the offered, leased and ended runs of one kind call for. */
export interface Survey {
  kind: string;
  now: number;
  /** Some run's end has not reached its schedule: the worker died after its commit, or the schedule was locked. */
  unsettled: boolean;
  expired: boolean;
  oldestOfferTime: number | null;
}

/** One read of the few runs in flight, so that an idle system pays for no more. */
export function surveyOpenRuns(db: Database): Promise<readonly Survey[]> {
  return db.transaction((tx) =>
    tx.any(typed<Survey>`
      select kind, tenure.ms(tenure.now()) as now,
             bool_or(phase = 'ended' and finished_at < (select tenure.now() - interval '500 ms')) as unsettled,
             bool_or(phase = 'leased' and lease_ends_at < (select tenure.now())) as expired,
             tenure.ms(min(offered_at) filter (where phase = 'offered')) as "oldestOfferTime"
      from tenure.open_runs
      where offered_at is not null
      group by kind`),
  );
}
