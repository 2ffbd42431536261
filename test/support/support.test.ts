import pg from "pg";
import { sql } from "slonik";
import { expect, test, vi } from "vitest";
import { schedulerMigrations } from "../../services/scheduler/tables.ts";
import { addWorkspace, createTestDatabase, setWorkspace } from "./database.ts";
import { connectNats, testNats } from "./nats.ts";
import { spawnProcess } from "./process.ts";
import { startProxy } from "./proxy.ts";
import { queryOnce } from "./query-once.ts";

test("a test database belongs to an ordinary role and has the workspace record", async () => {
  const { db } = await createTestDatabase();
  await addWorkspace(db, "acme", { timeZone: "Asia/Tokyo" });
  await setWorkspace(db, "acme", { status: "suspended" });
  expect(await db.pool.oneFirst(sql.unsafe`show is_superuser`)).toBe("off");
  expect(await db.pool.any(sql.unsafe`table platform.workspaces`)).toEqual([
    { id: "acme", standing: "active", status: "suspended", time_zone: "Asia/Tokyo" },
  ]);
});

test("databases with the same migrations share no rows, and begin their schedules' keys apart", async () => {
  const migrated = () => createTestDatabase({ migrations: [schedulerMigrations] });
  const [{ db: one }, { db: other }] = await Promise.all([migrated(), migrated()]);
  await addWorkspace(one, "acme");
  expect(await other.pool.any(sql.unsafe`table platform.workspaces`)).toEqual([]);
  const nextKey = sql.unsafe`select nextval(pg_get_serial_sequence('tenure.schedules', 'key'))::text`;
  expect(await one.pool.oneFirst(nextKey)).not.toBe(await other.pool.oneFirst(nextKey));
});

test("a leaked connection fails the drop", async () => {
  const { url, drop } = await createTestDatabase();
  const leaked = new pg.Client(url).on("error", () => {});
  await leaked.connect();
  await expect(drop()).rejects.toThrow("left 1 connection(s) open");
  await leaked.end();
});

test("the shared NATS has JetStream, and each caller gets its own prefix", async () => {
  const { url, prefix } = testNats();
  const manager = await (await connectNats(url)).jetstreamManager();
  expect((await manager.streams.add({ name: prefix })).config.name).toMatch(/^[a-z][a-z\d]+$/);
  expect(testNats().prefix).not.toBe(prefix);
});

test("a process gets its input and none of the inherited settings", async () => {
  vi.stubEnv("TENURE_INHERITED", "yes");
  const child = spawnProcess("sh", ["-c", 'cat; echo "[$TENURE_INHERITED$TENURE_GIVEN]" >&2; exit 3'], {
    env: { TENURE_GIVEN: "given" },
    input: "hello",
  });
  expect(await child.exited).toEqual({ code: 3, signal: null, stdout: "hello", stderr: "[given]\n" });
  await expect(child.waitFor("goodbye")).rejects.toThrow("ended without printing goodbye");
});

test("the proxy refuses connections until it is restored", async () => {
  const proxy = await startProxy((await createTestDatabase()).url);
  proxy.refuse();
  await expect(queryOnce(proxy.url, "select 1")).rejects.toThrow(/ECONNRESET|EPIPE|terminated/);
  proxy.restore();
  expect(await queryOnce(proxy.url, "select 1 as one")).toEqual([{ one: 1 }]);
});
