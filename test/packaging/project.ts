import { execFile } from "node:child_process";
import { readdir, writeFile } from "node:fs/promises";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { buildDist, makeOnce } from "../support/build.ts";
import { temporaryDirectory } from "../support/directory.ts";

export const checkout = fileURLToPath(new URL("../..", import.meta.url));

/** A user's shell: Node 24, and nothing of this checkout's tools or of the npm script that runs the tests. */
export const userEnv: Record<string, string | undefined> = {
  ...Object.fromEntries(
    Object.entries(process.env).map(([name, value]) => [
      name,
      /^(npm_|NODE_OPTIONS|TENURE_)/.test(name) ? undefined : value,
    ]),
  ),
  PATH: [
    dirname(process.execPath),
    ...process.env.PATH!.split(delimiter).filter((folder) => !folder.includes("node_modules")),
  ].join(delimiter),
  NO_COLOR: "1",
};

export async function shell(cwd: string, script: string): Promise<string> {
  const run = promisify(execFile)("bash", ["-euo", "pipefail", "-c", script], {
    cwd,
    env: userEnv,
    maxBuffer: 2 ** 26,
  });
  run.child.stdin?.end();
  return (await run.catch((error) => Promise.reject(new Error(`${error.message}\n${error.stdout}`)))).stdout;
}

/** The package as npm packs it. Its `prepare` script would build `dist/` again, under the tests that are reading it. */
export async function pack(): Promise<string> {
  await buildDist();
  const folder = await makeOnce("packed", 'npm pack --silent --ignore-scripts --pack-destination "$1"');
  return join(folder, (await readdir(folder))[0]!);
}

/** An empty project outside the checkout, with these packages installed. */
export async function newProject(...packages: string[]): Promise<string> {
  const project = temporaryDirectory();
  await writeFile(join(project, "package.json"), JSON.stringify({ name: "app", private: true, type: "module" }));
  await shell(
    project,
    `npm install --prefer-offline --no-audit --no-fund ${packages.map((name) => `'${name}'`).join(" ")}`,
  );
  return project;
}

/** Type-checks files of a project strictly, with the types that the installed package ships. */
export async function typeCheck(project: string, files: string[]): Promise<void> {
  const compilerOptions = {
    strict: true,
    noEmit: true,
    module: "nodenext",
    target: "esnext",
    skipLibCheck: true,
    allowImportingTsExtensions: true,
    erasableSyntaxOnly: true,
    verbatimModuleSyntax: true,
    types: ["node"],
  };
  await writeFile(join(project, "tsconfig.json"), JSON.stringify({ compilerOptions, files }));
  await shell(project, `'${join(checkout, "node_modules/.bin/tsc")}' --project tsconfig.json`);
}
