import { DAY, type Direction, END_OF_TIME, formatWall, type Seek } from "./calendar.ts";
import { MAX_CLOSED_DAYS } from "./business-days.ts";
import { countedInstant, currentFinalInstant, MAX_REVISION } from "./count.ts";
import { excludesInstant, withoutDays } from "./exclusions.ts";
import { type Clockwork, type Firing, seekFiring } from "./firings.ts";
import type { Span } from "./periods.ts";
import { parseStart, type Plan, readRecurrence, type Recurrence } from "./recurrence.ts";
import { RolledPattern, rolledWall, type Rolling } from "./rolling.ts";

export interface Occurrence {
  /** Epoch milliseconds. */
  time: number;
  /** The nominal wall time, YYYY-MM-DDTHH:mm:ss: 02:30 even when a gap moved the occurrence to 03:30. */
  localTime: string;
}

/** The occurrences of one recurrence, before any rolling. No call's cost grows with the age of its start. Times are epoch milliseconds. */
export class Timetable {
  readonly #plan: Plan;
  readonly #clockwork: Clockwork;
  readonly #counted: number;

  constructor(plan: Plan, lastTime: number | null) {
    const { rule, exclusions, seek } = plan;
    this.#plan = plan;
    this.#clockwork = exclusions === undefined ? plan : { ...plan, seek: withoutDays(seek, exclusions.days) };
    if (rule.count === undefined) this.#counted = END_OF_TIME;
    else
      this.#counted =
        lastTime === null ? (countedInstant(plan, rule.count) ?? END_OF_TIME) : Math.floor(lastTime / 1000);
  }

  /** The first occurrence strictly after that time; undefined when the rule has ended. */
  next(after: number): Occurrence | undefined {
    return this.#find(Math.max(Math.floor(after / 1000) + 1, this.#plan.start - DAY), 1);
  }

  /** The instant of a local time in the recurrence's zone, whether or not it is an occurrence. */
  instantOf(localTime: string): number {
    return this.#plan.zone.instantOf(parseStart(localTime)) * 1000;
  }

  /** The occurrence that has this nominal local time, if there is one. */
  at(localTime: string): Occurrence | undefined {
    const found = this.next(this.instantOf(localTime) - 1);
    return found?.localTime === localTime ? found : undefined;
  }

  /** The other nominal times that run as one with an occurrence's. Only a roll makes any. */
  mergedWith(_localTime: string): string[] {
    return [];
  }

  /** The next `count` occurrences, or as many as remain. */
  list(after: number, count: number): Occurrence[] {
    const occurrences: Occurrence[] = [];
    while (occurrences.length < count) {
      const occurrence = this.next(occurrences.at(-1)?.time ?? after);
      if (occurrence === undefined) break;
      occurrences.push(occurrence);
    }
    return occurrences;
  }

  /** The last occurrence strictly before that time. */
  previous(before: number): Occurrence | undefined {
    return this.#find(this.#clampToEnd(Math.ceil(before / 1000) - 1), -1);
  }

  #find(from: number, direction: Direction): Occurrence | undefined {
    if (Number.isNaN(from)) throw new RangeError("A timetable needs a time in epoch milliseconds, and was given NaN");
    if (from < this.#plan.start - DAY || from > END_OF_TIME) return undefined;
    let firing = seekFiring(this.#clockwork, from, direction);
    while (firing !== undefined && this.#isExcluded(firing)) {
      firing = seekFiring(this.#clockwork, firing.instant + direction, direction);
    }
    if (firing === undefined || this.#isPastEnd(firing)) return undefined;
    return { time: firing.instant * 1000, localTime: formatWall(firing.wall) };
  }

  #isExcluded({ instant }: Firing): boolean {
    const { exclusions, zone } = this.#plan;
    return exclusions !== undefined && excludesInstant(exclusions, zone, instant);
  }

  #isPastEnd({ instant }: Firing): boolean {
    return instant > this.#counted + MAX_REVISION || instant > this.#clampToEnd(instant);
  }

  #clampToEnd(instant: number): number {
    const clamped = Math.min(instant, this.#plan.until);
    return clamped > this.#counted ? Math.min(clamped, currentFinalInstant(this.#plan, this.#counted)) : clamped;
  }
}

/** Those occurrences, moved to business days. The start, UNTIL, COUNT and EXDATE go by the nominal times. */
class RolledTimetable extends Timetable {
  readonly #plan: Plan;
  readonly #rolling: Rolling;
  readonly #pattern: RolledPattern;

  constructor(plan: Plan, lastTime: number | null, rolling: Rolling) {
    super(plan, lastTime);
    const { rule, start, zone, exclusions } = plan;
    const isEndless = rule.count === undefined && rule.until === undefined;
    const last = isEndless ? undefined : super.previous(END_OF_TIME * 1000);
    const end = isEndless ? END_OF_TIME : last ? parseStart(last.localTime) : -1;
    const seek = exclusions ? withoutDays(plan.seek, exclusions.days) : plan.seek;
    const nominal: Seek = (from, to, direction) => {
      const [first, limit] =
        direction > 0 ? [Math.max(from, start), Math.min(to, end)] : [Math.min(from, end), Math.max(to, start)];
      let wall = seek(first, limit, direction);
      while (wall !== undefined && exclusions && excludesInstant(exclusions, zone, zone.instantOf(wall))) {
        wall = seek(wall + direction, limit, direction);
      }
      return wall;
    };
    this.#plan = plan;
    this.#rolling = rolling;
    this.#pattern = new RolledPattern(nominal, rolling);
  }

  override next(after: number): Occurrence | undefined {
    return this.#find(Math.max(Math.floor(after / 1000) + 1, this.#plan.start - (MAX_CLOSED_DAYS + 2) * DAY, 0), 1);
  }

  override previous(before: number): Occurrence | undefined {
    return this.#find(Math.min(Math.ceil(before / 1000) - 1, END_OF_TIME), -1);
  }

  override instantOf(localTime: string): number {
    return this.#plan.zone.instantOf(rolledWall(this.#rolling, parseStart(localTime))) * 1000;
  }

  override mergedWith(localTime: string): string[] {
    const nominals = this.#pattern.nominalsOf(rolledWall(this.#rolling, parseStart(localTime)));
    return nominals.map(formatWall).filter((each) => each !== localTime);
  }

  #find(from: number, direction: Direction): Occurrence | undefined {
    if (!(from >= 0 && from <= END_OF_TIME)) return undefined;
    const firing = seekFiring({ ...this.#plan, start: 0, seek: this.#pattern.seek }, from, direction);
    if (firing === undefined || firing.instant < 0 || firing.instant > END_OF_TIME) return undefined;
    return { time: firing.instant * 1000, localTime: formatWall(this.#pattern.nominalOf(firing.wall)) };
  }
}

/** Throws a TenureError when the stored text can't be read. */
export function timetableOf(recurrence: Recurrence, plan: Plan = readRecurrence(recurrence)): Timetable {
  const { lastTime } = recurrence;
  return plan.rolling ? new RolledTimetable(plan, lastTime, plan.rolling) : new Timetable(plan, lastTime);
}

/** For a timetable that is not rolled. */
export function hasOccurrenceIn(timetable: Timetable, [first, last]: Span): boolean {
  const next = timetable.next(timetable.instantOf(formatWall(Math.max(first, 0))) - 1);
  return next !== undefined && next.time <= timetable.instantOf(formatWall(Math.min(last, END_OF_TIME)));
}
