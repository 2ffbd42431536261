import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import pg from "pg";
import { migrate, openDatabase, schedules } from "../../sdk/index.ts";
import { type Proxy, startProxy } from "../support/proxy.ts";
import { failOver, type Node, startNode, startStandby } from "../support/standby.ts";
import { Brokers } from "./brokers.ts";
import { intervalMsOf, kinds, listSchedules, workspaceCount } from "./fixtures/workload.ts";
import { PublishTap } from "./publish-tap.ts";
import { Service, startsFileIn } from "./service.ts";
import type { Stopwatch } from "./stopwatch.ts";

const config = { kinds };

// No fault here is a power failure, so fsync would only slow the round. The idle limit clears away silenced sessions.
const postgresSettings = { fsync: "off", max_connections: 1000, idle_session_timeout: "90s" };

const tables = `
  create schema platform;
  create table platform.workspaces as
    select 'w' || n as id, 'active' as standing, 'enabled' as status, 'UTC' as time_zone
    from generate_series(0, ${workspaceCount - 1}) n;

  -- No unique key: a second effect must get in, to be seen.
  create table effects (run_id uuid, schedule_id text, occurrence_at timestamptz, worker text, at timestamptz default clock_timestamp());
  create index on effects (at);
  create table stages (run_id uuid, stage text, at timestamptz default clock_timestamp());

  -- A run has ten attempts, so an outage that was held against it would not show in its outcome.
  create table charges (run_id uuid, schedule_id text, occurrence_at timestamptz, detail text);
  create function note_charge() returns trigger language plpgsql
    as $$ begin insert into charges values (old.id, old.schedule_id, old.occurrence_at, old.error_detail); return null; end $$;
  create trigger note_charge after update of faults on tenure.open_runs
    for each row when (new.faults > old.faults and old.ending <> 'lease_lost') execute function note_charge();

  create table lease_ends (run_id uuid, attempt int, at timestamptz default clock_timestamp());
  create function note_lease_end() returns trigger language plpgsql
    as $$ begin insert into public.lease_ends values (old.id, old.attempts); return null; end $$;
  create trigger note_lease_end after update of phase on tenure.open_runs
    for each row when (old.phase = 'leased' and new.phase <> 'leased' and old.kind in ('capped', 'paced'))
    execute function note_lease_end()`;

/** Servers of its own, two schedulers and some workers, with a proxy on every path between them. */
export class Rig {
  readonly stopwatch: Stopwatch;
  readonly schedulers: (Service & { tap: PublishTap })[];
  readonly workers: Service[];
  postgres!: Node;
  postgresProxy!: Proxy;
  /** The round's own connections, which no proxy touches. */
  pool!: pg.Pool;
  brokers!: Brokers;
  brokerProxies: Proxy[] = [];
  readonly #directory: string;
  #databaseUrl = "";
  /** Every server that the round has had but the primary. */
  readonly #otherServers: Node[] = [];
  #turn: Promise<unknown> = Promise.resolve();

  constructor(directory: string, workers: number, stopwatch: Stopwatch, fail: (problem: string) => void) {
    this.#directory = directory;
    this.stopwatch = stopwatch;
    this.schedulers = [1, 2].map((number) =>
      Object.assign(new Service("scheduler", number, directory, fail), { tap: new PublishTap() }),
    );
    this.workers = Array.from({ length: workers }, (_, index) => new Service("worker", index + 1, directory, fail));
  }

  get services(): Service[] {
    return [...this.schedulers, ...this.workers];
  }

