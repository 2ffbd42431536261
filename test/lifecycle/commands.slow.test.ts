import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { freePort } from "../../cli/dev/servers/free-port.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure, spawnTenure } from "../support/process.ts";
import { databaseWith, linesOf, serviceEnv, setUp, spawnService, tokenWith } from "./harness.ts";

// The service stops for good at its first sight of the file `stall`, once it has done some of the work.
const config = `
  import { existsSync, rmSync } from "node:fs";
  import { sql } from ${JSON.stringify(new URL("../../sdk/index.ts", import.meta.url).href)};
  async function stall() {
    if (!existsSync("stall")) return;
    rmSync("stall");
    console.log("stalled");
    await new Promise(() => {});
  }
  async function read(db, { workspace, cursor = "0", limit }) {
    if (cursor === "50") await stall();
    const records = await db.any(sql.unsafe\`select id from notes where ws = \${workspace.id} and id > \${cursor} order by id limit \${limit}\`);
    return { records, cursor: records.length < limit ? undefined : String(records.at(-1).id) };
  }
  const notes = { workspace: "ws", beforeDelete: (rows) => rows.some(({ id }) => id === 55) && stall() };
  export default { participants: { app: { tables: { "public.notes": notes }, datasets: { ids: { read } } } } };`;

test("the service killed in the middle of an export and of an erase: a rerun finishes correctly", async () => {
  const t = await databaseWith(`
    create table notes (id int primary key, ws text);
    insert into notes select n, case when n <= 100 then 'ours' else 'theirs' end from generate_series(1, 110) n`);
  const cwd = temporaryDirectory();
  const port = String(await freePort());
  const env = {
    ...serviceEnv(t.url, cwd),
    TENURE_PORT: port,
    TENURE_LIFECYCLE_URL: `http://127.0.0.1:${port}`,
    TENURE_TOKEN: await tokenWith(),
    TENURE_RECEIPT_KEY_FILE: join(cwd, "private.pem"),
  };
  const { privateKey, publicKey } = generateKeyPairSync("ed25519");
  writeFileSync(join(cwd, "private.pem"), privateKey.export({ type: "pkcs8", format: "pem" }));
  writeFileSync(join(cwd, "public.pem"), publicKey.export({ type: "spki", format: "pem" }));
  writeFileSync(join(cwd, "tenure.config.ts"), config);
  let service = await spawnService(env, cwd);

  async function killDuring(args: string[]) {
    writeFileSync(join(cwd, "stall"), "");
    const command = spawnTenure(args, { env });
    await service.waitFor("stalled");
    service.kill("SIGKILL");
    await command.waitFor("Retrying");
    return command;
  }

  const exporting = ["workspace", "export", "ours", "--batch-size", "10", "--json"];
  (await killDuring([...exporting, "--prefix", "p"])).kill("SIGKILL");
  expect(
    ["app/ids/part-00005.jsonl.gz", "manifest.json"].map((key) => existsSync(join(cwd, "exports/p", key))),
  ).toEqual([true, false]);
  service = await spawnService(env, cwd);
  const { manifest } = JSON.parse((await runTenure(exporting, { env })).stdout);
  expect(manifest.datasets).toHaveLength(3);
  for (const { parts } of manifest.datasets.slice(1)) {
    const lines = parts.flatMap((part: any) => linesOf(readFileSync(join(cwd, "exports", part.key)), part));
    expect(lines.map((line: string) => JSON.parse(line).id)).toEqual(
      Array.from({ length: 100 }, (_, index) => index + 1),
    );
  }

  (await killDuring(["workspace", "erase", "ours", "--yes", "--batch-size", "10"])).kill("SIGKILL");
  expect(await t.count("notes where ws = 'ours'")).toBe(50);
  service = await spawnService(env, cwd);
  const [mistyped, dry] = await Promise.all([
    runTenure(["workspace", "erase", "ours"], { env, input: "yes\n" }),
    runTenure(["workspace", "erase", "ours", "--dry-run"], { env }),
  ]);
  expect(mistyped).toMatchObject({ code: 1, stderr: expect.stringContaining("Nothing was deleted") });
  expect(dry).toMatchObject({ code: 0, stdout: expect.stringContaining("would delete 50 rows") });
  const erased = await runTenure(["workspace", "erase", "ours"], { env, cwd, input: "ours\n" });
  expect(erased).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/: 0 rows\nDeleted 50 rows.\n.*platform.workspaces/),
  });
  const receipt = /Receipt: (.*)/.exec(erased.stdout)?.[1] as string;
  const verify = () => runTenure(["receipt", "verify", receipt, "--key", "public.pem"], { cwd });
  expect(await verify()).toMatchObject({ code: 0, stdout: expect.stringContaining("50 rows in 1 table") });
  writeFileSync(join(cwd, receipt), readFileSync(join(cwd, receipt), "utf8").replace("50,", "51,"));
  expect(await verify()).toMatchObject({ code: 1, stderr: expect.stringContaining("was changed") });
  expect([await t.count("notes where ws = 'theirs'"), await t.count("notes")]).toEqual([10, 10]);
  expect(await t.count("platform.workspaces where standing = 'deleting'")).toBe(1);
  expect(await service.stop()).toMatchObject({ code: 0 });
});

test("init leaves an existing config alone, and check exits 1 for an unclaimed table", async () => {
  const { url } = await databaseWith("create table notes (ws text)");
  const options = { cwd: temporaryDirectory(), env: { TENURE_DATABASE_URL: url } };
  writeFileSync(join(options.cwd, "tenure.config.ts"), "export default {};");
  const [init, check] = await Promise.all([
    runTenure(["init", "--workspace-column", "ws"], options),
    runTenure(["check"], options),
  ]);
  expect(init).toMatchObject({
    code: 1,
    stderr: "tenure: tenure.config.ts exists, so nothing was written; move it, or pass --force\n",
  });
  expect(check).toMatchObject({ code: 1, stdout: expect.stringContaining("  public.notes\n") });
  expect(readFileSync(join(options.cwd, "tenure.config.ts"), "utf8")).toBe("export default {};");
});

test("erase and export refuse while the config at hand is not the service's, unless told to go on", async () => {
  const tables = { "public.notes": { workspace: "ws" } };
  const t = await setUp("create table notes (ws text); insert into notes values ('ours')", tables);
  const cwd = temporaryDirectory();
  const edited = { participants: { app: { tables: { "public.notes": { workspace: "ws", retain: "law" } } } } };
  writeFileSync(join(cwd, "tenure.config.ts"), `export default ${JSON.stringify(edited)};`);
  const env = { TENURE_LIFECYCLE_URL: t.serviceUrl, TENURE_TOKEN: await tokenWith(), TENURE_STAGING_BUCKET: "exports" };
  const run = (...args: string[]) => runTenure(["workspace", ...args], { env, cwd });
  for (const refused of await Promise.all([run("erase", "ours", "--yes"), run("export", "ours")])) {
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("restart the service") });
  }
  expect([await t.count("notes"), t.staged()]).toEqual([1, []]);
  expect(await run("erase", "ours", "--yes", "--use-service-config")).toMatchObject({ code: 0 });
  expect(await t.count("notes")).toBe(0);
});
