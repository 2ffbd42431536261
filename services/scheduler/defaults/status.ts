import { sql } from "slonik";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { awaitedKind, awaitsAdoption } from "./adopt.ts";
import { isAlive } from "./replicas.ts";

export interface DefaultStatus {
  kind: string;
  /** False while the live schedulers declare it differently. What was in force before then stays. */
  isAgreed: boolean;
  /** How many schedules keep a workspace from its default. */
  awaitingAdoption: number;
}

/** The kinds whose declaration is not in force everywhere, in order of name. */
export function defaultsStatus(db: Queryable): Promise<DefaultStatus[]> {
  return queryJson(
    db,
    sql.fragment`
      with live as (select digests from tenure.replicas r where ${isAlive}),
      disputed as (
        select kind from live, jsonb_each_text(digests) declared (kind, digest)
        group by kind having count(distinct digest) > 1 or count(*) < (select count(*) from live)),
      awaiting as (select ${awaitedKind} as kind, count(*) from tenure.schedules s where ${awaitsAdoption} group by 1)
      select json_build_object('kind', kind, 'isAgreed', disputed.kind is null, 'awaitingAdoption', coalesce(count, 0))::text as json
      from disputed full join awaiting using (kind) order by kind`,
  );
}
