import { type Command, InvalidArgumentError, Option } from "commander";
import {
  cancelRuns,
  catchUpSchedules,
  groupFailures,
  pauseSchedules,
  resumeSchedules,
  retryRuns,
} from "../../sdk/operator.ts";
import { withExamples } from "../options.ts";
import { printCauses } from "./search.ts";
import {
  type ActionOptions,
  connectOperator,
  type FilterOptions,
  runAction,
  runFilterOf,
  scheduleFilterOf,
  withPauseFilter,
  withRunFilter,
  withScheduleFilter,
  withSignature,
} from "./shared.ts";

type Options = FilterOptions & ActionOptions & { yes?: boolean; catchUp?: boolean; skipOverdue?: boolean };

const byDefault =
  "After failures, a schedule whose missed_runs is all runs its failed runs and its paused time. Other paused time is " +
  "passed over. --catch-up runs all of it, and --skip-overdue none.";

const notStopped =
  "A schedule that is behind goes on to its next overdue occurrence. To stop that, use `tenure bulk pause` first.";

const notLocked = "A schedule that was paused already keeps its own pause. To lock that too, use `tenure bulk lock`.";

function renamedStep(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [from, to, ...rest] = text.split("=").map((name) => name.trim());
  if (!from || !to || rest.length > 0)
    throw new InvalidArgumentError("Give the old name and the new one, as in post=post-lines.");
  return { ...earlier, [from]: to };
}

export function addBulkCommands(program: Command): void {
  const bulk = program
    .command("bulk")
    .description("retry, cancel, pause, lock or resume all that matches, across workspaces");
  const add = (name: string, description: string, example: string): Command =>
    withExamples(withSignature(bulk.command(name).description(description)), `tenure bulk ${name} ${example}`).option(
      "--yes",
      "do it; without this, it only counts",
    );

  withRunFilter(
    add(
      "retry",
      "queue failed runs again, or those of --status refused or cancelled",
      "--kind billing --since 12h --yes",
    ),
  )
    .option("--map-step <old=new>", "a saved step has been renamed; may be repeated", renamedStep)
    .option(
      "--accept-step <name>",
      "this step is really new, or really gone; may be repeated",
      (name, earlier?: string[]) => [...(earlier ?? []), name],
    )
    .action(async (options: Options & { mapStep?: Record<string, string>; acceptStep?: string[] }) => {
      await using operator = await connectOperator();
      const changes = { renamedSteps: options.mapStep, acceptedSteps: options.acceptStep };
      await runAction(options, options.yes === true, { noun: "run", done: "Retried" }, (request) =>
        retryRuns(operator, { ...request, ...changes, filter: runFilterOf(options) }),
      );
      if (options.yes || options.json) return;
      const filter = { ...runFilterOf(options), statuses: options.status ?? ["failed" as const] };
      const { causes } = await groupFailures(operator, { filter });
      if (causes.length === 0) return;
      console.log();
      printCauses(causes);
    });

  withRunFilter(
    add(
      "cancel",
      "move queued runs to the history, or with --status running stop runs between steps",
      "-w acme --trigger backfill --yes",
    ),
  ).action(async (options: Options) => {
    await using operator = await connectOperator();
    await runAction(options, options.yes === true, { noun: "run", done: "Cancelled", also: notStopped }, (request) =>
      cancelRuns(operator, { ...request, filter: runFilterOf(options) }),
    );
  });

  withScheduleFilter(
    add("pause", "pause enabled schedules, and lock those pauses", "--kind billing -w acme --note disputed --yes"),
  )
    .option("--no-lock", "let the workspace's people resume them")
    .action(async (options: Options & { lock: boolean }) => {
      await using operator = await connectOperator();
      const also = options.lock ? notLocked : undefined;
      await runAction(options, options.yes === true, { noun: "schedule", done: "Paused", also }, (request) =>
        pauseSchedules(operator, { ...request, filter: scheduleFilterOf(options), locked: options.lock }),
      );
    });

  for (const [name, done, description] of [
    ["lock", "Locked", "keep a workspace's people from resuming or running what is paused"],
    ["unlock", "Unlocked", "let them again; it stays paused"],
  ] as const) {
    withPauseFilter(add(name, description, "-w acme --yes")).action(async (options: Options) => {
      await using operator = await connectOperator();
      const filter = { ...scheduleFilterOf(options), state: "paused" as const };
      await runAction(options, options.yes === true, { noun: "pause", done }, (request) =>
        pauseSchedules(operator, { ...request, filter, locked: name === "lock" }),
      );
    });
  }

  withPauseFilter(
    add(
      "resume",
      "resume schedules that failures paused, or those of --reason or --paused-by",
      "--kind billing --catch-up --yes",
    ),
  )
    .option("--catch-up", "run the paused time, and what failed or was refused, whatever paused it")
    .addOption(new Option("--skip-overdue", "run nothing from before now").conflicts("catchUp"))
    .action(async (options: Options) => {
      await using operator = await connectOperator();
      const { catchUp, skipOverdue } = options;
      const also = catchUp || skipOverdue ? undefined : byDefault;
      await runAction(options, options.yes === true, { noun: "schedule", done: "Resumed", also }, (request) =>
        resumeSchedules(operator, { ...request, filter: scheduleFilterOf(options), catchUp, skipOverdue }),
      );
    });

  withPauseFilter(
    add(
      "catch-up",
      "do what --catch-up would have, for schedules resumed without it",
      "--kind billing --since 1h --yes",
    ),
    "was resumed",
  ).action(async (options: Options) => {
    await using operator = await connectOperator();
    await runAction(options, options.yes === true, { noun: "schedule", done: "Caught up" }, (request) =>
      catchUpSchedules(operator, { ...request, filter: scheduleFilterOf(options) }),
    );
  });
}
