import { create } from "@bufbuild/protobuf";
import { type Command, Option } from "commander";
import { RunSchema, ScheduleSchema } from "../../sdk/client.ts";
import { type RunRecord, toRunMessage, toScheduleMessage } from "../../sdk/index.ts";
import {
  type Cause,
  getRun,
  groupFailures,
  listActions,
  obstacleTo,
  scheduleStates,
  searchRuns,
  searchSchedules,
} from "../../sdk/operator.ts";
import { integerOption, withExamples } from "../options.ts";
import { count, formatTime, printable, printFields, printJson, printTable } from "../output.ts";
import { allPages } from "../schedules/connect.ts";
import { runJson, scheduleJson } from "../schedules/print.ts";
import {
  connectOperator,
  type FilterOptions,
  runFilterOf,
  scheduleFilterOf,
  withPauseFilter,
  withRunFilter,
} from "./shared.ts";

type Options = FilterOptions & { limit: number };
type Obstacles = Awaited<ReturnType<typeof getRun>>["obstacles"];

const pageSize = 200;

export function addSearchCommands(program: Command): void {
  const search = program.command("search").description("find runs, causes of failure and schedules, across workspaces");
  const add = (name: string, description: string, example: string): Command =>
    withExamples(search.command(name).description(description), `tenure search ${name} ${example}`.trim());
  const limited = (command: Command): Command =>
    command.option("--limit <n>", "how many", integerOption(1, 1_000_000), 100);

  withRunFilter(
    add("causes", "failed, refused and retrying runs, grouped by cause", "--kind billing --since 2h"),
  ).action(showCauses);
  limited(withRunFilter(add("runs", "runs of any status", "--kind billing --status queued,running"))).action(showRuns);
  add("run", "one run, with the errors of its attempts", "RUN_ID -w acme")
    .argument("<id>")
    .requiredOption("-w, --workspace <id>", "its workspace")
    .option("--json", "print JSON")
    .action(showRun);
  limited(withPauseFilter(add("schedules", "schedules in any state", "--kind billing --reason failures")))
    .addOption(new Option("--state <state>", "only this state").choices(scheduleStates))
    .option("--suspended", "only those whose due work waits for a suspension to end")
    .option("--awaiting-adoption", "only those that keep a workspace from its kind's default")
    .action(showSchedules);
  limited(add("actions", "what operators have done, newest first", ""))
    .option("--json", "print JSON")
    .action(showActions);
}

/** Reads one more than the limit, to be able to say that there are more. */
export async function firstPages<Item>(
  read: (pageToken: string) => Promise<[items: Item[], nextPageToken: string]>,
  limit: number,
): Promise<Item[]> {
  const found = await allPages(read, limit + 1);
  if (found.length > limit) console.error(`These are the first ${limit}; raise --limit to see more.`);
  return found.slice(0, limit);
}

async function showCauses(options: FilterOptions): Promise<void> {
  await using operator = await connectOperator({ onlyReads: true });
  const { causes, isPartial } = await groupFailures(operator, { filter: runFilterOf(options) });
  if (isPartial) console.error("There are more causes than these; narrow the filter to see them.");
  if (options.json) return printJson(causes);
  if (causes.length === 0) return console.log("No failing runs.");
  printCauses(causes);
}

/** Each cause, and under it some of its runs with their own errors. */
export function printCauses(causes: readonly Cause[]): void {
  const blocks = causes.map(({ kind, status, code, text, runs, workspaces, lastTime, samples }) => [
    `${kind}: ${count(runs, "run")} ${status === "queued" ? "retrying" : status} in ${count(workspaces, "workspace")}, the last at ${formatTime(lastTime)}`,
    `  Outcome: ${code}`,
    `  Cause:   ${text}`,
    ...samples.map((sample) => `  Sample:  ${sample.runId} -w ${sample.workspaceId}  ${sample.text}`),
  ]);
  console.log(blocks.map((lines) => lines.map(printable).join("\n")).join("\n\n"));
}

async function showRuns(options: Options): Promise<void> {
  await using operator = await connectOperator({ onlyReads: true });
  const filter = runFilterOf(options);
  const runs = await firstPages(async (pageToken) => {
    const page = await searchRuns(operator, { filter, pageSize, pageToken });
    return [page.runs, page.nextPageToken];
  }, options.limit);
  printFoundRuns(runs, options.json, "No runs.");
}

