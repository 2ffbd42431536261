// The model's schedulers, what their configs declare, and what the default schedules must therefore be.

import { expect } from "vitest";
import { preview, type Schedule, sql } from "../../../sdk/index.ts";
import { adoptSchedule } from "../../../services/scheduler/defaults/adopt.ts";
import { type Replica, replicaOf } from "../defaults/support.ts";
import type { Scene } from "../dispatch/support/scene.ts";
import type { Book, Row } from "./book.ts";
import { recurrenceOf, type Rule } from "./oracle.ts";

/** One kind's default, in one version of the config. */
interface Declared {
  rule: Rule;
  price: number;
  jitterSeconds: number;
  onlyPro: boolean;
}

type Version = Record<"each" | "global", Declared | undefined>;

export interface Story {
  stage: Scene & { holder: Awaited<ReturnType<Scene["begin"]>> };
  /** Those of the kinds `each` and `global`. */
  books: Book[];
  options: object;
  calendars: any;
  zones: string[];
  now(): number;
  chance(odds: number): boolean;
  pick<T>(items: readonly T[]): T;
  randomRule(cadence?: Rule["cadence"]): Rule;
  note(book: Book, text: string): void;
  get(book: Book): Promise<Schedule>;
  call(book: Book, name: string, request?: object): Promise<any>;
  rowsOf(book: Book): Promise<Row[]>;
  about(book: Book, work: () => unknown): Promise<void>;
}

const same = (one: unknown, other: unknown) => JSON.stringify(one) === JSON.stringify(other);

