import type { DescMethod, DescService, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import type { Caller, Machine, User } from "../auth/caller.ts";
import type { Transaction } from "../database/database.ts";
import type { Logger } from "../log.ts";
import type { Workspace } from "../workspaces/records.ts";

export interface Call<Who = Caller> {
  caller: Who;
  /** Aborts when the caller's deadline passes, or the caller goes away. */
  signal: AbortSignal;
  /** Already names the RPC, the caller and the workspace. */
  log: Logger;
  /** One transaction that stops at the caller's deadline, and does not commit after it. */
  transaction<T>(work: (tx: Transaction) => Promise<T>): Promise<T>;
}

export interface WorkspaceCall<Who = Caller> extends Call<Who> {
  /** The request's workspace. The caller may reach it, and it has passed the availability gate. */
  workspace: Workspace;
}

/** A call without a token, which may bring and set a cookie instead. */
interface PublicCall extends Call<undefined> {
  requestHeader: Headers;
  responseHeader: Headers;
}

/** What a method that streams its answer gives in place of one message. */
type Stream<Method extends DescMethod> = Method["methodKind"] extends "server_streaming"
  ? AsyncIterable<MessageInitShape<Method["output"]>>
  : never;

interface Declared<Method extends DescMethod, Access, Context> {
  access: Access;
  /** Logs each successful call that is not `count_only`: who, what and which workspace. */
  changes?: boolean;
  handle(
    request: MessageShape<Method["input"]>,
    call: Context,
  ): Promise<MessageInitShape<Method["output"]> | Stream<Method>>;
}

/** An RPC, with who may call it. Permissions within a workspace are for `handle` to check. */
export type Rpc<Method extends DescMethod = DescMethod> =
  | Declared<Method, "public", PublicCall>
  | Declared<Method, "user", WorkspaceCall<User>>
  | Declared<Method, "service", WorkspaceCall<Machine>>
  | Declared<Method, "user-or-service", WorkspaceCall>
  | Declared<Method, "user-service-or-operator", WorkspaceCall>
  | Declared<Method, "consumer", Call<Machine>>
  | Declared<Method, "platform", Call<Machine>>
  | Declared<Method, "operator", Call<Machine>>
  | Declared<Method, "operator-read", Call<Machine>>;

export type Rpcs<Desc extends DescService> = { [Name in keyof Desc["method"]]: Rpc<Desc["method"][Name]> };

export interface Service {
  desc: DescService;
  rpcs: Readonly<Record<string, Rpc | undefined>>;
  /** True lets machines, though never people, call it for a workspace that is suspended. */
  servesSuspended?: boolean;
}

/** The types demand a declaration for every RPC. One that has none all the same is refused when called. */
export function defineService<Desc extends DescService>(desc: Desc, rpcs: Rpcs<Desc>): Service {
  return { desc, rpcs };
}
