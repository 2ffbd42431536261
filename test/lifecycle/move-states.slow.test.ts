import { expect, test } from "vitest";
import { cancelMove, type LifecycleClient } from "../../sdk/index.ts";
import { refusal } from "./harness.ts";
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
      ["moved:bill"],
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
    if (!state.endsWith("ing"))
      await expect(cancelMove(a.client, undefined, workspaceId)).rejects.toMatchObject(
        refusal("move_conflict", "--to"),
      );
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
    await b.erase();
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
  await move({}, a.client, c.client);
  await expect(move()).rejects.toMatchObject(refusal("move_conflict", "this target does not have"));
  await expect(cancelMove(a.client, b.client, workspaceId)).rejects.toMatchObject(refusal("move_conflict"));
  expect([await a.kinds(), await b.kinds(), await c.kinds(), await c.query("select id from keys order by 1")]).toEqual([
    ["moved:bill"],
    ["moved:bill"],
    ["bill"],
    [{ id: 1 }, { id: 2 }],
  ]);
});
