import { execFileSync } from "node:child_process";
import { existsSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { readEnvFile } from "../../cli/dev/env-file.ts";
import { isPortFree } from "../../cli/dev/servers/free-port.ts";
import { createOperatorClient } from "../../sdk/client.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure, spawnProcess, spawnTenure } from "../support/process.ts";
import { until } from "../support/wait.ts";

const root = fileURLToPath(new URL("../..", import.meta.url));
const urls = ["TENURE_DATABASE_URL", "TENURE_NATS_URL", "TENURE_SCHEDULER_URL", "TENURE_LIFECYCLE_URL"];

test("npm start runs the example, prints a curl line and a link that work, leaves nothing after Ctrl-C, and keeps its data", async () => {
  const dir = join(temporaryDirectory(), "the dev's data");
  const start = () => spawnProcess("npm", ["start", "--ignore-scripts", "--", "--dir", dir], { cwd: root });
  const first = start();
  const [curl] = await first.waitFor(/curl .*\n/);
  expect(JSON.parse(execFileSync("sh", ["-c", curl], { encoding: "utf8" })).schedules.length).toBeGreaterThan(0);
  const [, url, token] = await first.waitFor(/(http:\S+)\/console\/#token=(\S+)\n/);
  const { kinds } = await createOperatorClient({ url, token }).listKinds({});
  expect(kinds.find(({ kind }) => kind === "ledger-sync")).toMatchObject({ paused: { failures: 3 } });
  await first.waitFor(/run succeeded.*demo/);
  await first.waitFor(/attempt 1: syncing sales/);

  const env = { ...(await readEnvFile(dir))!, NODE_OPTIONS: "--conditions=tenure-source" };
  const sourced = execFileSync("sh", ["-c", '. "$0/env" && printenv TENURE_DEV_DIR', dir], { encoding: "utf8" });
  expect(sourced).toBe(`${dir}\n`);
  expect(statSync(join(dir, "env")).mode & 0o077).toBe(0);
  const saved = await runTenure(
    ["dev", "workspace", "acme", "--time-zone", "europe/paris", "--standing", "provisioning", "--json"],
    { env },
  );
  expect(JSON.parse(saved.stdout)).toEqual({
    id: "acme",
    standing: "provisioning",
    status: "enabled",
    timeZone: "Europe/Paris",
  });
  expect((await runTenure(["dev", "--dir", dir], { env })).stderr).toMatch(/^tenure: .* is in use by a server .*\n$/);
  expect(existsSync(join(dir, "env"))).toBe(true);

  process.kill(-first.pid, "SIGINT");
  // This waits for every process that shares its output; the servers are known by their ports.
  await first.exited;
  const ports = urls.map((name) => Number(new URL(env[name as never]).port));
  expect(await Promise.all(ports.map(isPortFree))).toEqual([true, true, true, true]);
  expect(existsSync(join(dir, "env"))).toBe(false);

  const second = start();
  await second.waitFor("Tenure is ready");
  expect((await runTenure(["dev", "workspace", "acme"], { env })).stdout).toMatch(
    /acme +provisioning +enabled +Europe\/Paris/,
  );
  expect((await runTenure(["runs"], { env })).stdout).toContain("succeeded");
  process.kill(-second.pid, "SIGINT");
  await second.exited;
});

test("with --sql the user's own schema and workspace record are used, and a shell's real settings are not", async () => {
  const cwd = temporaryDirectory();
  writeFileSync(join(cwd, "tenure.config.ts"), 'export default { workspaces: "public.orgs" };');
  writeFileSync(join(cwd, "bad.sql"), "create table half (id int); create tabel oops ();");
  writeFileSync(
    join(cwd, "schema.sql"),
    `\uFEFFcreate table orgs (id int primary key, standing text default 'active', status text default 'enabled', time_zone text);
     copy orgs (id) from stdin;\r\n7\r\n\\.\r\n`,
  );
  const env = { TENURE_DATABASE_URL: "postgres://production.invalid/app", TENURE_NATS_PREFIX: "Not Valid" };
  expect(await runTenure(["dev", "--sql", "bad.sql"], { cwd, env })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^tenure: bad.sql:1: ERROR: +syntax error/),
  });

  const dev = spawnTenure(["dev", "--sql", "schema.sql"], { cwd, env });
  await until(() => existsSync(join(cwd, ".tenure", "env")));
  expect((await runTenure(["dev", "workspace", "7", "--standing", "deleting"], { cwd, env })).stdout).toMatch(
    /7 +deleting +enabled/,
  );
  expect((await dev.stop()).code).toBe(0);
});

test.each(["SIGTERM", "SIGKILL"] as const)(
  "with no kind that streams there is no NATS, and the program of --with ends with it on %s",
  async (signal) => {
    const cwd = temporaryDirectory();
    writeFileSync(join(cwd, "tenure.config.ts"), "export default { kinds: { nightly: { handler() {} } } };");
    const program = 'echo "nats=<$TENURE_NATS_URL> at $TENURE_SCHEDULER_URL"; sleep 600; echo never';
    const dev = spawnTenure(["dev", "--with", program], { cwd, env: { TENURE_NATS_URL: "nats://127.0.0.1:1" } });
    await dev.waitFor(/nats=<> at http:/);
    expect(existsSync(join(cwd, ".tenure", "nats"))).toBe(false);
    const status = await runTenure(["status"], { cwd, env: await readEnvFile(join(cwd, ".tenure")) });
    expect(status).toMatchObject({ code: 0, stdout: expect.not.stringMatching(/NATS|Broker|Dead letters/) });

    dev.kill(signal);
    // This waits for every process that shares its output.
    expect((await dev.exited).stdout).not.toContain("never");
  },
);
