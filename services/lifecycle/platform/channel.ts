import { inflateSync } from "node:zlib";
import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { AnySchema, anyUnpack } from "@bufbuild/protobuf/wkt";
import { Client, credentials, Metadata, type ServiceError, status } from "@grpc/grpc-js";
import { type ErrorCode, TenureError } from "../../../libs/shared/errors.ts";
import { type ErrorDetail, ErrorDetailSchema } from "../../../libs/shared/gen/tenure/common/v1/error_pb.ts";

export interface Channel {
  call<Method extends DescMethod>(
    method: Method,
    request: MessageInitShape<Method["input"]>,
    options: { token: string; timeoutMs: number; signal?: AbortSignal },
  ): Promise<MessageShape<Method["output"]>>;
  /** A call whose answer is a stream. It has no deadline, and ends when the signal aborts. */
  stream<Method extends DescMethod>(
    method: Method,
    request: MessageInitShape<Method["input"]>,
    options: { token: string; signal: AbortSignal },
  ): AsyncGenerator<MessageShape<Method["output"]>, void>;
  close(): void;
}

/** Calls over grpc-js, with protobuf-es as the codec. Every failure is a `TenureError`. */
export function openChannel(url: URL, ca: Buffer | undefined): Channel {
  const secure = url.protocol === "https:";
  const client = new Client(
    `${url.hostname}:${url.port || (secure ? 443 : 80)}`,
    secure ? credentials.createSsl(ca) : credentials.createInsecure(),
    {
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 2000,
      "grpc.enable_channelz": 0,
      "grpc.max_receive_message_length": 64 * 2 ** 20,
    },
  );

  return {
    call(method, request, { token, timeoutMs, signal }) {
      return new Promise((resolve, reject) => {
        const cancel = (): void => call.cancel();
        const call = client.makeUnaryRequest(
          ...callArguments(method, request, token),
          { deadline: Date.now() + timeoutMs },
          (error, response) => {
            signal?.removeEventListener("abort", cancel);
            if (error === null) resolve(response as Parameters<typeof resolve>[0]);
            else reject(signal?.aborted ? signal.reason : toTenureError(error, url));
          },
        );
        signal?.addEventListener("abort", cancel);
      });
    },
    async *stream(method, request, { token, signal }) {
      const call = client.makeServerStreamRequest(...callArguments(method, request, token));
      const cancel = (): void => call.cancel();
      // Cancelling is reported as an error, also once nobody is reading.
      call.on("error", () => {});
      signal.addEventListener("abort", cancel);
      try {
        yield* call;
      } catch (error) {
        throw signal.aborted ? signal.reason : toTenureError(error as ServiceError, url);
      } finally {
        signal.removeEventListener("abort", cancel);
        cancel();
      }
    },
    close: () => client.close(),
  };
}

function callArguments(
  method: DescMethod,
  request: MessageInitShape<DescMessage>,
  token: string,
): [
  path: string,
  encode: (message: typeof request) => Buffer,
  decode: (bytes: Buffer) => unknown,
  typeof request,
  Metadata,
] {
  const metadata = new Metadata();
  metadata.set("authorization", `Bearer ${token}`);
  return [
    `/${method.parent.typeName}/${method.name}`,
    (message) => Buffer.from(toBinary(method.input, create(method.input, message))),
    (bytes) => fromBinary(method.output, bytes),
    request,
    metadata,
  ];
}

function toTenureError(error: ServiceError, url: URL): TenureError {
  const code = status[error.code].toLowerCase() as ErrorCode;
  const { message, detail } = statusOf(error);
  const failure = (as: ErrorCode, reason: string, text: string): TenureError =>
    new TenureError(as, reason, text, { field: detail?.field, cause: error });

  if (code === "unauthenticated") return failure(code, detail?.reason ?? code, `${message}; check TENURE_TOKEN`);
  if (detail !== undefined) return failure(code, detail.reason, message);
  if (error.code === status.DEADLINE_EXCEEDED) {
    return failure("aborted", "deadline_exceeded", "A step ran out of time; `tenure check` names indexes that help");
  }
  if (error.code === status.UNIMPLEMENTED) {
    return failure(code, code, `${url.origin} is not a lifecycle service; check TENURE_LIFECYCLE_URL`);
  }
  if (error.code === status.RESOURCE_EXHAUSTED) return failure(code, code, message);
  // grpc-js also says INTERNAL, or CANCELLED, for a stream that was cut. Only the service's own is final.
  if (message.startsWith("Internal error")) return failure("failed_precondition", "internal", message);
  const cause = message.replace(/\.? *Resolution note.*/s, "");
  const fix = "start it, or check TENURE_LIFECYCLE_URL (`tenure serve` is on port 7420)";
  return failure(
    "unavailable",
    "service_unreachable",
    `Cannot reach the lifecycle service at ${url.origin} (${cause}); ${fix}`,
  );
}

/** Reads the `google.rpc.Status` in the trailers: grpc-js leaves it as bytes. */
function statusOf({ metadata, details }: ServiceError): { message: string; detail?: ErrorDetail } {
  const [bytes] = metadata.get("grpc-status-details-bin");
  const reader = new BinaryReader(bytes instanceof Uint8Array ? bytes : new Uint8Array());
  const found: ReturnType<typeof statusOf> = { message: details };
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === 2) found.message = reader.string();
    else if (number === 3) found.detail = anyUnpack(fromBinary(AnySchema, reader.bytes()), ErrorDetailSchema);
    else reader.skip(type);
  }
  if (found.detail?.wholeMessage.length) found.message = inflateSync(found.detail.wholeMessage).toString();
  return found;
}
