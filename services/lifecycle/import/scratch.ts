// A step reads its records into a temporary table with the real one's types and checks. There they can be looked at
// with SQL before any is written, and the service holds only one part at a time.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { undone } from "../../../libs/shared/database/transactions.ts";
import { failedPrecondition, messageOf } from "../../../libs/shared/errors.ts";
import type { Column, Table } from "../catalog/catalog.ts";
import { hasBuiltInOrder } from "../catalog/keyset.ts";
import { allOf, always, equals, field, list, other, row, source, type Sql, valueFor } from "../catalog/table-sql.ts";
import { countOf, tally } from "../catalog/tally.ts";
import type { Binding } from "../participants/model.ts";
import { belongs, inShard, isInOneShard, mayBeShared } from "../participants/ownership.ts";
import { type Approach, canCompute } from "./approach.ts";
import { type Digest, exactRow, selectDigest } from "./digest.ts";
import { fromCatalog } from "./insert-facts.ts";
import type { Load, SourcePart } from "./layout.ts";
import { type ImportContext, invalidExport, readPart } from "./source.ts";

export interface Scratch extends Approach {
  /** The temporary table. It has the real one's name, for messages. */
  table: Table;
  /** Those that have been read into it, in order. */
  parts: SourcePart[];
}

/** PostgreSQL gathers a statement's records in memory, and on disk beyond `work_mem`. */
const chunkBytes = 1024 * 1024;
const fewRows = 1000;
const [lineBreak, comma] = [0x0a, 0x2c];

export function isKnown({ known }: Approach, columns: readonly Column[]): boolean {
  return columns.every((column) => known.includes(column));
}

/** `isKnown`, by name. */
export function knowsAll({ known }: Approach, names: readonly string[]): boolean {
  return names.every((name) => known.some((column) => column.name === name));
}

/**
 * It has the columns that are `known`, and lasts until the transaction ends. `number` tells it from the transaction's
 * others. A check that is NOT VALID is left to `unvalidated.ts`, and one that reads other tables to the real insert.
 */
export async function createScratch(tx: Transaction, approach: Approach, number = 0): Promise<Scratch> {
  const { load, facts, known } = approach;
  const { table: real, largeObjects } = load.binding;
  const path = ["pg_temp", `tenure_import_${number}`] as const;
  const changes = [
    ...facts.checks
      .filter(({ isValid, readsOthers }) => !isValid || readsOthers)
      .map(({ name }) => sql.fragment`drop constraint if exists ${sql.identifier([name])}`),
    ...real.columns.flatMap((column) => {
      const name = sql.identifier([column.name]);
      if (!known.includes(column)) return sql.fragment`drop column ${name}`;
      return largeObjects.includes(column) ? [sql.fragment`drop column ${name}`, sql.fragment`add ${name} bytea`] : [];
    }),
  ];
  await tx.query(sql.unsafe`
    create temporary table ${sql.identifier(path)} (like ${sql.identifier(real.path)} including constraints including defaults)
    on commit drop`);
  if (changes.length > 0) await tx.query(sql.unsafe`alter table ${sql.identifier(path)} ${list(changes)}`);
  // Rows that go in together are looked for by the keys between them.
  const targets = real.incoming.filter(
    ({ from, to, weakness }) =>
      weakness === null &&
      load.cycle.some(({ binding }) => binding.table === from.table) &&
      to.columns.every((column) => load.columns.includes(column)),
  );
  for (const { columns } of new Map(
    targets.map(({ to }) => [String(to.columns.map(({ number }) => number)), to]),
  ).values())
    await tx.query(sql.unsafe`create index on ${sql.identifier(path)} (${namesOf(columns)})`);
  const indexes = real.indexes.filter(({ columns }) =>
    columns.every((each) => load.columns.some(({ name }) => name === each)),
  );
  return {
    ...approach,
    parts: [],
    table: { ...real, path, kind: "table", partitions: [], indexes, sharding: undefined },
  };
}

export async function dropScratches(tx: Transaction, scratches: readonly Scratch[]): Promise<void> {
  await tx.query(sql.unsafe`drop table ${list(scratches.map(({ table }) => sql.identifier(table.path)))}`);
}

