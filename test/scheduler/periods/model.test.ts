// Seeded stories in which schedules of every sort go through every operation that changes what they owe, and default
// schedules also through deploys and rollbacks, some of them killed half-way. For a long run:
// TENURE_TEST_OPERATIONS=100000 TENURE_TEST_SEED=7000 npm test -- test/scheduler/periods/model

import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { schedules, sql, type TenureError } from "../../../sdk/index.ts";
import { forgiveOutage } from "../../../services/scheduler/operator/recovery.ts";
import { fault, refusal, success } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { startRuns } from "../../../services/scheduler/runs/start.ts";
import { setScene } from "../dispatch/support/scene.ts";
import { Book, type Row } from "./book.ts";
import { deploysOf } from "./deploys.ts";
import { beatsOf, cadences, clockOf, instantOf, nextPeriod, periodOf, recurrenceOf, type Rule } from "./oracle.ts";
import { suspensionsOf } from "./suspensions.ts";

const operations = Number(process.env.TENURE_TEST_OPERATIONS ?? 1500);
const firstSeed = Number(process.env.TENURE_TEST_SEED ?? 1);
const [minute, hour, day] = [60_000, 3_600_000, 86_400_000];
const zones = ["UTC", "Europe/London", "America/New_York", "Asia/Tokyo", "Pacific/Auckland", "Pacific/Honolulu"];
const calendars = { bank: { holidays: ["2027-12-25", "2030-04-01", "2030-05-27", "2030-07-01", "2039-12-25"] } };
const options = { maxAttempts: 1, pauseAfterFailures: 3 };
const signal = new AbortController().signal;

/** A story keeps to cadences of about one size, so that its waits pass a few periods of each. */
const scales = [
  {
    waits: [1, 4, 7, 13, 26, 50].map((hours) => hours * hour),
    cadences: ["sixHourly", "daily", "daily", "weekdays", "twiceWeekly", "weekly"],
  },
  {
    waits: [0.2, 1, 2, 4, 9, 16].map((days) => days * day),
    cadences: ["twiceWeekly", "weekly", "weekly", "twiceMonthly", "monthly"],
  },
  {
    waits: [1, 4, 9, 17, 35, 100].map((days) => days * day),
    cadences: ["twiceMonthly", "monthly", "monthly", "quarterly", "quarterly", "yearly"],
  },
] as const;

/** Mulberry32. */
function randomOf(seed: number) {
  const next = () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let mixed = Math.imul(seed ^ (seed >>> 15), 1 | seed);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  return {
    chance: (odds: number) => next() < odds,
    pick: <T>(items: readonly T[]) => items[Math.floor(next() * items.length)]!,
    next,
  };
}

async function openStage() {
  const scene = await setScene({ job: options, each: options, global: options });
  // A clock that stands still between steps makes a seed repeat exactly.
  await scene.db.pool.query(sql.unsafe`
    create table clock as select now() as time;
    create or replace function tenure.now() returns timestamptz language sql stable as 'select time from public.clock';
    insert into tenure.kinds (kind) values ('job');
    alter table platform.workspaces add is_pro boolean;
    insert into platform.workspaces (id) values ('initech')`);
  const holder = await scene.begin();
  await holder.query("rollback");
  return { ...scene, holder, library: schedules({ ...scene.config, calendars }) };
}

