import { sql } from "slonik";
import { z } from "zod";
import { type Caller, machineScopes } from "../../../libs/shared/auth/caller.ts";
import type { Access, Transaction } from "../../../libs/shared/database/database.ts";
import { isStorable } from "../../../libs/shared/database/statements.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { kindNameSchema } from "../kinds/kind.ts";
import { declaredKind, type LibraryContext } from "../library/context.ts";
import { authorOf, type Noted } from "../library/input.ts";

/** What an operator's functions work with. They reach every workspace, and open their own short transactions. */
export interface OperatorContext extends LibraryContext {
  db: Pick<Access, "transaction">;
}

/** Who asks for a change, and why. */
export interface Signed extends Noted {
  actor: string;
  /** Calls that give the same one are one entry of the action log. Default: a new one. */
  actionId?: string;
}

const actorSchema = z.string().trim().min(1, "is required").max(256).refine(isStorable, "is not well-formed text");

export function callerOf({ actor }: Signed): Caller {
  return { type: "machine", subject: parseInput(actorSchema, actor, "actor"), scopes: [machineScopes.operator] };
}

/** The checked name and note. */
export function signatureOf(signed: Signed): { name: string; note: string } {
  return { name: callerOf(signed).subject, note: authorOf({ note: signed.note }).note };
}

/** A name that is mistyped must not seem to have been acted on. */
export async function knownKind(context: OperatorContext, tx: Transaction, name: string): Promise<string> {
  const kind = parseInput(kindNameSchema, name, "kind");
  const stored = sql.unsafe`
    select from tenure.kinds where kind = ${kind}
    union all select from tenure.schedules where kind = ${kind}`;
  return context.kinds.has(kind) || (await tx.exists(stored)) ? kind : declaredKind(context, kind).name;
}
