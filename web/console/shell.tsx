// What is around every view: the navigation, the viewer's preferences, and word of a scheduler that has gone away.

import { Code, ConnectError } from "@connectrpc/connect";
import { useQuery as useRpc } from "@connectrpc/connect-query";
import { useQuery } from "@tanstack/react-query";
import { Activity, Building2, CalendarClock, CircleUser, Globe, History, LayoutGrid, MailX } from "lucide-react";
import { Component, type ReactNode, useEffect, useMemo, useRef } from "react";
import { Button, Header, Link, MenuItem, MenuSection, Separator } from "react-aria-components";
import { SchedulerService } from "tenure/client";
import { Route, Switch, useLocation } from "wouter";
import { base, linkTo, type View } from "./address.ts";
import { operator, queries, refreshMs, useViewer, ViewerContext } from "./api.ts";
import mark from "./mark.svg";
import { Dropdown, Option } from "./parts/controls.tsx";
import { closeDialog, Overlays } from "./parts/dialog.tsx";
import { Empty, Notice, Page, Pending } from "./parts/layout.tsx";
import { signOut } from "./session.ts";
import { inBrowser, useStored } from "./stored.ts";
import { msOf, Time, viewerZone, type ZoneChoice, zoneChoice } from "./time.tsx";
import { ActionLog } from "./views/action-log.tsx";
import { DeadLetters } from "./views/dead-letters.tsx";
import { Overview } from "./views/overview.tsx";
import { RunPage } from "./views/run.tsx";
import { Runs } from "./views/runs.tsx";
import { SchedulePage } from "./views/schedule.tsx";
import { Schedules } from "./views/schedules.tsx";
import { WorkspacePage, Workspaces } from "./views/workspaces.tsx";
import { explain } from "./words.ts";

const views: Record<View, () => ReactNode> = {
  "": Overview,
  runs: Runs,
  run: RunPage,
  schedules: Schedules,
  schedule: SchedulePage,
  workspaces: Workspaces,
  workspace: WorkspacePage,
  "dead-letters": DeadLetters,
  actions: ActionLog,
};

const sections = [
  ["", "Overview", LayoutGrid],
  ["runs", "Runs", Activity],
  ["schedules", "Schedules", CalendarClock],
  ["workspaces", "Workspaces", Building2],
  ["dead-letters", "Dead letters", MailX],
  ["actions", "Action log", History],
] as const;

const theme = inBrowser<string>("theme");
const applyTheme = (): void => void (document.documentElement.dataset.theme = theme.get() ?? "system");
theme.subscribe(applyTheme);
applyTheme();

export function Shell(): ReactNode {
  const [path] = useLocation();
  const main = useRef<HTMLElement>(null);
  const pulse = useQuery({
    queryKey: ["operator"],
    queryFn: ({ signal }) => operator.getOperator({}, { signal, timeoutMs: 10_000 }),
    refetchInterval: ({ state }) => (state.error ? 2000 : refreshMs),
  });
  const { data, error } = pulse;
  const isAway = error !== null;
  const viewer = useMemo(
    () => ({ subject: data?.subject ?? "", mayAct: data?.readOnly === false, now: msOf(data?.time) }),
    [data],
  );

  useEffect(() => {
    if (error && ConnectError.from(error).code === Code.PermissionDenied) signOut(explain(error));
  }, [error]);
  // What failed while the scheduler was away need not wait for its own next refresh.
  useEffect(() => (isAway ? () => void queries.invalidateQueries() : undefined), [isAway]);
  useEffect(
    () => () => {
      closeDialog();
      scrollTo(0, 0);
      main.current?.focus({ preventScroll: true });
    },
    [path],
  );

  return (
    <ViewerContext value={viewer}>
      <div className="shell">
        <Button className="button skip" onPress={() => main.current?.focus()}>
          Skip to the content
        </Button>
        <header className="sidebar">
          <Link className="brand" href={base}>
            <img src={mark} alt="" /> Tenure
          </Link>
          <nav aria-label="Console">
            {sections.map(([view, name, Icon]) => (
              <Link
                key={view}
                href={linkTo(view)}
                aria-current={[path, `${path}s`].includes(base + view) ? "page" : undefined}
              >
                <Icon /> <span>{name}</span>
              </Link>
            ))}
          </nav>
          <Preferences />
        </header>
        <main ref={main} tabIndex={-1}>
          {data === undefined ? (
            <Page title="Console">
              <Pending query={pulse} />
            </Page>
          ) : (
            <>
              <Outage error={error} />
              <Boundary key={path}>
                <Switch>
                  {Object.entries(views).map(([view, component]) => (
                    <Route key={view} path={base + view} component={component} />
                  ))}
                  <Page title="Not found">
                    <Empty title="There is no such page">
                      <Link href={base}>Go to the overview</Link>
                    </Empty>
                  </Page>
                </Switch>
              </Boundary>
            </>
          )}
        </main>
      </div>
      <Overlays />
    </ViewerContext>
  );
}

