-- This database's side of a workspace's move to or from another. Only the lifecycle service uses it.
create table tenure.moves (
  workspace_id text collate "C" primary key,
  state text not null check (state in ('leaving', 'handed_over', 'left', 'arriving', 'arrived', 'abandoned')),
  -- Each side makes an id as it begins, and keeps the other's. So a source is handed over to exactly one copy.
  id text not null,
  other_id text not null,
  -- Of the source's tables, as they were handed over.
  digests jsonb not null,
  changed_at timestamptz not null default tenure.now()
);
