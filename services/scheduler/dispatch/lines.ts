// Dispatching for a kind that has limits. A schedule that comes due leaves the due range for its workspace's *line*, and is
// claimed from there as the limits allow. A line that cannot move is not looked at until its row of `tenure.limits` says so.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import { hasLimits, hasWorkspaceLimits, type Kind } from "../kinds/kind.ts";
import { isFlowing } from "../runs/holds.ts";
import { countInFlight, type InFlight } from "../runs/in-flight.ts";
import { allWorkspaces, headStartMs, type LimitRow, lockLimits, paceOf, readClock } from "../runs/limits.ts";
import { lockedMs, lookAgainMs } from "../runs/plan-turn.ts";
import { reportPositions, type RunStore } from "../runs/store.ts";
import { type DueSchedule, selectHeld, takeTurns } from "../runs/take-turns.ts";
import { selectPosition } from "../schedules/rows.ts";
import { type Claimed, countByWorkspace } from "./claim-due.ts";
import type { Scan } from "./due.ts";
import { parkUnavailable } from "./parking.ts";
import type { Share } from "./ring.ts";

const batch = 1000;
/** A line is woken a moment before that is committed. */
const overlapMs = 250;

/** Puts in line what has come due since `floor`, and returns the workspaces whose line may have been able to move since a time. */
export async function scanLines(store: RunStore, kind: string, since: number, floor = 0): Promise<Scan> {
  for (let more = true; more; )
    more = (await store.db.transaction((tx) => joinLines(store, tx, kind, floor))) === batch;
  const { rows } = await store.db.transaction((tx) =>
    tx.query(typed<Scan>`
      select tenure.ms(tenure.now()) as now, ${floor}::float8 as "firstTime", to_json(array(
        select workspace_id from tenure.limits
        where kind = ${kind} and wake_at between tenure.instant(${since - overlapMs}) and tenure.now() and ${isFlowing(kind)}
        order by wake_at)) as ids`),
  );
  return rows[0] as Scan;
}

async function joinLines(store: RunStore, tx: Transaction, kind: string, floor: number): Promise<number> {
  const due = await tx.any(typed<{ ctid: string; workspaceId: string }>`
    select ctid, workspace_id as "workspaceId" from tenure.schedules
    where kind = ${kind} and not parked and claim_at between tenure.instant(${floor}) and tenure.now() and ${isFlowing(kind)}
    order by claim_at limit ${batch} for no key update skip locked`);
  const joining = (await parkUnavailable(store, tx, due)).map(({ ctid }) => ctid);
  if (joining.length === 0) return due.length;
  await tx.query(sql.unsafe`
    with joined as (
      update tenure.schedules set claim_at = null, in_line_since = coalesce(in_line_since, tenure.now())
      where ctid = any (${sql.array(joining, "tid")}) returning workspace_id)
    insert into tenure.limits as l (workspace_id, kind, wake_at)
    select distinct workspace_id, ${kind}, tenure.now() from joined order by workspace_id
    on conflict (workspace_id, kind) do update set wake_at = least(l.wake_at, excluded.wake_at)`);
  return due.length;
}

/** Claims from the lines that `share` picks, which is told how many runs the kind's rate limit has room for. */
export async function claimFromLines(store: RunStore, kind: Kind, share: (most: number) => Share): Promise<Claimed> {
  const { changes, ...claimed } = await store.db.transaction(async (tx) => {
    const held = await roomUnderRate(tx, kind);
    if (held.room <= 0) return { offers: [], count: 0, spent: [], heldForMs: held.forMs, changes: [] };
    const { workspaceIds, each } = share(held.room);
    const rows = await lockLines(tx, kind.name, workspaceIds);
    const inFlight = hasWorkspaceLimits(kind) ? await countInFlight(tx, kind.name) : undefined;
    const now = await readClock(tx);
    const lines = rows.map((row) => new Line(kind, row, inFlight?.get(row.workspaceId), each, now));
    const due = await lockHeads(tx, kind.name, lines);
    const watchAll = kind.workspaceConcurrency !== undefined;
    const { offers, changes } = await takeTurns(store, tx, await parkUnavailable(store, tx, due), { watchAll });
    const [turns, offered] = [countByWorkspace(due), countByWorkspace(offers)];
    for (const line of lines) line.note(turns(line.workspaceId), offered(line.workspaceId));
    const moving = await saveWakeTimes(tx, kind.name, lines);
    return { offers, count: due.length, spent: workspaceIds.filter((id) => !moving.has(id)), changes };
  });
  reportPositions(store, changes);
  return claimed;
}

/** A run that is on offer has a start set aside for it. The lock makes the claims of all schedulers take turns. */
async function roomUnderRate(tx: Transaction, kind: Kind): Promise<{ room: number; forMs: number }> {
  if (kind.rateLimit === undefined) return { room: Infinity, forMs: 0 };
  const [row] = await lockLimits(tx, kind.name, [allWorkspaces]);
  const [inFlight, now] = [await countInFlight(tx, kind.name), await readClock(tx)];
  const offered = inFlight.values().reduce((sum, each) => sum + each.offered, 0);
  const pace = paceOf(kind, row as LimitRow, now);
  return {
    room: (pace?.room(now) ?? 0) - offered,
    forMs: Math.max((pace?.firstFree(now) ?? now) - headStartMs - now, 0),
  };
}

