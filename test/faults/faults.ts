import type { Point } from "./fixtures/saboteur.ts";
import type { KindName } from "./fixtures/workload.ts";
import { countFlowing, timeUntilWorkFlows } from "./flow.ts";
import type { Rig } from "./rig.ts";
import type { Service } from "./service.ts";

/**
 * Resolves once the fault is known to have struck, and is over. `chance`, from 0 to 1, picks its victim or its length.
 * One that has measured the recovery itself returns the milliseconds.
 */
type Fault = (rig: Rig, chance: number) => Promise<number | void>;

const stream = "TENURE_RUNS";
const failoverLimitMs = 10_000;

export function pick<T>(items: readonly T[], chance: number): T {
  return items[Math.floor(chance * items.length)] as T;
}

function killWorker(kind: KindName, point: Point): Fault {
  return async (rig, chance) => {
    const worker = pick(rig.workers, chance);
    worker.order({ kind, point, signal: "SIGKILL" });
    await rig.stopwatch.until(`${worker.name} to die ${point}`, () => !worker.running);
    await rig.stopwatch.during(() => rig.restart(worker));
  };
}

function freezeWorker(kind: KindName): Fault {
  return async (rig, chance) => {
    const { stopwatch, pool } = rig;
    const worker = pick(rig.workers, chance);
    worker.order({ kind, point: "before commit", signal: "SIGSTOP" });
    const [, runId] = await stopwatch.until(`${worker.name} to freeze`, () => worker.printed(/trapped (\S+)/));
    const frozenAt = new Date();
    await stopwatch.until("another worker to take the frozen one's run", async () => {
      return (await pool.query("select from effects where at > $1 and run_id = $2", [frozenAt, runId])).rowCount;
    });
    await stopwatch.during(async () => worker.resume());
  };
}

/** The clock stays wrong until the wave is over, across restarts too. */
function skew(role: "schedulers" | "workers", minutes: number): Fault {
  return (rig, chance) => setClock(rig, pick<Service>(rig[role], chance), minutes);
}

async function setClock(rig: Rig, service: Service, minutes: number): Promise<void> {
  service.order({ skewMs: minutes * 60_000 });
  await rig.stopwatch.until(`${service.name}'s clock`, () => service.printed(new RegExp(`off by ${minutes} minutes`)));
}

async function untilPublished({ schedulers, stopwatch }: Rig, count: number): Promise<void> {
  const published = () => schedulers.reduce((sum, { tap }) => sum + tap.published, 0);
  const before = published();
  await stopwatch.until(`${count} publishes`, () => published() >= before + count);
}

