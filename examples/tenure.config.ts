import { setTimeout } from "node:timers/promises";
import { type Config, defineConfig, schedules, sql } from "tenure";
import { accounting, createStream, recordTransaction } from "tenure/accounting";
import { createQuerySchedule, createReport, type QueriesOptions, queries } from "tenure/queries";

const reporting: QueriesOptions = {
  sources: {
    orders: {
      table: "shop.orders",
      workspace: "workspace_id",
      columns: { number: "number", customer: "text", total: "number" },
      orderBy: "number",
    },
  },
  canRun: (person) => person.subject === "demo-user",
};

const pretended = { missedRuns: "latest", handler: () => setTimeout(300) } as const;

const config: Config = defineConfig({
  auth: { accessScope: "accounting.application.access" },
  // Closed on weekends and on these two days, so that business days can be tried.
  calendars: { office: { holidays: (year) => [`${year}-01-01`, `${year}-12-25`] } },
  kinds: {
    greeting: {
      minIntervalSeconds: 10,
      missedRuns: "latest",
      handler: (run) => run.log.info(`Hello, ${run.workspaceId}; it is ${run.localTime}`),
    },
    // With no handler, its runs go through JetStream. consumer/main.ts takes them from there.
    "ledger-sync": { minIntervalSeconds: 10, missedRuns: "latest" },
    // The work of the workspaces that seed.ts makes up.
    invoicing: pretended,
    digest: pretended,
    payouts: pretended,
    metering: pretended,
  },
  modules: [
    accounting({ minIntervalSeconds: 30 }),
    queries(reporting),
    { name: "shop", migrations: new URL("./migrations/", import.meta.url) },
  ],
  participants: {
    shop: {
      tables: {
        // `dependsOn` has this provisioned after the tender methods, which the stream needs.
        "shop.stores": { workspace: "workspace_id", dependsOn: ["accounting.tender_methods"] },
        "shop.orders": { workspace: "workspace_id" },
      },
      async provision(tx, { id: workspaceId }) {
        // Only the first start makes the samples, so your edits to them stay.
        const store = await tx.query(
          sql.unsafe`insert into shop.stores values (${workspaceId}) on conflict do nothing`,
        );
        if (store.rowCount === 0 || workspaceId !== "demo") return;
        await tx.query(
          sql.unsafe`insert into shop.orders values ('demo', 1, 'Bakery', 120.50), ('demo', 2, 'Inn', 64)`,
        );

        const scope = { tx, workspaceId, schedules: schedules(config) };
        await scope.schedules.create(tx, { workspaceId, id: "hello", kind: "greeting", recurrence: every(30, 3) });
        const sync = { id: "books", kind: "ledger-sync", payload: { ledger: "sales" }, recurrence: every(60, 5) };
        await scope.schedules.create(tx, { workspaceId, ...sync });

        const query = { source: "orders", columns: ["number", "customer", "total"] };
        const { id: reportId } = await createReport(reporting, scope, { name: "All orders", query });
        await createQuerySchedule(reporting, scope, { reportId, owner: "demo-user", recurrence: every(300, 6) });

        const template = { name: "Counter sales", tenderMethod: "card" };
        const till = await createStream(scope, { name: "Till", active: true, template, recurrence: every(120, 9) });
        await recordTransaction(scope, { streamId: till.stream.id, amount: "120.50", memo: "Order 1" });
      },
    },
  },
});

function every(seconds: number, firstAfter: number): { rrule: string; start: string; timeZone: string } {
  const start = new Date(Date.now() + firstAfter * 1000).toISOString().slice(0, 19);
  return { rrule: `FREQ=SECONDLY;INTERVAL=${seconds}`, start, timeZone: "UTC" };
}

export default config;
