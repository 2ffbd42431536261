import { type Command, Option } from "commander";
import { toTimestamp } from "../../libs/shared/rpc/timestamp.ts";
import { states } from "../../sdk/for-cli.ts";
import { pastTimeOption, timeOption, withExamples, workspaceOption } from "../options.ts";
import { printJson } from "../output.ts";
import { addAdoptCommand } from "./adopt.ts";
import { allPages, connect } from "./connect.ts";
import { addImportCommand } from "./import.ts";
import { printRuns, printSchedule, printSchedules, runJson, scheduleJson, showSchedule } from "./print.ts";
import { defineCreate, defineUpdate } from "./save.ts";
import { printTimeline, type TimelineRange } from "./timeline.ts";

interface Common {
  workspace?: string;
  json?: boolean;
}

export function addScheduleCommands(program: Command): void {
  const schedules = program
    .command("schedules")
    .description("list, create and operate a workspace's schedules (reads TENURE_SCHEDULER_URL and TENURE_TOKEN)");

  function add(usage: string, description: string, ...examples: string[]): Command {
    const command = schedules
      .command(usage)
      .description(description)
      .addOption(workspaceOption())
      .option("--json", "print JSON");
    return examples.length === 0
      ? command
      : withExamples(command, ...examples.map((line) => `tenure schedules ${line}`));
  }

  add("list", "list schedules", "list -w acme", "list -w acme --state paused --json")
    .option("--kind <kind>", "only this kind")
    .addOption(new Option("--state <state>", "only this state").choices(Object.keys(states)))
    .option("--record <id>", "only those for this record")
    .action(list);
  add(
    "show <id>",
    "show one schedule, with its runs and changes in order",
    "show close -w acme",
    "show close -w acme --from 2027-03-01T00:00Z --to 2027-03-08T00:00Z",
  )
    .option(
      "--from <time>",
      "runs and changes from this instant, or so long ago (default: the last 20)",
      pastTimeOption,
    )
    .option("--to <time>", "the same (default: now)", pastTimeOption)
    .action(show);
  defineCreate(add("create", "save a schedule"));
  defineUpdate(add("update <id>", "change what the options name, and leave the rest"));
  add(
    "reset <id>",
    "drop what was changed of a default schedule, so that it follows the config again",
    "reset digest -w acme",
  )
    .option("--note <text>", "why, for the change log")
    .action(reset);
  addAdoptCommand(schedules);
  addImportCommand(schedules);
  add(
    "pause <id>",
    "stop a schedule from firing",
    "pause close -w acme",
    "pause close -w acme --lock --note downgraded",
  )
    .option("--lock", "keep the workspace's people from resuming or running it (default for an operator)")
    .option("--no-lock", "let them, also if it is locked now")
    .option("--note <text>", "why, for the change log")
    .action(pause);
  add("resume <id>", "let it fire again, and run what it still owes", "resume close -w acme")
    .addOption(
      new Option("--catch-up", "also run the paused time, and what failed or was refused").conflicts("skipOverdue"),
    )
    .option("--skip-overdue", "run nothing from before now")
    .option("--legacy-schedule-disabled", "for an import: the schedule that it replaces is off")
    .option("--last-run-at <time>", "for an import: when that schedule last ran", timeOption)
    .option("--note <text>", "why, for the change log")
    .action(resume);
  add("trigger <id>", "queue one manual run", "trigger close -w acme --request-id close-2027-01")
    .option("--request-id <id>", "makes a repeat of this command harmless")
    .action(trigger);
  add(
    "backfill <id>",
    "run the past occurrences that were skipped or never ran",
    "backfill close -w acme --from 2027-01-01T00:00Z",
    "backfill close -w acme --from 7d --to 1d",
  )
    .requiredOption("--from <time>", "an instant, or so long ago", pastTimeOption)
    .option("--to <time>", "the same (default: now)", pastTimeOption)
    .option("--across-timing-change", "let the range reach back before the last change of timing")
    .action(backfill);
  add("delete <id>", "delete a schedule and its history", "delete close -w acme").action(remove);
}

async function list(options: Common & { kind?: string; state?: keyof typeof states; record?: string }): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  const filters = { kind: options.kind, state: options.state && states[options.state], recordId: options.record };
  const found = await allPages(async (pageToken) => {
    const page = await client.listSchedules({ workspaceId, ...filters, pageSize: 200, pageToken });
    return [page.schedules, page.nextPageToken];
  });
  printSchedules(found, options.json);
}

async function show(scheduleId: string, options: Common & TimelineRange): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  const { schedule } = await client.getSchedule({ workspaceId, scheduleId });
  await showSchedule(client, schedule, options.json);
  if (schedule !== undefined && !options.json) await printTimeline(client, schedule, options);
}

async function reset(scheduleId: string, { note, ...options }: Common & { note?: string }): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  const { schedule, warnings } = await client.resetSchedule({ workspaceId, scheduleId, note });
  await showSchedule(client, schedule, options.json, warnings);
}

async function pause(
  scheduleId: string,
  { note, lock, ...options }: Common & { note?: string; lock?: boolean },
): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  printSchedule((await client.pauseSchedule({ workspaceId, scheduleId, note, locked: lock })).schedule, options.json);
}

interface ResumeOptions extends Common {
  legacyScheduleDisabled?: boolean;
  lastRunAt?: Date;
  catchUp?: boolean;
  skipOverdue?: boolean;
  note?: string;
}

async function resume(scheduleId: string, { workspace, json, lastRunAt, ...options }: ResumeOptions): Promise<void> {
  const { client, workspaceId } = connect(workspace);
  const request = { workspaceId, scheduleId, lastRunTime: toTimestamp(lastRunAt), ...options };
  const { schedule, warnings } = await client.resumeSchedule(request);
  for (const { message } of warnings) console.error(message);
  printSchedule(schedule, json);
}

async function trigger(scheduleId: string, { requestId, ...options }: Common & { requestId?: string }): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  const { run } = await client.triggerSchedule({ workspaceId, scheduleId, requestId });
  if (run !== undefined && options.json) printJson(runJson(run));
  else if (run !== undefined) printRuns([run], false);
}

async function backfill(
  scheduleId: string,
  { from, to, acrossTimingChange, ...options }: Common & { from: Date; to?: Date; acrossTimingChange?: boolean },
): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  const range = { startTime: toTimestamp(from), endTime: toTimestamp(to), acrossTimingChange };
  const { runs, warnings } = await client.backfillSchedule({ workspaceId, scheduleId, ...range });
  for (const { message } of warnings) console.error(`Warning: ${message}`);
  if (runs.length === 0 && !options.json) console.log("No occurrence in that range is without a run.");
  else printRuns(runs, options.json);
}

async function remove(scheduleId: string, options: Common): Promise<void> {
  const { client, workspaceId } = connect(options.workspace);
  const { schedule } = await client.deleteSchedule({ workspaceId, scheduleId });
  if (schedule !== undefined && options.json) printJson(scheduleJson(schedule));
  else console.log(`Deleted ${scheduleId} and its history.`);
}
