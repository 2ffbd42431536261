import type { StandardSchemaV1 } from "@standard-schema/spec";
import { z } from "zod";
import type { Queryable } from "../../../libs/shared/database/queryable.ts";
import { functionSchema } from "../../../libs/shared/parse-input.ts";
import {
  maxJitterSeconds,
  type MissedRuns,
  missedRunsPolicies,
  type Overlap,
  overlapPolicies,
  type Schedule,
} from "../schedules/schedule.ts";
import {
  type DefaultSchedule,
  defaultScheduleSchema,
  type GlobalSchedule,
  globalScheduleSchema,
} from "./default-schedule.ts";

const suspensionPolicies = ["wait", "skip", "run"] as const;

const deliveries = ["direct", "stream"] as const;
type Delivery = (typeof deliveries)[number];

/** What the config says of a type of work, apart from its handler. */
export interface KindSettings<Parsed = unknown> {
  /** Gives each workspace a schedule of this kind, which it may change. */
  everyWorkspace?: DefaultSchedule;
  /** Gives this kind one schedule, which belongs to no workspace. */
  global?: GlobalSchedule;
  /** What comes due while its workspace is suspended. `wait`, the default: it runs afterwards. `skip`: never. `run`: on time. */
  whileSuspended?: (typeof suspensionPolicies)[number];
  /**
   * How a run reaches whatever does its work. `direct`, the default with a handler: workers claim it from PostgreSQL.
   * `stream`, the default without one: the scheduler publishes its envelope to JetStream.
   */
  delivery?: Delivery;
  /** Handlers at once, per worker. Default 16. */
  concurrency?: number;
  /** The most runs that one call of a `batchHandler` gets. Default 500. */
  batchSize?: number;
  /** Spaces the starts of this kind's attempts evenly, across all workers and consumers. Default: no limit. */
  rateLimit?: RateLimit;
  /** The same, for each workspace by itself. */
  workspaceRateLimit?: RateLimit;
  /** One workspace's running runs of this kind, across all workers and consumers. Default: no limit. */
  workspaceConcurrency?: number;
  /** Default 10. */
  maxAttempts?: number;
  /** The first retry's delay. It doubles up to an hour, with jitter. Default 5. */
  backoffSeconds?: number;
  /** Then `run.signal` aborts, and the attempt is a fault. Default 900. */
  timeoutSeconds?: number;
  /** Renewed while the handler lives. Default 30. */
  leaseSeconds?: number;
  /** A more frequent rule is refused. Default 60; as low as 1. */
  minIntervalSeconds?: number;
  /** Failed or refused automatic runs in a row that pause a schedule. Default 5. */
  pauseAfterFailures?: number | false;
  /** False: an outage of this kind does not hold it, and every fault counts. Default true. */
  breaker?: boolean;
  /** A kind that gets one run for each automatic pause, failed run and refused run of this one. See `ScheduleEvent`. */
  events?: string;
  /** Checks a payload when it is saved, and parses it for the handler. Default: any JSON object. */
  payload?: StandardSchemaV1<unknown, Parsed>;
  /** Default `<kind>.read`, `<kind>.create` and `<kind>.manage`. */
  permissions?: Partial<Permissions>;
  /** Asked before a paused schedule resumes. False, or a message for the caller, refuses. */
  canResume?(schedule: Schedule, tx: Queryable): boolean | string | Promise<boolean | string>;
  /** True: only the `schedules` library may change these schedules, not the general RPCs. */
  managed?: boolean;
  /** Finished runs older than this are pruned. Default: keep all. */
  retentionDays?: number;
  /** For schedules that name none, also those already saved. Default `all`. */
  missedRuns?: MissedRuns;
  /** Likewise. Default `wait`. */
  overlap?: Overlap;
  /** Likewise. Default 0. */
  jitterSeconds?: number;
}

/** At most `runs` starts in any `seconds`, give or take one. */
export interface RateLimit {
  runs: number;
  seconds: number;
}

interface Permissions {
  read: string;
  create: string;
  manage: string;
  /** If set, a person needs it for anything of the kind, beside one of the others. */
  access?: string;
}

const day = 86_400;
const permission = z.string().regex(/^\S+$/, "must be one word, as it stands in a token's scope").optional();
const standardSchema = z.custom<StandardSchemaV1>(
  (value) => value instanceof Object && "~standard" in value,
  "must be a Standard Schema, such as z.object({ ... })",
);

const rateLimit = z
  .strictObject({
    runs: z.int().min(1),
    seconds: z
      .number()
      .positive()
      .max(31 * day),
  })
  .refine(({ runs, seconds }) => runs / seconds <= 1000, "can be 1,000 runs a second at most")
  .optional();

