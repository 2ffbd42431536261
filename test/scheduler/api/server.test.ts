import { createClient, type Transport } from "@connectrpc/connect";
import { createGrpcTransport, createGrpcWebTransport } from "@connectrpc/connect-node";
import { create, type DescMethod, fromBinary, toBinary } from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";
import { sql } from "slonik";
import { beforeEach, describe, expect, test } from "vitest";
import { z } from "zod";
import { packageVersion } from "../../../libs/shared/build.ts";
import { ServerReflection } from "../../../libs/shared/gen/grpc/reflection/v1/reflection_pb.ts";
import { ServerReflection as AlphaReflection } from "../../../libs/shared/gen/grpc/reflection/v1alpha/reflection_pb.ts";
import { Health, HealthCheckResponse_ServingStatus as Serving } from "../../../libs/shared/gen/health/v1/health_pb.ts";
import { bearer, HealthStatus, SchedulerService, ScheduleState } from "../../../sdk/client.ts";
import { defineConfig } from "../../../sdk/index.ts";
import { afterFile } from "../../support/cleanup.ts";
import { startProxy } from "../../support/proxy.ts";
import { until } from "../../support/wait.ts";
import { daily, lockWaiters, refusal, serveRpcs, startApi, storedRows, verdict, workspaceId } from "./support/api.ts";
import { connectPg } from "./support/pg-client.ts";

let check: () => unknown;
const checked = z.object({}).refine(async () => (await check(), true));
const config = defineConfig({
  kinds: {
    report: {},
    checked: { payload: checked },
    guarded: {
      canResume: async (_, tx: any) => tx.query(sql.unsafe`select from tenure.schedules, effects for update nowait`),
    },
  },
});
const api = await startApi(config);
const { service, logs } = api;
const token = await api.machineToken();
beforeEach(async () => {
  await api.reset();
  logs.length = 0;
});

const s = { workspaceId, scheduleId: "s" };
const overGrpc = (baseUrl: string): Transport => createGrpcTransport({ baseUrl, interceptors: [bearer(token)] });

/** Holds a lock until it is disposed of. */
async function holding(statement: string) {
  const client = await connectPg(api.database.url);
  await client.query(`begin; ${statement}`);
  return client;
}

describe("from grpc-js", () => {
  const channel = new grpc.Client(new URL(api.url).host, grpc.credentials.createInsecure(), {
    "grpc.enable_http_proxy": 0,
  });
  afterFile("clients", async () => channel.close());

  /** On the wire, any call that sends one message and gets one back is the same. */
  function call(method: DescMethod, request: object, authorization?: string): Promise<any> {
    const metadata = new grpc.Metadata();
    if (authorization) metadata.set("authorization", `Bearer ${authorization}`);
    return new Promise((resolve, reject) =>
      channel.makeUnaryRequest(
        `/${method.parent.typeName}/${method.name}`,
        (message) => Buffer.from(toBinary(method.input, create(method.input, message))),
        (bytes) => fromBinary(method.output, bytes),
        request,
        metadata,
        (error, response) => (error ? reject(error) : resolve(response)),
      ),
    );
  }

  test("the RPCs answer, and an error carries its reason", async () => {
    const { getSchedule, createSchedule } = SchedulerService.method;
    const error = await call(getSchedule, s, token).catch((thrown) => thrown);
    expect(error.code).toBe(grpc.status.NOT_FOUND);
    expect(String(error.metadata.get("grpc-status-details-bin")[0])).toContain("schedule_not_found");
    const { schedule } = await call(
      createSchedule,
      { workspaceId, schedule: { kind: "report", recurrence: daily } },
      token,
    );
    expect(schedule.state).toBe(ScheduleState.ENABLED);
  });

  test("health needs no token", async () => {
    for (const name of ["", SchedulerService.typeName]) {
      expect((await call(Health.method.check, { service: name })).status).toBe(Serving.SERVING);
    }
    await expect(call(Health.method.check, { service: "nope" })).rejects.toMatchObject({ code: grpc.status.NOT_FOUND });
  });

  test.each([ServerReflection, AlphaReflection])(
    "$typeName describes the services, given a token",
    async ({ method }) => {
      const ask = async (question: string, value: string, authorization = token) =>
        (await call(method.serverReflectionInfo, { messageRequest: { case: question, value } }, authorization))
          .messageResponse.value;
      const listed = await ask("listServices", "");
      expect(listed.service.map(({ name }: any) => name)).toEqual([SchedulerService.typeName, "grpc.health.v1.Health"]);
      const { fileDescriptorProto } = await ask("fileContainingSymbol", `${SchedulerService.typeName}.GetSchedule`);
      const files = fileDescriptorProto.map((bytes: Uint8Array) => fromBinary(FileDescriptorProtoSchema, bytes));
      expect(files[0].service[0].name).toBe("SchedulerService");
      expect(files.map(({ name }: any) => name)).toEqual(
        expect.arrayContaining(files.flatMap(({ dependency }: any) => dependency)),
      );
      expect((await ask("fileContainingSymbol", "no.Such")).errorCode).toBe(grpc.status.NOT_FOUND);
      await expect(ask("listServices", "", "")).rejects.toMatchObject({ code: grpc.status.UNAUTHENTICATED });
    },
  );
});

