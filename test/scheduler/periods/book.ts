// What the model has done to one schedule, and the checks of the rule against that and the oracle.

import { expect } from "vitest";
import {
  beatsOf,
  cadences,
  clockOf,
  finerUnit,
  holds,
  instantOf,
  nextPeriod,
  type Period,
  periodOf,
  type Rule,
} from "./oracle.ts";

const [minute, day] = [60_000, 86_400_000];

/** A row of the history that stands for occurrences. */
export interface Row {
  status: string;
  code: string | null;
  localTime: string;
  time: number;
  through: number;
  previous: number | null;
}

interface Term {
  from: number;
  rule: Rule;
  /** What was said of the current period. A changed default says `once`. */
  answer?: "run" | "skip" | "once";
}

export class Book {
  id: string;
  readonly workspaceId: string;
  readonly kind: string;
  readonly missedRuns: string;
  /** Its timings, through deletes too. Empty for a single time. */
  terms: Term[] = [];
  onceTime?: number;
  /** Before this, it was not saved or was deleted with what it owed. */
  savedTime = 0;
  savedRule?: Rule;
  prices: { from: number; price: number }[] = [];
  /** Every run that took effect. */
  billed: { localTime: string; time: number }[] = [];
  /** The times of runs that a backfill made of a later cadence's occurrences, where there was no row. */
  foreign = new Set<number>();
  excluded: string[] = [];
  /** The stretches of time that somebody has chosen to skip. */
  skippable: [from: number, through: number][] = [];
  mayRetime = false;
  outcome: "succeed" | "fail" | "refuse" = "succeed";
  /** When a person, or a streak with a refusal, paused it. */
  pausedTime?: number;
  /** When it was last saved, resumed or given back its default. */
  liveTime = 0;
  /** For a default: what its workspace has changed, when it was withdrawn, and the times that a backfill asked for. */
  own = new Set<"rule" | "zone" | "price">();
  withdrawals: [from: number, through: number][] = [];
  backfilled = new Set<number>();
  log: string[] = [];

  constructor(id: string, missedRuns: string, workspaceId = "acme", kind = "job") {
    this.id = id;
    this.workspaceId = workspaceId;
    this.kind = kind;
    this.missedRuns = missedRuns;
  }

  get rule(): Rule {
    return this.terms.at(-1)!.rule;
  }

  ruleAt(time: number): Rule {
    return (this.terms.findLast(({ from }) => from <= time) ?? this.terms[0]!).rule;
  }

  /** A run gets the price of its time. One that an edit moved into the past came due at that edit. */
  checkPrice(time: number, price: number) {
    const moved = this.terms.findLast(
      ({ from, rule }) => from > time && from < time + 400 * day && this.#shares(rule, time, from),
    );
    const [from, through] = [time - 2 * minute, (this.onceTime ? Infinity : (moved?.from ?? time)) + 2 * minute];
    const first = Math.max(
      this.prices.findLastIndex((each) => each.from <= from),
      0,
    );
    const allowed = this.prices.filter((each, index) => index === first || (index > first && each.from <= through));
    expect(
      allowed.map((each) => each.price),
      `the price at ${new Date(time).toISOString()}`,
    ).toContain(price);
  }

  /** Only a backfill runs the time for which a default was withdrawn. */
  checkCovered(time: number) {
    const around = this.withdrawals.find(([from, to]) => from + 2 * minute < time && time < to - 2 * minute);
    if (!this.backfilled.has(time))
      expect(around, `the withdrawal around ${new Date(time).toISOString()}`).toBeUndefined();
  }

