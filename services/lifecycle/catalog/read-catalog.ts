import { hash } from "node:crypto";
import { sql } from "slonik";
import type { Queries, Transaction } from "../../../libs/shared/database/database.ts";
import { typed, unnest } from "../../../libs/shared/database/statements.ts";
import {
  type Catalog,
  type Column,
  columnOf,
  type ForeignKey,
  type KeyEnd,
  type Partition,
  type Sharding,
  type Table,
} from "./catalog.ts";
import { sqlName, tableName } from "./names.ts";
import { recordSource } from "./record-source.ts";
import { hasCitus, readShardings } from "./sharding.ts";
import type { Sql } from "./table-sql.ts";

interface StoredEnd {
  table: number;
  columns: string[];
  partition: number | null;
}

interface Stored {
  tables: Omit<Table, "name" | "sharding" | "incoming" | "outgoing">[];
  keys: (Omit<ForeignKey, "from" | "to" | "names"> & { from: StoredEnd; to: StoredEnd })[];
  record: number | null;
  /** The stored queries of the record, if it is a view, and of the views under it. */
  definitions: Record<string, string> | null;
}

/** Changes whenever `readCatalogText` might: every DDL statement adds, removes or rewrites one of these rows. */
export async function readCatalogVersion(db: Queries): Promise<string> {
  const { version, citus } = await db.one(typed<{ version: string; citus: boolean }>`
    select count(*) || ':' || sum(xmin::text::int8) as version, ${hasCitus} as citus
    from (select xmin from pg_class where oid >= 16384
          union all select xmin from pg_attribute where attrelid >= 16384 and attnum > 0
          union all select xmin from pg_constraint where oid >= 16384
          union all select xmin from pg_index where indexrelid >= 16384
          union all select xmin from pg_trigger where oid >= 16384
          union all select xmin from pg_rewrite where oid >= 16384
          union all select xmin from pg_type where oid >= 16384
          union all select xmin from pg_inherits
          union all select xmin from pg_namespace) entries`);
  return citus ? `${version}:${hash("sha256", JSON.stringify(await readShardings(db)))}` : version;
}

/** A table's `version`. Unlike `readCatalogVersion`, its cost does not grow with the number of other tables. */
function versionOf(oid: Sql): Sql {
  return sql.fragment`(
    with recursive members (oid) as (
      select ${oid} union all select inhrelid from members join pg_inherits on inhparent = members.oid)
    select ${oid} || ':' || count(*) || ':' || sum(xmin::text::int8)
    from members, lateral (
      select xmin from pg_class where oid = members.oid
      union all select xmin from pg_trigger where tgrelid = members.oid
      union all select xmin from pg_rewrite where ev_class = members.oid
      union all select xmin from pg_constraint where conrelid = members.oid
      union all select xmin from pg_attribute where attrelid = members.oid and attnum > 0 and attrelid = ${oid}
      offset 0) entries)`;
}

/** True if each of these names still stands for the same table, defined as it was, with its shards where they were. */
export async function areUnchanged(db: Queries, tables: readonly (Table | Partition)[]): Promise<boolean> {
  const versions = await db.anyFirst(typed<{ version: string | null }>`
    select ${versionOf(sql.fragment`to_regclass(name)::oid`)} as version
    from ${unnest("named", tables, { name: ["text", ({ path }) => sqlName(path)] })} order by ordinal`);
  if (tables.some(({ version }, index) => version !== versions[index])) return false;
  // A table that Citus takes over gets a trigger, and so a new `version`.
  const sharded = tables.flatMap((each) => ("sharding" in each && each.sharding ? [each] : []));
  if (sharded.length === 0) return true;
  const shardings = await readShardings(
    db,
    sharded.map(({ oid }) => oid),
  );
  return sharded.every(({ oid, sharding }) => sharding?.version === shardings[oid]?.version);
}

