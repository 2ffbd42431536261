import type { AuthOptions } from "../libs/shared/auth/authenticate.ts";
import type { DatabasePassword } from "../libs/shared/database/connection.ts";
import type { Database } from "../libs/shared/database/database.ts";
import type { MigrationSet } from "../libs/shared/database/migrations.ts";
import type { ExportOverride, Participant } from "../libs/shared/participant.ts";
import type { Service } from "../libs/shared/rpc/service.ts";
import type { WorkspaceRecords } from "../libs/shared/workspaces/records.ts";
import type { ImportSettings } from "../services/lifecycle/import/settings.ts";
import type { CalendarOptions } from "../services/scheduler/kinds/calendars.ts";
import type { Schedules } from "../services/scheduler/library/library.ts";
import type { KindOptions } from "../services/scheduler/worker/handler.ts";

type Payloads = Record<string, unknown>;

/** `Parsed` is inferred from each kind's `payload`, and `Globals` from its `global`. */
type KindsOf<Parsed extends Payloads, Globals> = {
  [Name in keyof Parsed]: KindOptions<Parsed[Name], Globals[Name & keyof Globals]>;
} & { [Name in keyof Globals]: { global?: Globals[Name] } };

/** What `tenure.config.ts` exports as its default. Every key is optional. */
export interface Config<Parsed extends Payloads = Payloads, Globals = unknown> {
  /** The table or view with `id`, `standing`, `status` and `time_zone`. Default `platform.workspaces`. */
  workspaces?: string;
  kinds?: KindsOf<Parsed, Globals>;
  /** By name: the days on which a business is closed, for rules that name a `calendar`. */
  calendars?: Readonly<Record<string, CalendarOptions>>;
  /** How many schedules the people of one workspace may have saved. Those that services save do not count. Default 50,000. */
  scheduleQuota?: number;
  participants?: Readonly<Record<string, Participant>>;
  /** Tables that hold no workspace's rows. `schema.*` is allowed. */
  sharedTables?: readonly string[];
  /** By `schema.table`: export settings for the workspace record, and for tables that the scheduler or a module declares. */
  exportOverrides?: Readonly<Record<string, ExportOverride>>;
  /** For loading backups and exports: what has been renamed or dropped since, and which insert triggers may fire. */
  imports?: ImportSettings;
  modules?: readonly Module[];
  auth?: AuthOptions;
  /** Called for each new connection if `TENURE_DATABASE_URL` has no password, as for the tokens of RDS's IAM login. */
  databasePassword?: DatabasePassword;
}

/** A plug-in: a feature with its own tables, work and RPCs. */
export interface Module<Parsed extends Payloads = Payloads, Globals = unknown> {
  name: string;
  /** A folder of SQL files, applied by `tenure migrate`. */
  migrations?: MigrationSet["directory"];
  kinds?: KindsOf<Parsed, Globals>;
  participants?: Readonly<Record<string, Participant>>;
  sharedTables?: readonly string[];
  /** What its RPCs ask of a person beyond its kinds' permissions. `tenure dev` and `tenure token --all` grant these. */
  permissions?: readonly string[];
  /** Served on the scheduler's port, behind the same tokens and gate. */
  services?(context: ModuleContext): readonly Service[];
}

export interface ModuleContext {
  db: Database;
  workspaces: WorkspaceRecords;
  schedules: Schedules;
}

/** Types each handler's `run.payload` by its kind's `payload` schema. The config is checked when it is used. */
export function defineConfig<Parsed extends Payloads, Globals = unknown>(config: Config<Parsed, Globals>): Config {
  return config as Config;
}

export function defineModule<Parsed extends Payloads, Globals = unknown>(module: Module<Parsed, Globals>): Module {
  return module as Module;
}
