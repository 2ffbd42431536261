import { beforeEach, expect, test } from "vitest";
import { addWorkspace, createTestDatabase } from "../test/support/database.ts";
import { defineConfig, Refusal, type Run, sql, type Transaction } from "./index.ts";
import { type OccurrenceOptions, runOccurrence } from "./testing.ts";

const { db, url: databaseUrl } = await createTestDatabase();
await addWorkspace(db, "acme");
await db.pool.query(sql.unsafe`create table entries (at serial, note text)`);
beforeEach(() => db.pool.query(sql.unsafe`delete from entries`));

const write = (tx: Transaction, note: string) =>
  tx.query(sql.unsafe`insert into entries (note) values (${note})`).then(() => {});
const notes = () => db.pool.anyFirst(sql.unsafe`select note from entries order by at`);
const run = (handler: (run: Run) => unknown, interrupt: OccurrenceOptions["interrupt"]) =>
  runOccurrence(defineConfig({ kinds: { close: { handler } } }), {
    databaseUrl,
    kind: "close",
    workspaceId: "acme",
    interrupt,
  });

test.each([
  [undefined, "top freeze 1 2 3 mail commit"],
  [true, "top freeze top 1 top 2 top 3 top mail top mail top commit"],
  [(step: string) => step === "freeze", "top freeze top 1 2 3 mail commit"],
])("with interrupt %s the calls are: %s", async (interrupt, expected) => {
  const calls: unknown[] = [];
  const keys = new Set<string>();
  const done = await run(async (run) => {
    calls.push("top");
    await run.step("freeze", (tx) => calls.push("freeze") && write(tx, "frozen"));
    await run.loop<number>("post", async (tx, page = 1) => {
      calls.push(page);
      await write(tx, `page ${page}`);
      return page < 3 ? page + 1 : null;
    });
    await run.effect("mail", (key) => calls.push("mail") && void keys.add(key));
    await run.commit((tx) => calls.push("commit") && write(tx, "closed"));
  }, interrupt);
  expect(calls.join(" ")).toBe(expected);
  expect([done.status, keys.size]).toEqual(["succeeded", 1]);
  expect(await notes()).toEqual(["frozen", "page 1", "page 2", "page 3", "closed"]);
});

test("it shows up a handler that keeps a step's work in a variable", async () => {
  async function forgetful(run: Run) {
    let total = 0;
    await run.step("sum", () => void (total = 42));
    await run.commit((tx) => write(tx, `total ${total}`));
  }
  await run(forgetful, false);
  await run(forgetful, true);
  expect(await notes()).toEqual(["total 42", "total 0"]);
});

test("it shows up step names that differ from one attempt to the next", async () => {
  const done = await run((run) => run.step(`try ${run.attempt}`, (tx) => write(tx, "posted")), true);
  expect([done.status, done.outcomeCode, await notes()]).toEqual(["failed", "steps_changed", ["posted"]]);
});

test("a handler that catches the interruption gets no further", async () => {
  const done = await run(async (run) => {
    const total = await run.step("sum", () => 42).catch(() => -1);
    await run.commit((tx) => write(tx, `total ${total}`));
  }, true);
  expect([done.status, await notes()]).toEqual(["succeeded", ["total 42"]]);
});

test("any number of interruptions cost nothing, and the handler's own ending still stands", async () => {
  const done = await run(async (run) => {
    await run.loop<number>("post", (_, page = 1) => (page < 30 ? page + 1 : null));
    throw new Refusal("unbalanced", "The books do not balance");
  }, true);
  expect(done).toMatchObject({ status: "refused", outcomeCode: "unbalanced", steps: [{ name: "post", pages: 30 }] });
});
