import { expect, test } from "vitest";
import { exportWorkspace, importWorkspace } from "../../sdk/index.ts";
import { verdict } from "../scheduler/api/support/api.ts";
import { pair, workspaceId } from "./sites.ts";

const caller = { type: "user", subject: "ada", workspaceId, permissions: ["bill.manage"] };

test.each(["move", "import"])("a pause is still locked after a workspace's %s", async (way) => {
  const { a, b, move } = await pair();
  await a.change("pause", { locked: true });
  await a.query("update tenure.schedules set suspended_spans = array[tstzrange('2030-01-01Z', '2030-02-01Z', '[]')]");
  if (way === "move") await move();
  else {
    await exportWorkspace(a.client, workspaceId, { bucket: "exports", prefix: "p" });
    await importWorkspace(b.client, workspaceId, { bucket: "exports", prefix: "p", acceptLosses: ["public.keys"] });
  }
  await b.set("active");
  expect(await verdict(b.change("resume", { caller, legacyScheduleDisabled: true }))).toBe(
    "permission_denied pause_locked",
  );
  const spans = "select suspended_spans::text from tenure.schedules";
  expect(await b.query(spans)).toEqual(await a.query(spans));
});