test("a browser may call over gRPC-Web, from the listed origins only", async () => {
  const origin = "https://app.example.com";
  const { url } = await serveRpcs(api, config, { settings: { host: "127.0.0.1", port: 0, allowedOrigins: [origin] } });
  const web = createClient(
    SchedulerService,
    createGrpcWebTransport({ baseUrl: url, httpVersion: "1.1", interceptors: [bearer(token)] }),
  );
  await api.create("s");
  expect((await web.getSchedule(s)).schedule?.id).toBe("s");

  const preflight = async (from: string) =>
    (await fetch(`${url}/${SchedulerService.typeName}/GetSchedule`, { method: "OPTIONS", headers: { origin: from } }))
      .headers;
  expect((await preflight(origin)).get("access-control-allow-origin")).toBe(origin);
  expect((await preflight(origin)).get("access-control-allow-headers")).toContain("Authorization");
  expect((await preflight("https://other.example.com")).has("access-control-allow-origin")).toBe(false);
});

test("health gives the build, and tells which dependency is down; a call is then unavailable", async () => {
  const [database, broker] = await Promise.all([startProxy(api.database.url), startProxy(api.nats.url)]);
  await using scheduler = await api.startScheduler({ TENURE_DATABASE_URL: database.url, TENURE_NATS_URL: broker.url });
  const status = async () => (await scheduler.service.getSchedulingHealth({})).status;
  const healthz = async () => {
    const response = await fetch(`${scheduler.url}/healthz`);
    return [response.status, await response.json()];
  };
  const build = { version: packageVersion(), commit: expect.any(String), zoneData: process.versions.tz };
  await expect
    .poll(healthz)
    .toEqual([200, { ...build, status: "HEALTH_STATUS_SERVING", dependencies: { database: "up", broker: "up" } }]);
  expect((await fetch(`${scheduler.url}/elsewhere`)).status).toBe(404);

  broker.refuse();
  await expect.poll(status).toBe(HealthStatus.DEGRADED);
  await scheduler.service.createSchedule({ workspaceId, schedule: { id: "s", kind: "report", recurrence: daily } });

  database.refuse();
  await expect.poll(status).toBe(HealthStatus.NOT_SERVING);
  expect(await healthz()).toMatchObject([503, { dependencies: { database: "down" } }]);
  expect(await verdict(scheduler.service.getSchedule(s))).toBe("unavailable database_unavailable");
  expect(await verdict(scheduler.service.getSchedule({ ...s, workspaceId: "globex" }))).toBe(
    "unavailable workspace_unreadable",
  );
  database.restore();
  broker.restore();
  await expect.poll(async () => (await scheduler.service.getSchedule(s)).schedule?.id).toBe("s");
});

describe("a deadline", () => {
  const calls = {
    pauseSchedule: s,
    getSchedule: s,
    listScheduleRuns: s,
    listSchedules: { workspaceId },
  };

  test("ends statements that wait for a lock, and nothing is changed later", async () => {
    await api.create("s");
    const before = await storedRows(api);
    {
      await using _lock = await holding("lock table tenure.schedules");
      const verdicts = Object.entries(calls).map(([rpc, request]) =>
        refusal((service as any)[rpc](request, { timeoutMs: 1000 })),
      );
      expect((await Promise.all(verdicts)).map(({ code }) => code)).toEqual(Array(4).fill("deadline_exceeded"));
      await expect.poll(() => lockWaiters(api)).toBe(0);
    }
    expect(await storedRows(api)).toEqual(before);
    expect(logs.filter(({ msg }) => msg === "the call failed")).toEqual([]);
  });

  test.each([1, 3])("or a caller who has gone stops a batch of %i, which does not commit", async (length) => {
    const [leave, proceed] = [new AbortController(), Promise.withResolvers<void>()];
    let checks = 0;
    check = () => (checks++, leave.abort(), proceed.promise);
    const client = createClient(SchedulerService, overGrpc(api.url));
    const schedules = Array.from({ length }, () => ({ kind: "checked", recurrence: daily }));
    expect(
      (await refusal(client.batchCreateSchedules({ workspaceId, schedules }, { signal: leave.signal }))).code,
    ).toBe("canceled");
    // The same connection, so the server has seen the cancellation when this is answered.
    await client.getSchedulingHealth({});
    proceed.resolve();
    await using _afterIt = await holding("select from platform.workspaces for update");
    expect([checks, await storedRows(api)]).toEqual([1, []]);
  });
});

