import { randomUUID } from "node:crypto";
import { headers } from "nats";
import { expect } from "vitest";
import { addedSchedules, useAdditions } from "./added-state.ts";
import { daily, type Installation, march } from "./installation.ts";
import type { Version } from "./versions.ts";

export const template = { name: "Takings", tenderMethod: "cash" };
export const query = { source: "orders", columns: ["customer"] };

/** On the third day the worker dies between 09:00 and this, so these runs stay in the stream. */
const late = daily("10:10");

/** Each is named for the state in which the released version leaves it. Unless it says otherwise, it is a daily job. */
const schedules = {
  enabled: {
    displayName: "Größe 😀",
    payload: { cents: 4900, tags: ["a", null] },
    jitter: "60s",
    overlap: "OVERLAP_ALLOW",
  },
  counted: { recurrence: { rrule: "FREQ=DAILY;COUNT=5", start: "2100-03-01T18:00", timeZone: "Asia/Tokyo" } },
  skipping: { missedRuns: "MISSED_RUNS_SKIP" },
  streak: {},
  ended: { onceAt: march(1, "09:00") },
  failed: { kind: "brittle", onceAt: march(1, "09:00") },
  "paused-user": { state: "SCHEDULE_STATE_PAUSED" },
  "paused-imported": { state: "SCHEDULE_STATE_PAUSED", pauseReason: "PAUSE_REASON_IMPORTED" },
  "paused-failures": {},
  "paused-access-lost": {},
  "paused-source-deleted": { state: "SCHEDULE_STATE_PAUSED", recordId: "r" },
  "paused-invalid": {},
  "run-waiting": { kind: "patient" },
  "run-offered": { recurrence: late },
  "run-streamed": { kind: "streamed", recurrence: late },
  "run-leased": {},
  "run-committed": {},
  "run-refused": {},
  "run-faulted": {},
  "run-by-hand": { state: "SCHEDULE_STATE_PAUSED" },
  "run-external": { kind: "external", onceAt: march(3, "10:10") },
};

/**
 * Uses the released version for three days, and ends it at the worst moment: with schedules in every state, runs in
 * every phase, envelopes in the stream, dead letters, and rows in every table of both modules. Nothing runs afterwards.
 */
export async function fill(site: Installation, released: Version) {
  const { machine, ada, cue, idle, reach, rows, setClock } = site;
  await setClock("2100-02-28T12:00:00Z");
  const [scheduler, worker, lifecycle] = await Promise.all(
    (["scheduler", "worker", "lifecycle"] as const).map((name) => site.start(released, name)),
  );
  await Promise.all(["acme", "globex"].map((id) => site.tenure(released, `workspace provision ${id}`)));

  const create = (as: typeof ada, id: string, fields: object = {}, workspaceId = "acme") => {
    const timing = "onceAt" in fields ? {} : { recurrence: daily() };
    return as("Scheduler/CreateSchedule", { workspaceId, schedule: { id, kind: "job", ...timing, ...fields } });
  };
  for (const [id, fields] of Object.entries({ ...schedules, ...(site.hasAdditions && addedSchedules) }))
    await create(machine, id, fields);
  await create(ada, "owned-by-ada");
  await create(machine, "parked", {}, "globex");
  await rows("update tenure.schedules set rrule = 'FREQ=NEVER' where id = 'paused-invalid'");
  const modules = await useModules(site);

  await cue({
    failed: "throw",
    ended: "delete_record",
    "paused-failures": "no_plan",
    "paused-access-lost": "access_lost",
  });
  await setClock(march(1, "11:00"));
  await idle();

  await rows("update platform.workspaces set status = 'suspended' where id = 'globex'");
  // A success after a refusal has to be told to its schedule, so that a lock on the schedule leaves the run ended.
  await cue({ "run-committed": "no_plan" });
  await setClock(march(2, "11:00"));
  await idle();

  const endings = { "run-committed": null, "run-refused": "no_plan", "run-faulted": "throw" };
  const [ending, held] = [Object.keys(endings), ["run-leased", ...Object.keys(endings)]];
  await cue({ ...endings, "run-leased": null }, { held: true });
  await cue({ streak: "no_plan", "run-waiting": "throw", "run-deferred": "later" });
  await setClock(march(3));
  await idle("run-waiting", "run-deferred", ...held);
  await reach("waiting", "run-waiting", ...(site.hasAdditions ? ["run-deferred"] : []));
  if (site.hasAdditions) await useAdditions(site, released);
  await reach("leased", ...held);
  await site.broker.jetstream().publish(`${site.prefix}.runs.job`, "junk");
  await worker.waitFor("dead letter");

  const locks = await site.begin();
  await locks.query("select from tenure.schedules where id = any ($1) for update", [ending]);
  await cue(endings);
  await reach("ended", ...ending);
  await locks.query("select from tenure.open_runs where schedule_id = 'run-leased' for update");
  worker.kill("SIGKILL");
  await worker.exited;

  await setClock(march(3, "10:15"));
  const manual = { scheduleId: "run-by-hand", requestId: "only-once" };
  const { run: manualRun } = await machine("Scheduler/TriggerSchedule", manual);
  await machine("Scheduler/BackfillSchedule", { scheduleId: "run-by-hand", startTime: march(1, "00:00") });
  const offered = ["run-offered", "run-streamed", modules.streamId, modules.querySchedule];
  await reach("offered", "run-by-hand", "run-external", ...offered);
  if (site.hasAdditions)
    await expect.poll(() => rows("select from tenure.schedules where in_line_since is not null")).toHaveLength(1);
  const externalLease = await actAsConsumer(site);

  await locks.query("select from tenure.schedules for update; select from tenure.open_runs for update");
  const answers = await readEverything(site);
  await scheduler.stop();
  await locks.query("rollback");
  const exports = { acme: await site.exported(released, "acme"), globex: await site.exported(released, "globex") };
  await lifecycle.stop();
  const deadLetters = JSON.parse(await site.tenure(released, "dead-letters list --json"));
  return { ...modules, manual, manualRun, externalLease, offered, answers, exports, deadLetters };
}

