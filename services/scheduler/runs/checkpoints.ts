// The rows of `tenure.steps`: what a run's steps have committed so far. `worker/handler-steps.ts` has the rules of replay.

import { sql } from "slonik";
import { z } from "zod";
import type { Queries, Transaction } from "../../../libs/shared/database/database.ts";
import type { Statement } from "../../../libs/shared/database/pipeline.ts";
import { type Queryable, queryJson } from "../../../libs/shared/database/queryable.ts";
import { isStorable, typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition } from "../../../libs/shared/errors.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import type { StepType } from "../schedules/run-record.ts";
import type { Lease } from "./leases.ts";

export interface Checkpoint {
  name: string;
  /** From 1, in the order of their first saves. */
  ordinal: number;
  type: StepType;
  done: boolean;
  /** How often it has been saved. */
  pages: number;
  /** The JSON of its result, or of a loop's cursor. Null for undefined. */
  result: string | null;
  /** In a run's first checkpoint: the JSON of what the run keeps, whatever is edited. */
  input: string | null;
}

/** A name that an operator has accepted, and that has not been saved yet, has no pages. */
export type StoredCheckpoint = Checkpoint & { accepted: boolean };

/** Of a row `r` of `tenure.open_runs`. */
export const hasCheckpoint = sql.fragment`
  (select true from tenure.steps where workspace_id = r.workspace_id and run_id = r.id and pages > 0 limit 1) is not null`;

export function readCheckpoints(db: Queries, workspaceId: string, runId: string): Promise<readonly StoredCheckpoint[]> {
  return db.any(typed<StoredCheckpoint>`
    select name, ordinal, type, done, pages, result, input, accepted
    from tenure.steps where workspace_id = ${workspaceId} and run_id = ${runId} order by ordinal`);
}

/** The statement that closes a step's transaction with its checkpoint, or fails that transaction. */
export function closingStep({ id, lease }: Lease, checkpoint: Checkpoint): Statement {
  const { name, ordinal, type, done, pages, result, input } = checkpoint;
  return {
    text: "call tenure.close_step($1, $2, $3, $4, $5, $6, $7, $8, $9)",
    values: [id, lease, name, ordinal, type, done, pages, result, input],
  };
}

/** The same in a transaction of any client. */
export async function completeStep(tx: Queryable, { id, lease }: Lease, checkpoint: Checkpoint): Promise<void> {
  const { name, ordinal, type, done, pages, result, input } = checkpoint;
  await queryJson(
    tx,
    sql.fragment`
      select 'null' as json from tenure.complete_step(
        ${id}::text::uuid, ${lease}::text::uuid, ${name}::text, ${ordinal}::text::int, ${type}::text,
        ${String(done)}::text::bool, ${pages}::text::int, ${result}::text, ${input}::text)`,
  );
}

/** What an operator says of a deploy that changed a handler's steps. */
export interface StepChanges {
  /** New names, by the old. */
  renamedSteps?: Readonly<Record<string, string>>;
  /** Names that are really new, and may run; or that are really gone, and need not be replayed. */
  acceptedSteps?: readonly string[];
}

interface CheckedChanges {
  renamedSteps: [from: string, to: string][];
  acceptedSteps: string[];
}

export const stepNameSchema = z
  .string()
  .min(1)
  .max(100)
  .refine(isStorable, "has a NUL character or half of a surrogate pair");

const changesSchema = z.object({
  renamedSteps: z
    .array(z.tuple([stepNameSchema, stepNameSchema]))
    .max(100)
    // Each name is changed by itself, so a chain would carry one checkpoint on to the name of another.
    .refine((pairs) => new Set(pairs.flat()).size === pairs.length * 2, "must not have a name twice"),
  acceptedSteps: z.array(stepNameSchema).max(100),
});

/** Undefined if there are none. */
export function checkStepChanges({ renamedSteps = {}, acceptedSteps = [] }: StepChanges): CheckedChanges | undefined {
  const changes = parseInput(changesSchema, { renamedSteps: Object.entries(renamedSteps), acceptedSteps });
  return changes.renamedSteps.length + changes.acceptedSteps.length > 0 ? changes : undefined;
}

/** For runs of one workspace that no attempt has. One with no checkpoint is left as it is. */
export async function changeSteps(
  tx: Transaction,
  workspaceId: string,
  runIds: readonly string[],
  { renamedSteps, acceptedSteps }: CheckedChanges,
): Promise<void> {
  const ofRuns = sql.fragment`workspace_id = ${workspaceId} and run_id = any (${sql.array(runIds, "uuid")})`;
  for (const [from, to] of renamedSteps) {
    const hasOld = sql.fragment`run_id in (select run_id from tenure.steps where ${ofRuns} and name = ${from} and pages > 0)`;
    const inTheWay = sql.fragment`from tenure.steps where ${ofRuns} and ${hasOld} and name = ${to}`;
    if (await tx.exists(sql.unsafe`select ${inTheWay} and pages > 0`))
      throw failedPrecondition("step_exists", `A run has saved both "${from}" and "${to}", so they are two steps`);
    await tx.query(sql.unsafe`delete ${inTheWay}`);
    await tx.query(sql.unsafe`
      update tenure.steps set name = ${to}, accepted = false where ${ofRuns} and name = ${from} and pages > 0`);
  }
  if (acceptedSteps.length === 0) return;
  await tx.query(sql.unsafe`
    insert into tenure.steps (workspace_id, run_id, name, accepted)
    select distinct s.workspace_id, s.run_id, given.name, true
    from tenure.steps s, unnest(${sql.array(acceptedSteps, "text")}) given (name) where ${ofRuns}
    on conflict (workspace_id, run_id, name) do update set accepted = true`);
}
