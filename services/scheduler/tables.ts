import { type FragmentSqlToken, type IdentifierSqlToken, sql } from "slonik";
import type { Queries } from "../../libs/shared/database/database.ts";
import type { MigrationSet } from "../../libs/shared/database/migrations.ts";
import { typed } from "../../libs/shared/database/statements.ts";
import type { ImportRule, Participant, SchedulerTransfer } from "../../libs/shared/participant.ts";
import { hasRunSince, setFence } from "./runs/fence.ts";
import { isKeptChange, isKeptRun, isKeptStep } from "./schedules/deleted.ts";

export const schedulerMigrations: MigrationSet = {
  name: "scheduler",
  // A CommonJS bundle has no URL. It can still use the library, which reads no migration.
  directory: new URL("./migrations/", import.meta.url || "file:///bundled/"),
};

/** Its tables that are not purged. A workspace's rows of `tenure.moves` and `tenure.imports` go last, with the erasure's receipt. */
export const schedulerSharedTables = [
  "tenure.kinds",
  "tenure.moves",
  "tenure.imports",
  "tenure.copied_rows",
  "tenure.declarations",
  "tenure.replicas",
];

/** A run can commit for as long as it is leased, also after its workspace was suspended. */
export function countRunning(db: Queries, workspaceId: string): Promise<number> {
  return db.oneFirst(typed<{ count: number }>`
    select count(*)::int from tenure.open_runs where workspace_id = ${workspaceId} and phase = 'leased'`);
}

/** Open runs go first: without its row, a handler that is still running cannot commit. */
export const schedulerParticipant: Participant = {
  tables: {
    "tenure.open_runs": {
      workspace: "workspace_id",
      dependsOn: [
        "tenure.schedules",
        "tenure.runs",
        "tenure.schedule_changes",
        "tenure.limits",
        "tenure.earlier_payloads",
        "tenure.deleted_schedules",
        "tenure.steps",
      ],
      omit: ["lease", "error_detail", "attempt_errors", "cause", "correlation"],
    },
    "tenure.schedules": { workspace: "workspace_id", createdAt: "created_at", omit: ["correlation"] },
    "tenure.deleted_schedules": { workspace: "workspace_id", createdAt: "deleted_at" },
    // A payload may have been replaced because it held what it should not have.
    "tenure.earlier_payloads": { workspace: "workspace_id", export: false },
    // Results may hold secrets. The names are exported, so that a restored run cannot do its steps a second time.
    "tenure.steps": { workspace: "workspace_id", omit: ["result", "input"], exportOnly: isKeptStep },
    "tenure.limits": { workspace: "workspace_id", export: false },
    "tenure.operator_actions": { workspace: "workspace_id", export: false },
    // Operators' names and notes, and an unexpected error's text, are for operators. An export goes to the workspace.
    "tenure.schedule_changes": {
      workspace: "workspace_id",
      createdAt: "changed_at",
      omit: ["operator"],
      exportOnly: isKeptChange,
    },
    "tenure.runs": {
      workspace: "workspace_id",
      createdAt: "occurrence_at",
      omit: ["error_detail", "attempt_errors", "cause"],
      exportOnly: isKeptRun,
    },
  },
};

/** Each database draws its schedule keys from a random point among 2^51, so that no two make the same run ids. */
const sequenceReach = 2 ** 32;

/** Version 0.2.0 exported a fenced schedule, and its open runs, with `moved:` before the kind. */
function plainKind(kind: FragmentSqlToken): FragmentSqlToken {
  return sql.fragment`regexp_replace(${kind}, '^moved:', '')`;
}

/** A default schedule that was withdrawn comes back paused, or a scheduler could start it again beside the original. */
function stateOf(s: IdentifierSqlToken): FragmentSqlToken {
  return sql.fragment`(case when ${s}.state = 'ended' and ${s}.withdrawn_at is not null then 'enabled' else ${s}.state end)`;
}

/**
 * The original may have run on since the export. So a restored schedule is paused, and remembers up to when its past is
 * accounted for: a resume then asks when the original last ran, and no backfill reaches behind that.
 */
const restoredSchedule: ImportRule = {
  set: (s) => ({
    kind: plainKind(sql.fragment`${s}.kind`),
    state: sql.fragment`case ${stateOf(s)} when 'ended' then 'ended' else 'paused' end`,
    pause_reason: sql.fragment`
      case ${stateOf(s)} when 'ended' then null when 'paused' then coalesce(${s}.pause_reason, 'imported') else 'imported' end`,
    pruned_through: sql.fragment`
      case when ${s}.pause_reason = 'imported' then ${s}.pruned_through
           else greatest(${s}.pruned_through, least(${s}.next_at - interval '1 ms', tenure.now())) end`,
    last_pause_reason: sql.fragment`case ${stateOf(s)} when 'enabled' then 'imported' else ${s}.last_pause_reason end`,
    last_pause_run_id: sql.fragment`case when ${stateOf(s)} <> 'enabled' then ${s}.last_pause_run_id end`,
    last_paused_at: sql.fragment`case ${stateOf(s)} when 'enabled' then tenure.now() else ${s}.last_paused_at end`,
    ...Object.fromEntries(
      ["next_at", "next_local_time", "due_at", "claim_at", "wait_reason"].map((name) => [name, sql.fragment`null`]),
    ),
  }),
  unsteady: ["pruned_through", "last_paused_at", "zone_data", "count_ends_at", "calendar_days", "carryover"],
  sequenceReach,
};

/** A run that was open may have been done since, so it goes to the history, from where somebody can retry it. */
const restoredOpenRun: ImportRule = {
  into: "tenure.runs",
  set(r) {
    const isFinal = sql.fragment`${r}.ending in ('succeeded', 'refused')`;
    const message = "It had not finished when the export was made, and may have run since";
    return {
      kind: plainKind(sql.fragment`${r}.kind`),
      status: sql.fragment`case when ${isFinal} then ${r}.ending else 'cancelled' end`,
      finished_at: sql.fragment`coalesce(${r}.finished_at, ${r}.due_at)`,
      outcome_code: sql.fragment`case when ${isFinal} then ${r}.outcome_code else 'restored' end`,
      outcome_message: sql.fragment`case when ${isFinal} then ${r}.outcome_message else ${message} end`,
    };
  },
};

const staysFenced: ImportRule = {
  set: () => ({ wait_reason: sql.fragment`'move'`, claim_at: sql.fragment`null::timestamptz` }),
  sequenceReach,
};

export const schedulerTransfer: SchedulerTransfer = {
  restored: { "tenure.schedules": restoredSchedule, "tenure.open_runs": restoredOpenRun },
  moved: { "tenure.schedules": staysFenced },
  participant: {
    tables: {
      ...Object.fromEntries(
        Object.entries(schedulerParticipant.tables).map(([name, table]) => [name, { ...table, omit: [] }]),
      ),
      "tenure.earlier_payloads": { workspace: "workspace_id" },
      // Every database numbers these from 1, so the target gives them new numbers.
      "tenure.operator_actions": { workspace: "workspace_id", omit: ["id"] },
    },
  },
  setFence,
  hasRunSince,
};
