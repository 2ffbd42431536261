import "tenure/editor";
import type { JsonObject } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { ChevronRight } from "lucide-react";
import { type DetailedHTMLProps, type HTMLAttributes, type ReactNode, useRef, useState } from "react";
import { Button, Disclosure, DisclosurePanel } from "react-aria-components";
import { ChangeAction, errorDetail, ScheduleState } from "tenure/client";
import type { Recurrence, ScheduleEditor, ScheduleEditorProps } from "tenure/editor";
import { operator, scheduler, useViewer } from "../api.ts";
import { Choice, Field, Tick } from "../parts/controls.tsx";
import { Confirm } from "../parts/dialog.tsx";
import { Notice } from "../parts/layout.tsx";
import { instantOf, type Moment, MomentField } from "../parts/moment-field.tsx";
import { msOf } from "../time.tsx";
import { isUnanswered, missedRunsWords, overlapWords } from "../words.ts";
import { nameOf, type Subject } from "./timeline.tsx";

declare module "react" {
  namespace JSX {
    interface IntrinsicElements {
      "tenure-schedule-editor": DetailedHTMLProps<HTMLAttributes<ScheduleEditor>, ScheduleEditor> & ScheduleEditorProps;
    }
  }
}

/** Edits the version that was shown. If somebody else has saved since, it saves nothing, and offers their version. */
export function EditDialog({ schedule: shown, zone }: Subject): ReactNode {
  const [schedule, setSchedule] = useState(shown);
  async function openLatest(): Promise<void> {
    const latest = await operator.describeSchedule({ workspaceId: shown.workspaceId, scheduleId: shown.id });
    setSchedule(latest.schedule ?? shown);
  }
  return <EditForm key={schedule.version} {...{ schedule, zone, openLatest }} />;
}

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

function EditForm({ schedule, zone, openLatest }: Subject & { openLatest(): Promise<void> }): ReactNode {
  const { workspaceId, id, version, onceAt } = schedule;
  const { now, subject } = useViewer();
  const opened = {
    display_name: schedule.displayName,
    missed_runs: schedule.missedRuns,
    overlap: schedule.overlap,
    jitter: String(schedule.jitter?.seconds ?? 0),
    payload: JSON.stringify(schedule.payload ?? {}, null, 2),
  };
  const [fields, setFields] = useState(opened);
  const bind = <Path extends keyof typeof opened>(
    path: Path,
  ): { value: (typeof opened)[Path]; onChange(value: (typeof opened)[Path]): void } => ({
    value: fields[path],
    onChange: (value) => setFields({ ...fields, [path]: value }),
  });
  const editor = useRef<ScheduleEditor>(null);
  const [recurrence, setRecurrence] = useState<Recurrence | null>(null);
  const [once, setOnce] = useState<Moment>(onceAt && msOf(onceAt));
  const [skipOverdue, setSkipOverdue] = useState(false);
  /** The saves that got no answer, and whether one of them has turned out to be stored. */
  const unanswered = useRef<{ edit: string; paths: string[]; note: string }[]>([]);
  const [isEarlierStored, setIsEarlierStored] = useState(false);

  const onceTime = instantOf(once);
  const isMoved = onceTime !== undefined && onceTime !== msOf(onceAt);
  const isMovedToPast = isMoved && onceTime <= now;
  const isPaused = schedule.state === ScheduleState.PAUSED;
  const isRetimed = Object.entries(recurrence ?? {}).some(
    ([name, value]) => schedule.recurrence?.[name as keyof Recurrence] !== value,
  );
  // Only what was touched is sent, so that the change log has only that.
  const paths = [
    ...Object.entries(fields).flatMap(([path, value]) => (value === opened[path as keyof typeof opened] ? [] : path)),
    ...(isRetimed ? ["recurrence"] : []),
    ...(isMoved ? ["once_at"] : []),
  ];

  /** True if the version after the one that was opened is of a save that got no answer. */
  async function wasStored(): Promise<boolean> {
    if (unanswered.current.length === 0) return false;
    const { changes } = await operator.getTimeline({ workspaceId, scheduleId: id, pageSize: 1 });
    const next = changes.find((change) => change.version === version + 1);
    if (next?.action !== ChangeAction.EDITED || next.actor !== subject) return false;
    const changed = next.fields.map(({ name }) => name.replace(/\..*/, ""));
    return unanswered.current.some(
      (sent) => sent.note === next.note && changed.every((path) => sent.paths.includes(path)),
    );
  }

  async function save(note: string): Promise<string[]> {
    const edited = {
      id,
      version,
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
        schedule: edited,
        updateMask: { paths },
        skipOverdue,
        note,
      });
      return ["The schedule is saved.", ...warnings.map(({ message }) => message)];
    } catch (error) {
      if (isUnanswered(error)) unanswered.current.push({ edit, paths, note });
      if (errorDetail(error)?.reason === "stale_version" && (await wasStored())) {
        if (unanswered.current.every((sent) => sent.edit === edit)) return ["The schedule is saved."];
        setIsEarlierStored(true);
      }
      editor.current?.refresh();
      throw error;
    }
  }

  function advise(error: unknown): ReactNode {
    const { reason } = errorDetail(error) ?? {};
    if (reason === "too_many_overdue") {
      return (
        <Notice tone="warning" role="alert">
          <p>Too many occurrences are overdue to queue them all, so nothing was saved.</p>
          <Tick isSelected={skipOverdue} onChange={setSkipOverdue}>
            Record them as skipped, and never run them
          </Tick>
        </Notice>
      );
    }
    return (
      reason === "stale_version" && (
        <Notice tone="warning" role="alert">
          <p>
            {isEarlierStored
              ? "An earlier save of yours was stored, though its answer was lost. What you changed after it was not."
              : "This schedule has changed since you opened it, so this save did nothing."}
          </p>
          <Button className="button small" onPress={() => void openLatest()}>
            Start again from the latest version
          </Button>
        </Notice>
      )
    );
  }

  return (
    <Confirm
      about={nameOf(schedule)}
      title="Edit this schedule"
      verb={isMovedToPast && !isPaused ? "Save and run now" : "Save"}
      isWide={!onceAt}
      asksWhy
      isDisabled={paths.length === 0 || (onceAt ? onceTime === undefined : recurrence === null)}
      act={save}
      advise={advise}
    >
      <Field label="Name" maxLength={256} {...bind("display_name")} />
      {onceAt ? (
        <MomentField label="Runs once, at" zone={zone} value={once} onChange={setOnce} />
      ) : (
        <tenure-schedule-editor
          ref={editor}
          recurrence={schedule.recurrence}
          preview={scheduler.previewSchedule}
          workspaceId={workspaceId}
          scheduleId={id}
          onChange={({ currentTarget }) => setRecurrence(currentTarget.recurrence)}
        />
      )}
      {isMovedToPast && (
        <Notice tone="warning" role="alert">
          {isPaused
            ? "This time has passed. The schedule is paused, and a plain resume will not run it."
            : "This time has passed, so saving makes the run due at once."}
        </Notice>
      )}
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
        </DisclosurePanel>
      </Disclosure>
    </Confirm>
  );
}
