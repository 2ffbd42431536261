import type pg from "pg";
import type { FaultName } from "./faults.ts";

interface Mutation {
  /** The fault that this safeguard is for. */
  fault: FaultName;
  apply(pool: pg.Pool): Promise<unknown>;
}

const uncheckedClose = `
  create or replace procedure tenure.close_run(run_id uuid, held_lease uuid) language sql
    as $$ update tenure.open_runs set phase = 'ended', ending = 'succeeded', finished_at = tenure.now() where id = run_id $$`;

/** Each takes one safeguard out, in the round's own database, to show that the checker would notice. */
export const mutations: Record<string, Mutation> = {
  reoffer: {
    fault: "dispatcher killed between commit and publish",
    // The re-offer publishes the rows that its update returns, and now that is none.
    apply: (pool) =>
      pool.query(`
        create function ignore_update() returns trigger language plpgsql as $$ begin return null; end $$;
        create trigger no_reoffer before update of offered_at on tenure.open_runs
          for each row when (old.phase = 'offered' and new.phase = 'offered') execute function ignore_update()`),
  },
  "lease-check": {
    fault: "worker frozen past its lease",
    apply: (pool) => pool.query(uncheckedClose),
  },
  checkpoints: {
    fault: "worker killed just after a step",
    apply: (pool) =>
      pool.query(`
        create function forget_step() returns trigger language plpgsql
          as $$ begin delete from tenure.steps where run_id = new.id; return null; end $$;
        create trigger forget_step after update of lost_leases on tenure.open_runs
          for each row when (new.lost_leases > old.lost_leases) execute function forget_step()`),
  },
  "batch-lease-check": {
    fault: "worker frozen in a batch past its lease",
    // A batch that was frozen has taken too long, and may be split into single runs.
    apply: (pool) =>
      pool.query(`
        ${uncheckedClose};
        create or replace function tenure.complete_runs(run_ids uuid[], held_leases uuid[], codes text[], messages text[])
          returns void language sql as $$
            update tenure.open_runs r
            set phase = 'ended', ending = case when asked.code is null then 'succeeded' else 'refused' end,
                finished_at = tenure.now(), outcome_code = asked.code, outcome_message = asked.message
            from unnest(run_ids, codes, messages) asked (id, code, message) where r.id = asked.id $$`),
  },
};
