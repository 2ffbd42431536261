import { type Column, describeKey, type ForeignKey, isQuantity, selfKeys } from "../catalog/catalog.ts";
import { ownerName } from "../catalog/names.ts";
import { piecesOf } from "../catalog/tally.ts";
import {
  type Binding,
  type BoundParticipant,
  carriersOf,
  clearsLink,
  dependedOn,
  dependentsOf,
  isAnonymized,
  isPurged,
  type Link,
  mentionedBy,
  type Model,
  ownersOf,
  type Stage,
  tablesOnRoute,
  withOwned,
} from "../participants/model.ts";
import { onlyMentions } from "../participants/people.ts";
import { orderBy, type Precedence } from "./order.ts";

type Bindings = Model["bindings"];
type Planned = Pick<BoundParticipant, "name" | "bindings" | "stages">;

interface Edge extends Precedence<Binding> {
  /** The key or declaration behind it, for messages. */
  cause: string;
  /** The table whose rows point, and how to make them stop; set if the edge can be broken. */
  breakable?: { binding: Binding; link: Link };
  accepted?: boolean;
  /** What would take the edge away, where that is not to make its key nullable. */
  remedy?: string;
}

/** Orders the participants and their tables by the catalog's keys, and lists what no order can solve. */
export function planPurge(
  names: readonly string[],
  bindings: Bindings,
  builtIn: string,
): { participants: Planned[]; faults: string[] } {
  const all = [...bindings.values()].sort((a, b) => (a.table.name < b.table.name ? -1 : 1));
  const edges = all.flatMap((binding) => edgesFrom(bindings, binding));
  const faults = all.flatMap((binding) => faultsOf(bindings, binding, builtIn));

  // A retained row is anonymised before the rows that mention it go, unless the keys forbid that order.
  const beforeMentions = all.flatMap((binding) =>
    mentionedBy(binding)
      .flatMap(erasedWith)
      .flatMap((later) => erasedWith(binding).map((first): Edge => ({ first, later, cause: "", accepted: true }))),
  );

  const between = [...edges, ...beforeMentions]
    .filter((edge) => edge.first.participant !== edge.later.participant)
    .sort((a, b) => Number(a.accepted ?? false) - Number(b.accepted ?? false))
    .map((edge) => ({ ...edge, first: edge.first.participant, later: edge.later.participant }));
  const others = names.filter((name) => name !== builtIn).sort();
  const fenced = names.includes(builtIn) ? [builtIn] : [];
  const fences = fenced.flatMap((first) =>
    others.map((later) => ({ first, later, cause: `${first} going first`, accepted: false })),
  );
  const { order, dropped } = orderBy([...fenced, ...others], [...fences, ...between]);
  for (const { edge, cycle } of dropped.filter((each) => !each.edge.accepted)) {
    const involved = `The participants ${edge.first} and ${edge.later} each need the other purged first`;
    faults.push(`${involved}, because of ${causes(cycle)}; declare those tables in one participant`);
  }

  const participants = order.map((name) => {
    const own = all.filter((binding) => binding.participant === name);
    const isWithin = ({ first, later }: Edge): boolean => first.participant === name && later.participant === name;
    return { name, ...planTables(bindings, own, edges.filter(isWithin), beforeMentions.filter(isWithin), faults) };
  });
  return { participants, faults: [...new Set(faults)] };
}

function planTables(
  bindings: Bindings,
  own: Binding[],
  edges: Edge[],
  preferred: Edge[],
  faults: string[],
): Omit<Planned, "name"> {
  const carriers = own.filter((binding) => isPurged(binding) && binding.route.kind !== "ownedBy");
  const nodes = [...own.filter(isAnonymized), ...carriers];
  const firmFirst = edges.toSorted((a, b) => Number(a.breakable !== undefined) - Number(b.breakable !== undefined));
  const { dropped, order: byKeys } = orderBy(nodes, firmFirst);
  for (const { cycle } of dropped.filter(({ edge }) => edge.breakable === undefined)) {
    const remedies = new Set(cycle.flatMap(({ remedy }) => remedy ?? []));
    const nullable = `make ${remedies.size > 0 ? "another" : "one"} of the keys nullable, other than one that ties rows to their workspace, with no CHECK, MATCH FULL or NULLS NOT DISTINCT against the null`;
    faults.push(`The cycle of ${causes(cycle)} cannot be broken; ${[...remedies, nullable].join("; or ")}`);
  }

  // What depends on a table goes before that is unlinked. Where the keys forbid it, `unlinkNext` sees that no row is lost.
  const beforeUnlinking = dropped.flatMap(({ edge: { breakable, later } }) =>
    (breakable ? dependentsOf(bindings, [breakable.binding.table]) : [])
      .flatMap(carriersOf)
      .filter((first) => carriers.includes(first))
      .map((first) => ({ first, later })),
  );
  const optional = [...beforeUnlinking, ...preferred];
  const order =
    optional.length > 0 ? orderBy<Binding, Precedence<Binding>>(nodes, [...firmFirst, ...optional]).order : byKeys;

  const stages = order.flatMap((binding) => [
    ...dropped.flatMap(({ edge }) => (edge.later === binding && edge.breakable ? [unlinking(edge.breakable)] : [])),
    ...stagesOf(bindings, binding),
  ]);
  // An owned table comes after the last of its owners.
  const purged = [
    ...new Set(
      order
        .filter(isPurged)
        .flatMap((binding) => withOwned(bindings, binding))
        .reverse(),
    ),
  ].reverse();
  return { stages: stages.flatMap(byPiece), bindings: [...new Set([...purged, ...own])] };
}

