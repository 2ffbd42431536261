// The one RPC that the editor makes, in the Connect protocol's JSON. The generated client would treble the editor's
// size, so only its types are used here. Messages are read both as JSON and as that client gives them.

import { base64Decode, BinaryReader } from "@bufbuild/protobuf/wire";
import type * as Client from "tenure/client";

export const Roll: typeof Client.Roll = {
  UNSPECIFIED: 0,
  FOLLOWING: 1,
  PRECEDING: 2,
  MODIFIED_FOLLOWING: 3,
  MODIFIED_PRECEDING: 4,
  SKIP: 5,
};
export type Roll = Client.Roll;

export const CronDialect: typeof Client.CronDialect = {
  UNSPECIFIED: 0,
  SECONDS: 1,
  QUARTZ: 2,
  UNIX: 3,
  SPRING: 4,
  CELERY: 5,
  NODE_CRON_3: 6,
  NODE_CRON_4: 7,
};

export const CurrentPeriod: typeof Client.CurrentPeriod = { UNSPECIFIED: 0, RUN: 1, SKIP: 2 };
export type CurrentPeriod = Client.CurrentPeriod;

/** The fields of `tenure.scheduler.v1.Recurrence`, as `tenure/client` takes them. */
export type Recurrence = Omit<Client.Recurrence, "$typeName" | "$unknown">;

export interface PreviewRequest {
  workspaceId?: string;
  scheduleId?: string;
  kind?: string;
  /** Left out to ask for the stored one. */
  recurrence?: Recurrence;
  /** An earlier draft, from which the exclusions and the start move. */
  movedFrom?: Recurrence;
  currentPeriod?: CurrentPeriod;
}

/** Calls `PreviewSchedule`, as a client's `previewSchedule` does. */
export type PreviewFunction = (request: PreviewRequest, options: { signal: AbortSignal }) => Promise<SentAnswer>;

export interface Occurrence {
  /** Epoch milliseconds. */
  time: number;
  localTime: string;
  /** The other nominal times that are rolled onto it. */
  mergedLocalTimes: string[];
}

/** What bears on an edit of the stored schedule. */
export interface Stored {
  pauseLocked: boolean;
  /** Set if the config gives the schedule. */
  declared?: { isChanged: boolean; editable: boolean; withdrawn: boolean };
  defaultRecurrence?: Recurrence;
}

export interface Answer {
  /** Only in the answer to a request that names a schedule. */
  stored?: Stored;
  recurrence: Recurrence;
  description: string;
  warnings: { code: string; message: string }[];
  occurrences: Occurrence[];
  lastOccurrence: Occurrence | undefined;
  calendars: string[];
}

/** Why a call failed. `field` and `reason` are those of Tenure's error detail, and empty without one. */
export interface Failure {
  field: string;
  reason: string;
  message: string;
  isSignedOut: boolean;
  /** Asking again would give the same, as for a schedule that is deleted. */
  isLasting: boolean;
}

/** An answer as either sort of client gives it. JSON leaves out what is empty. */
export interface SentAnswer {
  recurrence?: object;
  description?: string;
  warnings?: { code: string; message: string }[];
  occurrences?: SentOccurrence[];
  lastOccurrence?: SentOccurrence;
  calendars?: string[];
  schedule?: { pauseLocked?: boolean; declared?: { overridden?: string[]; editable?: boolean; withdrawn?: boolean } };
  defaultRecurrence?: object;
}

interface SentOccurrence {
  time?: string | { seconds: bigint };
  localTime: string;
  mergedLocalTimes?: string[];
}

/** A `ConnectError`, the JSON body of one, or any other error. */
interface SentError {
  code?: number | string;
  message?: string;
  rawMessage?: string;
  details?: { type?: string; value: string | Uint8Array }[];
}

export const noRecurrence: Recurrence = {
  rrule: "",
  start: "",
  timeZone: "",
  cron: "",
  cronDialect: CronDialect.UNSPECIFIED,
  calendar: "",
  roll: Roll.UNSPECIFIED,
};

const enums: Record<string, [prefix: string, numbers: Record<string, number>]> = {
  roll: ["ROLL_", Roll],
  cronDialect: ["CRON_DIALECT_", CronDialect],
};
const unauthenticated = [16, "unauthenticated"];
const lasting = [3, "invalid_argument", 5, "not_found", 7, "permission_denied", 9, "failed_precondition"];

