import { isSqlToken, sql } from "slonik";
import { messageOf } from "../../../libs/shared/errors.ts";
import type { AnonymousValue, TableDeclaration } from "../../../libs/shared/participant.ts";
import { type Catalog, type Column, columnOf, type ForeignKey, type Table } from "../catalog/catalog.ts";
import { pagingKey } from "../catalog/keyset.ts";
import { findTable, nameParts, noSuchTable } from "../catalog/names.ts";
import { areTogether } from "../catalog/sharding.ts";
import { row, type Sql, valueFor } from "../catalog/table-sql.ts";
import { type Binding, isPurged, type Owner, type Route } from "./model.ts";
import { onlyMentions } from "./people.ts";
import { whyUnreadable } from "./sharding-faults.ts";
import { sampleId } from "./workspace-match.ts";
import { workspaceRoute } from "./workspace-route.ts";

export interface Declared {
  participant: string;
  declaration: TableDeclaration;
}

class Mismatch extends Error {}

/** Matches each declaration with the catalog. One that does not match gives all its faults in place of a binding. */
export function bindTables(
  catalog: Catalog,
  record: Table,
  declared: ReadonlyMap<Table, Declared>,
  shared: ReadonlySet<Table>,
): Map<Table, Binding | string[]> {
  /** A table that is being bound has an empty list. */
  const bound = new Map<Table, Binding | string[]>();

  function bindingOf(table: Table): Binding {
    if (!declared.has(table)) throw new Mismatch(`its route leads to ${table.name}, which no participant declares`);
    const binding = bound.get(table) ?? bind(table);
    if (!Array.isArray(binding)) return binding;
    throw new Mismatch(
      binding.length === 0 ? `its route circles back to ${table.name}` : `fix ${table.name}, on its route`,
    );
  }

  function bind(table: Table): Binding | string[] {
    const { participant, declaration } = declared.get(table) as Declared;
    const { acceptOtherWorkspaces = [], acceptSetNull = [], acceptTriggers = [], dependsOn = [] } = declaration;
    const { anonymize = {}, keep = [], omit = [], allowSecrets, redact = {}, allowNames, createdAt } = declaration;
    const faults: string[] = [];
    bound.set(table, []);

    /** Goes on past an item that does not match, so that one report has them all. */
    function each<Item, Result>(items: readonly Item[], match: (item: Item) => Result): Result[] {
      return items.flatMap((item) => {
        try {
          return [match(item)];
        } catch (error) {
          if (!(error instanceof Mismatch)) throw error;
          faults.push(error.message);
          return [];
        }
      });
    }

    const named = [...omit, ...Object.keys({ ...allowSecrets, ...allowNames }), ...acceptOtherWorkspaces, ...keep];
    each(named, (name) => requireColumn(table, name));
    each(Object.keys(redact), (name) => requireJson(table, name));
    each(createdAt === undefined ? [] : [createdAt], (name) => requireTime(table, name));
    each(acceptTriggers, (name) => requireTrigger(table, name));
    each([declaration.ownedBy ?? []].flat(), (name) => ownerOf(table, name));
    const accepted = each(acceptSetNull, (name) => setNullKeys(table, name)).flat();
    const [route] = each([table], () => routeOf(table, declaration, accepted));
    const rest = {
      dependsOn: each(dependsOn, (name) => requireTable(catalog, nameParts(name), name)),
      largeObjects: each([table], () => largeObjectColumns(table, declaration)).flat(),
      anonymous: new Map(each(Object.entries(anonymize), (entry) => anonymousValue(table, declaration, entry))),
    };
    let result: Binding | string[] = [...new Set(faults)];
    if (route !== undefined && faults.length === 0) {
      // Where several spellings are one workspace's, the rest of a unique key is not unique without the column.
      const workspace = route.kind === "workspace" && route.comparedAs === route.column ? route.column : undefined;
      const key = pagingKey(table, workspace, omit);
      const binding: Binding = { table, participant, declaration, route, key, accepted, ...rest };
      const unreadable = whyUnreadable(binding);
      result = unreadable === undefined ? binding : [unreadable];
    }
    bound.set(table, result);
    return result;
  }

  function routeOf(
    table: Table,
    { workspace, through, where, ownedBy = [], retain }: TableDeclaration,
    accepted: readonly ForeignKey[],
  ): Route {
    if (workspace !== undefined) {
      const own = { table, column: requireColumn(table, workspace) };
      const route = workspaceRoute(
        catalog,
        record,
        own,
        (target) => declared.get(target.table)?.declaration.workspace === target.column.name,
      );
      if (typeof route === "string") throw new Mismatch(route);
      return route;
    }
    if (where !== undefined) return { kind: "where", condition: where, text: conditionText(where, record) };
    if (through !== undefined) {
      const key = keyOn(table, [through].flat(), (each) => each.to.table !== table);
      return { kind: "through", key, parent: bindingOf(key.to.table) };
    }
    const owners = [ownedBy].flat().map((name) => ownerOf(table, name));
    if (retain === undefined && !owners.some(({ owner }) => isPurged(owner))) {
      throw new Mismatch("all its owners are retained, so it is never purged; give it retain too");
    }
    const keepers = table.incoming.filter((key) => shared.has(key.from.table) && !accepted.includes(key));
    return { kind: "ownedBy", owners, keepers, mentions: [] };
  }

  function ownerOf(table: Table, name: string): Owner {
    const parts = nameParts(name);
    if (parts.length !== 3) throw new Mismatch(`write ownedBy as schema.table.column, not ${name}`);
    const referrer = requireTable(catalog, parts.slice(0, 2), parts.slice(0, 2).join("."));
    const key = keyOn(referrer, parts.slice(2), ({ to }) => to.table === table && to.columns.length === 1);
    const { participant, declaration } = declared.get(table) as Declared;
    const alone = [declaration.ownedBy].flat().length === 1;
    if (onlyMentions(key, declared.get(referrer)?.declaration, alone) && !declaration.acceptOwners?.includes(name)) {
      throw new Mismatch(
        `ownedBy has ${name}, which looks as if it only mentions a person, so an erasure would delete staff who merely acted in the workspace; take it out or, if everyone that it names is the workspace's own, add acceptOwners: [${JSON.stringify(name)}]`,
      );
    }
    const owner = bindingOf(referrer);
    if (owner.participant === participant) return { key, owner };
    throw new Mismatch(`its owner ${referrer.name} is in the participant ${owner.participant}; put both in one`);
  }

  for (const table of declared.keys()) if (!bound.has(table)) bind(table);
  for (const binding of bound.values()) if (!Array.isArray(binding)) addMentions(binding, bound);
  return bound;
}

