import { invalidArgument } from "../../../libs/shared/errors.ts";
import { primaryKey, type QualifiedName, type Table, type TableColumn } from "../catalog/catalog.ts";
import { nameParts } from "../catalog/names.ts";
import { parseCatalog, readCatalogText } from "../catalog/read-catalog.ts";
import { recordColumnNames } from "../participants/bind-record.ts";
import { needingDeclaration } from "../participants/coverage.ts";
import { configText } from "./config-text.ts";
import { customerColumns, exporting } from "./export-rules.ts";
import { type Asked, infer, type Inference } from "./infer.ts";
import { canBeRecord, describeView, hasStanding, recordTable, recordView } from "./record-sql.ts";
import { describeRoute, type Doubt, type Route, shared, type Verdict } from "./routes.ts";
import { type Reading, Rows } from "./rows.ts";
import { findRoot, requireColumns, type Survey, surveyOf } from "./survey.ts";

export interface Question {
  /** The table that it is about, or several with commas between. */
  table: string;
  why: string;
  choices: string[];
  /** An index into `choices`. Undefined where nothing speaks for one of them. */
  suggested: number | undefined;
}

export interface Draft {
  /** The text of `tenure.config.ts`. */
  config: string;
  /** Creates the workspace record. Undefined if the database has one. */
  recordSql: string | undefined;
  /** What a view of the application's own table would do, where the record could have been one. */
  offeredView: string | undefined;
  declared: string[];
  shared: string[];
  /** Why each decided table has its route or is shared, for a person to confirm. */
  guesses: { table: string; guess: string }[];
  /** Every table that is left unclaimed. */
  undecided: { table: string; why: string }[];
  /** What is still to be decided. The other unclaimed tables follow from the answers. */
  questions: Question[];
  /** Tables and columns. */
  keptOutOfExport: string[];
}

export interface DraftOptions {
  /** One name, or several. */
  workspaceColumn: string | readonly string[];
  /** The table with one row for each workspace, where the keys do not show it. */
  workspaceTable?: string;
  record: string;
  /** Makes the record a view of the table of workspaces. */
  view?: boolean;
  /** Gives the index of a choice, or undefined to decide later. */
  ask?: (question: Question) => Promise<number | undefined>;
}

/** Writes a first config from the catalog and the rows. `builtInTables` are those that Tenure declares itself. */
export async function draftConfig(
  reading: Reading,
  options: DraftOptions,
  builtInTables: readonly string[],
): Promise<Draft> {
  const { record } = options;
  const names = [options.workspaceColumn].flat();
  const path = nameParts(record) as readonly string[] as QualifiedName;
  if (path.length !== 2) throw invalidArgument("--workspaces", "must be schema.name, such as platform.workspaces");
  const catalog = parseCatalog(await reading((tx) => readCatalogText(tx, record)));
  const candidates = needingDeclaration(catalog).filter(({ name }) => !builtInTables.includes(name));
  requireColumns(candidates, names);

  const rows = new Rows(reading);
  const found = await findRoot(catalog, candidates, names, options.workspaceTable, rows);
  const viewable = catalog.record === undefined && canBeRecord(found.root) ? found.root : undefined;
  if (options.view && viewable === undefined) {
    const cause = catalog.record
      ? `${record} exists already`
      : "needs a table of workspaces that is not distributed; name it with --workspace-table";
    throw invalidArgument("--view", cause);
  }
  const viewed = viewable && (await wantsView(viewable, options)) ? viewable : undefined;
  const survey = surveyOf(
    candidates.filter((table) => table !== viewed?.table),
    names,
    found,
  );
  const { actual, suggested } = await inferTwice(survey, rows, options);

  const verdicts = [...actual.verdicts];
  const decided = verdicts.flatMap(([table, verdict]) => ("route" in verdict ? { table, ...verdict } : []));
  const declared = decided.filter(({ route }) => route !== shared).map(({ table }) => table);
  const whyOpen = (table: Table): string | undefined => explain(table, actual, suggested);
  const entries = verdicts.map(([table]) => ({
    table,
    note: whyOpen(table),
    routes: (actual.routes.has(table) ? actual : suggested).routes,
  }));
  const sources = survey.root
    ? [survey.root]
    : decided.flatMap(({ table, route }) => (route.kind === "workspace" ? { table, column: route.column } : []));

  const ofRecord = viewed ? [viewed.table] : catalog.recordTables;
  const included = ofRecord
    .map((table): [string, string[]] => [table.name, customerColumns(table)])
    .filter(([, columns]) => columns.length > 0);

  return {
    config: configText(survey, record, entries, included),
    recordSql: catalog.record ? undefined : viewed ? recordView(path, viewed) : recordTable(path, sources),
    offeredView: viewable && !viewed && !options.ask ? describeView(viewable) : undefined,
    declared: declared.map(({ name }) => name),
    shared: decided.filter(({ route }) => route === shared).map(({ table }) => table.name),
    guesses: [
      ...(viewed
        ? [
            {
              table: viewed.table.name,
              guess: `it is the table of workspaces, by ${viewed.column.name}, and stays as their record`,
            },
          ]
        : []),
      ...decided.map(({ table, because }) => ({ table: table.name, guess: because })),
    ],
    undecided: entries.flatMap(({ table, note }) => (note === undefined ? [] : { table: table.name, why: note })),
    questions: [...suggested.asked]
      .filter(([table]) => !actual.routes.has(table))
      .map(([table, doubt]) => questionOf(table, doubt)),
    keptOutOfExport: [...ofRecord.flatMap(withheldOfRecord), ...declared.flatMap(withheld)],
  };
}

