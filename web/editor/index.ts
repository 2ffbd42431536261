// `tenure/editor`. Importing it defines <tenure-schedule-editor>. Its types name nothing of Lit, which is built in.

import type { ClientOptions } from "tenure/client";
import type { Outcome } from "./checker.ts";
import { EditorElement } from "./element.ts";
import type { CurrentPeriod, PreviewFunction, Recurrence } from "./protocol.ts";
import type { Words } from "./words.ts";

export type { Form } from "./form.ts";
export type { CurrentPeriod, PreviewFunction, PreviewRequest, Recurrence } from "./protocol.ts";
export { english, type Phrase, type Words } from "./words.ts";

/** What a host can set. */
export interface ScheduleEditorProps {
  /** The scheduler's address. */
  url?: string;
  /** A person's token, or a function that is asked for one before every call. */
  token?: ClientOptions["token"];
  /** Makes the call, in place of `url` and `token`. */
  preview?: PreviewFunction;
  workspaceId?: string;
  /** The stored schedule that is being edited, so that the preview is of that edit. */
  scheduleId?: string;
  /** The kind of a new schedule, whose limits then apply. */
  kind?: string;
  /** The recurrence to open. Undefined opens a new one, and null does nothing. */
  recurrence?: Partial<Recurrence> | null;
  /** The same as protobuf JSON, or a bare rule or cron. An empty text opens a new one. */
  value?: string | null;
  words?: Partial<Words>;
  name?: string;
  disabled?: boolean;
}

/** A form control whose value is a recurrence. It sends `change` whenever `value`, `currentPeriod` or `resets` changes. */
export interface ScheduleEditor extends HTMLElement, Omit<ScheduleEditorProps, "recurrence" | "value"> {
  /** As `tenure/client` takes it. Null unless `status` is `valid`. */
  get recurrence(): Recurrence | null;
  set recurrence(recurrence: ScheduleEditorProps["recurrence"]);
  /** The same as protobuf JSON, which is what a form submits. */
  value: string | null;
  /** Send it with an update. It is 0 unless the editor has asked whether to run or skip the current period. */
  readonly currentPeriod: CurrentPeriod;
  /** True if the person has chosen to go back to the schedule's default. Call `ResetSchedule` then, in place of an update. */
  readonly resets: boolean;
  /** `valid` only while the scheduler has accepted exactly what the controls hold. */
  readonly status: Outcome["status"];
  readonly form: HTMLFormElement | null;
  readonly validity: ValidityState;
  readonly validationMessage: string;
  checkValidity(): boolean;
  reportValidity(): boolean;
  /** Asks the scheduler again. After a save that it refused, this puts the error by its field. */
  refresh(): void;
}

declare global {
  interface HTMLElementTagNameMap {
    "tenure-schedule-editor": ScheduleEditor;
  }
}

if (!customElements.get("tenure-schedule-editor")) {
  customElements.define("tenure-schedule-editor", EditorElement satisfies new () => ScheduleEditor);
}
