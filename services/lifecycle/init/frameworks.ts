import { columnOf, type Table } from "../catalog/catalog.ts";
import { plainName } from "../export/secret-names.ts";

/** The tables in which ORMs and migration tools describe the schema itself. */
const ofTools = new Set(
  `__diesel_schema_migrations __drizzle_migrations __EFMigrationsHistory _prisma_migrations _sqlx_migrations aerich
   alembic_version ar_internal_metadata atlas_schema_revisions databasechangelog databasechangeloglock
   django_content_type django_migrations doctrine_migration_versions flyway_schema_history goose_db_version
   gorp_migrations knex_migrations knex_migrations_lock kysely_migration kysely_migration_lock mikro_orm_migrations
   pgmigrations schema_migrations seaql_migrations SequelizeMeta typeorm_metadata`
    .split(/\s+/)
    .map(plainName),
);

/** Names that an application may use for its own work too, so the columns have to be the tool's. */
const byColumns: Readonly<Record<string, readonly string[]>> = {
  migrations: ["batch id migration", "id name timestamp", "id name run_on"],
  data_migrations: ["version"],
  auth_permission: ["codename content_type_id id name"],
};

export function describesSchema({ path: [, name], columns }: Table): boolean {
  const names = columns.map((column) => column.name).sort();
  return (
    ofTools.has(plainName(name)) || (Object.hasOwn(byColumns, name) && !!byColumns[name]?.includes(names.join(" ")))
  );
}

/** Prisma gives every optional relation ON DELETE SET NULL, so there it does not say that rows are meant to stay. */
export function setsNullByDefault(tables: readonly Table[]): boolean {
  return tables.some((table) => table.path[1] === "_prisma_migrations" && columnOf(table, "migration_name"));
}
