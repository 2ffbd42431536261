import type { Database, Queries, Transaction } from "../../../libs/shared/database/database.ts";
import type { Adapter } from "../../../libs/shared/database/queryable.ts";
import type { Logger } from "../../../libs/shared/log.ts";
import type { WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { Schedules } from "../library/library.ts";
import { type Ending, refusal } from "../runs/ending.ts";
import type { Grant } from "../runs/start.ts";
import { isOccurrence, toDate, type Trigger } from "../schedules/run-record.ts";
import type { Completion } from "./completion.ts";
import type { BatchRun, Run, RunFacts, Writes } from "./handler.ts";
import type { Save, Steps } from "./handler-steps.ts";

export interface HandlerTools {
  /** A pool apart from the worker's own, so that handlers cannot starve the renewal of their leases. */
  db: Database;
  schedules: Schedules;
  workspaces: WorkspaceRecords;
  /** For tests: told of each checkpoint, and of an effect before its checkpoint. What it throws ends the attempt. */
  afterProgress?: (name: string, state: "unsaved" | "saved") => void;
}

interface Source {
  readonly signal: AbortSignal;
  readonly completion: Completion;
  readonly steps: Steps;
  readonly db: Pick<Database, "pool">;
  logOf(grant: Grant): Logger;
}

/** The face of an attempt that a handler sees. A class, because getters in an object literal are made anew each time. */
class Facts implements RunFacts<unknown> {
  readonly id: string;
  readonly workspaceId: string;
  readonly scheduleId: string;
  readonly kind: string;
  readonly recordId: string;
  readonly occurrenceTime: Date;
  readonly localTime: string;
  readonly timeZone: string;
  readonly previousTime: Date | undefined;
  readonly nextTime: Date | undefined;
  readonly dueInSuspension: boolean;
  readonly trigger: Trigger;
  readonly isOccurrence: boolean;
  readonly requestedBy: string;
  readonly attempt: number;
  readonly payload: unknown;
  declare readonly signal: AbortSignal;
  declare readonly log: Logger;
  readonly schedules: Schedules;
  readonly workspaces: WorkspaceRecords;
  readonly #source: Source;
  readonly #grant: Grant;
  #log: Logger | undefined;

  constructor(source: Source, grant: Grant, payload: unknown, tools: HandlerTools) {
    this.#source = source;
    this.#grant = grant;
    this.id = grant.id;
    this.workspaceId = grant.workspaceId;
    this.scheduleId = grant.scheduleId;
    this.kind = grant.kind;
    this.recordId = grant.recordId;
    this.occurrenceTime = new Date(grant.occurrenceTime);
    this.localTime = grant.localTime;
    this.timeZone = grant.timeZone;
    this.previousTime = toDate(grant.previousTime) ?? undefined;
    this.nextTime = toDate(grant.nextTime) ?? undefined;
    this.dueInSuspension = grant.dueInSuspension === true;
    this.trigger = grant.trigger;
    this.isOccurrence = isOccurrence(grant.id);
    this.requestedBy = grant.requestedBy;
    this.attempt = grant.attempt;
    this.payload = payload;
    this.schedules = tools.schedules;
    this.workspaces = tools.workspaces;
    Object.defineProperty(this, "signal", Facts.#signalProperty);
    Object.defineProperty(this, "log", Facts.#logProperty);
  }

  // Lazy, and yet each run's own properties, so that `{ ...run }` has them.
  static readonly #signalProperty: PropertyDescriptor = {
    enumerable: true,
    get(this: Facts) {
      return this.#source.signal;
    },
  };
  static readonly #logProperty: PropertyDescriptor = {
    enumerable: true,
    get(this: Facts) {
      return (this.#log ??= this.#source.logOf(this.#grant));
    },
  };
}

export class HandlerRun extends Facts implements Run<unknown> {
  declare readonly db: Queries;
  readonly commit: Run["commit"] = (work) => this.#source.completion.commit(work);
  readonly step: Run["step"] = (name, work) => this.#source.steps.step(name, this.#save(), work) as never;
  readonly loop: Run["loop"] = (name, work) => this.#source.steps.loop(name, this.#save(), work) as never;
  readonly effect: Run["effect"] = (name, work) => this.#source.steps.effect(name, this.#save(), work) as never;
  readonly using: Run["using"] = (adapter) => writesWith(this.#source, adapter);
  readonly completeIn: Run["completeIn"] = (tx) => this.#source.completion.completeIn(tx);
  readonly #source: Source;

  constructor(source: Source, grant: Grant, payload: unknown, tools: HandlerTools) {
    super(source, grant, payload, tools);
    this.#source = source;
    Object.defineProperty(this, "db", HandlerRun.#dbProperty);
  }

  #save(): Save<Transaction> {
    return (work) => this.#source.completion.save(work);
  }

  static readonly #dbProperty: PropertyDescriptor = {
    enumerable: true,
    get(this: HandlerRun) {
      return this.#source.db.pool;
    },
  };
}

function writesWith<Tx>(source: Source, adapter: Adapter<Tx>): Writes<Tx> {
  const save: Save<Tx> = (work) => source.completion.saveWith(adapter, work);
  return {
    commit: (work) => source.completion.commitWith(adapter, work),
    step: (name, work) => source.steps.step(name, save, work) as never,
    loop: (name, work) => source.steps.loop(name, save, work) as never,
  };
}

export class RunOfBatch extends Facts implements BatchRun<unknown> {
  readonly refuse: BatchRun["refuse"];

  constructor(source: Source, grant: Grant & { refusal?: Ending }, payload: unknown, tools: HandlerTools) {
    super(source, grant, payload, tools);
    this.refuse = (code, message) => {
      grant.refusal = refusal(code, message);
    };
  }
}
