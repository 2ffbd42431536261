// A handler's named steps. Each commits its writes together with a checkpoint, and a later attempt replays the
// checkpoint in place of the call. The handler always starts from its top, so there is no other state to restore.

import { createHash } from "node:crypto";
import { type Checkpoint, stepNameSchema, type StoredCheckpoint } from "../runs/checkpoints.ts";
import { type Ending, handOver, stepsChanged } from "../runs/ending.ts";
import type { Grant } from "../runs/start.ts";
import type { StepType } from "../schedules/run-record.ts";
import { fromJson, toJson } from "./handler-results.ts";

const maxSteps = 1000;

/** What a run with a checkpoint keeps, whatever is edited since. */
export type Input = Pick<Grant, "payload" | "recordId">;

/** Runs `work` in one transaction with the checkpoint that it returns. */
export type Save<Tx> = (work: (tx: Tx) => Promise<Checkpoint>) => Promise<Checkpoint>;

/** What the steps need of their attempt. */
export interface StepHost {
  /** Throws if the attempt must do no more work. */
  requireLive(): void;
  /** Whether the run should go back to the queue now. It is asked only once the attempt has made progress. */
  shouldGiveWay(isInLoop: boolean): boolean | Promise<boolean>;
  /** `unsaved`: an effect has returned, and is not yet remembered. */
  noteProgress(name: string, state: "unsaved" | "saved"): void;
}

/** Thrown through the handler, to end its attempt in a given way. */
export class Stop extends Error {
  override readonly name = "Stop";
  readonly ending: Ending;

  constructor(ending: Ending) {
    super(ending.detail ?? ending.message ?? "");
    this.ending = ending;
  }
}

/** Undefined if nothing is saved. Throws if the run was restored from an export, which has no results. */
export function inputOf(stored: readonly StoredCheckpoint[]): Input | undefined {
  const first = stored.find(({ pages }) => pages > 0);
  if (first === undefined) return undefined;
  if (first.input !== null) return JSON.parse(first.input) as Input;
  const detail = "This run was restored from an export, which has its steps' writes but not their results";
  throw new Stop(stepsChanged(`${detail}. It cannot go on; finish its work by other means`));
}

/** The steps of one attempt. */
export class Steps {
  /**
   * What has gone wrong. It decides the attempt even if the handler catches it: a handler that went on to other steps
   * could not be replayed. If it is a step's own failure, that step, named `retry`, may be called again.
   */
  failure: { error: unknown; retry?: string } | undefined;
  readonly #host: StepHost;
  readonly #grant: Grant;
  /** What earlier attempts saved, and this one has not yet come to. */
  readonly #unreplayed: Map<string, StoredCheckpoint>;
  readonly #used = new Map<string, Checkpoint>();
  #count: number;
  #current: string | undefined;
  readonly #calls = new Set<Promise<unknown>>();
  #hasProgressed = false;

  constructor(host: StepHost, grant: Grant, stored: readonly StoredCheckpoint[]) {
    this.#host = host;
    this.#grant = grant;
    this.#unreplayed = new Map(stored.map((checkpoint) => [checkpoint.name, checkpoint]));
    this.#count = stored.filter(({ pages }) => pages > 0).length;
  }

  step<Tx>(name: string, save: Save<Tx>, work: (tx: Tx) => unknown): Promise<unknown> {
    return this.#take(name, "step", (last) =>
      save(async (tx) => this.#after(last, true, toJson(await work(tx), `The result of the step "${name}"`))),
    );
  }

