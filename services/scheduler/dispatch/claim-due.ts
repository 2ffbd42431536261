import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { Offer } from "../queue/envelope.ts";
import { isFlowing } from "../runs/holds.ts";
import { reportPositions, type RunStore } from "../runs/store.ts";
import { type DueSchedule, selectHeld, takeTurns } from "../runs/take-turns.ts";
import { selectPosition } from "../schedules/rows.ts";
import { parkUnavailable } from "./parking.ts";
import type { Share } from "./ring.ts";

export interface Claimed {
  /** Committed, and not yet published. */
  offers: readonly Offer[];
  /** How many schedules had a turn. */
  count: number;
  /** The workspaces that have no more to claim for now. */
  spent: readonly string[];
  /** Set if the kind's rate limit allowed nothing: when it will, or 0 if that depends on a consumer. */
  heldForMs?: number;
}

/** Gives up to `each` due schedules of every workspace their turn, in one transaction. None came due before `since`. */
export async function claimDue(
  store: RunStore,
  kind: string,
  { workspaceIds, each }: Share,
  since = 0,
): Promise<Claimed> {
  const { due, offers, changes } = await store.db.transaction(async (tx) => {
    const due = await lockDue(tx, kind, workspaceIds, each, since);
    return { due, ...(await takeTurns(store, tx, await parkUnavailable(store, tx, due))) };
  });
  reportPositions(store, changes);
  const turns = countByWorkspace(due);
  return { offers, count: due.length, spent: workspaceIds.filter((id) => turns(id) < each) };
}

export function countByWorkspace(items: readonly { workspaceId: string }[]): (workspaceId: string) => number {
  const groups = Map.groupBy(items, ({ workspaceId }) => workspaceId);
  return (workspaceId) => groups.get(workspaceId)?.length ?? 0;
}

function lockDue(
  tx: Transaction,
  kind: string,
  workspaceIds: readonly string[],
  each: number,
  since: number,
): Promise<readonly DueSchedule[]> {
  return tx.any(typed<DueSchedule>`
    select due.*, (select tenure.ms(tenure.now())) as now
    from unnest(${sql.array(workspaceIds, "text")}) turn (workspace_id),
    lateral (
      select s.ctid, ${selectPosition}, ${selectHeld}
      from tenure.schedules s
      where s.workspace_id = turn.workspace_id and s.kind = ${kind}
        and s.claim_at between tenure.instant(${since}) and (select tenure.now())
      order by s.claim_at
      limit ${each}
      for no key update skip locked) due
    where ${isFlowing(kind)}`);
}
