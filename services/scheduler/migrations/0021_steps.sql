-- The checkpoints of runs that work in steps: one row for each step, loop or effect. They outlive an attempt and a retry
-- by hand, and go when their run leaves the history for good.
create table tenure.steps (
  workspace_id text collate "C" not null,
  run_id uuid not null,
  name text collate "C" not null,
  -- The order in which they were first saved, from 1. A row that an operator has only accepted has 0, and no type.
  ordinal int not null default 0,
  type text,
  done boolean not null default false,
  -- How often it was saved: once, or once for each page of a loop.
  pages int not null default 0,
  -- An operator has said that this name may be new, or gone, after a deploy.
  accepted boolean not null default false,
  saved_at timestamptz not null default tenure.now(),

  -- The rest may hold secrets, so an export leaves it out. It is JSON as text, which keeps the order of keys and any string.
  -- A step's result or a loop's cursor; null for undefined.
  result text,
  -- In a run's first row: the payload and record id that the run began with.
  input text,
  primary key (workspace_id, run_id, name)
) with (fillfactor = 90);

-- The last statement of a step's transaction. Like tenure.close_run it raises, so that nothing commits without the lease.
-- It also raises unless the row is as the attempt last saw it, as after a commit whose answer was lost. Progress renews
-- the lease, and gives the run all its attempts back.
create procedure tenure.close_step(
  step_run uuid, held_lease uuid, step_name text, step_ordinal int, step_type text, is_done boolean, page int,
  step_result text, run_input text
) language plpgsql
  set lock_timeout = '1s' set enable_seqscan = off
  as $$
    declare
      workspace text;
    begin
      update tenure.open_runs
      set lease_ends_at = tenure.now() + lease_seconds * interval '1 second',
          faults = 0, lost_leases = 0, interruptions = 0, deferred_seconds = 0
      where id = step_run and lease = held_lease and phase = 'leased'
      returning workspace_id into workspace;
      if not found then
        raise exception 'Run % is already complete, was cancelled or deleted, or is no longer leased to this attempt', step_run
          using errcode = 'TN001';
      end if;

      if page = 1 then
        insert into tenure.steps as s (workspace_id, run_id, name, ordinal, type, done, pages, result, input)
        values (workspace, step_run, step_name, step_ordinal, step_type, is_done, 1, step_result, run_input)
        on conflict (workspace_id, run_id, name) do update
        set ordinal = step_ordinal, type = step_type, done = is_done, pages = 1, result = step_result, input = run_input,
            accepted = false, saved_at = tenure.now()
        where s.pages = 0;
      else
        update tenure.steps
        set type = step_type, done = is_done, pages = page, result = step_result, accepted = false, saved_at = tenure.now()
        where workspace_id = workspace and run_id = step_run and name = step_name and pages = page - 1;
      end if;
      if not found then
        raise exception 'The step "%" of run % is not where this attempt left it', step_name, step_run using errcode = 'TN001';
      end if;

      if current_setting('citus.version', true) is not null then
        perform tenure.commit_in_two_phases();
      end if;
    end
  $$;

-- The same in a transaction of the handler's own client, which from here on may not idle for long.
create function tenure.complete_step(
  step_run uuid, held_lease uuid, step_name text, step_ordinal int, step_type text, is_done boolean, page int,
  step_result text, run_input text
) returns void language plpgsql
  as $$
    begin
      call tenure.close_step(step_run, held_lease, step_name, step_ordinal, step_type, is_done, page, step_result, run_input);
      perform set_config('idle_in_transaction_session_timeout', '20s', true);
    end
  $$;