/** A table with very many partitions gets a stage for each, unless its rows point at each other across them. */
function byPiece(stage: Stage): Stage[] {
  if (stage.kind === "leaves" || stage.kind === "loops") return [stage];
  return piecesOf(stage.binding).map((binding) => ({
    ...stage,
    binding,
    id: binding.partition ? `${stage.id} ${binding.partition.oid}` : stage.id,
  }));
}

/** Rows that point at each other go leaves first, with no update. Only rows in a loop have their link cleared. */
function stagesOf(bindings: Bindings, binding: Binding): Stage[] {
  const { name } = binding.table;
  if (isAnonymized(binding)) return [{ id: `anonymize ${name}`, kind: "anonymize", binding }];
  const keys = selfKeys(binding.table);
  if (keys.length === 0) return [{ id: `rows ${name}`, kind: "rows", binding }];
  const links = keys.flatMap((key) => linkOf(bindings, binding, key) ?? []);
  return [
    { id: `leaves ${name}`, kind: "leaves", binding },
    ...links.map((link) => unlinking({ binding, link })),
    { id: `unlinked leaves ${name}`, kind: "leaves", binding },
    { id: `loops ${name}`, kind: "loops", binding },
  ];
}

function unlinking({ binding, link }: { binding: Binding; link: Link }): Stage {
  return { id: `unlink ${binding.table.name} ${link.key.name}`, kind: "unlink", binding, link };
}

/** The tables in whose stages this one's rows are deleted or anonymised. */
function erasedWith(binding: Binding | undefined): Binding[] {
  if (binding === undefined) return [];
  return isAnonymized(binding) ? [binding] : carriersOf(binding);
}

function edgesFrom(bindings: Bindings, binding: Binding): Edge[] {
  const towards = (target: Binding | undefined, edge: Omit<Edge, "first" | "later">): Edge[] =>
    erasedWith(binding).flatMap((first) => erasedWith(target).map((later) => ({ first, later, ...edge })));

  const byKey = binding.table.outgoing.flatMap((key) => {
    const target = bindings.get(key.to.table);
    if (target === undefined || !isPurged(target) || ownersOf(target).some((owner) => owner.key === key)) return [];
    const cause = describeKey(key);
    if (!isPurged(binding)) {
      // A link that anonymize clears must be cleared before the rows that it points at go.
      const remedy = `${binding.table.name} is anonymised after what depends on it, yet before ${target.table.name} is purged, so retain that too`;
      return clearsLink(binding, key) ? towards(target, { cause, remedy }) : [];
    }
    if (target === binding && binding.route.kind !== "ownedBy") return [];
    const link = linkOf(bindings, binding, key);
    const breakable = link && { binding, link };
    const remedy = link ? undefined : (freeingLink(bindings, binding, key) ?? becomingOwner(binding, key, target));
    return towards(target, { cause, breakable, remedy, accepted: target.accepted.includes(key) });
  });
  const byDeclaration = dependedOn(binding).flatMap((table) =>
    towards(bindings.get(table), { cause: `dependsOn (${binding.table.name} -> ${table.name})` }),
  );
  return [...byKey, ...byDeclaration];
}

/** What to do about a key that may be null, but that is not cleared because a `where` reads it. */
function freeingLink(bindings: Bindings, binding: Binding, key: ForeignKey): string | undefined {
  for (const column of key.from.columns.filter(({ clearable }) => clearable)) {
    const readers = readersOf(bindings, binding, column).map(({ table }) => table.name);
    if (readers.length === 0) continue;
    return `${binding.table.name}.${column.name} cannot be set to null while the where of ${readers.join(" and of ")} reads it, so find those rows without it`;
  }
  return undefined;
}

/** An owned row goes with its last owner, so a key that is among the owners sets no order. */
function becomingOwner(binding: Binding, key: ForeignKey, target: Binding): string | undefined {
  const fits = target.route.kind === "ownedBy" && key.from.columns.length === 1 && key.weakness === null;
  if (!fits || tablesOnRoute(binding).includes(target.table)) return undefined;
  const add = `add ${JSON.stringify(ownerName(key))} to the ownedBy`;
  return onlyMentions(key, binding.declaration)
    ? `${add} and acceptOwners of ${target.table.name}, if everyone that it names is the workspace's own`
    : `${add} of ${target.table.name}`;
}