async function wantsView(root: TableColumn, { view, ask }: DraftOptions): Promise<boolean> {
  if (view || hasStanding(root.table)) return true;
  const answer = await ask?.({
    table: root.table.name,
    why: "it has your workspaces. Where should Tenure read whether each is active or being deleted?",
    choices: [
      `a small table of its own, to which your application adds each new workspace; an erasure deletes the row in ${root.table.name} too`,
      describeView(root),
    ],
    suggested: 0,
  });
  return answer === 1;
}

function questionOf(table: Table, { why, choices, suggested }: Doubt): Question {
  return {
    table: table.name,
    why,
    choices: choices.map(describeRoute),
    suggested: suggested && choices.indexOf(suggested),
  };
}

/** Once with the answers that are given, and once more as if every question that was left open had its suggested answer. */
async function inferTwice(
  survey: Survey,
  rows: Rows,
  { ask }: DraftOptions,
): Promise<{ actual: Inference; suggested: Inference }> {
  const actual = await infer(survey, rows, async (doubts) => (ask ? askAbout(doubts, ask) : []));
  const suggested = await infer(survey, rows, async (doubts) => doubts.map(({ doubt }) => doubt.suggested), actual);
  return { actual, suggested };
}

async function askAbout(
  doubts: readonly Asked[],
  ask: NonNullable<DraftOptions["ask"]>,
): Promise<(Route | undefined)[]> {
  const group = doubts[1]?.doubt.group;
  if (group !== undefined) {
    const table = doubts.map((each) => each.table.name).join(", ");
    const answer = await ask({ table, why: group.why, choices: [group.answer, "ask about each"], suggested: 0 });
    if (answer !== 1) return answer === 0 ? doubts.map(({ doubt }) => doubt.suggested) : [];
  }
  const routes = [];
  for (const { table, doubt } of doubts)
    routes.push(doubt.choices.length > 0 ? doubt.choices[(await ask(questionOf(table, doubt))) ?? -1] : undefined);
  return routes;
}

/** Why a table is unclaimed. Undefined if it is not. */
function explain(table: Table, actual: Inference, suggested: Inference): string | undefined {
  const verdict = suggested.asked.get(table) ?? (actual.verdicts.get(table) as Verdict);
  if ("route" in verdict) return undefined;
  return "why" in verdict ? verdict.why : `decide ${verdict.waitsFor.name} first`;
}

function withheld(table: Table): string[] {
  const rules = exporting(table);
  return rules.export === false ? [table.name] : (rules.omit ?? []).map((name) => `${table.name}.${name}`);
}

function withheldOfRecord(table: Table): string[] {
  const exported = [
    ...recordColumnNames,
    "timezone",
    ...primaryKey(table).map(({ name }) => name),
    ...customerColumns(table),
  ];
  return table.columns.filter(({ name }) => !exported.includes(name)).map(({ name }) => `${table.name}.${name}`);
}
