// What an action on many things acts on, in words. It is read from the filter that is sent.

import type { ReactNode } from "react";
import type { RunFilter, ScheduleFilter } from "../jobs.ts";
import { Time } from "../time.tsx";
import { count, pauseInWords, statusInWords, triggerInWords } from "../words.ts";

export type Scope = Record<string, ReactNode>;

const named = (text: string | undefined): ReactNode => text && <bdi>{text}</bdi>;

function commonScope({ kind, workspaceId, scheduleId, text, since }: RunFilter | ScheduleFilter): Scope {
  return {
    Search: named(text && `“${text}”`),
    Kind: named(kind) || "Any",
    Workspace: named(workspaceId) || "Any",
    Schedule: named(scheduleId),
    Since: since && <Time at={Number(since.seconds) * 1000} />,
  };
}

export function scopeOfRuns(filter: RunFilter): Scope {
  const { statuses, runIds, trigger, outcomeCode, cause } = filter;
  return {
    Status: statuses?.map((status) => statusInWords(status)[0]).join(" or "),
    ...commonScope(filter),
    Run: runIds?.join(", "),
    Trigger: trigger ? triggerInWords(trigger) : undefined,
    Outcome: named(outcomeCode),
    Cause: cause === "" ? "No message" : named(cause),
  };
}

export function scopeOfSchedules(filter: ScheduleFilter): Scope {
  return { State: filter.pauseReason ? pauseInWords(filter.pauseReason) : "Enabled", ...commonScope(filter) };
}

export function scopeOfSelection(size: number, noun: string): Scope {
  return { Among: `The ${count(size, noun)} that you selected` };
}
