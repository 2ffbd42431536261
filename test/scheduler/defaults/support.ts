import { ConnectionLost } from "../../../libs/shared/database/outage.ts";
import { type Config, sql } from "../../../sdk/index.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { Reconciler } from "../../../services/scheduler/defaults/reconciler.ts";
import type { RunStore } from "../../../services/scheduler/runs/store.ts";

export type Replica = ReturnType<typeof replicaOf>;

/** A scheduler's reconciler with a config of its own, whose steps are taken by hand. */
export function replicaOf(store: RunStore, config: Config) {
  const { kinds, calendars } = resolveConfig(config);
  /** How many more beginnings and commits it lives to see. */
  let life = Infinity;
  const step = () => {
    if (life-- <= 0) throw new ConnectionLost("killed");
  };
  const transaction: RunStore["db"]["transaction"] = async (work) => {
    step();
    return store.db.transaction((tx) => work(tx).finally(step));
  };
  const context = { ...store, kinds, calendars, db: { pool: store.db.pool, transaction } as RunStore["db"] };
  const reconciler = new Reconciler(context);
  return {
    context,
    beat: () => reconciler.beat(),
    leave: () => reconciler.leave(),
    /** A beat and a pass, as if the time for each check had come. False if it was killed before the end. */
    async work(steps = Infinity) {
      await store.db.pool.query(sql.unsafe`update tenure.declarations set check_at = tenure.now()`);
      await reconciler.beat();
      life = steps;
      await reconciler.pass(new AbortController().signal).catch((error) => {
        if (life >= 0) throw error;
      });
      return life >= 0;
    },
  };
}
