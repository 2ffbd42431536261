import { setFlagsFromString } from "node:v8";

/**
 * On a large machine V8 lets garbage pile up to 400 MB and more before it collects any. Call this before anything else is
 * imported, because loading modules is what grows the young generation.
 */
export function limitHeap(command: string | undefined): void {
  // In a burst, a worker's runs live just long enough to reach the old generation.
  setFlagsFromString(`--heap-growing-percent=${command === "worker" ? 120 : 60}`);
  // An export's strings are large and short-lived, so it loses no speed to a small young generation.
  if (command === "lifecycle") setFlagsFromString("--semi-space-growth-factor=1");
}
