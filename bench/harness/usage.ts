// What processes have used, by Linux's account.

import { readdirSync, readFileSync } from "node:fs";
import { sum } from "./statistics.ts";

const ticksPerSecond = 100;

/** A name for each process that is measured, or for several that count as one. */
export type Processes = Readonly<Record<string, number | number[]>>;

/** The CPU seconds so far of each process with its children, living and dead: PostgreSQL has one per connection. */
export function cpuSeconds(processes: Processes): Record<string, number> {
  const all = readdirSync("/proc").flatMap((name) => (/^\d+$/.test(name) ? (readStat(Number(name)) ?? []) : []));
  const treeOf = (root: number): number =>
    sum(all.map(({ pid, parent, ticks }) => (pid === root ? ticks : parent === root ? treeOf(pid) : 0)));
  return Object.fromEntries(
    Object.entries(processes).map(([name, pids]) => [name, sum([pids].flat().map(treeOf)) / ticksPerSecond]),
  );
}

export function cpuSince(before: Record<string, number>, processes: Processes): Record<string, number> {
  return Object.fromEntries(
    Object.entries(cpuSeconds(processes)).map(([name, seconds]) => [name, seconds - (before[name] ?? 0)]),
  );
}

export function peakMegabytes(pid: number): number {
  return (Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) * 1024) / 1e6;
}

function readStat(pid: number): { pid: number; parent: number; ticks: number } | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    // After the name, which may have spaces: the parent is second, and the four times are twelfth to fifteenth.
    const fields = stat
      .slice(stat.lastIndexOf(")") + 2)
      .split(" ")
      .map(Number);
    return { pid, parent: fields[1] ?? 0, ticks: sum(fields.slice(11, 15)) };
  } catch {
    // It ended while the list was read.
    return undefined;
  }
}
