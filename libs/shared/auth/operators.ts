// Operators who sign in at an OpenID Connect provider. It need not be the one that tenants use. Their ID token is their
// bearer token, because it is the one token whose form and audience every provider agrees on.

import { decodeJwt, type JWTPayload } from "jose";
import { z } from "zod";
import { TenureError } from "../errors.ts";
import type { Logger } from "../log.ts";
import { functionSchema } from "../parse-input.ts";
import { type Machine, machineScopes } from "./caller.ts";
import { type AuthSettings, providerUrl } from "./settings.ts";
import { createVerifier, isName, unauthenticated, type VerifiedToken } from "./verify.ts";

export interface Operator {
  /** What the change log will name as the actor. */
  subject: string;
  /** An operator may act. A viewer may only look. */
  role: "operator" | "viewer";
}

/** The config's `auth.operators`. */
export interface OperatorOptions {
  /** As it stands in the `iss` of the provider's tokens. */
  issuer: string;
  /** Of a client that is for the console alone. */
  clientId: string;
  /** Only for a provider that demands one. It never leaves the scheduler, except for the provider. */
  clientSecret?: string;
  /** Default `openid profile email`. */
  scope?: string;
  /** Maps the verified claims of an ID token to an operator. Undefined refuses the person. */
  map(claims: JWTPayload): Operator | undefined | Promise<Operator | undefined>;
}

export const operatorOptionsSchema = z.strictObject({
  issuer: providerUrl,
  clientId: z.string().trim().min(1),
  clientSecret: z.string().trim().optional(),
  scope: z
    .string()
    .refine((scope) => scope.split(" ").includes("openid"), "must have openid among its words")
    .optional(),
  map: functionSchema<OperatorOptions["map"]>(),
});

const discoverySchema = z.object({
  issuer: z.string(),
  authorization_endpoint: providerUrl,
  token_endpoint: providerUrl,
  jwks_uri: providerUrl,
});

const tokensSchema = z.object({
  id_token: z.string().optional(),
  refresh_token: z.string().default(""),
  error: z.string().optional(),
  error_description: z.string().optional(),
});

interface Discovered extends z.output<typeof discoverySchema> {
  verify(token: string): Promise<VerifiedToken>;
}

export interface SignedIn {
  operator: Machine;
  token: string;
  refreshToken: string;
}

/** The provider's side of signing in. Its endpoints are looked up when they are first needed. */
export class OperatorProvider {
  readonly #options: OperatorOptions;
  readonly #settings: AuthSettings;
  readonly #log: Logger | undefined;
  #discovered: Promise<Discovered> | undefined;

  constructor(options: OperatorOptions, settings: AuthSettings, log?: Logger) {
    if ([settings.userAudience, settings.machineAudience].includes(options.clientId)) {
      const fault =
        "auth.operators.clientId: is also the audience of people or machines; give the console its own client";
      throw new TenureError("invalid_argument", "invalid_config", `Fix the config:\n  ${fault}`);
    }
    this.#options = options;
    this.#settings = settings;
    this.#log = log;
  }

  /** True if a token says that it is for the console, and not for people. Nothing of it is verified yet. */
  isAddressed(token: string): boolean {
    try {
      const audiences = [decodeJwt(token).aud].flat();
      return audiences.includes(this.#options.clientId) && !audiences.includes(this.#settings.userAudience);
    } catch {
      return false;
    }
  }

  /** `nonce` is given where the token must be the answer to one particular sign-in. */
  async authenticate(token: string, nonce?: string): Promise<Machine> {
    const { clientId } = this.#options;
    const { claims } = await (await this.#discover()).verify(token);
    // Some providers let another client's token name this one among its audiences.
    if (!this.isAddressed(token) || (claims.azp ?? clientId) !== clientId)
      throw unauthenticated("token_invalid", "The token was issued to another client");
    if (nonce !== undefined && (nonce === "" || claims.nonce !== nonce))
      throw unauthenticated("token_invalid", "The token is of another sign-in; start again");
    const operator = await this.#options.map(claims);
    if (!operator)
      throw new TenureError(
        "permission_denied",
        "not_an_operator",
        "This account is not among the operators of the config",
      );
    if (!isName(operator.subject) || !["operator", "viewer"].includes(operator.role))
      throw new Error('auth.operators.map must return a subject, and the role "operator" or "viewer"');
    const scope = operator.role === "operator" ? machineScopes.operator : machineScopes.operatorRead;
    return { type: "machine", subject: operator.subject, scopes: [scope] };
  }

  async authorizationUrl(): Promise<string> {
    const { clientId, scope = "openid profile email" } = this.#options;
    const url = new URL((await this.#discover()).authorization_endpoint);
    const query = { response_type: "code", client_id: clientId, scope, code_challenge_method: "S256" };
    for (const [name, value] of Object.entries(query)) url.searchParams.set(name, value);
    return url.href;
  }

  redeem(grant: { code: string; codeVerifier: string; redirectUri: string; nonce: string }): Promise<SignedIn> {
    const { code, codeVerifier: code_verifier, redirectUri: redirect_uri, nonce } = grant;
    return this.#trade({ grant_type: "authorization_code", code, code_verifier, redirect_uri }, nonce);
  }

  refresh(refreshToken: string): Promise<SignedIn> {
    return this.#trade({ grant_type: "refresh_token", refresh_token: refreshToken });
  }

  async #trade(grant: Record<string, string>, nonce?: string): Promise<SignedIn> {
    if (Object.values(grant).some((value) => value.length > 16_384))
      throw unauthenticated("sign_in_refused", "That is too long to be a code or a token");
    const { clientId: client_id, clientSecret: client_secret } = this.#options;
    const body = new URLSearchParams({ ...grant, client_id, ...(client_secret && { client_secret }) });
    const answer = await ask((await this.#discover()).token_endpoint, tokensSchema, { method: "POST", body });
    const { id_token: token, refresh_token: refreshToken } = answer;
    if (token === undefined) {
      const cause = answer.error_description ?? answer.error ?? "it gave no ID token";
      throw unauthenticated("sign_in_refused", `The identity provider refused: ${cause}`);
    }
    return { operator: await this.authenticate(token, nonce), token, refreshToken };
  }

  #discover(): Promise<Discovered> {
    const { issuer } = this.#options;
    this.#discovered ??= ask(`${issuer.replace(/\/$/, "")}/.well-known/openid-configuration`, discoverySchema)
      .then((found) => {
        if (found.issuer !== issuer) {
          const message = `The identity provider calls itself ${found.issuer}; set auth.operators.issuer to that`;
          throw new TenureError("failed_precondition", "wrong_issuer", message);
        }
        const settings = { ...this.#settings, secret: undefined, jwksUrl: found.jwks_uri, issuer };
        return { ...found, verify: createVerifier(settings, this.#log) };
      })
      .catch((error: unknown) => {
        this.#discovered = undefined;
        throw error;
      });
    return this.#discovered;
  }
}

async function ask<Answer>(url: string, schema: z.ZodType<Answer>, request: RequestInit = {}): Promise<Answer> {
  try {
    const response = await fetch(url, { ...request, redirect: "error", signal: AbortSignal.timeout(10_000) });
    if (response.status >= 500) throw new Error(`It answered ${response.status}`);
    // The parser's own error would quote the answer, which may hold a token.
    return schema.parse(await response.json().catch(() => undefined));
  } catch (cause) {
    throw new TenureError(
      "unavailable",
      "provider_unavailable",
      `The identity provider gave no usable answer at ${url}`,
      {
        cause,
      },
    );
  }
}
