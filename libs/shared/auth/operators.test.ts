import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterAll, expect, test } from "vitest";
import { listen } from "../rpc/listen.ts";
import { createAuthenticator } from "./authenticate.ts";
import { type OperatorOptions, OperatorProvider } from "./operators.ts";
import { authSettings } from "./settings.ts";

const [keys, strangers] = await Promise.all([generateKeyPair("ES256"), generateKeyPair("ES256")]);
let isDown = false;
let posted: Record<string, string> = {};
const server = createServer((request, response) => {
  const answers: Record<string, () => unknown> = {
    "/.well-known/openid-configuration": () => ({
      issuer,
      authorization_endpoint: `${issuer}/authorize?tenant=staff`,
      token_endpoint: `${issuer}/token`,
      jwks_uri: `${issuer}/keys`,
    }),
    "/keys": async () => ({ keys: [await exportJWK(keys.publicKey)] }),
    async "/token"() {
      posted = Object.fromEntries(new URLSearchParams(await text(request)));
      return posted.code === "used" ? { error: "invalid_grant" } : { id_token: await sign({ nonce: "n1" }) };
    },
  };
  void Promise.resolve(answers[request.url!]()).then((body) =>
    response.writeHead(isDown ? 503 : 200).end(JSON.stringify(body)),
  );
});
const issuer = `http://127.0.0.1:${await listen(server, { host: "127.0.0.1", port: 0 }, "the test")}`;
afterAll(() => void server.close());

const secret = "s".repeat(32);
const settings = authSettings.parse({ TENURE_JWT_SECRET: secret });
const options: OperatorOptions = {
  issuer,
  clientId: "console",
  map: ({ sub, role }) => (role === "none" ? undefined : { subject: sub!, role: role as never }),
};
const provider = new OperatorProvider(options, settings);
const authenticate = createAuthenticator(settings, {}, undefined, provider);

function sign(claims: object, key: Parameters<SignJWT["sign"]>[0] = keys.privateKey) {
  return new SignJWT({
    iss: issuer,
    aud: "console",
    sub: "ada",
    role: "operator",
    exp: Date.now() / 1000 + 600,
    ...claims,
  })
    .setProtectedHeader({ alg: key instanceof Uint8Array ? "HS256" : "ES256" })
    .sign(key);
}

test.each([
  ["operator", "tenure.operator"],
  ["viewer", "tenure.operator.read"],
])("the config's %s has the scope %s alone, whatever the token claims", async (role, scope) => {
  const token = await sign({ role, scope: "tenure.platform tenure.operator" });
  expect(await authenticate(`Bearer ${token}`)).toEqual({ type: "machine", subject: "ada", scopes: [scope] });
});

test.each([
  ["of somebody whom the config does not map", () => sign({ role: "none" }), "not_an_operator"],
  ["that has expired", () => sign({ exp: Date.now() / 1000 - 1 }), "token_expired"],
  ["of another issuer", () => sign({ iss: "https://elsewhere.example" }), "token_invalid"],
  ["of another client", () => sign({ aud: "shop" }), "token_invalid"],
  ["that another client was given", () => sign({ aud: ["console", "shop"], azp: "shop" }), "token_invalid"],
  ["that is also for people", () => sign({ aud: ["console", "tenure"] }), "token_invalid"],
  ["with another key", () => sign({}, strangers.privateKey), "token_invalid"],
  ["with the shared secret", () => sign({}, new TextEncoder().encode(secret)), "token_invalid"],
])("a token %s is refused", async (_, token, reason) => {
  await expect(authenticate(`Bearer ${await token()}`)).rejects.toMatchObject({ reason });
});

test("a role that is mistyped admits nobody", async () => {
  await expect(authenticate(`Bearer ${await sign({ role: "admin" })}`)).rejects.toThrow(
    /must return a subject, and the role/,
  );
});

test("a code is traded with its verifier, and only for the sign-in that asked for it", async () => {
  const grant = { code: "c", codeVerifier: "v", redirectUri: "https://tenure.example/console/", nonce: "n1" };
  const confidential = new OperatorProvider({ ...options, clientSecret: "hush" }, settings);
  expect(await confidential.authorizationUrl()).toBe(
    `${issuer}/authorize?tenant=staff&response_type=code&client_id=console&scope=openid+profile+email&code_challenge_method=S256`,
  );
  expect((await confidential.redeem(grant)).operator.subject).toBe("ada");
  expect(posted).toMatchObject({
    code: "c",
    code_verifier: "v",
    client_secret: "hush",
    redirect_uri: grant.redirectUri,
  });
  await expect(provider.redeem({ ...grant, nonce: "n2" })).rejects.toThrow("of another sign-in");
  await expect(provider.redeem({ ...grant, code: "used" })).rejects.toThrow(
    "The identity provider refused: invalid_grant",
  );
});

test("a provider that is down is asked again, and a wrong issuer or a shared client is named", async () => {
  const fresh = new OperatorProvider(options, settings);
  isDown = true;
  await expect(fresh.authorizationUrl()).rejects.toMatchObject({ reason: "provider_unavailable" });
  isDown = false;
  await expect(fresh.authorizationUrl()).resolves.toContain("/authorize");
  await expect(new OperatorProvider({ ...options, issuer: `${issuer}/` }, settings).authorizationUrl()).rejects.toThrow(
    `calls itself ${issuer};`,
  );
  expect(() => new OperatorProvider({ ...options, clientId: "tenure" }, settings)).toThrow(
    "give the console its own client",
  );
});
