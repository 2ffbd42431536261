import { pathToFileURL } from "node:url";
import { expect } from "vitest";
import { freePort } from "../../../../cli/dev/servers/free-port.ts";
import {
  createLifecycleClient,
  exportWorkspace,
  provisionWorkspace,
  sql,
  startLifecycle,
  startScheduler,
  startWorker,
} from "../../../../sdk/index.ts";
import { hostConfig } from "../../../modules/support/host.ts";
import { clientsFor, daily, template } from "../../../modules/support/product.ts";
import { newQuerySchedule, newReport, newStream, record, replaceStream } from "../../../modules/support/records.ts";
import { temporaryDirectory } from "../../../support/directory.ts";
import { moveAwayAndBack, type Stage } from "./exercise-roles.ts";

// Nothing listens there, so the one attempt at each mail fails, and that is written down as a success would be.
const mail = { url: `smtp://127.0.0.1:${await freePort()}`, from: "reports@example.com", attempts: 1 };
export const withModules = { ...hostConfig({ mail }), participants: {}, sharedTables: ["public.effects", "shop.*"] };
const permissions = withModules.modules!.flatMap((module) => module.permissions!);
const workspaceId = "acme";

/** A workspace's whole life with both modules: every sort of statement that their RPCs, handlers and hooks run. */
export async function exerciseModules(stage: Stage): Promise<void> {
  const { env, log } = stage.as("tenure_lifecycle");
  const staging = { TENURE_STAGING_URL: pathToFileURL(temporaryDirectory()).href, TENURE_STAGING_BUCKET: "exports" };
  await using lifecycle = await startLifecycle(withModules, { log, env: { ...env, ...staging } });
  using platform = createLifecycleClient({ url: lifecycle.url, token: () => stage.machineToken(), retries: 0 });
  expect((await provisionWorkspace(platform, workspaceId)).provisioned).toBe(true);
  {
    await using scheduler = await startScheduler(withModules, stage.as("tenure_scheduler"));
    await using _worker = await startWorker(withModules, stage.as("module_worker"));
    const ada = clientsFor(scheduler.url, await stage.userToken("ada", permissions, workspaceId));
    await keepBooks(stage, ada);
    await sendReports(stage, ada);
  }
  await exportWorkspace(platform, workspaceId, { bucket: "exports" });
  // No scheduler is left to settle what the worker had in hand.
  await stage.admin.pool.query(sql.unsafe`delete from tenure.open_runs where phase in ('leased', 'ended')`);
  const { deletedRows, records } = await moveAwayAndBack(stage, platform);
  expect(records).toBe(deletedRows);
}

type Clients = ReturnType<typeof clientsFor>;

async function keepBooks({ untilRow }: Stage, ada: Clients): Promise<void> {
  const { configuration, batches, streams } = ada;
  await configuration.setTenderMethodActive({ code: "wire", active: false });
  await configuration.listTenderMethods({});
  for (const closed of [true, false, true]) await configuration.setPeriodClosed({ period: "2020-01", closed });
  await configuration.listClosedPeriods({});

  const newBatch = async () => (await batches.createBatch({ template, date: "2030-01-01" })).batch!.id;
  await batches.deleteBatch({ batchId: await newBatch() });
  const batchId = await newBatch();
  await batches.setControlTotal({ batchId, controlTotal: "1" });
  await batches.recordTransaction({ target: { case: "batchId", value: batchId }, amount: "1", requestId: "1" });
  await batches.listTransactions({ batchId });
  await batches.closeBatch({ batchId });
  await batches.postBatch({ batchId });
  await batches.listBatches({});

  await streams.deleteStream({ streamId: (await newStream(ada, { active: false })).id });
  const { id: streamId } = await newStream(ada);
  for (const name of ["kept", "removed"]) {
    await streams.addStreamLock({ streamId, name });
    await streams.addIntakeRoute({ streamId, source: name });
  }
  await streams.removeStreamLock({ streamId, name: "removed" });
  await streams.removeIntakeRoute({ streamId, source: "removed" });
  await streams.previewRoll({ streamId });
  await record(ada, "source", "kept");
  await replaceStream(ada, streamId, { recurrence: { rrule: "FREQ=SECONDLY", start: "2020-01-01T00:00:00" } });
  await untilRow("accounting.batches where stream_id is not null and status = 'posted'");
  await replaceStream(ada, streamId, { recurrence: daily });
}

async function sendReports({ admin, untilRow }: Stage, ada: Clients): Promise<void> {
  const { reports, querySchedules, files } = ada;
  await reports.deleteReport({ reportId: (await newReport(ada)).id });
  const { id: reportId, version, query } = await newReport(ada);
  await reports.updateReport({ reportId, version, name: "Renamed", query });
  const { id: scheduleId } = await newQuerySchedule(ada, { reportId, recipients: ["ann@example.com"] });
  for (const count of [1, 2, 3]) {
    await querySchedules.runQuerySchedule({ scheduleId });
    await untilRow(`tenure.runs where schedule_id = '${scheduleId}' having count(*) = ${count}`);
  }
  await untilRow("queries.deliveries where status = 'failed' having count(*) = 3");

  const [{ id: fileId }, expiring] = (await files.listFiles({ scheduleId })).files;
  await files.downloadFile({ fileId });
  await files.listDeliveries({ fileId });
  await files.deleteFile({ fileId });
  await admin.pool.query(sql.unsafe`update queries.files set expires_at = '2000-01-01' where id = ${expiring.id}`);
  await admin.pool.query(sql.unsafe`
    update tenure.schedules
    set next_at = next_at - interval '2 hours', due_at = due_at - interval '2 hours', claim_at = tenure.now()
    where kind = 'query-expiry'`);
  await untilRow("queries.files having count(*) = 1");

  const copy = (await querySchedules.duplicateQuerySchedule({ scheduleId })).querySchedule!;
  await querySchedules.deleteQuerySchedule({ scheduleId: copy.id });
}
