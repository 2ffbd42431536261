import { CreateBucketCommand, GetObjectCommand, ListObjectsV2Command, S3Client } from "@aws-sdk/client-s3";
import { expect, onTestFinished } from "vitest";
import { exportWorkspace } from "../../sdk/index.ts";
import { direct, linesOf, refusal, setUp } from "./harness.ts";

export const keys = { accessKeyId: "test-access", secretAccessKey: "test-secret" };

/** Exports through the S3 server at `endpoint`, reads it all back with a client of its own, and imports it. */
export async function checkS3(endpoint: string) {
  const s3 = new S3Client({
    endpoint,
    region: "us-east-1",
    credentials: keys,
    forcePathStyle: true,
    responseChecksumValidation: "WHEN_REQUIRED",
  });
  onTestFinished(() => s3.destroy());
  const read = async (Key: string) =>
    Buffer.from(await (await s3.send(new GetObjectCommand({ Bucket: "exports", Key }))).Body!.transformToByteArray());
  const env = {
    TENURE_STAGING_URL: endpoint,
    AWS_ACCESS_KEY_ID: keys.accessKeyId,
    AWS_SECRET_ACCESS_KEY: keys.secretAccessKey,
  };
  const tables = { "public.Notes + ü": direct };
  const t = await setUp(
    `create table "Notes + ü" (id int primary key, ws text, body text);
     insert into "Notes + ü" select n, 'ours', md5(n::text) from generate_series(1, 25000) n`,
    tables,
    {},
    { env },
  );
  const run = () => exportWorkspace(t.client, "ours", { bucket: "exports", prefix: "a b/c", batchSize: 10_000 });
  await expect(run()).rejects.toMatchObject(refusal("staging_refused", "NoSuchBucket"));

  await s3.send(new CreateBucketCommand({ Bucket: "exports" }));
  const { manifest, manifestKey } = await run();
  await expect(run()).rejects.toMatchObject({ reason: "prefix_in_use" });
  const parts = manifest.datasets.flatMap((dataset) => dataset.parts);
  const listed = await s3.send(new ListObjectsV2Command({ Bucket: "exports" }));
  const stored = listed.Contents?.map(({ Key }) => Key?.replace(/export-.*/, "export-ID"));
  expect(stored?.sort()).toEqual(["a b/c/.export-ID", ...parts.map(({ key }) => key), manifestKey]);
  const lines = await Promise.all(parts.map(async (part) => linesOf(await read(part.key), part)));
  expect(new Set(lines.flat()).size).toBe(25_001);
  expect(JSON.parse(String(await read(manifestKey)))).toEqual(manifest);

  await t.query('delete from "Notes + ü"');
  await t.setStanding("provisioning");
  await expect(t.importFrom("a b")).rejects.toMatchObject({ reason: "export_not_found" });
  expect([(await t.importFrom("a b/c")).records, await t.count('"Notes + ü"')]).toEqual([25_000, 25_000]);
  return { ...t, env, config: { participants: { app: { tables } } } };
}
