// The options that `tenure preview` shares with `tenure schedules create` and `update`.

import { type Command, Option } from "commander";
import { CRON_DIALECTS, looksLikeCron, ROLLS } from "../../sdk/import-schedules.ts";
import type { RecurrenceInput } from "../../sdk/index.ts";

export type RecurrenceOptions = Pick<
  RecurrenceInput,
  "cron" | "start" | "timeZone" | "cronDialect" | "calendar" | "roll"
>;

export function addRecurrenceOptions(
  command: Command,
  defaultZone: string,
  defaultStart = "the current minute",
): Command {
  return command
    .addOption(new Option("--cron-dialect <dialect>", "whose cron it is (default: unix)").choices(CRON_DIALECTS))
    .option("--start <local time>", `such as 2027-01-29T17:00 (default: ${defaultStart})`)
    .option("--time-zone <zone>", `an IANA zone (default: ${defaultZone})`)
    .option("--calendar <name>", "a calendar of the config, for business days")
    .addOption(new Option("--roll <roll>", "what happens on a day that the calendar closes").choices(ROLLS));
}

/** On a command line a rule may be of either sort. No text is valid as both. */
export function toRecurrence(rule: string, options: RecurrenceOptions): RecurrenceInput {
  const { start, timeZone, cronDialect, calendar, roll } = options;
  return {
    ...(options.cron !== undefined || looksLikeCron(rule) ? { cron: rule } : { rrule: rule }),
    start,
    timeZone,
    cronDialect,
    calendar,
    roll,
  };
}
