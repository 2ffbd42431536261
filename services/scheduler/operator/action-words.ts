// An entry of the action log in English, for the command and the console.

/** Each action's verb, its past, and what it counts. */
const verbs = {
  hold: ["hold", "Held", ""],
  release: ["release", "Released", ""],
  rename: ["rename the kind of", "Renamed the kind of", "schedule"],
  retry: ["retry", "Retried", "run"],
  cancel: ["cancel", "Cancelled", "run"],
  trigger: ["queue", "Queued", "manual run"],
  backfill: ["backfill", "Backfilled", "run"],
  create: ["create", "Created", "schedule"],
  edit: ["edit", "Edited", "schedule"],
  reset: ["reset", "Reset", "schedule"],
  adopt: ["adopt", "Adopted", "schedule"],
  delete: ["delete", "Deleted", "schedule"],
  pause: ["pause", "Paused", "schedule"],
  lock: ["lock the pause of", "Locked the pause of", "schedule"],
  unlock: ["unlock the pause of", "Unlocked the pause of", "schedule"],
  resume: ["resume", "Resumed", "schedule"],
  catch_up: ["catch up", "Caught up", "schedule"],
  redrive: ["redrive", "Redrove", "dead letter"],
  drop: ["drop", "Dropped", "dead letter"],
} as const;

export type ActionName = keyof typeof verbs;

/** What an action was asked for: its filter, or its one schedule. Times are RFC 3339. */
export interface Subject {
  kind?: string;
  workspaceId?: string;
  scheduleId?: string;
  statuses?: readonly string[];
  outcomeCode?: string;
  trigger?: string;
  pauseReason?: string;
  pausedBy?: string;
  text?: string;
  cause?: string;
  since?: string;
  until?: string;
  /** How many runs were chosen by id, and the id if there was one. */
  runIds?: number;
  runId?: string;
  /** What an edit changed, as in its mask. */
  fields?: readonly string[];
  /** The request's switches that were on, such as `catchUp`. */
  options?: readonly string[];
  /** The filter had more, which is not kept. */
  narrowed?: boolean;
}

interface Figures {
  action: ActionName;
  matched: number;
  changed: number | undefined;
}

export function summaryOf({ action, matched, changed }: Figures, subject: string | Subject): string {
  // A later release may log actions that this one has no words for.
  const [verb, past, noun] = Object.hasOwn(verbs, action) ? verbs[action] : [action, action, ""];
  const count = (amount: number): string => `${amount.toLocaleString("en-GB")} ${noun}${amount === 1 ? "" : "s"}`;
  if (noun === "") return typeof subject === "string" ? `${past} ${subject}` : past;
  if (changed === undefined) return `Asked to ${verb} ${count(matched)}`;
  if (changed >= matched) return `${past} ${count(changed)}`;
  // Letters are in NATS, so one can go without PostgreSQL hearing of it.
  if (noun === "dead letter") return `Asked to ${verb} ${count(matched)}; ${changed} known to be done`;
  return `${past} ${changed.toLocaleString("en-GB")} of ${count(matched)}`;
}

export function scopeOf(action: ActionName, subject: string | Subject): string {
  if (typeof subject === "string") return action === "hold" || action === "release" ? "" : subject;
  const { kind, workspaceId, scheduleId, statuses, outcomeCode, trigger, pauseReason, pausedBy } = subject;
  const { text, cause, since, until, runIds, runId, fields, options, narrowed } = subject;
  const at = (time: string): string => time.replace(/\.\d+Z$/, "Z");
  return [
    kind,
    workspaceId && `in ${workspaceId}`,
    scheduleId && `schedule ${scheduleId}`,
    statuses?.join(" or "),
    runId ? `run ${runId}` : runIds && `${runIds} chosen by id`,
    outcomeCode && `outcome ${outcomeCode}`,
    trigger && `trigger ${trigger}`,
    pauseReason && `pause reason ${pauseReason}`,
    pausedBy && `paused by ${pausedBy}`,
    text && `search “${text}”`,
    cause !== undefined && `cause “${cause}”`,
    narrowed && "narrowed by an id or a text that is not kept",
    since && `from ${at(since)}${until ? ` through ${at(until)}` : ""}`,
    fields?.length && `changed ${fields.join(", ").replaceAll("recurrence.", "").replaceAll("_", " ")}`,
    options?.length && `with ${options.join(", ").replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** The names of a request's switches that are on. */
export function optionsOf(request: object): string[] {
  return Object.entries(request).flatMap(([name, value]) => (value === true ? name : []));
}
