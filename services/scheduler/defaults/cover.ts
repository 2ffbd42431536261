// One batch of the reconciler's work, in one transaction: giving workspaces their default, and bringing schedules in line.

import { type FragmentSqlToken, sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { arrayOf, queryJson } from "../../../libs/shared/database/queryable.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { TenureError } from "../../../libs/shared/errors.ts";
import type { Participant } from "../../../libs/shared/participant.ts";
import { compute } from "../../../libs/shared/processor.ts";
import { globalWorkspaceId, type Workspace } from "../../../libs/shared/workspaces/records.ts";
import { type Declaration, declarationOf, type Default, hasDefault } from "../kinds/declaration.ts";
import { isErasing, type LibraryContext, readClock } from "../library/context.ts";
import { atFirst } from "../library/create.ts";
import { defaultFor, isDefault, isDefaultRow, selectDeclarations } from "../library/defaults.ts";
import { afterDeleted, type DeletedId, selectDeletedRules, whileDeleted } from "../library/deleted-ids.ts";
import { DeclaredTimings, follow, type Following } from "../library/follow.ts";
import { isUnfenced } from "../runs/fence.ts";
import { insertSkipped } from "../schedules/entries.ts";
import { nothingUpcoming, upcoming } from "../schedules/position.ts";
import { type Draft, insertMissing, selectStored, type StoredSchedule } from "../schedules/rows.ts";
import { followable } from "../schedules/schedule.ts";
import { firstOccurrence, occurrencesOf } from "../schedules/timing.ts";
import { concerns, type Coverage, inTransit, isInTheWay, isInTransit, isRival } from "./survey.ts";

export type DefaultsContext = Pick<LibraryContext, "kinds" | "calendars" | "workspaces">;

/** What the change log says of a change that the config has made. */
const author = { actor: "config", note: "" };

export interface Outcome {
  changed: number;
  /** The schedules that have been left for a later pass, and why. */
  left: { workspaceId: string; id: string; error: TenureError }[];
}

/** Undefined if this process cannot apply the declaration, because its config has another condition. */
export function coverageOf({ kinds }: DefaultsContext, declaration: Declaration | undefined): Coverage | undefined {
  if (!hasDefault(declaration)) return undefined;
  if (declaration.schedule.where === "") return { declaration, where: undefined };
  const kind = kinds.get(declaration.kind);
  const isKnown = kind && declarationOf(kind).schedule?.where === declaration.schedule.where;
  return isKnown ? { declaration, where: kind.everyWorkspace?.where } : undefined;
}

/** The scheduler's part in provisioning a workspace, if it has one. */
export function provisioning(context: DefaultsContext): Participant["provision"] {
  const hasDefaults = context.kinds.values().some(({ everyWorkspace }) => everyWorkspace);
  return hasDefaults ? (tx, workspace) => provisionDefaults(context, tx, workspace) : undefined;
}

/** The step holds the workspace's standing. Until schedulers have agreed on a kind, this process's config decides. */
async function provisionDefaults(context: DefaultsContext, tx: Transaction, workspace: Workspace): Promise<void> {
  const declarations = await selectDeclarations(tx);
  for (const kind of context.kinds.values()) {
    const coverage = coverageOf(context, declarations.get(kind.name) ?? declarationOf(kind));
    if (coverage === undefined || coverage.declaration.schedule.isGlobal) continue;
    const standings = await readStandings(context, tx, coverage, [workspace]);
    await giveDefaults(context, tx, coverage.declaration, standings);
  }
}

/** Gives, edits, withdraws or restores the default of each of these workspaces, whichever it needs. */
export async function coverWorkspaces(
  context: DefaultsContext,
  tx: Transaction,
  coverage: Coverage,
  ids: readonly string[],
): Promise<Outcome> {
  const { declaration } = coverage;
  // One that is still being provisioned may be waiting for an import or a move.
  const workspaces = (await holdWorkspaces(context, tx, ids)).filter(({ standing }) => standing === "active");
  const standings = await readStandings(context, tx, coverage, workspaces);
  const owners = new Map(standings.filter(({ hasDefault }) => hasDefault).map((each) => [each.workspace.id, each]));
  const schedules = await lockFree(
    tx,
    sql.fragment`s.workspace_id = any (${arrayOf([...owners.keys()], "text")}) and s.id = ${declaration.kind}`,
  );
  // Read after the locks, so that this cannot undo what a newer declaration has done to the same rows.
  const inForce = (await selectDeclarations(tx, declaration.kind)).get(declaration.kind);
  if (inForce?.digest !== declaration.digest) return { changed: 0, left: [] };
  const withdrawn = schedules.filter(({ withdrawnTime }) => withdrawnTime).map(({ workspaceId }) => workspaceId);
  const standIns = await lastDeleted(tx, declaration, withdrawn);
  const following = schedules.flatMap((schedule) => {
    const { workspace, isCovered, hasRival } = owners.get(schedule.workspaceId) as Standing;
    const each = {
      schedule,
      workspace,
      declaration,
      isCovered: isCovered && !hasRival,
      standIn: standIns.get(workspace.id),
    };
    return isInLine(each) ? [] : [each];
  });
  const { changed, left } = await followAll(context, tx, following);
  return { changed: changed + (await giveDefaults(context, tx, declaration, standings)), left };
}

function isInLine({ schedule, workspace, declaration, isCovered }: Following): boolean {
  const { declared, withdrawnTime, pauseReason } = schedule;
  if (!isCovered || withdrawnTime) return !isCovered && Boolean(withdrawnTime);
  return (
    pauseReason === "imported" || (declared?.digest === declaration?.digest && declared?.zone === workspace.timeZone)
  );
}

/** Gives these schedules their kinds' policies, and withdraws those that are defaults of no declaration. */
export async function alignSchedules(
  context: DefaultsContext,
  tx: Transaction,
  keys: readonly number[],
): Promise<Outcome> {
  const schedules = await lockFree(tx, sql.fragment`s.key = any (${arrayOf(keys, "int8")})`);
  const records = await holdWorkspaces(context, tx, [...new Set(schedules.map(({ workspaceId }) => workspaceId))]);
  const settled = await tx.anyFirst(typed<{ id: string }>`
    select id from unnest(${sql.array(
      records.filter((record) => !isErasing(record)).map(({ id }) => id),
      "text",
    )}) id where not ${isInTransit(sql.fragment`id`)}`);
  const [workspaces, isSettled] = [new Map(records.map((record) => [record.id, record])), new Set(settled)];
  const declarations = await selectDeclarations(tx);
  const following = schedules.flatMap((schedule) => {
    const [workspace, declaration] = [workspaces.get(schedule.workspaceId), declarations.get(schedule.kind)];
    const isDeclared = isDefault(schedule) && defaultFor(schedule, declaration);
    return workspace && isSettled.has(workspace.id) && !isDeclared
      ? [{ schedule, workspace, declaration, isCovered: false }]
      : [];
  });
  return followAll(context, tx, following);
}

/** No erasure can begin until the transaction ends. A record that somebody is changing fails the batch, which is then split. */
async function holdWorkspaces(
  { workspaces }: DefaultsContext,
  tx: Transaction,
  ids: readonly string[],
): Promise<Workspace[]> {
  await tx.query(sql.unsafe`set local lock_timeout = '100ms'`);
  return workspaces.findMany(tx, ids, { lock: true });
}

function lockFree(tx: Transaction, condition: FragmentSqlToken): Promise<StoredSchedule[]> {
  return queryJson(
    tx,
    sql.fragment`
      select to_json(locked)::text as json from (
        select ${selectStored} from tenure.schedules s where ${condition} and ${isUnfenced} for no key update skip locked) locked`,
  );
}

async function followAll({ calendars }: DefaultsContext, tx: Transaction, all: readonly Following[]): Promise<Outcome> {
  if (all.length === 0) return { changed: 0, left: [] };
  const results = await follow(tx, all, { calendars, now: (await readClock(tx)).now, author });
  const left = all.flatMap(({ schedule: { workspaceId, id } }, index) => {
    const error = results[index];
    return error instanceof TenureError ? [{ workspaceId, id, error }] : [];
  });
  return { changed: all.length - left.length, left };
}

/** How a workspace stands to a default. */
interface Standing {
  workspace: Workspace;
  isCovered: boolean;
  hasDefault: boolean;
  hasRival: boolean;
  isBlocked: boolean;
  /** It was loaded from an export, and nobody has resumed any of its schedules. So its original may be running the default. */
  isCopy: boolean;
}

/** It leaves out those that are being moved or imported. */
async function readStandings(
  context: DefaultsContext,
  tx: Transaction,
  { declaration, where }: Coverage,
  workspaces: readonly Workspace[],
): Promise<Standing[]> {
  const { kind, schedule } = declaration;
  const ids = workspaces.map(({ id }) => id);
  const asked = arrayOf(ids, "text");
  const matching = where ? await context.workspaces.findMany(tx, ids, { where }) : workspaces;
  const covered = new Set(matching.map(({ id }) => id));
  const rows = await queryJson<Omit<Standing, "workspace" | "isCovered"> & { id: string }>(
    tx,
    sql.fragment`
      select to_json(standing)::text as json from (
        select w.id, found.*,
               w.id = any (array(select workspace_id from tenure.imports where workspace_id = any (${asked})))
                 and not exists (select from tenure.schedules s where s.workspace_id = w.id and s.state = 'enabled' offset 0) as "isCopy"
        from unnest(${asked}) w (id), lateral (
          select count(*) filter (where s.kind = ${kind} and ${isDefaultRow}) > 0 as "hasDefault",
                 count(*) filter (where s.kind = ${kind} and ${isRival}) > 0 as "hasRival",
                 count(*) filter (where ${isInTheWay} or s.id = ${kind} and s.workspace_id = w.id) > 0 as "isBlocked"
          from tenure.schedules s
          where ${schedule.isGlobal ? sql.fragment`true` : sql.fragment`s.workspace_id = w.id`} and ${concerns(declaration)}) found
        where w.id <> all (array(select workspace_id from ${inTransit} where workspace_id = any (${asked})))) standing`,
  );
  const byId = new Map(workspaces.map((workspace) => [workspace.id, workspace]));
  return rows.map(({ id, ...facts }) => ({
    ...facts,
    workspace: byId.get(id) as Workspace,
    isCovered: covered.has(id),
  }));
}

/** By workspace: the deleted rule of a default's kind that ran furthest. A global one goes on from any workspace's. */
async function lastDeleted(
  tx: Transaction,
  { kind, schedule }: Default,
  ids: readonly string[],
): Promise<Map<string, DeletedId>> {
  const rules = ids.length === 0 ? [] : await selectDeletedRules(tx, kind, schedule.isGlobal ? undefined : ids);
  return new Map(rules.map((rule) => [schedule.isGlobal ? globalWorkspaceId : rule.workspaceId, rule]));
}

/** Saves the defaults that are missing, and returns how many. Each goes on from the last run of its kind's deleted schedules. */
async function giveDefaults(
  { calendars }: DefaultsContext,
  tx: Transaction,
  declaration: Default,
  standings: readonly Standing[],
): Promise<number> {
  const lacking = standings.filter(({ isCovered, isBlocked }) => isCovered && !isBlocked);
  if (lacking.length === 0) return 0;
  const { kind, digest, policies, schedule } = declaration;
  const ids = lacking.map(({ workspace }) => workspace.id);
  const deleted = await lastDeleted(tx, declaration, ids);
  const { now } = await readClock(tx);
  const timings = new DeclaredTimings(calendars);
  const settings = { ...policies, displayName: "", payload: schedule.payload, recordId: "", owner: "" };
  const draftOf = ({ workspace, isCopy }: Standing): Draft => {
    const row = { workspaceId: workspace.id, id: kind, kind, ...settings, ownerType: "machine" as const };
    const timing = timings.in(workspace, declaration);
    const first = isCopy ? undefined : firstOccurrence(timing, now);
    const timed = { ...timing, ...(first ? upcoming(row, occurrencesOf(timing), first) : nothingUpcoming) };
    const draft = {
      ...row,
      ...timed,
      ...atFirst(timed, { now, pauseReason: isCopy ? "imported" : null }),
      follows: followable,
      declared: { digest, zone: workspace.timeZone, editable: schedule.editable },
      warnings: [],
    };
    return afterDeleted(draft, deleted.get(workspace.id), {});
  };
  const drafts = await Promise.all(lacking.map((each) => compute("edits", () => draftOf(each))));
  const saved = await insertMissing(tx, drafts, author);
  await insertSkipped(
    tx,
    saved.map((row) => ({ key: row.key, skipped: whileDeleted(row) })),
  );
  return saved.length;
}
