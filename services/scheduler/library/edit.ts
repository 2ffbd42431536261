// Planning and saving edits, of one schedule or of many at a time. A person's edit and a changed default take the same steps.

import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import { compute } from "../../../libs/shared/processor.ts";
import type { Closing } from "../schedules/account.ts";
import { selectEarlierRulesOfEach } from "../schedules/changes.ts";
import { endPayloadsBefore } from "../schedules/payloads.ts";
import { continuingAt, type NewPosition, nextOccurrence, readableOccurrences } from "../schedules/position.ts";
import { type Edit, maxEntriesOfEdit, periodBegan, retime, type Retimed, spanOfEdit } from "../schedules/retiming.ts";
import type { StoredSchedule } from "../schedules/rows.ts";
import { openAccounts, roomsOf, saveAccounts } from "./account.ts";

/** What new timing does to a schedule's account. */
export type Retiming = Closing & Retimed;

export interface AskedEdit {
  old: StoredSchedule;
  /** Without one, the account is only brought up to date. */
  edit?: Omit<Edit, "earlier">;
}

/** For each schedule, its plan or why it cannot be edited now. It writes nothing. */
export async function planEdits(
  tx: Queryable,
  asked: readonly AskedEdit[],
  now: number,
): Promise<(Retiming | TenureError)[]> {
  const earlier = await selectEarlierRulesOfEach(
    tx,
    asked.map(({ old, edit }) => ({
      schedule: old,
      since: edit && periodBegan(edit.timing, now),
      calendars: [old.calendarDays, edit?.timing.calendarDays ?? null],
    })),
  );
  const edits = asked.map(({ edit }, index) => edit && { ...edit, earlier: earlier[index] ?? [] });
  // Many at a time are one party, so that they cannot crowd out the workspaces' own calls.
  const party = asked.length === 1 ? (asked[0]?.old.workspaceId ?? "") : "edits";
  const wanted = await Promise.all(
    asked.map(({ old }, index) =>
      compute(party, () => {
        const edit = edits[index];
        const once = edit?.timing.onceTime ?? null;
        const times = once === null ? [] : [[once, once] as const];
        return { schedule: old, local: edit && spanOfEdit(old, edit, now), times, limit: maxEntriesOfEdit };
      }),
    ),
  );
  const accounts = await openAccounts(tx, wanted, now);
  const rooms = await roomsOf(
    tx,
    asked.map(({ old }) => old),
  );
  return Promise.all(
    accounts.map((account, index) =>
      compute(party, () => {
        const edit = edits[index];
        if (edit === undefined) account.bringUpToDate();
        const retimed = edit ? retime(account, edit) : { warnings: [], newlyDueTime: undefined };
        return { ...account.close(rooms[index] ?? 0), ...retimed };
      }).catch((error: unknown) => (error instanceof TenureError ? error : Promise.reject(error))),
    ),
  );
}

export interface Edited {
  schedule: StoredSchedule & NewPosition;
  /** Undefined if its account stays as it is. */
  retiming: Retiming | undefined;
}

/** Writes edited schedules, and what their new timing makes owed or skipped. */
export async function saveEdited(tx: Queryable, edits: readonly Edited[]): Promise<void> {
  await saveAccounts(
    tx,
    edits.map((each) => ({ schedule: positioned(each), closing: each.retiming })),
  );
  const newlyDue = edits.flatMap(({ schedule, retiming }) =>
    retiming?.newlyDueTime === undefined ? [] : [{ schedule, time: retiming.newlyDueTime }],
  );
  await endPayloadsBefore(tx, newlyDue);
}

function positioned({ schedule, retiming }: Edited): StoredSchedule & NewPosition {
  if (retiming === undefined) {
    // It keeps its next occurrence, even an overdue one. Its jitter may have changed.
    const goesOn = schedule.state === "enabled" && readableOccurrences(schedule);
    return goesOn ? { ...schedule, ...continuingAt(schedule, nextOccurrence(schedule)) } : schedule;
  }
  const retimed = { ...schedule, carryover: retiming.carryover };
  return schedule.state === "paused" ? retimed : { ...retimed, ...continuingAt(retimed, retiming.next) };
}
