import { dateOfDay, dayOfWall, daysInMonth } from "./calendar.ts";
import { listOf, monthName, ordinal, weekdayName } from "./english.ts";
import type { Plan } from "./recurrence.ts";
import { numbersWeekdaysInYear, type Rule, WEEKDAY_CODES } from "./rule.ts";

const COMMON_YEAR = 2001;

/** Says which months lack a day that the rule asks for, and how to keep them. */
export function explainShortMonths(plan: Plan): string | undefined {
  return explainMissingDate(plan) ?? explainMissingWeekday(plan.rule);
}

/** True if a month that the rule runs in can be shorter than one of its days. */
export function lacksADay(plan: Plan): boolean {
  return monthsVisited(plan).some((month) => plan.rule.monthDays.some((day) => day > daysInMonth(COMMON_YEAR, month)));
}

function explainMissingDate(plan: Plan): string | undefined {
  const { nearestWeekday } = plan.rule;
  const monthDays = nearestWeekday === undefined ? plan.rule.monthDays : [nearestWeekday];
  // A rule that names the last day, or the 28th too, has already provided for short months.
  const provides = plan.rule.skip === "BACKWARD" || monthDays.includes(-1) || monthDays.includes(28);
  const day = monthDays.findLast((value) => value > 28 && !provides) ?? monthDays.find((value) => value < -28);
  if (day === undefined) return undefined;
  const short = monthsVisited(plan).filter((month) => daysInMonth(COMMON_YEAR, month) < Math.abs(day));
  if (short.length === 0) return undefined;

  const months = Math.abs(day) === 29 ? "February, except in leap years" : listOf(short.map(monthName), "or");
  const fact = `There is no ${ordinal(day)}${day < 0 ? " day" : ""} in ${months}, so that occurrence is skipped.`;
  // A step such as */2 reaches the 31st without anybody having asked for it.
  if (plan.rule.isCron && monthDays.length > 3) return undefined;
  const last = nearestWeekday === undefined ? "last day of the month, write L" : "last weekday of the month, write LW";
  if (plan.rule.isCron) return day < 0 ? fact : `${fact} For the ${last} as the day.`;
  if (day < 0) return `${fact} For the first day of the month, use BYMONTHDAY=1.`;
  const { frequency, months: named, hours, minutes, seconds, weekdays, positions } = plan.rule;
  // A YEARLY rule takes its month from the start only while it has no BYMONTHDAY.
  const inMonths = frequency === "YEARLY" && named.length > 0 ? `BYMONTH=${named.join()};` : "";
  const canClamp =
    (frequency === "MONTHLY" || (frequency === "YEARLY" && named.length === 1)) &&
    monthDays.length * hours.length * minutes.length * seconds.length === 1 &&
    weekdays.length + positions.length === 0;
  if (day < 31 && canClamp) {
    const days = day === 29 ? "28,29" : "28,29,30";
    return `${fact} To run on the last day of a shorter month, use ${inMonths}BYMONTHDAY=${days};BYSETPOS=-1.`;
  }
  const days = [...monthDays.filter((value) => value !== day), -1];
  return `${fact} To run on the last day of the month instead, use ${inMonths}BYMONTHDAY=${days.join()}.`;
}

function explainMissingWeekday(rule: Rule): string | undefined {
  const fifth = rule.weekdays.find(({ nth }) => Math.abs(nth) === 5);
  if (fifth === undefined || numbersWeekdaysInYear(rule)) return undefined;
  const name = weekdayName(fifth.weekday);
  const nth = fifth.nth > 0 ? -1 : 1;
  const spelling = rule.isCron ? "L in place of #5" : `BYDAY=${nth}${WEEKDAY_CODES[fifth.weekday]}`;
  const fix = `For the ${ordinal(nth)} ${name} of the month, use ${spelling}.`;
  return `Most months have only four ${name}s, so that occurrence is skipped in them. ${fix}`;
}

function monthsVisited({ rule, start }: Plan): number[] {
  const first = dateOfDay(dayOfWall(start)).month - 1;
  const step = rule.frequency === "MONTHLY" ? rule.interval : 1;
  const visited = new Set(Array.from({ length: 12 }, (_, index) => ((first + index * step) % 12) + 1));
  return [...visited].filter((month) => rule.months.length === 0 || rule.months.includes(month)).sort((a, b) => a - b);
}
