#!/bin/sh
# Builds dist/, which is what the package and `npx tenure` run: Node does not run TypeScript from node_modules.
set -eu
cd "$(dirname "$0")/.."
if [ "${1:-}" = --if-stale ] && [ -f dist/commit ]; then
  [ -n "$(find cli libs modules sdk services web -type f -newer dist/commit | head -n 1)" ] || exit 0
fi
rm -rf dist
tsc --project tsconfig.build.json --noCheck
for folder in services/*/migrations modules/*/migrations; do
  if [ -d "$folder" ]; then cp -R "$folder" "dist/$folder"; fi
done
for config in web/*/vite.config.ts; do
  if [ -f "$config" ]; then NODE_ENV=production vite build "${config%/*}" --logLevel warn; fi
done
tsc --project web/editor/tsconfig.build.json --noCheck
chmod +x dist/cli/main.js
git rev-parse HEAD >dist/commit 2>/dev/null || true
