import { useQuery } from "@connectrpc/connect-query";
import { Boxes, ChevronRight } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import type { KindHealth } from "tenure/client";
import { linkTo, type Parameters, useParameters } from "../address.ts";
import { operator, rpc } from "../api.ts";
import { KindFilter } from "../parts/controls.tsx";
import { Action, Confirm } from "../parts/dialog.tsx";
import { Badge, Card, Empty, Lines, Notice, Page, Pending, Stale, toneIcons } from "../parts/layout.tsx";
import { type ColumnOf, Grid } from "../parts/list.tsx";
import { Time, WithTimes } from "../time.tsx";
import { count, duration, number, type Tone } from "../words.ts";
import { Charts } from "./charts.tsx";

/** ListKinds counts no more than these. */
const mostFailures = 20_000;
/** And no older ones than these. */
const since = "24h";

export function Overview(): ReactNode {
  const { kind: only } = useParameters();
  const query = useQuery(rpc.listKinds, {});
  const letters = useQuery(rpc.listDeadLetters, { pageSize: 1 }, { refetchInterval: 30_000 });
  const deadLetters = only ? 0 : letters.isError ? undefined : (letters.data?.total ?? 0);
  const kinds = query.data?.kinds
    .filter(({ kind }) => kind === (only || kind))
    .sort((one, other) => rank(other) - rank(one));
  const isCut =
    (query.data?.kinds ?? []).reduce((sum, { failed, refused }) => sum + failed + refused, 0) >= mostFailures;
  return (
    <Page title="Overview" summary="Every kind of work, across all workspaces." actions={<KindFilter />}>
      {kinds && <Attention {...{ kinds, deadLetters, isCut }} isStale={query.isError} />}
      {/* The charts wait, or they would be pushed down as the list above them arrives. */}
      {kinds && <Charts kind={only} />}
      <Card
        title="Kinds"
        aside={`Failed and refused runs are ${isCut ? `the latest ${number(mostFailures)}` : "of the last 24 hours"}`}
      >
        {kinds === undefined ? <Pending query={query} rows={8} /> : <Stale query={query} />}
        {kinds?.length === 0 && (
          <Empty icon={Boxes} title={only ? "There is no such kind" : "No kinds yet"}>
            A kind is a type of work. Declare one under <code>kinds</code> in the config.
          </Empty>
        )}
        {kinds && kinds.length > 0 && <Grid label="Kinds" items={kinds} columns={columns} keyOf={({ kind }) => kind} />}
      </Card>
    </Page>
  );
}

/** The higher, the sooner it needs looking at. */
function rank({ problems, retryingAfterFault, failed, refused, paused }: KindHealth): number {
  return problems.length > 0 ? Number.MAX_SAFE_INTEGER : retryingAfterFault + failed + refused + (paused.failures ?? 0);
}

function HealthBadge({ health }: { health: KindHealth }): ReactNode {
  if (health.hold) return <Badge tone="warning">Held</Badge>;
  if (health.breakerOpenTime) return <Badge tone="bad">Outage</Badge>;
  if (health.problems.length > 0) return <Badge tone="bad">Needs attention</Badge>;
  if (rank(health) > 0) return <Badge tone="warning">Some failures</Badge>;
  return health.suspended > 0 ? <Badge tone="quiet">Waits on suspensions</Badge> : <Badge tone="good">Healthy</Badge>;
}

function numberColumn(
  title: string,
  valueOf: (health: KindHealth) => number,
  view: "runs" | "schedules",
  filter?: Parameters,
): ColumnOf<KindHealth> {
  return {
    title,
    sort: "number",
    cell(health) {
      const value = valueOf(health);
      if (value === 0) return <span className="faint nothing">0</span>;
      return filter ? (
        <Link href={linkTo(view, { kind: health.kind, ...filter })}>{number(value)}</Link>
      ) : (
        number(value)
      );
    },
  };
}

const columns: ColumnOf<KindHealth>[] = [
  { title: "Kind", sort: "main", cell: ({ kind }) => <Lines first={kind} link={linkTo("schedules", { kind })} /> },
  { title: "Health", sort: "state", cell: (health) => <HealthBadge health={health} /> },
  numberColumn("Waiting", ({ waiting }) => waiting, "runs"),
  {
    title: "Behind",
    sort: "number",
    cell: ({ behindSeconds }) =>
      behindSeconds < 1 ? <span className="faint nothing">–</span> : duration(behindSeconds),
  },
  numberColumn("Running", ({ running }) => running, "runs", { status: "unfinished" }),
  numberColumn("Retrying", ({ retrying }) => retrying, "runs", { status: "unfinished" }),
  numberColumn("Failed", ({ failed }) => failed, "runs", { status: "failed", since }),
  numberColumn("Refused", ({ refused }) => refused, "runs", { status: "refused", since }),
  numberColumn("Paused", ({ paused }) => Object.values(paused).reduce((sum, each) => sum + each, 0), "schedules", {
    state: "paused",
  }),
  { title: "Action", sort: "end", cell: (health) => <HoldOrRelease health={health} /> },
];

