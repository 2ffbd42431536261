// The keys inside exported JSON: blanking those that are to be redacted, and finding those with a secret's name. A record
// has each json column as a string of JSON text, and JSON may hold more such strings, so both look into those too.

import {
  endOfToken,
  type Entry,
  entriesOf,
  labelOfChange,
  spacing,
  stringAt,
  TextBuilder,
  TooIntricate,
} from "./json-scan.ts";
import { isSecretName, longestName, plainName } from "./secret-names.ts";

const mostLayers = 32;
/** Every layer of JSON within JSON is in memory at once, so past the first two they have to be ever shorter. */
const layerCharacters = 24 * 2 ** 20;

/** True if the text may be JSON that has keys in it. */
export function isJsonText(text: string): boolean {
  return /^\s*["[{]/.test(text);
}

function mayBeJson(text: string, start: number): boolean {
  return text[start] === '"' && " \\[{".includes(text[start + 1] as string);
}

/** What the value holds, if it is a string of JSON that may have keys in it. `layer` counts the strings around `text`. */
function jsonIn(text: string, place: Pick<Entry, "start" | "end">, layer: number): string | undefined {
  const inner = mayBeJson(text, place.start) ? stringAt(text, place) : undefined;
  if (inner === undefined || !isJsonText(inner)) return undefined;
  if (layer < mostLayers && (layer < 2 || inner.length * layer <= layerCharacters)) return inner;
  throw new TooIntricate("has too many layers of JSON within JSON");
}

/** JSON text with null for every key in `keys`, which are plain names. Text that has none of them is returned as it is. */
export function redacted(text: string, keys: ReadonlySet<string>, layer = 0): string {
  /** Set at the first character of each value that is to be blanked. */
  let marks: Uint8Array | undefined;
  let hasLayers = false;
  for (const { name, start } of entriesOf(text)) {
    if (name !== undefined && keys.has(plainName(name))) (marks ??= new Uint8Array(text.length))[start] = 1;
    hasLayers ||= mayBeJson(text, start);
  }
  if (marks === undefined && !hasLayers) return text;

  const result = new TextBuilder();
  let [changed, at, depth] = [marks !== undefined, 0, 0];
  /** While a blanked value is being passed over, the depth at which it ends. */
  let blankTo: number | undefined;
  for (let end = endOfToken(text, at); end !== undefined; at = end, end = endOfToken(text, at)) {
    const token = text.slice(at, end);
    if (blankTo === undefined && marks?.[at]) {
      blankTo = depth;
      result.add("null");
    }
    depth += token === "{" || token === "[" ? 1 : token === "}" || token === "]" ? -1 : 0;
    if (blankTo !== undefined) {
      if (depth === blankTo) blankTo = undefined;
    } else if (token[0] === '"') {
      const inner = jsonIn(text, { start: at, end }, layer);
      const blanked = inner && redacted(inner, keys, layer + 1);
      changed ||= blanked !== inner;
      result.add(token.includes("\\") ? JSON.stringify(blanked ?? stringAt(text, { start: at, end })) : token);
    } else if (depth === 0 || !spacing.includes(token)) {
      result.add(token);
    }
  }
  return changed ? result.text + text.slice(at) : text;
}

/** Whether a value, given as JSON, is taken for a secret under this name. Null, a boolean and anything empty give nothing away. */
export function isSecretEntry(name: string, json: string): boolean {
  return (
    !/^(?:null|true|false|""|[[{]\s*[\]}])$/.test(json) && isSecretName(name, /^[-\d]/.test(json) ? "number" : "text")
  );
}

/** The keys in the JSON text, at any depth, that have a secret's name and are not among the plain names `allowed`. */
export function* findSecretKeys(text: string, allowed: ReadonlySet<string>, layer = 0): Generator<string> {
  for (const entry of entriesOf(text)) {
    const { name, start, end } = entry;
    if (name !== undefined && isSecretEntry(name, text.slice(start, end)) && !allowed.has(plainName(name))) yield name;
    const inner = entry.isLabel ? undefined : jsonIn(text, entry, layer);
    if (inner !== undefined) yield* findSecretKeys(inner, allowed, layer + 1);
  }
}

const mostRemembered = 5000;

/** Says, without parsing them, that lines of a table have no key worth a closer look. Most have none, and the same few keys. */
export class KeyFilter {
  readonly #harmless = new Set<string>();
  /** The end of a key inside a string: an escaped quote, then a colon. */
  readonly #keyEnd = /\\"(?: |\\+[nrt])*:/g;
  /** The string that follows a key. */
  readonly #value = /(?: |\\+[nrt])*\\+"([^"]*)"/y;
  /** The first string of a list in a list. */
  readonly #pairName = /[[\]](?:[ ,]|\\+[nrt])*\[(?: |\\+[nrt])*\\*"([^"]*)"/g;

  mightHoldSecretKey(text: string): boolean {
    this.#keyEnd.lastIndex = 0;
    while (this.#keyEnd.test(text)) {
      const end = text.lastIndexOf('"', this.#keyEnd.lastIndex - 1);
      const key = text.slice(text.lastIndexOf('"', end - 1) + 1, end);
      if (this.#harmless.has(key)) continue;
      if (!labelOfChange.test(key.replace(/\\+$/, ""))) {
        if (this.#isSuspect(key)) return true;
        continue;
      }
      this.#value.lastIndex = this.#keyEnd.lastIndex;
      if (this.#isSuspect(this.#value.exec(text)?.[1] ?? "")) return true;
    }
    return text.matchAll(this.#pairName).some(([, name]) => this.#isSuspect(name as string));
  }

  /** `name` may end in the backslashes of its closing quote. */
  #isSuspect(name: string): boolean {
    if (this.#harmless.has(name)) return false;
    const isEscaped = /\\[^\\]/.test(name);
    if (isEscaped || /^value\\+$/i.test(name) || isSecretName(name, "text") || isSecretName(name, "number"))
      return true;
    const isLabel = labelOfChange.test(name.replace(/\\+$/, ""));
    // A slice would keep the whole text in memory.
    if (!isLabel && this.#harmless.size < mostRemembered && name.length <= longestName)
      this.#harmless.add(Buffer.from(name).toString());
    return false;
  }
}
