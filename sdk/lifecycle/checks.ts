import { type Login, openDatabase, type Transaction } from "../../libs/shared/database/database.ts";
import { undone } from "../../libs/shared/database/transactions.ts";
import { checkDeclarations, type CheckReport } from "../../services/lifecycle/check/check.ts";
import { type Rehearsal, rehearse } from "../../services/lifecycle/check/rehearse.ts";
import { foreseeLoads } from "../../services/lifecycle/import/foresee.ts";
import { type Draft, draftConfig, type DraftOptions } from "../../services/lifecycle/init/draft.ts";
import type { Reading } from "../../services/lifecycle/init/rows.ts";
import { explainRefusal } from "../../services/lifecycle/steps/database-refusal.ts";
import { configDigest } from "../../services/lifecycle/steps/describe.ts";
import { schedulerTransfer } from "../../services/scheduler/tables.ts";
import type { Config } from "../config.ts";
import { resolveConfig } from "../resolve-config.ts";
import { builtIn, declarationsOf } from "./declarations.ts";

export type { Question } from "../../services/lifecycle/init/draft.ts";

export interface CheckParticipantOptions {
  databaseUrl: string;
  participant: string;
  /** In any standing. Unless it is `deleting`, a trigger may fire only on rows that `seed` or `provision` adds. */
  workspaceId: string;
  /** Adds rows, the workspace's record among them if need be. They are rolled back with the rest. */
  seed?(tx: Transaction): Promise<unknown>;
}

/** What `tenure check` does. */
export function checkConfig(config: Config, { databaseUrl }: { databaseUrl: string }): Promise<CheckReport> {
  const resolved = resolveConfig(config);
  const declarations = declarationsOf(resolved);
  return leavingNoTrace({ url: databaseUrl, password: resolved.databasePassword, mustWrite: true }, async (tx) => {
    const report = await checkDeclarations(tx, resolved.workspaces, declarations);
    return report.ok ? { ...report, loading: await foreseeLoads(tx, declarations, schedulerTransfer) } : report;
  });
}

/**
 * For your own tests: checks the config, then provisions twice, verifies, counts, exports and purges one participant, in
 * a transaction that is rolled back. Throws what the service would answer. `beforeDelete` hooks are not called.
 */
export function checkParticipant(config: Config, options: CheckParticipantOptions): Promise<Rehearsal> {
  const resolved = resolveConfig(config);
  return leavingNoTrace({ url: options.databaseUrl, password: resolved.databasePassword, mustWrite: true }, (tx) =>
    rehearse(tx, declarationsOf(resolved), options).catch((error: unknown) => {
      throw explainRefusal(error);
    }),
  );
}

/** The `configDigest` of a service that was started with this config. */
export function digestOf(config: Config): string {
  return configDigest(declarationsOf(resolveConfig(config)));
}

/** What `tenure init` writes. */
export function draftFromDatabase(url: string, options: DraftOptions): Promise<Draft> {
  const builtInTables = [...Object.keys(builtIn.participant.tables), ...builtIn.sharedTables];
  return connected({ url }, (reading) => draftConfig(reading, options, builtInTables));
}

function leavingNoTrace<T>(login: Login, work: (tx: Transaction) => Promise<T>): Promise<T> {
  return connected(login, (reading) => reading(work));
}

/** Gives `use` a way to run transactions, each of which is rolled back. */
async function connected<T>(login: Login, use: (reading: Reading) => Promise<T>): Promise<T> {
  const db = await openDatabase({ ...login, size: 1, transactionSettings: { lock_timeout: "10s" } });
  try {
    return await use((work) => db.transaction((tx) => undone(tx, work)));
  } finally {
    await db.close();
  }
}
