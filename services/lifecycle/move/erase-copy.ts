// After a move or an import, a workspace may be in two databases. This decides whether the copy in this one may be erased,
// and whether its `beforeDelete` hooks may remove what its rows name, which the other copy names too.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import type { SchedulerTransfer } from "../../../libs/shared/participant.ts";
import { allOf, always, anyOf, row, type Sql } from "../catalog/table-sql.ts";
import { anyRow, whereAny } from "../catalog/tally.ts";
import { type Binding, isPurged, type Model, type Stage, withOwned } from "../participants/model.ts";
import { belongs } from "../participants/ownership.ts";
import { obstacle, type Obstacle, refuseObstacles } from "../preflight/obstacles.ts";
import { anyAwaiting } from "../purge/overwrite.ts";
import { firedBy } from "../purge/triggers.ts";
import type { StepContext } from "../steps/step.ts";
import { changedTables, type Copy, explainChanges, filledTables, movedTables } from "./baseline.ts";
import { isCopied, rememberCopied, sharedRowHashes, wasMoved } from "./copied-rows.ts";
import { changedSinceHandover, handedBaseline, hasMoves, readMove, type StoredMove } from "./move.ts";

export interface CopyRequest {
  /** `spare` if the workspace lives in another database, and `only` if no other copy needs anything. */
  copy?: string;
  /** Tables that may have changed since the handover. */
  acceptChanges?: string[];
}

/** What reads a copy as a move does, with nothing left out. */
export interface MoveReader {
  moveModels: StepContext["models"];
  scheduler: SchedulerTransfer;
}

/** In `erased`, for when the erasure's own triggers may have written to any table. */
const everyTable = "*";
/** In `erased`, for a copy that has arrived and whose erasure began as a spare one's. */
const asSpare = "spare";

/** The copy that one transaction of an erasure works on. */
export class ErasedCopy {
  readonly #here: Omit<Copy, "scheduler">;
  readonly #reader: MoveReader;
  readonly #request: CopyRequest;
  readonly #move: StoredMove | undefined;
  /** Null unless the workspace was imported. */
  readonly #isWholeImport: boolean | null;

  private constructor(
    here: Omit<Copy, "scheduler">,
    reader: MoveReader,
    request: CopyRequest,
    move: StoredMove | undefined,
    isWholeImport: boolean | null,
  ) {
    this.#here = here;
    this.#reader = reader;
    this.#request = request;
    this.#move = move;
    this.#isWholeImport = isWholeImport;
  }

  static async read(here: Omit<Copy, "scheduler">, reader: MoveReader, request: CopyRequest): Promise<ErasedCopy> {
    const { tx, model, workspaceId } = here;
    if (!["", "only", "spare"].includes(request.copy ?? "")) throw invalidArgument("copy", "must be only or spare");
    const isWholeImport = hasMoves(model) ? await isImportWhole(tx, workspaceId) : null;
    return new ErasedCopy(here, reader, request, await readMove(tx, model, workspaceId), isWholeImport);
  }

