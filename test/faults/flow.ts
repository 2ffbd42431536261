import { type KindName, plainKinds } from "./fixtures/workload.ts";
import type { Rig } from "./rig.ts";

/** A schedule's runs go one at a time, so its second effect is of a run that was offered after its first. */
export async function countFlowing(rig: Rig, since: Date, kind: KindName | "" = ""): Promise<number> {
  const twice = "select from effects where at > $1 and schedule_id ^@ $2 group by schedule_id having count(*) > 1";
  return (await rig.pool.query(twice, [since, kind])).rows.length;
}

/**
 * Milliseconds until a run of each delivery that is offered from now on has succeeded. Runs that were already on their way
 * prove nothing.
 */
export async function timeUntilWorkFlows(rig: Rig): Promise<number> {
  const since = new Date();
  const times = plainKinds.map((kind) =>
    rig.stopwatch.time(`${kind} runs to flow`, () => countFlowing(rig, since, kind)),
  );
  return Math.max(...(await Promise.all(times)));
}

/** Milliseconds until that is so of every schedule and every process has done work, so that none hides behind its twin. */
export async function timeUntilAllFlows(rig: Rig, schedules: number): Promise<number> {
  const since = new Date();
  const { stopwatch, schedulers, workers, brokers } = rig;
  const times = await Promise.all([
    stopwatch.time("every schedule to run again", async () => (await countFlowing(rig, since)) === schedules),
    ...plainKinds.map((kind) =>
      stopwatch.time(`every worker to commit a ${kind} run`, async () => {
        const committers = "select distinct worker from effects where at > $1 and schedule_id ^@ $2";
        return (await rig.pool.query(committers, [since, kind])).rowCount === workers.length;
      }),
    ),
    ...(brokers.urls.length > 0 ? schedulers : []).map(({ name, tap }) => {
      const before = tap.published;
      return stopwatch.time(`${name} to publish`, () => tap.published > before);
    }),
  ]);
  return Math.max(...times);
}

/** Waits until nothing that was due by `time` is left to do. It may take long, but it may not stall. */
export async function catchUp(rig: Rig, time: Date, patienceMs = Infinity): Promise<void> {
  const deadline = performance.now() + patienceMs;
  const countLeft = async (): Promise<number> => {
    const { rows } = await rig.pool.query(
      `select (select count(*) from tenure.open_runs where occurrence_at <= $1)::int
            + (select coalesce(sum(1 + floor(date_part('epoch', $1 - next_at))), 0) from tenure.schedules where next_at <= $1)::int as left`,
      [time],
    );
    return rows[0].left;
  };
  for (let left = Infinity; left > 0 && performance.now() < deadline; await rig.stopwatch.sleep(250)) {
    const before = left;
    await rig.stopwatch.time("the backlog to shrink", async () => (left = await countLeft()) < before);
  }
}
