// A schedule's account of its occurrences. This is the home of the rule that every operation keeps:
//
//   From a schedule's first save, each occurrence has run, is owed, or lies in a skipped row that says why. No period
//   runs twice. The spans of runs and skipped rows tile time.
//
// The account is a chain of entries, in which each one's span begins where the one before it ends. The dispatcher only
// adds the next occurrence to its end. An edit, a resume or a backfill opens it, brings it up to date, changes the fate of
// some entries, and saves what `close` returns. A run's entry never changes, since its handler has been given its span.
// This file is pure: `library/account.ts` reads and writes the rows.

import { TenureError } from "../../../libs/shared/errors.ts";
import { isWithin, type LocalSpan, type Occurrence } from "../recurrence/index.ts";
import type { Entry, Fate } from "./entries.ts";
import { graceMs, missedRange, nextOccurrence, readableOccurrences } from "./position.ts";
import { occurrencesIn, type SkippedRange, splitRange } from "./range.ts";
import type { StoredSchedule } from "./rows.ts";
import {
  type Carryover,
  dueTimeOf,
  type Neighbours,
  type Occurrences,
  occurrencesOf,
  previousTimeOf,
  type Timing,
} from "./timing.ts";

/** One occurrence of an entry. */
export interface Accounted extends Occurrence {
  fate: Fate;
}

export interface OwedRun extends Occurrence, Neighbours {
  timeZone: string;
  dueTime: number;
  staleTime: number | null;
}

/** What has to be written when an account is closed. */
export interface Closing {
  deletedIds: string[];
  skipped: SkippedRange[];
  owed: OwedRun[];
  /** For the schedule's timing, so that its next run's span begins where the account ends. */
  carryover: Carryover | null;
  /** The first occurrence that has no entry. */
  next: Occurrence | undefined;
}

export class Account {
  readonly schedule: StoredSchedule;
  /** The database's time. After a step back of its clock, it is the time that the account had reached. */
  readonly now: number;
  readonly #clock: number;
  readonly #storedIds: readonly string[];
  /** In order of time. They are the stored ones that the operation needs, and always the last. */
  #entries: Entry[];
  #timing: Timing;
  /** Where the next entry's span begins. An `untilTime` of Infinity says that it follows on whatever has passed. */
  #link: Omit<Carryover, "covered"> | null;
  /** The first of the past occurrences that are left to the dispatcher. */
  #left: Occurrence | undefined;

