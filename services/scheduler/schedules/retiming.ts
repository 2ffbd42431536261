// What an edit of a schedule's timing does to its account, so that no period runs twice and none is dropped. It is pure.

import { TenureError } from "../../../libs/shared/errors.ts";
import {
  type ComparedPeriod,
  compareRecurrences,
  type Comparison,
  instantsShowing,
  isWithin,
  localReachOf,
  type LocalSpan,
  localTimeInWords,
  localTimeOf,
  MAX_BEATS,
  type Occurrence,
  periodsAround,
  type Recurrence,
  timetableOf,
  type Warning,
} from "../recurrence/index.ts";
import { type Account, type Accounted, activeTimeOf, tooManyOwed } from "./account.ts";
import type { EarlierRule } from "./changes.ts";
import type { Fate } from "./entries.ts";
import { readableOccurrences } from "./position.ts";
import type { StoredSchedule } from "./rows.ts";
import {
  forRecentRules,
  isCovered,
  isSameTiming,
  type Occurrences,
  occurrencesOf,
  recurrenceOf,
  rolledAhead,
  type Timing,
} from "./timing.ts";

export const periodChoices = ["run", "skip"] as const;
export type PeriodChoice = (typeof periodChoices)[number];

export interface Edit {
  timing: Timing;
  /** The rules before the present one, newest first, as far back as the new timing's current period goes. */
  earlier: readonly EarlierRule[];
  skipOverdue: boolean;
  /**
   * For a current period that a change of cadence would double or empty. With `ask`, it is skipped and warned of.
   * With `once`, it is neither: a second run is left out, and a missing one runs now.
   */
  currentPeriod?: PeriodChoice | "ask" | "once";
}

/** A period in which the nth beat of a rule becomes the nth of the new timing. */
interface Move extends ComparedPeriod {
  /** The present timing, or for a move that is made in steps an earlier one. */
  source: Timing & Partial<EarlierRule>;
}

/** What became of a beat that is moved. `passed`: its time came before the schedule was saved. */
interface Beat {
  time: number;
  localTime: string;
  state: "run" | "to come" | "passed" | "no occurrence";
  entry?: Accounted;
}

const lastLocalTime = "9999-12-30T00:00:00";
/** An edit across zones looks at a day of seconds. */
export const maxEntriesOfEdit = 100_000;

/** The local times whose entries an edit depends on. */
export function spanOfEdit(old: StoredSchedule, edit: Edit, now: number): LocalSpan {
  const comparison = compare(old, edit.timing, now);
  const periods = [...movesOf(old, edit, comparison, now), ...(comparison?.changed ?? [])];
  // An hour back covers a clock change.
  const { first } = reachOf(edit.timing, now - 3_600_000);
  const [, day] = daysOf(edit.timing)?.(first) ?? [];
  const times = [day?.beats.length === 1 ? day.first : first, ...periods.map((period) => period.first)];
  return { first: times.sort()[0] as string, last: lastLocalTime };
}

/** When the period that a timing is now in began. Undefined for a single time. */
export const periodBegan = forRecentRules((timing, now) => {
  const [period] = daysOf(timing)?.(reachOf(timing, now).first) ?? [];
  if (period === undefined) return undefined;
  const began = occurrencesOf(timing).instantOf(period.first);
  // Its first occurrence may have been rolled to before it.
  return timing.calendarDays === null ? began : Math.min(began, instantsShowing(period.first)[0]);
});

const daysOf = forRecentRules((timing) => {
  const recurrence = readableOccurrences(timing) && recurrenceOf(timing);
  return recurrence && periodsAround(recurrence);
});

/** The earliest local time that a timing can run after `time`, and the latest that it can run before. */
const reachOf = forRecentRules((timing, time): LocalSpan => {
  const [recurrence, clock] = [recurrenceOf(timing), localTimeOf(time, timing.timeZone)];
  return recurrence ? localReachOf(recurrence, time) : { first: clock, last: clock };
});

const comparisonWith = forRecentRules((old) =>
  forRecentRules((timing, now) => {
    const [before, after] = [readableOccurrences(old) && recurrenceOf(old), recurrenceOf(timing)];
    return before && after && compareRecurrences(before, after, now);
  }),
);

function compare(old: Timing, timing: Timing, now: number): Comparison | undefined {
  return comparisonWith(old)(timing, now);
}

