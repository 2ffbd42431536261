import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fromJson } from "@bufbuild/protobuf";
import { timestampDate } from "@bufbuild/protobuf/wkt";
import { beforeAll, describe, expect, test } from "vitest";
import { RecurrenceSchema } from "../../../sdk/client.ts";
import { caseFolder } from "../../support/case-folder.ts";
import { temporaryDirectory } from "../../support/directory.ts";
import { spawnTenure } from "../../support/process.ts";
import { type Deployment, prepareDeployment } from "../support/deployment.ts";
import config from "./fixtures/tenure.config.ts";
import { refusal, stamp, workspaceId } from "./support/api.ts";

/** Beside these it has the fields of a `Recurrence`. */
interface Case {
  name: string;
  after: string;
  expect?: string[];
  error?: string;
}

const { folder, files: own } = caseFolder("recurrence", "TENURE_RECURRENCE_CASES", ".jsonl");
const files =
  own.length === 0
    ? []
    : [...own, ...["month-end", "cron", "business-days"].map((name) => `../calendars/${name}.jsonl`)];

describe.skipIf(files.length === 0).each(["UTC", "America/Los_Angeles"])("PreviewSchedule on a host in %s", (TZ) => {
  let service: ReturnType<Deployment["clientsOf"]>["service"];

  beforeAll(async () => {
    const deployment = await prepareDeployment(config);
    const TENURE_CONFIG = join(temporaryDirectory(), "tenure.config.mjs");
    writeFileSync(
      TENURE_CONFIG,
      `export default { calendars: ${readFileSync(join(folder, "../calendars/calendars.json"), "utf8")} }`,
    );
    const scheduler = spawnTenure(["scheduler"], { env: { ...deployment.env, TENURE_CONFIG, TZ } });
    const [, url] = await scheduler.waitFor(/"url":"([^"]+)".*scheduler ready/);
    service = deployment.clientsOf(url!).service;
    return () => scheduler.stop();
  });

  test.each(files)("%s", async (file) => {
    const lines = readFileSync(join(folder, file), "utf8").trim().split("\n");
    for (const each of lines.map((line) => JSON.parse(line) as Case)) {
      const recurrence = fromJson(RecurrenceSchema, { ...each }, { ignoreUnknownFields: true });
      const call = service.previewSchedule({ workspaceId, recurrence, after: stamp(each.after), count: 10 });
      if (each.error !== undefined) {
        const refused = await refusal(call).catch(String);
        const expected = { code: "invalid_argument", field: expect.stringMatching(/^recurrence\./) };
        expect.soft(refused, `${each.name}: ${each.error}`).toMatchObject(expected);
      } else {
        const times = await call.then(
          ({ occurrences }) => occurrences.map(({ time }) => timestampDate(time!).toISOString().replace(".000", "")),
          String,
        );
        expect.soft(times, each.name).toEqual(each.expect);
      }
    }
  });
});
