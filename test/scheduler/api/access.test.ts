import type { DescMethod } from "@bufbuild/protobuf";
import { createClient } from "@connectrpc/connect";
import { sql } from "slonik";
import { beforeAll, describe, expect, test } from "vitest";
import {
  createTransport,
  OperatorService,
  OwnerType,
  RunService,
  SchedulerService,
  SignInService,
} from "../../../sdk/client.ts";
import { defineConfig } from "../../../sdk/index.ts";
import { resolveConfig } from "../../../sdk/resolve-config.ts";
import { schedulerService } from "../../../services/scheduler/rpc/scheduler-service.ts";
import { addWorkspace } from "../../support/database.ts";
import { prepareDeployment } from "../support/deployment.ts";
import { daily, refusal, serveRpcs, stamp, storedRows, verdict, workspaceId } from "./support/api.ts";

const config = defineConfig({
  kinds: {
    report: {},
    payroll: { permissions: { read: "hr.view", create: "hr.add", manage: "hr.admin" } },
    posting: { managed: true },
  },
});
const deployment = await prepareDeployment(config);
const { db, library, machineToken, userToken } = deployment;
await deployment.setClock("2030-03-01T12:00:00Z");
await addWorkspace(db, "suspended", { status: "suspended" });
await addWorkspace(db, "erasing", { standing: "deleting", status: "suspended" });
await db.pool.query(sql.unsafe`insert into tenure.kinds (kind) values ('former')`);
const { url, service, user } = await deployment.startScheduler();

const everything = ["report.read", "report.create", "report.manage"];
const denied = "permission_denied missing_permission";

/** A schedule of Ada's with one failed run. */
async function target(kind = "report") {
  const { id } = await db.transaction((tx) =>
    library.create(tx, { workspaceId, kind, owner: "ada", recurrence: daily }),
  );
  const runId = await db.pool.oneFirst(sql.unsafe`
    insert into tenure.runs (workspace_id, id, schedule_id, kind, occurrence_at, local_time, time_zone, trigger, status,
                             attempts, finished_at, outcome_code, error_detail)
    select workspace_id, tenure.run_id(key, ${Date.parse("2030-02-01T09:00Z")}, 0), id, kind, '2030-02-01T09:00Z',
           '2030-02-01T09:00:00', 'UTC', 'schedule', 'failed', 1, now(), 'error', 'password rejected'
    from tenure.schedules where id = ${id}
    returning id`);
  return { scheduleId: id, runId: runId as string, kind };
}

type Target = Awaited<ReturnType<typeof target>>;

interface Row {
  access: "public" | "workspace" | "consumer" | "operator" | "operator-read";
  /** What a person needs, unless they own the schedule and it is `manage`. */
  needs?: ("read" | "create" | "manage")[];
  /** The scope `tenure.operator` reaches it too. */
  operators?: true;
  request?: (target: Target) => object;
}

