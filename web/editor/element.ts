import { html, LitElement, nothing, type PropertyDeclarations, type PropertyValues, type TemplateResult } from "lit";
import type { ClientOptions } from "tenure/client";
import { Anchor, type Move } from "./anchor.ts";
import { Checker, type Outcome } from "./checker.ts";
import { renderDefaultNotice } from "./default-notice.ts";
import { Fields } from "./fields.ts";
import { faultsOf, type Field, type Form, hasFaults, readForm, readText, writeForm } from "./form.ts";
import { changeForm, everyPeriodOf, isBlank, newRule, readProposal, withDefaults } from "./new-rule.ts";
import { PeriodQuestion } from "./period-question.ts";
import { type Checked, type Notice, renderPreview } from "./preview.ts";
import { errorsOf, troubleOf } from "./problems.ts";
import {
  callPreview,
  CurrentPeriod,
  noRecurrence,
  type PreviewFunction,
  type PreviewRequest,
  readRecurrence,
  type Recurrence,
  type Stored,
  toJson,
} from "./protocol.ts";
import { replacementFor } from "./replacement.ts";
import { isCron } from "./rule-text.ts";
import { styles } from "./styles.ts";
import { Submission } from "./submission.ts";
import { localeFor, Wording, type Words } from "./words.ts";
import { ZoneBox } from "./zone-box.ts";
import { viewersZone } from "./zones.ts";

/** Long enough that typing a number is one call. */
const typingMs = 150;
const firstControl = "input, select, textarea";

interface Loading {
  /** Why the host's value could not be read. */
  unreadable?: string;
  read?: (recurrence: Recurrence) => Form;
}

/**
 * The element behind `ScheduleEditor`. It holds the form, has each state of it checked, and gives the page a value only
 * while the scheduler has accepted exactly what the controls hold.
 */
export class EditorElement extends LitElement {
  static readonly formAssociated = true;
  static override styles = styles;
  static override properties: PropertyDeclarations = {
    value: { noAccessor: true },
    recurrence: { noAccessor: true, attribute: false },
    url: {},
    token: {},
    preview: { attribute: false },
    workspaceId: { attribute: "workspace-id" },
    scheduleId: { attribute: "schedule-id" },
    kind: {},
    words: { type: Object },
    lang: { noAccessor: true },
    name: { reflect: true },
    disabled: { type: Boolean, reflect: true },
  };

  declare url?: string;
  declare token?: ClientOptions["token"];
  declare preview?: PreviewFunction;
  declare workspaceId?: string;
  declare scheduleId?: string;
  declare kind?: string;
  declare words?: Partial<Words>;
  declare name?: string;
  declare disabled?: boolean;

