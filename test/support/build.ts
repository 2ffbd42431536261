import { execFile } from "node:child_process";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { inject } from "vitest";

/**
 * Runs a shell script in the checkout once for all the files of this run, and returns the folder that it had as `$1`.
 * Files that ask meanwhile wait for it. It is for what is costly to make, and that no test changes.
 */
export async function makeOnce(name: string, script: string): Promise<string> {
  const folder = join(inject("runDirectory"), name);
  const unlessMade = `[ -e "$1.made" ] && exit; rm -rf "$1"; mkdir "$1"\n${script}\n: >"$1.made"`;
  await promisify(execFile)("flock", [`${folder}.lock`, "bash", "-euo", "pipefail", "-c", unlessMade, name, folder], {
    // What an npm script is told about its own package would mislead another npm.
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("npm_"))),
    cwd: fileURLToPath(new URL("../..", import.meta.url)),
    maxBuffer: Number.POSITIVE_INFINITY,
  });
  return folder;
}

/** Brings `dist/` up to date. No test may build it in another way, since other files are reading it. */
export async function buildDist(): Promise<void> {
  await makeOnce("dist", "sh scripts/build.sh --if-stale");
}
