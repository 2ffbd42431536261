import pg from "pg";

export interface Statement {
  /** With `$1` for a value. */
  readonly text: string;
  readonly values?: readonly unknown[];
}

/** The parts of pg's `Query` and `Connection` that its types leave out. The tests pin them. */
interface Wire {
  parse(message: { text: string }): void;
  bind(message: { values?: readonly unknown[]; valueMapper: (value: unknown) => unknown }): void;
  execute(message: object): void;
  sync(): void;
}

interface QueryInternals extends pg.Submittable {
  queryMode: string | undefined;
  prepare(wire: Wire): void;
  handleDataRow(message: unknown): void;
  handleCommandComplete(message: unknown, wire: Wire): void;
}

type Callback = (error: Error | null, result: pg.QueryResult) => void;
const { prepareValue } = (pg as unknown as { utils: { prepareValue(value: unknown): unknown } }).utils;
const Query = pg.Query as unknown as new (
  text: string,
  values: Statement["values"],
  callback: Callback,
) => QueryInternals;

/**
 * One statement, with others before and after it in the same round trip. Only its own result is kept. The server skips
 * all that follows an error, so nothing runs behind a BEGIN that failed, and nothing commits behind a failed statement.
 */
export class Pipeline extends Query {
  /** How many of the statements have succeeded. */
  completed = 0;
  readonly #before: readonly Statement[];
  readonly #after: readonly Statement[];

  constructor(before: readonly Statement[], statement: Statement, after: readonly Statement[], callback: Callback) {
    super(statement.text, statement.values, callback);
    this.queryMode = "extended";
    this.#before = before;
    this.#after = after;
  }

  override prepare(wire: Wire): void {
    for (const statement of this.#before) write(wire, statement);
    super.prepare(wire);
  }

  /** pg calls this to execute the statement that `prepare` has bound. */
  _getRows(wire: Wire): void {
    wire.execute({});
    for (const statement of this.#after) write(wire, statement);
    wire.sync();
  }

  override handleDataRow(message: unknown): void {
    if (this.completed === this.#before.length) super.handleDataRow(message);
  }

  override handleCommandComplete(message: unknown, wire: Wire): void {
    if (this.completed++ === this.#before.length) super.handleCommandComplete(message, wire);
  }
}

function write(wire: Wire, { text, values }: Statement): void {
  wire.parse({ text });
  wire.bind({ values, valueMapper: prepareValue });
  wire.execute({});
}
