import { invalidArgument, messageOf, TenureError } from "../../../libs/shared/errors.ts";
import { type Cipher, cipherFor } from "./encryption.ts";
import type { WithPurpose } from "./purpose.ts";

export interface Destination extends WithPurpose {
  bucket: string;
  prefix: string;
  /** For a backup or a move: 32 bytes, with which every object is encrypted. */
  key?: Uint8Array;
}

/** Where objects are kept. After `put`, an object is whole or as it was before. */
export interface Store {
  put(bucket: string, key: string, body: Buffer, signal: AbortSignal): Promise<void>;
  /** Undefined if there is no such object. Of one that is larger than `most` bytes, it may give only some past that. */
  get(bucket: string, key: string, most: number, signal: AbortSignal): Promise<Buffer | undefined>;
  /** Two of the keys that start with `prefix` and a slash, or fewer if there are no more. */
  sample(bucket: string, prefix: string, signal: AbortSignal): Promise<string[]>;
  close(): void;
}

export interface StagingFolder {
  prefix: string;
  /** Returns the object's key. */
  put(path: string, body: Buffer, signal: AbortSignal): Promise<string>;
  /** As a store's. */
  get(path: string, most: number, signal: AbortSignal): Promise<Buffer | undefined>;
  /** Marks the prefix as one export's, unless it holds anything else. The same export may ask again. */
  reserve(exportId: string, signal: AbortSignal): Promise<void>;
}

export interface Staging {
  /** Refuses a bucket that is not allowed, and a prefix that could leave it. */
  open(destination: Destination): StagingFolder;
  /** Where exports may be, in words. Undefined if export is off. */
  location: string | undefined;
}

export function createStaging(store: Store | undefined, allowed: { bucket?: string; anyBucket?: boolean }): Staging {
  const buckets = allowed.anyBucket ? "any bucket" : allowed.bucket;
  return {
    location: store && buckets,
    open({ bucket, prefix: written, purpose = "export", key }) {
      if (allowed.bucket === undefined && !allowed.anyBucket) throw unconfigured("TENURE_STAGING_BUCKET");
      if (store === undefined) throw unconfigured("TENURE_STAGING_URL");
      if (!isBucketName(bucket)) throw invalidArgument("bucket", bucket === "" ? "is required" : bucketRule);
      if (bucket !== allowed.bucket && !allowed.anyBucket) {
        const message = `bucket: ${bucket} is not the one that the service's TENURE_STAGING_BUCKET names`;
        throw new TenureError("permission_denied", "wrong_bucket", message, { field: "bucket" });
      }
      const folder = openFolder(store, bucket, checkPrefix(written));
      if (purpose !== "export") return encrypted(folder, cipherFor(purpose, key, folder.prefix));
      if (key?.length)
        throw invalidArgument("key", "is only for the purposes backup and move; an export is not encrypted");
      return folder;
    },
  };
}

function encrypted(folder: StagingFolder, cipher: Cipher): StagingFolder {
  return {
    ...folder,
    put: (path, body, signal) => folder.put(path, cipher.seal(path, body), signal),
    async get(path, most, signal) {
      const stored = await folder.get(path, most + cipher.overhead, signal);
      return stored && cipher.open(path, stored);
    },
  };
}

function openFolder(store: Store, bucket: string, prefix: string): StagingFolder {
  const failed =
    (what: string) =>
    (cause: unknown): never => {
      if (cause instanceof TenureError) throw cause;
      throw new TenureError("unavailable", "staging_unavailable", `Could not ${what}: ${messageOf(cause)}`, { cause });
    };

  async function put(path: string, body: Buffer, signal: AbortSignal): Promise<string> {
    const key = `${prefix}/${path}`;
    await store.put(bucket, key, body, signal).catch(failed(`stage ${key}`));
    return key;
  }

  function get(path: string, most: number, signal: AbortSignal): Promise<Buffer | undefined> {
    const key = `${prefix}/${path}`;
    return store.get(bucket, key, most, signal).catch(failed(`read ${key}`));
  }

  async function reserve(exportId: string, signal: AbortSignal): Promise<void> {
    if (!/^[\w-]{8,64}$/.test(exportId))
      throw invalidArgument("export_id", "must be 8 to 64 letters, digits, hyphens and underscores, such as a UUID");
    const marker = `.export-${exportId}`;
    async function requireOnlyOurs(): Promise<void> {
      const keys = await store.sample(bucket, prefix, signal).catch(failed(`list ${prefix}`));
      if (keys.every((key) => key === `${prefix}/${marker}`)) return;
      const message = `prefix: ${bucket}/${prefix} is in use; choose another, or empty it first`;
      throw new TenureError("already_exists", "prefix_in_use", message, { field: "prefix" });
    }
    await requireOnlyOurs();
    await put(marker, Buffer.alloc(0), signal);
    // Of two exports that both found it empty, at least one now sees the other's marker.
    await requireOnlyOurs();
  }

  return { prefix, put, get, reserve };
}

export const bucketRule = "must be letters, digits, dots, hyphens and underscores, starting with a letter or digit";

export function isBucketName(name: string): boolean {
  return /^[A-Za-z0-9][\w.-]{0,254}$/.test(name);
}

/** Any name as one level of a key. */
export function keySegment(name: string): string {
  return name.replace(/[/\\%\p{Cc}]|^\.(?=\.?$)/gu, (text) => (text === "." ? "%2E" : encodeURIComponent(text)));
}

/** True for names joined by slashes, which cannot lead out of the folder that they are taken from. */
export function isInnerPath(path: string): boolean {
  return !path.split("/").some((name) => /^\.{0,2}$|[\\\p{Cc}]/u.test(name));
}

function checkPrefix(written: string): string {
  const prefix = written.replace(/\/$/, "");
  if (prefix === "") throw invalidArgument("prefix", "is required, such as exports/acme");
  if (Buffer.byteLength(prefix) > 512) throw invalidArgument("prefix", "is longer than 512 bytes");
  if (!isInnerPath(prefix)) {
    throw invalidArgument(
      "prefix",
      "must be names joined by /, none of them empty, . or .., or with a \\ or control character",
    );
  }
  return prefix;
}

function unconfigured(setting: string): TenureError {
  const message = `Export and import are off; set ${setting} for the lifecycle service`;
  return new TenureError("failed_precondition", "staging_not_configured", message);
}
