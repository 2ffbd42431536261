import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { useInfiniteQuery, useQuery } from "@connectrpc/connect-query";
import { Ban, CircleCheck, RotateCw } from "lucide-react";
import { type ReactNode, useState } from "react";
import { Button, Link } from "react-aria-components";
import { type GroupFailuresResponse_Cause, type Obstacle, type Run, RunStatus, RunTrigger } from "tenure/client";
import { Redirect } from "wouter";
import { chosen, currentParameters, linkTo, linkToRun, type Parameters, useParameters } from "../address.ts";
import { refreshMs, rpc, useViewer } from "../api.ts";
import { byKind, byRunIds, countCancel, countRetry, type RunFilter } from "../jobs.ts";
import { Chip, Filter, KindFilter, Tabs, useKinds, WorkspaceFilter } from "../parts/controls.tsx";
import { Action } from "../parts/dialog.tsx";
import { JobDialog } from "../parts/job-dialog.tsx";
import { Card, Empty, Lines, Page, Pending, RunBadge } from "../parts/layout.tsx";
import { type ColumnOf, List, paging } from "../parts/list.tsx";
import { Due, obstaclesTo, RetryStopped } from "../parts/obstacles.tsx";
import { scopeOfRuns, scopeOfSelection } from "../parts/scope.tsx";
import { SearchBox } from "../parts/search-box.tsx";
import { anyText, type Check, oneOf, someText, Understood } from "../parts/understood.tsx";
import { parseInstant, parseLength } from "../since.ts";
import { Ago, Time } from "../time.tsx";
import { count, number, statusInWords, triggerInWords } from "../words.ts";

const latest = "latest first";
const tabs = {
  failed: { title: "Failed", statuses: [RunStatus.FAILED], order: latest },
  refused: { title: "Refused", statuses: [RunStatus.REFUSED], order: latest },
  unfinished: { title: "Unfinished", statuses: [RunStatus.QUEUED, RunStatus.RUNNING], order: "by schedule" },
  cancelled: { title: "Cancelled", statuses: [RunStatus.CANCELLED], order: latest },
  succeeded: { title: "Succeeded", statuses: [RunStatus.SUCCEEDED], order: "by workspace and schedule" },
  skipped: { title: "Skipped", statuses: [RunStatus.SKIPPED], order: "by workspace and schedule" },
};

const triggers = {
  schedule: RunTrigger.SCHEDULE,
  manual: RunTrigger.MANUAL,
  backfill: RunTrigger.BACKFILL,
  retry: RunTrigger.RETRY,
};
const periods = { "The last hour": 1, "The last 6 hours": 6, "The last day": 24, "The last week": 168 };
export const retryable: RunStatus[] = [RunStatus.FAILED, RunStatus.REFUSED, RunStatus.CANCELLED];

/** Of version 8, which tells it from the id that a schedule is given. */
const runIdPattern = /^[\da-f]{8}-[\da-f]{4}-8[\da-f]{3}-[\da-f]{4}-[\da-f]{12}$/i;

function filterOf(
  { q = "", kind, workspace, schedule, code, cause, since = "", trigger }: Parameters,
  statuses: RunStatus[],
): RunFilter {
  const text = q.trim();
  const sinceTime = parseInstant(since);
  const triggerName = chosen(triggers, trigger);
  return {
    ...(runIdPattern.test(text) ? { runIds: [text] } : { text, statuses }),
    kind,
    workspaceId: workspace,
    scheduleId: schedule,
    outcomeCode: code,
    cause,
    since: sinceTime === undefined ? undefined : timestampFromMs(sinceTime),
    trigger: triggerName && triggers[triggerName],
  };
}

const checks: Record<string, Check> = {
  status: oneOf(tabs),
  q: anyText,
  kind: someText,
  workspace: someText,
  schedule: someText,
  since: (value) =>
    parseInstant(value) === undefined
      ? "Give a length of time, like 15m, 2h or 7d, or a time with its offset, like 2027-01-31T17:00Z."
      : undefined,
  trigger: oneOf(triggers),
  code: someText,
  cause: anyText,
};

