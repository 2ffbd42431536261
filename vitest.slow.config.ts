import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { common } from "./vitest.config.ts";

/** Suites that take minutes. One that began last would run on alone, with the other cores idle. */
const longest = /faults\/|upgrade\/|docs\/|packaging\/install|large-schemas|one-port|console\/console/;

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number =>
      moduleId.includes("faults/round") ? 0 : longest.test(moduleId) ? 1 : 2;
    return (await super.sort(files)).sort((one, other) => rank(one) - rank(other));
  }
}

export default defineConfig({
  test: {
    ...common,
    include: ["**/*.slow.test.ts"],
    // Fewer than for the quick tests, since most of these start several processes or a browser.
    maxWorkers: Math.min(availableParallelism() * 2, 6),
    sequence: { sequencer: LongestFirst },
    testTimeout: 900_000,
    hookTimeout: 900_000,
  },
});
