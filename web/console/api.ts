// The scheduler's RPCs as the signed-in operator, and the cache that keeps what is on the screen fresh.

import { Code, ConnectError, createClient, type Interceptor } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { QueryClient } from "@tanstack/react-query";
import { createContext, use } from "react";
import { OperatorService, SchedulerService } from "tenure/client";
import { renew, session, signOut } from "./session.ts";

/** A call that is refused for its token has done nothing, so it can be made again with a new one. */
const signed: Interceptor = (next) => async (request) => {
  for (let isRenewed = false; ; isRenewed = true) {
    const token = session.get()?.token ?? "";
    request.header.set("authorization", `Bearer ${token}`);
    try {
      return await next(request);
    } catch (error) {
      if (ConnectError.from(error).code !== Code.Unauthenticated) throw error;
      if (!isRenewed && (await renew(token))) continue;
      if (session.get() !== undefined) signOut("Your session has ended. Sign in again to carry on where you were.");
      throw error;
    }
  }
};

export const transport = createConnectTransport({
  baseUrl: location.origin,
  useBinaryFormat: true,
  defaultTimeoutMs: 60_000,
  interceptors: [signed],
});

export const operator = createClient(OperatorService, transport);
export const scheduler = createClient(SchedulerService, transport);
export const rpc = OperatorService.method;

export const refreshMs = 5000;

// The next refresh is the retry. A tab that is hidden asks for nothing.
export const queries = new QueryClient({
  defaultOptions: { queries: { refetchInterval: refreshMs, staleTime: 1000, retry: false, networkMode: "always" } },
});

/** For an answer that is asked for once, and must then stay as it was shown. */
export const onlyOnce = { refetchInterval: false, staleTime: "static", gcTime: 0 } as const;

export interface Viewer {
  subject: string;
  mayAct: boolean;
  /** By the scheduler's clock, as of the last refresh. */
  now: number;
}

export const ViewerContext = createContext<Viewer>({ subject: "", mayAct: false, now: 0 });

export function useViewer(): Viewer {
  return use(ViewerContext);
}
