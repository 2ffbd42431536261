// Decides what the rules can, asks about one table that they cannot, and goes round again, since an answer settles others.

import type { Table } from "../catalog/catalog.ts";
import { isReference } from "../catalog/sharding.ts";
import { judge } from "./judge.ts";
import { idsByName, polymorphicPairs } from "./keyless.ts";
import { describeRoute, type Doubt, type Route, type Routes, type Verdict } from "./routes.ts";
import type { Rows } from "./rows.ts";
import type { Judging, Survey } from "./survey.ts";

export interface Asked {
  table: Table;
  doubt: Doubt;
}

export interface Inference {
  routes: Routes;
  /** For every table, in the survey's order. */
  verdicts: ReadonlyMap<Table, Verdict>;
  /** In the order in which they were put. */
  asked: ReadonlyMap<Table, Doubt>;
}

/** `answer` gets one table, or all of a group, and gives undefined to leave one unclaimed. What `earlier` decided stands. */
export async function infer(
  survey: Survey,
  rows: Rows,
  answer: (doubts: readonly Asked[]) => Promise<(Route | undefined)[]>,
  earlier?: Inference,
): Promise<Inference> {
  const { root, reachable } = survey;
  // A reference table that leads to no workspace is shared, with no declaration.
  const tables = survey.tables.filter((table) => !isReference(table) || reachable.has(table));
  const routes = new Map<Table, Route>(earlier?.routes);
  if (root !== undefined && !tables.includes(root.table))
    routes.set(root.table, { kind: "workspace", column: root.column });
  const judging: Judging = {
    ...survey,
    tables,
    routes,
    rows,
    ids: idsByName([...new Set([...tables, ...routes.keys()])]),
    pairs: tables.flatMap(polymorphicPairs),
  };
  const verdicts = new Map<Table, Verdict>(earlier?.verdicts);
  const asked = new Map<Table, Doubt>();
  const open = (): Table[] => tables.filter((table) => !routes.has(table) && !asked.has(table));

  /** True if it decided a table. Without patience it decides one at most, for which others may have waited. */
  async function pass(patient: boolean): Promise<boolean> {
    const before = routes.size;
    for (const table of open()) {
      const verdict = await judge(judging, table, patient);
      verdicts.set(table, verdict);
      if ("route" in verdict) routes.set(table, verdict.route);
      if (!patient && routes.size > before) break;
    }
    return routes.size > before;
  }

  for (;;) {
    if ((await pass(true)) || (await pass(false))) continue;
    const doubts = open().flatMap((table) => {
      const verdict = verdicts.get(table) as Verdict;
      return "why" in verdict ? { table, doubt: verdict } : [];
    });
    // Tables with a route of their own come first: an answer may show that they own others.
    const next =
      doubts.find(({ doubt }) => doubt.suggested !== undefined && isOwnRoute(doubt.suggested)) ??
      doubts.find(({ doubt }) => doubt.choices.some(isOwnRoute)) ??
      doubts.find(({ doubt }) => doubt.choices.length > 1) ??
      doubts.find(({ doubt }) => doubt.group === undefined) ??
      doubts[0];
    if (next === undefined) return { routes, verdicts, asked };
    const { group } = next.doubt;
    const alike = group ? doubts.filter(({ doubt }) => doubt.group?.why === group.why) : [next];
    const answers = await answer(alike);
    for (const [at, { table, doubt }] of alike.entries()) {
      const route = answers[at];
      asked.set(table, doubt);
      if (route === undefined) continue;
      routes.set(table, route);
      verdicts.set(table, { route, because: describeRoute(route) });
    }
  }
}

function isOwnRoute({ kind }: Route): boolean {
  return kind !== "shared" && kind !== "ownedBy";
}
