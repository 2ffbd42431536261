// What the editor says, above its controls, of a stored schedule that has a default or whose pause is locked.

import { html, nothing, type TemplateResult } from "lit";
import { notice } from "./preview.ts";
import type { Stored } from "./protocol.ts";
import type { PhraseName, Wording } from "./words.ts";

export interface DefaultState {
  stored: Stored;
  /** The controls no longer hold what was opened. */
  isEdited: boolean;
  /** They hold the default, because the person asked to go back to it. */
  resets: boolean;
  wording: Wording;
  reset(this: void): void;
}

export function renderDefaultNotice(state: DefaultState): TemplateResult | typeof nothing {
  const { stored, wording, reset } = state;
  const own = phraseOf(state);
  const phrases = [own, stored.declared?.withdrawn && "withdrawn", stored.pauseLocked && "pauseLocked"] as const;
  const text = phrases.flatMap((name) => (name ? wording.say(name) : [])).join(" ");
  if (text === "") return nothing;
  const mayReset = own === "changedDefault" && stored.defaultRecurrence !== undefined;
  return html`<div class="default" tabindex="-1">
    <div aria-live="polite">${notice({ text }, "note", wording)}</div>
    ${mayReset ? html`<button type="button" class="link" @click=${reset}>${wording.say("reset")}</button>` : nothing}
  </div>`;
}

function phraseOf({ stored: { declared }, isEdited, resets }: DefaultState): PhraseName | undefined {
  if (declared === undefined) return undefined;
  if (!declared.editable) return "notEditable";
  if (resets) return "willReset";
  if (declared.isChanged) return "changedDefault";
  return isEdited ? "leavesDefault" : "isDefault";
}
