import { expect, test } from "vitest";
import { cancelMove, type LifecycleClient, moveWorkspace, TenureError } from "../../sdk/index.ts";
import { schedulerMigrations } from "../../services/scheduler/tables.ts";
import { direct, refusal, setUp } from "./harness.ts";
import { hooked, pair, site, workspaceId } from "./sites.ts";

/** The client, but the answer to the change to this state is lost. */
function dyingAt(client: LifecycleClient, state: string): LifecycleClient {
  return {
    ...client,
    async advanceMove(request) {
      const move = await client.advanceMove(request);
      if (request.state === state) throw new Error("killed");
      return move;
    },
  };
}

test("a move that is cut off in any state can be cancelled, and never leaves both sides able to run", async () => {
  const { a, b, move } = await pair();
  for (const state of ["leaving", "arriving", "handed_over", "arrived", "left"]) {
    await expect(move({}, dyingAt(a.client, state), dyingAt(b.client, state))).rejects.toThrow("killed");
    expect([await a.kinds(), (await b.kinds()).includes("bill")], state).toEqual([
      ["fenced bill"],
      /arrived|left/.test(state),
    ]);
    if (state !== "left") {
      await expect(a.erase(), state).rejects.toMatchObject(refusal("move_unfinished", "cannot be erased"));
      const batch = { workspaceId, participant: "app" };
      await expect(a.client.purge(batch), state).rejects.toMatchObject(refusal("move_unfinished"));
      await a.set("active", "suspended");
    }
    if (state === "leaving") {
      await a.set("active");
      await expect(move()).rejects.toMatchObject(refusal("wrong_standing", "schedules stay stopped"));
      await a.set("active", "suspended");
    }
    await expect(cancelMove(a.client, undefined, workspaceId)).rejects.toMatchObject(refusal("move_conflict", "--to"));
    const { move: copy } = await b.client.getMove({ workspaceId });

    expect(await cancelMove(a.client, b.client, workspaceId)).toEqual({ cancelled: true });
    expect([await a.kinds(), (await b.kinds()).includes("bill")], state).toEqual([["bill"], false]);
    if (copy === undefined) continue;
    await expect(move(), state).rejects.toMatchObject(refusal("move_conflict", "erase it there first"));
    // A command that had only been slow goes on with its next step.
    const late =
      state === "arriving"
        ? a.client.advanceMove({ workspaceId, state: "handed_over", id: copy.otherId, otherId: copy.id })
        : b.client.advanceMove({ workspaceId, ...copy, state: "arrived" });
    await expect(late, state).rejects.toMatchObject(refusal("move_conflict"));
    await b.erase({ livesAt: a.client });
  }
  expect([await cancelMove(a.client, b.client, workspaceId), hooked]).toEqual([{ cancelled: false }, []]);
});

test("a move waits for running runs, undoes itself when refused, sees a late write, and hands over to one copy only", async () => {
  const { a, b, move } = await pair();
  await a.set("active");
  await a.change("trigger");
  await a.set("active", "suspended");
  await a.query("update tenure.open_runs set phase = 'leased'");
  await expect(move({ waitSeconds: 0 })).rejects.toMatchObject(refusal("runs_running"));
  await b.query("insert into keys (ws) values ('globex')");
  const ending = () => void a.query("update tenure.open_runs set phase = 'waiting' where phase = 'leased'");
  await expect(move({ onProgress: ({ name }: any) => name.startsWith("waiting") && ending() })).rejects.toMatchObject(
    refusal("key_taken", "keys_pkey"),
  );
  expect([await a.kinds(), await a.query("select kind from tenure.open_runs")]).toEqual([["bill"], [{ kind: "bill" }]]);
  await b.query("delete from keys");

  const writing = {
    ...b.client,
    import: (request: any) =>
      a.query("insert into keys values (2, 'acme') on conflict do nothing").then(() => b.client.import(request)),
  };
  await expect(move({}, a.client, writing)).rejects.toMatchObject(
    refusal("source_changed", /public\.keys[^]*stay stopped/),
  );
  const c = await site({}, a.staging);
  await c.set("provisioning");
  await expect(move({}, a.client, c.client)).rejects.toMatchObject(refusal("other_target", b.serviceUrl));
  await move({ targetNeverRan: true }, a.client, c.client);
  await expect(move()).rejects.toMatchObject(refusal("move_conflict", "this target does not have"));
  await expect(cancelMove(a.client, b.client, workspaceId)).rejects.toMatchObject(refusal("move_conflict"));
  expect([await a.kinds(), await b.kinds(), await c.kinds(), await c.query("select id from keys order by 1")]).toEqual([
    ["fenced bill"],
    ["fenced bill"],
    ["bill"],
    [{ id: 1 }, { id: 2 }],
  ]);
});

