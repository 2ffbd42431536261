// One database's side of a move. The two sides cannot share a transaction, so they take turns, and each step is
// conditional on the one before. The source's schedules are fenced before they are copied, and the target's stay fenced
// until the source has recorded which copy it was handed over to. So at most one database can ever run them.

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition, invalidArgument, type TenureError } from "../../../libs/shared/errors.ts";
import type { Participant, SchedulerTransfer } from "../../../libs/shared/participant.ts";
import { row } from "../catalog/table-sql.ts";
import { countOf, tally } from "../catalog/tally.ts";
import type { Declarations, Model } from "../participants/model.ts";
import { belongs } from "../participants/ownership.ts";
import type { WorkspaceState } from "../steps/inventory.ts";
import { lockWorkspace, pinSettings, readWorkspace, type StepContext } from "../steps/step.ts";
import {
  type Baseline,
  changedTables,
  type Copy,
  explainChanges,
  movedTables,
  takeBaseline,
  withSums,
} from "./baseline.ts";
import { rememberCopied, rememberMoved } from "./copied-rows.ts";

export type MoveState = "leaving" | "handed_over" | "left" | "staying" | "arriving" | "arrived" | "abandoned";

export interface Move {
  state: MoveState;
  id: string;
  /** The other side's `id`. Empty while `leaving`. */
  otherId: string;
  /** The other side's service, as the mover named it. May be empty. */
  otherUrl: string;
  /** By table, of what the source handed over. The source has them from the handover on. */
  digests: Record<string, string>;
  /** True once an erasure has taken rows of this copy. */
  erasing: boolean;
}

export interface StoredMove extends Omit<Move, "erasing"> {
  baseline: Baseline;
  /** By table, how far an erasure has come. Null until one starts. */
  erased: Record<string, "begun" | "emptied"> | null;
  time: Date;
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
  otherUrl?: string;
  digests?: Move["digests"];
  /** For `arriving`: by table, how many rows the copy has once it is whole. */
  rows?: Record<string, bigint>;
  /** For `arriving`: from `checkMove`. */
  sharedRows?: Uint8Array;
  /** For `abandoned`: tables that may have changed since the copy arrived. */
  acceptChanges?: string[];
  /** For `arrived`: lets a copy arrive that had been abandoned. */
  sourceGone?: boolean;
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
    const move = await readMove(tx, requireMoves(await context.models.current(tx)), workspace.id);
    return { workspace, move: move && shown(move) };
  });
}

function shown({ state, id, otherId, otherUrl, digests, erased }: Omit<StoredMove, "time">): Move {
  return { state, id, otherId, otherUrl, digests, erasing: erased !== null };
}

/** `context` has the models of a move. */
export function advanceMove(context: StepContext, scheduler: SchedulerTransfer, request: MoveRequest): Promise<Move> {
  const { id = "", otherId = "" } = request;
  if (!Object.hasOwn(transitions, request.state))
    throw invalidArgument("state", `must be one of ${Object.keys(transitions).join(", ")}`);
  const state = request.state as MoveState;
  if (otherId === "" && state !== "leaving" && state !== "staying") throw invalidArgument("other_id", "is required");
  const { begins, needs, fence } = transitions[state];

  return context.transaction(async (tx) => {
    const workspace = await lockWorkspace(context, tx, request.workspaceId);
    const model = requireMoves(await context.models.current(tx));
    const now = await readMove(tx, model, workspace.id);
    if (now === undefined && state === "staying")
      return { state, id, otherId, otherUrl: "", digests: {}, erasing: false };
    requireInTurn(now, state, request);
    const isRepeat = now?.state === state;
    // A side that begins again goes through it all, because the source may have been enabled or written to in between.
    if (isRepeat && !begins) return shown(now);

    if (needs !== undefined) requireStanding(workspace, needs);
    const isNew = begins && !isRepeat;
    if (!isNew && now?.erased && state !== "abandoned")
      throw failedPrecondition("move_conflict", `The workspace cannot become ${state}: its erasure here has begun`);
    if (now?.state === "left" && workspace.standing !== "active") {
      const message = `The workspace is ${workspace.standing} on the source, whose rows may already be erased, so it cannot stay there`;
      throw failedPrecondition("wrong_standing", message);
    }
    await pinSettings(tx);
    const copy = { tx, model, scheduler, workspaceId: workspace.id };
    if (state === "abandoned" && now?.state === "arrived") await requireUnused(copy, workspace, now, request);
    if (state === "arrived" && now !== undefined) await requireWhole(copy, now, request);
    if (state === "arriving" && request.sharedRows) await rememberCopied(tx, model, request.sharedRows);
    if (fence !== undefined && !(await scheduler.setFence(tx, workspace.id, fence))) {
      const message = "Runs of the workspace have yet to end, or to be settled by a scheduler; nothing was changed";
      throw failedPrecondition("runs_running", message);
    }
    // Behind the fence no further run can start.
    if (state === "abandoned" && now?.state === "arrived" && (await scheduler.hasRunSince(tx, workspace.id, now.time)))
      throw inUse("has had runs");

    const before = isNew ? undefined : now;
    const move = {
      state,
      id: before?.id ?? randomUUID(),
      otherId,
      otherUrl: request.otherUrl || (before?.otherUrl ?? ""),
      digests: (state === "handed_over" || state === "arriving" ? request.digests : before?.digests) ?? {},
      baseline: (await baselineFor(copy, state, request)) ?? before?.baseline ?? {},
      erased: before?.erased ?? null,
    };
    await (state === "staying" ? deleteMove(tx, model, workspace.id) : saveMove(tx, workspace.id, move));
    return shown(move);
  });
}

