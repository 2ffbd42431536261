import type { Declarations } from "../../services/lifecycle/participants/model.ts";
import { provisioning } from "../../services/scheduler/defaults/cover.ts";
import { countRunning, schedulerParticipant, schedulerSharedTables } from "../../services/scheduler/tables.ts";
import type { ResolvedConfig } from "../resolve-config.ts";

export const builtIn: Declarations["builtIn"] = {
  name: "scheduler",
  participant: schedulerParticipant,
  sharedTables: schedulerSharedTables,
  countRunning,
};

/** Those of the scheduler that the exports of earlier releases have. */
const formerColumns = ["tenure.schedules.parked", "tenure.schedules.in_line_since"];

export function declarationsOf(config: ResolvedConfig): Declarations {
  const { workspaces, participants, sharedTables, exportOverrides, imports } = config;
  return {
    record: workspaces.name,
    participants,
    sharedTables,
    exportOverrides,
    imports: { ...imports, dropped: [...formerColumns, ...(imports?.dropped ?? [])] },
    builtIn: { ...builtIn, participant: { ...builtIn.participant, provision: provisioning(config) } },
  };
}