function HoldOrRelease({ health: { kind, hold, breakerOpenTime } }: { health: KindHealth }): ReactNode {
  const holding = (
    <Confirm
      title={`Hold ${kind}?`}
      verb="Hold"
      asksWhy
      act={async (note) => [
        `${kind} ${(await operator.holdKind({ kind, note })).changed ? "is" : "was already"} held.`,
      ]}
    >
      <p>
        No run of this kind starts, in any workspace, until you release it. Those that are running finish. Nothing is
        skipped, failed or paused.
      </p>
    </Confirm>
  );
  const seen = { holdTime: hold?.time, breakerOpenTime };
  const releasing = (
    <Confirm
      title={`Release ${kind}?`}
      verb="Release"
      asksWhy
      act={async (note) => [
        `${kind} ${(await operator.releaseKind({ kind, note, seen })).changed ? "is" : "was already"} released.`,
      ]}
    >
      <p>
        Its runs start again, and each schedule catches up by its policy for missed runs.{" "}
        {breakerOpenTime && "This also closes its breaker."}
      </p>
      {hold && (
        <Notice tone="quiet">
          <bdi>{hold.actor}</bdi> has held it since <Time at={hold.time} />
          {hold.note ? `: ${hold.note}` : "."}
        </Notice>
      )}
    </Confirm>
  );
  return (
    <span className="buttons">
      {!hold && (
        <Action look="quiet" label={`Hold ${kind}`} dialog={holding}>
          Hold
        </Action>
      )}
      {(hold ?? breakerOpenTime) && (
        <Action label={`Release ${kind}`} dialog={releasing}>
          Release
        </Action>
      )}
    </span>
  );
}

interface Troubles {
  kinds: KindHealth[];
  /** Undefined if they cannot be counted. */
  deadLetters: number | undefined;
  /** True if the kinds could not be read again. */
  isStale: boolean;
  /** True if more runs may have failed than the scheduler counts. */
  isCut: boolean;
}

interface Concern {
  tone: Tone;
  subject: string;
  text: string;
  link: string;
}

const uncounted: Concern = {
  tone: "warning",
  subject: "Dead letters",
  text: "cannot be counted just now",
  link: linkTo("dead-letters"),
};

/** Where to look first at a kind that has problems. */
function linkToTrouble({
  kind,
  hold,
  invalidPayloads,
  threwAfterCommit,
  retrying,
  failed,
  paused,
  awaitingAdoption,
}: KindHealth): string {
  if (awaitingAdoption > 0) return linkTo("schedules", { kind, state: "adoption" });
  if (invalidPayloads > 0) return linkTo("runs", { kind, status: "refused", code: "invalid_payload", since });
  if (threwAfterCommit > 0) return linkTo("runs", { kind, status: "succeeded", code: "threw_after_commit", since });
  if (paused.failures && !hold) return linkTo("schedules", { kind, state: "paused" });
  return linkTo("runs", {
    kind,
    ...(failed > retrying && !hold ? { status: "failed", since } : { status: "unfinished" }),
  });
}

function concernsOf({ kinds, deadLetters, isCut }: Troubles): Concern[] {
  const problems = kinds.flatMap((health) => {
    const { kind, problems, hold } = health;
    const link = linkToTrouble(health);
    const predicates = problems.map((problem) => problem.replace(`${kind} `, ""));
    return problems.length === 0
      ? []
      : ({ tone: hold ? "warning" : "bad", subject: kind, text: predicates.join("; it "), link } as const);
  });
  const note = (amount: number, noun: string, text: string, link: string): Concern[] =>
    amount > 0 ? [{ tone: "warning", subject: count(amount, noun), text, link }] : [];
  const total = (valueOf: (health: KindHealth) => number): number =>
    kinds.reduce((sum, health) => sum + valueOf(health), 0);
  const kind = kinds.length === 1 ? kinds[0]?.kind : undefined;
  return [
    ...problems,
    ...note(
      total(({ retryingAfterFault }) => retryingAfterFault),
      "run",
      "threw or timed out, and will be tried again",
      linkTo("runs", { kind, status: "unfinished" }),
    ),
    ...note(
      total(({ failed }) => failed),
      "run",
      `${isCut ? "or more " : ""}failed in the last 24 hours, with no retry since`,
      linkTo("runs", { kind, status: "failed", since }),
    ),
    ...note(
      total(({ refused }) => refused),
      "run",
      `${isCut ? "or more " : ""}refused in the last 24 hours, with no retry since`,
      linkTo("runs", { kind, status: "refused", since }),
    ),
    ...note(
      total(({ paused }) => paused.failures ?? 0),
      "schedule",
      "paused after failing again and again",
      linkTo("schedules", { kind, state: "paused", reason: "failures" }),
    ),
    ...kinds.flatMap(({ kind, suspended, suspendedWorkspaces, suspendedSeconds }) =>
      note(
        suspended,
        "schedule",
        `of ${kind} overdue in ${count(suspendedWorkspaces, "suspended workspace")}, by up to ${duration(suspendedSeconds)}`,
        linkTo("schedules", { kind, state: "suspended" }),
      ),
    ),
    ...note(
      total(({ disputed }) => Number(disputed)),
      "kind",
      "declared differently by the running schedulers, so the earlier defaults stay until they agree",
      linkTo("", { kind }),
    ),
    ...note(deadLetters ?? 0, "dead letter", "that no consumer could use", linkTo("dead-letters")),
    ...(deadLetters === undefined ? [uncounted] : []),
  ];
}

function Attention(troubles: Troubles): ReactNode {
  const concerns = concernsOf(troubles);
  if (concerns.length === 0 && troubles.isStale)
    return <Notice tone="warning">The kinds cannot be read just now, so something may need attention.</Notice>;
  if (concerns.length === 0) return troubles.kinds.length > 0 && <Notice tone="good">Nothing needs attention.</Notice>;
  return (
    <Card title="Needs attention">
      <ul className="concerns">
        {concerns.map(({ tone, subject, text, link }) => {
          const Icon = toneIcons[tone];
          return (
            <li key={subject + link} data-tone={tone}>
              <Link href={link}>
                <Icon />
                <span>
                  <strong>{subject}</strong> <WithTimes text={text} />
                </span>
                <ChevronRight />
              </Link>
            </li>
          );
        })}
      </ul>
    </Card>
  );
}