  /** An import that never finished was never the workspace's home. */
  get #isSpare(): boolean {
    return this.#request.copy ? this.#request.copy === "spare" : this.#isWholeImport === false;
  }

  /** True for the rows, called `row`, that are not given to `beforeDelete`. */
  readonly skipsHook = (binding: Binding): Sql => {
    if (this.#isSpare) return always;
    return this.#request.copy === "only" ? anyOf([]) : isCopied(this.#here.model, binding, row);
  };

  /** The tables that have such rows. For a spare copy that is all with a hook, as an earlier run may have emptied some. */
  async hooksSkipped(): Promise<string[]> {
    return this.#isSpare ? this.#hooked.map(({ table }) => table.name) : this.#hookedTables(this.skipsHook);
  }

  /** Where a move or an import may have left another copy, which is not erased with this one. */
  async otherDatabase(): Promise<string | undefined> {
    if (this.#move) return this.#move.otherUrl || "the other side of the workspace's move";
    if (this.#request.copy === "spare") return "the database where the workspace lives";
    const { tx, model, workspaceId } = this.#here;
    return (await wasMoved(tx, model, workspaceId)) ? "the other side of an earlier or cancelled move" : undefined;
  }

  get #hooked(): Binding[] {
    return [...this.#here.model.bindings.values()].filter(({ declaration }) => declaration.beforeDelete !== undefined);
  }

  async #hookedTables(condition: (binding: Binding) => Sql): Promise<string[]> {
    const { tx, workspaceId } = this.#here;
    const found = await whereAny(tx, this.#hooked, (each) =>
      anyRow(each, allOf([belongs(each, row, workspaceId), condition(each)])),
    );
    return found.map(([{ table }]) => table.name);
  }

  async obstacles(): Promise<Obstacle[]> {
    const [move, { copy, acceptChanges }] = [this.#move, this.#request];
    if ((move?.state === "leaving" || move?.state === "handed_over") && copy !== "spare")
      return [obstacle("move_unfinished", "The workspace's move has not finished; run it again, or cancel it, first")];
    if (move?.state === "leaving") return move.erased === null ? this.#notHandedOver() : [];
    if (move !== undefined && move.state !== "arrived") {
      const isCompared = move.erased === null && copy !== "only";
      const changed = isCompared ? await changedSinceHandover(await this.#asMoved(), move, acceptChanges) : [];
      const unconfirmed = `A move has left this copy, and the other database must confirm that the workspace lives there; add --lives-at ${move.otherUrl || "with its lifecycle service"}`;
      return [
        ...(changed.length > 0 ? [obstacle("source_changed", explainChanges(changed))] : []),
        ...(copy ? [] : [obstacle("copy_unconfirmed", unconfirmed)]),
      ];
    }
    const hooked = (this.#isWholeImport || move) && !copy ? await this.#hookedTables(() => always) : [];
    if (hooked.length === 0) return [];
    if (move !== undefined) {
      const message = `The workspace was moved here and has not been used since, so the source may still need what beforeDelete of ${hooked.join(", ")} would remove. To go back there, cancel the move first; or add --copy spare to leave that or, if no other database needs any of it, --copy only`;
      return (await this.#mayNotLiveHere(move)) ? [obstacle("copy_unconfirmed", message)] : [];
    }
    const message = `The workspace was imported, and its original may still need what beforeDelete of ${hooked.join(", ")} would remove; add --copy spare to leave that, or --copy only to remove it`;
    return [obstacle("copy_unconfirmed", message)];
  }

  /** The record no longer shows whether a copy that has arrived was ever active. Only a write or a run since does. */
  async #mayNotLiveHere(move: StoredMove): Promise<boolean> {
    if (move.erased !== null) return asSpare in move.erased;
    const { tx, workspaceId } = this.#here;
    if (await this.#reader.scheduler.hasRunSince(tx, workspaceId, move.time)) return false;
    return (await changedSinceHandover(await this.#asMoved(), move)).length === 0;
  }

  /** Before the handover no table is known to be anywhere else. Only a source that was restored can be spare by then. */
  async #notHandedOver(): Promise<Obstacle[]> {
    const names = (await filledTables(await this.#asMoved())).map(({ table }) => table.name);
    const flags = names
      .filter((name) => !this.#request.acceptChanges?.includes(name))
      .map((name) => `--accept-changes ${name}`);
    if (flags.length === 0) return [];
    const message = `The workspace's move stopped before the handover, so the other database may have only part of it; run the move again, or cancel it. Only if this database has been restored, and the workspace lives whole in another, add ${flags.join(" ")}`;
    return [obstacle("move_unfinished", message)];
  }

  async #asMoved(): Promise<Copy> {
    const { moveModels, scheduler } = this.#reader;
    return { ...this.#here, scheduler, model: await moveModels.current(this.#here.tx) };
  }

  /** Before a spare copy's first row goes: the rows that it shares here are in the living copy's database too. */
  async rememberShared(): Promise<void> {
    const { tx, model, workspaceId } = this.#here;
    if (this.#isSpare) await rememberCopied(tx, model, await sharedRowHashes(tx, model, workspaceId));
  }

  /** An erasure takes time and can be interrupted, so each table is compared once more just before its first batch. */
  async requireUnchanged({ binding }: Stage): Promise<void> {
    const [move, { copy, acceptChanges = [] }] = [this.#move, this.#request];
    const baseline = move && handedBaseline(move);
    // Until the first batch `obstacles` has compared every table, and nothing writes the scheduler's behind the fence.
    if (!baseline || !move.erased || move.erased[everyTable] || move.state === "arrived" || copy === "only") return;
    if (Object.hasOwn(this.#reader.scheduler.participant.tables, binding.table.name)) return;
    const { erased } = move;
    const names = this.#goingWith(binding).filter((name) => erased[name] !== "begun" && !acceptChanges.includes(name));
    if (names.length === 0) return;
    const moved = await this.#asMoved();
    const expected = Object.fromEntries(Object.entries(baseline).filter(([name]) => erased[name] !== "emptied"));
    const compared = movedTables(moved).filter(({ table }) => names.includes(table.name));
    const changed = await changedTables(moved, expected, compared);
    if (changed.length > 0)
      refuseObstacles("The erasure stopped:", [obstacle("source_changed", explainChanges(changed))]);
  }

  #goingWith(binding: Binding): string[] {
    return withOwned(this.#here.model.bindings, binding).map(({ table }) => table.name);
  }

  /** After a batch. `mayBeLast` saves looking for more rows after one that was full. */
  async noteBatch(stage: Stage, mayBeLast: boolean): Promise<void> {
    if (this.#move === undefined) return;
    const { tx, model, workspaceId } = this.#here;
    const { binding } = stage;
    const writesOthers =
      firedBy(model, stage).some(({ accepted }) => accepted) ||
      withOwned(model.bindings, binding).some(({ accepted }) => accepted.length > 0);
    const erased = { ...this.#move.erased };
    for (const name of writesOthers ? [everyTable] : this.#goingWith(binding)) erased[name] = "begun";
    if (this.#move.state === "arrived" && this.#isSpare) erased[asSpare] = "begun";
    if (mayBeLast && isPurged(binding)) {
      const left = await whereAny(tx, [binding], (each) => anyAwaiting(each, workspaceId));
      if (left.length === 0) erased[binding.table.name] = "emptied";
    }
    await tx.query(sql.unsafe`
      update tenure.moves set erased = ${sql.jsonb(erased)}
      where workspace_id = ${workspaceId} and erased is distinct from ${sql.jsonb(erased)}`);
  }
}

function isImportWhole(tx: Transaction, workspaceId: string): Promise<boolean | null> {
  return tx.maybeOneFirst(
    typed<{ isWhole: boolean }>`select is_whole as "isWhole" from tenure.imports where workspace_id = ${workspaceId}`,
  );
}

/** Only the first part and the last write anything, so that parts which are loaded side by side do not wait for each other. */
export async function noteImport(tx: Transaction, model: Model, workspaceId: string, isWhole: boolean): Promise<void> {
  if (!hasMoves(model)) return;
  await tx.query(sql.unsafe`insert into tenure.imports values (${workspaceId}, ${isWhole}) on conflict do nothing`);
  if (isWhole)
    await tx.query(sql.unsafe`update tenure.imports set is_whole = true where workspace_id = ${workspaceId}`);
}
