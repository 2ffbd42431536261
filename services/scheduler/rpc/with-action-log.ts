// What an operator does to one schedule goes through SchedulerService, as its owner's calls do. This puts it in the action
// log, in the transaction that makes the change.

import type { Message } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { isOperator } from "../../../libs/shared/auth/caller.ts";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import type { Service, WorkspaceCall } from "../../../libs/shared/rpc/service.ts";
import { fromTimestamp } from "../../../libs/shared/rpc/timestamp.ts";
import { parseScheduleId } from "../library/read.ts";
import { entryOf, logAsked, logChanged } from "../operator/action-log.ts";
import { type ActionName, optionsOf } from "../operator/action-words.ts";
import type { ChangedField } from "../schedules/changes.ts";

const actions: Readonly<Record<string, ActionName>> = {
  createSchedule: "create",
  batchCreateSchedules: "create",
  duplicateSchedule: "create",
  updateSchedule: "edit",
  resetSchedule: "reset",
  deleteSchedule: "delete",
  pauseSchedule: "pause",
  resumeSchedule: "resume",
  triggerSchedule: "trigger",
  retryRun: "retry",
  backfillSchedule: "backfill",
};

/** The fields of those RPCs' messages that the log reads. */
interface Asked extends Message {
  scheduleId?: string;
  schedule?: { id: string };
  note?: string;
  requestId?: string;
  countOnly?: boolean;
  startTime?: Timestamp;
  endTime?: Timestamp;
}

interface Answer {
  schedule?: { id: string; kind: string };
  schedules?: { id: string; kind: string }[];
  run?: { id: string };
  runs?: unknown[];
}

type Handle = (request: Asked, call: WorkspaceCall) => Promise<Answer>;

export function withActionLog(service: Service): Service {
  const rpcs = Object.entries(service.rpcs).map(([name, rpc]) => {
    if (!rpc?.changes) return [name, rpc];
    const action = actions[name];
    if (action === undefined) throw new Error(`The action log has no name for ${name}`);
    return [name, { ...rpc, handle: logged(action, rpc.handle.bind(rpc) as Handle) }];
  });
  return { ...service, rpcs: Object.fromEntries(rpcs) as Service["rpcs"] };
}

function logged(action: ActionName, handle: Handle): Handle {
  return (request, call) => {
    if (!isOperator(call.caller) || request.countOnly) return handle(request, call);
    return call.transaction(async (tx) => {
      const workspaceId = call.workspace.id;
      const named = request.scheduleId || request.schedule?.id;
      const isChange = named && (action === "edit" || action === "resume");
      const before = isChange ? await lastChange(tx, workspaceId, named) : undefined;
      const answer = await handle(request, { ...call, transaction: (work) => work(tx) });
      const after = isChange ? await lastChange(tx, workspaceId, named) : undefined;
      const { schedule, schedules = schedule ? [schedule] : [], run, runs } = answer;
      if ((isChange && after?.version === before?.version) || runs?.length === 0) return answer;

      const subject = {
        kind: schedule?.kind,
        workspaceId,
        scheduleId: schedule?.id,
        runId: run?.id,
        since: fromTimestamp(request.startTime)?.toISOString(),
        until: fromTimestamp(request.endTime)?.toISOString(),
        fields: after?.fields?.map(({ name }) => name),
        options: optionsOf(request),
      };
      // A trigger that is repeated answers with the same run, and is the same action.
      const actionId = action === "trigger" ? run?.id : undefined;
      const entry = entryOf({ actor: call.caller.subject, note: request.note, actionId }, action, subject);
      if (!(await logAsked(tx, entry, runs?.length ?? schedules.length))) return answer;
      const targets = schedules.map(({ id }) => ({ workspaceId, scheduleId: id }));
      if (targets.length > 0) await logChanged(tx, entry, runs?.length ?? 1, ...targets);
      return answer;
    });
  };
}

function lastChange(
  tx: Transaction,
  workspaceId: string,
  scheduleId: string,
): Promise<{ version: number; fields: ChangedField[] | null } | null> {
  return tx.maybeOne(typed<{ version: number; fields: ChangedField[] | null }>`
    select s.version, to_json(c.fields) as fields from tenure.schedules s
    left join tenure.schedule_changes c on (c.workspace_id, c.schedule_key, c.version) = (s.workspace_id, s.key, s.version)
    where s.workspace_id = ${workspaceId} and s.id = ${parseScheduleId(scheduleId)}`);
}
