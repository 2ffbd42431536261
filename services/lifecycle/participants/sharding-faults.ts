// What cannot be exported or erased safely on Citus. Row locks and addresses work there only within one shard, so a table
// needs a statement to reach just one. Failing that, its rows can still be read and deleted by ranges of their key.

import { describeKey, type Table } from "../catalog/catalog.ts";
import { hasBuiltInOrder } from "../catalog/keyset.ts";
import { areTogether, describeSharding, isSharded } from "../catalog/sharding.ts";
import { standsAlone } from "../purge/remove-unlocked.ts";
import { describeTriggers, firedBy, howToAccept } from "../purge/triggers.ts";
import { type Binding, isAnonymized, isExported, isPurged, keepersOf, type Model, ownersOf } from "./model.ts";
import { isInOneShard } from "./ownership.ts";

/** Why not even the rows of the table can be read safely. Undefined if they can. */
export function whyUnreadable(binding: Binding): string | undefined {
  const { table, route } = binding;
  const { sharding } = table;
  const keyed = binding.key.length > 0;
  if (table.columnar && !keyed && isExported(binding)) {
    return "it is columnar, so its rows have no address to page by; give it a primary key, or export: false";
  }
  const apart = neighbours(binding).find((each) => !areTogether(table, each));
  if (route.kind !== "workspace" && (sharding?.kind === "distributed" || sharding?.kind === "reference")) {
    const remedy =
      sharding.kind === "reference"
        ? "remove the declaration if it is shared, or else declare it by a workspace column"
        : `write workspace: ${JSON.stringify(sharding.column)} if that holds the workspace's id, or else declare it by a column that does`;
    return `it is ${describeSharding(table)}, so ${route.kind} cannot be followed from it; ${remedy}`;
  }
  if (apart !== undefined) return explainApart(table, route.kind, apart);
  if (sharding === undefined) return undefined;
  if (!isInOneShard(binding) && !hasBuiltInOrder(binding.key)) {
    return `it is ${describeSharding(table)}, so its rows can be told apart only by a key; give it a primary key of built-in types, or ${redistribute(binding)}`;
  }
  if (binding.largeObjects.length > 0 && sharding.kind !== "local") {
    return `it is ${describeSharding(table)}, and large objects are not kept with shards; store ${binding.largeObjects[0]?.name} as bytea`;
  }
  // A shard's partitions have other oids than the shell's, so such a key would seem to hold no row.
  const partial = [...table.incoming, ...table.outgoing].find(
    ({ from, to }) => (from.partition ?? to.partition) !== null,
  );
  return (
    partial &&
    `${describeKey(partial)} is a key of one partition, which cannot be followed into a shard; make it a key of the whole table`
  );
}

/** What would put each workspace's rows of the table in one shard. */
function redistribute({ table: { sharding }, route }: Binding): string {
  if (route.kind !== "workspace" || route.column.name !== sharding?.column)
    return "distribute it by its workspace column";
  return sharding.oneStore
    ? `make ${sharding.column} and the record's id plain text, in which no two spellings are equal`
    : "distribute it by hash, with citus.shard_replication_factor at 1";
}

/** The tables that the route's own statement reads beside this one. */
function neighbours(binding: Binding): Table[] {
  if (binding.route.kind === "through") return [binding.route.parent.table];
  return [...ownersOf(binding).map(({ key }) => key), ...keepersOf(binding)].map(({ from }) => from.table);
}

export function explainApart(table: Table, route: string, read: Table): string {
  return `it is ${describeSharding(table)}, and its ${route} reads ${read.name}, which is ${describeSharding(read)}; one statement cannot lock both, so declare it by a workspace column`;
}

/** What forbids an erasure, though not an export. */
export function shardingFaults(model: Model): string[] {
  const ofTables = [...model.bindings.values()].flatMap((binding) => {
    const fault = whyUnerasable(model, binding);
    return fault === undefined ? [] : `${binding.participant}: ${binding.table.name}: ${fault}`;
  });
  if (!isSharded(model.catalog)) return ofTables;

  const unwatched = model.participants
    .flatMap(({ stages }) => stages.flatMap((stage) => firedBy(model, stage)))
    .filter(({ accepted }) => !accepted);
  const ofTriggers = [...Map.groupBy(unwatched, ({ name }) => name).values()].map(
    (fired) =>
      `What the trigger ${describeTriggers(fired)} writes to a Citus shard cannot be seen; if it leaves other workspaces alone and keeps no copy, give ${howToAccept(model, fired)}`,
  );
  const ofRecord = model.catalog.recordTables
    .filter(({ sharding }) => sharding?.kind === "distributed")
    .map(
      (table) =>
        `The workspace record is stored in ${table.name}, which is ${describeSharding(table)}, so several of its rows cannot be locked at once; keep the record on the coordinator, or in a reference table`,
    );
  return [...ofTables, ...ofTriggers, ...ofRecord];
}

function whyUnerasable(model: Model, binding: Binding): string | undefined {
  const { table } = binding;
  if (!isPurged(binding) && !isAnonymized(binding)) return undefined;
  if (table.columnar) {
    return "it is, or has a partition that is, columnar, so its rows cannot be deleted or changed; convert it to heap, or give it retain with no anonymize";
  }
  if (table.sharding?.leftBehind) {
    return `the coordinator still has a copy of its rows from before it was distributed, which no erasure reaches; run select truncate_local_data_after_distributing_table('${table.name.replaceAll("'", "''")}')`;
  }
  if (isInOneShard(binding) || (isPurged(binding) && standsAlone(model, binding))) return undefined;
  const need = isAnonymized(binding)
    ? "anonymize"
    : table.incoming[0]
      ? describeKey(table.incoming[0])
      : "its trigger or beforeDelete";
  return `it is ${describeSharding(table)}, so its rows cannot be locked in batches, as ${need} needs; ${redistribute(binding)}, or give it retain with no anonymize`;
}
