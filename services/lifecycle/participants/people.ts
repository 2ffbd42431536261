// A key to a table of people either makes a person the workspace's, as a membership does, or only says who did something.
// The catalog shows no difference, so the names decide, and a doubt counts as a mention, which deletes nobody.

import type { TableDeclaration } from "../../../libs/shared/participant.ts";
import type { ForeignKey, Table } from "../catalog/catalog.ts";
import { wordsOf } from "../catalog/names.ts";
import { isUnique } from "../catalog/record-source.ts";

const person = /(user|person|people|staff|employee|admin|operator|agent)s?$/;
const signsIn = /(password|passwd)( hash| digest)?$|^last (log ?in|sign ?in)/;
const doer =
  /(^| )(by|actor|author|creator|editor|sender|assignee|reviewer|approver|inviter|impersonator|manager)(?=( user)?( id| uuid)?$)/;
const outsider = /(^| )(staff|support|admins?|impersonations?|audits?|logs?|history|invit[a-z]+)( |$)/;

export function holdsPeople({ path, columns }: Table): boolean {
  return (
    person.test(wordsOf(path[1])) ||
    (columns.some(({ name }) => signsIn.test(wordsOf(name))) &&
      columns.some(({ name }) => /email|username/i.test(name)))
  );
}

/** True for a key such as `created_by`, but not for `author_id` where it points at `authors`. */
export function namesDoer({ from, to }: ForeignKey): boolean {
  return from.columns.some(({ name }) => {
    const word = doer.exec(wordsOf(name))?.[2];
    return word !== undefined && !new RegExp(`(^| )${word}s?$`).test(wordsOf(to.table.path[1]));
  });
}

/** True for a key to people from a table such as `memberships`, `account_users` or `UsersOnTeams`. */
export function isMembership(key: ForeignKey): boolean {
  const name = wordsOf(key.from.table.path[1]);
  const group = "(workspace|tenant|org|organi[sz]ation|account|team|company|companie|project|site)s?";
  const joins = new RegExp(`(member(ship)?|seat)s?$|${group} ?(to |on |in )?users?$|users? ?(to |on |in )?${group}$`);
  return holdsPeople(key.to.table) && !namesDoer(key) && joins.test(name) && !outsider.test(name);
}

/** True for a key such as `orgs.owner_id`, in a table that has one row for each workspace. */
export function namesOwner({ from }: ForeignKey, { workspace }: TableDeclaration = {}): boolean {
  const own = from.table.columns.filter(({ name }) => name === workspace);
  const isOwner = from.columns.some(({ name }) => /^(owner|owner user|user)( id| uuid)?$/.test(wordsOf(name)));
  return isOwner && own.length > 0 && isUnique(from.table, own);
}

/**
 * True if the rows that the key points at are likely not the workspace's. `from` declares the pointing table. A key that
 * is `alone` in an `ownedBy` was chosen on purpose, and is doubted only if its name gives it away.
 */
export function onlyMentions(key: ForeignKey, from: TableDeclaration | undefined, alone = false): boolean {
  if (namesDoer(key)) return true;
  if (!holdsPeople(key.to.table) || isMembership(key) || namesOwner(key, from)) return false;
  return !alone || outsider.test(wordsOf(key.from.table.path[1]));
}
