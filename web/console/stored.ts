import { useSyncExternalStore } from "react";

/** A value that lives outside React. */
export interface Stored<Value> {
  get(): Value | undefined;
  set(value: Value | undefined): void;
  subscribe(listener: () => void): () => void;
}

export function inMemory<Value>(value?: Value): Stored<Value> {
  const listeners = new Set<() => void>();
  return {
    get: () => value,
    set(next) {
      value = next;
      for (const listener of listeners) listener();
    },
    subscribe(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

/** Kept by the browser, and the same in all its tabs. */
export function inBrowser<Value>(name: string): Stored<Value> {
  const key = `tenure.${name}`;
  const read = (): Value | undefined => (JSON.parse(localStorage.getItem(key) ?? "null") as Value | null) ?? undefined;
  const copy = inMemory(read());
  addEventListener("storage", (event) => (event.key ?? key) === key && copy.set(read()));
  return {
    ...copy,
    set(value) {
      if (value === undefined) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
      copy.set(value);
    },
  };
}

export function useStored<Value>(stored: Stored<Value>): Value | undefined {
  return useSyncExternalStore(stored.subscribe, stored.get);
}
