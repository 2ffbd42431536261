// What stops a whole kind: an operator's hold, or its breaker. Both are in `tenure.kinds`, which the statements that claim,
// start and archive runs read as they go, so a healthy kind pays no round trip for them.

import { type FragmentSqlToken, sql } from "slonik";

const stoppedKinds = sql.fragment`array(select kind from tenure.kinds where held_at is not null or opened_at is not null)`;

/** False while the kind is held, or its breaker is open. */
export function isFlowing(kind: string | FragmentSqlToken): FragmentSqlToken {
  return sql.fragment`${kind} <> all (${stoppedKinds})`;
}

/** Of a row `r` of `tenure.open_runs` that is on offer. A hold stops even a probe. */
export const mayStart = sql.fragment`(${isFlowing(sql.fragment`r.kind`)} or r.id = any (array(
  select probe_id from tenure.kinds where probe_id is not null and held_at is null)))`;
