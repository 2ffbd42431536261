import { useQuery } from "@connectrpc/connect-query";
import { History, Lock, LockOpen, Pause, Pencil, Play, RotateCcw, Zap } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import { MissedRuns, PauseReason, type Schedule, type ScheduleChange, ScheduleState } from "tenure/client";
import { linkTo, linkToRun, linkToWorkspace, useParameters } from "../address.ts";
import { rpc } from "../api.ts";
import { overriddenInWords, PausedBy } from "../parts/changes.tsx";
import { Action } from "../parts/dialog.tsx";
import { Card, Facts, Notice, Page, Pending, ScheduleBadge, Stale, unlessGone } from "../parts/layout.tsx";
import { Stopped } from "../parts/obstacles.tsx";
import { Time } from "../time.tsx";
import { count, duration, isGlobal, missedRunsWords, overlapWords } from "../words.ts";
import { BackfillDialog } from "./backfill-dialog.tsx";
import { EditDialog } from "./edit-dialog.tsx";
import { LockDialog, PauseDialog, ResumeDialog } from "./pause-dialogs.tsx";
import { ResetDialog } from "./reset-dialog.tsx";
import { RunNowDialog } from "./run-now-dialog.tsx";
import { Month, type Subject, Timeline } from "./timeline.tsx";

export function SchedulePage(): ReactNode {
  const { workspace: asked = "", id = "" } = useParameters();
  const query = useQuery(rpc.describeSchedule, { workspaceId: asked, scheduleId: id });
  const {
    schedule,
    description,
    workspace,
    managed = false,
    obstacles = [],
    overdue = 0,
    pause,
    skipsWhileSuspended,
  } = unlessGone(query) ?? {};
  const trail: [string, string][] = [["Schedules", linkTo("schedules")]];
  if (schedule === undefined) {
    return (
      <Page title="Schedule" trail={trail}>
        <div className="card">
          <Pending query={query} />
        </div>
      </Page>
    );
  }
  const { workspaceId, kind, recurrence, onceAt, state, jitter, payload } = schedule;
  const zone = recurrence?.timeZone ?? workspace?.timeZone;
  const isAvailable = obstacles.every((each) => each.workspaceId === "");
  const isMoved = obstacles.some(({ cause }) => cause === "moved");
  const isGone = schedule.pauseReason === PauseReason.SOURCE_DELETED;
  const isSuspended = workspace?.standing === "active" && workspace.status === "suspended";
  const isOpen = !managed && (isAvailable || isSuspended) && !isGone;
  const { declared, pauseLocked } = schedule;
  const subject = { schedule, zone, obstacles };
  const actions = (
    <>
      {isOpen && isAvailable && (
        <>
          <Action icon={Zap} look="plain" dialog={<RunNowDialog {...subject} />}>
            Run now
          </Action>
          <Action icon={History} look="plain" dialog={<BackfillDialog {...subject} />}>
            Backfill
          </Action>
        </>
      )}
      {isOpen && (
        <Action icon={Pencil} look="plain" dialog={<EditDialog {...subject} />}>
          Edit
        </Action>
      )}
      {isOpen && declared && declared.overridden.length > 0 && !declared.withdrawn && (
        <Action icon={RotateCcw} look="plain" dialog={<ResetDialog {...subject} />}>
          Reset
        </Action>
      )}
      {state === ScheduleState.ENABLED && (
        <Action icon={Pause} look="plain" dialog={<PauseDialog {...subject} />}>
          Pause
        </Action>
      )}
      {state === ScheduleState.PAUSED && !isGone && !isGlobal(workspaceId) && (
        <Action icon={pauseLocked ? LockOpen : Lock} look="plain" dialog={<LockDialog {...subject} />}>
          {pauseLocked ? "Unlock" : "Lock"}
        </Action>
      )}
      {state === ScheduleState.PAUSED && !isGone && (
        <Action icon={Play} look="primary" dialog={<ResumeDialog {...subject} isOpen={isOpen} />}>
          Resume
        </Action>
      )}
    </>
  );
  return (
    <Page
      title={schedule.displayName || schedule.id}
      trail={[...trail, [workspaceId, linkToWorkspace(workspaceId)]]}
      badge={<ScheduleBadge schedule={schedule} />}
      summary={
        onceAt ? (
          <>
            Once, at <Time at={onceAt} zone={zone} />
          </>
        ) : (
          description || "Its rule cannot be read."
        )
      }
      actions={!isMoved && actions}
    >
      <Stale query={query} />
      <Stopped obstacles={obstacles}>Its runs cannot start</Stopped>
      {!isAvailable && !isMoved && (
        <Notice tone="quiet">
          {isSuspended
            ? skipsWhileSuspended
              ? "What comes due meanwhile is skipped."
              : "What comes due meanwhile waits."
            : "Meanwhile it can only be paused or resumed."}
        </Notice>
      )}
      {declared?.withdrawn && (
        <Notice tone="quiet">
          The config no longer gives this workspace the schedule. Its time is skipped until it does again.
        </Notice>
      )}
      {overdue > 0 && (
        <Notice tone="warning">
          {overdue < 1000 ? count(overdue, "occurrence") : "1,000 or more occurrences"} {overdue === 1 ? "is" : "are"}{" "}
          overdue, since <Time at={schedule.nextRunTime} zone={zone} />. {catchingUp[schedule.missedRuns]}
        </Notice>
      )}
      {state === ScheduleState.PAUSED && <WhyPaused {...subject} pause={pause} />}
      <div className="columns">
        <Timeline key={`${workspaceId} ${schedule.id}`} {...subject} />
        <div className="stack">
          <Month {...subject} />
          <Card
            title="Details"
            aside={<Link href={linkTo("runs", { workspace: workspaceId, schedule: schedule.id })}>Failed runs</Link>}
          >
            <Facts
              of={{
                Id: <code>{schedule.id}</code>,
                Kind: (
                  <>
                    <Link href={linkTo("", { kind })}>{kind}</Link>{" "}
                    {managed && <small className="tag">Edited through its module</small>}
                  </>
                ),
                Default: declared && defaultInWords(schedule),
                Rule: recurrence && (
                  <code className="parts">
                    {(recurrence.cron || recurrence.rrule).split(/(?<=[;\n])/).map((part, index) => (
                      <span key={index}>{part}</span>
                    ))}
                  </code>
                ),
                "Missed runs": missedRunsWords[schedule.missedRuns],
                Overlap: overlapWords[schedule.overlap],
                Jitter: jitter && `Up to ${duration(Number(jitter.seconds))}`,
                Failing: schedule.failureStreak > 0 && `${count(schedule.failureStreak, "run")} in a row`,
                Owner: schedule.owner,
                Record: schedule.recordId && <code>{schedule.recordId}</code>,
                Payload: Object.keys(payload ?? {}).length > 0 && <pre>{JSON.stringify(payload, null, 2)}</pre>,
              }}
            />
          </Card>
        </div>
      </div>
    </Page>
  );
}