/** Keeps the navigation on the screen if a view cannot be drawn. */
class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    const { error } = this.state;
    if (error === undefined) return this.props.children;
    return (
      <Page title="This page could not be shown">
        <Notice tone="bad" role="alert">
          {error.message}
        </Notice>
      </Page>
    );
  }
}

function Outage({ error }: { error: Error | null }): ReactNode {
  const { now } = useViewer();
  const health = useRpc(SchedulerService.method.getSchedulingHealth, {}, { refetchInterval: 3 * refreshMs });
  if (error === null && health.data?.dependencies.broker !== "down") return null;
  return (
    <div className="outage">
      <Notice tone="warning" role="alert">
        {error === null ? (
          "NATS is down. Runs wait until it is back, and none is lost."
        ) : (
          <>
            {explain(error)} This page is as of <Time at={now} seconds />, and will catch up by itself.
          </>
        )}
      </Notice>
    </div>
  );
}

const zoneNames: Record<ZoneChoice, string> = { schedule: "Each schedule’s zone", viewer: "My zone", utc: "UTC" };

function Preferences(): ReactNode {
  const { subject, mayAct } = useViewer();
  const zone = useStored(zoneChoice) ?? "schedule";
  const chosenTheme = useStored(theme) ?? "system";
  return (
    <div className="preferences">
      <Dropdown
        button={
          <Button aria-label={`Times are in: ${zoneNames[zone]}`}>
            <Globe /> <span>{zoneNames[zone]}</span>
          </Button>
        }
      >
        <MenuSection selectionMode="single" selectedKeys={[zone]}>
          <Header>Show times in</Header>
          {Object.entries(zoneNames).map(([id, name]) => (
            <Option key={id} id={id} onAction={() => zoneChoice.set(id as ZoneChoice)}>
              {id === "viewer" ? `${name} (${viewerZone})` : name}
            </Option>
          ))}
        </MenuSection>
      </Dropdown>
      <Dropdown
        button={
          <Button aria-label={`Account: ${subject}`}>
            <CircleUser /> <span>{subject}</span> {subject && !mayAct && <small className="tag">Read-only</small>}
          </Button>
        }
      >
        <MenuSection selectionMode="single" selectedKeys={[chosenTheme]}>
          <Header>Theme</Header>
          {["System", "Light", "Dark"].map((name) => (
            <Option key={name} id={name.toLowerCase()} onAction={() => theme.set(name.toLowerCase())}>
              {name}
            </Option>
          ))}
        </MenuSection>
        <Separator />
        <MenuSection>
          <Header>
            Signed in as <bdi>{subject}</bdi>
          </Header>
          <MenuItem className="option" onAction={() => signOut()}>
            Sign out
          </MenuItem>
        </MenuSection>
      </Dropdown>
    </div>
  );
}
