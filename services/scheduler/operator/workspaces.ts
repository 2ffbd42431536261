// Workspaces, as far as the scheduler knows them: by their records and their schedules.

import { type FragmentSqlToken, sql } from "slonik";
import { typed } from "../../../libs/shared/database/statements.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import type { Workspace } from "../../../libs/shared/workspaces/records.ts";
import { workspaceOf } from "../library/context.ts";
import { idSchema } from "../library/input.ts";
import { openPage, type PageRequest } from "../library/page.ts";
import type { ScheduleState } from "../schedules/schedule.ts";
import type { OperatorContext } from "./context.ts";

const countedInList = 1000;
const countedInOne = 100_000;

export interface WorkspaceEntry {
  workspace: Partial<Workspace>;
  schedules: number;
  paused: number;
}

/** Those that have schedules. The statement steps from one to the next in the index, however many schedules each has. */
export function listWorkspaces(
  context: OperatorContext,
  request: PageRequest & { prefix: string },
): Promise<{ entries: WorkspaceEntry[]; nextPageToken: string }> {
  const prefix = parseInput(idSchema, request.prefix, "prefix");
  const page = openPage(request, JSON.stringify(["workspaces", prefix]));
  const count = (condition: FragmentSqlToken): FragmentSqlToken => sql.fragment`(
    select count(*)::int from (
      select from tenure.schedules s where s.workspace_id = found.id and ${condition} order by s.id limit ${countedInList}) counted)`;
  return context.db.transaction(async (tx) => {
    const found = await tx.any(typed<{ id: string; schedules: number; paused: number }>`
      with recursive found (id, ordinal) as (
        select min(workspace_id), 0 from tenure.schedules where workspace_id >= ${prefix} and workspace_id > ${page.after ?? ""}
        union all
        select (select min(workspace_id) from tenure.schedules where workspace_id > found.id), ordinal + 1
        from found where starts_with(id, ${prefix}) and ordinal < ${page.size})
      select id, ${count(sql.fragment`true`)} as schedules, ${count(sql.fragment`s.state = 'paused'`)} as paused
      from found where starts_with(id, ${prefix}) order by ordinal`);
    const { rows, nextPageToken } = page.cut([...found]);
    const records = await context.workspaces.findMany(
      tx,
      rows.map(({ id }) => id),
    );
    const entries = rows.map(({ id, ...counts }) => ({
      ...counts,
      workspace: records.find((record) => record.id === id) ?? { id },
    }));
    return { entries, nextPageToken };
  });
}

type KindCount = Record<ScheduleState, number> & { kind: string };

export function getWorkspace(
  context: OperatorContext,
  request: { workspaceId: string },
): Promise<{ workspace: Workspace; kinds: KindCount[]; partial: boolean }> {
  return context.db.transaction(async (tx) => {
    const workspace = await workspaceOf(context, tx, request);
    const kinds = await tx.any(typed<KindCount>`
      select kind, count(*) filter (where state = 'enabled')::int as enabled, count(*) filter (where state = 'paused')::int as paused,
             count(*) filter (where state = 'ended')::int as ended
      from (select kind, state from tenure.schedules where workspace_id = ${workspace.id} order by id limit ${countedInOne + 1}) s
      group by kind order by kind`);
    const total = kinds.reduce((sum, { enabled, paused, ended }) => sum + enabled + paused + ended, 0);
    return { workspace, kinds: [...kinds], partial: total > countedInOne };
  });
}
