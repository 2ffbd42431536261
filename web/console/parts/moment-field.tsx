// A date and a time. It is the browser's own field, as in the recurrence editor, so that both have the viewer's order.

import { fromAbsolute, parseDateTime, toCalendarDateTime, toZoned } from "@internationalized/date";
import { type ReactNode, type SyntheticEvent, useId, useState } from "react";
import { momentInWords, useZone } from "../time.tsx";

/** What the field shows: an instant, nothing at all, or something that is no instant. */
export type Moment = number | undefined | { fault: string };

export function instantOf(moment: Moment): number | undefined {
  return typeof moment === "number" ? moment : undefined;
}

function textOf(time: number, zone: string): string {
  return toCalendarDateTime(fromAbsolute(time, zone)).toString().slice(0, 16);
}

function momentOf({ value, validity }: HTMLInputElement, zone: string): Moment {
  if (validity.badInput) return { fault: "This date is incomplete, or does not exist." };
  if (validity.rangeUnderflow || validity.rangeOverflow) return { fault: "Give a year from 1970 to 9998." };
  if (value === "") return undefined;
  const time = toZoned(parseDateTime(value), zone).toDate().getTime();
  return textOf(time, zone) === value ? time : { fault: `The clocks skip this time in ${zone}.` };
}

interface MomentProps {
  label: string;
  /** The schedule's. */
  zone: string | undefined;
  isOptional?: boolean;
  /** Only the first is put into the field. After that, it is what `onChange` gave. */
  value: Moment;
  onChange(value: Moment): void;
}

export function MomentField({ label, zone: scheduleZone, isOptional, value, onChange }: MomentProps): ReactNode {
  const id = useId();
  // Another tab may switch the zone, and what has been typed must keep its meaning.
  const [zone] = useState(useZone(scheduleZone));
  const [first] = useState(instantOf(value));
  const firstText = first === undefined ? "" : textOf(first, zone);
  // The text has no seconds, and does not say which of a repeated hour it is, so the first text stays the first instant.
  function read({ currentTarget: field }: SyntheticEvent<HTMLInputElement>): void {
    onChange(firstText !== "" && field.value === firstText ? first : momentOf(field, zone));
  }
  const fault =
    typeof value === "object" ? value.fault : value === undefined && !isOptional && "Give a date and a time.";
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      <input
        id={id}
        className="input moment"
        type="datetime-local"
        min="1970-01-01T00:00"
        max="9998-12-31T23:59"
        defaultValue={firstText}
        aria-invalid={Boolean(fault)}
        aria-describedby={`${id}-words`}
        onInput={read}
        // From empty to half typed and back, the value stays "" and there is no input event.
        onKeyDown={read}
        onKeyUp={read}
        onBlur={read}
      />
      <small id={`${id}-words`} className={fault ? "fault" : "faint"} aria-live="polite">
        {fault || (typeof value === "number" ? momentInWords(value, zone) : `None. A time here is in ${zone}.`)}
      </small>
    </div>
  );
}
