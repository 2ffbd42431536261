// A schedule that is behind runs one occurrence after another. The way round through a dispatcher and the stream takes three
// transactions for each, so a worker with slots to spare goes from one run to the next in a single one.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { isAvailable } from "../../../libs/shared/workspaces/records.ts";
import type { Kind } from "../kinds/kind.ts";
import { dueChannel, selectPosition } from "../schedules/rows.ts";
import { archiveRuns, reportArchived } from "./archive.ts";
import { isFlowing } from "./holds.ts";
import { askedRows } from "./leases.ts";
import { type Grant, leaseRuns, reportGrant } from "./start.ts";
import { reportPositions, type RunStore } from "./store.ts";
import { type DueSchedule, takeTurns } from "./take-turns.ts";
import { deleteRuns } from "./transitions.ts";

/** Rolls the transaction back. */
class NothingFollows extends Error {}

/**
 * Records a run's success, gives its schedule a turn, and leases the run of that turn as `lease`. It does all three or none:
 * undefined says that the success is still to be recorded. The kind must have no limits, which only a dispatcher counts.
 */
export async function followOn(store: RunStore, kind: Kind, done: Grant, lease: string): Promise<Grant | undefined> {
  const step = await store.db
    .transaction(async (tx) => {
      const schedule = await lockIfSteady(tx, done);
      if (schedule === undefined) return undefined;
      const leaving = deleteRuns("archiveSuccess", { asked: askedRows([done]) });
      const archived = await archiveRuns(tx, leaving, sql.fragment`'succeeded'`, store.log.isLevelEnabled("debug"));
      const [workspace] = await store.workspaces.findMany(tx, [schedule.workspaceId]);
      if (archived.length === 0 || !workspace || !isAvailable(workspace)) throw new NothingFollows();
      const { offers, changes } = await takeTurns(store, tx, [schedule]);
      const requests = offers.map(({ runId, workspaceId }) => ({ runId, workspaceId, lease, holdSuspect: true }));
      const [grant] = (await leaseRuns(tx, [kind], requests)).values();
      if (grant === undefined) throw new NothingFollows();
      // It has caught up, and no dispatcher knows when it is next due.
      if (!grant.watched) await tx.query(sql.unsafe`select pg_notify(${dueChannel}, '')`);
      return { archived, changes, grant };
    })
    .catch((error: unknown) => {
      if (!(error instanceof NothingFollows)) throw error;
    });
  if (!step) return undefined;
  reportArchived(store, step.archived);
  reportPositions(store, step.changes);
  reportGrant(store, step.grant);
  return step.grant;
}

/** Only a schedule that a success would leave as it is, and whose runs go one at a time. */
async function lockIfSteady(
  tx: Transaction,
  { workspaceId, scheduleId, kind }: Grant,
): Promise<DueSchedule | undefined> {
  const [schedule] = await tx.any(typed<DueSchedule>`
    select s.ctid, ${selectPosition}, 0 as "heldMs", tenure.ms(tenure.now()) as now
    from tenure.schedules s
    where s.workspace_id = ${workspaceId} and s.id = ${scheduleId} and s.kind = ${kind} and ${isFlowing(kind)}
      and s.overlap = 'wait' and s.failure_streak = 0 and not s.parked and s.in_line_since is null
    for no key update skip locked`);
  return schedule;
}
