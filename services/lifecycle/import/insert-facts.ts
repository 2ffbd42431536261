// What PostgreSQL does when a row is inserted, and what it takes. It is read afresh by each step.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import type { QualifiedName, Table } from "../catalog/catalog.ts";
import type { Sql } from "../catalog/table-sql.ts";
import { mostRelations } from "../catalog/tally.ts";

/** A trigger, or a rule, that is set off by an insert. */
export interface Reaction {
  name: string;
  kind: "trigger" | "rule";
  /** Under which `session_replication_role` it fires: `O`rigin, `R`eplica, or `A`lways. */
  firing: "O" | "R" | "A";
  /** False if it also fires on an update or a delete. */
  onInsertOnly: boolean;
}

/** An index that keeps rows apart: a unique one, also partial or on expressions, or an exclusion constraint's. */
export interface UniqueIndex {
  name: string;
  /** SQL, as PostgreSQL spells it. */
  expressions: string[];
  /** Those of an exclusion constraint, one for each expression. Empty for any other index. */
  operators: string[];
  predicate: string;
  /** All that they read. */
  columns: string[];
  nullsAreEqual: boolean;
  /** If so, it is a trigger that enforces it. */
  isDeferrable: boolean;
}

export interface Check {
  name: string;
  /** SQL, as PostgreSQL spells it. */
  expression: string;
  columns: string[];
  /** False if it is NOT VALID, so that rows older than it may break it. */
  isValid: boolean;
  /** True if it calls a function of the application that may read other tables, whose rows are not in yet. */
  readsOthers: boolean;
  /** The statements that add it again. Null if dropping and adding it would not leave the schema as it was. */
  remake: string | null;
}

/** A generated column, or an index with an expression or a condition. Working it out for a row can fail. */
export interface Computed {
  kind: "column" | "index";
  name: string;
  /** All that it reads. An empty name stands for the row as a whole. */
  columns: string[];
  /** SQL: a column's definition, or a condition that works out all of an index's expressions. */
  definition: string;
}

/** A sequence that an insert draws from. */
export interface DrawnSequence {
  /** The column whose default draws from it. Empty if a trigger does. */
  column: string;
  isNumber: boolean;
  /** The column's default, as PostgreSQL spells it. Null if it has none, as an identity column does not. */
  expression: string | null;
  path: QualifiedName;
  /** How many numbers a connection takes at a time. */
  cache: number;
  readable: boolean;
  writable: boolean;
}

export interface InsertFacts {
  reactions: Reaction[];
  /** The update triggers that fire even under `session_replication_role = replica`. */
  replicaUpdateTriggers: string[];
  /** The times that a trigger sets on an update, such as `updated_at`. */
  stampedColumns: string[];
  uniqueIndexes: UniqueIndex[];
  /** The table's own, those of its columns' domains that are NOT VALID, and a NOT NULL that is. */
  checks: Check[];
  computed: Computed[];
  /** The names of its foreign keys that are NOT VALID. */
  unvalidatedKeys: string[];
  /** The columns whose default cannot be worked out in advance, or without an effect. */
  volatileColumns: string[];
  /** SQL that is true for a row that some partition takes. Null if they are too many, or have rules of their own. */
  partitionBounds: string | null;
  sequences: DrawnSequence[];
  /** The columns that the role may not give a value. */
  ungranted: string[];
  /** The oids of the tables that it points at, and whose rows the role may not lock. */
  unlockable: number[];
  isOwner: boolean;
}

/** SQL that PostgreSQL itself wrote. Nothing from an export or a request may come here. */
export function fromCatalog(text: string): Sql {
  return sql.fragment(Object.assign([text], { raw: Object.freeze([text]) }));
}

/** Selects from `pg_proc` what a stored expression calls. No catalog lists the built-in functions among them. */
function called(expression: Sql): Sql {
  return sql.fragment`
    select from regexp_matches(${expression}::text, 'funcid ([0-9]+)', 'g') found (ids), pg_proc p where p.oid = ids[1]::oid`;
}

// Each of these selects from the catalog for the table `t`, whose `family` is itself and its partitions.

const reactions = sql.fragment`
  select json_build_object('name', name, 'kind', kind, 'firing', firing, 'onInsertOnly', alone)
  from (select tgname, 'trigger', tgenabled, tgtype & 56 = 0 from pg_trigger
        where tgrelid = any (family) and not tgisinternal and tgtype & 4 > 0 and tgenabled <> 'D'
        union
        select rulename, 'rule', ev_enabled, true from pg_rewrite
        where ev_class = t.oid and ev_type = '3' and ev_enabled <> 'D') found (name, kind, firing, alone)
  order by name`;

const updateTriggers = sql.fragment`
  pg_trigger where tgrelid = any (family) and not tgisinternal and tgtype & 16 > 0 and tgenabled <> 'D'`;

