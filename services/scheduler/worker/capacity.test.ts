import { expect, test } from "vitest";
import { Capacity } from "./capacity.ts";

const every = (ms: number, until: number) => Array.from({ length: until / ms }, (_, index) => index * ms);

test.for<[string, number[], number, number]>([
  ["nothing has returned", [], 0, 0],
  ["a return every 10 ms", every(10, 300), 300, 9],
  ["very quick handlers are capped", every(1 / 16, 300), 300, 1000],
  ["a return every 100 ms", every(100, 1000), 1000, 0],
  ["sixteen slow handlers that end together", Array(16).fill(0), 150, 0],
  ["quick handlers that have turned slow", every(10, 300), 410, 0],
])("%s", ([, returns, time, size]) => {
  const capacity = new Capacity("job", 16, 1, undefined, () => {});
  for (const at of returns) capacity.noteReturn(at);
  expect(capacity.lookaheadAt(time)).toBe(size);
});