  #shares(rule: Rule, time: number, edit: number): boolean {
    return instantOf(periodOf(cadences[rule.cadence].unit, clockOf(time, rule.zone)).last, rule.zone) + 6 * day > edit;
  }

  /** From the first save on, each span begins where the one before it ends. Before that, none overlaps another. */
  checkSpans(rows: Row[]) {
    const spans = rows.filter(({ previous, through }) => previous !== through);
    for (const [index, row] of spans.entries()) {
      const before = spans[index - 1];
      if (before === undefined) {
        if (this.onceTime === undefined)
          expect(row.previous ?? 0, "where the first span begins").toBeLessThanOrEqual(this.savedTime + 2 * minute);
        continue;
      }
      // The released version does not say where a skipped row's span begins.
      const previous = row.previous ?? (row.status === "skipped" ? before.through : null);
      if (before.through > this.savedTime) expect(previous, `the span of ${row.localTime}`).toBe(before.through);
      else expect(previous, `the span of ${row.localTime}`).toBeGreaterThanOrEqual(before.through);
    }
  }

  /** Under `all`, nothing is skipped unless somebody chose that, or was told. */
  checkSkipped(rows: Row[]) {
    for (const { status, code, time, through, localTime } of rows) {
      if (status !== "skipped") continue;
      expect(code, localTime).not.toBe("awaiting_resume");
      // `suspensions.ts` checks those after each step.
      if (code === "suspended") continue;
      if (this.missedRuns !== "all" || (code === "deleted" && through <= this.savedTime)) continue;
      if (code === "withdrawn" && this.withdrawals.some(([, to]) => through <= to + 2 * minute)) continue;
      const isChosen = this.skippable.some(([from, to]) => from - 2 * minute <= time && through <= to + 2 * minute);
      expect(isChosen || (code === "retimed" && this.mayRetime), `${localTime} is skipped as ${code}`).toBe(true);
    }
  }

  /** A week can reach into another month. The beats there that somebody said to skip, or the old ones to run. */
  #answered(choice: "run" | "skip"): string[] {
    return this.terms.flatMap(({ from, rule, answer }, index) => {
      const old = this.terms[index - 1]?.rule;
      if ((answer !== choice && answer !== "once") || !old || finerUnit(old, rule) === cadences[rule.cadence].unit)
        return [];
      return beatsOf(choice === "run" ? old : rule, periodOf(finerUnit(old, rule), clockOf(from, old.zone)));
    });
  }

  /** With `isComplete`, all that was skipped or failed has been made up for, so no period may lack a run either. */
  checkPeriods(now: number, isComplete: boolean) {
    expect(new Set(this.billed.map(({ time }) => time)).size, "occurrences that took effect").toBe(this.billed.length);
    if (this.onceTime !== undefined) {
      if (isComplete) expect(this.billed.map(({ localTime }) => localTime)).toContain(clockOf(this.onceTime, "UTC"));
      return;
    }
    const billed = this.billed.filter(({ time }) => !this.foreign.has(time));
    const runsIn = (period: Period) =>
      billed
        .map((run) => run.localTime)
        .filter((time) => holds(period, time))
        .sort();
    const margin = this.terms.some(({ rule }) => rule.roll) ? 6 * day : day;
    const instants = ({ first, last }: Period) =>
      [instantOf(first, "UTC") - margin, instantOf(last, "UTC") + margin] as const;
    const termsIn = (period: Period) => {
      const [from, through] = instants(period);
      return this.terms.filter(
        (term, index) => (index === 0 || term.from <= through) && (this.terms[index + 1]?.from ?? Infinity) >= from,
      );
    };
    const isWhole = (period: Period) => isComplete && instants(period)[0] > this.savedTime && instants(period)[1] < now;

    for (const [date, runs] of Map.groupBy(this.billed, ({ localTime }) => localTime.slice(0, 10))) {
      const isDaily = () => termsIn(periodOf("day", date)).every(({ rule }) => rule.cadence !== "sixHourly");
      if (runs.length > 1 && !runs.some(({ time }) => this.foreign.has(time)) && isDaily())
        expect(runs, `the runs of ${date}`).toHaveLength(1);
    }
    for (const [index, term] of this.terms.entries()) {
      const { unit, size } = cadences[term.rule.cadence];
      const end = clockOf(this.terms[index + 1]?.from ?? now, "UTC");
      for (
        let period = periodOf(unit, clockOf(term.from, "UTC"));
        period.first <= end;
        period = nextPeriod(unit, period)
      ) {
        const [terms, runs] = [termsIn(period), runsIn(period)];
        if (terms.some(({ rule }) => rule.cadence !== term.rule.cadence)) continue;
        const added = runs.filter((time) => this.#answered("run").includes(time)).length;
        expect(runs.length, `the runs from ${period.first}: ${runs.join()}`).toBeLessThanOrEqual(size + added);
        // A roll can merge two occurrences of a period.
        if (!isWhole(period) || (size > 1 && margin > day)) continue;
        const excluded = [...this.excluded, ...this.#answered("skip")].filter((time) => holds(period, time)).length;
        expect(runs.length, `the runs from ${period.first}: ${runs.join()}`).toBeGreaterThanOrEqual(size - excluded);
        if (terms.length === 1 && excluded + added === 0) expect(runs).toEqual(beatsOf(term.rule, period));
      }

      const old = this.terms[index - 1]?.rule;
      if (!old || old.cadence === term.rule.cadence || this.missedRuns !== "all" || this.excluded.length > 0) continue;
      const period = periodOf(finerUnit(old, term.rule), clockOf(term.from, old.zone));
      if (termsIn(period).length > 2 || margin > day || old.zone !== term.rule.zone) continue;
      const [before, after, runs] = [beatsOf(old, period), beatsOf(term.rule, period), runsIn(period)];
      const most = Math.max(before.length, after.length) + (term.answer === "run" ? after.length : 0);
      expect(runs.length, `the runs at the change of cadence in ${period.first}: ${runs.join()}`).toBeLessThanOrEqual(
        most,
      );
      // Other edits of the longer period may have moved its runs to other days.
      const isOnlyEdit = [old, term.rule].every(
        ({ cadence }) => termsIn(periodOf(cadences[cadence].unit, period.first)).length <= 2,
      );
      if (isWhole(period) && before.length > 0 && isOnlyEdit)
        expect(runs, `the runs at the change of cadence in ${period.first}`).not.toEqual([]);
    }
  }
}
