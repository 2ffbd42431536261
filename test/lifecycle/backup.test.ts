import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { backupWorkspace, exportWorkspace, restoreWorkspace, sql } from "../../sdk/index.ts";
import { currentNames } from "../../services/lifecycle/import/renames.ts";
import { key, messagesOf, safetyNet } from "./backups.ts";
import { direct, refusal, serve } from "./harness.ts";

const hash = `$2b$12$${"a".repeat(53)}`;
const schema = `
  create table users (id serial primary key, ws text not null, password_hash text, mfa jsonb not null default '{}');
  create table signing_keys (id int primary key, user_id int not null references users, pem text not null);
  create table drafts (ws text, body text);
  create sequence numbers; create function next_number() returns text language sql as $$ select md5(nextval('numbers')::text) $$;
  create table invoices (number text primary key default next_number(), ws text);
  insert into users (ws, password_hash, mfa) values ('ours', '${hash}', '{"totpSecret": "abc"}'), ('theirs', 'x', '{}');
  insert into signing_keys values (1, 1, 'ours'), (2, 2, 'theirs');
  insert into drafts values ('ours', 'hidden'), ('ours', null); insert into invoices (ws) values ('ours'), ('ours')`;
const tables = {
  "public.users": { ...direct, omit: ["password_hash"], redact: { mfa: ["totpSecret"] } },
  "public.signing_keys": { through: "user_id", export: false },
  "public.drafts": { ...direct, exportOnly: () => sql.fragment`body is null`, import: false },
  "public.invoices": direct,
};
const filesIn = (folder: string) =>
  readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((name) => /\.(gz|json)$/.test(name))
    .map((name) => join(folder, name));

test("a backup gives back what an export leaves out, from any prefix, and shows nothing without its key", async () => {
  const t = await safetyNet(schema, tables);
  const backup = await t.backUp();
  expect([backup.loadObstacles, backup.manifest.leftOut]).toEqual([[], []]);
  const stored = filesIn(join(t.bucket, "b")).map((file) => readFileSync(file));
  expect(stored).toHaveLength(6);
  for (const bytes of stored) {
    expect(bytes.subarray(0, 14).toString()).toBe("TENURE-BACKUP\x01");
    expect([bytes.includes("ours"), bytes.includes(Buffer.of(0x1f, 0x8b, 8, 0))]).toEqual([false, false]);
  }

  await t.erase();
  await t.query("alter sequence numbers restart");
  cpSync(join(t.bucket, "b"), join(t.bucket, "moved/here"), { recursive: true });
  expect(await t.restore({ prefix: "moved/here" })).toMatchObject({ records: 6, untried: [] });
  expect(await t.everything()).toEqual(t.before);
  expect(await t.query("select nextval('numbers')")).toEqual([{ nextval: "3" }]);
});

test("a wrong key, a changed byte and a part of another backup are refused before any write", async () => {
  const t = await safetyNet(schema, tables);
  await t.backUp();
  await t.query("update users set password_hash = 'later' where id = 1");
  await t.backUp({ prefix: "later" });
  await t.exportWhole({ prefix: "plain" });
  await t.erase();
  const refused = (options = {}) => t.refusalOf(() => t.restore(options));

  expect(await refused({ key: Buffer.alloc(32, 8) })).toMatchObject(refusal("wrong_key", "another key"));
  expect(await refused({ key: key.toString("hex") })).toMatchObject({ field: "key" });
  expect(await refused({ prefix: "plain" })).toMatchObject(refusal("invalid_export", "import it"));
  expect(await t.refusalOf(() => t.importFrom("b"))).toMatchObject(refusal("invalid_export", "workspace restore"));

  for (const file of filesIn(join(t.bucket, "b"))) {
    const sound = readFileSync(file);
    // The mark, the version, the key's id, the nonce, the text and the tag.
    const places = file.endsWith("manifest.json") ? [0, 13, 14, 22, 34, sound.length - 1] : [13, 40];
    const changed = places.map((at) => sound.map((byte, index) => (index === at ? byte ^ 2 : byte)));
    const swapped =
      file.endsWith("manifest.json") || !file.includes("users") ? [] : [readFileSync(file.replace("/b/", "/later/"))];
    for (const bytes of [...changed, sound.subarray(0, -1), Buffer.concat([sound, Buffer.of(0)]), ...swapped]) {
      writeFileSync(file, bytes);
      expect((await refused())?.reason, file).toMatch(/^(bad_checksum|invalid_export|wrong_key)$/);
    }
    writeFileSync(file, sound);
  }
  expect((await t.restore()).records).toBe(6);
});

