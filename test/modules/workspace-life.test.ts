import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import {
  createLifecycleClient,
  eraseWorkspace,
  exportWorkspace,
  inventoryWorkspace,
  provisionWorkspace,
  type Run,
  sql,
  startLifecycle,
} from "../../sdk/index.ts";
import { addWorkspace, createTestDatabase, setWorkspace } from "../support/database.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure } from "../support/process.ts";
import { until } from "../support/wait.ts";
import { hostConfig, withKind } from "./support/host.ts";
import { outcomeOf, startProduct, type Tenant } from "./support/product.ts";
import { newQuerySchedule, newStream, record, runByHand } from "./support/records.ts";

const everySecond = { rrule: "FREQ=SECONDLY" };

test("a workspace is provisioned, used, exported and erased while its schedules fire, beside an untouched one", async () => {
  const [held, released] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  let holding = false;
  let lateCommit: Promise<unknown> | undefined;
  const config = withKind(hostConfig(), "query-schedules", ({ handler }) => ({
    handler(run: Run) {
      if (!holding || run.workspaceId !== "leaving") return handler(run);
      const commit: Run["commit"] = (work) => {
        const committing = released.promise.then(() => run.commit(work));
        lateCommit = committing.catch((error: unknown) => error);
        held.resolve();
        return committing;
      };
      return handler({ ...run, commit });
    },
  }));
  const product = await startProduct(config);
  const folder = temporaryDirectory();
  const staging = { TENURE_STAGING_URL: pathToFileURL(folder).href, TENURE_STAGING_BUCKET: "exports" };
  const lifecycle = await startLifecycle(config, { env: { ...product.env, ...staging }, log: product.log });
  onTestFinished(lifecycle.stop);
  using platform = createLifecycleClient({ url: lifecycle.url, token: () => product.machineToken() });

  async function provision(workspaceId: string) {
    await addWorkspace(product.db, workspaceId, { standing: "provisioning" });
    const unprovisioned = await platform.verifyProvisioned({ workspaceId, participant: "configuration" });
    expect(unprovisioned.missing).toHaveLength(5);
    expect((await provisionWorkspace(platform, workspaceId)).provisioned).toBe(true);
    await setWorkspace(product.db, workspaceId, { standing: "active" });
    return product.enter(workspaceId);
  }

  async function use(tenant: Tenant, timing: object) {
    await product.rows(sql.unsafe`insert into shop.orders (org, customer) values (${tenant.id}, 'Ann')`);
    await tenant.configuration.setPeriodClosed({ period: "2020-01", closed: true });
    const { id: streamId } = await newStream(tenant, timing);
    await tenant.streams.addStreamLock({ streamId, name: "audit" });
    await tenant.streams.addIntakeRoute({ streamId, source: "web" });
    await record(tenant, "source", "web", "999999999999999.9999");
    return (await newQuerySchedule(tenant, { recipients: ["ann@example.com"], ...timing })).id;
  }

  async function exported(workspaceId: string) {
    const { manifest } = await exportWorkspace(platform, workspaceId, { bucket: "exports" });
    const datasets: Record<string, any[]> = {};
    for (const { name, parts } of manifest.datasets.filter(({ participant }) => participant !== "_record")) {
      const files = await Promise.all(parts.map(({ key }) => readFile(join(folder, "exports", key))));
      datasets[name] = files.flatMap((file) =>
        gunzipSync(file)
          .toString()
          .trim()
          .split("\n")
          .map((line) => JSON.parse(line)),
      );
    }
    return datasets;
  }

  const [leaving, staying] = [await provision("leaving"), await provision("staying")];
  await runByHand(staying, await use(staying, {}));
  await until(async () => (await staying.count("tenure.runs")) === 2);
  const untouched = await exported("staying");

  await leaving.configuration.setTenderMethodActive({ code: "wire", active: false });
  await provisionWorkspace(platform, "leaving");
  const { tenderMethods } = await leaving.configuration.listTenderMethods({});
  expect(tenderMethods.map(({ code, active }) => `${code} ${active}`).join()).toBe(
    "ach true,card true,cash true,check true,wire false",
  );
  await use(leaving, { recurrence: everySecond });
  const emptyTables = async () =>
    (await inventoryWorkspace(platform, "leaving")).tables.filter(({ rows }) => rows === 0).map(({ name }) => name);
  const mayBeEmpty = [
    "shop.denials",
    "tenure.open_runs",
    "tenure.limits",
    "tenure.operator_actions",
    "tenure.earlier_payloads",
    "tenure.deleted_schedules",
    "tenure.steps",
  ];
  await until(async () => (await emptyTables()).every((name) => mayBeEmpty.includes(name)));

  const datasets = await exported("leaving");
  expect(datasets["accounting.transactions"]).toMatchObject([{ amount: "999999999999999.9999" }]);
  expect(datasets["queries.deliveries"]).toContainEqual(expect.objectContaining({ recipient: "ann@example.com" }));
  expect(new Set(Object.values(datasets).flatMap((rows) => rows.map((row) => row.workspace_id ?? row.org)))).toEqual(
    new Set(["leaving"]),
  );

  // One report is held in its handler until the erasure waits for it, and only then goes on to its commit.
  holding = true;
  await held.promise;
  await setWorkspace(product.db, "leaving", { standing: "deleting" });
  const erased = await eraseWorkspace(platform, "leaving", { onProgress: () => released.resolve() });
  expect([erased.before.totalRows > 20, erased.after.totalRows]).toEqual([true, 0]);
  expect(await lateCommit).toMatchObject({ reason: "workspace_unavailable" });
  expect(await outcomeOf(newStream(leaving))).toBe("FailedPrecondition workspace_unavailable");
  expect(await exported("staying")).toEqual(untouched);

  const { streams } = await staying.streams.listStreams({});
  await staying.nextRun(streams[0]!.id);
  expect((await inventoryWorkspace(platform, "leaving")).totalRows).toBe(0);
});

test("tenure check passes on the example", async () => {
  const { url } = await createTestDatabase();
  const env = {
    NODE_OPTIONS: "--conditions=tenure-source",
    TENURE_CONFIG: fileURLToPath(new URL("../../examples/tenure.config.ts", import.meta.url)),
    TENURE_DATABASE_URL: url,
  };
  expect(await runTenure(["migrate"], { env })).toMatchObject({ code: 0 });
  const check = await runTenure(["check"], { env });
  expect(check, check.stdout + check.stderr).toMatchObject({ code: 0 });
  expect(check.stdout).not.toMatch(/create index/i);
});
