import { existsSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";

/**
 * A folder of test cases that are kept outside the project: the one that `variable` names, or `name` in the folder
 * `shared` beside the checkout. This adds a test that it has cases, which fails in CI and is skipped elsewhere.
 */
export function caseFolder(name: string, variable: string, extension: string): { folder: string; files: string[] } {
  const folder = resolve(import.meta.dirname, "../..", process.env[variable] ?? `../shared/${name}`);
  const files = existsSync(folder) ? readdirSync(folder).filter((file) => file.endsWith(extension)) : [];
  test(`the ${name} cases are present`, ({ skip }) => {
    const missing = `${folder} has no ${extension} cases; point ${variable} at them`;
    if (files.length === 0 && process.env.CI !== "true") {
      console.warn(`Skipped: ${missing}`);
      skip(missing);
    }
    expect(files, missing).not.toEqual([]);
  });
  return { folder, files };
}
