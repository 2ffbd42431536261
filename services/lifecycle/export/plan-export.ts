import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import type { SecretRules } from "../../../libs/shared/participant.ts";
import type { Workspace } from "../../../libs/shared/workspaces/records.ts";
import { describeKey, primaryKey } from "../catalog/catalog.ts";
import { allOf, other, row, source, type Sql } from "../catalog/table-sql.ts";
import { anyRow, countOf, whereAny } from "../catalog/tally.ts";
import { unclaimedMessage } from "../participants/coverage.ts";
import { type Binding, isExported, type Model, noParticipants, refuseFaults } from "../participants/model.ts";
import { belongs, isUnowned, mayBeShared, nullableTie, reachedOutside } from "../participants/ownership.ts";
import {
  obstacle,
  otherWorkspaceSearches,
  refuseObstacles,
  runSearches,
  type Search,
  unownedSearches,
} from "../preflight/obstacles.ts";
import { isSealed, type WithPurpose } from "../staging/purpose.ts";
import type { WorkspaceState } from "../steps/inventory.ts";
import { readWorkspace, type StepContext } from "../steps/step.ts";
import { readAtRest, requireAtRest } from "./at-rest.ts";
import { Cutoff } from "./cutoff.ts";
import { exportedColumns } from "./read-chunk.ts";
import { plainName, undecidedNames } from "./secret-names.ts";
import { requireSameStorage } from "./snapshot.ts";

export interface ExportColumn {
  name: string;
  /** As the table declares it. */
  type: string;
  nullable: boolean;
  /** `default`, `identity` or `generated` if the column gets a value where an insert gives none; otherwise empty. */
  filledBy: string;
  /** True if the record has the bytes of the large object that the column names. */
  largeObject: boolean;
}

export interface PlannedDataset {
  participant: string;
  name: string;
  /** In the order of the records' fields. Empty, like `primaryKey`, for a dataset that has its own reader. */
  columns: ExportColumn[];
  primaryKey: string[];
  /** How many records it will have; 0 for a dataset that has its own reader. */
  rows: number;
}

/** Something of the workspace's, or that may be, which the export does not have. */
export interface LeftOut {
  dataset: string;
  /** `table`, `column`, `json_keys`, `shared_children`, `unowned_rows`, `filtered_rows`, `later_rows` or `links`. */
  what: string;
  /** For `column`, `json_keys` and `links`; otherwise empty. */
  column: string;
  /** For `json_keys`; otherwise empty. */
  keys: string[];
}

export interface ExportPlan {
  workspace: WorkspaceState;
  /** The workspace's record first, then parents before their children. */
  datasets: PlannedDataset[];
  leftOut: LeftOut[];
}

export interface PlanRequest extends WithPurpose {
  workspaceId: string;
  snapshot?: string;
  /** RFC 3339, in UTC, with microseconds. */
  createdBefore?: string;
}

/** Says what an export will hold and leave out, or refuses if it could be incomplete, or leak a secret by its name. */
export function planExport(context: StepContext, request: PlanRequest): Promise<ExportPlan> {
  return readAtRest(context, request, async (tx, model) => {
    const workspace = await readWorkspace(context, tx, request.workspaceId);
    if (model.participants.length === 0) throw noParticipants();
    const participants = [model.record, ...model.participants.toReversed()];
    refuseFaults([...new Set(participants.flatMap(({ faults }) => faults))]);
    if (request.snapshot) await requireAtRest(context, tx, model, workspace);
    const all = participants.flatMap(({ bindings }) => bindings.toReversed());
    const exported = all.filter(isExported);
    const cutoff = new Cutoff(model, workspace.id, request.createdBefore);

    const unclaimed = unclaimedMessage(model.unclaimed.map(({ name }) => name));
    const searches = [
      ...otherWorkspaceSearches(model, workspace.id, exported, "exported"),
      ...unownedSearches(model, workspace.id, exported),
      ...exported.flatMap((each) => orphanSearches(cutoff, each)),
    ];
    refuseObstacles(`The workspace cannot be ${request.purpose === "backup" ? "backed up" : "exported"}:`, [
      ...(unclaimed === undefined ? [] : [obstacle("unclaimed_tables", unclaimed)]),
      ...(isSealed(request) ? [] : exported)
        .flatMap(undecidedNames)
        .map((message) => obstacle("secret_found", message)),
      ...(await runSearches(tx, model, searches)),
    ]);

    const counts = new Map(await whereAny(tx, exported, (each) => countOf(each, cutoff.exported(each, row))));
    const unnamed = await otherWorkspacesTables(
      context,
      tx,
      workspace,
      all.filter((each) => !counts.has(each)),
    );
    const named = (binding: Binding): boolean => !unnamed.has(binding);
    const datasets = participants.flatMap(({ name: participant, bindings, declaration }) => [
      ...bindings
        .filter(isExported)
        .filter(named)
        .reverse()
        .map((each) => describeTable(each, counts.get(each) ?? 0)),
      ...Object.keys(declaration.datasets ?? {}).map((name) => ({
        participant,
        name,
        columns: [],
        primaryKey: [],
        rows: 0,
      })),
    ]);
    const leftOut = [
      ...all.filter(named).flatMap(leftOutByDeclaration),
      ...participants.flatMap(({ declaration }) =>
        Object.entries(declaration.datasets ?? {}).flatMap(([name, rules]) => redactedKeys(name, rules)),
      ),
      ...(await leftOutRows(tx, model, cutoff, workspace.id, exported.filter(named))),
    ];
    if (request.snapshot)
      await requireSameStorage(
        tx,
        exported.map(({ table }) => table),
      );
    return { workspace, datasets, leftOut };
  });
}