test("a key is never taken for an export, which would be plain", async () => {
  const t = await safetyNet(schema, tables);
  const request = { ...t.target, dataset: "public.users", bucket: "exports", prefix: "p", key };
  await expect(t.client.export(request)).rejects.toMatchObject({ field: "key" });
  await expect(t.client.export({ ...request, purpose: "bakcup" as any })).rejects.toMatchObject({ field: "purpose" });
  expect(t.staged()).toEqual([]);
});

test("an import names each loss, and goes on only once each is accepted or given a value", async () => {
  const t = await safetyNet(schema, tables);

  const foreseen = messagesOf(await exportWorkspace(t.client, "ours", { bucket: "exports", prefix: "p" }));
  await t.erase();
  const sequences = { "public.numbers": 2n };
  const refused = (options = {}) => t.refusalOf(() => t.importFrom("p", { sequences, ...options }));

  const { reason, message } = await refused();
  const flagsIn = (text: string) => [...text.matchAll(/--accept-loss ([\w.]+)/g)].map(([, name]) => name).sort();
  const losses = ["public.signing_keys", "public.users.mfa", "public.users.password_hash"];
  expect([reason, flagsIn(message), flagsIn(foreseen)]).toEqual(["loss_unaccepted", losses, losses]);
  expect(flagsIn((await refused({ acceptLosses: ["public.users", ...losses.slice(0, 2)] })).message)).toEqual([
    losses[2],
  ]);
  expect(await refused({ values: { "public.users.ws": "ours" } })).toMatchObject({ field: "values" });
  expect(await refused({ values: { "public.users.typo": "" } })).toMatchObject({ field: "values" });

  const values = { "public.users.password_hash": "it's reset" };
  await t.importFrom("p", { sequences, values, acceptLosses: losses.slice(0, 2) });
  expect(await t.query("select password_hash, mfa from users where ws = 'ours'")).toEqual([
    { password_hash: "it's reset", mfa: { totpSecret: null } },
  ]);
});

