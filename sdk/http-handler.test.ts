import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { afterAll, beforeEach, expect, test } from "vitest";
import { addWorkspace, createTestDatabase } from "../test/support/database.ts";
import { until } from "../test/support/wait.ts";
import { httpHandler, type HttpHandlerOptions } from "./http-handler.ts";
import { defineConfig, RetryLater } from "./index.ts";
import { runOccurrence } from "./testing.ts";

const { db, url: databaseUrl } = await createTestDatabase();
await addWorkspace(db, "acme", { timeZone: "Europe/Paris" });

let requests: { url?: string; headers: IncomingHttpHeaders; body: string }[];
let answer: (response: ServerResponse) => unknown;
beforeEach(() => {
  requests = [];
  answer = (response) => response.end();
});
const server = createServer((request, response) => {
  void buffer(request).then((body) => {
    requests.push({ url: request.url, headers: request.headers, body: String(body) });
    answer(response);
  });
}).listen(0, "127.0.0.1");
await once(server, "listening");
afterAll(() => server.close().closeAllConnections());

const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/runs?key=hidden`;
const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;
const secret = newSecret();
const verify = (withSecret: string, { body, headers } = requests[0]) =>
  new Webhook(withSecret).verify(body, headers as Record<string, string>);

let thrown: unknown;
function run(options: Partial<HttpHandlerOptions> = {}, occurrence = {}, timeoutSeconds = 60) {
  const post = httpHandler({ url, secret, ...options });
  const handler = (facts) => post(facts).catch((error) => Promise.reject((thrown = error)));
  const config = defineConfig({ kinds: { billing: { handler, timeoutSeconds } } });
  return runOccurrence(config, { databaseUrl, kind: "billing", workspaceId: "acme", ...occurrence });
}

test("the stock library verifies the request, which tells all about the run", async () => {
  const payload = { note: 'Zoë\'s "plan" 🧾\n', url: "/elsewhere" };
  const previousTime = new Date("2026-12-31T16:00Z");
  const done = await run(
    { headers: { "X-Api-Key": "gateway\n", "Webhook-Id": "not the run's" } },
    { localTime: "2027-01-31T17:00", payload, recordId: "sub-1", previousTime, dueInSuspension: true },
  );
  expect(done.status).toBe("succeeded");
  expect(requests).toMatchObject([
    {
      url: "/runs?key=hidden",
      headers: {
        "webhook-id": done.id,
        "content-type": "application/json",
        "content-length": String(Buffer.byteLength(requests[0].body)),
        "x-api-key": "gateway",
      },
    },
  ]);
  expect(verify(secret)).toEqual({
    type: "billing",
    timestamp: "2027-01-31T16:00:00.000Z",
    data: {
      id: done.id,
      workspaceId: "acme",
      scheduleId: done.scheduleId,
      recordId: "sub-1",
      occurrenceTime: "2027-01-31T16:00:00.000Z",
      localTime: "2027-01-31T17:00:00",
      timeZone: "Europe/Paris",
      previousTime: "2026-12-31T16:00:00.000Z",
      nextTime: null,
      dueInSuspension: true,
      trigger: "schedule",
      isOccurrence: true,
      requestedBy: "",
      attempt: 1,
      payload,
    },
  });
  expect(() => verify(newSecret())).toThrow("No matching signature");
});

test("a global kind's run names no workspace", async () => {
  const sweep = { handler: httpHandler({ url, secret }), global: { recurrence: { cron: "0 3 * * *" } } };
  await runOccurrence(defineConfig({ kinds: { sweep } }), { databaseUrl, kind: "sweep" });
  expect(verify(secret)).toMatchObject({ type: "sweep", data: { workspaceId: null } });
});

test("while secrets are rotated, a receiver with either one verifies, however they were saved", async () => {
  const next = newSecret();
  await run({ url: ` ${url}\n`, secret: [`${next}\r\n`, undefined, "", secret.replace("whsec_", "")] });
  expect(verify(next)).toEqual(verify(secret));
  expect(String(requests[0].headers["webhook-signature"]).split(" ")).toHaveLength(2);
});

const refusal = '{"code": "no_plan", "message": "Choisissez une formule à l’année"}';
const refused = { status: "refused", outcomeCode: "no_plan", outcomeMessage: JSON.parse(refusal).message };
const fault = (detail: RegExp) => ({
  status: "failed",
  outcomeMessage: "The run failed unexpectedly",
  errorDetail: expect.stringMatching(detail),
});

test.each([
  [204, {}, "", { status: "succeeded" }],
  [202, { "retry-after": "5" }, refusal, { status: "succeeded" }],
  [200, {}, "x".repeat(1_000_000), { status: "succeeded" }],
  [422, {}, refusal, refused],
  [422, { "retry-after": "5" }, `\uFEFF${refusal}`, refused],
  [422, {}, '{"detail": [{"msg": "Field required"}]}', fault(/status=422.*without the JSON of a refusal/)],
  [422, {}, "<html>", fault(/without the JSON of a refusal/)],
  [400, {}, refusal, fault(/status=400/)],
  [500, {}, "Traceback", fault(/^HttpError \(status=500\): The service answered 500$/)],
  [302, { location: "/other" }, "", fault(/status=302.*not followed/)],
  [307, { location: "/other", "retry-after": "5" }, "", fault(/status=307.*not followed/)],
])("the answer %i with %o decides the run (%#)", async (status, headers, body, outcome) => {
  answer = (response) => response.writeHead(status, headers).end(body);
  expect(await run()).toMatchObject(outcome);
  expect(requests).toHaveLength(1);
});

test.each([
  [503, { "retry-after": "120" }, 120],
  [409, { "retry-after": "Thu, 01 Jan 1998 00:00:00 GMT" }, 0],
  [429, {}, 60],
])("the answer %i with %o puts the run off", async (status, headers, seconds) => {
  answer = (response) => response.writeHead(status, headers).end();
  await run();
  expect(thrown).toEqual(new RetryLater(seconds));
});

test.each([
  ["before it answers", (response) => response.destroy()],
  ["in the middle of a 200", (response) => response.write("working", () => response.destroy())],
])("a service that dies %s is a fault, which does not show the URL's key", async (_, die) => {
  answer = die;
  const { errorDetail, status } = await run();
  expect([status, errorDetail]).toEqual(["failed", expect.stringContaining("ECONNRESET")]);
  expect(errorDetail).not.toContain("hidden");
});

test.each([
  ["says nothing", () => {}],
  ["never ends its answer", (response) => response.write("working")],
])("the kind's timeout hangs up on a service that %s", async (_, begin) => {
  let isClosed = false;
  answer = (response) => begin(response.on("close", () => (isClosed = true)));
  expect(await run({}, {}, 1)).toMatchObject({ status: "failed", outcomeCode: "timeout" });
  await until(() => isClosed);
});

test.each([
  [{ url: undefined }, "url: must be a URL that begins with https://"],
  [{ url: "localhost:8000/runs" }, "url: must be a URL"],
  [{ url: () => url }, "url: must be a URL"],
  [{ secret: undefined }, "secret: is not set; make one with"],
  [{ secret: [undefined, " "] }, "secret: is not set"],
  [{ secret: "whsec_c2hvcnQ=" }, "secret: must be the base64 of 24 bytes or more"],
  [{ secret: [secret, "correct horse battery staple and some more"] }, "secret: must be the base64"],
  [{ secrets: [secret] }, '"secrets"'],
])("%o is refused as the config loads", (options, message) => {
  const make = () => httpHandler({ url, secret, ...options } as HttpHandlerOptions);
  expect(make).toThrow(message);
  expect(make).not.toThrow(secret);
});
