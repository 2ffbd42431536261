import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type pg from "pg";
import type { DatabaseTransactionConnection } from "slonik";
import { messageOf } from "../errors.ts";
import { Pipeline, type Statement } from "./pipeline.ts";
import { Loan } from "./pool.ts";
import { queriesOver, type Result, toResult } from "./queries.ts";

type Transaction = DatabaseTransactionConnection;

/** The statement that was to end a transaction failed, and not one of its own. */
export class ClosingFailed extends Error {}

/** The work ended the transaction that it was given, so what it wrote cannot commit together with what was to follow. */
export class TransactionEnded extends Error {}

/** How a transaction opens and closes. */
export interface Frame {
  /** BEGIN, and the settings that follow it. The last is the limit on idling, which a single round trip can do without. */
  opening: readonly Statement[];
  /** Called when the work is done. It gives a last statement to send with COMMIT, or throws to roll back. */
  closing(): Statement | undefined;
}

const commit: Statement = { text: "commit" };
const none: readonly Statement[] = [];
/** PostgreSQL answers this with the same tag as a rollback of the whole transaction. */
const toSavepoint = /\brollback\s+(work\s+|transaction\s+)?to\b/i;

/**
 * One try at a transaction, in as few round trips as can be. BEGIN goes with the first statement, and COMMIT with the
 * closing one. Work that is nothing but `tx => tx.query(...)` takes one round trip for all of it.
 */
export class OpenTransaction {
  readonly #loan: Loan;
  readonly #frame: Frame;
  /** A statement that `work` asked for before it returned, which is not sent until it has. */
  #held: (PromiseWithResolvers<Result> & { statement: Statement }) | undefined;
  #mayHold = true;
  #begun = false;
  #isRolledBack = false;
  /** The last statement that is still under way. A connection takes one at a time. */
  #last: Promise<unknown> | undefined;

  constructor(loan: Loan, frame: Frame) {
    this.#loan = loan;
    this.#frame = frame;
  }