/**
 * The moves of an edit, in order. A move can be made in steps that are no moves, such as from the 15th by the 31st to the
 * last day of February. So a current period that the present rule does not have is traced to the latest earlier one that had it.
 * Outside all those periods, a day that has as many beats as before is moved by itself.
 */
function movesOf(old: Timing, { timing, earlier }: Edit, comparison: Comparison | undefined, now: number): Move[] {
  const moves = new Map<string, Move>(comparison?.moved.map((period) => [period.first, { ...period, source: old }]));
  const hasBegun = ({ before, source }: Move): boolean =>
    before.some((beat) => beat >= (source.start ?? "") || isCovered(source.carryover, beat));
  for (const source of earlier) {
    for (const period of compare(source, timing, now)?.moved ?? []) {
      const [known, move] = [moves.get(period.first), { ...period, source }];
      if (period.isCurrent && hasBegun(move) && !(known && hasBegun(known))) moves.set(period.first, move);
    }
  }
  const periods = [...moves.values()];
  const days = (comparison?.movedDays ?? []).filter((day) => !periods.some((period) => isWithin(period, day.first)));
  return [...periods, ...days.map((day) => ({ ...day, source: old }))]
    .filter(({ after }) => after.length > 0)
    .sort((one, other) => (one.first < other.first ? -1 : 1));
}

/** True if a timing's calendar is what skips all its occurrences in a period. */
function isClosed(timing: Timing, { after }: ComparedPeriod): boolean {
  const { calendar: _, calendarDays: __, roll, ...plain } = recurrenceOf(timing) as Recurrence;
  if (roll !== "skip" || after.some((beat) => occurrencesOf(timing).at(beat))) return false;
  return after.some((beat) => timetableOf(plain).at(beat));
}

export interface Retimed {
  /** What the author of the edit should be told. */
  warnings: Warning[];
  /** The earliest past time that only this edit makes due. */
  newlyDueTime: number | undefined;
}

/** Takes an account over to a new timing. */
export function retime(account: Account, edit: Edit): Retimed {
  return new Retiming(account, edit).apply();
}

/** One edit's steps, and what they find out together. */
class Retiming {
  readonly #account: Account;
  readonly #edit: Edit;
  readonly #old: StoredSchedule;
  readonly #after: Occurrences;
  /** Local times of the new timing that must not run, because what they stand for has an entry. */
  readonly #covered = new Set<string>();
  /** Occurrences of the new timing whose time has passed, and that get an entry now. */
  #passed: (Accounted & { throughTime?: number })[] = [];
  readonly #warnings = new Map<string, string>();

  constructor(account: Account, edit: Edit) {
    this.#account = account;
    this.#edit = edit;
    this.#old = account.schedule;
    this.#after = occurrencesOf({ ...edit.timing, carryover: null });
  }