async function tell(stage: Awaited<ReturnType<typeof openStage>>, seed: number, length: number) {
  const { db, store, library } = stage;
  const { chance, pick, next } = randomOf(seed);
  const scale = pick(scales);
  const books = Array.from(
    { length: 6 },
    (_, index) => new Book(`s${index}`, pick(["all", "all", "all", "all", "latest", "skip"])),
  );
  // One workspace has a schedule from before the default, until that is adopted.
  const declared = [
    new Book("each", "all", "acme", "each"),
    new Book("each", "all", "globex", "each"),
    new Book("old", "all", "initech", "each"),
    new Book("global", "all", "(global)", "global"),
  ];
  books.push(...declared);
  let now = Date.parse("2030-01-01T00:00:07Z") + Math.floor(next() * 525_000) * minute;
  const failures: string[] = [];
  let isHeld = false;

  const query = (statement: ReturnType<typeof sql.unsafe>) => db.pool.query(statement);
  const setTime = (time: number) => query(sql.unsafe`update clock set time = tenure.instant(${(now = time)})`);
  const note = (book: Book, text: string) => book.log.push(`${new Date(now).toISOString()} ${text}`);
  const scope = ({ id, workspaceId }: Book) => ({ workspaceId, scheduleId: id });
  const get = (book: Book) => library.get(db.pool, scope(book));
  async function call(book: Book, name: string, request: object = {}): Promise<any> {
    note(book, `${name} ${JSON.stringify(request).replaceAll('"', "")}`);
    const answer = await db.transaction((tx) =>
      library[name](tx, { ...(name === "create" ? { workspaceId: book.workspaceId } : scope(book)), ...request }),
    );
    suspensions.noteCall(book, name);
    note(book, `  -> ${answer.length ?? answer.state ?? ""} ${answer.warnings?.map(({ code }) => code) ?? ""}`);
    return answer;
  }
  /** Gives the reason in place of the answer, if it is one of these. */
  const unless = (answer: Promise<any>, ...reasons: string[]) =>
    answer.catch((error: TenureError) => (reasons.includes(error.reason) ? error.reason : Promise.reject(error)));
  const rowsOf = ({ id, workspaceId }: Book): Promise<(Row & { id: string })[]> =>
    stage.rows(sql.unsafe`
      select r.id, status, outcome_code as code, local_time as "localTime", tenure.ms(occurrence_at) as time,
             tenure.ms(coalesce(skipped_through, occurrence_at)) as through, tenure.ms(previous_at) as previous
      from tenure.schedules s, lateral (
        select id, status, outcome_code, local_time, occurrence_at, skipped_through, previous_at from tenure.runs
        where workspace_id = s.workspace_id and tenure.is_run_of(id, s.key) union all
        select id, 'queued', null, local_time, occurrence_at, null, previous_at from tenure.open_runs where tenure.is_run_of(id, s.key)) r
      where s.workspace_id = ${workspaceId} and s.id = ${id} and r.id = tenure.run_id(s.key, tenure.ms(occurrence_at), 0) order by r.id`);
  /** A failure is noted with the schedule's story, and the others go on. */
  async function about(book: Book, work: () => unknown) {
    try {
      await work();
    } catch (error) {
      const rows = (await rowsOf(book)).map(({ localTime, status, code, previous, time, through }) =>
        [
          localTime,
          status,
          code,
          ...[previous, time, through].map((each) => each && new Date(each).toISOString()),
        ].join(" "),
      );
      const heading = `Seed ${seed}, ${book.workspaceId}/${book.id} (${book.missedRuns}): ${String(error)}`;
      failures.push([heading, ...book.log, ...rows].join("\n"));
    }
  }

  /** Runs what is due, for so many rounds of one run each. */
  async function work(rounds = Infinity) {
    for (let round = 0; round < rounds; round++) {
      const due = await stage.rows(sql.unsafe`
        select kind, json_agg(distinct workspace_id) as workspaces from tenure.schedules
        where claim_at <= tenure.now() and (kind <> 'job' or not ${isHeld}) group by kind order by kind`);
      if (due.length === 0) return;
      const offers = [];
      for (const { kind, workspaces } of due) offers.push(...(await stage.claim(kind, workspaces)));
      const requests = offers.map(({ runId, workspaceId }) => ({
        runId,
        workspaceId,
        lease: randomUUID(),
        holdSuspect: false,
      }));
      const grants = (await startRuns(store, [...store.kinds.values()], requests)).filter(
        (each) => typeof each === "object",
      );
      const finishes = [];
      for (const grant of grants) {
        const book = books.find(({ id, workspaceId }) => id === grant.scheduleId && workspaceId === grant.workspaceId)!;
        const { localTime, occurrenceTime: time, trigger } = grant;
        const outcome = trigger === "manual" ? "succeed" : book.outcome;
        finishes.push({
          ...grant,
          ending: { succeed: success, fail: fault("down"), refuse: refusal("no", "No") }[outcome],
        });
        await about(book, () => suspensions.checkGrant(book, grant));
        if (trigger === "manual") continue;
        await about(book, () => book.checkPrice(time, grant.payload.price as number));
        await about(book, () => book.checkCovered(time));
        if (outcome === "succeed") book.billed.push({ localTime, time });
        else note(book, `${outcome} ${localTime}`);
      }
      if (finishes.length === 0) continue;
      await finishRuns(store, finishes).catch(async (error) => {
        for (const book of books.filter(({ id }) => grants.some(({ scheduleId }) => scheduleId === id)))
          await about(book, () => Promise.reject(error));
        throw new Error(failures.join("\n\n"));
      });
    }
  }

  function randomRule(cadence = pick(scale.cadences)): Rule {
    const mayRoll = cadences[cadence].size === 1 && cadence !== "daily" && chance(0.15);
    const roll = mayRoll ? pick(["following", "preceding", "modified_following"] as const) : undefined;
    return {
      cadence,
      spelling: pick([0, 1, 2, 3, 4, 5]),
      day: Math.floor(next() * 84),
      hour: pick([0, 9, 14, 22]),
      zone: pick(zones),
      roll,
    };
  }

  async function create(book: Book, rule: Rule | undefined, fields: object = {}) {
    const price = Math.floor(next() * 1e6);
    if (rule) book.terms.push({ from: now, rule });
    else book.onceTime = now + pick(scale.waits);
    Object.assign(book, {
      savedTime: now,
      liveTime: now,
      savedRule: rule,
      prices: [{ from: 0, price }],
      pausedTime: undefined,
    });
    const timing = rule ? { recurrence: recurrenceOf(rule) } : { onceAt: new Date(book.onceTime!) };
    const request = {
      id: book.id,
      kind: book.kind,
      missedRuns: book.missedRuns,
      payload: { price },
      ...timing,
      ...fields,
    };
    if ((await unless(call(book, "create", request), "backlog_unconfirmed")) === "backlog_unconfirmed")
      await call(book, "create", { ...request, catchUp: true });
  }

  async function edit(book: Book, rule: Rule, added?: string) {
    const { recurrence } = await get(book);
    const kept = rule.cadence === book.rule.cadence ? (recurrence!.cron ?? recurrence!.rrule).split("\n").slice(1) : [];
    const lines = [...kept, ...(added ? [`EXDATE:${added.replaceAll(/[-:]/g, "")}`] : [])];
    const skipOverdue = chance(0.1);
    const request = {
      changes: { recurrence: recurrenceOf(rule, lines.map((line) => `\n${line}`).join("")) },
      skipOverdue,
    };
    let [answer, currentPeriod] = [
      await unless(call(book, "update", request), "period_choice_needed"),
      undefined as any,
    ];
    if (answer === "period_choice_needed") {
      expect(rule.cadence, "a move needs no answer").not.toBe(book.rule.cadence);
      currentPeriod = pick(["run", "skip"]);
      answer = await call(book, "update", { ...request, currentPeriod });
    }
    book.terms.push({ from: now, rule, answer: currentPeriod });
    const [{ timeZone: from, ...was }, { timeZone: to, ...is }] = [recurrence!, answer.recurrence];
    if (from !== to) book.own.add("zone");
    if (JSON.stringify(was) !== JSON.stringify(is)) book.own.add("rule");
    book.mayRetime ||=
      skipOverdue || currentPeriod === "skip" || answer.warnings.some(({ code }) => code === "period_not_run");
  }

  async function resume(book: Book, request: { skipOverdue?: boolean; catchUp?: boolean } = {}) {
    const { pauseReason, lastPause } = await get(book);
    const rows = await rowsOf(book);
    const pausing = rows.findIndex(({ id }) => id === lastPause?.runId);
    await call(book, "resume", request);
    if (pauseReason === null) return;
    book.liveTime = now;
    const isRefusal = pauseReason === "failures" && rows.some(({ status }) => status === "refused");
    const from = request.skipOverdue ? 0 : isRefusal ? +lastPause!.time : book.pausedTime;
    if (from !== undefined && !request.catchUp) book.skippable.push([from, now]);
    book.pausedTime = undefined;
    const isRetried =
      pauseReason === "failures" &&
      (request.catchUp || (book.missedRuns === "all" && !isRefusal && !request.skipOverdue));
    if (isRetried && rows[pausing]?.status === "failed") {
      expect((await rowsOf(book)).find(({ id }) => id === lastPause!.runId)?.status, "the run that paused it").toBe(
        "queued",
      );
    }
  }

  async function backfill(book: Book, from: number, through = now) {
    const skipped = (await rowsOf(book)).filter(({ status }) => status === "skipped");
    const request = { startTime: new Date(from), endTime: new Date(through), acrossTimingChange: true };
    const runs = await unless(call(book, "backfill", request), "history_pruned");
    if (typeof runs === "string") return expect(from).toBeLessThan(book.savedTime + 2 * minute);
    for (const { occurrenceTime, previousTime } of runs) {
      const time = +occurrenceTime;
      book.backfilled.add(time);
      const row = skipped.find((each) => each.time <= time && time <= each.through);
      // The row that follows a delete has the occurrences of the new rule, whatever the deleted one's were.
      const isAfterDelete = row?.code === "deleted";
      const { cadence } = book.onceTime ? {} : isAfterDelete ? book.savedRule! : book.rule;
      const isOwn =
        book.onceTime || book.ruleAt(time).cadence === cadence || (row && !isAfterDelete && +previousTime !== time);
      if (!isOwn) book.foreign.add(time);
    }
  }

  async function retry(book: Book) {
    for (const { id, status } of await rowsOf(book)) {
      if (status === "failed" || status === "refused") await call(book, "retryRun", { runId: id });
    }
  }

  async function setHeld(held: boolean) {
    await query(
      sql.unsafe`update tenure.kinds set held_at = case when ${(isHeld = held)} then tenure.now() end where kind = 'job'`,
    );
  }

  const tools = { now: () => now, chance, pick, randomRule, note, get, call, rowsOf, about };
  const deploys = deploysOf({ stage, books: declared, options, calendars, zones, ...tools });
  const passTime = (beforeWork: () => Promise<unknown>) =>
    setTime(now + pick(scale.waits))
      .then(beforeWork)
      .then(() => work());
  const suspensions = suspensionsOf({ stage, books, passTime, ...tools });
  const { isSuspended, setSuspended } = suspensions;

  /** Each has a weight. Those that add runs wait for the workspace. */
  const steps: [number, (book: Book) => Promise<unknown>][] = [
    [8, async () => setTime(now + pick(scale.waits)).then(() => work(pick([0, 1, Infinity, Infinity])))],
    [
      3,
      async (book) => {
        // Just after a run, the database's clock steps back to before it.
        const time = +((await get(book)).nextRunTime ?? 0);
        if (time < now || time > now + scale.waits[5]) return;
        await setTime(time + 20_000);
        await work();
        await setTime(now - minute);
        note(book, "the clock has stepped back");
        await pick(ofSchedule)(book);
      },
    ],
    [0.7, () => setHeld(!isHeld && chance(0.5))],
    [
      1,
      async () => {
        const outage = { kind: "job", from: now - pick(scale.waits), through: now };
        for (const book of books) note(book, `the breaker gives back from ${new Date(outage.from).toISOString()}`);
        await forgiveOutage(store, outage, signal);
        expect(stage.logs.filter(({ msg }) => msg === "a schedule keeps the faults of an outage")).toEqual([]);
      },
    ],
    ...deploys.steps,
    ...suspensions.steps,
    [60, (book) => pick(ofSchedule)(book)],
  ];
  async function move(book: Book) {
    if (book.onceTime !== undefined) {
      book.onceTime = now + pick([1, 1, -1]) * pick(scale.waits);
      book.mayRetime = true;
      return call(book, "update", { changes: { onceAt: new Date(book.onceTime) } });
    }
    const other = randomRule(book.rule.cadence);
    const parts = (["spelling", "day", "hour", "zone", "roll"] as const).filter(() => chance(0.4));
    await edit(book, { ...book.rule, ...Object.fromEntries(parts.map((part) => [part, other[part]])) });
  }
  /** It is imported, and moved while it waits. The old scheduler runs it once more before it is resumed. */
  async function takeOver(book: Book, rule: Rule) {
    const { unit } = cadences[rule.cadence];
    let runs: Book["billed"] = [];
    for (let time = now; runs.length < 2; ) {
      const period = periodOf(unit, clockOf(time, rule.zone));
      const beats = beatsOf(rule, period).map((localTime) => ({ localTime, time: instantOf(localTime, rule.zone) }));
      runs = [...beats.filter((beat) => beat.time < now - minute), ...runs];
      time = instantOf(period.first, rule.zone) - 2 * hour;
    }
    const [first, last] = runs.slice(-2).map(({ time }) => new Date(time + 2000));
    await create(book, rule, { paused: "imported", lastRunTime: first });
    book.billed = runs;
    await move(book);
    await call(book, "resume", { legacyScheduleDisabled: true, lastRunTime: last, catchUp: true });
  }
  const plainResume = (book: Book) => resume(book);
  const ofSchedule: ((book: Book) => Promise<unknown>)[] = [
    move,
    move,
    move,
    move,
    async (book) =>
      book.onceTime ?? (chance(0.6) && edit(book, { ...randomRule(), ...(chance(0.8) && { zone: book.rule.zone }) })),
    async (book) => {
      if (book.onceTime !== undefined || chance(0.6)) return;
      const { unit } = cadences[book.rule.cadence];
      const beat = pick(beatsOf(book.rule, nextPeriod(unit, periodOf(unit, clockOf(now + 7 * day, book.rule.zone)))));
      book.excluded.push(beat);
      await edit(book, book.rule, beat);
    },
    async (book) => {
      const [price, repairPayload] = [Math.floor(next() * 1e6), chance(0.2)];
      await call(book, "update", { changes: { payload: { price } }, repairPayload });
      book.own.add("price");
      book.prices = repairPayload ? [{ from: 0, price }] : [...book.prices, { from: now, price }];
    },
    async (book) => {
      if (chance(0.4)) return;
      await call(book, "pause");
      book.pausedTime ??= now;
    },
    plainResume,
    plainResume,
    (book) => resume(book, pick([{ skipOverdue: true }, { catchUp: true }])),
    async (book) =>
      isSuspended() || backfill(book, now - pick(scale.waits) * pick([1, 3]), now - pick([0, 0, scale.waits[0]])),
    async (book) => isSuspended() || (chance(0.5) ? retry(book) : call(book, "trigger")),
    async (book) =>
      note(book, (book.outcome = pick(["succeed", "succeed", "succeed", "fail", "fail", "refuse"] as const))),
    async (book) => {
      if (isSuspended() || book.onceTime !== undefined || book.kind !== "job" || chance(0.7)) return;
      await call(book, "delete");
      // Its first import is run again, or it is saved anew, at once or on another day.
      const since = Math.max(book.terms[0]!.from, now - 3 * scale.waits[5]);
      const lastRunTime = chance(0.4) ? new Date(since - (since % hour) - 49.5 * minute) : undefined;
      await create(book, chance(0.5) ? book.rule : randomRule(book.rule.cadence), lastRunTime && { lastRunTime });
      if (lastRunTime) {
        // It takes over from the last run, so that its rule holds from there.
        const from = Math.max(+lastRunTime, ...book.billed.map(({ time }) => time));
        book.terms = [...book.terms.filter((term) => term.from < from), { from, rule: book.rule, answer: "run" }];
      }
      if (chance(0.5)) await backfill(book, now - 3 * pick(scale.waits));
    },
  ];

  await query(sql.unsafe`
    do $$ declare name text; begin
      for name in select tablename from pg_tables where schemaname = 'tenure' and tablename <> 'kinds' loop
        execute 'truncate tenure.' || name;
      end loop;
    end $$;
    update platform.workspaces set time_zone = 'UTC', is_pro = true`);
  await Promise.all([setTime(now), setHeld(false), setSuspended(false)]);
  for (const [index, book] of books.entries()) {
    if (index === 1) await about(book, () => takeOver(book, { ...randomRule(), roll: undefined }));
    else if (book.id !== book.kind) await create(book, index === 0 ? undefined : randomRule());
  }
  await deploys.begin();
  const weighted = steps.flatMap(([weight, step]) => Array.from({ length: weight * 10 }, () => step));
  for (let count = 0; count < length; count++) {
    const [step, book] = [pick(weighted), pick(books)];
    await setTime(now + 1000);
    await about(book, () => step(book));
    await suspensions.checkStep();
  }

  // All comes right, and then all that was skipped or has failed is made up for.
  await Promise.all([setTime(now + 5 * minute), setHeld(false), setSuspended(false)]);
  await deploys.end();
  for (const book of books) {
    book.outcome = "succeed";
    await about(book, () => resume(book));
  }
  await setTime(Math.max(now + scale.waits[5], books[0]!.onceTime! + minute));
  await work();
  for (const book of books) {
    const rows = await rowsOf(book);
    await about(book, () => book.checkPeriods(now, false));
    await about(book, () => book.checkSpans(rows));
    await about(book, () => book.checkSkipped(rows));
    const skipped = rows.filter(({ status }) => status === "skipped").map(({ time }) => time);
    await about(book, () => backfill(book, Math.min(book.savedTime + 2 * minute, ...skipped)).then(() => retry(book)));
  }
  await work();
  for (const book of books) {
    const rows = await rowsOf(book);
    await about(book, () => expect(rows.filter(({ status }) => status !== "succeeded")).toEqual([]));
    await about(book, () => book.checkPeriods(now, true));
    await about(book, () => book.checkSpans(rows));
  }
  return failures;
}

const name = "each occurrence has run, is owed or is skipped with a reason; no period runs twice; and spans tile";

test(name, { timeout: 400 * operations }, async () => {
  const [stage, length] = [await openStage(), 250];
  const failures: string[] = [];
  for (let story = 0; story * length < operations && failures.length < 20; story++) {
    failures.push(...(await tell(stage, firstSeed + story, length)));
    stage.logs.length = 0;
  }
  expect(failures.length, failures.join("\n\n")).toBe(0);
});
