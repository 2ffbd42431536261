import { sqlStateOf } from "../../../libs/shared/database/outage.ts";
import { messageOf, TenureError } from "../../../libs/shared/errors.ts";

/**
 * Turns a database's refusal into one that the caller can act on. Only PostgreSQL's messages about the schema are
 * passed on: one about data, or from a trigger, may quote a row.
 */
export function explainRefusal(error: unknown): unknown {
  if (error instanceof TenureError) return error;
  const state = sqlStateOf(error) ?? "";
  const said = messageOf(error);
  const refusal = (reason: string, message: string): TenureError =>
    new TenureError("failed_precondition", reason, message, { cause: error });

  if (/^(55P03|40P01|40001)$/.test(state)) {
    const message = "Another transaction holds a lock that this step needs; nothing was changed, so call again";
    return new TenureError("aborted", "rows_locked", message, { cause: error });
  }
  if (state === "53200" && said.includes("shared memory")) return refusal("too_many_locks", tooManyLocks("This step"));
  if (routineOf(error) === "CheckCmdReplicaIdentity") {
    return refusal("replica_identity", `${said}; set its REPLICA IDENTITY to cover what the publication needs`);
  }
  if (state === "42501" && routineOf(error) === "check_enable_rls") {
    return refusal(
      "row_security",
      `Rows might be hidden (${said}); set TENURE_LIFECYCLE_DATABASE_URL to a role with BYPASSRLS`,
    );
  }
  if (state === "42501") return refusal("missing_grant", `${said}; \`tenure check\` lists the grants to make`);
  if (state === "57014") {
    return refusal(
      "statement_timeout",
      `The step was stopped (${said}); make the indexes that \`tenure check\` advises, or use smaller batches`,
    );
  }
  if (state.startsWith("23")) return refusal("constraint_violated", `Nothing was changed: ${said}`);
  if (/^(42|0A)/.test(state)) return refusal("invalid_declaration", `${said}; run \`tenure check\``);
  return error;
}

/** The function of PostgreSQL's source that raised the error. A trigger can choose its SQLSTATE, but not this. */
export function routineOf(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  return "routine" in error && typeof error.routine === "string" ? error.routine : routineOf(error.cause);
}

export function tooManyLocks(what: string): string {
  return `${what} needs more locks than PostgreSQL has room for, one for each partition and index; raise max_locks_per_transaction`;
}

/** True if PostgreSQL gave the error a context, as it does for one inside a function. */
export function isInFunction(error: unknown): boolean {
  return error instanceof Error && "where" in error && error.where !== undefined;
}
