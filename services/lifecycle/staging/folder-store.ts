import { randomUUID } from "node:crypto";
import { lstat, mkdir, open, readdir, realpath, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import type { Store } from "./staging.ts";

/** A bucket is a folder in `root`. Files are for their owner and group alone. */
export function folderStore(root: string): Store {
  return {
    put: (bucket, key, body, signal) => write(join(root, bucket), key, body, signal).catch(explain),
    get: (bucket, key, most) => read(join(root, bucket), key, most).catch(explain),
    async sample(bucket, prefix) {
      const names = await readdir(await makeFolders(join(root, bucket), prefix.split("/")).catch(explain)).catch(
        explain,
      );
      return names.slice(0, 2).map((name) => `${prefix}/${name}`);
    },
    close() {},
  };
}

async function write(bucket: string, key: string, body: Buffer, signal: AbortSignal): Promise<void> {
  const folder = await makeFolders(bucket, key.split("/").slice(0, -1));
  const temporary = join(folder, `.${randomUUID()}.tmp`);
  try {
    await writeFile(temporary, body, { mode: 0o640, flush: true, signal });
    await rename(temporary, join(bucket, key));
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
  await using directory = await open(folder);
  await directory.sync();
}

async function read(bucket: string, key: string, most: number): Promise<Buffer | undefined> {
  try {
    const path = await realpath(join(bucket, key));
    const found = await lstat(path);
    // A symbolic link could lead out of the bucket, and a pipe would never answer.
    if (path !== join(await realpath(bucket), key) || !found.isFile())
      throw invalidArgument("prefix", `leads to ${key}, which is not a plain file or is behind a link`);
    await using file = await open(path);
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(Math.min(found.size, most + 1)));
    return buffer.subarray(0, bytesRead);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}

/** Waiting does not mend these. */
function explain(cause: NodeJS.ErrnoException): never {
  if (!/^(EACCES|EPERM|EROFS|ENOTDIR|EISDIR|ENAMETOOLONG)$/.test(cause.code ?? "")) throw cause;
  const message = `The staging folder cannot be used (${cause.code}); check the prefix, TENURE_STAGING_URL and the folder's permissions`;
  throw new TenureError("failed_precondition", "staging_refused", message, { cause });
}

/** One level at a time, because a symbolic link on the way could lead out of the bucket. */
async function makeFolders(bucket: string, names: readonly string[]): Promise<string> {
  let folder = bucket;
  for (const name of names) {
    folder = join(folder, name);
    const existing = await lstat(folder).catch(() => void 0);
    if (existing === undefined) await mkdir(folder, { recursive: true, mode: 0o750 });
    else if (!existing.isDirectory())
      throw invalidArgument("prefix", `leads through ${name}, which is a link or a file`);
  }
  return folder;
}
