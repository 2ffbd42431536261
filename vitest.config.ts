import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

// The limits only end a hang: no test may depend on how fast the machine is.
export const common = {
  exclude: ["**/node_modules/**", "**/.git/**", "**/.tenure/**", "dist/**", "bench/**"],
  globalSetup: ["test/support/global-setup.ts"],
  setupFiles: ["test/support/file-setup.ts"],
  // A worker keeps its modules from file to file, since loading them takes longer than most files do.
  isolate: false,
  testTimeout: 120_000,
  hookTimeout: 120_000,
  teardownTimeout: 60_000,
  expect: { poll: { timeout: 45_000, interval: 50 } },
};

export default defineConfig({
  test: {
    ...common,
    include: ["**/*.test.ts"],
    exclude: [...common.exclude, "**/*.slow.test.ts"],
    // Most tests wait for a server rather than compute, so there are more workers than cores. Eight of them stay within
    // the connections of the PostgreSQL that they share.
    maxWorkers: Math.min(availableParallelism() * 2 + 1, 8),
  },
});
