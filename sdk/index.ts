// The config
export type { KindOptions, Writes } from "../services/scheduler/worker/handler.ts";
export type { Stored } from "../services/scheduler/worker/handler-results.ts";
export { type BatchRun, Refusal, RetryLater, type Run } from "../services/scheduler/worker/handler.ts";
export { type Config, defineConfig, defineModule, type Module, type ModuleContext } from "./config.ts";
export type { CalendarOptions } from "../services/scheduler/kinds/calendars.ts";
export type { DefaultSchedule, GlobalSchedule } from "../services/scheduler/kinds/default-schedule.ts";
export { httpHandler, type HttpHandlerOptions } from "./http-handler.ts";
export { loadConfig } from "./load-config.ts";

// Schedules and runs
export type { RunRecord, RunStatus, RunStep, Trigger } from "../services/scheduler/schedules/run-record.ts";
export type { CronDialect, RecurrenceInput, Roll, Warning } from "../services/scheduler/recurrence/index.ts";
export type { ScheduleEvent } from "../services/scheduler/runs/events.ts";
export type { ScheduleChange } from "../services/scheduler/schedules/changes.ts";
export type { NewSchedule, ScheduleFields } from "../services/scheduler/library/input.ts";
export type { Schedules } from "../services/scheduler/library/library.ts";
export type { Preview } from "../services/scheduler/library/preview.ts";
export type {
  PauseReason,
  Payload,
  Schedule,
  ScheduleState,
} from "../services/scheduler/schedules/schedule.ts";
export { availabilityGate, preview, schedules } from "./schedules.ts";

// Starting a process
export { dispatchOnce } from "./dispatch.ts";
export { migrate } from "./migrate.ts";
export { startScheduler } from "./scheduler.ts";
export { serve, type ServeOptions } from "./serve.ts";
export type { Running, StartOptions } from "./service-process.ts";
export { startWorker } from "./worker.ts";

// The lifecycle
export * from "./lifecycle/index.ts";

// SQL, errors, callers and workspaces
export type { Caller, Machine, User } from "../libs/shared/auth/caller.ts";
export { type Database, openDatabase, type Queries, type Transaction } from "../libs/shared/database/database.ts";
export type { Adapter, Queryable } from "../libs/shared/database/queryable.ts";
export { inReadOnly } from "../libs/shared/database/transactions.ts";
export { typed } from "../libs/shared/database/statements.ts";
export { type ErrorCode, failedPrecondition, invalidArgument, TenureError } from "../libs/shared/errors.ts";
export type { Workspace, WorkspaceRecords } from "../libs/shared/workspaces/records.ts";
export { sql } from "slonik";

// For a module's RPCs
export { parseInput } from "../libs/shared/parse-input.ts";
export { type Call, defineService, type Service, type WorkspaceCall } from "../libs/shared/rpc/service.ts";
export { fromTimestamp, toTimestamp } from "../libs/shared/rpc/timestamp.ts";
export * from "./module-messages.ts";
export { openPage, type PageRequest } from "../services/scheduler/library/page.ts";
export * from "./module-rpcs.ts";