function faultsOf(bindings: Bindings, binding: Binding, builtIn: string): string[] {
  const { table, route } = binding;
  const faults: string[] = [];
  if (isPurged(binding)) {
    faults.push(...table.deleteRules.map((rule) => `the rule ${rule} rewrites its deletes; drop it, or use a trigger`));
    for (const key of table.incoming.filter(actsLoosely)) {
      faults.push(
        `${describeKey(key)} has a nondeterministic collation on its referencing side alone, so a delete would reach rows that point at others; give both sides one collation`,
      );
    }
  } else {
    const owners = ownersOf(binding).map(({ owner }) => owner.table);
    const parents = [...(route.kind === "through" ? [route.parent.table] : []), ...owners, ...binding.dependsOn];
    for (const parent of parents.flatMap((each) => bindings.get(each) ?? []).filter(isPurged)) {
      faults.push(`it is retained, but found by way of ${parent.table.name}, which is purged; retain that too`);
    }
  }
  for (const column of [...binding.anonymous.keys()].filter((each) => isTie(bindings, binding, each))) {
    faults.push(`anonymize cannot set ${column.name}: it says whose a row is`);
  }
  const undecided = undecidedColumns(binding).map(({ name }) => name);
  if (undecided.length > 0) {
    faults.push(
      `${undecided.join(", ")} can hold text, and would outlive an erasure; add each to anonymize or, if it may stay, to keep: ${JSON.stringify(undecided)}`,
    );
  }
  for (const key of binding.accepted) {
    const referrer = bindings.get(key.from.table);
    const cleared = key.from.columns.filter(({ name }) => key.setsNull.includes(name));
    if (referrer !== undefined && cleared.some((column) => isTie(bindings, referrer, column))) {
      faults.push(`${describeKey(key)} would cut rows off from their workspace; remove it from acceptSetNull`);
    }
  }
  if (binding.participant === builtIn) {
    for (const key of table.incoming.filter(({ from }) => bindings.get(from.table)?.participant !== builtIn)) {
      faults.push(`it is purged first, so no outside key may point at it; drop ${describeKey(key)}`);
    }
  }
  return faults.map((fault) => `${binding.participant}: ${table.name}: ${fault}`);
}

/** In a table that has `anonymize`, the columns that can hold text and that nobody has decided on. */
function undecidedColumns({ table, declaration, route, anonymous, largeObjects }: Binding): Column[] {
  if (declaration.anonymize === undefined) return [];
  const ties = route.kind === "workspace" ? [route.column] : route.kind === "through" ? route.key.from.columns : [];
  // A generated column is made from others of its row, each of which has its own decision.
  return table.columns.filter(
    (column) =>
      (canHoldText(column) || largeObjects.includes(column)) &&
      column.filledBy !== "generated" &&
      !ties.includes(column) &&
      !anonymous.has(column) &&
      !declaration.keep?.includes(column.name),
  );
}

/** Any type whose values have no fixed size is taken to, so that an extension's types count too. */
function canHoldText({ type, element, variable }: Column): boolean {
  return (variable || type === "name") && !isQuantity(element ?? type) && element !== "uuid";
}

/** PostgreSQL checks such a key under the referenced column's collation, but runs its actions under the other's. */
function actsLoosely({ from, to }: ForeignKey): boolean {
  return from.columns.some((column, index) => !column.deterministic && to.columns[index]?.deterministic);
}

function causes(cycle: readonly { cause: string }[]): string {
  return cycle.map(({ cause }) => cause).join(" and ");
}

/** True if some row's way to its workspace runs through this column, so that clearing it would lose the row. */
function isTie(bindings: Model["bindings"], binding: Binding, column: Column): boolean {
  const { route } = binding;
  if (route.kind === "workspace" && route.column === column) return true;
  if (route.kind === "through" && route.key.from.columns.includes(column)) return true;
  if (readersOf(bindings, binding, column).length > 0) return true;
  return [...bindings.values()].some((each) => ownersOf(each).some(({ key }) => key.from.columns.includes(column)));
}

/** The tables whose `where` names this column of `binding`. */
function readersOf(bindings: Bindings, binding: Binding, column: Column): Binding[] {
  const named = new RegExp(`(?<!\\w)${RegExp.escape(column.name)}(?!\\w)`, "i");
  return [...bindings.values()].filter(
    (each) =>
      each.route.kind === "where" &&
      (each === binding || each.dependsOn.includes(binding.table)) &&
      named.test(each.route.text),
  );
}

/** How to make the rows of `binding` stop pointing along `key`; undefined if there is no safe way. */
export function linkOf(bindings: Model["bindings"], binding: Binding, key: ForeignKey): Link | undefined {
  const free = key.from.columns.filter(
    (column) =>
      column.clearable &&
      !isTie(bindings, binding, column) &&
      // ON UPDATE actions would carry the change into other rows.
      !binding.table.incoming.some(({ to }) => to.columns.includes(column)),
  );
  const enough = key.matchFull ? free.length === key.from.columns.length : free.length > 0;
  return enough ? { key, columns: free } : undefined;
}
