// Makes up two dozen workspaces with a past and some trouble, so that the console has something to show. An app of your
// own saves its schedules as `saveSchedules` does. It never writes Tenure's tables, as the rest of this file has to.

import { connect, headers } from "nats";
import { type NewSchedule, preview, type Schedule, schedules, sql, type Transaction, typed } from "tenure";
import config from "./tenure.config.ts";

const hour = 3_600_000;
const day = 24 * hour;
const library = schedules(config);

const zones = {
  "America/New_York": "alder-bakery birch-dental cedar-legal dune-surf elm-books",
  "America/Los_Angeles": "fern-studio gorse-cycles heath-coffee",
  "Europe/London": "ivy-florists juniper-gin kelp-foods larch-joinery",
  "Europe/Berlin": "maple-optics nettle-tea oak-freight pine-hostels quince-deli",
  "Asia/Kolkata": "reed-textiles sage-clinic",
  "Asia/Tokyo": "teak-audio umber-print vine-travel",
  "Australia/Sydney": "willow-vets yew-archery",
};
const workspaces = Object.entries(zones).flatMap(([zone, ids]) => ids.split(" ").map((id) => ({ id, zone })));
const locked = ["cedar-legal", "oak-freight", "teak-audio"];

export default async function seed(tx: Transaction): Promise<void> {
  // Only the first start makes the samples, so your changes to them stay.
  if (await tx.exists(sql.unsafe`select from platform.workspaces where id = 'alder-bakery'`)) return;
  const now = await tx.oneFirst(typed<{ now: number }>`select tenure.ms(tenure.now()) as now`);
  const saved: Schedule[] = [];
  for (const [index, { id, zone }] of workspaces.entries()) {
    await tx.query(sql.unsafe`insert into platform.workspaces (id, time_zone) values (${id}, ${zone})`);
    saved.push(...(await saveSchedules(tx, id, index, now)));
  }
  await writeHistory(tx, saved, now);
  await makeTrouble(tx, now);
  await sendDeadLetters();
}

function saveSchedules(tx: Transaction, workspaceId: string, index: number, now: number): Promise<Schedule[]> {
  const plan = (id: string, kind: string, displayName: string, rrule: string, timeZone?: string): NewSchedule => {
    const start = `${new Date(now - ageOf(kind) + 2 * day).toISOString().slice(0, 10)}T00:00:00`;
    return { id, kind, displayName, recurrence: { rrule, start, timeZone } };
  };
  const weekdays = "BYDAY=MO,TU,WE,TH,FR";
  const meters = ["seats", "storage", "traffic", "messages", "exports", "calls"];
  return library.batchCreate(tx, {
    workspaceId,
    schedules: [
      {
        ...plan("month-end", "invoicing", "Month-end invoices", `FREQ=MONTHLY;${weekdays};BYSETPOS=-1;BYHOUR=17`),
        payload: { termsInDays: 30 },
      },
      {
        ...plan("ledger", "ledger-sync", "Ledger sync", `FREQ=HOURLY;BYMINUTE=${(index * 25) % 60}`),
        payload: { ledger: "sales" },
      },
      plan("digest", "digest", "Morning digest", `FREQ=WEEKLY;${weekdays};BYHOUR=8`),
      plan("payout", "payouts", "Daily payout", "FREQ=DAILY;BYHOUR=15"),
      // Everybody's midnight is the same one, which makes the spike in the forecast.
      ...meters.map((meter) => plan(`usage-${meter}`, "metering", `Count ${meter}`, "FREQ=DAILY", "UTC")),
    ],
  });
}

/** No schedule of a kind is older than this. */
function ageOf(kind: string): number {
  return day * ({ "ledger-sync": 4, metering: 9, invoicing: 190 }[kind] ?? 30);
}

interface Ending {
  status: "succeeded" | "failed" | "refused";
  code?: string;
  message?: string;
  detail?: string;
}

/** The ledger had an outage nine hours ago, three workspaces have since lost their access to it, and two get no digest. */
function endingOf({ workspaceId, kind }: Schedule, ago: number, serial: number): Ending {
  const fault = (detail: string, code = "error"): Ending => ({ status: "failed", code, detail });
  if (kind === "ledger-sync" && locked.includes(workspaceId) && ago < 8 * hour)
    return fault(`The ledger answered 401: the access token tok-${serial} has expired`);
  if (kind === "ledger-sync" && ago > 8 * hour && ago < 9.5 * hour && serial % 3 > 0)
    return serial % 5
      ? fault(`The ledger answered 503 to request req-${serial}`)
      : fault("The handler took more than 900 seconds", "timeout");
  if (kind === "digest" && ["fern-studio", "sage-clinic"].includes(workspaceId) && ago < 3 * day)
    return { status: "refused", code: "no_recipients", message: "Nobody is subscribed to this digest" };
  return { status: "succeeded" };
}

