// `tenure schedules create` and `update`, which take the same options for a schedule's fields.

import type { JsonObject, MessageInitShape } from "@bufbuild/protobuf";
import { ConnectError } from "@connectrpc/connect";
import { type Command, InvalidArgumentError, Option } from "commander";
import { failedPrecondition, invalidArgument, messageOf } from "../../libs/shared/errors.ts";
import { toTimestamp } from "../../libs/shared/rpc/timestamp.ts";
import { CurrentPeriod, errorDetail, type ScheduleSchema, ScheduleState } from "../../sdk/client.ts";
import { missedRuns, overlaps } from "../../sdk/for-cli.ts";
import { toRecurrenceMessage } from "../../sdk/import-schedules.ts";
import { durationOption, timeOption, withExamples } from "../options.ts";
import { connect } from "./connect.ts";
import { showSchedule } from "./print.ts";
import { addRecurrenceOptions, type RecurrenceOptions, toRecurrence } from "./recurrence-options.ts";

interface FieldOptions extends RecurrenceOptions {
  workspace?: string;
  json?: boolean;
  rule?: string;
  onceAt?: Date;
  name?: string;
  payload?: JsonObject;
  record?: string;
  missedRuns?: keyof typeof missedRuns;
  overlap?: keyof typeof overlaps;
  jitter?: number;
}

/** `defaults` says what an option that is left out means. */
function addFieldOptions(command: Command, defaults: { zone: string; start?: string; policy: string }): Command {
  command
    .option("--rule <rule>", "an RFC 5545 rule")
    .addOption(new Option("--cron <expression>", "cron, instead of such a rule").conflicts("rule"));
  const policy = `default: ${defaults.policy}`;
  return addRecurrenceOptions(command, defaults.zone, defaults.start)
    .addOption(
      new Option("--once-at <time>", "one run instead of a rule")
        .argParser(timeOption)
        .conflicts(["rule", "cron", "cronDialect", "start", "timeZone", "calendar", "roll"]),
    )
    .option("--name <text>", "for people")
    .option("--payload <json>", "a JSON object for the handler", payloadOption)
    .option("--record <id>", "the record of yours that it is for")
    .addOption(new Option("--missed-runs <policy>", policy).choices(Object.keys(missedRuns)))
    .addOption(new Option("--overlap <policy>", policy).choices(Object.keys(overlaps)))
    .option("--jitter <length>", "such as 10m", durationOption);
}

function payloadOption(text: string): JsonObject {
  try {
    const payload: unknown = JSON.parse(text);
    if (payload instanceof Object && !Array.isArray(payload)) return payload as JsonObject;
    throw new Error("it is some other value");
  } catch (error) {
    throw new InvalidArgumentError(`Give a JSON object, like '{"plan":"pro"}'; ${messageOf(error)}.`);
  }
}

function fieldsOf(options: FieldOptions): Omit<MessageInitShape<typeof ScheduleSchema>, "$typeName"> {
  return {
    displayName: options.name,
    recurrence: options.onceAt
      ? undefined
      : toRecurrenceMessage(toRecurrence(options.cron ?? options.rule ?? "", options)),
    onceAt: toTimestamp(options.onceAt),
    payload: options.payload,
    recordId: options.record,
    missedRuns: options.missedRuns && missedRuns[options.missedRuns],
    overlap: options.overlap && overlaps[options.overlap],
    jitter: options.jitter === undefined ? undefined : { seconds: BigInt(options.jitter) },
  };
}

export function defineCreate(command: Command): void {
  command.argument("[id]", "default: a new UUID").requiredOption("--kind <kind>", "a kind that the config declares");
  addFieldOptions(command, { zone: "the workspace's", policy: "the kind's" }).option("--paused", "save it paused");
  withExamples(
    command,
    'tenure schedules create close -w acme --kind billing --rule "FREQ=MONTHLY;BYMONTHDAY=-1" --start 2027-01-31T17:00',
    'tenure schedules create digest -w acme --kind billing --cron "0 9 * * 1-5"',
    `tenure schedules create -w acme --kind billing --once-at 2027-02-01T09:00Z --payload '{"plan":"pro"}'`,
  ).action(create);
}

