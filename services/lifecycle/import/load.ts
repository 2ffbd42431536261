// The steps of an import that write. They do not rely on the checks having been made: they insert no row of another
// workspace whatever came before them.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage, sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { failedPrecondition, messageOf, TenureError } from "../../../libs/shared/errors.ts";
import { row } from "../catalog/table-sql.ts";
import { countOf, tally } from "../catalog/tally.ts";
import { noteImport } from "../move/erase-copy.ts";
import { belongs, mayBeShared } from "../participants/ownership.ts";
import { type Obstacle, refuseObstacles, runSearches } from "../preflight/obstacles.ts";
import { isInFunction } from "../steps/database-refusal.ts";
import { pinSettings } from "../steps/step.ts";
import { withRevival } from "./anonymized.ts";
import {
  type Approach,
  approachesTo,
  firing,
  firingOnUpdate,
  replicaGrant,
  revives,
  type Setting,
} from "./approach.ts";
import { addDigests, type Digest, digestOurs } from "./digest.ts";
import { begin, moveObstacles, type PartRequest, requirePart, schemaObstacles } from "./import.ts";
import { filledLoads, isLoadedWhole, isSideBySide, type Load, type SourcePart } from "./layout.ts";
import { writeQuietly } from "./quiet-insert.ts";
import { foreignSearch, isSelfEvident, needsLaterRows, ownershipSearches, removeKept } from "./row-checks.ts";
import {
  addPart,
  areKeysFree,
  countUnshared,
  createScratch,
  digestScratch,
  dropScratches,
  insertAll,
  removePresent,
  requireNextInOrder,
  type Scratch,
} from "./scratch.ts";
import { insertInTurn } from "./shards.ts";
import type { ImportContext } from "./source.ts";
import { withChecksLifted } from "./unvalidated.ts";

export interface LoadRequest extends PartRequest {
  /** Loads every table, in this one transaction. */
  all?: boolean;
}

export interface Loaded {
  rows: number;
  nextPart: number;
  tables: string[];
}

/** One transaction that loads. */
interface Step {
  context: ImportContext;
  tx: Transaction;
  setting: Setting;
  approaches: ReadonlyMap<Load, Approach>;
  refuse(this: void, obstacles: readonly Obstacle[]): void;
}

export async function loadPart(context: ImportContext, request: LoadRequest): Promise<Loaded> {
  let triggers: string[] = [];
  try {
    return await context.transaction(async (tx) => {
      await pinSettings(tx);
      const setting = await begin(context, tx, request.workspaceId, { lock: true });
      const { load } = requirePart(setting, request);
      const filled = filledLoads(setting.layout);
      const loads = request.all ? filled : load.cycle;
      const tables = loads.map(({ binding }) => binding.table.name);
      // A call that is repeated while the first is still at work must see what that one has loaded.
      const part = !request.all && isSideBySide(load) && request.part;
      const turn = JSON.stringify(["tenure import", setting.workspaceId, tables[0], part]);
      await tx.query(sql.unsafe`select pg_advisory_xact_lock(hashtextextended(${turn}, 0))`);
      // Citus passes SET LOCAL on to its workers, but not set_config.
      await tx.query(sql.unsafe`set local tenure.importing = 'on'`);

      const approaches = await approachesTo(tx, setting, loads);
      triggers = approaches.flatMap((each) => {
        const { table } = each.load.binding;
        const names = [
          ...firing(each).map(({ name }) => name),
          ...(revives(setting, each) ? firingOnUpdate(each) : []),
        ];
        return names.map((name) => `${name} on ${table.name}`);
      });
      const refuse = (obstacles: readonly Obstacle[]): void =>
        refuseObstacles(request.all ? "Nothing was loaded:" : "The part was not loaded:", obstacles);
      refuse([...(await moveObstacles(tx, setting, true)), ...schemaObstacles(setting, approaches)]);
      const step = { context, tx, setting, refuse, approaches: new Map(approaches.map((each) => [each.load, each])) };
      const { rows, nextPart } = request.all
        ? { rows: await loadAll(step, triggers.length > 0), nextPart: load.parts.length }
        : await loadFrom(step, load, request.part);

      const isLast = nextPart === load.parts.length && loads.includes(filled.at(-1) as Load);
      if (setting.choices.purpose !== "move") await noteImport(tx, setting.model, setting.workspaceId, isLast);
      return { rows, nextPart, tables };
    });
  } catch (error) {
    throw explainLoadFailure(request, triggers, error);
  }
}

/** Returns how many rows went in. If triggers have fired, it reads the workspace back before it lets anything be committed. */
async function loadAll(step: Step, hasTriggers: boolean): Promise<number> {
  const loaded = new Set<Load>();
  let rows = 0;
  for (const load of step.approaches.keys()) {
    for (let part = loaded.has(load) ? Infinity : 0; part < load.parts.length; ) {
      const done = await loadFrom(step, load, part);
      [rows, part] = [rows + done.rows, done.nextPart];
    }
    for (const each of load.cycle) loaded.add(each);
  }
  if (!hasTriggers) return rows;

  await step.tx.query(sql.unsafe`set constraints all immediate`);
  const differing = [];
  for (const load of step.setting.layout.loads.values())
    if (!(await readsBack(step, load))) differing.push(load.binding.table.name);
  if (differing.length === 0) return rows;
  throw failedPrecondition(
    "import_differs",
    `Nothing was loaded, as ${differing.join(", ")} would not be as in the copy`,
  );
}

