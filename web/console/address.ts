// Every view's state is in its address. Ids are in the query, where any text is safe: as part of a path, ".." would not be.

import { navigate, useSearch } from "wouter/use-browser-location";

export const base = "/console/";

export type View =
  "" | "runs" | "run" | "schedules" | "schedule" | "workspaces" | "workspace" | "dead-letters" | "actions";
export type Parameters = Record<string, string | undefined>;

function queryOf(parameters: Parameters): string {
  const query = new URLSearchParams(
    Object.entries(parameters).filter((entry): entry is [string, string] => entry[1] !== undefined),
  );
  return query.size > 0 ? `?${query.toString()}` : "";
}

export function linkTo(view: View, parameters: Parameters = {}): string {
  return base + view + queryOf(parameters);
}

export const linkToWorkspace = (id: string): string => linkTo("workspace", { id });
export const linkToSchedule = (workspace: string, id: string): string => linkTo("schedule", { workspace, id });
export const linkToRun = (workspace: string, id: string): string => linkTo("run", { workspace, id });

export function useParameters(): Parameters {
  return Object.fromEntries(new URLSearchParams(useSearch()));
}

/** As they are at this instant, which may be later than the last render. */
export function currentParameters(): Parameters {
  return Object.fromEntries(new URLSearchParams(location.search));
}

/** With `replace`, the back button passes over the change, as it should over each letter that is typed. */
export function setParameters(changes: Parameters, { replace = false } = {}): void {
  const parameters = { ...currentParameters(), ...changes };
  navigate(location.pathname + queryOf(parameters), { replace });
}

/** The entry of a table that a parameter names, if it names one. */
export function chosen<Table extends object>(table: Table, name: string | undefined): keyof Table | undefined {
  return name !== undefined && Object.hasOwn(table, name) ? (name as keyof Table) : undefined;
}
