import { type ConnectRouter, cors, type HandlerContext } from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import { Health } from "../gen/health/v1/health_pb.ts";
import type { Readiness } from "../telemetry/readiness.ts";
import { answerFor, maxRequestBytes } from "./answer.ts";
import { countingValues } from "./count-values.ts";
import { withPlainGrpcMessage } from "./grpc-message.ts";
import { mountHealth } from "./health.ts";
import { type CallDependencies, mountService } from "./mount.ts";
import { listenOnOnePort, type Request, type Response } from "./one-port.ts";
import { mountReflection } from "./reflection.ts";
import type { Service } from "./service.ts";
import type { ServerSettings } from "./settings.ts";

const drainMs = 20_000;

/** Services that share a pool and a way to check tokens. */
export interface Api extends CallDependencies {
  services: readonly Service[];
}

export interface RpcServerOptions extends Api {
  settings: ServerSettings;
  readiness(): Promise<Readiness>;
  /** The body of `GET /healthz`. Default: the readiness itself. */
  healthBody?(readiness: Readiness): unknown;
  /** Answers what is neither an RPC nor `/healthz`. Default: 404. */
  pages?(request: Request, response: Response): Promise<void>;
}

export interface RpcServer {
  url: string;
  /** Lets calls in flight finish, for 20 seconds at most. */
  close(): Promise<void>;
}

/**
 * gRPC, gRPC-Web and Connect on one port, with gRPC's health and reflection services and `GET /healthz`. `others` are
 * served on the same port.
 */
export async function startRpcServer(options: RpcServerOptions, ...others: Api[]): Promise<RpcServer> {
  const { settings } = options;
  const apis = [options, ...others];
  const closing = new AbortController();

  async function requireAnyToken(context: HandlerContext): Promise<void> {
    await options.authenticate(context.requestHeader.get("authorization")).catch((error: unknown) => {
      throw answerFor(error, context.signal, options.log);
    });
  }

  function routes(router: ConnectRouter): void {
    const descs = apis.flatMap(({ services }) => services.map(({ desc }) => desc));
    const names = descs.map(({ typeName }) => typeName);
    for (const api of apis) for (const service of api.services) mountService(router, service, api);
    mountHealth(router, names, () => options.readiness(), closing.signal);
    mountReflection(router, [...descs, Health], requireAnyToken);
    router.handlers.splice(0, Infinity, ...router.handlers.map(countingValues).map(withPlainGrpcMessage));
  }

  async function fallback(request: Request, response: Response): Promise<void> {
    if (request.url?.split("?")[0] !== "/healthz")
      return options.pages ? options.pages(request, response) : void response.writeHead(404).end();
    const readiness = await options.readiness();
    response.writeHead(readiness.ready ? 200 : 503, { "content-type": "application/json" });
    response.end(JSON.stringify(options.healthBody?.(readiness) ?? readiness));
  }

  const rpcs = connectNodeAdapter({
    routes,
    fallback: (request, response) => void fallback(request, response as Response),
    readMaxBytes: maxRequestBytes,
    binaryOptions: { readUnknownFields: false },
    jsonOptions: { ignoreUnknownFields: false },
  });
  const listener = await listenOnOnePort(settings, (request, response) => {
    if (!answerCors(settings.allowedOrigins, request, response)) rpcs(request, response);
  });

  return {
    url: listener.url,
    close() {
      closing.abort();
      return listener.close(drainMs);
    },
  };
}

/** Lets pages of the listed origins call the server. Returns true if that answered the request. */
function answerCors(allowedOrigins: readonly string[], request: Request, response: Response): boolean {
  const { origin } = request.headers;
  if (allowedOrigins.length > 0) response.setHeader("vary", "origin");
  if (origin === undefined || !allowedOrigins.includes(origin)) return false;
  response.setHeader("access-control-allow-origin", origin);
  response.setHeader("access-control-expose-headers", cors.exposedHeaders.join(", "));
  if (request.method !== "OPTIONS") return false;
  response.writeHead(204, {
    "access-control-allow-methods": cors.allowedMethods.join(", "),
    "access-control-allow-headers": [...cors.allowedHeaders, "Authorization", "Traceparent", "Tracestate"].join(", "),
    "access-control-max-age": "7200",
  });
  response.end();
  return true;
}
