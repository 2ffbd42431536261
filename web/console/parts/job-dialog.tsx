// The dialog of an action on many things: the count, the question, the progress and the result.

import { Code, ConnectError } from "@connectrpc/connect";
import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useId, useRef, useState } from "react";
import { Button, Link, ProgressBar } from "react-aria-components";
import type { ActionBatch_Left } from "tenure/client";
import { linkToRun, linkToSchedule } from "../address.ts";
import { onlyOnce } from "../api.ts";
import type { Job } from "../jobs.ts";
import { WithTimes } from "../time.tsx";
import { count, explainLeft, number } from "../words.ts";
import { Tick } from "./controls.tsx";
import { closeDialog, Failure, Frame, NoteField, Submit, tell, useAttempt } from "./dialog.tsx";
import { Facts, Notice, Pending } from "./layout.tsx";
import type { Scope } from "./scope.tsx";

const verbs = {
  retry: [
    "Retry",
    "Retried",
    "run",
    "Each is queued again with the same id and occurrence, and a fresh allowance of attempts.",
  ],
  cancel: [
    "Cancel",
    "Cancelled",
    "run",
    "Each moves to the history as cancelled, and can be retried from there. One that has started is left to finish, unless it has saved a step and is cancelled from its own page.",
  ],
  pause: [
    "Pause",
    "Paused",
    "schedule",
    "No more occurrences come due. Runs that are already queued go on. Each pause is locked, so the workspace’s people cannot resume it.",
  ],
  resume: [
    "Resume",
    "Resumed",
    "schedule",
    "Each runs what it still owes, which after failures may be the failed runs and the paused time. Other paused time is passed over.",
  ],
  redrive: [
    "Redrive",
    "Redrove",
    "dead letter",
    "Each goes back to its kind’s consumers. It starts a run only if that run is still on offer.",
  ],
  drop: ["Drop", "Dropped", "dead letter", "They are deleted for good. No run is lost by it."],
} as const;

const catchUpWords = "Catch up: also run what the pause skipped, and retry the failures that led to it, once each";

/** How far a job has come. */
interface Course {
  part: number;
  pageToken: string;
  changed: number;
  left: ActionBatch_Left[];
  /** Of a resume: past occurrences that now run, and those that were passed over. */
  owed: number;
  skipped: number;
  /** A call failed, and may have done some or all of its work, which is then not in `changed`. */
  isUnsure: boolean;
}

/** A call that is refused with one of these has done nothing. */
const refusals = [
  Code.InvalidArgument,
  Code.NotFound,
  Code.PermissionDenied,
  Code.Unauthenticated,
  Code.FailedPrecondition,
];

/** What has been done, and what is known of the rest. */
function reportOf(
  action: keyof typeof verbs,
  course: Course,
  total: number,
  stage: "busy" | "stopped" | "done",
): [string, string] {
  const [, past, noun] = verbs[action];
  const { changed, left } = course;
  const isUnsure = course.isUnsure && changed + left.length < total;
  const figure = `${past} ${isUnsure ? "at least " : ""}${number(changed)} of ${count(total, noun)}.`;
  if (stage === "busy") return [figure, ""];
  if (isUnsure) {
    const headline = changed === 0 ? `It is not known how many of the ${count(total, noun)} were done.` : figure;
    const rest =
      stage === "done" ? "None was done twice." : "Any of the rest may be done or not, and none will be done twice.";
    return [headline, `A call failed without saying how far it had come. ${rest} The action log has what is known.`];
  }
  if (stage === "stopped") return [figure, "It has stopped, and the rest is untouched."];
  return [
    figure,
    changed + left.length < total ? "The others changed after they were counted, and were left alone." : "",
  ];
}

interface JobProps {
  action: keyof typeof verbs;
  scope: Scope;
  countIt(): Promise<Job>;
  children?: ReactNode;
}

