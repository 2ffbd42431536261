// What operators did. Rows are only ever added. An action has a row for each part that it is asked for in, written before
// anything is done, and then rows that say what it changed. They are read as one entry.
//
// A row is erased with the workspace that it names. One that names none is kept for good, so it holds no id and no
// error's text.

import { hash, randomUUID } from "node:crypto";
import { crc32 } from "node:zlib";
import { sql } from "slonik";
import { z } from "zod";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { parseInput } from "../../../libs/shared/parse-input.ts";
import { idSchema } from "../library/input.ts";
import { openPage, type PageRequest } from "../library/page.ts";
import { type ActionName, scopeOf, type Subject, summaryOf } from "./action-words.ts";
import { type OperatorContext, type Signed, signatureOf } from "./context.ts";

/** One part of an action, as it is logged. */
export interface Entry {
  id: string;
  part: number;
  actor: string;
  note: string;
  action: ActionName;
  subject: string | Subject;
}

/** `asked` tells this part from the action's others, if its subject does not. */
export function entryOf(
  signed: Signed,
  action: ActionName,
  subject: Entry["subject"],
  asked: unknown = subject,
): Entry {
  const { name: actor, note } = signatureOf(signed);
  const given = parseInput(idSchema.optional(), signed.actionId, "actionId") || randomUUID();
  // With the actor in it, nobody can add to another's entry.
  const id = hash("sha256", JSON.stringify([actor, action, given])).slice(0, 32);
  return { id, part: crc32(JSON.stringify(asked)), actor, note, action, subject };
}

/**
 * Logs what is about to be done. False if it was logged before. The caller holds the standing of a workspace that the
 * subject names, so that the row cannot arrive behind an erasure.
 */
export async function logAsked(tx: Transaction, entry: Entry, matched: number): Promise<boolean> {
  const { id, part, actor, note, action, subject } = entry;
  const workspaceId = (typeof subject === "object" && subject.workspaceId) || "";
  const { rowCount } = await tx.query(sql.unsafe`
    insert into tenure.operator_actions (action_id, part, workspace_id, actor, action, subject, matched, note)
    select ${id}::uuid, ${part}::bigint, ${workspaceId}, ${actor}, ${action}, ${storedSubject(subject, workspaceId)},
           ${matched}::int, ${note}
    where not exists (
      select from tenure.operator_actions where action_id = ${id}::uuid and changed is null and part = ${part}::bigint)`);
  return rowCount > 0;
}

/** A schedule that an action changed, or whose runs it did. */
interface Target {
  workspaceId: string;
  scheduleId: string;
}

/** Logs what was done, to each of the `targets` if there are any, in the transaction that did it if there is one. */
export async function logChanged(tx: Transaction, entry: Entry, changed: number, ...targets: Target[]): Promise<void> {
  const { id, actor, note, action, subject } = entry;
  const rows = (targets.length > 0 ? targets : [{ workspaceId: "", scheduleId: null }]).map(
    ({ workspaceId, scheduleId }) => [workspaceId, scheduleId, storedSubject(subject, workspaceId)],
  );
  await tx.query(sql.unsafe`
    insert into tenure.operator_actions (workspace_id, schedule_id, subject, action_id, actor, action, matched, changed, note)
    select *, ${id}::uuid, ${actor}, ${action}, 0, ${changed}::int, ${note} from ${sql.unnest(rows, ["text", "text", "text"])}`);
}

/** What a filter quotes is kept only with a workspace whose own rows it matched. */
function storedSubject(subject: Entry["subject"], workspaceId: string): string {
  if (typeof subject === "string") return subject;
  if (workspaceId !== "") return JSON.stringify(subject);
  const { scheduleId, runId, text, cause, pausedBy, ...general } = subject;
  const narrowed = [scheduleId, runId, text, cause, pausedBy].some((each) => each !== undefined);
  return JSON.stringify({ ...general, narrowed: narrowed || undefined });
}

