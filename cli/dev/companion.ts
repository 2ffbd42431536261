import { once } from "node:events";
import { within } from "../../libs/shared/waiting.ts";
import type { Variables } from "./env-file.ts";
import { spawnTethered } from "./servers/tether.ts";

const drainMs = 5000;

/** Runs a shell command beside `tenure dev`, with its URLs and tokens. Disposing stops it, and whatever it has started. */
export function startCompanion(command: string, variables: Variables): AsyncDisposable {
  // The shell stays as the program's parent, so it passes on the signal that comes if this process is killed.
  const script = `trap 'trap : TERM; kill 0; wait; exit' TERM; (${command}\n) & wait $!`;
  const child = spawnTethered("/bin/sh", ["-c", script], {
    env: { ...process.env, ...variables },
    stdio: ["ignore", "inherit", "inherit"],
    orphanSignal: "SIGTERM",
  });
  let state: "running" | "stopping" | "ended" = "running";
  const exited = once(child, "exit").then(([code]) => {
    if (state === "running" && code !== 0) console.error(`tenure: --with: "${command}" exited with ${code}`);
    state = "ended";
  });
  return {
    async [Symbol.asyncDispose]() {
      if (state === "ended") return;
      state = "stopping";
      child.kill("SIGTERM");
      if (!(await within(drainMs, exited))) process.kill(-(child.pid as number), "SIGKILL");
    },
  };
}