async function useModules({ ada, rows }: Installation) {
  await ada("Configuration/SetPeriodClosed", { period: "2099-12", closed: true });
  await ada("Configuration/SetTenderMethodActive", { code: "wire", active: false });
  const { stream } = await ada("Stream/CreateStream", { name: "Till", active: true, recurrence: late, template });
  await ada("Stream/CreateStream", { name: "Old till", active: false, recurrence: late, template });
  await ada("Stream/AddStreamLock", { streamId: stream.id, name: "audit" });
  await ada("Stream/AddIntakeRoute", { streamId: stream.id, source: "web" });
  const payment = { source: "web", amount: "999999999999999.9999", memo: "Order 1", requestId: "order-1" };
  const { transaction } = await ada("Batch/RecordTransaction", payment);
  const { batch } = await ada("Batch/CreateBatch", { template, date: "2100-01-15", autoCloseTime: march(4, "09:00") });
  await ada("Batch/RecordTransaction", { batchId: batch.id, amount: "15" });

  await rows(
    "insert into shop.orders (org, customer) values ('acme', 'Ann'), ('acme', 'Bob'), ('globex', 'Ann Other')",
  );
  const filters = [{ column: "customer", operator: "OPERATOR_CONTAINS", value: "Ann" }];
  const { report } = await ada("Report/CreateReport", { name: "Orders", query: { ...query, filters } });
  const sending = { reportId: report.id, recurrence: late, recipients: ["ann@example.com"] };
  const { querySchedule } = await ada("QuerySchedule/CreateQuerySchedule", sending);
  await ada("QuerySchedule/CreateQuerySchedule", { ...sending, imported: true });
  return { streamId: stream.id as string, querySchedule: querySchedule.id as string, payment, transaction };
}

/** As a consumer in another language: makes a dead letter of a good envelope, and leases that envelope's run. */
async function actAsConsumer({ broker, prefix, machine }: Installation) {
  const consumer = await broker.jetstream().consumers.get(`${prefix.toUpperCase()}_RUNS`, "external");
  const message = (await consumer.next())!;
  const cause = headers();
  cause.set("Tenure-Cause", "the consumer was misconfigured");
  await broker.jetstream().publish(`${prefix}.dead.external`, message.data, { headers: cause });
  const { runs } = await machine("Scheduler/ListScheduleRuns", { scheduleId: "run-external" });
  const lease = { runId: runs[0].id, leaseToken: randomUUID() };
  const { results } = await machine("Run/StartRuns", { runs: [{ ...lease, workspaceId: "acme" }] });
  expect(results).toMatchObject([{ action: "RUN_ACTION_RUN" }]);
  await message.ackAck();
  return lease;
}

/** What the reading RPCs say of the workspace `acme`. */
export async function readEverything({ machine, ada }: Installation) {
  const answers: Record<string, any> = {};
  const read = async (as: typeof ada, rpc: string, request: Record<string, string> = {}) =>
    (answers[[rpc, ...Object.values(request)].join(" ")] = await as(rpc, request));

  for (const { id } of (await read(machine, "Scheduler/ListSchedules")).schedules) {
    await read(machine, "Scheduler/ListScheduleRuns", { scheduleId: id });
  }
  for (const { id } of (await read(ada, "Stream/ListStreams")).streams) {
    await read(ada, "Stream/ListStreamLocks", { streamId: id });
    await read(ada, "Stream/ListIntakeRoutes", { streamId: id });
  }
  for (const { id } of (await read(ada, "Batch/ListBatches")).batches) {
    await read(ada, "Batch/ListTransactions", { batchId: id });
  }
  for (const { id } of (await read(ada, "File/ListFiles")).files) {
    await read(ada, "File/DownloadFile", { fileId: id });
    await read(ada, "File/ListDeliveries", { fileId: id });
  }
  await read(ada, "Configuration/ListTenderMethods");
  await read(ada, "Configuration/ListClosedPeriods");
  await read(ada, "Report/ListReports");
  await read(ada, "QuerySchedule/ListQuerySchedules");
  return answers;
}
