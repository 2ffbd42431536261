import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { startNats } from "../../cli/dev/servers/nats.ts";
import { messageOf } from "../../libs/shared/errors.ts";
import { type SharedPostgres, startSharedPostgres } from "./shared-postgres.ts";

declare module "vitest" {
  interface ProvidedContext {
    natsUrl: string;
    /** For what the files of this run share. It is removed afterwards. */
    runDirectory: string;
    /** Connecting starts this run's PostgreSQL. The answer is its `PostgresUrls`, or an error, as JSON. */
    postgresSocket: string;
  }
}

/** One NATS and one PostgreSQL for this run alone. PostgreSQL takes a second, so it starts when first asked for. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  const directory = await mkdtemp(join(tmpdir(), "tenure-run-"));
  // Tests start the command some hundred times. With this, Node compiles each of its modules only once.
  process.env.NODE_COMPILE_CACHE ??= join(directory, "compiled");
  const nats = await startNats({ directory: join(directory, "nats") });
  let postgres: Promise<SharedPostgres> | undefined;
  const starter = createServer((socket) => {
    socket.on("error", () => {});
    postgres ??= startSharedPostgres(directory, process.env.TENURE_TEST_PGBOUNCER === "1");
    postgres.then(
      ({ urls }) => socket.end(JSON.stringify(urls)),
      (error: unknown) => socket.end(JSON.stringify({ error: messageOf(error) })),
    );
  });
  const postgresSocket = join(directory, "starter");
  await once(starter.listen(postgresSocket), "listening");
  project.provide("runDirectory", directory);
  project.provide("natsUrl", nats.url);
  project.provide("postgresSocket", postgresSocket);

  return async () => {
    starter.close();
    // A failure to start has already failed the tests that asked.
    const started = await postgres?.catch(() => undefined);
    await Promise.all([nats.stop("SIGKILL"), started?.stop()]);
    await rm(directory, { recursive: true, force: true, maxRetries: 5 });
  };
}
