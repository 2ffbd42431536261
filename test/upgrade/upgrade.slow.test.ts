import { describe, expect, test } from "vitest";
import { addedDays, expectAdditionsStored, withoutOperators } from "./added-state.ts";
import { daily, type Installation, installReleased, march, stopWithoutErrors } from "./installation.ts";
import { fill, query, readEverything, template } from "./released-state.ts";
import { buildReleased, installToday, releasedCommits, type Version } from "./versions.ts";

const today = await installToday();
const releases = await Promise.all(releasedCommits.map(buildReleased));

type Pair = { scheduler: Version; worker: Version };
type Filled = Awaited<ReturnType<typeof fill>>;

describe.each(releases.map((released, at) => [releasedCommits[at]!.slice(0, 7), released] as const))(
  "from %s",
  (_, released) => {
    const isBreaking = Object.keys(today.migrations).some(
      (path) => path.endsWith("_breaking.sql") && !(path in released.migrations),
    );

    test("no released migration has been changed or removed", () => {
      expect(Object.keys(released.migrations)).not.toEqual([]);
      expect(today.migrations).toMatchObject(released.migrations);
    });

    test("today's version takes over all that was stored, works beside the release, and loses and repeats nothing", async () => {
      const older = isBreaking ? today : released;
      await upgrade(released, [
        { scheduler: today, worker: today },
        { scheduler: today, worker: older },
        { scheduler: older, worker: today },
      ]);
    });

    test("modules that were copied from the release type-check, and serve their RPCs", async () => {
      const [before, after] = await Promise.all([released, today].map((each) => each.withModulesCopiedFrom(released)));
      const [site] = await Promise.all([installReleased(before), after.checkTypes()]);
      await site.tenure(after, "migrate");
      const processes = await Promise.all(
        (["scheduler", "worker", "lifecycle"] as const).map((name) => site.start(after, name)),
      );
      await site.tenure(after, "workspace provision acme");
      const { stream } = await site.ada("Stream/CreateStream", {
        name: "Till",
        active: true,
        recurrence: daily(),
        template,
      });
      expect(stream.schedule).toMatchObject({ state: "SCHEDULE_STATE_ENABLED", recurrence: { rrule: "FREQ=DAILY" } });

      const { report } = await site.ada("Report/CreateReport", { name: "Orders", query });
      const created = await site.ada("QuerySchedule/CreateQuerySchedule", { reportId: report.id, recurrence: daily() });
      const scheduleId = created.querySchedule.id;
      const { run } = await site.ada("QuerySchedule/RunQuerySchedule", { scheduleId, requestId: "now" });
      expect(run.trigger).toBe("RUN_TRIGGER_MANUAL");
      await site.idle();
      expect((await site.ada("File/ListFiles", { scheduleId })).files).toHaveLength(1);
      await stopWithoutErrors(processes);
    });

    test.skipIf(isBreaking)("released processes work on while the migrations are applied", async () => {
      const site = await installReleased(released);
      const processes = await Promise.all([site.start(released, "scheduler"), site.start(released, "worker")]);
      const schedule = { id: "ticking", kind: "job", recurrence: { rrule: "FREQ=SECONDLY" } };
      await site.machine("Scheduler/CreateSchedule", { schedule });
      const billed = () =>
        site.column("select date_part('epoch', local_time::timestamp) from shop.invoices order by 1") as Promise<
          number[]
        >;
      const billedMore = async () => {
        const before = (await billed()).length;
        await expect.poll(async () => (await billed()).length, { interval: 100 }).toBeGreaterThan(before + 2);
      };

      await billedMore();
      await site.tenure(today, "migrate");
      await billedMore();
      await stopWithoutErrors(processes);
      const seconds = await billed();
      expect(seconds).toEqual(seconds.map((_, index) => seconds[0]! + index));
    });

    test.runIf(isBreaking)("released processes refuse to start after a migration named _breaking", async () => {
      const site = await installReleased(released);
      await site.tenure(today, "migrate");
      for (const name of ["scheduler", "worker"]) {
        const { code, stdout, stderr } = await released.spawn(name, site.env).exited;
        expect([code, stdout + stderr]).toEqual([1, expect.stringContaining("needs newer code")]);
      }
    });
  },
);

