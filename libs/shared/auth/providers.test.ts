import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { afterAll, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { loadConfig } from "../../../sdk/load-config.ts";
import { temporaryDirectory } from "../../../test/support/directory.ts";
import { type AuthOptions, createAuthenticator } from "./authenticate.ts";
import { authSettings } from "./settings.ts";
import { signToken } from "./sign.ts";

const [ours, theirs] = await Promise.all([generateKeyPair("RS256"), generateKeyPair("RS256")]);
const jwk = { ...(await exportJWK(ours.publicKey)), kid: "one" };
const healthy = { state: "up", requests: 0, keys: [jwk] };
const provider = { ...healthy };
beforeEach(() => void Object.assign(provider, healthy));
const server = createServer((_, response) => {
  provider.requests++;
  if (provider.state === "hanging") return;
  response.writeHead(provider.state === "up" ? 200 : 503, { connection: "close" });
  response.end(JSON.stringify({ keys: provider.keys }));
});
await once(server.listen(0, "127.0.0.1"), "listening");
afterAll(() => server.close().closeAllConnections());
const TENURE_JWKS_URL = `http://127.0.0.1:${(server.address() as AddressInfo).port}/keys`;

const exp = Math.floor(Date.now() / 1000) + 7 * 86_400;
const person = { sub: "ada", aud: "tenure", workspace: "acme", scope: "application.access" };
const machine = { sub: "billing", aud: "tenure-internal", scope: "tenure.platform" };
const invalid = { code: "unauthenticated", reason: "token_invalid" };
const unavailable = { code: "unavailable", reason: "keys_unavailable" };

async function bearer(claims: object, { alg = "RS256", key = ours.privateKey as any, ...header }: any = {}) {
  const token = new SignJWT({ iss: "us", exp, ...claims }).setProtectedHeader({ alg, kid: "one", ...header });
  return `Bearer ${await token.sign(key)}`;
}

function open(options: AuthOptions = {}, env: object = {}) {
  const settings = authSettings.parse({ TENURE_JWT_ISSUER: "us", ...env, TENURE_JWKS_URL });
  const warn = vi.fn();
  const authenticate = createAuthenticator(settings, options, { warn } as any);
  const callerOf = async (claims: object, header?: object) =>
    authenticate(await bearer({ iss: settings.issuer, ...claims }, header));
  return { settings, authenticate, callerOf, warn };
}

describe("the provider's keys", () => {
  function passMinutes(minutes: number): void {
    const clock = vi.spyOn(Date, "now");
    clock.mockReturnValue(Date.now() + minutes * 60_000);
    onTestFinished(() => clock.mockRestore());
  }

  test("only the issuer's own count, and bad tokens do not make it fetch them again", async () => {
    const { authenticate, callerOf } = open();
    expect((await callerOf(person)).subject).toBe("ada");
    const refused = [
      await bearer({ ...person, iss: "them" }),
      await bearer(person, { key: theirs.privateKey }),
      await bearer(person, { kid: "two" }),
      await bearer(person, { alg: "HS256", key: Buffer.from(JSON.stringify(jwk)) }),
      `Bearer ${new UnsecuredJWT({ ...person, exp, iss: "us" }).encode()}`,
    ];
    for (const header of refused) await expect(authenticate(header)).rejects.toMatchObject(invalid);
    expect(provider.requests).toBe(1);
  });

  test("if they were never fetched, calls are `unavailable` until the provider is back", async () => {
    const { callerOf } = open();
    provider.state = "down";
    await expect(callerOf(person)).rejects.toMatchObject(unavailable);
    provider.state = "up";
    expect((await callerOf(person)).subject).toBe("ada");
  });

  test("the last ones serve through a day's outage, which is logged and not met with a flood", async () => {
    const { callerOf, warn } = open();
    await callerOf(person);
    provider.state = "down";
    passMinutes(23 * 60);
    for (let call = 0; call < 5; call++) expect((await callerOf(person)).subject).toBe("ada");
    await expect.poll(() => [provider.requests, warn.mock.calls.length]).toEqual([2, 1]);
    passMinutes(61);
    await expect(callerOf(person)).rejects.toMatchObject(unavailable);
  });

  test("they also serve while the provider hangs", async () => {
    const { callerOf, warn } = open();
    await callerOf(person);
    provider.state = "hanging";
    passMinutes(11);
    expect((await callerOf(person)).subject).toBe("ada");
    expect(warn).not.toHaveBeenCalled();
  });

  test("one that is withdrawn stops working after ten minutes", async () => {
    const { callerOf } = open();
    await callerOf(person);
    provider.keys = [];
    passMinutes(11);
    await expect.poll(() => callerOf(person).catch((error) => error)).toMatchObject(invalid);
  });
});

describe("a provider's token is a machine's only if the config says so", () => {
  test("not by its audience, its scopes or its type", async () => {
    await expect(open().callerOf(machine)).rejects.toThrow("names no machine billing");
    await expect(open().callerOf(machine, { typ: "tenure+jwt" })).rejects.toMatchObject(invalid);
  });

  test("by subject, with the config's scopes and the machines' audience alone", async () => {
    const { callerOf } = open({ machines: { billing: { scopes: ["tenure.consumer"], kinds: ["sync"] } } });
    expect(await callerOf(machine)).toEqual({
      type: "machine",
      subject: "billing",
      scopes: ["tenure.consumer"],
      kinds: ["sync"],
    });
    for (const claims of [{ sub: "ada" }, { sub: "constructor" }, { aud: "another" }, { aud: undefined }]) {
      await expect(callerOf({ ...machine, ...claims })).rejects.toMatchObject(invalid);
    }
    expect((await callerOf({ ...person, sub: "billing", aud: ["tenure", "tenure-internal"] })).type).toBe("user");
  });

  test("by a mapper, which sees no token for people or for another API", async () => {
    const { callerOf } = open({
      machine: ({ sub, grants = ["tenure.service"] }: any) => ({ subject: sub, scopes: grants }),
    });
    expect(await callerOf(machine)).toMatchObject({ type: "machine", scopes: ["tenure.service"] });
    expect((await callerOf({ ...person, aud: ["tenure", "tenure-internal"] })).type).toBe("user");
    await expect(callerOf({ ...machine, aud: "another" })).rejects.toMatchObject(invalid);
    await expect(callerOf({ ...machine, grants: "tenure.service" })).rejects.toThrow("as arrays");
  });
});

test.each(["tenure-internal", "tenure"])(
  "a secret works beside a provider, with machines' audience %s",
  async (audience) => {
    const env = { TENURE_JWT_SECRET: "s".repeat(32), TENURE_MACHINE_AUDIENCE: audience };
    const { settings, authenticate, callerOf } = open({}, env);
    const own = [
      { type: "machine", subject: "operator", scopes: ["tenure.platform"] },
      { type: "user", subject: "bo", workspaceId: "acme", permissions: ["application.access", "tenure.platform"] },
    ] as const;
    expect((await callerOf(person)).subject).toBe("ada");
    await expect(callerOf({ ...machine, aud: audience })).rejects.toMatchObject(invalid);
    for (const caller of own)
      expect(await authenticate(`Bearer ${await signToken(settings, caller, 60)}`)).toEqual(caller);
  },
);

const granted = ["application.access", "report.read"];
/** For each provider: a person, the control plane, and tokens that come close to the control plane's. */
const samples = {
  Auth0: {
    ada: {
      sub: "ada",
      aud: ["tenure", "https://example.auth0.com/userinfo"],
      azp: "CONSOLE",
      org_id: "acme",
      scope: "openid application.access report.manage",
      permissions: ["report.read"],
    },
    platform: {
      sub: "PLATFORM_CLIENT_ID@clients",
      aud: "tenure-internal",
      azp: "PLATFORM_CLIENT_ID",
      gty: "client-credentials",
    },
    others: [
      { sub: "auth0|ada", gty: undefined, scope: "tenure.platform" },
      { sub: "OTHER@clients", scope: "tenure.platform" },
      { aud: "another" },
    ],
  },
  Keycloak: {
    ada: {
      sub: "ada",
      aud: ["tenure", "account"],
      azp: "console",
      workspace: "acme",
      scope: "openid profile",
      resource_access: { tenure: { roles: granted } },
    },
    platform: {
      sub: "PLATFORM_SERVICE_ACCOUNT_ID",
      aud: ["tenure-internal", "account"],
      azp: "platform",
      client_id: "platform",
    },
    others: [{ sub: "ada", scope: "tenure.platform" }, { aud: "account" }, { aud: undefined }],
  },
  "Microsoft Entra ID": {
    ada: {
      sub: "ada",
      aud: "API_CLIENT_ID",
      azp: "CONSOLE",
      workspace: "acme",
      scp: "application.access",
      roles: ["report.read"],
    },
    platform: {
      sub: "object-id",
      aud: "API_CLIENT_ID",
      azp: "PLATFORM_CLIENT_ID",
      idtyp: "app",
      roles: ["tenure.platform"],
    },
    others: [{ idtyp: undefined, scp: "tenure.platform" }, { idtyp: "user" }, { roles: undefined }, { aud: "ANOTHER" }],
  },
  Okta: {
    ada: {
      sub: "ada@example.com",
      uid: "ada",
      aud: "tenure",
      cid: "CONSOLE",
      workspace: "acme",
      scp: ["application.access", "tenure.platform"],
      permissions: ["report.read"],
    },
    platform: { sub: "PLATFORM_CLIENT_ID", aud: "tenure", cid: "PLATFORM_CLIENT_ID", scp: ["tenure.platform"] },
    others: [{ uid: "ada" }, { sub: "OTHER", cid: "OTHER" }, { aud: "api://default" }],
  },
  "Amazon Cognito": {
    ada: {
      sub: "ada",
      client_id: "APP_CLIENT_ID",
      token_use: "access",
      workspace: "acme",
      scope: "openid tenure/platform",
      "cognito:groups": granted,
    },
    platform: {
      sub: "PLATFORM_CLIENT_ID",
      client_id: "PLATFORM_CLIENT_ID",
      token_use: "access",
      scope: "tenure/platform",
    },
    others: [
      { sub: "ada", username: "PLATFORM_CLIENT_ID" },
      { scope: "another/platform" },
      { sub: "ada", workspace: "acme", "cognito:groups": granted },
    ],
  },
};
const page = await readFile(new URL("../../../docs/auth.md", import.meta.url), "utf8");

test.each(Object.entries(samples))("the documented recipe for %s", async (name, { ada, platform, others }) => {
  const [, variables, code] = /```sh fragment\n(.*?)```.*?```ts\n(.*?)```/s.exec(page.split(`### ${name}\n`)[1])!;
  const TENURE_CONFIG = join(temporaryDirectory(), "config.mts");
  await writeFile(TENURE_CONFIG, code.replace(/^import .*/, "const defineConfig = (config) => config;"));
  const { callerOf } = open((await loadConfig({ TENURE_CONFIG })).auth, parseEnv(variables));

  const caller: any = await callerOf(ada);
  expect(caller).toMatchObject({ type: "user", subject: "ada", workspaceId: "acme" });
  expect(caller.permissions.filter((word) => word !== "application.access")).toEqual(["report.read"]);
  expect(await callerOf(platform)).toMatchObject({ type: "machine", scopes: ["tenure.platform"] });
  for (const claims of others) await expect(callerOf({ ...platform, ...claims })).rejects.toMatchObject(invalid);
});
