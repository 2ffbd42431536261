import * as fc from "fast-check";
import { expect, test } from "vitest";
import { firstFreeInAll, Spacing } from "./spacing.ts";

test("starts are spaced by the limit's interval, and an idle time saves none up", () => {
  const spacing = new Spacing({ runs: 10, seconds: 2 }, [0], 60_000);
  const starts = Array.from({ length: 3 }, () => {
    spacing.add(spacing.firstFree(60_000));
    return spacing.starts.at(-1);
  });
  expect(starts).toEqual([60_000, 60_200, 60_400]);
});

test("a start that one workspace's limit puts off leaves the time before it to others", () => {
  const [kind, busy] = [new Spacing({ runs: 20, seconds: 1 }, [], 0), new Spacing({ runs: 1, seconds: 1 }, [-900], 0)];
  kind.add(firstFreeInAll([kind, busy], 0));
  expect([kind.starts, kind.firstFree(0), kind.room(0)]).toEqual([[100], 0, 2]);
});

test("a clock that was set back costs one interval, and not the time that it lost", () => {
  expect(new Spacing({ runs: 1, seconds: 1 }, [86_400_000], 0).firstFree(0)).toBe(1000);
});

test("no window holds more than one start too many, however late within its tolerance each is", async () => {
  const limit = fc.record({ runs: fc.integer({ min: 1, max: 200 }), seconds: fc.constantFrom(0.5, 1, 7) });
  const asks = fc.array(fc.tuple(fc.nat(20), fc.nat(99), fc.nat(150)), { minLength: 300, maxLength: 600 });
  await fc.assert(
    fc.property(limit, asks, (limit, asks) => {
      let [now, kept] = [0, [] as number[]];
      const actual = asks.map(([step, latePercent, ahead]) => {
        const spacing = new Spacing(limit, kept, (now += step));
        const time = spacing.firstFree(Math.max(now + ahead, ...kept.slice(-1).map((last) => last - 200)));
        spacing.add(time);
        [now, kept] = [Math.max(now, time - 1000), spacing.starts];
        return time + (spacing.toleranceMs * latePercent) / 100;
      });
      actual.sort((one, other) => one - other);
      const spans = actual.slice(limit.runs + 1).map((time, index) => time - actual[index]);
      expect(Math.min(...spans)).toBeGreaterThanOrEqual(limit.seconds * 1000);
    }),
    { seed: 7, numRuns: 60 },
  );
});
