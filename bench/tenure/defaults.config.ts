// The usual config, with a default schedule whose rule is BENCH_DEFAULT.

import { defineConfig, sql } from "tenure";
import usual from "./tenure.config.ts";

export default defineConfig({
  sharedTables: ["public.effects"],
  kinds: {
    ...usual.kinds,
    digest: {
      everyWorkspace: {
        recurrence: { cron: process.env.BENCH_DEFAULT },
        where: (workspace) => sql.fragment`${workspace}.status <> 'free'`,
      },
      handler() {},
    },
  },
});
