import "tenure/editor";
import type { JsonObject } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { ChevronRight } from "lucide-react";
import { type DetailedHTMLProps, type HTMLAttributes, type ReactNode, useRef, useState } from "react";
import { Button, Disclosure, DisclosurePanel } from "react-aria-components";
import {
  ChangeAction,
  CurrentPeriod,
  errorDetail,
  type MissedRuns,
  type Overlap,
  type Schedule,
  type ScheduleChange,
  ScheduleState,
} from "tenure/client";
import type { PreviewFunction, Recurrence, ScheduleEditor, ScheduleEditorProps } from "tenure/editor";
import { scheduler, useViewer } from "../api.ts";
import { changedSince, Meanwhile, Overtaken, settingInWords } from "../parts/changes.tsx";
import { Answers, Choice, Field, Tick } from "../parts/controls.tsx";
import { Confirm } from "../parts/dialog.tsx";
import { Notice } from "../parts/layout.tsx";
import { instantOf, type Moment, MomentField } from "../parts/moment-field.tsx";
import { Stopped } from "../parts/obstacles.tsx";
import { msOf } from "../time.tsx";
import { explain, isUnanswered, missedRunsWords, overlapWords } from "../words.ts";
import { nameOf, type Subject } from "./timeline.tsx";

declare module "react" {
  namespace JSX {
    interface IntrinsicElements {
      "tenure-schedule-editor": DetailedHTMLProps<HTMLAttributes<ScheduleEditor>, ScheduleEditor> & ScheduleEditorProps;
    }
  }
}

/** What the editor says of a default and a lock is for the workspace's people. Neither binds an operator. */
const previewForOperator: PreviewFunction = async (request, options) => ({
  ...(await scheduler.previewSchedule(request, options)),
  schedule: undefined,
});

function parsePayload(text: string): JsonObject {
  const fault = (cause: string): ConnectError => new ConnectError(`The payload ${cause}`, Code.InvalidArgument);
  let payload: unknown;
  try {
    payload = JSON.parse(text.trim() || "{}");
  } catch (error) {
    throw fault(`is not JSON: ${(error as Error).message}`);
  }
  if (typeof payload !== "object" || payload === null || Array.isArray(payload)) throw fault("must be a JSON object");
  return payload as JsonObject;
}

function parseJitter(text: string): { seconds: bigint } {
  if (!/^\d*$/.test(text.trim()))
    throw new ConnectError("The jitter must be a whole number of seconds", Code.InvalidArgument);
  return { seconds: BigInt(text) };
}

/** What the form holds beside the timing, by the paths of an update's mask. */
interface Fields {
  display_name: string;
  missed_runs: MissedRuns;
  overlap: Overlap;
  jitter: string;
  payload: string;
}

function fieldsOf({ displayName, missedRuns, overlap, jitter, payload = {} }: Schedule): Fields {
  return {
    display_name: displayName,
    missed_runs: missedRuns,
    overlap,
    jitter: String(jitter?.seconds ?? 0),
    payload: JSON.stringify(payload, null, 2),
  };
}

/** The paths that some changes touched. A rule and a single time count as one, since each replaces the other. */
function pathsOf(changes: readonly ScheduleChange[]): string[] {
  const paths = changes.flatMap(({ fields }) => fields.map(({ name }) => name.replace(/\..*/, "")));
  return paths.flatMap((path) => (timingPaths.includes(path) ? timingPaths : path));
}

const timingPaths = ["recurrence", "once_at"];
const periodWords: Partial<Record<CurrentPeriod, string>> = {
  [CurrentPeriod.RUN]: "Run it",
  [CurrentPeriod.SKIP]: "Skip it",
};
const list = new Intl.ListFormat("en-GB");

/**
 * Sends only what was touched. If somebody else has saved since it opened, it says what they changed and takes that into
 * the fields that were not touched. The next save then goes on top of theirs.
 */
