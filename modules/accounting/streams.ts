import { isDeepStrictEqual } from "node:util";
import { DateTime } from "luxon";
import { z } from "zod";
import {
  failedPrecondition,
  type ModuleScope,
  type PageRequest,
  parseInput,
  type Schedule,
  type ScheduleFields,
  TenureError,
  type Warning,
} from "../../sdk/index.ts";
import { deleteBatchRow, getBatch, lockCurrentBatch } from "./batch-rows.ts";
import { requireMayPost } from "./batches.ts";
import { findOpeningRefusal, type OpeningRefusal, requireTenderMethod } from "./configuration.ts";
import { requiredText, type Template, templateSchema } from "./input.ts";
import { openNextBatch } from "./rolls.ts";
import {
  countReferences,
  deleteStreamRow,
  getStreamRow,
  lockStream,
  saveStream,
  selectStreams,
  type StreamRow,
} from "./stream-rows.ts";

export const streamKind = "recurring-batches";

export interface Stream extends StreamRow {
  state: "active" | "inactive" | "paused";
  schedule: Schedule;
}

export interface StreamSettings {
  name: string;
  active: boolean;
  recurrence: ScheduleFields["recurrence"];
  template: Template | undefined;
}

export interface SavedStream {
  stream: Stream;
  /** Why the activation opened no batch. It is recorded nowhere else. */
  openingRefusal?: OpeningRefusal;
  /** About the rule, for whoever saved it. */
  warnings: Warning[];
}

const settingsSchema = z.object({
  name: requiredText(200),
  active: z.boolean(),
  recurrence: z.custom<StreamSettings["recurrence"]>((value) => value !== undefined, "is required"),
  template: templateSchema,
});

/** Saves a stream and its schedule in the scope's transaction. An active one also tries to open its first batch. */
export async function createStream(scope: ModuleScope, input: StreamSettings): Promise<SavedStream> {
  const { tx, workspaceId, schedules, caller } = scope;
  const { recurrence, ...settings } = parseInput(settingsSchema, input);
  if (settings.active) requireMayPost(scope);
  await requireTenderMethod(scope, settings.template);
  const fields = { kind: streamKind, displayName: settings.name, recurrence, paused: !settings.active };
  const schedule = await schedules.create(tx, { workspaceId, caller, ...fields });
  await saveStream(scope, { id: schedule.id, ...settings });
  return { ...(await finishSaving(scope, schedule, { activated: settings.active })), warnings: schedule.warnings };
}

export async function replaceStream(
  scope: ModuleScope,
  id: string,
  input: StreamSettings & { version: number; skipOverdue: boolean; note: string },
): Promise<SavedStream> {
  const { tx, workspaceId, schedules, caller } = scope;
  const { recurrence, ...settings } = parseInput(settingsSchema, input);
  parseInput(z.int().min(1, "is required; send the version that you read"), input.version, "version");
  const before = await lockStream(scope, id);
  if (before.version !== input.version) {
    const message = `The stream is at version ${before.version}, not ${input.version}; read it again`;
    throw new TenureError("aborted", "stale_version", message);
  }
  await requireTenderMethod(scope, settings.template);
  await saveStream(scope, { id, ...settings });

  const target = { workspaceId, caller, scheduleId: id, note: input.note };
  const stored = await schedules.get(tx, { workspaceId, scheduleId: id });
  const changes = { displayName: settings.name, recurrence };
  let schedule = await schedules.update(tx, { ...target, changes, skipOverdue: input.skipOverdue });
  const { warnings } = schedule;
  // Only turning the flag on resumes, so a save that leaves it on keeps a pause.
  const activated = settings.active && !before.active;
  // A roll posts. A refusal here undoes the edit with the transaction.
  const retimed = !isDeepStrictEqual(schedule.recurrence, stored.recurrence);
  if (activated || (settings.active && retimed)) requireMayPost(scope);
  if (activated) schedule = await schedules.resume(tx, target);
  if (!settings.active) schedule = await schedules.pause(tx, target);
  return { ...(await finishSaving(scope, schedule, { activated })), warnings };
}