async function writeHistory(tx: Transaction, saved: Schedule[], now: number): Promise<void> {
  let serial = 1000;
  const runs = saved.flatMap((schedule) => {
    const { workspaceId, id, kind, recurrence } = schedule;
    const isHourly = kind === "ledger-sync";
    const after = new Date(now - ageOf(kind));
    const until = now - (isHourly && locked.includes(workspaceId) ? 3 * hour : 10_000);
    const { occurrences } = preview({ recurrence: recurrence ?? {}, after, count: 100 });
    return occurrences
      .filter(({ time }) => +time < until)
      .map(({ time, localTime }) => {
        const ending = endingOf(schedule, now - +time, (serial += 7));
        const late = (kind === "metering" ? 900 : 20) + ((serial * 37) % (kind === "metering" ? 700 : 90));
        return {
          workspaceId,
          id,
          time: +time,
          localTime,
          late,
          attempts: ending.status === "failed" ? 3 : 1,
          ...ending,
        };
      });
  });
  await tx.query(sql.unsafe`
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status, attempts,
                             started_at, finished_at, outcome_code, outcome_message, error_detail, attempt_errors)
    select s.workspace_id, tenure.run_id(s.key, r.time, 0), s.id, s.kind, tenure.instant(r.time), r."localTime", s.time_zone,
           'schedule', status, attempts, began, began + (attempts - 1) * interval '8 s' + (200 + late * 7 % 600) * interval '1 ms',
           code, message, detail,
           case when attempts > 1 then tenure.with_error(
             tenure.with_error(null, 1, began + interval '1 s', code, message, detail), 2, began + interval '6 s', code, message, detail) end
    from json_to_recordset(${JSON.stringify(runs)}::text::json) r (
           "workspaceId" text, id text, time float8, "localTime" text, late int, attempts int, status text, code text, message text, detail text)
    join tenure.schedules s on (s.workspace_id, s.id) = (r."workspaceId", r.id),
    lateral tenure.instant(r.time + late) began`);
  await tx.query(sql.unsafe`
    with aged as (
      update tenure.schedules s set created_at = began, updated_at = began, active_since = began
      from (select key, start::timestamp at time zone time_zone as began from tenure.schedules) old
      where old.key = s.key and workspace_id = any (${sql.array(
        workspaces.map(({ id }) => id),
        "text",
      )}) returning s.key, began)
    update tenure.schedule_changes set changed_at = began from aged where schedule_key = key`);
}

async function makeTrouble(tx: Transaction, now: number): Promise<void> {
  const caller = { type: "machine", subject: "support", scopes: [] } as const;
  for (const workspaceId of locked) await library.pause(tx, { workspaceId, scheduleId: "ledger" });
  await tx.query(sql.unsafe`
    with paused as (
      update tenure.schedules s
      set pause_reason = 'failures', last_pause_reason = 'failures', failure_streak = 5, (last_pause_run_id, last_paused_at) = (
        select id, finished_at from tenure.runs r where r.workspace_id = s.workspace_id and tenure.is_run_of(r.id, s.key) order by id desc limit 1)
      where kind = 'ledger-sync' and state = 'paused' returning *)
    update tenure.schedule_changes c set pause_reason = 'failures', run_id = last_pause_run_id, changed_at = last_paused_at
    from paused where c.schedule_key = key and c.action = 'paused'`);

  await library.pause(tx, {
    workspaceId: "ivy-florists",
    scheduleId: "digest",
    caller,
    note: "Closed for the holidays",
  });
  const changes = { recurrence: { rrule: "FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=18" } };
  await library.update(tx, {
    workspaceId: "alder-bakery",
    scheduleId: "month-end",
    changes,
    caller,
    note: "They trade at weekends too",
  });
  await tx.query(sql.unsafe`update platform.workspaces set status = 'suspended' where id = 'yew-archery'`);

  const [held, note] = [sql.fragment`tenure.instant(${now - 300_000})`, "The bank is changing its file format"];
  await tx.query(
    sql.unsafe`insert into tenure.kinds (kind, held_at, held_by, hold_note) values ('payouts', ${held}, 'on-call', ${note})`,
  );
  await tx.query(sql.unsafe`
    insert into tenure.operator_actions (workspace_id, acted_at, actor, action, subject, matched, note)
    values ('', ${held}, 'on-call', 'hold', 'payouts', 0, ${note})`);
  for (const { id: workspaceId } of workspaces.slice(0, 6))
    await library.trigger(tx, { workspaceId, scheduleId: "payout", caller });
}

async function sendDeadLetters(): Promise<void> {
  const { host: servers, username: user, password } = new URL(process.env.TENURE_NATS_URL ?? "");
  const nats = await connect({ servers, user, pass: decodeURIComponent(password) });
  for (const job of ["sync", "resync"]) {
    const header = headers();
    header.set("Tenure-Cause", "malformed envelope: it is not protobuf");
    await nats.jetstream().publish("tenure.dead.ledger-sync", JSON.stringify({ job }), { headers: header });
  }
  await nats.close();
}
