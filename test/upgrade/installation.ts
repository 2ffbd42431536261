import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import pg from "pg";
import { expect } from "vitest";
import { afterFile } from "../support/cleanup.ts";
import { createTestDatabase } from "../support/database.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { connectNats, testNats } from "../support/nats.ts";
import type { TestProcess } from "../support/process.ts";
import type { Version } from "./versions.ts";

export type Installation = Awaited<ReturnType<typeof installReleased>>;

const services = {
  Scheduler: "scheduler",
  Run: "scheduler",
  Configuration: "accounting",
  Stream: "accounting",
  Batch: "accounting",
  Report: "queries",
  QuerySchedule: "queries",
  File: "queries",
};

/** Ada may use both modules. She may create jobs, but change only those that she owns. */
const permissions = Object.entries({
  job: "read create",
  "accounting.application": "access",
  "accounting.configuration": "read update",
  "accounting.recurring-batches": "read create update",
  "accounting.batches": "read create update post",
  "accounting.transactions": "read create",
  "queries.reports": "read write",
  "queries.schedules": "read create",
}).flatMap(([subject, verbs]) => verbs.split(" ").map((verb) => `${subject}.${verb}`));

const secret = randomBytes(32).toString("hex");
/** A service's and Ada's, by the folder of the release that made them. */
const tokens = new Map<string, [string, string]>();

/**
 * A database that the released version has migrated, its streams and its export folder. Either version can be run on
 * them. It is driven only through what the release made public: the command, the RPCs as JSON, and the schema.
 */