  apply(): Retimed {
    const [account, old, { timing, skipOverdue }] = [this.#account, this.#old, this.#edit];
    account.bringUpToDate();
    // A single time is replaced by another single time.
    const isReplaced = old.onceTime !== null && timing.onceTime !== null;
    if (skipOverdue || isReplaced) account.change(["owed", "awaiting_resume"], "retimed");
    const lastRun = account.entries.findLast(({ fate }) => fate === "run")?.first;

    const comparison = compare(old, timing, account.now);
    const moves = movesOf(old, this.#edit, comparison, account.now);
    // Only the end of the chain can be taken back, so the latest go first.
    for (const move of moves.toReversed()) this.#move(move);
    this.#keepLocalTimes(moves.filter(({ source }) => source === old));
    this.#keepDays();
    // With the same rule it is the calendar that has changed, and a day that it now closes is meant to have no run.
    const isEdited = !isSameTiming(old, timing);
    for (const period of comparison?.changed ?? []) {
      // The end of a detour has its run elsewhere in its longer period.
      const isDetour = moves.some((move) => move.source !== old && isWithin(move, period.first));
      this.#choose(period, isDetour || (!isEdited && period.after.length === 0));
    }
    for (const period of comparison?.moved ?? []) {
      if (isEdited && period.isCurrent && isClosed(timing, period)) this.#choose(period, false);
    }

    // The old scheduler of an import runs them, or else its resume does.
    const passed = old.pauseReason === "imported" ? [] : this.#passed.sort((one, other) => one.time - other.time);
    account.retime(timing, timing.onceTime === null ? this.#coveredRanges() : [], passed[0]?.time);
    const [added] = passed.map((each) =>
      account.add(each, old.withdrawnTime ? "withdrawn" : each.fate, each.throughTime),
    );
    // A single time in the past runs now, even if it was skipped before.
    if (timing.onceTime !== null && old.state !== "paused") {
      account.change(["missed", "paused", "retimed"], "owed", timing.onceTime, timing.onceTime);
    }
    if (comparison ? comparison.changesCadence : !isReplaced) this.#warnOfCadence(lastRun);
    if (isReplaced && (lastRun !== undefined || old.prunedThroughTime !== null)) this.#warnOfRepeat();
    const newlyDueTime = (timing.onceTime ?? Infinity) <= account.now ? (timing.onceTime as number) : added?.first.time;
    return { warnings: this.#withNext(), newlyDueTime };
  }

  #move(move: Move): void {
    const { now } = this.#account;
    const beats = this.#beatsOf(move);
    const targets = move.after.map((localTime) => this.#after.at(localTime));
    const isDetour = move.source !== this.#old;
    const since = move.source.replacedTime ?? Infinity;
    const hasRunSince = this.#account.entries.some(({ fate, first }) => fate === "run" && first.time > since);
    // An exclusion stays put, so it can take the place of a beat that was to come, which then takes the excluded one's.
    let displaced = beats.filter(({ state, entry }, index) => state === "to come" && !entry && !targets[index]).length;

    for (const [index, beat] of [...beats.entries()].reverse()) {
      const [to, target] = [move.after[index] as string, targets[index]];
      const hasMoved = target !== undefined && (target.time !== beat.time || to !== beat.localTime);
      if (beat.entry !== undefined || beat.state === "run") {
        if (beat.entry && target && this.#comesAgain(beat.entry, target, move.isCurrent && hasMoved)) continue;
        this.#covered.add(to);
        const isTaken = ["run", "awaiting_resume"].includes(beat.entry?.fate ?? "run");
        if (move.isCurrent && hasMoved && isTaken) this.#warnOfRun(beat.entry ?? beat);
      } else if (target === undefined) {
        const isCutOff = this.#edit.timing.start === this.#old.start && to < (this.#old.start ?? "");
        if (beat.state !== "to come" || !move.isCurrent || !isCutOff) continue;
        this.#warnOfDropped(to);
        if (!hasRunSince) this.#passed.push({ time: now, localTime: beat.localTime, fate: "retimed" });
      } else if (target.time <= now && !hasRunSince) {
        const wasToCome = beat.state === "to come" || (beat.state === "no occurrence" && displaced-- > 0);
        // What was not owed before runs only when the move takes it into the schedule's life.
        const isTakenIn =
          beat.state === "passed" &&
          move.isCurrent &&
          hasMoved &&
          !isDetour &&
          this.#old.state !== "paused" &&
          this.#isInLife(target, this.#old.timingChangeTime);
        if (wasToCome || isTakenIn || this.#isRolledAhead(target)) this.#catchUp(target, move);
      }
    }
  }

  /** A moved occurrence whose new time has passed runs at once, unless an earlier cadence has filled its period or its day. */
  #catchUp(target: Occurrence, move: Move): void {
    const entries = this.#account.within(move, MAX_BEATS);
    const isOfDay = (localTime: string): boolean => localTime.startsWith(target.localTime.slice(0, 10));
    const ofDay = entries.filter(({ localTime }) => isOfDay(localTime));
    const last =
      ofDay.length >= move.after.filter(isOfDay).length
        ? ofDay.at(-1)
        : entries[move.after.length - 1] && entries.at(-1);
    if (last === undefined) return this.#runAtOnce(target);
    this.#covered.add(target.localTime);
    if (last.fate === "run") this.#warnOfRun(last);
  }

  /** The beats of a move's source, each with the entry that stands for it. Earlier moves may have given that another time. */
  #beatsOf({ source, before, after, ...span }: Move): Beat[] {
    const occurrences = occurrencesOf({ ...source, carryover: null });
    const until = source.replacedTime ?? this.#account.now;
    const beats = before.map((localTime): Beat => {
      const time = occurrences.instantOf(localTime);
      const hasRun = isCovered(source.carryover, localTime) || time <= (this.#old.prunedThroughTime ?? -1);
      const state = occurrences.at(localTime) === undefined ? "no occurrence" : time > until ? "to come" : "passed";
      return { time, localTime, state: hasRun ? "run" : state };
    });
    // The entries are those of the last beats that came. An earlier rule does not say which of its beats were covered.
    const candidates = [
      ...beats.filter(({ state }) => state === "run" || state === "passed").reverse(),
      ...beats.filter(({ state, time }) => state === "no occurrence" && time <= until).reverse(),
      ...beats.filter(({ state }) => state === "to come" && source.replacedTime !== undefined),
    ];
    // In an hour that the clock repeats, two entries share a beat.
    const found = new Map(this.#account.within(span, MAX_BEATS).map((entry) => [entry.localTime, entry]));
    const all = [...found.values()].filter(({ time }) => time <= until);
    const runs = all.filter(({ fate }) => fate === "run");
    const entries = (all.length > candidates.length && runs.length > 0 ? runs : all).slice(-candidates.length);
    const taken = new Set(candidates.slice(0, entries.length));
    for (const [index, beat] of beats.filter((each) => taken.has(each)).entries()) beat.entry = entries[index];

    // An entry goes with the one beat of its own day, so that the day has no second run.
    const days = Map.groupBy(after.keys(), (index) => (after[index] as string).slice(0, 10));
    for (let index = 0; index < beats.length; index++) {
      const [own, ...more] = days.get(beats[index]?.entry?.localTime.slice(0, 10) ?? "") ?? [];
      const other = own === undefined || more.length > 0 ? undefined : beats[own];
      if (other === undefined || other.entry !== undefined || other.state === "run") continue;
      [beats[index], beats[own as number]] = [other, beats[index] as Beat];
      index = -1;
    }
    return beats;
  }

  /** True if an entry that has not run gives way to its occurrence's new time. */
  #comesAgain(entry: Accounted, target: Occurrence, hasMoved: boolean): boolean {
    if (entry.fate === "run" || entry.fate === "awaiting_resume") return false;
    if (target.time > this.#account.now) return this.#account.takeBack(entry);
    const isTakenIn = hasMoved && entry.fate !== "owed" && !this.#isInLife(entry) && this.#isInLife(target);
    if (!isTakenIn || this.#old.state === "paused" || !this.#account.takeBack(entry)) return false;
    this.#runAtOnce(target);
    return true;
  }

  /** True if it is after the schedule was saved, or last resumed with its paused time skipped. */
  #isInLife({ time }: Occurrence, since: number | null = null): boolean {
    return time >= Math.max(activeTimeOf(this.#old), since ?? 0);
  }

  #isRolledAhead({ localTime }: Occurrence): boolean {
    const { timing } = this.#edit;
    return timing.calendarDays !== null && localTime > localTimeOf(this.#account.now, timing.timeZone);
  }

  /** For occurrences whose time has passed. They are skipped if it passed while the schedule was not running. */
  #runAtOnce(first: Occurrence, last = first): void {
    const { state, pauseReason, lastPauseTime, missedRuns } = this.#old;
    const isOutage = pauseReason !== "user" && missedRuns === "all";
    const inPause = !isOutage ? "retimed" : first.time <= (lastPauseTime ?? 0) ? "awaiting_resume" : "paused";
    const isInLife = this.#isInLife(first) || this.#isRolledAhead(first);
    const fate: Fate = !isInLife ? "retimed" : state === "paused" ? inPause : "owed";
    if (fate === "retimed" && pauseReason !== "imported") this.#warnOfDropped(first.localTime);
    this.#passed.push({ ...first, fate, throughTime: last.time });
  }

  /** Outside the moves, a change of zone runs no local time twice, and drops none that both timings have. */
  #keepLocalTimes(moves: readonly LocalSpan[]): void {
    const [account, old, { timing, skipOverdue }] = [this.#account, this.#old, this.#edit];
    const { now } = account;
    const isLeft = ({ localTime }: Occurrence): boolean =>
      !moves.some((move) => isWithin(move, localTime)) && !this.#passed.some((each) => each.localTime === localTime);
    // In an hour that the clock repeats, two occurrences of one timing share a local time.
    const isOwn = ({ time, localTime }: Occurrence): boolean => {
      const own = this.#after.next(time - 1);
      return own?.time === time && own.localTime === localTime;
    };
    const recent = { first: reachOf(timing, now - 3_600_000).first, last: lastLocalTime };
    const entries = account.within(recent, maxEntriesOfEdit).filter((each) => isLeft(each) && !isOwn(each));
    for (const entry of entries) {
      const again = this.#after.at(entry.localTime);
      if (again === undefined || !(again.time > now || this.#isRolledAhead(again))) continue;
      this.#covered.add(entry.localTime);
      if (entry.fate === "run") this.#warnOfRun(entry);
    }

    const [occurrences, clock] = [readableOccurrences(old), reachOf(timing, now).last];
    const overtaken = new Map<string, Occurrence>();
    for (let each = occurrences?.next(now); each && each.localTime <= clock; each = occurrences?.next(each.time)) {
      const passed = isLeft(each) && !isOwn(each) ? this.#after.at(each.localTime) : undefined;
      if (passed !== undefined && passed.time <= now) overtaken.set(passed.localTime, passed);
    }
    for (const each of rolledAhead(timing, now).filter(isLeft)) {
      const hasEntry = account.within({ first: each.localTime, last: each.localTime }, 1).length > 0;
      if (!hasEntry && each.time > (old.prunedThroughTime ?? -1)) overtaken.set(each.localTime, each);
    }
    const passed = [...overtaken.values()].filter(({ localTime }) => !this.#covered.has(localTime));
    if (passed.length <= MAX_BEATS) for (const each of passed) this.#runAtOnce(each);
    else if (!skipOverdue && old.state !== "paused") throw tooManyOwed();
    else this.#passed.push({ ...(passed[0] as Occurrence), fate: "retimed", throughTime: passed.at(-1)?.time });
  }

  /** Rules that run at most once a day never give a day two runs. */
  #keepDays(): void {
    const [account, { timing }] = [this.#account, this.#edit];
    const [before, after] = [daysOf(this.#old), daysOf(timing)];
    const today = reachOf(timing, account.now).first.slice(0, 10);
    const ends = account.entries.flatMap(({ first, throughTime, timeZone }) =>
      first.time === throughTime ? first.localTime : localTimeOf(throughTime, timeZone),
    );
    for (const date of new Set(ends.map((localTime) => localTime.slice(0, 10)).filter((each) => each >= today))) {
      const [was, day] = [before?.(date)[1], after?.(date)[1]];
      const [beat, ...others] = day?.beats ?? [];
      const [entry, ...more] = day && others.length === 0 ? account.within(day, 2) : [];
      if (!beat || !entry || more.length > 0 || (was?.beats.length ?? 0) > 1 || this.#covered.has(beat)) continue;
      const isToRun = (this.#after.at(beat)?.time ?? 0) > account.now;
      if (this.#cover(beat) || isToRun) if (entry.fate === "run") this.#warnOfRun(entry);
    }
  }

  /** True if it was about to be given an entry. */
  #cover(localTime: string): boolean {
    const count = this.#passed.length;
    this.#covered.add(localTime);
    this.#passed = this.#passed.filter((each) => each.localTime !== localTime);
    return this.#passed.length < count;
  }

  /** Only the caller knows whether a period that an edit would double or empty is to run. */
  #choose(period: ComparedPeriod, mayBeEmpty: boolean): void {
    const [account, old, { currentPeriod }] = [this.#account, this.#old, this.#edit];
    const toCome = (occurrences: Occurrences, beats: readonly string[], since = account.now): Occurrence[] =>
      beats.flatMap((beat) => occurrences.at(beat) ?? []).filter(({ time }) => time > since);
    const entries = account.within(period, MAX_BEATS);
    const pruned = period.before
      .flatMap((beat) => occurrencesOf({ ...old, carryover: null }).at(beat) ?? [])
      .filter(({ time, localTime }) => time <= (old.prunedThroughTime ?? -1) || isCovered(old.carryover, localTime));
    const done = Math.max(entries.length, pruned.length);
    const left = [
      ...this.#passed.filter(({ localTime }) => isWithin(period, localTime)),
      ...toCome(this.#after, period.after).filter(({ localTime }) => !this.#covered.has(localTime)),
    ];
    const excess = left.slice(0, Math.max(done + left.length - Math.max(period.before.length, period.after.length), 0));
    // What has come since an import's last run has no entry, and may still be owed.
    const lastRun = (old.pauseReason === "imported" ? old.prunedThroughTime : null) ?? account.now;
    const since = toCome(this.#after, period.after, lastRun).length === 0 ? lastRun : account.now;
    const [lost] = done + left.length === 0 ? toCome(occurrencesOf(old), period.before, since) : [];

    if (excess[0] !== undefined) {
      const hasRun = entries.length === 0 || entries.some(({ fate }) => fate === "run" || fate === "owed");
      const again = `the new rule would run it again on ${localTimeInWords(excess[0].localTime)}`;
      this.#ask(
        `${period.name} has already ${hasRun ? "had its run" : "been skipped"}, and ${again}.`,
        "Run it again, or skip it?",
      );
      if (currentPeriod !== undefined && currentPeriod !== "run")
        for (const each of excess) this.#cover(each.localTime);
    } else if (lost !== undefined && !mayBeEmpty) {
      const run = lost.time > account.now ? "run" : "known run";
      this.#ask(`${period.name} has had no ${run}, and the new rule leaves it none.`, "Run it now, or skip it?");
      const own = period.after.flatMap((beat) => this.#after.at(beat) ?? []).at(-1);
      const runs = currentPeriod === "run" || currentPeriod === "once";
      const fate = !runs ? "retimed" : old.state === "paused" ? "awaiting_resume" : "owed";
      if (currentPeriod !== undefined) this.#passed.push({ ...(own ?? { ...lost, time: account.now }), fate });
    }
  }

  #ask(fact: string, question: string): void {
    const [old, { timing, currentPeriod }] = [this.#old, this.#edit];
    // No answer can be kept to while the old scheduler may still run the period.
    if (old.pauseReason === "imported" && old.missedRuns === "all" && !isSameTiming(old, timing)) {
      const message = `${fact} Take the schedule over with the rule that it has, and then edit it. If that rule was a mistake, delete the schedule and import it again.`;
      throw new TenureError("failed_precondition", "take_over_first", message);
    }
    if (currentPeriod === "ask") this.#warnings.set("period_choice_needed", `${fact} ${question}`);
  }

  /** Neighbours are joined, so that a day of minutes is one range. */
  #coveredRanges(): [from: string, through: string][] {
    const ranges: [string, string][] = [];
    for (const localTime of [...this.#covered].sort()) {
      const [last, found] = [ranges.at(-1), this.#after.at(localTime)];
      if (last && found && last[1] === this.#after.previous(found.time)?.localTime) last[1] = localTime;
      else ranges.push([localTime, localTime]);
    }
    return ranges;
  }

  /** A beat that has no entry may have run at another time. */
  #warnOfRun(run: Accounted | Beat): void {
    const when = localTimeInWords(run.localTime);
    const state = "fate" in run && run.fate === "awaiting_resume" ? "runs at the resume" : "has already run";
    const fact = "fate" in run ? `The occurrence of ${when} ${state}` : `The period of ${when} has had its run`;
    const message = `${fact}, so it does not run again at its new time.`;
    if (this.#edit.timing.onceTime === null && !this.#warnings.has("period_already_run"))
      this.#warnings.set("period_already_run", message);
  }

  #warnOfDropped(localTime: string): void {
    const message = `The occurrence of ${localTimeInWords(localTime)} now falls in a time when the schedule was not running, so it does not run. Make up for it with a backfill or a manual run.`;
    this.#warnings.set("period_not_run", message);
  }

  #warnOfCadence(lastRun: Occurrence | undefined): void {
    const { prunedThroughTime, timeZone } = this.#old;
    const localTime = lastRun?.localTime ?? (prunedThroughTime && localTimeOf(prunedThroughTime, timeZone));
    const last = localTime ? `The last run was that of ${localTimeInWords(localTime)}.` : "It has no run yet.";
    this.#warnings.set("cadence_changed", `This changes how often the schedule runs. ${last}`);
  }

  #warnOfRepeat(): void {
    if (this.#account.next === undefined) return;
    this.#warnings.set("runs_again", "This schedule has already run. With a new time it runs once more.");
  }

  #withNext(): Warning[] {
    const next = this.#account.entries.find(({ fate }) => fate === "owed")?.first ?? this.#account.next;
    const then = next ? ` The next is that of ${localTimeInWords(next.localTime)}.` : " No other is to come.";
    return Array.from(this.#warnings, ([code, text]) => ({
      code,
      message: code === "period_choice_needed" ? text : text + then,
    }));
  }
}

/** An edit is refused while its question is open. */
export function requireChoice(warnings: readonly Warning[]): void {
  const question = warnings.find(({ code }) => code === "period_choice_needed");
  if (question)
    throw new TenureError("failed_precondition", question.code, question.message, { field: "current_period" });
}
