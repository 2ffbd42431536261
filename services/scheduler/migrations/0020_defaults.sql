alter table tenure.schedules
  -- The fields that nobody has set, and that therefore change with the config.
  add follows text[],
  -- Set for the schedule that a kind's `everyWorkspace` or `global` gives: what it was last brought in line with.
  add declared jsonb,
  -- Since when that declaration has not covered it.
  add withdrawn_at timestamptz,
  -- Its workspace's people cannot undo its pause.
  add pause_locked boolean not null default false,
  -- When its workspace was suspended while it had something due.
  add suspended_spans tstzrange[];

-- The schedulers that are running, each with a digest of what its config declares of each kind.
create table tenure.replicas (
  id uuid primary key,
  digests jsonb not null,
  seen_at timestamptz not null
) with (fillfactor = 10);

-- What they last agreed on.
create table tenure.declarations (
  kind text collate "C" primary key,
  digest text not null,
  declaration jsonb not null,
  -- When the workspaces are next to be compared with it.
  check_at timestamptz not null
) with (fillfactor = 10);