/** The records go to PostgreSQL as bound JSON, which it reads with each column's own input function. */
export async function addPart(
  context: ImportContext,
  tx: Transaction,
  scratch: Scratch,
  part: SourcePart,
): Promise<void> {
  const { columns, values: given } = scratch.load;
  const set = new Map(Object.entries(part.rule.set?.(sql.identifier([row])) ?? {}));
  const fields = part.from.table.columns.map((column) => readField(part, column));
  const shapes = fields.flatMap(({ shape }) => shape ?? []);
  const values = columns.map((column) => {
    const text = given.get(column);
    if (text !== undefined) return valueFor(column, text);
    const isField = part.from.table.columns.some(({ name }) => name === column.name);
    return set.get(column.name) ?? (isField ? field(row, column) : sql.fragment`null`);
  });

  const lines = await readPart(context, part);
  let records = 0;
  for (let start = 0; start < lines.length; ) {
    let end = lines.indexOf(lineBreak, start);
    while (end !== -1 && end - start < chunkBytes && end + 1 < lines.length) {
      lines[end] = comma;
      end = lines.indexOf(lineBreak, end + 1);
    }
    if (end === -1) end = lines.length;
    const json = sql.fragment`('[' || ${sql.binary(lines.subarray(start, end))}::text || ']')::json`;
    const inserting = tx.query(sql.unsafe`
      insert into ${sql.identifier(scratch.table.path)} (${namesOf(columns)})
      select ${list(values)}
      from (select ${list(fields.map(({ value }) => value))}
            from json_to_recordset(${json}) tenure_record (${list(shapes)})) ${sql.identifier([row])}`);
    records += (await inserting.catch((error: unknown) => refuseValue(scratch, part, error))).rowCount;
    start = end + 1;
  }
  if (records !== part.records)
    throw invalidExport(`${part.key} has ${records} records, and the manifest says ${part.records}`);
  scratch.parts.push(part);
}

/** The type has no length, so a value that is too long is refused when it is stored, and not cut short. */
function readField({ from, fields }: SourcePart, column: Column): { shape?: Sql; value: Sql } {
  const name = sql.identifier([column.name]);
  const type = sql.identifier(from.largeObjects.includes(column) ? ["bytea"] : [column.typeSchema, column.type]);
  const exported = fields.find((each) => each.name === column.name);
  if (exported === undefined) return { value: sql.fragment`null::${type} as ${name}` };
  const stored = sql.identifier([exported.field]);
  // JSON is exported as a string of its text, which a field of that type would take for a JSON string.
  const isText = column.element !== null || /^jsonb?$/.test(column.type);
  const readAs = !isText ? type : column.element === null ? sql.fragment`text` : sql.fragment`text[]`;
  return { shape: sql.fragment`${stored} ${readAs}`, value: sql.fragment`tenure_record.${stored}::${type} as ${name}` };
}

/** The cause is left out, and the value from the message, since either would put the workspace's data in a log. */
function refuseValue({ table, load, facts }: Scratch, part: SourcePart, error: unknown): never {
  const state = sqlStateOf(error) ?? "";
  if (!/^(2[23]|54001)/.test(state)) throw error;
  const check = facts.checks.find(({ name }) => name === (error as { constraint?: string }).constraint);
  const lacking = check?.columns.filter((name) => !load.columns.some((column) => column.name === name)) ?? [];
  if (lacking.length > 0) {
    const flags = lacking.map((name) => `--set ${table.name}.${name}=VALUE`).join(" ");
    const message = `${table.name}: the copy lacks ${lacking.join(", ")}, without which the constraint ${check?.name} refuses its rows; add ${flags}`;
    throw failedPrecondition("omitted_column", message);
  }
  const said = state.startsWith("23")
    ? messageOf(error).replace(` relation "${table.path[1]}"`, " the table")
    : messageOf(error).replace(/".*"/s, "...");
  const withValues = load.columns.some((column) => load.values.has(column)) ? ", with the values of --set," : "";
  throw invalidExport(`${part.key} has a record that${withValues} does not fit ${table.name}: ${said}`);
}

/** Works out the real table's generated columns and index expressions for the part, as its insert will. */
export async function tryComputed(tx: Transaction, scratch: Scratch, part: SourcePart): Promise<void> {
  const table = sql.identifier(scratch.table.path);
  for (const { kind, name, definition } of scratch.facts.computed.filter((each) => canCompute(scratch, each))) {
    const trial =
      kind === "column"
        ? sql.unsafe`alter table ${table} add tenure_computed ${fromCatalog(definition)}`
        : sql.unsafe`select count(${fromCatalog(definition)}) from ${table}`;
    await undone(tx, () => tx.query(trial)).catch((error: unknown) => {
      const state = sqlStateOf(error) ?? "";
      if (!/^(2[23]|54|P0)/.test(state)) throw error;
      // The error's own words may quote the row.
      const why = state === "23502" ? "it would be null" : `SQLSTATE ${state}`;
      throw invalidExport(
        `${part.key} has a record for which the ${kind} ${name} of ${scratch.table.name} cannot be worked out (${why}); change it, or drop it until the rows are in and mended`,
      );
    });
  }
}

