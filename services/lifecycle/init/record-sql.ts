import { recordColumns } from "../../../libs/shared/workspaces/records.ts";
import { columnOf, type QualifiedName, type TableColumn } from "../catalog/catalog.ts";
import { quoted, sqlName } from "../catalog/names.ts";
import { idFamily } from "../participants/workspace-match.ts";

/** True if the table can itself be the record. Citus cannot lock rows in several shards at once, as the scheduler must. */
export function canBeRecord(root: TableColumn | undefined): root is TableColumn {
  return (
    root !== undefined && columnOf(root.table, "standing") !== undefined && root.table.sharding?.kind !== "distributed"
  );
}

/** A view of a root that has a standing of its own. */
export function recordView(record: QualifiedName, { table, column }: TableColumn): string {
  const own = (...names: string[]): string | undefined =>
    names.filter((name) => columnOf(table, name)).map((name) => `${quoted(name)}::text`)[0];
  return `-- The workspace record. Tenure reads it and never writes it. Check that the values match:
-- standing is provisioning, active, deleting or deleted; status is enabled or suspended.
create schema if not exists ${quoted(record[0])};

create view ${sqlName(record)} as
select ${quoted(column.name)} as id,
       standing::text as standing,
       ${own("status") ?? "'enabled'::text"} as status,
       ${own("time_zone", "timezone") ?? "'UTC'::text"} as time_zone
from ${sqlName(table.path)};
`;
}

/** A table of its own, filled with the ids in `sources`. It has no key to the root, which is purged like any table. */
export function recordTable(record: QualifiedName, sources: readonly TableColumn[]): string {
  const families = new Set(sources.map(({ column }) => idFamily(column)));
  const [family] = families;
  const type = (families.size === 1 && { integer: "bigint", uuid: "uuid" }[family as string]) || "text";
  const ids = sources.map(({ table, column }) => `select ${quoted(column.name)}::${type} from ${sqlName(table.path)}`);
  const fill = `
insert into ${sqlName(record)} (id)
select distinct id from (${ids.join("\n  union ")}) ids (id) where id is not null;
`;
  return `-- The workspace record. Tenure reads it and never writes it: add a row for each new workspace,
-- and set standing to 'deleting' before erasing one.
create schema if not exists ${quoted(record[0])};

create table ${sqlName(record)} (
  id ${type} primary key,
  ${recordColumns.sql}
);
${ids.length > 0 ? fill : ""}`;
}
