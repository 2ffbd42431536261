import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import type { Transaction, UserAccess } from "../../../libs/shared/database/database.ts";
import { ClosingFailed, TransactionEnded } from "../../../libs/shared/database/open-transaction.ts";
import { sqlStateOf } from "../../../libs/shared/database/outage.ts";
import type { Statement } from "../../../libs/shared/database/pipeline.ts";
import {
  type Adapter,
  type Queryable,
  queryJson,
  type TextQueryable,
} from "../../../libs/shared/database/queryable.ts";
import { type Checkpoint, closingStep, completeStep } from "../runs/checkpoints.ts";
import { type Ending, transactionEnded } from "../runs/ending.ts";
import { completeRun, completing, type Lease } from "../runs/leases.ts";
import { Stop } from "./handler-steps.ts";

const tries = 3;
/** `lock_not_available`, a deadlock, and `serialization_failure`, when the row has changed since a handler's own snapshot. */
const conflicts: ReadonlySet<string | undefined> = new Set(["55P03", "40P01", "40001"]);

/** Someone else held or changed the run's row, which is no fault of the handler's. */
export class RunBusy extends Error {}

/** The transactions in which a handler's writes commit together with a checkpoint, or with the success of its runs. */
export class Completion {
  /** `delegated`: to a transaction of the handler's own, which only the run's row can tell the fate of. */
  state: "none" | "committing" | "committed" | "delegated" = "none";
  /** Resolves when the last commit has succeeded or failed. */
  pending: Promise<unknown> | undefined;
  /** Why the last commit, or `completeIn`, failed. Undefined unless it did. */
  failure: { error: unknown } | undefined;
  /** Set once a second commit has been refused. Its work was not done, whatever the handler made of that. */
  repeat: Error | undefined;
  /** The success has been sent, so a lease that is gone may have been spent rather than lost. */
  mayHaveSucceeded = false;
  readonly #db: UserAccess;
  readonly #runs: readonly (Lease & { refusal?: Ending })[];
  readonly #requireFinished: () => void;
  #forbidden = false;

  /** `requireFinished` throws if the run's steps do not allow a commit. */
  constructor(db: UserAccess, runs: readonly (Lease & { refusal?: Ending })[], requireFinished: () => void) {
    this.#db = db;
    this.#runs = runs;
    this.#requireFinished = requireFinished;
  }

  /** The attempt has been given up. Until that is on record, the lease alone would not stop a commit. */
  forbid(): void {
    this.#forbidden = true;
  }

  commit<T>(work: (tx: Transaction) => T): Promise<Awaited<T>> {
    const closing = (): Statement => {
      this.#noteSending();
      return completing(this.#runs);
    };
    return this.#commit(() => this.#db.transactionClosedBy(closing, work as (tx: Transaction) => Promise<Awaited<T>>));
  }

  commitWith<Tx, T>(adapter: Adapter<Tx>, work: (tx: Tx) => T): Promise<Awaited<T>> {
    return this.#commit(() =>
      closedWith(adapter, work, (tx) => {
        this.#noteSending();
        return completeRun(tx, this.#lease);
      }),
    );
  }

  completeIn(tx: Queryable): Promise<void> {
    if (this.state === "committing" || this.state === "committed") return this.#refuseRepeat();
    this.state = "delegated";
    this.failure = undefined;
    return this.#track(this.#completeIn(tx));
  }

  /** Commits `work` together with the checkpoint that it returns. */
  save(work: (tx: Transaction) => Promise<Checkpoint>): Promise<Checkpoint> {
    let checkpoint: Checkpoint;
    const closing = (): Statement => {
      this.#requireAllowed();
      return closingStep(this.#lease, checkpoint);
    };
    return despiteConflicts(() => this.#db.transactionClosedBy(closing, async (tx) => (checkpoint = await work(tx))));
  }

  saveWith<Tx>(adapter: Adapter<Tx>, work: (tx: Tx) => Promise<Checkpoint>): Promise<Checkpoint> {
    return despiteConflicts(() =>
      closedWith(adapter, work, (tx, checkpoint) => {
        this.#requireAllowed();
        return completeStep(tx, this.#lease, checkpoint);
      }),
    );
  }

  get #lease(): Lease {
    return this.#runs[0] as Lease;
  }

  #refuseRepeat(): Promise<never> {
    this.repeat ??= new Error(
      "A run can be committed only once; do its writes in one run.commit, or in steps before it",
    );
    const refused = Promise.reject(this.repeat);
    // Nobody need be waiting for it.
    refused.catch(() => {});
    return refused;
  }

  /** Hears the failure itself, so that it counts, and cannot end the process, whatever the handler does with it. */
  #track<T>(completing: Promise<T>): Promise<T> {
    this.pending = completing.catch((error: unknown) => (this.failure = { error }));
    return completing;
  }

  #commit<T>(transact: () => Promise<T>): Promise<T> {
    if (this.state !== "none") return this.#refuseRepeat();
    this.state = "committing";
    this.failure = undefined;
    return this.#track(this.#tryToCommit(transact));
  }

