// The model's suspensions and locked pauses. Each suspension of `acme` has its own `whileSuspended`, as after a deploy.

import { expect } from "vitest";
import { sql, type TenureError } from "../../../sdk/index.ts";
import type { Grant } from "../../../services/scheduler/runs/start.ts";
import { releaseAvailable } from "../../../services/scheduler/runs/unavailable.ts";
import { setWorkspace } from "../../support/database.ts";
import type { Book } from "./book.ts";

/** The database's clock steps back by less than this. */
const slack = 120_000;
const permissions = ["job", "each"].flatMap((kind) => ["read", "create", "manage"].map((verb) => `${kind}.${verb}`));

export function suspensionsOf({ stage, books, now, chance, pick, note, call, rowsOf, about, passTime }) {
  const ofAcme = (books as Book[]).filter(({ workspaceId }) => workspaceId === "acme");
  /** Set during a suspension. */
  let policy: "wait" | "skip" | "run" | undefined;
  /** The latest time at which the workspace was suspended under each. */
  const lastUnder = { wait: 0, skip: 0, run: 0 };
  /** Occurrences that were seen to wait for a suspension's end. */
  const waited = new Map<Book, number[]>();
  const locked = new Set<Book>();

  async function setSuspended(suspended: boolean) {
    if (policy) lastUnder[policy] = now();
    policy = suspended ? pick(["wait", "skip", "skip", "run"]) : undefined;
    for (const kind of policy ? ["job", "each"] : []) stage.store.kinds.get(kind).whileSuspended = policy;
    for (const book of ofAcme) note(book, policy ? `suspended: ${policy}` : "enabled");
    await setWorkspace(stage.db, "acme", { status: suspended ? "suspended" : "enabled" });
    await releaseAvailable(stage.store, new AbortController().signal);
  }

  /** Time passes in a suspension, and all is claimed that can be. */
  async function passSuspended() {
    if (!policy) await setSuspended(true);
    await passTime(() => releaseAvailable(stage.store, new AbortController().signal));
    const overdue = await stage.rows(sql.unsafe`
      select id, tenure.ms(next_at) as time from tenure.schedules s
      where workspace_id = 'acme' and due_at <= tenure.now()
        and not exists (select from tenure.kinds where kind = s.kind and held_at is not null)`);
    if (policy !== "wait") expect(overdue, `what is overdue under ${policy}`).toEqual([]);
    for (const { id, time } of overdue) {
      const book = ofAcme.find((each) => each.id === id)!;
      waited.set(book, [...(waited.get(book) ?? []), time]);
    }
    if (chance(0.6)) await setSuspended(false);
  }

  async function lock(book: Book) {
    const isLocked = chance(0.8);
    await call(book, "pause", { locked: isLocked });
    book.pausedTime ??= now();
    if (isLocked) locked.add(book);
    else locked.delete(book);
  }

  /** One of the workspace's people, who has every permission, tries to get round a lock. */
  async function tryLock() {
    const book: Book | undefined = pick([...locked].filter(({ kind }) => kind !== "global"));
    if (book === undefined) return;
    const caller = { type: "user", subject: "ada", workspaceId: book.workspaceId, permissions };
    const [run] = await rowsOf(book);
    const [name, request] = pick([
      ["resume", { catchUp: true }],
      ["trigger", {}],
      ["backfill", { startTime: new Date(book.savedTime + slack), acrossTimingChange: true }],
      run ? ["retryRun", { runId: run.id }] : ["resume", {}],
      ["duplicate", {}],
      ["delete", {}],
      ["pause", { locked: false }],
    ]);
    const reason = await call(book, name, { ...request, caller }).catch((error: TenureError) => error.reason);
    const isShutOut = policy !== undefined && book.workspaceId === "acme";
    await about(book, () => expect(reason, name).toBe(isShutOut ? "workspace_unavailable" : "pause_locked"));
  }

  return {
    steps: [
      [2, passSuspended],
      [0.7, () => setSuspended(!policy && chance(0.5))],
      [2, lock],
      [2, tryLock],
    ] as [number, (book: Book) => Promise<unknown>][],
    setSuspended,
    isSuspended: () => policy !== undefined,

    /** Of a call that has succeeded. */
    noteCall(book: Book, name: string) {
      if (name === "resume" || name === "delete") locked.delete(book);
      if (name === "delete") waited.delete(book);
    },

    checkGrant(book: Book, { dueInSuspension, occurrenceTime, trigger }: Grant) {
      const isOfAcme = book.workspaceId === "acme";
      if (isOfAcme) expect(policy ?? "run", "the policy of the suspension that it started in").toBe("run");
      if (trigger === "schedule" && waited.get(book)?.includes(occurrenceTime))
        expect(dueInSuspension, "that it is told of the suspension").toBe(true);
      const lastWait = policy ? now() : Math.max(lastUnder.wait, lastUnder.skip);
      if (dueInSuspension) expect(occurrenceTime).toBeLessThanOrEqual(isOfAcme ? lastWait + slack : 0);
    },

    /** No operation but a resume or an unlock lifts a lock, and nothing is skipped for a suspension that has ended. */
    async checkStep() {
      const rows = await stage.rows(sql.unsafe`
        select workspace_id, id, pause_locked and state = 'paused' as is_locked, (
          select coalesce(tenure.ms(max(skipped_through)), 0) from tenure.runs r
          where r.workspace_id = s.workspace_id and tenure.is_run_of(r.id, s.key) and outcome_code = 'suspended') as through
        from tenure.schedules s`);
      const lastSkip = policy === "skip" ? now() : lastUnder.skip;
      for (const book of books as Book[]) {
        const row = rows.find(({ workspace_id, id }) => workspace_id === book.workspaceId && id === book.id);
        await about(book, () => {
          expect(row.is_locked, "its lock").toBe(locked.has(book));
          expect(row.through, "what a suspension skipped").toBeLessThanOrEqual(
            ofAcme.includes(book) ? lastSkip + slack : 0,
          );
        });
      }
    },
  };
}
