import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { availableParallelism, loadavg } from "node:os";
import { join } from "node:path";
import { parseArgs, promisify } from "node:util";
import { findPostgres } from "../../cli/dev/servers/programs.ts";
import {
  backupWorkspace,
  eraseWorkspace,
  exportWorkspace,
  importWorkspace,
  type LifecycleClient,
  moveWorkspace,
  restoreWorkspace,
} from "../../sdk/index.ts";
import { Rig } from "../harness/servers.ts";
import { median } from "../harness/statistics.ts";
import { execute, hugeRows, movedSchedules, prepareMove, seed, seedTables, workspaceRows } from "./data.ts";
import { startService } from "./service.ts";

const rounds = Number(parseArgs({ options: { rounds: { type: "string", default: "3" } } }).values.rounds);
const samples = new Map<string, number[]>();

function record(name: string, value: number): void {
  samples.set(name, [...(samples.get(name) ?? []), value]);
}

async function timed<T>(name: string, work: () => Promise<T>): Promise<T> {
  const started = performance.now();
  const result = await work();
  record(name, (performance.now() - started) / 1000);
  return result;
}

async function copyAndGzip(url: string, directory: string): Promise<void> {
  const script = '"$0" "$1" -Xc "copy (select * from events where org_id = 1) to stdout" | gzip -6 >"$2"';
  const args = [join(await findPostgres(), "psql"), url, join(directory, "copy.gz")];
  await promisify(execFile)("bash", ["-o", "pipefail", "-c", script, ...args]);
}

/** Writes the workspace's rows to a file, in the order of an export. Returns what loads them again, as quickly as PostgreSQL can. */
async function prepareCopyFrom(url: string, directory: string): Promise<() => Promise<unknown>> {
  const psql = join(await findPostgres(), "psql");
  const copy = (what: string): Promise<unknown> =>
    promisify(execFile)(psql, [url, "-Xc", `\\copy ${what} '${join(directory, "rows.tsv")}'`]);
  await copy("(select * from events where org_id = 1 order by id) to");
  return () => copy("events from");
}

/** Leaves the table as it would be had it never held workspace 1, and that workspace ready to be loaded. */
async function makeRoom(url: string): Promise<void> {
  await execute(
    url,
    "update platform.workspaces set standing = 'provisioning' where id = 1",
    "vacuum (full, analyze) events",
  );
}

/** Erases as `tenure workspace erase` does, and compares the first five batches of the largest size with the last five. */
async function erase(name: string, client: LifecycleClient, batchSize?: number): Promise<void> {
  const batches: { rows: number; ms: number }[] = [];
  const purge: LifecycleClient["purge"] = async (request) => {
    const started = performance.now();
    const step = await client.purge(request);
    batches.push({ rows: step.deletedRows, ms: performance.now() - started });
    return step;
  };
  const report = await timed(name, () => eraseWorkspace({ ...client, purge }, "1", { batchSize }));
  assert.equal(report.deletedRows, workspaceRows);
  record(`${name} calls`, batches.reduce((total, { ms }) => total + ms, 0) / 1000);
  const largest = Math.max(...batches.map(({ rows }) => rows));
  const times = batches.filter(({ rows }) => rows === largest).map(({ ms }) => ms);
  record(`${name} first`, median(times.slice(0, 5)));
  record(`${name} last`, median(times.slice(-5)));
}

const destination = { bucket: "exports" };

async function measure(freshCopy: () => Promise<string>, directory: string): Promise<void> {
  for (let round = 1; round <= rounds; round++) {
    console.error(`Round ${round} of ${rounds}, load ${loadavg()[0]?.toFixed(1)}`);
    const baseline = await freshCopy();
    await timed("copy", () => copyAndGzip(baseline, directory));
    const copyFrom = await prepareCopyFrom(baseline, directory);
    assert.equal(await timed("delete", () => execute(baseline, "delete from events where org_id = 1")), workspaceRows);
    await makeRoom(baseline);
    await timed("copy from", copyFrom);

    const url = await freshCopy();
    await using service = await startService(url, directory);
    const { manifest } = await timed("export", () => exportWorkspace(service.client, "1", destination));
    assert.equal(manifest.records, workspaceRows + 1);
    const key = randomBytes(32);
    const backup = await timed("backup", () => backupWorkspace(service.client, "1", { ...destination, key }));
    await erase("erase", service.client);
    record("memory", service.peakMegabytes());

    await makeRoom(url);
    await using importer = await startService(url, directory);
    const { records } = await timed("import", () => importWorkspace(importer.client, "1", manifest));
    assert.equal(records, workspaceRows);
    record("import memory", importer.peakMegabytes());

    await execute(url, "delete from events where org_id = 1");
    await makeRoom(url);
    await using restorer = await startService(url, directory);
    const restored = await timed("restore", () => restoreWorkspace(restorer.client, "1", { ...backup.manifest, key }));
    assert.equal(restored.records, workspaceRows);
    record("restore memory", restorer.peakMegabytes());
  }

  await using service = await startService(await freshCopy(), directory);
  assert.equal((await exportWorkspace(service.client, "3", destination)).manifest.records, hugeRows + 1);
  await assert.rejects(exportWorkspace(service.client, "4", destination), { reason: "row_too_large" });
  assert.equal((await eraseWorkspace(service.client, "3")).deletedRows, hugeRows);
  record("huge memory", service.peakMegabytes());
  await erase("small", service.client, 1000);
}