function requireInTurn(now: StoredMove | undefined, state: MoveState, request: MoveRequest): void {
  const { id = "", otherId = "" } = request;
  const { from, begins } = transitions[state];
  const isRepeat = now?.state === state;
  const learnsOther = (begins && !isRepeat) || (state === "handed_over" && now?.state === "leaving");
  const isSameMove = (begins || now?.id === id) && (learnsOther || now?.otherId === otherId);
  const isRevived = request.sourceGone && state === "arrived" && now?.state === "abandoned";
  if (isSameMove && (isRepeat || isRevived || from.includes(now?.state ?? "none"))) return;
  const found = now ? `its move here is ${now.state}${isSameMove ? "" : ", under other ids"}` : "it has no move here";
  throw failedPrecondition("move_conflict", `The workspace cannot become ${state}: ${found}`);
}

/** Undefined for a state that keeps the baseline that there is. */
async function baselineFor(copy: Copy, state: MoveState, { rows = {} }: MoveRequest): Promise<Baseline | undefined> {
  if (state === "arriving")
    return Object.fromEntries(Object.entries(rows).map(([name, count]) => [name, { rows: Number(count) }]));
  return state === "leaving" || state === "arrived"
    ? takeBaseline(copy, state === "leaving" ? "source" : "target")
    : undefined;
}

/** The mover has read the copy back, but the database may have been restored, or have failed over, since. */
async function requireWhole(copy: Copy, now: StoredMove, { digests = {} }: MoveRequest): Promise<void> {
  const wanted = ({ table }: { table: { name: string } }): number => now.baseline[table.name]?.rows ?? 0;
  const tables = movedTables(copy).filter((each) => wanted(each) > 0);
  const counts = await tally(
    copy.tx,
    tables.map((each) => countOf(each, belongs(each, row, copy.workspaceId, { scope: "reached" }))),
  );
  const short = tables.filter((each, index) => (counts[index] as number) < wanted(each));
  const isOtherCopy = [digests, now.digests].every(hasAny) && !isDeepStrictEqual(digests, now.digests);
  if (short.length === 0 && !isOtherCopy) return;
  const where = short.length > 0 ? ` in ${short.map(({ table }) => table.name).join(", ")}` : "";
  const message = `The target's copy lacks rows of the source${where}, so it was not let run. Do not erase the source`;
  throw failedPrecondition("copy_incomplete", message);
}

function hasAny(byTable: object): boolean {
  return Object.keys(byTable).length > 0;
}

/** A copy that has arrived can be given back only if the source still has all that it has. */
async function requireUnused(
  copy: Copy,
  { standing }: WorkspaceState,
  now: StoredMove,
  request: MoveRequest,
): Promise<void> {
  if (standing !== "provisioning") throw inUse(`is ${standing}`);
  if (await copy.scheduler.hasRunSince(copy.tx, copy.workspaceId, now.time)) throw inUse("has had runs");
  const changed = now.erased ? [] : await changedSinceHandover(copy, now, request.acceptChanges);
  if (changed.length > 0) throw failedPrecondition("source_changed", explainChanges(changed));
}

