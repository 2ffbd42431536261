import { expect, test } from "vitest";
import { type EndingType, judge, refusal, type Tally } from "./ending.ts";

const kind = { maxAttempts: 50, backoffSeconds: 5 };
const clean = { faults: 0, lostLeases: 0, interruptions: 0 };
const failed = { final: true, status: "failed" };
const again = (delaySeconds: number, tally: Partial<Tally>) => ({ final: false, delaySeconds, ...clean, ...tally });

test.for<[EndingType, Partial<Tally>, number, object]>([
  ["succeeded", { faults: 49 }, 0, { final: true, status: "succeeded" }],
  ["refused", {}, 0, { final: true, status: "refused" }],
  ["skipped", {}, 0, { final: true, status: "skipped" }],
  ["returned", { faults: 49 }, 0, again(0, { faults: 49 })],
  ["fault", {}, 0, again(5, { faults: 1 })],
  ["fault", {}, 1, again(6, { faults: 1 })],
  ["fault", { faults: 3 }, 0, again(40, { faults: 4 })],
  ["fault", { faults: 48 }, 1, again(3600, { faults: 49 })],
  ["fault", { faults: 49 }, 0, failed],
  ["lease_lost", { faults: 49 }, 0, again(0, { faults: 49, lostLeases: 1 })],
  ["lease_lost", { lostLeases: 1 }, 0, again(0, { lostLeases: 2 })],
  ["lease_lost", { lostLeases: 2 }, 0, again(5, { faults: 1, lostLeases: 3 })],
  ["lease_lost", { faults: 49, lostLeases: 2 }, 0, failed],
  ["interrupted", { faults: 49 }, 0, again(0, { faults: 49, interruptions: 1 })],
  ["interrupted", { interruptions: 24 }, 0, again(10, { interruptions: 25 })],
  ["interrupted", { interruptions: 25 }, 0, again(5, { faults: 1, interruptions: 26 })],
])("%s after %j, with chance %d", ([ending, tally, chance, verdict]) => {
  expect(judge(ending, { ...clean, deferredSeconds: 0, ...tally }, kind, chance)).toEqual(verdict);
});

test("a refusal's text is cut to what PostgreSQL can store", () => {
  expect(refusal(`${"c".repeat(127)}😀`, `\0${"m".repeat(3000)}`)).toMatchObject({
    code: `${"c".repeat(127)}\uFFFD`,
    message: `\uFFFD${"m".repeat(1999)}`,
  });
});
