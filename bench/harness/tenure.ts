import { randomBytes } from "node:crypto";
import { machineScopes } from "../../libs/shared/auth/caller.ts";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import { signToken } from "../../libs/shared/auth/sign.ts";

/** The built command, which is what users run. */
export const tenureCommand = new URL("../../dist/cli/main.js", import.meta.url);

export const serviceEnv = { TENURE_JWT_SECRET: randomBytes(32).toString("hex"), TENURE_PORT: "0" };

export function machineToken(scopes: string[] = Object.values(machineScopes)): Promise<string> {
  return signToken(authSettings.parse(serviceEnv), { type: "machine", subject: "bench", scopes }, 3600);
}
