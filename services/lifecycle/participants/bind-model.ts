import { TenureError } from "../../../libs/shared/errors.ts";
import type { Participant, TableDeclaration } from "../../../libs/shared/participant.ts";
import { type Catalog, type Table } from "../catalog/catalog.ts";
import { findTable, nameParts, noSuchTable } from "../catalog/names.ts";
import { planPurge } from "../purge/plan.ts";
import { bindRecord, recordDeclaration } from "./bind-record.ts";
import { bindTables, type Declared, triggersOf } from "./bind-tables.ts";
import { needingDeclaration, sharedTables } from "./coverage.ts";
import { withOverrides } from "./export-overrides.ts";
import { type Binding, type Declarations, type Model, recordParticipant } from "./model.ts";
import { shardingFaults } from "./sharding-faults.ts";

/** Matches the config with the catalog. A mismatch is not thrown but listed, so that all can be reported at once. */
export function bindModel(catalog: Catalog, declarations: Declarations, digest: string): Model {
  const { record } = catalog;
  if (record === undefined) {
    const message = `The workspace record ${declarations.record} does not exist; create it, or set "workspaces" in the config`;
    throw new TenureError("failed_precondition", "workspace_record", message);
  }
  const { participants, faults: overrideFaults } = withOverrides(
    new Map([
      ...registered(catalog, declarations),
      [recordParticipant, recordDeclaration(catalog, record, declarations)],
    ]),
    declarations.exportOverrides,
  );
  const ofRecord = participants.get(recordParticipant) as Participant;
  participants.delete(recordParticipant);
  const faults = new Map([...participants.keys()].map((name): [string, string[]] => [name, [...overrideFaults]]));
  const declared = new Map<Table, Declared>();
  const sharedByName = sharedTables(catalog, declarations.sharedTables, new Map()).named;

  function report(participant: string, table: string, fault: string): void {
    faults.get(participant)?.push(`${participant}: ${table}: ${fault}`);
  }

  function whyNotDeclarable(table: Table, declaration: TableDeclaration): string | undefined {
    const rival = declared.get(table)?.participant;
    if (rival !== undefined) return `the participant ${rival} declares it too; keep one`;
    if (sharedByName.has(table)) return "it is also in sharedTables; keep one";
    if (table.kind === "foreign") return "it is, or has a partition that is, a foreign table; list it in sharedTables";
    if (table.kind === "view" || table.kind === "materialized") return "it is a view; declare the tables under it";
    if (catalog.recordTables.includes(table) && declaration.retain === undefined) {
      return "it holds the workspace record, which a purge must leave; remove it, or give it retain";
    }
    return undefined;
  }

  for (const [participant, { tables, acceptTriggers = [] }] of participants) {
    const unused = new Set(acceptTriggers);
    for (const [name, declaration] of Object.entries(tables)) {
      const table = findTable(catalog, nameParts(name));
      const fault = table === undefined ? noSuchTable(catalog, name) : whyNotDeclarable(table, declaration);
      const own = acceptTriggers.filter((trigger) => table && triggersOf(table).includes(trigger));
      for (const trigger of own) unused.delete(trigger);
      const accepting = own.length > 0 && { acceptTriggers: [...(declaration.acceptTriggers ?? []), ...own] };
      if (fault !== undefined) report(participant, name, fault);
      else declared.set(table as Table, { participant, declaration: { ...declaration, ...accepting } });
    }
    for (const trigger of unused) report(participant, "acceptTriggers", `none of its tables has a trigger ${trigger}`);
  }

  const shared = sharedTables(
    catalog,
    [...declarations.sharedTables, ...declarations.builtIn.sharedTables],
    declared,
  ).all;
  const bindings = new Map<Table, Binding>();
  for (const [table, binding] of bindTables(catalog, record, declared, shared)) {
    const { participant } = declared.get(table) as Declared;
    if (Array.isArray(binding)) for (const fault of binding) report(participant, table.name, fault);
    else bindings.set(table, binding);
    // An heir's rows show in its parent, so an heir that nobody answers for would make the parent's zero untrue.
    for (const heir of table.heirs.flatMap((oid) => catalog.byOid.get(oid) ?? [])) {
      if (declared.has(heir) || sharedByName.has(heir)) continue;
      report(participant, table.name, `${heir.name} inherits from it; declare that too, or name it in sharedTables`);
    }
  }

  const plan = planPurge([...participants.keys()], bindings, declarations.builtIn.name);
  const model: Model = {
    digest,
    catalog,
    bindings,
    record: bindRecord(catalog, ofRecord, declared, declarations, overrideFaults),
    participants: plan.participants.map((planned) => ({
      ...planned,
      declaration: participants.get(planned.name) as Participant,
      faults: faults.get(planned.name) ?? [],
    })),
    unclaimed: needingDeclaration(catalog).filter((table) => !declared.has(table) && !shared.has(table)),
    faults: [...new Set([...overrideFaults, ...[...faults.values()].flat(), ...plan.faults])],
  };
  return { ...model, faults: [...model.faults, ...shardingFaults(model)] };
}

function registered(catalog: Catalog, { builtIn, participants }: Declarations): Map<string, Participant> {
  const present = Object.keys(builtIn.participant.tables).some((name) => findTable(catalog, nameParts(name)));
  return new Map([...(present ? [[builtIn.name, builtIn.participant] as const] : []), ...Object.entries(participants)]);
}
