// One default schedule for very many workspaces: its first deploy, a change of it, and what it costs while nothing changes.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type pg from "pg";
import { migrate, schedules } from "../../sdk/index.ts";
import { type Child, startChild } from "../harness/child.ts";
import { Rig } from "../harness/servers.ts";
import { sum } from "../harness/statistics.ts";
import { serviceEnv, tenureCommand } from "../harness/tenure.ts";
import { cpuSeconds, cpuSince } from "../harness/usage.ts";

const pastRuns = 5;
const zones = Intl.supportedValuesOf("timeZone").filter((_, index) => index % 4 === 0);

interface Site {
  sql: pg.Client;
  postgres: number;
  /** Starts `tenure serve` with the default on this day of the month, and waits until it is ready. */
  deploy(day: number): Promise<Child>;
}

/** The seconds from a process being ready until every workspace has the default, and how late another schedule's runs are meanwhile. */
export async function changedDefault(
  count: number,
): Promise<{ coverSeconds: number; changeSeconds: number; lateness: number[] }> {
  await using rig = new Rig();
  const site = await prepare(rig, count);
  const { sql } = site;
  await sql.query("begin");
  const probe = { workspaceId: "w0", id: "probe", kind: "probe", recurrence: { rrule: "FREQ=SECONDLY" } };
  await schedules({ kinds: { probe: { minIntervalSeconds: 1 } } }).create(sql, { ...probe, missedRuns: "latest" });
  await sql.query("commit");
  const lateness: number[] = [];

  async function timeDeploy(day: number): Promise<number> {
    const server = await site.deploy(day);
    const began = new Date();
    await server.heard("brought schedules in line with the config");
    const ended = new Date();
    await sleep(1000);
    await server.stop();
    const { rows } = await sql.query<{ ms: number }>(
      `select tenure.ms(coalesce(started_at, finished_at)) - tenure.ms(occurrence_at) as ms from tenure.runs
       where workspace_id = 'w0' and kind = 'probe' and occurrence_at between $1 and $2`,
      [began, ended],
    );
    lateness.push(...rows.map(({ ms }) => ms));
    const ruled = await sql.query("select from tenure.schedules where rrule = $1 having count(*) = $2", [
      `CRON:0 7 ${day} * *`,
      count,
    ]);
    assert.equal(ruled.rowCount, 1);
    return (+ended - +began) / 1000;
  }

  // Both days are in the past or both to come, so that the change makes no run due.
  const day = new Date().getUTCDate() < 15 ? 20 : 5;
  const coverSeconds = await timeDeploy(day);
  await sql.query(
    `insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status, attempts, finished_at)
     select workspace_id, tenure.run_id(key, tenure.ms(at), 0), id, kind, at, to_char(wall, 'YYYY-MM-DD"T"HH24:MI:SS'), time_zone,
            'schedule', 'succeeded', 1, at
     from tenure.schedules, generate_series(1, $1::int) ago,
          lateral (select next_local_time::timestamp - ago * interval '1 month' as wall) w, lateral (select next_at - ago * interval '1 month' as at) a
     where kind = 'digest'`,
    [pastRuns],
  );
  await settle(sql);
  return { coverSeconds, changeSeconds: await timeDeploy(day + 1), lateness };
}

/** The share of a core that Tenure and PostgreSQL use, over two comparisons of all workspaces with their default. */
export async function idleWithDefault(count: number): Promise<{ cpuShare: number }> {
  await using rig = new Rig();
  const site = await prepare(rig, count);
  const day = new Date().getUTCDate() < 15 ? 20 : 5;
  const first = await site.deploy(day);
  await first.heard("brought schedules in line with the config");
  await first.stop();
  await settle(site.sql);
  const processes = { postgres: site.postgres, tenure: (await site.deploy(day)).pid };
  const seconds = Math.min(90, Math.ceil(count / 1000));
  // V8 spends the first half minute of quiet on giving memory back.
  await sleep(seconds * 500);
  const before = cpuSeconds(processes);
  await sleep(seconds * 1000);
  return { cpuShare: sum(Object.values(cpuSince(before, processes))) / seconds };
}

async function prepare(rig: Rig, count: number): Promise<Site> {
  const { url, client: sql, pid } = await rig.database();
  const env = {
    ...serviceEnv,
    TENURE_CONFIG: fileURLToPath(new URL("../tenure/defaults.config.ts", import.meta.url)),
    TENURE_DATABASE_URL: url,
  };
  await migrate({}, { env });
  await sql.query(`
    create schema platform;
    create table platform.workspaces (id text primary key, standing text, status text, time_zone text)`);
  await sql.query(
    `insert into platform.workspaces
     select 'w' || n, 'active', 'enabled', ($2::text[])[1 + n % cardinality($2::text[])] from generate_series(0, $1::int - 1) n`,
    [count, zones],
  );
  await settle(sql);
  return {
    sql,
    postgres: pid,
    async deploy(day) {
      const server = rig.use(startChild(tenureCommand, ["serve"], { ...env, BENCH_DEFAULT: `0 7 ${day} * *` }));
      await server.heard("serve ready");
      return server;
    },
  };
}

async function settle(sql: pg.Client): Promise<void> {
  await sql.query("vacuum analyze");
  await sql.query("checkpoint");
}