/** One thing that an operator did. */
export interface OperatorAction {
  id: string;
  time: Date;
  actor: string;
  action: ActionName;
  /** The kind, or the filter as JSON. */
  subject: string;
  /** How many runs, schedules or dead letters matched when it began. */
  matched: number;
  /** How many of those it is known to have changed. Undefined if the release that logged it did not count. */
  changed: number | undefined;
  /** How many schedules that was in, and the first of them. */
  schedules: number;
  targets: Target[];
  note: string;
  /** What was done, and to what, in English. */
  summary: string;
  scope: string;
}

interface Found extends Pick<OperatorAction, "id" | "actor" | "action" | "matched" | "schedules" | "targets" | "note"> {
  time: number;
  changed: number | null;
  subjects: string[];
  /** As it is kept with a workspace, if any still has it. */
  wholeSubject: string | null;
}

const targetsListed = 5;

/** Newest first. */
export async function listActions(
  { db }: OperatorContext,
  request: PageRequest,
): Promise<{ actions: OperatorAction[]; nextPageToken: string }> {
  const page = openPage(request, "actions", z.string().regex(/^-?\d{1,15}$/));
  const ofAction = sql.fragment`tenure.operator_actions o where o.action_id = a.action_id`;
  const found = await db.transaction((tx) =>
    tx.any(typed<Found>`
      select a.id::text as id, tenure.ms(a.acted_at) as time, a.actor, a.action, a.note,
             coalesce(parts.matched, a.matched) as matched, coalesce(parts.subjects, json_build_array(a.subject)) as subjects,
             case when a.action_id is not null then coalesce(done.changed, 0) end as changed, done.schedules,
             (select o.subject from ${ofAction} and o.changed > 0 limit 1) as "wholeSubject",
             (select coalesce(json_agg(listed), '[]') from (
                select distinct o.workspace_id as "workspaceId", o.schedule_id as "scheduleId"
                from ${ofAction} and o.schedule_id is not null order by 1, 2 limit ${targetsListed}) listed) as targets
      from (select * from tenure.operator_actions a
            where a.changed is null and a.id < ${page.after ?? Number.MAX_SAFE_INTEGER}::bigint
              and not exists (select from ${ofAction} and o.changed is null and o.id < a.id)
            order by a.id desc limit ${page.size + 1}) a,
      lateral (select sum(o.matched)::int as matched, json_agg(o.subject order by o.id) as subjects
               from ${ofAction} and o.changed is null) parts,
      lateral (select sum(changed)::int as changed, count(schedule_id)::int as schedules from (
                 select o.schedule_id, sum(o.changed) as changed from ${ofAction} group by o.workspace_id, o.schedule_id) each) done
      order by a.id desc`),
  );
  const { rows, nextPageToken } = page.cut([...found]);
  return { actions: rows.map(toAction), nextPageToken };
}

function toAction({ subjects, wholeSubject, ...row }: Found): OperatorAction {
  const subject = joinedSubject(subjects, wholeSubject);
  const figures = { ...row, time: new Date(row.time), changed: row.changed ?? undefined };
  return {
    ...figures,
    subject: typeof subject === "string" ? subject : JSON.stringify(subject),
    summary: summaryOf(figures, subject),
    scope: scopeOf(row.action, subject),
  };
}

/** The parts of one action differ in their kinds, or in the ids that they list. */
function joinedSubject(subjects: readonly string[], whole: string | null): Entry["subject"] {
  if (!subjects[0]?.startsWith("{")) return subjects.join("; ");
  const parts = subjects.map((each) => JSON.parse(each) as Subject);
  const runIds = parts.reduce((sum, part) => sum + (part.runIds ?? 0), 0);
  const subject = JSON.parse(whole ?? subjects[0]) as Subject;
  return {
    ...subject,
    kind: [...new Set(parts.flatMap(({ kind }) => kind ?? []))].join(", ") || undefined,
    runIds: runIds || undefined,
    runId: runIds > 1 ? undefined : subject.runId,
  };
}
