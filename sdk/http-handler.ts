// A handler that has a service do the work. The request follows https://www.standardwebhooks.com.

import { createHmac } from "node:crypto";
import http, { type IncomingMessage, type OutgoingHttpHeaders } from "node:http";
import https from "node:https";
import { z } from "zod";
import { TenureError } from "../libs/shared/errors.ts";
import { globalWorkspaceId } from "../libs/shared/workspaces/records.ts";
import { inOnePiece, Refusal, RetryLater, type RunFacts } from "../services/scheduler/worker/handler.ts";

export interface HttpHandlerOptions {
  /** Where every run is posted. It may come straight from the environment: a missing one is refused. */
  url: string | URL | undefined;
  /** `whsec_` and the base64 of at least 24 random bytes. Each of a list signs, and those that are unset are left out. */
  secret: string | undefined | readonly (string | undefined)[];
  /** Sent as well, such as the key of a gateway in front of the service. */
  headers?: Readonly<Record<string, string>>;
}

/** A global kind's run has no workspace in its type. */
type PostedRun = Omit<RunFacts<unknown>, "workspaceId"> & { workspaceId?: string };

/** How much of an answer is kept. Only a refusal's has any meaning. */
const maxAnswerBytes = 64 * 1024;
const howToMakeSecret = 'make one with: echo "whsec_$(openssl rand -base64 32)"';

const optionsSchema = z.strictObject({
  url: z.preprocess(
    (url) => (url instanceof URL ? url.href : url),
    z.url({ protocol: /^https?$/, error: "must be a URL that begins with https:// or http://" }),
  ),
  secret: z.preprocess(
    (secret) => [secret].flat().filter((each) => (typeof each === "string" ? each.trim() : each)),
    z
      .array(
        z
          .string()
          .trim()
          .regex(/^(whsec_)?[A-Za-z0-9+/]{32,}={0,2}$/, `must be the base64 of 24 bytes or more; ${howToMakeSecret}`)
          .transform((secret) => Buffer.from(secret.replace(/^whsec_/, ""), "base64")),
      )
      .min(1, `is not set; ${howToMakeSecret}`),
  ),
  headers: z.record(z.string(), z.string().trim()).default({}),
});

const refusalSchema = z.object({ code: z.string().min(1), message: z.string().min(1) });

/** An answer that is neither a success, a refusal nor a request to wait. */
class HttpError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/**
 * Posts each run to a service in any language. 2xx is success, 422 with a `code` and a `message` refuses the run, and
 * `Retry-After` or 429 puts it off. Anything else is a fault, a redirect too.
 */
export function httpHandler(options: HttpHandlerOptions): (run: PostedRun) => Promise<void> {
  const { url, secret: keys, headers } = checked(options);
  const target = new URL(url);
  const handler = async (run: PostedRun): Promise<void> => {
    const body = bodyOf(run);
    const all = { ...headers, "content-type": "application/json", ...signed(run.id, body, keys) };
    const response = await post(target, all, body, run.signal);
    const text = await read(response);
    const status = response.statusCode ?? 0;
    if (status >= 200 && status < 300) return;
    const error = errorFor(status, response.headers["retry-after"], text);
    // Not in the error, whose text must be the same for all failures with one cause.
    if (error instanceof HttpError) run.log.warn({ status, answer: text.slice(0, 500) }, "the service's answer");
    throw error;
  };
  return Object.assign(handler, { [inOnePiece]: true });
}

function checked(options: HttpHandlerOptions): z.output<typeof optionsSchema> {
  const { data, error } = optionsSchema.safeParse(options);
  if (data !== undefined) return data;
  const faults = error.issues.map(({ path, message }) => [...path.slice(0, 1), message].join(": "));
  throw new TenureError("invalid_argument", "invalid_config", `httpHandler: ${faults.join(". ")}`);
}

function bodyOf(run: PostedRun): string {
  return JSON.stringify({
    type: run.kind,
    timestamp: run.occurrenceTime,
    data: {
      id: run.id,
      workspaceId: run.workspaceId === globalWorkspaceId ? null : run.workspaceId,
      scheduleId: run.scheduleId,
      recordId: run.recordId,
      occurrenceTime: run.occurrenceTime,
      localTime: run.localTime,
      timeZone: run.timeZone,
      previousTime: run.previousTime ?? null,
      nextTime: run.nextTime ?? null,
      dueInSuspension: run.dueInSuspension,
      trigger: run.trigger,
      isOccurrence: run.isOccurrence,
      requestedBy: run.requestedBy,
      attempt: run.attempt,
      payload: run.payload,
    },
  });
}

/** The time is this machine's and not the scheduler's, which a test may have moved: the receiver compares it with its own. */
function signed(id: string, body: string, keys: readonly Buffer[]): OutgoingHttpHeaders {
  const timestamp = Math.floor(Date.now() / 1000);
  const signatures = keys.map((key) => createHmac("sha256", key).update(`${id}.${timestamp}.${body}`).digest("base64"));
  return {
    "webhook-id": id,
    "webhook-timestamp": timestamp,
    "webhook-signature": signatures.map((signature) => `v1,${signature}`).join(" "),
  };
}

/**
 * Not `fetch`, which gives up after five minutes whatever the kind's timeout is. Each request has a connection of its
 * own, since a kept one that the service closes at the wrong moment would cost the run an attempt.
 */
function post(url: URL, headers: OutgoingHttpHeaders, body: string, signal: AbortSignal): Promise<IncomingMessage> {
  const { request } = url.protocol === "https:" ? https : http;
  return new Promise((resolve, reject) => {
    request(url, { method: "POST", headers: { ...headers, connection: "close" }, signal }, resolve)
      .on("error", reject)
      .end(body);
  });
}

/** Reads to the end, since a service that streams its answer is at work until then. */
async function read(response: IncomingMessage): Promise<string> {
  let kept = Buffer.alloc(0);
  for await (const chunk of response as AsyncIterable<Buffer>) {
    if (kept.length < maxAnswerBytes) kept = Buffer.concat([kept, chunk]).subarray(0, maxAnswerBytes);
  }
  return new TextDecoder().decode(kept);
}

function errorFor(status: number, retryAfter: string | undefined, text: string): Error {
  if (status < 400) return new HttpError(status, "The service redirects, which is not followed; give its final URL");
  const refusal = status === 422 ? refusalIn(text) : undefined;
  if (refusal !== undefined) return new Refusal(refusal.code, refusal.message);
  if (retryAfter !== undefined || status === 429) return new RetryLater(retryAfter);
  // Frameworks answer 422 to a body that their model does not fit. That is a bug to mend, and no message for a tenant.
  if (status === 422)
    return new HttpError(status, 'The service answered 422 without the JSON of a refusal: {"code": …, "message": …}');
  return new HttpError(status, `The service answered ${status}`);
}

function refusalIn(text: string): z.output<typeof refusalSchema> | undefined {
  try {
    return refusalSchema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
