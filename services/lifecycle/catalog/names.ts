import type { Catalog, ForeignKey, QualifiedName, Table } from "./catalog.ts";

/** `schema.table`, letter for letter. A part is quoted only where a dot or a quote in it would make that ambiguous. */
export function tableName(path: readonly string[]): string {
  return path.map((part) => (/[."]/.test(part) ? quoted(part) : part)).join(".");
}

export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

/** The parts of a dotted name, each with or without double quotes. Case is kept. Empty if it is malformed. */
export function nameParts(name: string): string[] {
  const parts = [...`.${name}`.matchAll(/\.(?:"((?:[^"]|"")+)"|([^."]+))/gy)];
  const whole = parts.reduce((length, [text]) => length + text.length, 0) === name.length + 1;
  return whole ? parts.map(([, inQuotes, bare]) => bare ?? (inQuotes as string).replaceAll('""', '"')) : [];
}

export function findTable(catalog: Catalog, parts: readonly string[]): Table | undefined {
  return parts.length === 2 ? catalog.byName.get(tableName(parts as QualifiedName)) : undefined;
}

/** Says that there is no such table, and which one may have been meant. */
export function noSuchTable(catalog: Catalog, name: string): string {
  const bare = nameParts(name).at(-1)?.toLowerCase();
  const similar = catalog.tables.find(({ path }) => path[1].toLowerCase() === bare);
  const hint = similar ? `did you mean ${similar.name}?` : "write schema.table, and for a partition name its root";
  return `there is no table ${name}; ${hint}`;
}

/** For SQL that a person will run. */
export function sqlName(path: QualifiedName): string {
  return path.map(quoted).join(".");
}

/** `hostOrgId` and `host_org_id` are both `host org id`. */
export function wordsOf(name: string): string {
  return name
    .replace(/([a-z\d])([A-Z])/g, "$1 $2")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]+/gu, " ")
    .trim();
}

/** A key of one column, as `ownedBy` names it. */
export function ownerName({ from }: ForeignKey): string {
  return `${from.table.name}.${tableName(from.columns.map(({ name }) => name))}`;
}
