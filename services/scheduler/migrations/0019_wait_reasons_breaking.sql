-- One column says why a schedule is not claimed when it is due. It replaces two others, and a prefix on the kind of a
-- fenced schedule. Older processes know only that prefix, so they must stop: each of their claims names a column that goes.
--
--   suspension  its workspace is suspended
--   workspace   its workspace is unavailable in another way, or has yet to be looked at again
--   move        its workspace is being moved to or from this database, or has left it
--   limits      it waits in line for its kind's limits, and has done so since claim_at
alter table tenure.schedules add wait_reason text;

update tenure.schedules
set wait_reason = case when starts_with(kind, 'moved:') then 'move' when parked then 'workspace' else 'limits' end,
    claim_at = case when not starts_with(kind, 'moved:') and not parked then in_line_since end,
    kind = regexp_replace(kind, '^moved:', '')
where parked or in_line_since is not null or starts_with(kind, 'moved:');

update tenure.open_runs set kind = regexp_replace(kind, '^moved:', '') where starts_with(kind, 'moved:');

-- The ending of a run that goes back to waiting at no cost was named after the column that goes.
alter domain tenure.ending drop constraint open_runs_ending;
update tenure.open_runs set ending = 'returned' where ending = 'parked';
alter domain tenure.ending add constraint open_runs_ending check (
  value in ('succeeded', 'refused', 'fault', 'interrupted', 'lease_lost', 'unstarted', 'returned', 'skipped', 'deferred'));

-- A claim finds schedules by claim_at, so whatever writes this table, none can take one that has to wait.
alter table tenure.schedules
  drop parked,
  drop in_line_since,
  add constraint schedules_wait_reason check (
    case wait_reason
      when 'limits' then claim_at is not null
      when 'suspension' then claim_at is null
      when 'workspace' then claim_at is null
      when 'move' then claim_at is null
      else wait_reason is null
    end);

-- The condition on wait_reason also keeps one workspace's claim off this index, where it would read all the others' rows.
create index schedules_due on tenure.schedules (kind, claim_at) where claim_at is not null and wait_reason is null;
create index schedules_waiting on tenure.schedules (wait_reason, workspace_id, kind) where wait_reason is not null;
