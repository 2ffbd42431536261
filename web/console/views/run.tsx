import { useQuery } from "@connectrpc/connect-query";
import { Ban, CircleCheck, Hourglass, RotateCw } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import { type GetRunResponse_AttemptError, type Run, RunStatus } from "tenure/client";
import { linkTo, linkToSchedule, linkToWorkspace, useParameters } from "../address.ts";
import { rpc } from "../api.ts";
import { countCancel, countRetry } from "../jobs.ts";
import { Action } from "../parts/dialog.tsx";
import { JobDialog } from "../parts/job-dialog.tsx";
import { Card, Empty, Facts, Notice, Page, Pending, RunBadge, Stale, unlessGone } from "../parts/layout.tsx";
import { RetryStopped, Stopped } from "../parts/obstacles.tsx";
import { scopeOfRuns } from "../parts/scope.tsx";
import { Ago, msOf, Time, tookOf } from "../time.tsx";
import { count, threwAfterCommit, triggerInWords } from "../words.ts";
import { progressOf, retryable } from "./runs.tsx";

export function RunPage(): ReactNode {
  const { workspace = "", id = "" } = useParameters();
  const query = useQuery(rpc.getRun, { workspaceId: workspace, runId: id });
  const { run, errors = [], obstacles = [] } = unlessGone(query) ?? {};
  if (run === undefined) {
    return (
      <Page title="Run" trail={[["Runs", linkTo("runs")]]}>
        <div className="card">
          <Pending query={query} />
        </div>
      </Page>
    );
  }
  const { workspaceId, scheduleId, kind, status, timeZone: zone, startTime, finishTime } = run;
  const filters = [{ workspaceId, kind, runIds: [run.id], statuses: [status] }];
  const scope = scopeOfRuns({ ...filters[0], scheduleId });
  const trail: [string, string][] = [
    ["Runs", linkTo("runs")],
    [workspaceId, linkToWorkspace(workspaceId)],
  ];
  return (
    <Page
      title={scheduleId}
      trail={trail}
      badge={<RunBadge run={run} />}
      summary={
        <>
          The run for <Time at={run.occurrenceTime} zone={zone} />, <Ago at={run.occurrenceTime} />
        </>
      }
      actions={
        <>
          <Link className="button" href={linkToSchedule(workspaceId, scheduleId)}>
            Open the schedule
          </Link>
          {retryable.includes(status) && (
            <Action
              icon={RotateCw}
              look="primary"
              dialog={
                <JobDialog action="retry" scope={scope} countIt={() => countRetry(filters)}>
                  <RetryStopped obstacles={obstacles} subject="It" />
                </JobDialog>
              }
            >
              Retry
            </Action>
          )}
          {(status === RunStatus.QUEUED || (status === RunStatus.RUNNING && run.steps.length > 0)) && (
            <Action
              icon={Ban}
              look="plain"
              dialog={
                <JobDialog
                  action="cancel"
                  scope={scope}
                  countIt={() => countCancel(filters, [RunStatus.QUEUED, RunStatus.RUNNING])}
                />
              }
            >
              Cancel
            </Action>
          )}
        </>
      }
    >
      <Stale query={query} />
      {status === RunStatus.QUEUED && <Stopped obstacles={obstacles}>It cannot start</Stopped>}
      {run.retryTime && obstacles.length === 0 && (
        <Notice tone="busy">
          Its next attempt is due <Ago at={run.retryTime} />, at <Time at={run.retryTime} zone={zone} seconds />.
        </Notice>
      )}
      {(status === RunStatus.SKIPPED || status === RunStatus.CANCELLED) && (
        <Notice tone="quiet">{run.errorDetail || run.outcomeMessage}</Notice>
      )}
      {threwAfterCommit(run) && (
        <Notice tone="bad">
          <p>Its commit stands, but the handler then threw, so the rest of its work may be undone.</p>
          <pre>{run.errorDetail}</pre>
        </Notice>
      )}
      {run.steps.length > 0 && (
        <Card title="Steps" aside={run.steps.length === 100 && "The last 100"}>
          <Steps run={run} />
        </Card>
      )}
      <div className="columns">
        <Card
          title="Attempts"
          aside={run.attempts > 20 && `The first error and the nineteen latest, of ${count(run.attempts, "attempt")}`}
        >
          <Attempts run={run} errors={errors} />
        </Card>
        <Card title="Details">
          <Facts
            of={{
              Kind: <Link href={linkTo("", { kind })}>{kind}</Link>,
              Trigger: triggerInWords(run.trigger),
              "Asked for by": run.requestedBy,
              Occurrence: <Time at={run.occurrenceTime} zone={zone} seconds />,
              "Skipped through": run.skippedThroughTime && <Time at={run.skippedThroughTime} zone={zone} seconds />,
              Started: startTime && <Time at={startTime} zone={zone} seconds />,
              Finished: finishTime && <Time at={finishTime} zone={zone} seconds />,
              Took: tookOf(run),
              Outcome: run.outcomeCode && <code>{run.outcomeCode}</code>,
              "Run id": <code>{run.id}</code>,
            }}
          />
        </Card>
      </div>
    </Page>
  );
}

function Steps({ run }: { run: Run }): ReactNode {
  return (
    <ol className="attempts">
      {run.steps.map((step) => (
        <li key={step.name}>
          <div>
            <strong dir="auto">{step.name}</strong> <code className="tag">{step.type}</code> {progressOf(step)}
            <span className="faint">
              <Time at={step.saveTime} zone={run.timeZone} seconds />
            </span>
          </div>
        </li>
      ))}
    </ol>
  );
}

/** The latest first. */
function Attempts({ run, errors }: { run: Run; errors: GetRunResponse_AttemptError[] }): ReactNode {
  const { status, attempts, timeZone: zone } = run;
  const isLastListed = status === RunStatus.SUCCEEDED || status === RunStatus.RUNNING;
  if (errors.length === 0 && !isLastListed)
    return (
      <Empty
        icon={status === RunStatus.QUEUED ? Hourglass : CircleCheck}
        title={attempts > 0 ? "No attempt has gone wrong" : "No handler has started it"}
      />
    );
  const hasEndedBadly = status === RunStatus.FAILED || status === RunStatus.REFUSED;
  return (
    <ol className="attempts">
      {isLastListed && (
        <li>
          <div>
            <strong>Attempt {attempts}</strong> <RunBadge run={run} />
            <span className="faint">{run.finishTime && <Time at={run.finishTime} zone={zone} seconds />}</span>
          </div>
        </li>
      )}
      {errors.toReversed().map(({ attempt, time, code, message, detail }, index) => {
        // The run itself has the whole of its last error, where the list has it cut.
        const text = (index === 0 && hasEndedBadly && run.errorDetail) || detail;
        return (
          <li key={`${attempt} ${msOf(time)}`}>
            <div>
              <strong>Attempt {attempt}</strong> <code className="tag">{code}</code>
              <span className="faint">
                <Time at={time} zone={zone} seconds />
              </span>
            </div>
            {message && <p dir="auto">{message}</p>}
            {text && <pre>{text}</pre>}
          </li>
        );
      })}
    </ol>
  );
}
