import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import pg from "pg";
import { Registry } from "prom-client";
import { expect, onTestFinished } from "vitest";
import { authSettings } from "../../libs/shared/auth/settings.ts";
import { signToken } from "../../libs/shared/auth/sign.ts";
import type { MigrationSet } from "../../libs/shared/database/migrations.ts";
import {
  type Config,
  createLifecycleClient,
  type ExportOptions,
  exportWorkspace,
  type ImportOptions,
  importWorkspace,
  type Participant,
  sql,
  startLifecycle,
} from "../../sdk/index.ts";
import { draftFromDatabase } from "../../sdk/lifecycle/checks.ts";
import type { DraftOptions } from "../../services/lifecycle/init/draft.ts";
import { createTestDatabase } from "../support/database.ts";
import { temporaryDirectory } from "../support/directory.ts";
import { spawnTenure } from "../support/process.ts";
import { queryOnce } from "../support/query-once.ts";
import { until } from "../support/wait.ts";

const secret = { TENURE_JWT_SECRET: "a secret that only these tests know" };

export function tokenWith(...scopes: string[]) {
  return signToken(
    authSettings.parse(secret),
    { type: "machine", subject: "test", scopes: scopes.length > 0 ? scopes : ["tenure.platform"] },
    3600,
  );
}

export function serviceEnv(databaseUrl: string, staging = temporaryDirectory()) {
  return {
    ...secret,
    TENURE_DATABASE_URL: databaseUrl,
    TENURE_PORT: "0",
    TENURE_STAGING_URL: `file://${staging}`,
    TENURE_STAGING_BUCKET: "exports",
    AWS_EC2_METADATA_DISABLED: "true",
  };
}

export async function spawnService(env: Record<string, string>, cwd?: string) {
  const service = spawnTenure(["lifecycle"], { env, cwd });
  const [, url] = await service.waitFor(/"url":"([^"]+)"/);
  return { ...service, url: url as string };
}

/** A database with the workspaces `ours`, which is `deleting`, and `theirs`. */
export async function databaseWith(schema: string, migrations?: MigrationSet[]) {
  const database = await createTestDatabase({ migrations });
  const query = <Row = any>(text: string, values?: unknown[]) => queryOnce<Row>(database.url, text, values);
  await query(
    `insert into platform.workspaces (id, standing) values ('ours', 'deleting'), ('theirs', 'active'); ${schema}`,
  );
  return {
    ...database,
    query,
    count: async (from: string) => Number((await query(`select count(*) from ${from}`))[0].count),
    ids: async (table: string) => (await query(`select id from ${table} order by 1`)).map(({ id }) => id),
    setStanding: (standing: string, status = "enabled") =>
      query("update platform.workspaces set standing = $1, status = $2 where id = 'ours'", [standing, status]),
    /** A transaction of somebody else's, left open. */
    async begin(text: string) {
      const connection = new pg.Client(database.url);
      await connection.connect();
      onTestFinished(() => connection.end());
      await connection.query(`begin; ${text}`);
      return connection;
    },
    waiters: (wanted = 1) =>
      until(async () => {
        const waiting = "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
        return (await queryOnce(database.adminUrl, waiting)).length >= wanted;
      }),
  };
}

interface Options {
  env?: Record<string, string | undefined>;
  migrations?: MigrationSet[];
  allowAnyBucket?: boolean;
  /** Another service's, so that both see the same exports. */
  staging?: string;
}

