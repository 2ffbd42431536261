// `serve` runs your handlers beside the lifecycle service. That has to see every row, and they must not gain by it.

import { randomInt } from "node:crypto";
import { sql } from "slonik";
import type { Database } from "../libs/shared/database/database.ts";
import { typed } from "../libs/shared/database/statements.ts";
import { failedPrecondition } from "../libs/shared/errors.ts";

/** Refuses two logins that lead to different databases, and any by which handlers would bypass row security. */
export async function checkRoles(handlers: Database, lifecycle: Database): Promise<void> {
  const hasOwnLogin = lifecycle.url !== handlers.url;
  if (hasOwnLogin && !(await isOneDatabase(handlers, lifecycle))) {
    throw failedPrecondition(
      "different_databases",
      "TENURE_LIFECYCLE_DATABASE_URL leads to another database than TENURE_DATABASE_URL; give it the same one, with another role",
    );
  }

  const secured = await firstSecuredTable(handlers);
  if (secured === null) return;
  const { name, role, exemption } = secured;
  if (exemption !== null) {
    const fix = exemption === "owns the table" ? `, or run: alter table ${name} force row level security` : "";
    throw failedPrecondition(
      "handlers_bypass_row_security",
      `Handlers would bypass the row security of ${name}, because ${role} ${exemption}; keep that role for TENURE_LIFECYCLE_DATABASE_URL and give TENURE_DATABASE_URL an ordinary one${fix}`,
    );
  }
  if (!hasOwnLogin) {
    throw failedPrecondition(
      "lifecycle_role_required",
      `Row security on ${name} would hide rows from an export or an erasure; set TENURE_LIFECYCLE_DATABASE_URL to a second role, which has BYPASSRLS`,
    );
  }
}

interface SecuredTable {
  name: string;
  role: string;
  /** Why the table's policies do not bind the role. Null if they do. */
  exemption: string | null;
}

/** One that the role would bypass, if there is such a table. An extension's own tables, such as pg_cron's, do not count. */
function firstSecuredTable({ pool }: Database): Promise<SecuredTable | null> {
  return pool.maybeOne(typed<SecuredTable>`
    select format('%s.%I', c.relnamespace::regnamespace, c.relname) as name, current_user as role,
           case when row_security_active(c.oid) then null
                when r.rolsuper then 'is a superuser'
                when r.rolbypassrls then 'has BYPASSRLS'
                else 'owns the table' end as exemption
    from pg_class c, pg_roles r
    where c.relrowsecurity and c.relpersistence <> 't' and r.rolname = current_user
      and not exists (select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
    order by exemption nulls last, name limit 1`);
}

/** URLs cannot tell, since a pooler may give a database any name. An advisory lock is seen in its own database alone. */
function isOneDatabase(one: Database, other: Database): Promise<boolean> {
  const key = String(randomInt(2 ** 47));
  return one.transaction(async (tx) => {
    await tx.query(sql.unsafe`select pg_advisory_xact_lock(${key}::bigint)`);
    return other.pool.exists(sql.unsafe`select where not pg_try_advisory_xact_lock(${key}::bigint)`);
  });
}
