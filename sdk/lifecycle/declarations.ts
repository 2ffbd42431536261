import type { Declarations } from "../../services/lifecycle/participants/model.ts";
import { countRunning, schedulerParticipant, schedulerSharedTables } from "../../services/scheduler/tables.ts";
import type { ResolvedConfig } from "../resolve-config.ts";

export const builtIn: Declarations["builtIn"] = {
  name: "scheduler",
  participant: schedulerParticipant,
  sharedTables: schedulerSharedTables,
  countRunning,
};

export function declarationsOf({
  workspaces,
  participants,
  sharedTables,
  exportOverrides,
}: ResolvedConfig): Declarations {
  return { record: workspaces.name, participants, sharedTables, exportOverrides, builtIn };
}
