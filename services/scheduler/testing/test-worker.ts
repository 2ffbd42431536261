import type { Kind } from "../kinds/kind.ts";
import { handOver } from "../runs/ending.ts";
import { finishRuns } from "../runs/finish.ts";
import type { Grant } from "../runs/start.ts";
import type { RunStore } from "../runs/store.ts";
import { Attempt } from "../worker/attempt.ts";
import type { HandlerTools } from "../worker/handler-run.ts";
import { Stop } from "../worker/handler-steps.ts";

/** After which steps a handler is interrupted: all of them, or those for whose name the function returns true. */
export type Interrupt = boolean | ((step: string) => boolean);

/** A kind as a test runs it. Limits and the breaker go by real time, and nothing renews a lease, so it outlasts the handler. */
export function kindForTests(kind: Kind): Kind {
  return {
    ...kind,
    delivery: "direct",
    rateLimit: undefined,
    workspaceRateLimit: undefined,
    workspaceConcurrency: undefined,
    breaker: false,
    leaseSeconds: kind.timeoutSeconds + 60,
  };
}

/** Makes the worker's own attempts, one at a time, and interrupts them where a test asks. */
export class TestWorker {
  readonly #store: RunStore;
  readonly #tools: HandlerTools;
  readonly #interrupt: Interrupt;
  /** The effects whose return has been lost once, by run and name. The next one is remembered. */
  readonly #lost = new Set<string>();

  constructor(store: RunStore, tools: HandlerTools, interrupt: Interrupt = false) {
    this.#store = store;
    this.#tools = tools;
    this.#interrupt = interrupt;
  }

  /**
   * Calls the handler and records how that ended. Returns true if it was interrupted, which costs the run nothing and
   * leaves it due. Throws if the handler threw after its commit.
   */
  async attempt(kind: Kind, grant: Grant): Promise<boolean> {
    const stop = new Stop({ ...handOver });
    const afterProgress: HandlerTools["afterProgress"] = (name, state) => {
      if (!(typeof this.#interrupt === "function" ? this.#interrupt(name) : this.#interrupt)) return;
      if (state === "unsaved") {
        if (this.#lost.has(grant.id + name)) return;
        this.#lost.add(grant.id + name);
      }
      throw stop;
    };
    const attempt = new Attempt([grant], kind, { ...this.#tools, afterProgress }, this.#store.log);
    const ending = await attempt.ending;
    await finishRuns(this.#store, [{ id: grant.id, lease: grant.lease, ending }]);
    if (attempt.lateError !== undefined && (await this.#hasSucceeded(grant)))
      throw new Error(`The handler of ${kind.name} threw after its commit, which stands: ${attempt.lateError}`);
    return ending === stop.ending;
  }

  /** Only its row can tell, if the handler committed with its own client. */
  async #hasSucceeded({ id, workspaceId, scheduleId, occurrenceTime }: Grant): Promise<boolean> {
    const { db, schedules } = this.#tools;
    const time = new Date(occurrenceTime);
    const { runs } = await schedules.listRuns(db.pool, { workspaceId, scheduleId, startTime: time, endTime: time });
    return runs.some((run) => run.id === id && run.status === "succeeded");
  }
}
