-- The roles of compose.split.yaml. PostgreSQL's image runs this with psql, once, after workspaces.sql.

\ir ../roles.sql

\getenv migrator MIGRATOR_PASSWORD
\getenv scheduler SCHEDULER_PASSWORD
\getenv worker WORKER_PASSWORD
\getenv lifecycle LIFECYCLE_PASSWORD
alter role tenure_migrator password :'migrator';
alter role tenure_scheduler password :'scheduler';
alter role tenure_worker password :'worker';
alter role tenure_lifecycle password :'lifecycle';
