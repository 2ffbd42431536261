import { z } from "zod";
import type { AuthOptions } from "../libs/shared/auth/authenticate.ts";
import { machineScopes } from "../libs/shared/auth/caller.ts";
import { operatorOptionsSchema } from "../libs/shared/auth/operators.ts";
import type { Queries } from "../libs/shared/database/database.ts";
import type { MigrationSet } from "../libs/shared/database/migrations.ts";
import { TenureError } from "../libs/shared/errors.ts";
import { functionSchema } from "../libs/shared/parse-input.ts";
import type { ExportOverride, Participant } from "../libs/shared/participant.ts";
import { WorkspaceRecords } from "../libs/shared/workspaces/records.ts";
import { type ImportSettings, importSettingsSchema } from "../services/lifecycle/import/settings.ts";
import { exportOverridesSchema, participantSchema } from "../services/lifecycle/participants/declaration.ts";
import { recurrenceFaults, startFaults } from "../services/scheduler/defaults/check.ts";
import { type Calendars, calendarsSchema } from "../services/scheduler/kinds/calendars.ts";
import { kindNameSchema, kindOptionsSchema, type Kinds, toKind } from "../services/scheduler/kinds/kind.ts";
import { defaultScheduleQuota } from "../services/scheduler/library/quota.ts";
import type { Config, Module } from "./config.ts";

export const defaultWorkspaces = "platform.workspaces";

/** The config, checked, with defaults filled in and the modules' parts merged into it. */
export interface ResolvedConfig {
  workspaces: WorkspaceRecords;
  kinds: Kinds;
  calendars: Calendars;
  scheduleQuota: number;
  /** Without the built-in `scheduler`, which is there only where its tables are. */
  participants: Readonly<Record<string, Participant>>;
  sharedTables: readonly string[];
  exportOverrides: Readonly<Record<string, ExportOverride>>;
  imports: ImportSettings | undefined;
  modules: readonly Pick<Module, "name" | "permissions" | "services">[];
  moduleMigrations: readonly MigrationSet[];
  auth: AuthOptions;
  databasePassword: Config["databasePassword"];
}

const name = z
  .string()
  .regex(/^[A-Za-z0-9][\w-]{0,62}$/, "a name has up to 63 letters, digits, hyphens and underscores")
  .refine((text) => text !== "scheduler", '"scheduler" is the name of a built-in');

const parts = {
  kinds: z.record(kindNameSchema, kindOptionsSchema).default({}),
  participants: z.record(name, participantSchema).default({}),
  sharedTables: z.array(z.string()).default([]),
};

const moduleSchema = z.strictObject({
  name,
  migrations: z
    .instanceof(URL, { error: 'must be a URL, such as new URL("./migrations/", import.meta.url)' })
    .optional(),
  permissions: z.array(z.string()).optional(),
  services: functionSchema<Module["services"]>().optional(),
  ...parts,
});

const machineSchema = z.strictObject({
  scopes: z.array(z.enum(Object.values(machineScopes))).min(1),
  kinds: z.array(kindNameSchema).optional(),
});

const configSchema = z.strictObject({
  workspaces: z.string().trim().min(1).default(defaultWorkspaces),
  calendars: calendarsSchema.prefault({}),
  scheduleQuota: z.int().min(0).default(defaultScheduleQuota),
  exportOverrides: exportOverridesSchema.default({}),
  imports: importSettingsSchema.optional(),
  modules: z.array(moduleSchema).default([]),
  databasePassword: functionSchema<Config["databasePassword"]>().optional(),
  auth: z
    .strictObject({
      accessScope: z.string().regex(/^\S+$/, "must be one word").optional(),
      user: functionSchema<AuthOptions["user"]>().optional(),
      machines: z.record(z.string().min(1).max(256), machineSchema).optional(),
      machine: functionSchema<AuthOptions["machine"]>().optional(),
      operators: operatorOptionsSchema.optional(),
    })
    .default({}),
  ...parts,
});

const resolved = new WeakMap<Config, ResolvedConfig>();

/** Reports every fault at once. */
export function resolveConfig(config: Config): ResolvedConfig {
  const result = resolved.get(config) ?? resolve(config);
  resolved.set(config, result);
  return result;
}

function resolve(config: Config): ResolvedConfig {
  const parsed = configSchema.safeParse(config);
  const faults = [...(parsed.error?.issues.map(describeIssue) ?? []), ...repeatedNames(config)];
  if (!parsed.success || faults.length > 0) throw configError(faults);
  const { workspaces, calendars, scheduleQuota, exportOverrides, modules, auth, databasePassword } = parsed.data;
  const sources = [parsed.data, ...modules];
  const kinds = sources.flatMap((source) => Object.entries(source.kinds));
  const unheard = kinds.filter(([, { events }]) => events !== undefined && !kinds.some(([kind]) => kind === events));
  const declared = new Map(kinds.map(([kind, options]) => [kind, toKind(kind, options)]));
  faults.push(
    ...unheard.map(([kind, { events }]) => `kinds.${kind}.events: "${events}" is not a declared kind`),
    ...kinds.flatMap(([kind, { events = "" }]) =>
      declared.get(events)?.global ? `kinds.${kind}.events: "${events}" is global, and an event has a workspace` : [],
    ),
    ...declared.values().flatMap((kind) => recurrenceFaults(kind, calendars)),
  );
  if (faults.length > 0) throw configError(faults);
  const participants = sources.flatMap((source) => Object.entries(source.participants));

  return {
    workspaces: new WorkspaceRecords(workspaces),
    kinds: declared,
    calendars,
    scheduleQuota,
    participants: Object.fromEntries(participants),
    sharedTables: sources.flatMap((source) => source.sharedTables),
    exportOverrides,
    imports: parsed.data.imports,
    modules,
    moduleMigrations: modules.flatMap((module) =>
      module.migrations ? [{ name: module.name, directory: module.migrations }] : [],
    ),
    auth,
    databasePassword,
  };
}

/** The faults of declared schedules that show only with a database, or with a schema that may be async. */
export async function checkDefaults(config: ResolvedConfig, db: Queries): Promise<void> {
  const faults = await startFaults(config, db);
  if (faults.length > 0) throw configError(faults);
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const message = issue.code === "invalid_key" ? (issue.issues[0]?.message ?? issue.message) : issue.message;
  return issue.path.length === 0 ? message : `${z.core.toDotPath(issue.path)}: ${message}`;
}

const namedParts = z.record(z.string(), z.unknown()).catch({});
const names = z.object({ name: z.string().optional().catch(undefined), kinds: namedParts, participants: namedParts });
const allNames = names.extend({ modules: z.array(names).catch([]) });

/** Reads only the names, so that these faults are found in a config that has others. */
function repeatedNames(config: unknown): string[] {
  const { data } = allNames.safeParse(config);
  if (data === undefined) return [];
  const sources = [data, ...data.modules];
  return Object.entries({
    modules: data.modules.flatMap((module) => module.name ?? []),
    kinds: sources.flatMap((source) => Object.keys(source.kinds)),
    participants: sources.flatMap((source) => Object.keys(source.participants)),
  }).flatMap(([key, list]) => repeated(key, list));
}

function repeated(key: string, list: string[]): string[] {
  return list
    .filter((each, index) => list.indexOf(each) !== index)
    .map((each) => `${key}: "${each}" is declared twice`);
}

function configError(faults: string[]): TenureError {
  return new TenureError("invalid_argument", "invalid_config", ["Fix the config:", ...faults].join("\n  "));
}