/** The start of the service, which reads the catalog, is left out: it is mostly Node's own, and would flatter the ratio. */
async function measureTables(adminUrl: string, directory: string, tables: number): Promise<void> {
  await using service = await startService(await seedTables(adminUrl, tables), directory, tables);
  const { manifest } = await timed(`export ${tables}`, () => exportWorkspace(service.client, "1", destination));
  const { deletedRows } = await timed(`erase ${tables}`, () => eraseWorkspace(service.client, "1"));
  assert.deepEqual([manifest.records, deletedRows], [5 * tables + 1, 5 * tables]);
}

async function measureMove(adminUrl: string, sourceUrl: string, directory: string): Promise<void> {
  await using target = await startService(await prepareMove(adminUrl, sourceUrl), directory);
  await using source = await startService(sourceUrl, directory);
  const move = async (name: string, id: string): Promise<number | undefined> =>
    (await timed(name, () => moveWorkspace(source.client, target.client, id, destination))).copied?.records;
  assert.deepEqual([await move("move", "1"), await move("move schedules", "5")], [workspaceRows, movedSchedules]);
}

function report(): void {
  const of = (name: string): number => median(samples.get(name) ?? []);
  const line = (what: string, figure: string, target = "", met = true): void => {
    if (!met) process.exitCode = 1;
    console.log(`${what.padEnd(34)}${figure.padEnd(40)}${target && `${target}: ${met ? "met" : "MISSED"}`}`.trimEnd());
  };
  const ratio = (what: string, a: string, b: string, unit: string, most?: number): void => {
    const figure = `${of(a).toFixed(2)} ${unit} / ${of(b).toFixed(2)} ${unit} = ${(of(a) / of(b)).toFixed(2)}`;
    line(what, figure, most === undefined ? "" : `at most ${most}`, most === undefined || of(a) <= most * of(b));
  };
  const memory = (what: string, name: string): void => {
    const peak = Math.max(...(samples.get(name) ?? []));
    line(what, `${peak.toFixed(0)} MB`, "under 256 MB", peak < 256);
  };

  console.log(`Lifecycle: 1,000,000 rows among 2,000,000, through gRPC; medians of ${rounds}`);
  console.log(`${availableParallelism()} cores, load ${loadavg()[0]?.toFixed(1)}, Node ${process.version}`);
  ratio("erase / one DELETE", "erase", "delete", "s", 2);
  ratio("  its Purge calls alone", "erase calls", "delete", "s");
  ratio("export / COPY | gzip -6", "export", "copy", "s", 1);
  ratio("backup / COPY | gzip -6", "backup", "copy", "s");
  ratio("restore / COPY FROM", "restore", "copy from", "s", 2);
  ratio("import / COPY FROM", "import", "copy from", "s", 2.5);
  // Equal batches differ by a few percent either way.
  ratio("last batches / first", "erase last", "erase first", "ms", 1.1);
  memory("service's peak memory", "memory");
  memory("the same in a restore", "restore memory");
  memory("the same in an import", "import memory");
  memory(`the same, ${hugeRows} rows of 1 MB`, "huge memory");
  line("move", `${of("move").toFixed(2)} s`);
  line("move of 100,000 schedules", `${of("move schedules").toFixed(2)} s`);
  ratio("erase by 1,000 / one DELETE", "small", "delete", "s");
  ratio("  its last batches / first", "small last", "small first", "ms");
  ratio("export of 1,500 tables / 150", "export 1500", "export 150", "s", 15);
  ratio("erase of 1,500 tables / 150", "erase 1500", "erase 150", "s", 15);
}

await using rig = new Rig();
// Neither side should pay for a checkpoint or a vacuum that happens to start.
const settings = { shared_buffers: "1GB", max_wal_size: "8GB", checkpoint_timeout: "1h", autovacuum: "off" };
const postgres = await rig.postgres(settings);
const directory = await rig.directory();
const freshCopy = await seed(postgres.url);
await measure(freshCopy, directory);
await measureMove(postgres.url, await freshCopy(), directory);
for (const tables of [150, 1500]) await measureTables(postgres.url, directory, tables);
report();
