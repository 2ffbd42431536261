import { type Command, Option } from "commander";
import { invalidArgument } from "../../libs/shared/errors.ts";
import { isServiceUrl, urlRule } from "../../sdk/for-cli.ts";
import { cancelMove, type LifecycleClient, moveWorkspace } from "../../sdk/lifecycle/index.ts";
import { durationOption, withExamples } from "../options.ts";
import { count, printJson } from "../output.ts";
import { type LoadOptions, printLoaded, recordsLoaded, withLoadOptions } from "./import.ts";
import { connect, impatientClient, printLeftOut, requireBucket, requireSameConfig, withProgress } from "./session.ts";

interface Options extends LoadOptions {
  to?: string;
  wait?: number;
  cancel?: boolean;
  targetNeverRan?: boolean;
}

export function addMoveCommand(command: Command): void {
  withExamples(
    withLoadOptions(
      command.option("--to <url>", "the target's lifecycle service (its token: TENURE_TARGET_TOKEN, if it differs)"),
    )
      .option("--wait <length>", "how long to wait for running runs to end (default: 10m)", durationOption)
      .addOption(
        new Option("--cancel", "stay on the source, and let the schedules run there again").conflicts("dryRun"),
      )
      .option(
        "--target-never-ran",
        "with --cancel, if the target is gone or has lost its copy: your word that it ran nothing, and never will",
      ),
    "tenure workspace move acme --to https://lifecycle.b.internal:7421 --dry-run",
    "tenure workspace move acme --to https://lifecycle.b.internal:7421",
    "tenure workspace move acme --to https://lifecycle.b.internal:7421 --cancel",
  ).action((id: string, options: Options) => (options.cancel ? cancel(id, options) : move(id, options)));
}

function targetEnvironment(url: string): NodeJS.ProcessEnv {
  if (!isServiceUrl(url)) throw invalidArgument("--to", urlRule);
  const token = process.env.TENURE_TARGET_TOKEN?.trim() || process.env.TENURE_TOKEN;
  return { ...process.env, TENURE_LIFECYCLE_URL: url, TENURE_TOKEN: token };
}

/** A client's messages name the source's settings. */
function renamed(error: Error): Error {
  const message = error.message.replace("TENURE_LIFECYCLE_URL", "--to").replace("TENURE_TOKEN", "TENURE_TARGET_TOKEN");
  return Object.assign(error, { message });
}

function connectTarget(url: string): Promise<LifecycleClient> {
  return connect(targetEnvironment(url)).catch((error: Error) => {
    throw Object.assign(error, { message: `On the target: ${renamed(error).message}` });
  });
}

async function move(id: string, options: Options): Promise<void> {
  const { to } = options;
  if (to === undefined) throw invalidArgument("--to", "is required: the URL of the target's lifecycle service");
  if (options.targetNeverRan) throw invalidArgument("--target-never-ran", "is only for --cancel");
  const bucket = requireBucket(options);
  using source = await connect();
  using target = await connectTarget(to);
  if (!options.useServiceConfig) await requireSameConfig(source);
  const report = await withProgress((onProgress) =>
    moveWorkspace(source, target, id, { ...options, bucket, waitSeconds: options.wait, onProgress }),
  );
  if (options.json) return printJson(report);

  const { copied, workspaceId } = report;
  if (copied) {
    printLoaded(copied);
    printLeftOut(
      "Left on the source:",
      copied.leftOut.filter(({ dataset }) => !dataset.startsWith("tenure.")),
    );
  }
  const records = count(copied ? recordsLoaded(copied) : 0, "record");
  if (options.dryRun)
    return console.log(
      `Dry run: ${copied ? `nothing stands in the way of moving ${records}` : "it has been handed over already"}.`,
    );
  console.log(
    copied
      ? `Moved ${records}, and compared them with the source.`
      : "It had been handed over already, and the source has not changed since.",
  );
  console.log(`The schedules of ${workspaceId} can now run only behind ${to}. Next:
  1. In the target's record, set its standing to active and its status to enabled.
  2. Send its traffic to the target.
  3. When you are content, run this command again. It confirms that nothing has been written to the source meanwhile.
  4. Set its standing to deleting on the source, and run there: tenure workspace erase ${workspaceId}`);
}

async function cancel(id: string, { to, targetNeverRan, json }: Options): Promise<void> {
  using source = await connect();
  // A target that is down must not stand in the way, so it is not asked until it is needed.
  using target = to === undefined ? undefined : impatientClient(targetEnvironment(to));
  const report = await cancelMove(source, target, id, { targetNeverRan }).catch((error: Error) => {
    throw error.message.startsWith("On the target") ? renamed(error) : error;
  });
  if (json) return printJson(report);
  console.log(
    report.cancelled
      ? "Cancelled. The schedules run on the source again once the workspace is enabled. Erase what the target has of it."
      : "The workspace has no move here, so there is nothing to cancel.",
  );
  if (targetNeverRan)
    console.log("If the target comes back, run --cancel again first. Until then it takes its copy for the living one.");
}
