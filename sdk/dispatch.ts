import { readSettings } from "../libs/shared/settings.ts";
import { Dispatcher } from "../services/scheduler/dispatch/dispatcher.ts";
import { countDue } from "../services/scheduler/dispatch/due.ts";
import { streamOutlets } from "../services/scheduler/dispatch/stream-outlet.ts";
import { Upkeep } from "../services/scheduler/dispatch/upkeep.ts";
import { streamKinds } from "../services/scheduler/kinds/kind.ts";
import type { Config } from "./config.ts";
import { resolveConfig } from "./resolve-config.ts";
import { checkDatabase, openRunRuntime, runSettings } from "./run-runtime.ts";
import { type StartOptions, startProcess } from "./service-process.ts";

export interface DispatchOptions extends StartOptions {
  /** Default 55, to fit an outside rule that calls it every minute. */
  seconds?: number;
  /** Ends the loop early. */
  signal?: AbortSignal;
}

/**
 * Does a scheduler's background work, recovery included, until no kind that streams has anything due or the time is up.
 * `offered` and `remaining` count those kinds' runs and schedules; workers claim the others themselves. Fails if PostgreSQL,
 * or a NATS that it needs, is down at its start or its end.
 */
export async function dispatchOnce(
  config: Config,
  options: DispatchOptions = {},
): Promise<{ offered: number; remaining: number }> {
  const timeUp = AbortSignal.timeout((options.seconds ?? 55) * 1000);
  const resolved = resolveConfig(config);
  const settings = readSettings(runSettings(resolved.kinds), options.env ?? process.env);
  const kinds = streamKinds(resolved.kinds);

  await using result = await startProcess("dispatch", settings, options, async (host) => {
    const { store, streams } = await openRunRuntime(host, resolved, settings);
    const queue = streams?.queue;
    await checkDatabase(store, resolved);
    const countOffers = async (): Promise<number> =>
      (await store.metrics.offers.get()).values.reduce((sum, { value }) => sum + value, 0);
    const before = await countOffers();
    await queue?.prepare(kinds);
    const signal = AbortSignal.any([timeUp, ...(options.signal ? [options.signal] : [])]);
    const dispatcher = new Dispatcher(store, streamOutlets(store, queue));
    await new Upkeep(store, queue).around(() => dispatcher.runUntilIdle(signal), signal);
    await queue?.prepare(kinds);
    return { offered: (await countOffers()) - before, remaining: await countDue(store.db, kinds) };
  });
  return { offered: result.offered, remaining: result.remaining };
}
