import { expect, test } from "vitest";
import { resolveRecurrence, warningsFor } from "./index.ts";

const NOW = Date.parse("2030-01-01T00:00Z");

function warn(rrule: string, start: string): ReturnType<typeof warningsFor> {
  return warningsFor(resolveRecurrence({ rrule, start }, { timeZone: "Europe/Berlin", now: NOW }), NOW);
}

test.each([
  [
    "FREQ=MONTHLY;SKIP=OMIT",
    "2030-01-31T09:00",
    "short_months_skipped",
    "February, April, June, September or November",
  ],
  ["FREQ=MONTHLY;SKIP=OMIT", "2030-01-30T09:00", "short_months_skipped", "use BYMONTHDAY=28,29,30;BYSETPOS=-1"],
  ["FREQ=YEARLY;SKIP=OMIT", "2028-02-29T09:00", "short_months_skipped", "use BYMONTH=2;BYMONTHDAY=28,29;BYSETPOS=-1"],
  ["FREQ=MONTHLY;BYDAY=5TU", "2030-01-29T09:00", "short_months_skipped", "use BYDAY=-1TU"],
  ["FREQ=YEARLY", "2030-03-31T02:15", "clock_change_gap", "The 02:15 occurrence runs at 03:15"],
  ["FREQ=YEARLY", "2030-10-27T02:15", "clock_change_repeat", "runs once"],
  ["FREQ=HOURLY;BYMONTH=3", "2030-03-01", "clock_change_gap", "skipped"],
  ["FREQ=HOURLY;BYMONTH=10", "2030-10-01", "clock_change_repeat", "twice"],
  ["FREQ=WEEKLY;BYDAY=FR", "2030-01-01T09:00", "start_off_pattern", "4 January 2030 at 09:00"],
  ["FREQ=WEEKLY;INTERVAL=2\nEXDATE:20300118", "2030-01-04T09:00", "period_without_run", "a whole 2-week period"],
  ["FREQ=DAILY;COUNT=2", "2029-05-01T09:00", "rule_ended", "2 May 2029 at 09:00"],
  ["FREQ=DAILY;COUNT=1\nEXDATE:20300501", "2030-05-01T09:00", "rule_ended", "no occurrences"],
])("%s from %s warns %s", (rrule, start, code, words) => {
  expect(warn(rrule, start)).toEqual([{ code, message: expect.stringContaining(words) }]);
});

test.each([
  ["a time that no change touches", "FREQ=DAILY", "2030-01-01T09:00"],
  ["days that no change touches", "FREQ=WEEKLY", "2030-01-01T02:30"],
  ["a rule that ends before the change", "FREQ=DAILY;COUNT=30", "2030-01-01T02:30"],
  ["a rule that begins after the coming year", "FREQ=HOURLY", "2031-02-01"],
  ["excluded changes", "FREQ=DAILY;BYHOUR=2,12\nEXDATE:20300331T023000,20301027T023000", "2030-01-01T02:30"],
  ["a clamped date", "FREQ=MONTHLY;BYMONTHDAY=28,29,30;BYSETPOS=-1", "2030-01-30T09:00"],
  ["an INTERVAL that meets only long months", "FREQ=MONTHLY;INTERVAL=6", "2030-01-31T09:00"],
])("is silent about %s", (_, rrule, start) => {
  expect(warn(rrule, start)).toEqual([]);
});
