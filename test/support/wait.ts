import { vi } from "vitest";

type Truthy<T> = Exclude<T, false | 0 | "" | null | undefined>;

/** Polls until `condition` gives a truthy value, and returns it. An error from `condition` ends the wait. */
export async function until<T>(
  condition: () => T | Promise<T>,
  what = String(condition),
  timeout = 45_000,
): Promise<Truthy<T>> {
  try {
    return (await vi.waitUntil(condition, { timeout, interval: 50 })) as Truthy<T>;
  } catch (cause) {
    throw new Error(`Gave up waiting for ${what}`, { cause });
  }
}
