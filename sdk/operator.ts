// The operator's functions for the command. They go to PostgreSQL directly, so they work while the scheduler is down.

import { type DatabasePassword, openConnection } from "../libs/shared/database/connection.ts";
import { type Database, databaseSettings, openDatabase } from "../libs/shared/database/database.ts";
import { checkSchema } from "../libs/shared/database/migrations.ts";
import { readDatabaseUrl } from "../libs/shared/database/url.ts";
import { type Environment, readSettings } from "../libs/shared/settings.ts";
import type { OperatorContext } from "../services/scheduler/operator/context.ts";
import { schedulerMigrations } from "../services/scheduler/tables.ts";
import type { Config } from "./config.ts";
import { resolveConfig } from "./resolve-config.ts";

export { listActions } from "../services/scheduler/operator/action-log.ts";
export {
  adoptSchedules,
  type Batch,
  type BatchRequest,
  cancelRuns,
  catchUpSchedules,
  pauseSchedules,
  resumeSchedules,
  retryRuns,
} from "../services/scheduler/operator/bulk.ts";
export { type Cause, groupFailures } from "../services/scheduler/operator/causes.ts";
export { actOnChosen } from "../services/scheduler/operator/dead-letters.ts";
export {
  pauseReasonNames,
  type RunFilter,
  type ScheduleFilter,
  triggerNames,
} from "../services/scheduler/operator/filters.ts";
export { type KindHealth, type KindStatus, readHealth, readKinds } from "../services/scheduler/operator/health.ts";
export { holdKind, releaseKind, renameKind } from "../services/scheduler/operator/kinds.ts";
export { obstacleTo } from "../services/scheduler/operator/obstacles.ts";
export { getRun, searchRuns, searchSchedules } from "../services/scheduler/operator/search.ts";
export { fencedInUse } from "../services/scheduler/runs/unavailable.ts";
export { runStatuses } from "../services/scheduler/schedules/run-record.ts";
export { scheduleStates } from "../services/scheduler/schedules/schedule.ts";

export type Operator = OperatorContext & AsyncDisposable;

export async function openOperator(
  config: Config,
  env: Environment,
  { mustWrite }: { mustWrite?: boolean } = {},
): Promise<Operator> {
  const { url } = readSettings({ database: databaseSettings }, env).database;
  const resolved = resolveConfig(config);
  const db: Database = await openDatabase({
    url,
    password: resolved.databasePassword,
    mustWrite: mustWrite || (await listsPrimary(url, resolved.databasePassword)),
    size: 3,
    transactionSettings: { jit: "off", lock_timeout: "10s" },
  });
  try {
    await checkSchema(db.pool, [schedulerMigrations]);
  } catch (error) {
    await db.close();
    throw error;
  }
  return { ...resolved, changesManaged: true, forOperators: true, db, [Symbol.asyncDispose]: () => db.close() };
}

/**
 * True if the URL leaves a choice of servers, and one takes writes. That one is then read, since after a failover the
 * old primary may still answer, with figures that have stopped.
 */
async function listsPrimary(url: string, password: DatabasePassword | undefined): Promise<boolean> {
  const { servers, session } = readDatabaseUrl(url);
  if (servers.length === 1 || session !== "any") return false;
  const client = await openConnection(url, { password, mustWrite: true }).catch(() => undefined);
  await client?.end();
  return client !== undefined;
}
