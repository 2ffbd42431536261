import { execFileSync } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../support/directory.ts";
import { buildEditor } from "./build.ts";

const code = await buildEditor();

test("the editor is under 60 kB gzipped", () => {
  expect(gzipSync(code).length).toBeLessThan(60_000);
});

test("a server can import it, with no package beside it", async () => {
  const cwd = temporaryDirectory();
  await writeFile(join(cwd, "editor.mjs"), code);
  const script = 'import("./editor.mjs").then(({ english }) => console.log(english.every))';
  expect(execFileSync(process.execPath, ["-e", script], { cwd, encoding: "utf8" })).toBe("Repeat every\n");
});