export function printFoundRuns(runs: readonly RunRecord[], json: boolean | undefined, none: string): void {
  if (json) return printJson(runs.map(jsonOf));
  if (runs.length === 0) return console.log(none);
  printTable(
    ["FINISHED", "WORKSPACE", "KIND", "SCHEDULE", "OCCURRENCE", "RUN", "STATUS", "OUTCOME"],
    runs.map((run) => [
      formatTime(run.finishTime),
      run.workspaceId,
      run.kind,
      run.scheduleId,
      formatTime(run.occurrenceTime),
      run.id,
      run.status,
      outcomeOf(run).slice(0, 200),
    ]),
  );
}

function jsonOf(run: RunRecord): unknown {
  return runJson(create(RunSchema, toRunMessage(run)));
}

function stoppedBy(work: { workspaceId: string; kind: string }, obstacles: Obstacles): string {
  const obstacle = obstacleTo(work, obstacles);
  return obstacle ? ` (waits: ${obstacle.kind ? "kind" : "workspace"} ${obstacle.cause})` : "";
}

function outcomeOf({ outcomeCode, errorDetail, outcomeMessage }: RunRecord): string {
  return outcomeCode && `${outcomeCode}: ${errorDetail || outcomeMessage}`;
}

async function showRun(runId: string, { workspace, json }: { workspace: string; json?: boolean }): Promise<void> {
  await using operator = await connectOperator({ onlyReads: true });
  const { run, errors, obstacles } = await getRun(operator, { workspaceId: workspace, runId: runId.trim() });
  if (json) return printJson({ run: jsonOf(run), errors, obstacles });
  printFields({
    Kind: run.kind,
    Schedule: run.scheduleId,
    Occurrence: formatTime(run.occurrenceTime),
    Status: run.status + (run.status === "queued" ? stoppedBy(run, obstacles) : ""),
    Attempts: run.attempts,
    "Next attempt": formatTime(run.retryTime),
    Finished: formatTime(run.finishTime),
    Outcome: outcomeOf(run),
  });
  if (errors.length === 0) return;
  console.log();
  printTable(
    ["ATTEMPT", "ENDED", "ERROR"],
    errors.map(({ attempt, time, code, message, detail }) => [
      attempt,
      formatTime(time),
      `${code}: ${detail || message}`,
    ]),
  );
}

async function showSchedules(options: Options): Promise<void> {
  await using operator = await connectOperator({ onlyReads: true });
  const filter = scheduleFilterOf(options);
  const obstacles: Obstacles = [];
  const schedules = await firstPages(async (pageToken) => {
    const page = await searchSchedules(operator, { filter, pageSize, pageToken });
    obstacles.push(...page.obstacles);
    return [page.schedules, page.nextPageToken];
  }, options.limit);
  if (options.json)
    return printJson(schedules.map((each) => scheduleJson(create(ScheduleSchema, toScheduleMessage(each)))));
  if (schedules.length === 0) return console.log("No schedules.");
  printTable(
    ["WORKSPACE", "ID", "KIND", "STATE", "NEXT RUN", "CHANGED"],
    schedules.map((each) => [
      each.workspaceId,
      each.id,
      each.kind,
      each.pauseReason ? `paused (${each.pauseReason}${each.pauseLocked ? ", locked" : ""})` : each.state,
      formatTime(each.nextRunTime) + (each.nextRunTime ? stoppedBy(each, obstacles) : ""),
      formatTime(each.updateTime),
    ]),
  );
}

async function showActions({ limit, json }: Options): Promise<void> {
  await using operator = await connectOperator({ onlyReads: true });
  const actions = await firstPages(async (pageToken) => {
    const page = await listActions(operator, { pageSize, pageToken });
    return [page.actions, page.nextPageToken];
  }, limit);
  if (json) return printJson(actions);
  if (actions.length === 0) return console.log("No actions.");
  printTable(
    ["TIME", "ACTOR", "ACTION", "ASKED FOR", "SCHEDULES", "NOTE"],
    actions.map(({ time, actor, summary, scope, targets, schedules, note }) => {
      const names = targets.map(({ workspaceId, scheduleId }) => `${workspaceId}/${scheduleId}`).join(", ");
      const more = schedules > targets.length ? ` and ${schedules - targets.length} more` : "";
      return [formatTime(time), actor, summary, scope, names + more, note];
    }),
  );
}
