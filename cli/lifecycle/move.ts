import { type Command, Option } from "commander";
import { invalidArgument } from "../../libs/shared/errors.ts";
import { cancelMove, finishWithoutSource, type LifecycleClient, moveWorkspace } from "../../sdk/lifecycle/index.ts";
import { withExamples } from "../options.ts";
import { count, printJson } from "../output.ts";
import { type LoadOptions, printLoaded, recordsLoaded, withLoadOptions, withoutBookkeeping } from "./import.ts";
import {
  aboutOther,
  acceptChangesOption,
  connect,
  impatientClient,
  otherEnvironment,
  printLeftOut,
  repeatableOption,
  requireBucket,
  requireSameConfig,
  waitOption,
  withProgress,
} from "./session.ts";

interface Options extends LoadOptions {
  to?: string;
  wait?: number;
  cancel?: boolean;
  targetNeverRan?: boolean;
  sourceGone?: boolean;
  takeShared?: string[];
  acceptChanges?: string[];
}

export function addMoveCommand(command: Command): void {
  withExamples(
    withLoadOptions(
      command.option("--to <url>", "the target's lifecycle service (its token: TENURE_TARGET_TOKEN, if it differs)"),
    )
      .addOption(waitOption())
      .addOption(repeatableOption("--take-shared <table>", "copy this table's rows under a user whom others share"))
      .addOption(acceptChangesOption())
      .addOption(
        new Option("--cancel", "stay on the source, and let the schedules run there again").conflicts("dryRun"),
      )
      .option("--target-never-ran", "where the target cannot say: your word that its copy ran nothing, and never will")
      .addOption(
        new Option(
          "--source-gone",
          "your word that the source is gone for good: let the target's stopped copy run",
        ).conflicts(["dryRun", "cancel"]),
      ),
    "tenure workspace move acme --to https://lifecycle.b.internal:7421 --dry-run",
    "tenure workspace move acme --to https://lifecycle.b.internal:7421",
    "tenure workspace move acme --to https://lifecycle.b.internal:7421 --cancel",
  ).action((id: string, options: Options) =>
    (options.cancel ? cancel : options.sourceGone ? finish : move)(id, options),
  );
}

function requireTarget({ to }: Options): string {
  if (to === undefined) throw invalidArgument("--to", "is required: the URL of the target's lifecycle service");
  return to;
}

function connectTarget(url: string): Promise<LifecycleClient> {
  return connect(otherEnvironment("--to", url)).catch((error: Error) => {
    throw Object.assign(error, { message: `On the target: ${aboutOther("--to", error).message}` });
  });
}

async function move(id: string, options: Options): Promise<void> {
  const to = requireTarget(options);
  const bucket = requireBucket(options);
  using source = await connect();
  using target = await connectTarget(to);
  if (!options.useServiceConfig) await requireSameConfig(source);
  const report = await withProgress((onProgress) =>
    moveWorkspace(source, target, id, {
      ...options,
      bucket,
      sequences: options.sequence,
      values: options.set,
      waitSeconds: options.wait,
      onProgress,
    }),
  );
  if (options.json) return printJson(report);

  const { copied, workspaceId } = report;
  if (copied) {
    printLoaded(copied);
    printLeftOut("Left on the source:", withoutBookkeeping(copied.leftOut));
  }
  const records = count(copied ? recordsLoaded(copied) : 0, "record");
  if (options.dryRun)
    return console.log(
      `Dry run: ${copied ? `nothing stands in the way of moving ${records}` : "it has been handed over already"}.`,
    );
  console.log(
    copied
      ? `Moved ${records}, and compared them with the source.`
      : "It has arrived already, and the source has nothing that was not handed over or accepted.",
  );
  console.log(`The schedules of ${workspaceId} can now run only behind ${to}. Next:
  1. In the target's record, set its standing to active and its status to enabled.
  2. Send its traffic to the target.
  3. When you are content, set its standing to deleting on the source, and run there:
     tenure workspace erase ${workspaceId} --lives-at ${to}`);
}

async function finish(id: string, options: Options): Promise<void> {
  using target = await connectTarget(requireTarget(options));
  using source = impatientClient(process.env);
  await finishWithoutSource(source, target, id);
  if (options.json) return printJson({ workspaceId: id, copied: null });
  console.log("The target's copy is the living one. Set its standing there to active, and its status to enabled.");
}

async function cancel(id: string, { to, targetNeverRan, acceptChanges, json }: Options): Promise<void> {
  using source = await connect();
  // A target that is down must not stand in the way, so it is not asked until it is needed.
  using target = to === undefined ? undefined : impatientClient(otherEnvironment("--to", to));
  const report = await cancelMove(source, target, id, { targetNeverRan, acceptChanges }).catch((error: Error) => {
    throw error.message.startsWith("On the target") ? aboutOther("--to", error) : error;
  });
  if (json) return printJson(report);
  console.log(
    report.cancelled
      ? "Cancelled. The schedules run on the source again once the workspace is enabled. Erase what the target has of it, with --lives-at naming the source."
      : "The workspace has no move here, so there is nothing to cancel.",
  );
  if (targetNeverRan)
    console.log(
      "If the target comes back, run this command again first. Until then it takes its copy for the living one.",
    );
}
