import { failedPrecondition } from "../../../libs/shared/errors.ts";
import type { LeftOut } from "../export/plan-export.ts";
import type { KeySet } from "../import/collisions.ts";
import { addDigests, type Digest } from "../import/digest.ts";
import type { ImportedTable, ImportPlan, PartFindings } from "../import/import.ts";
import type { SharedRows } from "../import/shared-rows.ts";
import type { ImportChoices, ImportSource } from "../import/source.ts";
import { requireStanding } from "../move/move.ts";
import { obstacle, type Obstacle, refuseObstacles } from "../preflight/obstacles.ts";
import { requireKey } from "../staging/encryption.ts";
import type { Destination } from "../staging/staging.ts";
import type { LifecycleClient } from "./client.ts";
import { concurrencyOf, type DriverOptions } from "./workspace.ts";

export interface ImportOptions extends DriverOptions, Omit<ImportChoices, "purpose"> {
  bucket: string;
  /** Where the export's `manifest.json` is. */
  prefix: string;
  /** Check, and throw as the import would, but write nothing. The standing may then be anything. */
  dryRun?: boolean;
  /** How many parts are worked on at a time. Default 3. */
  concurrency?: number;
}

export interface RestoreOptions extends Omit<ImportOptions, "acceptLosses"> {
  /** The one that the backup was made with. */
  key: Uint8Array;
}

export interface ImportReport {
  dryRun: boolean;
  workspaceId: string;
  /**
   * `present` counts the records that were already there: from an earlier try, or shared with another workspace. `kept`
   * counts those that `keepShared` left out, though the database does not have them as they are in the export.
   */
  tables: { name: string; records: number; present: number; kept: number }[];
  records: number;
  /** The datasets, and the columns that have been dropped since, that were not loaded. */
  skipped: string[];
  /** What the export itself lacks. */
  leftOut: LeftOut[];
  /** What no check can show to work, such as a trigger that fires. If there is any, the load is one transaction. */
  untried: string[];
}

/** Loads an export. It is refused until each table and column that the export lacks is accepted as lost, or given a value. */
export function importWorkspace(
  client: LifecycleClient,
  workspaceId: string,
  options: ImportOptions,
): Promise<ImportReport> {
  return loadWorkspace(client, workspaceId, options, { purpose: "export" });
}

/** Loads a backup. */
export async function restoreWorkspace(
  client: LifecycleClient,
  workspaceId: string,
  options: RestoreOptions,
): Promise<ImportReport> {
  requireKey(options.key);
  return loadWorkspace(client, workspaceId, options, { purpose: "backup", key: options.key });
}

type Sealing = Pick<Destination, "purpose" | "key">;

/**
 * Checks every part, loads them, and then reads the workspace back and compares it with the copy. If it is stopped, run it
 * again. It never changes the standing.
 */
async function loadWorkspace(
  client: LifecycleClient,
  workspaceId: string,
  options: ImportOptions,
  sealing: Sealing,
): Promise<ImportReport> {
  const checked = await CheckedImport.of(client, workspaceId, options, sealing);
  if (!options.dryRun) await checked.load();
  return checked.report;
}

/** An export that nothing is known to stand in the way of, with what its checks found. */
export class CheckedImport {
  readonly #client: LifecycleClient;
  readonly #options: ImportOptions;
  readonly #plan: ImportPlan;
  readonly #request: { workspaceId: string; source: ImportSource };
  /** In the plan's order, whichever part was checked first. */
  readonly #found: Map<ImportedTable, PartFindings[]>;

  private constructor(client: LifecycleClient, options: ImportOptions, plan: ImportPlan, source: ImportSource) {
    this.#client = client;
    this.#options = options;
    this.#plan = plan;
    this.#found = new Map(plan.tables.map((table) => [table, []]));
    this.#request = { workspaceId: plan.workspace.id, source: { ...source, manifestSha256: plan.manifestSha256 } };
  }

