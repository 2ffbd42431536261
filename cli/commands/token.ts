import { type Command, Option } from "commander";
import { type Caller, machineScopes } from "../../libs/shared/auth/caller.ts";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import { signToken } from "../../libs/shared/auth/sign.ts";
import { invalidArgument } from "../../libs/shared/errors.ts";
import { readSettings } from "../../libs/shared/settings.ts";
import { accessScopeOf, allPermissions } from "../../sdk/for-cli.ts";
import { loadConfig } from "../../sdk/load-config.ts";
import { durationOption, withExamples, workspaceOption } from "../options.ts";
import { printJson } from "../output.ts";

interface Options {
  service?: boolean;
  consumer?: boolean;
  platform?: boolean;
  move?: boolean;
  operator?: boolean;
  operatorRead?: boolean;
  kinds?: string[];
  subject: string;
  user?: string;
  workspace?: string;
  permissions?: string[];
  all?: boolean;
  expires: number;
  json?: boolean;
}

const words = (text: string): string[] => text.split(/[\s,]+/).filter(Boolean);

export function addTokenCommand(program: Command): void {
  const command = program
    .command("token")
    .description("print a token signed with TENURE_JWT_SECRET")
    .option("--service", "a machine that reads and changes any workspace's schedules")
    .option("--consumer", "a machine that runs runs of --kinds")
    .option("--platform", "a machine that provisions, exports, imports and erases")
    .addOption(
      new Option("--move", "the same, which may also back up, restore and move a workspace, secrets and all").implies({
        platform: true,
      }),
    )
    .option("--operator", "a machine that looks and acts across workspaces")
    .option("--operator-read", "the same, for looking only")
    .addOption(
      new Option("--kinds <kinds>", "the kinds that a consumer may run").argParser(words).implies({ consumer: true }),
    )
    .option("--subject <name>", "the machine's name in logs", "operator")
    .addOption(
      new Option("--user <subject>", "a person instead, in --workspace").conflicts([
        "service",
        "consumer",
        "platform",
        "move",
        "operator",
        "operatorRead",
        "kinds",
      ]),
    )
    .addOption(workspaceOption())
    .option("--permissions <list>", "the person's, beside the access scope", words)
    .option("--all", "every permission of the config's kinds and modules")
    .addOption(new Option("--expires <length>", "such as 15m or 30d").argParser(durationOption).default(3600, "1h"))
    .option("--json", "print JSON");
  withExamples(
    command,
    "export TENURE_TOKEN=$(tenure token --service --platform)",
    "tenure token --consumer --kinds ledger-sync --subject ledger --expires 30d",
    "tenure token --user user-1 -w acme --permissions billing.read,billing.create",
  ).action(async (options: Options) => {
    const { auth } = readSettings({ auth: authSettings }, process.env);
    // Whoever narrows a token to one workspace must not be given one that reaches them all.
    if (
      options.user === undefined &&
      (options.permissions || options.all || command.getOptionValueSource("workspace") === "cli")
    ) {
      throw invalidArgument(
        "--user",
        "is required with --workspace, --permissions or --all; a machine's token reaches every workspace",
      );
    }
    const token = await signToken(
      auth,
      options.user === undefined ? machineOf(options) : await userOf(options.user, options),
      options.expires,
    );
    if (options.json) printJson({ token, expiresInSeconds: options.expires });
    else console.log(token);
  });
}

function machineOf(options: Options): Caller {
  const scopes = (["service", "consumer", "platform", "move", "operator", "operatorRead"] as const)
    .filter((access) => options[access])
    .map((access) => machineScopes[access]);
  if (scopes.length === 0)
    throw invalidArgument("token", "say whose it is, with --service, --consumer, --platform, --operator or --user");
  // Without a list it could lease, and so read, the runs of every kind.
  if (options.consumer && !options.kinds?.length)
    throw invalidArgument("--kinds", "is required with --consumer; name the kinds that it may run");
  return { type: "machine", subject: options.subject, scopes, kinds: options.kinds };
}

async function userOf(subject: string, { workspace, permissions = [], all }: Options): Promise<Caller> {
  if (!workspace) throw invalidArgument("--workspace", "is required with --user");
  const config = await loadConfig();
  const granted = all ? allPermissions(config) : [accessScopeOf(config)];
  return { type: "user", subject, workspaceId: workspace, permissions: [...new Set([...granted, ...permissions])] };
}
