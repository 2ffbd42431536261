import { type Caller, machineScopes } from "../auth/caller.ts";
import { invalidArgument, TenureError } from "../errors.ts";
import type { AvailabilityGate } from "../workspaces/gate.ts";
import { globalWorkspaceId, isSuspended, type Workspace } from "../workspaces/records.ts";
import type { Rpc, Service } from "./service.ts";

type Access = Exclude<Rpc["access"], "public">;

/** Any one of `scopes` admits a machine. */
const admitted: Record<Access, { users: boolean; scopes: readonly string[] }> = {
  user: { users: true, scopes: [] },
  service: { users: false, scopes: [machineScopes.service] },
  "user-or-service": { users: true, scopes: [machineScopes.service] },
  "user-service-or-operator": { users: true, scopes: [machineScopes.service, machineScopes.operator] },
  consumer: { users: false, scopes: [machineScopes.consumer] },
  platform: { users: false, scopes: [machineScopes.platform] },
  operator: { users: false, scopes: [machineScopes.operator] },
  "operator-read": { users: false, scopes: [machineScopes.operatorRead, machineScopes.operator] },
};

/** Refuses a caller of the wrong sort, and everyone when no access is declared. */
export function authorize(access: Access | undefined, caller: Caller): void {
  if (access === undefined || !Object.hasOwn(admitted, access)) {
    throw new TenureError(
      "permission_denied",
      "access_undeclared",
      "This RPC declares no access, so nobody may call it",
    );
  }
  const { users, scopes } = admitted[access];
  if (caller.type === "user" ? users : scopes.some((scope) => caller.scopes.includes(scope))) return;
  const needed = scopes.length === 0 ? "a person's token" : `a machine token with the scope ${scopes.join(" or ")}`;
  throw new TenureError("permission_denied", "missing_permission", `This RPC needs ${needed}`);
}

export function isWorkspaceScoped(access: Rpc["access"]): boolean {
  return ["user", "service", "user-or-service", "user-service-or-operator"].includes(access);
}

/** The workspace that a request is about, if it is open to the caller. A person reaches only their own, in any spelling. */
export async function admitWorkspace(
  gate: AvailabilityGate,
  { servesSuspended }: Service,
  caller: Caller,
  named: string,
): Promise<Workspace> {
  if (caller.type === "machine") {
    if (named === "") throw invalidArgument("workspace_id", "is required with a machine token");
    const workspace = await gate.find(named);
    const isServed = servesSuspended && workspace && (isSuspended(workspace) || workspace.id === globalWorkspaceId);
    return isServed ? workspace : gate.admit(named);
  }
  if (named !== "" && named !== caller.workspaceId) {
    const [own, other] = await Promise.all([gate.find(caller.workspaceId), gate.find(named)]);
    if (own === undefined || own.id !== other?.id) {
      const message = "The token is for another workspace";
      throw new TenureError("permission_denied", "wrong_workspace", message, { field: "workspace_id" });
    }
  }
  return gate.admit(caller.workspaceId);
}
