import assert from "node:assert/strict";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { createOperatorClient, PauseReason, RunStatus, ScheduleState } from "../../sdk/client.ts";
import { dueIn } from "../harness/burst.ts";
import { Rig } from "../harness/servers.ts";
import { median } from "../harness/statistics.ts";
import { machineToken } from "../harness/tenure.ts";
import { createSchedules, deploy, type Deployment } from "../tenure/deployment.ts";

/** `count` schedules with five past runs each. One schedule in a hundred is paused, and one run in fifty has failed. */
export async function deployWithHistory(rig: Rig, count: number): Promise<Deployment> {
  const deployment = await deploy(rig);
  const { sql } = deployment;
  await createSchedules(deployment, "no-op", count, dueIn(3600));
  await sql.query(`
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status, attempts,
                             started_at, finished_at, outcome_code, error_detail)
    select s.workspace_id, tenure.run_id(s.key, tenure.ms(at), 0), s.id, s.kind, at, '2026-01-01T00:00:00', s.time_zone,
           'schedule', case when fails then 'failed' else 'succeeded' end, 1, at, at, case when fails then 'error' end,
           case when fails then 'The gateway answered 503 to request ' || s.key end
    from generate_series(5, 1, -1) ago, tenure.schedules s,
         lateral (select tenure.now() - ago * interval '8 hours' + s.key % 1000000 * interval '10 ms' as at,
                         (s.key + ago) % 50 = 0 as fails) run;
    update tenure.schedules
    set state = 'paused', pause_reason = 'failures', next_at = null, next_local_time = null, due_at = null, claim_at = null
    where key % 100 = 0`);
  await sql.query("vacuum analyze");
  return deployment;
}

/** Times each list and search of OperatorService, as a client sees it. Returns the median of five calls for each, in milliseconds. */
export async function operatorReads(count: number): Promise<Record<string, number>> {
  await using rig = new Rig();
  const { url } = await deployWithHistory(rig, count);
  const operator = createOperatorClient({ url, token: await machineToken() });
  const failed = { kind: "no-op", statuses: [RunStatus.FAILED] };
  const [run] = (await operator.searchRuns({ filter: failed })).runs;
  assert.ok(run);
  const since = timestampFromMs(Date.now() - 60_000);
  const reads: Record<string, () => Promise<unknown>> = {
    kinds: () => operator.listKinds({}),
    "schedules of a kind": () => operator.searchSchedules({ filter: { kind: "no-op" } }),
    "schedules of a workspace": () => operator.searchSchedules({ filter: { workspaceId: "w7" } }),
    "paused schedules": () => operator.searchSchedules({ filter: { pauseReason: PauseReason.FAILURES } }),
    "schedules, none found": () => operator.searchSchedules({ filter: { state: ScheduleState.ENDED } }),
    "failed runs": () => operator.searchRuns({ filter: failed }),
    "runs of a workspace": () => operator.searchRuns({ filter: { workspaceId: "w7" } }),
    "runs by outcome, none found": () => operator.searchRuns({ filter: { outcomeCode: "timeout" } }),
    "runs by time, none found": () => operator.searchRuns({ filter: { since } }),
    causes: () => operator.groupFailures({}),
    "causes, none found": () => operator.groupFailures({ filter: { kind: "commit" } }),
    "one run": () => operator.getRun({ workspaceId: run.workspaceId, runId: run.id }),
  };
  const medians: Record<string, number> = {};
  for (const [name, read] of Object.entries(reads)) {
    const times: number[] = [];
    while (times.length < 5) {
      const began = performance.now();
      await read();
      times.push(performance.now() - began);
    }
    medians[name] = median(times);
  }
  return medians;
}