test("a move that the newest release made goes on in the target, and lets the source be erased", async () => {
  const released = releases.at(-1)!;
  const source = await installReleased(released);
  const target = await installReleased(released, source.staging);
  const sites = [source, target];
  const setRecord = (site: Installation, values: string) =>
    site.rows(`update platform.workspaces set ${values} where id = 'acme'`);
  const serve = async (version: Version) => Promise.all(sites.map((site) => site.start(version, "lifecycle")));
  source.env.TENURE_TARGET_TOKEN = target.env.TENURE_TOKEN!;

  await source.setClock("2100-02-28T12:00:00Z");
  const [services, ...working] = await Promise.all([
    serve(released),
    source.start(released, "scheduler"),
    source.start(released, "worker"),
  ]);
  await source.machine("Scheduler/CreateSchedule", { schedule: { id: "moved", kind: "job", recurrence: daily() } });
  await source.setClock(march(1));
  await source.idle();
  await Promise.all([setRecord(source, "status = 'suspended'"), setRecord(target, "standing = 'provisioning'")]);
  await target.setClock(march(1));
  await source.tenure(released, `workspace move acme --to ${target.env.TENURE_LIFECYCLE_URL}`);
  await stopWithoutErrors([...services, ...working]);

  await Promise.all(sites.map((site) => site.tenure(today, "migrate")));
  const [now, ...running] = await Promise.all([
    serve(today),
    target.start(today, "scheduler"),
    target.start(today, "worker"),
  ]);
  await setRecord(target, "standing = 'active'");
  await target.setClock(march(2));
  const billed = () => target.column("select left(local_time, 10) from shop.invoices order by 1");
  await expect.poll(billed).toEqual(["2100-03-01", "2100-03-02"]);

  await setRecord(source, "standing = 'deleting'");
  // The release did not record which columns it compared, so tables that have since gained one have to be accepted.
  const accepted = ["runs", "schedules", "schedule_changes"]
    .map((table) => `--accept-changes tenure.${table}`)
    .join(" ");
  await source.tenure(
    today,
    `workspace erase acme --yes --json --lives-at ${target.env.TENURE_LIFECYCLE_URL} ${accepted}`,
  );
  expect(
    await source.column("select schedule_id from shop.invoices union all select id from tenure.schedules"),
  ).toEqual([]);
  await Promise.all([...now, ...running].map((each) => each.stop()));
});

/** The release runs from 1 to 3 March. Then come today's migrations, and each pair of processes runs for one day. */
async function upgrade(released: Version, [first, ...later]: [Pair, Pair, Pair]) {
  const site = await installReleased(released);
  const filled = await fill(site, released);
  await expectEveryState(site, filled);

  await site.tenure(today, "migrate");
  await site.rows("delete from shop.cues where schedule_id <> 'streak'");
  const lifecycle = await site.start(today, "lifecycle");
  await expectNothingChanged(site, filled);

  // No scheduler runs yet that could offer this again, so the worker has only the released envelope to go by.
  const worker = await site.start(first.worker, "worker");
  const stillOpen = (ids: string[]) =>
    site.column("select id from tenure.open_runs where schedule_id = any ($1)", [ids]);
  await expect.poll(() => stillOpen(["run-streamed"]), { interval: 100 }).toEqual([]);
  // The others' kinds are direct now, and nobody reads their envelopes.
  let processes = [worker, await site.start(first.scheduler, "scheduler")];
  await expect.poll(() => stillOpen(filled.offered), { interval: 100 }).toEqual([]);
  await finishWhatWasBegun(site, filled);
  await workOneDay(site, 4);

  for (const [index, pair] of later.entries()) {
    if (pair.worker !== pair.scheduler) {
      await stopWithoutErrors(processes);
      processes = await Promise.all([site.start(pair.worker, "worker"), site.start(pair.scheduler, "scheduler")]);
    }
    await workOneDay(site, 5 + index);
  }
  await expectEachPeriodOnce(site, filled);

  await site.rows("update platform.workspaces set standing = 'deleting' where id = 'acme'");
  await site.tenure(today, "workspace erase acme --yes");
  for (const table of Object.keys(filled.exports.acme)) {
    const owners = await site.column(
      `select coalesce(r ->> 'workspace_id', r ->> 'org') from ${table} t, to_jsonb(t) r`,
    );
    expect(owners, table).not.toContain("acme");
  }
  await expectRestored(site, filled);
  await stopWithoutErrors([...processes, lifecycle]);
}

