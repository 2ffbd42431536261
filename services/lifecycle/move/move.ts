// One database's side of a move. The two sides cannot share a transaction, so they take turns, and each step is
// conditional on the one before. The source's schedules are fenced before they are copied, and the target's stay fenced
// until the source has recorded which copy it was handed over to. So at most one database can ever run them.

import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, invalidArgument, type TenureError } from "../../../libs/shared/errors.ts";
import type { Participant, SchedulerTransfer } from "../../../libs/shared/participant.ts";
import type { Declarations, Model } from "../participants/model.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import type { WorkspaceState } from "../steps/inventory.ts";
import { lockWorkspace, readWorkspace, type StepContext } from "../steps/step.ts";

export type MoveState = "leaving" | "handed_over" | "left" | "staying" | "arriving" | "arrived" | "abandoned";

export interface Move {
  state: MoveState;
  id: string;
  /** The other side's `id`. Empty while `leaving`. */
  otherId: string;
  /** By table, of what the source handed over. Empty before that, and on the target. */
  digests: Record<string, string>;
}

export interface MoveSide {
  workspace: WorkspaceState;
  move: Move | undefined;
}

export interface MoveRequest {
  workspaceId: string;
  state: string;
  id?: string;
  otherId?: string;
  digests?: Move["digests"];
}

interface Transition {
  /** `none` is a workspace that has no move. A state can also follow itself, since an answer may be lost. */
  from: readonly (MoveState | "none")[];
  /** True if this side begins here, and makes its id. */
  begins?: boolean;
  needs?: "suspended" | "provisioning";
  /** Puts the fence up, or takes it down. */
  fence?: boolean;
}

const transitions: Record<MoveState, Transition> = {
  leaving: { from: ["none", "arrived"], begins: true, needs: "suspended", fence: true },
  handed_over: { from: ["leaving"], needs: "suspended" },
  left: { from: ["handed_over"] },
  staying: { from: ["leaving", "handed_over", "left"], fence: false },
  arriving: { from: ["none"], begins: true, needs: "provisioning" },
  arrived: { from: ["arriving"], fence: false },
  abandoned: { from: ["arriving", "arrived"], fence: true },
};

export function getMove(context: StepContext, { workspaceId }: { workspaceId: string }): Promise<MoveSide> {
  return context.transaction(async (tx) => {
    const workspace = await readWorkspace(context, tx, workspaceId);
    return { workspace, move: await readMove(tx, requireMoves(await context.models.current(tx)), workspace.id) };
  });
}

export function advanceMove(context: StepContext, scheduler: SchedulerTransfer, request: MoveRequest): Promise<Move> {
  const { id = "", otherId = "", digests = {} } = request;
  if (!Object.hasOwn(transitions, request.state))
    throw invalidArgument("state", `must be one of ${Object.keys(transitions).join(", ")}`);
  const state = request.state as MoveState;
  if (otherId === "" && state !== "leaving" && state !== "staying") throw invalidArgument("other_id", "is required");
  const { from, begins, needs, fence } = transitions[state];

  return context.transaction(async (tx) => {
    const workspace = await lockWorkspace(context, tx, request.workspaceId);
    const now = await readMove(tx, requireMoves(await context.models.current(tx)), workspace.id);
    if (now === undefined && state === "staying") return { state, id, otherId, digests: {} };
    const isRepeat = now?.state === state;
    const learnsOther = (begins && !isRepeat) || (state === "handed_over" && now?.state === "leaving");
    const isSameMove = (begins || now?.id === id) && (learnsOther || now?.otherId === otherId);
    if (!isSameMove || !(isRepeat || from.includes(now?.state ?? "none"))) {
      const found = now
        ? `its move here is ${now.state}${isSameMove ? "" : ", under other ids"}`
        : "it has no move here";
      throw failedPrecondition("move_conflict", `The workspace cannot become ${state}: ${found}`);
    }
    // `leaving` goes through it all again, because the workspace may have been enabled in between.
    if (isRepeat && state !== "leaving") return now;

    if (needs !== undefined) requireStanding(workspace, needs);
    if (now?.state === "left" && workspace.standing !== "active") {
      const message = `The workspace is ${workspace.standing} on the source, whose rows may already be erased, so it cannot stay there`;
      throw failedPrecondition("wrong_standing", message);
    }
    const isGivingBack = state === "abandoned" && now?.state === "arrived";
    if (isGivingBack && workspace.standing !== "provisioning") throw inUse(`is ${workspace.standing}`);
    if (fence !== undefined && !(await scheduler.setFence(tx, workspace.id, fence))) {
      const message = "Runs of the workspace have yet to end, or to be settled by a scheduler; nothing was changed";
      throw failedPrecondition("runs_running", message);
    }
    if (isGivingBack && (await scheduler.hasRunSince(tx, workspace.id, now.time))) throw inUse("has had runs");

    const move = { state, id: begins && !isRepeat ? randomUUID() : (now as Move).id, otherId };
    const handed = state === "handed_over" ? digests : (now?.digests ?? {});
    await tx.query(
      state === "staying"
        ? sql.unsafe`delete from tenure.moves where workspace_id = ${workspace.id}`
        : sql.unsafe`
            insert into tenure.moves (workspace_id, state, id, other_id, digests)
            values (${workspace.id}, ${state}, ${move.id}, ${otherId}, ${sql.jsonb(handed)})
            on conflict (workspace_id) do update
            set state = excluded.state, id = excluded.id, other_id = excluded.other_id, digests = excluded.digests,
                changed_at = excluded.changed_at`,
    );
    return { ...move, digests: handed };
  });
}

