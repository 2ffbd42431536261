import { buffer } from "node:stream/consumers";
import { createGzip } from "node:zlib";
import { failedPrecondition, TenureError } from "../../../libs/shared/errors.ts";
import type { SecretRules } from "../../../libs/shared/participant.ts";
import { findSecretKey, isSecretEntry, KeyFilter, parseExactly, redacted } from "./json-keys.ts";
import { isDecided, plainName, whereToDecide } from "./secret-names.ts";
import { findSecret, mightHoldSecret, nameRow } from "./secrets.ts";

/** A part ends with the record that takes it past this size, before compression. */
export const partBytes = 8 * 1024 * 1024;

// Buffers are used again, because V8 runs a full collection for every few dozen megabytes of new ones.
const spares: Buffer[] = [];
const [spareBytes, mostSpares] = [1024 * 1024, 16];

type Fields = Record<string, unknown>;

/** Redacts records, checks them for secrets and compresses them, on another thread, while the next are being read. */
export class PartWriter implements Disposable {
  records = 0;
  // Rows mostly repeat the ones just before them, so a window of 8 KiB finds as much, and sooner.
  readonly #gzip = createGzip({ level: 2, windowBits: 13, chunkSize: 256 * 1024 });
  readonly #body = buffer(this.#gzip);
  readonly #filter = new KeyFilter();
  readonly #dataset: string;
  readonly #rules: SecretRules | undefined;
  readonly #redacted: ReadonlyMap<string, ReadonlySet<string>>;
  readonly #allowedKeys: ReadonlyMap<string, ReadonlySet<string>>;

  /** Without `rules`, a table's rows are written as they are. */
  constructor(dataset: string, rules: SecretRules | undefined) {
    this.#dataset = dataset;
    this.#rules = rules;
    this.#redacted = plainNames(rules?.redact);
    this.#allowedKeys = plainNames(rules?.allowNames);
    this.#body.catch(() => {});
  }

  /** `text` is whole lines of a table, whose columns' names have been checked. `key` names a row that is refused. */
  addRows(text: string, records: number, key: readonly string[]): void {
    const needsLook = (lines: string): boolean =>
      this.#redacted.size > 0 || mightHoldSecret(lines) || this.#filter.mightHoldSecretKey(lines);
    const checked = (line: string, index: number): string =>
      line !== "" && needsLook(line) ? this.#checked(line, index, key) : line;
    this.#write(this.#rules && needsLook(text) ? text.split("\n").map(checked).join("\n") : text);
    this.records += records;
  }

  /** The records of a dataset's own reader, each of which may have columns of its own. */
  addRecords(lines: readonly string[]): void {
    this.#write(lines.map((line, index) => `${this.#checked(line, index, undefined)}\n`).join(""));
    this.records += lines.length;
  }

  finish(): Promise<Buffer> {
    this.#gzip.end();
    return this.#body;
  }

  [Symbol.dispose](): void {
    this.#gzip.destroy();
  }

  #write(text: string): void {
    if (Buffer.byteLength(text) > spareBytes) return void this.#gzip.write(text);
    const spare = spares.pop() ?? Buffer.allocUnsafe(spareBytes);
    this.#gzip.write(spare.subarray(0, spare.write(text)), (error) => {
      if (!error && spares.length < mostSpares) spares.push(spare);
    });
  }

  /** The line as it is staged. */
  #checked(line: string, index: number, key: readonly string[] | undefined): string {
    const record = (this.#redacted.size > 0 ? parseExactly(line) : JSON.parse(line)) as Fields;
    let changed = false;
    for (const [column, keys] of this.#redacted) {
      const blanked = redacted(record[column], keys);
      changed ||= blanked !== record[column];
      if (changed && Object.hasOwn(record, column)) record[column] = blanked;
    }
    for (const [column, value] of Object.entries(record)) {
      const fault = this.#faultIn(column, value, key === undefined);
      if (fault === undefined) continue;
      const fields = JSON.parse(line) as Fields;
      const named = nameRow(
        key ?? [],
        (key ?? []).map((name) => fields[name]),
      );
      const which = named === undefined ? `record ${this.records + index + 1} of the part` : `row ${named}`;
      throw failedPrecondition("secret_found", `${this.#dataset}, ${which}, ${fault}, ${whereToDecide(this.#dataset)}`);
    }
    return changed ? JSON.stringify(record) : line;
  }

  #faultIn(column: string, value: unknown, checkName: boolean): string | undefined {
    const rules = this.#rules ?? {};
    const { allowSecrets = {} } = rules;
    const stopped = "so the part was not staged";
    const inName = findSecret(column);
    const shape =
      inName ?? findSecret(value, Object.hasOwn(allowSecrets, column) ? [allowSecrets[column] ?? []].flat() : []);
    if (shape !== undefined) {
      return `${inName ? "the name of a column" : `column ${column}`} holds what looks like a secret (${shape}), ${stopped}; remove the value, or omit the column, redact its key or list the shape in allowSecrets`;
    }
    const name = JSON.stringify(column);
    if (checkName && isSecretEntry(column, value) && !isDecided(rules, column)) {
      return `column ${column} has a secret's name, ${stopped}; leave it out of the records, or write allowNames: { ${name}: true }`;
    }
    const allowed = this.#allowedKeys.get(column) ?? new Set();
    const found = allowed.has("*") ? undefined : findSecretKey(value, allowed);
    if (found === undefined) return undefined;
    const key = JSON.stringify(found.slice(0, 100));
    return `column ${column} has the JSON key ${key}, which is a secret's name, ${stopped}; write redact: { ${name}: [${key}] } to blank it, or the same under allowNames if it is no secret`;
  }
}

function plainNames(byColumn: SecretRules["allowNames"] = {}): Map<string, Set<string>> {
  return new Map(
    Object.entries(byColumn).map(([column, keys]) => [column, new Set(keys === true ? [] : keys.map(plainName))]),
  );
}

export function rowTooLarge(which: string, maxRowBytes: number): TenureError {
  const message = `${which} is larger than ${maxRowBytes / 2 ** 20} MiB as JSON, so the part was not staged; omit its largest column, or raise TENURE_LIFECYCLE_MAX_ROW_MB`;
  return failedPrecondition("row_too_large", message);
}