function namesOf(columns: readonly Column[]): Sql {
  return sql.fragment`${list(columns.map(({ name }) => sql.identifier([name])))}`;
}

/**
 * The scratch table, for a statement that also names real ones. Citus does not join a table on the coordinator with a
 * shard, but it sends a subquery's rows to the worker, and runs there any statement that is about one shard.
 */
export function besideReal({ load, table }: Scratch, alias: string): Sql {
  if (load.binding.table.sharding === undefined) return source(table, alias);
  return sql.fragment`(select ctid, * from ${source(table, alias)} offset 0) ${sql.identifier([alias])}`;
}

/** Keeps a search of the table, called `row`, to the workspace's shard. No key, foreign or unique, reaches past that. */
export function withinShard(binding: Binding | undefined, workspaceId: string): Sql {
  return binding !== undefined && isInOneShard(binding) ? inShard(binding, row, workspaceId) : always;
}

/** True where the real row, called `row`, has the key of the scratch row, called `other`. */
export function sameKey({ key }: Load): Sql {
  return allOf(key.map((column) => sql.fragment`${field(row, column)} ${equals(column)} ${field(other, column)}`));
}

/**
 * Finds the scratch rows, called `other`, that meet a condition which reads a shard. Gives one that names the same rows
 * and reads nothing, as a delete from the scratch table needs. `joined` continues the FROM clause.
 */
async function amongFound(tx: Transaction, scratch: Scratch, joined: Sql, condition: Sql): Promise<Sql> {
  const addresses = await tx.oneFirst(typed<{ addresses: string }>`
    select coalesce(array_agg(${field(other, "ctid")}), '{}')::text as addresses
    from ${besideReal(scratch, other)}${joined} where ${condition}`);
  return sql.fragment`${field(other, "ctid")} = any (${addresses}::tid[])`;
}

export function digestScratch(tx: Transaction, { load, table }: Scratch): Promise<Digest> {
  return tx.one(typed<Digest>`select ${selectDigest(exactRow(load.compared, other))} from ${source(table, other)}`);
}

/** True where the real row, called `row`, has every value of the scratch row, called `other`. */
function sameValues({ binding, compared }: Load): Sql {
  return sql.fragment`${exactRow(compared, row, binding.largeObjects)} is not distinct from ${exactRow(compared, other)}`;
}

/** True if a real row, called `row`, has the scratch row's key and meets the condition. */
export function hasNamesake(load: Load, condition: Sql): Sql {
  // OFFSET keeps it to one probe of the index for each row, where a join might read the whole table for each part.
  return sql.fragment`exists (select from ${source(load.binding, row)} where ${sameKey(load)} and ${condition} offset 0)`;
}

/**
 * True if it is quick to see that no real row has a scratch row's key, which saves looking each one up. A part is in the
 * order of its keys, so the real rows between its first and its last are often few enough to be read in one go.
 */
export async function areKeysFree(tx: Transaction, { load, table, parts }: Scratch): Promise<boolean> {
  const records = parts.reduce((total, part) => total + part.records, 0);
  if (records < fewRows || load.binding.table.sharding !== undefined || !hasBuiltInOrder(load.key)) return false;
  const [key, most] = [namesOf(load.key), 4 * records];
  const backwards = list(load.key.map(({ name }) => sql.fragment`${sql.identifier([name])} desc`));
  const given = sql.fragment`select ${key} from ${source(table, other)}`;
  // Whatever the statistics say, INTERSECT reads each side once, as a join need not.
  return tx.oneFirst(typed<{ free: boolean }>`
    with nearby as materialized (
      select ${key} from ${source(load.binding, row)}
      where (${key}) >= (${given} order by ${key} limit 1) and (${key}) <= (${given} order by ${backwards} limit 1)
      order by ${key} limit ${most})
    select case (select count(*) from nearby) when 0 then true when ${most} then false
                else not exists (table nearby intersect ${given}) end as free`);
}

/** True if a real row is the same as the scratch row, and meets the condition. */
function hasTwin(load: Load, condition: Sql): Sql {
  const { binding, key, compared } = load;
  if (key.length > 0) return hasNamesake(load, allOf([sameValues(load), condition]));
  return sql.fragment`hash_record_extended(${exactRow(compared, other)}, 0) in (
    select hash_record_extended(${exactRow(compared, row, binding.largeObjects)}, 0)
    from ${source(binding, row)} where ${condition})`;
}

