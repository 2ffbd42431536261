import { sql } from "slonik";
import { type Database, type Login, openDatabase, type Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { Logger } from "../../../libs/shared/log.ts";
import type { WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { Calendars } from "../kinds/calendars.ts";
import type { Kinds } from "../kinds/kind.ts";
import type { RunMetrics } from "../metrics.ts";
import type { NewPosition } from "../schedules/position.ts";
import { dueChannel } from "../schedules/rows.ts";

/**
 * What the statements that move runs along work with. None of them waits for a lock: a row that is locked is left for
 * the next try, so a caller's long transaction holds up only its own schedule.
 */
export interface RunStore {
  /** From `openRunDatabase`. */
  db: Database;
  kinds: Kinds;
  calendars: Calendars;
  workspaces: WorkspaceRecords;
  log: Logger;
  metrics: RunMetrics;
}

/**
 * These tables go from empty to 100,000 live rows within a second, so their statistics are never right. Every statement
 * is written to follow an index, and the planner is left no other choice.
 */
export function openRunDatabase(url: string, size: number, password?: Login["password"]): Promise<Database> {
  const unwanted = ["seqscan", "bitmapscan", "hashjoin", "mergejoin", "sort"].map((plan) => [`enable_${plan}`, "off"]);
  const transactionSettings = {
    ...Object.fromEntries(unwanted),
    jit: "off",
    idle_in_transaction_session_timeout: "10s",
  };
  // None of these statements takes long, and each is tried again, so a long silence can only be a proxy that hangs.
  return openDatabase({ url, password, mustWrite: true, size, transactionSettings, silenceLimitMs: 30_000 });
}

/** A statement's time is from before its wait for a lock, so the clock is read by itself. */
export function readClock(tx: Transaction): Promise<number> {
  return tx.oneFirst(typed<{ now: number }>`select tenure.ms(tenure.now()) as now`);
}

/** Tells every dispatcher, at commit, that something has come due. */
export async function notifyDue(tx: Transaction): Promise<void> {
  await tx.query(sql.unsafe`select pg_notify(${dueChannel}, '')`);
}

/** Logs and counts the automatic pauses and skipped ranges of a transaction that has committed. */
export function reportPositions({ log, metrics }: RunStore, changes: readonly NewPosition[]): void {
  for (const { kind, workspaceId, id, change, pauseReason, skipped } of changes) {
    if (skipped !== undefined) metrics.outcomes.inc({ kind, status: "skipped" });
    if (change?.action !== "paused" || pauseReason === null) continue;
    metrics.pauses.inc({ kind, reason: pauseReason });
    log.warn({ workspace: workspaceId, schedule: id, kind, reason: pauseReason, run: change.runId }, "schedule paused");
  }
}
