// Clients for the RPCs. Nothing here, or in what it imports, needs Node, so it also runs in a browser.

import { type Client, ConnectError, createClient, type Interceptor, type Transport } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { type ErrorDetail, ErrorDetailSchema } from "../libs/shared/gen/tenure/common/v1/error_pb.ts";
import { OperatorService } from "../libs/shared/gen/tenure/scheduler/v1/operator_service_pb.ts";
import { RunService } from "../libs/shared/gen/tenure/scheduler/v1/run_service_pb.ts";
import { SchedulerService } from "../libs/shared/gen/tenure/scheduler/v1/scheduler_service_pb.ts";

export * from "../libs/shared/gen/tenure/common/v1/error_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/envelope_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/operator_service_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/run_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/run_service_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/schedule_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/scheduler_service_pb.ts";
export * from "../libs/shared/gen/tenure/scheduler/v1/sign_in_service_pb.ts";

export interface ClientOptions {
  url: string;
  /** A function is asked before every call, so that it can renew the token. */
  token?: string | (() => string | Promise<string>);
}

/** The Connect protocol over `fetch`, for these services and for a module's. */
export function createTransport({ url, token }: ClientOptions): Transport {
  return createConnectTransport({ baseUrl: url, useBinaryFormat: true, interceptors: token ? [bearer(token)] : [] });
}

export function createSchedulerClient(options: ClientOptions): Client<typeof SchedulerService> {
  return createClient(SchedulerService, createTransport(options));
}

export function createRunClient(options: ClientOptions): Client<typeof RunService> {
  return createClient(RunService, createTransport(options));
}

export function createOperatorClient(options: ClientOptions): Client<typeof OperatorService> {
  return createClient(OperatorService, createTransport(options));
}

/** Sends the token, on a transport of your own. */
export function bearer(token: NonNullable<ClientOptions["token"]>): Interceptor {
  return (next) => async (request) => {
    request.header.set("authorization", `Bearer ${typeof token === "string" ? token : await token()}`);
    return next(request);
  };
}

/** The stable reason, and the field at fault, of an error that a call threw. */
export function errorDetail(error: unknown): ErrorDetail | undefined {
  return ConnectError.from(error).findDetails(ErrorDetailSchema)[0];
}
