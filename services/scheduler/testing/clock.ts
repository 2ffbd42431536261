import { type FragmentSqlToken, sql } from "slonik";
import type { Queries } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";

/** The time by the one clock that the scheduler reads. */
export function readSchedulerClock(db: Queries): Promise<Date> {
  return db.oneFirst(typed<{ now: Date }>`select tenure.now()`);
}

/** Sets that clock, which runs on from there. For development and tests: it needs the owner of the schema. */
export async function setSchedulerClock(db: Queries, time: Date): Promise<void> {
  const seconds = await db.oneFirst(
    typed<{ seconds: number }>`select date_part('epoch', ${time.toISOString()}::timestamptz - now())`,
  );
  await defineClock(
    db,
    sql.fragment`statement_timestamp() + ${sql.literalValue(`${seconds.toFixed(6)} seconds`)}::interval`,
  );
}

/** Sets it, and keeps it at that time. */
export function stopSchedulerClock(db: Queries, time: Date): Promise<void> {
  return defineClock(db, sql.fragment`${sql.literalValue(time.toISOString())}::timestamptz`);
}

/** Makes it the database's own clock again. */
export function releaseSchedulerClock(db: Queries): Promise<void> {
  return defineClock(db, sql.fragment`statement_timestamp()`);
}

async function defineClock(db: Queries, time: FragmentSqlToken): Promise<void> {
  await db.query(sql.unsafe`
    create or replace function tenure.now() returns timestamptz language sql stable
    return date_trunc('milliseconds', ${time})`);
}
