// Listing, redriving and dropping dead letters, a page at a time.

import { z } from "zod";
import { invalidArgument, TenureError } from "../../../libs/shared/errors.ts";
import { authorOf } from "../library/input.ts";
import { openPage, type PageRequest } from "../library/page.ts";
import type { DeadLetter, DeadLetters } from "../queue/dead-letters.ts";
import { callerOf, type OperatorContext, recordAction, type Signed } from "./context.ts";

const batchSize = 200;

async function firstLetters(
  letters: DeadLetters,
  after: number,
  through: number,
  limit: number,
): Promise<DeadLetter[]> {
  const found: DeadLetter[] = [];
  for await (const letter of letters.list(after)) if (letter.sequence > through || found.push(letter) === limit) break;
  return found;
}

export async function listDeadLetters(
  letters: DeadLetters,
  request: PageRequest,
): Promise<{ deadLetters: DeadLetter[]; nextPageToken: string; total: number; lastSequence: number }> {
  const page = openPage(request, "dead letters", z.string().regex(/^\d{1,15}$/));
  const extent = await letters.extent();
  const found = await firstLetters(letters, Number(page.after), extent.lastSequence, page.size + 1);
  const { rows, nextPageToken } = page.cut(found.map((letter) => ({ id: String(letter.sequence), letter })));
  return { ...extent, deadLetters: rows.map(({ letter }) => letter), nextPageToken };
}

export interface LetterRequest extends Signed {
  action: "redrive" | "drop";
  /** Either these, or every letter up to a sequence. */
  sequences: readonly number[];
  throughSequence: number;
}

/** Does `act` to one batch. A letter that has gone is passed over, and one that comes back has a new sequence. */
export async function actOnDeadLetters(
  context: OperatorContext,
  letters: DeadLetters,
  request: LetterRequest,
  act: (sequence: number) => Promise<void>,
): Promise<{ changed: number; more: boolean }> {
  const { action, sequences, throughSequence } = request;
  if (sequences.length > 0 === throughSequence > 0)
    throw invalidArgument("choice", "must have sequences or through_sequence, but not both");
  if (sequences.length > batchSize || sequences.some((sequence) => sequence < 1 || !Number.isSafeInteger(sequence)))
    throw invalidArgument("choice.sequences", `must be at most ${batchSize} sequences from the list`);
  // A note that the record would refuse must be refused before anything is done.
  authorOf({ caller: callerOf(request), note: request.note });
  const chosen =
    sequences.length > 0
      ? [...new Set(sequences)]
      : (await firstLetters(letters, 0, throughSequence, batchSize + 1)).map(({ sequence }) => sequence);
  let changed = 0;
  try {
    for (const sequence of chosen.slice(0, batchSize)) {
      try {
        await act(sequence);
        changed++;
      } catch (error) {
        if (!(error instanceof TenureError && error.reason === "dead_letter_not_found")) throw error;
      }
    }
  } finally {
    const entry = { action, subject: "dead letters", matched: changed };
    if (changed > 0) await context.db.transaction((tx) => recordAction(context, tx, request, entry));
  }
  return { changed, more: chosen.length > batchSize };
}