const one = ({ scheduleId }: Target) => ({ scheduleId });
const filtered = ({ scheduleId }: Target) => ({ filter: { workspaceId, scheduleId } });
const range = { startTime: stamp("2030-02-10"), endTime: stamp("2030-02-11") };
const table: Record<string, Row> = {
  GetSchedulingHealth: { access: "public" },
  PreviewSchedule: { access: "workspace", operators: true, needs: [], request: () => ({ recurrence: daily }) },
  CreateSchedule: {
    access: "workspace",
    needs: ["create"],
    request: ({ kind }) => ({ schedule: { kind, recurrence: daily } }),
  },
  BatchCreateSchedules: {
    access: "workspace",
    needs: ["create"],
    request: ({ kind }) => ({ schedules: [{ kind, recurrence: daily }] }),
  },
  GetSchedule: { access: "workspace", needs: ["read"], request: one },
  ListSchedules: { access: "workspace", needs: ["read"] },
  UpdateSchedule: {
    access: "workspace",
    operators: true,
    needs: ["manage"],
    request: ({ scheduleId }) => ({ schedule: { id: scheduleId, version: 1 }, updateMask: { paths: ["payload"] } }),
  },
  PauseSchedule: { access: "workspace", operators: true, needs: ["manage"], request: one },
  ResetSchedule: { access: "workspace", operators: true, needs: ["manage"], request: one },
  ResumeSchedule: { access: "workspace", operators: true, needs: ["manage"], request: one },
  DuplicateSchedule: { access: "workspace", needs: ["read", "create"], request: one },
  TriggerSchedule: { access: "workspace", operators: true, needs: ["manage"], request: one },
  RetryRun: { access: "workspace", needs: ["manage"], request: ({ runId }) => ({ runId }) },
  BackfillSchedule: {
    access: "workspace",
    operators: true,
    needs: ["manage"],
    request: ({ scheduleId }) => ({ scheduleId, ...range }),
  },
  DeleteSchedule: { access: "workspace", needs: ["manage"], request: one },
  ListScheduleRuns: { access: "workspace", needs: ["read"], request: one },
  ListScheduleChanges: { access: "workspace", needs: ["read"], request: one },
  StartRuns: { access: "consumer" },
  ExtendRuns: { access: "consumer" },
  FinishRuns: { access: "consumer" },
  ListKinds: { access: "operator-read" },
  SearchSchedules: { access: "operator-read" },
  SearchRuns: { access: "operator-read" },
  GroupFailures: { access: "operator-read" },
  GetRun: { access: "operator-read", request: ({ runId }) => ({ runId }) },
  ListOperatorActions: { access: "operator-read" },
  GetAgenda: { access: "operator-read", request: () => range },
  GetOperator: { access: "operator-read" },
  GetOutcomes: { access: "operator-read" },
  GetForecast: { access: "operator-read" },
  ListWorkspaces: { access: "operator-read" },
  GetWorkspace: { access: "operator-read" },
  DescribeSchedule: { access: "operator-read", request: one },
  GetTimeline: { access: "operator-read", request: one },
  CountDays: {
    access: "operator-read",
    request: ({ scheduleId }) => ({ scheduleId, midnights: Object.values(range) }),
  },
  ListDeadLetters: { access: "operator-read" },
  RedriveDeadLetters: { access: "operator", request: () => ({ choice: { sequences: [1n] } }) },
  DropDeadLetters: { access: "operator", request: () => ({ choice: { sequences: [1n] } }) },
  GetSignIn: { access: "public" },
  SignIn: { access: "public" },
  RenewSignIn: { access: "public" },
  SignOut: { access: "public" },
  HoldKind: { access: "operator", request: ({ kind }) => ({ kind }) },
  ReleaseKind: { access: "operator", request: ({ kind }) => ({ kind }) },
  RenameKind: { access: "operator", request: ({ kind }) => ({ kind: "former", newKind: kind }) },
  RetryRuns: { access: "operator", request: filtered },
  CancelRuns: { access: "operator", request: filtered },
  PauseSchedules: { access: "operator", request: filtered },
  PreviewResume: { access: "operator", request: one },
  ResumeSchedules: { access: "operator", request: filtered },
  CatchUpSchedules: { access: "operator", request: ({ kind }) => ({ filter: { kind, since: { seconds: 1n } } }) },
};
const methods = [
  ...SchedulerService.methods,
  ...RunService.methods,
  ...OperatorService.methods,
  ...SignInService.methods,
];

function call(method: DescMethod, token: Promise<string> | string | undefined, request: object, at = url) {
  const client: any = createClient(method.parent, createTransport({ url: at, token: token && (() => token) }));
  return client[method.localName](request) as Promise<unknown>;
}

test("every RPC in the contracts has a row here", () => {
  expect(methods.map(({ name }) => name).toSorted()).toEqual(Object.keys(table).toSorted());
});

