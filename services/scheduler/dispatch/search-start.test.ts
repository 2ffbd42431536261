import { expect, test } from "vitest";
import { SearchStart } from "./search-start.ts";

test("a quick search leaves the next one to begin at the very start", () => {
  const start = new SearchStart();
  start.note(50_000, 0, 2);
  expect(start.at(3)).toBe(0);
});

test("after a slow search, those of the next twenty times as long begin just before what it found", () => {
  const start = new SearchStart();
  start.note(50_000, 0, 30);
  // This one began at the start, and so says nothing of what lies below.
  start.note(90_000, 100, 200);
  expect([start.at(629), start.at(630)]).toEqual([48_000, 0]);
});
