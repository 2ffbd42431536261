import { describe, expect, test } from "vitest";
import { z } from "zod";
import { type KindOptions, schedules, sql } from "../../../sdk/index.ts";
import { releaseAvailable } from "../../../services/scheduler/runs/unavailable.ts";
import { importBatch } from "../../../services/scheduler/library/import.ts";
import { forgiveOutage } from "../../../services/scheduler/operator/recovery.ts";
import { type Ending, fault, refusal, success } from "../../../services/scheduler/runs/ending.ts";
import { finishRuns } from "../../../services/scheduler/runs/finish.ts";
import { pruneHistory } from "../../../services/scheduler/runs/prune.ts";
import type { Grant } from "../../../services/scheduler/runs/start.ts";
import { setWorkspace } from "../../support/database.ts";
import { setScene } from "../dispatch/support/scene.ts";

const s = { workspaceId: "acme", scheduleId: "s" };
const signal = new AbortController().signal;
const calendars = { bank: { holidays: ["2026-12-25", "2031-12-25"] } };
const date = (time: string) => new Date(`${time.length > 11 ? "" : "2030-"}${time}Z`);
const short = (time: number | Date | null) => (time === null ? "-" : new Date(time).toISOString().slice(5, 16));
const monthly = (day: number) => ({ rrule: `FREQ=MONTHLY;BYMONTHDAY=${day}`, start: "2030-01-01T09:00" });
const quarterly = (day: number) => ({ rrule: `FREQ=MONTHLY;INTERVAL=3;BYMONTHDAY=${day}`, start: "2030-01-01T09:00" });
const [daily, weekdays] = ["FREQ=DAILY", "FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR"];

/** A schedule that is saved as 2030 begins, on a Tuesday. Times are `01-15T09:00`, in UTC. */
async function open(fields: object, kind: KindOptions = {}, saved = "01-01T00:00") {
  const scene = await setScene({ job: { maxAttempts: 1, ...kind } });
  const library = schedules({ ...scene.config, calendars });
  const billed: Grant[] = [];
  const call = (name: string, request: object = {}): Promise<any> =>
    scene.db.transaction((tx) => library[name](tx, { ...s, ...request }));
  const create = (more: object) =>
    scene.db.transaction((tx) => library.create(tx, { workspaceId: "acme", id: "s", kind: "job", ...more }));
  const jumpTo = (time: string) => scene.setClock(date(time).toISOString());
  async function runTo(time: string, ending: Ending = success) {
    await jumpTo(time);
    while (await scene.db.pool.exists(sql.unsafe`select from tenure.schedules where claim_at <= tenure.now()`)) {
      for (const offer of await scene.claim()) {
        const grant = await scene.lease(offer);
        if (ending === success) billed.push(grant);
        await finishRuns(scene.store, [{ ...grant, ending }]);
      }
    }
  }
  await jumpTo(saved);
  return {
    ...scene,
    library,
    created: await create(fields),
    call,
    create,
    jumpTo,
    runTo,
    /** Gives the codes of the warnings, or the reason of the refusal. */
    edit: (recurrence: object, request: object = {}) =>
      call("update", { changes: { recurrence }, ...request }).then(
        ({ warnings }) => warnings.map(({ code }) => code),
        (error) => error.reason ?? Promise.reject(error),
      ),
    backfill: (from: string) => call("backfill", { startTime: date(from), acrossTimingChange: true }),
    invoices: () => billed.map(({ localTime }) => localTime.slice(5, 16)),
    prices: () => billed.map(({ payload }) => payload.price),
    /** Every row, with its span. */
    spans: async () =>
      (await scene.runs("s")).map(({ previousTime, occurrenceTime, skippedThroughTime, status, outcomeCode }) => {
        return `${short(previousTime)} to ${short(skippedThroughTime ?? occurrenceTime)} ${status === "skipped" ? outcomeCode : status}`;
      }),
  };
}

