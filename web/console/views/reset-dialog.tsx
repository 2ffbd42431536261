import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useId, useState } from "react";
import type { Schedule } from "tenure/client";
import { onlyOnce, scheduler } from "../api.ts";
import { changedSince, Meanwhile, Overtaken, overriddenInWords } from "../parts/changes.tsx";
import { Confirm } from "../parts/dialog.tsx";
import { Facts, Pending } from "../parts/layout.tsx";
import { nameOf, scopeOf, type Subject } from "./timeline.tsx";

/** The default's rule in English. */
async function describeDefault(schedule: Schedule): Promise<string> {
  const { defaultRecurrence: recurrence } = await scheduler.previewSchedule(scopeOf(schedule));
  return recurrence
    ? (await scheduler.previewSchedule({ workspaceId: schedule.workspaceId, recurrence })).description
    : "";
}

export function ResetDialog({ schedule: shown, zone }: Subject): ReactNode {
  const [schedule, setSchedule] = useState(shown);
  const rule = useQuery({ queryKey: ["default", useId()], queryFn: () => describeDefault(shown), ...onlyOnce });

  async function reset(note: string): Promise<string[]> {
    const overtaken = await changedSince(schedule);
    // If it follows the default by now, as after an answer that was lost, nobody's change is at stake.
    if (overtaken?.latest.declared?.overridden.length) {
      setSchedule(overtaken.latest);
      throw overtaken;
    }
    const { warnings } = await scheduler.resetSchedule({ ...scopeOf(schedule), note });
    return ["The schedule follows its default again.", ...warnings.map(({ message }) => message)];
  }
  const advise = (error: unknown): ReactNode =>
    error instanceof Overtaken && (
      <Meanwhile overtaken={error} zone={zone} outcome="You have not reset it">
        Choose Reset again to discard that too.
      </Meanwhile>
    );
  return (
    <Confirm about={nameOf(schedule)} title="Reset to the default?" verb="Reset" asksWhy act={reset} advise={advise}>
      <p>It then follows the config again. No period runs twice or is dropped, and a pause stays.</p>
      <Facts of={{ Discards: `Its own ${overriddenInWords(schedule)}`, Default: rule.data }} />
      {rule.isLoading && <Pending query={rule} rows={1} />}
    </Confirm>
  );
}
