import { expect, test } from "vitest";
import type { Position } from "../schedules/position.ts";
import { occurrencesOf } from "../schedules/timing.ts";
import { type OpenRun, planClaim } from "./plan.ts";

const at = (clock: string) => Date.parse(`2030-01-01T${clock}Z`);
const clockOf = (time: number | null | undefined) =>
  typeof time === "number"
    ? new Date(time)
        .toISOString()
        .slice(11, 23)
        .replace(/(:00)?\.000$/, "")
    : undefined;

const hourly: Position = {
  key: 1,
  workspaceId: "acme",
  id: "s",
  kind: "job",
  rrule: "FREQ=HOURLY",
  start: "2030-01-01T00:00:00",
  timeZone: "UTC",
  countEndTime: null,
  onceTime: null,
  carryover: null,
  jitterSeconds: 0,
  missedRuns: "all",
  overlap: "wait",
  state: "enabled",
  pauseReason: null,
  failureStreak: 0,
  version: 1,
  superseded: false,
  nextTime: at("01:00"),
  nextLocalTime: "2030-01-01T01:00:00",
  dueTime: at("01:00"),
};
const allow = { overlap: "allow" } as const;
const latest = { missedRuns: "latest" } as const;
const skip = { missedRuns: "skip" } as const;
const paused = { state: "paused", nextTime: null, nextLocalTime: null, dueTime: null } as const;

const live = (watched = true): OpenRun => ({ id: "live", waiting: false, watched, occurrenceTime: 0, dueTime: 0 });
const waiting = (occurrence: string, due = occurrence): OpenRun => ({
  id: occurrence,
  waiting: true,
  watched: true,
  occurrenceTime: at(occurrence),
  dueTime: at(due),
});

// biome-ignore format: a table
test.for<[string, Partial<Position>, OpenRun[], string, object]>([
  ["not yet due", {}, [], "00:59", { next: "01:00", claim: "01:00" }],
  ["on time, the schedule need not hear of a success", {}, [], "01:00", { run: "01:00", next: "02:00", claim: "02:00" }],
  ["a streak must be reset", { failureStreak: 1 }, [], "01:00", { run: "01:00", watched: true, next: "02:00", claim: "01:00:30" }],
  ["a single time", { onceTime: at("01:00") }, [], "01:00", { run: "01:00" }],
  ["behind, one at a time", {}, [], "03:30", { run: "01:00", watched: true, next: "02:00", claim: "03:30:30" }],
  ["behind, overlapping", allow, [], "03:30", { run: "01:00", watched: true, next: "02:00", claim: "03:30" }],
  ["behind a live run", {}, [live()], "01:00", { next: "01:00", claim: "01:00:30" }],
  ["behind a run that will not report", {}, [live(false)], "01:00", { next: "01:00", claim: "01:00:00.250" }],
  ["beside a live run", allow, [live()], "01:00", { run: "01:00", watched: true, next: "02:00", claim: "02:00" }],
  ["an older queued run goes first", {}, [waiting("00:30")], "01:00", { offer: "00:30", next: "01:00", claim: "01:00:30" }],
  ["an older occurrence goes first", {}, [waiting("01:30")], "01:45", { run: "01:00", watched: true, next: "02:00", claim: "01:45:30" }],
  ["behind a retry", {}, [waiting("00:00", "01:10")], "01:00", { next: "01:00", claim: "01:10" }],
  ["beside a retry", allow, [waiting("00:00", "01:10")], "01:00", { run: "01:00", watched: true, next: "02:00", claim: "01:10" }],
  ["past a retry to a queued run", allow, [waiting("00:00", "00:50"), waiting("00:10")], "00:30", { offer: "00:10", next: "01:00", claim: "00:50" }],
  ["paused, with nothing queued", paused, [], "01:00", {}],
  ["paused, with a queued run", { ...paused, ...allow }, [waiting("00:30")], "01:00", { offer: "00:30" }],
  ["latest, on time", latest, [], "01:00", { run: "01:00", stale: "02:00", next: "02:00", claim: "02:00" }],
  ["latest, behind", latest, [], "03:59:30", { skipped: "01:00 02:00", run: "03:00", stale: "04:00:30", next: "04:00", claim: "04:00" }],
  ["latest, never stale twice in a row", { ...latest, superseded: true }, [], "01:00", { run: "01:00", next: "02:00", claim: "02:00" }],
  ["skip, a minute late", skip, [], "01:01", { run: "01:00", stale: "01:01", next: "02:00", claim: "02:00" }],
  ["skip, over a minute late", skip, [], "01:01:00.001", { skipped: "01:00 01:00", next: "02:00", claim: "02:00" }],
  ["skip, with the newest on time", skip, [], "03:00:10", { skipped: "01:00 02:00", run: "03:00", stale: "03:01", next: "04:00", claim: "04:00" }],
])("%s", ([, fields, open, now, expected]) => {
  const schedule = { ...hourly, ...fields };
  const { run, offer, skipped, nextTime, claimTime } = planClaim(schedule, occurrencesOf(schedule), open, at(now));
  expect({
    run: clockOf(run?.time),
    watched: run?.watched || undefined,
    stale: clockOf(run?.staleTime),
    offer,
    skipped: skipped && `${clockOf(skipped.first.time)} ${clockOf(skipped.throughTime)}`,
    next: clockOf(nextTime),
    claim: clockOf(claimTime),
  }).toEqual(expected);
});
