import { expect, test } from "vitest";
import { Rotation } from "./rotation.ts";

function rotationOf(...groups: string[]): Rotation {
  const rotation = new Rotation();
  for (const group of groups) rotation.add(group.split(""));
  return rotation;
}

const idsOf = (shares: { workspaceId: string }[]) => shares.map(({ workspaceId }) => workspaceId).join("");
const served = (rotation: Rotation, room: number, count: number) =>
  Array.from({ length: count }, () => idsOf(rotation.take({ runs: room }))).join(" ");

test.for<[string, string[], number, string]>([
  ["workspaces go round", ["abc"], 10, "a b c a"],
  ["more room takes more of them at once", ["abc"], 20, "ab ca bc ab"],
  ["none comes twice in one claim", ["ab"], 1000, "ab ab ab ab"],
  ["one that is newly due goes first, once", ["abc", "n"], 10, "n a b c"],
  ["one that is in the rotation does not pass the others", ["abc", "c"], 10, "a b c a"],
  ["those that are newly due do not keep the others out", ["a", "0123456789"], 30, "012 345 67a 890"],
])("%s", ([, groups, room, expected]) => {
  expect(served(rotationOf(...groups), room, 4)).toBe(expected);
});

test.for<[string, number, number]>([
  ["a", 1000, 1000],
  ["ab", 32, 16],
  ["abcdefgh", 32, 8],
  ["abc", 7, 7],
])("the workspaces %s share room for %d at %d each", ([ids, room, each]) => {
  expect(rotationOf(ids).take({ runs: room })[0]!.most).toBe(each);
});

test("a workspace that was removed is not served", () => {
  const rotation = rotationOf("ab", "n");
  rotation.remove("a");
  rotation.remove("n");
  expect(served(rotation, 100, 2)).toBe("b b");
  rotation.remove("b");
  expect(rotation.take({ runs: 100 })).toEqual([]);
});

test.for<[string, number, number, Record<string, number>, string]>([
  ["those with no slot get one each", 3, 4, { a: 1 }, "b1 c1"],
  ["only they get a reserved one", 0, 1, { a: 15 }, "b1"],
  ["nobody else does", 0, 1, { a: 5, b: 5, c: 5 }, ""],
  ["the rest goes to those with fewest", 4, 5, { a: 7, b: 2, c: 2 }, "b2 c2"],
])("while handlers are slow, %s", ([, runs, forIdle, used, expected]) => {
  const [rotation, room] = [rotationOf("abc"), { runs, slots: { used: new Map(Object.entries(used)), forIdle } }];
  expect(rotation.fits(room)).toBe(expected !== "");
  expect(
    rotation
      .take(room)
      .map(({ workspaceId, most }) => workspaceId + most)
      .join(" "),
  ).toBe(expected);
});