describe("a period is the same however its rule is spelled", () => {
  test.for([
    [quarterly(1), { rrule: "FREQ=YEARLY;BYMONTH=1,4,7,10;BYMONTHDAY=15" }, "04-15T09:00"],
    [quarterly(1), { cron: "0 9 15 */3 *" }, "04-15T09:00"],
    [monthly(1), { rrule: "FREQ=DAILY;BYMONTHDAY=15" }, "02-15T09:00"],
    [{ rrule: "FREQ=DAILY;INTERVAL=7", start: "2030-01-01T09:00" }, { rrule: "FREQ=WEEKLY;BYDAY=FR" }, "01-11T09:00"],
    [
      { rrule: "FREQ=YEARLY", start: "2030-01-01T09:00" },
      { rrule: "FREQ=MONTHLY;INTERVAL=12", start: "2030-06-01T09:00" },
      "06-01T09:00",
    ],
    [{ rrule: "FREQ=HOURLY;INTERVAL=6", start: "2030-01-01T09:00" }, { start: "2030-01-01T10:30" }, "01-01T16:30"],
    [{ rrule: "FREQ=HOURLY", start: "2030-01-01T09:00" }, { cron: "45 * * * *" }, "01-01T10:45"],
  ])("%j, once it has run, is moved by %j", async ([recurrence, change, next]) => {
    const books = await open({ recurrence });
    await books.runTo("01-01T09:30");
    expect(await books.edit(change as object)).toEqual(["period_already_run"]);
    const { nextRunTime } = await books.schedule("s");
    expect([short(nextRunTime), nextRunTime!.getUTCFullYear()]).toEqual([next, next === "06-01T09:00" ? 2031 : 2030]);
  });

  test.for([
    [daily, `${weekdays};BYHOUR=14`],
    [weekdays, `${daily};BYHOUR=14`],
    ["FREQ=MONTHLY", `${daily};BYHOUR=14`],
    ["FREQ=WEEKLY;BYDAY=TU,TH", "FREQ=WEEKLY;BYDAY=MO,TU;BYHOUR=14"],
  ])("%s and then %s give a day one run", async ([rrule, next]) => {
    const books = await open({ recurrence: { rrule, start: "2030-01-01T09:00" } });
    await books.runTo("01-01T10:00");
    expect(await books.edit({ rrule: next })).toContain("period_already_run");
    await books.runTo("01-01T23:00");
    expect(books.invoices().filter((time) => time.startsWith("01-01"))).toEqual(["01-01T09:00"]);
  });

  test("a month does not run again when the clock has stepped back", async () => {
    const books = await open({ recurrence: monthly(15) });
    await books.runTo("01-15T09:00");
    await books.jumpTo("01-15T08:59");
    expect(await books.edit({ start: "2030-01-01T14:00" })).toEqual(["period_already_run"]);
    await books.runTo("02-16T00:00");
    expect(await books.spans()).toEqual(["- to 01-15T09:00 succeeded", "01-15T09:00 to 02-15T14:00 succeeded"]);
  });
});

describe("a change of cadence", () => {
  const yearly = { rrule: "FREQ=YEARLY;BYMONTH=1;BYMONTHDAY=15" };

  test.for([
    [
      1,
      quarterly(15),
      "run",
      ["- to 01-01T09:00 succeeded", "01-01T09:00 to 01-15T09:00 succeeded", "01-15T09:00 to 04-15T09:00 succeeded"],
    ],
    [1, quarterly(15), "skip", ["- to 01-01T09:00 succeeded", "01-01T09:00 to 04-15T09:00 succeeded"]],
    [1, yearly, "skip", ["- to 01-01T09:00 succeeded"]],
    [25, quarterly(5), "run", ["- to 01-05T09:00 succeeded", "01-05T09:00 to 04-05T09:00 succeeded"]],
    [25, quarterly(5), "skip", ["- to 01-05T09:00 retimed", "01-05T09:00 to 04-05T09:00 succeeded"]],
  ] as const)("from day %i to %j is refused until the caller says %s", async ([day, change, currentPeriod, spans]) => {
    const books = await open({ recurrence: monthly(day) });
    await books.runTo("01-10T00:00");
    const { warnings } = await books.library.preview(books.db.pool, { ...s, recurrence: change });
    expect(warnings[0]).toMatchObject({
      code: "period_choice_needed",
      message: expect.stringMatching(/^January 2030 has .*\?$/),
    });
    expect([await books.edit(change), (await books.schedule("s")).version]).toEqual(["period_choice_needed", 1]);
    expect(await books.edit(change, { currentPeriod })).toEqual(["cadence_changed"]);
    await books.runTo("04-20T00:00");
    expect(await books.spans()).toEqual(spans);
  });

  test.for([
    ["run", ["01-25T09:00", "02-25T09:00"]],
    ["skip", ["01-25T09:00", "02-25T09:00"]],
  ] as const)("that is answered with %s and then undone runs the month once", async ([currentPeriod, invoices]) => {
    const books = await open({ recurrence: monthly(25) });
    await books.runTo("01-10T00:00");
    await books.edit({ rrule: "FREQ=YEARLY;BYMONTH=6;BYMONTHDAY=1" }, { currentPeriod });
    await books.edit(monthly(25));
    await books.runTo("02-26T00:00");
    expect(books.invoices()).toEqual(invoices);
  });

  test.for(["all", "latest"])("that needs no answer names the last run and the next (%s)", async (missedRuns) => {
    const books = await open({ recurrence: monthly(1), missedRuns });
    await books.runTo("01-10T00:00");
    const recurrence = quarterly(missedRuns === "all" ? 1 : 15);
    expect((await books.call("update", { changes: { recurrence } })).warnings).toEqual([
      {
        code: "cadence_changed",
        message: `This changes how often the schedule runs. The last run was that of 1 January 2030 at 09:00. The next is that of ${missedRuns === "all" ? "1 April" : "15 January"} 2030 at 09:00.`,
      },
    ]);
  });
});

