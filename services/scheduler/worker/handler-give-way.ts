// When a run that works in steps goes back to the queue, to go on later or elsewhere from its last checkpoint.

import { sql } from "slonik";
import type { Queries } from "../../../libs/shared/database/database.ts";
import { isAvailable, isSuspended, type WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { Kind } from "../kinds/kind.ts";
import { isFlowing } from "../runs/holds.ts";
import type { Grant } from "../runs/start.ts";

/** What the worker tells an attempt of itself. */
export interface WorkerState {
  /** Aborts when the worker is asked to stop. */
  stopping: AbortSignal;
  /** True while a workspace other than this one waits for a slot of the kind. It cannot see what waits in the stream. */
  othersWait(workspaceId: string): boolean;
}

/** A loop keeps its slot for this long at least, or starting would cost more than its pages. */
const leastSlotMs = 500;
/** Pages that are quicker than this share one look at the database. */
const lookEveryMs = 50;

/** Tells one attempt, between its steps and pages, whether to hand its run over. */
export class GiveWay {
  readonly #grant: Grant;
  readonly #kind: Kind;
  readonly #db: Queries;
  readonly #workspaces: WorkspaceRecords;
  readonly #worker: WorkerState | undefined;
  readonly #beganAt = performance.now();
  #lookedAt = this.#beganAt;

  constructor(grant: Grant, kind: Kind, db: Queries, workspaces: WorkspaceRecords, worker: WorkerState | undefined) {
    this.#grant = grant;
    this.#kind = kind;
    this.#db = db;
    this.#workspaces = workspaces;
    this.#worker = worker;
  }

  /** Any step gives way to a worker that is stopping. A loop also does to other workspaces, a hold and a move. */
  isDue(isInLoop: boolean): boolean | Promise<boolean> {
    if (this.#worker?.stopping.aborted) return true;
    if (!isInLoop) return false;
    const now = performance.now();
    if (now - this.#beganAt >= leastSlotMs && this.#worker?.othersWait(this.#grant.workspaceId)) return true;
    return now - this.#lookedAt >= lookEveryMs && this.#isStopped();
  }

  /** A workspace is made unavailable before it is moved or erased. A run that stays on offer has found no slot. */
  async #isStopped(): Promise<boolean> {
    const { kind, workspaceId } = this.#grant;
    const ranMs = performance.now() - this.#beganAt;
    const isStopped = await this.#db.exists(sql.unsafe`
      select from tenure.kinds where kind = ${kind} and held_at is not null
      union all
      select from tenure.open_runs
      where ${ranMs >= leastSlotMs} and offered_at < tenure.now() - ${leastSlotMs}::float8 * interval '1 ms'
        and phase = 'offered' and kind = ${kind} and workspace_id <> ${workspaceId} and ${isFlowing(kind)}`);
    const workspace = await this.#workspaces.find(this.#db, workspaceId);
    this.#lookedAt = performance.now();
    if (isStopped || workspace === undefined) return true;
    return !isAvailable(workspace) && !(isSuspended(workspace) && this.#kind.whileSuspended === "run");
  }
}