/** The release's export loads into today's tables, beside a scheduler and a worker that are at work. */
async function expectRestored(site: Installation, { exports }: Filled) {
  await site.rows("update platform.workspaces set standing = 'provisioning' where id = 'acme'");
  await site.tenure(today, `workspace import acme --prefix ${site.firstExport("acme")}`);
  const restored = await site.exported(today, "acme");
  const unchanged = Object.entries(exports.acme).filter(
    ([table]) => !/^(tenure|platform)\.|^queries\.(files|deliveries)/.test(table),
  );
  expect(restored).toMatchObject(Object.fromEntries(unchanged));

  const ids = (from: Record<string, any[]>, ...tables: string[]) =>
    new Set(tables.flatMap((table) => from[`tenure.${table}`]!.map(({ id }) => id)));
  expect(ids(restored, "schedules")).toEqual(ids(exports.acme, "schedules"));
  expect(ids(restored, "runs")).toEqual(ids(exports.acme, "runs", "open_runs"));
  const states = await site.column(
    "select distinct state from tenure.schedules where workspace_id = 'acme' order by 1",
  );
  expect([states, restored["tenure.open_runs"]]).toEqual([["ended", "paused"], []]);
}

/** The rest proves little unless the release did leave all this behind. */
async function expectEveryState(site: Installation, { exports, deadLetters }: Filled) {
  const { column, hasAdditions } = site;
  if (hasAdditions) await expectAdditionsStored(site);
  const distinct = (value: string, table: string) => column(`select distinct ${value} from tenure.${table} order by 1`);
  expect(
    await distinct("concat_ws(' ', state, pause_reason, case when parked then 'parked' end)", "schedules"),
  ).toEqual([
    "enabled",
    "enabled parked",
    "ended",
    ...["access_lost", "failures", "imported", "invalid", "source_deleted", "user"].map((reason) => `paused ${reason}`),
  ]);
  expect(await distinct("concat_ws(' ', phase, ending)", "open_runs")).toEqual([
    "ended fault",
    "ended refused",
    "ended succeeded",
    "leased",
    "offered",
    "waiting",
  ]);
  expect(await distinct("status", "runs")).toEqual([
    ...(hasAdditions ? ["cancelled"] : []),
    "failed",
    "refused",
    "skipped",
    "succeeded",
  ]);
  expect(deadLetters).toMatchObject([{ kind: "job" }, { kind: "external", workspaceId: "acme" }]);
  expect(Object.keys(exports.acme).filter((table) => exports.acme[table]!.length === 0)).toEqual([]);
}

/** Today's version says all that the release said, before any work is done. It may say more. */
async function expectNothingChanged(site: Installation, filled: Filled) {
  for (const [workspaceId, datasets] of Object.entries(filled.exports)) {
    expect(await site.exported(today, workspaceId)).toMatchObject(withWaitReasons(withoutOperators(datasets)));
  }
  expect(JSON.parse(await site.tenure(today, "dead-letters list --json"))).toMatchObject(filled.deadLetters);

  const locks = await site.begin();
  await locks.query("select from tenure.schedules for update; select from tenure.open_runs for update");
  const scheduler = await site.start(today, "scheduler");
  expect(await readEverything(site)).toMatchObject(filled.answers);
  await stopWithoutErrors([scheduler]);
  await locks.query("rollback");
}

/** The release had a column for each reason why a schedule waits, where today's version has one for all. */
function withWaitReasons(datasets: Record<string, any[]>) {
  const schedules = datasets["tenure.schedules"]!.map(({ parked, in_line_since: since, ...schedule }) => ({
    ...schedule,
    ...(since ? { wait_reason: "limits", claim_at: since } : { wait_reason: parked ? "workspace" : null }),
  }));
  return { ...datasets, "tenure.schedules": schedules };
}

/** Callers go on with the leases, request ids and runs that the release gave them. */
async function finishWhatWasBegun(site: Installation, filled: Filled) {
  const { machine, ada } = site;
  const outcome = { ...filled.externalLease, outcome: "ATTEMPT_OUTCOME_SUCCEEDED" };
  expect(await machine("Run/FinishRuns", { runs: [outcome] })).toMatchObject({ results: [{ recorded: true }] });
  expect((await machine("Scheduler/TriggerSchedule", filled.manual)).run.id).toBe(filled.manualRun.id);
  expect((await ada("Batch/RecordTransaction", filled.payment)).transaction).toMatchObject(filled.transaction);

  const { runs } = await machine("Scheduler/ListScheduleRuns", { scheduleId: "failed" });
  await machine("Scheduler/RetryRun", { scheduleId: "failed", runId: runs[0].id });
  await machine("Scheduler/BackfillSchedule", { scheduleId: "enabled", startTime: "2100-02-28T00:00:00Z" });
  await machine("Scheduler/ResumeSchedule", { scheduleId: "paused-failures" });
  await ada("Scheduler/PauseSchedule", { scheduleId: "owned-by-ada" });
  await site.tenure(today, `dead-letters redrive ${filled.deadLetters[1].sequence}`);
  await site.rows("update platform.workspaces set status = 'enabled'");
  if (site.hasAdditions) {
    await site.idle("run-waiting", "run-deferred", "on-hold");
    expect(await site.column("select count(*)::int from shop.invoices where schedule_id = 'on-hold'")).toEqual([2]);
    await site.tenure(today, "kinds release held --actor olga");
  }
  await site.idle("run-waiting", "run-deferred");
}