test("a move that is run again after the handover says what the target lacks, and it cannot skip the scheduler's tables", async () => {
  const { a, b, move } = await pair();
  for (const name of ["tenure.schedules", "tenure.runs", "tenure.open_runs"])
    await expect(move({ skip: [name] })).rejects.toMatchObject(refusal("invalid_field", name, "invalid_argument"));
  expect(await a.kinds()).toEqual(["bill"]);

  const skip = ["public.keys"];
  await expect(move({ skip }, dyingAt(a.client, "handed_over"))).rejects.toThrow("killed");
  await expect(move()).rejects.toMatchObject(refusal("source_changed", /rows in public.keys .* were skipped/));
  expect(await b.kinds()).toEqual(["fenced bill"]);
  await move({ skip });
  expect(await move({ skip })).toEqual({ workspaceId, copied: null });

  await a.query("insert into effects (run_id, workspace_id) values (gen_random_uuid(), 'acme')");
  await expect(move({ skip })).rejects.toMatchObject(refusal("source_changed", "rows in public.effects are"));
});

test("the caller's word that the target never ran counts only if the target cannot answer for its copy", async () => {
  const { a, b, move } = await pair();
  const cancel = (targetNeverRan: boolean) => cancelMove(a.client, b.client, workspaceId, { targetNeverRan });
  await move();
  await b.set("active");
  await expect(cancelMove(a.client, a.client, workspaceId, { targetNeverRan: true })).rejects.toThrow("source's own");
  await expect(cancel(true)).rejects.toMatchObject(refusal("move_conflict", "is active"));
  expect(await a.kinds()).toEqual(["fenced bill"]);

  // It has never been used, so the source may still need what its hooks would delete.
  await expect(b.erase()).rejects.toThrow("--copy");
  await b.erase({ copy: "only" });
  expect(hooked.splice(0)).toHaveLength(1);
  await expect(cancel(false)).rejects.toMatchObject(refusal("move_conflict", "add --target-never-ran"));
  expect([await cancel(true), await a.kinds()]).toEqual([{ cancelled: true }, ["bill"]]);

  await move();
  const away = {
    ...b.client,
    getMove: () => Promise.reject(new TenureError("unavailable", "service_unreachable", "")),
  };
  await expect(cancelMove(a.client, away, workspaceId)).rejects.toMatchObject({ code: "unavailable" });
  await cancelMove(a.client, away, workspaceId, { targetNeverRan: true });
  expect([await a.kinds(), await b.kinds()]).toEqual([["bill"], ["bill"]]);
  // The target is back, and learns that its copy is not the living one.
  expect([await cancel(false), await b.kinds()]).toEqual([{ cancelled: true }, ["fenced bill"]]);
  await b.erase({ livesAt: a.client });
  expect(hooked).toEqual([]);
});

