import { vi } from "vitest";
import { createProgram } from "../../cli/program.ts";
import { explainFailure } from "../../cli/report-failure.ts";

/** Runs the command in this process, and gives what it prints, with its refusal last. */
export function commandRunner(env: Record<string, string>) {
  return async (line: string, ...more: string[]): Promise<string> => {
    const lines: string[] = [];
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    using _out = vi.spyOn(console, "log").mockImplementation((text = "") => void lines.push(text));
    using _err = vi.spyOn(console, "error").mockImplementation((text) => void lines.push(text));
    try {
      await createProgram().parseAsync([...line.split(" "), ...more], { from: "user" });
    } catch (error) {
      lines.push(`tenure: ${explainFailure(error) ?? String(error)}`);
    }
    if (process.exitCode) lines.push(`exit ${process.exitCode}`);
    process.exitCode = undefined;
    return lines.join("\n");
  };
}
