// What happens to one record before it is staged: what is to be redacted is blanked, and each secret is noted, so that
// one refusal can list them all.

import { failedPrecondition } from "../../../libs/shared/errors.ts";
import type { SecretRules, SecretShape } from "../../../libs/shared/participant.ts";
import { type Column, isQuantity } from "../catalog/catalog.ts";
import { findSecretKeys, isJsonText, isSecretEntry, KeyFilter, redacted } from "./json-keys.ts";
import { entriesOf, stringAt, TooIntricate } from "./json-scan.ts";
import { isDecided, labelsByColumn, longestName, plainName, whereToDecide } from "./secret-names.ts";
import { findSecret, findSecretInJson, mightHoldSecret, nameRow } from "./secrets.ts";

/** A record's values by column, each as JSON text. */
type Fields = Map<string, string>;

interface Value {
  json: string;
  /** The string that it is, if it is one. */
  text: string | undefined;
}

/** What is known of a table's records. Those of a dataset's own reader may each have columns of their own. */
export interface Shape {
  columns: readonly Column[];
  /** The columns by which a message names a row. */
  key: readonly string[];
}

/** One thing to decide about a column. */
interface Fault {
  /** The first row that has it. */
  row: string;
  /** The names of secrets that were found, by their plain names. Empty for a fault of another sort. */
  names: Map<string, string>;
  explain(names: readonly string[]): string;
}

const [mostFaults, mostNames] = [100, 100];
const stopped = "so the part was not staged";
/** Redacting copies a row several times. At this share of the default limit for a row, the service stays under 256 MB. */
const redactedShare = 7 / 8;

export class RecordCheck {
  readonly #filter = new KeyFilter();
  readonly #faults = new Map<string, Fault>();
  readonly #dataset: string;
  readonly #rules: SecretRules;
  readonly #shape: Shape | undefined;
  readonly #maxRowBytes: number;
  readonly #labels: ReadonlyMap<string, string[]> | undefined;
  readonly #redacted: ReadonlyMap<string, ReadonlySet<string>>;
  readonly #allowed: ReadonlyMap<string, ReadonlySet<string>>;

  constructor(dataset: string, rules: SecretRules, shape: Shape | undefined, maxRowBytes: number) {
    this.#maxRowBytes = maxRowBytes;
    this.#dataset = dataset;
    this.#rules = rules;
    this.#shape = shape;
    this.#labels =
      shape &&
      labelsByColumn(
        dataset,
        shape.columns.filter(({ type, element }) => !isQuantity(element ?? type)).map(({ name }) => name),
      );
    this.#redacted = plainNames(rules.redact);
    this.#allowed = plainNames(rules.allowNames);
  }

  /** False if these lines can be staged as they are, which is far quicker to tell than by checking each. */
  needsLook(lines: string): boolean {
    if (this.#labels?.size !== 0 || this.#redacted.size > 0) return true;
    return mightHoldSecret(lines) || this.#filter.mightHoldSecretKey(lines);
  }

  get hasFaults(): boolean {
    return this.#faults.size > 0;
  }

  /** Call it before anything that was checked is staged. */
  refuseFaults(): void {
    if (!this.hasFaults) return;
    const lines = [...this.#faults.values()].map(
      ({ row, names, explain }) => `${row}, ${explain([...names.values()])}, ${whereToDecide(this.#dataset)}`,
    );
    throw failedPrecondition("secret_found", lines.join("\n"));
  }

  /** The line as it is staged. `number` is its place in the part, from 1. */
  checked(line: string, number: number): string {
    const fields: Fields = new Map();
    try {
      for (const { name, isLabel, start, end, depth } of entriesOf(line))
        if (depth === 1 && !isLabel) fields.set(name ?? String(fields.size), line.slice(start, end));
      if (this.#redacted.size > 0 && bytesInMemory(line) > this.#maxRowBytes * redactedShare) {
        const message = `${this.#nameOf(fields, number)}, is too large to redact, ${stopped}; omit its largest column, or raise TENURE_LIFECYCLE_MAX_ROW_MB`;
        throw failedPrecondition("row_too_large", message);
      }
      return this.#checkFields(fields, number) ?? line;
    } catch (error) {
      if (!(error instanceof TooIntricate)) throw error;
      const message = `${this.#nameOf(fields, number)}, has JSON that ${error.message} to be checked for secrets, ${stopped}; simplify the value, or omit its column`;
      throw failedPrecondition("row_too_large", message);
    }
  }

  /** Returns a new line if anything was blanked. */
  #checkFields(fields: Fields, number: number): string | undefined {
    const labels = this.#labels ?? labelsByColumn(this.#dataset, [...fields.keys()]);
    // A value may be many megabytes, so each is decoded only once, and the line is put together without copying.
    let [staged, changed] = ["", false];
    for (const [column, json] of fields) {
      const names = (labels.get(column) ?? []).flatMap((label) => textOf(fields.get(label)) ?? []);
      const value = this.#blanked(column, valueOf(json), names);
      this.#search(column, value, names, () => this.#nameOf(fields, number));
      changed ||= value.json !== json;
      staged += `${staged === "" ? "{" : ","}${JSON.stringify(column)}:${value.json}`;
    }
    return changed ? `${staged}}` : undefined;
  }

