import { messageOf } from "../../../libs/shared/errors.ts";
import type { Logger } from "../../../libs/shared/log.ts";
import type { Shares } from "../../../libs/shared/shares.ts";
import { sleep, within } from "../../../libs/shared/waiting.ts";
import { hasRateLimit, type Kind, runsPerCall } from "../kinds/kind.ts";
import { type Ending, interruption, unstarted } from "../runs/ending.ts";
import type { StartTime } from "../runs/limits/starts.ts";
import type { StartRequest } from "../runs/start.ts";
import type { RunStore } from "../runs/store.ts";
import { Attempt } from "./attempt.ts";
import { type Call, Capacity } from "./capacity.ts";
import type { HandlerTools } from "./handler-run.ts";
import type { WorkerState } from "./handler-give-way.ts";
import { LeaseKeeper } from "./lease-keeper.ts";
import { type Leased, type Message, type Offered, Recorder } from "./recorder.ts";
import { BatchTimeLimit, partsAfter } from "./splitting.ts";

/** What the kinds of one worker share. */
export interface WorkerContext {
  store: RunStore;
  tools: HandlerTools;
  /** The most handlers that one kind may have, and the cap on those of all kinds if there is one. */
  concurrency: number;
  slots: Shares | undefined;
  /** One slot. A suspect may be what killed the process, so two do not start together. */
  suspectSlot: Shares;
  /** Aborts when no more runs are to start. */
  stopping: AbortSignal;
  /** Aborts when outcomes are no longer worth waiting to record. */
  stopped: AbortSignal;
}

/** What a runner tells whoever brings it runs. */
export interface RunnerListener {
  /** It may have room for more. */
  onRoom(): void;
  /** A run has ended whose schedule may have more to do, or has been handed over. */
  onRelease(workspaceId: string): void;
  /** Whether a workspace other than this one has work due that this worker could claim. */
  hasOthersDue(workspaceId: string): boolean;
}

/** Outcomes that may wait to be recorded before no more runs are taken, and suspects that may wait before more are dropped. */
const maxWaiting = 4000;
/** How often a run whose row is locked is asked for, before it is left to be offered again. */
const busyTries = 10;
/** How long a suspect runs apart from the others. A long one would otherwise hold up those of every kind. */
const apartMs = 10_000;
const workerStopping = interruption("The worker is stopping");

/** Takes one kind's runs from their lease through the handler to their outcome. The private methods are those steps, in order. */
export class KindRunner {
  readonly kind: Kind;
  readonly log: Logger;
  readonly capacity: Capacity;
  readonly recorder: Recorder;
  readonly #context: WorkerContext;
  readonly #listener: RunnerListener;
  readonly #runsPerCall: number;
  readonly #leases: LeaseKeeper;
  readonly #timeLimit: BatchTimeLimit | undefined;
  readonly #suspects = new Set<string>();
  readonly #state: WorkerState;
  #tasks = 0;
  #drained: PromiseWithResolvers<void> | undefined;
  #unrecorded = 0;
  #isTellingOfRoom = false;
  #interrupted = false;

  constructor(context: WorkerContext, kind: Kind, listener: RunnerListener) {
    const concurrency = Math.min(kind.concurrency, context.concurrency);
    // Only a claim can pick a workspace for a reserved slot. The stream gives whatever is next.
    const reserved = kind.delivery === "direct" ? Math.floor(concurrency / 10) : 0;
    this.kind = kind;
    this.log = context.store.log.child({ kind: kind.name });
    this.capacity = new Capacity(kind.name, concurrency, reserved, context.slots, () => this.#tellOfRoom());
    this.recorder = new Recorder(context.store, kind);
    this.#context = context;
    this.#listener = listener;
    this.#runsPerCall = runsPerCall(kind);
    this.#leases = new LeaseKeeper(context.store, kind, (error) => this.recorder.noteFailure(error));
    this.#state = {
      stopping: context.stopping,
      othersWait: (workspaceId) => this.capacity.roomToLease(0) === 0 && listener.hasOthersDue(workspaceId),
    };
    this.#timeLimit = this.#runsPerCall > 1 ? new BatchTimeLimit() : undefined;
  }

