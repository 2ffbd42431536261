import { recordColumns } from "../../../libs/shared/workspaces/records.ts";
import { columnOf, type QualifiedName, type Table, type TableColumn } from "../catalog/catalog.ts";
import { quoted, sqlName, wordsOf } from "../catalog/names.ts";
import { idFamily } from "../participants/workspace-match.ts";
import { spellKey } from "./routes.ts";

/** True if the table can itself be the record. Citus cannot lock rows in several shards at once, as the scheduler must. */
export function canBeRecord(root: TableColumn | undefined): root is TableColumn {
  return root !== undefined && root.table.sharding?.kind !== "distributed";
}

export function hasStanding(table: Table): boolean {
  return columnOf(table, "standing") !== undefined;
}

/** SQL that is true where a column such as `deleted_at` or `is_deleted` is set. */
function flag({ columns }: Table, word: string): string | undefined {
  const named = new RegExp(`^(is )?(${word})( at| on)?$`);
  const column = columns.find(({ name, type }) => named.test(wordsOf(name)) && /^(bool|date|timestamp)/.test(type));
  return column && `${quoted(column.name)}${column.type === "bool" ? "" : " is not null"}`;
}

const deleted = "deleted|discarded";

/** What a view of a root with no standing would mean. */
export function describeView({ table }: TableColumn): string {
  const isDeleted = flag(table, deleted);
  const standing = isDeleted ? `in which a workspace may be erased once ${isDeleted}` : "which gets a column standing";
  const held = table.outgoing.filter(({ to, setsNull }) => to.table !== table && setsNull.length === 0).map(spellKey);
  const holding = held.length > 0 ? `, and so must those that it points at (${held.join("; ")})` : "";
  return `a view of ${table.name}, ${standing}; there is nothing to keep filled, but its row stays after an erasure${holding}`;
}

/** A view of the root. If nothing in that says that a workspace is deleted, it gets a column to say so. */
export function recordView(record: QualifiedName, { table, column }: TableColumn): string {
  const own = (...names: string[]): string | undefined =>
    table.columns.filter(({ name }) => names.includes(wordsOf(name))).map(({ name }) => `${quoted(name)}::text`)[0];
  const isDeleted = hasStanding(table) ? undefined : flag(table, deleted);
  const isSuspended = flag(table, "suspended");
  // Beside no standing, a status has the application's own values.
  const status =
    (hasStanding(table) ? own("status") : undefined) ??
    (isSuspended ? `case when ${isSuspended} then 'suspended' else 'enabled' end` : "'enabled'::text");
  const adding =
    hasStanding(table) || isDeleted
      ? ""
      : `alter table ${sqlName(table.path)} add column standing text not null default 'active';\n\n`;
  return `-- The workspace record. Tenure reads it and never writes it. Check that the values match:
-- standing is provisioning, active, deleting or deleted; status is enabled or suspended.
create schema if not exists ${quoted(record[0])};

${adding}create view ${sqlName(record)} as
select ${quoted(column.name)} as id,
       ${isDeleted ? `case when ${isDeleted} then 'deleting' else 'active' end` : "standing::text"} as standing,
       ${status} as status,
       ${own("time zone", "timezone") ?? "'UTC'::text"} as time_zone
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
