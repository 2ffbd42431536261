import { expect, test } from "vitest";
import { encodeCalendar, resolveRecurrence, warningsFor } from "./index.ts";

const calendars = new Map([["us", encodeCalendar("us", [5, 6], [])]]);
const defaults = { timeZone: "UTC", now: Date.parse("2030-01-01T00:00Z"), calendars };

function warn(rrule: string): ReturnType<typeof warningsFor> {
  const input = { rrule, start: "2030-01-01T09:00", calendar: "us", roll: "following" } as const;
  return warningsFor(resolveRecurrence(input, defaults), defaults.now);
}

// 1 June 2030 is a Saturday.
test.for([
  ["FREQ=MONTHLY\nEXDATE:20300603", "3 June 2030", "1 June 2030"],
  ["FREQ=MONTHLY\nEXDATE:20300603T090000", "3 June 2030 at 09:00", "1 June 2030 at 09:00"],
  ["FREQ=DAILY\nEXDATE:20300603", "3 June 2030", "1 June 2030 and 2 June 2030"],
])("%j leaves a run on %s, and the warning says to exclude %s", ([rrule = "", rolled, nominal]) => {
  const message = `A run still falls on ${rolled}, because it is moved there from a closed day. To skip it, exclude ${nominal}.`;
  expect(warn(rrule)).toEqual([{ code: "exclusion_misses_rolled_run", message }]);
});

test.for([
  ["FREQ=MONTHLY\nEXDATE:20300601", "period_without_run"],
  ["FREQ=DAILY\nEXDATE:20300601,20300602,20300603", "period_without_run"],
  ["FREQ=MONTHLY\nEXDATE:20300604", "exclusion_matches_nothing"],
])("%j warns only %s", ([rrule = "", expected]) => {
  expect(warn(rrule).map(({ code }) => code)).toEqual([expected]);
});
