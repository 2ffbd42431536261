// What would stop a copy from being loaded into the database that it is made from. It is said when the copy is made, and
// by `tenure check`, since after an erasure it may be too late to make another.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import type { SchedulerTransfer } from "../../../libs/shared/participant.ts";
import { describeKey } from "../catalog/catalog.ts";
import { always, other, source, type Sql } from "../catalog/table-sql.ts";
import { isWide } from "../catalog/tally.ts";
import { readAtRest } from "../export/at-rest.ts";
import { Cutoff } from "../export/cutoff.ts";
import { describeTable, type ExportPlan, leftOutByDeclaration, type PlanRequest } from "../export/plan-export.ts";
import { movedDeclarations } from "../move/move.ts";
import { ModelCache } from "../participants/model-cache.ts";
import { type Declarations, isAnonymized, isExported, type Model } from "../participants/model.ts";
import { obstacle, type Obstacle, runSearches, type Search } from "../preflight/obstacles.ts";
import { isSealed, type Purpose } from "../staging/purpose.ts";
import type { StepContext } from "../steps/step.ts";
import {
  admitsOrphans,
  type Approach,
  approachesTo,
  canBeQuiet,
  firingOnUpdate,
  replicaGrant,
  revives,
  type Setting,
} from "./approach.ts";
import { schemaObstacles } from "./import.ts";
import { filledLoads, layOut } from "./layout.ts";
import { breaksKey, explainOrphans, explainStrays, hits, isStray, targetOf } from "./row-checks.ts";
import { cachedSequences, lastDrawn, type LastDrawn } from "./sequences.ts";
import { breaksCheck, explainBrokenCheck, unvalidatedChecks } from "./unvalidated.ts";

export interface Foresight {
  /** Each needs a decision, a grant or a change before the copy can be loaded. */
  loadObstacles: Obstacle[];
  /** For a backup's manifest. Empty for an export, whose reader is not to learn how busy the other workspaces are. */
  sequences: LastDrawn;
}

interface Source {
  tx: Transaction;
  model: Model;
  declarations: Declarations;
  scheduler: SchedulerTransfer;
  purpose: Purpose;
  workspaceId: string;
}

/** For a copy that is about to be made. */
export function foreseeLoad(
  context: StepContext,
  scheduler: SchedulerTransfer,
  request: PlanRequest,
  plan: ExportPlan,
): Promise<Foresight> {
  return readAtRest(context, request, async (tx, model) => {
    const [{ purpose = "export" }, { declarations }] = [request, context.models];
    const workspaceId = plan.workspace.id;
    const { setting, approaches, ...found } = await foresee(
      { tx, model, declarations, scheduler, purpose, workspaceId },
      plan,
    );
    const cutoff = new Cutoff(model, workspaceId, request.createdBefore);
    const searches = approaches.flatMap((each) => rowSearches(setting, cutoff, each));
    return { ...found, loadObstacles: [...found.loadObstacles, ...(await runSearches(tx, model, searches))] };
  });
}

/** For `tenure check`, which reads no rows: what would stop the load of a workspace that has rows in every table. */
export async function foreseeLoads(
  tx: Transaction,
  declared: Declarations,
  scheduler: SchedulerTransfer,
): Promise<Record<"backup" | "export", string[]>> {
  async function obstaclesTo(purpose: Purpose, declarations: Declarations): Promise<string[]> {
    const model = await new ModelCache(declarations).current(tx);
    const bindings = [...model.bindings.values()];
    const datasets = bindings.filter(isExported).map((each) => describeTable(each, 1));
    const plan = { datasets, leftOut: bindings.flatMap(leftOutByDeclaration) };
    const found = await foresee({ tx, model, declarations, scheduler, purpose, workspaceId: "" }, plan);
    return found.loadObstacles.map(({ message }) => message);
  }
  return {
    backup: await obstaclesTo("backup", movedDeclarations(declared, scheduler)),
    export: await obstaclesTo("export", declared),
  };
}

