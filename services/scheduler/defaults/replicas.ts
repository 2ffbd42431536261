// Which declarations are in force. Each scheduler says every few seconds what its config declares, and a kind's declaration
// changes only when all that are alive say the same. So old and new replicas never undo each other's work, and a rollback is
// one more change.

import { type FragmentSqlToken, sql } from "slonik";
import type { Queries } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { Declaration } from "../kinds/declaration.ts";

export const beatMs = 5000;

/** Of a row `r` of `tenure.replicas`. One from the future was left before the clock was set back. */
export const isAlive: FragmentSqlToken = sql.fragment`
  r.seen_at between tenure.now() - interval '30 seconds' and tenure.now() + interval '30 seconds'`;

export interface Beat {
  /** This replica had counted as dead, as all do after an outage of the database. */
  hadLapsed: boolean;
  /** The digest of each kind's declaration in force. */
  digests: Record<string, string>;
  /** The kinds whose workspaces are due to be compared with their default. */
  due: string[];
}

/** Of a row of `tenure.declarations`. No check is put off for over ten minutes, unless the clock has been set back. */
export const isCheckDue: FragmentSqlToken = sql.fragment`
  check_at not between tenure.now() + interval '1 ms' and tenure.now() + interval '10 minutes'`;

/** Says that a replica is alive, and what it declares. */
export function beat(db: Queries, id: string, declarations: readonly Declaration[]): Promise<Beat> {
  const digests = Object.fromEntries(declarations.map(({ kind, digest }) => [kind, digest]));
  return db.one(typed<Beat>`
    with seen as (
      insert into tenure.replicas values (${id}, ${sql.jsonb(digests)}, tenure.now())
      on conflict (id) do update set seen_at = excluded.seen_at)
    select exists (select from tenure.replicas r where id = ${id} and not (${isAlive})) as "hadLapsed",
           coalesce(json_object_agg(kind, digest), '{}') as digests,
           coalesce(json_agg(kind) filter (where declaration -> 'schedule' is not null and ${isCheckDue}), '[]') as due
    from tenure.declarations`);
}

/** Puts in force those of a live replica's declarations that no other contradicts, and ends those that none has. Returns their kinds. */
export function agree(db: Queries, declarations: readonly Declaration[]): Promise<readonly string[]> {
  return db.anyFirst(typed<{ kind: string }>`
    with live as materialized (select digests from tenure.replicas r where ${isAlive}),
    changed as (
      insert into tenure.declarations
      select own ->> 'kind', own ->> 'digest', own, tenure.now()
      from jsonb_array_elements(${JSON.stringify(declarations)}::text::jsonb) own
      where (select bool_and(digests ->> (own ->> 'kind') is not distinct from own ->> 'digest') from live)
        and not exists (select from tenure.declarations where kind = own ->> 'kind' and digest = own ->> 'digest')
      order by 1
      on conflict (kind) do update set (digest, declaration, check_at) = (excluded.digest, excluded.declaration, excluded.check_at)
      returning kind),
    removed as (
      delete from tenure.declarations where (select bool_and(digests ->> kind is null) from live) returning kind)
    select kind from changed union all select kind from removed`);
}

/** Removes a replica that is stopping, so that the others need not wait for it, and with it those that died long ago. */
export async function leave(db: Queries, id: string): Promise<void> {
  await db.query(sql.unsafe`delete from tenure.replicas where id = ${id} or seen_at < tenure.now() - interval '1 day'`);
}