describe.each(methods.map((method) => [method.name, method] as const))("%s", (name, method) => {
  const { access, operators, needs = [], request = () => ({}) } = table[name] ?? {};
  const needed = needs.map((action) => `report.${action}`);
  const namesTarget = "scheduleId" in method.input.field && needs.length > 0;
  const fresh = async (kind?: string) => ({ workspaceId, ...request(await target(kind)) });
  let body: object;
  beforeAll(async () => {
    body = await fresh();
  });

  if (access === "public") {
    test("needs no token", async () => {
      if (name === "SignIn")
        expect(await verdict(call(method, undefined, body))).toBe("failed_precondition no_provider");
      else if (name === "RenewSignIn")
        expect(await verdict(call(method, undefined, body))).toBe("unauthenticated sign_in_refused");
      else await expect(call(method, undefined, body)).resolves.toBeDefined();
    });
    return;
  }

  if (access === "operator" || access === "operator-read") {
    test("takes an operator's machine token, and no other", async () => {
      const as = (token?: Promise<string>) => verdict(call(method, token, body));
      const before = await storedRows(deployment);
      expect(await as()).toBe("unauthenticated token_missing");
      expect(await as(userToken("ada", [...everything, "tenure.operator", "tenure.operator.read"]))).toBe(denied);
      expect(await as(machineToken(["tenure.service", "tenure.consumer", "tenure.platform"]))).toBe(denied);
      const reader = machineToken(["tenure.operator.read"]);
      if (access === "operator") expect(await as(reader)).toBe(denied);
      else await expect(call(method, reader, body)).resolves.toBeDefined();
      expect(await storedRows(deployment)).toEqual(before);
      await expect(call(method, machineToken(["tenure.operator"]), body)).resolves.toBeDefined();
    });
    return;
  }

  test("refuses the wrong token, and changes nothing", async () => {
    const before = await storedRows(deployment);
    const as = (token?: Promise<string> | string, fields = {}) => verdict(call(method, token, { ...body, ...fields }));
    const own = access === "consumer" ? "tenure.consumer" : "tenure.service";
    const others = [
      "tenure.service",
      "tenure.consumer",
      "tenure.platform",
      "tenure.operator",
      "tenure.operator.read",
    ].filter((scope) => scope !== own && !(operators && scope === "tenure.operator"));

    expect(await as()).toBe("unauthenticated token_missing");
    expect(await as("not.a.token")).toBe("unauthenticated token_invalid");
    expect(await as(userToken("ada", everything, workspaceId, -1))).toBe("unauthenticated token_expired");
    expect(await as(machineToken([...others, ...everything]))).toBe(denied);
    const stranger = userToken("ada", [...everything, own, "tenure.operator"], "globex");
    if (access === "consumer") {
      expect(await as(stranger)).toBe(denied);
    } else {
      expect(await as(stranger)).toBe("permission_denied wrong_workspace");
      expect(await as(stranger, { workspaceId: "no-such" })).toBe("permission_denied wrong_workspace");
      expect(await as(machineToken(), { workspaceId: "" })).toBe("invalid_argument invalid_field");
      expect(await as(machineToken(), { workspaceId: "no-such" })).toBe("not_found workspace_not_found");
      expect(await as(machineToken(), { workspaceId: "erasing" })).toBe("failed_precondition workspace_unavailable");
      const shutOut = userToken("ada", everything, "suspended");
      expect(await as(shutOut, { workspaceId: "" })).toBe("failed_precondition workspace_unavailable");
    }
    for (const lacking of needed) {
      const rest = everything.filter((permission) => permission !== lacking);
      expect(await as(userToken("bob", rest)), lacking).toBe(denied);
    }
    if (namesTarget) {
      expect(await as(stranger, { workspaceId: "" })).toMatch(/^not_found (schedule|run)_not_found$/);
      expect(await as(machineToken(), { workspaceId: "globex" })).toMatch(/^not_found (schedule|run)_not_found$/);
    }
    expect(await storedRows(deployment)).toEqual(before);
  });

  test("admits each caller that has just enough", async () => {
    const tokens =
      access === "consumer"
        ? [machineToken(["tenure.consumer"])]
        : [machineToken(["tenure.service"]), userToken("bob", needed)];
    if (operators) tokens.push(machineToken(["tenure.operator"]));
    if (needs.includes("manage")) tokens.push(userToken("ada", ["report.read"]));
    for (const token of tokens) {
      const answer = call(method, token, await fresh());
      // The target has no default, which only a caller that is admitted gets to hear.
      if (name === "ResetSchedule") expect(await verdict(answer)).toBe("failed_precondition no_default");
      else await expect(answer).resolves.toBeDefined();
    }
  });

  if (needs.includes("manage") || needs.includes("create")) {
    test("leaves a managed kind to its module", async () => {
      const admin = userToken("ada", ["posting.read", "posting.create", "posting.manage"]);
      for (const token of [machineToken(), admin]) {
        expect(await verdict(call(method, token, await fresh("posting")))).toBe("failed_precondition managed_kind");
      }
    });
  }
});

test("an RPC that declares no access is refused to everyone", async () => {
  const { desc, rpcs } = schedulerService(resolveConfig(config), () => Promise.reject(new Error("unused")));
  const undeclared = { ...rpcs, getSchedule: undefined, listSchedules: { handle: async () => ({}) } as any };
  const server = await serveRpcs(deployment, config, { services: [{ desc, rpcs: undeclared }] });
  for (const method of [SchedulerService.method.getSchedule, SchedulerService.method.listSchedules]) {
    for (const token of [machineToken(), userToken("ada", everything)]) {
      expect(await verdict(call(method, token, { workspaceId }, server.url))).toBe(
        "permission_denied access_undeclared",
      );
    }
    expect(await verdict(call(method, undefined, {}, server.url))).toBe("unauthenticated token_missing");
  }
});

