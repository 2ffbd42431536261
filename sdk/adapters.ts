// Your own database client, for `run.using` and the schedules library. Each client is known here only by the few
// methods that are called, so none of them is a dependency.

import { randomUUID } from "node:crypto";
import type pg from "pg";
import type { Adapter } from "../libs/shared/database/queryable.ts";

export type { Adapter };

type Params = (string | null)[];
type Work<Tx, T> = (tx: Tx) => Promise<T>;

interface Transactional<Tx, Options> {
  transaction<T>(work: Work<Tx, T>, options?: Options): Promise<T>;
}

interface Prisma8Transaction<Plan> {
  raw: {
    sql(
      strings: TemplateStringsArray,
      ...values: string[]
    ): { returnsRow(row: { json: "pg/text@1" }): { build(): Plan } };
  };
  query(plan: Plan): PromiseLike<unknown[]>;
}

/** Prisma 8. `options` are those of its `transaction`. */
export function fromPrisma<Tx extends Prisma8Transaction<unknown>, Options>(
  db: Transactional<Tx, Options>,
  options?: NoInfer<Options>,
): Adapter<Tx> {
  return {
    transaction: (work) => db.transaction(work, options),
    queryable: (tx) => ({
      async query(text, params) {
        // Its tag takes no null.
        const inlined = text.replace(placeholder, (whole, n: string) =>
          params[Number(n) - 1] === null ? "null" : whole,
        );
        const [strings, values] = asTemplate(inlined, params);
        const statement = tx.raw.sql(strings, ...(values as string[]));
        return tx.query(statement.returnsRow({ json: "pg/text@1" }).build());
      },
    }),
  };
}

interface Prisma7Transaction {
  $queryRawUnsafe(text: string, ...params: Params): PromiseLike<unknown>;
}

interface Prisma7Options {
  maxWait?: number;
  timeout?: number;
  isolationLevel?: "ReadUncommitted" | "ReadCommitted" | "RepeatableRead" | "Serializable";
}

/**
 * Prisma 7. `options` are those of its `$transaction`. By itself it waits 2 s for a connection and ends a transaction
 * after 5 s, which would fail ordinary runs. Here both are a day, so that the kind's own timeout decides.
 */
export function fromPrisma7<Tx extends Prisma7Transaction>(
  prisma: { $transaction<T>(work: Work<Tx, T>, options?: Prisma7Options): Promise<T> },
  options?: Prisma7Options,
): Adapter<Tx> {
  const dayMs = 86_400_000;
  return {
    transaction: (work) => prisma.$transaction(work, { maxWait: dayMs, timeout: dayMs, ...options }),
    queryable: (tx) => ({
      query: async (text, params) =>
        (await tx.$queryRawUnsafe(text, ...params).then(undefined, unwrapPrisma7)) as unknown[],
    }),
  };
}

/** It keeps PostgreSQL's own error, by which Tenure tells a conflict or an outage from a fault, out of `cause`. */
function unwrapPrisma7(error: {
  meta?: { driverAdapterError?: { cause?: { originalCode?: string; originalMessage?: string } } };
}): never {
  const { originalCode: code, originalMessage: message } = error.meta?.driverAdapterError?.cause ?? {};
  throw code === undefined ? error : Object.assign(new Error(message, { cause: error }), { severity: "ERROR", code });
}

/** Drizzle, on node-postgres or postgres.js. `sql` is the tag from `drizzle-orm`, and `options` are those of its `transaction`. */
export function fromDrizzle<
  Query,
  Tx extends { execute(query: Query): PromiseLike<{ rows: unknown[] } | unknown[]> },
  Options,
>(
  db: Transactional<Tx, Options>,
  sql: (strings: TemplateStringsArray, ...values: Params) => Query,
  options?: NoInfer<Options>,
): Adapter<Tx> {
  return {
    transaction: (work) => db.transaction(work, options),
    queryable: (tx) => ({
      async query(text, params) {
        const [strings, values] = asTemplate(text, params);
        // Its own error lists the parameters, which hold payloads and steps' results, in place of what went wrong.
        return tx.execute(sql(strings, ...values)).then(undefined, (error: Error) => {
          throw error.cause ?? error;
        });
      },
    }),
  };
}

interface KyselyTransaction {
  withoutPlugins(): {
    executeQuery(query: {
      sql: string;
      parameters: readonly unknown[];
      query: { kind: "RawNode"; sqlFragments: readonly string[]; parameters: readonly never[] };
      queryId: { queryId: string };
    }): Promise<{ rows: unknown[] }>;
  };
}

/** Kysely. Its plugins apply to your queries, and not to Tenure's. */
export function fromKysely<Tx extends KyselyTransaction>(db: {
  transaction(): { execute<T>(work: Work<Tx, T>): Promise<T> };
}): Adapter<Tx> {
  return {
    transaction: (work) => db.transaction().execute(work),
    queryable: (tx) => ({
      query: (sql, parameters) =>
        tx.withoutPlugins().executeQuery({
          sql,
          parameters,
          query: { kind: "RawNode", sqlFragments: [sql], parameters: [] },
          queryId: { queryId: randomUUID() },
        }),
    }),
  };
}

interface KnexTransaction {
  raw(text: string, params: Params): PromiseLike<{ rows: unknown[] }>;
}

/** Knex, with its `pg` client. `options` are those of its `transaction`. */
export function fromKnex<Tx extends KnexTransaction, Options extends { doNotRejectOnRollback?: boolean }>(
  knex: { transaction<T>(work: Work<Tx, T>, options?: Options): Promise<T> },
  options?: NoInfer<Options>,
): Adapter<Tx> {
  return {
    // By default, a transaction that its callback rolls back resolves as if it had committed.
    transaction: (work) => knex.transaction(work, { ...options, doNotRejectOnRollback: false } as Options),
    queryable: (tx) => ({
      async query(text, params) {
        const [strings, values] = asTemplate(text.replaceAll("?", "\\?"), params);
        // It puts the statement, with parameters filled in, before the message.
        return tx.raw(strings.join("?"), values).then(undefined, (error: Error) => {
          throw Object.assign(error, { message: error.message.split(" - ").at(-1) });
        });
      },
    }),
  };
}

/** A pool of node-postgres. */
export function fromPg(pool: Pick<pg.Pool, "connect">): Adapter<pg.PoolClient> {
  return {
    async transaction(work) {
      const client = await pool.connect();
      // A connection that breaks fails its next statement. Its error event, if nobody listened, would end the process.
      const ignore = (): void => {};
      client.on("error", ignore);
      let isBroken = false;
      try {
        await client.query("begin");
        const result = await work(client);
        await client.query("commit");
        return result;
      } catch (error) {
        await client.query("rollback").catch(() => (isBroken = true));
        throw error;
      } finally {
        client.release(isBroken);
        client.off("error", ignore);
      }
    },
    queryable: (client) => client,
  };
}

const placeholder = /\$(\d+)/g;

/** A statement with `$1` placeholders, as the arguments of a template's tag. */
function asTemplate(text: string, params: Params): [TemplateStringsArray, Params] {
  const parts = text.split(placeholder);
  const strings = parts.filter((_, index) => index % 2 === 0);
  const values = parts.filter((_, index) => index % 2 === 1).map((n) => params[Number(n) - 1] ?? null);
  return [Object.assign(strings, { raw: strings }), values];
}