/** The database's own relations and keys, from one snapshot. The same schema gives the same text. */
export async function readCatalogText(tx: Transaction, record: string): Promise<string> {
  // The planner overrates this statement, and would spend a second compiling it.
  await tx.query(sql.unsafe`set local jit = off`);
  const { catalog, citus } = await tx.one(typed<{ catalog: string; citus: boolean }>`
    with recursive
    types (oid, base, not_null) as (
      select oid, oid, false from pg_type where typtype <> 'd'
      union all
      select d.oid, t.base, t.not_null or d.typnotnull from pg_type d join types t on t.oid = d.typbasetype),
    under_record (oid) as (
      select to_regclass(${record})::oid
      union
      select d.refobjid from under_record u join pg_rewrite w on w.ev_class = u.oid and w.ev_type = '1'
      join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = w.oid and d.refclassid = 'pg_class'::regclass),
    relations as (
      select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
      where c.relkind in ('r', 'p', 'f', 'v', 'm') and n.nspname !~ '^pg_' and n.nspname <> 'information_schema'),
    roots as (
      select c.oid, n.nspname, c.relname, c.relkind, f.family
      from pg_class c join pg_namespace n on n.oid = c.relnamespace
      join (select coalesce(pg_partition_root(oid)::oid, oid) as oid, array_agg(oid) as family
            from relations group by 1) f on f.oid = c.oid),
    columns as (
      select a.attrelid, json_agg(json_build_object(
        'name', a.attname, 'number', a.attnum, 'type', b.typname, 'typeSchema', bn.nspname, 'element', eb.typname,
        'declaredType', format_type(a.atttypid, a.atttypmod), 'variable', a.attlen = -1,
        'filledBy', case when a.attgenerated <> '' then 'generated' when a.attidentity <> '' then 'identity'
                         when a.atthasdef then 'default' end,
        'operatorSchema', case when b.typtype = 'b' and b.typcategory <> 'A' then bn.nspname else 'pg_catalog' end,
        'collation', case when co.oid is not null then array[con.nspname, co.collname] end,
        'deterministic', coalesce(co.collisdeterministic, true),
        'notNull', a.attnotnull and not exists (
          select from pg_constraint k
          where k.conrelid = a.attrelid and k.contype = 'n' and not k.convalidated and a.attnum = any (k.conkey)),
        'clearable', not (a.attnotnull or t.not_null or a.attgenerated <> '' or exists (
          select from pg_constraint k, pg_get_constraintdef(k.oid) as definition
          where k.conrelid = a.attrelid and k.contype = 'c' and a.attnum = any (k.conkey)
            and (strpos(definition, quote_ident(a.attname) || ' IS NOT NULL') > 0
                 or definition ~ 'num_(non)?nulls|IS NULL\\) (=|<>)'))
          or exists (
            select from pg_index i
            where i.indrelid = a.attrelid and i.indnullsnotdistinct and a.attnum = any (i.indkey[0:i.indnkeyatts - 1])))) order by a.attnum) as list
      from roots r
      join pg_attribute a on a.attrelid = r.oid and a.attnum > 0 and not a.attisdropped
      join types t on t.oid = a.atttypid
      join pg_type b on b.oid = t.base
      join pg_namespace bn on bn.oid = b.typnamespace
      left join types e on e.oid = b.typelem and b.typcategory = 'A' and b.typname !~ '^(int2|oid)vector$'
      left join pg_type eb on eb.oid = e.base
      left join pg_collation co on co.oid = a.attcollation
      left join pg_namespace con on con.oid = co.collnamespace
      group by a.attrelid)
    select json_build_object(
      'record', to_regclass(${record})::oid::int8,
      'definitions', (
        select json_object_agg(ev_class::int8, ev_action::text order by ev_class) from pg_rewrite
        where ev_type = '1' and ev_class in (select oid from under_record)),
      'tables', array(
        select json_build_object(
          'oid', r.oid::int8, 'path', array[r.nspname, r.relname], 'columns', coalesce(c.list, '[]'),
          'kind', case when exists (select from pg_foreign_table where ftrelid = any (r.family)) then 'foreign'
                       else case r.relkind when 'r' then 'table' when 'p' then 'partitioned'
                                           when 'v' then 'view' else 'materialized' end end,
          'inExtension', exists (
            select from pg_depend where classid = 'pg_class'::regclass and objid = r.oid and deptype = 'e'),
          'columnar', r.oid in (
            select coalesce(pg_partition_root(p.oid)::oid, p.oid) from pg_class p join pg_am am on am.oid = p.relam
            where am.amname = 'columnar'),
          'indexes', array(
            select json_build_object('columns', k.names, 'unique', i.indisunique and k.plain, 'primary', i.indisprimary)
            from pg_index i join pg_class ic on ic.oid = i.indexrelid join pg_am am on am.oid = ic.relam,
            lateral (select array_agg(a.attname order by n) as names,
                            bool_and(coalesce(o.opcdefault and a.attcollation = i.indcollation[n], false)) as plain
                     from generate_series(0, i.indnkeyatts - 1) n
                     join pg_opclass o on o.oid = i.indclass[n]
                     left join pg_attribute a on a.attrelid = r.oid and a.attnum = i.indkey[n]) k
            where i.indrelid = r.oid and i.indisvalid and i.indpred is null and am.amname = 'btree'
            order by ic.relname),
          'partitions', array(
            select json_build_object('oid', p.oid::int8, 'path', array[pn.nspname, p.relname],
                                     'version', ${versionOf(sql.fragment`p.oid`)})
            from unnest(r.family) member join pg_class p on p.oid = member join pg_namespace pn on pn.oid = p.relnamespace
            where r.relkind = 'p' and p.relkind <> 'p' order by p.oid),
          'version', ${versionOf(sql.fragment`r.oid`)},
          'triggers', array(
            select tgname from pg_trigger where tgrelid = any (r.family) and not tgisinternal
            union select rulename from pg_rewrite where ev_class = r.oid and ev_type = '2' order by 1),
          'updateTriggers', array(
            select tgname from pg_trigger
            where tgrelid = any (r.family) and not tgisinternal and tgtype & 16 > 0 and tgenabled <> 'D'
            union select rulename from pg_rewrite where ev_class = r.oid and ev_type = '2' and ev_enabled <> 'D' order by 1),
          'statementTriggers', array(
            select tgname from pg_trigger where tgrelid = any (r.family) and not tgisinternal and tgtype & 1 = 0 order by 1),
          'heirs', array(select inhrelid::int8 from pg_inherits where inhparent = r.oid and r.relkind <> 'p' order by 1),
          'reads', array(
            select distinct coalesce(pg_partition_root(d.refobjid)::oid, d.refobjid)::int8
            from pg_rewrite w join pg_depend d on d.classid = 'pg_rewrite'::regclass and d.objid = w.oid
            where w.ev_class = r.oid and w.ev_type = '1' and d.refclassid = 'pg_class'::regclass order by 1),
          'deleteTriggers', array(
            select distinct tgname from pg_trigger
            where tgrelid = any (r.family) and not tgisinternal and tgtype & 8 > 0 and tgenabled <> 'D' order by 1),
          'deleteRules', array(
            select rulename from pg_rewrite where ev_class = r.oid and ev_type = '4' and ev_enabled <> 'D' order by 1))
        from roots r left join columns c on c.attrelid = r.oid
        order by r.nspname, r.relname),
      'keys', array(
        select json_build_object(
          'name', k.conname, 'matchFull', k.confmatchtype = 'f', 'from', ends.list[1], 'to', ends.list[2],
          -- Read by name, since only PostgreSQL 18 has these two columns.
          'weakness', case when to_jsonb(k) ->> 'conperiod' = 'true' then 'PERIOD'
                           when to_jsonb(k) ->> 'conenforced' = 'false' then 'NOT ENFORCED' end,
          'action', case k.confdeltype when 'c' then 'delete' when 'n' then 'update' when 'd' then 'update' end,
          'comparisons', array(
            select json_build_object(
              'operatorSchema', os.nspname, 'operator', o.oprname,
              'toType', case when l.typtype <> 'p' then array[ls.nspname, l.typname] end,
              'fromType', case when r.typtype <> 'p' then array[rs.nspname, r.typname] end)
            from unnest(k.conpfeqop) with ordinality u (operator, n)
            join pg_operator o on o.oid = u.operator join pg_namespace os on os.oid = o.oprnamespace
            join pg_type l on l.oid = o.oprleft join pg_namespace ls on ls.oid = l.typnamespace
            join pg_type r on r.oid = o.oprright join pg_namespace rs on rs.oid = r.typnamespace
            order by u.n),
          'setsNull', array(
            select attname from pg_attribute
            where k.confdeltype = 'n' and attrelid = k.conrelid and attnum = any (coalesce(k.confdelsetcols, k.conkey))))
        from pg_constraint k,
        lateral (
          select array_agg(json_build_object(
            'table', root::int8, 'partition', nullif(relation, root)::int8,
            'columns', array(select a.attname from unnest(numbers) with ordinality u (number, n)
                             join pg_attribute a on a.attrelid = relation and a.attnum = u.number order by u.n))
            order by side) as list
          from (values (1, k.conrelid, k.conkey), (2, k.confrelid, k.confkey)) v (side, relation, numbers),
               coalesce(pg_partition_root(relation)::oid, relation) as root) ends
        where k.contype = 'f' and k.conparentid = 0 and k.conrelid in (select oid from relations)
        order by k.conname, k.conrelid))::text as catalog, ${hasCitus} as citus`);
  return `[${catalog},${JSON.stringify(citus ? await readShardings(tx) : {})}]`;
}