/** For a table whose rows can be shared: how many of the scratch rows it has already, as the workspace's alone. */
export function countUnshared(tx: Transaction, scratch: Scratch, workspaceId: string): Promise<number> {
  const isSole = sql.fragment`(${belongs(scratch.load.binding, row, workspaceId, { scope: "sole" })}) is true`;
  return tx.oneFirst(typed<{ count: number }>`
    select count(*)::int from ${besideReal(scratch, other)} where ${hasTwin(scratch.load, isSole)}`);
}

/**
 * Takes out the rows that the real table has already, and returns their digest. An import keeps no record of how far it
 * came: this is how a step that is repeated knows.
 */
export async function removePresent(tx: Transaction, scratch: Scratch, workspaceId: string): Promise<Digest> {
  const { load } = scratch;
  const { binding, key } = load;
  if (mayBeShared(binding)) return removeWhere(tx, scratch, hasTwin(load, always));
  if (key.length === 0) {
    // Rows with no key may all be alike. Such a table is loaded in order, so its count says which parts are there.
    const last = scratch.parts.at(-1) as SourcePart;
    const isLoaded = (await countOurs(tx, binding, workspaceId)) >= last.before + last.records;
    return remove(tx, scratch, sql.fragment`${isLoaded}`);
  }
  if (binding.table.sharding === undefined) return remove(tx, scratch, hasTwin(load, always));
  // A join also works for a table whose rows are in many shards.
  const isTwin = allOf([withinShard(binding, workspaceId), sameKey(load), sameValues(load)]);
  return remove(tx, scratch, await amongFound(tx, scratch, sql.fragment`, ${source(binding, row)}`, isTwin));
}

/** Takes out the rows, called `other`, that meet a condition which reads real tables. */
export async function removeWhere(tx: Transaction, scratch: Scratch, condition: Sql): Promise<Digest> {
  const isSharded = scratch.load.binding.table.sharding !== undefined;
  return remove(tx, scratch, isSharded ? await amongFound(tx, scratch, sql.fragment``, condition) : condition);
}

function remove(tx: Transaction, { load, table }: Scratch, condition: Sql): Promise<Digest> {
  return tx.one(typed<Digest>`
    with gone as (delete from ${source(table, other)} where ${condition} returning *)
    select ${selectDigest(exactRow(load.compared, other))} from gone ${sql.identifier([other])}`);
}

async function countOurs(tx: Transaction, binding: Binding, workspaceId: string): Promise<number> {
  return (await tally(tx, [countOf(binding, belongs(binding, row, workspaceId))]))[0] as number;
}

/** For a table that only its count can say the state of. */
export async function requireNextInOrder(
  tx: Transaction,
  { load, parts }: Scratch,
  workspaceId: string,
): Promise<void> {
  if (load.key.length > 0 || mayBeShared(load.binding)) return;
  const [rows, first, last] = [await countOurs(tx, load.binding, workspaceId), parts[0], parts.at(-1) as SourcePart];
  if (rows === first?.before || rows >= last.before + last.records) return;
  const message = `${load.binding.table.name} has no key, so its parts are loaded in order; it has ${rows} rows of the workspace, where this part follows ${first?.before}`;
  throw failedPrecondition("workspace_has_rows", message);
}

/** One statement, so that foreign keys are checked only when all of a cycle's rows are in. Returns how many it inserted. */
export async function insertAll(tx: Transaction, scratches: readonly Scratch[]): Promise<number> {
  const inserts = scratches.map((scratch) => insertOf(scratch, []));
  if (inserts.length === 1) return (await tx.query(sql.unsafe`${inserts[0] as Sql}`)).rowCount;
  const named = inserts.map((insert, index) => ({ insert, name: sql.identifier([`tenure_inserted_${index}`]) }));
  const counts = named.map(({ name }) => sql.fragment`(select count(*) from ${name})`);
  return tx.oneFirst(typed<{ rows: number }>`
    with ${list(named.map(({ name, insert }) => sql.fragment`${name} as (${insert} returning 1)`))}
    select (${sql.join(counts, sql.fragment` + `)})::float8 as rows`);
}

/** The statement that copies a scratch table to the real one, with null in the `blank` columns. */
export function insertOf({ load: { binding, columns: given }, table }: Scratch, blank: readonly Column[]): Sql {
  const columns = given.filter(({ filledBy }) => filledBy !== "generated");
  const values = columns.map((column) => {
    if (blank.includes(column)) return sql.fragment`null`;
    return binding.largeObjects.includes(column)
      ? sql.fragment`lo_from_bytea(0, ${field(row, column)})`
      : field(row, column);
  });
  return sql.fragment`
    insert into ${sql.identifier(binding.table.path)} (${namesOf(columns)}) overriding system value
    select ${list(values)} from ${source(table, row)}`;
}
