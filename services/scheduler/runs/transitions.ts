// Every way in which a row of `tenure.open_runs` comes, changes and goes. The other files of this folder build their
// statements with the three functions below, so none can leave out the phase or the guard. No other folder writes it.

import { type FragmentSqlToken, sql } from "slonik";

/**
 * - `waiting`: for its schedule to be claimed, or for the time of a retry.
 * - `offered`: it may be leased. A direct kind's run is leased by the transaction that offers it.
 * - `leased`: one attempt has it.
 * - `ended`: the attempt is over, and its schedule has yet to hear of that.
 */
export type Phase = "waiting" | "offered" | "leased" | "ended";

interface Transition {
  /** Empty for a run that has no row yet. */
  from: readonly Phase[];
  /** `same` keeps the phase, and `gone` deletes the row. */
  to: Phase | "same" | "gone";
  /** What must also hold, of the row `r` and of the row `asked` that names it. */
  guard?: FragmentSqlToken;
}

const anyPhase = ["waiting", "offered", "leased", "ended"] as const;
const now = sql.fragment`(select tenure.now())`;
const holdsLease = sql.fragment`r.lease = asked.lease`;
const isStale = sql.fragment`coalesce(r.attempts = 0 and r.stale_at < ${now}, false)`;

const transitions = {
  /** Somebody asked for a run, or an edit left one owed. */
  enqueue: { from: [], to: "waiting" },
  /** An occurrence came due. It can come round again, as when the clock is set back, and must not run twice. */
  dispatch: {
    from: [],
    to: "offered",
    guard: sql.fragment`
      (select true from tenure.open_runs o where o.id = r.id) is null
      and (select true from tenure.runs f where f.workspace_id = r.workspace_id and f.id = r.id) is null`,
  },
  offer: { from: ["waiting"], to: "offered" },
  /** Its envelope was lost. */
  reoffer: { from: ["offered"], to: "offered" },
  /** Its kind is direct, and no worker has leased it. */
  withdraw: { from: ["offered"], to: "ended" },
  /** Its schedule has come due again, and must hear of its end. */
  watch: { from: anyPhase, to: "same" },
  /** A start whose answer was lost can be sent again with the same lease. */
  start: {
    from: ["offered", "leased"],
    to: "leased",
    guard: sql.fragment`case r.phase when 'leased' then ${holdsLease} else not ${isStale} end`,
  },
  /** It is too late for it, its workspace is unavailable, or its kind is held. */
  turnAway: { from: ["offered"], to: "ended", guard: sql.fragment`not asked.available or ${isStale}` },
  extend: { from: ["leased"], to: "leased", guard: holdsLease },
  /** `tenure.complete_run`, `close_run` and `complete_runs` make this same step, in a handler's own transaction. */
  finish: { from: ["leased"], to: "ended", guard: holdsLease },
  expire: { from: ["leased"], to: "ended", guard: sql.fragment`r.lease_ends_at < ${now}` },
  requeue: { from: ["ended"], to: "waiting" },
  archive: { from: ["ended"], to: "gone" },
  /** `finish` and `archive` in one step, for a success whose schedule is locked and has no streak to end. */
  archiveSuccess: {
    from: ["leased", "ended"],
    to: "gone",
    guard: sql.fragment`${holdsLease} and (r.ending = 'succeeded' or r.phase = 'leased')`,
  },
  /** The same, for a success that its schedule need not hear of. */
  archiveUnwatched: {
    from: ["leased", "ended"],
    to: "gone",
    guard: sql.fragment`
      ${holdsLease} and not r.watched and (r.ending = 'succeeded' or r.phase = 'leased' and asked.succeeded)`,
  },
  /** An operator does not want it to start, or to go on from its last step. It is archived in the same transaction. */
  cancel: { from: ["waiting", "offered", "leased"], to: "ended" },
  /** Its faults were part of an outage of its kind. */
  forgive: { from: anyPhase, to: "same" },
  /** Its kind gets another name. */
  rename: { from: ["waiting", "offered"], to: "same" },
  /** Its workspace is being moved. An envelope that is still in the stream then starts nothing. */
  fence: { from: ["offered"], to: "waiting" },
  /** Its schedule is being deleted, or is gone. */
  discard: { from: anyPhase, to: "gone" },
} as const satisfies Record<string, Transition>;

