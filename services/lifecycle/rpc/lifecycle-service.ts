import type { KeyObject } from "node:crypto";
import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { type Machine, machineScopes } from "../../../libs/shared/auth/caller.ts";
import { isDatabaseOutage } from "../../../libs/shared/database/outage.ts";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import {
  LifecycleService,
  type ImportSource as WireSource,
} from "../../../libs/shared/gen/tenure/lifecycle/v1/lifecycle_pb.ts";
import type { SchedulerTransfer } from "../../../libs/shared/participant.ts";
import { type Call, defineService, type Service } from "../../../libs/shared/rpc/service.ts";
import type { WorkspaceRecords } from "../../../libs/shared/workspaces/records.ts";
import { exportPart, stageManifest } from "../export/export.ts";
import { planExport } from "../export/plan-export.ts";
import { type HoldOptions, holdSnapshot } from "../export/snapshot.ts";
import { digestTable } from "../import/digest.ts";
import { foreseeLoad } from "../import/foresee.ts";
import { checkPart, planImport } from "../import/import.ts";
import { loadPart } from "../import/load.ts";
import { advanceSequences } from "../import/sequences.ts";
import { sumSharedRows } from "../import/shared-rows.ts";
import type { ImportContext } from "../import/source.ts";
import { ErasedCopy } from "../move/erase-copy.ts";
import { advanceMove, getMove } from "../move/move.ts";
import { checkMove } from "../move/source.ts";
import { ModelCache } from "../participants/model-cache.ts";
import { preflight } from "../preflight/preflight.ts";
import { purge } from "../purge/purge.ts";
import { runningObstacles } from "../purge/running.ts";
import { type Issuer, issueReceipt, writeTicket } from "../receipt/issue-receipt.ts";
import { isSealed, type WithPurpose } from "../staging/purpose.ts";
import type { Staging } from "../staging/staging.ts";
import { explainRefusal } from "../steps/database-refusal.ts";
import { describe, type Operation } from "../steps/describe.ts";
import { inventory } from "../steps/inventory.ts";
import type { StepMetrics } from "../steps/metrics.ts";
import { provision, verifyProvisioned } from "../steps/provision.ts";
import { readingIn, type StepContext } from "../steps/step.ts";
import type { StepLimit } from "../steps/step-limit.ts";
import {
  createdBeforeText,
  manifestText,
  wireInventories,
  wireInventory,
  wireOperations,
  withPurpose,
  withWireRows,
} from "./wire.ts";

export interface LifecycleDependencies {
  workspaces: WorkspaceRecords;
  models: ModelCache;
  /** Of the declarations as a move reads them, with nothing left out. */
  moveModels: ModelCache;
  scheduler: SchedulerTransfer;
  staging: Staging;
  limit: StepLimit;
  hold: HoldOptions;
  maxRowBytes: number;
  receiptKey: KeyObject | undefined;
  metrics: StepMetrics;
  /** Only these become labels, so that no caller can add series. */
  participantNames: readonly string[];
}

type StepName =
  | Operation
  | ("describe" | "preflight" | "receipt" | "plan" | "reserve" | "manifest")
  | ("plan_import" | "check_import" | "sequences" | "import" | "digest" | "move");

