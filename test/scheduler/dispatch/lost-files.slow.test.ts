import { rm } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startNats } from "../../../cli/dev/servers/nats.ts";
import { Broker } from "../../../services/scheduler/queue/broker.ts";
import { DeadLetters } from "../../../services/scheduler/queue/dead-letters.ts";
import { natsSettings } from "../../../services/scheduler/queue/settings.ts";
import { temporaryDirectory } from "../../support/directory.ts";
import { until } from "../../support/wait.ts";
import { setStreamScene, write } from "./support/scene.ts";

async function startOwnNats(env: object = {}) {
  const directory = temporaryDirectory();
  const nats = await startNats({ directory });
  onTestFinished(() => nats.stop());
  const broker = new Broker(natsSettings.parse({ ...env, TENURE_NATS_URL: nats.url }));
  onTestFinished(() => broker.close());

  /** The server notices only when it needs a new file, so this fills the one that it has open. */
  async function loseFiles(stream: string, subject: string): Promise<void> {
    await rm(join(directory, "jetstream", "$G", "streams", stream), { recursive: true });
    const fill = () => broker.use(({ client }) => client.publish(subject, new Uint8Array(500_000)));
    await expect(async () => {
      for (let count = 0; count < 100; count++) await fill();
    }).rejects.toThrow(/no such file|TIMEOUT/);
    // What is left of that file is too small for any message of ours.
    await expect(async () => {
      for (let count = 0; count < 20_000; count++) await broker.use(({ client }) => client.publish(subject));
    }).rejects.toThrow(/no such file|TIMEOUT/);
  }
  return { url: nats.url, directory, broker, loseFiles };
}

test("a stream whose files went from under a running server is made again", async () => {
  const scene = await setStreamScene({ job: { handler: write } });
  const nats = await startOwnNats(scene.env);
  const created = () => nats.broker.use(async ({ manager }) => (await manager.streams.info(scene.stream)).created);
  await scene.startScheduler({ TENURE_NATS_URL: nats.url });
  const before = await created();
  await nats.loseFiles(scene.stream, scene.queue.subjectOf("filler"));

  await scene.create("s");
  await until(async () => (await created().catch(() => "deleted")) !== before);
  await scene.advance(10);
  await scene.startWorker({ TENURE_NATS_URL: nats.url });
  expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
});

test("so is one that still confirms publishes into a file that has gone", async () => {
  const scene = await setStreamScene({ job: { handler: write } });
  const nats = await startOwnNats(scene.env);
  await scene.startScheduler({ TENURE_NATS_URL: nats.url });
  await rm(join(nats.directory, "jetstream", "$G", "streams", scene.stream), { recursive: true });

  await scene.create("s");
  await until(async () => (await scene.openRuns()).length > 0);
  await scene.startWorker({ TENURE_NATS_URL: nats.url });
  await until(async () => {
    await scene.advance(1);
    return (await scene.openRuns()).length === 0;
  });
  expect(await scene.reaches("s", "succeeded")).toMatchObject({ attempts: 1 });
});

test("so is the stream of dead letters", async () => {
  const nats = await startOwnNats();
  const letters = new DeadLetters(nats.broker);
  await letters.prepare();
  await nats.loseFiles("TENURE_DEAD", "tenure.dead.filler");

  await expect(letters.add("job", new Uint8Array(100), "junk", "first")).rejects.toThrow(/no such file|TIMEOUT/);

  await until(() =>
    letters.add("job", new Uint8Array(100), "junk", "second").then(
      () => true,
      () => false,
    ),
  );
  expect(await Array.fromAsync(letters.list())).toMatchObject([{ kind: "job", cause: "junk" }]);
});
