import { sql } from "slonik";
import type { Queries, Transaction } from "../../../libs/shared/database/database.ts";
import { isDatabaseOutage, sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { messageOf } from "../../../libs/shared/errors.ts";
import { WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import type { Table } from "../catalog/catalog.ts";
import { quoted, sqlName, tableName } from "../catalog/names.ts";
import { row, type Scan, source } from "../catalog/table-sql.ts";
import { isWide, piecesOf } from "../catalog/tally.ts";
import { type Binding, isAnonymized, isPurged, keepersOf, type Model, withOwned } from "../participants/model.ts";
import { type Obstacle, obstacle } from "../preflight/obstacles.ts";
import { largeObjectHolders } from "../purge/large-objects.ts";
import { needsAnonymizing } from "../purge/overwrite.ts";
import { standsAlone } from "../purge/remove-unlocked.ts";
import { firedBy } from "../purge/triggers.ts";

type Privilege = "select" | "update" | "delete";

interface Access {
  oid: number;
  role: string;
  usage: boolean;
  hidden: boolean;
  held: Record<Privilege, boolean>;
  /** The columns that it may not update. */
  fixed: string[];
}

/**
 * The grants that this role lacks, as statements, and the tables where a policy would hide rows from it. These are what
 * an erasure needs, and reading the tables of `alsoRead`.
 */
export async function accessObstacles(db: Queries, model: Model, alsoRead: readonly Binding[]): Promise<Obstacle[]> {
  const needs = neededPrivileges(model);
  for (const { table } of alsoRead) needs.set(table, new Set([...(needs.get(table) ?? []), "select"]));
  // The partitions of a wide table are reached by their own names, and so need grants of their own.
  const relations = [...needs].flatMap(([table, needed]) =>
    [table, ...(isWide(table) ? table.partitions : [])].map(({ oid, path }) => ({ oid, path, needed })),
  );
  const rows = await db.any(typed<Access>`
    select oid, current_user as role, has_schema_privilege(relnamespace, 'usage') as usage,
           row_security_active(oid) as hidden,
           json_build_object('select', has_table_privilege(oid, 'select'), 'delete', has_table_privilege(oid, 'delete'),
                             'update', has_any_column_privilege(oid, 'update')) as held,
           array(select attname::text from pg_attribute
                 where attrelid = oid and attnum > 0 and not attisdropped and not has_table_privilege(oid, 'update')
                   and not has_column_privilege(oid, attnum, 'update')) as fixed
    from pg_class where oid = any (${`{${relations.map(({ oid }) => oid).join()}}`}::oid[])`);
  const byOid = new Map(rows.map((access) => [access.oid, access]));
  const overwritten = overwrittenColumns(model);

  const problems = new Map<string, string>();
  for (const { oid, path, needed } of relations) {
    const { role, usage, hidden, held, fixed } = byOid.get(oid) as Access;
    const columns = fixed.filter((name) => overwritten.get(oid)?.includes(name));
    const lacking: string[] = [...needed].filter((privilege) => !held[privilege]).sort();
    if (held.update && columns.length > 0) lacking.push(`update (${columns.map(quoted).join(", ")})`);
    if (!usage)
      problems.set(`A grant is missing: grant usage on schema ${quoted(path[0])} to ${quoted(role)};`, "missing_grant");
    if (lacking.length > 0)
      problems.set(
        `A grant is missing: grant ${lacking.join(", ")} on ${sqlName(path)} to ${quoted(role)};`,
        "missing_grant",
      );
    if (hidden)
      problems.set(
        `Row security on ${tableName(path)} could hide rows from ${role}; set TENURE_LIFECYCLE_DATABASE_URL to a role with BYPASSRLS`,
        "row_security",
      );
  }
  return [...problems].map(([message, reason]) => obstacle(reason, message));
}

/** By the oid of a table or partition: the columns that an erasure sets. */
function overwrittenColumns({ participants }: Model): Map<number, string[]> {
  const columns = new Map<number, string[]>();
  for (const stage of participants.flatMap(({ stages }) => stages)) {
    const { oid } = stage.binding.partition ?? stage.binding.table;
    const set = stage.kind === "unlink" ? stage.link.columns : [...stage.binding.anonymous.keys()];
    columns.set(oid, [...(columns.get(oid) ?? []), ...set.map(({ name }) => name)]);
  }
  return columns;
}

// Locking a row takes UPDATE.
function neededPrivileges(model: Model): Map<Table, Set<Privilege>> {
  const needs = new Map<Table, Set<Privilege>>();
  const need = (table: Table, ...privileges: Privilege[]): void =>
    void needs.set(table, new Set([...(needs.get(table) ?? []), ...privileges]));

  function lockRoute({ route }: Binding): void {
    const next =
      route.kind === "through"
        ? [route.parent]
        : route.kind === "ownedBy"
          ? route.owners.map(({ owner }) => owner)
          : [];
    for (const binding of next) {
      need(binding.table, "update");
      lockRoute(binding);
    }
  }

  for (const binding of model.bindings.values()) {
    need(binding.table, "select");
    for (const key of keepersOf(binding)) need(key.from.table, "select");
    if (isAnonymized(binding)) {
      need(binding.table, "update");
      lockRoute(binding);
    }
    if (!isPurged(binding)) continue;
    need(binding.table, "delete");
    if (!standsAlone(model, binding)) need(binding.table, "update");
    if (binding.route.kind === "through") lockRoute(binding);
    for (const key of binding.table.incoming) if (!binding.accepted.includes(key)) need(key.from.table, "select");
  }
  for (const stage of model.participants.flatMap(({ stages }) => stages)) {
    if (stage.kind === "unlink") need(stage.binding.table, "update");
    if (firedBy(model, stage).every(({ accepted }) => accepted)) continue;
    for (const key of withOwned(model.bindings, stage.binding).flatMap(({ accepted }) => accepted))
      need(key.from.table, "select");
  }
  if ([...model.bindings.values()].some((each) => isPurged(each) && each.largeObjects.length > 0)) {
    for (const { table } of largeObjectHolders(model)) need(table, "select");
  }
  return needs;
}

export async function recordProblems(tx: Transaction, workspaces: WorkspaceRecords, record: Table): Promise<string[]> {
  const role = await tx.oneFirst(typed<{ role: string }>`select quote_ident(current_user) as role`);
  return attempt(
    tx,
    () => workspaces.findMany(tx, [], { lock: true }).then(() => []),
    (error) => {
      const fix = messageOf(error).startsWith("permission denied")
        ? `locking needs UPDATE on a column: grant select, update (time_zone) on ${sqlName(record.path)} to ${role};`
        : "it must be a table, or a plain view of one, that no row security hides";
      return `The workspace record ${record.name} cannot be read FOR SHARE (${messageOf(error)}); ${fix}`;
    },
  );
}

/** In a savepoint, so that one refusal does not hide the next. */
export async function attempt(
  tx: Transaction,
  probe: () => Promise<string[]>,
  explain: (error: unknown) => string,
): Promise<string[]> {
  await tx.query(sql.unsafe`savepoint tenure_probe`);
  try {
    return await probe();
  } catch (error) {
    if (sqlStateOf(error) === undefined || isDatabaseOutage(error)) throw error;
    await tx.query(sql.unsafe`rollback to savepoint tenure_probe`);
    return [explain(error)];
  }
}

/** The values that PostgreSQL cannot even plan with, such as text for a number. */
export async function anonymizeProblems(tx: Transaction, model: Model): Promise<string[]> {
  const problems = [];
  for (const binding of [...model.bindings.values()].filter(isAnonymized)) {
    const plan = sql.unsafe`explain select from ${source(piecesOf(binding)[0] as Scan, row)} where ${needsAnonymizing(binding)}`;
    const found = await attempt(
      tx,
      () => tx.query(plan).then(() => []),
      (error) => `${binding.participant}: ${binding.table.name}: its anonymize fails: ${messageOf(error)}`,
    );
    problems.push(...found);
  }
  return problems;
}
