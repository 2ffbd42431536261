import { once } from "node:events";
import { sql as drizzleSql, type SQL } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import { sql } from "slonik";
import { beforeEach, describe, expect, test } from "vitest";
import { z } from "zod";
import { Overlap, ScheduleState } from "../../../sdk/client.ts";
import { defineConfig, type Queryable, type Run } from "../../../sdk/index.ts";
import { afterFile } from "../../support/cleanup.ts";
import { until } from "../../support/wait.ts";
import { daily, stamp, startApi, verdict, workspaceId } from "./support/api.ts";

let handle: (run: Run<any>) => unknown;
const handler = (run: Run<any>) => handle(run);
const api = await startApi(
  defineConfig({
    kinds: {
      report: { handler, maxAttempts: 1 },
      typed: {
        handler,
        payload: z.object({ due: z.iso.date().transform((day) => new Date(day)), copies: z.int().default(1) }),
      },
      foreign: {
        payload: {
          "~standard": {
            version: 1,
            vendor: "other",
            validate: () => ({ issues: [{ message: "is odd", path: [{ key: "n" }] }] }),
          },
        },
      },
      narrow: { handler, concurrency: 2 },
      hasty: { handler, timeoutSeconds: 0.05, maxAttempts: 1 },
      patient: { handler, maxAttempts: 3, backoffSeconds: 600 },
      quick: { minIntervalSeconds: 1 },
      hourly: { minIntervalSeconds: 3600 },
    },
  }),
);
const { db, service, create, get, history, setClock } = api;
beforeEach(api.reset);

const s = { workspaceId, scheduleId: "s" };
const onceAt = stamp("2030-03-01T00:00Z");

test("a handler is told of its run, with the nominal wall time and who asked", async () => {
  const seen: Run[] = [];
  handle = (run) => void seen.push(run);
  const recurrence = { rrule: "FREQ=YEARLY", start: "2030-03-31T02:30:00", timeZone: "Europe/Paris" };
  await create("s", { recurrence, recordId: "r1", payload: { a: 1 } });
  await setClock("2030-04-01T00:00Z");
  await api.user("ada", ["report.manage"]).triggerSchedule(s);
  await api.dispatchRows("s", 2);
  const [manual, automatic] = (await service.listScheduleRuns(s)).runs;
  const common = { ...s, recordId: "r1", timeZone: "Europe/Paris", attempt: 1, payload: { a: 1 } };
  expect(seen).toMatchObject([
    {
      ...common,
      id: automatic?.id,
      trigger: "schedule",
      requestedBy: "",
      occurrenceTime: new Date("2030-03-31T01:30Z"),
      localTime: "2030-03-31T02:30:00",
    },
    { ...common, id: manual?.id, trigger: "manual", requestedBy: "ada" },
  ]);
});

test("a payload is stored as sent and parsed for the handler; one that no longer fits is a refusal", async () => {
  const seen: unknown[] = [];
  handle = (run) => void seen.push(run.payload);
  expect((await create("s", { kind: "typed", onceAt, payload: { due: "2030-05-01" } })).payload).toEqual({
    due: "2030-05-01",
  });
  await api.dispatchRows("s", 1);
  await db.pool.query(sql.unsafe`update tenure.schedules set payload = '{}'`);
  await service.triggerSchedule(s);
  await api.dispatchRows("s", 2);
  expect(seen).toEqual([{ due: new Date("2030-05-01"), copies: 1 }]);
  expect((await history("s"))[1]).toContain("refused invalid_payload");
});

test.each([
  ["wait", "report", Overlap.WAIT, 1],
  ["allow", "report", Overlap.ALLOW, 3],
  ["allow and a concurrency of 2", "narrow", Overlap.ALLOW, 2],
])("with overlap %s, three overdue runs go so many at a time", async (_, kind, overlap, expected) => {
  const release = Promise.withResolvers<void>();
  let started = 0;
  handle = async (run) => {
    if (run.scheduleId === "marker") return;
    started++;
    await release.promise;
  };
  await create("s", { kind, overlap });
  await setClock("2030-03-04T12:00Z");
  await using _worker = await api.startWorker();
  await until(() => started >= expected);
  await create("marker", { onceAt });
  await until(async () => (await get("marker")).lastOutcome);
  expect(started).toBe(expected);
  release.resolve();
  await expect.poll(() => history("s")).toEqual([2, 3, 4].map((day) => `03-0${day}T09:00 succeeded`));
});

