// What a config says about a kind's stored schedules, as plain data that replicas can compare and PostgreSQL can keep.

import { hash } from "node:crypto";
import { sql } from "slonik";
import type { RecurrenceInput } from "../recurrence/index.ts";
import type { Payload, Policies } from "../schedules/schedule.ts";
import type { Kind } from "./kind.ts";

export interface Declaration {
  kind: string;
  /** Of all the rest. */
  digest: string;
  policies: Policies;
  /** Undefined for a kind that declares no schedule. */
  schedule?: DeclaredSchedule;
}

export interface DeclaredSchedule {
  isGlobal: boolean;
  recurrence: RecurrenceInput;
  payload: Payload;
  editable: boolean;
  /** A digest of the condition, or empty. SQL is only ever run from the config, never from a table. */
  where: string;
}

/** That of a kind which has a default schedule. */
export type Default = Required<Declaration>;

export function hasDefault(declaration: Declaration | undefined): declaration is Default {
  return declaration?.schedule !== undefined;
}

export function declarationOf(kind: Kind): Declaration {
  const { name, missedRuns, overlap, jitterSeconds, everyWorkspace, global } = kind;
  const given = everyWorkspace ?? global;
  const where = everyWorkspace?.where?.(sql.identifier(["w"]));
  const schedule = given && {
    isGlobal: global !== undefined,
    recurrence: given.recurrence,
    payload: given.payload as Payload,
    editable: everyWorkspace?.editable ?? true,
    where: where ? digestOf([where.sql, where.values]) : "",
  };
  const declared = { kind: name, policies: { missedRuns, overlap, jitterSeconds }, schedule };
  return { ...declared, digest: digestOf(declared) };
}

function digestOf(value: unknown): string {
  return hash("sha256", JSON.stringify(value), "hex").slice(0, 16);
}