  async #tryToCommit<T>(transact: () => Promise<T>): Promise<T> {
    try {
      this.#requireFinished();
      const result = await despiteConflicts(transact, () => (this.mayHaveSucceeded = false));
      this.state = "committed";
      return result;
    } catch (error) {
      this.state = "none";
      throw error;
    }
  }

  async #completeIn(tx: Queryable): Promise<void> {
    try {
      this.#requireFinished();
      this.#noteSending();
    } catch (error) {
      await spoil(tx);
      throw error;
    }
    try {
      await completeRun(tx, this.#lease);
    } catch (error) {
      this.mayHaveSucceeded = false;
      throw explain(error);
    }
  }

  #requireAllowed(): void {
    if (this.#forbidden) throw new Error("This attempt has been given up, so it cannot complete the run or a step");
  }

  #noteSending(): void {
    this.#requireAllowed();
    this.mayHaveSucceeded = true;
  }
}

/** Tries a transaction again while it is only the run's row that is in its way. */
async function despiteConflicts<T>(transact: () => Promise<T>, onFailure?: () => void): Promise<T> {
  for (let tried = 1; ; tried++) {
    try {
      return await transact();
    } catch (thrown) {
      onFailure?.();
      if (thrown instanceof TransactionEnded)
        throw new Stop(transactionEnded(`${thrown.message}. Leave COMMIT and ROLLBACK to Tenure; throw to roll back`));
      const error = thrown instanceof ClosingFailed ? explain(thrown.cause) : thrown;
      if (!(error instanceof RunBusy) || tried === tries) throw error;
    }
  }
}

/** A transaction of the handler's own client, with `close` as its last statement. */
async function closedWith<Tx, T>(
  adapter: Adapter<Tx>,
  work: (tx: Tx) => T,
  close: (tx: Queryable, result: Awaited<T>) => Promise<void>,
): Promise<Awaited<T>> {
  let closed: { result: Awaited<T> } | undefined;
  await adapter.transaction(async (tx) => {
    closed = undefined;
    const requireNoRollback = await mark(adapter.queryable(tx));
    const result = await work(tx);
    await requireNoRollback();
    await close(adapter.queryable(tx), result).catch((cause: unknown) => {
      throw explain(cause);
    });
    closed = { result };
  });
  if (closed === undefined)
    throw new TransactionEnded("The adapter's transaction resolved although its work did not, and may have committed");
  return closed.result;
}

/**
 * Marks a transaction with a setting, which a rollback undoes. The check that it returns clears the mark. It is not SET LOCAL,
 * because writes that a stray COMMIT has kept must still get their checkpoint, and not a query, which would rule out SET TRANSACTION.
 */
async function mark(tx: TextQueryable): Promise<() => Promise<void>> {
  const id = randomUUID();
  await tx.query(`set tenure.mark = '${id}'`, []);
  return async () => {
    const found = await queryJson(
      tx,
      sql.fragment`
        select 'null' || set_config('tenure.mark', '', false) as json where current_setting('tenure.mark', true) = ${id}::text`,
    );
    if (found.length === 0) throw new TransactionEnded("The transaction was rolled back by its own work");
  };
}

/** Fails a transaction of the handler's own, by a lease that no run has, so that catching our error cannot commit it. */
function spoil(tx: Queryable): Promise<void> {
  const none = "00000000-0000-0000-0000-000000000000";
  return completeRun(tx, { id: none, lease: none }).catch(() => {});
}

function explain(cause: unknown): unknown {
  if (!conflicts.has(sqlStateOf(cause))) return cause;
  return new RunBusy("Another transaction has locked or changed the run's row", { cause });
}
