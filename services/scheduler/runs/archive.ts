import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { RunStatus } from "../schedules/run-record.ts";
import { closedBreaker } from "./breaker.ts";
import type { RunStore } from "./store.ts";

export interface ArchivedRun {
  /** Of its row in `asked`. */
  ordinal: number;
  kind: string;
  status: RunStatus;
  /** What the log says of it. */
  names: { code?: string } | null;
}

/**
 * Moves open runs into the history. `leaving` deletes them, and `status` is each one's final status. Successes are many,
 * so their names are read only if they are to be logged. Any success closes its kind's breaker. `alongside` is
 * one more write, which can read those runs as `moved`.
 */
export function archiveRuns(
  tx: Transaction,
  leaving: FragmentSqlToken,
  status: FragmentSqlToken,
  nameSuccesses: boolean,
  alongside: FragmentSqlToken = sql.fragment`select`,
): Promise<readonly ArchivedRun[]> {
  return tx.any(typed<ArchivedRun>`
    with moved as (${leaving} returning r.*, asked.ordinal, ${status} as status, ${status} <> 'succeeded' as explained),
    archived as (
      insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, skipped_through,
                               trigger, requested_by, request_id, status, attempts, started_at, finished_at,
                               outcome_code, outcome_message, error_detail, previous_at, next_at, attempt_errors, cause)
      select workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone,
             case when status = 'skipped' then occurrence_at end, trigger, requested_by, request_id, status, attempts,
             started_at, coalesce(finished_at, (select tenure.now())), case when explained then outcome_code end,
             case when explained then outcome_message end, case when explained then error_detail end, previous_at, next_at,
             attempt_errors, case when status in ('failed', 'refused')
               then tenure.cause_of(coalesce(error_detail, outcome_message, ''), workspace_id, schedule_id) end
      from moved),
    alongside as (${alongside}),
    recovered as (
      update tenure.kinds k set ${closedBreaker}
      where k.faults > 0 and (select true from moved where kind = k.kind and status = 'succeeded' limit 1))
    select ordinal::int, kind, status, case when explained or ${nameSuccesses} then json_strip_nulls(json_build_object(
      'workspace', workspace_id, 'schedule', schedule_id, 'kind', kind, 'run', id, 'localTime', local_time,
      'code', case when explained then outcome_code end)) end as names
    from moved`);
}

const levels = { succeeded: "debug", skipped: "info", refused: "info", failed: "error" } as const;

/** Logs and counts the runs that a committed transaction archived. */
export function reportArchived({ log, metrics }: RunStore, runs: readonly ArchivedRun[]): void {
  for (const [kind, ofKind] of Map.groupBy(runs, (run) => run.kind)) {
    for (const [status, group] of Map.groupBy(ofKind, (run) => run.status)) {
      metrics.outcomes.inc({ kind, status }, group.length);
      for (const { names } of group) {
        // No tenant can put that right: a deploy has changed what the kind takes.
        const level = names?.code === "invalid_payload" ? "error" : levels[status as keyof typeof levels];
        if (names !== null) log[level](names, `run ${status}`);
      }
    }
  }
}
