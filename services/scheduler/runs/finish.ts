import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { hasLimits } from "../kinds/kind.ts";
import { type ArchivedRun, archiveRuns, reportArchived } from "./archive.ts";
import type { Ending } from "./ending.ts";
import { askedRows, findAttempts, keyOf, type KindFilter, type Lease, ofKinds } from "./leases.ts";
import { settle } from "./settle.ts";
import { notifyDue, type RunStore } from "./store.ts";
import { deleteRuns, updateRuns } from "./transitions.ts";

export interface Finish extends Lease {
  ending: Ending;
  /** True if the run is known to be, which saves a statement. */
  watched?: boolean;
}

/** `busy`: the row is locked, so ask again. `none`: the attempt had already ended, or its lease is lost. */
export type FinishResult = "recorded" | "busy" | "none";

/** Records how attempts ended. A run that its handler's own transaction completed stays succeeded, whatever is said. */
export async function finishRuns(
  store: RunStore,
  finishes: readonly Finish[],
  kinds?: KindFilter,
): Promise<FinishResult[]> {
  const { results, archived, report } = await store.db.transaction(async (tx) => {
    const awaited = finishes.filter(({ watched, ending }) => watched && ending.type === "succeeded");
    const [unwatched, releasing] = [
      await archiveUnwatched(store, tx, finishes, kinds),
      await archiveAndRelease(store, tx, awaited, kinds),
    ];
    const archived = [...unwatched, ...releasing];
    const done = new Set([
      ...unwatched.map(({ ordinal }) => finishes[ordinal - 1]),
      ...releasing.map(({ ordinal }) => awaited[ordinal - 1]),
    ]);
    const rest = finishes.filter((finish) => !done.has(finish));
    const endedNow = await endAttempts(tx, rest, kinds);
    const recorded = new Set(endedNow.map(keyOf));
    const open = await findAttempts(
      tx,
      rest.filter((finish) => !recorded.has(keyOf(finish))),
      kinds,
    );
    const busy = new Set(open.filter(({ phase }) => phase === "leased").map(keyOf));
    const resultOf = (finish: Finish): FinishResult =>
      done.has(finish) || recorded.has(keyOf(finish)) ? "recorded" : busy.has(keyOf(finish)) ? "busy" : "none";
    const ended = [...endedNow, ...open.filter(({ phase }) => phase === "ended")].map(({ scheduleKey }) => scheduleKey);
    return { results: finishes.map(resultOf), archived, report: await settle(store, tx, ended, archived) };
  });
  reportArchived(store, archived);
  report();
  return results;
}

/** The usual case, in one statement: a success that its schedule need not hear of, so the schedule is not touched. */
async function archiveUnwatched(
  store: RunStore,
  tx: Transaction,
  finishes: readonly Finish[],
  kinds: KindFilter,
): Promise<readonly ArchivedRun[]> {
  if (finishes.every(({ watched }) => watched)) return [];
  const asked = askedRows(finishes, { succeeded: ["bool", ({ ending }) => ending.type === "succeeded"] });
  const leaving = deleteRuns("archiveUnwatched", { asked, where: ofKinds(kinds) });
  return archiveRuns(tx, leaving, sql.fragment`'succeeded'`, store.log.isLevelEnabled("debug"));
}

/** The usual case for a schedule that is behind: a success that only has to let the next run go. */
async function archiveAndRelease(
  store: RunStore,
  tx: Transaction,
  successes: readonly Finish[],
  kinds: KindFilter,
): Promise<readonly ArchivedRun[]> {
  if (successes.length === 0) return [];
  const unlimited = [...store.kinds.values()].filter((kind) => !hasLimits(kind)).map(({ name }) => name);
  const leaving = deleteRuns("archiveSuccess", {
    asked: askedRows(successes),
    where: sql.fragment`${ofKinds(kinds)} and ${ofKinds(unlimited)}`,
    beside: sql.fragment`
      select from tenure.schedules where key = run.schedule_key and failure_streak = 0 and wait_reason is null
      for no key update skip locked`,
  });
  const releasing = sql.fragment`
    update tenure.schedules set claim_at = tenure.now() where key = any (array(select schedule_key from moved))`;
  const archived = await archiveRuns(
    tx,
    leaving,
    sql.fragment`'succeeded'`,
    store.log.isLevelEnabled("debug"),
    releasing,
  );
  // A direct kind's worker claims the next run itself.
  if (archived.some(({ kind }) => store.kinds.get(kind)?.delivery === "stream")) await notifyDue(tx);
  return archived;
}

/** Ends attempts, which are then to be settled. Returns those whose lease was still theirs. */
export async function endAttempts(
  tx: Transaction,
  finishes: readonly Finish[],
  kinds: KindFilter,
): Promise<readonly (Lease & { scheduleKey: number })[]> {
  if (finishes.length === 0) return [];
  const asked = askedRows(finishes, {
    ending: ["text", ({ ending }) => ending.type],
    code: ["text", ({ ending }) => ending.code],
    message: ["text", ({ ending }) => ending.message],
    detail: ["text", ({ ending }) => ending.detail],
    delay: ["float8", ({ ending }) => ending.delaySeconds],
  });
  const ending = updateRuns(
    "finish",
    { asked, where: ofKinds(kinds) },
    sql.fragment`
      ending = asked.ending, outcome_code = asked.code, outcome_message = asked.message, error_detail = asked.detail,
      cause = case when asked.code = 'error' then tenure.cause_of(asked.detail, r.workspace_id, r.schedule_id) end,
      due_at = coalesce((select tenure.now()) + asked.delay * interval '1 second', r.due_at),
      deferred_seconds = r.deferred_seconds + coalesce(asked.delay, 0)`,
  );
  return tx.any(
    typed<Lease & { scheduleKey: number }>`${ending} returning r.id, r.lease, r.schedule_key::float8 as "scheduleKey"`,
  );
}