  /** `names` are what the row's other columns call the value. */
  #blanked(column: string, value: Value, names: readonly string[]): Value {
    const keys = this.#redacted.get(column);
    if (keys === undefined) return value;
    if (names.some((name) => keys.has(plainName(name)))) {
      // An import has to be able to load the row.
      const { notNull, element, type = "" } = this.#shape?.columns.find(({ name }) => name === column) ?? {};
      return valueOf(!notNull ? "null" : element ? "[]" : type.startsWith("json") ? '"null"' : '""');
    }
    if (value.text === undefined) return valueOf(redacted(value.json, keys));
    const text = isJsonText(value.text) ? redacted(value.text, keys) : value.text;
    return text === value.text ? value : { json: JSON.stringify(text), text };
  }

  #search(column: string, { json, text }: Value, names: readonly string[], row: () => string): void {
    const note = (sort: string, explain: Fault["explain"], name?: string): void => {
      const id = `${sort} ${column}`;
      const fault = this.#faults.get(id) ?? { row: row(), names: new Map<string, string>(), explain };
      if (this.#faults.size < mostFaults) this.#faults.set(id, fault);
      if (name === undefined || fault.names.size === mostNames) return;
      const shown = JSON.stringify(name.length > longestName || findSecret(name) ? "..." : name);
      fault.names.set(plainName(shown), shown);
    };
    const { allowSecrets = {} } = this.#rules;
    const inName = findSecret(column);
    const shapes = Object.hasOwn(allowSecrets, column) ? [allowSecrets[column] ?? []].flat() : [];
    const nextShape = (): SecretShape | undefined =>
      text === undefined ? findSecretInJson(json, shapes) : findSecret(text, shapes);
    const holds = (subject: string, shape: SecretShape): string =>
      `${subject} holds what looks like a secret (${shape}), ${stopped}; remove the value, or omit the column, redact its key or list the shape in allowSecrets`;
    if (inName !== undefined) return note("name", () => holds("the name of a column", inName));
    for (let shape = nextShape(); shape !== undefined; shape = nextShape()) {
      const message = holds(`column ${column}`, shape);
      note(shape, () => message);
      shapes.push(shape);
    }

    const quoted = JSON.stringify(column);
    if (this.#shape === undefined && isSecretEntry(column, json) && !isDecided(this.#rules, column)) {
      const message = `column ${column} has a secret's name, ${stopped}; leave it out of the records, or write allowNames: { ${quoted}: true }`;
      return note("column", () => message);
    }
    const allowed = this.#allowed.get(column) ?? new Set();
    if (allowed.has("*")) return;
    for (const label of names.filter((name) => isSecretEntry(name, asSetting(json)) && !allowed.has(plainName(name))))
      note("label", explainNames(column, "the value of"), label);
    for (const key of isJsonText(text ?? json) ? findSecretKeys(text ?? json, allowed) : [])
      note("key", explainNames(column, "the JSON key"), key);
  }

  #nameOf(fields: Fields, number: number): string {
    const key = this.#shape?.key ?? [];
    const named = nameRow(
      key,
      key.map((name) => textOf(fields.get(name)) ?? fields.get(name)),
    );
    return `${this.#dataset}, ${named === undefined ? `record ${number} of the part` : `row ${named}`}`;
  }
}

function explainNames(column: string, what: "the value of" | "the JSON key"): Fault["explain"] {
  return (names) => {
    const [listed, isOne] = [names.join(", "), names.length === 1];
    const found = isOne
      ? `${what} ${listed}, which is a secret's name`
      : `${what.replace(/value|key/, "$&s")} ${listed}, which are secrets' names`;
    return `column ${column} has ${found}, ${stopped}; write redact: { ${JSON.stringify(column)}: [${listed}] } to blank ${isOne ? "it" : "them"}, or the same under allowNames ${isOne ? "if it is" : "for each that is"} no secret`;
  };
}

/** One character beyond Latin-1 makes V8 keep the whole text at two bytes a character. */
function bytesInMemory(text: string): number {
  return text.length * (/[\u0100-\uffff]/.test(text) ? 2 : 1);
}

function valueOf(json: string): Value {
  return { json, text: textOf(json) };
}

function textOf(json: string | undefined): string | undefined {
  return json === undefined ? undefined : stringAt(json, { start: 0, end: json.length });
}

/** A table of settings keeps switches and small numbers as text too. This gives them as the JSON that they stand for. */
function asSetting(json: string): string {
  return /^"(true|false|null|on|off|yes|no|\{\}|\[\]|\\"\\")"$/i.test(json)
    ? "null"
    : json.replace(/^"(\d{1,5})"$/, "$1");
}

function plainNames(byColumn: SecretRules["allowNames"] = {}): Map<string, Set<string>> {
  return new Map(
    Object.entries(byColumn).map(([column, keys]) => [column, new Set(keys === true ? [] : keys.map(plainName))]),
  );
}
