// Claims for a kind that has limits. A schedule that comes due joins its workspace's *line*, and is claimed from there as the
// limits allow. A line that cannot move is not looked at until its row of `tenure.limits` says so.

import { sql } from "slonik";
import type { Transaction } from "../../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../../libs/shared/database/statements.ts";
import { hasLimits, hasWorkspaceLimits, type Kind } from "../../kinds/kind.ts";
import { type Claimed, claim, countByWorkspace, nothingClaimed, type Scan, type Share } from "../claim.ts";
import { isFlowing } from "../holds.ts";
import { lockedMs } from "../plan.ts";
import { readClock, type RunStore } from "../store.ts";
import { setAsideUnavailable } from "../unavailable.ts";
import { allWorkspaces, headStartMs, type LimitRow, lockLimits, spacingOf } from "./starts.ts";

const batch = 1000;
/**
 * How long a line sleeps behind its runs in flight, unless their start or end wakes it. A process whose config lacks the limit,
 * as during a deploy, wakes no line. There are no more such lines than runs in flight, so looking again costs little.
 */
const recountMs = 3000;

/** Puts in line what has come due since `dueSince`, and returns the workspaces whose line may have been able to move since a time. */
export async function scanLines(store: RunStore, kind: string, since: number, dueSince = 0): Promise<Scan> {
  for (let more = true; more; )
    more = (await store.db.transaction((tx) => joinLines(store, tx, kind, dueSince))) === batch;
  const { rows } = await store.db.transaction((tx) =>
    tx.query(typed<Scan>`
      select tenure.ms(tenure.now()) as now, ${dueSince}::float8 as "firstTime", to_json(array(
        select workspace_id from tenure.limits
        where kind = ${kind} and wake_at between tenure.instant(${since}) and tenure.now() and ${isFlowing(kind)}
        order by wake_at)) as ids`),
  );
  return rows[0] as Scan;
}

async function joinLines(store: RunStore, tx: Transaction, kind: string, dueSince: number): Promise<number> {
  const due = await tx.any(typed<{ ctid: string; workspaceId: string }>`
    select ctid, workspace_id as "workspaceId" from tenure.schedules
    where kind = ${kind} and wait_reason is null and claim_at between tenure.instant(${dueSince}) and tenure.now() and ${isFlowing(kind)}
    order by claim_at limit ${batch} for no key update skip locked`);
  const joining = (await setAsideUnavailable(store, tx, due)).map(({ ctid }) => ctid);
  if (joining.length === 0) return due.length;
  await tx.query(sql.unsafe`
    with joined as (
      update tenure.schedules set wait_reason = 'limits', claim_at = tenure.now()
      where ctid = any (${sql.array(joining, "tid")}) returning workspace_id)
    insert into tenure.limits as l (workspace_id, kind, wake_at)
    select distinct workspace_id, ${kind}, tenure.now() from joined order by workspace_id
    on conflict (workspace_id, kind) do update set wake_at = least(l.wake_at, excluded.wake_at)`);
  return due.length;
}

/** Claims from the lines that `share` picks, which is told how many runs the kind's rate limit has room for. */
export async function claimFromLines(
  store: RunStore,
  tx: Transaction,
  kind: Kind,
  share: (most: number) => readonly Share[],
): Promise<Claimed> {
  const rate = await roomUnderRate(tx, kind);
  if (rate.room <= 0) return { ...nothingClaimed, rateWaitMs: rate.forMs };
  const shares = new Map(share(rate.room).map(({ workspaceId, most }) => [workspaceId, most]));
  const rows = await lockLines(tx, kind.name, [...shares.keys()]);
  const inFlight = hasWorkspaceLimits(kind) ? await countInFlight(tx, kind.name) : undefined;
  const now = await readClock(tx);
  const lines = rows.map(
    (row) => new Line(kind, row, inFlight?.get(row.workspaceId), shares.get(row.workspaceId) ?? 0, now),
  );
  const claimed = await claim(store, tx, kind.name, lines, { watchAll: kind.workspaceConcurrency !== undefined });
  const [taken, offered] = [countByWorkspace(claimed.schedules), countByWorkspace(claimed.offers)];
  for (const line of lines) line.note(taken(line.workspaceId), offered(line.workspaceId));
  const moving = await saveWakeTimes(tx, kind.name, lines);
  return { ...claimed, exhausted: [...shares.keys()].filter((id) => !moving.has(id)) };
}

interface InFlight {
  /** Offered, leased, or ended and not yet settled. */
  all: number;
  offered: number;
}

/** One kind's runs in flight, by workspace. There are few of those, so it reads them all. */
async function countInFlight(tx: Transaction, kind: string): Promise<Map<string, InFlight>> {
  const rows = await tx.any(typed<InFlight & { workspaceId: string }>`
    select workspace_id as "workspaceId", count(*)::int as all, count(*) filter (where phase = 'offered')::int as offered
    from tenure.open_runs where offered_at is not null and kind = ${kind} group by workspace_id`);
  return new Map(rows.map((row) => [row.workspaceId, row]));
}

