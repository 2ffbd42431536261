// The rows that would stop an erasure or an export, found with counts and sample keys before either starts.

import { sql } from "slonik";
import type { Transaction } from "../../../libs/shared/database/database.ts";
import { typed } from "../../../libs/shared/database/statements.ts";
import { undone } from "../../../libs/shared/database/transactions.ts";
import { failedPrecondition } from "../../../libs/shared/errors.ts";
import { describeKey, type ForeignKey, primaryKey, type Table } from "../catalog/catalog.ts";
import { allOf, always, field, list, other, pointsAt, row, type Scan, source, type Sql } from "../catalog/table-sql.ts";
import { anyIn, eachWithAny, isWide, piecesOf, whereAny } from "../catalog/tally.ts";
import { looksLikeSecretColumn, looksLikeSecretTable } from "../export/secret-names.ts";
import { nameRow } from "../export/secrets.ts";
import { type Binding, clearsLink, isPurged, keepersOf, type Model, ownersOf } from "../participants/model.ts";
import { explainNamesAnother, namesAnother, workspaceKeys } from "../participants/other-workspaces.ts";
import { belongs, isUnowned, mayBeShared, nullableTie } from "../participants/ownership.ts";
import { idFamily } from "../participants/workspace-match.ts";
import { hookBytes, tooLargeForHook } from "../purge/before-delete.ts";
import { whoPoints } from "../purge/referrers.ts";

/** Something that would stop an erasure. `reason` is the one that the refusal would have. */
export interface Obstacle {
  reason: string;
  /** Says what is wrong and what to do. It is complete without the other fields. */
  message: string;
  /** Where the rows are. Empty, with no rows and no samples, if it is not about particular rows. */
  table: string;
  rows: number;
  /** The keys of the first few, such as `id=2`. */
  samples: string[];
}

/** Rows to look for, and what to say if there are any. */
export interface Search {
  reason: string;
  table: Table;
  /** The table whose pieces are gone through: that one, or one that it points at. */
  over: Scan;
  /** The FROM and WHERE that find the rows, calling them `other`. */
  rows(piece: Scan): Sql;
  explain(found: string): string;
}

const mostSamples = 5;

export function obstacle(reason: string, message: string): Obstacle {
  return { reason, message, table: "", rows: 0, samples: [] };
}

/** One error for them all, with the first one's reason. */
export function refuseObstacles(heading: string, obstacles: readonly Obstacle[]): void {
  if (obstacles[0] === undefined) return;
  throw failedPrecondition(obstacles[0].reason, [heading, ...obstacles.map(({ message }) => message)].join("\n  "));
}

export async function runSearches(tx: Transaction, model: Model, searches: readonly Search[]): Promise<Obstacle[]> {
  const counted = await whereAny(tx, searches, ({ over, rows }) => ({
    over,
    ask: (piece) => sql.fragment`(select count(*) ${rows(piece)})`,
  }));
  const obstacles = [];
  for (const [search, rows] of counted) {
    const { reason, table } = search;
    const samples = await undone(tx, () => sampleKeys(tx, model, search));
    const some = samples.length > 0 ? ` (${samples.join("; ")}${rows > samples.length ? "; ..." : ""})` : "";
    const message = search.explain(`${rows} ${rows === 1 ? "row" : "rows"} of ${table.name}${some}`);
    obstacles.push({ reason, message, table: table.name, rows, samples });
  }
  return obstacles;
}

/** By primary key or, where there is none or it may be a secret, by address. */
async function sampleKeys(tx: Transaction, model: Model, { table, over, rows }: Search): Promise<string[]> {
  const primary = primaryKey(table);
  const omitted = model.bindings.get(table)?.declaration.omit ?? [];
  const withheld =
    looksLikeSecretTable(table) ||
    primary.some((each) => omitted.includes(each.name) || looksLikeSecretColumn(table, each));
  const key = primary.length === 0 || withheld ? ["ctid"] : primary.map(({ name }) => name);
  const fields = key.map((name) => sql.identifier([other, name]));
  const pieces = eachWithAny(tx, piecesOf(over), (each) => anyIn(each, rows));
  const samples: string[] = [];
  for await (const piece of pieces) {
    const found = await tx.anyFirst(typed<{ key: string[] }>`
      select array[${list(fields.map((each) => sql.fragment`${each}::text`))}] as key ${rows(piece)}
      order by ${list(fields)} limit ${mostSamples - samples.length}`);
    samples.push(...found.map((values) => nameRow(key, values) ?? "a key that is withheld"));
    if (samples.length === mostSamples) break;
  }
  return samples;
}

/** The rows that point along `key` at rows of `target` that meet `ours`, and that themselves meet `condition`. */
function pointingAt(
  key: ForeignKey,
  target: Binding,
  ours: Sql,
  condition: Sql,
): Pick<Search, "table" | "over" | "rows"> {
  const { table } = key.from;
  const byTarget = isWide(target.table) && !isWide(table);
  return {
    table,
    over: byTarget ? target : { table },
    rows: (piece) => sql.fragment`
      from ${source(byTarget ? table : piece, other)}
      where ${condition}
        and exists (select from ${source(byTarget ? piece : target, row)} where ${pointsAt(key, other, row)} and ${ours})`,
  };
}

