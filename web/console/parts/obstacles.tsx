// Wherever the console says that a run will come, these say what keeps it from starting.

import type { Timestamp } from "@bufbuild/protobuf/wkt";
import type { ReactNode } from "react";
import { Link } from "react-aria-components";
import type { Obstacle } from "tenure/client";
import { linkTo, linkToWorkspace } from "../address.ts";
import { Time, TimeAndAgo } from "../time.tsx";
import { count } from "../words.ts";
import { Notice } from "./layout.tsx";

/** Those that stop any of these schedules or runs, once each. */
export function obstaclesTo(
  work: readonly { workspaceId: string; kind: string }[],
  obstacles: readonly Obstacle[],
): Obstacle[] {
  const met = obstacles.filter((each) =>
    work.some(
      ({ workspaceId, kind }) =>
        (each.workspaceId === workspaceId && !each.sparedKinds.includes(kind)) || each.kind === kind,
    ),
  );
  return [...new Map(met.map((each) => [`${each.kind} ${each.workspaceId}`, each])).values()];
}

const states = new Map([
  ["outage", "has an outage"],
  ["undeclared", "is not in the config"],
  ["unknown", "has no record"],
  ["provisioning", "is being set up"],
  ["deleting", "is being erased"],
  ["deleted", "has been erased"],
]);

const stateOf = ({ cause }: Obstacle): string => states.get(cause) ?? `is ${cause}`;

/** As "Its kind is held". */
export function obstacleInWords(obstacle: Obstacle): string {
  if (obstacle.cause === "moved") return "It runs in another database";
  return `Its ${obstacle.kind ? "kind" : "workspace"} ${stateOf(obstacle)}`;
}

/** In a table: when a run is due, with what stops it in place of how soon that is. */
export function Due({ at, zone, obstacle }: { at?: Timestamp; zone?: string; obstacle?: Obstacle }): ReactNode {
  if (at === undefined || obstacle === undefined) return <TimeAndAgo at={at} zone={zone} />;
  return (
    <span className="lines">
      <Time at={at} zone={zone} />
      <small className="stopped">{obstacleInWords(obstacle)}</small>
    </span>
  );
}

const mostNamed = 3;

/** A notice of what cannot start, and why. It shows nothing if there is no obstacle. */
export function Stopped({ obstacles, children }: { obstacles: readonly Obstacle[]; children: string }): ReactNode {
  if (obstacles.length === 0) return null;
  return (
    <Notice tone="warning">
      {children}
      {obstacles.slice(0, mostNamed).map((obstacle, index) => (
        <span key={index}>
          {index === 0 ? ", because " : ", and "}
          <Clause obstacle={obstacle} />
        </span>
      ))}
      {obstacles.length > mostNamed && `, and for ${count(obstacles.length - mostNamed, "more reason")}`}.
    </Notice>
  );
}

/** A workspace that is not active and enabled, or has moved, refuses a retry. What stops a kind only delays it. */
export function RetryStopped({ obstacles, subject }: { obstacles: readonly Obstacle[]; subject: string }): ReactNode {
  const refusing = obstacles.filter(({ workspaceId }) => workspaceId !== "");
  const delaying = obstacles.filter((each) => !refusing.includes(each));
  return (
    <>
      <Stopped obstacles={refusing}>{`${subject} cannot be retried`}</Stopped>
      <Stopped obstacles={delaying}>{`${subject} cannot start yet`}</Stopped>
    </>
  );
}

function Clause({ obstacle }: { obstacle: Obstacle }): ReactNode {
  const { workspaceId, kind, cause, actor, note } = obstacle;
  if (cause === "moved") return "the workspace has been moved to another database, or is being";
  return (
    <>
      the {kind ? "kind" : "workspace"}{" "}
      <Link href={kind ? linkTo("", { kind }) : linkToWorkspace(workspaceId)}>
        <bdi>{kind || workspaceId}</bdi>
      </Link>{" "}
      {stateOf(obstacle)}
      {actor && <bdi> by {actor}</bdi>}
      {note && <bdi> (“{note}”)</bdi>}
    </>
  );
}
