import { expect, test } from "vitest";
import { hostConfig } from "./support/host.ts";
import { outcomeOf, startProduct } from "./support/product.ts";
import { newQuerySchedule, newStream, readStream, replaceStream } from "./support/records.ts";

test("no module's RPC gets round a locked pause", async () => {
  const product = await startProduct(hostConfig(), { worker: false });
  const tenant = await product.tenant();
  const [{ id: streamId }, { id: scheduleId }] = [await newStream(tenant), await newQuerySchedule(tenant)];
  for (const id of [streamId, scheduleId])
    await product.db.transaction((tx) =>
      product.library.pause(tx, { workspaceId: tenant.id, scheduleId: id, locked: true }),
    );
  await replaceStream(tenant, streamId, { active: false });
  const { querySchedules, streams } = tenant;
  const calls = [
    () => replaceStream(tenant, streamId, { active: true }),
    () => streams.deleteStream({ streamId }),
    ...["resume", "duplicate", "run", "delete"].map(
      (verb) => () => querySchedules[`${verb}QuerySchedule`]({ scheduleId }),
    ),
  ];
  for (const call of calls) expect(await outcomeOf(call())).toMatch(/^PermissionDenied pause_locked/);
  expect((await readStream(tenant, streamId)).schedule!.pauseLocked).toBe(true);
});