export function Runs(): ReactNode {
  const parameters = useParameters();
  const { now } = useViewer();
  const length = parseLength(parameters.since ?? "");
  if (length !== undefined) {
    const since = new Date(Math.max(now - length, 0)).toISOString();
    return <Redirect replace to={linkTo("runs", { ...parameters, since })} />;
  }
  return (
    <Understood view="runs" title="Runs" checks={checks}>
      <FilteredRuns />
    </Understood>
  );
}

function FilteredRuns(): ReactNode {
  const parameters = useParameters();
  const { now, mayAct } = useViewer();
  const kinds = useKinds();
  const tab = chosen(tabs, parameters.status) ?? "failed";
  const { title, statuses, order } = tabs[tab];
  const filter = filterOf(parameters, statuses);
  const query = useInfiniteQuery(rpc.searchRuns, { filter, pageToken: "" }, paging);
  const isFiltered = Object.keys(parameters).some((name) => name !== "status");
  const canChange = mayAct && tab !== "succeeded" && tab !== "skipped" && !filter.runIds;

  // A link that is passed on shows the same runs, because it has the time and not "the last hour".
  const minute = now - (now % 60_000);
  const sinceOptions = Object.entries(periods).map(
    ([name, hours]) => [new Date(minute - hours * 3_600_000).toISOString(), name] as const,
  );
  const triggerOptions = Object.entries(triggers).map(([name, value]) => [name, triggerInWords(value)] as const);

  function actions(selected: Listed[], shown: Listed[]): ReactNode {
    const isAll = selected.length === 0;
    const isCancel = tab === "unfinished";
    function dialog(): ReactNode {
      const asked = { ...filterOf(currentParameters(), statuses), statuses: isCancel ? [RunStatus.QUEUED] : statuses };
      const scope = isAll ? scopeOfRuns(asked) : scopeOfSelection(selected.length, "run");
      const filters = isAll ? [asked] : byRunIds(selected, statuses);
      if (isCancel) return <JobDialog action="cancel" scope={scope} countIt={() => countCancel(filters)} />;
      const ofKinds = filters.flatMap((each) => byKind(each, [...kinds, ...shown.map(({ kind }) => kind)]));
      const among = isAll ? shown : selected;
      return (
        <JobDialog action="retry" scope={scope} countIt={() => countRetry(ofKinds)}>
          <RetryStopped
            subject="Some of them"
            obstacles={obstaclesTo(
              among,
              among.flatMap(({ obstacles }) => obstacles),
            )}
          />
        </JobDialog>
      );
    }
    return (
      <Action icon={isCancel ? Ban : RotateCw} dialog={dialog}>
        {isCancel ? "Cancel" : "Retry"} {isAll ? "all that match" : "selected"}
      </Action>
    );
  }

  return (
    <Page title="Runs">
      <Tabs view="runs" name="status" tabs={tabs} current={tab} resets={["code", "cause"]} />
      <div className="filters">
        <SearchBox label="Workspace, schedule, error or run id" />
        <KindFilter />
        <WorkspaceFilter />
        <Filter
          label="Since"
          name="since"
          options={Object.fromEntries(sinceOptions)}
          shown={filter.since && <Time at={parseInstant(parameters.since ?? "")} />}
        />
        <Filter label="Trigger" name="trigger" options={Object.fromEntries(triggerOptions)} />
        <Chip label="Schedule" value={parameters.schedule} clears={["schedule"]} />
        <Chip
          label="Cause"
          value={parameters.cause || (parameters.code ?? (parameters.cause === "" ? "No message" : undefined))}
          clears={["code", "cause"]}
        />
      </div>
      {["failed", "refused", "unfinished"].includes(tab) && parameters.cause === undefined && !filter.runIds && (
        <Causes filter={filter} kept={parameters} />
      )}
      <List
        key={JSON.stringify(parameters)}
        label="Runs"
        noun="run"
        {...{ query, columns, order }}
        wanted={filter.runIds && 1}
        itemsOf={({ runs, obstacles }) => runs.map((run) => ({ ...run, obstacles: obstaclesTo([run], obstacles) }))}
        keyOf={({ id }) => id}
        linkOf={({ workspaceId, id }) => linkToRun(workspaceId, id)}
        actions={canChange ? actions : undefined}
        empty={
          isFiltered ? (
            <Empty title={`No ${title.toLowerCase()} run matches`}>
              <Link href={linkTo("runs", { status: tab })}>Clear the filters</Link>
            </Empty>
          ) : (
            <Empty icon={CircleCheck} title={`There are no ${title.toLowerCase()} runs`}>
              This list covers every workspace, and updates by itself.
            </Empty>
          )
        }
      />
    </Page>
  );
}

