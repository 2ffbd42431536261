import { expect, test } from "vitest";
import { sql } from "../../../sdk/index.ts";
import { pruneHistory } from "../../../services/scheduler/runs/prune.ts";
import { setWorkspace } from "../../support/database.ts";
import { at, hourly, setScene, write } from "../dispatch/support/scene.ts";

const day = 86_400;

test("an ended one-off goes with its runs, and a repeat of its create does not run again", async () => {
  const scene = await setScene({ job: { retentionDays: 7, handler: write }, kept: { handler: write } });
  const { db, library, scope } = scene;
  const prune = () => pruneHistory(scene.store, new AbortController().signal);
  const idsIn = async (table: string, column = "id") =>
    (
      await scene.rows(
        sql.unsafe`select distinct ${sql.identifier([column])} as id from ${sql.identifier(["tenure", table])} order by 1`,
      )
    ).map(({ id }) => id);
  async function work() {
    const running = await scene.start();
    await scene.idle();
    for (const each of running) await each.stop();
  }
  for (const id of ["done", "run-again", "paused", "queued"]) await scene.create(id);
  await scene.create("erasing", { workspaceId: "globex" });
  await scene.create("no-retention", { kind: "kept" });
  await scene.create("coming", { onceAt: new Date("2101-01-01T00:00:00Z") });
  await scene.create("recurring", { recurrence: { ...hourly, rrule: "FREQ=HOURLY;COUNT=2" } });
  await scene.advance(3600);
  await work();
  await db.transaction((tx) => library.pause(tx, scope("paused")));
  await scene.advance(6 * day);
  await db.transaction((tx) => library.trigger(tx, scope("run-again")));
  await work();
  const all = await idsIn("schedules");
  await prune();
  expect(await idsIn("schedules")).toEqual(all);

  await scene.advance(2 * day);
  await db.transaction((tx) => library.trigger(tx, scope("queued")));
  await setWorkspace(db, "globex", { standing: "deleting" });
  await prune();
  const left = all.filter((id) => id !== "done");
  expect([await idsIn("schedules"), await idsIn("schedule_changes", "schedule_id")]).toEqual([left, left]);
  expect(await idsIn("deleted_schedules")).toEqual(["done"]);

  const again = await scene.create("done", { onceAt: new Date(at("00:30:00")) });
  expect(again).toMatchObject({ state: "ended", warnings: [{ code: "id_was_deleted" }] });
  await work();
  expect((await scene.effects()).filter((id) => id === "done")).toHaveLength(1);
});

test("more ended one-offs than a batch holds all go", async () => {
  const scene = await setScene({ job: { retentionDays: 1, handler() {} } });
  await scene.createMany("s", 520);
  const running = await scene.start();
  await scene.idle();
  for (const each of running) await each.stop();
  await scene.advance(2 * day);
  await pruneHistory(scene.store, new AbortController().signal);
  expect(await scene.rows(sql.unsafe`select id from tenure.schedules`)).toEqual([]);
});
