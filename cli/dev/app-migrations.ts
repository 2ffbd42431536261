import { spawn } from "node:child_process";
import { once } from "node:events";
import { delimiter, resolve } from "node:path";
import { TenureError } from "../../libs/shared/errors.ts";
import type { Variables } from "./env-file.ts";

/** The names by which ORMs' own templates find the database. `DIRECT_URL` is the one that Prisma's migrations often use. */
export function appVariables(url: string): Variables {
  return { DATABASE_URL: url, DIRECT_URL: url };
}

/** Runs the app's own migration command in a shell, where every usual way to name a database leads to this one. */
export async function runAppMigrations(command: string, url: string, signal?: AbortSignal): Promise<void> {
  const { hostname, port, username, password, pathname } = new URL(url);
  // The shell's own, such as PGSERVICE, may lead to a real database.
  const kept = Object.entries(process.env).filter(([name]) => !/^PG[A-Z]/.test(name));
  const env = {
    ...Object.fromEntries(kept),
    ...appVariables(url),
    PGHOST: hostname,
    PGPORT: port,
    PGUSER: username,
    PGPASSWORD: password,
    PGDATABASE: pathname.slice(1),
    PATH: [resolve("node_modules", ".bin"), process.env.PATH].join(delimiter),
  };
  const child = spawn(command, { shell: true, stdio: "inherit", env, signal });
  const [code, endedBy] = await once(child, "exit").finally(() => signal?.throwIfAborted());
  if (code === 0) return;
  const how = code === null ? `was ended by ${endedBy}` : `exited with ${code}`;
  throw new TenureError("failed_precondition", "migration_failed", `--migrate: "${command}" ${how}`);
}
