import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { temporaryDirectory } from "../test/support/directory.ts";
import { loadConfig, startScheduler } from "./index.ts";
import { resolveConfig } from "./resolve-config.ts";

/** The lines of an error that lists faults, less its heading. */
async function faultsOf(work: () => unknown) {
  const message = await Promise.try(work).then(
    () => "",
    (error) => error.message as string,
  );
  return message.split("\n  ").slice(1);
}

const starting = (...lines: string[]) => lines.map((line) => expect.stringMatching(`^${RegExp.escape(line)}`));

test("every key is optional, and a kind has its defaults", () => {
  expect(resolveConfig({}).workspaces.name).toBe("platform.workspaces");
  expect(resolveConfig({ kinds: { sync: { permissions: { read: "see" } } } }).kinds.get("sync")).toEqual({
    name: "sync",
    delivery: "stream",
    whileSuspended: "wait",
    breaker: true,
    concurrency: 16,
    maxAttempts: 10,
    backoffSeconds: 5,
    timeoutSeconds: 900,
    leaseSeconds: 30,
    minIntervalSeconds: 60,
    pauseAfterFailures: 5,
    permissions: { read: "see", create: "sync.create", manage: "sync.manage" },
    managed: false,
    missedRuns: "all",
    overlap: "wait",
    jitterSeconds: 0,
  });
});

test("a module's parts join the config's own", () => {
  const module = { name: "crm", kinds: { b: {} }, sharedTables: ["crm.plans"] };
  const { kinds, sharedTables } = resolveConfig({ kinds: { a: {} }, sharedTables: ["public.*"], modules: [module] });
  expect([[...kinds.keys()], sharedTables]).toEqual([
    ["a", "b"],
    ["public.*", "crm.plans"],
  ]);
});

test("every fault of a config is listed at once, and unknown keys are named", async () => {
  const config: any = {
    kindz: {},
    auth: { secret: "x" },
    kinds: {
      "a.b": {},
      sync: { handler: "run", minIntervalSeconds: 0.5, pauseAfterFailures: true, payload: {}, retries: 3 },
    },
    modules: [{ name: "crm", kinds: { sync: {} } }, { name: "crm" }, { name: "scheduler" }],
  };
  expect((await faultsOf(() => resolveConfig(config))).toSorted()).toEqual(
    starting(
      'Unrecognized key: "kindz"',
      'auth: Unrecognized key: "secret"',
      "kinds.sync.handler: must be a function",
      "kinds.sync.minIntervalSeconds: ",
      "kinds.sync.pauseAfterFailures: must be a count or false",
      "kinds.sync.payload: must be a Standard Schema",
      'kinds.sync: Unrecognized key: "retries"',
      'kinds: "sync" is declared twice',
      'kinds["a.b"]: a kind\'s name has',
      'modules: "crm" is declared twice',
      'modules[2].name: "scheduler" is the name of a built-in',
    ),
  );
});

test.each([
  [undefined, "create it, or point TENURE_CONFIG at yours"],
  ["export const config = {};", "must end with: export default defineConfig"],
  ['throw new Error("no such secret");', "could not be loaded: no such secret"],
  ["export default { kind: {} };", 'Unrecognized key: "kind"'],
])("a config file holding %j is refused", async (text, message) => {
  const path = join(temporaryDirectory(), "tenure.config.mjs");
  if (text !== undefined) writeFileSync(path, text);
  await expect(loadConfig({ TENURE_CONFIG: path })).rejects.toThrow(message);
});

describe("the scheduler's settings", () => {
  const servers = { TENURE_DATABASE_URL: "postgres://127.0.0.1:1/none", TENURE_NATS_URL: "nats://127.0.0.1:1" };
  const faults = (env: object) => faultsOf(() => startScheduler({}, { env: { ...servers, ...env } }));

  test("every fault is listed at once, and there is no default key", async () => {
    const env = {
      TENURE_DATABASE_URL: "",
      TENURE_PORT: "http",
      TENURE_TLS_KEY_FILE: import.meta.filename,
      TENURE_ALLOWED_ORIGINS: "*",
    };
    expect(await faults(env)).toEqual(
      starting(
        "TENURE_DATABASE_URL: is not set",
        "TENURE_PORT: must be a whole number",
        "TENURE_ALLOWED_ORIGINS: must list origins",
        "TENURE_TLS_CERT_FILE and TENURE_TLS_KEY_FILE: set both",
        "TENURE_JWT_SECRET or TENURE_JWKS_URL: set one, or both",
      ),
    );
  });

  test("keys must be long or fetched safely, and JWKS needs its issuer", async () => {
    expect(await faults({ TENURE_JWT_SECRET: "short", TENURE_JWKS_URL: "http://keys.invalid/" })).toEqual(
      starting(
        "TENURE_JWT_SECRET: must have at least 32",
        "TENURE_JWKS_URL: must use https",
        "TENURE_JWT_ISSUER: is required",
      ),
    );
  });

  test("with only a secret, the audiences must differ", async () => {
    expect(await faults({ TENURE_JWT_SECRET: "s".repeat(32), TENURE_MACHINE_AUDIENCE: "tenure" })).toEqual(
      starting("TENURE_MACHINE_AUDIENCE: must differ"),
    );
  });
});
