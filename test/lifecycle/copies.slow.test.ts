// Erasing a workspace that is, or may be, in two databases.

import { expect, test } from "vitest";
import {
  cancelMove,
  type EraseOptions,
  eraseWorkspace,
  finishWithoutSource,
  importWorkspace,
  moveWorkspace,
} from "../../sdk/index.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { runTenure } from "../support/process.ts";
import { direct, refusal, setUp, tokenWith } from "./harness.ts";
import { restorableSite, type Site } from "./restorable-site.ts";

const schema = `
  create table notes (id int primary key, ws text, body text);
  create table tags (id int primary key, note_id int not null references notes);
  create table users (id int primary key, name text);
  create table photos (id int primary key, user_id int not null references users);
  create table members (ws text, user_id int references users, primary key (ws, user_id))`;

const kindAndFence =
  "select concat_ws(' ', case wait_reason when 'move' then 'fenced' end, kind) as kind from tenure.schedules";

/** `ours` has user 1 to itself, and shares user 2 with `theirs`, which also has user 3. */
async function twoSites() {
  const removed: string[] = [];
  const remove = (name: string) => (rows: any[]) => removed.push(...rows.map(({ id }) => `${name} ${id}`));
  const tables = {
    "public.notes": { ...direct, beforeDelete: remove("note") },
    "public.tags": { through: "note_id" },
    "public.members": direct,
    "public.users": { ownedBy: "public.members.user_id", beforeDelete: remove("user") },
    "public.photos": { through: "user_id", exportShared: true, beforeDelete: remove("photo") },
  };
  const config = { kinds: { bill: {} }, participants: { app: { tables } } };
  const a = await restorableSite("a", schema, config);
  const b = await restorableSite("b", schema, config, a.staging);
  await a.set("active");
  await a.addDailySchedule();
  await a.query(`
    insert into notes values (1, 'ours', 'one'), (2, 'ours', 'two'); insert into tags values (1, 1), (2, 2);
    insert into users values (1), (2), (3); insert into photos values (1, 1), (2, 2), (3, 3);
    insert into members values ('ours', 1), ('ours', 2), ('theirs', 2), ('theirs', 3)`);
  await a.set("active", "suspended");
  await b.set("provisioning");

  /** The site's client, which runs `then` after each call that `at` names by its method, state or table. */
  const after = (site: Site, at: string, then: () => Promise<unknown>) =>
    new Proxy(site.client, {
      get: (client: any, name: string) => async (request: any) => {
        const answer = await client[name](request);
        if ([name, request?.state, name === "import" && request.table].includes(at)) await then();
        return answer;
      },
    });
  return {
    a,
    b,
    after,
    removed: () => removed.splice(0).sort(),
    move: (options = {}, source = a.client, target = b.client) =>
      moveWorkspace(source, target, "ours", { bucket: "exports", ...options }),
    async erase(site: Site, options: EraseOptions = {}, id = "ours") {
      await site.set("deleting", "enabled", id);
      return eraseWorkspace(site.client, id, options);
    },
    kinds: async () => Promise.all([a, b].map(async (site) => (await site.query(kindAndFence))[0]?.kind)),
    notes: async (site: Site) => (await site.query("select id from notes order by 1")).map(({ id }) => id),
  };
}