  static async of(
    client: LifecycleClient,
    workspaceId: string,
    options: ImportOptions,
    sealing: Sealing,
  ): Promise<CheckedImport> {
    const { bucket, prefix, skip, keepShared, sequences, acceptLosses, values, liftChecks } = options;
    const source = { bucket, prefix, skip, keepShared, sequences, acceptLosses, values, liftChecks, ...sealing };
    const heading = `The workspace cannot be ${sealing.purpose === "backup" ? "restored" : "imported"}, and nothing was written:`;
    const plan = await client.planImport({ workspaceId, source }, options.signal);
    if (!options.dryRun) requireStanding(plan.workspace, "provisioning");
    refuseObstacles(heading, plan.obstacles);
    const checked = new CheckedImport(client, options, plan, source);
    refuseObstacles(heading, await checked.#check());
    return checked;
  }

  get report(): ImportReport {
    const { workspace, skipped, leftOut, untried } = this.#plan;
    const tables = this.#plan.tables.map((table) => ({
      name: table.name,
      records: table.records,
      present: this.#total(table, "present").rows,
      kept: this.#count(table, "kept"),
    }));
    const { dryRun = false } = this.#options;
    return { dryRun, workspaceId: workspace.id, tables, records: this.#records, skipped, leftOut, untried };
  }

  /** A move's copy may have become the living one by the time that this is read, which a cancellation finds out. */
  get #startOver(): string {
    return this.#request.source.purpose === "move"
      ? "cancel the move and erase the target's copy with --lives-at"
      : "erase it there first";
  }

  get #records(): number {
    return this.#plan.tables.reduce((total, { records }) => total + records, 0);
  }

  #total(table: ImportedTable, which: "digest" | "present"): Digest {
    return addDigests(this.#found.get(table)?.flatMap((found) => found[which]) ?? []);
  }

  #count(table: ImportedTable, which: "unshared" | "kept"): number {
    return (this.#found.get(table) ?? []).reduce((total, found) => total + found[which], 0);
  }

  async #check(): Promise<Obstacle[]> {
    const { tables } = this.#plan;
    let rows = 0;
    await this.#sideBySide(partsOf(tables), async ({ table, part }) => {
      const found = await this.#checkPart(table, part);
      (this.#found.get(table) as PartFindings[])[part] = found;
      this.#progress(`checking ${table.name}`, (rows += found.digest.rows));
    });
    const findings = [...this.#found.values()].flat();
    const obstacles = onceEach(findings.flatMap((found) => found.obstacles));
    // What the parts say together counts only if every one was read.
    if (obstacles.some(({ table }) => table === "")) return obstacles;

    // The only rows that may be there are those of an earlier try.
    const occupied = new Set<ImportedTable>();
    await this.#sideBySide(
      tables.filter((table) => table.rows > 0),
      async (table) => {
        const isFree = table.shared
          ? table.rows === this.#count(table, "unshared")
          : await this.#readsAs(table, this.#total(table, "present"));
        if (!isFree) occupied.add(table);
      },
    );
    if (occupied.size === 0) {
      const missing = [...obstacles, ...unmatched(findings), ...repeated(findings)];
      // A row that is missing also changes the sums.
      const isMissing = missing.some(({ reason }) => reason === "missing_shared_row");
      return [...missing, ...(isMissing ? [] : otherSharedRows(this.#plan, findings))];
    }
    const names = tables.filter((table) => occupied.has(table)).map(({ name }) => name);
    const message = `The workspace already has other rows in the target database, in ${names.join(", ")}; ${this.#startOver}, and delete any retained rows yourself`;
    return [obstacle("workspace_has_rows", message)];
  }

  async load(): Promise<void> {
    const { signal } = this.#options;
    const { workspaceId } = this.#request;
    // Parts are in key order, so the last takes a sequence all the way at once.
    for (const { sequenceKeys: keys } of [...this.#found.values()].flat().reverse())
      if (keys.length > 0) await this.#client.advanceSequences({ workspaceId, keys }, signal);

    const loaded = new Set<string>();
    // What could not be checked must not be found out after a first commit.
    const all = this.#plan.untried.length > 0;
    let rows = 0;
    const loadPart = async ({ name }: ImportedTable, part: number): Promise<number> => {
      const step = await this.#client.import({ ...this.#request, table: name, part, all }, signal);
      for (const each of step.tables) loaded.add(each);
      this.#progress(`loading ${name}`, (rows += step.rows));
      return step.nextPart;
    };
    for (const table of this.#plan.tables) {
      if (loaded.has(table.name)) continue;
      if (table.sideBySide && !all) await this.#sideBySide(partsOf([table]), ({ part }) => loadPart(table, part));
      else for (let part = 0; part < table.parts; ) part = await loadPart(table, part);
    }
    await this.#verify();
  }

  async #verify(): Promise<void> {
    const { tables } = await this.#client.planImport(this.#request, this.#options.signal);
    const counts = new Map(tables.map(({ name, rows }) => [name, rows]));
    const differing = new Set<string>();
    const { shared = [], own = [] } = Object.groupBy(this.#plan.tables, (table) => (table.shared ? "shared" : "own"));
    await this.#sideBySide(own, async (table) => {
      const isSame =
        counts.get(table.name) === table.records &&
        (table.records === 0 || (await this.#readsAs(table, this.#total(table, "digest"))));
      if (!isSame) differing.add(table.name);
    });
    // A shared table has rows that the export does not, so the export's are looked for one by one.
    await this.#sideBySide(partsOf(shared), async ({ table, part }) => {
      const { digest, present, kept, obstacles } = await this.#checkPart(table, part);
      // A row that was nobody's at the check may be the workspace's now, and so have been given its children.
      Object.assign(this.#found.get(table)?.[part] ?? {}, { kept });
      if (present.rows + kept !== digest.rows || digest.rows === 0) differing.add(obstacles[0]?.message ?? table.name);
    });
    if (differing.size === 0) return;
    const message = `What was loaded does not read back as the copy in ${[...differing].join(", ")}; look for a trigger or a job that writes there. Before you try again, ${this.#startOver}`;
    throw failedPrecondition("import_differs", message);
  }

  #checkPart({ name }: ImportedTable, part: number): Promise<PartFindings> {
    return this.#client.checkImport({ ...this.#request, table: name, part }, this.#options.signal);
  }

  async #readsAs({ name, columns }: ImportedTable, expected: Digest): Promise<boolean> {
    const { workspaceId, source } = this.#request;
    const request = { workspaceId, table: name, columns, purpose: source.purpose };
    const { rows, sum } = await this.#client.digestTable(request, this.#options.signal);
    return rows === expected.rows && sum === expected.sum;
  }

  #progress(name: string, rows: number): void {
    this.#options.onProgress?.({ name, rows, totalRows: this.#records });
  }

  /** It ends, also on a failure, only once no call is in flight. */
  async #sideBySide<Item>(items: readonly Item[], work: (item: Item) => Promise<unknown>): Promise<void> {
    const waiting = items.values();
    const failures: unknown[] = [];
    const takeTurns = async (): Promise<void> => {
      for (const item of waiting)
        if (failures.length === 0) await work(item).catch((error: unknown) => failures.push(error));
    };
    await Promise.all(Array.from({ length: concurrencyOf(this.#options) }, takeTurns));
    if (failures.length > 0) throw failures[0];
  }
}

function partsOf(tables: readonly ImportedTable[]): { table: ImportedTable; part: number }[] {
  return tables.flatMap((table) => Array.from({ length: table.parts }, (_, part) => ({ table, part })));
}

/** Many parts of a table may have the same fault. The first stands for them all, with its own rows as the example. */
function onceEach(obstacles: readonly Obstacle[]): Obstacle[] {
  const alike = Map.groupBy(obstacles, ({ message, table, rows, samples }) =>
    table === ""
      ? message
      : message
          .replace(samples.join("; "), "")
          .replace(new RegExp(`${rows} rows?`), "")
          .replace("; ...", ""),
  );
  return [...alike.values()].map(([first, ...others]) => {
    const more = others.reduce((total, { rows }) => total + rows, 0);
    const { message } = first as Obstacle;
    return { ...(first as Obstacle), message: more === 0 ? message : `${message} (and ${more} more in later parts)` };
  });
}

function sorted(sets: readonly KeySet[] = []): BigInt64Array {
  return new BigInt64Array(new Uint8Array(Buffer.concat(sets.map(({ hashes }) => hashes))).buffer).sort();
}

/** The unique indexes under which two of the rows have the same key. */
function repeated(findings: readonly PartFindings[]): Obstacle[] {
  const byIndex = Map.groupBy(
    findings.flatMap((found) => found.unique),
    ({ name }) => name,
  );
  return [...byIndex]
    .filter(([, sets]) => sorted(sets).some((key, at, keys) => key === keys[at + 1]))
    .map(([name]) =>
      obstacle(
        "key_taken",
        `Two of the rows would have the same ${name}; if that is from a default or --set, give the column a default that differs for each row, or else drop the index until they are mended`,
      ),
    );
}

/** The links along which the rows would point at other shared rows than they did. */
function otherSharedRows({ sharedRows }: ImportPlan, findings: readonly PartFindings[]): Obstacle[] {
  const nameOf = ({ dataset, link, table }: SharedRows): string => JSON.stringify([dataset, link, table]);
  const found = Map.groupBy(
    findings.flatMap((each) => each.sharedRows),
    nameOf,
  );
  return sharedRows.flatMap((expected) => {
    const { dataset, link, table, columns } = expected;
    const sum = found.get(nameOf(expected))?.reduce((total, each) => total + BigInt(each.sum), 0n);
    const message = `The rows of ${table} that ${dataset} points at by ${link.join(", ")} are not the same here as where it comes from, in ${columns.join(", ")}; make them so or, if the same key is the same thing, add --keep-shared ${table}`;
    return sum === BigInt(expected.sum) ? [] : obstacle("shared_row_differs", message);
  });
}

/** The foreign keys along which rows point at keys that no part has. Both sides are sorted, and walked together. */
function unmatched(findings: readonly PartFindings[]): Obstacle[] {
  const [has, needs] = [findings.flatMap((found) => found.has), findings.flatMap((found) => found.needs)];
  const offered = Map.groupBy(has, ({ name }) => name);
  return [...Map.groupBy(needs, ({ foreignKey }) => foreignKey)].flatMap(([foreignKey, sets]) => {
    const keys = sorted(offered.get(sets[0]?.name ?? ""));
    let at = 0;
    const isMatched = sorted(sets).every((needed) => {
      while (at < keys.length && (keys[at] as bigint) < needed) at++;
      return keys[at] === needed;
    });
    const message = `${foreignKey} points at rows that are neither in the copy nor this workspace's here; add them first and, if they are another's, list the column in the table's acceptOtherWorkspaces`;
    return isMatched ? [] : obstacle("missing_shared_row", message);
  });
}