export function JobDialog({ action, scope, countIt, children }: JobProps): ReactNode {
  const [verb, , noun, effect] = verbs[action];
  const counting = useQuery({ queryKey: ["job", useId()], queryFn: countIt, structuralSharing: false, ...onlyOnce });
  const [note, setNote] = useState("");
  const [past, setPast] = useState({ catchUp: false, skipOverdue: false });
  const [actionId] = useState(() => crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const [course, setCourse] = useState<Course>();
  const { isBusy, error, attempt, isOpen } = useAttempt(verb);
  const isStopped = useRef(false);

  const parts = counting.data?.parts ?? [];
  const total = sumOf(parts);
  const isDone = course?.part === parts.length;

  async function carryOn(): Promise<void> {
    let at = course ?? { part: 0, pageToken: "", changed: 0, left: [], owed: 0, skipped: 0, isUnsure: false };
    isStopped.current = false;
    setCourse(at);
    while (at.part < parts.length && !isStopped.current && isOpen()) {
      try {
        const {
          changed = 0,
          left = [],
          owedCount = 0,
          skippedCount = 0,
          nextPageToken: pageToken = "",
        } = (await parts[at.part]?.step({ note: note.trim(), ...past, actionId }, at.pageToken)) ?? {};
        at = {
          ...at,
          part: at.part + (pageToken ? 0 : 1),
          pageToken,
          changed: at.changed + changed,
          left: [...at.left, ...left],
          owed: at.owed + owedCount,
          skipped: at.skipped + skippedCount,
        };
      } catch (thrown) {
        at = { ...at, isUnsure: at.isUnsure || !refusals.includes(ConnectError.from(thrown).code) };
        throw thrown;
      } finally {
        setCourse(at);
      }
    }
    if (!isOpen()) tell(reportOf(action, at, total, at.part < parts.length ? "stopped" : "done").filter(Boolean));
  }

  // The second half of a double click must not close the result unread.
  const buttons = isDone ? (
    <Button className="button primary" autoFocus onClick={({ detail }) => detail < 2 && closeDialog()}>
      Done
    </Button>
  ) : (
    <>
      <Button className="button" onPress={() => (isBusy ? (isStopped.current = true) : closeDialog())}>
        {isBusy ? "Stop" : "Close"}
      </Button>
      {total > 0 && (
        <Submit isBusy={isBusy} isDangerous={action === "cancel" || action === "drop"}>
          {course && !isBusy ? "Carry on" : `${verb} ${count(total, noun)}`}
        </Submit>
      )}
    </>
  );
  const report = course && reportOf(action, course, total, isDone ? "done" : isBusy ? "busy" : "stopped");
  const title = total > 0 ? `${verb} ${count(total, noun)}${course ? "" : "?"}` : `${verb} ${noun}s`;
  return (
    <Frame
      {...{ title, isBusy, buttons }}
      hasTyping={note !== "" && !course}
      onSubmit={() => total > 0 && !isDone && attempt(carryOn)}
    >
      <Facts of={scope} />
      {counting.data === undefined && <Pending query={counting} rows={2} />}
      {counting.data && total === 0 && <p>No {noun} that this applies to matches now.</p>}
      {!course && counting.data && children}
      {!course && total > 0 && (
        <>
          <p>{effect}</p>
          <Breakdown parts={parts} />
          <Samples parts={parts} />
          {counting.data?.isCut && <Notice tone="warning">More match. Do it again afterwards for the rest.</Notice>}
          {action === "resume" && (
            <>
              <Tick isSelected={past.catchUp} onChange={(catchUp) => setPast({ catchUp, skipOverdue: false })}>
                {catchUpWords}
              </Tick>
              <Tick isSelected={past.skipOverdue} onChange={(skipOverdue) => setPast({ catchUp: false, skipOverdue })}>
                Skip the past: run nothing from before now
              </Tick>
            </>
          )}
          <NoteField value={note} onChange={setNote} />
        </>
      )}
      {course && (
        <>
          <ProgressBar
            className="progress"
            aria-label="Progress"
            value={isDone ? total : course.changed + course.left.length}
            maxValue={total}
          >
            {({ percentage }) => <span style={{ width: `${percentage}%` }} />}
          </ProgressBar>
          <p role="status">
            <strong>{report?.[0]}</strong> {report?.[1]}
          </p>
          {course.owed > 0 && <p>{count(course.owed, "past occurrence")} will run as soon as possible.</p>}
          {course.skipped > 0 && (
            <Notice tone="warning">
              Passed over {count(course.skipped, "occurrence")}. A backfill can still run them.
            </Notice>
          )}
          <Left left={course.left} />
        </>
      )}
      {error !== undefined && <Failure error={error} />}
    </Frame>
  );
}

function sumOf(parts: Job["parts"]): number {
  return parts.reduce((sum, { matched }) => sum + matched, 0);
}

function Breakdown({ parts }: { parts: Job["parts"] }): ReactNode {
  const kinds = [...Map.groupBy(parts, ({ kind }) => kind ?? "")];
  return (
    kinds.every(([kind]) => kind) && (
      <ul className="tally">
        {kinds.map(([kind, ofKind]) => (
          <li key={kind}>
            {kind} <strong>{number(sumOf(ofKind))}</strong>
          </li>
        ))}
      </ul>
    )
  );
}

const mostCauses = 4;

/** Why the runs failed, with some of their own errors, so that nobody acts on a group unseen. */
function Samples({ parts }: { parts: Job["parts"] }): ReactNode {
  const all = parts.flatMap(({ causes = [] }) => causes);
  const causes = [...Map.groupBy(all, ({ code, text }) => JSON.stringify([code, text]))]
    .map(([key, alike]) => ({
      samples: alike.flatMap(({ samples }) => samples),
      key,
      runs: alike.reduce((sum, { runs }) => sum + runs, 0),
    }))
    .sort((one, other) => other.runs - one.runs);
  return (
    <>
      {causes.length > 1 && <Notice tone="warning">These runs did not all fail for the same cause.</Notice>}
      {causes.slice(0, mostCauses).map(({ key, runs, samples }) => (
        <div className="samples" key={key}>
          <strong>
            {count(runs, "run")}
            {runs > 1 && ", such as"}
          </strong>
          <ul>
            {samples.slice(0, causes.length > 1 ? 1 : 3).map(({ workspaceId, scheduleId, runId, text }) => (
              <li key={runId}>
                <small>
                  <bdi>{workspaceId}</bdi> / <bdi>{scheduleId}</bdi>
                </small>
                <pre>{text || "No message"}</pre>
              </li>
            ))}
          </ul>
        </div>
      ))}
      {causes.length > mostCauses && <p>There are more causes than these {mostCauses}.</p>}
    </>
  );
}

const mostNamed = 5;

/** What could not be changed, by cause. */
function Left({ left }: { left: ActionBatch_Left[] }): ReactNode {
  return [...Map.groupBy(left, explainLeft)].slice(0, 20).map(([cause, all]) => (
    <Notice key={cause} tone="warning">
      <p>
        <strong>{number(all.length)} left.</strong> <WithTimes text={cause} />
      </p>
      {all.slice(0, mostNamed).map(({ workspaceId, scheduleId, runId }) => (
        <p key={JSON.stringify([workspaceId, scheduleId, runId])}>
          <Link href={runId ? linkToRun(workspaceId, runId) : linkToSchedule(workspaceId, scheduleId)}>
            <bdi>{workspaceId}</bdi> / <bdi>{scheduleId}</bdi>
          </Link>
        </p>
      ))}
      {all.length > mostNamed && <p>and {number(all.length - mostNamed)} more</p>}
    </Notice>
  ));
}
