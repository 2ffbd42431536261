import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { spawnTethered } from "../../cli/dev/servers/tether.ts";

const longestWaitMs = 1_200_000;

export interface Child extends AsyncDisposable {
  pid: number;
  /** The first line with this `event`, or with this log message. Fails if the process ends without one. */
  heard<Facts = object>(event: string): Promise<Facts & { at: number }>;
  /** How many runs it has said that it did. */
  runs(): number;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/** Runs a Node program that writes JSON lines. Its warnings are passed on. */
export function startChild(program: URL, args: readonly (string | number)[], env: Record<string, string> = {}): Child {
  const child = spawnTethered(process.execPath, [fileURLToPath(program), ...args.map(String)], {
    env: { PATH: process.env.PATH, NODE_OPTIONS: process.env.NODE_OPTIONS, ...env },
    stdio: ["ignore", "pipe", "inherit"],
    orphanSignal: "SIGKILL",
  });
  const lines = new Map<string, unknown>();
  const news = new EventEmitter();
  let ended = false;
  let runs = 0;
  const closed = once(child, "close").then(() => {
    ended = true;
    news.emit("news");
  });
  createInterface(child.stdout as Readable).on("line", (line) => {
    const entry = (line.startsWith("{") ? JSON.parse(line) : { level: 40 }) as {
      event?: string;
      msg?: string;
      level?: number;
      runs?: number;
    };
    if ((entry.level ?? 0) >= 40) console.error(line);
    const name = entry.event ?? entry.msg ?? "";
    if (name === "progress") runs = entry.runs ?? 0;
    if (!lines.has(name)) lines.set(name, entry);
    news.emit("news");
  });

  async function stop(signal?: NodeJS.Signals): Promise<void> {
    child.kill(signal);
    await closed;
  }

  return {
    pid: child.pid as number,
    async heard<Facts>(event: string) {
      const signal = AbortSignal.timeout(longestWaitMs);
      while (!lines.has(event) && !ended) await once(news, "news", { signal });
      if (!lines.has(event)) throw new Error(`${fileURLToPath(program)} ended before it said "${event}"`);
      return lines.get(event) as Facts & { at: number };
    },
    runs: () => runs,
    stop,
    [Symbol.asyncDispose]: () => stop(),
  };
}
