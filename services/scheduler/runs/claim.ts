// The claim: the one way in which a due schedule gets a run on offer. It is the same for both deliveries, under limits, and
// for a breaker's probe. They differ only in how many schedules of which workspaces they ask for.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import { eventLoopSharer } from "../../../libs/shared/waiting.ts";
import type { Offer } from "../queue/envelope.ts";
import { insertSkipped } from "../schedules/entries.ts";
import { type NewPosition, paused, type Position, readableOccurrences } from "../schedules/position.ts";
import { savePositions, selectPosition } from "../schedules/rows.ts";
import { pausesIn, raiseEvents } from "./events.ts";
import { isFlowing } from "./holds.ts";
import { type Planned, savePlans, watchOpenRuns } from "./offer.ts";
import { planClaim } from "./plan.ts";
import type { RunStore } from "./store.ts";
import { setAsideUnavailable } from "./unavailable.ts";

/** Workspaces that have work to claim, when the first of that came due, and the time of asking. */
export interface Scan {
  ids: string[];
  firstTime: number;
  now: number;
}

/** How many of one workspace's due schedules a claim may take. */
export interface Share {
  workspaceId: string;
  most: number;
}

export interface ClaimOptions {
  /** Nothing came due before this time, so the search can begin there. */
  since?: number;
  /** Every new run is to report its end. */
  watchAll?: boolean;
  /** It may pass the kind's open breaker. The caller has made sure that no operator holds the kind. */
  isProbe?: boolean;
}

export interface Claimed {
  offers: readonly Offer[];
  /** The schedules that were locked. Not each of them offers a run. */
  schedules: readonly { workspaceId: string }[];
  /** To log and count once they are committed. */
  changes: readonly NewPosition[];
  /** The workspaces that have no more to claim for now. */
  exhausted: readonly string[];
  /** Set if the kind's rate limit allowed nothing: in how long it will, or 0 if that depends on a consumer. */
  rateWaitMs?: number;
}

export const nothingClaimed: Claimed = { offers: [], schedules: [], changes: [], exhausted: [] };

/** Locks due schedules, oldest first, moves each on, and puts at most one run of each on offer. */
export async function claim(
  store: RunStore,
  tx: Transaction,
  kind: string,
  shares: readonly Share[],
  options: ClaimOptions = {},
): Promise<Claimed> {
  const schedules = await lockDue(tx, kind, shares, options);
  const { plans, unreadable } = await planAll(tx, await setAsideUnavailable(store, tx, schedules));
  if (options.watchAll) for (const { plan } of plans) if (plan.run) plan.run.watched = true;
  const skipping = plans.flatMap(({ schedule, plan }) => (plan.skipped ? { ...schedule, skipped: plan.skipped } : []));
  await insertSkipped(tx, skipping);
  await savePositions(tx, unreadable);
  await raiseEvents(tx, store.kinds, pausesIn(unreadable));
  const offers = await savePlans(tx, plans);
  const taken = countByWorkspace(schedules);
  const exhausted = shares.filter(({ workspaceId, most }) => taken(workspaceId) < most).map((each) => each.workspaceId);
  return { offers, schedules, changes: [...skipping, ...unreadable], exhausted };
}

export function countByWorkspace(items: readonly { workspaceId: string }[]): (workspaceId: string) => number {
  const groups = Map.groupBy(items, ({ workspaceId }) => workspaceId);
  return (workspaceId) => groups.get(workspaceId)?.length ?? 0;
}

/** `waitedMs` is how long it has been in line for its kind's limits. */
type DueSchedule = Position & { ctid: string; now: number; waitedMs: number };

function lockDue(
  tx: Transaction,
  kind: string,
  shares: readonly Share[],
  { since = 0, isProbe }: ClaimOptions,
): Promise<readonly DueSchedule[]> {
  const table = unnest("share", shares, {
    workspace_id: ["text", ({ workspaceId }) => workspaceId],
    most: ["int4", ({ most }) => most],
  });
  const now = sql.fragment`(select tenure.ms(tenure.now()))`;
  return tx.any(typed<DueSchedule>`
    select due.*, ${now} as now
    from ${table}, lateral (
      select s.ctid, ${selectPosition},
             case s.wait_reason when 'limits' then ${now} - tenure.ms(s.claim_at) else 0 end as "waitedMs"
      from tenure.schedules s
      where s.workspace_id = share.workspace_id and s.kind = ${kind}
        and s.claim_at between tenure.instant(${since}) and (select tenure.now())
      order by s.claim_at
      limit share.most
      for no key update skip locked) due
    where ${isProbe ? sql.fragment`true` : isFlowing(kind)}`);
}

/** A schedule whose rule cannot be read gets no plan, and is paused. */
async function planAll(
  tx: Transaction,
  due: readonly DueSchedule[],
): Promise<{ plans: Planned[]; unreadable: NewPosition[] }> {
  const open = await watchOpenRuns(tx, due);
  const plans: Planned[] = [];
  const unreadable: NewPosition[] = [];
  const giveWay = eventLoopSharer();
  for (const schedule of due) {
    const { key, nextTime, now, waitedMs } = schedule;
    const occurrences = nextTime === null ? undefined : readableOccurrences(schedule);
    if (nextTime !== null && occurrences === undefined) unreadable.push(paused(schedule, "invalid", now));
    else plans.push({ schedule, plan: planClaim(schedule, occurrences, open.get(key) ?? [], now, waitedMs) });
    const pause = giveWay();
    if (pause) await pause;
  }
  return { plans, unreadable };
}
