import type { Kind } from "../kinds/kind.ts";

/** How an attempt ended, or why it never began. */
export type EndingType =
  "succeeded" | "refused" | "fault" | "interrupted" | "lease_lost" | "unstarted" | "returned" | "skipped" | "deferred";

export interface Ending {
  type: EndingType;
  code: string | null;
  /** For the workspace's users. */
  message: string | null;
  /** For operators. */
  detail: string | null;
  /** For how long a `deferred` run is put off. */
  delaySeconds?: number;
}

export const success: Ending = { type: "succeeded", code: null, message: null, detail: null };

/** Leased, and given back before its handler was called. It was no attempt. */
export const unstarted: Ending = { type: "unstarted", code: null, message: null, detail: null };

export const lostLease: Ending = {
  type: "lease_lost",
  code: "lease_lost",
  message: "The process that was running it stopped",
  detail: null,
};

/** The run has saved its progress, and gives way. Like any run that is returned it costs nothing, and is due at once. */
export const handOver: Ending = {
  type: "returned",
  code: "handed_over",
  message: "The run goes on from its last step",
  detail: null,
};

/** The handler no longer fits the run's checkpoints. Another attempt would fare no better, so the run fails at once. */
export function stepsChanged(detail: string): Ending {
  return {
    type: "fault",
    code: "steps_changed",
    message: "The run cannot go on from its last step",
    detail: storable(detail),
  };
}

/** The handler ended a transaction that was Tenure's to end. Another attempt might repeat a write, so the run fails at once. */
export function transactionEnded(detail: string): Ending {
  return { ...fault(detail), code: "transaction_ended" };
}

export function refusal(code: unknown, message: unknown): Ending {
  return {
    type: "refused",
    code: storable(code).slice(0, 128).toWellFormed(),
    message: storable(message),
    detail: null,
  };
}

export function fault(detail: string): Ending {
  return { type: "fault", code: "error", message: "The run failed unexpectedly", detail: storable(detail) };
}

export function timeout(seconds: number): Ending {
  return { type: "fault", code: "timeout", message: `The run took longer than ${seconds} s`, detail: null };
}

/** Not the run's fault: the database was lost, or the worker had to stop. */
export function interruption(detail: string): Ending {
  return { type: "interrupted", code: "interrupted", message: "The run was interrupted", detail: storable(detail) };
}

const day = 86_400;

/** The handler asked to be called again later. What is no number, such as a header that held a date, counts as a minute. */
export function deferral(seconds: number): Ending {
  const delaySeconds = Math.min(Math.max(Number.isNaN(seconds) ? 60 : seconds, 1), day);
  return { type: "deferred", code: "retry_later", message: "The run was put off", detail: null, delaySeconds };
}

export function storable(text: unknown): string {
  return String(text).slice(0, 2000).toWellFormed().replaceAll("\0", "\uFFFD");
}

/** What has been counted against a run so far. */
export interface Tally {
  faults: number;
  lostLeases: number;
  interruptions: number;
  /** With the attempt that is being judged. */
  deferredSeconds: number;
}

export type Verdict =
  | { final: true; status: "succeeded" | "refused" | "failed" | "skipped" }
  | ({ final: false; delaySeconds: number } & Omit<Tally, "deferredSeconds">);

/** Past this, the "outage" is the handler's own doing, and counts like any fault. */
const freeInterruptions = 25;
/** Past this in all, putting a run off counts as a fault. */
const freeDeferredSeconds = 7 * day;
/** A run that has lost this many leases may be what kills its process, and from then on it runs apart from other such runs. */
export const suspectAfterLostLeases = 2;

/** Decides whether a run is over or is tried again. `chance` is from 0 to 1. */
export function judge(
  ending: EndingType,
  tally: Tally,
  kind: Pick<Kind, "maxAttempts" | "backoffSeconds">,
  chance: number,
): Verdict {
  if (ending === "succeeded" || ending === "refused" || ending === "skipped") return { final: true, status: ending };
  const lostLeases = tally.lostLeases + Number(ending === "lease_lost");
  const interruptions = tally.interruptions + Number(ending === "interrupted");
  const again = { final: false, faults: tally.faults, lostLeases, interruptions } as const;

  // Until it has run apart, the process may have been killed by the run beside this one.
  const isFree =
    ending === "returned" ||
    ending === "unstarted" ||
    (ending === "lease_lost" && lostLeases <= suspectAfterLostLeases) ||
    (ending === "deferred" && tally.deferredSeconds <= freeDeferredSeconds);
  if (isFree) return { ...again, delaySeconds: 0 };
  if (ending === "interrupted" && interruptions <= freeInterruptions) {
    return { ...again, delaySeconds: Math.min(interruptions - 1, 10) };
  }
  const faults = tally.faults + 1;
  if (faults >= kind.maxAttempts) return { final: true, status: "failed" };
  const doubled = kind.backoffSeconds * 2 ** Math.min(faults - 1, 60);
  // Jitter lengthens the delay by up to a fifth, but not past the hour.
  return {
    ...again,
    faults,
    delaySeconds: Math.min(Math.min(doubled, Math.max(3000, kind.backoffSeconds)) * (1 + chance / 5), 3600),
  };
}
