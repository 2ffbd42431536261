import { AsyncLocalStorage } from "node:async_hooks";
import pg from "pg";
import { type CommonQueryMethods, type DatabaseTransactionConnection, sql } from "slonik";
import { z } from "zod";
import { messageOf } from "../errors.ts";
import type { Party, Reserve, Wait } from "../shares.ts";
import { type ConnectionOptions, hasCitus } from "./connection.ts";
import { type Frame, OpenTransaction, runOn } from "./open-transaction.ts";
import { isDatabaseOutage } from "./outage.ts";
import type { Statement } from "./pipeline.ts";
import { Loan, Pool } from "./pool.ts";
import { queriesOver } from "./queries.ts";
import { readDatabaseUrl } from "./url.ts";

export type Transaction = DatabaseTransactionConnection;
/** A pool or a transaction. */
export type Queries = CommonQueryMethods;

export const databaseUrlSetting = z.string().superRefine((url, context) => {
  try {
    readDatabaseUrl(url);
  } catch (error) {
    context.addIssue(messageOf(error));
  }
});

export const databaseSettings = z
  .object({ TENURE_DATABASE_URL: databaseUrlSetting })
  .transform((env) => ({ url: env.TENURE_DATABASE_URL }));

/** Where a database is, and how to log in to it. */
export interface Login extends Pick<ConnectionOptions, "password" | "mustWrite"> {
  readonly url: string;
}

export interface DatabaseOptions extends Login {
  /** Connections at most. They are opened on demand. */
  size?: number;
  /** The last connections, which are kept for users that have none. Default: none are. */
  reserve?: Reserve;
  /** Applied with SET LOCAL to every transaction, in the round trip that opens it. */
  transactionSettings?: Readonly<Record<string, string>>;
  /**
   * For a pool whose statements are all quick and safe to repeat: a connection that has got nothing back for this long
   * is taken for lost. By default a statement may take any time.
   */
  silenceLimitMs?: number;
  /** With `mustWrite`, on a server that has Citus: sent with the COMMIT of a transaction that has no closing statement. */
  closingOnCitus?: Statement;
}

/**
 * A connection pool that keeps no session state, so it works through PgBouncer in transaction mode. `bigint`,
 * `numeric`, `date` and `timestamp` are read as text. SQL errors are pg's own, with the SQLSTATE in `code`.
 */
export interface Database extends Access, Login {
  /** The same connections for one user, who shares them fairly with the others. */
  accessFor(user: DatabaseUser): UserAccess;
  close(): Promise<void>;
}

export interface Access {
  /** For single statements. It throws inside a transaction, where waiting for a second connection could deadlock. */
  readonly pool: Queries;
  /**
   * Runs `work` in one READ COMMITTED transaction, and again after a deadlock. It commits only if `signal` has not
   * aborted by then.
   */
  transaction<T>(work: (tx: Transaction) => Promise<T>, signal?: AbortSignal): Promise<T>;
}

export interface DatabaseUser extends Party {
  /** Told whether it is kept waiting: it has no connection, and all are taken. */
  onWait?(isWaiting: boolean): void;
}

export async function openDatabase(options: DatabaseOptions): Promise<Database> {
  const { url, password, mustWrite, size = 10, reserve, transactionSettings = {}, silenceLimitMs } = options;
  // Without the idle limit, a frozen or cut-off process would keep its row locks for good.
  const { idle_in_transaction_session_timeout = "60s", ...others } = transactionSettings;
  const settings = { ...others, idle_in_transaction_session_timeout };
  const opening = [
    "start transaction isolation level read committed",
    ...Object.entries(settings).map(([name, value]) => `set local ${name} = '${value}'`),
  ].map((text) => ({ text }));
  const ends = { opening, closingOnCitus: options.closingOnCitus };
  const pool = new Pool(url, size, reserve, { password, mustWrite, silenceLimitMs });
  const anyone = new UserAccess(pool, ends, { group: "", member: "" });
  return {
    url,
    password,
    mustWrite,
    pool: anyone.pool,
    transaction: (work, signal) => anyone.transaction(work, signal),
    accessFor: (user) => new UserAccess(pool, ends, user),
    close: () => pool.close(),
  };
}

/** Throws unless the database would take a write. It fails as a write would, so the pool leaves a read-only server. */
export async function checkWritable({ pool }: Access): Promise<void> {
  await pool.query(sql.unsafe`
    do $$ begin
      if current_setting('transaction_read_only')::bool then
        raise read_only_sql_transaction using message = 'The database is read-only';
      end if;
    end $$`);
}

/** What a pool adds to each transaction. */
type Ends = Pick<Frame, "opening"> & Pick<DatabaseOptions, "closingOnCitus">;