describe("an edit", () => {
  test.for([
    ["20300315T090000", { start: "2030-01-01T14:00" }, ["01-15", "02-15", "03-15"], []],
    ["20300315T090000Z", { timeZone: "America/New_York" }, ["01-15", "02-15", "03-15"], []],
    ["20300315T080000", { start: "2030-01-01T07:00" }, ["01-15", "02-15"], []],
    ["20300315", { rrule: "FREQ=MONTHLY;BYMONTHDAY=20;UNTIL=20300315" }, ["01-20", "02-20"], ["period_not_run"]],
  ] as const)(
    "keeps the last run of UNTIL=%s through %j, or says that it is lost",
    async ([until, change, days, codes]) => {
      const books = await open({ recurrence: { ...monthly(15), rrule: `${monthly(15).rrule};UNTIL=${until}` } });
      expect(await books.edit(change)).toEqual(codes);
      await books.runTo("05-01T00:00");
      expect(books.invoices().map((time) => time.slice(0, 5))).toEqual(days);
    },
  );

  test("leaves a skipped Wednesday skipped, and runs the new Friday", async () => {
    const rule = (days: string) => ({
      rrule: `FREQ=WEEKLY;BYDAY=${days}\nEXDATE:20300109T090000`,
      start: "2030-01-07T09:00",
    });
    const books = await open({ recurrence: rule("MO,WE") });
    await books.edit(rule("WE,FR"));
    await books.runTo("01-17T00:00");
    expect(books.invoices()).toEqual(["01-11T09:00", "01-16T09:00"]);
  });

  test("arms a single time again, and says so", async () => {
    const books = await open({ onceAt: date("01-05T00:00") });
    const moveTo = async (time: string) => (await books.call("update", { changes: { onceAt: date(time) } })).warnings;
    expect(await moveTo("01-06T00:00")).toEqual([]);
    await books.runTo("01-07T00:00");
    expect(await moveTo("01-08T00:00")).toMatchObject([{ code: "runs_again" }]);
    await books.runTo("01-09T00:00");
    expect(books.invoices()).toEqual(["01-06T00:00", "01-08T00:00"]);
  });
});

test.for([
  ["its calendar skips", 14, { ...monthly(16), calendar: "bank", roll: "skip" }],
  ["it lacks", 28, monthly(31)],
] as const)("a move of February's run to a day that %s needs an answer", async ([, day, recurrence]) => {
  const books = await open({ recurrence: monthly(day) });
  await books.runTo("02-10T00:00");
  expect(await books.edit(recurrence)).toBe("period_choice_needed");
  await books.edit(recurrence, { currentPeriod: "run" });
  await books.runTo("02-28T23:00");
  expect(books.invoices()).toEqual([`01-${day}T09:00`, `02-${day}T09:00`]);
});

test.for([
  [{ rrule: "FREQ=MONTHLY;BYMONTHDAY=5\nEXDATE:20300105T090000" }, monthly(5), "01-01T00:00 to 02-05T09:00"],
  [{ rrule: "FREQ=YEARLY;BYMONTH=12;BYMONTHDAY=1" }, { rrule: "FREQ=WEEKLY;BYDAY=FR" }, "01-01T00:00 to 02-01T09:00"],
] as const)("an edit before the first run leaves no time since the save outside a span", async ([old, rule, span]) => {
  const books = await open({ recurrence: { ...monthly(1), ...old } });
  await books.runTo("01-27T00:00");
  await books.edit(rule, { currentPeriod: "skip" });
  await books.runTo("02-06T00:00");
  expect(await books.spans()).toEqual([`${span} succeeded`]);
});

