// One database, two workspaces that share a user, and an operator who backs one up, erases it and restores it. Commands are
// killed, answers are lost, rows are written during a backup, backups are damaged, and a column is renamed on the way.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { backupWorkspace, eraseWorkspace, type LifecycleClient, schedules } from "../../sdk/index.ts";
import { key, safetyNet } from "./backups.ts";
import { direct } from "./harness.ts";

const [firstSeed, seeds] = [Number(process.env.LIFECYCLE_SEED ?? 1), Number(process.env.LIFECYCLE_RUNS ?? 4)];
const stepsPerSeed = 14;

const schema = `
  create table users (id serial primary key, password_hash text);
  create table members (ws text, user_id int references users, primary key (ws, user_id));
  create table folders (id serial primary key, ws text not null, parent int references folders, notes int not null default 0);
  create table notes (id serial primary key, folder int not null references folders, author int references users, text_0 text);
  create table visits (ws text, page text);
  create function count_note() returns trigger language plpgsql as
    $$ begin update folders set notes = notes + 1 where id = new.folder; return null; end $$;
  create trigger count_note after insert on notes for each row execute function count_note();
  insert into users (password_hash) values ('shared'); insert into members values ('ours', 1), ('theirs', 1)`;
const tables = {
  "public.users": { ownedBy: "public.members.user_id", omit: ["password_hash"] },
  "public.members": direct,
  "public.folders": direct,
  "public.notes": { through: "folder" },
  "public.visits": direct,
};
const config = {
  kinds: { bill: {} },
  imports: {
    renamed: Object.fromEntries(
      Array.from({ length: stepsPerSeed }, (_, n) => [`public.notes.text_${n}`, `text_${n + 1}`]),
    ),
  },
};

class Killed extends Error {}

async function play(seed: number, seen: Set<string>) {
  const t = await safetyNet(schema, tables, { ...config, mayBeReplica: true });
  const daily = {
    workspaceId: "ours",
    kind: "bill",
    recurrence: { rrule: "FREQ=DAILY", start: "2100-01-01T09:00:00" },
  };
  await t.db.transaction((tx) => schedules(config).create(tx, daily));
  let state = Math.imul(seed, 0x9e3779b9) >>> 0;
  const pick = <Item>(items: readonly Item[]) =>
    items[Math.floor(((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32) * items.length)]!;

  const rowsOf = async (ws: string) =>
    (
      await t.query(
        `select 'folder' || f::text as row from folders f where ws = $1
         union all select 'note' || n::text from notes n join folders f on f.id = folder where ws = $1
         union all select 'user' || u::text from users u join members on user_id = id where ws = $1
         union all select 'visit' || v::text from visits v where ws = $1 order by 1`,
        [ws],
      )
    ).map(({ row }) => row);
  const write = (ws: string) =>
    t.query(`
      insert into users (password_hash) values ('secret ${state}'); insert into members values ('${ws}', currval('users_id_seq'));
      insert into folders (ws, parent) select '${ws}', max(id) from folders where ws = '${ws}';
      insert into notes select nextval('notes_id_seq'), currval('folders_id_seq'), author, 'n${state}'
      from unnest(array[1, currval('users_id_seq')]) author;
      insert into visits values ('${ws}', 'same'), ('${ws}', 'same')`);

  /** A client whose `method` is sent twice, as after a lost answer, and whose caller dies after `calls` of them. */
  const dying = (method: "import" | "purge", calls: number): LifecycleClient => ({
    ...t.client,
    async [method](request: any) {
      if (calls-- <= 0) throw new Killed();
      await t.client[method](request);
      return t.client[method](request);
    },
  });
  const survives = (work: Promise<unknown>) =>
    work.then(
      () => true,
      (error) => (error instanceof Killed ? false : Promise.reject(error)),
    );

  const backups: { prefix: string; rows: string[] }[] = [];
  let renames = 0;

  async function backUp() {
    const [prefix, rows] = [`b${backups.length}`, await rowsOf("ours")];
    let late: Promise<unknown> | undefined;
    const busy = {
      ...t.client,
      export: async (request: any) => (await (late ??= write("ours")), t.client.export(request)),
    };
    const backup = await backupWorkspace(busy, "ours", {
      bucket: "exports",
      prefix,
      key,
      batchSize: pick([1, 3, 100]),
    });
    expect(backup.loadObstacles).toEqual([]);
    backups.push({ prefix, rows });
  }

  async function erase() {
    await t.setStanding("deleting");
    while (!(await survives(eraseWorkspace(dying("purge", pick([3, 99])), "ours")))) seen.add("erasure killed");
    await t.setStanding("provisioning");
  }

  async function damaged(prefix: string) {
    const files = readdirSync(join(t.bucket, prefix), { recursive: true, encoding: "utf8" }).sort();
    const file = join(t.bucket, prefix, pick(files.filter((name) => /\.(gz|json)$/.test(name))));
    const sound = readFileSync(file);
    const at = pick([...sound.keys()]);
    writeFileSync(
      file,
      sound.map((byte, index) => (index === at ? ~byte : byte)),
    );
    expect((await t.refusalOf(() => t.restore({ prefix })))?.reason).toMatch(/bad_checksum|invalid_export|wrong_key/);
    writeFileSync(file, sound);
    seen.add("damaged");
  }

  async function eraseAndRestore() {
    let theirs = await rowsOf("theirs");
    const { prefix, rows } = pick(backups);
    await erase();
    if (pick([true, false])) await damaged(prefix);
    for (let calls = pick([1, 2, 99]); !(await survives(t.restore({ prefix }, dying("import", calls)))); calls *= 4) {
      seen.add("restore killed");
      expect(await rowsOf("theirs")).toEqual(theirs);
      // The neighbour goes on drawing keys meanwhile.
      await write("theirs");
      theirs = await rowsOf("theirs");
      if (pick([true, false, false])) await erase().then(() => seen.add("restore given up"));
    }
    expect([await rowsOf("ours"), await rowsOf("theirs")]).toEqual([rows, theirs]);
    expect(await t.query("select state, pause_reason, claim_at from tenure.schedules")).toEqual([
      { state: "paused", pause_reason: "imported", claim_at: null },
    ]);
    await t.setStanding("active");
    seen.add("restored");
  }

  /** A backup from before a write must not be laid over the living rows. */
  async function restoreOverLiving() {
    await t.setStanding("provisioning");
    await write("ours");
    const refusal = await t.refusalOf(() => t.restore({ prefix: pick(backups).prefix }));
    expect(refusal?.reason).toBe("workspace_has_rows");
    await t.setStanding("active");
    seen.add("refused");
  }

  async function rename() {
    await t.query(`alter table notes rename text_${renames} to text_${++renames}`);
    seen.add("renamed");
  }

  await write("ours");
  await backUp();
  const writes = [() => write("ours"), () => write("theirs")];
  for (let step = 0; step < stepsPerSeed; step++)
    await pick([...writes, backUp, backUp, eraseAndRestore, eraseAndRestore, restoreOverLiving, rename])();
}

test("whatever happens on the way, a restore gives the rows of its backup's moment, and touches nobody else's", async () => {
  const seen = new Set<string>();
  for (let seed = firstSeed; seed < firstSeed + seeds; seed++)
    await play(seed, seen).catch((cause) => Promise.reject(new Error(`Seed ${seed}`, { cause })));
  expect([...seen].sort()).toEqual([
    ...["damaged", "erasure killed", "refused", "renamed"],
    ...["restore given up", "restore killed", "restored"],
  ]);
}, 600_000);
