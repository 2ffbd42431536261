import Knex from "knex";
import pg from "pg";
import { expect, onTestFinished, test } from "vitest";
import { fromKnex, fromPg } from "../../../sdk/adapters.ts";
import { Refusal, type Run, sql } from "../../../sdk/index.ts";
import { until } from "../../support/wait.ts";
import { setScene } from "../dispatch/support/scene.ts";

const write = "insert into effects (note) values ('ID')";
const ended = "failed transaction_ended 0";
/** What the work sends, and the run's status, code and rows. */
const ways: Record<string, [statements: string[], outcome: string]> = {
  rollback: [[write, "rollback"], ended],
  abort: [[write, "abort"], ended],
  chained: [[write, "rollback and chain"], ended],
  "begun again": [[write, "rollback", "begin"], ended],
  "in one text": [[`${write}; rollback; select 1`], ended],
  "then refused": [[write, "rollback", "refuse"], "refused no 0"],
  savepoint: [[write, "savepoint s", write, "rollback to s"], "succeeded  1"],
  isolated: [["set transaction isolation level serializable", write], "succeeded  1"],
  committed: [[write, "commit"], "succeeded  1"],
};

test("work that rolls back its own transaction fails its run at once, and saves no checkpoint", async () => {
  const cases = new Map<string, [handler: (run: Run<unknown>) => Promise<unknown>, outcome: string]>();
  const scene = await setScene({
    job: { backoffSeconds: 0.01, breaker: false, concurrency: 1, handler: (run) => cases.get(run.scheduleId)![0](run) },
  });
  // Not through PgBouncer, where a stray COMMIT may change the session, and the run then fails as after a rollback.
  const pool = new pg.Pool({ connectionString: scene.database.adminUrl });
  const knex = Knex({ client: "pg", connection: scene.env.TENURE_DATABASE_URL });
  onTestFinished(() => pool.end());
  onTestFinished(() => knex.destroy());

  for (const method of ["step", "commit"] as const) {
    const call = (writes: any, work: (tx: any) => unknown) =>
      method === "step" ? writes.step("only", work) : writes.commit(work);
    for (const [way, [statements, outcome]] of Object.entries(ways)) {
      for (const client of ["own", "pg"]) {
        const id = `${method} ${client} ${way}`;
        const work = async (tx: any) => {
          for (const statement of statements) {
            if (statement === "refuse") throw new Refusal("no", "No");
            const text = statement.replace("ID", id);
            const parts = Object.freeze(Object.assign([text], { raw: Object.freeze([text]) }));
            await tx.query(client === "pg" ? text : sql.unsafe(parts));
          }
        };
        cases.set(id, [(run) => call(client === "pg" ? run.using(fromPg(pool)) : run, work), outcome]);
      }
    }
    const id = `${method} knex`;
    const commitEarly = (tx: any) => tx.raw(write.replace("ID", id)).then(() => tx.commit().then(() => {}));
    cases.set(id, [(run) => call(run.using(fromKnex(knex)), commitEarly), "failed transaction_ended 1"]);
  }
  for (const id of cases.keys()) await scene.create(id);
  await scene.start();

  for (const [id, [, outcome]] of cases) {
    const run = await until(async () => (await scene.runs(id)).find((run) => run.finishTime), id);
    const rows = (await scene.effects()).filter((note) => note === id).length;
    const saved = Number(id.startsWith("step") && outcome.startsWith("succeeded"));
    expect
      .soft([id, `${run.status} ${run.outcomeCode} ${rows}`, run.attempts, run.steps.length])
      .toEqual([id, outcome, 1, saved]);
  }
});
