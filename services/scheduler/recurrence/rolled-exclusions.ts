// EXDATE goes by nominal times, and a person sees rolled ones. This finds the values for which that matters.

import { DAY, dayOfWall } from "./calendar.ts";
import { daySpanOf } from "./periods.ts";
import type { Plan } from "./recurrence.ts";
import { sourcesOf } from "./rolling.ts";
import type { Stamp } from "./rule.ts";
import { hasOccurrenceIn, type Timetable } from "./timetable.ts";

/** The nominal days or times that still run on an excluded one, because they are rolled there. */
export function rolledOnto({ form, wall }: Stamp, { rolling }: Plan, nominal: Timetable): Stamp[] {
  if (rolling === undefined || form === "utc") return [];
  const day = dayOfWall(wall);
  return sourcesOf(rolling, day)
    .filter((source) => source !== day)
    .map((source) => ({ form, wall: wall + (source - day) * DAY }))
    .filter((each) => hasOccurrenceIn(nominal, form === "date" ? daySpanOf(each.wall) : [each.wall, each.wall]));
}
