import { hash } from "node:crypto";
import type { S3Client, S3ServiceException } from "@aws-sdk/client-s3";
import { TenureError } from "../../../libs/shared/errors.ts";
import type { Store } from "./staging.ts";

export interface S3Settings {
  endpoint: string;
  region: string;
  /** Unset leaves it to the SDK's own chain: profiles, web identity, container and instance roles. */
  credentials?: { accessKeyId: string; secretAccessKey: string; sessionToken?: string };
}

/** The SDK is large, so it is loaded for the first export. */
export function s3Store(settings: S3Settings): Store {
  let client: S3Client | undefined;

  async function connect(): Promise<S3Client> {
    const { S3Client } = await import("@aws-sdk/client-s3");
    return (client ??= new S3Client({
      ...settings,
      forcePathStyle: true,
      // Many S3 servers refuse the SDK's own checksums. All of them verify Content-MD5.
      requestChecksumCalculation: "WHEN_REQUIRED",
      responseChecksumValidation: "WHEN_REQUIRED",
      requestHandler: { connectionTimeout: 10_000, socketTimeout: 60_000 },
    }));
  }

  return {
    async put(bucket, key, body, abortSignal) {
      const { PutObjectCommand } = await import("@aws-sdk/client-s3");
      const command = new PutObjectCommand({
        Bucket: bucket,
        Key: key,
        Body: body,
        ContentMD5: hash("md5", body, "base64"),
        ContentType: key.endsWith(".gz") ? "application/gzip" : "application/json",
      });
      await (await connect()).send(command, { abortSignal }).catch(explain(key, bucket, "s3:PutObject"));
    },
    async get(bucket, key, most, abortSignal) {
      const { GetObjectCommand } = await import("@aws-sdk/client-s3");
      const chunks: Buffer[] = [];
      try {
        const { Body } = await (await connect()).send(new GetObjectCommand({ Bucket: bucket, Key: key }), {
          abortSignal,
        });
        let bytes = 0;
        for await (const chunk of Body as AsyncIterable<Buffer>) {
          chunks.push(chunk);
          if ((bytes += chunk.length) > most) break;
        }
      } catch (error) {
        return (error as Error).name === "NoSuchKey" ? undefined : explain(key, bucket, "s3:GetObject")(error as Error);
      }
      return Buffer.concat(chunks);
    },
    async sample(bucket, prefix, abortSignal) {
      const { ListObjectsV2Command } = await import("@aws-sdk/client-s3");
      // Consoles make a "folder" as an empty object whose key ends in the slash.
      const command = new ListObjectsV2Command({
        Bucket: bucket,
        Prefix: `${prefix}/`,
        StartAfter: `${prefix}/`,
        MaxKeys: 2,
      });
      const { Contents = [] } = await (await connect())
        .send(command, { abortSignal })
        .catch(explain(`a listing of ${prefix}`, bucket, "s3:ListBucket"));
      return Contents.map(({ Key = "" }) => Key);
    },
    close: () => client?.destroy(),
  };
}

/** Answers in the 400s that are about one attempt, or ask for patience. */
const passing = {
  statuses: [408, 409, 429, 499],
  names: ["RequestTimeout", "IncompleteBody", "BadDigest", "SlowDown"],
};

/** Turns an answer that waiting will not change into a refusal. A proxy's need not be in S3's XML, but has a status. */
function explain(
  what: string,
  bucket: string,
  permission: string,
): (cause: Error & Partial<Pick<S3ServiceException, "$metadata">>) => never {
  return (cause) => {
    const status = cause.$metadata?.httpStatusCode ?? 0;
    const refused = (status >= 300 && status < 500) || status === 501;
    if (cause.name === "CredentialsProviderError") {
      const message =
        "The lifecycle service found no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give it a role";
      throw new TenureError("failed_precondition", "staging_refused", message, { cause });
    }
    if (!refused || passing.statuses.includes(status) || passing.names.includes(cause.name)) throw cause;
    const named = /^(Error|Unknown(Error)?)$/.test(cause.name) ? "" : `${cause.name}, `;
    const message = `S3 refused ${what} (${named}HTTP ${status}); check the bucket ${bucket}, AWS_REGION, and that the service's keys are current and allow ${permission}`;
    throw new TenureError("failed_precondition", "staging_refused", message, { cause });
  };
}
