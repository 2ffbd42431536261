import type { Command } from "commander";
import { holdKind, type KindHealth, type KindStatus, readKinds, releaseKind, renameKind } from "../../sdk/operator.ts";
import { withExamples } from "../options.ts";
import { count, printable, printJson, printTable } from "../output.ts";
import { type ActionOptions, connectOperator, runAction, withSignature } from "./shared.ts";

export function addKindCommands(program: Command): void {
  const kinds = program.command("kinds").description("see how each kind is doing; hold, release or rename one");
  const add = (name: string, description: string, example: string): Command =>
    withExamples(kinds.command(name).description(description).option("--json", "print JSON"), example);

  add("list", "every kind, with its health", "tenure kinds list").action(async ({ json }: { json?: boolean }) => {
    await using operator = await connectOperator({ onlyReads: true });
    const health = await readKinds(operator.db, [...operator.kinds.keys()]);
    if (json) printJson(health);
    else if (health.length === 0) console.log("No kinds.");
    else printHealth(health);
  });

  withSignature(
    add("hold", "start nothing of a kind until it is released", "tenure kinds hold billing --note 'wrong prices'"),
  )
    .argument("<kind>")
    .action(async (kind: string, options: ActionOptions) => {
      await using operator = await connectOperator();
      const changed = await holdKind(operator, { ...options, kind });
      if (options.json) printJson({ changed });
      else console.log(changed ? `Held ${kind}. Handlers that are running will finish.` : `${kind} is already held.`);
    });

  withSignature(add("release", "end a kind's hold, and close its breaker", "tenure kinds release billing"))
    .argument("<kind>")
    .action(async (kind: string, options: ActionOptions) => {
      await using operator = await connectOperator();
      const changed = await releaseKind(operator, { ...options, kind });
      if (options.json) printJson({ changed });
      else console.log(changed ? `Released ${kind}.` : `${kind} is not held.`);
    });

  withSignature(
    add(
      "rename",
      "give a kind's schedules, history and queued runs to another",
      "tenure kinds rename billing invoicing",
    ),
  )
    .argument("<old>", "a kind that has left the config")
    .argument("<new>", "a kind that is in it")

    .action(async (kind: string, newKind: string, options: ActionOptions) => {
      await using operator = await connectOperator();
      await runAction(options, true, { noun: "schedule", done: "Renamed" }, (request) =>
        renameKind(operator, { ...request, kind, newKind }),
      );
    });
}

/** A row for each kind, and under them what needs attention. */
export function printHealth(kinds: readonly KindStatus[]): void {
  printTable(
    [
      "KIND",
      "WAITING",
      "BEHIND (S)",
      "RUNNING",
      "RETRYING",
      "FAILED (24H)",
      "REFUSED (24H)",
      "PAUSED",
      "SUSPENDED",
      "STATE",
    ],
    kinds.map((each) => [
      each.kind,
      each.waiting,
      Math.round(each.behindSeconds),
      each.running,
      each.retrying,
      each.failed,
      each.refused,
      Object.values(each.paused).reduce((sum, count) => sum + count, 0),
      each.suspended,
      stateOf(each),
    ]),
  );
  const problems = [
    ...kinds.flatMap((each) => each.problems),
    ...kinds.filter(({ suspended }) => suspended > 0).map(suspendedInWords),
    ...kinds
      .filter(({ disputed }) => disputed)
      .map(
        ({ kind }) => `${kind} is declared differently by the running schedulers; its defaults stay until they agree`,
      ),
  ];
  if (problems.length > 0) console.log(["", ...problems.map(printable)].join("\n"));
}

function suspendedInWords({ kind, suspended, suspendedWorkspaces, suspendedSeconds }: KindHealth): string {
  const hours = Math.floor(suspendedSeconds / 3600);
  const age =
    hours >= 48
      ? count(Math.floor(hours / 24), "day")
      : hours > 0
        ? count(hours, "hour")
        : count(Math.ceil(suspendedSeconds / 60), "minute");
  return `${kind} has ${count(suspended, "schedule")} overdue in ${count(suspendedWorkspaces, "suspended workspace")}, by up to ${age}`;
}

export function stateOf(health: KindHealth): string {
  const { hold, breakerOpenTime, problems, retryingAfterFault, failed, refused, paused } = health;
  if (hold) return "held";
  if (breakerOpenTime) return "breaker open";
  if (problems.length > 0) return "needs attention";
  if (retryingAfterFault + failed + refused + (paused.failures ?? 0) > 0) return "some failures";
  return health.suspended > 0 ? "waits on suspensions" : "ok";
}