/** Two databases whose users can be in several workspaces. `ours` is to move from the first, with the users 1 and 2. */
async function withUsers(onTarget: string, prefs = {}) {
  const schema = `
    create table users (id int primary key, hash text);
    create table prefs (id int primary key, user_id int not null references users, value text);
    create table members (ws text, user_id int references users, primary key (ws, user_id));`;
  const tables = {
    "public.members": direct,
    "public.users": { ownedBy: "public.members.user_id" },
    "public.prefs": { through: "user_id", ...prefs },
  };
  const onSource = `
    insert into users values (1, 'h1'), (2, 'h2'); insert into members values ('ours', 1), ('ours', 2);
    insert into prefs values (1, 1, 'dark'), (2, 2, 'light'), (3, 2, 'large')`;
  const migrations = [schedulerMigrations];
  const a = await setUp(schema + onSource, tables, {}, { migrations });
  const b = await setUp(schema + onTarget, tables, {}, { migrations, staging: a.staging });
  await a.setStanding("active", "suspended");
  await b.setStanding("provisioning");
  const move = (options = {}, target = b.client) =>
    moveWorkspace(a.client, target, "ours", { bucket: "exports", ...options });
  return { a, b, move };
}
const keepShared = ["public.users"];

test.for([{}, { exportShared: true }, { exportShared: false }])(
  "with %j, a move brings the rows under a user who went ahead with another workspace",
  async (prefs) => {
    const ahead = "insert into users values (2, 'h2'); insert into members values ('theirs', 2)";
    const { b, move } = await withUsers(ahead, prefs);
    await move();
    expect(await b.ids("prefs")).toEqual([1, 2, 3]);
  },
);

test.for([
  [{}, { takeShared: ["public.prefs"] }, [1, 2, 3]],
  [{ exportShared: true }, {}, [1, 2, 3]],
  [{ exportShared: false }, {}, [1]],
])("under a user whom the source goes on sharing, %j and %j bring the rows %j", async ([prefs, options, ids]) => {
  const { a, b, move } = await withUsers("", prefs);
  await a.query("insert into members values ('theirs', 2)");
  await move(options);
  expect([await b.ids("users"), await b.ids("prefs")]).toEqual([[1, 2], ids]);
});

test("rows under a shared user that nobody has decided on stop a move and its dry run before anything is staged", async () => {
  const { a, move } = await withUsers("");
  await a.query("insert into members values ('theirs', 2)");
  for (const dryRun of [true, false])
    await expect(move({ dryRun })).rejects.toMatchObject(refusal("shared_rows_undecided", "public.prefs (2)"));
  expect([a.staged(), await a.count("tenure.moves")]).toEqual([[], 0]);
});

test("a move that keeps shared rows adds what is missing under them, and counts what it kept", async () => {
  const { b, move } = await withUsers(`
    insert into users values (2, 'newer'), (9, 'h9'); insert into members values ('theirs', 2), ('theirs', 9);
    insert into prefs values (2, 2, 'newer'), (3, 9, 'another''s')`);
  await expect(move()).rejects.toMatchObject(refusal("key_taken", "--keep-shared public.users"));
  await expect(move({ keepShared })).rejects.toMatchObject(refusal("key_taken", /prefs_pkey.*id=3.*change or delete/));
  await b.query("update prefs set id = 9 where id = 3");
  expect((await move({ keepShared })).copied?.tables).toEqual(
    expect.arrayContaining([
      { name: "public.users", records: 2, present: 0, kept: 1 },
      { name: "public.prefs", records: 3, present: 0, kept: 1 },
    ]),
  );
  expect((await b.query("select value from prefs order by id")).map(({ value }) => value)).toEqual([
    "dark",
    "newer",
    "large",
    "another's",
  ]);
});

test.for([
  ["update users set hash = 'new' where id = 1", "public.users"],
  ["update prefs set value = 'new' where id = 1", "public.prefs"],
  ["delete from prefs where id = 1", "public.prefs"],
])("after %s on the source, an earlier try's copy is not taken for a shared row", async ([write = "", table]) => {
  const { a, b, move } = await withUsers("");
  await expect(
    move({}, { ...b.client, import: (request) => a.query(write).then(() => b.client.import(request)) }),
  ).rejects.toMatchObject(refusal("source_changed"));
  for (const options of [{}, { keepShared }])
    await expect(move(options)).rejects.toMatchObject(refusal("workspace_has_rows", `in ${table}; cancel the move`));
});