test("a backup and an export outlive renamed and dropped tables and columns", async () => {
  const t = await safetyNet(
    `create table plans (id int primary key, title text); insert into plans values (1, 'free');
     create table clients (id int primary key, org text, fullname text, name text, fax text, plan int references plans);
     create table memos (id int primary key, client int not null references clients); create table legacy (org text);
     insert into clients values (1, 'ours', 'Ann Lee', 'ann', '555', 1); insert into memos values (1, 1); insert into legacy values ('ours')`,
    {
      "public.clients": { workspace: "org" },
      "public.memos": { through: "client" },
      "public.legacy": { workspace: "org" },
    },
    { sharedTables: ["public.plans"] },
  );
  await t.backUp();
  await t.exportWhole({ prefix: "p" });
  await t.erase();
  await t.query(`
    alter table clients rename to customers; alter table customers rename org to ws; alter table customers rename name to handle;
    alter table customers rename fullname to name; alter table customers drop fax, add tier int not null;
    alter table memos rename client to customer; alter table plans rename to tariffs; alter table tariffs rename title to label;
    drop table legacy`);
  const today = {
    participants: { app: { tables: { "public.customers": direct, "public.memos": { through: "customer" } } } },
    sharedTables: ["public.tariffs"],
  };
  const unaware = await serve(t.url, today, { staging: t.staging });
  expect(await t.refusalOf(() => t.restore({}, unaware.client))).toMatchObject(
    refusal(
      "unknown_table",
      /imports.renamed[^]*renamed: \{ "public.memos.client"|renamed: \{ "public.memos.client"[^]*imports.renamed/,
    ),
  );

  const imports = {
    renamed: {
      "public.clients": "public.accounts",
      "public.accounts": "public.customers",
      "public.clients.org": "ws",
      "public.customers.name": "handle",
      "public.customers.fullname": "name",
      "public.memos.client": "public.memos.customer",
      "public.plans": "public.tariffs",
      "public.tariffs.title": "label",
    },
    dropped: ["public.legacy", "public.customers.fax", "public.customers.plan"],
  };
  const { client, importFrom } = await serve(t.url, { ...today, imports }, { staging: t.staging });
  expect(await t.refusalOf(() => t.restore({}, client))).toMatchObject(
    refusal("omitted_column", "--set public.customers.tier=VALUE"),
  );
  const values = { "public.customers.tier": "2" };
  const expected = ['customers(1,ours,"Ann Lee",ann,1,2)', "memos(1,1)", "tariffs(1,free)"];
  const place = { bucket: "exports", prefix: "after", key };
  for (const load of [() => t.restore({ values }, client), () => importFrom("p", { values })]) {
    await t.query("truncate customers cascade");
    expect((await load()).skipped.toSorted()).toEqual(["platform.workspaces", "public.customers.fax", "public.legacy"]);
    expect(await t.everything()).toEqual(expected);
  }

  // The same config leaves alone a backup that was made after the renames.
  await backupWorkspace(client, "ours", place);
  await t.query("truncate customers cascade");
  await restoreWorkspace(client, "ours", place);
  expect(await t.everything()).toEqual(expected);
});

test.each([
  ["a", "a>b", "b", "b"],
  ["a", "a>b b>c", "c", "c"],
  ["b", "a>b b>c", "c", "c"],
  ["a", "a>b b>c", "a", "a"],
  ["a b", "a>b", "a b", "a b"],
  ["a", "a>b", "a b", "b"],
  ["a b", "b>c a>b", "b c", "b c"],
  ["b c", "b>c a>b", "b c", "b c"],
  ["a b", "a>b b>a", "a b", "a b"],
])("a copy with %s, after the renames %s, in a table with %s, has %s", (had, renames, today, expected) => {
  const renamed = new Map(renames.split(" ").map((each) => each.split(">") as [string, string]));
  const names = currentNames(had.split(" "), renamed, (name) => today.includes(name));
  expect([...names.values()].join(" ")).toBe(expected);
});

test("a restore does not bring back what was removed since from a user whom another workspace has", async () => {
  const t = await safetyNet(
    `create table users (id int primary key); create table members (ws text, user_id int references users, primary key (ws, user_id));
     create table passkeys (id int primary key, user_id int not null references users);
     insert into users values (1), (2); insert into members values ('ours', 1), ('ours', 2), ('theirs', 2);
     insert into passkeys values (1, 1), (2, 2), (3, 2)`,
    {
      "public.members": direct,
      "public.users": { ownedBy: "public.members.user_id" },
      "public.passkeys": { through: "user_id" },
    },
  );
  await t.backUp();
  await t.erase();
  await t.query("delete from passkeys where id = 3");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("other_workspace", /id=3.*--keep-shared public.users/));
  await t.restore({ keepShared: ["public.users"] });
  expect(await t.ids("passkeys")).toEqual([1, 2]);

  // Once the user has gone too, the backup has all of them.
  await t.query("truncate users cascade");
  await t.restore();
  expect(await t.ids("passkeys")).toEqual([1, 2, 3]);
});

test("a restore gives anonymised rows their values back, unless they have been changed since or the values are taken", async () => {
  const t = await safetyNet(
    `create table users (id int primary key, email text unique); create table prefs (id int primary key, user_id int not null references users);
     create table members (ws text, user_id int references users, primary key (ws, user_id));
     create table clients (id int primary key, ws text);
     create table invoices (id int primary key, ws text, client int references clients, payer text, paid bool);
     insert into users values (1, 'ann@example.com'); insert into prefs values (1, 1); insert into members values ('ours', 1);
     insert into clients values (1, 'ours'); insert into invoices values (1, 'ours', 1, 'Ann', false), (2, 'theirs', null, 'Bob', false)`,
    {
      "public.members": { ...direct, retain: "law" },
      "public.users": { ownedBy: "public.members.user_id", retain: "law", anonymize: { email: null } },
      "public.prefs": { through: "user_id" },
      "public.clients": direct,
      "public.invoices": { ...direct, retain: "law", anonymize: { client: null, payer: "Erased" }, keep: ["ws"] },
    },
  );
  expect((await t.backUp()).loadObstacles).toEqual([]);
  await t.erase();
  await t.query("update invoices set paid = true where id = 1");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("workspace_has_rows", "public.invoices"));
  await t.query("update invoices set paid = false; insert into users values (2, 'ann@example.com')");
  expect(await t.refusalOf(t.restore)).toMatchObject(refusal("key_taken", "users_email_key"));
  await t.query("delete from users where id = 2");
  await t.restore();
  expect(await t.everything()).toEqual(t.before);
});

test("an export lists every key that looks like a secret in one refusal, whichever table and part it is in", async () => {
  const t = await safetyNet(
    `create table a (id int primary key, ws text, config jsonb); create table b (like a including all);
     insert into a select n, 'ours', '{}' from generate_series(1, 9) n;
     update a set config = '{"apiKey": "x", "smtp": {"password": "y"}}' where id = 1; update a set config = '{"clientSecret": "z"}' where id = 9;
     insert into b values (1, 'ours', '{"authToken": "t", "note": "${hash}"}')`,
    { "public.a": direct, "public.b": direct },
  );
  const { reason, message } = await t.exportWhole({ batchSize: 3, concurrency: 1 }).catch((error) => error);
  expect(reason).toBe("secret_found");
  expect(message.split("\n")).toEqual([
    expect.stringContaining('redact: { "config": ["password", "apiKey", "clientSecret"] }'),
    expect.stringMatching(/^public.b.*password-hash/),
    expect.stringMatching(/^public.b.*"authToken"/),
  ]);
  expect(t.staged().filter((name) => String(name).includes("public."))).toEqual([]);
});