test("a first run that a move takes to before the start gets a skipped row, which a backfill runs", async () => {
  const books = await open({ recurrence: { cron: "0 9 15 * *" } }, {}, "01-10T00:00");
  expect(await books.edit({ cron: "0 9 5 * *" })).toEqual(["period_not_run"]);
  await books.runTo("02-06T00:00");
  expect(await books.spans()).toEqual(["- to 01-10T00:00 retimed", "01-10T00:00 to 02-05T09:00 succeeded"]);
  await books.backfill("01-01T00:00");
  await books.runTo("02-07T00:00");
  expect(books.invoices()).toEqual(["02-05T09:00", "01-15T09:00"]);
});

test("a move says that an occurrence which was due before the pause keeps its time", async () => {
  const books = await open({ recurrence: monthly(5) });
  await books.jumpTo("01-10T00:00");
  await books.call("pause");
  expect(await books.edit(monthly(25))).toContain("period_already_run");
  await books.call("resume");
  await books.runTo("02-26T00:00");
  expect(books.invoices()).toEqual(["01-05T09:00", "02-25T09:00"]);
});

describe("a payload", () => {
  const setPrice = (books, price: unknown, more = {}) =>
    books.call("update", { changes: { payload: { price } }, ...more });

  test("is the one of the occurrence's time, in a catch-up, a retry and a backfill; a manual run has today's", async () => {
    const books = await open({ recurrence: monthly(15), payload: { price: 100 } });
    await books.runTo("01-16T00:00", fault("down"));
    await books.call("pause");
    await books.jumpTo("02-16T00:00");
    await books.call("resume");
    await books.jumpTo("03-16T00:00");
    expect((await setPrice(books, 900)).warnings).toMatchObject([{ code: "earlier_payload_kept" }]);
    await books.call("retryRun", { runId: (await books.runs("s"))[0]!.id });
    await books.backfill("01-01T00:00");
    await books.call("trigger");
    await setPrice(books, 950);
    await books.runTo("04-16T00:00");
    expect(books.prices()).toEqual([100, 100, 100, 950, 950]);
  });

  test("that is a repair applies to all that is owed", async () => {
    const books = await open({ recurrence: monthly(15), payload: { price: 100 } });
    await books.jumpTo("01-16T00:00");
    await setPrice(books, 200);
    await books.jumpTo("02-16T00:00");
    expect((await setPrice(books, 900, { repairPayload: true })).warnings).toEqual([]);
    await books.runTo("02-17T00:00");
    expect(books.prices()).toEqual([900, 900]);
  });

  test("that no longer fits its kind gives way to today's", async () => {
    const books = await open(
      { recurrence: monthly(15), payload: { price: 1 } },
      { payload: z.object({ price: z.number() }) },
    );
    await books.db.pool.query(sql.unsafe`update tenure.schedules set payload = '{"price": "100"}'`);
    await books.jumpTo("01-16T00:00");
    await setPrice(books, 900);
    await books.runTo("01-17T00:00");
    expect(books.prices()).toEqual([900]);
  });

  test("of the edit that moves an occurrence into the past is that occurrence's", async () => {
    const books = await open({ recurrence: monthly(25), payload: { price: 100 } });
    await books.jumpTo("01-10T00:00");
    await books.call("update", { changes: { payload: { price: 900 }, recurrence: monthly(5) } });
    await books.runTo("01-11T00:00");
    expect(books.prices()).toEqual([900]);
  });
});

