-- The one role of `tenure serve --migrate`. Run this once, as an administrator, in the database that Tenure will use. The
-- role cannot log in until you give it a password. Replace platform.workspaces if your config names another workspace record.

-- Not `tenure`: a role's name is first on its search path, so your handlers would find Tenure's tables before yours.
create role tenure_serve login;

-- It makes Tenure's schemas, and so owns their tables.
do $$ begin execute format('grant create on database %I to tenure_serve', current_database()); end $$;

-- Tenure never writes the record. It locks a row FOR SHARE, which PostgreSQL allows only with UPDATE on some column.
grant usage on schema platform to tenure_serve;
grant select, update (time_zone) on platform.workspaces to tenure_serve;
