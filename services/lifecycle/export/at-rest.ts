// Citus has no snapshot across its servers: each part reads a shard as it is then. So the parts agree only if nothing
// writes the workspace's rows, from before the snapshot until the last part has been read.

import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { failedPrecondition } from "../../../libs/shared/errors.ts";
import { isAvailable, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { awaitCommits, isSharded } from "../catalog/sharding.ts";
import type { Model } from "../participants/model.ts";
import { readWorkspace, type StepContext } from "../steps/step.ts";
import { inSnapshot } from "./snapshot.ts";

/** `inSnapshot`, for reading one workspace. On Citus, what was read counts only if that is still not in use afterwards. */
export async function readAtRest<T>(
  context: StepContext,
  { workspaceId, snapshot = "" }: { workspaceId: string; snapshot?: string },
  work: (tx: Transaction, model: Model) => Promise<T>,
): Promise<T> {
  const { result, lastStart } = await inSnapshot(context, snapshot, async (tx, model) => ({
    result: await work(tx, model),
    lastStart:
      snapshot !== "" && isSharded(model.catalog) ? await readLastStart(context, tx, model, workspaceId) : undefined,
  }));
  if (lastStart === undefined) return result;
  await context.transaction(async (tx) => {
    requireNotInUse(await readWorkspace(context, tx, workspaceId));
    if ((await readLastStart(context, tx, await context.models.current(tx), workspaceId)) <= lastStart) return;
    const message = `A run of the workspace ${JSON.stringify(workspaceId)} started during the export, and on Citus that could have missed what it wrote; hold the kinds that run while it is suspended, and export it again`;
    throw failedPrecondition("runs_running", message);
  });
  return result;
}

/** When a run of the workspace last started, in seconds. Some kinds go on running while it is suspended. */
async function readLastStart(context: StepContext, tx: Transaction, model: Model, named: string): Promise<number> {
  if (!model.catalog.byName.has("tenure.runs")) return 0;
  const { id } = await readWorkspace(context, tx, named);
  return tx.oneFirst(typed<{ seconds: number }>`
    select coalesce(extract(epoch from greatest(
      (select max(started_at) from tenure.open_runs where workspace_id = ${id}),
      (select max(started_at) from tenure.runs where workspace_id = ${id}))), 0)::float8 as seconds`);
}

/** On Citus, passes only if the workspace was at rest in the snapshot that `tx` has adopted. Ask before reading a shard. */
export async function requireAtRest(
  { models }: StepContext,
  tx: Transaction,
  model: Model,
  workspace: Workspace,
): Promise<void> {
  if (!isSharded(model.catalog)) return;
  requireNotInUse(workspace);
  const { name, countRunning } = models.declarations.builtIn;
  const running = model.participants.some((each) => each.name === name) ? await countRunning(tx, workspace.id) : 0;
  if (running > 0) {
    const message = `The workspace ${JSON.stringify(workspace.id)} still has runs that are running (${running}), and on Citus an export could miss what they write; export it again when they have ended`;
    throw failedPrecondition("runs_running", message);
  }
  await awaitCommits(tx);
}

function requireNotInUse(workspace: Workspace): void {
  if (!isAvailable(workspace)) return;
  const message = `Citus has no snapshot across its servers, so the workspace ${JSON.stringify(workspace.id)} must not be in use while it is exported; set its status to suspended, and keep it so until the export has ended`;
  throw failedPrecondition("workspace_in_use", message);
}
