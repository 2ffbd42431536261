// Each test holds one workspace or kind in trouble for as long as it lasts, and sees another's run through.

import { expect, test } from "vitest";
import { type Run, sql } from "../../../sdk/index.ts";
import { until } from "../../support/wait.ts";
import { setScene, write } from "./support/scene.ts";

const lockWaits = sql.unsafe`
  select count(*)::int from pg_stat_activity where datname = current_database() and wait_event = 'relation'`;
const writeLocked = (run: Run) => run.commit((tx) => tx.query(sql.unsafe`insert into locked values (${run.id})`));

async function lockTable(scene: Awaited<ReturnType<typeof setScene>>) {
  await scene.db.pool.query(sql.unsafe`create table locked (id uuid)`);
  const holder = await scene.begin();
  await holder.query("lock table locked");
  return holder;
}

test("commits that wait for a locked table leave connections for another kind, and another workspace", async () => {
  const handler = (run: Run) => (run.workspaceId === "acme" ? writeLocked(run) : write(run));
  const scene = await setScene({ job: { handler }, other: { handler: (run) => write(run) } });
  const holder = await lockTable(scene);
  await scene.createMany("stuck", 60);
  await scene.startPairs();
  await until(async () => (await scene.db.pool.oneFirst(lockWaits)) === 16);

  await scene.create("kind", { kind: "other" });
  await scene.create("workspace", { workspaceId: "globex" });

  await Promise.all([scene.reaches("kind", "succeeded"), scene.reaches("workspace", "succeeded", "globex")]);
  expect(await scene.db.pool.oneFirst(lockWaits)).toBe(16);
  await holder.query("commit");
  await scene.idle();
});

test("a timeout cancels the handler's statement, and the wait for a connection does not count towards it", async () => {
  const handler = (run: Run) => (run.scheduleId === "patient" ? write(run) : writeLocked(run));
  const scene = await setScene({ job: { handler, timeoutSeconds: 1, maxAttempts: 1 } });
  await lockTable(scene);
  await scene.createMany("stuck", 3);
  await Promise.all([scene.startScheduler(), scene.startWorker({ TENURE_DATABASE_POOL_SIZE: "1" })]);
  await until(async () => (await scene.openRuns()).filter(({ phase }) => phase === "leased").length === 3);

  // It stands behind three timeouts in a row.
  await scene.create("patient");

  expect(await scene.reaches("patient", "succeeded")).toMatchObject({ attempts: 1 });
  await scene.idle();
  expect(await scene.rows(sql.unsafe`select from tenure.runs where outcome_code = 'timeout'`)).toHaveLength(3);
  await until(async () => (await scene.db.pool.oneFirst(lockWaits)) === 0);
});

// Of two workers' 32 slots, 30 is more than nine in ten. A batch also holds one of their connections.
test.for([
  ["handler", 30],
  ["batchHandler", 18],
] as const)("a backlog of hanging calls of a %s leaves a slot for another workspace", async ([sort, busy]) => {
  const release = Promise.withResolvers<void>();
  let hanging = 0;
  const call = (runs: Run | Run[]) => [runs].flat()[0].workspaceId === "acme" && (hanging++, release.promise);
  const scene = await setScene({ job: { [sort]: call, ...(sort === "batchHandler" && { batchSize: 2 }) } });
  await scene.createMany("busy", 200);
  await scene.startPairs();
  await until(() => hanging === busy);

  await scene.createMany("reminder", 2, { workspaceId: "globex", missedRuns: "skip" });

  for (const id of ["reminder0", "reminder1"]) await scene.reaches(id, "succeeded", "globex");
  expect(hanging).toBe(busy);
  release.resolve();
  await scene.idle();
});

test("handlers that outlive their deleted schedules leave the slot too", async () => {
  const release = Promise.withResolvers<void>();
  const hanging: string[] = [];
  const handler = (run: Run) => run.workspaceId === "acme" && (hanging.push(run.scheduleId), release.promise);
  const scene = await setScene({ job: { handler } });
  await scene.createMany("busy", 20);
  await scene.start();
  await until(() => hanging.length === 15);
  for (const id of hanging) await scene.db.transaction((tx) => scene.library.delete(tx, scene.scope(id)));

  await scene.create("s", { workspaceId: "globex" });

  expect(await scene.reaches("s", "succeeded", "globex")).toMatchObject({ attempts: 1 });
  release.resolve();
});

test("a long run that was in a killed worker does not keep another kind's from starting again", async () => {
  const release = Promise.withResolvers<void>();
  const scene = await setScene({ long: { handler: () => release.promise }, job: { handler: (run) => write(run) } });
  await scene.createMany("long", 2, { kind: "long" });
  await scene.create("quick");
  for (const kind of ["long", "job"]) for (const offer of await scene.claim(kind)) await scene.lease(offer);
  await scene.advance(31);
  await scene.sweep();

  await scene.startPairs();

  await until(
    async () => (await scene.openRuns()).filter((run) => run.kind === "long" && run.phase === "leased").length === 2,
  );
  expect(await scene.reaches("quick", "succeeded")).toMatchObject({ attempts: 2 });
  release.resolve();
});

test("under TENURE_WORKER_CONCURRENCY, one kind's hanging handlers leave a slot for the others", async () => {
  const release = Promise.withResolvers<void>();
  let hanging = 0;
  const scene = await setScene({ stuck: { handler: () => (hanging++, release.promise) }, job: { handler: () => {} } });
  await scene.createMany("stuck", 50, { kind: "stuck" });
  await scene.startPairs({ TENURE_WORKER_CONCURRENCY: "4" });
  await until(() => hanging === 6);

  await scene.create("s");

  await scene.reaches("s", "succeeded");
  expect(hanging).toBe(6);
  release.resolve();
});
