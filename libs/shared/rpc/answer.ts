import { deflateSync } from "node:zlib";
import { Code, ConnectError } from "@connectrpc/connect";
import { isDatabaseOutage, sqlStateOf } from "../database/outage.ts";
import { type ErrorCode, TenureError } from "../errors.ts";
import { ErrorDetailSchema } from "../gen/tenure/common/v1/error_pb.ts";
import type { Logger } from "../log.ts";

/** A serialization failure, a deadlock that outlasted its retries, and a lock that was not granted in time. */
const conflictStates = ["40001", "40P01", "55P03"];

/** What a caller is told of a failure. Only a `TenureError` speaks for itself. */
export function answerFor(error: unknown, signal: AbortSignal, log: Logger): ConnectError {
  if (signal.aborted) return ConnectError.from(signal.reason, Code.Canceled);
  if (error instanceof TenureError) {
    if (error.code === "unavailable") log.warn({ err: error }, "a dependency is down");
    return toConnectError(error);
  }
  if (isDatabaseOutage(error)) {
    log.warn({ err: error }, "the database is down");
    return toConnectError(new TenureError("unavailable", "database_unavailable", "The database is unavailable"));
  }
  if (conflictStates.includes(sqlStateOf(error) ?? "")) {
    log.warn({ err: error }, "the call gave way to another transaction");
    return toConnectError(new TenureError("aborted", "conflict", "Another transaction is in the way; try again"));
  }
  log.error({ err: error }, "the call failed");
  return new ConnectError("Internal error; the server's log has the details", Code.Internal);
}

const codes: Record<ErrorCode, Code> = {
  invalid_argument: Code.InvalidArgument,
  not_found: Code.NotFound,
  already_exists: Code.AlreadyExists,
  permission_denied: Code.PermissionDenied,
  unauthenticated: Code.Unauthenticated,
  failed_precondition: Code.FailedPrecondition,
  aborted: Code.Aborted,
  resource_exhausted: Code.ResourceExhausted,
  unimplemented: Code.Unimplemented,
  unavailable: Code.Unavailable,
};

/** An error may be a long list or quote the caller's text, and gRPC sends it in headers, which clients drop past 8 KiB. */
export function toConnectError({ code, message, reason, field }: TenureError): ConnectError {
  const short = shortened(message, 1024);
  const wholeMessage = short !== message && code === "failed_precondition" ? packed(message, 2560) : undefined;
  const detail = { desc: ErrorDetailSchema, value: { reason, field: shortened(field, 256), wholeMessage } };
  return new ConnectError(short, codes[code], undefined, [detail]);
}

/** A list repeats itself, so that some hundreds of lines fit once they are compressed. */
function packed(text: string, maxBytes: number): Uint8Array {
  for (let bytes = Math.min(Buffer.byteLength(text), 256 * 1024); ; bytes = Math.floor(bytes * 0.9)) {
    const result = deflateSync(shortened(text, bytes));
    if (result.length <= maxBytes) return result;
  }
}

/** A list loses its last lines. Any other text loses its middle, since the field comes first and the cause last. */
function shortened(text: string, maxBytes: number): string {
  const bytes = Buffer.from(text);
  if (bytes.length <= maxBytes) return bytes.toString();
  const [heading, ...items] = bytes
    .subarray(0, maxBytes - 32)
    .toString()
    .split("\n  ")
    .slice(0, -1);
  if (items.length > 0)
    return [heading, ...items, `and ${text.split("\n  ").length - 1 - items.length} more`].join("\n  ");
  const start = bytes.subarray(0, maxBytes / 2).toString();
  const end = bytes.subarray(-maxBytes / 2).toString();
  return `${start.replace(/(?<= )\S{1,100}$/, "")}...${end.replace(/^\S{1,100}(?= )/, "")}`;
}

export const maxRequestBytes = 4 * 1024 * 1024;

/**
 * Connect refuses a body that it cannot read before any handler or interceptor runs: with no reason, and as `internal`
 * if it is binary. Its one sign of this is to abort the call's signal with the error that it is about to send, so the
 * error is amended there. Call the returned function once the body has been read.
 */
export function explainUnreadableRequest(signal: AbortSignal): () => void {
  function amend(): void {
    const error: unknown = signal.reason;
    if (!(error instanceof ConnectError)) return;
    const fault = faultOf(error);
    if (fault === undefined) return;
    const { code, rawMessage, details } = toConnectError(fault);
    Object.assign(error, { code, rawMessage, details });
  }
  signal.addEventListener("abort", amend);
  return () => signal.removeEventListener("abort", amend);
}

function faultOf({ code, rawMessage, details }: ConnectError): TenureError | undefined {
  if (details.length > 0) return undefined;
  if (code === Code.ResourceExhausted) {
    return new TenureError("resource_exhausted", "request_too_large", "The request is larger than 4 MiB; send less");
  }
  if (code !== Code.InvalidArgument && !rawMessage.startsWith("parse binary: ")) return undefined;
  const cause = rawMessage.includes("maximum recursion depth")
    ? "it is nested too deeply; a payload may have 32 levels"
    : rawMessage.replace("parse binary: ", "");
  return new TenureError("invalid_argument", "malformed_request", `The request cannot be read: ${cause}`);
}
