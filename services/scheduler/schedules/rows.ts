// The table `tenure.schedules`. Each field's column is named here once, and every statement is built from these lists,
// so a field that is added to one of the types and not to its list is a type error.

import { randomInt } from "node:crypto";
import { type FragmentSqlToken, type IdentifierSqlToken, sql } from "slonik";
import type { Caller } from "../../../libs/shared/auth/caller.ts";
import { arrayOf, type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { currentCorrelation } from "../../../libs/shared/telemetry/tracing.ts";
import { type Author, authorBy, firstTiming, insertChanges } from "./changes.ts";
import type { Condition, NewPosition, Position } from "./position.ts";
import type { Followable, Identity, PauseReason, Policies, Settings } from "./schedule.ts";
import { insertSkipped } from "./entries.ts";
import type { Timing } from "./timing.ts";

/** An `instant` is a timestamptz, carried as epoch milliseconds. `_text` is `text[]`. */
type ColumnType = "text" | "_text" | "int4" | "int8" | "bool" | "uuid" | "jsonb" | "instant";
type Columns<Fields> = { readonly [Field in keyof Fields]-?: readonly [column: string, type: ColumnType] };
type AnyColumns = Readonly<Record<string, readonly [column: string, type: ColumnType]>>;

const identityColumns: Columns<Identity> = {
  workspaceId: ["workspace_id", "text"],
  id: ["id", "text"],
  kind: ["kind", "text"],
};

const policyColumns: Columns<Policies> = {
  missedRuns: ["missed_runs", "text"],
  overlap: ["overlap", "text"],
  jitterSeconds: ["jitter_seconds", "int4"],
};

const settingColumns: Columns<Settings> = {
  ...policyColumns,
  displayName: ["display_name", "text"],
  recordId: ["record_id", "text"],
  owner: ["owner", "text"],
  ownerType: ["owner_type", "text"],
  payload: ["payload", "jsonb"],
};

const timingColumns: Columns<Timing> = {
  rrule: ["rrule", "text"],
  start: ["start", "text"],
  timeZone: ["time_zone", "text"],
  countEndTime: ["count_ends_at", "instant"],
  onceTime: ["once_at", "instant"],
  carryover: ["carryover", "jsonb"],
  calendarDays: ["calendar_days", "text"],
};

const conditionColumns: Columns<Condition> = {
  state: ["state", "text"],
  pauseReason: ["pause_reason", "text"],
  pauseLocked: ["pause_locked", "bool"],
  failureStreak: ["failure_streak", "int4"],
  version: ["version", "int4"],
  superseded: ["superseded", "bool"],
  nextTime: ["next_at", "instant"],
  nextLocalTime: ["next_local_time", "text"],
  dueTime: ["due_at", "instant"],
};

/** What later edits and backfills must know of earlier ones. */
interface Milestones {
  /** When it was saved, or last resumed. Null for a row from before that was kept. */
  activeTime: number | null;
  timingChangeTime: number | null;
  /** Occurrences up to here may have run although they have no row: it was pruned, or another scheduler ran them. */
  prunedThroughTime: number | null;
}

const milestoneColumns: Columns<Milestones> = {
  activeTime: ["active_since", "instant"],
  timingChangeTime: ["timing_changed_at", "instant"],
  prunedThroughTime: ["pruned_through", "instant"],
};

/** What the config decides of a schedule. */
interface Ties {
  /** The fields that nobody has set. */
  follows?: readonly Followable[] | null;
  /** For a kind's default schedule: the declaration, and the workspace's zone, that it was last brought in line with. */
  declared?: { digest: string; zone: string; editable: boolean; lostKind?: boolean } | null;
  /** Since when that declaration has not covered it. */
  withdrawnTime?: number | null;
}

const tieColumns: Columns<Ties> = {
  follows: ["follows", "_text"],
  declared: ["declared", "jsonb"],
  withdrawnTime: ["withdrawn_at", "instant"],
};

/** What is noted of a schedule's past. */
interface Past {
  createTime: number;
  updateTime: number;
  lastPauseReason: PauseReason | null;
  lastPauseRunId: string | null;
  lastPauseTime: number | null;
}

const pastColumns: Columns<Past> = {
  createTime: ["created_at", "instant"],
  updateTime: ["updated_at", "instant"],
  lastPauseReason: ["last_pause_reason", "text"],
  lastPauseRunId: ["last_pause_run_id", "uuid"],
  lastPauseTime: ["last_paused_at", "instant"],
};

/** Why the schedule is not claimed when it is due, if it is not. Only the engine writes this. */
export interface Waiting {
  waitReason?: "suspension" | "workspace" | "move" | "limits" | null;
  /** When it is next to be claimed, or since when it has waited for its kind's limits. */
  claimTime?: number | null;
}

const waitingColumns: Columns<Waiting> = { waitReason: ["wait_reason", "text"], claimTime: ["claim_at", "instant"] };

/** A whole row. */
export interface StoredSchedule extends Position, Settings, Milestones, Ties, Past, Waiting {}

/** A row that is not saved yet, and so has no key. */
export type Draft = Omit<StoredSchedule, "key" | keyof Waiting>;

const keyColumn: Columns<Pick<Position, "key">> = { key: ["key", "int8"] };

const draftColumns: Columns<Draft> = {
  ...identityColumns,
  ...settingColumns,
  ...timingColumns,
  ...conditionColumns,
  ...milestoneColumns,
  ...tieColumns,
  ...pastColumns,
};

const editedColumns = { ...settingColumns, ...timingColumns, ...milestoneColumns, ...tieColumns };

const positionColumns: Columns<Position> = {
  ...keyColumn,
  ...identityColumns,
  ...policyColumns,
  ...timingColumns,
  ...conditionColumns,
};

/** The columns of `tenure.schedules s` that make a `Position`. */
export const selectPosition = selecting(positionColumns);

/** Those that make a `StoredSchedule`. */
export const selectStored = selecting({ ...keyColumn, ...draftColumns, ...waitingColumns });

export function settingsOf(schedule: Settings): Settings {
  return pick(schedule, settingColumns);
}

/** The version of the zone rules that this process computes with. */
export const zoneData = process.versions.tz ?? "";

/**
 * What a stored next occurrence was computed with: that version, and after it the revision of Tenure's own reading of
 * rules. A scheduler computes again those that have a lesser one. Revision 2 runs a day that is taken from the start on
 * the last day of a shorter month.
 */
export const computedWith = `${zoneData}/2`;

/**
 * For an update of `tenure.schedules s` that may end its wait for a suspension. It notes the stretch of time whose occurrences
 * waited, so that their runs can be told. The latest hundred are kept.
 */
export const notingSuspension = sql.fragment`
  suspended_spans = case when s.wait_reason = 'suspension' then (tstzrange(
    least(s.next_at, tenure.now(), (select min(r.occurrence_at) from tenure.open_runs r
                                    where tenure.is_run_of(r.id, s.key) and r.attempts = 0)),
    tenure.now(), '[]') || s.suspended_spans)[1:100] else s.suspended_spans end`;

export const dueChannel = "tenure_due";

/**
 * Over rows with `claim_at`: wakes the dispatchers at commit if one is due before they would next poll. NOTIFY makes
 * commits take turns, so it is kept for when it matters.
 */
const notifyIfDueSoon = sql.fragment`
  case when min(claim_at) < tenure.now() + interval '5 seconds' then pg_notify(${dueChannel}::text, '')::text end`;

/**
 * A run's id is made of its schedule's key, and other systems keep it as an idempotency key. A restore of the database would
 * take a sequence back, and give a key out twice. So each process counts on from a random point among 2^51.
 */
let nextKey = 1 + randomInt(2 ** 47) * 16;

/**
 * Inserts all of the drafts, or none and returns the index of the first whose id is taken. Either way the caller's
 * transaction stays usable. Rows go in order of id, so that two batches with the same ids cannot deadlock.
 */
export async function insertSchedules(
  tx: Queryable,
  drafts: readonly Draft[],
  caller: Caller | undefined,
): Promise<number | undefined> {
  const inserted = await insertFree(tx, drafts, caller?.type === "user");
  if (inserted.length === drafts.length) {
    await logCreated(tx, inserted, authorBy(caller));
    return undefined;
  }
  const keys = inserted.map(({ key }) => key);
  await queryJson(tx, sql.fragment`delete from tenure.schedules where key = any (${arrayOf(keys, "int8")})`);
  const names = new Set(inserted.map(({ workspaceId, id }) => `${workspaceId}\0${id}`));
  return drafts.findIndex(({ workspaceId, id }) => !names.delete(`${workspaceId}\0${id}`));
}

/** Inserts those of the drafts whose ids are free, and returns them. */
export async function insertMissing(
  tx: Queryable,
  drafts: readonly Draft[],
  author: Author,
): Promise<StoredSchedule[]> {
  const inserted = await insertFree(tx, drafts, false);
  await logCreated(tx, inserted, author);
  return inserted;
}

function logCreated(tx: Queryable, schedules: readonly StoredSchedule[], author: Author): Promise<void> {
  const created = schedules.map((schedule) => {
    const { key, workspaceId, id, version, pauseReason } = schedule;
    const change = { action: "created" as const, ...author, fields: firstTiming(schedule) };
    return { key, workspaceId, id, version, pauseReason, change };
  });
  return insertChanges(tx, created);
}

async function insertFree(tx: Queryable, drafts: readonly Draft[], isByPerson: boolean): Promise<StoredSchedule[]> {
  const correlation = currentCorrelation();
  const keyed = drafts.map((draft) => ({ ...draft, pauseLocked: false, key: nextKey++ }));
  const columns = { ...keyColumn, ...draftColumns };
  const [result] = await queryJson<{ keys: number[] | null }>(
    tx,
    sql.fragment`
      with inserted as (
        insert into tenure.schedules (${namesOf(columns)}, correlation, zone_data, saved_by_person, claim_at)
        select ${valuesOf(columns)},
               case when given."onceTime" is not null then ${correlation && JSON.stringify(correlation)}::text::jsonb end,
               ${computedWith}::text, ${isByPerson}::text::bool,
               case when given."dueTime" is not null then tenure.instant(greatest(given."dueTime", given."createTime")) end
        from ${given(keyed, columns)}
        order by given."workspaceId" collate "C", given.id collate "C"
        on conflict (workspace_id, id) do nothing
        returning key, claim_at)
      select json_build_object('keys', json_agg(key), 'woken', ${notifyIfDueSoon})::text as json
      from inserted`,
  );
  const keys = new Set(result?.keys);
  return keyed.filter(({ key }) => keys.has(key));
}

/** Writes what an edit can change of locked schedules. Their positions are saved apart. */
export async function saveEdits(tx: Queryable, schedules: readonly StoredSchedule[]): Promise<void> {
  await queryJson(
    tx,
    sql.fragment`
      update tenure.schedules s set (${namesOf(editedColumns)}) = (${valuesOf(editedColumns)})
      from ${given(schedules, { ...keyColumn, ...editedColumns })} where s.key = given.key`,
  );
}

/**
 * Writes the positions of locked schedules, and derives again when each is to be claimed. Call it after any change to
 * their open runs: a schedule that has some is claimed at once, and the dispatcher works out the rest.
 */
export function savePositions(tx: Queryable, positions: readonly NewPosition[]): Promise<void> {
  return save(tx, positions, conditionColumns);
}

/** `saveEdits` and `savePositions` in one write. */
export function saveSchedules(tx: Queryable, schedules: readonly (StoredSchedule & NewPosition)[]): Promise<void> {
  return save(tx, schedules, { ...editedColumns, ...conditionColumns });
}

async function save(tx: Queryable, positions: readonly NewPosition[], saved: AnyColumns): Promise<void> {
  if (positions.length === 0) return;
  await insertSkipped(tx, positions);
  await insertChanges(tx, positions);
  const rows = positions.map((each) => ({
    ...each,
    pauseLocked: each.pauseLocked === true,
    pausing: each.change?.action === "paused",
    runId: each.change?.runId,
  }));
  const columns = { ...keyColumn, ...saved, pausing: ["", "bool"], runId: ["", "uuid"] } as const;
  await queryJson(
    tx,
    sql.fragment`
      with saved as (
        update tenure.schedules s
        set (${namesOf(saved)}) = (${valuesOf(saved)}),
            wait_reason = case when s.wait_reason in ('move', 'limits') then s.wait_reason end,
            ${notingSuspension},
            zone_data = case when s.next_at = tenure.instant(given."nextTime") then s.zone_data else ${computedWith}::text end,
            claim_at = case
              when s.wait_reason in ('move', 'limits') then s.claim_at
              when exists (select from tenure.open_runs r where tenure.is_run_of(r.id, given.key)) then tenure.now()
              when given."dueTime" is not null then greatest(tenure.instant(given."dueTime"), tenure.now())
            end,
            last_pause_reason = case when given.pausing then given."pauseReason" else s.last_pause_reason end,
            last_pause_run_id = case when given.pausing then given."runId" else s.last_pause_run_id end,
            last_paused_at = case when given.pausing then tenure.now() else s.last_paused_at end,
            updated_at = case when given.version = s.version then s.updated_at else tenure.now() end
        from ${given(rows, columns)}
        where s.key = given.key
        returning s.claim_at)
      select json_build_array(${notifyIfDueSoon})::text as json from saved`,
  );
}

function pick<Fields>(row: Fields, columns: Partial<Columns<Fields>>): Fields {
  const picked = {} as Fields;
  for (const field in columns) picked[field] = row[field];
  return picked;
}

function selecting(columns: AnyColumns): FragmentSqlToken {
  return listOf(columns, (field, column, type) => {
    const value = sql.fragment`s.${column}`;
    // A key fits a double, and a bigint would be read as text.
    if (type === "int8") return sql.fragment`${value}::float8 as ${field}`;
    return sql.fragment`${type === "instant" ? sql.fragment`tenure.ms(${value})` : value} as ${field}`;
  });
}

/**
 * Rows as a table named `given`, whose columns have the names of the fields. In a batch most fields are the same in every
 * row, so those are sent once.
 */
function given<Row extends { key: number }>(rows: readonly Row[], columns: AnyColumns): FragmentSqlToken {
  const [first = {} as Row] = rows;
  const varies = (field: keyof Row): boolean => field === "key" || rows.some((row) => row[field] !== first[field]);
  const entries = Object.entries(columns);
  const own = Object.fromEntries(entries.filter(([field]) => varies(field as keyof Row)));
  const shared = Object.fromEntries(entries.filter(([field]) => !(field in own)));
  const table = (some: readonly Row[], of: AnyColumns): FragmentSqlToken => {
    const json = JSON.stringify(some.map((row) => pick(row, of as Partial<Columns<Row>>)));
    const shape = listOf(of, (field, _, type) => {
      return sql.fragment`${field} ${sql.identifier([type === "instant" ? "float8" : type])}`;
    });
    return sql.fragment`json_to_recordset(${json}::text::json) as ${sql.identifier([of === own ? "own" : "shared"])} (${shape})`;
  };
  if (Object.keys(shared).length === 0) return sql.fragment`(select * from ${table(rows, own)}) given`;
  return sql.fragment`(select * from (select * from ${table([first], shared)} limit 1) shared, ${table(rows, own)}) given`;
}

function namesOf(columns: AnyColumns): FragmentSqlToken {
  return listOf(columns, (_, column) => sql.fragment`${column}`);
}

function valuesOf(columns: AnyColumns): FragmentSqlToken {
  return listOf(columns, (field, _, type) =>
    type === "instant" ? sql.fragment`tenure.instant(given.${field})` : sql.fragment`given.${field}`,
  );
}

function listOf(
  columns: AnyColumns,
  each: (field: IdentifierSqlToken, column: IdentifierSqlToken, type: ColumnType) => FragmentSqlToken,
): FragmentSqlToken {
  const items = Object.entries(columns).map(([field, [column, type]]) =>
    each(sql.identifier([field]), sql.identifier([column]), type),
  );
  return sql.fragment`${sql.list(items)}`;
}
