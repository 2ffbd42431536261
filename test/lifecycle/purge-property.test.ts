import * as fc from "fast-check";
import { expect, test } from "vitest";
import { eraseWorkspace, importWorkspace } from "../../sdk/index.ts";
import { databaseWith, serve } from "./harness.ts";

const pick = fc.nat(999);
const keys = fc.record({
  to: pick,
  action: fc.constantFrom("cascade", "set null", "restrict", "no action", "no action deferrable initially deferred"),
  required: fc.constantFrom(false, false, false, true),
  targets: fc.array(fc.option(pick), { minLength: 8, maxLength: 8 }),
  /** This row of the table, if there is one, points into the other workspace. */
  stray: fc.nat(60),
});
const tables = fc.record({
  through: fc.option(pick, { freq: 2 }),
  partitioned: fc.boolean(),
  participant: fc.constantFrom("a", "a", "a", "b"),
  keys: fc.array(keys, { maxLength: 3 }),
  trigger: fc.constantFrom(...Array(16).fill(undefined), "quiet", "quiet", "accepted", "writes", "raises"),
  /** Gives the table a row of no workspace, whose keys point where those of this row do. */
  unowned: fc.option(fc.nat(40), { freq: 2 }),
  /** Has its rows own the rows of another table, some of which the other workspace or a shared table also points at. */
  owns: fc.option(fc.array(fc.nat(5), { minLength: 8, maxLength: 8 }), { freq: 2 }),
});
const graphs = fc.record({
  tables: fc.array(tables, { minLength: 1, maxLength: 6 }),
  batchSize: fc.integer({ min: 2, max: 6 }),
  keepCursor: fc.boolean(),
  partsBeforeStop: fc.nat(30),
});
type Graph = typeof graphs extends fc.Arbitrary<infer Value> ? Value : never;

const stopped = new Error("stopped");
/** So that its refusal does not pass for the erasure's. */
const failed = (what: string) => (cause: Error) =>
  Promise.reject(new Error(`The ${what} failed: ${cause.message}`, { cause }));

const triggerBodies = {
  quiet: "null",
  accepted: "insert into g.log values (1)",
  writes: "update g.pins set parent = parent",
  raises: "if old.id = 4 then raise 'no' using errcode = '23503'; end if",
};

/**
 * Every table has the rows 0 to 7. The even ones are ours, which only this test knows of a `through` table. Row 9 is
 * nobody's. `ours` lists the shared parents, and their children, that are ours alone.
 */
function build({ tables: specs }: Graph) {
  const statements = [
    "drop schema if exists g cascade; create schema g; create table g.log (n int); create table g.pins (parent int)",
    "insert into g.pins values (null)",
  ];
  const selects = ["select false as ours, 'pins@' || xmin || r::text as row from g.pins r"];
  const causes = new Set<string>();
  const constraints: string[] = [];
  const participants: any = { a: { tables: {} }, b: { tables: {} } };
  const sharedTables = ["g.log", "g.pins"];
  const strays: string[] = [];
  for (const [t, spec] of specs.entries()) {
    const parent = spec.through === null || t === 0 ? undefined : spec.through % t;
    const columns = spec.keys.map((key, k) => `, k${k} int ${key.required ? "not null" : ""}`).join("");
    statements.push(
      `create table g.t${t} (id int primary key, owner ${parent === undefined ? "text" : "int"} ${columns})`,
    );
    if (spec.partitioned) {
      statements.push(`${statements.pop()} partition by range (id)`);
      statements.push(`create table g.t${t}_low partition of g.t${t} for values from (0) to (3)`);
      statements.push(`create table g.t${t}_high partition of g.t${t} default`);
    }
    for (let id = 0; id < 8; id++) {
      const links = spec.keys.map(({ targets, required, stray }, k) => {
        if (targets[id] === null && !required) return "null";
        if (stray === id) strays.push(`t${t}_k${k}`);
        return ((targets[id] ?? 0) % 4) * 2 + ((id + Number(stray === id)) % 2);
      });
      const owner = parent === undefined ? `'${id % 2 ? "theirs" : "ours"}'` : id % 4;
      statements.push(`insert into g.t${t} values (${[id, owner, ...links].join()})`);
      if (spec.unowned !== id) continue;
      statements.push(`insert into g.t${t} values (${[9, "null", ...links].join()})`);
      if (links.some((link) => link !== "null" && link % 2 === 0)) causes.add("unowned_rows");
    }
    selects.push(`select id % 2 = 0, '${t}@' || xmin || r::text from g.t${t} r`);
    if (parent !== undefined)
      constraints.push(`alter table g.t${t} add foreign key (owner) references g.t${parent} on delete cascade`);
    for (const [k, { to, action }] of spec.keys.entries()) {
      constraints.push(
        `alter table g.t${t} add constraint t${t}_k${k} foreign key (k${k}) references g.t${to % specs.length} on delete ${action}`,
      );
    }
    participants[spec.participant].tables[`g.t${t}`] =
      parent === undefined ? { workspace: "owner" } : { through: "owner" };
    participants[spec.participant].tables[`g.t${t}`].acceptOtherWorkspaces = spec.keys.flatMap(({ stray }, k) =>
      stray < 8 ? `k${k}` : [],
    );

    if (spec.trigger !== undefined) {
      constraints.push(`
        create function g.f${t}() returns trigger language plpgsql as $$ begin ${triggerBodies[spec.trigger]}; return old; end $$;
        create trigger t${t}_gone before delete on g.t${t} for each row execute function g.f${t}()`);
      if (spec.trigger === "accepted") participants[spec.participant].tables[`g.t${t}`].acceptTriggers = [`t${t}_gone`];
      if (spec.trigger === "writes") causes.add("trigger_wrote");
      if (spec.trigger === "raises") causes.add("trigger_refused");
    }
    const { owns } = spec;
    if (owns !== null) {
      const ours = owns.filter((parent) => parent !== 0 && owns.every((other, id) => other !== parent || id % 2 === 0));
      statements.push(`
        create table g.p${t} (id int primary key); insert into g.p${t} select generate_series(0, 5);
        create table g.c${t} (id int references g.p${t} on delete cascade); insert into g.c${t} select id from g.p${t};
        create table g.keep${t} (id int references g.p${t} on delete cascade); insert into g.keep${t} values (0);
        alter table g.t${t} add p int references g.p${t}; update g.t${t} set p = (array[${owns.join()}])[id + 1]`);
      Object.assign(participants[spec.participant].tables, {
        [`g.p${t}`]: { ownedBy: `g.t${t}.p` },
        [`g.c${t}`]: { through: "id" },
      });
      sharedTables.push(`g.keep${t}`);
      for (const name of [`p${t}`, `c${t}`, `keep${t}`]) {
        selects.push(`select id = any ('{${ours.join()}}'), '${name}@' || xmin || r::text from g.${name} r`);
      }
    }
  }
  return {
    schema: [...statements, ...constraints].join(";\n"),
    config: { participants, sharedTables },
    strays,
    causes,
    everything: selects.join(" union all "),
  };
}

