import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { messageOf } from "../../../libs/shared/errors.ts";
import type { WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { Table } from "../catalog/catalog.ts";
import { findTable, nameParts } from "../catalog/names.ts";
import { isReference } from "../catalog/sharding.ts";
import { needingDeclaration, sharedBy } from "../participants/coverage.ts";
import { type Declarations, isExported, type Model } from "../participants/model.ts";
import { ModelCache } from "../participants/model-cache.ts";
import { idPattern, sampleId, unfitFor } from "../participants/workspace-match.ts";
import { unlistedReads } from "../purge/where-reads.ts";
import { pinSettings } from "../steps/step.ts";
import { accessObstacles, anonymizeProblems, attempt, recordProblems } from "./access.ts";
import { adviceOn } from "./advice.ts";
import { publicationProblems } from "./publications.ts";

export interface CheckReport {
  /** True if there is no unclaimed table and no problem. Advice does not count. */
  ok: boolean;
  declaredTables: number;
  unclaimedTables: string[];
  problems: string[];
  advice: string[];
  /** What in the schema would stop a restore of a backup, and an import of an export. Set only if `ok`, which it does not affect. */
  loading?: { backup: string[]; export: string[] };
}

/** Compares the config with the database, as the connected role. It reads no rows but the record's, and changes nothing. */
export async function checkDeclarations(
  tx: Transaction,
  workspaces: WorkspaceRecords,
  declarations: Declarations,
): Promise<CheckReport> {
  await pinSettings(tx);
  const model = await new ModelCache(declarations).current(tx);
  const problems = [
    ...new Set([...model.faults, ...model.record.faults]),
    ...(await recordProblems(tx, workspaces, model.catalog.record as Table)),
    ...(await accessObstacles(tx, model, model.record.bindings.filter(isExported))).map(({ message }) => message),
    ...(await publicationProblems(tx, model, [...model.bindings.values()])).problems,
    ...(await idProblems(tx, model)),
    ...(await whereProblems(tx, model)),
    ...(await anonymizeProblems(tx, model)),
  ];
  if (problems.length + model.unclaimed.length + model.bindings.size === 0) {
    problems.push(
      "No table is declared, so nothing was examined; check TENURE_DATABASE_URL and the config, or run `tenure init`",
    );
  }
  const matched = new Set(declarations.sharedTables.flatMap((entry) => sharedBy(model.catalog, entry)));
  const declared = new Set(
    model.participants.flatMap(({ declaration }) =>
      Object.keys(declaration.tables).map((name) => findTable(model.catalog, nameParts(name))),
    ),
  );
  const idle = declarations.sharedTables.filter((entry) => sharedBy(model.catalog, entry).length === 0);
  const assumed = needingDeclaration(model.catalog).filter(
    (table) => isReference(table) && !matched.has(table) && !declared.has(table) && !model.unclaimed.includes(table),
  );
  return {
    ok: problems.length + model.unclaimed.length === 0,
    declaredTables: model.bindings.size,
    unclaimedTables: model.unclaimed.map(({ name }) => name),
    problems,
    advice: [
      ...idle.map((entry) => `sharedTables has ${entry}, which matches no table; write schema.table or schema.*`),
      ...model.unclaimed
        .filter((table) => matched.has(table) || isReference(table))
        .map(
          (table) =>
            `${matched.has(table) ? "No wildcard covers" : "Tenure does not take as shared the reference table"} ${table.name}, which has a workspace column or a key to a workspace's rows; declare it, or name it in sharedTables`,
        ),
      ...(assumed.length > 0
        ? [
            `These Citus reference tables are taken as shared, so they are neither exported nor erased: ${assumed.map(({ name }) => name).join(", ")}; name them in sharedTables to confirm that`,
          ]
        : []),
      ...adviceOn(model, declarations.builtIn.name),
    ],
  };
}

/** The integer and uuid columns that cannot hold some id of a text record. */
async function idProblems(tx: Transaction, model: Model): Promise<string[]> {
  const record = model.catalog.record as Table;
  const problems = [];
  for (const [pattern, bindings] of Map.groupBy(model.bindings.values(), idPattern)) {
    if (pattern === undefined) continue;
    const found = await attempt(
      tx,
      async () => {
        const id = await tx.maybeOneFirst(typed<{ id: string }>`
          select id::text from ${sql.identifier(record.path)} where id::text collate "C" !~ ${pattern.source} limit 1`);
        return id === null ? [] : bindings.flatMap((binding) => unfitFor(binding, id));
      },
      (error) => `The ids in ${record.name} cannot be read (${messageOf(error)}); let this role select them`,
    );
    problems.push(...found);
  }
  return problems;
}

async function whereProblems(tx: Transaction, model: Model): Promise<string[]> {
  const problems = [];
  for (const binding of [...model.bindings.values()].filter(({ route }) => route.kind === "where")) {
    const found = await attempt(
      tx,
      () => unlistedReads(tx, model, binding, sampleId(model.catalog.record as Table)),
      (error) => `${binding.participant}: ${binding.table.name}: its where fails: ${messageOf(error)}`,
    );
    problems.push(...found);
  }
  return problems;
}
