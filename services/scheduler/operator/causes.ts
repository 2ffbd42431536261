// Failures by cause. `tenure.cause_of` says which errors are alike, and a filter by cause uses the same answer.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { lastErrorTime } from "../runs/breaker.ts";
import { isRetrying } from "../runs/by-hand.ts";
import { isKeptRun } from "../schedules/deleted.ts";
import type { Row } from "../schedules/run-record.ts";
import type { OperatorContext } from "./context.ts";
import {
  checkRunFilter,
  finalOutcome,
  matchesFinishedRun,
  matchesOpenRun,
  openOutcome,
  type RunFilter,
} from "./filters.ts";

/** Runs of one kind that went wrong in the same way. */
export interface Cause {
  kind: string;
  /** `queued` for runs that are being tried again. */
  status: "queued" | "failed" | "refused";
  code: string;
  /** Their errors' text, with `#` for each id, number and address. An error's class, code and HTTP status stay. */
  text: string;
  runs: number;
  workspaces: number;
  firstTime: Date;
  lastTime: Date;
  /** One of the runs. */
  workspaceId: string;
  runId: string;
  /** Up to three of the runs, from different workspaces if it has as many. */
  samples: Sample[];
}

interface Sample {
  workspaceId: string;
  scheduleId: string;
  runId: string;
  /** Its own error, as it was. */
  text: string;
}

const mostCauses = 100;

/** The commonest first, with every run counted. `isPartial` says that there are more causes than it lists. */
export function groupFailures(
  context: OperatorContext,
  request: { filter: RunFilter },
): Promise<{ causes: Cause[]; isPartial: boolean }> {
  return context.db.transaction(async (tx) => {
    const filter = await checkRunFilter(context, tx, request.filter);
    const wantsOpen = filter.statuses.length === 0 || filter.statuses.includes("queued");
    // A run is named by its id followed by its workspace's.
    const rows = await tx.any(typed<Omit<Row<Cause>, "workspaceId" | "runId" | "samples"> & { names: string[] }>`
      select kind, status, code, cause as text, sum(runs)::int as runs, count(*)::int as workspaces,
             min(first_time) as "firstTime", max(last_time) as "lastTime",
             to_json((array_agg(newest order by last_time desc))[:3] || min(oldest)) as names
      from (
        select kind, status, code, cause, count(*) as runs, min(time) as first_time, max(time) as last_time,
               min(id::text collate "C") || workspace_id as oldest, max(id::text collate "C") || workspace_id as newest
        from (
          select r.kind, r.workspace_id, r.id, coalesce(${openOutcome.code}, '') as code, ${openOutcome.cause} as cause,
                 'queued' as status, coalesce(${lastErrorTime}, tenure.ms(coalesce(r.started_at, r.due_at))) as time
          from tenure.open_runs r where ${wantsOpen} and ${isRetrying} and ${matchesOpenRun(filter)}
          union all
          select r.kind, r.workspace_id, r.id, coalesce(${finalOutcome.code}, ''), ${finalOutcome.cause}, r.status, tenure.ms(r.finished_at)
          from tenure.runs r
          where r.status in ('failed', 'refused') and ${matchesFinishedRun(filter)} and ${isKeptRun(sql.identifier(["r"]))}) failing
        group by 1, 2, 3, 4, workspace_id) by_workspace
      group by 1, 2, 3, 4 order by runs desc, 1, 2, 3, 4 limit ${mostCauses + 1}`);
    const samples = await readSamples(
      tx,
      rows.flatMap(({ names }) => names),
    );
    const causes = rows.slice(0, mostCauses).map(({ names, ...row }) => ({
      ...row,
      firstTime: new Date(row.firstTime),
      lastTime: new Date(row.lastTime),
      runId: names[0]?.slice(0, 36) ?? "",
      workspaceId: names[0]?.slice(36) ?? "",
      samples: [...new Set(names)].flatMap((name) => samples.get(name) ?? []).slice(0, 3),
    }));
    return { causes, isPartial: rows.length > mostCauses };
  });
}

async function readSamples(tx: Transaction, names: readonly string[]): Promise<Map<string, Sample>> {
  const isIt = sql.fragment`r.id = left(name, 36)::uuid and r.workspace_id = substr(name, 37)`;
  const samples = await tx.any(typed<Sample>`
    select run.workspace_id as "workspaceId", run.schedule_id as "scheduleId", run.id as "runId", left(run.text, 500) as text
    from unnest(${sql.array(names, "text")}) name, lateral (
      select r.workspace_id, r.schedule_id, r.id, ${openOutcome.text} as text from tenure.open_runs r where ${isIt}
      union all
      select r.workspace_id, r.schedule_id, r.id, ${finalOutcome.text} from tenure.runs r where ${isIt}) run`);
  return new Map(samples.map((sample) => [sample.runId + sample.workspaceId, sample]));
}