type Transitions = typeof transitions;
type Making<Shape> = { [Name in keyof Transitions]: Transitions[Name] extends Shape ? Name : never }[keyof Transitions];
type Inserts = Making<{ from: readonly [] }>;
type Deletes = Making<{ to: "gone" }>;
type Updates = Exclude<keyof Transitions, Inserts | Deletes>;

/** The runs that a statement is about. Those that fail the guard are left out, and so are those that are locked. */
export interface Choice {
  /** A table named `asked` with the column `id`. Without one, `where` does the finding. */
  asked?: FragmentSqlToken;
  /** Of `r`, and of `asked`. */
  where?: FragmentSqlToken;
  /** ORDER BY and LIMIT. */
  limit?: FragmentSqlToken;
  /** A subquery about the run, which is named `run` in it. Its columns join `asked`; a run with no row is left out. */
  beside?: FragmentSqlToken;
  /** Waits for a row that is locked. Only a caller's own transaction may. */
  waits?: boolean;
}

const nothing = sql.fragment``;

/** `rows` selects the new rows under their columns' own names. RETURNING can follow, of `r`. */
export function insertRuns(name: Inserts, columns: readonly string[], rows: FragmentSqlToken): FragmentSqlToken {
  const { to, guard = sql.fragment`true` }: Transition = transitions[name];
  const names = sql.list(columns.map((column) => sql.identifier([column])));
  return sql.fragment`
    insert into tenure.open_runs as r (${names}, phase, offered_at)
    select ${names}, ${sql.literalValue(to)}, ${to === "offered" ? now : sql.fragment`null::timestamptz`}
    from (${rows}) r where ${guard}`;
}

/** `set` is what changes beside the phase and its time. RETURNING can follow, of `r` and `asked`. */
export function updateRuns(name: Updates, choice: Choice, set?: FragmentSqlToken): FragmentSqlToken {
  const { to }: Transition = transitions[name];
  const changes = [to !== "same" && onEntering[to as Phase], set].filter((change) => !!change);
  return sql.fragment`
    with asked as materialized (${chosen(name, choice, sql.fragment`no key update`)})
    update tenure.open_runs r set ${sql.list(changes)} from asked where r.ctid = asked.ctid`;
}

/** RETURNING can follow, of `r` and `asked`. */
export function deleteRuns(name: Deletes, choice: Choice): FragmentSqlToken {
  // A row that changed while it was waited for is no longer where the statement first saw it.
  if (choice.waits) return sql.fragment`delete from tenure.open_runs r where ${conditionOf(name, choice)}`;
  return sql.fragment`
    with asked as materialized (${chosen(name, choice, sql.fragment`update`)})
    delete from tenure.open_runs r using asked where r.ctid = asked.ctid`;
}

const onEntering: Record<Phase, FragmentSqlToken> = {
  waiting: sql.fragment`phase = 'waiting', offered_at = null, lease = null, ending = null, finished_at = null`,
  offered: sql.fragment`phase = 'offered', offered_at = ${now}`,
  leased: sql.fragment`phase = 'leased'`,
  ended: sql.fragment`phase = 'ended', finished_at = ${now}`,
};

/** Locks the chosen rows. Each is looked up by itself, which keeps the plan on the index whatever the statistics say. */
function chosen(name: keyof Transitions, choice: Choice, lock: FragmentSqlToken): FragmentSqlToken {
  const { asked, beside, limit = nothing } = choice;
  const run = sql.fragment`
    select r.ctid, r.schedule_key from tenure.open_runs r
    where ${conditionOf(name, choice)} ${limit} for ${lock} skip locked`;
  if (asked === undefined) return run;
  return beside === undefined
    ? sql.fragment`select run.ctid, asked.* from ${asked}, lateral (${run}) run`
    : sql.fragment`select run.ctid, asked.*, beside.* from ${asked}, lateral (${run}) run, lateral (${beside}) beside`;
}

function conditionOf(name: keyof Transitions, { asked, where }: Choice): FragmentSqlToken {
  const { from, guard }: Transition = transitions[name];
  const phases = sql.fragment`r.phase in (${sql.list(from.map((phase) => sql.literalValue(phase)))})`;
  const conditions = [asked && sql.fragment`r.id = asked.id`, phases, guard, where].filter((each) => !!each);
  return sql.fragment`(${sql.join(conditions, sql.fragment`) and (`)})`;
}