test("on random foreign-key graphs, an erasure empties one workspace or refuses having changed nothing, and an import brings it back", async () => {
  const { url, query, setStanding } = await databaseWith("");
  const outcomes: Record<string, number> = {};

  async function holds(graph: Graph) {
    const { schema, config, strays, causes, everything } = build(graph);
    const { batchSize, keepCursor } = graph;
    await query(schema);
    const look = async () => {
      const rows = await query(`${everything} order by 2`);
      return { ours: rows.filter(({ ours }) => ours), others: rows.filter(({ ours }) => !ours) };
    };
    const { client, stop, exportWhole, importFrom } = await serve(url, config);
    const start = await look();
    let now = start;
    let calls = 0;

    async function purge(request: any) {
      const step = await client.purge({ ...request, cursor: keepCursor ? request.cursor : "" });
      const before = now;
      now = await look();
      expect(before.ours.length - now.ours.length).toBe(step.deletedRows);
      const rewritten = now.ours.filter(({ row }) => !before.ours.some((old) => old.row === row));
      expect(rewritten.length).toBe(step.unlinkedRows);
      expect(step.deletedRows + step.unlinkedRows).toBeLessThanOrEqual(batchSize);
      expect(++calls).toBeLessThan(300);
      return step;
    }

    /** The rows must come back as they were, also if an earlier try was stopped after some of its parts. */
    async function restore() {
      await setStanding("provisioning");
      let left = graph.partsBeforeStop;
      const stopping = {
        ...client,
        import: (request: any) => (left-- > 0 ? client.import(request) : Promise.reject(stopped)),
      };
      await importWorkspace(stopping, "ours", { bucket: "exports", prefix: "p" }).catch((error) =>
        error === stopped ? importFrom("p") : Promise.reject(error),
      );
      const values = ({ ours }: typeof start) => ours.map(({ row }) => String(row).replace(/@\d+/, "")).sort();
      expect(values(await look())).toEqual(values(start));
    }

    let outcome = "emptied";
    await setStanding("deleting");
    const confirm = () => exportWhole({ prefix: "p", batchSize }).then(() => {}, failed("export"));
    try {
      const { receipt } = await eraseWorkspace({ ...client, purge }, "ours", { batchSize, confirm });
      expect([now.ours, receipt?.deletedRows, [...causes]]).toEqual([[], start.ours.length, []]);
      await restore().catch(failed("import"));
    } catch (error: any) {
      if (error.code !== "failed_precondition") throw error;
      outcome = error.reason;
      expect(await look(), error.message).toEqual(start);
      const named = /t\d_(k\d|owner_fkey|gone)/.exec(error.message)?.[0];
      expect(named, error.message).toBeDefined();
      if (outcome === "still_referenced") expect(strays).toContain(named);
      else expect(["invalid_declaration", "unbreakable_cycle", ...causes], error.message).toContain(outcome);
    } finally {
      await stop();
    }
    expect((await look()).others).toEqual(start.others);
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  }

  const { LIFECYCLE_SEED: seed = 3, LIFECYCLE_RUNS: numRuns = 30 } = process.env;
  await fc.assert(fc.asyncProperty(graphs, holds), {
    seed: Number(seed),
    numRuns: Number(numRuns),
    endOnFailure: true,
  });
  expect(outcomes.emptied).toBeGreaterThan(Number(numRuns) / 5);
  expect(Object.keys(outcomes)).toEqual(
    expect.arrayContaining(["still_referenced", "unowned_rows", "trigger_wrote", "trigger_refused"]),
  );
}, 900_000);