/** A run that is on offer has a start set aside for it. The lock lets only one process at a time claim the kind. */
async function roomUnderRate(tx: Transaction, kind: Kind): Promise<{ room: number; forMs: number }> {
  if (kind.rateLimit === undefined) return { room: Infinity, forMs: 0 };
  const [row] = await lockLimits(tx, kind.name, [allWorkspaces]);
  const [inFlight, now] = [await countInFlight(tx, kind.name), await readClock(tx)];
  const offered = inFlight.values().reduce((sum, each) => sum + each.offered, 0);
  const spacing = spacingOf(kind, row as LimitRow, now);
  return {
    room: (spacing?.room(now) ?? 0) - offered,
    forMs: Math.max((spacing?.firstFree(now) ?? now) - headStartMs - now, 0),
  };
}

/** How far one workspace's line may move in a claim, and when to look at it again. */
class Line implements Share {
  readonly workspaceId: string;
  readonly most: number;
  /** Null to leave it awake. */
  wakeTime: number | null = null;
  readonly #room: number;
  readonly #whenFull: (offers: number) => number;
  readonly #now: number;

  constructor(kind: Kind, row: LimitRow, inFlight: InFlight | undefined, each: number, now: number) {
    const { all, offered } = inFlight ?? { all: 0, offered: 0 };
    const spacing = spacingOf(kind, row, now);
    const freeSlots = (kind.workspaceConcurrency ?? Infinity) - all;
    this.workspaceId = row.workspaceId;
    this.#room = Math.min(freeSlots, (spacing?.room(now) ?? Infinity) - offered);
    this.most = Math.max(Math.min(this.#room, each), 0);
    this.#whenFull = (offers) =>
      spacing && offers < freeSlots && offered + offers === 0 ? spacing.firstFree(now) - headStartMs : now + recountMs;
    this.#now = now;
  }

  /** A schedule may offer nothing, as when its run waits for a retry, and then it has used up no room. */
  note(taken: number, offers: number): void {
    if (offers >= this.#room) this.wakeTime = this.#whenFull(offers);
    else if (taken < this.most) this.wakeTime = this.#now + lockedMs;
  }
}

function lockLines(tx: Transaction, kind: string, workspaceIds: readonly string[]): Promise<readonly LimitRow[]> {
  return tx.any(typed<LimitRow>`
    select workspace_id as "workspaceId", to_json(starts) as starts from tenure.limits
    where workspace_id = any (${sql.array(workspaceIds, "text")}) and kind = ${kind} and ${isFlowing(kind)}
    for no key update skip locked`);
}

/** Returns the workspaces whose line can go on moving. */
async function saveWakeTimes(tx: Transaction, kind: string, lines: readonly Line[]): Promise<Set<string>> {
  const table = unnest("line", lines, {
    workspace_id: ["text", ({ workspaceId }) => workspaceId],
    wake: ["float8", ({ wakeTime }) => wakeTime],
  });
  const saved = await tx.any(typed<{ workspaceId: string; isMoving: boolean }>`
    update tenure.limits l
    set wake_at = (
      select coalesce(tenure.instant(line.wake), least(l.wake_at, tenure.now())) from tenure.schedules s
      where s.workspace_id = l.workspace_id and s.kind = l.kind and s.wait_reason = 'limits' limit 1)
    from ${table} where l.workspace_id = line.workspace_id and l.kind = ${kind}
    returning l.workspace_id as "workspaceId", l.wake_at is not null and line.wake is null as "isMoving"`);
  return new Set(saved.filter(({ isMoving }) => isMoving).map(({ workspaceId }) => workspaceId));
}

/**
 * Follows changes of the config: a line that sleeps for longer than its limit now asks is woken. It also deletes the rows that
 * say nothing.
 */
export async function tidyLimits(store: RunStore): Promise<void> {
  const kinds = unnest("k", [...store.kinds.values()], {
    kind: ["text", ({ name }) => name],
    memory: ["float8", (kind) => 1000 * Math.max(kind.rateLimit?.seconds ?? 0, kind.workspaceRateLimit?.seconds ?? 0)],
    sleep: [
      "float8",
      (kind) => {
        const limit = kind.workspaceRateLimit;
        return hasLimits(kind) ? recountMs + (limit ? (1000 * limit.seconds) / limit.runs : 0) : 0;
      },
    ],
  });
  const lockedRows = sql.fragment`
    select l.ctid from rows, lateral (select ctid from tenure.limits where ctid = rows.ctid for update skip locked) l`;
  const itsLine = sql.fragment`
    tenure.schedules s where s.workspace_id = rows.workspace_id and s.kind = rows.kind and s.wait_reason = 'limits'`;
  await store.db.transaction((tx) =>
    tx.query(sql.unsafe`
      with rows as materialized (
        select l.ctid, l.workspace_id, l.kind, l.wake_at, l.starts, k.memory, k.sleep
        from tenure.limits l, lateral (select * from ${kinds} where k.kind = l.kind) k order by l.workspace_id, l.kind),
      deleted as (
        delete from tenure.limits where ctid = any (array(
          ${lockedRows}
          where rows.wake_at is null and tenure.ms(tenure.now()) - rows.memory > all (rows.starts)
            and (rows.workspace_id, rows.kind) not in (select workspace_id, kind from tenure.open_runs where offered_at is not null)
            and not exists (select from ${itsLine})
          limit ${10 * batch})))
      update tenure.limits set wake_at = tenure.now()
      where ctid = any (array(${lockedRows} where tenure.ms(rows.wake_at) > tenure.ms(tenure.now()) + rows.sleep))`),
  );
}
