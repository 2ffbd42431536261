import type {
  DescMethod,
  DescMethodServerStreaming,
  DescMethodUnary,
  Message,
  MessageInitShape,
} from "@bufbuild/protobuf";
import { type ConnectRouter, createContextKey, type HandlerContext } from "@connectrpc/connect";
import { context as traceContext, propagation, SpanKind } from "@opentelemetry/api";
import { sql } from "slonik";
import type { Authenticate } from "../auth/authenticate.ts";
import type { Caller } from "../auth/caller.ts";
import type { Database } from "../database/database.ts";
import { sqlStateOf } from "../database/outage.ts";
import { TenureError } from "../errors.ts";
import type { Logger } from "../log.ts";
import { inSpan } from "../telemetry/tracing.ts";
import type { AvailabilityGate } from "../workspaces/gate.ts";
import { answerFor, explainUnreadableRequest } from "./answer.ts";
import { admitWorkspace, authorize, isWorkspaceScoped } from "./authorize.ts";
import { checkRequest } from "./check-request.ts";
import { loggedIds } from "./logged-ids.ts";
import type { Call, Rpc, Service } from "./service.ts";

export interface CallDependencies {
  authenticate: Authenticate;
  gate: AvailabilityGate;
  db: Database;
  log: Logger;
}

/** The scheduler's pool has this limit, and a long deadline must not lift it. */
const maxStatementMs = 30_000;

const callerKey = createContextKey<Caller | undefined>(undefined);
const bodyReadKey = createContextKey(() => {});

/** Routes each RPC of a service through authentication, its declared access, the gate and the error rules. */
export function mountService(router: ConnectRouter, service: Service, dependencies: CallDependencies): void {
  for (const method of service.desc.methods) {
    const rpc = service.rpcs[method.localName];
    const log = dependencies.log.child({ rpc: `${service.desc.name}.${method.name}` });

    // Runs before the body is read, so that a stranger cannot make the server parse anything.
    async function requestGate(context: HandlerContext): Promise<void> {
      try {
        if (rpc?.access !== "public") {
          const caller = await dependencies.authenticate(context.requestHeader.get("authorization"));
          authorize(rpc?.access, caller);
          context.values.set(callerKey, caller);
        }
      } catch (error) {
        throw answerFor(error, context.signal, log);
      }
      context.values.set(bodyReadKey, explainUnreadableRequest(context.signal));
    }

    async function handle(request: Message, context: HandlerContext): Promise<MessageInitShape<DescMethod["output"]>> {
      context.values.get(bodyReadKey)();
      const parent = propagation.extract(traceContext.active(), Object.fromEntries(context.requestHeader));
      try {
        return await inSpan(`${service.desc.typeName}/${method.name}`, SpanKind.SERVER, parent, () =>
          serve(service, rpc as Rpc, request, context, { ...dependencies, log }),
        );
      } catch (error) {
        throw answerFor(error, context.signal, log);
      }
    }

    async function* stream(request: Message, context: HandlerContext): AsyncGenerator<Message> {
      const messages = (await handle(request, context)) as unknown as AsyncIterable<Message>;
      try {
        yield* messages;
      } catch (error) {
        throw answerFor(error, context.signal, log);
      }
    }

    if (method.methodKind === "unary") router.rpc(method as DescMethodUnary, handle, { requestGate });
    else router.rpc(method as DescMethodServerStreaming, stream, { requestGate });
  }
}

async function serve(
  service: Service,
  rpc: Rpc,
  request: Message,
  context: HandlerContext,
  { gate, db, log: rpcLog }: CallDependencies,
): Promise<MessageInitShape<DescMethod["output"]>> {
  checkRequest(context.method.input, request);
  const caller = context.values.get(callerKey);
  const named = "workspaceId" in request ? String(request.workspaceId) : "";
  const workspace =
    caller && isWorkspaceScoped(rpc.access) ? await admitWorkspace(gate, service, caller, named) : undefined;
  const log = rpcLog.child({ caller: caller?.subject, workspace: workspace?.id ?? (named || undefined) });
  const { signal, requestHeader, responseHeader } = context;

  // A workspace whose calls all wait for a lock must not take every connection.
  const access = db.accessFor({ group: workspace?.id ?? caller?.subject ?? "", member: "" });
  const transaction: Call["transaction"] = (work) =>
    access.transaction(async (tx) => {
      const remaining = context.timeoutMs();
      if (remaining !== undefined) {
        const limit = String(
          Math.min(Math.max(Math.ceil(remaining), 0) + 10, workspace ? maxStatementMs : 2 ** 31 - 1),
        );
        // SET takes no snapshot, so `work` can still choose its isolation level.
        await tx.query(sql.unsafe`set local statement_timeout = ${sql.literalValue(limit)}`);
      }
      try {
        return await work(tx);
      } catch (error) {
        const isTooSlow = workspace && sqlStateOf(error) === "57014" && (context.timeoutMs() ?? 1) > 0;
        if (!isTooSlow) throw error;
        log.warn({ err: error }, "a statement ran too long");
        throw new TenureError(
          "invalid_argument",
          "request_too_costly",
          "The request takes too long; narrow it, as by a range of time",
        );
      }
    }, signal);

  const call = { caller, workspace, signal, log, transaction, requestHeader, responseHeader };
  // `authorize` has matched the caller to the declared access, which is what the union's members differ in.
  const response = await rpc.handle(request, call as never);
  const { input, output } = context.method;
  const onlyCounted = "countOnly" in request && request.countOnly === true;
  if (rpc.changes && !onlyCounted)
    log.info({ ...loggedIds(output, response), ...loggedIds(input, request) }, "changed");
  return response;
}
