// What the commands that reach across workspaces have in common.

import { type Command, InvalidArgumentError, Option } from "commander";
import { loadConfig } from "../../sdk/load-config.ts";
import {
  type Batch,
  type BatchRequest,
  type Operator,
  openOperator,
  pauseReasonNames,
  type RunFilter,
  runStatuses,
  type ScheduleFilter,
  triggerNames,
} from "../../sdk/operator.ts";
import { pastTimeOption } from "../options.ts";
import { count, printable, printJson } from "../output.ts";

/** Of the servers that the URL lists, it takes one that can be written to, unless the command `onlyReads`. */
export async function connectOperator({ onlyReads = false }: { onlyReads?: boolean } = {}): Promise<Operator> {
  return openOperator(await loadConfig(), process.env, { mustWrite: !onlyReads });
}

export interface FilterOptions
  extends Pick<ScheduleFilter, "kind" | "since" | "until" | "state" | "pausedBy" | "suspended" | "awaitingAdoption"> {
  workspace?: string;
  schedule?: string;
  status?: RunFilter["statuses"];
  outcome?: string;
  cause?: string;
  trigger?: RunFilter["trigger"];
  reason?: ScheduleFilter["pauseReason"];
  json?: boolean;
}

/** TENURE_WORKSPACE is not read: a default must neither hide other workspaces nor seem to protect them. */
function withFilter(command: Command, time: string): Command {
  return command
    .option("--kind <kind>", "only this kind")
    .option("-w, --workspace <id>", "only this workspace")
    .option("--schedule <id>", "only schedules with this id")
    .option("--since <time>", `only what ${time} since this instant, or so long ago`, pastTimeOption)
    .option("--until <time>", "and not after this", pastTimeOption)
    .option("--json", "print JSON");
}

export function withRunFilter(command: Command): Command {
  return withFilter(command, "finished, or is due,")
    .option("--status <list>", `some of ${runStatuses.join(", ")}`, statusesOption)
    .option("--outcome <code>", "only this outcome code, such as timeout or invalid_payload")
    .option("--cause <text>", "only this cause, as `tenure search causes` prints it")
    .addOption(new Option("--trigger <trigger>", "only runs that came about so").choices(triggerNames));
}

function statusesOption(text: string, earlier: string[] = []): string[] {
  const words = text
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);
  if (words.length > 0 && words.every((word) => runStatuses.some((status) => status === word)))
    return [...earlier, ...words];
  throw new InvalidArgumentError(`Give some of ${runStatuses.join(", ")}.`);
}

export function withScheduleFilter(command: Command, time = "was last edited, paused or resumed"): Command {
  return withFilter(command, time);
}

export function withPauseFilter(command: Command, time?: string): Command {
  return withScheduleFilter(command, time)
    .addOption(new Option("--reason <reason>", "only those paused for this reason").choices(pauseReasonNames))
    .option("--paused-by <actor>", "only those that this person or machine paused");
}

function commonFilter({ kind, workspace, schedule, since, until }: FilterOptions): RunFilter & ScheduleFilter {
  return { kind, workspaceId: workspace, scheduleId: schedule, since, until };
}

export function runFilterOf(options: FilterOptions): RunFilter {
  const { status: statuses, outcome: outcomeCode, cause, trigger } = options;
  return { ...commonFilter(options), statuses, outcomeCode, cause: cause?.trim(), trigger };
}

export function scheduleFilterOf(options: FilterOptions): ScheduleFilter {
  const { state, reason: pauseReason, pausedBy, suspended, awaitingAdoption } = options;
  return { ...commonFilter(options), state, pauseReason, pausedBy, suspended, awaitingAdoption };
}

export interface ActionOptions {
  actor: string;
  note?: string;
  json?: boolean;
}

export const defaultActor = process.env.USER || "operator";

export function withSignature(command: Command): Command {
  return command
    .addOption(new Option("--actor <name>", "who you are, for the record").default(defaultActor, "$USER"))
    .option("--note <text>", "why, for the record");
}

/** Calls an action until it is done, and adds up its batches. */
export async function allBatches(action: (pageToken: string) => Promise<Batch>): Promise<Omit<Batch, "nextPageToken">> {
  const { nextPageToken: first, ...total } = await action("");
  for (let pageToken = first; pageToken !== ""; ) {
    const batch = await action(pageToken);
    total.changed += batch.changed;
    if (batch.owedCount) total.owedCount = (total.owedCount ?? 0) + batch.owedCount;
    if (batch.skippedCount) total.skippedCount = (total.skippedCount ?? 0) + batch.skippedCount;
    total.left.push(...batch.left);
    pageToken = batch.nextPageToken;
  }
  return total;
}

/** Counts, and acts only if it is sure. Exits 1 if anything was left. */
export async function runAction(
  { actor, note, json }: ActionOptions,
  isSure: boolean,
  words: { noun: string; done: string; also?: string },
  action: (request: BatchRequest) => Promise<Batch>,
): Promise<void> {
  const total = await allBatches((pageToken) => action({ actor, note, pageToken, countOnly: !isSure }));
  if (total.left.length > 0) process.exitCode = 1;
  if (json) return printJson(total);
  if (words.also && total.matched > 0) console.error(words.also);
  if (!isSure) {
    const next = total.matched === 0 ? "" : " Nothing was changed; add --yes to go ahead.";
    return console.log(`Found ${count(total.matched, words.noun)}.${next}`);
  }
  for (const { workspaceId, scheduleId, runId, cause } of total.left)
    console.error(printable(`Left ${runId || scheduleId} of ${workspaceId}: ${cause}`));
  console.log(`${words.done} ${count(total.changed, words.noun)}.`);
  if (total.owedCount) console.log(`${count(total.owedCount, "past occurrence")} will run as soon as possible.`);
  if (total.skippedCount)
    console.log(
      `Passed over ${count(total.skippedCount, "occurrence")}; a backfill or \`tenure bulk catch-up\` can still run them.`,
    );
}