/** True if the key itself proves that both of its ends are one workspace's. */
function staysInWorkspace(key: ForeignKey, from: Binding, to: Binding): boolean {
  if (from.route.kind === "through") return from.route.key === key;
  if (from.route.kind !== "workspace" || to.route.kind !== "workspace") return false;
  const [a, b] = [from.route, to.route];
  const paired = key.from.columns.some((column, at) => column === a.column && key.to.columns[at] === b.column);
  return (
    paired &&
    a.column.type === b.column.type &&
    idFamily(a.column) !== "loose text" &&
    idFamily(b.column) !== "loose text"
  );
}

/** Rows with a null workspace column that point at this workspace's. They are very likely its own, and would be missed. */
export function unownedSearches(model: Model, workspaceId: string, among: readonly Binding[]): Search[] {
  return among
    .filter((binding) => nullableTie(binding).length > 0)
    .flatMap((binding) =>
      binding.table.outgoing.flatMap((key): Search[] => {
        const target = model.bindings.get(key.to.table);
        if (target === undefined || target.accepted.includes(key) || staysInWorkspace(key, binding, target)) return [];
        if (ownersOf(target).some((owner) => owner.key === key)) return [];
        const columns = nullableTie(binding)
          .map(({ name }) => name)
          .join(" or ");
        return [
          {
            reason: "unowned_rows",
            ...pointingAt(key, target, belongs(target, row, workspaceId, { scope: "sole" }), isUnowned(binding, other)),
            explain: (found) =>
              `${describeKey(key)} ties this workspace to ${found} in which ${columns} is null; fill it in, or declare the table with a where that says whose such rows are`,
          },
        ];
      }),
    );
}

/** Rows that are about to be erased or exported, as `scope` says, and that name another workspace. */
export function otherWorkspaceSearches(
  model: Model,
  workspaceId: string,
  among: readonly Binding[],
  scope: "erased" | "exported",
): Search[] {
  return among
    .filter((binding) => workspaceKeys(model, binding).length > 0)
    .map((binding) => ({
      reason: "other_workspace",
      table: binding.table,
      over: binding,
      rows: (piece) => sql.fragment`
        from ${source(piece, other)}
        where ${belongs(binding, other, workspaceId, { scope })} and ${namesAnother(model, binding, other, workspaceId)}`,
      explain: (found) => explainNamesAnother(model, binding, found),
    }));
}

/** Rows that will stay, and that point at rows that are to go. */
export function referrerSearches(model: Model, workspaceId: string, target: Binding): Search[] {
  const decided = [...target.accepted, ...keepersOf(target), ...ownersOf(target).map(({ key }) => key)];
  return target.table.incoming.flatMap((key): Search[] => {
    const from = model.bindings.get(key.from.table);
    if (decided.includes(key) || (from && isPurged(from) && staysInWorkspace(key, from, target))) return [];
    const letsGo = from && (isPurged(from) || clearsLink(from, key));
    const stays = allOf([
      letsGo ? sql.fragment`(${belongs(from, other, workspaceId)}) is not true` : always,
      // Those are reported as unowned.
      from && !mayBeShared(target) && !staysInWorkspace(key, from, target)
        ? sql.fragment`not ${isUnowned(from, other)}`
        : always,
    ]);
    return [
      {
        reason: "still_referenced",
        ...pointingAt(key, target, belongs(target, row, workspaceId), stays),
        explain: (found) =>
          `${describeKey(key)} points at rows that are to go from ${found}: ${whoPoints(model, target, key)}`,
      },
    ];
  });
}

/** Rows that the service could not hand to a hook, or whose large objects its role may not unlink. */
export function unmanageableSearches(binding: Binding, workspaceId: string, maxRowBytes: number): Search[] {
  const { table, declaration, largeObjects } = binding;
  const search = (reason: string, condition: Sql, explain: Search["explain"]): Search => ({
    reason,
    table,
    over: binding,
    explain,
    rows: (piece) =>
      sql.fragment`from ${source(piece, other)} where ${belongs(binding, other, workspaceId)} and ${condition}`,
  });
  const notOurs = largeObjects.map((column) =>
    search(
      "missing_grant",
      sql.fragment`exists (select from pg_largeobject_metadata tenure_object
                           where tenure_object.oid = ${field(other, column)} and not pg_has_role(lomowner, 'usage'))`,
      (found) =>
        `Only its owner can unlink the large object in ${column.name} of ${found}; make the service's role a member of the role that owns it`,
    ),
  );
  if (declaration.beforeDelete === undefined) return notOurs;
  const tooLarge = sql.fragment`${hookBytes(binding, other)} > ${maxRowBytes}`;
  return [...notOurs, search("row_too_large", tooLarge, (found) => `${tooLargeForHook(table, maxRowBytes)}: ${found}`)];
}
