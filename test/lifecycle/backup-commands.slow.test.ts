import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure } from "../support/process.ts";
import { key, safetyNet } from "./backups.ts";
import { direct, tokenWith } from "./harness.ts";

test("the commands take key files as people save them, and the flags that their messages advise", async () => {
  const t = await safetyNet(
    `create table users (id int primary key, ws text, password text, pin text, age int);
     insert into users values (1, 'ours', 'hunter2', '1234', -1); alter table users add check (age > 0) not valid`,
    { "public.users": { ...direct, omit: ["password", "pin"] } },
  );
  const cwd = temporaryDirectory();
  const token = await tokenWith("tenure.platform", "tenure.move");
  const env = { TENURE_LIFECYCLE_URL: t.serviceUrl, TENURE_TOKEN: token, TENURE_STAGING_BUCKET: "exports" };
  const run = (line: string) => runTenure(["workspace", ...line.split(" ")], { env, cwd });
  writeFileSync(join(cwd, "unix.key"), `${key.toString("hex")}\n`);
  writeFileSync(join(cwd, "windows.key"), Buffer.from(`\ufeff${key.toString("base64")}\r\n`, "utf16le"));
  writeFileSync(join(cwd, "short.key"), "correct horse battery staple");

  const [short, backup, exported] = await Promise.all([
    run("backup ours --key-file short.key"),
    run("backup ours --prefix b --key-file unix.key"),
    run("export ours --prefix p"),
  ]);
  expect([short.code, short.stderr]).toEqual([1, expect.stringContaining("openssl rand -hex 32")]);
  expect(backup.stdout).toMatch(/A restore would be refused.*\n.*--lift-checks[^]*Backed up 2 records/);
  expect(exported.stdout).toMatch(/An import of it would be refused.*\n.*--accept-loss public.users.password/);

  await t.erase();
  const restored = await run("restore ours --prefix exports/b/manifest.json --key-file windows.key --lift-checks");
  expect([restored.stdout, await t.everything()]).toEqual([expect.stringContaining("Restored 1 record"), t.before]);

  await t.erase();
  await run("import ours --prefix p --lift-checks --accept-loss public.users.pin --set public.users.password=a=b");
  expect(await t.everything()).toEqual(["users(1,ours,a=b,,-1)"]);
});