/** This comes after all binding, since the route of a table that mentions an `ownedBy` table may itself lead there. */
function addMentions({ table, route, accepted }: Binding, bound: ReadonlyMap<Table, Binding | string[]>): void {
  if (route.kind !== "ownedBy") return;
  for (const key of table.incoming) {
    const from = bound.get(key.from.table);
    if (from === undefined || Array.isArray(from) || accepted.includes(key) || !areTogether(table, from.table))
      continue;
    const isRoute =
      route.owners.some((each) => each.key === key) || (from.route.kind === "through" && from.route.key === key);
    if (!isRoute) route.mentions.push({ key, from });
  }
}

function requireTable(catalog: Catalog, parts: string[], name: string): Table {
  const table = findTable(catalog, parts);
  if (table === undefined) throw new Mismatch(noSuchTable(catalog, name));
  return table;
}

function requireColumn(table: Table, name: string): Column {
  const column = columnOf(table, name);
  if (column !== undefined) return column;
  throw new Mismatch(
    `${table.name} has no column ${name}; it has ${table.columns.map((each) => each.name).join(", ")}`,
  );
}

function requireJson(table: Table, name: string): void {
  const { type, element } = requireColumn(table, name);
  if (/^(jsonb?|text|varchar)$/.test(element ?? type)) return;
  throw new Mismatch(`redact names ${name}, a ${type}, which holds no JSON; omit the column`);
}

function requireTime(table: Table, name: string): void {
  if (/^(timestamptz|timestamp|date)$/.test(requireColumn(table, name).type)) return;
  throw new Mismatch(`createdAt names ${name}, which is not a timestamp or a date`);
}

/** The table's own triggers, and those of the tables that its deletes act on. */
export function triggersOf(table: Table): string[] {
  const acting = table.incoming.filter(({ action }) => action !== null);
  return [...new Set([...table.triggers, ...acting.flatMap(({ from }) => from.table.triggers)])];
}

function requireTrigger(table: Table, name: string): void {
  const known = triggersOf(table);
  if (known.includes(name)) return;
  throw new Mismatch(`acceptTriggers names ${name}, which is not a trigger here; it has ${known.join(", ") || "none"}`);
}

export function holdsOids({ type, element }: Column): boolean {
  return (element ?? type) === "oid";
}