/** The first line of how a run went wrong. */
export function errorOf({ errorDetail, outcomeMessage }: Run): string {
  return (errorDetail || outcomeMessage).split("\n", 1)[0]?.slice(0, 300) ?? "";
}

export function progressOf({ type, done, pages }: Run["steps"][number]): string {
  if (type !== "loop") return "done";
  return done ? `done in ${count(pages, "page")}` : `${count(pages, "page")} so far`;
}

/** A run, with what would keep it from starting. */
type Listed = Run & { obstacles: Obstacle[] };

const columns: ColumnOf<Listed>[] = [
  {
    title: "Schedule",
    sort: "main",
    cell: ({ workspaceId, scheduleId, id }) => (
      <Lines first={scheduleId} second={workspaceId} link={linkToRun(workspaceId, id)} />
    ),
  },
  { title: "Status", sort: "state", cell: (run) => <RunBadge run={run} /> },
  {
    title: "Outcome",
    sort: "wide",
    cell(run) {
      const trigger = run.trigger !== RunTrigger.SCHEDULE && triggerInWords(run.trigger).toLowerCase();
      const step = run.status === RunStatus.SUCCEEDED ? undefined : run.steps.at(-1);
      const progress = step && `${step.name}: ${progressOf(step)}`;
      const facts = [run.kind, run.attempts > 1 && count(run.attempts, "attempt"), trigger, progress]
        .filter(Boolean)
        .join(" · ");
      return errorOf(run) ? <Lines first={errorOf(run)} second={facts} /> : <span className="faint">{facts}</span>;
    },
  },
  {
    title: "Occurrence",
    sort: "time",
    cell: (run) => (
      <Due
        at={run.occurrenceTime}
        zone={run.timeZone}
        obstacle={run.status === RunStatus.QUEUED ? run.obstacles[0] : undefined}
      />
    ),
  },
];

const causesShown = 4;

/** Failures by cause. Each leads to its runs. It shows nothing if there are none. */
export function Causes({ filter, kept }: { filter: RunFilter; kept: Parameters }): ReactNode {
  const query = useQuery(rpc.groupFailures, { filter }, { refetchInterval: 2 * refreshMs });
  const [showsAll, setShowsAll] = useState(false);
  const { causes = [], partial } = query.data ?? {};
  if (query.data && causes.length === 0) return null;
  const linkOf = ({ kind, status, code, text }: GroupFailuresResponse_Cause): string => {
    const tab = status === RunStatus.QUEUED ? "unfinished" : statusInWords(status)[0].toLowerCase();
    return linkTo("runs", { ...kept, status: tab, kind, code: code || undefined, cause: text });
  };
  return (
    <Card title="By cause" aside={`${partial ? "The 100 commonest. " : ""}# stands for an id or a number`}>
      {query.data === undefined && <Pending query={query} rows={2} />}
      <ul className="causes">
        {causes.slice(0, showsAll ? undefined : causesShown).map((cause) => (
          <li key={linkOf(cause)} data-tone={statusInWords(cause.status)[1]}>
            <Link href={linkOf(cause)}>
              <b>{number(cause.runs)}</b>
              <Lines
                first={cause.text || cause.code || "No message"}
                second={[cause.kind, cause.code !== "error" && cause.code, count(cause.workspaces, "workspace")]
                  .filter(Boolean)
                  .join(" · ")}
              />
              <small>
                <Ago at={cause.lastTime} />
              </small>
              <span className="share">
                <span style={{ width: `${(100 * cause.runs) / (causes[0]?.runs ?? 1)}%` }} />
              </span>
            </Link>
          </li>
        ))}
      </ul>
      {causes.length > causesShown && (
        <div className="more">
          <Button className="button small" onPress={() => setShowsAll(!showsAll)}>
            {showsAll ? "Show fewer" : `Show all ${causes.length} causes`}
          </Button>
        </div>
      )}
    </Card>
  );
}