export async function installReleased(released: Version, staging = temporaryDirectory()) {
  const { url } = await createTestDatabase();
  const nats = testNats();
  const hasAdditions = Object.keys(released.migrations).some((path) => path.endsWith("_moves.sql"));
  const env: Record<string, string> = {
    TENURE_DATABASE_URL: url,
    TENURE_NATS_URL: nats.url,
    TENURE_NATS_PREFIX: nats.prefix,
    TENURE_JWT_SECRET: secret,
    TENURE_PORT: "0",
    TENURE_STAGING_URL: pathToFileURL(staging).href,
    TENURE_STAGING_BUCKET: "exports",
    UPGRADE_ADDITIONS: String(hasAdditions),
  };
  const pool = new pg.Pool({ connectionString: url, max: 2 });
  afterFile("clients", () => pool.end());
  const rows = async (text: string, values?: unknown[]): Promise<any[]> => (await pool.query(text, values)).rows;
  const column = async (text: string, values?: unknown[]) =>
    (await rows(text, values)).map((row) => Object.values(row)[0]);

  async function tenure(version: Version, line: string) {
    const { code, stdout, stderr } = await version.spawn(line, env).exited;
    expect(code, `tenure ${line}\n${stdout}${stderr}`).toBe(0);
    return stdout.trim();
  }

  /** Starts a process, to which the calls go from then on. */
  async function start(version: Version, name: "scheduler" | "worker" | "lifecycle") {
    const started = version.spawn(name, env);
    if (name === "worker") await started.waitFor("worker ready");
    else env[`TENURE_${name.toUpperCase()}_URL`] = (await started.waitFor(/"url":"([^"]+)"/))[1]!;
    return started;
  }

  /** Calls an RPC such as `Scheduler/GetSchedule` with this token, in the workspace `acme` unless told otherwise. */
  const caller =
    (token: string) =>
    async (rpc: string, request: object = {}): Promise<any> => {
      const [service, method] = rpc.split("/") as [keyof typeof services, string];
      const response = await fetch(
        `${env.TENURE_SCHEDULER_URL}/tenure.${services[service]}.v1.${service}Service/${method}`,
        {
          method: "POST",
          headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
          body: JSON.stringify(service === "Run" ? request : { workspaceId: "acme", ...request }),
        },
      );
      const answer = await response.text();
      expect(response.status, `${rpc}: ${answer}`).toBe(200);
      return JSON.parse(answer);
    };

  await rows(readFileSync(new URL("fixtures/schema.sql", import.meta.url), "utf8"));
  await rows("insert into platform.workspaces (id) values ('acme'), ('globex')");
  await tenure(released, "migrate");
  const [machineToken, adaToken] =
    tokens.get(released.root) ??
    (await Promise.all([
      tenure(released, `token --service --platform --consumer${hasAdditions ? " --move" : ""}`),
      tenure(released, `token --user ada --workspace acme --permissions ${permissions.join()}`),
    ]));
  tokens.set(released.root, [machineToken, adaToken]);
  env.TENURE_TOKEN = machineToken;
  const machine = caller(machineToken);

  return {
    env,
    staging,
    /** False for the first release, which lacks what `added-state.ts` uses. */
    hasAdditions,
    rows,
    column,
    tenure,
    start,
    machine,
    ada: caller(adaToken),
    broker: await connectNats(nats.url),
    prefix: nats.prefix,

    /** Moves the database's clock, which runs on from there. */
    async setClock(time: string) {
      const [{ seconds }] = await rows("select date_part('epoch', $1::timestamptz - now()) as seconds", [time]);
      await rows(`create or replace function tenure.now() returns timestamptz language sql stable
        return date_trunc('milliseconds', statement_timestamp() + interval '${seconds} seconds')`);
    },

    /** Waits until available workspaces have nothing due or in flight, but for the schedules named. */
    async idle(...except: string[]) {
      const busy = `
        select id from (
          select workspace_id, schedule_id as id from tenure.open_runs
          union select workspace_id, id from tenure.schedules where due_at <= tenure.now()) work
        where workspace_id in (select id from platform.workspaces where status = 'enabled') and id <> all ($1)`;
      await expect.poll(() => column(busy, [except]), { interval: 100 }).toEqual([]);
    },

    /** Waits until each of these schedules has a run in this phase. */
    async reach(phase: string, ...ids: string[]) {
      const found = () => column("select schedule_id from tenure.open_runs where phase = $1", [phase]);
      await expect.poll(found, { interval: 100 }).toEqual(expect.arrayContaining(ids));
    },

    /** Tells the handlers of these schedules what to do; see the fixture's config. */
    async cue(cues: Record<string, string | null>, { held = false } = {}) {
      await rows(
        `insert into shop.cues select key, value, $2 from json_each_text($1)
         on conflict (schedule_id) do update set cue = excluded.cue, held = excluded.held`,
        [cues, held],
      );
    },

    /** A transaction to lock rows in. Background work passes over locked rows, so they stay as they are. */
    async begin() {
      const client = new pg.Client(url);
      await client.connect();
      afterFile("clients", () => client.end());
      await client.query("begin");
      return client;
    },

    /** The prefix of the workspace's first export. */
    firstExport: (workspaceId: string) =>
      `${workspaceId}/${readdirSync(join(staging, "exports", workspaceId)).sort()[0]}`,

    /** Exports a workspace, and reads each dataset's records back as the released docs describe. */
    async exported(version: Version, workspaceId: string) {
      const read = (key: string) => readFileSync(join(staging, "exports", key));
      const { manifestKey } = JSON.parse(await tenure(version, `workspace export ${workspaceId} --json`));
      const datasets: Record<string, object[]> = {};
      for (const { name, parts } of JSON.parse(read(manifestKey).toString()).datasets) {
        const lines = parts.flatMap(({ key }) => gunzipSync(read(key)).toString().trimEnd().split("\n"));
        datasets[name] = lines.map((line: string) => JSON.parse(line));
      }
      return datasets;
    },
  };
}

/** A time in March 2100. Leases end only if the clock is later than the server's start. */
export const march = (day: number, time = "10:00") => `2100-03-0${day}T${time}:00Z`;
export const daily = (time = "09:00", rrule = "FREQ=DAILY") => ({
  rrule,
  start: `2100-02-01T${time}`,
  timeZone: "UTC",
});

/** A statement that the schema refuses may be retried until it leaves no other trace than a line in the log. */
export async function stopWithoutErrors(processes: TestProcess[], planned = /"schedule":"new-on-\d-fails"/) {
  for (const { code, stdout, stderr } of await Promise.all(processes.map((each) => each.stop()))) {
    const errors = (stdout + stderr)
      .split("\n")
      .filter((line) => /"level":[56]0|"err":/.test(line) && !planned.test(line));
    expect({ code, errors }).toEqual({ code: 0, errors: [] });
  }
}