// A trigger's function assigns to such a column, or is given its name, as moddatetime is.
const assignment = String.raw`(?:;|\m(?:begin|then|else))(?:\s|--[^\n]*\n)*new\."?(\w+)"?\s*:?=`;
const stampedColumns = sql.fragment`
  select attname from pg_attribute
  where attrelid = t.oid and atttypid in ('timestamp'::regtype, 'timestamptz'::regtype) and exists (
    select from ${updateTriggers} and tgtype & 3 = 3 and (
      tgargs = convert_to(attname, 'UTF8') || decode('00', 'hex') or lower(attname) in (
        select lower(names[1]) from regexp_matches(pg_get_functiondef(tgfoid), ${assignment}::text, 'gi') found (names))))`;

const uniqueIndexes = sql.fragment`
  select json_build_object(
    'name', (select relname from pg_class where oid = i.indexrelid),
    'expressions', array(select pg_get_indexdef(i.indexrelid, n, false) from generate_series(1, i.indnkeyatts) n),
    'operators', array(
      select format('operator(%s.%s)', oprnamespace::regnamespace, oprname)
      from pg_constraint k, unnest(conexclop) with ordinality u (operator, n) join pg_operator o on o.oid = operator
      where conrelid = t.oid and conindid = i.indexrelid order by n),
    'predicate', coalesce(pg_get_expr(i.indpred, t.oid), 'true'),
    'nullsAreEqual', i.indnullsnotdistinct, 'isDeferrable', not i.indimmediate,
    'columns', array(
      select attname from pg_attribute
      where attrelid = t.oid and (attnum = any (i.indkey[0:i.indnkeyatts - 1]) or attnum in (
        select refobjsubid from pg_depend where classid = 'pg_class'::regclass and objid = i.indexrelid and refobjid = t.oid
          and (i.indexprs is not null or i.indpred is not null)))))
  from pg_index i where i.indrelid = t.oid and (i.indisunique or i.indisexclusion) and i.indisvalid order by i.indexrelid`;

// Only PostgreSQL 18 has a NOT NULL that is NOT VALID.
const checks = sql.fragment`
  select json_build_object(
    'name', conname, 'columns', columns, 'isValid', convalidated,
    'readsOthers', exists (${called(sql.fragment`conbin`)} and provolatile <> 'i' and pronamespace <> 'pg_catalog'::regnamespace),
    'expression', coalesce(pg_get_expr(conbin, t.oid), format('%I is not null', columns[1])),
    'remake', case when contype = 'c' and coninhcount = 0 and not relhassubclass then
      format('alter table %s add constraint %I %s; comment on constraint %2$I on %1$s is %4$L',
             t.oid::regclass, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint')) end)
  from pg_constraint k join pg_class c on c.oid = conrelid,
       lateral (select array(select attname from pg_attribute where attrelid = t.oid and attnum = any (conkey))) named (columns)
  where conrelid = t.oid and (contype = 'c' or contype = 'n' and not convalidated)
  union all
  select json_build_object(
    'name', conname, 'columns', array[attname], 'isValid', false, 'readsOthers', false, 'remake', null,
    'expression', format('(select %s from (select %I as value) tenure_domain)', pg_get_expr(conbin, 0), attname))
  from pg_attribute join pg_constraint on contypid = atttypid
  where attrelid = t.oid and not attisdropped and contype = 'c' and not convalidated`;

const computed = sql.fragment`
  select json_build_object('kind', kind, 'name', name, 'definition', definition, 'columns', array(
    select distinct coalesce(attname, '') from regexp_matches(tree, ':varattno (-?[0-9]+)', 'g') found (numbers)
    left join pg_attribute on attrelid = t.oid and attnum = numbers[1]::int))
  from (select 'column', attname, adbin::text,
          format('%s generated always as (%s) stored %s', format_type(atttypid, atttypmod), pg_get_expr(adbin, t.oid),
                 case when attnotnull then 'not null' end)
        from pg_attribute join pg_attrdef on adrelid = attrelid and adnum = attnum
        where attrelid = t.oid and attgenerated <> '' and not attisdropped
        union all
        select 'index', relname, concat(indexprs, indpred),
          format('case when %s then num_nulls(%s) > 0 end',
                 coalesce(pg_get_expr(indpred, t.oid), 'true'), coalesce(pg_get_expr(indexprs, t.oid), '1'))
        from pg_index join pg_class c on c.oid = indexrelid
        where indrelid = t.oid and indisready and (indexprs is not null or indpred is not null)) found (kind, name, tree, definition)
  order by kind, name`;

const volatileColumns = sql.fragment`
  select attname from pg_attribute left join pg_attrdef on adrelid = attrelid and adnum = attnum
  where attrelid = t.oid and not attisdropped and (attidentity <> '' or exists (${called(sql.fragment`adbin`)} and provolatile = 'v'))`;