const optionsSchema = z.strictObject({
  handler: functionSchema<(run: unknown) => unknown>().optional(),
  batchHandler: functionSchema<(runs: unknown, tx: unknown) => unknown>().optional(),
  everyWorkspace: defaultScheduleSchema.optional(),
  global: globalScheduleSchema.optional(),
  whileSuspended: z.enum(suspensionPolicies).default("wait"),
  delivery: z.enum(deliveries).optional(),
  concurrency: z.int().min(1).max(10_000).default(16),
  batchSize: z.int().min(1).max(1000).optional(),
  rateLimit,
  workspaceRateLimit: rateLimit,
  workspaceConcurrency: z.int().min(1).max(10_000).optional(),
  maxAttempts: z.int().min(1).max(10_000).default(10),
  backoffSeconds: z.number().min(0).max(3600).default(5),
  // A Node timer fires at once when asked to wait over 24.8 days.
  timeoutSeconds: z
    .number()
    .positive()
    .max(24 * day)
    .default(900),
  leaseSeconds: z.number().min(1).max(day).default(30),
  minIntervalSeconds: z.number().min(1).default(60),
  pauseAfterFailures: z.union([z.int().min(1), z.literal(false)], "must be a count or false").default(5),
  breaker: z.boolean().default(true),
  events: z.string().optional(),
  payload: standardSchema.optional(),
  permissions: z
    .strictObject({ read: permission, create: permission, manage: permission, access: permission })
    .default({}),
  canResume: functionSchema<NonNullable<KindSettings["canResume"]>>().optional(),
  managed: z.boolean().default(false),
  retentionDays: z.number().positive().max(36_500).optional(),
  missedRuns: z.enum(missedRunsPolicies).default("all"),
  overlap: z.enum(overlapPolicies).default("wait"),
  jitterSeconds: z.int().min(0).max(maxJitterSeconds).default(0),
});

export const kindOptionsSchema = optionsSchema
  .refine(({ global, everyWorkspace }) => !(global && everyWorkspace), {
    path: ["global"],
    error: "cannot be set beside everyWorkspace",
  })
  .refine(({ global, whileSuspended }) => !global || whileSuspended === "wait", {
    path: ["whileSuspended"],
    error: "cannot be set beside global, which has no workspace to suspend",
  })
  .refine(({ handler, batchHandler }) => !(handler && batchHandler), {
    path: ["batchHandler"],
    error: "cannot be set beside handler",
  })
  .refine(({ batchSize, batchHandler }) => !batchSize || batchHandler, {
    path: ["batchSize"],
    error: "needs a batchHandler",
  })
  .refine(({ delivery, handler, batchHandler }) => delivery !== "direct" || handler || batchHandler, {
    path: ["delivery"],
    error: 'cannot be "direct" without a handler',
  });

/** A kind's name is a token of a NATS subject, and the name of its consumer. */
export const kindNameSchema = z
  .string()
  .regex(/^[A-Za-z0-9][\w-]{0,63}$/, "a kind's name has up to 64 letters, digits, hyphens and underscores");

type CheckedOptions = z.output<typeof kindOptionsSchema>;

/** A kind with every default filled in. */
export interface Kind extends Omit<CheckedOptions, "permissions"> {
  name: string;
  delivery: Delivery;
  permissions: Permissions;
}

export type Kinds = ReadonlyMap<string, Kind>;

export function toKind(name: string, options: CheckedOptions): Kind {
  const { read = `${name}.read`, create = `${name}.create`, manage = `${name}.manage` } = options.permissions;
  const delivery = options.delivery ?? (options.handler || options.batchHandler ? "direct" : "stream");
  return { ...options, name, delivery, permissions: { ...options.permissions, read, create, manage } };
}

/** True if a worker runs it, and not some other consumer. */
export function hasHandler(kind: Kind): boolean {
  return kind.handler !== undefined || kind.batchHandler !== undefined;
}

/** The names of the kinds whose runs go through JetStream. With none, nothing needs NATS. */
export function streamKinds(kinds: Kinds): string[] {
  return [...kinds.values()].filter(({ delivery }) => delivery === "stream").map(({ name }) => name);
}

export function hasRateLimit(kind: Kind): boolean {
  return kind.rateLimit !== undefined || kind.workspaceRateLimit !== undefined;
}

export function hasLimits(kind: Kind): boolean {
  return hasRateLimit(kind) || kind.workspaceConcurrency !== undefined;
}

/** Runs whose starts are spaced cannot share a call. */
export function runsPerCall(kind: Kind): number {
  return kind.batchHandler === undefined || hasRateLimit(kind) ? 1 : (kind.batchSize ?? 500);
}

/** Rows may outlive their kind's entry in the config. Those get the defaults. */
export function kindOrDefault(kinds: Kinds, name: string): Kind {
  return kinds.get(name) ?? toKind(name, kindOptionsSchema.parse({}));
}

export function hasWorkspaceLimits(kind: Kind): boolean {
  return kind.workspaceConcurrency !== undefined || kind.workspaceRateLimit !== undefined;
}