test("a source is not erased while it has a write that the target lacks, also one that comes during the erasure", async () => {
  const { a, b, move, erase, notes } = await twoSites();
  await move();
  await a.set("deleting");
  await a.backUp();
  const livesAt = b.client;
  for (const [write, table] of [
    ["insert into notes values (3, 'ours')", "notes"],
    ["update notes set body = 'new' where id = 1", "notes"],
    ["insert into photos values (4, 1)", "photos"],
  ]) {
    await a.query(write!);
    const refused = refusal("source_changed", `--accept-changes public.${table}`);
    for (const options of [{}, { livesAt }, { livesAt, dryRun: true }, { copy: "spare" as const }])
      await expect(erase(a, options), write).rejects.toMatchObject(refused);
    const batch = { workspaceId: "ours", participant: "scheduler", copy: "spare" };
    await expect(a.client.purge(batch), write).rejects.toMatchObject(refused);
    await a.restore(a.backups[0]!);
  }

  // Into a table that the erasure has yet to reach, and into one that it has emptied.
  for (const reached of ["public.tags", "public.notes"]) {
    const client = {
      ...a.client,
      async purge(request: any) {
        const step = await a.client.purge(request);
        if (step.table === reached) await a.query("insert into notes values (3, 'ours') on conflict do nothing");
        return step;
      },
    };
    await expect(eraseWorkspace(client, "ours", { livesAt })).rejects.toMatchObject(refusal("source_changed", "notes"));
    expect(await notes(a)).toContain(3);
    await a.set("active");
    await expect(cancelMove(a.client, b.client, "ours")).rejects.toMatchObject(refusal("move_conflict", "has begun"));
    if (reached === "public.tags") await a.restore(a.backups[0]!);
  }
  await erase(a, { livesAt, acceptChanges: ["public.notes"] });
  expect([await notes(a), await notes(b)]).toEqual([[], [1, 2]]);
});

test("a migration after the handover that adds a column changes nothing, and any other can be accepted by name", async () => {
  const { a, b, move, erase, notes } = await twoSites();
  await move();
  await a.query("alter table notes add pinned boolean default false; alter table tenure.schedules add later int");
  expect((await move()).copied).toBeNull();
  await erase(a, { livesAt: b.client, dryRun: true });
  await a.query("alter table notes drop body");
  await expect(erase(a, { livesAt: b.client })).rejects.toMatchObject(refusal("source_changed", "in public.notes are"));
  await erase(a, { livesAt: b.client, acceptChanges: ["public.notes"] });
  expect(await notes(a)).toEqual([]);
});

test("a target that was restored to mid-move is not trusted, and is filled again only on the mover's word", async () => {
  const { a, b, after, move, erase, kinds, notes } = await twoSites();
  await b.backUp();
  await move({}, a.client, after(b, "arriving", b.backUp));
  await expect(erase(a)).rejects.toMatchObject(refusal("copy_unconfirmed", `--lives-at ${b.serviceUrl}`));
  await expect(erase(a, { livesAt: a.client })).rejects.toMatchObject(refusal("copy_unconfirmed"));
  for (const backup of b.backups) {
    await b.restore(backup);
    await expect(move()).rejects.toMatchObject(refusal("move_conflict", /do not erase the source/i));
    await expect(erase(a, { livesAt: b.client })).rejects.toMatchObject(refusal("copy_unconfirmed", "the only one"));
  }
  await move({ targetNeverRan: true });
  expect([await kinds(), await notes(b)]).toEqual([
    ["fenced bill", "bill"],
    [1, 2],
  ]);
});

test("a target that loses rows after they were read back does not take over", async () => {
  const { a, b, after, move, kinds, notes } = await twoSites();
  const restoring = after(a, "handed_over", () => b.restore(b.backups[0]!));
  await expect(move({}, restoring, after(b, "arriving", b.backUp))).rejects.toMatchObject(refusal("copy_incomplete"));
  await move();
  expect([await kinds(), await notes(b)]).toEqual([
    ["fenced bill", "bill"],
    [1, 2],
  ]);
});

test("a target that is restored after the source's erasure is not erased, and runs if it is whole", async () => {
  const { a, b, after, move, erase, kinds } = await twoSites();
  await move({}, after(a, "handed_over", b.backUp), after(b, "arriving", b.backUp));
  const finish = () => finishWithoutSource(a.client, b.client, "ours");
  const [empty, whole] = b.backups as [string[], string[]];
  await erase(a, { livesAt: b.client });
  await b.restore(empty);
  await expect(finish()).rejects.toMatchObject(refusal("copy_incomplete", "public.notes"));
  await b.restore(whole);
  await expect(move()).rejects.toMatchObject(refusal("move_conflict", "--source-gone"));
  await expect(erase(b, { livesAt: a.client })).rejects.toMatchObject(refusal("copy_unconfirmed"));
  await a.set("active");
  await expect(erase(b, { livesAt: a.client })).rejects.toMatchObject(refusal("copy_unconfirmed"));
  await expect(finish()).rejects.toMatchObject(refusal("move_conflict", "still has the workspace"));
  await a.set("deleted");
  await finish();
  expect(await kinds()).toEqual([undefined, "bill"]);
});

