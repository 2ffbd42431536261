import { copyFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeEach, describe, expect, test } from "vitest";
import { sqlStateOf } from "../../libs/shared/database/outage.ts";
import { defineConfig, migrate, Refusal, type Run, schedules, sql } from "../../sdk/index.ts";
import { runOccurrence } from "../../sdk/testing.ts";
import { addWorkspace, createTestDatabase } from "../support/database.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { spawnProcess } from "../support/process.ts";
import { type Client, clients } from "./fixtures/clients.ts";

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

// Prisma 7's client is generated, so its part of the fixture is put together in a folder of its own.
const app = temporaryDirectory();
symlinkSync(path("../../node_modules"), join(app, "node_modules"));
copyFileSync(path("fixtures/schema.prisma"), join(app, "schema.prisma"));
const compilerOptions = { rewriteRelativeImportExtensions: false, allowImportingTsExtensions: true };
writeFileSync(join(app, "package.json"), '{ "type": "module" }');
writeFileSync(
  join(app, "tsconfig.json"),
  JSON.stringify({ extends: path("../../tsconfig.json"), compilerOptions, include: ["*.ts"] }),
);
writeFileSync(
  join(app, "prisma7.ts"),
  `import { PrismaPg } from "@prisma/adapter-pg";
   import { fromPrisma7 } from ${JSON.stringify(path("../../sdk/adapters.ts"))};
   import { client } from ${JSON.stringify(path("fixtures/clients.ts"))};
   import { PrismaClient } from "./generated/client.ts";

   export function open(connectionString: string) {
     // The adapter sets this timeout aside, or no test would pass.
     const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString }), transactionOptions: { timeout: 1 } });
     return client({
       adapter: fromPrisma7(prisma),
       insert: (tx, note) => tx.entry.create({ data: { note } }),
       close: () => prisma.$disconnect(),
     });
   }

   export const extended = (prisma: PrismaClient) => fromPrisma7(prisma.$extends({})).transaction((tx) => tx.entry.count());`,
);
const inApp = (program: string, args: string[], env = {}) =>
  spawnProcess(path(`../../node_modules/.bin/${program}`), args, { cwd: app, env }).exited;
// Generating uses no native engine, but the command downloads one unless it is told of a file that it can run.
const offline = { PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: "1" };
const generated = await inApp("prisma", ["generate"], offline);
if (generated.code !== 0) throw new Error(generated.stderr);
const prisma7 = await import(join(app, "prisma7.ts"));

const { db, url: databaseUrl, adminUrl } = await createTestDatabase();
await migrate({}, { env: { TENURE_DATABASE_URL: databaseUrl } });
await db.pool.query(sql.unsafe`
  create table entries (note text primary key, at serial);
  create function refuse() returns trigger language plpgsql as 'begin raise exception ''unbalanced''; end';
  create constraint trigger at_commit after insert on entries initially deferred
    for each row when (new.note = 'fails at commit') execute function refuse()`);
beforeEach(() => db.pool.query(sql.unsafe`delete from entries`));
const notes = () => db.pool.anyFirst(sql.unsafe`select note from entries order by at`);

const library = schedules(defineConfig({ kinds: { close: {} } }));
const awkward = `it's $1 and ? and \\? and :name, "é🧾" \\ %s`;

test("each adapter takes its client's own types, and gives them back", async () => {
  expect(await inApp("tsc", [])).toMatchObject({ code: 0, stdout: "" });
});