describe("a resume", () => {
  const months = (count: number, day = "15") =>
    Array.from({ length: count }, (_, index) => `0${index + 1}-${day}T09:00`);

  /** Paused by its fifth bad run in June, when June's was due too. */
  async function pausedBy(ending: Ending, fields: object = {}) {
    const books = await open({ recurrence: monthly(15), ...fields });
    await books.runTo("04-16T00:00", fault("down"));
    await books.runTo("06-16T00:00", ending);
    await books.jumpTo("08-20T00:00");
    return books;
  }

  test("after failures runs them and the paused time, also across an edit", async () => {
    const books = await pausedBy(fault("down"));
    await books.edit(monthly(10));
    await books.jumpTo("09-20T00:00");
    expect(await books.call("resume", { countOnly: true })).toMatchObject({ owedCount: 9, skippedCount: 0 });
    expect((await books.schedule("s")).state).toBe("paused");
    expect(await books.call("resume")).toMatchObject({ owedCount: 9, warnings: [{ code: "catching_up" }] });
    await books.runTo("09-21T00:00");
    expect(books.invoices()).toEqual([...months(8), "09-10T09:00"]);
  });

  test.for([
    [
      fault("down"),
      { skipOverdue: true },
      [],
      ["05-15T09:00 to 06-15T09:00 paused", "06-15T09:00 to 08-15T09:00 paused"],
    ],
    [refusal("unpaid", "No"), {}, ["06-15T09:00"], ["06-15T09:00 to 08-15T09:00 paused"]],
    [refusal("unpaid", "No"), { catchUp: true }, months(8), []],
  ] as const)("after %j, with %j", async ([ending, request, invoices, skipped]) => {
    const books = await pausedBy(ending);
    const { skippedCount, warnings } = await books.call("resume", request);
    await books.runTo("08-21T00:00");
    expect([books.invoices(), (await books.spans()).filter((span) => span.endsWith("paused"))]).toEqual([
      invoices,
      skipped,
    ]);
    expect(skippedCount).toBe(skipped.length && skipped.length + 1);
    if (skippedCount > 0) expect(warnings.at(-1).message).toMatch(`${skippedCount} occurrences are passed over`);
  });

  test("after failures skips the time for which a person paused it too", async () => {
    const books = await pausedBy(fault("down"));
    await books.call("pause");
    await books.jumpTo("09-20T00:00");
    expect(await books.call("resume")).toMatchObject({ owedCount: 8, skippedCount: 1 });
  });

  test("under another policy counts from now", async () => {
    const books = await open({ recurrence: monthly(15), missedRuns: "latest" }, { pauseAfterFailures: 1 });
    await books.runTo("01-16T00:00", fault("down"));
    await books.jumpTo("03-20T00:00");
    await books.call("resume");
    await books.runTo("04-16T00:00");
    expect(await books.spans()).toEqual([
      "- to 01-15T09:00 failed",
      "01-15T09:00 to 03-15T09:00 paused",
      "03-15T09:00 to 04-15T09:00 succeeded",
    ]);
  });

  test("runs what was due before the pause, though retention has pruned the history", async () => {
    const books = await open({ recurrence: monthly(15) }, { retentionDays: 1 });
    await books.runTo("01-16T00:00");
    await books.jumpTo("02-16T00:00");
    await books.call("pause");
    await books.call("trigger");
    await books.runTo("02-17T00:00");
    await books.jumpTo("02-20T00:00");
    await pruneHistory(books.store, signal);
    await books.call("resume");
    await books.runTo("02-21T00:00");
    expect(await books.spans()).toEqual(["01-15T09:00 to 02-15T09:00 succeeded"]);
  });

  test.for(["edited", "suspended"])("is the breaker's, for a schedule that was %s meanwhile", async (event) => {
    const books = await pausedBy(fault("down"));
    if (event === "edited") await books.edit({ start: "2030-01-01T09:00", timeZone: "Asia/Tokyo" });
    else await setWorkspace(books.db, "acme", { status: "suspended" });
    await forgiveOutage(books.store, { kind: "job", from: 0, through: +date("08-20T00:00") }, signal);
    await setWorkspace(books.db, "acme", { status: "enabled" });
    await releaseAvailable(books.store, signal);
    await books.runTo("08-21T00:00");
    expect(books.invoices()).toEqual(months(8));
  });
});

