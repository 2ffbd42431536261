import type { JWTPayload } from "jose";
import { TenureError } from "../errors.ts";
import type { Logger } from "../log.ts";
import type { Caller, Machine, User } from "./caller.ts";
import type { OperatorOptions, OperatorProvider } from "./operators.ts";
import type { AuthSettings } from "./settings.ts";
import { createVerifier, isName, unauthenticated, type VerifiedToken } from "./verify.ts";

export const defaultAccessScope = "application.access";

type Mapped<Who> = Omit<Who, "type"> | undefined | Promise<Omit<Who, "type"> | undefined>;

/** The config's `auth`. */
export interface AuthOptions {
  /** What every person needs, among their permissions or the token's scopes. Default `application.access`. */
  accessScope?: string;
  /** Maps the verified claims of a token for people to a person. Undefined refuses the token. */
  user?(claims: JWTPayload): Mapped<User>;
  /** The provider's machines by their `sub`, and what each may do. The token's own scopes do not count. */
  machines?: Readonly<Record<string, Pick<Machine, "scopes" | "kinds">>>;
  /**
   * Maps the provider's verified claims to a machine, or to undefined if they are not a machine's. A person may be able
   * to get a token with any audience and scope, so decide by a claim that only a machine of yours can have.
   */
  machine?(claims: JWTPayload): Mapped<Machine>;
  /** The OpenID Connect provider at which operators sign in to the console, and who they are. */
  operators?: OperatorOptions;
}

/** Takes an Authorization header. */
export type Authenticate = (header: string | null) => Promise<Caller>;

export function createAuthenticator(
  settings: AuthSettings,
  options: AuthOptions,
  log?: Logger,
  operators?: OperatorProvider,
): Authenticate {
  const verify = createVerifier(settings, log);
  const { userAudience, machineAudience } = settings;

  return async (header) => {
    const text = /^bearer +(\S+)$/i.exec(header ?? "")?.[1];
    if (text === undefined) throw unauthenticated("token_missing", 'Send the header "Authorization: Bearer <token>"');
    if (operators?.isAddressed(text)) return operators.authenticate(text);
    const token = await verify(text);
    const { claims, signer } = token;
    const { sub } = claims;
    if (!isName(sub)) throw invalid("The token's sub must be 1 to 256 characters");

    // Cognito's access tokens have no `aud`, and name the app that they were issued to instead.
    const audiences = [claims.aud ?? (signer === "provider" ? claims.client_id : undefined)].flat();
    const forPeople = audiences.includes(userAudience);
    const forMachines = audiences.includes(machineAudience);
    // A token made for people is never a machine's, unless the provider has only the one audience for both.
    if (!forPeople || userAudience === machineAudience) {
      if (signer === "provider") {
        const named = forMachines && Object.hasOwn(options.machines ?? {}, sub) ? options.machines?.[sub] : undefined;
        if (named) return machineOf({ ...named, subject: sub });
        const mapped = forMachines || claims.aud === undefined ? await options.machine?.(claims) : undefined;
        if (mapped) return machineOf(mapped);
      } else if (forMachines && (!forPeople || (signer === "tenure" && claims.workspace === undefined))) {
        const kinds = claims.kinds === undefined ? undefined : wordsOf(claims.kinds);
        return machineOf({ subject: sub, scopes: wordsOf(claims.scope), kinds });
      }
    }
    if (forPeople) return userOf(token, options);
    if (forMachines) throw invalid(`The config names no machine ${sub}; see auth.machines and auth.machine`);
    throw invalid(
      `The token is for another audience; its aud must be ${[...new Set([userAudience, machineAudience])].join(" or ")}`,
    );
  };
}

async function userOf({ claims, signer }: VerifiedToken, options: AuthOptions): Promise<User> {
  const { accessScope = defaultAccessScope } = options;
  // A mapper is written for somebody else's claims, so it would refuse the tokens of `tenure token` and `tenure dev`.
  const user =
    options.user && signer !== "tenure"
      ? await options.user(claims)
      : { subject: claims.sub, workspaceId: claims.workspace, permissions: wordsOf(claims.scope) };
  if (!user) throw invalid("The config's auth.user refused the token");
  const { subject, permissions } = user;
  const workspaceId = Number.isSafeInteger(user.workspaceId) ? String(user.workspaceId) : user.workspaceId;
  if (!isName(workspaceId)) throw invalid("The token names no workspace");
  if (!isName(subject)) throw invalid("The token names no person");
  if (!Array.isArray(permissions)) throw new Error("auth.user must return its permissions as an array");
  if (![permissions, claims.scope, claims.scp].flatMap(wordsOf).includes(accessScope)) {
    throw new TenureError("permission_denied", "missing_permission", `The token lacks the scope ${accessScope}`);
  }
  return { ...user, type: "user", subject, workspaceId };
}

function machineOf({ subject, scopes, kinds }: Omit<Machine, "type">): Machine {
  if (!isName(subject)) throw invalid("The token names no machine");
  // Text would pass for a list, and then match any part of itself.
  if (!Array.isArray(scopes) || !Array.isArray(kinds ?? [])) {
    throw new Error("auth.machine must return its scopes and kinds as arrays");
  }
  return { type: "machine", subject, scopes, kinds };
}

function wordsOf(claim: unknown): string[] {
  const words: unknown[] = typeof claim === "string" ? claim.split(/\s+/) : Array.isArray(claim) ? claim : [];
  return words.filter((word): word is string => typeof word === "string" && word !== "");
}

function invalid(message: string): TenureError {
  return unauthenticated("token_invalid", message);
}