test("a source that was restored to mid-move cannot cancel without the target, and learns from it that it has left", async () => {
  const { a, b, after, move, erase, kinds } = await twoSites();
  await move({}, after(a, "leaving", a.backUp));
  await b.set("active");
  await a.restore(a.backups[0]!);
  await expect(cancelMove(a.client, undefined, "ours")).rejects.toMatchObject(refusal("move_conflict", b.serviceUrl));
  for (const targetNeverRan of [false, true])
    await expect(cancelMove(a.client, b.client, "ours", { targetNeverRan })).rejects.toMatchObject(
      refusal("move_conflict", "is active"),
    );
  expect([(await move()).copied, await kinds(), (await a.state()).move]).toEqual([
    null,
    ["fenced bill", "bill"],
    "left",
  ]);
  await erase(a, { livesAt: b.client });
});

test("a source that was restored to before the move is compared with what the target got", async () => {
  const { a, b, move, erase, removed, notes } = await twoSites();
  await a.backUp();
  await move();
  await b.set("active");
  await a.restore(a.backups[0]!);
  await a.query("insert into notes values (3, 'ours')");
  await expect(move()).rejects.toMatchObject(refusal("move_conflict", "keep the workspace suspended"));
  await expect(erase(a, { livesAt: b.client })).rejects.toMatchObject(refusal("source_changed", "in public.notes are"));
  await erase(a, { livesAt: b.client, acceptChanges: ["public.notes"] });
  expect([await notes(a), removed()]).toEqual([[], []]);
});

test("a target is not given back to a source that has been erased, also if that has a new row since", async () => {
  const { a, b, move, erase, kinds } = await twoSites();
  await move();
  await erase(a, { livesAt: b.client });
  await a.set("active");
  await a.query("insert into notes values (3, 'ours')");
  for (const targetNeverRan of [false, true])
    await expect(cancelMove(a.client, b.client, "ours", { targetNeverRan })).rejects.toMatchObject(
      refusal("move_conflict", /no rows left in .*public\.tags.*only copy/),
    );
  expect([await kinds(), (await b.state()).move]).toEqual([[undefined, "bill"], "arrived"]);
});

test("a target that was away at a cancellation is given up, once the tables emptied since are named", async () => {
  const { a, b, move, kinds } = await twoSites();
  await move();
  await cancelMove(a.client, undefined, "ours", { targetNeverRan: true });
  await a.query("delete from tags");
  const cancel = (acceptChanges: string[]) =>
    cancelMove(a.client, b.client, "ours", { targetNeverRan: true, acceptChanges });
  await expect(cancel([])).rejects.toMatchObject(refusal("move_conflict", /add --accept-changes public\.tags$/));
  await cancel(["public.tags"]);
  expect(await kinds()).toEqual(["bill", "fenced bill"]);
});

test("a receipt names the other database, and the hooks that an interrupted run passed over", async () => {
  const { a, b, after, move, erase } = await twoSites();
  await move();
  await a.set("deleting");
  await a.backUp();
  const dying = after(a, "issueReceipt", () => Promise.reject(new Error("killed")));
  const cutShort = { ...a.client, issueReceipt: () => Promise.reject(new Error("killed")) };
  const named = async (site: Site, options: EraseOptions, kind: string, id = "ours") =>
    (await erase(site, options, id)).receipt?.notReached.filter((each) => each.kind === kind).map(({ name }) => name);
  for (const client of [dying, cutShort]) {
    await expect(eraseWorkspace(client, "ours", { livesAt: b.client })).rejects.toThrow("killed");
    expect((await named(a, { livesAt: b.client }, "before_delete"))?.sort()).toEqual([
      "public.notes",
      "public.photos",
      "public.users",
    ]);
    await a.restore(a.backups[0]!);
  }
  expect(await named(b, { copy: "spare" }, "other_database")).toEqual([a.serviceUrl]);
  expect(await named(a, { copy: "only" }, "other_database")).toEqual([b.serviceUrl]);
  expect(await named(a, {}, "other_database", "theirs")).toEqual([]);
});