describe("a backfill across an edit runs what was skipped, and the spans tile", () => {
  test("from Tokyo to New York", async () => {
    const books = await open({ recurrence: { rrule: daily, start: "2030-01-02T09:00", timeZone: "Asia/Tokyo" } });
    await books.runTo("01-02T05:00");
    await books.call("pause");
    await books.jumpTo("01-03T05:00");
    await books.call("resume");
    await books.runTo("01-04T05:00");
    await books.edit({ start: "2030-01-02T22:00", timeZone: "America/New_York" });
    await books.runTo("01-06T05:00");
    await books.backfill("01-01T00:00");
    expect(await books.spans()).toEqual([
      "- to 01-02T00:00 succeeded",
      "01-02T00:00 to 01-03T00:00 queued",
      "01-03T00:00 to 01-04T00:00 succeeded",
      "01-04T00:00 to 01-06T03:00 succeeded",
    ]);
  });

  test("from weekdays to every day", async () => {
    const books = await open({ recurrence: { rrule: weekdays, start: "2030-01-03T09:00" } });
    await books.runTo("01-03T10:00");
    await books.call("pause");
    await books.jumpTo("01-05T10:00");
    await books.call("resume");
    await books.runTo("01-07T10:00");
    await books.edit({ rrule: daily, start: "2030-01-03T14:00" });
    await books.backfill("01-01T00:00");
    expect((await books.spans()).filter((span) => span.slice(0, 11) !== span.slice(15, 26))).toEqual([
      "- to 01-03T09:00 succeeded",
      "01-03T09:00 to 01-04T09:00 queued",
      "01-04T09:00 to 01-07T09:00 succeeded",
    ]);
  });

  test("and gives no days to a month that has been billed", async () => {
    const books = await open({ recurrence: monthly(1) });
    await books.runTo("01-31T10:00");
    await books.edit({ rrule: daily });
    expect([...(await books.backfill("01-01T00:00"))]).toEqual([]);
  });

  test("of a row that was stored without its timing", async () => {
    const books = await open({ recurrence: monthly(15) });
    await books.jumpTo("03-20T00:00");
    await books.edit(monthly(18), { skipOverdue: true });
    await books.db.pool.query(sql.unsafe`update tenure.runs set timing = null, previous_at = null`);
    await books.backfill("01-01T00:00");
    await books.runTo("04-20T00:00");
    expect(books.invoices()).toEqual(["01-15T09:00", "02-18T09:00", "03-15T09:00", "04-18T09:00"]);
  });
});

test("a first period that is rolled to before the save runs at once", async () => {
  const recurrence = {
    rrule: "FREQ=MONTHLY;COUNT=3",
    start: "2027-08-01T09:00",
    calendar: "bank",
    roll: "preceding",
  } as const;
  const books = await open({ recurrence }, {}, "2027-07-31T12:00");
  const preview = await books.library.preview(books.db.pool, { workspaceId: "acme", recurrence });
  expect([preview.occurrences.length, preview.warnings[0]?.code]).toEqual([3, "runs_at_once"]);
  await books.call("pause");
  await books.call("resume");
  await books.runTo("2027-12-01T00:00");
  expect(books.invoices()).toEqual(["08-01T09:00", "09-01T09:00", "10-01T09:00"]);
});

