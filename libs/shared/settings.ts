import { readFileSync } from "node:fs";
import { z } from "zod";
import { messageOf, TenureError } from "./errors.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

export type Settings<Groups extends Record<string, z.ZodType>> = { [Name in keyof Groups]: z.output<Groups[Name]> };

/**
 * Reads several groups of settings and reports every fault at once. A group is a schema over the environment that
 * lives beside the code it configures. Values are trimmed, and an empty one counts as unset.
 */
export function readSettings<Groups extends Record<string, z.ZodType>>(
  groups: Groups,
  env: Environment,
): Settings<Groups> {
  const values = Object.fromEntries(Object.entries(env).map(([name, value]) => [name, value?.trim() || undefined]));
  const result = z.object(groups).safeParse(Object.fromEntries(Object.keys(groups).map((group) => [group, values])), {
    error: (issue) => (issue.code === "invalid_type" && issue.input === undefined ? "is not set" : undefined),
  });
  if (result.success) return result.data as Settings<Groups>;
  const faults = result.error.issues.map((issue) => `  ${[...issue.path.slice(1, 2), issue.message].join(": ")}`);
  throw new TenureError(
    "invalid_argument",
    "invalid_settings",
    `Fix these settings:\n${[...new Set(faults)].join("\n")}`,
  );
}

/** A setting that holds a whole number in a range. */
export function integerSetting(min: number, max: number): z.ZodType<number, string> {
  const error = `must be a whole number from ${min} to ${max}`;
  // For a Service named `tenure` or `tenure-metrics`, Kubernetes gives every pod TENURE_PORT or TENURE_METRICS_PORT.
  const serviceLink =
    "was set to a tcp:// address by Kubernetes, after a Service's name; set it yourself, or give the pod enableServiceLinks: false";
  return z
    .string()
    .regex(/^\d+$/, { error: ({ input }) => (String(input).startsWith("tcp://") ? serviceLink : error) })
    .transform(Number)
    .pipe(z.number().min(min, error).max(max, error));
}

/** A setting that names a file, read into its contents. */
export const fileSetting = z.string().transform((path, context) => {
  try {
    return readFileSync(path);
  } catch (error) {
    context.addIssue(`cannot be read: ${messageOf(error)}`);
    return z.NEVER;
  }
});
