import { setTimeout as delay } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import type { DescMethod, Message, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { type Timestamp, timestampDate, timestampFromDate } from "@bufbuild/protobuf/wkt";
import { failedPrecondition, invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import {
  type Digest as WireDigest,
  type InventoryResponse,
  LifecycleService,
  type Move as WireMove,
  type ParticipantInventory as WireInventory,
} from "../../../libs/shared/gen/tenure/lifecycle/v1/lifecycle_pb.ts";
import type { ExportRequest, ExportResult } from "../export/export.ts";
import type { ExportPlan, PlanRequest } from "../export/plan-export.ts";
import type { Snapshot } from "../export/snapshot.ts";
import type { Digest, DigestRequest } from "../import/digest.ts";
import type { Foresight } from "../import/foresee.ts";
import type { ImportPlan, PartFindings, PartRequest } from "../import/import.ts";
import type { Loaded, LoadRequest } from "../import/load.ts";
import type { SequenceKey } from "../import/sequences.ts";
import type { SharedRows } from "../import/shared-rows.ts";
import type { ImportSource } from "../import/source.ts";
import type { CopyRequest } from "../move/erase-copy.ts";
import type { Move, MoveRequest, MoveSide } from "../move/move.ts";
import type { SourceFindings } from "../move/source.ts";
import type { Obstacle } from "../preflight/obstacles.ts";
import type { PreflightRequest } from "../preflight/preflight.ts";
import type { PurgeRequest, PurgeResult } from "../purge/purge.ts";
import type { Receipt } from "../receipt/receipt.ts";
import { wireOperations } from "../rpc/wire.ts";
import type { WithPurpose } from "../staging/purpose.ts";
import type { Destination } from "../staging/staging.ts";
import type { Description, Operation } from "../steps/describe.ts";
import type { Inventory, ParticipantInventory, WorkspaceState } from "../steps/inventory.ts";
import type { Target } from "../steps/step.ts";
import type { Channel } from "./channel.ts";
import { isServiceUrl, urlRule } from "./settings.ts";

export interface LifecycleClientOptions {
  /** `http://host:port`, or `https://` for TLS. */
  url: string;
  /** A machine token with the scope `tenure.platform`. A function is asked before each call, so it can renew one. */
  token: string | (() => string | Promise<string>);
  /** PEM certificates to trust in place of Node's own. */
  ca?: Buffer;
  /** The deadline of one call. Default 10 minutes. One that loads every table at once has ten times as long. */
  timeoutMs?: number;
  /** How often to repeat a call that was `unavailable` or `aborted`, waiting 0.1 s and doubling to 5 s. Default 10. */
  retries?: number;
  onRetry?(error: TenureError): void;
}

type Method<Request, Result> = (request: Request, signal?: AbortSignal) => Promise<Result>;

type WithDate<Request> = Omit<Request, "createdBefore"> & { createdBefore?: Date };

/** A snapshot that the service holds until this is released or disposed of. */
export interface HeldSnapshot extends Snapshot, Disposable {
  /** Resolves, with the cause, when the snapshot is no longer held. */
  ended: Promise<unknown>;
  release(): void;
}

/** One method for each RPC, in plain types. A failure is a `TenureError`. */
export interface LifecycleClient extends Disposable {
  describe(signal?: AbortSignal): Promise<Description>;
  provision: Method<Target, void>;
  verifyProvisioned: Method<Target, { provisioned: boolean; missing: string[] }>;
  inventory: Method<Target, Inventory>;
  preflight: Method<
    PreflightRequest & CopyRequest,
    {
      obstacles: Obstacle[];
      inventories: ParticipantInventory[];
      ticket: string;
      untried: string[];
      hooksSkipped: string[];
    }
  >;
  purge: Method<PurgeRequest, PurgeResult>;
  issueReceipt: Method<
    { workspaceId: string; ticket: string },
    { receipt: Receipt; inventories: ParticipantInventory[] }
  >;
  holdSnapshot(signal?: AbortSignal): Promise<HeldSnapshot>;
  planExport: Method<WithDate<PlanRequest>, ExportPlan & Foresight & { sharedRows: SharedRows[] }>;
  reservePrefix: Method<{ bucket: string; prefix: string; exportId: string }, void>;
  export: Method<WithDate<ExportRequest>, ExportResult>;
  /** Returns the manifest's key. */
  stageManifest: Method<Destination & { workspaceId: string; manifest: string }, string>;
  planImport: Method<{ workspaceId: string; source: ImportSource }, ImportPlan>;
  checkImport: Method<PartRequest & { source: ImportSource }, PartFindings>;
  advanceSequences: Method<{ workspaceId: string; keys: SequenceKey[] }, void>;
  import: Method<LoadRequest & { source: ImportSource }, Loaded>;
  digestTable: Method<DigestRequest, Digest>;
  /** `url` is this client's. */
  getMove: Method<{ workspaceId: string }, MoveSide & { url: string }>;
  checkMove: Method<{ workspaceId: string }, SourceFindings>;
  advanceMove: Method<MoveRequest, Move>;
  close(): void;
}

/** Connects, and loads grpc-js, at the first call. */
export function createLifecycleClient(options: LifecycleClientOptions): LifecycleClient {
  const { url, token, ca, timeoutMs = 600_000, retries = 10 } = options;
  if (!isServiceUrl(url)) throw invalidArgument("url", urlRule);
  const rpc = LifecycleService.method;
  let channel: Promise<Channel> | undefined;
  const close = (): void => void channel?.then((open) => open.close());

  function call<Rpc extends DescMethod>(
    method: Rpc,
    request: MessageInitShape<Rpc["input"]>,
    signal: AbortSignal | undefined,
    allowedMs = timeoutMs,
  ): Promise<MessageShape<Rpc["output"]>> {
    return retrying(signal, (open, bearer) =>
      open.call(method, request, { token: bearer, timeoutMs: allowedMs, signal }),
    );
  }

  async function retrying<Result>(
    signal: AbortSignal | undefined,
    attempt: (open: Channel, bearer: string) => Promise<Result>,
  ): Promise<Result> {
    const open = await (channel ??= import("./channel.ts").then(({ openChannel }) => openChannel(new URL(url), ca)));
    for (let retry = 0; ; retry++) {
      const bearer = typeof token === "string" ? token : await token();
      signal?.throwIfAborted();
      try {
        return await attempt(open, bearer);
      } catch (error) {
        if (retry >= retries || !isPassing(error)) throw error;
        options.onRetry?.(error);
        await delay(Math.min(100 * 2 ** retry, 5000), undefined, { signal });
      }
    }
  }

  return {
    async describe(signal) {
      const { participants, unclaimedTables, faults, workspaceRecord, recordTables, configDigest } = await call(
        rpc.describe,
        {},
        signal,
      );
      const known = Object.keys(wireOperations) as Operation[];
      const described = participants.map(({ name, tables, datasets, operations }) => ({
        name,
        tables,
        datasets,
        operations: known.filter((operation) => operations.includes(wireOperations[operation])),
      }));
      return { participants: described, unclaimedTables, faults, workspaceRecord, recordTables, configDigest };
    },
    async provision(request, signal) {
      await call(rpc.provision, request, signal);
    },
    async verifyProvisioned(request, signal) {
      const { provisioned, missing } = await call(rpc.verifyProvisioned, request, signal);
      return { provisioned, missing };
    },
    inventory: async (request, signal) => plainInventory(await call(rpc.inventory, request, signal)),
    async preflight(request, signal) {
      const { obstacles, inventories, ticket, untried, hooksSkipped } = await call(rpc.preflight, request, signal);
      return {
        obstacles: obstacles.map(withPlainRows),
        inventories: plainInventories(inventories),
        ticket,
        untried,
        hooksSkipped,
      };
    },
    async purge(request, signal) {
      const { table, cursor, done, ...rows } = await call(rpc.purge, request, signal);
      return {
        table,
        deletedRows: Number(rows.deletedRows),
        unlinkedRows: Number(rows.unlinkedRows),
        anonymizedRows: Number(rows.anonymizedRows),
        cursor,
        done,
      };
    },
    async issueReceipt(request, signal) {
      const { receipt, inventories } = await call(rpc.issueReceipt, request, signal);
      return { receipt: JSON.parse(receipt) as Receipt, inventories: plainInventories(inventories) };
    },
    holdSnapshot: (signal) => retrying(signal, (open, bearer) => hold(open, bearer, signal)),
    async planExport(request, signal) {
      const createdBefore = request.createdBefore && timestampFromDate(request.createdBefore);
      const { workspace, datasets, leftOut, sharedRows, loadObstacles, sequences } = forPurpose(
        request,
        await call(rpc.planExport, { ...request, createdBefore }, signal),
      );
      return {
        workspace: plainState(workspace),
        datasets: datasets.map((dataset) => ({ ...withPlainRows(dataset), columns: dataset.columns.map(plain) })),
        leftOut: leftOut.map(plain),
        sharedRows: sharedRows.map(plain),
        loadObstacles: loadObstacles.map(withPlainRows),
        sequences,
      };
    },
    async reservePrefix(request, signal) {
      await call(rpc.reservePrefix, request, signal);
    },
    async export(request, signal) {
      const createdBefore = request.createdBefore && timestampFromDate(request.createdBefore);
      const { workspace, part, cursor, done, nextRange } = forPurpose(
        request,
        await call(rpc.export, { ...request, createdBefore }, signal),
      );
      return {
        workspace: plainState(workspace),
        part: part && { key: part.key, records: Number(part.records), bytes: Number(part.bytes), sha256: part.sha256 },
        cursor,
        done,
        nextRange,
      };
    },
    async stageManifest({ manifest, ...request }, signal) {
      return forPurpose(
        request,
        await call(rpc.stageManifest, { ...request, manifestGzip: gzipSync(manifest) }, signal),
      ).key;
    },
    async planImport(request, signal) {
      const { workspace, obstacles, tables, leftOut, ...plan } = await call(rpc.planImport, request, signal);
      return {
        manifestSha256: plan.manifestSha256,
        skipped: plan.skipped,
        untried: plan.untried,
        sharedRows: plan.sharedRows.map(plain),
        workspace: plainState(workspace),
        obstacles: obstacles.map(withPlainRows),
        tables: tables.map((table) => ({ ...withPlainRows(table), records: Number(table.records) })),
        leftOut: leftOut.map(plain),
      };
    },
    async checkImport(request, signal) {
      const found = await call(rpc.checkImport, request, signal);
      return {
        obstacles: found.obstacles.map(withPlainRows),
        digest: withPlainRows(found.digest as WireDigest),
        present: withPlainRows(found.present as WireDigest),
        unshared: found.unshared,
        kept: found.kept,
        sequenceKeys: found.sequenceKeys.map(plain),
        sharedRows: found.sharedRows.map(plain),
        has: found.has.map(plain),
        needs: found.needs.map(plain),
        unique: found.unique.map(plain),
      };
    },
    async advanceSequences(request, signal) {
      await call(rpc.advanceSequences, request, signal);
    },
    import: async (request, signal) =>
      withPlainRows(await call(rpc.import, request, signal, request.all ? 10 * timeoutMs : timeoutMs)),
    digestTable: async (request, signal) =>
      withPlainRows((await call(rpc.digestTable, request, signal)).digest as WireDigest),
    async getMove(request, signal) {
      const { workspace, move } = await call(rpc.getMove, request, signal);
      return { workspace: plainState(workspace), move: move && (plain(move) as Move), url: new URL(url).origin };
    },
    async checkMove(request, signal) {
      const found = plain(await call(rpc.checkMove, request, signal));
      return { ...found, undecided: found.undecided.map(withPlainRows) };
    },
    advanceMove: async (request, signal) =>
      plain((await call(rpc.advanceMove, request, signal)).move as WireMove) as Move,
    close,
    [Symbol.dispose]: close,
  };
}

async function hold(open: Channel, token: string, signal: AbortSignal | undefined): Promise<HeldSnapshot> {
  const released = new AbortController();
  const either = signal ? AbortSignal.any([signal, released.signal]) : released.signal;
  const messages = open.stream(LifecycleService.method.holdSnapshot, {}, { token, signal: either });
  const first = await messages.next();
  if (first.done) throw new TenureError("unavailable", "service_unreachable", "The service gave no snapshot");
  const release = (): void => released.abort();
  return {
    snapshot: first.value.snapshot,
    takenAt: timestampDate(first.value.takenAt as Timestamp).toISOString(),
    ended: Array.fromAsync(messages).catch((cause: unknown) => cause),
    release,
    [Symbol.dispose]: release,
  };
}

/** A service that does not know of purposes would make an export, without the secrets, where a backup was asked for. */
function forPurpose<Answer extends { purpose: string }>({ purpose = "export" }: WithPurpose, answer: Answer): Answer {
  if ((answer.purpose || "export") === purpose) return answer;
  throw failedPrecondition(
    "service_outdated",
    `A lifecycle service is too old for this command's ${purpose}; upgrade every replica`,
  );
}

function isPassing(error: unknown): error is TenureError {
  if (!(error instanceof TenureError) || error.reason === "deadline_exceeded") return false;
  return error.code === "unavailable" || error.code === "aborted";
}

function plainState(state: WorkspaceState | undefined): WorkspaceState {
  const { id, standing, status } = state as WorkspaceState;
  return { id, standing, status };
}

function plain<Wire extends Message>({
  $typeName: _type,
  $unknown: _unknown,
  ...fields
}: Wire): Omit<Wire, keyof Message> {
  return fields;
}

function withPlainRows<Wire extends Message & { rows: bigint }>(
  message: Wire,
): Omit<Omit<Wire, keyof Message>, "rows"> & { rows: number } {
  return { ...plain(message), rows: Number(message.rows) };
}

function plainInventory({ workspace, tables, totalRows, retained, shared, unowned }: InventoryResponse): Inventory {
  return {
    workspace: plainState(workspace),
    tables: tables.map(withPlainRows),
    totalRows: Number(totalRows),
    retained: retained.map((table) => ({ ...withPlainRows(table), rowsToAnonymize: Number(table.rowsToAnonymize) })),
    shared: shared.map(withPlainRows),
    unowned: unowned.map(withPlainRows),
  };
}

function plainInventories(inventories: readonly WireInventory[]): ParticipantInventory[] {
  return inventories.map(({ participant, inventory }) => ({
    participant,
    ...plainInventory(inventory as InventoryResponse),
  }));
}
