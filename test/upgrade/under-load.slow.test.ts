// The upgrade as the changelog gives it, and as somebody in a hurry does it, while every second is being billed.

import { describe, expect, test } from "vitest";
import type { TestProcess } from "../support/process.ts";
import { type Installation, installReleased, march, stopWithoutErrors } from "./installation.ts";
import { buildReleased, installToday, releasedCommits, type Version } from "./versions.ts";

const today = await installToday();
const releases = await Promise.all(releasedCommits.map(buildReleased));

/** `globex` stays and works throughout. `acme` is being moved, if the release can move a workspace. */
const scheduleCounts = { globex: 20, acme: 4 };
type Workspace = keyof typeof scheduleCounts;

describe.each(releases.map((released, at) => [releasedCommits[at]!.slice(0, 7), released] as const))(
  "from %s",
  (_, released) => {
    test.for([
      ["stopping the release before the migration", { isHasty: false, moveStopsBefore: "handed_over" }],
      ["migrating while the release works", { isHasty: true, moveStopsBefore: "arrived" }],
    ] as const)("%s loses and doubles nothing", async ([, { isHasty, moveStopsBefore }]) => {
      const source = await installReleased(released);
      const target = source.hasAdditions ? await installReleased(released, source.staging) : undefined;
      const sites = target ? [source, target] : [source];
      const startAll = async (version: Version) => {
        const names = target ? (["scheduler", "worker", "lifecycle"] as const) : (["scheduler", "worker"] as const);
        const started = sites.flatMap((site) => names.map((name) => site.start(version, name)));
        return Promise.all([...started, source.start(version, "worker")]);
      };

      const old = await startAll(released);
      await createSchedules(source);
      await Promise.all(sites.map((site) => site.setClock(march(1))));
      await Promise.all([billedUntilNow(source, "globex"), billedUntilNow(source, "acme")]);
      const move = target && (await interruptMove(released, source, target, moveStopsBefore));

      if (!isHasty) await stopWithoutErrors(old, /constraint.*interrupted/);
      await Promise.all(sites.map((site) => site.tenure(today, "migrate")));
      if (isHasty) await tryFor(source, 3);
      const current = await startAll(today);
      if (isHasty) await tryFor(source, 5).then(() => kill(old));
      await billedUntilNow(source, "globex");

      await move?.finish();
      await Promise.all([billedUntilNow(source, "globex"), billedUntilNow(target ?? source, "acme")]);
      await move?.expectSourceUnchanged();
      await stopWithoutErrors(current);
      await Promise.all([expectEachSecondOnce(source, "globex"), expectEachSecondOnce(target ?? source, "acme")]);
    });
  },
);

/** Every fourth is of the kind that stays on the stream. The others become direct. */
async function createSchedules({ machine }: Installation) {
  for (const [workspaceId, length] of Object.entries(scheduleCounts)) {
    const schedules = Array.from({ length }, (_, index) => ({
      id: `${workspaceId}-${index}`,
      kind: index % 4 === 0 ? "streamed" : "job",
      recurrence: { rrule: "FREQ=SECONDLY", start: "2100-03-01T10:00:00", timeZone: "UTC" },
      missedRuns: "MISSED_RUNS_ALL",
    }));
    await machine("Scheduler/BatchCreateSchedules", { workspaceId, schedules });
  }
}

/**
 * Leaves `acme` copied to the target, with the move stopped before it could record this state. Both records then say that
 * the workspace may run, so that only the fence keeps its overdue schedules still.
 */
async function interruptMove(released: Version, source: Installation, target: Installation, state: string) {
  const onBoth = (text: string) => Promise.all([source, target].map((site) => site.column(text)));
  const setRecords = (status: string, standing: string) =>
    Promise.all([
      source.rows("update platform.workspaces set status = $1 where id = 'acme'", [status]),
      target.rows("update platform.workspaces set standing = $1 where id = 'acme'", [standing]),
    ]);
  const command = () => `workspace move acme --to ${target.env.TENURE_LIFECYCLE_URL}`;
  const countWork = `
    select count(*)::int from shop.invoices where org = 'acme'
    union all select count(*)::int from tenure.runs where workspace_id = 'acme'
    union all select count(*)::int from tenure.open_runs where workspace_id = 'acme'`;
  source.env.TENURE_TARGET_TOKEN = target.env.TENURE_TOKEN!;

  await setRecords("suspended", "provisioning");
  await onBoth(`alter table tenure.moves add constraint interrupted check (state <> '${state}')`);
  const { code, stderr } = await released.spawn(command(), source.env).exited;
  expect([code, stderr]).toEqual([1, expect.stringContaining("stay stopped")]);
  await onBoth("alter table tenure.moves drop constraint interrupted");
  const fenced = await onBoth("select count(*)::int from tenure.schedules where kind like 'moved:%'");
  expect(fenced).toEqual([[scheduleCounts.acme], [scheduleCounts.acme]]);
  const work = await onBoth(countWork);
  await setRecords("enabled", "active");

  return {
    async finish() {
      expect(await onBoth(countWork)).toEqual(work);
      await setRecords("suspended", "provisioning");
      // What the release handed over, it summed up before the migration changed these tables' columns.
      const migrated = state === "arrived" ? ["runs", "schedules", "schedule_changes"] : [];
      await source.tenure(today, command() + migrated.map((table) => ` --accept-changes tenure.${table}`).join(""));
      await setRecords("enabled", "active");
    },
    expectSourceUnchanged: async () => expect(await source.column(countWork)).toEqual(work[0]),
  };
}

const secondsSinceStart = (time: string) => `date_part('epoch', ${time} - '2100-03-01T10:00:00')::int`;
const now = `select ${secondsSinceStart("(tenure.now() at time zone 'UTC')")}`;

/** Gives the released processes some occurrences' time in which to do harm. */
async function tryFor({ column }: Installation, seconds: number) {
  const [began] = (await column(now)) as [number];
  await expect.poll(async () => (await column(now))[0], { interval: 250 }).toBeGreaterThan(began + seconds);
}

/** Waits until each of the workspace's schedules has billed a second that is yet to come. */
async function billedUntilNow({ column }: Installation, workspace: Workspace) {
  const [second] = await column(now);
  const billed = `select distinct schedule_id from shop.invoices where org = $1 and ${secondsSinceStart("local_time::timestamp")} > $2`;
  await expect
    .poll(() => column(billed, [workspace, second]), { interval: 250, timeout: 180_000 })
    .toHaveLength(scheduleCounts[workspace]);
}

async function expectEachSecondOnce({ column }: Installation, workspace: Workspace) {
  const billed = (await column(
    `select array_agg(${secondsSinceStart("local_time::timestamp")} order by local_time)
     from shop.invoices where org = $1 group by schedule_id`,
    [workspace],
  )) as number[][];
  expect(billed).toHaveLength(scheduleCounts[workspace]);
  expect(billed).toEqual(billed.map((seconds) => seconds.map((_, index) => index)));
}

/** A released process may be unable to finish its work on the new schema, so nothing waits for it to drain. */
async function kill(processes: TestProcess[]) {
  for (const each of processes) each.kill("SIGKILL");
  await Promise.all(processes.map(({ exited }) => exited));
}
