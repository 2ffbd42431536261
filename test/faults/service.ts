import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { spawnTethered } from "../../cli/dev/servers/tether.ts";
import type { Order } from "./fixtures/saboteur.ts";

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

export const startsFileIn = (directory: string) => join(directory, "starts.jsonl");

/** One `tenure scheduler` or `tenure worker`, across its restarts. Any exit that was not asked for is reported. */
export class Service {
  readonly name: string;
  readonly #command: string;
  readonly #logFile: string;
  readonly #startsFile: string;
  readonly #fail: (problem: string) => void;
  #env: Record<string, string> = {};
  #skewMs = 0;
  #child: ChildProcess | undefined;
  #expected: "SIGKILL" | 0 | undefined;
  #lines: string[] = [];
  /** False from its exit until the next start. */
  running = false;

  constructor(command: "scheduler" | "worker", number: number, directory: string, fail: (problem: string) => void) {
    this.name = `${command}-${number}`;
    this.#command = command;
    this.#logFile = join(directory, `${this.name}.log`);
    this.#startsFile = startsFileIn(directory);
    this.#fail = fail;
  }

  /** With the settings of the last start, by default. */
  start(env = this.#env): void {
    this.#env = env;
    this.#expected = undefined;
    this.#lines = [];
    const args = ["--import", pathOf("fixtures/saboteur.ts"), pathOf("../../cli/main.ts"), this.#command];
    const child = spawnTethered(process.execPath, args, {
      env: {
        ...env,
        NODE_COMPILE_CACHE: process.env.NODE_COMPILE_CACHE,
        TENURE_CONFIG: pathOf("fixtures/tenure.config.ts"),
        FAULTS_NAME: this.name,
        FAULTS_STARTS: this.#startsFile,
        FAULTS_SKEW_MS: String(this.#skewMs),
      },
      stdio: ["pipe", "pipe", "pipe"],
      orphanSignal: "SIGKILL",
    });
    child.stdin?.on("error", () => {});
    for (const stream of [child.stdout, child.stderr]) {
      createInterface(stream as NodeJS.ReadableStream).on("line", (line) => {
        this.#lines.push(line);
        appendFileSync(this.#logFile, `${line}\n`);
      });
    }
    child.once("close", (code, signal) => {
      this.running = false;
      if ((signal ?? code) === this.#expected) return;
      this.#fail(`${this.name} exited by itself (${signal ?? code}):\n${this.#lines.slice(-10).join("\n")}`);
    });
    this.#child = child;
    this.running = true;
  }

  /** The match in what it has printed since its start or its last order. */
  printed(pattern: RegExp): RegExpExecArray | null {
    return pattern.exec(this.#lines.join("\n"));
  }

  order(order: Order): void {
    if ("skewMs" in order) this.#skewMs = order.skewMs;
    else if (order.signal === "SIGKILL") this.#expected = "SIGKILL";
    this.#lines = [];
    this.#child?.stdin?.write(`${JSON.stringify(order)}\n`);
  }

  resume(): void {
    this.#child?.kill("SIGCONT");
  }

  /** The signal is sent before this returns. After SIGTERM it must exit with 0. */
  async stop(signal: "SIGKILL" | "SIGTERM"): Promise<void> {
    if (!this.running || this.#child === undefined) return;
    this.#expected = signal === "SIGKILL" ? signal : 0;
    this.#child.kill(signal);
    await once(this.#child, "close");
  }
}
