import { css, type CSSResult } from "lit";

/** The defaults follow the page's `color-scheme`, and sizes follow its font. The `_` keeps names clear of the page's own. */
export const styles: CSSResult = css`
  :host {
    --_accent: var(--tenure-accent, light-dark(#3b4fd8, #9aa8ff));
    --_on-accent: var(--tenure-on-accent, light-dark(#fff, #11142b));
    --_text: var(--tenure-text, light-dark(#1a1d26, #e9ebf1));
    --_muted: var(--tenure-muted, light-dark(#5a6172, #a3aaba));
    --_border: var(--tenure-border, light-dark(#8a91a1, #6b7284));
    --_field: var(--tenure-field, light-dark(#fff, #1b1e26));
    --_panel: var(--tenure-panel, light-dark(#f4f5f9, #20242e));
    --_danger: var(--tenure-danger, light-dark(#b8232d, #ff9a9a));
    --_warning: var(--tenure-warning, light-dark(#8a5200, #f3c069));
    --_radius: var(--tenure-radius, 0.5em);
    --_rule: color-mix(in srgb, var(--_border) 30%, transparent);
    display: block;
    container-type: inline-size;
    /* A container takes no width from its content, so it would vanish in a flex row or a dialog. */
    contain-intrinsic-inline-size: 54em;
    max-inline-size: 100%;
    min-inline-size: 0;
    color: var(--_text);
    line-height: 1.4;
  }
  :host([hidden]) { display: none; }
  * { box-sizing: border-box; }
  p, ol, fieldset, legend { margin: 0; padding: 0; border: 0; min-inline-size: 0; }
  p { overflow-wrap: anywhere; }
  hr { margin: 0; border: 0; border-block-start: 1px solid var(--_rule); }
  svg { flex: none; inline-size: 1em; block-size: 1em; fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linecap: round; }
  :focus-visible, .chip:has(:focus-visible), input:is([type="date"], [type="time"]):focus-within { outline: 2px solid var(--_accent); outline-offset: 1px; }

  .editor { display: grid; grid-template-columns: minmax(0, 1fr); gap: 1.5em 2em; align-items: start; }
  .default { grid-column: 1 / -1; display: flex; flex-wrap: wrap; gap: 0.25em 1em; align-items: center; }
  .fields { container: fields / inline-size; display: grid; grid-template-columns: minmax(0, 1fr); gap: 1em; }
  .field { display: grid; grid-template-columns: minmax(0, 1fr); gap: 0.4em 1.1em; }
  /* A legend that floats is laid out like any other child. */
  legend { float: inline-start; font-size: 0.875em; font-weight: 600; line-height: 1.25; }
  @container (min-width: 720px) {
    .editor:has(.fields) { grid-template-columns: minmax(0, 1fr) minmax(18em, 36%); }
  }
  @container fields (min-width: 29em) {
    .field { grid-template-columns: 7em minmax(0, 1fr); }
    .field > * { grid-column: 2; }
    .field > legend { grid-column: 1; display: flex; align-items: center; align-self: start; min-block-size: 2.74em; }
    .months > summary { margin-inline-start: calc(8.1em / 0.875); }
  }
  .notes:not(:has(*)) { display: none; }
  .many { max-block-size: 14em; padding: 0.25em; overflow-y: auto; }
  .notes { display: grid; gap: 0.35em; }
  .row, .item { display: flex; flex-wrap: wrap; gap: 0.5em; align-items: center; min-inline-size: 0; }
  .item { gap: 0.25em; }
  .hint, .caption, .empty { color: var(--_muted); }
  .hint { font-size: 0.875em; }

  input, select, textarea, button { font: inherit; color: inherit; }
  input:not([type="radio"], [type="checkbox"]), select, textarea, .retry, .chip {
    min-block-size: 2.4em;
    max-inline-size: 100%;
    padding: 0 0.65em;
    border: 1px solid var(--_border);
    border-radius: var(--_radius);
    background: var(--_field);
  }
  select { padding-inline: 0.45em; text-overflow: ellipsis; }
  .field > select, .search, .search input { inline-size: 100%; max-inline-size: 28em; }
  input[type="number"] { inline-size: 5em; }
  textarea { inline-size: 100%; padding-block: 0.5em; font-family: ui-monospace, monospace; resize: vertical; word-break: break-all; }
  .editor .field [aria-invalid="true"], .chip:has([aria-invalid="true"]) { border-color: var(--_danger); }
  .editor:disabled .fields { opacity: 0.6; }

  .search { position: relative; }
  .editor .search input { padding-inline-end: 1.8em; text-overflow: ellipsis; }
  .search svg { position: absolute; inset-block-start: 0.7em; inset-inline-end: 0.35em; pointer-events: none; }
  .search ul { position: absolute; z-index: 1; inset-inline: 0; max-block-size: 17em; margin: 0.25em 0 0; padding: 0.25em; overflow-y: auto; border: 1px solid var(--_border); border-radius: var(--_radius); background: var(--_field); box-shadow: 0 0.4em 1em #0003; }
  .search:has([aria-expanded="true"]) + .notes { display: none; }
  .search li { display: grid; padding: 0.3em 0.5em; border-radius: calc(var(--_radius) / 2); cursor: pointer; }
  .search li:hover { background: var(--_panel); }
  .search li[aria-selected="true"] { background: var(--_accent); color: var(--_on-accent); }
  .search [aria-selected="true"] .hint { color: inherit; }

  .radios { gap: 0.25em 1.25em; }
  .radios label { display: flex; gap: 0.45em; align-items: center; min-block-size: 1.75em; }
  .radios input { margin: 0; inline-size: 1.05em; block-size: 1.05em; accent-color: var(--_accent); }
  .chips { display: grid; gap: 0.3em; max-inline-size: 28em; }
  .of-7 { grid-template-columns: repeat(7, minmax(0, 1fr)); }
  .of-12 { grid-template-columns: repeat(6, minmax(0, 1fr)); }
  .chip { position: relative; display: grid; place-items: center; padding: 0; }
  .chip span { font-size: 0.875em; }
  .chip input { position: absolute; inset: 0; inline-size: 100%; block-size: 100%; margin: 0; opacity: 0; cursor: pointer; }
  .chip:has(:checked) { border-color: var(--_accent); background: var(--_accent); color: var(--_on-accent); font-weight: 600; }
  @media (forced-colors: active) {
    .chip:has(:checked), .search li[aria-selected="true"] { forced-color-adjust: none; background: Highlight; color: HighlightText; }
  }

  button, summary { cursor: pointer; }
  .link, .remove { display: inline-flex; gap: 0.3em; align-items: center; justify-content: center; border: 0; border-radius: var(--_radius); background: none; }
  .link { min-block-size: 2.25em; padding: 0 0.5em; color: var(--_accent); font-size: 0.875em; font-weight: 500; text-align: start; }
  .link:first-child { margin-inline-start: -0.5em; }
  .remove { inline-size: 1.75em; block-size: 1.75em; padding: 0; color: var(--_muted); }
  :is(.link, .remove, .retry):enabled:hover { background: color-mix(in srgb, var(--_accent) 12%, transparent); }
  button:disabled { color: var(--_muted); cursor: default; }
  summary { inline-size: fit-content; border-radius: var(--_radius); color: var(--_muted); }
  .months { margin-block-start: -0.5em; }
  .months > summary { padding-block: 0.25em; font-size: 0.875em; }
  .months legend, .unseen { position: absolute; overflow: hidden; inline-size: 1px; block-size: 1px; clip-path: inset(50%); white-space: nowrap; }
  .months .field { position: relative; margin-block-start: 0.35em; }
  .switch { display: grid; justify-items: start; padding-block-start: 0.5em; border-block-start: 1px solid var(--_rule); }
  .switch .link { margin-inline-start: -0.5em; }

  .notice { display: flex; gap: 0.5em; font-size: 0.875em; }
  .notice > svg { inline-size: 1.15em; block-size: 1.4em; }
  .notice > div { min-inline-size: 0; }
  .notice summary { padding-block: 0.2em; }
  .notice details p, .note { color: var(--_muted); }
  .error { color: var(--_danger); }
  .warning { padding: 0.6em 0.7em; border: 1px solid color-mix(in srgb, var(--_warning) 45%, transparent); border-radius: var(--_radius); background: var(--_field); }
  .warning > svg { color: var(--_warning); }

  .preview { position: relative; min-block-size: 8em; padding: 1em 1.1em; border-radius: calc(var(--_radius) * 1.5); background: var(--_panel); align-content: start; }
  .preview, .answer, .question { display: grid; grid-template-columns: minmax(0, 1fr); gap: 0.75em; }
  .answer[inert] { opacity: 0.3; filter: blur(0.25em); }
  .caption { display: flex; flex-wrap: wrap; gap: 0 1em; justify-content: space-between; font-size: 0.8125em; }
  .caption > :first-child, .caption:not(:has(*)) { font-weight: 600; }
  .answer .caption { margin-block: 0.4em -0.5em; }
  .description { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 9; overflow: hidden; font-weight: 600; }
  .runs { list-style: none; }
  .runs li, .last { display: flex; gap: 0.5em; align-items: baseline; padding-block: 0.3em; }
  .runs li + li { border-block-start: 1px solid var(--_rule); }
  .runs .link, .last .link { flex: none; margin-inline-end: -0.5em; }
  .last .link { visibility: hidden; }
  .run { display: grid; flex: 1; padding-block: 0.2em; font-size: 0.9375em; font-variant-numeric: tabular-nums; }
  time { display: flex; flex-wrap: wrap; gap: 0 0.6em; }
  .clock { margin-inline-start: auto; font-weight: 600; }
  .retry { justify-self: start; padding-inline: 1em; }
`;
