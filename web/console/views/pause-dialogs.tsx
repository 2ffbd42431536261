// Pausing and resuming one schedule, and locking its pause.

import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { skipToken, useQuery } from "@connectrpc/connect-query";
import { type ReactNode, useState } from "react";
import {
  type ActionBatch,
  ChangeAction,
  MissedRuns,
  PauseReason,
  type PreviewResumeResponse,
  type Schedule,
  ScheduleState,
} from "tenure/client";
import { operator, rpc, scheduler, useViewer } from "../api.ts";
import type { ScheduleFilter } from "../jobs.ts";
import { changedSince, Meanwhile, Overtaken } from "../parts/changes.tsx";
import { Answers, Tick } from "../parts/controls.tsx";
import { Confirm } from "../parts/dialog.tsx";
import { Notice, Pending } from "../parts/layout.tsx";
import { type Moment, MomentField } from "../parts/moment-field.tsx";
import { Stopped } from "../parts/obstacles.tsx";
import { Time, WithTimes } from "../time.tsx";
import { explain, explainLeft, isGlobal } from "../words.ts";
import { nameOf, scopeOf, type Subject } from "./timeline.tsx";

/** Matches the schedule only while it is as it was shown. */
function asShown(schedule: Schedule): ScheduleFilter {
  return { ...scopeOf(schedule), pauseReason: schedule.pauseReason, until: schedule.updateTime };
}

/** False if the schedule no longer matched. */
function wasChanged({ batch }: { batch?: ActionBatch }): boolean {
  const [left] = batch?.left ?? [];
  if (left?.reason) throw new ConnectError(explainLeft(left), Code.FailedPrecondition);
  return Boolean(batch?.changed);
}

const switches = {
  Pause: { from: ScheduleState.ENABLED, action: ChangeAction.PAUSED, past: "paused" },
  Resume: { from: ScheduleState.PAUSED, action: ChangeAction.RESUMED, past: "resumed" },
};

interface SwitchProps extends Pick<Subject, "schedule" | "zone"> {
  verb: keyof typeof switches;
  isDisabled?: boolean;
  hasTyping?: boolean;
  /** Returns what else to tell, or undefined if the schedule is no longer as it was shown. */
  act(note: string): Promise<string[] | undefined>;
  /** The dialog goes on with this version. */
  onOvertaken(latest: Schedule): void;
  children: ReactNode;
}

/** If somebody else was quicker, it stays open and says what they did. */
function SwitchDialog({ schedule, zone, verb, isDisabled, act, onOvertaken, ...props }: SwitchProps): ReactNode {
  const { from, action, past } = switches[verb];
  const { subject } = useViewer();
  const isPossible = schedule.state === from;
  async function confirm(note: string): Promise<string[]> {
    const done = `The schedule is ${past}.`;
    const more = await act(note);
    if (more) return [done, ...more];
    const overtaken = await changedSince(schedule);
    if (!overtaken) throw new ConnectError(explainLeft({ reason: "conflict", cause: "" }), Code.Aborted);
    // An earlier press did it, and its answer was lost.
    const [only, ...others] = overtaken.changes;
    if (only?.action === action && only.actor === subject && others.length === 0) return [done];
    onOvertaken(overtaken.latest);
    throw overtaken;
  }
  const advise = (error: unknown): ReactNode =>
    error instanceof Overtaken && (
      <Meanwhile overtaken={error} zone={zone} outcome={`You have not ${past} it`}>
        {isPossible ? `Choose ${verb} again if you still want to.` : `There is nothing left to ${verb.toLowerCase()}.`}
      </Meanwhile>
    );
  return (
    <Confirm
      {...props}
      about={nameOf(schedule)}
      title={`${verb} this schedule?`}
      verb={verb}
      asksWhy
      isDisabled={isDisabled || !isPossible}
      act={confirm}
      advise={advise}
    />
  );
}

export function PauseDialog({ schedule: shown, zone }: Subject): ReactNode {
  const [schedule, setSchedule] = useState(shown);
  const hasPeople = !isGlobal(shown.workspaceId);
  const [locked, setLocked] = useState(hasPeople);
  const pause = async (note: string): Promise<string[] | undefined> =>
    wasChanged(await operator.pauseSchedules({ filter: asShown(schedule), note, locked })) ? [] : undefined;
  return (
    <SwitchDialog {...{ schedule, zone }} verb="Pause" act={pause} onOvertaken={setSchedule}>
      <p>
        No more occurrences come due until it is resumed. Runs that are already queued go on.{" "}
        {schedule.missedRuns === MissedRuns.ALL || schedule.onceAt
          ? "What is overdue waits."
          : "What is overdue is passed over, unless the resume runs everything that it missed."}
      </p>
      {hasPeople && (
        <Tick isSelected={locked} onChange={setLocked}>
          Lock it, so that the workspace’s people cannot resume or run it
        </Tick>
      )}
    </SwitchDialog>
  );
}