test("a receipt names the other database after a cancellation, and when the erasure is run again", async () => {
  const { a, b, move, erase, notes } = await twoSites();
  const others = async (site: Site, options: EraseOptions = {}, id = "ours") =>
    (await erase(site, options, id)).receipt?.notReached.filter(({ kind }) => kind === "other_database").length;
  await move();
  await cancelMove(a.client, b.client, "ours");
  expect([await others(a), await notes(b)]).toEqual([1, [1, 2]]);
  expect([await others(b, { copy: "only" }), await others(b)]).toEqual([1, 1]);
  expect([await others(a, {}, "theirs"), await others(a, { copy: "spare" }, "theirs")]).toEqual([0, 1]);
});

test("a source that has not handed over is a spare copy only once each table with rows is named", async () => {
  const { a, b, after, move, erase, removed, notes } = await twoSites();
  const dying = after(b, "arriving", () => Promise.reject(new Error("killed")));
  await expect(move({}, a.client, dying)).rejects.toThrow("killed");
  const refused = await erase(a, { copy: "spare" }).catch((error) => error);
  expect([await notes(a), await notes(b)]).toEqual([[1, 2], []]);
  expect(refused).toMatchObject(refusal("move_unfinished", "--accept-changes public.notes"));
  const batch = { workspaceId: "ours", participant: "scheduler", copy: "spare" };
  await expect(a.client.purge(batch)).rejects.toMatchObject(refusal("move_unfinished"));

  const acceptChanges = [...refused.message.matchAll(/--accept-changes (\S+)/g)].map(([, table]) => table);
  await expect(erase(a, { copy: "spare", acceptChanges: acceptChanges.slice(1) })).rejects.toMatchObject(
    refusal("move_unfinished", acceptChanges[0]),
  );
  await erase(a, { copy: "spare", acceptChanges });
  expect([await notes(a), removed()]).toEqual([[], []]);
});

test("a target that was written to is not given back", async () => {
  const { a, b, move, kinds } = await twoSites();
  await move();
  await b.query("insert into notes values (3, 'ours')");
  await expect(cancelMove(a.client, b.client, "ours")).rejects.toMatchObject(refusal("source_changed", "public.notes"));
  await cancelMove(a.client, b.client, "ours", { acceptChanges: ["public.notes"] });
  expect(await kinds()).toEqual(["bill", "fenced bill"]);
});

test.for(["stageManifest", "handed_over"])(
  "a mover that is overtaken after %s leaves the living copy alone",
  async (at) => {
    const { a, b, after, move, kinds } = await twoSites();
    const overtaken = after(a, at, async () => {
      await move();
      await b.query("insert into notes values (3, 'ours')");
    });
    const said = await move({}, overtaken).then(
      () => "done",
      (error) => error.message,
    );
    expect([said, await kinds()]).toEqual([
      at === "handed_over" ? "done" : expect.stringMatching(/^The workspace has arrived meanwhile(?!.*erase)/s),
      ["fenced bill", "bill"],
    ]);
  },
);

test("no erasure removes the files of a user who is in the other database too, and its receipt says so", async () => {
  const { a, b, move, erase, removed } = await twoSites();
  await move();
  const { receipt } = await erase(a, { livesAt: b.client });
  expect(removed()).toEqual([]);
  expect(receipt?.notReached).toContainEqual({ kind: "before_delete", name: "public.notes" });
  await b.query("update notes set body = 'in use'");
  await b.backUp();

  const skipped = expect.toSatisfy((names) => String(names.toSorted()) === "public.photos,public.users");
  expect([(await erase(a, {}, "theirs")).hooksSkipped, removed()]).toEqual([skipped, ["photo 3", "user 3"]]);
  const own = ["note 1", "note 2", "photo 1", "user 1"];
  expect([(await erase(b)).hooksSkipped, removed()]).toEqual([skipped, own]);
  await b.restore(b.backups[0]!);
  const told = await erase(b, { copy: "only" });
  expect([told.hooksSkipped, removed()]).toEqual([[], [...own, "photo 2", "user 2"].sort()]);
});