describe("within a workspace", () => {
  test("a kind may name its own permissions, and another kind's count for nothing", async () => {
    const { scheduleId } = await target("payroll");
    const outsider = user("bob", [...everything, "payroll.read", "payroll.manage"]);
    expect((await refusal(outsider.listScheduleRuns({ scheduleId }))).message).toContain("hr.view");
    expect((await refusal(outsider.pauseSchedule({ scheduleId }))).message).toContain("hr.admin");
    expect(await verdict(outsider.listSchedules({ kind: "payroll" }))).toBe(denied);
    expect((await user("bob", ["hr.view"]).listScheduleRuns({ scheduleId })).runs).toHaveLength(1);
  });

  test("a list has only the caller's workspace, and the kinds that they may read", async () => {
    await Promise.all([target("payroll"), target("report")]);
    const { schedules } = await user("bob", ["hr.view"]).listSchedules({});
    expect(new Set(schedules.map(({ kind }) => kind))).toEqual(new Set(["payroll"]));
    expect((await user("bob", everything, "globex").listSchedules({})).schedules).toEqual([]);
  });

  test("a batch with one forbidden kind saves nothing, and names the item", async () => {
    const schedules = ["report", "payroll"].map((kind) => ({ id: `mixed-${kind}`, kind, recurrence: daily }));
    const refused = await refusal(user("bob", everything).batchCreateSchedules({ schedules }));
    expect(refused).toMatchObject({ code: "permission_denied", field: "schedules[1]" });
    expect(await verdict(service.getSchedule({ workspaceId, scheduleId: "mixed-report" }))).toMatch(/^not_found/);
  });

  test("only a holder of manage names another owner", async () => {
    const schedule = { kind: "report", recurrence: daily, owner: "bob" };
    expect(await verdict(user("ada", ["report.create"]).createSchedule({ schedule }))).toBe(denied);
    expect((await user("ada", everything).createSchedule({ schedule })).schedule?.owner).toBe("bob");

    const { scheduleId } = await target();
    const handOver = { schedule: { id: scheduleId, version: 1, owner: "bob" }, updateMask: { paths: ["owner"] } };
    expect(await verdict(user("ada", ["report.read", "report.create"]).updateSchedule(handOver))).toBe(denied);
    await user("carol", ["report.manage"]).updateSchedule(handOver);
    expect(await verdict(user("ada", ["report.read"]).pauseSchedule({ scheduleId }))).toBe(denied);
    await user("bob", ["report.read"]).pauseSchedule({ scheduleId });
  });

  test("an owner who has no permission on the kind any more can do nothing", async () => {
    const { scheduleId } = await target();
    const ada = user("ada", ["posting.manage"]);
    for (const call of [ada.pauseSchedule, ada.triggerSchedule, ada.deleteSchedule]) {
      expect(await verdict(call({ scheduleId }))).toBe(denied);
    }
  });

  test("a person with a machine's subject does not own that machine's schedules", async () => {
    const create = async (fields: object) =>
      (await service.createSchedule({ workspaceId, schedule: { kind: "report", recurrence: daily, ...fields } }))
        .schedule!;
    const namesake = user("platform", ["report.read", "report.create"]);
    for (const { id: scheduleId, ownerType } of [await create({}), await create({ owner: "platform" })]) {
      expect(ownerType).toBe(OwnerType.MACHINE);
      expect(await verdict(namesake.deleteSchedule({ scheduleId }))).toBe(denied);
    }
    const { id } = await create({ owner: "platform", ownerType: OwnerType.USER });
    const toMachine = {
      schedule: { id, version: 1, ownerType: OwnerType.MACHINE },
      updateMask: { paths: ["owner_type"] },
    };
    expect(await verdict(namesake.updateSchedule(toMachine))).toBe(denied);
    expect((await namesake.deleteSchedule({ scheduleId: id })).schedule?.id).toBe(id);
  });

  test("a schedule with no owner is nobody's", async () => {
    const { id } = await db.transaction((tx) => library.create(tx, { workspaceId, kind: "report", recurrence: daily }));
    const caller = { type: "user", subject: "", workspaceId, permissions: [] } as const;
    expect(await verdict(db.transaction((tx) => library.pause(tx, { workspaceId, scheduleId: id, caller })))).toBe(
      denied,
    );
  });

  test("an owner who may not read the kind is not shown its history", async () => {
    const { scheduleId } = await target();
    expect((await user("ada", ["report.create"]).pauseSchedule({ scheduleId })).schedule?.lastOutcome).toBeUndefined();
    expect(await verdict(user("ada", []).listScheduleRuns({ scheduleId }))).toBe(denied);
  });

  test("an unexpected error's text is for services, not for people", async () => {
    const { scheduleId } = await target();
    const details = async (client: typeof service) => [
      (await client.listScheduleRuns({ workspaceId, scheduleId })).runs[0]?.errorDetail,
      (await client.getSchedule({ workspaceId, scheduleId })).schedule?.lastOutcome?.errorDetail,
    ];
    expect(await details(service)).toEqual(["password rejected", "password rejected"]);
    expect(await details(user("ada", everything))).toEqual(["", ""]);
  });

  test("a person cannot change a schedule whose kind has left the config", async () => {
    const { scheduleId } = await target();
    await db.pool.query(sql.unsafe`update tenure.schedules set kind = 'retired' where id = ${scheduleId}`);
    expect(await verdict(user("ada", ["retired.read"]).triggerSchedule({ scheduleId }))).toBe(
      "failed_precondition unknown_kind",
    );
    expect((await service.deleteSchedule({ workspaceId, scheduleId })).schedule?.kind).toBe("retired");
  });
});
