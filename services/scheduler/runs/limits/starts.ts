// The table `tenure.limits`, and what a run's start and end write to it. A rate limit is kept as the times of recent
// starts, and running runs are counted from their own rows, so nothing has to be given back after a crash.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../../libs/shared/database/statements.ts";
import { hasWorkspaceLimits, type Kind, type Kinds, kindOrDefault } from "../../kinds/kind.ts";
import { dueChannel } from "../../schedules/rows.ts";
import { readClock } from "../store.ts";
import { firstFreeInAll, horizonMs, Spacing } from "./spacing.ts";

/** In place of a workspace's id, for the row of a kind's own `rateLimit`. */
export const allWorkspaces = "";

/** How long before a free start its run is claimed, so that it has reached a worker by then. */
export const headStartMs = 40;

const promptMs = 10;
const clockTries = 3;

export interface LimitRow {
  workspaceId: string;
  starts: number[];
}

/** Makes the rows that are missing, and locks all of them, in order. Only Tenure's own short transactions hold these. */
export function lockLimits(
  tx: Transaction,
  kind: string,
  workspaceIds: readonly string[],
): Promise<readonly LimitRow[]> {
  return tx.any(typed<LimitRow>`
    insert into tenure.limits as l (workspace_id, kind)
    select id, ${kind} from unnest(${sql.array([...new Set(workspaceIds)].sort(), "text")}) id
    on conflict (workspace_id, kind) do update set starts = l.starts
    returning workspace_id as "workspaceId", to_json(starts) as starts`);
}

/**
 * The database's time, and how far `performance.now()` is ahead of it. An answer that was held up would put every start
 * off by as much, into the times that are promised next, so it is asked for again. A link that is always slow puts them
 * all off alike.
 */
async function compareClocks(tx: Transaction): Promise<{ now: number; offset: number }> {
  for (let tried = 1; ; tried++) {
    const askedAt = performance.now();
    const now = await readClock(tx);
    const answeredAt = performance.now();
    if (answeredAt - askedAt <= promptMs || tried === clockTries) return { now, offset: answeredAt - now };
  }
}

/** When an attempt is to start, by `performance.now()`. */
export interface StartTime {
  earliest: number;
  latest: number;
}

/**
 * Promises a start to each run that has just been leased, at least `leadMs` from now. A run for which there is none soon
 * gets undefined, and must be given back: the dispatcher offers no such run, unless the limit is new.
 */
export async function promiseStarts(
  tx: Transaction,
  kind: Kind,
  runs: readonly { workspaceId: string }[],
  leadMs: number,
): Promise<(StartTime | undefined)[]> {
  const scopesOf = (workspaceId: string): string[] => [
    ...(kind.rateLimit ? [allWorkspaces] : []),
    ...(kind.workspaceRateLimit ? [workspaceId] : []),
  ];
  const rows = await lockLimits(
    tx,
    kind.name,
    runs.flatMap(({ workspaceId }) => scopesOf(workspaceId)),
  );
  const { now, offset } = await compareClocks(tx);
  const spacings = new Map(rows.map((row) => [row.workspaceId, spacingOf(kind, row, now) as Spacing]));
  const times = runs.map(({ workspaceId }) => {
    const own = scopesOf(workspaceId).map((scope) => spacings.get(scope) as Spacing);
    const time = firstFreeInAll(own, now + leadMs);
    if (time > now + leadMs + 2 * horizonMs) return undefined;
    for (const spacing of own) spacing.add(time);
    return { earliest: time + offset, latest: time + offset + Math.min(...own.map((spacing) => spacing.toleranceMs)) };
  });
  const saved = unnest("saved", [...spacings], {
    workspace_id: ["text", ([workspaceId]) => workspaceId],
    starts: ["text", ([, spacing]) => `{${spacing.starts.join()}}`],
    wake: ["float8", ([, spacing]) => Math.max(spacing.firstFree(now) - headStartMs, now)],
  });
  await tx.query(sql.unsafe`
    with changed as (
      update tenure.limits l
      set starts = saved.starts::float8[], wake_at = case when l.wake_at is not null then tenure.instant(saved.wake) end
      from ${saved} where l.workspace_id = saved.workspace_id and l.kind = ${kind.name}
      returning l.wake_at)
    ${notifyOfLines([kind])}`);
  return times;
}

/** Undefined if no rate limit applies to the row. */
export function spacingOf(kind: Kind, { workspaceId, starts }: LimitRow, now: number): Spacing | undefined {
  const limit = workspaceId === allWorkspaces ? kind.rateLimit : kind.workspaceRateLimit;
  return limit && new Spacing(limit, starts, now);
}

/** Runs of these schedules are no longer in flight, so their workspaces' lines may be able to move. */
export async function wakeLines(
  tx: Transaction,
  kinds: Kinds,
  schedules: readonly { workspaceId: string; kind: string }[],
): Promise<void> {
  const limited = schedules.filter(({ kind }) => hasWorkspaceLimits(kindOrDefault(kinds, kind)));
  if (limited.length === 0) return;
  const woken = unnest("woken", limited, {
    workspace_id: ["text", ({ workspaceId }) => workspaceId],
    kind: ["text", ({ kind }) => kind],
  });
  // Also a row that has no line yet: a claim that counts these runs as still in flight must not pass this by.
  await tx.query(sql.unsafe`
    with changed as (
      update tenure.limits l set wake_at = case when l.wake_at is not null then least(l.wake_at, tenure.now()) end
      from (select distinct workspace_id collate "C", kind collate "C" from ${woken} order by 2, 1) woken
      where l.workspace_id = woken.workspace_id and l.kind = woken.kind
      returning l.wake_at)
    ${notifyOfLines(limited.map(({ kind }) => kindOrDefault(kinds, kind)))}`);
}

/** Tells the schedulers. The worker that starts or ends a direct kind's run looks at the line itself. */
function notifyOfLines(kinds: readonly Kind[]): FragmentSqlToken {
  const streams = kinds.some(({ delivery }) => delivery === "stream");
  return sql.fragment`select pg_notify(${dueChannel}, '') from changed where wake_at is not null and ${streams} limit 1`;
}
