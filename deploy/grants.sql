-- The least that each role of roles.sql needs on Tenure's own tables. `tenure migrate` applies this wherever
-- roles.sql has been run. It covers the two bundled modules, if you use them, and none of your own tables.

grant usage on schema tenure to tenure_scheduler, tenure_worker, tenure_lifecycle, tenure_library;

-- These two check at start that the schema is one that they know.
grant usage on schema tenure_migrations to tenure_scheduler, tenure_worker;
grant select on all tables in schema tenure_migrations to tenure_scheduler, tenure_worker;

-- UPDATE on tenure.runs is only for locking the rows that are pruned.
grant select, insert, update, delete on tenure.schedules, tenure.open_runs, tenure.runs, tenure.limits
  to tenure_scheduler;
grant select, insert, update on tenure.kinds to tenure_scheduler, tenure_worker;
grant select, insert on tenure.operator_actions to tenure_scheduler;
-- No role can rewrite the change log. Its rows go only with their schedule.
grant select, insert, delete on tenure.schedule_changes to tenure_scheduler, tenure_library;

-- A worker can add to the history, and note there that a handler threw after its commit. It reads no run's content. The
-- schedules that it makes are those of events, and the runs are the next of a schedule that is catching up.
grant select, insert, update on tenure.schedules to tenure_worker;
grant select, insert, update, delete on tenure.open_runs to tenure_worker;
grant select (workspace_id, id, status, attempts), update (outcome_code, outcome_message, error_detail) on tenure.runs
  to tenure_worker;
-- It lengthens the row that a suspension has skipped.
grant select (occurrence_at, local_time, outcome_code, skipped_through, timing), update (skipped_through, timing, finished_at)
  on tenure.runs to tenure_worker;
grant insert on tenure.runs, tenure.schedule_changes to tenure_worker;
grant select, insert, update on tenure.limits to tenure_worker;

grant select, delete on tenure.schedules, tenure.open_runs, tenure.runs, tenure.schedule_changes, tenure.limits,
  tenure.operator_actions, tenure.moves, tenure.imports to tenure_lifecycle;
grant select, insert on tenure.copied_rows to tenure_lifecycle;
-- Only to import and to move a workspace.
grant insert on tenure.schedules, tenure.open_runs, tenure.runs, tenure.schedule_changes, tenure.operator_actions,
  tenure.moves, tenure.imports to tenure_lifecycle;
grant update on tenure.schedules, tenure.open_runs, tenure.moves, tenure.imports to tenure_lifecycle;
grant select, update on sequence tenure.schedules_key_seq to tenure_lifecycle;

grant select, insert, update, delete on tenure.schedules to tenure_library;
grant select, insert, delete on tenure.open_runs, tenure.runs to tenure_library;

-- What a schedule had before an edit or a delete, and whether its workspace has moved away.
grant select, insert, update, delete on tenure.earlier_payloads to tenure_scheduler, tenure_library;
grant select on tenure.earlier_payloads to tenure_worker;
grant select, insert, update on tenure.deleted_schedules to tenure_scheduler, tenure_library;
grant select, insert, delete on tenure.earlier_payloads, tenure.deleted_schedules to tenure_lifecycle;
grant select (workspace_id, state) on tenure.moves to tenure_scheduler, tenure_library;

-- The default schedules that the schedulers agree on. Provisioning and a reset read them.
grant select, insert, update, delete on tenure.replicas, tenure.declarations to tenure_scheduler;
grant select on tenure.declarations to tenure_library, tenure_lifecycle;
grant select on tenure.imports to tenure_scheduler;

-- The checkpoints of runs. Only a worker and the lifecycle service can read what a step returned.
grant select, insert, update on tenure.steps to tenure_worker;
grant select (workspace_id, run_id, name, ordinal, type, done, pages, saved_at), delete on tenure.steps
  to tenure_scheduler, tenure_library;
grant insert (workspace_id, run_id, name, accepted), update (name, accepted) on tenure.steps to tenure_scheduler;
grant select, insert, delete on tenure.steps to tenure_lifecycle;

-- For both modules, the scheduler serves the RPCs and the worker runs the handlers. Those call the `schedules` library,
-- so an administrator must also run: grant tenure_library to tenure_worker. Locking a row takes UPDATE.
do $$ begin
  if to_regclass('tenure_migrations.accounting') is not null then
    grant usage on schema accounting to tenure_scheduler, tenure_worker, tenure_lifecycle;

    grant select, update on accounting.tender_methods to tenure_scheduler;
    grant select, insert, update, delete on accounting.streams, accounting.batches to tenure_scheduler;
    grant select, insert, delete on accounting.closed_periods, accounting.stream_locks, accounting.intake_routes
      to tenure_scheduler;
    -- No process but the lifecycle service can change or remove a transaction once it is recorded.
    grant select, insert on accounting.transactions to tenure_scheduler;

    grant select on accounting.tender_methods, accounting.closed_periods to tenure_worker;
    grant select, update on accounting.streams to tenure_worker;
    grant select, insert, update on accounting.batches to tenure_worker;

    grant select, insert, delete on all tables in schema accounting to tenure_lifecycle;
    -- Only to lock the rows that others point at, as they are erased.
    grant update (name) on accounting.tender_methods, accounting.streams, accounting.batches to tenure_lifecycle;
  end if;

  if to_regclass('tenure_migrations.queries') is not null then
    grant usage on schema queries to tenure_scheduler, tenure_worker, tenure_lifecycle;

    grant select, insert, update, delete on queries.reports to tenure_scheduler;
    grant select, update, delete on queries.files to tenure_scheduler;
    grant select, delete on queries.deliveries to tenure_scheduler;

    grant select, update (name) on queries.reports to tenure_worker;
    grant select, insert, update, delete on queries.files to tenure_worker;
    grant select, insert, update on queries.deliveries to tenure_worker;
    grant insert on queries.sweeps to tenure_worker;

    grant select, insert, delete on all tables in schema queries to tenure_lifecycle;
    grant update (name) on queries.files to tenure_lifecycle;
  end if;
end $$;
