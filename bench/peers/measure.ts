import { type Burst, checkEffects, dueIn, stopAndCheckTally, timeBurst } from "../harness/burst.ts";
import { startChild } from "../harness/child.ts";
import { Rig } from "../harness/servers.ts";

/** How many schedules a second each is sure to save, its store, and the finest time that its cron can name. */
const peers = {
  bullmq: { savesPerSecond: 4000, store: "redis", unit: "second" },
  "pg-boss": { savesPerSecond: 2000, store: "postgres", unit: "minute" },
  "graphile-worker": { savesPerSecond: 20_000, store: "postgres", unit: "minute" },
  dbos: { savesPerSecond: 500, store: "postgres", unit: "second" },
} as const;

export async function measurePeer(
  name: keyof typeof peers,
  count: number,
  work: "no-op" | "row" = "no-op",
  isDistant = false,
): Promise<Burst> {
  await using rig = new Rig();
  const { savesPerSecond, store, unit } = peers[name];
  const redis = store === "redis" ? await rig.redis() : undefined;
  const postgres = redis && work === "no-op" ? undefined : await rig.database(isDistant);
  const dueAt = dueIn(4 + count / savesPerSecond, unit);
  const args = [count, dueAt, (redis ?? postgres)?.url ?? ""];
  const env: Record<string, string> = postgres && work === "row" ? { EFFECTS_URL: postgres.url } : {};
  const peer = rig.use(startChild(new URL(`${name}.ts`, import.meta.url), args, env));
  await peer.heard("ready");
  const processes = { ...(redis && { redis: redis.pid }), ...(postgres && { postgres: postgres.pid }), node: peer.pid };
  const burst = await timeBurst(count, dueAt, processes, () => peer.heard("stored"));
  await stopAndCheckTally([peer], count);
  if (postgres) await checkEffects(postgres.client, work === "row" ? count : 0);
  return burst;
}

export async function measureFloor(count: number): Promise<Burst> {
  await using rig = new Rig();
  const [postgres, nats] = [await rig.postgres(), await rig.nats()];
  const dueAt = dueIn(4 + count / 100_000);
  const program = new URL("floor.ts", import.meta.url);
  const dispatcher = rig.use(startChild(program, [count, dueAt, postgres.url, nats.url, "dispatch"]));
  await dispatcher.heard("ready");
  const worker = rig.use(startChild(program, [count, dueAt, postgres.url, nats.url, "work"]));
  await worker.heard("ready");
  const processes = { postgres: postgres.pid, nats: nats.pid, dispatcher: dispatcher.pid, worker: worker.pid };
  const burst = await timeBurst(count, dueAt, processes, () => worker.heard("stored"));
  await stopAndCheckTally([worker], count);
  return burst;
}
