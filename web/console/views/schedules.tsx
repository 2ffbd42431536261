import { useInfiniteQuery } from "@connectrpc/connect-query";
import { CalendarClock, Pause, Play } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import { type Obstacle, PauseReason, type Schedule, ScheduleState } from "tenure/client";
import { chosen, currentParameters, linkTo, linkToSchedule, useParameters } from "../address.ts";
import { rpc, useViewer } from "../api.ts";
import { byKind, countPause, countResume, type ScheduleFilter } from "../jobs.ts";
import { Filter, KindFilter, Tabs, useKinds, WorkspaceFilter } from "../parts/controls.tsx";
import { Action } from "../parts/dialog.tsx";
import { JobDialog } from "../parts/job-dialog.tsx";
import { Empty, Lines, Notice, Page, ScheduleBadge } from "../parts/layout.tsx";
import { type ColumnOf, List, paging } from "../parts/list.tsx";
import { Due, obstaclesTo, Stopped } from "../parts/obstacles.tsx";
import { scopeOfSchedules, scopeOfSelection } from "../parts/scope.tsx";
import { SearchBox } from "../parts/search-box.tsx";
import { anyText, type Check, oneOf, someText, Understood } from "../parts/understood.tsx";
import { pauseInWords } from "../words.ts";

const tabs = {
  all: { title: "All", state: ScheduleState.UNSPECIFIED },
  enabled: { title: "Enabled", state: ScheduleState.ENABLED },
  paused: { title: "Paused", state: ScheduleState.PAUSED },
  ended: { title: "Ended", state: ScheduleState.ENDED },
  suspended: { title: "Suspended", state: ScheduleState.UNSPECIFIED },
  adoption: { title: "To adopt", state: ScheduleState.UNSPECIFIED },
};

const reasons = {
  failures: PauseReason.FAILURES,
  user: PauseReason.USER,
  access_lost: PauseReason.ACCESS_LOST,
  imported: PauseReason.IMPORTED,
  source_deleted: PauseReason.SOURCE_DELETED,
  invalid: PauseReason.INVALID,
};

export function Schedules(): ReactNode {
  const reason: Check = useParameters().state === "paused" ? oneOf(reasons) : () => "It goes with state=paused.";
  const checks = { state: oneOf(tabs), q: anyText, kind: someText, workspace: someText, reason };
  return (
    <Understood view="schedules" title="Schedules" checks={checks}>
      <FilteredSchedules />
    </Understood>
  );
}

function FilteredSchedules(): ReactNode {
  const parameters = useParameters();
  const { q, kind, workspace } = parameters;
  const tab = chosen(tabs, parameters.state) ?? "all";
  const reason = chosen(reasons, parameters.reason);
  const filter = {
    text: q?.trim(),
    kind,
    workspaceId: workspace,
    state: tabs[tab].state,
    pauseReason: reason && reasons[reason],
    suspended: tab === "suspended",
    awaitingAdoption: tab === "adoption",
  };
  const reasonOptions = Object.entries(reasons).map(([name, value]) => [name, pauseInWords(value)] as const);
  return (
    <Page title="Schedules">
      <Tabs view="schedules" name="state" tabs={tabs} current={tab} resets={["reason"]} />
      <div className="filters">
        <SearchBox label="Name, id, record or workspace" />
        <KindFilter />
        <WorkspaceFilter />
        {tab === "paused" && <Filter label="Reason" name="reason" options={Object.fromEntries(reasonOptions)} />}
      </div>
      {tab === "suspended" && <Notice tone="quiet">These have work due that waits for a suspension to end.</Notice>}
      {tab === "adoption" && (
        <Notice tone="quiet">
          These keep their workspaces from a kind’s default, until <code>tenure schedules adopt</code> makes each that
          default.
        </Notice>
      )}
      <ScheduleList key={JSON.stringify(filter)} filter={filter} isFiltered={Object.keys(parameters).length > 0} />
    </Page>
  );
}

interface Described {
  schedule: Schedule;
  description: string;
  obstacles: Obstacle[];
}

/** A rule's description without the day that it began on, which a list has no room for. */
function briefly({ schedule, description }: Described): string {
  if (schedule.onceAt) return "Once";
  return description.replace(/, from \d+ \w+ \d{4}( at [\d:]+)?$/, "") || "Its rule cannot be read";
}

function kindOf({ kind, declared }: Schedule): string {
  return declared ? `${kind}, ${declared.overridden.length > 0 ? "changed from its default" : "as declared"}` : kind;
}

