// Neither a cluster nor a Docker engine is at hand, so this plays their part: it runs each container's command with the
// environment that its file gives it.

import { execFileSync } from "node:child_process";
import { chmod, cp, mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { parseEnv } from "node:util";
import { describe, expect, onTestFinished, test } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { freePort } from "../../cli/dev/servers/free-port.ts";
import { startPostgres } from "../../cli/dev/servers/postgres.ts";
import { findPostgres } from "../../cli/dev/servers/programs.ts";
import { createAuthority, installCertificate } from "../scheduler/operations/support/certificates.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { spawnProcess, type TestProcess } from "../support/process.ts";
import { queryOnce } from "../support/query-once.ts";
import { checkout } from "./project.ts";

const read = (path: string) => readFile(join(checkout, path), "utf8");
const portOf = (container: any, name: string) => container.ports.find((port) => port.name === name).containerPort;

const image = temporaryDirectory();
await mkdir(join(image, "node_modules"));
await symlink(checkout, join(image, "node_modules/tenure"));
await writeFile(join(image, "tenure.config.mts"), await read("deploy/compose/tenure.config.ts"));
await writeFile(
  join(image, "tenure"),
  `#!/bin/sh\nexec '${process.execPath}' --conditions=tenure-source '${join(checkout, "cli/main.ts")}' "$@"\n`,
);
await chmod(join(image, "tenure"), 0o755);

/** Containers have ports of their own, and these processes share the machine's loopback. */
async function startContainer([program, ...args]: string[], env: object) {
  const port = await freePort();
  const local = { TENURE_HOST: "127.0.0.1", TENURE_PORT: "0", TENURE_METRICS_PORT: String(port) };
  return {
    ...spawnProcess(program, args, { cwd: image, env: { PATH: `${image}:/usr/bin:/bin`, ...env, ...local } }),
    passes: (path: string) =>
      expect.poll(async () => (await fetch(`http://127.0.0.1:${port}${path}`)).status, { timeout: 60_000 }).toBe(200),
  };
}

async function expectCleanExit({ exited }: TestProcess): Promise<void> {
  const { code, stdout, stderr } = await exited;
  expect(code, stderr).toBe(0);
  expect(stdout).not.toContain("permission denied");
}

describe.each([
  { folder: "deploy/kubernetes", sql: "serve-role.sql", logins: { "database-url": "serve" }, selectors: 3 },
  {
    folder: "deploy/kubernetes/split",
    sql: "roles.sql",
    logins: Object.fromEntries(
      ["migrator", "scheduler", "worker", "lifecycle"].map((role) => [`${role}-database-url`, role]),
    ),
    selectors: 8,
  },
])("$folder", async ({ folder, sql, logins, selectors }) => {
  const { resources } = parse(await read(`${folder}/kustomization.yaml`));
  const files = await Promise.all(resources.map((name: string) => read(`${folder}/${name}`)));
  const objects = files.flatMap((text) => parseAllDocuments(text).map((document) => document.toJS()));
  const ofKind = (kind: string) => objects.filter((object) => object.kind === kind);

  test("each Service, budget and Deployment selects its own pods and no others", () => {
    const workloads = [...ofKind("Deployment"), ...ofKind("Job")];
    const selecting = objects.filter(({ spec }) => spec?.selector);
    expect(selecting).toHaveLength(selectors);
    for (const { metadata, spec } of selecting) {
      const wanted = Object.entries(spec.selector.matchLabels ?? spec.selector);
      const found = workloads.filter(({ spec }) =>
        wanted.every(([key, is]) => spec.template.metadata.labels[key] === is),
      );
      expect(found.map((workload) => workload.metadata.name)).toEqual([metadata.name]);
      for (const { port, targetPort } of spec.ports ?? []) {
        expect(portOf(found[0].spec.template.spec.containers[0], targetPort)).toBe(port);
      }
    }
  });

  test("with the Secret of the docs, each Deployment's process passes its probes and stops when told", async () => {
    // The authority stands for a public one, which Node trusts by itself.
    const [authority, directory] = [createAuthority(), temporaryDirectory()];
    const tls = await installCertificate(directory, authority.issue("IP:127.0.0.1"));
    const postgres = await startPostgres({ directory, settings: { fsync: "off", ...tls } });
    onTestFinished(() => postgres.stop());
    await queryOnce(postgres.url, (await read("deploy/compose/workspaces.sql")) + (await read(`deploy/${sql}`)));
    const secret = { "jwt-secret": crypto.randomUUID() };
    for (const [key, role] of Object.entries(logins)) {
      await queryOnce(postgres.url, `alter role tenure_${role} password 'secret'`);
      const login = { username: `tenure_${role}`, password: "secret", search: "sslmode=verify-full" };
      secret[key] = Object.assign(new URL(postgres.url), login).href;
    }
    const block = (await read("docs/deploying.md")).split("```").find((text) => text.endsWith(`${folder}\n`))!;
    expect([...block.matchAll(/--from-literal=([\w-]+)/g)].map(([, key]) => key).sort()).toEqual(
      Object.keys(secret).sort(),
    );
    const [{ data: settings, metadata }] = ofKind("ConfigMap");

    function start({ command, env, envFrom }: any) {
      expect(envFrom).toEqual([{ configMapRef: { name: metadata.name } }]);
      const secrets = env.map(({ name, valueFrom: { secretKeyRef: ref } }) => {
        expect(ref.optional || ref.key in secret, ref.key).toBe(true);
        return [name, secret[ref.key]];
      });
      const trust = { NODE_EXTRA_CA_CERTS: authority.cert };
      return startContainer(command, { ...trust, ...settings, ...Object.fromEntries(secrets) });
    }

    for (const { spec } of ofKind("Job")) await expectCleanExit(await start(spec.template.spec.containers[0]));
    for (const { spec } of ofKind("Deployment")) {
      const [container] = spec.template.spec.containers;
      const running = await start(container);
      for (const { httpGet } of [container.startupProbe, container.readinessProbe, container.livenessProbe]) {
        expect(String(portOf(container, httpGet.port))).toBe(settings.TENURE_METRICS_PORT);
        await running.passes(httpGet.path);
      }
      running.kill("SIGTERM");
      await expectCleanExit(running);
    }
  });
});

test.each(["compose.yaml", "compose.split.yaml"])("the services of %s start on its database", async (name) => {
  const deploy = join(temporaryDirectory(), "deploy");
  await cp(join(checkout, "deploy/compose"), join(deploy, "compose"), { recursive: true });
  execFileSync("sh", [join(deploy, "compose/make-secrets.sh")]);
  const secrets = parseEnv(await readFile(join(deploy, ".env"), "utf8"));
  const filled = (await read(`deploy/${name}`)).replace(/\$\{(\w+):\?[^}]*\}/g, (_, key) => {
    expect(secrets).toHaveProperty(key);
    return `x${secrets[key]}`;
  });
  const { postgres: database, nats: _, ...services } = parse(filled, { merge: true }).services;

  const postgres = await startPostgres({ directory: temporaryDirectory(), settings: { fsync: "off" } });
  onTestFinished(() => postgres.stop());
  const root = temporaryDirectory();
  const mounts = database.volumes.filter((volume) => volume.startsWith("./")).map((volume) => volume.split(":"));
  for (const [from, to] of mounts) await cp(join(checkout, "deploy", from), join(root, to));
  const scripts = mounts.map(([, to]) => to).filter((to) => basename(dirname(to)) === "docker-entrypoint-initdb.d");
  const psql = [postgres.url, "--set=ON_ERROR_STOP=1", ...scripts.sort().map((to) => `--file=${join(root, to)}`)];
  await expectCleanExit(spawnProcess(join(await findPostgres(), "psql"), psql, { env: database.environment }));

  const { host, pathname } = new URL(postgres.url);
  for (const { command, environment, healthcheck } of Object.values<any>(services)) {
    const running = await startContainer(["tenure", ...command], {
      ...environment,
      TENURE_DATABASE_URL: environment.TENURE_DATABASE_URL.replace("@postgres/app", `@${host}${pathname}`),
      TENURE_NATS_URL: undefined,
      ...(environment.TENURE_STAGING_URL && { TENURE_STAGING_URL: `file://${root}` }),
    });
    if (healthcheck) {
      await running.passes("/readyz");
      running.kill("SIGTERM");
    }
    await expectCleanExit(running);
  }
});

test("the image is built with the grants that a migration reads", async () => {
  expect((await read(".dockerignore")).split("\n")).toContain("!deploy/grants.sql");
});
