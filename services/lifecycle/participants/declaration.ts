import { isSqlToken } from "slonik";
import { z } from "zod";
import { functionSchema } from "../../../libs/shared/parse-input.ts";
import {
  type AnonymousValue,
  type Dataset,
  type Participant,
  secretShapes,
  type TableDeclaration,
} from "../../../libs/shared/participant.ts";

const name = z.string().min(1, "must not be empty");
const names = z.array(name);
const oneOrMore = z.union([name, names.min(1)], "must be a name or a list of names");
const shape = z.enum(secretShapes);
const secretRules = {
  allowSecrets: z
    .record(name, z.union([shape, z.array(shape)], `must be one of ${secretShapes.join(", ")}, or a list of them`))
    .optional(),
  redact: z.record(name, z.array(name, "must be a list of JSON keys")).optional(),
  allowNames: z.record(name, z.union([z.literal(true), names], "must be true, or a list of JSON keys")).optional(),
};
const exportRules = { ...secretRules, omit: names.optional(), export: z.boolean().optional() };
const anonymousValue = z.custom<AnonymousValue>(
  (value) => value === null || isSqlToken(value) || ["string", "number", "boolean", "function"].includes(typeof value),
  "must be a string, a number, a boolean, null or sql.fragment`...`; write JSON and dates as strings",
);

const routes = ["workspace", "through", "where", "ownedBy"] as const;

const tableSchema = z
  .strictObject({
    workspace: name.optional(),
    through: oneOrMore.optional(),
    where: z
      .custom<TableDeclaration["where"]>(
        (value) => typeof value === "function",
        "must be a function, such as (id) => sql.fragment`org_id = ${id}`",
      )
      .optional(),
    ownedBy: oneOrMore.optional(),
    acceptOwners: names.optional(),
    dependsOn: names.optional(),
    acceptSetNull: names.optional(),
    acceptOtherWorkspaces: names.optional(),
    beforeDelete: functionSchema<TableDeclaration["beforeDelete"]>().optional(),
    retain: z.string("must be the reason why the rows are kept").trim().min(1, "must give a reason").optional(),
    createdAt: name.optional(),
    acceptTriggers: names.optional(),
    largeObjects: z.record(name, z.boolean()).optional(),
    anonymize: z.record(name, anonymousValue).optional(),
    keep: names.optional(),
    exportOnly: functionSchema<TableDeclaration["exportOnly"]>().optional(),
    exportShared: z.boolean().optional(),
    import: z.boolean().optional(),
    ...exportRules,
  })
  .refine((table) => table.anonymize === undefined || table.retain !== undefined, {
    message: "has anonymize, which is for rows that are kept; give it retain too",
  })
  .refine((table) => table.keep === undefined || table.anonymize !== undefined, {
    message: "has keep, which lists the columns that anonymize leaves; without anonymize, retain keeps them all",
  })
  .refine((table) => table.exportShared === undefined || table.through !== undefined, {
    message: "has exportShared, which is only for a table declared with through",
  })
  .refine((table) => routes.filter((route) => table[route] !== undefined).length === 1, {
    message: "needs exactly one of workspace, through, where and ownedBy",
  })
  .refine((table) => table.retain === undefined || table.beforeDelete === undefined, {
    message: "is retained, so its beforeDelete would never run; remove one of the two",
  });

/** Checks one participant of the config. Whether it matches the database is for `bindModel` to say. */
export const participantSchema: z.ZodType<Participant> = z.strictObject({
  tables: z.record(name, tableSchema),
  acceptTriggers: names.optional(),
  datasets: z
    .record(
      z.string().regex(/^[A-Za-z0-9][\w-]{0,62}$/, "a name has up to 63 letters, digits, hyphens and underscores"),
      z.strictObject({ read: functionSchema<Dataset["read"]>(), ...secretRules }),
    )
    .optional(),
  provision: functionSchema<Participant["provision"]>().optional(),
  verify: functionSchema<Participant["verify"]>().optional(),
});

export const exportOverridesSchema = z.record(name, z.strictObject({ ...exportRules, include: names.optional() }));