export function lifecycleService(dependencies: LifecycleDependencies): Service {
  const { workspaces, models, staging, limit, metrics, participantNames, maxRowBytes, scheduler } = dependencies;

  function contextOf({ signal, transaction }: Call): StepContext {
    return { workspaces, models, signal, maxRowBytes, transaction, reading: readingIn(transaction) };
  }

  const backupModels = new ModelCache({ ...dependencies.moveModels.declarations, wholeRecord: true });

  /** The context for a request's purpose. A backup and a move see every secret, and so have a scope of their own. */
  function widened(context: StepContext, call: Call<Machine>, request: WithPurpose): StepContext {
    if (!isSealed(request)) return context;
    requireMoveScope(call);
    return request.purpose === "backup" ? { ...context, models: backupModels } : ofMove(context);
  }

  function ofMove(context: StepContext): StepContext {
    return { ...context, models: dependencies.moveModels };
  }

  /** Runs a step of an import. */
  function importing<Result>(
    operation: "plan_import" | "check_import" | "import",
    request: { source?: WireSource },
    call: Call<Machine>,
    work: (context: ImportContext) => Promise<Result>,
  ): Promise<Result> {
    if (request.source === undefined) throw invalidArgument("source", "is required");
    const source = withPurpose(request.source);
    return step(operation, "", call, (context) =>
      work({ ...widened(context, call, source), scheduler, source, folder: staging.open(source) }),
    );
  }

  function issuerFor({ caller }: Call): Issuer {
    return { key: dependencies.receiptKey, staging, caller: caller.subject };
  }

  async function step<Result>(
    operation: StepName,
    named: string,
    call: Call,
    work: (context: StepContext) => Promise<Result>,
  ): Promise<Result> {
    const { signal, log } = call;
    const participant = participantNames.includes(named) ? named : "";
    const stopTimer = metrics.duration.startTimer({ operation, participant });
    let result = "ok";
    try {
      return await limit.run(signal, () => work(contextOf(call)));
    } catch (thrown) {
      const error = explainRefusal(thrown);
      result = signal.aborted ? "canceled" : codeOf(error);
      if (result === "failed_precondition") log.warn({ participant, err: error }, "refused");
      throw error;
    } finally {
      stopTimer();
      metrics.steps.inc({ operation, participant, result });
    }
  }

  return defineService(LifecycleService, {
    describe: {
      access: "platform",
      async handle(_request, call) {
        const model = await step("describe", "", call, (context) => context.transaction((tx) => models.current(tx)));
        const description = describe(model, models.declarations);
        const participants = description.participants.map((participant) => ({
          ...participant,
          operations: participant.operations.map((operation) => wireOperations[operation]),
        }));
        return { ...description, participants };
      },
    },
    provision: {
      access: "platform",
      async handle(request, call) {
        await step("provision", request.participant, call, (context) => provision(context, request));
        call.log.info({ participant: request.participant }, "provisioned");
        return {};
      },
    },
    verifyProvisioned: {
      access: "platform",
      async handle(request, call) {
        const missing = await step("verify", request.participant, call, (context) =>
          verifyProvisioned(context, request),
        );
        return { provisioned: missing.length === 0, missing };
      },
    },
    inventory: {
      access: "platform",
      async handle(request, call) {
        return wireInventory(
          await step("inventory", request.participant, call, (context) => inventory(context, request)),
        );
      },
    },
    preflight: {
      access: "platform",
      async handle(request, call) {
        let hooksSkipped: string[] = [];
        let otherDatabase: string | undefined;
        const findings = await step("preflight", "", call, (context) =>
          preflight(context, request, call.log, async (tx, model, { id: workspaceId, standing }) => {
            const copy = await ErasedCopy.read({ tx, model, workspaceId }, dependencies, request);
            hooksSkipped = await copy.hooksSkipped();
            otherDatabase = await copy.otherDatabase();
            const running = standing === "deleting" ? await runningObstacles(context, tx, model, workspaceId) : [];
            return [...(await copy.obstacles()), ...running];
          }),
        );
        return {
          obstacles: findings.obstacles.map(withWireRows),
          inventories: wireInventories(findings.inventories),
          untried: findings.untried,
          hooksSkipped,
          ticket:
            findings.obstacles.length === 0
              ? writeTicket(issuerFor(call), findings, { hooksSkipped, otherDatabase })
              : "",
        };
      },
    },
    issueReceipt: {
      access: "platform",
      async handle(request, call) {
        const { receipt, inventories } = await step("receipt", "", call, (context) =>
          issueReceipt(context, issuerFor(call), request),
        );
        call.log.info({ receipt }, "erased");
        return { receipt: JSON.stringify(receipt), inventories: wireInventories(inventories) };
      },
    },
    purge: {
      access: "platform",
      async handle(request, call) {
        const { participant } = request;
        const { cursor, ...result } = await step("purge", participant, call, (context) =>
          purge(context, request, dependencies),
        );
        metrics.purgedRows.inc({ participant }, result.deletedRows);
        call.log.info({ participant, ...result }, "purged");
        return {
          ...result,
          cursor,
          deletedRows: BigInt(result.deletedRows),
          unlinkedRows: BigInt(result.unlinkedRows),
          anonymizedRows: BigInt(result.anonymizedRows),
        };
      },
    },
    holdSnapshot: {
      access: "platform",
      async handle(_request, call) {
        return (async function* () {
          for await (const { snapshot, takenAt } of holdSnapshot(contextOf(call), dependencies.hold)) {
            yield { snapshot, takenAt: timestampFromDate(new Date(takenAt)) };
          }
        })();
      },
    },
    planExport: {
      access: "platform",
      async handle(request, call) {
        const asked = {
          ...withPurpose(request),
          createdBefore: request.createdBefore && createdBeforeText(request.createdBefore),
        };
        const plan = await step("plan", "", call, async (context) => {
          const reading = widened(context, call, asked);
          const planned = await planExport(reading, asked);
          const sharedRows = await sumSharedRows(reading, asked);
          // A move is checked against its target instead.
          if (asked.purpose === "move") return { ...planned, sharedRows, loadObstacles: [] };
          return { ...planned, sharedRows, ...(await foreseeLoad(reading, scheduler, asked, planned)) };
        });
        const [datasets, loadObstacles] = [plan.datasets.map(withWireRows), plan.loadObstacles.map(withWireRows)];
        return { ...plan, datasets, loadObstacles, purpose: asked.purpose };
      },
    },
    reservePrefix: {
      access: "platform",
      changes: true,
      async handle(request, call) {
        await step("reserve", "", call, ({ signal }) => staging.open(request).reserve(request.exportId, signal));
        return {};
      },
    },
    export: {
      access: "platform",
      async handle(request, call) {
        const asked = withPurpose(request);
        const { participant, purpose } = asked;
        const { part, ...staged } = await step("export", participant, call, (context) => {
          const createdBefore = request.createdBefore && createdBeforeText(request.createdBefore);
          return exportPart(widened(context, call, asked), staging, { ...asked, createdBefore });
        });
        const result = { ...staged, purpose };
        if (part === undefined) return result;
        metrics.exportedRows.inc({ participant }, part.records);
        call.log.info({ participant, key: part.key, records: part.records }, "exported");
        return { ...result, part: { ...part, records: BigInt(part.records), bytes: BigInt(part.bytes) } };
      },
    },
    stageManifest: {
      access: "platform",
      changes: true,
      async handle(request, call) {
        const asked = withPurpose(request);
        const key = await step("manifest", "", call, (context) =>
          stageManifest(widened(context, call, asked), staging, { ...asked, manifest: manifestText(request) }),
        );
        return { key, purpose: asked.purpose };
      },
    },
    planImport: {
      access: "platform",
      async handle(request, call) {
        const plan = await importing("plan_import", request, call, (context) => planImport(context, request));
        const tables = plan.tables.map((table) => ({ ...withWireRows(table), records: BigInt(table.records) }));
        return { ...plan, tables, obstacles: plan.obstacles.map(withWireRows) };
      },
    },
    checkImport: {
      access: "platform",
      async handle(request, call) {
        const found = await importing("check_import", request, call, (context) => checkPart(context, request));
        const [digest, present] = [found.digest, found.present].map(withWireRows);
        return { ...found, digest, present, obstacles: found.obstacles.map(withWireRows) };
      },
    },
    advanceSequences: {
      access: "platform",
      changes: true,
      async handle(request, call) {
        await step("sequences", "", call, (context) => advanceSequences(context, request));
        return {};
      },
    },
    import: {
      access: "platform",
      async handle(request, call) {
        const loaded = await importing("import", request, call, (context) => loadPart(context, request));
        metrics.importedRows.inc(loaded.rows);
        call.log.info({ part: request.part, ...loaded }, "imported");
        return withWireRows(loaded);
      },
    },
    digestTable: {
      access: "platform",
      async handle(request, call) {
        const asked = withPurpose(request);
        const digest = await step("digest", "", call, (context) =>
          digestTable(widened(context, call, asked), scheduler, asked),
        );
        return { digest: withWireRows(digest) };
      },
    },
    getMove: {
      access: "platform",
      handle(request, call) {
        requireMoveScope(call);
        return step("move", "", call, (context) => getMove(context, request));
      },
    },
    checkMove: {
      access: "platform",
      async handle(request, call) {
        requireMoveScope(call);
        const found = await step("move", "", call, (context) => checkMove(ofMove(context), scheduler, models, request));
        return { ...found, undecided: found.undecided.map(withWireRows) };
      },
    },
    advanceMove: {
      access: "platform",
      async handle(request, call) {
        requireMoveScope(call);
        const move = await step("move", "", call, (context) => advanceMove(ofMove(context), scheduler, request));
        // The digests cover secrets.
        call.log.info({ move: { ...move, digests: undefined } }, "advanced a move");
        return { move };
      },
    },
  });
}

function requireMoveScope({ caller }: Call<Machine>): void {
  if (caller.scopes.includes(machineScopes.move)) return;
  const message = `A backup, a restore or a move also needs the scope ${machineScopes.move}, which \`tenure token --move\` gives`;
  throw new TenureError("permission_denied", "missing_permission", message);
}

function codeOf(error: unknown): string {
  if (error instanceof TenureError) return error.code;
  return isDatabaseOutage(error) ? "unavailable" : "internal";
}
