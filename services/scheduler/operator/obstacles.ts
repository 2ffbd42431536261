// What keeps runs from starting. Whatever tells an operator that a run will come says these too.

import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { isAvailable, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import type { LibraryContext } from "../library/context.ts";
import { fencedWorkspaces } from "../runs/fence.ts";
import { kindsThat } from "../runs/unavailable.ts";

/** It stops the work of one workspace, or else of one kind. The other of the two is empty. */
export interface Obstacle {
  workspaceId: string;
  kind: string;
  /** A workspace's status or standing, `moved`, or `unknown` if it has no record. For a kind: `held`, `outage` or `undeclared`. */
  cause: string;
  /** Of a hold. */
  actor: string;
  note: string;
  /** Of a suspension: the kinds that run all the same. */
  sparedKinds: string[];
}

/** A schedule, or a run. */
interface Work {
  workspaceId: string;
  kind: string;
}

/** Those that stop any of this work. */
export async function readObstacles(
  context: LibraryContext,
  tx: Transaction,
  work: readonly Work[],
): Promise<Obstacle[]> {
  if (work.length === 0) return [];
  const ids = [...new Set(work.map(({ workspaceId }) => workspaceId))];
  const records = new Map((await context.workspaces.findMany(tx, ids)).map((record) => [record.id, record]));
  const stops = await tx.any(typed<Omit<Obstacle, "workspaceId" | "sparedKinds">>`
    select kind, case when held_at is null then 'outage' else 'held' end as cause,
           coalesce(held_by, '') as actor, coalesce(hold_note, '') as note
    from tenure.kinds where held_at is not null or opened_at is not null`);
  const fenced = new Set(await fencedWorkspaces(tx, ids));
  const blank = { workspaceId: "", kind: "", actor: "", note: "", sparedKinds: [] };
  const sparedKinds = kindsThat(context.kinds.values(), "run");
  const ofWorkspaces = [...Map.groupBy(work, ({ workspaceId }) => workspaceId)].flatMap(([workspaceId, own]) => {
    const cause = fenced.has(workspaceId) ? "moved" : causeIn(records.get(workspaceId));
    const obstacle: Obstacle = { ...blank, workspaceId, cause, ...(cause === "suspended" && { sparedKinds }) };
    return own.some((each) => obstacleTo(each, [obstacle])) ? [obstacle] : [];
  });
  const ofKinds = [...new Set(work.map(({ kind }) => kind))].map((kind) => {
    const cause = context.kinds.has(kind) ? "" : "undeclared";
    return { ...blank, kind, cause, ...stops.find((stop) => stop.kind === kind) };
  });
  return [...ofWorkspaces, ...ofKinds].filter(({ cause }) => cause !== "");
}

function causeIn(workspace: Workspace | undefined): string {
  if (workspace === undefined) return "unknown";
  if (isAvailable(workspace)) return "";
  return workspace.standing === "active" ? workspace.status : workspace.standing;
}

export function obstacleTo({ workspaceId, kind }: Work, obstacles: readonly Obstacle[]): Obstacle | undefined {
  return obstacles.find(
    (each) => (each.workspaceId === workspaceId && !each.sparedKinds.includes(kind)) || each.kind === kind,
  );
}
