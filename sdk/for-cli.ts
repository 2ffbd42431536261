// What the command needs beyond the public API. The dead letters are read from NATS directly, so that this also works
// while the scheduler is down.

import { defaultAccessScope } from "../libs/shared/auth/authenticate.ts";
import { databaseSettings, openDatabase } from "../libs/shared/database/database.ts";
import { type Environment, readSettings } from "../libs/shared/settings.ts";
import { calendarTrouble } from "../services/scheduler/dispatch/refresh-calendars.ts";
import { streamKinds } from "../services/scheduler/kinds/kind.ts";
import { Broker } from "../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../services/scheduler/queue/dead-letters.ts";
import { RunQueue } from "../services/scheduler/queue/run-queue.ts";
import { natsSettings } from "../services/scheduler/queue/settings.ts";
import type { Config } from "./config.ts";
import { resolveConfig } from "./resolve-config.ts";

export { clientSettings, isServiceUrl, urlRule } from "../services/lifecycle/platform/settings.ts";
export { missedRuns, overlaps, states } from "../services/scheduler/rpc/enums.ts";
export { readSchedulerClock, setSchedulerClock } from "../services/scheduler/testing/clock.ts";

/** A sentence for each calendar that is about to run out, or that schedules use and the config lacks. */
export async function calendarWarnings(config: Config, env: Environment): Promise<string[]> {
  const { calendars, databasePassword: password } = resolveConfig(config);
  const db = await openDatabase({ ...readSettings({ database: databaseSettings }, env).database, password, size: 1 });
  try {
    return await calendarTrouble(db.pool, calendars);
  } finally {
    await db.close();
  }
}

/** True if some kind's runs go through JetStream. */
export function needsNats(config: Config): boolean {
  return streamKinds(resolveConfig(config).kinds).length > 0;
}

export interface DeadLetterOffice extends AsyncDisposable, Pick<DeadLetters, "count" | "list" | "drop"> {
  redrive(sequence: number): Promise<void>;
}

export function openDeadLetters(env: Environment): DeadLetterOffice {
  const broker = new Broker(readSettings({ nats: natsSettings }, env).nats);
  const letters = new DeadLetters(broker);
  const queue = new RunQueue(broker);
  return {
    count: () => letters.count(),
    list: () => letters.list(),
    drop: (sequence) => letters.drop(sequence),
    redrive: (sequence) => letters.redrive(sequence, queue),
    [Symbol.asyncDispose]: () => broker.close(),
  };
}

/** The permission that every person needs. */
export function accessScopeOf(config: Config): string {
  return resolveConfig(config).auth.accessScope ?? defaultAccessScope;
}

/** Everything that the config's kinds and modules ask of a person. */
export function allPermissions(config: Config): string[] {
  const { kinds, modules } = resolveConfig(config);
  const ofKinds = [...kinds.values()].flatMap(({ permissions }) =>
    Object.values(permissions).filter((each) => each !== undefined),
  );
  return [...new Set([accessScopeOf(config), ...ofKinds, ...modules.flatMap((module) => module.permissions ?? [])])];
}
