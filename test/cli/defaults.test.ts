import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { schedules, sql } from "../../sdk/index.ts";
import { setFence } from "../../services/scheduler/runs/fence.ts";
import { prepareDeployment } from "../scheduler/support/deployment.ts";
import { addWorkspace, setWorkspace } from "../support/database.ts";
import { until } from "../support/wait.ts";
import config from "./fixtures/defaults.config.ts";
import { commandRunner } from "./run-command.ts";

const deployment = await prepareDeployment(config);
const { db, library } = deployment;
await deployment.setClock("2030-03-14T12:00:00Z");
await addWorkspace(db, "initech");
const earlier = schedules({ kinds: { digest: {} } });
for (const [workspaceId, id, hour] of [
  ["acme", "mine", 9],
  ["initech", "one", 7],
  ["initech", "two", 8],
])
  await db.transaction((tx) =>
    earlier.create(tx, { workspaceId, id, kind: "digest", recurrence: { cron: `0 ${hour} * * *` } }),
  );
const { url } = await deployment.startScheduler();
await deployment.startWorker();
await until(() => library.get(db.pool, { workspaceId: "globex", scheduleId: "digest" }).catch(() => false));
const tenure = commandRunner({
  ...deployment.env,
  TENURE_CONFIG: fileURLToPath(new URL("fixtures/defaults.config.ts", import.meta.url)),
  TENURE_SCHEDULER_URL: url,
  TENURE_TOKEN: await deployment.machineToken(),
});

test("status lists the schedules that stand in a default's place, and one command adopts them", async () => {
  const status = await tenure("status");
  expect(status).toContain("digest has 3 schedules in the place of its default, awaiting adoption");
  expect(status).toMatch(/acme +mine +digest\ninitech +one +digest\ninitech +two +digest\nexit 1$/);
  expect(await tenure("schedules adopt")).toContain("Found 3 schedules. Nothing was changed");
  expect(await tenure("schedules adopt --kind digets")).toContain("is not a declared kind");

  expect(await tenure("schedules adopt --yes --actor ada")).toMatch(
    /Left \w+ of initech: Only one[^]*Adopted 1 schedule\.\nexit 1$/,
  );
  expect(await tenure("search actions")).toMatch(/ada +Adopted 1 of 3 schedules +acme\/digest/);
  expect(await tenure("schedules show digest -w acme")).toMatch(
    /Default +has its own recurrence\nWhen +Every day at 09:00/,
  );
  await tenure("schedules delete one -w initech");
  expect(await tenure("search schedules --awaiting-adoption")).toMatch(/CHANGED\ninitech +two .*$/);
  await tenure("schedules adopt --yes --reset");
  expect(await tenure("schedules show digest -w initech")).toMatch(
    /Default +follows the config\nWhen +Every day at 07:00/,
  );
  expect(await tenure("status")).toMatch(/Kinds +ok\n(?![^]*exit 1)/);
});

test("a reset goes back to the default, and keeps a locked pause", async () => {
  expect(await tenure("schedules pause digest -w acme --lock")).toMatch(/State +paused \(user, locked\)/);
  expect(await tenure("schedules reset digest -w acme")).toMatch(
    /paused \(user, locked\)\nDefault +follows the config\nWhen +Every day at 07:00/,
  );
  expect(await tenure("bulk unlock -w acme --yes")).toBe("Unlocked 1 pause.");
  expect(await tenure("bulk lock -w acme --yes")).toBe("Locked 1 pause.");
  expect(await tenure("schedules pause digest -w acme --no-lock")).toMatch(/State +paused \(user\)/);
});

test("status does not call a kind ok while its work waits on a suspension", async () => {
  await setWorkspace(db, "globex", { status: "suspended" });
  await deployment.setClock("2030-03-18T08:00:00Z");
  await until(async () => (await tenure("search schedules --suspended")).includes("globex"));
  await until(
    async () =>
      !(await db.pool.exists(sql.unsafe`
    select from tenure.schedules where claim_at <= tenure.now() or workspace_id = 'initech' and due_at <= tenure.now()
    union all select from tenure.open_runs`)),
  );
  const status = await tenure("status");
  expect(status).toMatch(/Kinds +waits on suspensions: digest/);
  expect(status).toMatch(/digest has 1 schedule overdue in 1 suspended workspace, by up to 3 days$/);
});

test("status names a workspace that is enabled behind a move's fence", async () => {
  await db.transaction((tx) => setFence(tx, "acme", true));
  expect(await tenure("status")).toMatch(/a move keeps their schedules from running: acme\..*\nexit 1$/);
});