/** Throws for anything that it does not know, since dropping it would change the schedule. */
export function readRecurrence(sent: object): Recurrence {
  const given = Object.entries(sent).filter(([key, value]) => !key.startsWith("$") && (value ?? "") !== "");
  const fields = given.map(([key, value]: [string, unknown]) => {
    const name = key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
    if (!Object.hasOwn(noRecurrence, name)) throw new Error(`A recurrence has no field ${key}`);
    const [prefix, numbers] = enums[name] ?? [];
    if (numbers === undefined && typeof value === "string") return [name, value];
    const known = Object.entries(numbers ?? {}).find(([word, number]) => value === number || value === prefix + word);
    if (known) return [name, known[1]];
    const allowed = numbers
      ? `one of ${Object.keys(numbers)
          .map((word) => prefix + word)
          .join(", ")}`
      : "text";
    throw new Error(`${key} must be ${allowed}`);
  });
  return { ...noRecurrence, ...(Object.fromEntries(fields) as Partial<Recurrence>) };
}

/** Protobuf JSON. Equal recurrences give equal text. */
export function toJson(recurrence: Recurrence): string {
  return JSON.stringify({ ...noRecurrence, ...recurrence }, (name, value: unknown) => {
    const [prefix = "", numbers] = enums[name] ?? [];
    if (!value) return undefined;
    return numbers ? prefix + Object.keys(numbers).find((word) => numbers[word] === value) : value;
  });
}

export async function callPreview(
  { url, token }: Client.ClientOptions,
  request: PreviewRequest,
  signal: AbortSignal,
): Promise<SentAnswer> {
  const bearer = typeof token === "function" ? await token() : token;
  const response = await fetch(`${url.replace(/\/+$/, "")}/tenure.scheduler.v1.SchedulerService/PreviewSchedule`, {
    method: "POST",
    headers: { "content-type": "application/json", ...(bearer && { authorization: `Bearer ${bearer.trim()}` }) },
    body: JSON.stringify(request),
    signal,
  });
  if (response.ok) return (await response.json()) as SentAnswer;
  // A proxy's error page is not JSON.
  throw await response.json().catch(() => new Error(`HTTP ${response.status}`));
}

export function readAnswer(sent: SentAnswer): Answer {
  if (!sent.recurrence || !sent.description) throw new Error("The answer is not that of PreviewSchedule");
  const read = ({ time = "", localTime, mergedLocalTimes = [] }: SentOccurrence): Occurrence => ({
    time: typeof time === "string" ? Date.parse(time) : Number(time.seconds) * 1000,
    localTime,
    mergedLocalTimes,
  });
  return {
    recurrence: readRecurrence(sent.recurrence),
    description: sent.description,
    warnings: sent.warnings ?? [],
    occurrences: sent.occurrences?.map(read) ?? [],
    lastOccurrence: sent.lastOccurrence && read(sent.lastOccurrence),
    calendars: sent.calendars ?? [],
    stored: readStored(sent),
  };
}

function readStored({ schedule, defaultRecurrence }: SentAnswer): Stored | undefined {
  if (!schedule) return undefined;
  const { overridden = [], editable = false, withdrawn = false } = schedule.declared ?? {};
  return {
    pauseLocked: schedule.pauseLocked ?? false,
    declared: schedule.declared && { isChanged: overridden.length > 0, editable, withdrawn },
    defaultRecurrence: defaultRecurrence && readRecurrence(defaultRecurrence),
  };
}

export function readFailure(thrown: unknown): Failure {
  const { code = "", details, message = String(thrown), rawMessage = message } = Object(thrown) as SentError;
  const detail = Array.isArray(details)
    ? details.find(({ type }) => type === "tenure.common.v1.ErrorDetail")
    : undefined;
  const { value = "" } = detail ?? {};
  const reader = new BinaryReader(typeof value === "string" ? base64Decode(value) : value);
  const fields: string[] = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number <= 2) fields[number] = reader.string();
    else reader.skip(type);
  }
  const [, reason = "", field = ""] = fields;
  // Without a reason, the answer is a proxy's.
  const isLasting = reason !== "" && lasting.includes(code);
  return { field, reason, message: rawMessage, isSignedOut: unauthenticated.includes(code), isLasting };
}