test("a source can be erased after the others who shared its users have been", async () => {
  const { a, b, move, erase, removed } = await twoSites();
  await move();
  await erase(a, {}, "theirs");
  await erase(a, { livesAt: b.client });
  expect([removed(), await a.query("select from users")]).toEqual([["photo 3", "user 3"], []]);
});

test("a target that was never used does not remove the files that its source still names", async () => {
  const { b, after, move, erase, removed, notes } = await twoSites();
  await move();
  await expect(erase(b)).rejects.toMatchObject(refusal("copy_unconfirmed", "cancel the move"));
  const dying = after(b, "purge", () => Promise.reject(new Error("killed")));
  await expect(eraseWorkspace(dying, "ours", { copy: "spare" })).rejects.toThrow("killed");
  await expect(erase(b)).rejects.toMatchObject(refusal("copy_unconfirmed"));
  await erase(b, { copy: "spare" });
  expect([removed(), await notes(b)]).toEqual([[], []]);
});

test("an import that is given up calls no hook, and a finished one only when told to", async () => {
  const { a, b, after, erase, removed, notes } = await twoSites();
  await a.exportWhole({ prefix: "p" });
  await b.importFrom("p", {}, "ours");
  await b.backUp();
  await expect(erase(b)).rejects.toMatchObject(refusal("copy_unconfirmed", "--copy spare"));
  await erase(b, { copy: "spare" });
  expect([removed(), await notes(b), await b.query("select from tenure.imports")]).toEqual([[], [], []]);

  await b.set("provisioning");
  const dying = after(b, "public.notes", () => Promise.reject(new Error("killed")));
  await expect(importWorkspace(dying, "ours", { bucket: "exports", prefix: "p" })).rejects.toThrow("killed");
  expect(await notes(b)).toEqual([1, 2]);
  await erase(b);
  expect([removed(), await notes(b)]).toEqual([[], []]);

  await b.restore(b.backups[0]!);
  await erase(b, { copy: "only" });
  expect(removed()).toEqual(expect.arrayContaining(["note 1", "note 2"]));
});

test("rows that have a hook are not imported into a database that could not remember it", async () => {
  const t = await setUp("create table files (id int primary key, ws text); insert into files values (1, 'ours')", {
    "public.files": { ...direct, beforeDelete() {} },
  });
  await t.exportWhole({ prefix: "p" });
  await expect(t.importFrom("p", { dryRun: true })).rejects.toMatchObject(refusal("not_migrated", "public.files"));
});

test("the commands take what their messages advise", async () => {
  const { a, b, notes, removed } = await twoSites();
  const token = await tokenWith("tenure.platform", "tenure.move");
  const env = { TENURE_LIFECYCLE_URL: a.serviceUrl, TENURE_TOKEN: token, TENURE_STAGING_BUCKET: "exports" };
  const cwd = temporaryDirectory();
  const run = (line = "") => runTenure(line.split(" "), { env, cwd });

  const moved = await run(`workspace move ours --to ${b.serviceUrl} --sequence public.unused=7`);
  const erase = `${/tenure (workspace erase .*)/.exec(moved.stdout)?.[1]} --yes`;
  await a.set("deleting");
  await a.query("insert into notes values (3, 'ours')");
  const refused = await run(erase);
  expect([refused.code, await notes(a)]).toEqual([1, [1, 2, 3]]);
  const erased = await run(`${erase} ${/--accept-changes \S+/.exec(refused.stderr)?.[0]}`);
  expect(erased).toMatchObject({ code: 0, stdout: expect.stringContaining("beforeDelete is not called") });
  expect([await notes(a), removed()]).toEqual([[], []]);
});
