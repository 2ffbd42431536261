import { briefTime, exclusionsOf, type Form, startTimeOf, writeForm } from "./form.ts";
import { type Recurrence, toJson } from "./protocol.ts";

/**
 * The form for which the exceptions were chosen. When the rule changes, the scheduler moves them from there, and the start
 * too if that would cut off the first run. It is not simply the last form, because one change can take several steps:
 * Friday becomes Monday by way of both.
 */
export class Anchor {
  #form: Form;
  /** The last form that was accepted, whose runs are those that the person sees. */
  #accepted: Form;
  #mayMoveStart: boolean;

  constructor(opened: Form) {
    this.#form = opened;
    this.#accepted = opened;
    // A new rule has no first run to keep.
    this.#mayMoveStart = opened.unchosen === undefined;
  }

  get recurrence(): Recurrence {
    return writeForm(this.#form);
  }

  noteAccepted(form: Form): void {
    this.#accepted = form;
  }

  noteChange(change: Partial<Form>): void {
    if (change.exclusions) this.#form = { ...this.#accepted, exclusions: change.exclusions };
    if ("startDate" in change || "startTime" in change) this.#mayMoveStart = false;
  }

  /** The form with its exceptions and its start where they were before any move. */
  unmoved(form: Form): Form {
    const { exclusions, startDate, startTime } = this.#form;
    return form.text ? form : { ...form, exclusions, ...(this.#mayMoveStart && { startDate, startTime }) };
  }

  /** True if the form has another rule, to which they may move. Text is never rewritten. */
  isLeftBy(form: Form): boolean {
    return !form.text && toJson(writeForm(this.unmoved(form))) !== toJson(this.recurrence);
  }

  /** The form with them where the scheduler has put them. */
  moved(form: Form, { rrule, start }: Recurrence): Form {
    const moved = { ...this.unmoved(form), exclusions: exclusionsOf(rrule) };
    if (!this.#mayMoveStart || start === writeForm(moved).start) return moved;
    const time = briefTime(start.slice(11));
    return { ...moved, startDate: start.slice(0, 10), ...(time !== startTimeOf(moved) && { startTime: time }) };
  }
}