async function create(
  id: string | undefined,
  options: FieldOptions & { kind: string; paused?: boolean },
): Promise<void> {
  if ((options.cron ?? options.rule ?? options.onceAt) === undefined)
    throw invalidArgument("--rule", "is required, or --cron or --once-at");
  const { client, workspaceId } = connect(options.workspace);
  const state = options.paused ? ScheduleState.PAUSED : undefined;
  const { schedule } = await client.createSchedule({
    workspaceId,
    schedule: { ...fieldsOf(options), id, kind: options.kind, state },
  });
  await showSchedule(client, schedule, options.json);
}

const currentPeriods = { run: CurrentPeriod.RUN, skip: CurrentPeriod.SKIP };

/** The scheduler's question does not say how a command line answers it. */
function askForPeriod(error: unknown): never {
  const { reason } = errorDetail(error) ?? {};
  if (reason !== "period_choice_needed") throw error;
  throw failedPrecondition(reason, `${ConnectError.from(error).rawMessage} Answer with --current-period run or skip.`);
}

export function defineUpdate(command: Command): void {
  const period = "if a change of cadence would give the current period two runs or none";
  addFieldOptions(command, { zone: "unchanged", start: "unchanged", policy: "unchanged" })
    .addOption(new Option("--current-period <choice>", period).choices(Object.keys(currentPeriods)))
    .option("--skip-overdue", "with new timing, skip what is overdue")
    .option("--note <text>", "why, for the change log")
    .option("--owner <subject>", "hand it over to this person")
    .option("--repair-payload", "use the payload also for what is already owed");
  withExamples(
    command,
    'tenure schedules update digest -w acme --cron "30 7 * * 1-5"',
    "tenure schedules update close -w acme --time-zone Europe/Paris --note moved",
  ).action(update);
}

/** The path in an update's mask of each option that sets one field. */
const maskPaths = {
  cronDialect: "recurrence.cron_dialect",
  start: "recurrence.start",
  timeZone: "recurrence.time_zone",
  calendar: "recurrence.calendar",
  roll: "recurrence.roll",
  onceAt: "once_at",
  name: "display_name",
  payload: "payload",
  record: "record_id",
  missedRuns: "missed_runs",
  overlap: "overlap",
  jitter: "jitter",
  owner: "owner",
} as const;

interface UpdateOptions extends FieldOptions {
  owner?: string;
  currentPeriod?: keyof typeof currentPeriods;
  skipOverdue?: boolean;
  repairPayload?: boolean;
  note?: string;
}

async function update(scheduleId: string, options: UpdateOptions): Promise<void> {
  const fields = fieldsOf(options);
  const paths = Object.entries(maskPaths).flatMap(([name, path]): string[] => (name in options ? [path] : []));
  if ((options.cron ?? options.rule) !== undefined)
    paths.push(fields.recurrence?.cron ? "recurrence.cron" : "recurrence.rrule");
  if (paths.length === 0) throw invalidArgument("update", "needs something to change, such as --cron or --name");
  const { client, workspaceId } = connect(options.workspace);
  const { schedule: stored } = await client.getSchedule({ workspaceId, scheduleId });
  const { schedule, warnings } = await client
    .updateSchedule({
      workspaceId,
      schedule: { ...fields, id: scheduleId, version: stored?.version, owner: options.owner },
      updateMask: { paths },
      currentPeriod: options.currentPeriod && currentPeriods[options.currentPeriod],
      skipOverdue: options.skipOverdue,
      repairPayload: options.repairPayload,
      note: options.note,
    })
    .catch(askForPeriod);
  await showSchedule(client, schedule, options.json, warnings);
}