test("timeoutSeconds aborts the signal, and the attempt is a fault", async () => {
  let signal: AbortSignal | undefined;
  handle = (run) => once((signal = run.signal), "abort");
  await create("s", { kind: "hasty", onceAt });
  await api.dispatchRows("s", 1);
  expect([await history("s"), signal?.aborted]).toEqual([["03-01T00:00 failed timeout"], true]);
});

test("backoffSeconds doubles, and the last of maxAttempts fails the run", async () => {
  handle = () => Promise.reject(new Error("down"));
  await create("s", { kind: "patient", onceAt });
  let now = Date.parse("2030-03-01T12:00Z");
  for (const [attempts, delay] of [
    [1, 600],
    [2, 1200],
  ] as const) {
    const waiting = async () =>
      (await api.library.listRuns(db.pool, s)).runs.find((run) => run.retryTime && run.attempts === attempts);
    await api.dispatchUntil(waiting);
    const retryTime = (await waiting())!.retryTime!.getTime();
    expect((retryTime - now) / 1000).toSatisfy((seconds) => seconds >= delay && seconds < 2 * delay);
    now = retryTime;
    await setClock(new Date(now).toISOString());
  }
  await api.dispatchRows("s", 1);
  expect((await get("s")).lastOutcome).toMatchObject({ attempts: 3, outcomeCode: "error" });
});

test("any Standard Schema can check a payload", async () => {
  await expect(create("s", { kind: "foreign" })).rejects.toThrow("schedule.payload.n: is odd");
});

test("minIntervalSeconds is the kind's own", async () => {
  const every = (kind: string, rrule: string) => create("", { kind, recurrence: { ...daily, rrule } });
  expect((await every("quick", "FREQ=SECONDLY")).state).toBe(ScheduleState.ENABLED);
  expect((await every("hourly", "FREQ=HOURLY")).state).toBe(ScheduleState.ENABLED);
  expect(await verdict(every("hourly", "FREQ=DAILY;BYMINUTE=0,59"))).toBe("invalid_argument too_frequent");
});

describe("with Drizzle", () => {
  const pool = new pg.Pool({ connectionString: api.database.url });
  afterFile("clients", () => pool.end());
  const orm = drizzle(pool);

  function adapt(tx: { execute(query: SQL): Promise<{ rows: unknown[] }> }): Queryable {
    return {
      query(text: string, params: (string | null)[]) {
        const parts = text.split(/\$(\d+)/);
        return tx.execute(
          drizzleSql.join(
            parts.map((part, i) => (i % 2 ? drizzleSql.param(params[Number(part) - 1]) : drizzleSql.raw(part))),
          ),
        );
      },
    };
  }

  const note = (text: string) => drizzleSql`insert into effects (note) values (${text})`;

  test("one transaction saves a record with its schedule, and another completes the run with its follow-up", async () => {
    handle = (run) =>
      orm.transaction(async (tx) => {
        await tx.execute(note("invoice"));
        await run.schedules.create(adapt(tx), { workspaceId, id: "reminder", kind: "report", recurrence: daily });
        await run.completeIn(adapt(tx));
      });
    await orm.transaction(async (tx) => {
      await tx.execute(note("subscription"));
      await api.library.create(adapt(tx), { workspaceId, id: "s", kind: "report", onceAt: new Date("2030-03-01") });
    });
    await api.dispatchRows("s", 1);
    expect([await history("s"), await api.effects()]).toEqual([["03-01T00:00 succeeded"], ["subscription", "invoice"]]);
    expect((await get("reminder")).state).toBe(ScheduleState.ENABLED);
  });

  test("nothing is written if the run was deleted first", async () => {
    let failure: unknown;
    handle = async (run) => {
      await service.deleteSchedule(s);
      await orm
        .transaction(async (tx) => {
          await tx.execute(note("invoice"));
          await run.completeIn(adapt(tx));
        })
        .catch((error) => (failure = error));
    };
    await create("s", { onceAt });
    await api.dispatchUntil(() => failure);
    expect([failure, await api.effects()]).toMatchObject([{ cause: { code: "TN001" } }, []]);
  });
});
