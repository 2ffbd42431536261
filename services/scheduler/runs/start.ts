import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { type Columns, typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { Correlation } from "../../../libs/shared/telemetry/tracing.ts";
import { isAvailable, isSuspended, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { hasRateLimit, type Kind } from "../kinds/kind.ts";
import { checkPayload } from "../kinds/payload.ts";
import { earlierPayload } from "../schedules/payloads.ts";
import { type Position, readableOccurrences } from "../schedules/position.ts";
import { selectPosition } from "../schedules/rows.ts";
import type { Trigger } from "../schedules/run-record.ts";
import type { Payload } from "../schedules/schedule.ts";
import { skipMessages } from "../schedules/range.ts";
import { type Neighbours, neighboursOf } from "../schedules/timing.ts";
import { hasCheckpoint } from "./checkpoints.ts";
import { unstarted as neverStarted } from "./ending.ts";
import { endAttempts, type Finish } from "./finish.ts";
import { mayStart } from "./holds.ts";
import { isSuspect, ofKinds } from "./leases.ts";
import { promiseStarts, type StartTime } from "./limits/starts.ts";
import { settle } from "./settle.ts";
import type { RunStore } from "./store.ts";
import { updateRuns } from "./transitions.ts";
import { kindsThat } from "./unavailable.ts";

export interface StartRequest {
  runId: string;
  workspaceId: string;
  /** Made by the caller, so that a start whose answer was lost can be repeated. */
  lease: string;
  /** True leaves a suspect unstarted. */
  holdSuspect: boolean;
}

/** A run, leased to one attempt. */
export interface Grant extends Neighbours {
  id: string;
  workspaceId: string;
  scheduleId: string;
  kind: string;
  recordId: string;
  occurrenceTime: number;
  localTime: string;
  timeZone: string;
  trigger: Trigger;
  requestedBy: string;
  attempt: number;
  /** It waited for its workspace's suspension to end. */
  dueInSuspension?: boolean;
  payload: Payload;
  correlation: Correlation | null;
  lease: string;
  leaseEndTime: number;
  lateMs: number;
  suspect: boolean;
  /** An earlier attempt has saved a step. */
  checkpointed: boolean;
  /** Its schedule waits to hear of its end. */
  watched: boolean;
  /** Set under a rate limit. */
  startTime?: StartTime;
}

/** `suspect`: left on offer, as asked. `busy`: the row is locked, so ask again. `none`: there is nothing to start. */
export type StartResult = Grant | "suspect" | "busy" | "none";

/**
 * Leases the runs that are on offer, of these kinds only. An envelope proves nothing: what is not queued and offered,
 * in a workspace that admits it right now and of a kind that is not held, does not start. Under a rate limit, no start
 * is promised for sooner than `leadMs` from now.
 */
export async function startRuns(
  store: RunStore,
  kinds: readonly Kind[],
  requests: readonly StartRequest[],
  leadMs = 0,
): Promise<StartResult[]> {
  const conclude = await store.db.transaction(async (tx) =>
    start(store, tx, kinds, requests, await admit(store, tx, kinds, requests), leadMs),
  );
  return conclude();
}

/** The requests whose workspace lets their run start: it is available, or it is suspended and the kind goes on. */
async function admit(
  store: RunStore,
  tx: Transaction,
  kinds: readonly Kind[],
  requests: readonly StartRequest[],
): Promise<Set<StartRequest>> {
  const workspaces = await store.workspaces.findMany(tx, [...new Set(requests.map(({ workspaceId }) => workspaceId))]);
  const within = (some: readonly Workspace[]): StartRequest[] => {
    const ids = new Set(some.map(({ id }) => id));
    return requests.filter(({ workspaceId }) => ids.has(workspaceId));
  };
  const [suspended, running] = [within(workspaces.filter(isSuspended)), kindsThat(kinds, "run")];
  const spared = new Set(
    suspended.length === 0 || running.length === 0
      ? []
      : await tx.anyFirst(typed<{ id: string }>`
          select r.id from ${requestRows(suspended, {})}, tenure.open_runs r where r.id = asked.id and ${ofKinds(running)}`),
  );
  return new Set([...within(workspaces.filter(isAvailable)), ...suspended.filter(({ runId }) => spared.has(runId))]);
}

/** The same, in the claim that has just offered the runs. Call what it returns once that has committed. */
export function startClaimed(
  store: RunStore,
  tx: Transaction,
  kind: Kind,
  requests: readonly StartRequest[],
  leadMs: number,
): Promise<() => StartResult[]> {
  return start(store, tx, [kind], requests, new Set(requests), leadMs);
}

async function start(
  store: RunStore,
  tx: Transaction,
  kinds: readonly Kind[],
  requests: readonly StartRequest[],
  admitted: ReadonlySet<StartRequest>,
  leadMs: number,
): Promise<() => StartResult[]> {
  const grants = await leaseRuns(
    tx,
    kinds,
    requests.filter((request) => admitted.has(request)),
  );
  const rest = grants.size === requests.length ? [] : requests.filter(({ runId }) => !grants.has(runId));
  const unstarted = await turnAway(tx, kinds, rest, admitted);
  const givenBack = await keepToRates(tx, kinds, grants, leadMs);
  const ended = [...unstarted.filter((run) => run.ended), ...givenBack].map(({ scheduleKey }) => scheduleKey);
  const report = await settle(store, tx, ended);
  const others = new Map(unstarted.map((run) => [run.id, run]));

  const resultOf = ({ runId, workspaceId, lease, holdSuspect }: StartRequest): StartResult => {
    const grant = grants.get(runId);
    if (grant?.workspaceId === workspaceId && grant.lease === lease) {
      // A request that is repeated in the batch must not start the handler twice.
      grants.delete(runId);
      if (grant.attempt === 1) store.metrics.lateness.observe({ kind: grant.kind }, grant.lateMs / 1000);
      return grant;
    }
    const other = others.get(runId);
    return other === undefined || other.ended ? "none" : other.suspect && holdSuspect ? "suspect" : "busy";
  };
  return () => {
    report();
    return requests.map(resultOf);
  };
}

/** Gives each grant of a kind with a rate limit its time. Those that get none are taken out, and returned. */
async function keepToRates(
  tx: Transaction,
  kinds: readonly Kind[],
  grants: Map<string, Grant>,
  leadMs: number,
): Promise<readonly { scheduleKey: number }[]> {
  const excess: Finish[] = [];
  for (const kind of kinds.filter(hasRateLimit)) {
    const own = [...grants.values()].filter((grant) => grant.kind === kind.name);
    const times = own.length === 0 ? [] : await promiseStarts(tx, kind, own, leadMs);
    for (const [index, grant] of own.entries()) {
      grant.startTime = times[index];
      if (grant.startTime === undefined && grants.delete(grant.id)) excess.push({ ...grant, ending: neverStarted });
    }
  }
  return endAttempts(tx, excess, undefined);
}

function requestRows(requests: readonly StartRequest[], flag: Columns<StartRequest>): FragmentSqlToken {
  return unnest("asked", requests, {
    id: ["uuid", ({ runId }) => runId],
    workspace_id: ["text", ({ workspaceId }) => workspaceId],
    lease: ["uuid", ({ lease }) => lease],
    ...flag,
  });
}

function isAsked(kinds: readonly Kind[]): FragmentSqlToken {
  return sql.fragment`r.workspace_id = asked.workspace_id and ${ofKinds(kinds.map(({ name }) => name))}`;
}

/** The requests must have been admitted. Returns the grants by run id. */
async function leaseRuns(
  tx: Transaction,
  kinds: readonly Kind[],
  requests: readonly StartRequest[],
): Promise<Map<string, Grant>> {
  if (requests.length === 0) return new Map();
  const secondsByKind = Object.fromEntries(kinds.map(({ name, leaseSeconds }) => [name, leaseSeconds]));
  const starting = updateRuns(
    "start",
    {
      asked: requestRows(requests, { hold_suspect: ["bool", ({ holdSuspect }) => holdSuspect] }),
      where: sql.fragment`${isAsked(kinds)} and (r.phase = 'leased' or ${mayStart} and not (asked.hold_suspect and ${isSuspect}))`,
      // Backwards, because beside an open snapshot the index keeps every old version of the row, and the newest is last.
      beside: sql.fragment`
        select record_id, payload, payload_changed_at, suspended_spans, once_at is null as recurs, (select tenure.now()) as now, (${sql.jsonb(secondsByKind)} -> kind)::float8 as seconds
        from tenure.schedules where key between run.schedule_key and run.schedule_key order by key desc limit 1`,
    },
    sql.fragment`
      lease = asked.lease, lease_seconds = asked.seconds, lease_ends_at = asked.now + asked.seconds * interval '1 second',
      attempts = r.attempts + (r.phase = 'offered')::int, started_at = coalesce(r.started_at, asked.now)`,
  );
  const grants = await tx.any(typed<Grant & { loneKey: number | null; earlier: Payload | null }>`
    ${starting}
    returning r.id, r.workspace_id as "workspaceId", r.schedule_id as "scheduleId", r.kind, asked.record_id as "recordId",
              tenure.ms(r.occurrence_at) as "occurrenceTime", r.local_time as "localTime", r.time_zone as "timeZone",
              r.trigger, coalesce(r.requested_by, '') as "requestedBy", r.attempts as attempt, asked.payload, r.correlation,
              r.lease, tenure.ms(r.lease_ends_at) as "leaseEndTime", tenure.ms(asked.now) - tenure.ms(r.due_at) as "lateMs",
              ${isSuspect} as suspect, r.watched, tenure.ms(r.previous_at) as "previousTime", tenure.ms(r.next_at) as "nextTime",
              r.attempts > 1 and ${hasCheckpoint} as checkpointed,
              coalesce(r.occurrence_at <@ any (asked.suspended_spans), false) as "dueInSuspension",
              case when asked.recurs and r.previous_at is null and r.next_at is null then r.schedule_key::float8 end as "loneKey",
              ${earlierPayload(sql.fragment`asked.payload_changed_at`)} as earlier`);
  for (const grant of grants) {
    // One that a deploy has made unfit gives way to today's.
    const kind = grant.earlier && kinds.find(({ name }) => name === grant.kind);
    if (kind) grant.payload = await checkPayload(kind, grant.earlier).catch(() => grant.payload);
  }
  await findNeighbours(
    tx,
    Map.groupBy(
      grants.filter(({ loneKey }) => loneKey !== null),
      ({ loneKey }) => loneKey as number,
    ),
  );
  return new Map(grants.map((grant) => [grant.id, grant]));
}

/** A run that was stored before runs kept their neighbours gets them from its schedule's timing. By schedule key. */
async function findNeighbours(tx: Transaction, grants: ReadonlyMap<number, Grant[]>): Promise<void> {
  if (grants.size === 0) return;
  const schedules = await tx.any(
    typed<Position>`select ${selectPosition} from tenure.schedules s where s.key = any (${sql.array([...grants.keys()], "int8")})`,
  );
  for (const schedule of schedules) {
    const occurrences = readableOccurrences(schedule);
    for (const grant of grants.get(schedule.key) ?? []) {
      if (occurrences) Object.assign(grant, neighboursOf(schedule, occurrences, grant.occurrenceTime));
    }
  }
}

interface Unstarted {
  id: string;
  scheduleKey: number;
  suspect: boolean;
  ended: boolean;
}

/** Of the runs that were not leased, finds those still on offer, and ends the ones that must not start. */
async function turnAway(
  tx: Transaction,
  kinds: readonly Kind[],
  requests: readonly StartRequest[],
  admitted: ReadonlySet<StartRequest>,
): Promise<readonly Unstarted[]> {
  if (requests.length === 0) return [];
  const ending = updateRuns(
    "turnAway",
    { asked: sql.fragment`found asked` },
    sql.fragment`
      ending = case when asked.available then 'skipped' else 'returned' end,
      outcome_code = case when asked.available then 'missed' else r.outcome_code end,
      outcome_message = case when asked.available then ${skipMessages.missed} else r.outcome_message end`,
  );
  return tx.any(typed<Unstarted>`
    with found as materialized (
      select run.*, asked.available and run.may_start and (select true from tenure.schedules where key = run.schedule_key) is not null as available
      from ${requestRows(requests, { available: ["bool", (request) => admitted.has(request)] })},
      lateral (
        select r.id, r.schedule_key, ${isSuspect} as suspect, ${mayStart} as may_start from tenure.open_runs r
        where r.id = asked.id and ${isAsked(kinds)} and (r.phase = 'offered' or r.phase = 'leased' and r.lease = asked.lease)
        limit 1) run),
    ended as (${ending} returning r.id)
    select id, schedule_key::float8 as "scheduleKey", suspect, id in (select id from ended) as ended
    from found`);
}