  loop<Tx>(name: string, save: Save<Tx>, work: (tx: Tx, cursor: never) => unknown): Promise<unknown> {
    return this.#take(name, "loop", (last) =>
      save(async (tx) => {
        const next = await work(tx, fromJson(last.result) as never);
        if (next === undefined || next === null) return this.#after(last, true, null);
        const cursor = toJson(next, `The cursor of the loop "${name}"`);
        if (cursor !== last.result) return this.#after(last, false, cursor);
        throw new Error(
          `The loop "${name}" returned the cursor that it was given; return the next one, or nothing at the end`,
        );
      }),
    );
  }

  effect<Tx>(name: string, save: Save<Tx>, work: (key: string) => unknown): Promise<unknown> {
    return this.#take(name, "effect", async (last) => {
      const result = toJson(await work(effectKey(this.#grant.id, name)), `The result of the effect "${name}"`);
      this.#noteProgress(name, "unsaved");
      return save(() => Promise.resolve(this.#after(last, true, result)));
    });
  }

  /** Resolves when no step is under way. */
  async settled(): Promise<void> {
    while (this.#calls.size > 0) await Promise.all(this.#calls);
  }

  /** Throws unless the run may commit now. A commit may hold what used to be a step, so it counts as an unknown name. */
  requireFinished(): void {
    if (this.failure) throw this.failure.error;
    this.#stopOnError(() => {
      this.#requireIdle("The commit");
      this.requireReplayed("commits");
    });
  }

  /** Once the handler has returned: throws unless that makes a success. */
  requireSuccess(): void {
    if (this.failure) throw this.failure.error;
    const left = this.#owed().find(({ done }) => !done);
    if (left) throw changed(`The handler returned without finishing the loop "${left.name}"`);
    // It may have taken a saved step's writes as a sign that all of its work was done.
    this.requireReplayed("returned");
  }

  /** What is new while something saved has not come up may be that very step, under another name. */
  requireReplayed(does: string): void {
    const names = this.#owed().map(({ name }) => `"${name}"`);
    if (names.length > 0)
      throw changed(`The handler ${does} before it has come to the saved ${names.slice(0, 10).join(", ")}`);
  }

  #take(name: string, type: StepType, advance: (last: Checkpoint) => Promise<Checkpoint>): Promise<unknown> {
    const taking = this.#run(name, type, advance);
    // Hearing of the failure here keeps one that nobody awaits from ending the process.
    const forget = (): boolean => this.#calls.delete(call);
    const call = taking.then(forget, forget);
    this.#calls.add(call);
    return taking;
  }

  async #run(name: string, type: StepType, advance: (last: Checkpoint) => Promise<Checkpoint>): Promise<unknown> {
    let last = this.#stopOnError(() => this.#enter(name, type));
    this.#current = name;
    try {
      while (!last.done) {
        this.#host.requireLive();
        if (this.#hasProgressed && (await this.#host.shouldGiveWay(type === "loop"))) throw new Stop(handOver);
        last = await advance(last);
        this.#used.set(name, last);
        this.#count = Math.max(this.#count, last.ordinal);
        this.#hasProgressed = true;
        this.#noteProgress(name, "saved");
      }
      return fromJson(last.result);
    } catch (error) {
      this.failure ??= { error, retry: error instanceof Stop ? undefined : name };
      throw error;
    } finally {
      this.#current = undefined;
    }
  }

  /** Checks a call against the others of this attempt and of the earlier ones. Returns where its step stands. */
  #enter(name: string, type: StepType): Checkpoint {
    const used = this.#used.get(name);
    if (this.failure) {
      if (this.failure.retry !== name || used?.type !== type) throw this.failure.error;
      this.failure = undefined;
      return used;
    }
    if (!stepNameSchema.safeParse(name).success) throw new Error("A step's name must be text of 1 to 100 characters");
    this.#requireIdle(`The ${type} "${name}"`);
    if (used) throw new Error(`The name "${name}" is used twice in this run; give each step its own`);

    const stored = this.#unreplayed.get(name);
    if (stored === undefined) this.requireReplayed(`has the new ${type} "${name}"`);
    else if (stored.type !== type && !stored.accepted)
      throw changed(`"${name}" was saved by run.${stored.type}, and is now called by run.${type}`);
    const checkpoint = stored?.pages ? { ...stored, type } : this.#begin(name, type);
    this.#unreplayed.delete(name);
    this.#used.set(name, checkpoint);
    return checkpoint;
  }

  #begin(name: string, type: StepType): Checkpoint {
    if (this.#count >= maxSteps) throw new Error(`A run can have ${maxSteps} steps; use run.loop for more`);
    return { name, ordinal: this.#count + 1, type, done: false, pages: 0, result: null, input: null };
  }

  #after(last: Checkpoint, done: boolean, result: string | null): Checkpoint {
    const { payload, recordId } = this.#grant;
    const isFirst = last.ordinal === 1 && last.pages === 0;
    return {
      ...last,
      done,
      pages: last.pages + 1,
      result,
      input: isFirst ? JSON.stringify({ payload, recordId }) : null,
    };
  }

  #requireIdle(what: string): void {
    if (this.#current === undefined) return;
    throw new Error(
      `${what} began while "${this.#current}" was under way; await each step, and put none inside another`,
    );
  }

  #owed(): StoredCheckpoint[] {
    return [...this.#unreplayed.values()].filter(({ accepted }) => !accepted);
  }

  #noteProgress(name: string, state: "unsaved" | "saved"): void {
    this.#stopOnError(() => this.#host.noteProgress(name, state));
  }

  /** For an error after which no step may be called, not even the same one. */
  #stopOnError<T>(check: () => T): T {
    try {
      return check();
    } catch (error) {
      this.failure = { error: this.failure ? this.failure.error : error };
      throw error;
    }
  }
}

function changed(what: string): Stop {
  return new Stop(stepsChanged(`${what}. Retry the run with --map-step or --accept-step, or put the handler back`));
}

/** A version 8 UUID, because vendors limit the length and the characters of an idempotency key. */
function effectKey(runId: string, name: string): string {
  const hex = createHash("sha256").update(`${runId}:${name}`).digest("hex");
  return hex.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-8$3-8$4-$5");
}
