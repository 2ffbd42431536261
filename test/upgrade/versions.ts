import { globSync, readFileSync } from "node:fs";
import { mkdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { checkout, shell } from "../packaging/project.ts";
import { makeOnce } from "../support/build.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { spawnProcess } from "../support/process.ts";

export type Version = Awaited<ReturnType<typeof install>>;

/** Oldest first. */
export const releasedCommits = readFileSync(join(checkout, ".ci/released-commits"), "utf8").trim().split("\n");

const tsc = join(checkout, "node_modules/.bin/tsc");
const nodeTypes = `--typeRoots '${join(checkout, "node_modules/@types")}'`;

/** A released commit, taken from git's history, with the packages of its own lock file. Its web pages are not built. */
export async function buildReleased(commit: string): Promise<Version> {
  const root = await makeOnce(
    commit,
    `git archive ${commit} | tar -x -C "$1"
     cd "$1"
     npm ci --omit=dev --ignore-scripts --prefer-offline --no-audit --no-fund
     '${tsc}' --project tsconfig.build.json --noCheck ${nodeTypes}
     for folder in {services,modules}/*/migrations; do cp -R $folder dist/$folder; done`,
  );
  return install(root, [join(root, "dist/cli/main.js")]);
}

/** This checkout, run from its source. */
export function installToday(): Promise<Version> {
  return install(checkout, ["--conditions=tenure-source", join(checkout, "cli/main.ts")]);
}

/**
 * Makes a project with the fixture's config, in which the package `tenure` is the one at `root`. With `modulesFrom`, the
 * config has no module of the package's, but copies of those in that folder, made as the docs describe.
 */
async function install(root: string, command: string[], modulesFrom?: string) {
  const project = temporaryDirectory();
  const config = readFileSync(new URL("fixtures/tenure.config.ts", import.meta.url), "utf8");
  await writeFile(
    join(project, "tenure.config.ts"),
    modulesFrom ? config.replace(/"tenure\/(\w+)"/g, '"./modules/$1/index.ts"') : config,
  );
  await writeFile(join(project, "package.json"), JSON.stringify({ type: "module" }));
  await mkdir(join(project, "node_modules"));
  await symlink(root, join(project, "node_modules/tenure"));
  if (modulesFrom) {
    await shell(
      project,
      `cp -R '${modulesFrom}/modules' .; ln -s '${root}'/node_modules/* node_modules/
       find modules -name '*.test.ts' -delete
       find modules -name '*.ts' -exec sed -i -E 's#"(\\.\\./)+sdk/index.ts"#"tenure"#' {} +`,
    );
  }
  const paths = globSync("{services,modules}/*/migrations/*.sql", { cwd: root });

  return {
    root,
    /** The text of each migration, by its path. */
    migrations: Object.fromEntries(paths.map((path) => [path, readFileSync(join(root, path), "utf8")])),
    spawn: (line: string, env: Record<string, string>) =>
      spawnProcess(process.execPath, [...command, ...line.split(" ")], {
        env: { ...env, UPGRADE_VERSION: root === checkout ? "today" : "released" },
        cwd: project,
      }),
    withModulesCopiedFrom: (version: { root: string }): Promise<any> => install(root, command, version.root),
    /** Throws the compiler's errors in the copied modules. */
    async checkTypes() {
      const settings = { extends: join(checkout, "tsconfig.json"), include: ["modules"], exclude: [] };
      await writeFile(join(project, "tsconfig.json"), JSON.stringify(settings));
      await shell(project, `'${tsc}'`);
    },
  };
}