describe("an id that was deleted", () => {
  async function deleted() {
    const books = await open({ recurrence: monthly(1) });
    await books.runTo("03-10T00:00");
    await books.call("delete", { caller: { type: "machine", subject: "ada", scopes: [] } });
    return books;
  }
  const once = ["01-01T09:00", "02-01T09:00", "03-01T09:00"];

  test("runs none of its periods again, on another day or in a backfill, and says who deleted it", async () => {
    const books = await deleted();
    const { warnings } = await books.create({ recurrence: monthly(15) });
    expect(warnings[0]).toMatchObject({
      code: "id_was_deleted",
      message: expect.stringMatching(/by ada\. It had started its runs through 1 March 2030/),
    });
    await books.runTo("04-20T00:00");
    await expect(books.backfill("01-01T00:00")).rejects.toMatchObject({ reason: "history_pruned" });
    expect([...(await books.backfill("03-02T00:00"))]).toEqual([]);
    expect([books.invoices(), await books.spans()]).toEqual([
      [...once, "04-15T09:00"],
      ["03-01T09:00 to 04-15T09:00 succeeded"],
    ]);
  });

  test("leaves a skipped row for what the new rule had before its save, which a backfill runs", async () => {
    const books = await open({ recurrence: monthly(25) });
    await books.runTo("02-10T00:00");
    await books.call("delete");
    await books.create({ recurrence: monthly(5) });
    await books.runTo("03-06T00:00");
    expect(await books.spans()).toEqual(["01-25T09:00 to 02-05T09:00 deleted", "02-05T09:00 to 03-05T09:00 succeeded"]);
    await books.backfill("01-26T00:00");
    await books.runTo("03-07T00:00");
    expect(books.invoices()).toEqual(["01-25T09:00", "03-05T09:00", "02-05T09:00"]);
  });

  test.for([
    ["on the same day", { cron: "0 9 5 * *" }, "02-10T00:00", ["01-05T09:00 to 02-05T09:00 deleted"], []],
    [
      "before its rolled run",
      { cron: "0 9 2 * *", calendar: "bank", roll: "following" },
      "02-03T00:00",
      [],
      ["02-02T09:00"],
    ],
  ] as const)("loses no period when it is saved again with no start, %s", async ([, recurrence, time, rows, runs]) => {
    const books = await open({ recurrence });
    await books.runTo("01-10T00:00");
    await books.call("delete");
    await books.jumpTo(time);
    await books.create({ recurrence });
    expect(await books.spans()).toEqual(rows);
    await books.runTo("02-20T00:00");
    expect(books.invoices().slice(1)).toEqual(runs);
  });

  test.for([monthly(31), { ...monthly(16), calendar: "bank", roll: "skip" }])(
    "knows of a run that was made before its own time, for %j",
    async (recurrence) => {
      const books = await open({ recurrence: monthly(15) });
      await books.runTo("02-10T00:00");
      await books.edit(recurrence, { currentPeriod: "run" });
      await books.runTo("02-11T00:00");
      await books.call("delete");
      await books.create({ recurrence: monthly(20) });
      await books.runTo("03-21T00:00");
      expect(books.invoices()).toEqual(["01-15T09:00", "02-15T09:00", "03-20T09:00"]);
    },
  );

  test.for([
    ["refused", refusal("no", "No"), ["02-25T09:00"]],
    ["failed, perhaps with an effect", fault("down"), []],
  ] as const)("knows whether a period has run that was %s", async ([, ending, again]) => {
    const books = await open({ recurrence: monthly(18) });
    await books.runTo("01-20T00:00");
    await books.runTo("02-20T00:00", ending);
    await books.call("delete");
    await books.create({ recurrence: monthly(25) });
    await books.runTo("02-28T00:00");
    expect(books.invoices()).toEqual(["01-18T09:00", ...again]);
  });

  test.for([[true], [false, true]])("runs none when its import is run again (%j)", async (rounds) => {
    const books = await deleted();
    const line = {
      workspaceId: "acme",
      id: "s",
      kind: "job",
      recurrence: monthly(1),
      lastRunTime: date("2029-12-01T09:00"),
    };
    const context = { ...books.store, scheduleQuota: 0, changesManaged: true };
    for (const enable of rounds) {
      expect(
        await books.db.transaction((tx) => importBatch(context, tx, [line], { enable, save: true })),
      ).toMatchObject([{ owed: 0 }]);
    }
    await books.runTo("04-20T00:00");
    expect(books.invoices()).toEqual([...once, "04-01T09:00"]);
  });
});

