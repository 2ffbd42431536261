import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { eventLoopSharer } from "../../../libs/shared/waiting.ts";
import { localTimeOf, recounted, type Recurrence } from "../recurrence/index.ts";
import { isUnfenced } from "../runs/fence.ts";
import type { RunStore } from "../runs/store.ts";
import { continuingAt, type NewPosition, type Position, readableOccurrences } from "../schedules/position.ts";
import { computedWith, savePositions, selectPosition, zoneData } from "../schedules/rows.ts";
import { occurrencesOf, recurrenceOf } from "../schedules/timing.ts";

const batch = 1000;

/**
 * A stored next occurrence is an instant, and governments change which instant a wall time is. This brings those that
 * older zone data gave up to date, or an older reading of their rule. It never goes back to older data, so old and new processes can run side by side.
 */
export async function refreshZones(store: RunStore, signal: AbortSignal): Promise<void> {
  for (let after: number | undefined = 0; after !== undefined && !signal.aborted; ) {
    const from: number = after;
    const { last, moved } = await store.db.transaction(async (tx) => {
      const stale = await lockStale(tx, from);
      const checked: NewPosition[] = [];
      const share = eventLoopSharer();
      for (const schedule of stale) {
        checked.push(withoutGap(underCurrentZoneData(schedule), schedule.now));
        await share();
      }
      const changes = checked.filter(({ nextTime }, index) => nextTime !== stale[index]?.nextTime);
      await savePositions(tx, changes);
      await markCurrent(tx, checked);
      return { last: stale.length === batch ? stale.at(-1)?.key : undefined, moved: changes.length };
    });
    if (moved > 0) store.log.info({ schedules: moved, zoneData }, "moved next occurrences to follow new zone data");
    after = last;
  }
}

/** The same schedule, with its next occurrence at the instant that its wall time now is, and its COUNT counted again. */
function underCurrentZoneData(schedule: Position): NewPosition {
  const { nextTime, nextLocalTime, timeZone } = schedule;
  try {
    const recurrence = recurrenceOf(schedule) as Recurrence;
    const counted = schedule.countEndTime && recounted(recurrence);
    const current = { ...schedule, countEndTime: counted };
    if (nextTime === null || nextLocalTime === null) return current;
    const occurrences = occurrencesOf(current);
    const instant = localTimeOf(nextTime, timeZone) === nextLocalTime ? nextTime : occurrences.instantOf(nextLocalTime);
    return continuingAt(current, occurrences.next(instant - 1));
  } catch {
    // The claim pauses a schedule that cannot be read.
    return schedule;
  }
}

/** An older reading of the rule passed over the last day of a month that lacks the start's day. */
function withoutGap(schedule: NewPosition, now: number): NewPosition {
  const first = schedule.state === "paused" ? undefined : readableOccurrences(schedule)?.next(now);
  // Any other could be one that has run, and that new zone data has moved past the present.
  const isMonthEnd = first !== undefined && first.localTime.slice(8, 10) < (schedule.start?.slice(8, 10) ?? "");
  return isMonthEnd && isShortMonthEnd(first.localTime) && first.time < (schedule.nextTime ?? Infinity)
    ? continuingAt(schedule, first)
    : schedule;
}

function isShortMonthEnd(localTime: string): boolean {
  return new Date(Date.parse(`${localTime}Z`) + 86_400_000).getUTCDate() === 1;
}

function lockStale(tx: Transaction, afterKey: number): Promise<readonly (Position & { now: number })[]> {
  return tx.any(typed<Position & { now: number }>`
    select ${selectPosition}, (select tenure.ms(tenure.now())) as now from tenure.schedules s
    where s.key > ${afterKey} and s.zone_data collate "C" < ${computedWith} and s.rrule is not null and ${isUnfenced}
    order by s.key limit ${batch} for no key update skip locked`);
}

async function markCurrent(tx: Transaction, schedules: readonly Position[]): Promise<void> {
  if (schedules.length === 0) return;
  await tx.query(sql.unsafe`
    update tenure.schedules s set zone_data = ${computedWith}, count_ends_at = tenure.instant(c.count_end)
    from ${sql.unnest(
      schedules.map(({ key, countEndTime }) => [key, countEndTime]),
      ["int8", "float8"],
    )} c (key, count_end)
    where s.key = c.key`);
}
