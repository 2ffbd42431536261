-- The role of compose.yaml. PostgreSQL's image runs this with psql, once, after workspaces.sql.

\ir ../serve-role.sql

\getenv serve SERVE_PASSWORD
alter role tenure_serve password :'serve';
