// What PostgreSQL does when a row is inserted, and what it takes. It is read afresh by each step.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { QualifiedName, Table } from "../catalog/catalog.ts";
import { sqlName } from "../catalog/names.ts";
import { obstacle, type Obstacle } from "../preflight/obstacles.ts";
import type { Load } from "./layout.ts";

/** Any unique index, also a partial one or one on expressions. */
export interface UniqueIndex {
  name: string;
  /** SQL, as PostgreSQL spells it. */
  expressions: string[];
  predicate: string;
  /** All that they read. */
  columns: string[];
}

/** A sequence that a column takes its default from. */
export interface ColumnSequence {
  column: string;
  path: QualifiedName;
  granted: boolean;
}

export interface InsertFacts {
  triggers: string[];
  rules: string[];
  uniqueIndexes: UniqueIndex[];
  /** Of the columns that are numbers. */
  sequences: ColumnSequence[];
  /** Of the others, such as an invoice number that is text. */
  otherSequences: ColumnSequence[];
  mayInsert: boolean;
}

/** One for each table, in order. */
export function readInsertFacts(tx: Transaction, tables: readonly Table[]): Promise<readonly InsertFacts[]> {
  const columnsUnder = sql.fragment`
    select refobjsubid from pg_depend where classid = 'pg_class'::regclass and objid = i.indexrelid and refobjid = t.oid
      and (i.indexprs is not null or i.indpred is not null)`;
  const sequences = sql.fragment`
    select y.typcategory = 'N' as is_number, json_build_object(
      'column', a.attname, 'path', array[n.nspname, s.relname],
      'granted', has_sequence_privilege(s.oid, 'select') and has_sequence_privilege(s.oid, 'update')) as facts
    from (select refobjsubid, objid from pg_depend
          where classid = 'pg_class'::regclass and refclassid = 'pg_class'::regclass and refobjid = t.oid and deptype in ('a', 'i')
          union
          select adnum, refobjid from pg_attrdef d join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid
          where adrelid = t.oid and refclassid = 'pg_class'::regclass) drawn (number, sequence)
    join pg_class s on s.oid = sequence and s.relkind = 'S'
    join pg_namespace n on n.oid = s.relnamespace
    join pg_attribute a on a.attrelid = t.oid and a.attnum = number
    join pg_type y on y.oid = a.atttypid`;
  return tx.any(typed<InsertFacts>`
    select has_any_column_privilege(t.oid, 'insert') as "mayInsert",
      to_json(array(
        select distinct tgname from pg_trigger
        where tgrelid = any (t.oid || array(select relid::oid from pg_partition_tree(t.oid)))
          and not tgisinternal and tgtype & 4 > 0 and tgenabled in ('O', 'A') order by 1)) as triggers,
      to_json(array(
        select rulename from pg_rewrite where ev_class = t.oid and ev_type = '3' and ev_enabled in ('O', 'A'))) as rules,
      to_json(array(
        select json_build_object(
          'name', (select relname from pg_class where oid = i.indexrelid),
          'expressions', array(select pg_get_indexdef(i.indexrelid, n, false) from generate_series(1, i.indnkeyatts) n),
          'predicate', coalesce(pg_get_expr(i.indpred, t.oid), 'true'),
          'columns', array(select attname from pg_attribute
                           where attrelid = t.oid and (attnum = any (i.indkey[0:i.indnkeyatts - 1]) or attnum in (${columnsUnder}))))
        from pg_index i where i.indrelid = t.oid and i.indisunique and i.indisvalid order by i.indexrelid)) as "uniqueIndexes",
      sorted.*
    from ${unnest("t", tables, { oid: ["oid", ({ oid }) => oid] })}, lateral (
      select coalesce(json_agg(facts) filter (where is_number), '[]') as sequences,
             coalesce(json_agg(facts) filter (where not is_number), '[]') as "otherSequences"
      from (${sequences}) found) sorted
    order by ordinal`);
}

export function insertObstacles({ binding, columns }: Load, facts: InsertFacts): Obstacle[] {
  const { table, declaration } = binding;
  const triggers = facts.triggers.filter((name) => !declaration.acceptTriggers?.includes(name));
  const ungranted = facts.sequences.filter(
    ({ column, granted }) => !granted && columns.some(({ name }) => name === column),
  );
  const grants = [
    ...(facts.mayInsert ? [] : [`insert on ${sqlName(table.path)}`]),
    ...ungranted.map(({ path }) => `select, update on sequence ${sqlName(path)}`),
  ];
  return [
    ...triggers.map((name) =>
      obstacle(
        "insert_trigger",
        `The trigger ${name} on ${table.name} would fire for every row; if it then changes nothing and sends nothing, add it to the table's acceptTriggers`,
      ),
    ),
    ...facts.rules.map((name) =>
      obstacle("insert_trigger", `The rule ${name} on ${table.name} rewrites inserts; disable it for the import`),
    ),
    ...grants.map((grant) =>
      obstacle("missing_grant", `A grant is missing for the service's database role: grant ${grant}`),
    ),
  ];
}
