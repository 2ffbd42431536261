// What changes a running `tenure dev` from outside.

import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { InvalidArgumentError } from "commander";
import { type Database, openDatabase } from "../../libs/shared/database/database.ts";
import { invalidArgument, TenureError } from "../../libs/shared/errors.ts";
import { requireWorkspace } from "../../libs/shared/workspaces/records.ts";
import { readSchedulerClock, setSchedulerClock } from "../../sdk/for-cli.ts";
import { loadConfig, preview } from "../../sdk/index.ts";
import { configPath } from "../../sdk/load-config.ts";
import { resolveConfig } from "../../sdk/resolve-config.ts";
import { durationOption, timeOption } from "../options.ts";
import { formatTime, printJson, printTable } from "../output.ts";
import { saveWorkspace, standInConfig } from "./database.ts";
import { readEnvFile, type Variables } from "./env-file.ts";

interface Common {
  dir: string;
  json?: boolean;
}

export function setWorkspace(
  id: string,
  { dir, json, ...fields }: Common & { standing?: string; status?: string; timeZone?: string },
): Promise<void> {
  return inDevDatabase(dir, async (db, env) => {
    const timeZone =
      fields.timeZone &&
      preview({ recurrence: { rrule: "FREQ=DAILY", timeZone: fields.timeZone } }).recurrence.timeZone;
    const { workspaces } = resolveConfig(existsSync(configPath(env)) ? await loadConfig(env) : standInConfig);
    await saveWorkspace(db, workspaces.name, id, { ...fields, timeZone });
    const saved = requireWorkspace(await workspaces.find(db.pool, id), id);
    if (json) printJson(saved);
    else
      printTable(["ID", "STANDING", "STATUS", "TIME ZONE"], [[saved.id, saved.standing, saved.status, saved.timeZone]]);
  });
}

export function moveClock(target: string | undefined, { dir, json }: Common): Promise<void> {
  return inDevDatabase(dir, async (db) => {
    const now = await readSchedulerClock(db.pool);
    const time = target === undefined ? now : timeFrom(target, now);
    if (time < now)
      throw invalidArgument(
        "time",
        `is before ${formatTime(now)}, and what has run cannot be undone; to start afresh, delete ${dir}`,
      );
    if (time > now) await setSchedulerClock(db.pool, time);
    if (json) printJson({ time });
    else console.log(`The scheduler's clock shows ${formatTime(time)}.`);
  });
}

function timeFrom(target: string, now: Date): Date {
  try {
    const time = target.startsWith("+")
      ? new Date(now.getTime() + durationOption(target.slice(1)) * 1000)
      : timeOption(target);
    if (!(time.getUTCFullYear() < 9000)) throw new InvalidArgumentError("That is too far ahead.");
    return time;
  } catch (error) {
    throw error instanceof InvalidArgumentError ? invalidArgument("time", error.message) : error;
  }
}

/** The database comes from the dev directory alone, so that this can never change a real deployment. */
async function inDevDatabase(dir: string, work: (db: Database, env: Variables) => Promise<void>): Promise<void> {
  const env = await readEnvFile(resolve(dir));
  if (env?.TENURE_DATABASE_URL === undefined) {
    throw new TenureError(
      "failed_precondition",
      "dev_not_running",
      `"tenure dev" is not running in ${dir}; start it, or give --dir`,
    );
  }
  const db = await openDatabase({ url: env.TENURE_DATABASE_URL, size: 1 });
  await work(db, env).finally(() => db.close());
}