  /** Uses the empty database at `url`, which no fault can then restart, or else starts a server. */
  async prepareDatabase(url?: string): Promise<void> {
    if (url === undefined) await this.startPostgres();
    this.#connectTo(url ?? this.postgres.url);
    this.postgresProxy = await startProxy(this.#databaseUrl);
    await migrate(config, { env: { TENURE_DATABASE_URL: this.#databaseUrl } });
    await this.pool.query(tables);
    await writeFile(startsFileIn(this.#directory), "");
  }

  async startPostgres(): Promise<void> {
    const directory = this.postgres?.options.directory ?? join(this.#directory, "postgres");
    this.postgres = await startNode({ directory, port: this.postgres?.port, settings: postgresSettings });
  }

  /** Promotes a new standby. The proxy still leads to the old primary, which is back and read-only. */
  async failOver(): Promise<void> {
    const standby = await startStandby(this.postgres, join(this.#directory, `standby${this.#otherServers.length}`));
    const place = this.#otherServers.push(standby) - 1;
    this.#otherServers[place] = await failOver(this.postgres, standby);
    this.postgres = standby;
    await this.pool.end();
    this.#connectTo(standby.url);
  }

  /** Starts every process against a new NATS of this many nodes, or with none. Those that were running are drained first. */
  async deploy(nodes: number): Promise<void> {
    await this.drain();
    await this.#closeBrokers();
    this.brokers = await Brokers.start(this.#directory, nodes);
    this.brokerProxies = await Promise.all(this.brokers.urls.map((url) => startProxy(url)));
    const urls = this.brokerProxies.map(({ url }) => url);
    const env = {
      TENURE_DATABASE_URL: this.postgresProxy.url,
      TENURE_JWT_SECRET: randomBytes(32).toString("hex"),
      TENURE_PORT: "0",
      FAULTS_WORKERS: String(this.workers.length),
    };
    const withNats = (through: string[]) =>
      nodes === 0 ? env : { ...env, TENURE_NATS_URL: through.join(), TENURE_NATS_REPLICAS: String(nodes) };
    for (const scheduler of this.schedulers) {
      scheduler.start(withNats(await Promise.all(urls.map((url) => scheduler.tap.listen(url)))));
    }
    for (const worker of this.workers) worker.start(withNats(urls));
    await Promise.all(this.services.map((service) => this.#ready(service)));
  }

  async createSchedules(plain: number): Promise<void> {
    const db = await openDatabase({ url: this.#databaseUrl });
    await db
      .transaction(async (tx) => {
        for (const schedule of listSchedules(plain)) {
          const rrule = `FREQ=SECONDLY;INTERVAL=${intervalMsOf(schedule.id) / 1000}`;
          await schedules(config).create(tx, { ...schedule, recurrence: { rrule, start: "2020-01-01T00:00:00" } });
        }
      })
      .finally(() => db.close());
  }

  /** What a supervisor does for a process that was killed. */
  restart(service: Service): Promise<void> {
    return this.inTurn(() => {
      service.start();
      return this.#ready(service);
    });
  }

  /** A process refuses to start without its database, so starts and database outages take turns. */
  inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#turn.then(work);
    this.#turn = done.catch(() => {});
    return done;
  }

  async drain(): Promise<void> {
    for (const service of this.services) void service.stop("SIGTERM");
    await this.stopwatch.until("the processes to drain", () => this.services.every(({ running }) => !running));
  }

  async killServices(): Promise<void> {
    await Promise.all(this.services.map((service) => service.stop("SIGKILL")));
  }

  async close(): Promise<void> {
    await this.killServices();
    await Promise.all([this.#closeBrokers(), this.postgresProxy?.close(), this.pool?.end()]);
    await Promise.all([this.postgres, ...this.#otherServers].map((server) => server?.stop("immediate")));
  }

  #connectTo(url: string): void {
    this.#databaseUrl = url;
    this.pool = new pg.Pool({ connectionString: url, max: 2 }).on("error", () => {});
  }

  async #ready(service: Service): Promise<void> {
    await this.stopwatch.until(`${service.name} to start`, () => service.printed(/"(scheduler|worker) ready"/));
  }

  async #closeBrokers(): Promise<void> {
    for (const { tap } of this.schedulers) tap.close();
    await Promise.all([this.brokers?.stop(), ...this.brokerProxies.map((proxy) => proxy.close())]);
  }
}
