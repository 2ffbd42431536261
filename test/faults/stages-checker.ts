import type pg from "pg";
import { stages } from "./fixtures/workload.ts";

/** A run in steps that has committed wrote each of its stages once, in order. Any other wrote the first few of them. */
export async function checkStages(pool: pg.Pool): Promise<string[]> {
  const { rows } = await pool.query<{ runId: string; written: string[]; hasCommitted: boolean }>(`
    select run_id as "runId", coalesce(s.written, '{}') as written, e.run_id is not null as "hasCommitted"
    from (select run_id, array_agg(stage order by at) as written from stages group by run_id) s
    full join (select distinct run_id from effects where schedule_id like 'staged%') e using (run_id)`);
  return rows
    .filter(
      ({ written, hasCommitted }) =>
        written.join() !== stages.slice(0, hasCommitted ? undefined : written.length).join(),
    )
    .map(({ runId, written }) => `run ${runId} wrote the stages ${written.join(", ")}`);
}
