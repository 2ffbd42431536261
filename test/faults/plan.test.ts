import { expect, test } from "vitest";
import { faults } from "./faults.ts";
import { eachFaultOnce, planRound } from "./plan.ts";

const faultsOf = (seed: number, count: number, hasNats = true) =>
  planRound(seed, count, hasNats).flatMap(({ tracks, last }) =>
    [...tracks.flat(), last ?? []].flat().map(({ fault }) => fault),
  );

test("the short round has each fault once", () => {
  expect(faultsOf(1, eachFaultOnce(true)).sort()).toEqual(Object.keys(faults).sort());
});

test("a round without NATS has every fault but those of NATS, however long it is", () => {
  const others = Object.keys(faults).filter((name) => !/NATS|publish|stream|envelope|cluster/.test(name));
  expect(faultsOf(1, eachFaultOnce(false), false).sort()).toEqual(others.sort());
  expect(new Set(faultsOf(1, 200, false))).toEqual(new Set(others));
  expect(new Set(planRound(1, 200, false).map(({ nodes }) => nodes))).toEqual(new Set([0]));
});

test.for([1, 27, 53, 180])("a round has exactly the faults asked for, with %d beyond each once", (more) => {
  for (const hasNats of [true, false]) {
    const count = eachFaultOnce(hasNats) + more;
    expect(faultsOf(1, count, hasNats)).toHaveLength(count);
  }
});

test("the seed decides the round", () => {
  expect(planRound(7, 200, true)).toEqual(planRound(7, 200, true));
  expect(faultsOf(7, 200)).not.toEqual(faultsOf(8, 200));
});
