// Some refusals show only when a batch runs: a trigger's, a constraint's, Citus's, or that of a loop which is too long. A
// trial runs those stages, and the ones that must come before them, in a transaction that is rolled back. Only a real
// erasure has one, because a trigger can reach outside the database. A dry run lists what is untried instead.

import { sql } from "slonik";
import { messageOf, TenureError } from "../../../libs/shared/errors.ts";
import { describeKey, type Table } from "../catalog/catalog.ts";
import { type Question, whereAny } from "../catalog/tally.ts";
import {
  type Binding,
  isAnonymized,
  isPurged,
  type Model,
  ownedThrough,
  type Stage,
  withOwned,
} from "../participants/model.ts";
import type { Purging } from "../purge/batch.ts";
import { anyAwaiting } from "../purge/overwrite.ts";
import { StartOver } from "../purge/referrers.ts";
import { type Bookmark, nextBatch } from "../purge/stage.ts";
import { describeTriggers, firedBy, howToAccept } from "../purge/triggers.ts";
import { explainRefusal } from "../steps/database-refusal.ts";
import { type Obstacle, obstacle } from "./obstacles.ts";

/** Past either of these, each table that is still untried gets one batch. */
const budget = { rows: 50_000, stages: 200 };

export async function tryStages(
  purging: Purging,
  risky: ReadonlySet<Table>,
  limit: number,
  log: (error: unknown) => void,
): Promise<Obstacle[]> {
  const { tx, model, signal } = purging;
  const obstacles: Obstacle[] = [];
  const room = { ...budget };
  /** Tables that still have rows, which may be what holds up a later one. */
  const unfinished = new Set<Table>();
  const tried = new Set<string>();
  const heldUp = new Map<string, Stage>();
  const { stages, isRisky } = stagesToTry(model, risky);

  /** True if the stage ran to its end. */
  async function run(stage: Stage, work: string): Promise<boolean> {
    for (let bookmark: Bookmark | undefined; ; ) {
      if ((room.rows <= 0 || room.stages <= 0) && (tried.has(work) || !isRisky(stage))) return false;
      signal.throwIfAborted();
      const batch = await nextBatch(purging, [stage], bookmark, limit);
      if (batch === undefined) return true;
      if (bookmark === undefined) room.stages--;
      tried.add(work);
      room.rows -= batch.found;
      bookmark = batch.bookmark;
    }
  }

  const hasRows = ({ binding }: Stage): Question => anyAwaiting(binding, purging.workspace.id);
  for (const [stage] of await whereAny(tx, stages, hasRows)) {
    const { table } = stage.binding;
    const work = `${stage.kind === "unlink" || stage.kind === "anonymize" ? "update" : "delete"} ${table.name}`;
    await tx.query(sql.unsafe`savepoint tenure_trial`);
    try {
      if (!(await run(stage, work))) unfinished.add(table);
    } catch (thrown) {
      const error = explainRefusal(thrown);
      const reason = error instanceof TenureError && error.code === "failed_precondition" ? error.reason : undefined;
      const waits = error instanceof StartOver || reason === "still_referenced" || reason === "dependent_rows";
      if (reason === undefined && !waits) throw error;
      await tx.query(sql.unsafe`rollback to savepoint tenure_trial`);
      if (waits || (reason === "unbreakable_cycle" && unfinished.has(table))) {
        heldUp.set(work, stage);
      } else {
        log(error);
        obstacles.push({ ...obstacle(reason as string, messageOf(error)), table: table.name });
      }
      unfinished.add(table);
    }
    await tx.query(sql.unsafe`release savepoint tenure_trial`);
  }

  if (obstacles.length > 0) return obstacles;
  const untried = [...heldUp].filter(([work]) => !tried.has(work)).flatMap(([, stage]) => firedBy(model, stage));
  const open = untried.filter(({ accepted }) => !accepted);
  for (const fired of Map.groupBy(open, ({ name }) => name).values()) {
    const message = `The trigger ${describeTriggers(fired)} could not be tried, because too many rows have to go before it fires; if it lets deletes pass, leaves other workspaces alone and keeps no copy, give ${howToAccept(model, fired)}`;
    obstacles.push({ ...obstacle("trigger_untried", message), table: fired[0]?.declaredOn.name ?? "" });
  }
  return obstacles;
}

/** What could still refuse a stage when it runs, each in a few words. `risky` has the tables with a publication's filter. */
function risksOf(model: Model, risky: ReadonlySet<Table>, stage: Stage): string[] {
  const { name, sharding } = stage.binding.table;
  const going = withOwned(model.bindings, stage.binding);
  return [
    ...firedBy(model, stage).map((fired) => `the trigger ${describeTriggers([fired])}`),
    ...(stage.kind === "anonymize" ? [`anonymising ${name}`] : []),
    ...(stage.kind === "leaves" || stage.kind === "loops" ? [`deleting rows of ${name} that point at each other`] : []),
    ...[...(stage.kind === "unlink" ? [stage.link.key] : []), ...going.flatMap(({ accepted }) => accepted)].map(
      (key) => `setting ${describeKey(key)} to null`,
    ),
    ...going.filter(({ table }) => risky.has(table)).map(({ table }) => `the publication of ${table.name}`),
    ...(sharding === undefined ? [] : [`changing ${name} on Citus`]),
  ];
}

/** What a trial would try in the tables of `changing`. */
export function describeUntried(model: Model, risky: ReadonlySet<Table>, changing: readonly Binding[]): string[] {
  const tables = new Set(changing.map(({ table }) => table));
  const stages = model.participants.flatMap(({ stages }) => stages).filter(({ binding }) => tables.has(binding.table));
  return [...new Set(stages.flatMap((stage) => risksOf(model, risky, stage)))];
}

/** The risky stages, with those of every table that has to be emptied first, in the order of an erasure. */
function stagesToTry(model: Model, risky: ReadonlySet<Table>): { stages: Stage[]; isRisky(stage: Stage): boolean } {
  const all = model.participants.flatMap(({ stages }) => stages);
  const isRisky = (stage: Stage): boolean => risksOf(model, risky, stage).length > 0;

  const dependents = Map.groupBy(
    [...model.bindings.values()].flatMap(({ table, dependsOn }) => dependsOn.map((on) => ({ table, on }))),
    ({ on }) => on,
  );
  const needed = new Set(all.filter(isRisky).map(({ binding }) => binding.table));
  for (const table of needed) {
    const binding = model.bindings.get(table);
    if (binding === undefined) continue;
    if (isPurged(binding) || isAnonymized(binding))
      for (const dependent of dependents.get(table) ?? []) needed.add(dependent.table);
    if (!isPurged(binding)) continue;
    for (const { owned } of ownedThrough(model.bindings, binding)) needed.add(owned.table);
    for (const { from } of table.incoming) needed.add(from.table);
  }
  return { stages: all.filter(({ binding }) => needed.has(binding.table)), isRisky };
}