function inUse(sign: string): TenureError {
  const message = `The workspace ${sign} here, so the source no longer has all that it did; move it back instead`;
  return failedPrecondition("move_conflict", message);
}

export function requireStanding({ id, standing, status }: WorkspaceState, needs: "suspended" | "provisioning"): void {
  if (needs === "provisioning" ? standing === needs : standing === "active" && status === needs) return;
  const message =
    needs === "provisioning"
      ? `The workspace ${JSON.stringify(id)} is ${standing} in the target database; set its standing there to provisioning first`
      : `The workspace ${JSON.stringify(id)} is ${standing} and ${status}; it is moved only while it is active and suspended`;
  throw failedPrecondition("wrong_standing", message);
}

function hasMoves({ catalog }: Model): boolean {
  return catalog.byName.has("tenure.moves");
}

function requireMoves(model: Model): Model {
  if (hasMoves(model)) return model;
  throw failedPrecondition(
    "not_migrated",
    "A move is recorded in tenure.moves; run `tenure migrate` on both databases",
  );
}

export async function readMove(
  tx: Transaction,
  model: Model,
  workspaceId: string,
): Promise<(Move & { time: Date }) | undefined> {
  if (!hasMoves(model)) return undefined;
  const found = await tx.maybeOne(typed<Move & { time: Date }>`
    select state, id, other_id as "otherId", digests, changed_at as time
    from tenure.moves where workspace_id = ${workspaceId}`);
  return found ?? undefined;
}

/** The source of an unfinished move may have the only whole copy. */
export function erasureObstacles(move: Move | undefined): Obstacle[] {
  if (move?.state !== "leaving" && move?.state !== "handed_over") return [];
  return [obstacle("move_unfinished", "The workspace's move has not finished; run it again, or cancel it, first")];
}

/** True if the workspace lives in another database, which still needs whatever its rows name outside this one. */
export function livesElsewhere(move: Move | undefined): boolean {
  return move !== undefined && move.state !== "arrived";
}

/** For the end of an erasure. The workspace can then be moved back, or made anew. */
export async function forgetMove(tx: Transaction, model: Model, workspaceId: string): Promise<void> {
  if (hasMoves(model)) await tx.query(sql.unsafe`delete from tenure.moves where workspace_id = ${workspaceId}`);
}

/** The declarations with nothing left out of an export. A dataset with its own reader is dropped, as no table takes it. */
export function movedDeclarations(declarations: Declarations, scheduler: SchedulerTransfer): Declarations {
  const nothingLeftOut = { omit: [], redact: {}, export: true, exportOnly: undefined, import: true };
  const whole = ({ tables }: Participant): Participant => ({
    tables: Object.fromEntries(
      Object.entries(tables).map(([name, table]) => [
        name,
        // The rows under a shared user are lost once the last workspace that has the user is erased here.
        { ...table, ...nothingLeftOut, ...(table.through !== undefined && { exportShared: true }) },
      ]),
    ),
  });
  return {
    ...declarations,
    participants: Object.fromEntries(
      Object.entries(declarations.participants).map(([name, each]) => [name, whole(each)]),
    ),
    builtIn: { ...declarations.builtIn, participant: scheduler.participant },
    exportOverrides: {},
  };
}
