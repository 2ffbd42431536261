#!/bin/sh
# Installs the peers, Redis and Chromium, which only the benchmarks need, and builds the package that they measure.
set -eu
cd "$(dirname "$0")"
[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund --loglevel=error
sh ../scripts/build.sh --if-stale
sh ../scripts/install-packages.sh redis-server chromium
