import { sql } from "slonik";
import { TenureError } from "../../../libs/shared/errors.ts";
import { describeKey, type ForeignKey } from "../catalog/catalog.ts";
import { allOf, always, other, pointsAt, row, type Scan, source, type Sql } from "../catalog/table-sql.ts";
import { anyIn, anyRow, type Question, tally, whereAny } from "../catalog/tally.ts";
import { type Binding, dependentsOf, isPurged, type Model, withOwned } from "../participants/model.ts";
import { explainNamesAnother, namesAnother, workspaceKeys } from "../participants/other-workspaces.ts";
import { belongs } from "../participants/ownership.ts";
import { type Batch, inBatch, type Purging } from "./batch.ts";
import { anyAwaiting } from "./overwrite.ts";
import { linkOf } from "./plan.ts";

/** Undoes the call's work, because rows that come earlier in the order have turned up or the schema has changed. */
export class StartOver extends Error {}

/**
 * Passes only if deleting the locked batch sets off no foreign key action, other than an accepted SET NULL. It must be
 * a statement after the lock's, to see the rows of writers that the lock waited for.
 */
export async function requireNoReferrers(purging: Purging, binding: Binding, batch: Batch): Promise<void> {
  const { tx, model, workspace } = purging;

  function purgedHere(key: ForeignKey): Sql {
    const referrer = model.bindings.get(key.from.table);
    if (referrer?.participant !== binding.participant || !isPurged(referrer)) return sql.fragment`false`;
    // Asking would be wrong for an `ownedBy` batch, whose owners this call has already deleted.
    if (referrer.route.kind === "through" && referrer.route.key === key) return always;
    return belongs(referrer, other, workspace.id);
  }

  function anyReferrer(key: ForeignKey, condition: Sql): Question {
    return anyIn({ table: key.from.table }, (piece) => referrersOf(binding, batch, key, piece, condition));
  }

  const keys = binding.table.incoming.filter(
    (key) => !binding.accepted.includes(key) || model.bindings.get(key.from.table)?.participant === binding.participant,
  );
  const held = await whereAny(tx, keys, (key) =>
    anyReferrer(key, binding.accepted.includes(key) ? purgedHere(key) : always),
  );
  const holding = held.map(([key]) => key);
  for (const key of holding.filter((each) => !binding.accepted.includes(each))) {
    const [foreign] = await tally(tx, [anyReferrer(key, sql.fragment`(${purgedHere(key)}) is not true`)]);
    if (foreign) throw stillReferenced(purging, binding, key);
  }
  if (holding[0] !== undefined) throw new StartOver(`new rows keep pointing along ${describeKey(holding[0])}`);
}

/** The FROM and WHERE that find the rows of `piece` which point at the batch from outside it, and meet `condition`. */
export function referrersOf(binding: Binding, batch: Batch, key: ForeignKey, piece: Scan, condition: Sql): Sql {
  const outside = key.from.table === binding.table ? [sql.fragment`not ${inBatch(binding, other, batch)}`] : [];
  return sql.fragment`
    from ${source(binding, row)}, lateral (
      select from ${source(piece, other)}
      where ${allOf([pointsAt(key, other, row), ...outside, condition])}) tenure_referrer
    where ${inBatch(binding, row, batch)}`;
}

function stillReferenced({ model }: Purging, binding: Binding, key: ForeignKey): TenureError {
  const referrer = model.bindings.get(key.from.table);
  const whose =
    referrer && isPurged(referrer) && referrer.participant !== binding.participant
      ? `a row of the participant ${referrer.participant}; purge that first or, if it is done, repoint the other workspace's row`
      : whoPoints(model, binding, key);
  const message = `Rows of ${binding.table.name} were not deleted: ${describeKey(key)} still points at them from ${whose}`;
  return new TenureError("failed_precondition", "still_referenced", message);
}

/** What sort of row points along `key` at rows that are to go, and what would let them. */
export function whoPoints({ bindings, catalog }: Model, binding: Binding, key: ForeignKey): string {
  const referrer = bindings.get(key.from.table);
  const accept = key.setsNull.length > 0 ? `, or list ${key.name} in acceptSetNull` : "";
  if (referrer === undefined && catalog.recordTables.includes(key.from.table))
    return `a workspace's record, which an erasure leaves; clear that column first, or give ${binding.table.name} retain${accept}`;
  if (referrer === undefined)
    return `a row of a table that no participant declares; remove or repoint that row${accept}`;
  if (isPurged(referrer)) return `a row that is not this workspace's; remove or repoint that row${accept}`;
  const link = linkOf(bindings, referrer, key)?.columns[0];
  const clear = link ? `, or give ${key.from.table.name} anonymize: { ${JSON.stringify(link.name)}: null }` : "";
  return `a retained row; give ${binding.table.name} retain too, with anonymize for its personal columns${clear}${accept}`;
}

/** Passes only if no row of the locked batch names another workspace, as one may have come to since the preflight. */
export async function requireNoOtherWorkspace(
  { tx, model, workspace }: Purging,
  binding: Binding,
  batch: Batch,
): Promise<void> {
  if (workspaceKeys(model, binding).length === 0) return;
  const naming = allOf([inBatch(binding, row, batch), namesAnother(model, binding, row, workspace.id)]);
  const [found] = await tally(tx, [anyRow(binding, naming)]);
  if (!found) return;
  const message = explainNamesAnother(model, binding, `a row of ${binding.table.name}`);
  throw new TenureError("failed_precondition", "other_workspace", message);
}

/** Passes only if every table that `dependsOn` this one has been erased: its rows could not be found afterwards. */
export async function requireNoDependents({ tx, model, workspace }: Purging, binding: Binding): Promise<void> {
  const going = isPurged(binding) ? withOwned(model.bindings, binding) : [binding];
  const dependents = dependentsOf(
    model.bindings,
    going.map(({ table }) => table),
  );
  const dependent = (await whereAny(tx, dependents, (each) => anyAwaiting(each, workspace.id)))[0]?.[0];
  if (dependent === undefined) return;
  if (dependent.participant === binding.participant)
    throw new StartOver(`${dependent.table.name} keeps getting new rows`);
  const message = `${dependent.table.name} depends on ${binding.table.name} and still has rows; purge the participant ${dependent.participant} first`;
  throw new TenureError("failed_precondition", "dependent_rows", message);
}