function defaultInWords(schedule: Schedule): string {
  const own = overriddenInWords(schedule);
  return [
    own ? `Has its own ${own}.` : "Follows the config.",
    isGlobal(schedule.workspaceId)
      ? "It is global, so no workspace sees it."
      : !schedule.declared?.editable && "The workspace’s people cannot change it.",
  ]
    .filter(Boolean)
    .join(" ");
}

const catchingUp: Partial<Record<MissedRuns, string>> = {
  [MissedRuns.ALL]: "Each is still owed, and they will run in order.",
  [MissedRuns.LATEST]: "Only the latest will run.",
  [MissedRuns.SKIP]: "What is over a minute late will be skipped.",
};

const causes: Partial<Record<PauseReason, string>> = {
  [PauseReason.FAILURES]: "Too many of its runs in a row failed or were refused.",
  [PauseReason.ACCESS_LOST]: "A run was refused because its owner has lost access.",
  [PauseReason.IMPORTED]: "It was imported. Resume it once the schedule that it replaces is off.",
  [PauseReason.SOURCE_DELETED]: "The record that it was for is gone, so it cannot run again.",
  [PauseReason.INVALID]: "Its stored rule cannot be read. Repair it with an edit, and then resume.",
};

function WhyPaused({ schedule, zone, pause }: Subject & { pause: ScheduleChange | undefined }): ReactNode {
  const { workspaceId, pauseReason, lastPause } = schedule;
  return (
    <Notice tone="warning">
      {pause ? (
        <PausedBy pause={pause} zone={zone} />
      ) : (
        <>
          Paused since <Time at={lastPause?.time} zone={zone} />.
        </>
      )}{" "}
      {causes[pauseReason]}{" "}
      {schedule.pauseLocked && "The pause is locked: the workspace’s people cannot resume or run it."}{" "}
      {lastPause?.runId && <Link href={linkToRun(workspaceId, lastPause.runId)}>See the last run</Link>}
    </Notice>
  );
}