test("an unexpected error is logged in full, and answered with no internals", async () => {
  check = () => Promise.reject(new Error("connect to 10.0.0.7 refused"));
  const { code, message } = await refusal(api.create("s", { kind: "checked" }));
  expect([code, message]).toEqual(["internal", "Internal error; the server's log has the details"]);
  expect(logs).toMatchObject([
    { rpc: "SchedulerService.CreateSchedule", err: { message: "connect to 10.0.0.7 refused" } },
  ]);
});

test("a lock that is not granted is `aborted`, not `internal`", async () => {
  await api.create("s", { kind: "guarded", state: ScheduleState.PAUSED });
  await api.db.pool.query(sql.unsafe`insert into effects (note) values ('held')`);
  await using _lock = await holding("select from effects for update");
  expect(await verdict(service.resumeSchedule(s))).toBe("aborted conflict");
});

test("every change is logged with who, what and where, and never a token, payload or name", async () => {
  const secret = "hunter2";
  const adaToken = await api.userToken("ada", ["report.read", "report.create"]);
  const ada = createClient(
    SchedulerService,
    createGrpcTransport({ baseUrl: api.url, interceptors: [bearer(adaToken)] }),
  );
  const schedule = { kind: "report", recurrence: daily, displayName: secret, payload: { id: secret } };
  const scheduleId = (await ada.createSchedule({ schedule })).schedule!.id;
  await ada.batchCreateSchedules({ schedules: [schedule, schedule] });
  await ada.updateSchedule({
    schedule: { ...schedule, id: scheduleId, version: 1 },
    updateMask: { paths: ["payload"] },
  });
  await ada.getSchedule({ scheduleId });
  await refusal(ada.pauseSchedule({ scheduleId: "missing" }));
  await ada.pauseSchedule({ scheduleId });
  await ada.resumeSchedule({ scheduleId });
  await ada.duplicateSchedule({ scheduleId, newScheduleId: "copy", displayName: secret });
  const runId = (await ada.triggerSchedule({ scheduleId })).run!.id;
  const range = { scheduleId, startTime: { seconds: 1_894_000_000n }, endTime: { seconds: 1_894_086_400n } };
  await ada.backfillSchedule({ ...range, countOnly: true });
  await ada.backfillSchedule(range);
  await ada.deleteSchedule({ scheduleId });

  const line = (rpc: string, ids: object = { scheduleId }) => ({
    msg: "changed",
    caller: "ada",
    workspace: "acme",
    rpc: `SchedulerService.${rpc}`,
    ...ids,
  });
  expect(logs).toMatchObject([
    line("CreateSchedule"),
    line("BatchCreateSchedules", { schedulesCount: 2 }),
    line("UpdateSchedule"),
    line("PauseSchedule"),
    line("ResumeSchedule"),
    line("DuplicateSchedule", { scheduleId, newScheduleId: "copy" }),
    line("TriggerSchedule", { scheduleId, runId }),
    line("BackfillSchedule", { scheduleId, runsCount: 1 }),
    line("DeleteSchedule"),
  ]);
  expect(JSON.stringify(logs)).not.toMatch(new RegExp(`${secret}|${adaToken.split(".")[2]}`));
});

test("closing lets calls in flight finish on both HTTP versions, takes no more, and tells health watchers", async () => {
  await api.create("s");
  const server = await serveRpcs(api, config);
  const watch = createClient(Health, overGrpc(server.url)).watch({})[Symbol.asyncIterator]();
  expect((await watch.next()).value.status).toBe(Serving.SERVING);
  await using lock = await holding("select from tenure.schedules for update");
  const inFlight = [server.service.triggerSchedule(s), server.grpc().triggerSchedule(s)];
  await until(async () => (await lockWaiters(api)) === 2);

  const closed = server.close();
  expect((await watch.next()).value?.status).toBe(Serving.NOT_SERVING);
  expect((await watch.next()).done).toBe(true);
  expect((await refusal(server.grpc().getSchedule(s))).code).toBe("unavailable");
  await lock.query("commit");
  await Promise.all([...inFlight, closed]);
  expect(await api.history("s")).toHaveLength(2);
});
