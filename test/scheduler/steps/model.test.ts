// One run after another goes through a seeded mix of all that can happen to it. The attempts are the worker's own, taken
// by hand. Whatever happens, each piece of work is written once, in order, at one price, and replays what it returned.

import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import * as fc from "fast-check";
import { Registry } from "prom-client";
import { expect, onTestFinished, test } from "vitest";
import { moveWorkspace, Refusal, type Run, sql, type Transaction } from "../../../sdk/index.ts";
import { cancelRuns, holdKind, releaseKind, retryRuns } from "../../../sdk/operator.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { runMetrics } from "../../../services/scheduler/metrics.ts";
import { claim } from "../../../services/scheduler/runs/claim.ts";
import { interruption } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { expireLeases } from "../../../services/scheduler/runs/leases.ts";
import { startRuns } from "../../../services/scheduler/runs/start.ts";
import { openRunDatabase } from "../../../services/scheduler/runs/store.ts";
import { releaseAvailable } from "../../../services/scheduler/runs/unavailable.ts";
import { Attempt } from "../../../services/scheduler/worker/attempt.ts";
import { daily, site, workspaceId } from "../../lifecycle/sites.ts";
import { insertEffect } from "../dispatch/support/scene.ts";

const pages = 4;
const actor = "ada";
const fates = ["nothing", "throw", "refuse", "kill", "freeze", "stop", "cancel", "hold", "unheard commit"] as const;
const changes = ["rename", "insert", "edit", "thaw"] as const;
/** A move takes as long as all the rest, so there are few. */
const moveEvery = 30;

/** A piece of work. A deploy can change its name, but it stays the same work. */
interface Unit {
  id: string;
  name: string;
  type: "step" | "loop" | "effect";
}

async function openSite(staging?: string) {
  const deployment = await site({}, staging);
  const config = resolveConfig({ kinds: { bill: { maxAttempts: 2, breaker: false, handler() {} } } });
  const db = await openRunDatabase(deployment.env.TENURE_DATABASE_URL, 2);
  onTestFinished(() => db.close());
  return {
    ...deployment,
    store: { ...config, db, log: deployment.log, metrics: runMetrics(new Registry()) },
    operator: { ...config, changesManaged: true, db: deployment.db },
  };
}

