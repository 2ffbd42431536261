import { type Timestamp, timestampDate, timestampFromDate } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { sql } from "slonik";
import { createAuthenticator } from "../../../../libs/shared/auth/authenticate.ts";
import { authSettings } from "../../../../libs/shared/auth/settings.ts";
import { TenureError } from "../../../../libs/shared/errors.ts";
import { type RpcServerOptions, startRpcServer } from "../../../../libs/shared/rpc/server.ts";
import { AvailabilityGate } from "../../../../libs/shared/workspaces/gate.ts";
import { errorDetail } from "../../../../sdk/client.ts";
import type { Config } from "../../../../sdk/index.ts";
import { resolveConfig } from "../../../../sdk/resolve-config.ts";
import { schedulerService } from "../../../../services/scheduler/rpc/scheduler-service.ts";
import { afterFile } from "../../../support/cleanup.ts";
import { until } from "../../../support/wait.ts";
import { type Deployment, prepareDeployment } from "../../support/deployment.ts";

export const workspaceId = "acme";
export const daily = { rrule: "FREQ=DAILY", start: "2030-01-01T09:00:00", timeZone: "UTC" };

export const stamp = (time: string) => timestampFromDate(new Date(time));
/** To the minute, as `2030-03-01T09:00`. */
export const minute = (time: Timestamp | Date | null | undefined) =>
  time ? (time instanceof Date ? time : timestampDate(time)).toISOString().slice(0, 16) : undefined;

/** An RPC server on the deployment's database, with no dispatcher beside it. */
export async function serveRpcs(deployment: Deployment, config: Config, options: Partial<RpcServerOptions> = {}) {
  const resolved = resolveConfig(config);
  const readiness = async () => ({ ready: true, dependencies: {} });
  const server = await startRpcServer({
    settings: { host: "127.0.0.1", port: 0, allowedOrigins: [] },
    services: [schedulerService(resolved, readiness)],
    authenticate: createAuthenticator(authSettings.parse(deployment.env), resolved.auth),
    gate: new AvailabilityGate(resolved.workspaces, deployment.db.pool),
    db: deployment.db,
    log: deployment.log,
    readiness,
    ...options,
  });
  afterFile("clients", () => server.close());
  return { ...server, ...deployment.clientsOf(server.url) };
}

/** The RPCs, with a scheduler and a worker only during `dispatchUntil`, so that a test can hold a schedule overdue. */
export async function startApi(config: Config) {
  const deployment = await prepareDeployment(config);
  const rpcs = await serveRpcs(deployment, config);
  const { service } = rpcs;
  const history = (scheduleId: string) => historyOf(deployment, scheduleId);

  async function dispatchUntil(condition: () => unknown) {
    await using _scheduler = await deployment.startScheduler();
    await using _worker = await deployment.startWorker();
    await until(condition);
  }

  return {
    ...deployment,
    ...rpcs,
    history,
    dispatchUntil,
    /** Dispatches until the schedule has `rows` rows of history, all of them final. */
    dispatchRows: (scheduleId: string, rows: number) =>
      dispatchUntil(async () => {
        const lines = await history(scheduleId);
        return lines.length >= rows && !lines.some((line) => /queued|running/.test(line)) && isSettled(deployment);
      }),
    /** No schedules, and the time is noon on 1 March 2030. */
    async reset() {
      await deployment.db.pool.query(
        sql.unsafe`delete from tenure.open_runs; delete from tenure.runs; delete from tenure.schedules; delete from tenure.schedule_changes; delete from tenure.deleted_schedules; delete from effects`,
      );
      await deployment.setClock("2030-03-01T12:00:00Z");
    },
    /** By default a `report` at 09:00 UTC each day. */
    async create(id: string, fields: object = {}) {
      const timing = "onceAt" in fields ? {} : { recurrence: daily };
      const schedule = { id, kind: "report", ...timing, ...fields };
      return (await service.createSchedule({ workspaceId, schedule })).schedule!;
    },
    get: async (scheduleId: string) => (await service.getSchedule({ workspaceId, scheduleId })).schedule!,
    async update(id: string, paths: string[], fields: object = {}) {
      const { version } = (await service.getSchedule({ workspaceId, scheduleId: id })).schedule!;
      const schedule = { id, version, ...fields };
      return (await service.updateSchedule({ workspaceId, schedule, updateMask: { paths } })).schedule!;
    },
  };
}

async function isSettled({ db }: Deployment) {
  return !(await db.pool.exists(sql.unsafe`select from tenure.open_runs`));
}

/** Oldest first, as `03-02T09:00 succeeded` or `03-02T09:00..03-04T09:00 skipped missed`. */
export async function historyOf({ db, library }: Deployment, scheduleId: string, workspace = workspaceId) {
  const { runs } = await library.listRuns(db.pool, { workspaceId: workspace, scheduleId, pageSize: 200 });
  return runs.reverse().map((run) => {
    const times = [run.occurrenceTime, run.skippedThroughTime].flatMap((time) => minute(time)?.slice(5) ?? []);
    const words = [times.join(".."), run.status, run.outcomeCode, run.trigger === "schedule" ? "" : `(${run.trigger})`];
    return words.filter(Boolean).join(" ");
  });
}

/** How an RPC or a library call was refused. Fails if it was not. */
export async function refusal(call: Promise<unknown>) {
  const error = await call.then(
    () => Promise.reject(new Error("The call was not refused")),
    (thrown: unknown) => thrown,
  );
  if (error instanceof TenureError)
    return { code: error.code, reason: error.reason, field: error.field, message: error.message };
  if (!(error instanceof ConnectError)) throw error;
  const code = Code[error.code].replace(/(?<=.)[A-Z]/g, "_$&").toLowerCase();
  const detail = errorDetail(error);
  return { code, reason: detail?.reason, field: detail?.field, message: error.rawMessage };
}

/** The code and the reason of a refusal, as `not_found schedule_not_found`. */
export async function verdict(call: Promise<unknown>) {
  const { code, reason } = await refusal(call);
  return `${code} ${reason}`;
}

/** Every row of the scheduler's tables, less what the dispatcher changes by itself. */
export function storedRows({ db }: Pick<Deployment, "db">) {
  return db.pool.anyFirst(sql.unsafe`
    select (to_jsonb(s) - 'claim_at')::text from tenure.schedules s
    union all select to_jsonb(c)::text from tenure.schedule_changes c
    union all select id::text from tenure.open_runs
    union all select to_jsonb(r)::text from tenure.runs r
    union all select to_jsonb(a)::text from tenure.operator_actions a
    order by 1`);
}

/** How many statements on the test's database are waiting for a lock. */
export async function lockWaiters({ db }: Pick<Deployment, "db">) {
  return (await db.pool.oneFirst(sql.unsafe`
    select count(*)::int from pg_stat_activity
    where datname = current_database() and wait_event_type = 'Lock'`)) as number;
}