describe("an import whose rule is changed while it waits", () => {
  const waiting = { recurrence: monthly(18), paused: "imported", lastRunTime: date("2030-01-18T09:00:02") };

  test.for([
    ["zone", "02-20T00:00", { timeZone: "America/New_York" }, "02-18T09:00:02", "02-18T09:00 to 03-18T13:00"],
    ["hour", "02-20T00:00", { cron: "0 14 18 * *" }, "02-18T09:00:02", "02-18T09:00 to 03-18T14:00"],
    ["day", "02-16T00:00", monthly(25), "02-18T09:00:02", "02-18T09:00 to 03-25T09:00"],
    ["zone, to correct it", "02-20T00:00", { timeZone: "Asia/Tokyo" }, "02-18T00:00:02", "02-18T00:00 to 03-18T00:00"],
  ] as const)("does not run the old scheduler's last month again (%s)", async ([, time, recurrence, last, span]) => {
    const books = await open(waiting, {}, "02-01T00:00");
    await books.jumpTo(time);
    await books.edit(recurrence);
    await books.jumpTo("02-21T00:00");
    const resumed = await books.call("resume", { legacyScheduleDisabled: true, lastRunTime: date(`2030-${last}`) });
    await books.runTo("03-31T00:00");
    expect([resumed.owedCount, await books.spans()]).toEqual([0, [`${span} succeeded`]]);
  });

  test("begins its span at the last run of a deleted schedule, if that is later", async () => {
    const books = await open({ recurrence: monthly(5) });
    await books.runTo("01-10T00:00");
    await books.call("delete");
    const recurrence = { cron: "0 9 25 * *" };
    await books.create({ recurrence, paused: "imported", lastRunTime: date("2029-12-25T09:00:03") });
    await books.edit({ cron: "0 9 28 * *" });
    await books.call("resume", { legacyScheduleDisabled: true });
    await books.runTo("03-01T00:00");
    expect(await books.spans()).toEqual(["01-05T09:00 to 02-28T09:00 succeeded"]);
  });

  test("is asked for its last run once the rule that the old scheduler has kept has come due", async () => {
    const books = await open(waiting, {}, "01-20T00:00");
    await books.edit(monthly(25));
    const resume = (request: object) => books.call("resume", { legacyScheduleDisabled: true, ...request });
    await books.jumpTo("02-17T00:00");
    expect((await resume({ countOnly: true })).nextRunTime).toEqual(date("02-25T09:00"));
    await books.jumpTo("02-19T00:00");
    await expect(resume({})).rejects.toMatchObject({ reason: "last_run_time_needed" });
    await resume({ lastRunTime: date("2030-02-18T09:00:02") });
    await books.runTo("03-31T00:00");
    expect(books.invoices()).toEqual(["03-25T09:00"]);
  });

  test("is refused a second edit that would empty February, whose new day has passed", async () => {
    const books = await open(waiting, {}, "02-10T00:00");
    await books.edit(monthly(5));
    expect(await books.edit(monthly(31))).toBe("take_over_first");
    await books.call("resume", { legacyScheduleDisabled: true, lastRunTime: waiting.lastRunTime });
    await books.runTo("03-31T00:00");
    expect(books.invoices()).toEqual(["02-05T09:00", "03-05T09:00"]);
  });

  test("nor when the calendar that rolled it is taken away", async () => {
    const recurrence = { ...monthly(1), calendar: "bank", roll: "preceding" };
    const books = await open({ ...waiting, recurrence, lastRunTime: date("2030-05-01T09:00:02") }, {}, "05-10T00:00");
    await books.edit({ calendar: "" });
    await books.jumpTo("06-02T00:00");
    await books.call("resume", { legacyScheduleDisabled: true, lastRunTime: date("2030-05-31T09:00:02") });
    await books.runTo("07-02T00:00");
    expect(await books.spans()).toEqual(["05-31T09:00 to 07-01T09:00 succeeded"]);
  });

  test.for([monthly(31), quarterly(5)])("is refused %j, which would empty February", async (recurrence) => {
    const books = await open(waiting, {}, "02-10T00:00");
    expect(await books.edit(recurrence, { currentPeriod: "run" })).toBe("take_over_first");
    const line = { workspaceId: "acme", id: "s", kind: "job", recurrence, lastRunTime: waiting.lastRunTime };
    const context = { ...books.store, scheduleQuota: 0, changesManaged: true };
    expect(await importBatch(context, books.db.pool, [line], { enable: true, save: false })).toMatchObject([
      { reason: "take_over_first" },
    ]);
  });

  test.for([[true], [false, false, true]])("nor when the next file has another day (%j)", async (rounds) => {
    const books = await open(waiting, {}, "01-20T00:00");
    const line = { workspaceId: "acme", id: "s", kind: "job", ...waiting, paused: undefined, recurrence: monthly(25) };
    const context = { ...books.store, scheduleQuota: 0, changesManaged: true };
    for (const enable of rounds) {
      expect(
        await books.db.transaction((tx) => importBatch(context, tx, [line], { enable, save: true })),
      ).toMatchObject([{ warnings: [{ code: "period_already_run" }, { code: "start_off_pattern" }] }]);
    }
    await books.runTo("02-28T00:00");
    expect(await books.spans()).toEqual(["01-18T09:00 to 02-25T09:00 succeeded"]);
  });
});

test("a workspace that has moved away gets no new schedule", async () => {
  const books = await open({ recurrence: monthly(1) });
  await books.db.pool.query(sql.unsafe`
    insert into tenure.moves (workspace_id, state, id, other_id, digests) values ('acme', 'left', 'a', 'b', '{}')`);
  await expect(books.create({ id: "new", recurrence: monthly(1) })).rejects.toMatchObject({
    reason: "workspace_moved",
  });
  await books.db.pool.query(sql.unsafe`update tenure.moves set state = 'arrived'`);
  expect((await books.create({ id: "new", recurrence: monthly(1) })).state).toBe("enabled");
});

test("a restored database gives no run id out a second time", async () => {
  const books = await open({ onceAt: date("01-02T00:00") });
  await books.runTo("01-03T00:00");
  const [{ id }] = await books.runs("s");
  await books.db.pool.query(sql.unsafe`
    select setval('tenure.schedules_key_seq', key, false) from tenure.schedules;
    delete from tenure.schedules; delete from tenure.runs; delete from tenure.schedule_changes`);
  await books.create({ onceAt: date("01-02T00:00") });
  await books.runTo("01-04T00:00");
  expect((await books.runs("s")).map((run) => run.id === id)).toEqual([false]);
});
