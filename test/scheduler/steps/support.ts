import { type Run, sql, type Transaction } from "../../../sdk/index.ts";
import { insertEffect, type Scene } from "../dispatch/support/scene.ts";

/** The work of a step that writes one row of `effects`, and returns its note. */
export const noting = (run: Run<unknown>, note: string) => async (tx: Transaction) => {
  await tx.query(insertEffect(run, note));
  return note;
};

/** The work of a loop that writes `p0`, `p1` and so on. `before` is awaited in each page. */
export const paging =
  (run: Run<unknown>, pages: number, before?: (page: number) => unknown) =>
  async (tx: Transaction, page = 0) => {
    await before?.(page);
    await tx.query(insertEffect(run, `p${page}`));
    return page + 1 < pages ? page + 1 : null;
  };

export const pagesTo = (count: number) => Array.from({ length: count }, (_, page) => `p${page}`);

export const storedSteps = (scene: Scene) =>
  scene.rows(sql.unsafe`select name, pages, done from tenure.steps order by run_id, ordinal`);