  readonly #internals = this.attachInternals();
  readonly #checker = new Checker(
    (request, options) => this.#period.preview((each) => this.#call(each, options), request, options.signal),
    () => this.#takeOutcome(),
  );
  readonly #submission = new Submission(
    this,
    () => this.status === "checking" && this.#form !== undefined && !this.matches(":disabled"),
  );
  readonly #zoneBox = new ZoneBox(() => this.requestUpdate());
  #period = new PeriodQuestion();
  /** What the host last set. */
  #given = "";
  /** Why that could not be read. */
  #unreadable: string | undefined;
  /** What was opened. Until it has a start and a zone there is no form, and the scheduler is asked for them. */
  #opened: Recurrence = noRecurrence;
  /** True if it refused the rule in doing so. It is then asked with another. */
  #wasRefused = false;
  /** What the form wrote when it was opened. While it still writes that, the value is `#opened`, to the letter. */
  #untouched: string | undefined;
  #form: Form | undefined;
  #anchor: Anchor | undefined;
  /** Set from a change of a new rule's days until the scheduler has said when this first runs, which is then the start. */
  #startFrom: Recurrence | undefined;
  /** Set from a change of the rule until the scheduler has said where the exceptions and the start move to. */
  #move: Move | undefined;
  /** The latest answer. Once it is out of date, it only holds the panel's place. */
  #checked: Checked | undefined;
  #calendars: readonly string[] = [];
  /** What the scheduler last said of the stored schedule. */
  #stored: Stored | undefined;
  /** The default, once the person has asked to go back to it. */
  #resetTo: Recurrence | undefined;
  #reported: { value: string | null; resets: boolean } = { value: null, resets: false };
  #focusNext: string | undefined;

  constructor() {
    super();
    // A label clicks the element itself, and leaves the focus to it.
    this.addEventListener("click", (event) => event.composedPath()[0] === this && this.focus());
  }

  get value(): string | null {
    const { recurrence } = this;
    return recurrence && toJson(recurrence);
  }

  set value(value: string | null | undefined) {
    // A host may hand back whatever it was given.
    if (value === null) return;
    const text = value?.trim() ?? "";
    try {
      const recurrence = readValue(text);
      if (this.#form && !this.#hasFaults && toJson(recurrence) === toJson(this.#draft)) return;
      this.#given = text;
      this.#load(recurrence);
    } catch (error) {
      this.#given = text;
      this.#load(noRecurrence, { unreadable: String(error) });
    }
  }

  get recurrence(): Recurrence | null {
    return this.status === "valid" ? { ...this.#draft } : null;
  }

  set recurrence(recurrence: Partial<Recurrence> | null | undefined) {
    this.value = recurrence && JSON.stringify(recurrence);
  }

  get currentPeriod(): CurrentPeriod {
    return this.status === "valid" ? this.#period.choice : CurrentPeriod.UNSPECIFIED;
  }

  get resets(): boolean {
    return this.status === "valid" && this.#isResetting;
  }

  get status(): Outcome["status"] {
    const { status } = this.#checker.outcome;
    const isAsking = status === "valid" && this.#period.isOpen;
    return this.#unreadable !== undefined || this.#hasFaults || isAsking ? "invalid" : status;
  }

  get form(): HTMLFormElement | null {
    return this.#internals.form;
  }

  get validity(): ValidityState {
    return this.#internals.validity;
  }

  get validationMessage(): string {
    return this.#internals.validationMessage;
  }

  checkValidity(): boolean {
    return this.#internals.checkValidity();
  }

  reportValidity(): boolean {
    return this.#internals.reportValidity();
  }

  refresh(): void {
    this.#check();
  }

  override focus(options?: FocusOptions): void {
    this.#find(`${firstControl}, .preview`)?.focus(options);
  }

  override connectedCallback(): void {
    super.connectedCallback();
    this.#internals.role = "group";
    this.#submission.connect();
    this.#check();
  }

  override disconnectedCallback(): void {
    super.disconnectedCallback();
    this.#submission.disconnect();
    this.#check();
  }

  formResetCallback(): void {
    this.#form = undefined;
    this.value = this.getAttribute("value") ?? "";
  }

  formDisabledCallback(): void {
    // It may be called in the middle of an update, when `disabled` is reflected.
    queueMicrotask(() => this.requestUpdate());
  }

  override attributeChangedCallback(name: string, old: string | null, value: string | null): void {
    if (name === "lang") this.requestUpdate();
    else super.attributeChangedCallback(name, old, value);
  }

  get #hasFaults(): boolean {
    return this.#form !== undefined && hasFaults(this.#form);
  }

  get #draft(): Recurrence {
    const written = this.#form && writeForm(this.#form);
    return !written || toJson(written) === this.#untouched ? this.#opened : written;
  }

  get #isResetting(): boolean {
    return this.#stored?.declared?.isChanged === true && this.#draft === this.#resetTo;
  }

  get #wording(): Wording {
    const lang = this.closest("[lang]")?.getAttribute("lang") ?? document.documentElement.lang;
    return new Wording(this.words ?? {}, localeFor(lang));
  }

  #load(recurrence: Recurrence, { unreadable, read = readForm }: Loading = {}): void {
    this.#unreadable = unreadable;
    this.#wasRefused = false;
    this.#checked = undefined;
    this.#period = new PeriodQuestion();
    this.#open(
      recurrence,
      recurrence.start && recurrence.timeZone && !isBlank(recurrence) ? read(recurrence) : undefined,
    );
  }

  #open(recurrence: Recurrence, form: Form | undefined): void {
    this.#opened = recurrence;
    this.#form = form;
    this.#anchor = form && new Anchor(form);
    this.#move = this.#startFrom = undefined;
    this.#submission.cancel();
    this.#untouched = form && !hasFaults(form) ? toJson(writeForm(form)) : undefined;
    this.#check();
  }

  #edit(change: Partial<Form>, focus?: string): void {
    const before = this.#form;
    if (!before) return;
    this.#anchor?.noteChange(before, change);
    const form = changeForm(before, change);
    const [was, is] = [before, form].map(everyPeriodOf);
    const isRestarted = (was && toJson(was)) !== (is && toJson(is));
    if (isRestarted) this.#startFrom = is;
    this.#hold(isRestarted ? { ...form, startDate: form.proposedStart ?? form.startDate } : form);
    this.#submission.cancel();
    this.#focusNext = focus;
    this.#check(typingMs);
  }

  /** Puts a changed form into the controls. Its exceptions stay where they are shown until they have been moved. */
  #hold(form: Form): void {
    this.#move = this.#anchor?.moveTo(form);
    this.#form = this.#move ? form : this.#anchor?.unmoved(form);
  }

  #reset(): void {
    this.#resetTo = this.#stored?.defaultRecurrence;
    this.#focusNext = ".default";
    if (this.#resetTo) this.#load(this.#resetTo);
  }

  #choosePeriod(choice: CurrentPeriod): void {
    this.#period.choice = choice;
    this.#submission.cancel();
    this.#check();
  }

  /** Drops the value at once, so that nothing can submit it between now and the next render. */
  #check(delayMs = 0): void {
    const mayAsk = this.isConnected && this.#unreadable === undefined && !this.#hasFaults;
    this.#checker.ask(mayAsk ? this.#request() : undefined, delayMs);
    this.#publish();
    this.requestUpdate();
  }

  #request(): PreviewRequest {
    const { workspaceId, scheduleId, kind } = this;
    if (this.#startFrom) return { workspaceId, recurrence: this.#startFrom };
    if (this.#move) return { workspaceId, scheduleId, kind, ...this.#move };
    const recurrence = this.#draft;
    // A reset asks nothing about the current period.
    if (this.#isResetting) return { workspaceId, scheduleId, recurrence, currentPeriod: CurrentPeriod.SKIP };
    if (this.#form || !(isBlank(recurrence) || this.#wasRefused)) return { workspaceId, scheduleId, kind, recurrence };
    if (this.#awaitsStored || (scheduleId && this.#wasRefused)) return { workspaceId, scheduleId };
    // Any rule will do to learn the workspace's zone, and today's date there.
    return { workspaceId, recurrence: { ...noRecurrence, rrule: newRule, timeZone: recurrence.timeZone } };
  }

  /** A stored schedule whose recurrence the host has not given must not be shown as a new one. */
  get #awaitsStored(): boolean {
    return Boolean(this.scheduleId) && !this.#form && this.#opened === noRecurrence;
  }

  #call(...[request, options]: Parameters<PreviewFunction>): ReturnType<PreviewFunction> {
    if (this.preview) return this.preview(request, options);
    if (!this.url) throw new Error("<tenure-schedule-editor> needs a url, or a preview function");
    return callPreview({ url: this.url, token: this.token }, request, options.signal);
  }

  #takeOutcome(): void {
    const { outcome } = this.#checker;
    const answer = outcome.status === "valid" ? outcome.answer : undefined;
    if (answer) this.#calendars = answer.calendars;
    if (answer?.stored) this.#stored = answer.stored;
    if (!this.#form && outcome.status !== "unavailable") {
      // A schedule that runs once has no recurrence to open, and starts like a new one.
      if (this.#awaitsStored) return this.#load(answer?.recurrence ?? { ...noRecurrence });
      const opened = this.#opened;
      const read = isBlank(opened)
        ? (proposed: Recurrence): Form => readProposal(proposed, opened.start !== "")
        : readForm;
      if (answer || this.#wasRefused) return this.#load(withDefaults(opened, answer?.recurrence), { read });
      this.#wasRefused = true;
      return this.#check();
    }
    if (outcome.status !== "unavailable") {
      if (this.#startFrom) return this.#startOn(answer?.occurrences[0]?.localTime);
      if (!this.#finishMove(answer?.recurrence)) return this.#check();
    }
    if (answer && this.#form) {
      this.#checked = { form: this.#form, answer };
      this.#anchor?.noteAccepted(this.#form, answer.warnings);
    }
    this.#publish();
    this.requestUpdate();
  }

  #startOn(firstRun: string | undefined): void {
    this.#startFrom = undefined;
    if (this.#form && firstRun) this.#hold({ ...this.#form, startDate: firstRun.slice(0, 10) });
    this.#check();
  }

  /** Puts what has moved into the controls. False if the outcome is then not about exactly what they hold. */
  #finishMove(moved: Recurrence | undefined): boolean {
    const asked = this.#move?.recurrence;
    this.#move = undefined;
    if (!asked || !this.#form || !this.#anchor) return true;
    if (moved) this.#form = this.#anchor.moved(this.#form, moved);
    return toJson(asked) === toJson(this.#draft) && (moved ?? asked).start === asked.start;
  }

  get #formValue(): FormData | string | null {
    const { name, value, currentPeriod, resets } = this;
    if (!name || value === null || (currentPeriod === CurrentPeriod.UNSPECIFIED && !resets)) return value;
    const data = new FormData();
    data.set(name, value);
    if (resets) data.set(`${name}.resets`, "true");
    else data.set(`${name}.currentPeriod`, `CURRENT_PERIOD_${currentPeriod === CurrentPeriod.RUN ? "RUN" : "SKIP"}`);
    return data;
  }

  /** Tells the surrounding form. */
  #publish(): void {
    const { status } = this;
    const anchor = this.#find("[aria-invalid=true]") ?? this.#find(".question input") ?? this.#find(".preview");
    this.#internals.setFormValue(this.#formValue);
    if (status === "valid") this.#internals.setValidity({});
    else this.#internals.setValidity({ customError: true }, this.#problem(this.#wording), anchor);
    this.#internals.states.clear();
    this.#internals.states.add(status);
  }

  /** Why there is no value. */
  #problem(wording: Wording): string {
    const [error] = Object.values(this.#errors(wording));
    const { text, english } = error ?? this.#trouble(wording) ?? {};
    const question = this.status === "invalid" ? this.#period.text(wording) : undefined;
    return text || english || question || wording.say("stillChecking");
  }

  /** What is wrong, and is no field's fault. */
  #trouble(wording: Wording): Notice | undefined {
    if (this.#unreadable !== undefined) return { text: wording.say("unreadable"), english: this.#unreadable };
    return troubleOf(this.#checker.outcome, wording);
  }

  #errors(wording: Wording): Partial<Record<Field, Notice>> {
    return this.#form ? errorsOf(this.#form, this.#checker.outcome, wording) : {};
  }

  #find(selector: string): HTMLElement | undefined {
    return this.shadowRoot?.querySelector<HTMLElement>(selector) ?? undefined;
  }

  protected override willUpdate(changed: PropertyValues): void {
    if (changed.has("scheduleId") || changed.has("workspaceId")) this.#stored = undefined;
    if (changed.has("scheduleId") && this.#given === "") this.#load(noRecurrence);
    else if (["url", "workspaceId", "scheduleId", "kind"].some((name) => changed.has(name))) this.#check();
    // A host may pass a new function at every render, which is no reason to doubt an answer.
    else if ((changed.has("token") || changed.has("preview")) && this.status === "unavailable") this.#checker.repeat();
  }

  protected override updated(): void {
    this.#publish();
    if (this.#focusNext) this.#find(this.#focusNext)?.focus();
    this.#focusNext = undefined;
    this.#submission.release();
    const { value, resets } = this;
    if (value === this.#reported.value && resets === this.#reported.resets) return;
    this.#reported = { value, resets };
    this.dispatchEvent(new Event("change", { bubbles: true }));
  }

  protected override render(): TemplateResult {
    const wording = this.#wording;
    const isDisabled = this.matches(":disabled") || this.#stored?.declared?.editable === false;
    // The controls' own `input` events would reach the host before there is a value to go with them.
    return html`<fieldset class="editor" role="none" ?disabled=${isDisabled}
      @input=${(event: Event) => event.stopPropagation()}>
      ${this.#renderDefaultNotice(wording)}
      ${this.#form ? html`<div class="fields">${this.#renderFields(this.#form, wording)}</div>` : nothing}
      ${this.#renderPreview(wording)}
    </fieldset>`;
  }

  #renderDefaultNotice(wording: Wording): TemplateResult | typeof nothing {
    if (!this.#stored) return nothing;
    return renderDefaultNotice({
      stored: this.#stored,
      isEdited: this.#draft !== this.#opened,
      resets: this.#isResetting,
      wording,
      reset: () => this.#reset(),
    });
  }

  #renderFields(form: Form, wording: Wording): TemplateResult {
    const fields = new Fields({
      form,
      wording,
      errors: this.#errors(wording),
      calendars: [...new Set([...this.#calendars, this.#opened.calendar])].filter(Boolean),
      zones: [...new Set([this.#opened.timeZone, viewersZone(), "UTC"])].filter(Boolean),
      zoneBox: this.#zoneBox,
      edit: (change, focus) => this.#edit(change, focus),
    });
    return html`${fields.render()}<div class="switch">${this.#renderSwitch(form, wording)}</div>`;
  }

  /** The way between the controls and text. Neither direction changes the recurrence. */
  #renderSwitch(form: Form, wording: Wording): TemplateResult {
    const draft = this.#draft;
    const button = (label: string, recurrence: Recurrence, next: Form, isEnabled = true): TemplateResult => {
      const open = (): void => {
        this.#focusNext = firstControl;
        this.#open(recurrence, next);
      };
      return html`<button type="button" class="link" ?disabled=${!isEnabled} @click=${open}>${label}</button>`;
    };
    if (!form.text) return button(wording.say("editText"), draft, readText(draft), !this.#hasFaults);

    // The scheduler's spelling has no DTSTART line, and no stray spaces.
    const { outcome } = this.#checker;
    const respelled = outcome.status === "valid" ? outcome.answer.recurrence : undefined;
    const shown = [draft, respelled].find((each) => each && !readForm(each).text);
    if (shown) return button(wording.say("editForm"), shown, readForm(shown), !this.#hasFaults);
    const fresh = replacementFor(form, this.#checked?.answer, respelled !== undefined);
    // While it is checking, this may yet turn into the way back, and a click must not cost the person their text.
    const mayReplace = this.status !== "checking" && Object.keys(faultsOf(form)).every((field) => field === "text");
    return html`${respelled ? html`<span class="hint">${wording.say("onlyText")}</span>` : nothing}
      ${button(wording.say("startOver"), writeForm(fresh), fresh, mayReplace)}`;
  }

  #renderPreview(wording: Wording): TemplateResult {
    const { outcome } = this.#checker;
    const retry = (): void => {
      this.#focusNext = ".preview";
      this.#check();
    };
    return renderPreview({
      status: this.status,
      // Until the question is answered, the runs that are listed are only one of two possibilities.
      checked: this.#period.isOpen ? undefined : this.#checked,
      question: this.#period.render(wording, (choice) => this.#choosePeriod(choice)),
      hasErrors: Object.keys(this.#errors(wording)).length > 0,
      trouble: this.#trouble(wording),
      problem: this.#problem(wording),
      wording,
      skip: (stamps) => this.#edit({ exclusions: [...(this.#form?.exclusions ?? []), ...stamps] }, ".preview"),
      retry: outcome.status === "unavailable" && !outcome.failure.isLasting ? retry : undefined,
    });
  }
}

/** Protobuf JSON, or a bare rule or cron. */
function readValue(text: string): Recurrence {
  if (text === "") return noRecurrence;
  if (text.startsWith("{")) return readRecurrence(JSON.parse(text) as object);
  return { ...noRecurrence, [isCron(text) ? "cron" : "rrule"]: text };
}
