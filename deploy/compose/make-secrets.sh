#!/bin/sh
# Writes random secrets for the compose files to deploy/.env. It never replaces that file: the database keeps its passwords.
set -eu
file="$(dirname "$0")/../.env"
if [ -e "$file" ]; then exit 0; fi
umask 077
for name in POSTGRES_PASSWORD SERVE_PASSWORD TENURE_JWT_SECRET \
  MIGRATOR_PASSWORD SCHEDULER_PASSWORD WORKER_PASSWORD LIFECYCLE_PASSWORD NATS_PASSWORD; do
  echo "$name=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