/** Nothing in the catalog says whether an oid names a large object, so the declaration has to. */
function largeObjectColumns(table: Table, { largeObjects = {} }: TableDeclaration): Column[] {
  const open = table.columns
    .filter((column) => holdsOids(column) && !Object.hasOwn(largeObjects, column.name))
    .map(({ name }) => name);
  if (open.length > 0) {
    const entries = open.map((name) => `${JSON.stringify(name)}: true`).join(", ");
    throw new Mismatch(
      `${open.join(" and ")} may name a large object; write largeObjects: { ${entries} } to export and unlink it with its row, or false if it does not`,
    );
  }
  const columns = Object.keys(largeObjects)
    .map((name) => requireColumn(table, name))
    .filter(({ name }) => largeObjects[name]);
  const unfit = columns.find(({ type }) => type !== "oid");
  if (unfit === undefined) return columns;
  throw new Mismatch(
    `largeObjects names ${unfit.name}, which is not a single oid; set it to false, and unlink them in a trigger`,
  );
}

function anonymousValue(
  table: Table,
  { keep = [], largeObjects = {} }: TableDeclaration,
  [name, given]: [string, AnonymousValue],
): [Column, Sql | null] {
  const column = requireColumn(table, name);
  const refuse = (why: string): Mismatch => new Mismatch(`anonymize cannot set ${name}: ${why}`);
  if (keep.includes(name)) throw refuse("it is also in keep; remove one of the two");
  if (column.filledBy === "generated") throw refuse("it is generated; anonymize the columns that it is made from");
  if (largeObjects[name]) throw refuse("its large object would be left behind; move it to a table that is purged");
  if (table.incoming.some(({ to }) => to.columns.includes(column))) throw refuse("a foreign key points at it");
  if (given === null && column.notNull) throw refuse("it is NOT NULL; give it a value");
  if (given === null) return [column, null];
  const value = typeof given === "function" ? given(sql.identifier([row])) : given;
  if (typeof value !== "object") return [column, valueFor(column, String(value))];
  if (!isSqlToken(value)) throw refuse("its function must return sql.fragment`...`");
  return [column, sql.fragment`(${value}\n)::${sql.identifier([column.typeSchema, column.type])}`];
}

/** The one key of the whole table that is on exactly these columns or, failing that, on more that cannot be null. */
function keyOn(table: Table, names: string[], fits: (key: ForeignKey) => boolean): ForeignKey {
  const columns = names.map((name) => requireColumn(table, name));
  const candidates = table.outgoing.filter(
    (key) => fits(key) && key.from.partition === null && columns.every((each) => key.from.columns.includes(each)),
  );
  const covering = candidates.filter(({ weakness }) => weakness === null);
  const exact = covering.filter(({ from }) => from.columns.length === columns.length);
  const whole = covering.filter(
    ({ from, matchFull }) => matchFull || from.columns.every((each) => each.notNull || columns.includes(each)),
  );
  const [key, ...rest] = exact.length > 0 ? exact : whole;
  const subject = `${table.name} (${names.join(", ")})`;
  if (key === undefined && covering[0] !== undefined) {
    throw new Mismatch(
      `${subject} is only part of ${covering[0].name}, which a null in its other columns switches off; make those NOT NULL, or use where`,
    );
  }
  if (key === undefined && candidates[0] !== undefined) {
    throw new Mismatch(
      `${subject} has only the ${candidates[0].weakness} key ${candidates[0].name}, which does not tie a row to exactly one other; use workspace or where`,
    );
  }
  if (key === undefined) throw new Mismatch(`${subject} has no foreign key to follow; add one, or use where`);
  const rival = rest.find(({ to }) => to.table !== key.to.table);
  if (rival !== undefined) throw new Mismatch(`${subject} is in both ${key.name} and ${rival.name}; use where`);
  return key;
}

function setNullKeys(table: Table, name: string): ForeignKey[] {
  const keys = table.incoming.filter((key) => key.names.includes(name) && key.setsNull.length > 0);
  if (keys.length > 0) return keys;
  throw new Mismatch(`acceptSetNull names ${name}, but no ON DELETE SET NULL constraint of that name points here`);
}

function conditionText(where: NonNullable<TableDeclaration["where"]>, record: Table): string {
  const id = sampleId(record);
  let condition: ReturnType<typeof where>;
  try {
    condition = where(id, sql.identifier([row]));
  } catch (error) {
    throw new Mismatch(`where threw: ${messageOf(error)}`);
  }
  if (!isSqlToken(condition)) throw new Mismatch("where must return sql.fragment`...`");
  if ([condition.sql, ...condition.values].some((value) => String(value).includes(id))) return condition.sql;
  throw new Mismatch("where does not use the workspace's id, so it would match every workspace's rows");
}
