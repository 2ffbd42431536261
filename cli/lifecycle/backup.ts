import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import type { Command } from "commander";
import { invalidArgument, messageOf } from "../../libs/shared/errors.ts";
import { backupWorkspace, restoreWorkspace } from "../../sdk/lifecycle/index.ts";
import { withExamples } from "../options.ts";
import { count, printJson, printList } from "../output.ts";
import { printStaged, type StageOptions, warnIfErased, withStageOptions } from "./export.ts";
import { type LoadOptions, runLoad, withLoadOptions, withoutBookkeeping } from "./import.ts";
import { connect, printLeftOut, requireBucket, requireSameConfig, withProgress } from "./session.ts";

const makeKey = "`openssl rand -hex 32` makes one";

export function addBackupCommand(command: Command): void {
  withExamples(
    withStageOptions(command.requiredOption("--key-file <file>", `holds the key to encrypt with; ${makeKey}`)),
    "tenure workspace backup acme --prefix backups/acme/1 --key-file backup.key",
  ).action(backUp);
}

export function addRestoreCommand(command: Command): void {
  withExamples(
    withLoadOptions(
      command
        .requiredOption("--prefix <path>", "where in the bucket the backup is")
        .requiredOption("--key-file <file>", "holds the key that the backup was made with"),
    ),
    "tenure workspace restore acme --prefix backups/acme/1 --key-file backup.key --dry-run",
    "tenure workspace restore acme --prefix backups/acme/1 --key-file backup.key",
  ).action(restore);
}

async function backUp(id: string, options: StageOptions & { keyFile: string }): Promise<void> {
  const [bucket, key] = [requireBucket(options), await readKey(options.keyFile)];
  using client = await connect();
  if (!options.useServiceConfig) await requireSameConfig(client);
  const result = await withProgress((onProgress) =>
    backupWorkspace(client, id, { ...options, bucket, key, onProgress }),
  );
  warnIfErased(result);
  if (options.json) return printJson(result);
  const { manifest, manifestKey, loadObstacles } = result;
  printStaged(result);
  printLeftOut("Left out:", withoutBookkeeping(manifest.leftOut));
  printList(
    "A restore would be refused as things stand. See to this before you erase the workspace:",
    loadObstacles.map(({ message }) => message),
  );
  console.log(`Backed up ${count(manifest.records, "record")}. Manifest: ${bucket}/${manifestKey}`);
}

async function restore(id: string, options: LoadOptions & { prefix: string; keyFile: string }): Promise<void> {
  const key = await readKey(options.keyFile);
  await runLoad(options, { doing: "restoring", done: "Restored", copy: "backup" }, (client, common) =>
    restoreWorkspace(client, id, { ...common, key }),
  );
}

/** No message quotes the file, which may hold some other secret, or its name, which may be the key itself. */
async function readKey(path: string): Promise<Buffer> {
  const bytes = await buffer(createReadStream(path, { end: 1023 })).catch((error: unknown) => {
    throw invalidArgument(
      "--key-file",
      `cannot be read (${messageOf(error).replace(/,.*/s, "")}); name a file that holds the key`,
    );
  });
  // PowerShell's `>` writes UTF-16.
  const text = new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8")
    .decode(bytes)
    .replace(/\s/g, "");
  if (/^[\da-f]{64}$/i.test(text)) return Buffer.from(text, "hex");
  if (/^[\w+/-]{43}=$/.test(text)) return Buffer.from(text, "base64");
  throw invalidArgument("--key-file", `must hold 32 random bytes, in hex or base64, and nothing else; ${makeKey}`);
}
