type Submitter = HTMLButtonElement | HTMLInputElement;

/** What it needs of the element. */
interface Control extends HTMLElement {
  readonly form: HTMLFormElement | null;
  readonly status: string;
}

/** Submits the surrounding form on Enter, as an input does, and holds a submit back until the check under way has ended. */
export class Submission {
  readonly #control: Control;
  readonly #isWorthWaiting: () => boolean;
  #root: Node | undefined;
  #held: (() => void) | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(control: Control, isWorthWaiting: () => boolean) {
    this.#control = control;
    this.#isWorthWaiting = isWorthWaiting;
  }

  connect(): void {
    // A submit button can stand outside its form.
    this.#root = this.#control.getRootNode();
    this.#root.addEventListener("click", this.#onClick);
    this.#root.addEventListener("keydown", this.#onKey);
  }

  disconnect(): void {
    this.#root?.removeEventListener("click", this.#onClick);
    this.#root?.removeEventListener("keydown", this.#onKey);
    this.cancel();
  }

  /** A submit is of what the controls held then, so a later change drops it. */
  cancel(): void {
    this.#held = undefined;
    clearTimeout(this.#timer);
  }

  /** Call it once the page has been told the outcome. */
  release(): void {
    const submit = this.#held;
    if (submit === undefined || this.#control.status === "checking") return;
    this.cancel();
    // The page may enable its button only when it has rendered the `change`.
    this.#timer = setTimeout(() =>
      this.#control.status === "valid" ? submit() : this.#control.form?.reportValidity(),
    );
  }

  /** Enter in one of the page's own fields is a click too. */
  readonly #onClick = (event: Event): void => {
    const submitter = event.composedPath().find((each) => this.#isSubmitter(each));
    if (submitter === undefined || event.defaultPrevented) return;
    this.cancel();
    if (submitter.formNoValidate || !this.#isWorthWaiting()) return;
    event.preventDefault();
    this.#held = () => submitter.click();
  };

  readonly #onKey = (event: Event): void => {
    const { key, isComposing, defaultPrevented, target } = event as KeyboardEvent;
    const isInField = target === this.#control && event.composedPath()[0] instanceof HTMLInputElement;
    if (key !== "Enter" || isComposing || defaultPrevented || !isInField) return;
    this.cancel();
    if (this.#isWorthWaiting()) this.#held = () => this.#submit();
    else this.#submit();
  };

  /** By the form's first button, which does nothing while it is disabled. */
  #submit(): void {
    const buttons = (this.#root as ParentNode | undefined)?.querySelectorAll("button, input") ?? [];
    const first = [...buttons].find((each) => this.#isSubmitter(each));
    if (first) first.click();
    else this.#control.form?.requestSubmit();
  }

  #isSubmitter(target: EventTarget): target is Submitter {
    const isControl = target instanceof HTMLButtonElement || target instanceof HTMLInputElement;
    return (
      isControl && ["submit", "image"].includes(target.type) && !!target.form && target.form === this.#control.form
    );
  }
}
