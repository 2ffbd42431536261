import { expect, test } from "vitest";
import { StreamAllowance } from "./stream-outlet.ts";

/** Each row has a sample at time 0 with 1,000 delivered, and then this one. */
test.for([
  { name: "idle: the smallest allowance", delivered: 1000, room: 32 },
  { name: "just filled: look again soon", delivered: 1000, pending: 32, time: 2, waitMs: 5 },
  { name: "stalled: look seldom", delivered: 1000, pending: 32, waitMs: 200 },
  { name: "what was lately delivered", delivered: 1600, room: 600 },
  { name: "less what waits and is coming", delivered: 1600, pending: 100, claiming: 50, room: 450 },
  { name: "a little room is none, until the rate makes it enough", delivered: 1600, pending: 460, waitMs: 50 },
  { name: "overfull", delivered: 1600, pending: 9000, waitMs: 200 },
  { name: "the largest claim", delivered: 90_000, pending: 4000, room: 1000 },
  { name: "the largest allowance", delivered: 90_000, pending: 4001, waitMs: 5 },
  { name: "an old sample is forgotten", delivered: 1400, time: 501, room: 32 },
  { name: "a consumer that was made again", delivered: 5, room: 32 },
])("$name", ({ delivered, pending = 0, claiming = 0, time = 500, room = 0, waitMs = 0 }) => {
  const allowance = new StreamAllowance();
  allowance.measure({ pending: 0, delivered: 1000 }, 0, 0);
  expect(allowance.measure({ pending, delivered }, claiming, time)).toEqual({ room, waitMs });
});