  /** While this is true, it wants no more runs. */
  get isBehindOnRecords(): boolean {
    return this.#unrecorded > maxWaiting;
  }

  /** Makes one call of the handler for runs that are leased. */
  run(runs: readonly Leased[], call = this.capacity.join(runs[0]?.grant.workspaceId ?? "")): void {
    this.track(this.#run(runs, call));
  }

  /** Leases a run that is on offer, and runs it. Unless handlers are quick, it waits for a slot first. */
  startAlone(offered: Offered): void {
    const leasesAhead = this.capacity.leasesAhead;
    this.track(this.#start(offered, this.capacity.join(offered.workspaceId), leasesAhead, true));
  }

  /** The same for a batch that has its slot. Resolves when it is leased. What cannot start with the others goes by itself. */
  async startTogether(batch: readonly Offered[], call: Call): Promise<void> {
    const starts = await Promise.all(batch.map((offered) => this.#lease(offered, true, 1)));
    for (const [index, offered] of batch.entries()) {
      if (starts[index] === "suspect") this.startApart(offered);
      else if (starts[index] === "busy" && !this.#context.stopping.aborted) this.startAlone(offered);
    }
    const leased = starts.filter((start) => typeof start === "object");
    if (leased.length > 0) this.run(leased, call);
    else call.leave();
  }

  /** The same for a suspect. It waits with no lease, so a crash meanwhile costs it nothing. One that is dropped is offered again. */
  startApart(offered: Offered): void {
    if (!this.#suspects.has(offered.runId) && this.#suspects.size < maxWaiting) this.track(this.#startApart(offered));
  }

  /** For leases that may or may not have been granted. */
  giveBack(requests: readonly StartRequest[]): void {
    for (const { runId: id, lease } of requests) {
      const run = { grant: { id, lease, watched: true }, askedAt: performance.now() };
      this.track(this.recorder.finish(run, unstarted, this.#context.stopped));
    }
  }

  /** Keeps work for `drain` to wait for. Its end may have made room. */
  track(work: Promise<unknown>): void {
    this.#tasks++;
    work.then(this.#untrack, (err: unknown) => {
      this.log.warn({ err }, "a run could not be handled, and is left to be offered again");
      this.#untrack();
    });
  }

  /** Once `stopping` has aborted: resolves when every attempt has ended and is on record. */
  async drain(): Promise<void> {
    if (this.#tasks > 0) await (this.#drained ??= Promise.withResolvers()).promise;
  }

  /** Gives the runs of handlers that are still going back to the queue. */
  interrupt(): void {
    this.#interrupted = true;
    for (const attempt of this.#leases.attempts) attempt.giveUp(workerStopping);
  }

  readonly #untrack = (): void => {
    if (--this.#tasks === 0) this.#drained?.resolve();
    this.#tellOfRoom();
  };

  /** Once for all that happens in one round of the event loop. */
  #tellOfRoom(): void {
    if (this.#isTellingOfRoom) return;
    this.#isTellingOfRoom = true;
    setImmediate(() => {
      this.#isTellingOfRoom = false;
      this.#listener.onRoom();
    });
  }

  async #startApart(offered: Offered): Promise<void> {
    const { runId, workspaceId } = offered;
    const party = { group: this.kind.name, member: workspaceId };
    this.#suspects.add(runId);
    await this.#context.suspectSlot.take(party)?.granted;
    this.#suspects.delete(runId);
    const running = this.#start(offered, this.capacity.join(workspaceId), false, false);
    await within(apartMs, running);
    this.#context.suspectSlot.release(party);
    await running;
  }

  async #start(offered: Offered, call: Call, leasesAhead: boolean, holdSuspect: boolean): Promise<void> {
    if (call.slot && !leasesAhead) await call.slot;
    const start = await this.#lease(offered, holdSuspect, busyTries);
    if (typeof start === "object") return this.#run([start], call);
    call.leave();
    if (start === "suspect") this.startApart(offered);
  }

  async #lease(offered: Offered, holdSuspect: boolean, tries: number): ReturnType<Recorder["start"]> {
    const { stopping } = this.#context;
    try {
      const start = await this.recorder.start(offered, holdSuspect, tries, stopping);
      // From here the run's row says what is left to do, and a scheduler offers it again if this worker dies.
      offered.message?.answer(start === "busy" && stopping.aborted ? "nak" : "ack");
      return start;
    } catch (error) {
      this.#giveUpOn(offered.runId, offered.message, `the run could not be started: ${messageOf(error)}`);
      return "none";
    }
  }

  /** Calls the handler once a slot is free and the rate limit allows, or else gives the runs back. */
  async #run(runs: readonly Leased[], call: Call): Promise<void> {
    const startTime = runs[0]?.grant.startTime;
    // A run that was leased ahead waits with no renewals, so not for long. Handlers may have turned slow.
    const hasSlot = !call.slot || (await within(Math.min(1000, this.kind.leaseSeconds * 250), call.slot));
    if (hasSlot && (startTime === undefined || (await this.#waitFor(startTime)))) return this.#attempt(runs, call);
    call.leave();
    await this.#record(runs, unstarted);
  }

  async #waitFor({ earliest, latest }: StartTime): Promise<boolean> {
    while (performance.now() < earliest) await sleep(earliest - performance.now());
    const isInTime = performance.now() <= latest;
    this.recorder.noteStart(isInTime ? 0 : performance.now() - earliest);
    return isInTime;
  }

  /** Keeps the leases until the ending is on record. */
  async #attempt(runs: readonly Leased[], call: Call): Promise<void> {
    if (this.#interrupted) {
      call.leave();
      return this.#record(runs, unstarted);
    }
    const began = performance.now();
    const attempt = new Attempt(
      runs.map(({ grant }) => grant),
      this.kind,
      this.#context.tools,
      this.log,
      this.#timeLimit?.msFor(runs),
      this.#state,
    );
    this.#leases.keep(runs, attempt);
    const ending = await attempt.ending;
    if (ending.type === "succeeded") this.#timeLimit?.noteSuccess(performance.now() - began);
    // Only what starts as soon as it has a slot gains by being leased ahead.
    if (this.#runsPerCall === 1 && !hasRateLimit(this.kind)) this.capacity.noteReturn(performance.now());
    // A handler that ignores its abort keeps its slot for one more lease, and not for ever.
    const graceMs = this.#context.stopping.aborted ? 0 : this.kind.leaseSeconds * 1000;
    if (attempt.hasReturned) call.leave();
    else void within(graceMs, attempt.returned).then(() => call.leave());
    const parts = partsAfter(ending, runs);
    if (parts.length > 0) {
      await Promise.all(parts.map((part) => this.#attemptAgain(part)));
      return;
    }
    if (attempt.hasReturned) this.#leases.noteReturn(runs, attempt);
    return this.#record(runs, ending, attempt.lateError);
  }

  async #attemptAgain(runs: readonly Leased[]): Promise<void> {
    const call = this.capacity.join(runs[0]?.grant.workspaceId ?? "");
    await call.slot;
    await this.#attempt(runs, call);
  }

  async #record(runs: readonly Leased[], ending: Ending, lateError?: string): Promise<void> {
    const { stopped } = this.#context;
    this.#unrecorded += runs.length;
    const recording = runs.map(async (run) => {
      try {
        await this.recorder.finish(run, ending, stopped);
        if (lateError !== undefined) await this.recorder.keepLateError(run, lateError, stopped);
      } catch (error) {
        this.#giveUpOn(run.grant.id, run.message, `the outcome could not be recorded: ${messageOf(error)}`);
      }
      if (run.grant.watched || ending.type !== "succeeded") this.#listener.onRelease(run.grant.workspaceId);
    });
    for (const each of recording) await each;
    this.#unrecorded -= runs.length;
    this.#leases.release(runs);
  }

  /** The run's row is left as it is, so a scheduler takes it back in time. */
  #giveUpOn(runId: string, message: Message | undefined, cause: string): void {
    if (message) message.deadLetter(cause, runId);
    else this.log.error({ run: runId, cause }, "left a run for a scheduler to take back");
  }
}