const maxReruns = 5;
/** The transaction whose work is running. */
const enclosing = new AsyncLocalStorage<{ pool: Pool; loan: Loan }>();

/** One user's statements and transactions. */
export class UserAccess implements Access {
  readonly #pool: Pool;
  readonly #ends: Ends;
  readonly #user: DatabaseUser;
  readonly #loans = new Set<Loan>();
  /** A way to end each wait for a loan. */
  readonly #waits = new Set<(reason: unknown) => void>();
  #revoked: { reason: unknown } | undefined;
  #queries: Queries | undefined;

  constructor(pool: Pool, ends: Ends, user: DatabaseUser) {
    this.#pool = pool;
    this.#ends = ends;
    this.#user = user;
  }

  get pool(): Queries {
    const occupy = <T>(use: (loan: Loan) => Promise<T>): Promise<T> => this.#withLoan((loan) => usedAlone(loan, use));
    return (this.#queries ??= {
      ...queriesOver({ run: (statement) => occupy((loan) => runOn(loan, statement)), occupy }),
      transaction: (work) => this.transaction(work),
    });
  }

  transaction<T>(work: (tx: Transaction) => Promise<T>, signal?: AbortSignal): Promise<T> {
    const unlessAborted = (): undefined => {
      signal?.throwIfAborted();
    };
    if (signal?.aborted) return Promise.reject(signal.reason);
    return this.transactionClosedBy(unlessAborted, (tx) => unlessAborted() ?? work(tx));
  }

  /** The same, with a last statement that goes in one round trip with the COMMIT. Its failure is a `ClosingFailed`. */
  async transactionClosedBy<T>(closing: Frame["closing"], work: (tx: Transaction) => Promise<T>): Promise<T> {
    for (let reruns = 0; ; reruns++) {
      try {
        return await this.#withLoan((loan) =>
          new OpenTransaction(loan, this.#frame(loan, closing)).run((tx) =>
            enclosing.run({ pool: this.#pool, loan }, work, tx),
          ),
        );
      } catch (error) {
        // Class 40 is a transaction that PostgreSQL rolled back for another's sake.
        const gaveWay = error instanceof pg.DatabaseError && error.code?.startsWith("40");
        if (!gaveWay || reruns === maxReruns) throw error;
      }
    }
  }

  /** Cancels this user's statements, frees its connections, and fails all that it asks from now on with `reason`. */
  revoke(reason: unknown): void {
    this.#revoked = { reason };
    for (const loan of this.#loans) loan.revoke(reason);
    for (const end of this.#waits) end(reason);
  }

  #frame(loan: Loan, closing: Frame["closing"]): Frame {
    const { opening, closingOnCitus } = this.#ends;
    if (closingOnCitus === undefined || !hasCitus(loan.client)) return { opening, closing };
    return { opening, closing: () => closing() ?? closingOnCitus };
  }

  async #withLoan<T>(use: (loan: Loan) => Promise<T>): Promise<T> {
    if (this.#revoked) throw this.#revoked.reason;
    const outer = enclosing.getStore();
    if (outer?.pool === this.#pool && !outer.loan.isOver) {
      throw new Error("Inside a transaction, send statements through that transaction and not through the pool");
    }
    const loan = await this.#pool.lend(this.#user, (wait) => this.#waitFor(wait));
    // It may have been revoked while a connection was being opened.
    if (this.#revoked) loan.revoke((this.#revoked as { reason: unknown }).reason);
    this.#loans.add(loan);
    if (this.#waits.size > 0) this.#tellOfWaiting();
    try {
      return await use(loan);
    } finally {
      this.#loans.delete(loan);
      if (this.#waits.size > 0) this.#tellOfWaiting();
    }
  }

  async #waitFor({ granted }: Wait): Promise<void> {
    const { promise, resolve, reject } = Promise.withResolvers<void>();
    void granted.then(resolve);
    this.#waits.add(reject);
    this.#tellOfWaiting();
    try {
      await promise;
    } finally {
      this.#waits.delete(reject);
      this.#tellOfWaiting();
    }
  }

  #tellOfWaiting(): void {
    this.#user.onWait?.(this.#waits.size > 0 && this.#loans.size === 0);
  }
}

/** After an error of the server's, a connection is as good as new, unless that ended the session. */
async function usedAlone<T>(loan: Loan, use: (loan: Loan) => Promise<T>): Promise<T> {
  try {
    const result = await use(loan);
    loan.end(true);
    return result;
  } catch (error) {
    loan.end(error instanceof pg.DatabaseError && !isDatabaseOutage(error));
    throw error;
  }
}