export function deploysOf(story: Story) {
  const { stage, books, calendars, now, chance, pick, randomRule, note, get, about } = story;
  const declare = (rule = randomRule()): Declared => ({ rule, price: now() % 1e6, jitterSeconds: 0, onlyPro: false });
  const versions: Version[] = [{ each: declare(), global: declare() }];
  const inForce: Version = { each: undefined, global: undefined };
  let running: { version: Version; replica: Replica; seenTime?: number }[] = [];
  const killed: typeof running = [];
  const records = new Map(books.map(({ workspaceId }) => [workspaceId, { zone: "UTC", isPro: true }]));

  function kindOf(declared: Declared | undefined, key: "everyWorkspace" | "global") {
    if (declared === undefined) return story.options;
    const { timeZone, ...recurrence } = recurrenceOf(declared.rule);
    const schedule = {
      recurrence: key === "global" ? { ...recurrence, timeZone } : recurrence,
      payload: { price: declared.price },
      ...(key !== "global" && declared.onlyPro && { where: (workspace) => sql.fragment`${workspace}.is_pro` }),
    };
    return { ...story.options, jitterSeconds: declared.jitterSeconds, [key]: schedule };
  }

  function configOf({ each, global }: Version) {
    return {
      calendars,
      kinds: { job: story.options, each: kindOf(each, "everyWorkspace"), global: kindOf(global, "global") },
    };
  }

  function start(version: Version) {
    running.push({ version, replica: replicaOf(stage.store, configOf(version)) });
    return beat();
  }

  function changed(declared: Declared | undefined): Declared | undefined {
    if (declared === undefined) return declare();
    const other = randomRule(declared.rule.cadence);
    const parts = (["spelling", "day", "hour", "zone", "roll"] as const).filter(() => chance(0.5));
    const moved = {
      ...declared,
      rule: { ...declared.rule, ...Object.fromEntries(parts.map((part) => [part, other[part]])) },
    };
    return pick([
      moved,
      moved,
      moved,
      { ...declared, rule: { ...randomRule(), zone: declared.rule.zone } },
      { ...moved, price: declared.price + 1, jitterSeconds: 1 - declared.jitterSeconds },
      { ...declared, onlyPro: !declared.onlyPro },
      undefined,
    ]);
  }

  /** What a default schedule is to be. Undefined while it is not to run. */
  function wanted(book: Book) {
    const [declared, { zone, isPro }] = [inForce[book.kind], records.get(book.workspaceId)!];
    if (declared === undefined || (book.kind === "each" && declared.onlyPro && !isPro)) return undefined;
    const { own } = book;
    const rule = { ...(own.has("rule") ? book.rule : declared.rule) };
    rule.zone = own.has("zone") ? book.rule.zone : book.kind === "global" ? declared.rule.zone : zone;
    return { rule, price: own.has("price") ? book.prices.at(-1)!.price : declared.price };
  }

  /** Holds what the config has done to a schedule against the model, and notes it. Unless `mustFollow`, it may have done nothing. */
  async function observe(book: Book, before: Awaited<ReturnType<typeof snapshot>>, mustFollow: boolean) {
    const [after, due] = [await get(book), wanted(book)];
    expect([after.pauseReason, after.state === "paused"], "its pause").toEqual([
      before.pauseReason,
      before.state === "paused",
    ]);
    if (after.version === before.version && !mustFollow) return;
    const wasWithdrawn = Boolean(before.declared?.withdrawn);
    expect(after.declared?.withdrawn, "whether it is withdrawn").toBe(due === undefined);
    if (!due && !wasWithdrawn) book.withdrawals.push([now(), Infinity]);
    if (due && wasWithdrawn) book.withdrawals.at(-1)![1] = book.liveTime = now();
    if (after.version > before.version)
      note(book, `the config makes it ${JSON.stringify([after.recurrence, after.payload, after.declared])}`);
    if (due === undefined) return expect(after.recurrence).toEqual(before.recurrence);
    const ruled = book.own.has("rule")
      ? { ...after.recurrence, start: before.recurrence!.start }
      : preview({ recurrence: recurrenceOf(due.rule) }, "UTC", { calendars }).recurrence;
    expect([after.recurrence, after.payload]).toEqual([{ ...ruled, timeZone: due.rule.zone }, { price: due.price }]);
    if (!same(after.payload, before.payload)) book.prices.push({ from: now(), price: due.price });
    if (same(after.recurrence, before.recurrence)) return;
    book.terms.push({ from: now(), rule: due.rule, answer: "once" });
    // Nobody is asked, so it may skip only what a move takes to a time when the schedule was not running.
    const dropped = (await story.rowsOf(book)).filter(
      ({ code, time }) => code === "retimed" && !before.rows.some((row) => row.time === time),
    );
    if (after.state !== "paused") expect(dropped.filter(({ time }) => time > book.liveTime + 120_000)).toEqual([]);
    book.mayRetime ||= dropped.length > 0;
  }

  const snapshot = async (book: Book) => ({ ...(await get(book)), rows: await story.rowsOf(book) });

  /** All replicas beat. A declaration that all the living have is then in force. */
  async function beat() {
    for (let round = 0; round < 3; round++) for (const { replica } of running) await replica.beat();
    for (const each of running) each.seenTime = now();
    const living = [...running, ...killed.filter(({ seenTime }) => Math.abs(now() - seenTime!) <= 30_000)];
    for (const kind of ["each", "global"] as const) {
      const [first, ...others] = living.map(({ version }) =>
        JSON.stringify(configOf(version).kinds[kind], (_, value) => (typeof value === "function" ? "where" : value)),
      );
      if (others.every((other) => other === first)) inForce[kind] = living[0]!.version[kind];
    }
  }

  /** One replica makes a pass. It may be killed half-way, or find a schedule locked. */
  async function reconcile(mayFail = true) {
    await beat();
    const worker = pick(running);
    const defaults = books.filter(({ id, kind }) => id === kind);
    const before = await Promise.all(defaults.map(snapshot));
    const held = mayFail && chance(0.2) ? pick(defaults) : undefined;
    await stage.holder.query("begin");
    await stage.holder.query("select from tenure.schedules where workspace_id = $1 and id = $2 for update", [
      held?.workspaceId,
      held?.id,
    ]);
    const isDone = await worker.replica.work(mayFail && chance(0.4) ? pick([0, 1, 2, 3, 4, 5, 6, 7]) : Infinity);
    await stage.holder.query("rollback");
    for (const [index, book] of defaults.entries()) {
      // A replica applies no condition but its own, and looks for what a removal has left only now and then.
      const declared = inForce[book.kind];
      const isAble = declared ? book.kind === "global" || !declared.onlyPro || worker.version.each?.onlyPro : !mayFail;
      await about(book, () => observe(book, before[index]!, isDone && book !== held && isAble === true));
    }
    if (isDone) return;
    running = running.filter((each) => each !== worker);
    killed.push(worker);
    await start(worker.version);
  }

  async function stopAllBut(count: number) {
    for (const { replica } of running.splice(0, running.length - count)) await replica.leave();
  }

  /** A rolling deploy or a rollback. It may stay half-done, with both versions running. */
  async function deploy() {
    const last = versions.at(-1)!;
    const next = { each: changed(last.each), global: chance(0.5) ? changed(last.global) : last.global };
    versions.push(chance(0.35) ? (versions.at(-2) ?? next) : next);
    await start(versions.at(-1)!);
    if (chance(0.3)) await reconcile();
    await stopAllBut(pick([1, 1, 1, 2]));
    await reconcile();
  }

  async function changeRecord() {
    const { workspaceId } = pick(books.filter(({ kind }) => kind === "each"));
    const record = records.get(workspaceId)!;
    // The single time of acme is checked in UTC.
    Object.assign(
      record,
      workspaceId !== "acme" && chance(0.6) ? { zone: pick(story.zones) } : { isPro: !record.isPro },
    );
    await stage.rows(
      sql.unsafe`update platform.workspaces set time_zone = ${record.zone}, is_pro = ${record.isPro} where id = ${workspaceId}`,
    );
    await reconcile();
  }

  /** A default is reset, and a schedule from before the default is adopted. */
  async function reset(book: Book) {
    const declared = inForce[book.kind];
    const before = await snapshot(book);
    if (declared === undefined || (before.declared ? before.declared.withdrawn : false) !== false || !wanted(book))
      return;
    if (book.id === book.kind) await story.call(book, "reset");
    else {
      note(book, "adopt");
      const { context } = replicaOf(stage.store, configOf(inForce));
      await stage.db.transaction((tx) =>
        adoptSchedule(context, tx, { workspaceId: book.workspaceId, scheduleId: book.id, reset: true }),
      );
      book.id = book.kind;
    }
    book.own.clear();
    await observe(book, before, true);
  }

  return {
    steps: [
      [4, deploy],
      [2, changeRecord],
      [3, () => reconcile()],
      [3, () => ((book) => about(book, () => reset(book)))(pick(books))],
    ] as [number, () => Promise<unknown>][],

    /** The first deploy, which gives their defaults to the workspaces that have no schedule. */
    async begin() {
      await start(versions[0]!);
      await running[0]!.replica.work();
      for (const book of books.filter(({ id, kind }) => id === kind)) {
        const { rule, price } = wanted(book)!;
        Object.assign(book, {
          savedTime: now(),
          liveTime: now(),
          savedRule: rule,
          terms: [{ from: now(), rule }],
          prices: [{ from: 0, price }],
        });
      }
    },

    /** A last deploy, which covers everybody. */
    async end() {
      const [each, global] = (["each", "global"] as const).map((kind) => ({
        ...versions.findLast((version) => version[kind])![kind]!,
        onlyPro: false,
      }));
      await start({ each, global });
      await stopAllBut(1);
      await reconcile(false);
    },
  };
}
