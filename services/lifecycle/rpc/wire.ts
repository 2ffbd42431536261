import { gunzipSync } from "node:zlib";
import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Timestamp } from "@bufbuild/protobuf/wkt";
import { invalidArgument } from "../../../libs/shared/errors.ts";
import {
  type InventoryResponseSchema,
  Operation as WireOperation,
  type ParticipantInventorySchema,
  type StageManifestRequest,
} from "../../../libs/shared/gen/tenure/lifecycle/v1/lifecycle_pb.ts";
import { type Purpose, purposes } from "../staging/purpose.ts";
import type { Operation } from "../steps/describe.ts";
import type { Inventory, ParticipantInventory } from "../steps/inventory.ts";

export const wireOperations: Record<Operation, WireOperation> = {
  provision: WireOperation.PROVISION,
  verify: WireOperation.VERIFY_PROVISIONED,
  inventory: WireOperation.INVENTORY,
  purge: WireOperation.PURGE,
  export: WireOperation.EXPORT,
};

interface WirePurpose {
  purpose: string;
  key?: Uint8Array;
  moveKey: Uint8Array;
}

export function withPurpose<Request extends WirePurpose>(
  request: Request,
): Omit<Request, "purpose"> & { purpose: Purpose; key?: Uint8Array } {
  if (request.moveKey.length > 0) return { ...request, purpose: "move", key: request.moveKey };
  const purpose = purposes.find((each) => each === (request.purpose || "export"));
  if (purpose === undefined) throw invalidArgument("purpose", `must be one of ${purposes.join(", ")}`);
  return { ...request, purpose };
}

const lastSecond = 253_402_300_799n;

/** Rounded up to PostgreSQL's microsecond, which leaves the same rows before it. */
export function createdBeforeText({ seconds, nanos }: Timestamp): string {
  const micros = Math.ceil(nanos / 1000);
  if (seconds === lastSecond && micros === 1e6)
    throw invalidArgument("created_before", "must be before the year 10000");
  const whole = new Date((Number(seconds) + Math.floor(micros / 1e6)) * 1000).toISOString().slice(0, 19);
  return `${whole}.${String(micros % 1e6).padStart(6, "0")}Z`;
}

export function withWireRows<Item extends { rows: number }>(item: Item): Omit<Item, "rows"> & { rows: bigint } {
  return { ...item, rows: BigInt(item.rows) };
}

export function wireInventory(counted: Inventory): MessageInitShape<typeof InventoryResponseSchema> {
  return {
    workspace: counted.workspace,
    tables: counted.tables.map(withWireRows),
    totalRows: BigInt(counted.totalRows),
    retained: counted.retained.map((table) => ({
      ...withWireRows(table),
      rowsToAnonymize: BigInt(table.rowsToAnonymize),
    })),
    shared: counted.shared.map(withWireRows),
    unowned: counted.unowned.map(withWireRows),
  };
}

export function wireInventories(
  inventories: readonly ParticipantInventory[],
): MessageInitShape<typeof ParticipantInventorySchema>[] {
  return inventories.map((each) => ({ participant: each.participant, inventory: wireInventory(each) }));
}

export function manifestText({ manifest, manifestGzip }: StageManifestRequest): string {
  if (manifestGzip.length === 0) return manifest;
  if (manifest !== "") throw invalidArgument("manifest_gzip", "cannot be given together with manifest");
  try {
    return gunzipSync(manifestGzip, { maxOutputLength: 64 * 2 ** 20 }).toString();
  } catch {
    throw invalidArgument("manifest_gzip", "must be gzip that inflates to 64 MiB at most");
  }
}
