import { existsSync } from "node:fs";
import type { Command } from "commander";
import { invalidArgument, TenureError } from "../../libs/shared/errors.ts";
import { needsNats, openDeadLetters } from "../../sdk/for-cli.ts";
import { configPath, loadConfig } from "../../sdk/load-config.ts";
import { actOnChosen } from "../../sdk/operator.ts";
import { type ActionOptions, connectOperator, withSignature } from "../operator/shared.ts";
import { integerOption, withExamples } from "../options.ts";
import { count, formatTime, printJson, printTable } from "../output.ts";

const sequenceOption = integerOption(1, Number.MAX_SAFE_INTEGER);

export function addDeadLetterCommands(program: Command): void {
  const group = program
    .command("dead-letters")
    .description(
      "messages that no consumer could use (reads TENURE_NATS_URL, and logs changes at TENURE_DATABASE_URL)",
    );
  withExamples(
    group.command("list").description("list them, oldest first").option("--json", "print JSON"),
    "tenure dead-letters list",
  ).action(list);

  const actions = [
    ["redrive", "put them back on their kind's subject", "Redrove"],
    ["drop", "delete them; no run is lost by it", "Dropped"],
  ] as const;
  for (const [action, description, done] of actions) {
    const command = group
      .command(action)
      .description(description)
      .argument("[sequence...]", "from the list", (text: string, earlier: number[] | undefined) => [
        ...(earlier ?? []),
        sequenceOption(text),
      ])
      .option("--all", "every one")
      .option("--json", "print JSON");
    withExamples(
      withSignature(command),
      `tenure dead-letters ${action} 12 13`,
      `tenure dead-letters ${action} --all`,
    ).action(async (named: number[], { all = false, json, ...signed }: ActionOptions & { all?: boolean }) => {
      if (all === named.length > 0) throw invalidArgument("sequence", "name some, or give --all, but not both");
      const sequences = (await usesNats()) ? await act(action, all ? "all" : named, signed) : [];
      if (json) printJson({ sequences });
      else console.log(`${done} ${count(sequences.length, "dead letter")}.`);
      const missing = named.filter((sequence) => !sequences.includes(sequence));
      if (missing.length === 0) return;
      const message = `There is no dead letter ${missing.join(" or ")}; list them to see which are left`;
      throw new TenureError("not_found", "dead_letter_not_found", message);
    });
  }
}

/** A NATS that is named is asked even if no kind streams now, since one may have left dead letters there. */
async function usesNats(): Promise<boolean> {
  const { env } = process;
  return Boolean(env.TENURE_NATS_URL) || !existsSync(configPath(env)) || needsNats(await loadConfig(env));
}

async function act(action: "redrive" | "drop", which: number[] | "all", signed: ActionOptions): Promise<number[]> {
  await using letters = openDeadLetters(process.env);
  await using operator = await connectOperator();
  const sequences = which === "all" ? await Array.fromAsync(letters.list(), ({ sequence }) => sequence) : which;
  return await actOnChosen(operator, { ...signed, action, sequences }, (each) => letters[action](each));
}

async function list({ json }: { json?: boolean }): Promise<void> {
  await using office = (await usesNats()) ? openDeadLetters(process.env) : undefined;
  const letters = await Array.fromAsync(office?.list() ?? []);
  if (json) return printJson(letters);
  if (letters.length === 0) return console.log("No dead letters.");
  printTable(
    ["SEQUENCE", "TIME", "KIND", "WORKSPACE", "RUN", "CAUSE"],
    letters.map(({ sequence, time, kind, workspaceId, runId, cause }) => [
      String(sequence),
      formatTime(time),
      kind,
      workspaceId,
      runId,
      cause,
    ]),
  );
}