/** What the copy held when it changed hands. Undefined if it has not, or if that was not recorded. */
export function handedBaseline({ state, baseline, digests }: StoredMove): Baseline | undefined {
  if (state === "handed_over" || state === "left") return withSums(baseline, digests);
  return Object.values(baseline).some(({ sum }) => sum !== undefined) ? baseline : undefined;
}

export async function changedSinceHandover(
  copy: Copy,
  move: StoredMove,
  accepted: readonly string[] = [],
): Promise<string[]> {
  const baseline = handedBaseline(move);
  const compared = movedTables(copy).filter(({ table }) => !accepted.includes(table.name));
  return baseline === undefined ? [] : changedTables(copy, baseline, compared);
}

function inUse(sign: string): TenureError {
  const message = `The workspace ${sign} here, so the source no longer has all that it did; finish the move, and then move it back`;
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

/** False in a database without Tenure's own tables, which an export and an erasure do not need. */
export function hasMoves({ catalog }: Model): boolean {
  if (!catalog.byName.has("tenure.moves")) return false;
  if (catalog.byName.has("tenure.imports")) return true;
  throw failedPrecondition("not_migrated", "The schema tenure is older than this service; run `tenure migrate`");
}

export function requireMoves(model: Model): Model {
  if (hasMoves(model)) return model;
  throw failedPrecondition(
    "not_migrated",
    "A move is recorded in tenure.moves; run `tenure migrate` on both databases",
  );
}

export async function readMove(tx: Transaction, model: Model, workspaceId: string): Promise<StoredMove | undefined> {
  if (!hasMoves(model)) return undefined;
  const found = await tx.maybeOne(typed<StoredMove>`
    select state, id, other_id as "otherId", other_url as "otherUrl", digests, baseline, erased, changed_at as time
    from tenure.moves where workspace_id = ${workspaceId}`);
  return found ?? undefined;
}

async function saveMove(tx: Transaction, workspaceId: string, move: Omit<StoredMove, "time">): Promise<void> {
  const { state, id, otherId, otherUrl, digests, baseline, erased } = move;
  await tx.query(sql.unsafe`
    insert into tenure.moves (workspace_id, state, id, other_id, other_url, digests, baseline, erased)
    values (${workspaceId}, ${state}, ${id}, ${otherId}, ${otherUrl}, ${sql.jsonb(digests)},
            ${JSON.stringify(baseline)}::jsonb, ${erased && JSON.stringify(erased)}::jsonb)
    on conflict (workspace_id) do update
    set (state, id, other_id, other_url, digests, baseline, erased, changed_at) =
        (excluded.state, excluded.id, excluded.other_id, excluded.other_url, excluded.digests, excluded.baseline,
         excluded.erased, excluded.changed_at)`);
}

async function deleteMove(tx: Transaction, model: Model, workspaceId: string): Promise<void> {
  const { rowCount } = await tx.query(sql.unsafe`delete from tenure.moves where workspace_id = ${workspaceId}`);
  if (rowCount > 0) await rememberMoved(tx, model, workspaceId);
}

/** For the end of an erasure. The workspace can then be moved back, or made anew. */
export async function forgetMove(tx: Transaction, model: Model, workspaceId: string): Promise<void> {
  if (!hasMoves(model)) return;
  await deleteMove(tx, model, workspaceId);
  await tx.query(sql.unsafe`delete from tenure.imports where workspace_id = ${workspaceId}`);
}

/** The declarations for a move or a backup, with nothing left out. A dataset with its own reader is dropped, as no table takes it. */
export function movedDeclarations(declarations: Declarations, scheduler: SchedulerTransfer): Declarations {
  const nothingLeftOut = { omit: [], redact: {}, export: true, exportOnly: undefined, import: true };
  const whole = ({ tables }: Participant): Participant => ({
    tables: Object.fromEntries(
      Object.entries(tables).map(([name, table]) => [
        name,
        // Where the config does not say, a backup takes them, and a mover must say: `checkMove` lists such rows.
        {
          ...table,
          ...nothingLeftOut,
          ...(table.through !== undefined && { exportShared: table.exportShared ?? true }),
        },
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
