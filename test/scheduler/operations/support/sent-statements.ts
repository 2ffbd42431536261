import pg from "pg";
import { vi } from "vitest";

/**
 * The statements that this process has sent to PostgreSQL, and as whom. PostgreSQL checks a statement's privileges when
 * it explains it, so these show in milliseconds that a privilege is needed, where doing the work again takes seconds.
 */
export class SentStatements {
  readonly #sent = new Map<string, { user: string; text: string; values?: unknown[] }>();

  async record(work: () => Promise<void>): Promise<void> {
    using query = vi.spyOn(pg.Client.prototype, "query");
    await work();
    for (const [index, [first, second]] of (query.mock.calls as any[][]).entries()) {
      const { user } = query.mock.contexts[index] as { user: string };
      const { text, values } = typeof first === "string" ? { text: first, values: second } : first;
      if (typeof text !== "string" || user === "postgres") continue;
      this.#sent.set(`${user} ${text}`, { user, text, values: Array.isArray(values) ? values : undefined });
    }
  }

  /** The refusal of a statement that has `word` in it, and that is allowed but for `revoke`. Nothing stays revoked. */
  async findRefusal(admin: pg.Client, revoke: string, word: string): Promise<Error | undefined> {
    for (const { user, text, values } of this.#sent.values().filter((each) => each.text.includes(word))) {
      const explainAfter = async (change: string) => {
        await admin.query(`begin; ${change}; set local role ${user}`);
        const explain = { text: `explain ${text}`, values, queryMode: "extended" };
        const failure = await admin.query(explain).then(
          () => undefined,
          (error: pg.DatabaseError) => error,
        );
        await admin.query("rollback");
        return failure;
      };
      const failure = await explainAfter(revoke);
      if (failure?.code === "42501" && (await explainAfter("")) === undefined) return failure;
    }
    return undefined;
  }
}