/** True if the table has the copy's rows, and no other of the workspace. */
async function readsBack({ context, tx, setting, approaches }: Step, load: Load): Promise<boolean> {
  const { model, workspaceId, choices } = setting;
  const { binding, compared } = load;
  const digests: Digest[] = [];
  let [found, unshared] = [0, 0];
  for (const part of load.parts) {
    const scratch = await createScratch(tx, approaches.get(load) as Approach);
    await addPart(context, tx, scratch, part);
    digests.push(await digestScratch(tx, scratch));
    if (mayBeShared(binding)) {
      unshared += await countUnshared(tx, scratch, workspaceId);
      found += (await removePresent(tx, scratch, workspaceId)).rows + (await removeKept(tx, setting, scratch));
    }
    await dropScratches(tx, [scratch]);
  }
  if (mayBeShared(binding)) {
    const [sole] = await tally(tx, [countOf(binding, belongs(binding, row, workspaceId, { scope: "sole" }))]);
    return found === load.records && sole === unshared;
  }
  const [expected, actual] = [
    addDigests(digests),
    await digestOurs({ tx, model, workspaceId, scheduler: context.scheduler }, binding, compared, choices),
  ];
  return actual.rows === expected.rows && actual.sum === expected.sum;
}

/** Loads one part, with all that its rows cannot do without. */
async function loadFrom(step: Step, load: Load, first: number): Promise<Omit<Loaded, "tables">> {
  const { tx, setting, refuse } = step;
  const { model } = setting;
  const scratches = await gather(step, load, first);
  const strays = scratches.flatMap((each) => ownershipSearches(setting, each, scratches));
  refuse(await runSearches(tx, model, strays));
  const rows = await withRevival(tx, setting, scratches, refuse, () => insertNew(step, scratches));
  const byOthers = scratches.filter((each) => !isSelfEvident(each.load.binding));
  refuse(
    await runSearches(
      tx,
      model,
      byOthers.map((each) => foreignSearch(setting, each)),
    ),
  );
  await dropScratches(tx, scratches);
  const last = scratches.find((each) => each.load === load)?.parts.at(-1) as SourcePart;
  return { rows, nextPart: load.parts.indexOf(last) + 1 };
}

/** Inserts the rows that are not there yet, and returns how many those were. */
async function insertNew({ tx, setting, refuse }: Step, scratches: readonly Scratch[]): Promise<number> {
  for (const scratch of scratches) {
    await requireNextInOrder(tx, scratch, setting.workspaceId);
    if (!(await areKeysFree(tx, scratch))) await removePresent(tx, scratch, setting.workspaceId);
    await removeKept(tx, setting, scratch);
  }
  return withChecksLifted(tx, setting, scratches, async () => {
    if (scratches.some(({ load }) => load.binding.table.sharding)) return insertInTurn(tx, setting, scratches);
    if (!scratches[0]?.isQuiet) return insertAll(tx, scratches);
    const { rows, obstacles } = await writeQuietly(tx, setting, scratches, () => insertAll(tx, scratches));
    refuse(obstacles);
    return rows;
  });
}

/** Reads what must be inserted together: a whole cycle of tables, or as many of one table's parts as its rows need. */
async function gather({ context, tx, setting, approaches }: Step, load: Load, first: number): Promise<Scratch[]> {
  const scratches: Scratch[] = [];
  for (const each of load.cycle) {
    const scratch = await createScratch(tx, approaches.get(each) as Approach, scratches.length);
    scratches.push(scratch);
    for (const part of isLoadedWhole(load) ? each.parts : each.parts.slice(first)) {
      await addPart(context, tx, scratch, part);
      // Each look reads all that has been gathered, so it is taken after 1, 2, 4, ... parts.
      const mayEnd = !isLoadedWhole(load) && Number.isInteger(Math.log2(scratch.parts.length));
      if (mayEnd && !(await needsLaterRows(tx, setting, scratch))) break;
    }
  }
  return scratches;
}

/** A constraint's cause is left out, since its detail quotes a row. So are a trigger's words, which only the log gets. */
function explainLoadFailure({ table, all }: LoadRequest, triggers: readonly string[], error: unknown): unknown {
  const state = error instanceof TenureError ? "" : (sqlStateOf(error) ?? "");
  const outcome = all ? "Nothing was loaded" : `A part of ${table} was not loaded`;
  const advice =
    triggers.length === 0
      ? ""
      : `\nThese triggers fired: ${triggers.join(", ")}. Let each step aside while tenure.importing is on, or ${replicaGrant}`;
  // A trigger may raise any SQLSTATE. These are the ones that mean something else wherever they come from.
  const isPassing = isDatabaseOutage(error) || /^(40|53|55P03|57)/.test(state);
  if (state.startsWith("P0") || (triggers.length > 0 && state !== "" && !isPassing && isInFunction(error))) {
    const message = `${outcome}, as a trigger raised an error, which the service's log has${advice}`;
    return new TenureError("failed_precondition", "trigger_refused", message, { cause: error });
  }
  if (error instanceof TenureError && /^(import_differs|workspace_has_rows|other_workspace)$/.test(error.reason))
    return failedPrecondition(error.reason, error.message + advice);
  if (state.startsWith("22") || state === "54000") {
    const message = `${outcome}, as a column or an index refused a value (SQLSTATE ${state}); the service's log has the error${advice}`;
    return new TenureError("failed_precondition", "constraint_violated", message, { cause: error });
  }
  if (!state.startsWith("23")) return error;
  const reason = state === "23505" ? "key_taken" : state === "23503" ? "missing_shared_row" : "constraint_violated";
  return failedPrecondition(reason, `${outcome}: ${messageOf(error)}${advice}`);
}