/** How far one workspace's line may move in a claim, and when to look at it again. */
class Line {
  readonly workspaceId: string;
  readonly allowed: number;
  /** Null to leave it awake. */
  wakeTime: number | null = null;
  readonly #room: number;
  readonly #whenFull: (offers: number) => number;
  readonly #now: number;

  constructor(kind: Kind, row: LimitRow, inFlight: InFlight | undefined, each: number, now: number) {
    const { all, offered } = inFlight ?? { all: 0, offered: 0 };
    const pace = paceOf(kind, row, now);
    const freeSlots = (kind.workspaceConcurrency ?? Infinity) - all;
    this.workspaceId = row.workspaceId;
    this.#room = Math.min(freeSlots, (pace?.room(now) ?? Infinity) - offered);
    this.allowed = Math.max(Math.min(this.#room, each), 0);
    this.#whenFull = (offers) =>
      pace && offers < freeSlots && offered + offers === 0 ? pace.firstFree(now) - headStartMs : now + lookAgainMs;
    this.#now = now;
  }

  /** A turn may offer nothing, as when its run waits for a retry, and then it has used up no room. */
  note(turns: number, offers: number): void {
    if (offers >= this.#room) this.wakeTime = this.#whenFull(offers);
    else if (turns < this.allowed) this.wakeTime = this.#now + lockedMs;
  }
}

function lockLines(tx: Transaction, kind: string, workspaceIds: readonly string[]): Promise<readonly LimitRow[]> {
  return tx.any(typed<LimitRow>`
    select workspace_id as "workspaceId", to_json(starts) as starts from tenure.limits
    where workspace_id = any (${sql.array(workspaceIds, "text")}) and kind = ${kind} and ${isFlowing(kind)}
    for no key update skip locked`);
}

function lockHeads(tx: Transaction, kind: string, lines: readonly Line[]): Promise<readonly DueSchedule[]> {
  const table = unnest("line", lines, {
    workspace_id: ["text", ({ workspaceId }) => workspaceId],
    allowed: ["int4", ({ allowed }) => allowed],
  });
  return tx.any(typed<DueSchedule>`
    select head.*, (select tenure.ms(tenure.now())) as now
    from ${table}, lateral (
      select s.ctid, ${selectPosition}, ${selectHeld}
      from tenure.schedules s
      where s.workspace_id = line.workspace_id and s.kind = ${kind} and s.in_line_since is not null
      order by s.in_line_since limit line.allowed
      for no key update skip locked) head`);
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
      where s.workspace_id = l.workspace_id and s.kind = l.kind and s.in_line_since is not null limit 1)
    from ${table} where l.workspace_id = line.workspace_id and l.kind = ${kind}
    returning l.workspace_id as "workspaceId", l.wake_at is not null and line.wake is null as "isMoving"`);
  return new Set(saved.filter(({ isMoving }) => isMoving).map(({ workspaceId }) => workspaceId));
}

/**
 * Follows changes of the config: the lines of a kind that has no limits now go back to the due range, and a line that sleeps
 * for longer than its limit now asks is woken. It also deletes the rows that say nothing. True if it made anything due.
 */
export async function tidyLimits(store: RunStore): Promise<boolean> {
  const kinds = unnest("k", [...store.kinds.values()], {
    kind: ["text", ({ name }) => name],
    limited: ["bool", hasLimits],
    memory: ["float8", (kind) => 1000 * Math.max(kind.rateLimit?.seconds ?? 0, kind.workspaceRateLimit?.seconds ?? 0)],
    sleep: [
      "float8",
      ({ workspaceRateLimit: limit }) => lookAgainMs + (limit ? (1000 * limit.seconds) / limit.runs : 0),
    ],
  });
  const lockedRows = sql.fragment`
    select l.ctid from rows, lateral (select ctid from tenure.limits where ctid = rows.ctid for update skip locked) l`;
  const itsLine = sql.fragment`
    tenure.schedules s where s.workspace_id = rows.workspace_id and s.kind = rows.kind and s.in_line_since is not null`;
  const { rows } = await store.db.transaction((tx) =>
    tx.query(sql.unsafe`
      with rows as materialized (
        select l.ctid, l.workspace_id, l.kind, l.wake_at, l.starts, k.limited, k.memory, k.sleep
        from tenure.limits l, lateral (select * from ${kinds} where k.kind = l.kind) k order by l.workspace_id, l.kind),
      deleted as (
        delete from tenure.limits where ctid = any (array(
          ${lockedRows}
          where (rows.wake_at is null or not rows.limited) and tenure.ms(tenure.now()) - rows.memory > all (rows.starts)
            and (rows.workspace_id, rows.kind) not in (select workspace_id, kind from tenure.open_runs where offered_at is not null)
            and not exists (select from ${itsLine})
          limit ${10 * batch}))),
      woken as (
        update tenure.limits set wake_at = tenure.now()
        where ctid = any (array(${lockedRows} where rows.limited and tenure.ms(rows.wake_at) > tenure.ms(tenure.now()) + rows.sleep))
        returning 1),
      released as (
        update tenure.schedules set claim_at = tenure.now()
        where ctid = any (array(
          select s.ctid from rows, lateral (select ctid from ${itsLine} and s.claim_at is null for no key update skip locked) s
          where not rows.limited limit ${10 * batch}))
        returning 1)
      select from woken union all select from released limit 1`),
  );
  return rows.length > 0;
}
