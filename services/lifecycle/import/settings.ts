import { z } from "zod";
import { nameParts } from "../catalog/names.ts";

/** The config's `imports`. It applies to an import, a restore and a move alike. */
export interface ImportSettings {
  /** Former names: `"public.clients": "public.customers"` for a table, `"public.customers.fullname": "name"` for a column. */
  renamed?: Readonly<Record<string, string>>;
  /** Tables as `schema.table`, and columns as `schema.table.column`, that are gone. Their values are not loaded. */
  dropped?: readonly string[];
  /** Insert triggers that may fire as rows are loaded: by name, on whichever table, or as `schema.table.trigger`. */
  acceptTriggers?: readonly string[];
}

const tableOrColumn = z
  .string()
  .refine((name) => [2, 3].includes(nameParts(name).length), "must be schema.table or schema.table.column");

export const importSettingsSchema: z.ZodType<ImportSettings> = z.strictObject({
  renamed: z
    .record(z.string(), z.string())
    .superRefine((renamed, context) => {
      for (const [from, to] of Object.entries(renamed)) {
        const shape = [from, to].map((name) => nameParts(name).length).join();
        const message = 'must be "schema.table": "schema.table", or "schema.table.column": "column"';
        if (!["2,2", "3,1", "3,3"].includes(shape)) context.addIssue({ code: "custom", path: [from], message });
      }
    })
    .optional(),
  dropped: z.array(tableOrColumn).optional(),
  acceptTriggers: z.array(z.string().min(1, "must not be empty")).optional(),
});
