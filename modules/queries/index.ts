import { defineModule, type Module, moduleRpcs } from "../../sdk/index.ts";
import { permissions } from "./access.ts";
import { mailKind } from "./deliveries.ts";
import { expireFiles, expiryKind } from "./files.ts";
import { checkOptions, type QueriesOptions } from "./options.ts";
import { definitionSchema } from "./query-schedules.ts";
import { reportKind } from "./reports.ts";
import { fileService } from "./rpc/file-service.ts";
import { queryScheduleService } from "./rpc/query-schedule-service.ts";
import { reportService } from "./rpc/report-service.ts";
import { runReport } from "./run-report.ts";
import { mailJobSchema, sendMail } from "./send-mail.ts";

export type { MailOptions, Person, QueriesOptions, Source } from "./options.ts";
export { createQuerySchedule } from "./query-schedules.ts";
export { createReport } from "./reports.ts";

const workspace = "workspace_id";
const createdAt = "created_at";

const kindPermissions = {
  read: permissions.readSchedules,
  create: permissions.createSchedules,
  manage: permissions.manageSchedules,
};

/** Reports on the host's sources, run on a schedule, stored as CSV and mailed. */
export function queries(options: QueriesOptions): Module {
  checkOptions(options);
  // A report or its mail holds up to 25 MB, and a report holds a connection while it reads.
  const common = { managed: true, permissions: kindPermissions, concurrency: 4 };
  return defineModule({
    name: "queries",
    // A CommonJS bundle has no URL. It can still use the config for the `schedules` library, which reads no migration.
    migrations: new URL("./migrations/", import.meta.url || "file:///bundled/"),
    permissions: Object.values(permissions),
    kinds: {
      [reportKind]: {
        ...common,
        missedRuns: "latest",
        minIntervalSeconds: options.minIntervalSeconds,
        payload: definitionSchema,
        handler: (run) => runReport(options, run),
      },
      [mailKind]: {
        ...common,
        // Above the limit of `mail.attempts`, so that the handler gives up first and says so in the delivery.
        maxAttempts: 200,
        payload: mailJobSchema,
        handler: (run) => sendMail(options, run),
      },
      [expiryKind]: {
        ...common,
        missedRuns: "latest",
        jitterSeconds: 1800,
        pauseAfterFailures: false,
        retentionDays: 7,
        handler: expireFiles,
      },
    },
    participants: {
      queries: {
        tables: {
          "queries.reports": { workspace, createdAt },
          // A file is a copy of rows that their own participant exports. Without its content it cannot be restored.
          "queries.files": { workspace, createdAt, omit: ["content"], import: false },
          "queries.deliveries": { workspace, createdAt, import: false },
          "queries.sweeps": { workspace, export: false, import: false },
        },
      },
    },
    services(context) {
      const rpcs = moduleRpcs(context);
      return [reportService(options, rpcs), queryScheduleService(options, rpcs), fileService(options, rpcs)];
    },
  });
}