const columns: ColumnOf<Described>[] = [
  {
    title: "Schedule",
    sort: "main",
    cell: ({ schedule: { workspaceId, id, displayName } }) => (
      <Lines first={displayName || id} second={workspaceId} link={linkToSchedule(workspaceId, id)} />
    ),
  },
  { title: "State", sort: "state", cell: ({ schedule }) => <ScheduleBadge schedule={schedule} /> },
  { title: "Rule", sort: "wide", cell: (each) => <Lines first={briefly(each)} second={kindOf(each.schedule)} /> },
  {
    title: "Next run",
    sort: "time",
    cell: ({ schedule, obstacles }) => (
      <Due at={schedule.nextRunTime} zone={schedule.recurrence?.timeZone} obstacle={obstacles[0]} />
    ),
  },
];

export function ScheduleList({ filter, isFiltered }: { filter: ScheduleFilter; isFiltered: boolean }): ReactNode {
  const query = useInfiniteQuery(rpc.searchSchedules, { filter, pageToken: "" }, paging);
  const kinds = useKinds();

  function actions(selected: Described[], shown: Described[]): ReactNode {
    const isAll = selected.length === 0;
    const among = (isAll ? shown : selected).map(({ schedule }) => schedule);
    const filtersFor = (state: ScheduleState, asked: ScheduleFilter): ScheduleFilter[] => {
      if (!isAll) {
        return among
          .filter((each) => each.state === state)
          .map(({ workspaceId, id, kind, pauseReason }) => ({ workspaceId, scheduleId: id, kind, pauseReason }));
      }
      // To stop everything there is, a hold is the tool, and it skips nothing.
      const isNarrow = state === ScheduleState.PAUSED || asked.kind || asked.workspaceId || asked.text;
      return asked.state === state && isNarrow ? byKind(asked, [...kinds, ...among.map(({ kind }) => kind)]) : [];
    };
    function dialogFor(state: ScheduleState): ReactNode {
      const isPause = state === ScheduleState.ENABLED;
      const pauseReason = isPause ? undefined : filter.pauseReason || PauseReason.FAILURES;
      const asked = { ...filter, pauseReason, text: currentParameters().q?.trim() };
      const filters = filtersFor(state, asked);
      if (filters.length === 0) return undefined;
      const scope = isAll ? scopeOfSchedules(asked) : scopeOfSelection(selected.length, "schedule");
      if (isPause) return <JobDialog action="pause" scope={scope} countIt={() => countPause(filters)} />;
      return (
        <JobDialog action="resume" scope={scope} countIt={() => countResume(filters)}>
          <Stopped
            obstacles={obstaclesTo(
              among,
              shown.flatMap(({ obstacles }) => obstacles),
            )}
          >
            Some of their runs cannot start
          </Stopped>
          {isAll && !filter.pauseReason && (
            <Notice tone="quiet">
              Only those that failures paused are counted. For the others, filter by their reason or select them.
            </Notice>
          )}
        </JobDialog>
      );
    }
    const which = isAll ? "all that match" : "selected";
    return (
      <>
        {filtersFor(ScheduleState.ENABLED, filter).length > 0 && (
          <Action icon={Pause} dialog={() => dialogFor(ScheduleState.ENABLED)}>
            Pause {which}
          </Action>
        )}
        {filtersFor(ScheduleState.PAUSED, filter).length > 0 && (
          <Action icon={Play} dialog={() => dialogFor(ScheduleState.PAUSED)}>
            Resume {which}
          </Action>
        )}
      </>
    );
  }

  return (
    <List
      label="Schedules"
      noun="schedule"
      order={filter.workspaceId ? "by id" : "by workspace and id"}
      {...{ query, columns }}
      itemsOf={({ schedules, descriptions, obstacles }) =>
        schedules.map((schedule, index) => ({
          schedule,
          description: descriptions[index] ?? "",
          obstacles: obstaclesTo([schedule], obstacles),
        }))
      }
      keyOf={({ schedule }) => linkToSchedule(schedule.workspaceId, schedule.id)}
      linkOf={({ schedule }) => linkToSchedule(schedule.workspaceId, schedule.id)}
      actions={useViewer().mayAct ? actions : undefined}
      empty={
        isFiltered ? (
          <Empty title="No schedule matches">
            <Link href={linkTo("schedules")}>Clear the filters</Link>
          </Empty>
        ) : (
          <Empty icon={CalendarClock} title="No schedules yet">
            Your app saves them. To try one, run <code>tenure schedules create</code>.
          </Empty>
        )
      }
    />
  );
}