  /** Commits or rolls back, and ends the loan. */
  async run<T>(work: (tx: Transaction) => Promise<T>): Promise<T> {
    const tx = this.#connection(0, randomUUID(), new EventEmitter());
    try {
      const result = await this.#workAndCommit(tx, work);
      this.#loan.end(true);
      tx.emit("commit", { transactionId: tx.transactionId, transactionDepth: 0 });
      return result;
    } catch (error) {
      this.#sendHeld();
      const rolledBack =
        !this.#begun ||
        (await this.#inTurn(() => this.#send(none, { text: "rollback" }, none)).then(
          () => true,
          () => false,
        ));
      this.#loan.end(rolledBack);
      tx.emit("rollback", { transactionId: tx.transactionId, transactionDepth: 0, error: error as Error });
      throw error;
    }
  }

  async #workAndCommit<T>(tx: Transaction, work: (tx: Transaction) => Promise<T>): Promise<T> {
    const working = work(tx);
    const sole = this.#held;
    if (sole !== undefined && (working as Promise<unknown>) === sole.promise) {
      this.#held = undefined;
      this.#mayHold = false;
      sole.resolve(Promise.try(() => this.#inTurn(() => this.#begin(sole.statement, this.#closing()))));
      return working;
    }
    this.#sendHeld();
    const result = await working;
    await this.#inTurn(() => this.#commit());
    return result;
  }

  /** After a ROLLBACK of the work's own, each statement would commit by itself. */
  #requireOpen(): void {
    if (this.#isRolledBack) throw new TransactionEnded("The transaction was rolled back by its own work");
  }

  #closing(): Statement[] {
    this.#requireOpen();
    const closing = this.#frame.closing();
    return closing === undefined ? [commit] : [closing, commit];
  }

  async #commit(): Promise<void> {
    const [last, ...after] = this.#closing();
    if (last === commit && !this.#begun) return;
    if (last !== commit) {
      await (this.#begun ? this.#send(none, last as Statement, after, 0) : this.#begin(last as Statement, after, 0));
      return;
    }
    // PostgreSQL answers COMMIT with ROLLBACK, and no error, after a failed statement that was caught.
    if ((await this.#send(none, commit, none)).command !== "ROLLBACK") return;
    throw new Error("Nothing was committed: a statement failed and its error was caught without a savepoint");
  }

  #connection(depth: number, transactionId: string, events: EventEmitter): Transaction {
    const queries = queriesOver({
      run: (statement, isFinal) => this.#run(statement, isFinal),
      occupy: (use) => {
        this.#sendHeld();
        return this.#inTurn(() => this.#open().then(() => use(this.#loan)));
      },
    });
    const transaction = async <T>(work: (tx: Transaction) => Promise<T>): Promise<T> => {
      const savepoint = `savepoint tenure_${depth + 1}`;
      const event = { transactionId, transactionDepth: depth + 1 };
      await this.#run({ text: savepoint }, false);
      events.emit("savepoint", event);
      try {
        const result = await work(this.#connection(depth + 1, transactionId, events));
        await this.#run({ text: `release ${savepoint}` }, false);
        return result;
      } catch (error) {
        await this.#run({ text: `rollback to ${savepoint}; release ${savepoint}` }, false);
        events.emit("rollbackToSavepoint", { ...event, error });
        throw error;
      }
    };
    const own = { transaction, transactionId, connectionId: transactionId, transactionDepth: depth };
    return Object.assign(
      depth === 0 ? events : (Object.create(events) as EventEmitter),
      queries,
      own,
    ) as unknown as Transaction;
  }

  #run(statement: Statement, isFinal: boolean): Promise<Result> {
    if (this.#mayHold && isFinal && this.#held === undefined && statement.values?.length) {
      this.#held = { statement, ...Promise.withResolvers<Result>() };
      return this.#held.promise;
    }
    this.#sendHeld();
    return this.#inTurn(async () => {
      this.#requireOpen();
      return this.#begun ? this.#send(none, statement, none) : this.#begin(statement, none);
    });
  }

  #sendHeld(): void {
    const held = this.#held;
    this.#held = undefined;
    this.#mayHold = false;
    held?.resolve(this.#run(held.statement, false));
  }

  async #begin(statement: Statement, after: readonly Statement[], closingAt = 1): Promise<Result> {
    // Text with no values may be several statements, which only a message of its own can hold.
    if (!statement.values?.length && after.length === 0)
      return this.#open().then(() => this.#send(none, statement, none));
    this.#begun = true;
    const { opening } = this.#frame;
    return this.#send(after.length > 0 ? opening.slice(0, -1) : opening, statement, after, closingAt);
  }

  async #open(): Promise<void> {
    this.#requireOpen();
    if (this.#begun) return;
    this.#begun = true;
    await this.#send(none, { text: this.#frame.opening.map(({ text }) => text).join("; ") }, none).catch(
      (error: unknown) => {
        this.#loan.revoke(error);
        throw error;
      },
    );
  }

  /** `closingAt` is where the closing statement stands, if `after` ends with COMMIT: 0 for `statement` itself. */
  #send(
    before: readonly Statement[],
    statement: Statement,
    after: readonly Statement[],
    closingAt = 1,
  ): Promise<Result> {
    const loan = this.#loan;
    if (before.length + after.length === 0) {
      return runOn(loan, statement, ({ command }) => {
        if (command === "ROLLBACK" && !toSavepoint.test(statement.text)) this.#isRolledBack = true;
      });
    }
    return new Promise((resolve, reject) => {
      const pipeline: Pipeline = new Pipeline(before, statement, after, (failure, answer) => {
        if (!failure) return resolve(toResult(answer));
        const error = loan.explain(failure);
        const failedAt = pipeline.completed - before.length;
        // With no transaction open, a later statement would commit by itself.
        if (failedAt < 0) loan.revoke(error);
        const isClosing = failedAt === closingAt && failedAt < after.length;
        reject(isClosing ? new ClosingFailed(messageOf(error), { cause: error }) : error);
      });
      loan.client.query(pipeline);
    });
  }

  #inTurn<T>(step: () => Promise<T>): Promise<T> {
    const done = this.#last === undefined ? step() : this.#last.then(step);
    const clear = (): void => {
      if (this.#last === last) this.#last = undefined;
    };
    const last: Promise<unknown> = done.then(clear, clear);
    this.#last = last;
    return done;
  }
}

/** One statement, by itself. Its text may hold several, and `onAnswer` hears of each. */
export function runOn(
  loan: Loan,
  { text, values }: Statement,
  onAnswer?: (answer: pg.QueryResult) => void,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    loan.client.query(text, (values ?? []) as unknown[], (error, answer) => {
      if (error) return reject(loan.explain(error));
      if (onAnswer) [answer].flat().forEach(onAnswer);
      resolve(toResult(answer));
    });
  });
}