describe.each(Object.entries({ ...clients, "Prisma 7": prisma7.open }))("%s", async (name, open) => {
  const { adapter, insert, close }: Client<unknown> = open(databaseUrl);
  afterAll(close);
  const workspaceId = name.replace(/\W/g, "-");
  await addWorkspace(db, workspaceId);
  const run = (handler: (run: Run) => unknown, options = {}) =>
    runOccurrence(defineConfig({ kinds: { close: { handler } } }), {
      databaseUrl,
      kind: "close",
      workspaceId,
      ...options,
    });
  const saved = async () => (await library.list(db.pool, { workspaceId })).schedules.map(({ id }) => id);

  test("a record and its schedule commit together, or not at all", async () => {
    const save = (id: string, then = () => {}) =>
      adapter.transaction(async (tx) => {
        await insert(tx, id);
        await library.create(adapter.queryable(tx), { workspaceId, id, kind: "close", onceAt: new Date("2090-01-01") });
        then();
      });
    await save("kept");
    await expect(save("undone", () => JSON.parse("{"))).rejects.toThrow(SyntaxError);
    expect([await notes(), await saved()]).toEqual([["kept"], ["kept"]]);
    await adapter.transaction((tx) => library.delete(adapter.queryable(tx), { workspaceId, scheduleId: "kept" }));
  });

  test("every function of the library works in one transaction, which a refusal leaves usable", async () => {
    const scope = { workspaceId, scheduleId: "s" };
    const recurrence = { rrule: "FREQ=DAILY", start: "2020-01-01T09:00:00" };
    const payload = { text: awkward, when: "2027-01-31T17:00:00.000Z", none: null, big: 2 ** 53 - 1 };
    const fields = { kind: "close", recurrence, payload, displayName: awkward, recordId: "2027-01-31T17:00:00Z" };
    const called = new Set<string>();
    await adapter.transaction(async (tx) => {
      const call = (operation: string, request: object) => {
        called.add(operation);
        return library[operation](adapter.queryable(tx), { workspaceId, ...request });
      };
      expect(await call("create", { id: "s", ...fields })).toMatchObject({ ...fields });
      await expect(call("create", { id: "s", ...fields })).rejects.toMatchObject({ code: "already_exists" });
      await call("batchCreate", { schedules: [{ ...fields, id: "t", recordId: "gone" }] });
      expect((await call("preview", { ...scope, recurrence })).occurrences).toHaveLength(5);
      const range = { startTime: new Date("2020-01-01"), endTime: new Date("2020-01-03") };
      expect(await call("backfill", { ...scope, ...range })).toHaveLength(2);
      await call("update", { ...scope, changes: { recurrence: { rrule: "FREQ=DAILY;BYHOUR=10" } }, note: awkward });
      expect((await call("pause", scope)).state).toBe("paused");
      await call("resume", scope);
      const manual = await call("trigger", { ...scope, requestId: "once" });
      await expect(call("retryRun", { runId: manual.id })).rejects.toMatchObject({ code: "failed_precondition" });
      await expect(call("reset", scope)).rejects.toMatchObject({ reason: "no_default" });
      await call("duplicate", { ...scope, newScheduleId: "u" });
      expect(await call("markSourceDeleted", { kind: "close", recordId: "gone" })).toEqual(["t"]);
      expect((await call("list", {})).schedules).toHaveLength(3);
      expect((await call("listRuns", scope)).runs).toHaveLength(3);
      expect((await call("listChanges", scope)).changes.map(({ note }) => note)).toContain(awkward);
      for (const scheduleId of ["t", "u"]) await call("delete", { scheduleId });
      expect(await call("get", scope)).toMatchObject({ payload, displayName: awkward, recordId: fields.recordId });
    });
    expect(Object.keys(library).filter((operation) => !called.has(operation))).toEqual([]);
    expect(await library.get(db.pool, scope)).toMatchObject({ payload, displayName: awkward, state: "enabled" });
    await db.transaction((tx) => library.delete(tx, scope));
  });

  test("a statement keeps its question marks, nulls and repeated parameters", async () => {
    const text = `select json_build_array($2::text, $1::text, $2::text, $3::text, '{"a":1}'::jsonb ? 'a')::text as json`;
    const result = await adapter.transaction((tx) => adapter.queryable(tx).query(text, [null, awkward, ""]));
    const [row] = Array.isArray(result) ? result : result.rows;
    expect(JSON.parse((row as { json: string }).json)).toEqual([awkward, null, awkward, "", true]);
  });

  test("a statement that fails gives PostgreSQL's state and message, and not its parameters", async () => {
    const failing = "select $1::text || (1 / $2::text::int) as json where not '{}'::jsonb ? 'a'";
    const error = await adapter
      .transaction((tx) => adapter.queryable(tx).query(failing, ["hush", "0"]))
      .catch((e) => e);
    expect([sqlStateOf(error), error.message]).toEqual(["22012", expect.stringContaining("division by zero")]);
    expect(error.message).not.toContain("hush");
  });

  test("run.commit writes, and saves follow-up work, with the run's success", async () => {
    const done = await run((run) =>
      run.using(adapter).commit(async (tx) => {
        await insert(tx, "invoice");
        const onceAt = new Date("2090-01-01");
        await run.schedules.create(adapter.queryable(tx), { workspaceId, id: "reminder", kind: "close", onceAt });
      }),
    );
    expect([done.status, await notes(), await saved()]).toEqual(["succeeded", ["invoice"], ["reminder"]]);
  });

  test("run.completeIn closes a transaction that the handler opened", async () => {
    const done = await run((run) =>
      adapter.transaction(async (tx) => {
        await insert(tx, "invoice");
        await run.completeIn(adapter.queryable(tx));
      }),
    );
    expect([done.status, await notes()]).toEqual(["succeeded", ["invoice"]]);
  });

  test("steps and pages are written once, though the handler is interrupted after each", async () => {
    const totals: unknown[] = [];
    const handler = async (run: Run) => {
      const { step, loop, commit } = run.using(adapter);
      totals.push(await step("freeze", (tx) => insert(tx, "frozen").then(() => ({ total: 3, awkward }))));
      await loop<number>("post", (tx, page = 1) => insert(tx, `page ${page}`).then(() => (page < 3 ? page + 1 : null)));
      await commit((tx) => insert(tx, "closed"));
    };
    expect(await run(handler, { interrupt: true })).toMatchObject({ status: "succeeded" });
    expect(await notes()).toEqual(["frozen", "page 1", "page 2", "page 3", "closed"]);
    expect(totals).toEqual(Array(4).fill({ total: 3, awkward }));
  });

  describe.each(["commit", "step"] as const)("run.%s writes nothing", (method) => {
    const attempt = (work: (tx: unknown, run: Run) => PromiseLike<unknown>) =>
      run((run) => {
        const writes = run.using(adapter);
        const write = async (tx: unknown) => {
          await insert(tx, "first");
          await work(tx, run);
        };
        return method === "commit" ? writes.commit(write) : writes.step("only", write);
      });

    test("when it refuses", async () => {
      const done = await attempt(() => Promise.reject(new Refusal("no_plan", "Choose a plan")));
      expect([done.status, done.outcomeCode, await notes()]).toEqual(["refused", "no_plan", []]);
    });

    test("when it catches the error of a statement", async () => {
      const done = await attempt((tx) => insert(tx, "first").then(undefined, () => {}));
      expect([done.status, await notes()]).toEqual(["failed", []]);
    });

    test("when it sends a ROLLBACK of its own", async () => {
      const done = await attempt((tx) => adapter.queryable(tx).query("rollback", []));
      expect([done.status, done.outcomeCode, await notes()]).toEqual(["failed", "transaction_ended", []]);
    });

    test("when COMMIT itself fails", async () => {
      const done = await attempt((tx) => insert(tx, "fails at commit"));
      expect([done.status, await notes()]).toEqual(["failed", []]);
    });

    test("when the lease has gone to another attempt", async () => {
      const takeLease = ({ id }: Run) =>
        sql.unsafe`update tenure.open_runs set lease = gen_random_uuid() where id = ${id}`;
      const done = await attempt((_, run) => db.pool.query(takeLease(run)));
      expect([done.status, await notes()]).toEqual(["running", []]);
    });
  });
});

test("a Knex transaction that its work rolls back is not taken for a success", async () => {
  const { adapter, close } = clients.Knex(databaseUrl);
  await expect(adapter.transaction((tx) => tx.rollback()).finally(close)).rejects.toThrow();
});

test("a pg connection that breaks between statements fails its transaction, and not the process or the pool", async () => {
  const { adapter, insert, close } = clients.pg(adminUrl);
  const broken = adapter.transaction(async (tx) => {
    await insert(tx, "lost");
    const ended = new Promise((resolve) => tx.once("end", resolve));
    await tx.query("set local idle_in_transaction_session_timeout = 1");
    await ended;
  });
  await expect(broken).rejects.toThrow("not queryable");
  await adapter.transaction(async (tx) => insert(tx, "kept")).finally(close);
  expect(await notes()).toEqual(["kept"]);
});
