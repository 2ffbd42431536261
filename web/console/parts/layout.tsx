// The frame of a view, and what stands in for content that is missing, on its way or refused.

import { Code, ConnectError } from "@connectrpc/connect";
import { CircleAlert, CircleCheck, Info, type LucideIcon, SearchX, TriangleAlert } from "lucide-react";
import { Fragment, type ReactNode, useId } from "react";
import { Breadcrumb, Breadcrumbs, Button, Link } from "react-aria-components";
import { type Run, RunStatus, type Schedule, ScheduleState } from "tenure/client";
import { explain, pauseInWords, runInWords, type Tone } from "../words.ts";

interface PageProps {
  title: string;
  /** The views above this one. */
  trail?: [name: string, link: string][];
  badge?: ReactNode;
  summary?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, trail, badge, summary, actions, children }: PageProps): ReactNode {
  return (
    <div className="page">
      <title>{`${title} · Tenure`}</title>
      <div className="page-head">
        <div>
          {trail && (
            <Breadcrumbs className="trail">
              {trail.map(([name, link]) => (
                <Breadcrumb key={link}>
                  <Link href={link}>
                    <bdi>{name}</bdi>
                  </Link>
                </Breadcrumb>
              ))}
              <Breadcrumb className="unseen">{title}</Breadcrumb>
            </Breadcrumbs>
          )}
          <div className="title">
            <h1>
              <bdi>{title}</bdi>
            </h1>
            {badge}
          </div>
          {summary && <p className="summary">{summary}</p>}
        </div>
        {actions && <div className="buttons">{actions}</div>}
      </div>
      {children}
    </div>
  );
}

export function Card({ title, aside, children }: { title: string; aside?: ReactNode; children: ReactNode }): ReactNode {
  const id = useId();
  return (
    <section className="card" aria-labelledby={id}>
      <div className="card-head">
        <h2 id={id}>{title}</h2>
        {aside && <div className="aside">{aside}</div>}
      </div>
      {children}
    </section>
  );
}

/** Names and values. One without a value is left out. */
export function Facts({ of }: { of: Record<string, ReactNode> }): ReactNode {
  return (
    <dl className="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          value && (
            <Fragment key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </Fragment>
          ),
      )}
    </dl>
  );
}

/** A name, with a fainter line under it. Tenants wrote both, so neither may turn the text around it. */
export function Lines({ first, second, link }: { first: string; second?: string; link?: string }): ReactNode {
  const name = <bdi title={first}>{first}</bdi>;
  return (
    <span className="lines">
      {link ? (
        <Link className="name" href={link}>
          {name}
        </Link>
      ) : (
        <span>{name}</span>
      )}
      {second && (
        <small>
          <bdi title={second}>{second}</bdi>
        </small>
      )}
    </span>
  );
}

export function Badge({ tone, children }: { tone: Tone; children: ReactNode }): ReactNode {
  return (
    <span className="badge" data-tone={tone}>
      {children}
    </span>
  );
}

export function RunBadge({ run }: { run: Pick<Run, "status" | "attempts" | "outcomeCode"> }): ReactNode {
  const isRetrying = run.status === RunStatus.QUEUED && run.attempts > 0;
  const [word, tone] = runInWords(run);
  return <Badge tone={tone}>{isRetrying ? "Retrying" : word}</Badge>;
}

export function ScheduleBadge({
  schedule: { state, pauseReason, pauseLocked, declared },
}: {
  schedule: Schedule;
}): ReactNode {
  if (state === ScheduleState.PAUSED)
    return <Badge tone="warning">{`${pauseInWords(pauseReason)}${pauseLocked ? ", locked" : ""}`}</Badge>;
  if (declared?.withdrawn) return <Badge tone="quiet">Withdrawn</Badge>;
  return state === ScheduleState.ENABLED ? <Badge tone="good">Enabled</Badge> : <Badge tone="quiet">Ended</Badge>;
}

export const toneIcons: Record<Tone, LucideIcon> = {
  good: CircleCheck,
  bad: CircleAlert,
  warning: TriangleAlert,
  busy: Info,
  quiet: Info,
};

export function Notice({ tone, role, children }: { tone: Tone; role?: "alert"; children: ReactNode }): ReactNode {
  const Icon = toneIcons[tone];
  return (
    <div className="notice" data-tone={tone} role={role}>
      <Icon />
      <div>{children}</div>
    </div>
  );
}

export function Empty({
  icon: Icon = SearchX,
  title,
  children,
}: {
  icon?: LucideIcon;
  title: string;
  children?: ReactNode;
}): ReactNode {
  return (
    <div className="empty">
      <Icon />
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

export interface Asking {
  error: Error | null;
  refetch(): unknown;
}

/** The last answer, which a failed refresh leaves on the screen, unless what it is about no longer exists. */
export function unlessGone<Data>({ data, error }: Asking & { data: Data }): Data | undefined {
  return error && ConnectError.from(error).code === Code.NotFound ? undefined : data;
}

/** In place of an answer that has not come: grey lines while it is on its way, or else why not. */
export function Pending({ query: { error, refetch }, rows = 4 }: { query: Asking; rows?: number }): ReactNode {
  if (error === null) {
    return (
      <div className="skeleton" role="status" aria-label="Loading">
        {Array.from({ length: rows }, (_, row) => (
          <span key={row} />
        ))}
      </div>
    );
  }
  const { code } = ConnectError.from(error);
  const isFinal = code === Code.NotFound || code === Code.InvalidArgument;
  return (
    <div role="alert">
      <Empty
        icon={isFinal ? SearchX : CircleAlert}
        title={code === Code.NotFound ? "Not found" : "This could not be loaded"}
      >
        <p>{explain(error)}</p>
        {!isFinal && (
          <Button className="button" onPress={() => void refetch()}>
            Try again
          </Button>
        )}
      </Empty>
    </div>
  );
}

/** Says so when what is shown could not be refreshed. If the scheduler is away altogether, the shell has said that. */
export function Stale({ query: { error } }: { query: Asking }): ReactNode {
  return (
    error && (
      <div className="stale">
        <Notice tone="warning">This could not be refreshed. {explain(error)}</Notice>
      </div>
    )
  );
}
