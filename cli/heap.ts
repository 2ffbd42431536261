import { setFlagsFromString } from "node:v8";

/**
 * On a large machine V8 lets garbage pile up to 400 MB and more before it collects any. Call this before anything else is
 * imported, because loading modules is what grows the young generation.
 */
export function limitHeap(command: string | undefined): void {
  if (command === "serve") restartWithSmallerYoungGeneration();
  // In a burst, a worker's runs live just long enough to reach the old generation.
  setFlagsFromString(`--heap-growing-percent=${command === "worker" || command === "serve" ? 120 : 60}`);
  // An export's strings are large and short-lived, so it loses no speed to a small young generation.
  if (command === "lifecycle") setFlagsFromString("--semi-space-growth-factor=1");
}

/**
 * V8 would give it 128 MB, and reads its size only as it starts. The process keeps its id and its standard streams. It would
 * lose a channel to its parent, and Windows cannot do this at all.
 */
function restartWithSmallerYoungGeneration(): void {
  const { execPath, execArgv, argv, env } = process;
  const isChosen = /semi.space.size/.test([env.NODE_OPTIONS, ...execArgv].join());
  if (isChosen || process.connected || process.platform === "win32") return;
  process.execve?.(execPath, [execPath, "--max-semi-space-size=32", ...execArgv, ...argv.slice(1)], env);
}
