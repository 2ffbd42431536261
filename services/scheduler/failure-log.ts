import type { Logger } from "../../libs/shared/log.ts";

const repeatEveryMs = 30_000;

/** Logs a duty that keeps failing when it begins, every half minute, and when it ends; not on each try. */
export class FailureLog {
  readonly #log: Logger;
  readonly #duty: string;
  #loggedAt: number | undefined;

  constructor(log: Logger, duty: string) {
    this.#log = log;
    this.#duty = duty;
  }

  failed(error: unknown): void {
    if (this.#loggedAt !== undefined && performance.now() - this.#loggedAt < repeatEveryMs) return;
    this.#loggedAt = performance.now();
    this.#log.warn({ err: error }, `${this.#duty} is failing, and will be tried again`);
  }

  worked(): void {
    if (this.#loggedAt !== undefined) this.#log.info(`${this.#duty} works again`);
    this.#loggedAt = undefined;
  }
}
