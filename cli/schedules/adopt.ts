import type { Command } from "commander";
import { adoptSchedules } from "../../sdk/operator.ts";
import { type ActionOptions, connectOperator, runAction, withSignature } from "../operator/shared.ts";
import { withExamples } from "../options.ts";

interface Options extends ActionOptions {
  kind?: string;
  workspace?: string;
  schedule?: string;
  reset?: boolean;
  yes?: boolean;
}

const whatItDoes =
  "Each takes its kind's name as its id, and keeps its history. `tenure search schedules --awaiting-adoption` lists those still to adopt.";

export function addAdoptCommand(schedules: Command): void {
  const command = schedules
    .command("adopt")
    .description("make the schedules that stand in the place of their kind's default that default (goes to PostgreSQL)")
    .option("--kind <kind>", "only this kind")
    .option("-w, --workspace <id>", "only this workspace")
    .option("--schedule <id>", "only schedules with this id")
    .option("--reset", "also give them the default's timing, payload and policies; otherwise what differs stays theirs")
    .option("--yes", "do it; without this, it only counts")
    .option("--json", "print JSON");
  withExamples(withSignature(command), "tenure schedules adopt", "tenure schedules adopt --kind digest --yes").action(
    adopt,
  );
}

async function adopt({ kind, workspace, schedule, reset, yes, ...options }: Options): Promise<void> {
  await using operator = await connectOperator();
  const filter = { kind, workspaceId: workspace, scheduleId: schedule };
  await runAction(options, yes === true, { noun: "schedule", done: "Adopted", also: whatItDoes }, (request) =>
    adoptSchedules(operator, { ...request, filter, reset }),
  );
}