async function finishSaving(
  scope: ModuleScope,
  schedule: Schedule,
  { activated }: { activated: boolean },
): Promise<Omit<SavedStream, "warnings">> {
  const time = schedule.updateTime;
  const date = DateTime.fromJSDate(time, { zone: schedule.recurrence?.timeZone }).toISODate() as string;
  const openingRefusal = activated ? await openNextBatch(scope, schedule.id, { time, date, post: false }) : undefined;
  return { stream: toStream(await getStreamRow(scope, schedule.id), schedule), openingRefusal };
}

export async function getStream(scope: ModuleScope, id: string): Promise<Stream> {
  const { tx, workspaceId, schedules, caller } = scope;
  return toStream(await getStreamRow(scope, id), await schedules.get(tx, { workspaceId, caller, scheduleId: id }));
}

export async function listStreams(
  scope: ModuleScope,
  { pageSize, pageToken }: PageRequest,
): Promise<{ streams: Stream[]; nextPageToken: string }> {
  const { tx, workspaceId, schedules, caller } = scope;
  const page = await schedules.list(tx, { workspaceId, caller, kind: streamKind, pageSize, pageToken });
  const ids = page.schedules.map(({ id }) => id);
  const rows = await selectStreams(scope, ids);
  const streams = page.schedules.flatMap((schedule) =>
    rows.filter(({ id }) => id === schedule.id).map((row) => toStream(row, schedule)),
  );
  return { streams, nextPageToken: page.nextPageToken };
}

export async function deleteStream(scope: ModuleScope, id: string): Promise<void> {
  await lockStream(scope, id);
  const current = await lockCurrentBatch(scope, id);
  const unused = current?.status === "open" && current.transactionCount === 0;
  const { locks, routes, batches } = await countReferences(scope, id);
  if (locks > 0) throw failedPrecondition("stream_locked", "A lock holds the stream; remove its locks first");
  if (routes > 0)
    throw failedPrecondition("stream_routed", "An intake route names the stream; remove its routes first");
  if (batches > Number(unused)) {
    throw failedPrecondition(
      "stream_has_batches",
      "The stream has a batch that is closed or has transactions; deactivate it instead",
    );
  }
  if (unused) await deleteBatchRow(scope, current);
  await deleteStreamRow(scope, id);
  // It names no caller, because the permission to delete streams is enough. The refusal undoes it with the transaction.
  const { pauseLocked } = await scope.schedules.delete(scope.tx, { workspaceId: scope.workspaceId, scheduleId: id });
  if (pauseLocked && scope.caller)
    throw new TenureError("permission_denied", "pause_locked", "The stream's pause is locked, so it cannot be deleted");
}

function toStream(row: StreamRow, schedule: Schedule): Stream {
  return { ...row, schedule, state: !row.active ? "inactive" : schedule.state === "paused" ? "paused" : "active" };
}

interface RollPreview {
  rollTime: Date;
  date: string;
  template: Template;
  closingBatchId?: string;
  openingRefusal?: OpeningRefusal;
}

/** By the stream's state. One that is active and has no next roll has run out of occurrences. */
const noRoll = {
  paused: ["stream_paused", "The stream is paused; mend the cause, deactivate it, then activate it"],
  inactive: ["stream_inactive", "The stream is inactive, so it does not roll; activate it"],
  active: ["stream_ended", "The stream's rule has no occurrence left; give it a new one"],
} as const;

export async function previewRoll(scope: ModuleScope, streamId: string): Promise<RollPreview> {
  const { state, schedule, template, currentBatchId } = await getStream(scope, streamId);
  const { recurrence, nextRunTime } = schedule;
  const request = recurrence && nextRunTime && { recurrence, after: new Date(nextRunTime.getTime() - 1), count: 1 };
  const preview = request && (await scope.schedules.preview(scope.tx, { workspaceId: scope.workspaceId, ...request }));
  const next = preview?.occurrences[0];
  if (next === undefined) throw new TenureError("failed_precondition", noRoll[state][0], noRoll[state][1]);

  const date = next.localTime.slice(0, 10);
  const openingRefusal = await findOpeningRefusal(scope, template, date);
  const current = currentBatchId === null || openingRefusal ? undefined : await getBatch(scope, currentBatchId);
  const closingBatchId = current?.status === "open" ? current.id : undefined;
  return { rollTime: next.time, date, template, closingBatchId, openingRefusal };
}
