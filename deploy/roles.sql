-- One role for each process of the split form. Run this once, as an administrator, in the database that Tenure will use.
-- No role can log in until you give it a password. Replace platform.workspaces if your config names another record.

create role tenure_migrator login;
create role tenure_scheduler login;
create role tenure_worker login;
create role tenure_lifecycle login;
-- For code that calls the `schedules` library: grant tenure_library to your application's role.
create role tenure_library;

-- The migrator makes Tenure's schemas, and so owns their tables. By this grant `tenure migrate` knows that the roles are
-- this database's, and gives them what grants.sql lists.
do $$ begin execute format('grant create on database %I to tenure_migrator', current_database()); end $$;

grant usage on schema platform to tenure_scheduler, tenure_worker, tenure_lifecycle, tenure_library;
grant select (id, standing, status, time_zone) on platform.workspaces to tenure_scheduler, tenure_worker, tenure_library;
-- An export includes the workspace's own record, with all its columns.
grant select on platform.workspaces to tenure_lifecycle;
-- Tenure never writes the record. It locks a row FOR SHARE, which PostgreSQL allows only with UPDATE on some column.
grant update (time_zone) on platform.workspaces to tenure_scheduler, tenure_lifecycle, tenure_library;