export function EditDialog({ schedule: shown, zone, obstacles }: Subject): ReactNode {
  const { workspaceId, id } = shown;
  const { now, subject } = useViewer();
  /** The version that a save goes on top of, and the one whose timing the controls were given. */
  const [schedule, setSchedule] = useState(shown);
  const [timed, setTimed] = useState(shown);
  const { onceAt } = timed;
  const [touched, setTouched] = useState<Partial<Fields>>({});
  const stored = fieldsOf(schedule);
  const fields = { ...stored, ...touched };
  const bind = <Path extends keyof Fields>(
    path: Path,
  ): { value: Fields[Path]; onChange(value: Fields[Path]): void } => ({
    value: fields[path],
    onChange: (value) => setTouched({ ...touched, [path]: value }),
  });
  const editor = useRef<ScheduleEditor>(null);
  const [recurrence, setRecurrence] = useState<Recurrence | null>();
  const [once, setOnce] = useState<Moment>(onceAt && msOf(onceAt));
  const [skipOverdue, setSkipOverdue] = useState(false);
  const [isRepair, setIsRepair] = useState(false);
  /** Whether to run or skip the current period. The editor asks, or this does if a run has come since it last checked. */
  const [currentPeriod, setCurrentPeriod] = useState<CurrentPeriod>(CurrentPeriod.UNSPECIFIED);
  /** The saves of this version that got no answer. */
  const unanswered = useRef<{ edit: string; note: string }[]>([]);

  const onceTime = instantOf(once);
  const isMoved = onceTime !== undefined && onceTime !== msOf(onceAt);
  const isMovedToPast = isMoved && onceTime <= now;
  const isPaused = schedule.state === ScheduleState.PAUSED;
  const isRetimed = Object.entries(recurrence ?? {}).some(
    ([name, value]) => timed.recurrence?.[name as keyof Recurrence] !== value,
  );
  const isTimingWhole = onceAt ? onceTime !== undefined : Boolean(recurrence);
  const edited = Object.entries(touched).filter(([path, value]) => value !== stored[path as keyof Fields]);
  const paths = [
    ...edited.map(([path]) => path),
    ...(isRetimed ? ["recurrence"] : []),
    ...(isMoved ? ["once_at"] : []),
  ];

  function goOnTopOf({ latest, changes }: Overtaken): void {
    unanswered.current = [];
    setSchedule(latest);
    setTouched(Object.fromEntries(edited));
    if (isRetimed || isMoved || !pathsOf(changes).includes("recurrence")) return;
    setTimed(latest);
    setRecurrence(undefined);
    setOnce(latest.onceAt && msOf(latest.onceAt));
  }

  /** True if the first thing to happen since was this very edit, whose answer was lost. */
  function isStored({ changes: [first] }: Overtaken, edit: string): boolean {
    const sent = unanswered.current;
    if (first?.action !== ChangeAction.EDITED || first.actor !== subject) return false;
    if (!sent.some(({ note }) => note === first.note) || sent.some((each) => each.edit !== edit)) return false;
    return first.fields.every(({ name }) => paths.includes(name.replace(/\..*/, "")));
  }

  async function save(note: string): Promise<string[]> {
    const values = {
      id,
      version: schedule.version,
      displayName: fields.display_name.trim(),
      missedRuns: fields.missed_runs,
      overlap: fields.overlap,
      jitter: parseJitter(fields.jitter),
      payload: parsePayload(fields.payload),
      recurrence: recurrence ?? undefined,
      onceAt: onceTime === undefined ? undefined : timestampFromMs(onceTime),
    };
    const edit = JSON.stringify([fields, recurrence, onceTime]);
    try {
      const { warnings } = await scheduler.updateSchedule({
        workspaceId,
        schedule: values,
        updateMask: { paths },
        skipOverdue,
        currentPeriod,
        repairPayload: isRepair && paths.includes("payload"),
        note,
      });
      return ["The schedule is saved.", ...warnings.map(({ message }) => message)];
    } catch (error) {
      if (isUnanswered(error)) unanswered.current.push({ edit, note });
      const { reason } = errorDetail(error) ?? {};
      const overtaken = reason === "stale_version" ? await changedSince(schedule) : undefined;
      if (overtaken && isStored(overtaken, edit)) return ["The schedule is saved."];
      if (overtaken) goOnTopOf(overtaken);
      // The editor would ask the same question a second time.
      if (reason !== "period_choice_needed") editor.current?.refresh();
      throw overtaken ?? error;
    }
  }

  function advise(error: unknown): ReactNode {
    if (error instanceof Overtaken) {
      const replaced = paths.filter((path) => pathsOf(error.changes).includes(path)).map(settingInWords);
      return (
        <Meanwhile overtaken={error} zone={zone} outcome="This was not saved">
          {paths.length === 0 && isTimingWhole
            ? "It now has all that you typed."
            : "What you typed is still here. Save again to put it on top."}{" "}
          {replaced.length > 0 && <strong>Yours then replaces that {list.format(replaced)}.</strong>}
        </Meanwhile>
      );
    }
    const { reason } = errorDetail(error) ?? {};
    if (reason === "period_choice_needed") {
      return (
        <Notice tone="warning" role="alert">
          <p>This was not saved yet. {explain(error)}</p>
          <Answers
            label="Run it or skip it"
            words={periodWords}
            value={currentPeriod || undefined}
            onChange={setCurrentPeriod}
          />
        </Notice>
      );
    }
    return (
      reason === "too_many_overdue" && (
        <Notice tone="warning" role="alert">
          <p>{explain(error)}</p>
          <Tick isSelected={skipOverdue} onChange={setSkipOverdue}>
            Record them as skipped, and never run them
          </Tick>
        </Notice>
      )
    );
  }

  return (
    <Confirm
      about={nameOf(schedule)}
      title="Edit this schedule"
      verb={isMovedToPast && !isPaused && obstacles.length === 0 ? "Save and run now" : "Save"}
      isWide={!onceAt}
      asksWhy
      hasTyping={paths.length > 0 || (onceAt ? !isTimingWhole : recurrence === null)}
      isDisabled={paths.length === 0 || !isTimingWhole}
      act={save}
      advise={advise}
    >
      {schedule.declared && (
        <Notice tone="quiet">
          The config declares this schedule. What you change here stops following it, until a reset.
        </Notice>
      )}
      <Field label="Name" maxLength={256} {...bind("display_name")} />
      {onceAt ? (
        <MomentField key={timed.version} label="Runs once, at" zone={zone} value={once} onChange={setOnce} />
      ) : (
        <tenure-schedule-editor
          key={timed.version}
          ref={editor}
          recurrence={timed.recurrence}
          preview={previewForOperator}
          workspaceId={workspaceId}
          scheduleId={id}
          onChange={({ currentTarget }) => {
            setRecurrence(currentTarget.recurrence);
            setCurrentPeriod(currentTarget.currentPeriod);
          }}
        />
      )}
      {isMovedToPast && (
        <Notice tone="warning" role="alert">
          {isPaused
            ? "This time has passed. The schedule is paused, so the run waits for the resume."
            : "This time has passed, so saving makes the run due at once."}
        </Notice>
      )}
      <Stopped obstacles={obstacles}>Its runs cannot start</Stopped>
      <Disclosure className="disclosure">
        <Button slot="trigger">
          <ChevronRight /> Policies and payload
        </Button>
        <DisclosurePanel>
          <div className="pair">
            <Choice label="Missed runs" words={missedRunsWords} {...bind("missed_runs")} />
            <Choice label="Overlap" words={overlapWords} {...bind("overlap")} />
            <Field label="Jitter, in seconds" inputMode="numeric" {...bind("jitter")} />
          </div>
          <Field label="Payload, as JSON" rows={5} {...bind("payload")} />
          {paths.includes("payload") && (
            <Tick isSelected={isRepair} onChange={setIsRepair}>
              This is a repair: use it also for what is already owed. Otherwise that keeps the payload of its time
            </Tick>
          )}
        </DisclosurePanel>
      </Disclosure>
    </Confirm>
  );
}