export function parseCatalog(text: string): Catalog {
  const [stored, shardings] = JSON.parse(text) as [Stored, Record<number, Sharding>];
  const tables = stored.tables.map(
    (table): Table => ({
      ...table,
      name: tableName(table.path),
      sharding: shardings[table.oid],
      incoming: [],
      outgoing: [],
    }),
  );
  const byOid = new Map(tables.map((table) => [table.oid, table]));

  function resolve(end: StoredEnd): KeyEnd {
    const table = byOid.get(end.table) as Table;
    return { table, columns: end.columns.map((name) => columnOf(table, name) as Column), partition: end.partition };
  }

  for (const each of joinPartitionKeys(stored.keys, byOid)) {
    const key = { ...each, from: resolve(each.from), to: resolve(each.to) };
    key.from.table.outgoing.push(key);
    key.to.table.incoming.push(key);
  }
  const record = byOid.get(stored.record ?? 0);
  const byName = new Map(tables.map((table) => [table.name, table]));
  return { tables, byName, byOid, record, ...recordSource(byOid, stored.definitions ?? {}, record) };
}

/** A key that every partition of a table has is one key of the whole table. */
function joinPartitionKeys(
  keys: Stored["keys"],
  tables: ReadonlyMap<number, Table>,
): (Stored["keys"][number] & Pick<ForeignKey, "names">)[] {
  const alike = Map.groupBy(keys, (key) =>
    key.from.partition === null ? key : JSON.stringify({ ...key, name: "", from: { ...key.from, partition: 0 } }),
  );
  return [...alike.values()].flatMap((group) => {
    const first = group[0] as Stored["keys"][number];
    const covered = new Set(group.map(({ from }) => from.partition));
    const { partitions } = tables.get(first.from.table) as Table;
    if (!partitions.every(({ oid }) => covered.has(oid))) return group.map((key) => ({ ...key, names: [key.name] }));
    return { ...first, from: { ...first.from, partition: null }, names: group.map(({ name }) => name) };
  });
}