  constructor(schedule: StoredSchedule, entries: readonly Entry[], now: number) {
    this.schedule = schedule;
    this.#entries = entries.toSorted(byTime);
    this.#storedIds = entries.flatMap(({ id }) => id ?? []);
    this.#timing = schedule;
    this.#link = schedule.carryover;
    this.#clock = now;
    this.now = Math.max(now, this.#endTime ?? 0);
  }

  get entries(): readonly Entry[] {
    return this.#entries;
  }

  /** Where the last entry ends, be it pruned or not. */
  get #endTime(): number | undefined {
    const time = Math.max(this.#entries.at(-1)?.throughTime ?? -1, this.schedule.prunedThroughTime ?? -1);
    return time < 0 ? undefined : time;
  }

  /** The occurrences that have entries in a stretch of local time, in order. An entry gives at most `limit`. */
  within(span: LocalSpan, limit: number): Accounted[] {
    return this.#entries.flatMap((entry) => {
      const { first, throughTime, fate } = entry;
      if (first.time === throughTime) return isWithin(span, first.localTime) ? [{ ...first, fate }] : [];
      return occurrencesIn(entry, span, limit).map((each) => ({ ...each, fate }));
    });
  }

  /**
   * Gives an entry to each occurrence that has come and has none. An enabled schedule owes them, as far as its policy for
   * missed runs says. In a pause they wait for the resume if they were due before it, and are otherwise paused time.
   * The time for which a default is withdrawn is skipped, whatever its state.
   */
  bringUpToDate(): void {
    const { schedule } = this;
    const occurrences = readableOccurrences(schedule);
    const first = this.#firstWithoutEntry(occurrences);
    const add = (time: number, fate: Fate): void => {
      const from = this.#firstWithoutEntry(occurrences);
      const last = occurrences?.previous(Math.min(time, this.now) + 1);
      if (from && last && from.time <= last.time) this.add(from, fate, last.time).isOverdue = true;
    };
    if (first === undefined || first.time > this.now) return;
    const until = schedule.withdrawnTime ?? this.now;
    if (occurrences === undefined) this.add(first, "retimed");
    else if (schedule.state !== "paused") {
      const judgedAt = schedule.waitReason === "limits" ? (schedule.claimTime as number) : this.now;
      add(missedRange(schedule, occurrences, judgedAt)?.throughTime ?? -1, "missed");
      add(until, "owed");
    } else {
      if (schedule.onceTime !== null) add(this.now, "awaiting_resume");
      else if (schedule.missedRuns === "all") add(Math.min(schedule.lastPauseTime ?? -1, until), "awaiting_resume");
      add(until, "paused");
    }
    if (schedule.withdrawnTime) add(this.now, "withdrawn");
  }

  #firstWithoutEntry(occurrences: Occurrences | undefined): Occurrence | undefined {
    const { schedule } = this;
    // The time of an import is the old scheduler's, until it is resumed.
    if ((schedule.state === "ended" && !schedule.withdrawnTime) || schedule.pauseReason === "imported")
      return undefined;
    if (occurrences === undefined) return nextOccurrence(schedule);
    if (schedule.onceTime !== null) return this.#onceWithoutEntry(schedule);
    const [next, end] = [nextOccurrence(schedule), this.#endTime ?? -1];
    if (next !== undefined) return next.time > end ? next : occurrences.next(end);
    const since = [end, activeTimeOf(schedule), schedule.timingChangeTime ?? -1, schedule.carryover?.untilTime ?? -1];
    const found = occurrences.next(Math.max(...since));
    // New zone data can have moved the last one's local time past its entry.
    const last = this.#entries.at(-1)?.first;
    const hasMoved =
      found && found.localTime === last?.localTime && occurrences.next(last.time - 1)?.time !== last.time;
    return hasMoved ? occurrences.next(found.time) : found;
  }

  #onceWithoutEntry(timing: Timing): Occurrence | undefined {
    const once = occurrencesOf(timing).next(-Infinity) as Occurrence;
    // Its entry is a little later if it was added behind others.
    const hasEntry = this.#entries.some(
      ({ first }) => first.time === once.time || (first.time > once.time && first.localTime === once.localTime),
    );
    // A pause forgets the next occurrence, so only its row says that it has run.
    const { state, onceTime, prunedThroughTime } = this.schedule;
    const isPruned = state === "paused" && once.time === onceTime && once.time <= (prunedThroughTime ?? -1);
    return hasEntry || isPruned ? undefined : once;
  }

  /**
   * Adds occurrences of the present timing to the end of the chain. A change of zone or day can put one before the entry
   * that it follows; it is then a millisecond after that.
   */
  add(occurrence: Occurrence, fate: Fate, throughTime = occurrence.time): Entry {
    const timing = this.#timing;
    const first = { ...occurrence, time: Math.max(occurrence.time, (this.#endTime ?? -1) + 1) };
    const entry: Entry = {
      first,
      throughTime: Math.max(throughTime, first.time),
      previousTime: this.#spanStartOf(occurrence.time),
      timeZone: timing.timeZone,
      timing,
      fate,
    };
    this.#entries.push(entry);
    this.#link = { previousTime: entry.throughTime, untilTime: Infinity };
    return entry;
  }

  #spanStartOf(time: number): number | null {
    const [link, occurrences] = [this.#link, readableOccurrences(this.#timing)];
    if (link?.untilTime === Infinity || occurrences === undefined) return link?.previousTime ?? null;
    const start = previousTimeOf({ ...this.#timing, carryover: link && { ...link, covered: [] } }, occurrences, time);
    // An import's last run is not exactly on its occurrence, so only a row is a lower bound.
    const end = this.#entries.at(-1)?.throughTime;
    return end === undefined ? start : Math.max(start ?? 0, end);
  }

  /** Takes the last occurrence off the chain, so that it can come again at another time. False if this is not that one. */
  takeBack({ time }: Occurrence): boolean {
    if (this.#entries.at(-1)?.throughTime !== time) return false;
    this.#split(time - 1);
    this.#pop();
    return true;
  }

  #pop(): Entry {
    const last = this.#entries.pop() as Entry;
    this.#link = last.previousTime === null ? null : { previousTime: last.previousTime, untilTime: Infinity };
    return last;
  }

  /** Gives another fate to the occurrences from one time through another that have one of these. Returns their entries. */
  change(fates: readonly Fate[], fate: Fate, from = -Infinity, through = Infinity): Entry[] {
    this.#split(from - 1, fates);
    this.#split(through, fates);
    const changed = this.#entries.filter(
      (entry) => fates.includes(entry.fate) && entry.first.time >= from && entry.throughTime <= through,
    );
    for (const entry of changed) Object.assign(entry, { fate, id: undefined, isOverdue: false });
    return changed;
  }

  /** Makes an entry end at or before a time, and the next begin after it. */
  #split(time: number, fates?: readonly Fate[]): void {
    const index = this.#entries.findIndex(({ first, throughTime }) => first.time <= time && time < throughTime);
    const entry = this.#entries[index];
    if (entry === undefined || fates?.includes(entry.fate) === false) return;
    const parts = splitRange(entry, time).map((part) => ({ ...entry, ...part, id: undefined }));
    this.#entries.splice(index, 1, ...parts);
  }

  /**
   * Owes a past occurrence that has no entry: one from before the first save, or one that was excluded at the time. It
   * takes up time that no span has, and otherwise its span is empty. `isLast` says that no other is missing between it
   * and the entry that follows, so that it reaches exactly to that one's span.
   */
  insert(occurrence: Occurrence, isLast: boolean): void {
    const timing = this.#timing;
    const occurrences = occurrencesOf(timing);
    this.#split(occurrence.time);
    const upcoming = nextOccurrence(this.schedule) ?? occurrences.next(this.now);
    if (this.schedule.state === "enabled") this.#left = upcoming;
    const index = this.#entries.findLastIndex(({ first }) => first.time < occurrence.time) + 1;
    const [before, after] = [this.#entries[index - 1], this.#entries[index]];
    const low = before?.throughTime ?? this.schedule.prunedThroughTime ?? -1;
    // An empty span lies within a later one. If that was not read, it may reach back over this occurrence too.
    const spanning = this.#entries.slice(index).find(({ previousTime, first }) => previousTime !== first.time);
    const start = after ? spanning?.previousTime : upcoming && this.#spanStartOf(upcoming.time);
    const high = after && (spanning === undefined || spanning.isFirst) ? -1 : (start ?? occurrence.time);
    if (after === undefined && (high <= low || high < occurrence.time)) return void this.add(occurrence, "owed");

    const own = occurrences.previous(occurrence.time)?.time ?? null;
    const reaches = isLast || (occurrences.next(occurrence.time)?.time ?? 0) > high;
    const isFree = Math.max(low, own ?? low) < high && high < (after?.first.time ?? Infinity);
    const time = reaches && isFree ? high : occurrence.time;
    // The entry before may have been given another time, or stand for the occurrence before this one under another timing.
    const follows = before !== undefined && (own === null || own <= low || this.#isLinkedTo(before, occurrence));
    const previousTime = time > high || time <= low ? time : follows ? low : own;
    const first = { ...occurrence, time };
    this.#entries.splice(index, 0, {
      first,
      throughTime: time,
      previousTime,
      timeZone: timing.timeZone,
      timing,
      fate: "owed",
    });
  }

  #isLinkedTo(before: Entry, occurrence: Occurrence): boolean {
    return before.first.localTime === occurrencesOf(this.#timing).previous(occurrence.time)?.localTime;
  }

  /**
   * From here on the account is of another timing, in which the `covered` local times are no occurrences. `firstTime` is that
   * of the first past one that is to be added.
   */
  retime(timing: Timing, covered: Carryover["covered"], firstTime = this.now + 1): void {
    const occurrences = readableOccurrences(this.schedule);
    const next = this.#firstWithoutEntry(occurrences);
    const end = this.#endTime;
    const start = this.#link?.untilTime === Infinity ? this.#link.previousTime : next && this.#spanStartOf(next.time);
    // Time from before the first save, that a backfill may yet fill, is not added to the span of the next run.
    const hasGap = this.#link?.untilTime !== Infinity && (start ?? -1) > (end ?? -1);
    const previousTime = hasGap ? end : Math.max(start ?? end ?? -1, this.#entries.at(-1)?.throughTime ?? -1);
    const isKnown = end !== undefined && previousTime !== undefined;
    this.#link = isKnown ? { previousTime, untilTime: hasGap ? previousTime : Infinity } : null;
    this.#timing = { ...timing, carryover: covered.length > 0 ? { previousTime: 0, untilTime: 0, covered } : null };
    if (timing.onceTime !== null) this.#split(timing.onceTime);
    else if (this.#link?.untilTime !== Infinity) this.#reachBackToSave(firstTime);
  }

  /** The first span must not begin at an occurrence that only the new timing has had since the first save. */
  #reachBackToSave(firstTime: number): void {
    const [{ createTime, pauseReason }, occurrences] = [this.schedule, occurrencesOf(this.#timing)];
    if (pauseReason === "imported" || (occurrences.previous(firstTime)?.time ?? 0) <= createTime) return;
    const previousTime = Math.max(occurrences.previous(createTime + 1)?.time ?? createTime, this.#endTime ?? 0);
    this.#link = { previousTime, untilTime: Infinity };
  }

  /** Takes what has just been found owed off the end of the chain, so that the dispatcher runs it, however much it is. */
  leaveToDispatcher(): void {
    if (this.schedule.withdrawnTime) return;
    for (
      let last = this.#entries.at(-1);
      last?.fate === "owed" && last.timing === this.#timing;
      last = this.#entries.at(-1)
    ) {
      this.#left = this.#pop().first;
    }
  }

  /** The occurrence from which the dispatcher goes on, once the account is up to date. */
  get next(): Occurrence | undefined {
    const timing = this.#timing;
    if (timing.onceTime !== null) return this.#onceWithoutEntry(timing);
    return this.#left ?? readableOccurrences(timing)?.next(this.now);
  }

  /** `room` is how many more runs the schedule may have queued. */
  close(room: number): Closing {
    const timing = this.#timing;
    const { next } = this;
    const kept = new Set(this.#entries.map(({ id }) => id));
    const owed: OwedRun[] = [];
    const skipped: SkippedRange[] = [];
    for (const [index, entry] of this.#entries.entries()) {
      const { fate } = entry;
      if (fate === "owed") owed.push(...this.#runsOf(index, next, room + 1));
      else if (fate !== "run" && entry.id === undefined) skipped.push({ ...entry, cause: fate });
      if (owed.length > Math.max(room, 0)) throw tooManyOwed();
    }
    const link = this.#link;
    const covered = timing.carryover?.covered ?? [];
    const bound = Math.max(link?.previousTime ?? 0, Math.min(this.now, (next?.time ?? Infinity) - 1));
    const carryover = link && { previousTime: link.previousTime, untilTime: Math.min(link.untilTime, bound), covered };
    return { deletedIds: this.#storedIds.filter((id) => !kept.has(id)), skipped, owed, carryover, next };
  }

  #runsOf(place: number, next: Occurrence | undefined, limit: number): OwedRun[] {
    const { schedule } = this;
    const entry = this.#entries[place] as Entry;
    const following = this.#entries[place + 1]?.first ?? next;
    // A skipped row may not say where its span begins.
    const own = entry.previousTime ?? readableOccurrences(entry.timing)?.previous(entry.first.time)?.time ?? -1;
    const start = entry.previousTime ?? Math.max(own, this.#entries[place - 1]?.throughTime ?? -1);
    const list = occurrencesIn(entry, undefined, Math.max(limit, 1));
    return list.map((each, index) => {
      const occurrences = entry.isOverdue ? occurrencesOf(schedule) : undefined;
      const dueTime = occurrences ? dueTimeOf(schedule, occurrences, each.time) : Math.max(this.#clock, each.time);
      const mayGoStale = entry.isOverdue && schedule.missedRuns === "skip" && schedule.waitReason !== "limits";
      return {
        ...each,
        timeZone: entry.timeZone,
        previousTime: list[index - 1]?.time ?? (start < 0 ? null : start),
        nextTime: (list[index + 1] ?? following)?.time ?? null,
        dueTime,
        staleTime: mayGoStale ? dueTime + graceMs : null,
      };
    });
  }
}

function byTime(one: Entry, other: Entry): number {
  return one.first.time - other.first.time;
}

/** A row from before that time was kept has been resumed, if at all, no later than its last change. */
export function activeTimeOf({ activeTime, lastPauseTime, createTime, updateTime }: StoredSchedule): number {
  return activeTime ?? (lastPauseTime === null ? createTime : updateTime);
}

export function tooManyOwed(): TenureError {
  const message =
    "More occurrences are overdue than a schedule can have queued; let it catch up first, or send skip_overdue: true to record them as skipped";
  return new TenureError("failed_precondition", "too_many_overdue", message, { field: "skip_overdue" });
}