/** Lays out the manifest that the copy will have, as its load would. */
async function foresee(
  { tx, model, declarations, scheduler, purpose, workspaceId }: Source,
  plan: Pick<ExportPlan, "datasets" | "leftOut">,
): Promise<Foresight & { setting: Setting; approaches: Approach[] }> {
  const datasets = plan.datasets.map(({ rows: records, columns, ...dataset }) => ({
    ...dataset,
    records,
    columns: columns.map((column) => ({ ...column, field: column.name })),
    parts: records > 0 ? [{ key: "", records, bytes: 0, sha256: "" }] : [],
  }));
  const manifest = {
    workspaceId,
    sha256: "",
    datasets,
    leftOut: plan.leftOut,
    listsLeftOut: true,
    sharedRows: [],
    lastNumbers: {},
  };
  const layout = layOut(model, declarations, scheduler, manifest, { purpose });
  // Looking at such a table as a whole could take more locks than there are, and the copy must not fail for that.
  const filled = filledLoads(layout).filter(({ binding }) => !isWide(binding.table));
  const sequences = isSealed({ purpose })
    ? await lastDrawn(
        tx,
        filled.map(({ binding }) => binding.table),
      )
    : {};
  const setting = { model, layout, workspaceId, choices: { purpose, sequences }, imports: declarations.imports };
  const approaches = await approachesTo(tx, setting, filled);
  return {
    setting,
    approaches,
    sequences,
    loadObstacles: [
      ...schemaObstacles(setting, approaches),
      ...approaches.flatMap(cachedSequences),
      ...approaches.flatMap((each) => leftAnonymized(setting, each)),
    ],
  };
}

function leftAnonymized(setting: Setting, approach: Approach): Obstacle[] {
  const { load, facts, isQuiet } = approach;
  const { table } = load.binding;
  if (!isAnonymized(load.binding) || revives(setting, approach)) return [];
  const acceptTriggers = [...firingOnUpdate(approach)];
  const mayBeSilenced = load.cycle.every(canBeQuiet) && revives(setting, { ...approach, isQuiet: true });
  const mayAccept =
    (isQuiet || facts.stampedColumns.length === 0) && revives({ ...setting, imports: { acceptTriggers } }, approach);
  const remedy = mayBeSilenced
    ? replicaGrant
    : mayAccept && `add ${acceptTriggers.join(", ")} to the config's imports.acceptTriggers`;
  const orUpdate = remedy ? `, or ${remedy}, and a restore updates them` : "";
  const message = `The rows that an erasure anonymises in ${table.name} would be in the way; delete them first, or keep them with --skip${orUpdate}`;
  return [obstacle("workspace_has_rows", message)];
}

/** The rows that are legal where they stand, and that a load would refuse. */
function rowSearches(setting: Setting, cutoff: Cutoff, approach: Approach): Search[] {
  const { binding, columns } = approach.load;
  const { table, route } = binding;
  const search = (reason: string, condition: Sql, explain: Search["explain"]): Search => ({
    reason,
    table,
    over: binding,
    explain,
    rows: (piece) =>
      sql.fragment`from ${source(piece, other)} where ${cutoff.exported(binding, other)} and ${condition}`,
  });
  // Citus refuses some of these joins. Its keys hold the workspace column, and so lead to no other workspace.
  const keys = (table.sharding ? [] : table.outgoing).filter(
    (key) =>
      key.from.columns.every((column) => columns.includes(column)) &&
      !isWide(key.to.table) &&
      !(route.kind === "through" && route.key === key),
  );
  return [
    ...unvalidatedChecks(approach).map((check) =>
      search("not_valid", breaksCheck(check), (found) => explainBrokenCheck(approach, check, found)),
    ),
    ...keys
      .filter((key) => approach.facts.unvalidatedKeys.includes(key.name) && !admitsOrphans(setting, approach, key))
      .map((key) =>
        search(
          "not_valid",
          breaksKey(key, hits(setting, key, always)),
          (found) =>
            `The NOT VALID key ${describeKey(key)} points at nothing from ${found}; ${explainOrphans(approach)}`,
        ),
      ),
    ...keys
      .filter((key) => targetOf(setting, key) !== undefined)
      .map((key) => search("other_workspace", isStray(setting, binding, key), (found) => explainStrays(key, found))),
  ];
}