/** Lets a day's runs come due, and writes with the scheduler and the worker that are running. */
async function workOneDay({ machine, ada, cue, idle, setClock }: Installation, day: number) {
  const id = `new-on-${day}`;
  const onceAt = march(day);
  const schedules = [
    { id, kind: "job", recurrence: daily() },
    { id: `${id}-fails`, kind: "brittle", onceAt },
    { id: `${id}-loses-access`, kind: "job", recurrence: daily() },
  ];
  await machine("Scheduler/BatchCreateSchedules", { schedules });
  await machine("Scheduler/PauseSchedule", { scheduleId: id });
  const { schedule } = await machine("Scheduler/ResumeSchedule", { scheduleId: id });
  const edit = { id, version: schedule.version, recurrence: daily("08:00") };
  await machine("Scheduler/UpdateSchedule", { schedule: edit, updateMask: "recurrence" });
  await ada("Batch/RecordTransaction", { source: "web", amount: String(day), requestId: id });
  await ada("Stream/CreateStream", { name: id, active: false, recurrence: daily(), template });
  const { report } = await ada("Report/CreateReport", { name: id, query });
  await ada("QuerySchedule/CreateQuerySchedule", { reportId: report.id, recurrence: daily() });
  await cue({ [`${id}-fails`]: "throw", [`${id}-loses-access`]: "access_lost" });

  await setClock(march(day, "11:00"));
  await idle();
  const read = async (scheduleId: string) => (await machine("Scheduler/GetSchedule", { scheduleId })).schedule;
  expect(await read(`${id}-fails`)).toMatchObject({ lastOutcome: { status: "RUN_STATUS_FAILED" } });
  expect(await read(`${id}-loses-access`)).toMatchObject({ pauseReason: "PAUSE_REASON_ACCESS_LOST" });
}

async function expectEachPeriodOnce({ rows, column, machine, ada, hasAdditions }: Installation, filled: Filled) {
  const daysOf = async (select: string) =>
    Object.fromEntries(
      (
        await rows(`select schedule_id, string_agg(substr(local_time, 9, 2)::int::text, ' ' order by local_time) as days
                    from (${select}) run group by 1`)
      ).map((row) => [row.schedule_id, row.days]),
    );
  const everyDay = "1 2 3 4 5 6";
  const billed = {
    enabled: `28 ${everyDay}`,
    counted: "1 2 3 4 5",
    streak: "1 2",
    ended: "1",
    failed: "1",
    parked: everyDay,
    "owned-by-ada": "1 2 3",
    "paused-failures": "4 5 6",
    "run-waiting": everyDay,
    "run-offered": everyDay,
    "run-streamed": everyDay,
    "run-leased": everyDay,
    "run-committed": "1 3 4 5 6",
    "run-refused": "1 2 4 5 6",
    "run-faulted": everyDay,
    "run-by-hand": "1 2 3 3",
    "new-on-4": "4 5 6",
    "new-on-5": "5 6",
    "new-on-6": "6",
    ...(hasAdditions && addedDays),
  };
  expect(await daysOf("table shop.invoices")).toEqual(billed);
  const succeeded =
    "select * from tenure.runs where status = 'succeeded' and kind in ('job', 'streamed', 'brittle', 'patient', 'external', 'held', 'limited')";
  expect(await daysOf(succeeded)).toEqual({ ...billed, "run-external": "3" });
  // Its first refusal was under the release, and its second under today's schema.
  expect((await machine("Scheduler/GetSchedule", { scheduleId: "streak" })).schedule).toMatchObject({
    pauseReason: "PAUSE_REASON_FAILURES",
    lastOutcome: { localTime: "2100-03-04T09:00:00" },
  });

  expect(await column("select to_char(batch_date, 'MM-DD ') || trim_scale(total) from shop.ledger order by 1")).toEqual(
    ["01-15 15", "02-28 999999999999999.9999", "03-01 0", "03-02 0", "03-03 4", "03-04 5", "03-05 6"],
  );
  const { files } = await ada("File/ListFiles", { scheduleId: filled.querySchedule });
  const contents = await Promise.all(files.map(({ id }) => ada("File/DownloadFile", { fileId: id })));
  expect(contents.map(({ content }) => Buffer.from(content, "base64").toString())).toEqual(
    Array(6).fill('\ufeff"customer"\r\n"Ann"\r\n'),
  );
}
