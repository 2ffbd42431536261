import { setMaxListeners } from "node:events";
import { z } from "zod";
import { integerSetting } from "../../../libs/shared/settings.ts";
import { type Reserve, Shares } from "../../../libs/shared/shares.ts";
import { within } from "../../../libs/shared/waiting.ts";
import { Dispatcher } from "../dispatch/dispatcher.ts";
import { hasHandler, type Kinds } from "../kinds/kind.ts";
import type { DeadLetters } from "../queue/dead-letters.ts";
import type { RunQueue } from "../queue/run-queue.ts";
import { DirectOutlet } from "./direct-outlet.ts";
import { KindRunner, type WorkerContext } from "./kind-runner.ts";
import { StreamConsumer } from "./stream-consumer.ts";

export const workerSettings = z
  .object({
    TENURE_WORKER_CONCURRENCY: integerSetting(1, 1_000_000).optional(),
    TENURE_WORKER_DRAIN_SECONDS: integerSetting(0, 86_400).default(20),
  })
  .transform((env) => ({
    concurrency: env.TENURE_WORKER_CONCURRENCY ?? Infinity,
    drainSeconds: env.TENURE_WORKER_DRAIN_SECONDS,
  }));

const recordWithinMs = 5000;

/** Of the handlers' connections, the last are kept for kinds that have none, and one before those for a workspace. */
export function connectionReserve(size: number, kinds: Kinds): Reserve {
  return {
    groups: keptForOthers(size, [...kinds.values()].filter(hasHandler).length, 5),
    members: Math.floor(size / 10),
  };
}

/** One for each other kind, as far as that is one in every `oneIn`, but one in any case. */
function keptForOthers(size: number, kinds: number, oneIn: number): number {
  return Math.max(Math.min(kinds - 1, size - 1, Math.max(Math.floor(size / oneIn), 1)), 0);
}

/**
 * Runs every kind that has a handler. It needs the queue only if one of those streams. Returns the function that stops it: running handlers get `drainSeconds` to
 * finish, and then their runs go back to the queue at no cost in attempts.
 */
export function consumeKinds(
  {
    store,
    tools,
    queue,
    deadLetters,
  }: Pick<WorkerContext, "store" | "tools"> & { queue?: RunQueue; deadLetters?: DeadLetters },
  { concurrency, drainSeconds }: z.output<typeof workerSettings>,
): () => Promise<void> {
  const stopping = new AbortController();
  const stopped = new AbortController();
  setMaxListeners(0, stopping.signal);
  const kinds = [...store.kinds.values()].filter(hasHandler);
  const keptForKinds = keptForOthers(concurrency, kinds.length, 10);
  const context: WorkerContext = {
    store,
    tools,
    concurrency: concurrency - keptForKinds,
    slots: concurrency === Infinity ? undefined : new Shares(concurrency, { groups: keptForKinds, members: 0 }),
    suspectSlot: new Shares(1),
    stopping: stopping.signal,
    stopped: stopped.signal,
  };
  const consumers = new Map<string, StreamConsumer>();
  const runners: KindRunner[] = kinds.map(
    (kind) =>
      new KindRunner(context, kind, {
        onRoom() {
          consumers.get(kind.name)?.refill();
          // Under a cap on all handlers, one kind's slot may be what another waits for.
          for (const { name } of context.slots ? kinds : [kind]) dispatcher.noteRoom(name);
        },
        onRelease: (workspaceId) => dispatcher.noteDue(kind.name, workspaceId),
        hasOthersDue: (workspaceId) => dispatcher.hasOthersDue(kind.name, workspaceId),
      }),
  );
  const { direct = [], stream = [] } = Object.groupBy(runners, ({ kind }) => kind.delivery);
  const dispatcher: Dispatcher = new Dispatcher(
    store,
    direct.map((runner) => new DirectOutlet(store, runner)),
  );
  const dispatching = dispatcher.run(stopping.signal);
  for (const runner of stream) {
    const consumer = new StreamConsumer(runner, queue as RunQueue, deadLetters as DeadLetters, stopping.signal);
    consumers.set(runner.kind.name, consumer);
    consumer.refill();
  }

  return async () => {
    stopping.abort();
    const drained = dispatching.then(() => Promise.all(runners.map((runner) => runner.drain())));
    const finished = await within(drainSeconds * 1000, drained);
    if (!finished) store.log.warn("stopped waiting for handlers; their runs go back to the queue");
    for (const runner of runners) runner.interrupt();
    await within(recordWithinMs, drained);
    stopped.abort();
  };
}