export function describeTable(binding: Binding, rows: number): PlannedDataset {
  const columns = exportedColumns(binding).map((column) => ({
    name: column.name,
    type: column.declaredType,
    nullable: !column.notNull,
    filledBy: column.filledBy ?? "",
    largeObject: binding.largeObjects.includes(column),
  }));
  const { table, participant } = binding;
  return { participant, name: table.name, columns, primaryKey: primaryKey(table).map(({ name }) => name), rows };
}

export function leftOutByDeclaration(binding: Binding): LeftOut[] {
  const { table, declaration } = binding;
  if (!isExported(binding)) return [{ dataset: table.name, what: "table", column: "", keys: [] }];
  const omitted = [...new Set(declaration.omit)].map((column) => ({
    dataset: table.name,
    what: "column",
    column,
    keys: [],
  }));
  return [...omitted, ...redactedKeys(table.name, declaration)];
}

function redactedKeys(dataset: string, { redact = {} }: SecretRules): LeftOut[] {
  return Object.entries(redact).map(([column, keys]) => ({ dataset, what: "json_keys", column, keys: [...keys] }));
}

/** Says only that there are such rows. How many might tell something of other workspaces. */
async function leftOutRows(
  tx: Transaction,
  model: Model,
  cutoff: Cutoff,
  workspaceId: string,
  exported: readonly Binding[],
): Promise<LeftOut[]> {
  const timeless = new Cutoff(model, workspaceId, undefined);
  const kinds = exported.flatMap((binding) => {
    const [kept, wanted] = [cutoff.kept(binding, row), timeless.kept(binding, row)];
    const ours = belongs(binding, row, workspaceId, { scope: "exported" });
    const conditions: [what: string, condition: Sql | false | undefined, column?: string][] = [
      ["shared_children", mayBeShared(binding) && reachedOutside(binding, workspaceId, "exported")],
      ["unowned_rows", nullableTie(binding).length > 0 && isUnowned(binding, row)],
      ["filtered_rows", wanted && sql.fragment`${ours} and not ${wanted}`],
      ["later_rows", cutoff.isTimed && kept && sql.fragment`${timeless.exported(binding, row)} and not ${kept}`],
      ...[...cutoff.blanked(binding, row)].map(([{ name }, dangles]): [string, Sql, string] => [
        "links",
        allOf([cutoff.exported(binding, row), dangles]),
        name,
      ]),
    ];
    return conditions.flatMap(([what, condition, column = ""]) =>
      condition ? { binding, what, condition, column } : [],
    );
  });
  const found = await whereAny(tx, kinds, ({ binding, condition }) => anyRow(binding, condition));
  return found.map(([{ binding, what, column }]) => ({ dataset: binding.table.name, what, column, keys: [] }));
}

/** `Cutoff` follows a cycle of NOT NULL keys only part of the way round, so this confirms that it left no orphan. */
function orphanSearches(cutoff: Cutoff, binding: Binding): Search[] {
  return cutoff.fixedKeys(binding).flatMap((key): Search[] => {
    const dangles = cutoff.dangles(key, other);
    if (dangles === undefined) return [];
    return [
      {
        reason: "orphaned_rows",
        table: binding.table,
        over: binding,
        rows: (piece) =>
          sql.fragment`from ${source(piece, other)} where ${cutoff.exported(binding, other)} and ${dangles}`,
        explain: (found) =>
          `The export would leave out rows that ${found} must point at, along ${describeKey(key)}; choose a later created_before, or widen exportOnly`,
      },
    ];
  });
}

/**
 * Where each workspace has a table or schema of its own, such as `events_acme`, their names are a list of customers.
 * These are the tables, of those given, that have no row of this workspace and another one's id in their name.
 */
async function otherWorkspacesTables(
  { workspaces }: StepContext,
  tx: Transaction,
  workspace: Workspace,
  bindings: readonly Binding[],
): Promise<Set<Binding>> {
  const candidates = new Map(bindings.map((binding) => [binding, binding.table.path.flatMap(wordRuns)]));
  const found = await workspaces.findMany(tx, [...new Set([...candidates.values()].flat())]);
  const others = new Set(found.filter(({ id }) => id !== workspace.id).map(({ id }) => plainName(id)));
  const suspects = bindings.filter((binding) => candidates.get(binding)?.some((run) => others.has(plainName(run))));
  const holding = await whereAny(tx, suspects, (each) =>
    anyRow(each, belongs(each, row, workspace.id, { scope: "reached" })),
  );
  return new Set(suspects).difference(new Set(holding.map(([binding]) => binding)));
}

/** Every run of whole words in a name, as it is written and with hyphens, which a table's name seldom keeps. */
function wordRuns(name: string): string[] {
  const pieces = name.split(/([^\p{L}\p{N}]+)/u);
  const runs = [];
  for (let first = 0; first < pieces.length; first += 2) {
    for (let last = first; last < pieces.length; last += 2) runs.push(pieces.slice(first, last + 1).join(""));
  }
  return runs.flatMap((run) => [run, run.replaceAll("_", "-")]);
}
