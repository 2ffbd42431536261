import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { fileURLToPath } from "node:url";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { httpHandler } from "../../sdk/http-handler.ts";
import { defineConfig } from "../../sdk/index.ts";
import { runOccurrence } from "../../sdk/testing.ts";
import { addWorkspace, createTestDatabase } from "../support/database.ts";
import { needDebianPackages } from "../support/debian-packages.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { spawnProcess } from "../support/process.ts";

await needDebianPackages("python3");
const { db, url: databaseUrl } = await createTestDatabase();
await addWorkspace(db, "acme");

const [secret, other] = [1, 2].map(() => `whsec_${randomBytes(32).toString("base64")}`);
const cwd = temporaryDirectory();
const script = fileURLToPath(new URL("../../examples/http/receiver.py", import.meta.url));
const python = spawnProcess("/usr/bin/python3", [script], { cwd, env: { WEBHOOK_SECRET: secret, PORT: "0" } });
const [, url] = await python.waitFor(/Listening on (\S+)\n/);

function invoices(period: string) {
  using file = new DatabaseSync(join(cwd, "invoices.db"), { readOnly: true });
  return file.prepare("select run_id, workspace from invoices where period = ?").all(period);
}

const run = (handler, localTime: string) =>
  runOccurrence(defineConfig({ kinds: { billing: { handler } } }), {
    databaseUrl,
    kind: "billing",
    workspaceId: "acme",
    localTime,
    payload: { name: "Zoë 🧾" },
  });

test("a run that arrives twice, signed by an old and a new secret, is billed once", async () => {
  const post = httpHandler({ url, secret: [other, secret] });
  const done = await run((facts) => post(facts).then(() => post(facts)), "2027-01-31T17:00");
  expect(done.status).toBe("succeeded");
  expect(invoices("2027-01")).toEqual([{ run_id: done.id, workspace: "acme" }]);
});

test("its refusal reaches the history", async () => {
  const post = httpHandler({ url, secret });
  expect(await run((facts) => post({ ...facts, isOccurrence: false }), "2027-02-28T17:00")).toMatchObject({
    status: "refused",
    outcomeCode: "automatic_only",
    outcomeMessage: "Invoices are made on schedule",
  });
  expect(invoices("2027-02")).toEqual([]);
});

test("with the wrong secret the run fails, and nothing is billed", async () => {
  expect((await run(httpHandler({ url, secret: other }), "2027-03-31T17:00")).errorDetail).toContain("status=401");
  expect(invoices("2027-03")).toEqual([]);
});

test("it takes what the stock library signs, unless that is old, changed or has no headers", async () => {
  const body = JSON.stringify({ data: { isOccurrence: true, workspaceId: "acme", localTime: "2027-04-30T17:00:00" } });
  const signedAt = (time: Date) => ({
    "webhook-id": "stock",
    "webhook-timestamp": String(Math.floor(time.getTime() / 1000)),
    "webhook-signature": new Webhook(secret).sign("stock", time, body),
  });
  const send = async (headers, text = body) => (await fetch(url, { method: "POST", headers, body: text })).status;
  expect(await send(signedAt(new Date(Date.now() - 600_000)))).toBe(401);
  expect(await send(signedAt(new Date()), body.replace("acme", "emca"))).toBe(401);
  expect(await send({})).toBe(401);
  expect(invoices("2027-04")).toEqual([]);
  expect(await send(signedAt(new Date()))).toBe(200);
  expect(invoices("2027-04")).toEqual([{ run_id: "stock", workspace: "acme" }]);
});
