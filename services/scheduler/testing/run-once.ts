import { randomUUID } from "node:crypto";
import { sql } from "slonik";
import { typed } from "../../../libs/shared/database/statements.ts";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import { globalWorkspaceId, requireAvailable, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { hasHandler, type Kind } from "../kinds/kind.ts";
import { declaredKind } from "../library/context.ts";
import { draft } from "../library/create.ts";
import { previewRule } from "../library/preview.ts";
import { Effort } from "../recurrence/index.ts";
import { offerRuns } from "../runs/offer.ts";
import { enqueueRuns } from "../runs/queueing.ts";
import { startRuns } from "../runs/start.ts";
import type { RunStore } from "../runs/store.ts";
import { type Draft, insertSchedules } from "../schedules/rows.ts";
import type { RunRecord } from "../schedules/run-record.ts";
import type { HandlerTools } from "../worker/handler-run.ts";
import { type Interrupt, kindForTests, TestWorker } from "./test-worker.ts";

export interface OneOccurrence {
  kind: string;
  /** Leave it out for a kind that has `global`. */
  workspaceId?: string;
  /** The occurrence's wall time, such as `2027-01-29T17:00`. Default: the current minute. */
  localTime?: string;
  /** Default: the workspace's. */
  timeZone?: string;
  /** The occurrences on either side. Default: none. */
  previousTime?: Date;
  nextTime?: Date;
  /** Default: that of the kind's `everyWorkspace` or `global`, or else `{}`. */
  payload?: object;
  recordId?: string;
  /** Default false. */
  dueInSuspension?: boolean;
  /** Ends the attempt after each step, page and effect, as a deploy could, and starts the handler again. Default: never. */
  interrupt?: Interrupt;
}

/**
 * Takes one automatic run through the worker's own lease, handler and outcome, with no broker and no retry. Its
 * schedule is made for the purpose, and deleted afterwards; what the handler committed stays.
 */
export async function runOnce(store: RunStore, tools: HandlerTools, request: OneOccurrence): Promise<RunRecord> {
  const { db, schedules } = tools;
  const declared = declaredKind({ ...store, changesManaged: true }, request.kind);
  if (!hasHandler(declared)) throw invalidArgument("kind", `${declared.name} has no handler`);
  const workspaceId = declared.global ? globalWorkspaceId : request.workspaceId;
  if (!workspaceId) throw invalidArgument("workspace_id", "is required");
  const workspace = requireAvailable(await store.workspaces.find(db.pool, workspaceId), workspaceId);
  const { recurrence, occurrences } = previewRule(
    {
      recurrence: { rrule: "FREQ=DAILY;COUNT=1", start: request.localTime, timeZone: request.timeZone },
      after: new Date(0),
    },
    { timeZone: workspace.timeZone, now: Date.now() },
  );
  const scope = { workspaceId: workspace.id, scheduleId: `test-${randomUUID()}` };
  const runId = await db.transaction(async (tx) => {
    await insertSchedules(
      tx,
      [{ ...(await draftFor(store, declared, workspace, request)), workspaceId: workspace.id, id: scope.scheduleId }],
      undefined,
    );
    const key = await tx.oneFirst(typed<{ key: number }>`
      select key::float8 from tenure.schedules where workspace_id = ${workspace.id} and id = ${scope.scheduleId}`);
    const time = occurrences[0]?.time.getTime() ?? 0;
    const neighbours = {
      previousTime: request.previousTime?.getTime() ?? null,
      nextTime: request.nextTime?.getTime() ?? null,
    };
    const ids = await enqueueRuns(tx, key, [
      { time, localTime: recurrence.start, timeZone: recurrence.timeZone, trigger: "schedule", ...neighbours },
    ]);
    await offerRuns(tx, ids);
    return ids[0] as string;
  });
  try {
    await attemptToEnd(store, tools, { ...kindForTests(declared), maxAttempts: 1 }, runId, { ...request, ...scope });
    const { runs } = await schedules.listRuns(db.pool, scope);
    return runs.find(({ id }) => id === runId) as RunRecord;
  } finally {
    await db.transaction(async (tx) => {
      await schedules.delete(tx, scope);
      await tx.query(sql.unsafe`
        delete from tenure.deleted_schedules where workspace_id = ${scope.workspaceId} and id = ${scope.scheduleId}`);
    });
  }
}

/**
 * A paused one-off to hold the run, since no second rule may stand beside a default schedule. It is checked as that of an
 * ordinary kind and workspace, because only the config may give a global kind a schedule.
 */
function draftFor(store: RunStore, kind: Kind, workspace: Workspace, request: OneOccurrence): Promise<Draft> {
  const { payload = (kind.global ?? kind.everyWorkspace)?.payload as object | undefined, recordId } = request;
  const now = Date.now();
  return draft(
    { ...store, kinds: new Map([[kind.name, { ...kind, global: undefined }]]), changesManaged: true, scheduleQuota: 0 },
    { workspace: { ...workspace, id: "test" }, caller: undefined, now, effort: new Effort() },
    { kind: kind.name, onceAt: new Date(now), payload, recordId, paused: true },
  );
}

/** Starts the run again for as long as it is the test that interrupts it. */
async function attemptToEnd(
  store: RunStore,
  tools: HandlerTools,
  kind: Kind,
  runId: string,
  { workspaceId, interrupt, dueInSuspension }: OneOccurrence & { workspaceId: string },
): Promise<void> {
  const worker = new TestWorker({ ...store, kinds: new Map([[kind.name, kind]]) }, tools, interrupt);
  for (;;) {
    const [grant] = await startRuns(store, [kind], [{ runId, workspaceId, lease: randomUUID(), holdSuspect: false }]);
    if (typeof grant !== "object")
      throw new Error("The run could not be started; is something else changing this workspace?");
    if (!(await worker.attempt(kind, { ...grant, dueInSuspension }))) return;
    await store.db.transaction((tx) => offerRuns(tx, [runId]));
  }
}
