import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { freePort } from "../../cli/dev/servers/free-port.ts";
import { startNats } from "../../cli/dev/servers/nats.ts";
import { startPostgres } from "../../cli/dev/servers/postgres.ts";
import { spawnTethered } from "../../cli/dev/servers/tether.ts";
import { startChild } from "./child.ts";

export interface Server {
  url: string;
  pid: number;
}

/** Everything that one measurement starts. All of it is new, has default settings unless given others, and is gone afterwards. */
export class Rig extends AsyncDisposableStack {
  async postgres(settings?: Record<string, string>): Promise<Server & { client: pg.Client }> {
    const server = await startPostgres({ directory: await this.#serverDirectory(), settings });
    this.defer(() => server.stop("immediate"));
    const client = new pg.Client(server.url);
    await client.connect();
    this.defer(() => client.end());
    return { ...server, client };
  }

  /** With the table `effects`. If `isDistant`, its `url` goes through a proxy that makes each round trip longer. */
  async database(isDistant = false, settings?: Record<string, string>): Promise<Server & { client: pg.Client }> {
    const server = await this.postgres(settings);
    await server.client.query("create table effects (run_id text primary key, workspace_id text not null)");
    if (!isDistant) return server;
    const url = new URL(server.url);
    const proxy = this.use(startChild(new URL("delay.ts", import.meta.url), [url.port]));
    url.port = String((await proxy.heard<{ port: number }>("ready")).port);
    return { ...server, url: url.href };
  }

  async nats(): Promise<Server> {
    return this.adopt(await startNats({ directory: await this.#serverDirectory() }), (server) =>
      server.stop("SIGKILL"),
    );
  }

  async redis(): Promise<Server> {
    const [port, directory] = [await freePort(), await this.directory()];
    const args = ["--bind", "127.0.0.1", "--port", String(port), "--dir", directory];
    const child = spawnTethered("redis-server", args, {
      stdio: ["ignore", "ignore", "inherit"],
      orphanSignal: "SIGKILL",
    });
    const exited = once(child, "exit");
    this.defer(async () => {
      // With its group, which may hold a child that is writing a snapshot.
      process.kill(-(child.pid as number), "SIGKILL");
      await exited;
    });
    return { url: `redis://127.0.0.1:${port}`, pid: child.pid as number };
  }

  async directory(): Promise<string> {
    const directory = await mkdtemp(join(tmpdir(), "tenure-bench-"));
    this.defer(() => rm(directory, { recursive: true, force: true, maxRetries: 5 }));
    return directory;
  }

  async #serverDirectory(): Promise<string> {
    return join(await this.directory(), "server");
  }
}
