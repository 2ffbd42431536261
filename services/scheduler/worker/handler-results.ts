// What a step returns is stored as JSON, and the handler gets it back from that JSON even the first time. So a replay
// cannot differ from the first attempt.

const maxBytes = 64 * 1024;

/** A value as it comes back from JSON: a `Date`, for one, is a string. */
export type Stored<T> = unknown extends T
  ? T
  : T extends { toJSON(): infer Json }
    ? Json
    : T extends object
      ? { [Key in keyof T]: Stored<T[Key]> }
      : T;

/** Null for undefined. Throws for what JSON would silently lose. `what` names the value in that error. */
export function toJson(value: unknown, what: string): string | null {
  const json = JSON.stringify(value, function (this: Record<string, unknown>, key, item: unknown) {
    const lost = lossOf(this[key], item);
    if (lost === undefined) return item;
    throw new Error(
      `${what} has ${lost}${key && ` at "${key}"`}, which JSON cannot hold; return plain data, or nothing`,
    );
  }) as string | undefined;
  if (json === undefined && value !== undefined)
    throw new Error(`${what} is a ${typeof value}, which JSON cannot hold`);
  if (json !== undefined && Buffer.byteLength(json) > maxBytes)
    throw new Error(`${what} is larger than 64 KiB; store the data in a table, and return its id`);
  return json ?? null;
}

export function fromJson(json: string | null): unknown {
  return json === null ? undefined : JSON.parse(json);
}

/** `item` is the value after its own `toJSON`. */
function lossOf(value: unknown, item: unknown): string | undefined {
  if (typeof item === "bigint") return "a bigint";
  if (typeof item === "number") return Number.isFinite(item) ? undefined : String(item);
  if (value instanceof Date && item === null) return "an invalid Date";
  const isOpaque = item instanceof Map || item instanceof Set || item instanceof Promise || item instanceof Error;
  return isOpaque || hidesItsData(item) ? `a ${(item as object).constructor.name}` : undefined;
}

/** An instance that would be stored as `{}`, such as a `Response` that nobody checked, or a query that was never sent. */
function hidesItsData(item: unknown): boolean {
  if (typeof item !== "object" || item === null || Array.isArray(item)) return false;
  // By the length of its chain, since a test runner may have an `Object` of its own.
  const prototype: unknown = Object.getPrototypeOf(item);
  return prototype !== null && Object.getPrototypeOf(prototype) !== null && Object.keys(item).length === 0;
}