/** Locks a pause that is not locked, and unlocks one that is. */
export function LockDialog({ schedule, zone }: Subject): ReactNode {
  const locked = !schedule.pauseLocked;
  const verb = locked ? "Lock" : "Unlock";
  async function act(note: string): Promise<string[]> {
    const filter = { ...asShown(schedule), state: ScheduleState.PAUSED };
    if (!wasChanged(await operator.pauseSchedules({ filter, note, locked }))) {
      const overtaken = await changedSince(schedule);
      if (!overtaken) throw new ConnectError(explainLeft({ reason: "conflict", cause: "" }), Code.Aborted);
      const { state, pauseLocked } = overtaken.latest;
      if (state !== ScheduleState.PAUSED || pauseLocked !== locked) throw overtaken;
    }
    return [`The pause is ${locked ? "locked" : "unlocked"}.`];
  }
  const advise = (error: unknown): ReactNode =>
    error instanceof Overtaken && (
      <Meanwhile overtaken={error} zone={zone} outcome="Nothing was done">
        Close this to see how it stands now.
      </Meanwhile>
    );
  return (
    <Confirm about={nameOf(schedule)} title={`${verb} this pause?`} verb={verb} asksWhy act={act} advise={advise}>
      <p>
        It stays paused. The workspace’s people {locked ? "can no longer" : "can again"} resume, run, copy or delete it.
      </p>
    </Confirm>
  );
}

const pasts = { usual: 1, catchUp: 2, skipOverdue: 3 };
const pastWords = {
  [pasts.usual]: "Run what is owed",
  [pasts.catchUp]: "Run everything that it missed, and retry what failed or was refused",
  [pasts.skipOverdue]: "Run nothing from before now",
};

/** `isOpen` is false for a module's schedule, or one whose workspace is not available. Those can only be resumed as usual. */
export function ResumeDialog({ schedule: shown, zone, obstacles, isOpen }: Subject & { isOpen: boolean }): ReactNode {
  const [schedule, setSchedule] = useState(shown);
  const [past, setPast] = useState(pasts.usual);
  const [isOldOff, setIsOldOff] = useState(false);
  const [lastRun, setLastRun] = useState<Moment>();
  const isImport = schedule.pauseReason === PauseReason.IMPORTED;
  const terms = {
    ...scopeOf(schedule),
    catchUp: past === pasts.catchUp,
    skipOverdue: past === pasts.skipOverdue,
    lastRunTime: typeof lastRun === "number" ? timestampFromMs(lastRun) : undefined,
  };
  const isAskable = typeof lastRun !== "object" && schedule.state === ScheduleState.PAUSED;
  const preview = useQuery(rpc.previewResume, isAskable ? terms : skipToken, { gcTime: 0 });

  async function resume(note: string): Promise<string[] | undefined> {
    if (!isOpen)
      return wasChanged(await operator.resumeSchedules({ filter: asShown(schedule), note })) ? [] : undefined;
    if (await changedSince(schedule)) return undefined;
    const { warnings } = await scheduler.resumeSchedule({ ...terms, note, legacyScheduleDisabled: isOldOff });
    return warnings.map(({ message }) => message);
  }
  return (
    <SwitchDialog
      {...{ schedule, zone }}
      verb="Resume"
      isDisabled={!preview.isSuccess || (isImport && !isOldOff)}
      hasTyping={lastRun !== undefined}
      act={resume}
      onOvertaken={setSchedule}
    >
      {isImport && (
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
      )}
      {isOpen && <Answers label="What to do about the past" words={pastWords} value={past} onChange={setPast} />}
      {preview.isLoading && <Pending query={preview} rows={2} />}
      {preview.error && (
        <Notice tone="warning" role="alert">
          <WithTimes text={explain(preview.error)} zone={zone} />
        </Notice>
      )}
      {preview.isSuccess && <Outlook {...preview.data} zone={zone} />}
      <Stopped obstacles={obstacles}>Its runs cannot start yet</Stopped>
    </SwitchDialog>
  );
}

function Outlook({ owedCount, warnings, nextRunTime, zone }: PreviewResumeResponse & Pick<Subject, "zone">): ReactNode {
  return (
    <ul className="tally" aria-label="What the resume does" aria-live="polite">
      {owedCount === 0 && <li>Nothing from the past will run.</li>}
      {warnings.map(({ code, message }) => (
        <li key={code}>{message}</li>
      ))}
      {owedCount === 0 && (
        <li>
          {nextRunTime ? (
            <span>
              Its next run is due at <Time at={nextRunTime} zone={zone} />.
            </span>
          ) : (
            "It has no occurrence left, and will end."
          )}
        </li>
      )}
    </ul>
  );
}
