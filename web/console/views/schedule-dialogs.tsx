// Pausing, resuming and backfilling one schedule.

import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { useQuery as useRpc } from "@connectrpc/connect-query";
import { skipToken, useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { Button } from "react-aria-components";
import { type ActionBatch, errorDetail, PauseReason, type Schedule } from "tenure/client";
import { onlyOnce, operator, rpc, scheduler, useViewer } from "../api.ts";
import type { ScheduleFilter } from "../jobs.ts";
import { Tick } from "../parts/controls.tsx";
import { Confirm } from "../parts/dialog.tsx";
import { catchUpWords } from "../parts/job-dialog.tsx";
import { Notice, Pending } from "../parts/layout.tsx";
import { instantOf, type Moment, MomentField } from "../parts/moment-field.tsx";
import { msOf, Time, WithTimes } from "../time.tsx";
import { count, explain, number } from "../words.ts";
import { nameOf, type Subject } from "./timeline.tsx";

function scopeOf({ workspaceId, id }: Schedule): { workspaceId: string; scheduleId: string } {
  return { workspaceId, scheduleId: id };
}

/** Matches the schedule only while it is as it was shown. */
function asShown(schedule: Schedule): ScheduleFilter {
  return { ...scopeOf(schedule), pauseReason: schedule.pauseReason, until: schedule.updateTime };
}

function resultOf(batch: ActionBatch | undefined, done: string): string[] {
  const [left] = batch?.left ?? [];
  if (left) throw new ConnectError(left.cause, Code.FailedPrecondition);
  return batch?.changed ? [done] : ["The schedule has changed since you opened this.", "Its timeline shows how."];
}

export function PauseDialog({ schedule }: Subject): ReactNode {
  return (
    <Confirm
      about={nameOf(schedule)}
      title="Pause this schedule?"
      verb="Pause"
      asksWhy
      act={async (note) =>
        resultOf((await operator.pauseSchedules({ filter: asShown(schedule), note })).batch, "The schedule is paused.")
      }
    >
      <p>No more occurrences come due until it is resumed. Runs that are already queued go on.</p>
    </Confirm>
  );
}

/** `isOpen` is false for a module's schedule, or one whose workspace is not available. */
export function ResumeDialog({ schedule, zone, isOpen }: Subject & { isOpen: boolean }): ReactNode {
  const [catchUp, setCatchUp] = useState(false);
  const [isOldOff, setIsOldOff] = useState(false);
  const [lastRun, setLastRun] = useState<Moment>();
  const isImport = schedule.pauseReason === PauseReason.IMPORTED;
  async function resume(note: string): Promise<string[]> {
    const done = "The schedule is resumed.";
    if (catchUp || !isOpen)
      return resultOf((await operator.resumeSchedules({ filter: asShown(schedule), catchUp, note })).batch, done);
    const { schedule: latest } = await operator.describeSchedule(scopeOf(schedule));
    if (latest?.version !== schedule.version) return resultOf(undefined, done);
    const lastRunTime = typeof lastRun === "number" ? timestampFromMs(lastRun) : undefined;
    await scheduler.resumeSchedule({ ...scopeOf(schedule), note, legacyScheduleDisabled: isOldOff, lastRunTime });
    return [done];
  }
  return (
    <Confirm
      about={nameOf(schedule)}
      title="Resume this schedule?"
      verb="Resume"
      asksWhy
      isDisabled={isImport && (!isOldOff || typeof lastRun === "object")}
      act={resume}
    >
      {isImport ? (
        <>
          <p>Exactly the occurrences after the old schedule’s last run are owed.</p>
          <MomentField
            label="When the old one last ran, if it has since the import"
            zone={zone}
            isOptional
            value={lastRun}
            onChange={setLastRun}
          />
          <Tick isSelected={isOldOff} onChange={setIsOldOff}>
            The schedule that this one replaces is off
          </Tick>
        </>
      ) : (
        <>
          <p>It runs again from its next occurrence.</p>
          {isOpen && (
            <Tick isSelected={catchUp} onChange={setCatchUp}>
              {catchUpWords}
            </Tick>
          )}
        </>
      )}
    </Confirm>
  );
}

const runsNamed = 6;

export function BackfillDialog({ schedule, zone }: Subject): ReactNode {
  const { now } = useViewer();
  const minute = now - (now % 60_000);
  // Nobody expects runs from before the schedule was saved, unless they ask for them.
  const age = Math.floor((minute - msOf(schedule.createTime)) / 60_000);
  const [start, setStart] = useState<Moment>(minute - Math.min(Math.max(age, 0), 7 * 1440) * 60_000);
  const [end, setEnd] = useState<Moment>(minute);
  // The list, and the leave to reach back, are of one version of the schedule.
  const version = useRpc(rpc.describeSchedule, scopeOf(schedule)).data?.schedule?.version ?? schedule.version;
  const [acrossVersion, setAcrossVersion] = useState<number>();
  const acrossTimingChange = acrossVersion === version;
  const [from, through] = [instantOf(start), instantOf(end)];
  const request =
    from === undefined || through === undefined
      ? undefined
      : {
          ...scopeOf(schedule),
          startTime: timestampFromMs(from),
          endTime: timestampFromMs(through),
          acrossTimingChange,
        };
  const trial = useQuery({
    queryKey: ["backfill", scopeOf(schedule), version, from, through, acrossTimingChange],
    queryFn: request
      ? ({ signal }) => scheduler.backfillSchedule({ ...request, countOnly: true }, { signal })
      : skipToken,
    ...onlyOnce,
  });
  const { runs = [], warnings = [] } = trial.isSuccess ? trial.data : {};
  const isRetimed = trial.error !== null && errorDetail(trial.error)?.reason === "timing_changed";

  async function backfill(): Promise<string[]> {
    const { schedule: latest } = await operator.describeSchedule(scopeOf(schedule));
    if (latest?.version !== version)
      throw new ConnectError("The schedule has changed since the count, so nothing was queued", Code.Aborted);
    const queued = (await scheduler.backfillSchedule({ ...request, maxRuns: runs.length })).runs.length;
    return [queued > 0 ? `Queued ${count(queued, "run")}.` : "Those runs are already queued."];
  }
  const recount = (error: unknown): ReactNode =>
    errorDetail(error)?.reason === "count_changed" && (
      <Notice tone="warning" role="alert">
        <p>More is missing than was counted, so nothing was queued.</p>
        <Button className="button small" onPress={() => void trial.refetch()}>
          Count again
        </Button>
      </Notice>
    );
  return (
    <Confirm
      about={nameOf(schedule)}
      title="Backfill this schedule"
      verb={runs.length > 0 ? `Queue ${count(runs.length, "run")}` : "Queue"}
      isDisabled={runs.length === 0}
      act={backfill}
      advise={recount}
    >
      <p>
        This runs the occurrences of a past range that were skipped or never ran, oldest first. What has run is not run
        again.
      </p>
      <div className="pair">
        <MomentField label="From" zone={zone} value={start} onChange={setStart} />
        <MomentField label="Through" zone={zone} value={end} onChange={setEnd} />
      </div>
      {trial.isLoading && <Pending query={trial} rows={2} />}
      {trial.error && (
        <Notice tone="warning" role="alert">
          <WithTimes text={explain(trial.error)} zone={zone} />
        </Notice>
      )}
      {(isRetimed || acrossTimingChange) && (
        <Tick isSelected={acrossTimingChange} onChange={(isTicked) => setAcrossVersion(isTicked ? version : undefined)}>
          Reach back before that change, by the present rule
        </Tick>
      )}
      {trial.isSuccess && runs.length === 0 && <Notice tone="good">No occurrence in this range is missing.</Notice>}
      {runs.length > 0 && (
        <ul className="tally" aria-label="Runs to queue">
          {runs.slice(0, runsNamed).map((run) => (
            <li key={run.id}>
              <Time at={run.occurrenceTime} zone={zone} />
            </li>
          ))}
          {runs.length > runsNamed && (
            <li className="faint">
              <span>
                and {number(runs.length - runsNamed)} more, through{" "}
                <Time at={runs.at(-1)?.occurrenceTime} zone={zone} />
              </span>
            </li>
          )}
        </ul>
      )}
      {warnings.map(({ code, message }) => (
        <Notice key={code} tone="quiet">
          {message}
        </Notice>
      ))}
    </Confirm>
  );
}