test.for([1, 2])("steps are done exactly once through every kind of trouble, seed %i", async (seed) => {
  let here = await openSite();
  let there = await openSite(here.staging);
  await there.set("provisioning");
  await here.change("create", { ...daily, paused: true, payload: { price: 0 } });

  let program: Unit[] = [];
  let runId = "";
  let [serial, moves] = [0, 0];
  let time = Date.parse("2030-03-01T00:00:00Z");
  /** By unit: what the handler was first given as its result. */
  const results = new Map<string, unknown>();
  const keys = new Map<string, string>();
  const frozen: (() => Promise<unknown>)[] = [];
  const happened = new Set<string>();
  const faults: string[] = [];

  const current = async () =>
    (await here.library.listRuns(here.db.pool, { workspaceId, scheduleId: "daily" })).runs.find(
      ({ id }) => id === runId,
    )!;
  const written = async (): Promise<string[]> =>
    (await here.query(`select note from effects where run_id = '${runId}' order by at`)).map(({ note }) => note);
  const passTime = () => here.setClock(new Date((time += 120_000)).toISOString());
  const thaw = () => Promise.all(frozen.splice(0).map((resume) => resume()));

  async function begin() {
    program = (["step", "loop", "effect", "step"] as const).map((type, index) => ({
      id: `u${index}`,
      name: `u${index}`,
      type,
    }));
    results.clear();
    keys.clear();
    runId = ((await here.change("trigger")) as { id: string }).id;
  }

  async function handle(run: Run, units: Unit[], inWork: () => Promise<void>) {
    const write = async (tx: Transaction, note: string) => {
      await tx.query(insertEffect(run, `${note} at ${Number(run.payload.price)}`));
      await inWork();
      return randomUUID();
    };
    for (const { id, name, type } of units) {
      const result = await {
        step: () => run.step(name, (tx) => write(tx, id)),
        loop: () =>
          run.loop<number>(name, (tx, page = 0) =>
            write(tx, `${id}.${page}`).then(() => (page + 1 < pages ? page + 1 : null)),
          ),
        effect: () =>
          run.effect(name, async (key) => {
            if (results.has(id)) faults.push(`${id} was called after it had been remembered`);
            if ((keys.get(name) ?? key) !== key) faults.push(`${name} had two keys`);
            keys.set(name, key);
            await inWork();
            return randomUUID();
          }),
      }[type]();
      if (results.has(id) && results.get(id) !== result) faults.push(`${id} replayed another result`);
      results.set(id, result);
    }
    await run.commit((tx) => write(tx, "commit"));
  }

  /** Its fate strikes in the piece of work with this number. */
  async function attempt(fate: (typeof fates)[number], at: number) {
    const { store, operator, db, library } = here;
    await passTime();
    await store.db.transaction((tx) => claim(store, tx, "bill", [{ workspaceId, most: 1 }]));
    const [grant] = await startRuns(
      store,
      [...store.kinds.values()],
      [{ runId, workspaceId, lease: randomUUID(), holdSuspect: false }],
    );
    if (typeof grant !== "object") throw new Error(`The run did not start: ${JSON.stringify(await current())}`);

    // An operator acts from outside the handler's transaction.
    const outside = AsyncLocalStorage.snapshot();
    const stopping = new AbortController();
    const [stuck, resumed] = [Promise.withResolvers<"stuck">(), Promise.withResolvers<void>()];
    let [calls, isDeaf] = [0, false];
    let atCancel: string[] | undefined;
    async function inWork() {
      if (calls++ !== at) return;
      happened.add(fate);
      if (fate === "throw") throw new Error("down");
      if (fate === "refuse") throw new Refusal("no", "No");
      if (fate === "stop") stopping.abort();
      if (fate === "hold") await holdKind(operator, { kind: "bill", actor });
      isDeaf = fate === "unheard commit";
      if (fate === "cancel") {
        const { changed } = await cancelRuns(operator, { actor, filter: { runIds: [runId], statuses: ["running"] } });
        if (changed > 0) atCancel = await written();
      }
      if (fate !== "kill" && fate !== "freeze") return;
      stuck.resolve("stuck");
      await resumed.promise;
    }
    const afterProgress = (_: string, state: string) => {
      if (isDeaf && state === "saved") throw new Error("The answer was lost");
    };
    const units = structuredClone(program);
    const kind = { ...store.kinds.get("bill")!, handler: (run: any) => handle(run, units, () => outside(inWork)) };
    const tools = { db, schedules: library, workspaces: store.workspaces, afterProgress };
    const running = new Attempt([grant], kind, tools, store.log, Infinity, {
      stopping: stopping.signal,
      othersWait: () => false,
    });
    const finish = async () => finishRuns(store, [{ ...grant, ending: await running.ending }]);

    if ((await Promise.race([running.ending, stuck.promise])) === "stuck") {
      if (fate === "kill") running.giveUp(interruption("killed"));
      else if (frozen.push(() => (resumed.resolve(), finish())) > 3) await frozen.shift()!();
      await passTime();
      await expireLeases(store, Infinity);
    } else await finish();
    if (atCancel) expect(await written()).toEqual(atCancel);
    if (fate === "hold" && calls > at) await releaseKind(operator, { kind: "bill", actor });
  }

  /** As an operator would who knows what the deploys did. */
  async function retry() {
    const { status, outcomeCode, steps } = await current();
    const unitOf = (name: string) => program.find(({ id }) => id === name.split("-")[0])!;
    const stale = steps.filter(({ name }) => unitOf(name).name !== name);
    const reached = Math.max(...steps.map(({ name }) => program.indexOf(unitOf(name))), 0);
    const added = program.slice(0, reached).filter((unit) => !steps.some(({ name }) => unitOf(name) === unit));
    const told = outcomeCode === "steps_changed" && {
      renamedSteps: Object.fromEntries(stale.map(({ name }) => [name, unitOf(name).name])),
      acceptedSteps: added.map(({ name }) => name),
    };
    happened.add(outcomeCode);
    if (told) expect(stale.length + added.length, "a run was stopped for nothing").toBeGreaterThan(0);
    const filter = { runIds: [runId], statuses: [status] };
    expect(await retryRuns(here.operator, { actor, filter, ...told })).toMatchObject({ changed: 1 });
  }

  async function move() {
    if ((await current()).steps.length > 0) happened.add("move");
    await here.set("active", "suspended");
    await there.setClock(new Date(time).toISOString());
    await moveWorkspace(here.client, there.client, workspaceId, { bucket: "exports" });
    await there.set("active");
    await thaw();
    await here.erase({ livesAt: there.client });
    expect(await here.query("select from tenure.steps")).toEqual([]);
    [here, there] = [there, here];
    await releaseAvailable(here.store, new AbortController().signal);
  }

  /** Returns true once the run has succeeded. */
  async function check(): Promise<boolean> {
    const notes = await written();
    expect(faults).toEqual([]);
    expect(new Set(notes.map((note) => note.split(" at ")[1])).size, notes.join()).toBeLessThan(2);
    const done = notes.map((note) => note.split(" at ")[0]!);
    expect(done).toEqual([...new Set(done)]);
    const { status } = await current();
    expect(done.includes("commit")).toBe(status === "succeeded");
    if (status !== "succeeded") return false;
    const expected = program.flatMap(({ id, type }) =>
      type === "loop" ? Array.from({ length: pages }, (_, page) => `${id}.${page}`) : type === "step" ? [id] : [],
    );
    expect(done.toSorted()).toEqual([...expected, "commit"].sort());
    return true;
  }

  const round = fc.record({
    fate: fc.constantFrom(...fates),
    at: fc.nat(2),
    change: fc.constantFrom(...changes, undefined, undefined),
    place: fc.nat(3),
  });
  const rounds = await fc.sample(round, { seed, numRuns: 80, unbiased: true });
  await begin();
  for (const [index, { fate, at, change, place }] of rounds.entries()) {
    if (["failed", "refused", "cancelled"].includes((await current()).status)) await retry();
    await attempt(fate, at);
    if (await check()) {
      happened.add("success");
      await thaw();
      await check();
      await begin();
      continue;
    }
    if (change === "rename") program[place]!.name = `${program[place]!.id}-${++serial}`;
    if (change === "insert") program.splice(place, 0, { id: `n${++serial}`, name: `n${serial}`, type: "step" });
    if (change === "edit")
      await here.db.pool.query(sql.unsafe`update tenure.schedules set payload = ${sql.jsonb({ price: ++serial })}`);
    if (change === "thaw") await thaw();
    if (index >= moveEvery * (moves + 1) && (await current()).steps.length > 0) await move().then(() => moves++);
    await check();
  }
  await thaw();
  await check();
  expect([...happened]).toEqual(
    expect.arrayContaining([...fates, "success", "move", "steps_changed", "cancelled", "no"]),
  );
});