export const faults = {
  async "dispatcher killed"(rig, chance) {
    const scheduler = pick(rig.schedulers, chance);
    await rig.stopwatch.during(() => scheduler.stop("SIGKILL").then(() => rig.restart(scheduler)));
  },

  async "dispatcher killed between commit and publish"(rig, chance) {
    const scheduler = pick(rig.schedulers, chance);
    scheduler.tap.intercept = () => void scheduler.stop("SIGKILL");
    await rig.stopwatch.until(`${scheduler.name} to publish`, () => !scheduler.running);
    await rig.stopwatch.during(() => rig.restart(scheduler));
  },

  "dispatcher's clock five minutes ahead": skew("schedulers", 5),
  "dispatcher's clock five minutes behind": skew("schedulers", -5),
  "worker's clock five minutes ahead": skew("workers", 5),
  "worker's clock five minutes behind": skew("workers", -5),
  "worker killed in a handler": killWorker("tick", "in commit"),
  "worker killed just after its commit": killWorker("tick", "after commit"),
  "worker killed in a batch": killWorker("batch", "in commit"),
  "worker killed while it holds a workspace's slot": killWorker("capped", "before commit"),
  "worker killed in a loop's page": killWorker("staged", "in commit"),
  "worker killed just after a step": killWorker("staged", "after commit"),
  "worker frozen in a loop past its lease": freezeWorker("staged"),
  "worker frozen past its lease": freezeWorker("tick"),
  "worker frozen in a batch past its lease": freezeWorker("batch"),

  "PostgreSQL restarted in immediate mode": (rig, chance) =>
    rig.inTurn(() =>
      rig.stopwatch.during(async () => {
        await rig.postgres.stop("immediate");
        // The checker needs the database even if the round has failed meanwhile.
        await rig.stopwatch.sleep(chance * 2000).finally(() => rig.startPostgres());
      }),
    ),

  "PostgreSQL's connections silent": (rig, chance) =>
    rig.inTurn(() =>
      rig.stopwatch.during(async () => {
        rig.postgresProxy.silence({ newConnections: true });
        await rig.stopwatch.sleep(chance * 5000);
        // The proxy acknowledges what it swallows, so it stands in for the TCP timeouts that end such connections.
        rig.postgresProxy.restore();
        rig.postgresProxy.cut();
      }),
    ),

  async "failover to a standby, with 6 s of stale DNS"(rig) {
    await rig.stopwatch.during(async () => {
      await rig.failOver();
      await rig.stopwatch.sleep(6000);
      rig.postgresProxy.leadTo(rig.postgres.url);
    });
    const ms = await timeUntilWorkFlows(rig);
    if (ms > failoverLimitMs) throw new Error(`Work flowed only ${Math.round(ms)} ms after a failover`);
    return ms;
  },

  "NATS's connections silent": ({ stopwatch, brokerProxies }, chance) =>
    stopwatch.during(async () => {
      for (const proxy of brokerProxies) proxy.silence({ newConnections: true });
      await stopwatch.sleep(chance * 5000);
      for (const proxy of brokerProxies) proxy.restore();
    }),

  "NATS down for 60 s": (rig) =>
    rig.stopwatch.during(async () => {
      await rig.brokers.killNode(0);
      await rig.stopwatch.sleep(30_000);
      const halfway = new Date();
      await rig.stopwatch.sleep(30_000);
      if ((await countFlowing(rig, halfway, "direct")) === 0)
        throw new Error("Direct runs stopped while NATS was down");
      await rig.brokers.startNode(0);
    }),

  "NATS's store wiped": ({ stopwatch, brokers }) =>
    stopwatch.during(async () => {
      await brokers.killNode(0);
      await brokers.wipeNode(0);
      await brokers.startNode(0);
    }),

  "stream deleted": ({ stopwatch, brokers }) =>
    stopwatch.during(() =>
      stopwatch.until("a stream to delete", () => brokers.manage(({ streams }) => streams.delete(stream))),
    ),

  "publishes refused"(rig) {
    const limitSize = (max_msg_size: number) =>
      rig.stopwatch.until("the stream's limit to change", () =>
        rig.brokers.manage(({ streams }) => streams.update(stream, { max_msg_size })),
      );
    return rig.stopwatch.during(async () => {
      await limitSize(1);
      await untilPublished(rig, 1);
      await rig.stopwatch.sleep(1000);
      await limitSize(-1);
    });
  },

  /** It goes on until the wave is over. */
  async "every envelope delivered twice"(rig) {
    for (const { tap } of rig.schedulers) tap.duplicating = true;
    await untilPublished(rig, 200);
  },

  async "leader of a three-node cluster killed"(rig) {
    const { stopwatch, brokers } = rig;
    const leader = await stopwatch.until("a leader with two current replicas", async () => {
      const { cluster } = await brokers.manage(({ streams }) => streams.info(stream));
      return cluster?.replicas?.filter(({ current }) => current).length === 2 && cluster.leader;
    });
    const node = Number(leader.replace("node", ""));
    await stopwatch.during(() => brokers.killNode(node));
    // The two nodes that are left must carry the work.
    const ms = await timeUntilWorkFlows(rig);
    await brokers.startNode(node);
    return ms;
  },
} satisfies Record<string, Fault>;

export type FaultName = keyof typeof faults;

/** Ends the faults that last for a whole wave. */
export async function endLastingFaults(rig: Rig): Promise<void> {
  for (const { tap } of rig.schedulers) tap.duplicating = false;
  await Promise.all(rig.services.map((service) => setClock(rig, service, 0)));
}
