import { z } from "zod";

/** An address of an identity provider. */
export const providerUrl = z
  .url("must be a URL")
  .refine(
    (url) => /^(https:|http:\/\/(localhost|127\.0\.0\.1|\[::1\])[:/])/.test(url),
    "must use https, or whoever is on the network could supply the keys",
  );

export const authSettings = z
  .object({
    TENURE_JWT_SECRET: z.string().min(32, "must have at least 32 characters; try `openssl rand -hex 32`").optional(),
    TENURE_JWKS_URL: providerUrl.optional(),
    TENURE_JWT_ISSUER: z.string().optional(),
    TENURE_USER_AUDIENCE: z.string().default("tenure"),
    TENURE_MACHINE_AUDIENCE: z.string().default("tenure-internal"),
  })
  .refine((env) => env.TENURE_JWT_SECRET !== undefined || env.TENURE_JWKS_URL !== undefined, {
    message: "TENURE_JWT_SECRET or TENURE_JWKS_URL: set one, or both",
  })
  .refine((env) => env.TENURE_JWKS_URL === undefined || env.TENURE_JWT_ISSUER !== undefined, {
    path: ["TENURE_JWT_ISSUER"],
    message: "is required with TENURE_JWKS_URL",
  })
  .refine((env) => env.TENURE_JWKS_URL !== undefined || env.TENURE_USER_AUDIENCE !== env.TENURE_MACHINE_AUDIENCE, {
    path: ["TENURE_MACHINE_AUDIENCE"],
    message: "must differ from TENURE_USER_AUDIENCE, unless TENURE_JWKS_URL is set",
  })
  .transform((env) => ({
    secret: env.TENURE_JWT_SECRET,
    jwksUrl: env.TENURE_JWKS_URL,
    issuer: env.TENURE_JWT_ISSUER,
    userAudience: env.TENURE_USER_AUDIENCE,
    machineAudience: env.TENURE_MACHINE_AUDIENCE,
  }));

export type AuthSettings = z.output<typeof authSettings>;