const partitionBounds = sql.fragment`
  case when (select relkind from pg_class where oid = t.oid) <> 'p' then 'true'
       when cardinality(family) <= ${mostRelations}::int and not exists (
         select from pg_constraint where conrelid = any (family) and conrelid <> t.oid and coninhcount = 0 and contype in ('c', 'f')
         union all
         select from pg_index join pg_class c on c.oid = indexrelid
         where indrelid = any (family) and indrelid <> t.oid and (indisunique or indisexclusion) and not relispartition
         union all
         select from pg_attribute own join pg_attribute root using (attname)
         where own.attrelid = any (family) and root.attrelid = t.oid and own.attnotnull > root.attnotnull)
       then (select coalesce(string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' or '), 'false')
             from pg_partition_tree(t.oid) where isleaf) end`;

// PostgreSQL does not record which sequences a function uses, so their names are looked for in its text. Of the
// triggers, only those that run before each row's insert can give it a value.
const nextvalOf = String.raw`nextval\s*\(\s*'([^']+)'`;
const sequences = sql.fragment`
  select json_build_object(
    'column', coalesce(a.attname, ''), 'isNumber', coalesce(y.typcategory = 'N', false),
    'expression', pg_get_expr(d.adbin, d.adrelid), 'path', array[n.nspname, s.relname],
    'cache', (select seqcache from pg_sequence where seqrelid = s.oid),
    'readable', has_sequence_privilege(s.oid, 'select'), 'writable', has_sequence_privilege(s.oid, 'update'))
  from (select refobjsubid, objid from pg_depend
        where classid = 'pg_class'::regclass and refclassid = 'pg_class'::regclass and refobjid = t.oid and deptype in ('a', 'i')
        union
        select adnum, refobjid from pg_attrdef d join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid
        where adrelid = t.oid and refclassid = 'pg_class'::regclass
        union
        select number, named.oid
        from (select adnum, refobjid from pg_attrdef d join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid
              where adrelid = t.oid and refclassid = 'pg_proc'::regclass
              union
              select 0, tgfoid from pg_trigger where tgrelid = t.oid and not tgisinternal and tgtype & 7 = 7) called (number, function),
             regexp_matches(pg_get_functiondef(function), ${nextvalOf}::text, 'gi') found (names),
             lower(replace(names[1], '"', '')) name, pg_class named join pg_namespace home on home.oid = relnamespace
        where relkind = 'S'
          and (name = lower(nspname || '.' || relname) or name = lower(relname) and pg_table_is_visible(named.oid))) drawn (number, sequence)
  join pg_class s on s.oid = sequence and s.relkind = 'S'
  join pg_namespace n on n.oid = s.relnamespace
  left join pg_attribute a on a.attrelid = t.oid and a.attnum = number
  left join pg_type y on y.oid = a.atttypid
  left join pg_attrdef d on d.adrelid = t.oid and d.adnum = number
  order by number, s.oid`;

/** One for each table, in order. */
export function readInsertFacts(tx: Transaction, tables: readonly Table[]): Promise<readonly InsertFacts[]> {
  const keys = sql.fragment`pg_constraint where conrelid = any (family) and contype = 'f' and conparentid = 0`;
  return tx.any(typed<InsertFacts>`
    select to_json(array(${reactions})) as reactions,
      to_json(array(select distinct tgname from ${updateTriggers} and tgenabled <> 'O')) as "replicaUpdateTriggers",
      to_json(array(${stampedColumns})) as "stampedColumns",
      to_json(array(${uniqueIndexes})) as "uniqueIndexes",
      to_json(array(${checks})) as checks,
      to_json(array(${computed})) as computed,
      to_json(array(select conname from ${keys} and not convalidated)) as "unvalidatedKeys",
      to_json(array(${volatileColumns})) as "volatileColumns",
      ${partitionBounds} as "partitionBounds",
      to_json(array(${sequences})) as sequences,
      to_json(array(
        select attname from pg_attribute
        where attrelid = t.oid and attnum > 0 and not attisdropped and not has_column_privilege(t.oid, attnum, 'insert'))) as ungranted,
      to_json(array(
        select root::int8 from (select coalesce(pg_partition_root(confrelid)::oid, confrelid) from ${keys}) parents (root)
        where not (has_any_column_privilege(root, 'update') and has_any_column_privilege(root, 'select')))) as unlockable,
      (select pg_has_role(relowner, 'usage') from pg_class where oid = t.oid) as "isOwner"
    from ${unnest("t", tables, { oid: ["oid", ({ oid }) => oid] })},
         lateral (select t.oid || array(select relid::oid from pg_partition_tree(t.oid)) offset 0) members (family)
    order by ordinal`);
}
