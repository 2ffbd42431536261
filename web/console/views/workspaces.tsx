import { useInfiniteQuery, useQuery } from "@connectrpc/connect-query";
import { Building2 } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import type { ListWorkspacesResponse_Entry, WorkspaceRecord } from "tenure/client";
import { linkTo, linkToWorkspace, useParameters } from "../address.ts";
import { refreshMs, rpc } from "../api.ts";
import { Badge, Empty, Lines, Notice, Page, Pending, Stale, unlessGone } from "../parts/layout.tsx";
import { type ColumnOf, List, paging } from "../parts/list.tsx";
import { SearchBox } from "../parts/search-box.tsx";
import { count, isGlobal, number } from "../words.ts";
import { Agenda } from "./agenda.tsx";
import { Charts } from "./charts.tsx";
import { Causes } from "./runs.tsx";
import { ScheduleList } from "./schedules.tsx";

/** Why a workspace's work does not run, in a word. Undefined if it does. */
function obstacleOf(workspace: WorkspaceRecord | undefined): string | undefined {
  if (workspace?.standing !== "active") return workspace?.standing || "unknown";
  return workspace.status === "enabled" ? undefined : workspace.status;
}

function WorkspaceBadge({ workspace }: { workspace: WorkspaceRecord | undefined }): ReactNode {
  const obstacle = obstacleOf(workspace);
  return (
    <Badge tone={obstacle ? "warning" : "good"}>
      {(obstacle ?? "active").replace(/^./, (letter) => letter.toUpperCase())}
    </Badge>
  );
}

const idOf = ({ workspace }: ListWorkspacesResponse_Entry): string => workspace?.id ?? "";
const upToLimit = (value: number): ReactNode =>
  value === 0 ? <span className="faint nothing">0</span> : `${number(value)}${value < 1000 ? "" : "+"}`;

const columns: ColumnOf<ListWorkspacesResponse_Entry>[] = [
  {
    title: "Workspace",
    sort: "main",
    cell: (entry) => <Lines first={idOf(entry)} link={linkToWorkspace(idOf(entry))} />,
  },
  { title: "State", sort: "state", cell: ({ workspace }) => <WorkspaceBadge workspace={workspace} /> },
  { title: "Zone", sort: "minor", cell: ({ workspace }) => <span className="faint">{workspace?.timeZone}</span> },
  { title: "Schedules", sort: "number", cell: ({ schedules }) => upToLimit(schedules) },
  { title: "Paused", sort: "number", cell: ({ paused }) => upToLimit(paused) },
];

export function Workspaces(): ReactNode {
  const text = useParameters().q?.trim() ?? "";
  const query = useInfiniteQuery(rpc.listWorkspaces, { text, pageToken: "" }, paging);
  return (
    <Page title="Workspaces" summary="Every tenant that has a schedule.">
      <div className="filters">
        <SearchBox label="Part of a workspace’s id" />
      </div>
      <List
        key={text}
        label="Workspaces"
        noun="workspace"
        {...{ query, columns }}
        itemsOf={({ entries }) => entries}
        keyOf={idOf}
        linkOf={(entry) => linkToWorkspace(idOf(entry))}
        empty={
          text ? (
            <Empty title="No workspace matches">
              <Link href={linkTo("schedules", { q: text })}>Search the schedules for it</Link>
            </Empty>
          ) : (
            <Empty icon={Building2} title="No workspace has a schedule yet" />
          )
        }
      />
    </Page>
  );
}

export function WorkspacePage(): ReactNode {
  const query = useQuery(rpc.getWorkspace, { workspaceId: useParameters().id }, { refetchInterval: 2 * refreshMs });
  const { workspace, kinds = [], partial } = unlessGone(query) ?? {};
  const trail: [string, string][] = [["Workspaces", linkTo("workspaces")]];
  if (workspace === undefined) {
    return (
      <Page title="Workspace" trail={trail}>
        <div className="card">
          <Pending query={query} />
        </div>
      </Page>
    );
  }
  const { id, timeZone } = workspace;
  const [enabled = 0, paused = 0, ended = 0] = (["enabled", "paused", "ended"] as const).map((state) =>
    kinds.reduce((sum, each) => sum + each[state], 0),
  );
  const schedules = `${partial ? "At least " : ""}${count(enabled + paused + ended, "schedule")} of ${count(kinds.length, "kind")}`;
  const obstacle = obstacleOf(workspace);
  return (
    <Page
      title={id}
      trail={trail}
      badge={<WorkspaceBadge workspace={workspace} />}
      summary={[schedules, paused > 0 && `${number(paused)} paused`, timeZone].filter(Boolean).join(" · ")}
      actions={
        <>
          <Link className="button" href={linkTo("runs", { workspace: id })}>
            Search its runs
          </Link>
          <Link className="button" href={linkTo("schedules", { workspace: id })}>
            Search its schedules
          </Link>
        </>
      }
    >
      <Stale query={query} />
      {obstacle && (
        <Notice tone="warning">
          This workspace is {obstacle}, so none of its work runs
          {obstacle === "suspended" && ", apart from kinds that go on in a suspension"}.
        </Notice>
      )}
      {isGlobal(id) && <Notice tone="quiet">These schedules belong to no workspace, and no tenant sees them.</Notice>}
      <Agenda workspace={workspace} paused={paused} />
      <Charts workspaceId={id} />
      <Causes filter={{ workspaceId: id }} kept={{ workspace: id }} />
      <ScheduleList key={id} filter={{ workspaceId: id }} isFiltered={false} />
    </Page>
  );
}
