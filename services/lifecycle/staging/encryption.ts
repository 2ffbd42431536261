// How the objects of a backup and a move are stored: a header, a nonce, the AES-256-GCM text and its tag. The tag also
// covers the header and the object's name, so no object can pass for another.

import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { failedPrecondition, invalidArgument, type TenureError } from "../../../libs/shared/errors.ts";
import type { Purpose } from "./purpose.ts";

const backupMark = Buffer.from("TENURE-BACKUP");
/** Raise it when the layout of an object changes, and go on reading the earlier ones. */
const backupVersion = 1;
const [keyBytes, keyIdBytes, nonceBytes, tagBytes] = [32, 8, 12, 16];

export interface Cipher {
  /** How much larger an object is when it is stored. */
  overhead: number;
  /** `path` is the object's name within the prefix. */
  seal(path: string, body: Buffer): Buffer;
  open(path: string, stored: Buffer): Buffer;
}

export function isBackupObject(stored: Buffer): boolean {
  return stored.subarray(0, backupMark.length).equals(backupMark);
}

export function requireKey(key: Uint8Array | undefined): asserts key is Uint8Array {
  if (key instanceof Uint8Array && key.length === keyBytes) return;
  throw invalidArgument(
    "key",
    `must be ${keyBytes} random bytes; decode one that is text, as with Buffer.from(text, "hex")`,
  );
}

export function cipherFor(purpose: Exclude<Purpose, "export">, key: Uint8Array | undefined, prefix: string): Cipher {
  requireKey(key);
  const keyId = createHmac("sha256", key).update("tenure backup key").digest().subarray(0, keyIdBytes);
  const header = Buffer.concat(purpose === "backup" ? [backupMark, Buffer.of(backupVersion), keyId] : []);
  // A backup may be copied to another prefix.
  const covered = (path: string): Buffer =>
    Buffer.concat([header, Buffer.from(purpose === "backup" ? path : `${prefix}/${path}`)]);

  return {
    overhead: header.length + nonceBytes + tagBytes,
    seal(path, body) {
      const nonce = randomBytes(nonceBytes);
      const cipher = createCipheriv("aes-256-gcm", key, nonce).setAAD(covered(path));
      return Buffer.concat([header, nonce, cipher.update(body), cipher.final(), cipher.getAuthTag()]);
    },
    open(path, stored) {
      if (!stored.subarray(0, header.length).equals(header)) throw otherHeader(`${prefix}/${path}`, stored);
      const nonce = stored.subarray(header.length, header.length + nonceBytes);
      try {
        const decipher = createDecipheriv("aes-256-gcm", key, nonce, { authTagLength: tagBytes });
        decipher.setAAD(covered(path)).setAuthTag(stored.subarray(-tagBytes));
        const body = decipher.update(stored.subarray(header.length + nonceBytes, -tagBytes));
        decipher.final();
        return body;
      } catch {
        const fix = purpose === "backup" ? "; copy the backup again" : ", or was not encrypted with this move's key";
        throw failedPrecondition("bad_checksum", `${prefix}/${path} has been changed${fix}`);
      }
    },
  };
}

function otherHeader(name: string, stored: Buffer): TenureError {
  if (!isBackupObject(stored))
    return failedPrecondition(
      "invalid_export",
      `${name} is not a backup's, or is damaged; to load an export, import it`,
    );
  const version = stored[backupMark.length];
  return version === backupVersion
    ? failedPrecondition(
        "wrong_key",
        `${name} was encrypted with another key; give the one that the backup was made with`,
      )
    : failedPrecondition(
        "invalid_export",
        `${name} is damaged, or is of version ${version}, which needs a later Tenure`,
      );
}
