import type { TableDeclaration } from "../../../libs/shared/participant.ts";
import type { Table } from "../catalog/catalog.ts";
import { wordsOf } from "../catalog/names.ts";
import { looksLikeSecretColumn, looksLikeSecretTable } from "../export/secret-names.ts";

/** Names of what a customer says of itself. One word that is not here, as in `sales_rep_name`, rules a column out. */
const customersOwn =
  /^((legal|display|company|business|org|organi[sz]ation|workspace|billing|contact|postal) )*(name|title|slug|email|phone|address|street|city|zip|postcode|postal code|country|website|locale|language|currency|(vat|tax) (id|number))$/;

/** The columns of a table of workspaces that are plainly the customer's own, and so are drafted for its export. */
export function customerColumns(table: Table): string[] {
  return table.columns.map(({ name }) => name).filter((name) => customersOwn.test(wordsOf(name)));
}

function secretColumns(table: Table): string[] {
  return table.columns.filter((column) => looksLikeSecretColumn(table, column)).map(({ name }) => name);
}

/** What a declaration is to say about the export. */
export function exporting(table: Table): TableDeclaration {
  if (looksLikeSecretTable(table)) return { export: false };
  const omit = secretColumns(table);
  const created = table.columns.find(
    ({ name, type }) => /^(created|inserted)(_?(at|on))?$/i.test(name) && type.startsWith("timestamp"),
  );
  return { ...(created && { createdAt: created.name }), ...(omit.length > 0 && { omit }) };
}