export async function serve(databaseUrl: string, config: Config, options: Options = {}) {
  const { staging = temporaryDirectory() } = options;
  const registry = new Registry();
  const env = { ...serviceEnv(databaseUrl, staging), TENURE_LOG_LEVEL: "silent", ...options.env };
  const service = await startLifecycle(config, { env, registry, allowAnyBucket: options.allowAnyBucket });
  const client = createLifecycleClient({
    url: service.url,
    token: await tokenWith("tenure.platform", "tenure.move"),
    retries: 0,
  });
  async function stop() {
    client.close();
    await service.stop();
  }
  onTestFinished(stop);
  const target = { workspaceId: "ours", participant: "app" };

  return {
    client,
    stop,
    registry,
    target,
    serviceUrl: service.url,
    staging,
    staged: () => readdirSync(staging, { recursive: true }).filter((name) => /\.(gz|json|tmp)$/.test(String(name))),
    bucket: join(staging, "exports"),
    /** A whole export: its manifest, and each dataset's records. */
    async exportWhole(options: Partial<ExportOptions> = {}, workspaceId = "ours") {
      const { manifest } = await exportWorkspace(client, workspaceId, { bucket: "exports", ...options });
      const records: Record<string, any[]> = {};
      for (const { name, parts } of manifest.datasets) {
        const lines = parts.flatMap((part) => linesOf(readFileSync(join(staging, "exports", part.key)), part));
        records[name] = lines.map((line) => JSON.parse(line));
      }
      return { manifest, records, ids: (name: string) => records[`public.${name}`]?.map(({ id }) => id) };
    },
    importFrom: (prefix: string, options: Partial<ImportOptions> = {}, workspaceId = "ours") =>
      importWorkspace(client, workspaceId, { bucket: "exports", prefix, ...options }),
    /** Purges until done, and returns the steps before that. None may exceed its batch. */
    async purgeAll(batchSize = 1000, request: object = {}) {
      const steps = [];
      for (let cursor = ""; steps.length < 5000; ) {
        const step = await client.purge({ ...target, batchSize, cursor, ...request });
        expect(step.deletedRows + step.unlinkedRows + step.anonymizedRows).toBeLessThanOrEqual(batchSize);
        if (step.done) return steps;
        steps.push(step);
        cursor = step.cursor;
      }
      throw new Error("The purge did not end");
    },
    /** Exports until done, and returns each part's lines. */
    async exportAll(dataset: string, request: object = {}) {
      const parts: string[][] = [];
      for (let cursor = ""; ; ) {
        const step = await client.export({ ...target, dataset, bucket: "exports", prefix: "p", cursor, ...request });
        if (step.part) parts.push(linesOf(readFileSync(join(staging, "exports", step.part.key)), step.part));
        if (step.done) return parts;
        cursor = step.cursor;
      }
    },
  };
}

/** A database and a service on it, with the one participant `app`. */
export async function setUp(schema: string, tables: Participant["tables"], config: Config = {}, options: Options = {}) {
  const database = await databaseWith(schema, options.migrations);
  return { ...database, ...(await serve(database.url, { participants: { app: { tables } }, ...config }, options)) };
}

export function linesOf(body: Buffer, part: { records: number; bytes: number; sha256: string }) {
  const lines = gunzipSync(body).toString().split("\n");
  expect(lines.pop()).toBe("");
  expect({
    records: lines.length,
    bytes: body.length,
    sha256: createHash("sha256").update(body).digest("hex"),
  }).toEqual({
    records: part.records,
    bytes: part.bytes,
    sha256: part.sha256,
  });
  return lines;
}

export function refusal(reason: string, message: string | RegExp = "", code = "failed_precondition") {
  const text = typeof message === "string" ? expect.stringContaining(message) : expect.stringMatching(message);
  return { code, reason, message: text };
}

/** The first block of a page's code in `language` that contains `text`. */
export function fromDocs(page: string, language: string, text: string) {
  const markdown = readFileSync(new URL(`../../docs/${page}`, import.meta.url), "utf8");
  const blocks = [...markdown.matchAll(new RegExp(`^\`\`\`${language}(?: fragment)?\n([^]*?)^\`\`\``, "gm"))];
  const block = blocks.find(([, code]) => code?.includes(text))?.[1];
  if (block === undefined) throw new Error(`${page} has no ${language} block with ${text}`);
  return block;
}

/** What `tenure init` drafts, as a config. The SQL for the record is run. */
export async function drafted(url: string, options: Partial<DraftOptions> = {}) {
  const draft = await draftFromDatabase(url, { workspaceColumn: "org_id", record: "platform.workspaces", ...options });
  if (draft.recordSql !== undefined) await queryOnce(url, draft.recordSql);
  const config = await configFrom(draft.config);
  return { ...draft, config, tables: config.participants.app.tables };
}

export async function configFrom(text: string) {
  const source = `export default (defineConfig, sql) => ${text.slice(text.indexOf("defineConfig("))}`;
  const { default: make } = await import(`data:text/javascript,${encodeURIComponent(source)}`);
  return make((config: Config) => config, sql);
}

export async function serverVersion(url: string) {
  return Number((await queryOnce(url, "show server_version_num"))[0].server_version_num) / 10_000;
}

export const both = "unnest(array['ours', 'theirs']) w";
export const direct = { workspace: "ws" };
