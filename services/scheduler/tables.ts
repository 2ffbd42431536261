import type { Queries } from "../../libs/shared/database/database.ts";
import type { MigrationSet } from "../../libs/shared/database/migrations.ts";
import { typed } from "../../libs/shared/database/statements.ts";
import type { Participant } from "../../libs/shared/participant.ts";
import { isKeptChange, isKeptRun } from "./schedules/deleted.ts";

export const schedulerMigrations: MigrationSet = {
  name: "scheduler",
  // A CommonJS bundle has no URL. It can still use the library, which reads no migration.
  directory: new URL("./migrations/", import.meta.url || "file:///bundled/"),
};

/** Its tables that have no workspace's rows. */
export const schedulerSharedTables = ["tenure.kinds"];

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
      dependsOn: ["tenure.schedules", "tenure.runs", "tenure.schedule_changes", "tenure.limits"],
      omit: ["lease", "error_detail", "attempt_errors", "correlation"],
    },
    "tenure.schedules": { workspace: "workspace_id", createdAt: "created_at", omit: ["correlation"] },
    "tenure.limits": { workspace: "workspace_id", export: false },
    "tenure.operator_actions": { workspace: "workspace_id", export: false },
    "tenure.schedule_changes": { workspace: "workspace_id", createdAt: "changed_at", exportOnly: isKeptChange },
    // An unexpected error's text is for operators, and an export goes to the workspace.
    "tenure.runs": {
      workspace: "workspace_id",
      createdAt: "occurrence_at",
      omit: ["error_detail", "attempt_errors"],
      exportOnly: isKeptRun,
    },
  },
};
